// The totals of the chosen range, and their chart: allowed above the line, and denied below it.

import { DAY } from "./clock.js";
import { button, byId, el, keyedRows, setAttribute, setText, show, showText } from "./dom.js";
import { bytes, dayAndTime, hourAndMinute, number, timeOfDay } from "./format.js";
import { go, route } from "./route.js";
import { RANGES, startOf } from "./series.js";
import { addView, redraw, state } from "./state.js";

/** @typedef {import("./series.js").Tally & {start: number}} Point */
/** @typedef {{index: number, up: number, down: number}} Column */

const TICKS = 5;

const chart = byId("chart");
const plot = byId("plot");

/** The column that the pointer or the arrow keys are on, or -1. */
let picked = -1;

/** @type {(columns: Column[]) => void} */
const showColumns = keyedRows(plot, column => column.index, ({ index }) => {
  const up = el("div", "allowed");
  const down = el("div", "denied");
  const node = el("div", "column", up, down);
  node.addEventListener("pointerenter", () => pick(index));
  return {
    node,
    update(column) {
      node.classList.toggle("picked", index === picked);
      up.style.height = column.up ? `max(2px, ${50 * column.up}%)` : "0";
      down.style.height = column.down ? `max(2px, ${50 * column.down}%)` : "0";
    },
  };
});

/** @type {(ticks: {text: string, share: number}[]) => void} */
const showTicks = keyedRows(byId("ticks"), tick => tick.text + tick.share, ({ text, share }) => {
  const node = el("span", "", text);
  node.style.left = `${100 * share}%`;
  return { node };
});

/** @type {(ranges: import("./series.js").Range[]) => void} */
const showRanges = keyedRows(byId("ranges"), range => range, range => {
  const node = button(range.name, "", () => go({ range }));
  return { node, update: () => setAttribute(node, "aria-pressed", range === route.range) };
});

/** @param {number} index */
function pick(index) {
  picked = index;
  redraw();
}

/**
 * The least round number that is no less than the value.
 * @param {number} value
 */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(1, value)));
  return Math.max(1, Math.ceil(value / unit)) * unit;
}

/** @param {number} time */
function label(time) {
  const { step, buckets } = state.activity.range;
  return step * buckets > DAY ? dayAndTime(time) : hourAndMinute(time);
}

/** @param {Point} point */
function describe({ start, allowed, denied, sent }) {
  return `${label(start)} to ${hourAndMinute(start + state.activity.range.step)}: ` +
    `${number(allowed)} allowed, ${number(denied)} denied, ${bytes(sent)} sent`;
}

/** What the sums lack, if anything. */
function caveat() {
  const { loading, failure, countedFrom, range } = state.activity;
  if (failure) return `Only live events are counted, since the log could not be read: ${failure}`;
  if (loading && state.connection === "live") return "Reading the log…";
  if (loading) return "Nothing is counted yet, since the log is read through the daemon.";
  if (countedFrom <= startOf(range)) return "";
  const from = route.range === RANGES[0] ? timeOfDay(countedFrom) : dayAndTime(countedFrom);
  return `Counted from ${from}. Earlier events are too many for this page; use postern report.`;
}

function draw() {
  const { series, destinations, complete } = state.activity;
  const total = series.total();
  setText(byId("total-allowed"), number(total.allowed));
  setText(byId("total-denied"), number(total.denied));
  setText(byId("total-sent"), bytes(total.sent));
  setText(byId("total-destinations"), number(destinations.size));
  const isAudit = state.selected && state.selected.mode === "audit";
  setText(byId("denied-word"), isAudit ? "Would be denied" : "Denied");

  const points = series.points();
  const most = roundUp(Math.max(...points.flatMap(point => [point.allowed, point.denied])));
  showColumns(points.map(({ allowed, denied }, index) =>
    ({ index, up: allowed / most, down: denied / most })));
  for (const end of ["scale-top", "scale-bottom"]) {
    setText(byId(end), series.buckets.size ? number(most) : "");
  }
  showTicks(Array.from({ length: TICKS }, (_, tick) => {
    const index = Math.floor((tick + 0.5) * points.length / TICKS);
    return { text: label(points[index].start), share: (index + 0.5) / points.length };
  }));
  showRanges(RANGES);
  show(byId("chart-empty"), complete && !series.buckets.size);
  showText(byId("readout"), points[picked] ? describe(points[picked]) : "");
  showText(byId("caveat"), caveat());
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  const last = state.activity.range.buckets - 1;
  const step = new Map([["ArrowLeft", -1], ["ArrowRight", 1]]).get(event.key);
  if (!step) return;
  event.preventDefault();
  pick(picked < 0 ? last : Math.max(0, Math.min(last, picked + step)));
}

export function startTimeline() {
  chart.addEventListener("keydown", onKey);
  for (const name of ["pointerleave", "blur"]) chart.addEventListener(name, () => pick(-1));
  addView(draw);
}
