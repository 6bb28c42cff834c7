// Short reports of what an action did.

import { SECOND } from "./clock.js";
import { button, byId, el, isInUse } from "./dom.js";

const MAX_SHOWN = 3;
const SHOWN_FOR = 8 * SECOND;

const shelf = byId("toasts");

/** @param {HTMLElement} node */
function removeLater(node) {
  setTimeout(() => isInUse(node) ? removeLater(node) : node.remove(), SHOWN_FOR);
}

/**
 * A bad one stays until it is dismissed.
 * @param {"good" | "bad"} tone
 * @param {string} title
 * @param {(string | Node)[]} [lines]
 */
export function toast(tone, title, lines = []) {
  const dismiss = button("×", "plain dismiss", () => node.remove());
  dismiss.setAttribute("aria-label", "Dismiss");
  const node = el("div", `toast ${tone}`, el("strong", "", title),
    ...lines.map(line => el("p", "", line)), dismiss);
  shelf.append(node);
  if (shelf.children.length > MAX_SHOWN) shelf.children[0].remove();
  if (tone === "good") removeLater(node);
}
