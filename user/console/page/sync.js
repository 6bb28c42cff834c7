// Keeps the state equal to the daemon's: follows its events, and reads what they do not tell.

import { Activity } from "./activity.js";
import {
  followEvents, get, messageOf, NO_DAEMON, NO_REPLY, NOT_FOUND, sandboxPath, statusOf,
} from "./api.js";
import { MINUTE, now, SECOND } from "./clock.js";
import { loadHistory } from "./history.js";
import { announce } from "./notify.js";
import { Poll } from "./poll.js";
import { onRoute, route, selectedId } from "./route.js";
import { RANGES } from "./series.js";
import { changed, redraw, state } from "./state.js";

const ASK_NOTICES = new Set(["ask", "approve", "refuse", "ask-expired"]);

/**
 * @param {string} what
 * @param {number} period
 * @param {() => Promise<void>} read
 */
function poll(what, period, read) {
  return new Poll(period, async () => {
    if (state.connection !== "live") return;
    try {
      await read();
      state.failures.delete(what);
    } catch (error) {
      const isOutage = [NO_REPLY, NO_DAEMON].includes(statusOf(error));
      if (!isOutage) state.failures.set(what, messageOf(error));
    }
    redraw();
  });
}

const list = poll("the sandboxes", 3 * SECOND, async () => {
  if (document.hidden && state.sandboxes) return;
  const [daemon, page] = await Promise.all([get("v1/status"), get("v1/sandboxes")]);
  state.daemon = daemon;
  state.sandboxes = page.sandboxes;
});

const details = poll("the selected sandbox", 2 * SECOND, async () => {
  const id = selectedId();
  if (!id || document.hidden) return;
  const sandbox = await get(sandboxPath(id)).catch(error => {
    if (statusOf(error) !== NOT_FOUND) throw error;
  });
  if (id !== selectedId()) return;
  state.selectedEnded = !sandbox;
  if (sandbox) Object.assign(state, { selected: sandbox, selectedAt: now() });
});

const pending = poll("the waiting requests", 5 * SECOND, async () => {
  state.pending = (await get("v1/pending")).requests;
  announce(state.pending);
});

/** Reads everything again, as after a change. */
export function refresh() {
  for (const each of [list, details, pending]) each.now();
}

/**
 * @param {string} sandbox
 * @param {import("./series.js").Range} range
 */
function openActivity(sandbox, range) {
  const activity = new Activity(sandbox, range);
  if (state.connection === "live") loadHistory(activity, changed);
  return activity;
}

function openSelectedActivity() {
  if (state.activity !== state.fleet) state.activity.closed = true;
  const isFleet = !selectedId() && route.range === state.fleet.range;
  state.activity = isFleet ? state.fleet : openActivity(selectedId(), route.range);
}

/** The stream has missed events, so the sums start again from the log. */
function recount() {
  state.fleet.closed = true;
  state.fleet = openActivity("", RANGES[0]);
  openSelectedActivity();
}

let recountTimer = 0;

/** The page was too slow for the stream. Reading the log at once would keep it so. */
function recountLater() {
  recountTimer = recountTimer || setTimeout(() => {
    recountTimer = 0;
    if (state.connection === "live") recount();
  }, 10 * SECOND);
}

/** @param {import("./types.js").LogEvent} event */
function onEvent(event) {
  state.fleet.addLive(event);
  if (state.activity !== state.fleet) state.activity.addLive(event);
  changed();
  if (!event.notice) return;
  if (event.notice === "lost" && !event.seq) recountLater();
  // Browsers delay a hidden page's timers, and a request waits only a minute.
  if (ASK_NOTICES.has(event.notice)) pending[document.hidden ? "now" : "soon"]();
  if (event.sandbox_id === selectedId()) details.soon();
  list.soon();
}

function onOpen() {
  state.connection = "live";
  recount();
  refresh();
  redraw();
}

function followRoute() {
  const id = selectedId();
  if (id !== state.activity.sandbox) {
    state.selected = (state.sandboxes || []).find(sandbox => sandbox.id === id) || null;
    state.selectedAt = now();
    state.selectedEnded = false;
    details.now();
  }
  if (id !== state.activity.sandbox || route.range !== state.activity.range) openSelectedActivity();
  redraw();
}

/** Follows the daemon for as long as it answers. */
async function connect() {
  try {
    state.session = await get("session");
    await followEvents(onOpen, onEvent);
    state.lostAt = now();
    state.connection = "connecting";
  } catch (error) {
    state.connection = statusOf(error) === NO_DAEMON ? "no-daemon" : "no-console";
  }
  state.pending = [];
  state.failures.clear();
  announce(state.pending);
  redraw();
  setTimeout(connect, state.connection === "connecting" ? SECOND / 4 : SECOND);
}

export function startSync() {
  onRoute(followRoute);
  followRoute();
  document.addEventListener("visibilitychange", refresh);
  setInterval(redraw, SECOND);
  setInterval(() => [state.fleet, state.activity].forEach(each => each.trim()), MINUTE);
  connect();
}
