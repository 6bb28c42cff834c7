// Tells a user who is looking elsewhere that a request waits: in the title, and by a notification.

import { byId, show } from "./dom.js";
import { plural, visible } from "./format.js";
import { toast } from "./toasts.js";

/** @typedef {import("./types.js").Pending} Pending */

const MAX_ALERTS = 3;

const enable = byId("notify");
const isSupported = "Notification" in window;

/** @type {Set<string>} */
let known = new Set();
/** @type {Notification | null} */
let shown = null;

/** @param {Pending} request */
export function keyOfRequest(request) {
  return `${request.sandbox_id} ${request.since} ${request.entry}`;
}

/**
 * One notification stands for all requests, and only the first few alert again. So a flood of them
 * makes no flood on the desktop.
 * @param {Pending} request
 * @param {number} others
 */
function notify(request, others) {
  if (!isSupported || Notification.permission !== "granted") return;
  const more = others ? `, and ${plural(others, "other request")}` : "";
  try {
    shown = new Notification("Postern: a request is waiting", {
      body: visible(`${request.sandbox} asks for ${request.entry}${more}`),
      tag: "postern-waiting",
      renotify: others < MAX_ALERTS,
    });
    shown.addEventListener("click", () => window.focus());
  } catch (error) {
    // Most browsers on phones notify only through a service worker. The title still tells.
    if (!(error instanceof TypeError)) throw error;
  }
}

/** @param {Pending[]} requests All that wait now. */
export function announce(requests) {
  const fresh = requests.find(request => !known.has(keyOfRequest(request)));
  known = new Set(requests.map(keyOfRequest));
  document.title = requests.length ? `(${requests.length}) Postern` : "Postern";
  if (fresh) notify(fresh, requests.length - 1);
  else if (shown && !requests.length) shown.close();
}

export function startNotifications() {
  show(enable, isSupported && Notification.permission === "default");
  enable.addEventListener("click", async () => {
    const permission = await Notification.requestPermission();
    show(enable, permission === "default");
    if (permission === "granted") toast("good", "This browser will tell you when a request waits");
    else toast("bad", "Notifications are off", ["Allow them in the browser's site settings."]);
  });
}
