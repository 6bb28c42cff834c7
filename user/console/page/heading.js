// The top of the main pane: what is selected, its state, its problems and its buttons.

import { liftLockdown } from "./actions.js";
import { now, SECOND } from "./clock.js";
import { openGrant, openLockdown } from "./dialogs.js";
import {
  button, byId, keyedRows, setAttribute, setText, show, showText, tonedRows,
} from "./dom.js";
import { ago, bytes, countdown, number, plural } from "./format.js";
import { filterByLabel, go, onRoute, route, selectedId } from "./route.js";
import { labelsOf, needsAttention, stateOf, workloadOf } from "./sandbox.js";
import { addView, canChange, state } from "./state.js";

/** @typedef {import("./types.js").Sandbox} Sandbox */

const showBadges = tonedRows(byId("badges"), "span", "badge");
const showNotes = tonedRows(byId("notes"), "li", "note");

/** @type {(labels: string[]) => void} */
const showLabels = keyedRows(byId("labels"), label => label, label => {
  const node = button(label, "chip", () => filterByLabel(label));
  setAttribute(node, "title", `List the sandboxes with ${label}`);
  return { node };
});

/** @param {Sandbox} sandbox */
function factsOf({ id, started, user, sent, max_sent: budget, time_left: left }) {
  return [
    id,
    started && `started ${ago(now() - Date.parse(started))}${user ? ` by ${user}` : ""}`,
    sent !== undefined && `${bytes(sent)} ${budget ? `of ${bytes(budget)} sent` : "sent in all"}`,
    left && `times out in ${countdown(state.selectedAt + left * SECOND - now())}`,
  ].filter(Boolean).join(" · ");
}

/** @param {Sandbox} sandbox */
function drawSandbox(sandbox) {
  const { mode, coverage, problems, gaps = [] } = sandbox;
  showBadges([
    stateOf(sandbox),
    ...(mode ? [{ text: mode, tone: mode === "enforce" ? "quiet" : "info" }] : []),
    ...(coverage ? [{ text: `${coverage} coverage`, tone: coverage === "full" ? "quiet" : "warn" }]
      : []),
  ]);
  setText(byId("facts"), factsOf(sandbox));
  showNotes([
    ...problems.filter(text => !state.daemon.problems.includes(text))
      .map(text => ({ text, tone: "bad" })),
    ...gaps.map(text => ({ text, tone: "warn" })),
  ]);
}

function drawAbsent() {
  const ended = state.selectedEnded;
  showBadges(ended ? [{ text: "ended", tone: "quiet" }] : []);
  setText(byId("facts"), ended ? "No such sandbox runs now. This is what the log has of it." : "");
  showNotes([]);
}

function drawOverview() {
  const sandboxes = state.sandboxes || [];
  const troubled = sandboxes.filter(needsAttention).length;
  const text = `${number(troubled)} ${troubled === 1 ? "needs" : "need"} attention`;
  showBadges(troubled ? [{ text, tone: "warn" }] : []);
  setText(byId("facts"),
    state.sandboxes ? `${plural(sandboxes.length, "sandbox is", "sandboxes are")} running` : "");
  showNotes(state.daemon.warnings.map(text => ({ text, tone: "quiet" })));
}

function draw() {
  const { selected } = state;
  const running = state.selectedEnded ? null : selected;
  const name = selected ? selected.name : state.activity.name || selectedId();
  setAttribute(document.body, "data-page", route.sandbox ? "main" : "list");
  setAttribute(document.body, "data-scope", selectedId() ? "one" : "all");
  setText(byId("title"), name || "All sandboxes");
  if (running) drawSandbox(running);
  else if (selectedId()) drawAbsent();
  else drawOverview();
  showText(byId("workload"), selected ? workloadOf(selected) : "");
  showLabels(selected ? labelsOf(selected) : []);

  const word = running && canChange() ? running.state : "";
  show(byId("grant"), word === "active");
  show(byId("lock"), word === "active" || word === "budget-spent");
  show(byId("lift"), word === "lockdown" || word === "timed-out");
}

/**
 * @param {string} id
 * @param {(sandbox: Sandbox) => unknown} act
 */
function onPress(id, act) {
  byId(id).addEventListener("click", () => state.selected && act(state.selected));
}

export function startHeading() {
  let shown = route.sandbox;
  onRoute(() => {
    if (shown !== route.sandbox) byId("main").scrollTop = 0;
    shown = route.sandbox;
  });
  onPress("grant", sandbox => openGrant(sandbox, ""));
  onPress("lock", openLockdown);
  onPress("lift", liftLockdown);
  byId("back").addEventListener("click", () => go({ sandbox: "" }));
  addView(draw);
}
