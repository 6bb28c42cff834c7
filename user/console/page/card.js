// A card with a list that starts short, grows on request, and says so when it is empty.

import { byId, isInUse, keyedRows, setText, show } from "./dom.js";
import { number } from "./format.js";
import { redraw, state } from "./state.js";

const FIRST_ROWS = 6;
const MORE_ROWS = 50;

/**
 * Returns a function that shows a list in the card. While the user points at the list, its rows
 * keep their order and new ones come last.
 * @template Item
 * @param {string} id The card's parts are ID-list, ID-count, ID-empty and ID-more.
 * @param {(item: Item) => string} keyOf
 * @param {(item: Item) => import("./dom.js").Row<Item>} makeRow
 * @returns {(items: Item[]) => void}
 */
export function cardList(id, keyOf, makeRow) {
  const list = byId(`${id}-list`);
  const more = byId(`${id}-more`);
  const showRows = keyedRows(list, keyOf, makeRow);
  let limit = FIRST_ROWS;
  let sandbox = "";
  /** @type {Map<string, number>} */
  let places = new Map();

  more.addEventListener("click", () => {
    limit += MORE_ROWS;
    redraw();
  });

  /** @param {Item} item */
  const placeOf = item => places.get(keyOf(item)) || places.size + 1;

  return items => {
    if (sandbox !== state.activity.sandbox) {
      sandbox = state.activity.sandbox;
      limit = FIRST_ROWS;
      showRows([]);
    }
    if (isInUse(list)) items.sort((one, other) => placeOf(one) - placeOf(other));
    const shown = items.slice(0, limit);
    const hidden = items.length - shown.length;
    places = new Map(shown.map((item, index) => [keyOf(item), index + 1]));
    showRows(shown);
    setText(byId(`${id}-count`), items.length ? number(items.length) : "");
    show(byId(`${id}-empty`), !items.length && state.activity.complete);
    show(more, hidden);
    setText(more, `Show ${number(Math.min(hidden, MORE_ROWS))} more`);
  };
}
