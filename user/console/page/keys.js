// The keyboard's shortcuts. None changes anything: each only moves the focus or the view.

import { byId, byIdAs } from "./dom.js";
import { moveCursor } from "./list.js";
import { go } from "./route.js";
import { focusWaiting } from "./waiting.js";

const search = byIdAs("search", HTMLInputElement);
const help = byIdAs("help-dialog", HTMLDialogElement);

/** @type {Map<string, () => void>} */
const SHORTCUTS = new Map([
  ["/", () => search.focus()],
  ["j", () => moveCursor(1)],
  ["k", () => moveCursor(-1)],
  ["w", focusWaiting],
  ["?", () => help.showModal()],
  ["Escape", () => go({ sandbox: "" })],
]);

/** @type {Map<string, () => void>} */
const IN_SEARCH = new Map([
  ["ArrowDown", () => moveCursor(-Infinity)],
  ["Enter", () => moveCursor(-Infinity)],
  ["Escape", () => search.value ? go({ search: "" }) : search.blur()],
]);

/** @param {KeyboardEvent} event */
function onKey(event) {
  const { target, key } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (document.querySelector("dialog[open]")) return;
  const isTyping = target instanceof Element && target.matches("input, select");
  const act = target === search ? IN_SEARCH.get(key) : !isTyping && SHORTCUTS.get(key);
  if (!act) return;
  event.preventDefault();
  act();
}

export function startKeys() {
  addEventListener("keydown", onKey);
  byId("help").addEventListener("click", () => help.showModal());
}
