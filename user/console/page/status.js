// The top bar, and the banner that says when the daemon is gone or has a problem.

import { byId, setAttribute, setText, show, showText, tonedRows } from "./dom.js";
import { timeOfDay } from "./format.js";
import { addView, state } from "./state.js";

const WORDS = {
  "connecting": "Connecting",
  "live": "Live",
  "no-daemon": "No daemon",
  "no-console": "Disconnected",
};

const showProblems = tonedRows(byId("daemon-problems"), "li", "note");

function draw() {
  const { connection, session, lostAt, failures, daemon } = state;
  setAttribute(document.body, "data-connection", connection);
  setText(byId("connection"), WORDS[connection]);
  showText(byId("host"), session.host);
  setText(byId("version"), session.version);
  show(byId("read-only"), session.version && session.read_only);
  show(byId("no-daemon"), connection === "no-daemon");
  show(byId("no-console"), connection === "no-console");
  show(byId("outage"), connection === "no-daemon" || connection === "no-console");
  showText(byId("stale"), lostAt ? `The page shows how things stood at ${timeOfDay(lostAt)}.` : "");
  showProblems([
    ...[...failures].map(([what, why]) => `Cannot read ${what}: ${why}`),
    ...(connection === "live" ? daemon.problems : []),
  ].map(text => ({ text, tone: "bad" })));
}

export function startStatus() {
  addView(draw);
}
