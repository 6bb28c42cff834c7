// The requests that wait for a person.
//
// One click answers a request, and a sandbox chooses when its requests come and go. So no row moves
// under the pointer, and the buttons of a row that has just come or moved are off for a moment.

import { approveAndSave, approveFor, refuse } from "./actions.js";
import { now } from "./clock.js";
import {
  button, byId, byIdAs, el, isInUse, keyedRows, setAttribute, setText, show, showText,
} from "./dom.js";
import { processOf } from "./events.js";
import { countdown, number, plural } from "./format.js";
import { keyOfRequest } from "./notify.js";
import { go } from "./route.js";
import { addView, canChange, redraw, state } from "./state.js";

/** @typedef {import("./types.js").Pending} Pending */
/** @typedef {{request: Pending, place: number, waits: boolean}} Item */

const MAX_SHOWN = 30;
const ARMING_TIME = 500;

const panel = byId("waiting");
const list = byId("waiting-list");
const duration = byIdAs("waiting-duration", HTMLSelectElement);

/** @type {Pending[]} */
let shown = [];

/**
 * Every sandbox's oldest request, then every one's second, and so on.
 * @param {Pending[]} requests
 */
function inTurns(requests) {
  /** @type {Map<string, number>} */
  const turns = new Map();
  return [...requests]
    .sort((one, other) => Date.parse(one.since) - Date.parse(other.since))
    .map(request => {
      const turn = turns.get(request.sandbox_id) || 0;
      turns.set(request.sandbox_id, turn + 1);
      return { request, turn };
    })
    .sort((one, other) => one.turn - other.turn)
    .map(({ request }) => request);
}

/** @param {Item} item */
function makeRow({ request }) {
  let outcome = "";
  let busy = false;
  let lastPlace = -1;
  let armedAt = 0;

  /**
   * @param {string} word
   * @param {() => Promise<boolean>} act
   */
  const answer = (word, act) => async () => {
    if (busy || performance.now() < armedAt) return;
    busy = true;
    redraw();
    if (await act()) outcome = word;
    busy = false;
    redraw();
  };
  const allow = button("", "primary allow",
    answer("Allowed", () => approveFor(request, duration.value)));
  const save = button("Allow and save", "save", answer("Saved", () => approveAndSave(request)));
  const deny = button("Refuse", "danger refuse", answer("Refused", () => refuse(request)));
  const buttons = el("div", "buttons", allow, save, deny);
  const result = el("span", "outcome");
  const caller = el("span");
  const left = el("span", "left");
  const node = el("li", "request", left,
    el("div", "what", el("code", "entry", request.entry),
      el("div", "sub", button(request.sandbox, "link", () => go({ sandbox: request.sandbox_id })),
        caller)),
    el("div", "answer", buttons, result));
  node.tabIndex = -1;

  /** @param {Item} item */
  function update({ request: { since, expires, count = 1, can_save: canSave }, place, waits }) {
    if (place !== lastPlace) {
      lastPlace = place;
      armedAt = performance.now() + ARMING_TIME;
      setTimeout(redraw, ARMING_TIME + 1);
    }
    const isOpen = waits && !outcome;
    const time = Date.parse(expires) - now();
    const share = isOpen ? time / (Date.parse(expires) - Date.parse(since)) : 0;
    node.classList.toggle("over", !isOpen);
    left.style.setProperty("--share", String(Math.max(0, share)));
    setText(left, isOpen ? countdown(time) : "");
    const facts = [processOf(request), count > 1 && plural(count, "connection")];
    showText(caller, facts.filter(Boolean).join(" · "));
    setText(allow, `Allow for ${duration.value}`);
    if (!isOpen && buttons.querySelector(":focus-visible")) node.focus();
    show(buttons, canChange());
    show(save, canSave);
    showText(result, isOpen ? "" : outcome || "No longer waiting");
    for (const each of [allow, save, deny]) {
      setAttribute(each, "aria-disabled", busy || performance.now() < armedAt);
    }
  }
  return { node, update };
}

const showRows = keyedRows(list, item => keyOfRequest(item.request), makeRow);

function draw() {
  const current = new Map(inTurns(state.pending).map(each => [keyOfRequest(each), each]));
  const kept = isInUse(list) ? shown : [];
  const rows = new Map([...kept.map(each => /** @type {const} */ ([keyOfRequest(each), each])),
    ...current]);
  shown = [...rows.values()].slice(0, MAX_SHOWN);
  showRows(shown.map((request, place) =>
    ({ request, place, waits: current.has(keyOfRequest(request)) })));
  show(panel, shown.length);
  show(byId("waiting-options"), canChange());

  const count = current.size;
  const title = count ? `${plural(count, "request is", "requests are")} waiting` : "All answered";
  const listed = shown.filter(request => current.has(keyOfRequest(request))).length;
  setText(byId("waiting-title"), listed < count ? `${title}; ${number(listed)} shown` : title);
}

/** Moves the focus to the first request that waits. Tab then reaches its buttons. */
export function focusWaiting() {
  const row = list.querySelector(".request:not(.over)");
  if (row instanceof HTMLElement) row.focus();
}

export function startWaiting() {
  duration.addEventListener("change", redraw);
  list.addEventListener("pointerleave", redraw);
  addView(draw);
}
