// The latest events, newest first. The list stands still while it is paused or pointed at.

import { DAY, now } from "./clock.js";
import { button, byId, el, isInUse, keyedRows, setAttribute, setText, show } from "./dom.js";
import { isDenial, processOf, reasonOf, targetOf } from "./events.js";
import { bytes, dayAndTime, number, timeOfDay } from "./format.js";
import { go, selectedId } from "./route.js";
import { addView, redraw, state } from "./state.js";

/** @typedef {import("./types.js").LogEvent} LogEvent */

const TONES = new Map([["allow", "good"], ["deny", "bad"], ["would-deny", "info"]]);
const KINDS = { all: "All", denied: "Denied", allowed: "Allowed", notices: "Notices" };

const list = byId("feed-list");
const pause = byId("feed-pause");

let kind = "all";
let paused = false;
/** What the rows were last drawn for. A new choice is drawn even while the list stands still. */
let drawnFor = { activity: state.activity, kind, loading: true };

/** @param {LogEvent} event */
function detailsOf(event) {
  const { count = 1, sent } = event;
  return [
    isDenial(event) && reasonOf(event),
    event.proto === "dns" && "look-up",
    event.audit && "only by audit mode",
    count > 1 && `×${number(count)}`,
    sent && `${bytes(sent)} sent`,
    processOf(event),
  ].filter(Boolean).join(" · ");
}

/** @param {LogEvent} event */
function makeRow(event) {
  const { verdict, notice, message = "", sandbox, sandbox_id: id } = event;
  const time = Date.parse(event.time);
  const what = notice ? el("div", "what", el("span", "", message))
    : el("div", "what", el("code", "target", targetOf(event)), el("span", "sub", detailsOf(event)));
  if (!selectedId() && sandbox) what.prepend(button(sandbox, "link", () => go({ sandbox: id })));
  return {
    node: el("li", "event", el("time", "", now() - time < DAY ? timeOfDay(time) : dayAndTime(time)),
      el("span", `badge ${TONES.get(verdict) || "quiet"}`, notice || verdict), what),
  };
}

const showRows = keyedRows(list, event => event, makeRow);

/** @type {(kinds: [string, string][]) => void} */
const showKinds = keyedRows(byId("feed-kinds"), ([key]) => key, ([key, text]) => {
  const node = button(text, "", () => {
    kind = key;
    redraw();
  });
  return { node, update: () => setAttribute(node, "aria-pressed", key === kind) };
});

function draw() {
  const { activity } = state;
  const isHeld = paused || isInUse(list);
  showKinds(Object.entries(KINDS));
  setText(pause, paused ? "Resume" : "Pause");
  show(byId("feed-held"), isHeld);
  if (isHeld && drawnFor.activity === activity && drawnFor.kind === kind && !drawnFor.loading) {
    return;
  }
  if (drawnFor.activity !== activity) showRows([]);
  drawnFor = { activity, kind, loading: activity.loading };
  const events = activity.latest(kind);
  showRows(events);
  show(list, events.length);
  show(byId("feed-empty"), !events.length && activity.complete);
}

export function startFeed() {
  pause.addEventListener("click", () => {
    paused = !paused;
    redraw();
  });
  addView(draw);
}
