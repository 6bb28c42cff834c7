// Fills an Activity from the daemon's log.
//
// The log is read oldest first, and may hold millions of events. So this asks for slices of time
// that grow backwards from now, and stops at the first that exceeds the budget.

import { get, messageOf } from "./api.js";
import { now, SECOND } from "./clock.js";
import { startOf } from "./series.js";

/** @typedef {import("./activity.js").Activity} Activity */
/** @typedef {import("./types.js").LogEvent} LogEvent */

const MAX_EVENTS = 50000;
const PAGE = 1000;
const FIRST_SLICE = 15 * SECOND;
const GROWTH = 4;

/**
 * The events from `since` to just before `until`, or null if there are more than `budget`.
 * @param {Activity} activity
 * @param {number} since
 * @param {number} until
 * @param {number} budget
 */
async function readSlice(activity, since, until, budget) {
  /** @type {Record<string, string>} */
  const query = {
    since: new Date(since).toISOString(),
    verdict: "allow,deny,would-deny,notice",
    limit: String(PAGE),
  };
  if (until < Infinity) query.until = new Date(until).toISOString();
  if (activity.sandbox) query.sandbox = activity.sandbox;

  /** @type {LogEvent[]} */
  const events = [];
  do {
    const page = await get("v1/history", query);
    events.push(...page.events);
    if (events.length > budget || activity.closed) return null;
    query.cursor = page.next;
  } while (query.cursor);
  return events.filter(event => Date.parse(event.time) < until);
}

/**
 * Adds the events a page at a time, and lets the browser draw in between.
 * @param {Activity} activity
 * @param {LogEvent[]} events
 */
async function addInPages(activity, events) {
  for (let start = 0; start < events.length; start += PAGE) {
    if (start && !document.hidden) await new Promise(resolve => setTimeout(resolve));
    for (const event of events.slice(start, start + PAGE)) activity.addStored(event);
  }
}

/**
 * @param {Activity} activity
 * @param {() => void} onProgress
 */
export async function loadHistory(activity, onProgress) {
  const start = startOf(activity.range);
  const end = now();
  let budget = MAX_EVENTS;
  try {
    for (let until = Infinity, length = FIRST_SLICE; until > start; length *= GROWTH) {
      const since = Math.max(start, end - length);
      const events = await readSlice(activity, since, until, budget);
      if (!events) {
        activity.countedFrom = Math.min(until, end);
        break;
      }
      await addInPages(activity, events);
      budget -= events.length;
      until = since;
      onProgress();
    }
  } catch (error) {
    activity.failure = messageOf(error);
  }
  activity.streamed = null;
  onProgress();
}
