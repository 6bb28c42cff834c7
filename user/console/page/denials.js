// What was denied, one row for each destination and reason, with a button to grant it.

import { cardList } from "./card.js";
import { now } from "./clock.js";
import { openGrant } from "./dialogs.js";
import { button, el, setAttribute, setText, show } from "./dom.js";
import { hintedEntry, reasonOf, targetOf } from "./events.js";
import { ago, number } from "./format.js";
import { go, selectedId } from "./route.js";
import { currentRules } from "./rules.js";
import { addView, canChange, state } from "./state.js";

/** @typedef {import("./activity.js").Group} Group */

/** @type {Set<string>} The entries that the selected sandbox allows now. */
let allowed = new Set();

/** @param {string} id */
function isActive(id) {
  const sandbox = (state.sandboxes || []).find(each => each.id === id);
  return Boolean(sandbox && sandbox.state === "active");
}

/** @param {Group} group */
function makeRow({ event }) {
  const { sandbox: name = "", sandbox_id: id = "" } = event;
  let entry = "";
  const about = el("span");
  const count = el("span", "figure");
  const grant = button("Grant…", "small grant", () => openGrant({ id, name }, entry));
  const granted = el("span", "badge good", "allowed now");
  const sub = el("div", "sub", about);
  if (!selectedId()) sub.prepend(button(name, "link", () => go({ sandbox: id })));
  if (event.verdict === "would-deny") sub.prepend(el("span", "badge info", "audit"));
  setAttribute(grant, "aria-label", `Grant ${targetOf(event)}`);
  return {
    node: el("li", "denial", el("div", "what", el("code", "target", targetOf(event)), sub), count,
      el("div", "action", grant, granted)),
    /** @param {Group} group */
    update({ event: latest, series, last }) {
      entry = hintedEntry(latest) || entry;
      const facts = [reasonOf(latest), latest.comm, ago(now() - last)];
      setText(about, facts.filter(Boolean).join(" · "));
      setText(count, `×${number(series.total().denied)}`);
      show(granted, allowed.has(entry));
      show(grant, entry && !allowed.has(entry) && canChange() && isActive(id));
    },
  };
}

const showItems = cardList("denials", group => group.key, makeRow);

function draw() {
  allowed = new Set(currentRules().filter(rule => rule.effect !== "deny").map(rule => rule.rule));
  showItems([...state.activity.denials.values()].sort((one, other) => other.last - one.last));
}

export function startDenials() {
  addView(draw);
}
