// Where the allowed traffic went, by bytes sent.

import { cardList } from "./card.js";
import { el, setText } from "./dom.js";
import { bytes, plural } from "./format.js";
import { addView, state } from "./state.js";

/** @typedef {import("./series.js").Tally & {key: string}} Item */

let most = 1;

/** @param {Item} item */
function makeRow({ key }) {
  const connections = el("span", "sub");
  const sent = el("span", "figure");
  const bar = el("div", "fill");
  return {
    node: el("li", "destination", el("code", "target", key), connections, sent,
      el("div", "meter", bar)),
    /** @param {Item} item */
    update(item) {
      // Its connections may be older than the range, or count as denials in audit mode.
      setText(connections, item.allowed ? plural(item.allowed, "connection") : "");
      setText(sent, bytes(item.sent));
      bar.style.width = `${100 * item.sent / most}%`;
    },
  };
}

const showItems = cardList("destinations", item => item.key, makeRow);

function draw() {
  const items = [...state.activity.destinations.values()]
    .map(({ key, series }) => ({ key, ...series.total() }))
    .sort((one, other) => other.sent - one.sent || other.allowed - one.allowed);
  most = Math.max(1, items.length && items[0].sent);
  showItems(items);
}

export function startDestinations() {
  addView(draw);
}
