// The switch between light and dark. Until it is used, the page follows the system.

import { byId } from "./dom.js";

const KEY = "theme";
const { dataset } = document.documentElement;

/**
 * A browser that blocks site data throws on any use of its storage. The choice then lasts until
 * the page is loaded again.
 * @param {(storage: Storage) => void} use
 */
function withStorage(use) {
  try {
    use(localStorage);
  } catch (error) {
    if (!(error instanceof DOMException)) throw error;
  }
}

export function startTheme() {
  withStorage(storage => dataset.theme = storage.getItem(KEY) || "");
  byId("theme").addEventListener("click", () => {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const chosen = (dataset.theme || system) === "dark" ? "light" : "dark";
    dataset.theme = chosen === system ? "" : chosen;
    withStorage(storage => storage.setItem(KEY, dataset.theme || ""));
  });
}
