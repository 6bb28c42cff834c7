// Builds and updates elements. All text reaches the page through here, as text, and made visible.

import { visible } from "./format.js";

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} [classes]
 * @param {...(Node | string)} children
 */
export function el(tag, classes, ...children) {
  const node = document.createElement(tag);
  if (classes) node.className = classes;
  node.append(...children.map(child => typeof child === "string" ? visible(child) : child));
  return node;
}

/**
 * @param {string} text
 * @param {string} classes
 * @param {() => void} onClick
 */
export function button(text, classes, onClick) {
  const node = el("button", classes, text);
  node.type = "button";
  node.addEventListener("click", onClick);
  return node;
}

/**
 * @template {HTMLElement} Kind
 * @param {string} id
 * @param {new () => Kind} kind
 */
export function byIdAs(id, kind) {
  const node = document.getElementById(id);
  if (node instanceof kind) return node;
  throw new Error(`index.html has no ${kind.name} #${id}; add it`);
}

/** @param {string} id */
export function byId(id) {
  return byIdAs(id, HTMLElement);
}

/**
 * Equal text is left alone, so that a selection in it lasts.
 * @param {Node} node
 * @param {string} text
 */
export function setText(node, text) {
  const shown = visible(text);
  if (node.textContent !== shown) node.textContent = shown;
}

/**
 * Hides the node if there is no text.
 * @param {HTMLElement} node
 * @param {string} text
 */
export function showText(node, text) {
  setText(node, text);
  show(node, text);
}

/**
 * @param {Element} node
 * @param {unknown} shown
 */
export function show(node, shown) {
  node.toggleAttribute("hidden", !shown);
}

/**
 * @param {Element} node
 * @param {string} name
 * @param {string | number | boolean} value
 */
export function setAttribute(node, name, value) {
  const shown = visible(String(value));
  if (node.getAttribute(name) !== shown) node.setAttribute(name, shown);
}

/**
 * Whether the user points at the node, or works in it by keyboard. Its rows should then stay put.
 * @param {Element} node
 */
export function isInUse(node) {
  const pointedAt = node.matches(":hover") && !matchMedia("(pointer: coarse)").matches;
  return pointedAt || Boolean(node.querySelector(":focus-visible"));
}

/**
 * @template Item
 * @typedef {{node: HTMLElement, update?: (item: Item) => void}} Row
 */

/**
 * Returns a function that makes `parent` show a list of items. An item keeps its row, and with it
 * the focus, for as long as its key stays in the list.
 * @template Item
 * @param {HTMLElement} parent
 * @param {(item: Item) => unknown} keyOf
 * @param {(item: Item) => Row<Item>} makeRow
 * @returns {(items: Item[]) => void}
 */
export function keyedRows(parent, keyOf, makeRow) {
  /** @type {Map<unknown, Row<Item>>} */
  const rows = new Map();
  return items => {
    const wanted = new Map(items.map(item => [keyOf(item), item]));
    const focused = document.activeElement;
    for (const [key, row] of rows) {
      if (wanted.has(key)) continue;
      row.node.remove();
      rows.delete(key);
    }
    let next = parent.firstChild;
    for (const [key, item] of wanted) {
      const row = rows.get(key) || makeRow(item);
      rows.set(key, row);
      if (row.update) row.update(item);
      if (row.node === next) next = next.nextSibling;
      else parent.insertBefore(row.node, next);
    }
    if (focused instanceof HTMLElement && focused !== document.activeElement) {
      (focused.isConnected ? focused : parent).focus({ preventScroll: true });
    }
  };
}

/**
 * A word or sentence, and the class that colours it.
 * @typedef {{text: string, tone: string}} Toned
 */

/**
 * Returns a function that makes `parent` show such texts.
 * @param {HTMLElement} parent
 * @param {"span" | "li"} tag
 * @param {string} classes
 * @returns {(items: Toned[]) => void}
 */
export function tonedRows(parent, tag, classes) {
  return keyedRows(parent, item => item.tone + item.text,
    item => ({ node: el(tag, `${classes} ${item.tone}`, item.text) }));
}
