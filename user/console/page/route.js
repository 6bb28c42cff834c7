// What the user has chosen to see. It is kept in the URL, so that Back and a reload work.

import { RANGES } from "./series.js";

/** The value of `sandbox` for the overview. On a phone, "" shows the list in its place. */
export const ALL = "all";

function read() {
  const query = new URLSearchParams(location.hash.slice(1));
  const sandbox = query.get("sandbox") || "";
  return {
    sandbox: sandbox === ALL || /^[0-9a-f]{8}$/.test(sandbox) ? sandbox : "",
    search: query.get("search") || "",
    labels: query.getAll("label"),
    range: RANGES.find(range => range.name === query.get("range")) || RANGES[0],
  };
}

export const route = read();

/** @type {(() => void)[]} */
const listeners = [];

/** @param {() => void} listener */
export function onRoute(listener) {
  listeners.push(listener);
}

/** The id of the sandbox that is shown, or "" for the overview. */
export function selectedId() {
  return route.sandbox === ALL ? "" : route.sandbox;
}

/** @param {Partial<typeof route>} changes */
export function go(changes) {
  const isNewPage = "sandbox" in changes && changes.sandbox !== route.sandbox;
  const { sandbox, search, labels, range } = Object.assign(route, changes);
  const query = new URLSearchParams(labels.map(label => ["label", label]));
  if (sandbox) query.set("sandbox", sandbox);
  if (search) query.set("search", search);
  if (range !== RANGES[0]) query.set("range", range.name);
  history[isNewPage ? "pushState" : "replaceState"](null, "", `#${query}`);
  for (const listener of listeners) listener();
}

/** @param {string} label As KEY=VALUE. */
export function filterByLabel(label) {
  if (!route.labels.includes(label)) go({ labels: [...route.labels, label] });
}

addEventListener("popstate", () => {
  Object.assign(route, read());
  for (const listener of listeners) listener();
});
