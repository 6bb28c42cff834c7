// Which sandboxes the list shows, and in what order.

import { button, byId, byIdAs, el, keyedRows, setAttribute } from "./dom.js";
import { number } from "./format.js";
import { filterByLabel, go, route } from "./route.js";
import { denialsOf, flagsOf, labelsOf, needsAttention, stateOf, workloadOf } from "./sandbox.js";
import { addView, redraw, state } from "./state.js";

/** @typedef {import("./types.js").Sandbox} Sandbox */

const MAX_LABELS_OFFERED = 200;

const search = byIdAs("search", HTMLInputElement);
const labelMenu = byIdAs("label-menu", HTMLSelectElement);
const order = byIdAs("order", HTMLSelectElement);

const byName = new Intl.Collator("en", { numeric: true }).compare;

/** @type {Record<string, (one: Sandbox, other: Sandbox) => number>} */
const ORDERS = {
  attention: (one, other) => Number(needsAttention(other)) - Number(needsAttention(one)) ||
    byName(one.name, other.name),
  name: (one, other) => byName(one.name, other.name),
  newest: (one, other) => Date.parse(other.started || "") - Date.parse(one.started || "") || 0,
  denied: (one, other) => denialsOf(other) - denialsOf(one),
  sent: (one, other) => (other.sent || 0) - (one.sent || 0),
};

/**
 * @param {Sandbox} sandbox
 * @param {string[]} words
 */
function matches(sandbox, words) {
  if (!words.length && !route.labels.length) return true;
  const labels = labelsOf(sandbox);
  const text = [sandbox.name, sandbox.id, sandbox.user, workloadOf(sandbox), ...labels,
    ...[stateOf(sandbox), ...flagsOf(sandbox)].map(flag => flag.text)].join(" ").toLowerCase();
  return route.labels.every(label => labels.includes(label)) &&
    words.every(word => text.includes(word));
}

/** @type {{inputs: unknown[], sandboxes: Sandbox[]}} */
let cache = { inputs: [], sandboxes: [] };

export function matchingSandboxes() {
  const inputs = [state.sandboxes, route.search, route.labels, order.value];
  if (inputs.some((input, index) => input !== cache.inputs[index])) {
    const words = route.search.toLowerCase().split(/\s+/).filter(Boolean);
    const sandboxes = (state.sandboxes || []).filter(each => matches(each, words));
    cache = { inputs, sandboxes: sandboxes.sort(ORDERS[order.value]) };
  }
  return cache.sandboxes;
}

/** @type {(labels: [string, number][]) => void} */
const showOptions = keyedRows(byId("label-options"), pair => pair.join(" "), ([label, count]) => {
  const node = el("option", "", `${label.slice(0, 80)} (${number(count)})`);
  node.value = label;
  return { node };
});

/** @type {Sandbox[] | null} */
let offeredFor = null;

/** The menu has the commonest labels of the listed sandboxes. Searching finds the others. */
function offerLabels() {
  if (offeredFor === matchingSandboxes()) return;
  offeredFor = matchingSandboxes();
  /** @type {Map<string, number>} */
  const counts = new Map();
  for (const label of offeredFor.flatMap(labelsOf)) counts.set(label, (counts.get(label) || 0) + 1);
  for (const label of route.labels) counts.delete(label);
  showOptions([...counts].sort((one, other) => other[1] - one[1]).slice(0, MAX_LABELS_OFFERED)
    .sort((one, other) => byName(one[0], other[0])));
}

/** @type {(labels: string[]) => void} */
const showChosen = keyedRows(byId("chosen-labels"), label => label, label => {
  const node = button(label, "chip chosen",
    () => go({ labels: route.labels.filter(each => each !== label) }));
  setAttribute(node, "aria-label", `Remove the filter ${label}`);
  return { node };
});

function draw() {
  if (search.value !== route.search) search.value = route.search;
  showChosen(route.labels);
  if (document.activeElement !== labelMenu) offerLabels();
}

export function startFilters() {
  search.addEventListener("input", () => go({ search: search.value }));
  order.addEventListener("change", redraw);
  labelMenu.addEventListener("change", () => {
    if (labelMenu.value) filterByLabel(labelMenu.value);
    labelMenu.value = "";
    offerLabels();
  });
  byId("clear-filters").addEventListener("click", () => go({ search: "", labels: [] }));
  addView(draw);
}
