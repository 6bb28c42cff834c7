// What the page knows, and when it is drawn. sync.js writes it, and the views read it.

import { Activity } from "./activity.js";
import { RANGES } from "./series.js";

/** @typedef {import("./types.js").Sandbox} Sandbox */

const fleet = new Activity("", RANGES[0]);

export const state = {
  /** @type {import("./types.js").Session} */
  session: { read_only: true, host: "", version: "" },
  /** @type {"connecting" | "live" | "no-daemon" | "no-console"} */
  connection: "connecting",
  /** When the stream of events last ended, or 0. */
  lostAt: 0,
  /** @type {import("./types.js").Daemon} */
  daemon: { problems: [], warnings: [] },
  /** @type {Map<string, string>} The requests that fail, by what they read. */
  failures: new Map(),
  /** @type {Sandbox[] | null} Null until it is read. Each reading is a new array. */
  sandboxes: null,
  /** @type {import("./types.js").Pending[]} */
  pending: [],
  /** The recent activity of all sandboxes, for their small charts. */
  fleet,
  /** The activity of what is selected. */
  activity: fleet,
  /** @type {Sandbox | null} The selected sandbox. */
  selected: null,
  /** When `selected` was read, from which each `time_left` counts. */
  selectedAt: 0,
  selectedEnded: false,
};

/** Whether to offer buttons that change something. */
export function canChange() {
  return !state.session.read_only && state.connection === "live";
}

// However fast events come, they cause one drawing in this many milliseconds.
const DRAW_PERIOD = 400;

/** @type {(() => void)[]} */
const views = [];
let timer = 0;
let frame = 0;

/** @param {() => void} draw */
export function addView(draw) {
  views.push(draw);
}

/** Draws at the next frame, for what the user did. A hidden page has no frames. */
export function redraw() {
  frame = frame || requestAnimationFrame(() => {
    clearTimeout(timer);
    frame = timer = 0;
    state.activity.trim();
    for (const draw of views) draw();
  });
}

/** Draws soon, for what the daemon said. */
export function changed() {
  timer = timer || setTimeout(redraw, DRAW_PERIOD);
}
