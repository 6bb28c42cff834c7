// The selected sandbox's rules with their hits. Its grants come first, and count down.

import { revoke } from "./actions.js";
import { cardList } from "./card.js";
import { now, SECOND } from "./clock.js";
import { button, byId, el, setAttribute, setText, show, showText } from "./dom.js";
import { countdown, plural } from "./format.js";
import { addView, canChange, state } from "./state.js";

/** @typedef {import("./types.js").Rule} Rule */

const TONES = { allow: "good", deny: "bad", grant: "warn" };

/**
 * In milliseconds.
 * @param {Rule} rule
 */
function timeLeft({ time_left: left = Infinity }) {
  return state.selectedAt + left * SECOND - now();
}

/** The selected sandbox's rules that have not expired. */
export function currentRules() {
  const rules = state.selected && !state.selectedEnded && state.selected.rules;
  return (rules || []).filter(rule => timeLeft(rule) > 0);
}

/** @param {Rule} rule */
function makeRow({ effect, rule: entry }) {
  const about = el("div", "sub");
  const left = el("span", "countdown");
  const hits = el("span", "figure");
  const end = button("Revoke", "small revoke",
    () => state.selected && revoke(state.selected, entry));
  setAttribute(end, "aria-label", `Revoke ${entry}`);
  return {
    node: el("li", `rule ${effect}`, el("span", `badge ${TONES[effect]}`, effect),
      el("div", "what", el("code", "target", entry), about), left, end, hits),
    /** @param {Rule} rule */
    update(rule) {
      showText(about, effect === "grant" ? rule.reason || "" : rule.origin);
      showText(left, timeLeft(rule) < Infinity ? `${countdown(timeLeft(rule))} left` : "");
      setText(hits, plural(rule.hits, "hit"));
      hits.classList.toggle("none", !rule.hits);
      show(end, effect === "grant" && canChange());
    },
  };
}

const showItems = cardList("rules", rule => [rule.effect, rule.origin, rule.rule].join(" "),
  makeRow);

function draw() {
  show(byId("rules"), state.selected && !state.selectedEnded && state.selected.rules);
  showItems(currentRules().sort((one, other) =>
    Number(other.effect === "grant") - Number(one.effect === "grant") || other.hits - one.hits));
}

export function startRules() {
  addView(draw);
}
