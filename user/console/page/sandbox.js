// What a sandbox's summary means, for the list and for its own page.

import { plural } from "./format.js";

/** @typedef {import("./types.js").Sandbox} Sandbox */
/** @typedef {import("./dom.js").Toned} Toned */

/** @type {Map<string, Toned>} */
const STATES = new Map([
  ["active", { text: "active", tone: "good" }],
  ["lockdown", { text: "locked down", tone: "bad" }],
  ["timed-out", { text: "timed out", tone: "bad" }],
  ["budget-spent", { text: "budget spent", tone: "bad" }],
  ["orphaned", { text: "orphaned", tone: "bad" }],
]);

/** @param {Sandbox} sandbox */
export function stateOf({ state }) {
  return STATES.get(state) || { text: state, tone: "quiet" };
}

/**
 * What sets it apart from an active sandbox that enforces with full coverage.
 * @param {Sandbox} sandbox
 */
export function flagsOf(sandbox) {
  const { state, mode = "enforce", coverage, problems } = sandbox;
  /** @type {Toned[]} */
  const flags = state === "active" ? [] : [stateOf(sandbox)];
  if (problems.length) flags.push({ text: plural(problems.length, "problem"), tone: "bad" });
  if (coverage === "partial") flags.push({ text: "partial coverage", tone: "warn" });
  if (mode !== "enforce") flags.push({ text: mode, tone: "info" });
  return flags;
}

/** @param {Sandbox} sandbox */
export function needsAttention(sandbox) {
  return stateOf(sandbox).tone === "bad" || sandbox.coverage === "partial" ||
    sandbox.problems.length > 0;
}

/**
 * Each as KEY=VALUE.
 * @param {Sandbox} sandbox
 */
export function labelsOf({ labels = {} }) {
  return Object.entries(labels).map(pair => pair.join("="));
}

/** @param {Sandbox} sandbox */
export function denialsOf({ counts }) {
  return counts ? counts.deny + counts["would-deny"] + counts.lost : 0;
}

/**
 * Its command, or else what it is attached to.
 * @param {Sandbox} sandbox
 */
export function workloadOf({ command, targets }) {
  return command ? command.join(" ") : targets.map(each => each.cgroup || each.link).join(", ");
}
