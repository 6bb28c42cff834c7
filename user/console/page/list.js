// The list of sandboxes. Only the rows in view exist, so its length costs nothing.

import { byId, el, keyedRows, setAttribute, setText, show, tonedRows } from "./dom.js";
import { matchingSandboxes } from "./filters.js";
import { bytes, number } from "./format.js";
import { ALL, go, selectedId } from "./route.js";
import { denialsOf, flagsOf, labelsOf, stateOf, workloadOf } from "./sandbox.js";
import { sparkline } from "./sparkline.js";
import { addView, redraw, state } from "./state.js";

/** @typedef {{sandbox: import("./types.js").Sandbox, index: number}} Item */

const ROW_HEIGHT = 58;
const SPARE_ROWS = 6;

const viewport = byId("list");
const rows = byId("rows");
const overview = byId("overview");

/** The id of the row that the arrow keys are on. */
let cursor = "";
/** @type {Set<string>} */
let asking = new Set();
/** The index of the first row that exists. */
let drawnFrom = 0;

/** @param {Item} item */
function makeRow({ sandbox: { id } }) {
  const dot = el("span");
  const name = el("span", "name");
  const flags = el("span", "flags");
  const about = el("span", "about");
  const sent = el("span", "sent");
  const denied = el("span", "denied");
  const chart = sparkline(state.fleet.range.buckets);
  const showFlags = tonedRows(flags, "span", "badge");
  const node = el("div", "sandbox", dot, el("div", "what", name, el("div", "sub", flags, about)),
    chart.node, el("div", "figures", sent, denied));
  node.id = `sandbox-${id}`;
  node.style.height = `${ROW_HEIGHT}px`;
  node.setAttribute("role", "option");
  node.addEventListener("click", () => go({ sandbox: cursor = id }));

  /** @param {Item} item */
  function update({ sandbox, index }) {
    const series = state.fleet.bySandbox.get(id);
    const denials = denialsOf(sandbox);
    node.style.top = `${index * ROW_HEIGHT}px`;
    node.classList.toggle("cursor", id === cursor);
    setAttribute(node, "aria-selected", id === selectedId());
    setAttribute(node, "aria-posinset", index + 1);
    setAttribute(node, "aria-setsize", matchingSandboxes().length);
    setAttribute(dot, "class", `dot ${stateOf(sandbox).tone}`);
    setText(name, sandbox.name);
    showFlags([...(asking.has(id) ? [{ text: "waiting", tone: "warn" }] : []),
      ...flagsOf(sandbox)]);
    setText(about, labelsOf(sandbox).join(" · ") || workloadOf(sandbox));
    setText(sent, bytes(sandbox.sent || 0));
    const word = sandbox.mode === "audit" ? "would-deny" : "denied";
    setText(denied, denials ? `${number(denials)} ${word}` : "");
    chart.update(series ? series.points() : []);
  }
  return { node, update };
}

const showRows = keyedRows(rows, item => item.sandbox.id, makeRow);

function firstRow() {
  return Math.max(0, Math.floor(viewport.scrollTop / ROW_HEIGHT) - SPARE_ROWS);
}

function drawRows() {
  const sandboxes = matchingSandboxes();
  rows.style.height = `${sandboxes.length * ROW_HEIGHT}px`;
  const first = drawnFrom = firstRow();
  const count = Math.ceil(innerHeight / ROW_HEIGHT) + 2 * SPARE_ROWS;
  showRows(sandboxes.slice(first, first + count)
    .map((sandbox, index) => ({ sandbox, index: first + index })));
  if (document.getElementById(`sandbox-${cursor}`)) {
    setAttribute(viewport, "aria-activedescendant", `sandbox-${cursor}`);
  } else {
    viewport.removeAttribute("aria-activedescendant");
  }
}

function draw() {
  const total = state.sandboxes ? state.sandboxes.length : 0;
  const listed = matchingSandboxes().length;
  asking = new Set(state.pending.map(request => request.sandbox_id));
  show(viewport, listed);
  show(byId("no-sandboxes"), !total && (state.sandboxes || state.connection === "no-daemon"));
  show(byId("no-match"), total && !listed);
  setText(byId("list-count"), listed < total ? `${number(listed)} of ${number(total)}`
    : number(total));
  setAttribute(overview, "aria-current", !selectedId());
  drawRows();
}

/** @param {number} step In rows. */
export function moveCursor(step) {
  const sandboxes = matchingSandboxes();
  if (!sandboxes.length) return;
  const from = sandboxes.findIndex(sandbox => sandbox.id === cursor);
  const index = Math.max(0, Math.min(sandboxes.length - 1, from + step));
  cursor = sandboxes[index].id;
  draw();
  const lowest = (index + 1) * ROW_HEIGHT - viewport.clientHeight;
  viewport.scrollTop = Math.min(index * ROW_HEIGHT, Math.max(lowest, viewport.scrollTop));
  viewport.focus();
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  const page = Math.floor(viewport.clientHeight / ROW_HEIGHT);
  const step = new Map([["ArrowDown", 1], ["ArrowUp", -1], ["PageDown", page], ["PageUp", -page],
    ["End", Infinity], ["Home", -Infinity]]).get(event.key);
  if (step) moveCursor(step);
  else if (cursor && (event.key === "Enter" || event.key === " ")) go({ sandbox: cursor });
  else return;
  event.preventDefault();
}

export function startList() {
  viewport.addEventListener("scroll", () => {
    if (Math.abs(firstRow() - drawnFrom) >= SPARE_ROWS / 2) drawRows();
  });
  viewport.addEventListener("keydown", onKey);
  overview.addEventListener("click", () => go({ sandbox: ALL }));
  addEventListener("resize", redraw);
  addView(draw);
}
