// What one sandbox, or all of them, did in a range of time. It is summed from events, and bounded.

import { destinationOf, isDenial, OTHER_DESTINATIONS, targetOf } from "./events.js";
import { Series } from "./series.js";

/** @typedef {import("./types.js").LogEvent} LogEvent */
/** @typedef {import("./series.js").Tally} Tally */

/**
 * Events that are shown as one row.
 * @typedef {object} Group
 * @property {string} key
 * @property {Series} series
 * @property {number} last
 * @property {LogEvent} event The latest.
 */

const MAX_DESTINATIONS = 2000;
const MAX_DENIALS = 1000;
const MAX_RECENT = 100;

export class Activity {
  /**
   * @param {string} sandbox An id, or "" for all.
   * @param {import("./series.js").Range} range
   */
  constructor(sandbox, range) {
    this.sandbox = sandbox;
    this.range = range;
    /** The sandbox's name, for when it has ended. */
    this.name = "";
    this.series = new Series(range);
    /** @type {Map<string, Series>} */
    this.bySandbox = new Map();
    /** @type {Map<string, Group>} */
    this.destinations = new Map();
    /** @type {Map<string, Group>} */
    this.denials = new Map();
    /** @type {Record<string, LogEvent[]>} A list for each kind, so that none buries another. */
    this.recent = { denied: [], allowed: [], notices: [] };

    /** @type {Set<number> | null} While the log is read: each `seq` that the stream has given. */
    this.streamed = new Set();
    this.lastStored = 0;
    /** If the log had too many events to read, the time from which all are counted. */
    this.countedFrom = 0;
    /** Why the log could not be read. */
    this.failure = "";
    this.closed = false;
  }

  get loading() {
    return this.streamed !== null;
  }

  /** Whether an empty list means that nothing happened. */
  get complete() {
    return !this.loading && !this.failure && !this.countedFrom;
  }

  /** @param {LogEvent} event */
  addLive(event) {
    if (this.sandbox && event.sandbox_id !== this.sandbox) return;
    if (event.seq && event.seq <= this.lastStored) return;
    if (event.seq && this.streamed) this.streamed.add(event.seq);
    this.add(event);
  }

  /** @param {LogEvent} event */
  addStored(event) {
    if (this.sandbox && event.sandbox_id !== this.sandbox) return;
    if (event.seq && this.streamed && this.streamed.has(event.seq)) return;
    this.lastStored = Math.max(this.lastStored, event.seq || 0);
    this.add(event);
  }

  /** @param {LogEvent} event */
  add(event) {
    const time = Date.parse(event.time);
    const { count = 1, sent = 0 } = event;
    if (this.sandbox && event.sandbox) this.name = event.sandbox;
    if (isDenial(event)) {
      const tally = { allowed: 0, denied: count, sent: 0 };
      this.count(event, time, tally);
      this.addDenial(event, time, tally);
      this.remember("denied", event);
    } else if (event.verdict === "allow") {
      // A look-up or a request is not a connection of its own.
      if (event.proto !== "dns" && !event.method) {
        const tally = { allowed: count, denied: 0, sent };
        this.count(event, time, tally);
        this.addDestination(event, time, tally);
      }
      this.remember("allowed", event);
    } else if (event.verdict === "notice") {
      // These denials came too fast to be logged one by one.
      if (event.notice === "lost" && event.seq) {
        this.count(event, time, { allowed: 0, denied: count, sent: 0 });
      }
      this.remember("notices", event);
    }
  }

  /**
   * @param {LogEvent} event
   * @param {number} time
   * @param {Tally} tally
   */
  count({ sandbox_id: id }, time, tally) {
    this.series.add(time, tally);
    if (this.sandbox || !id) return;
    const series = this.bySandbox.get(id) || new Series(this.range);
    this.bySandbox.set(id, series);
    series.add(time, tally);
  }

  /**
   * @param {LogEvent} event
   * @param {number} time
   * @param {Tally} tally
   */
  addDestination(event, time, tally) {
    const key = destinationOf(event);
    const fits = this.destinations.has(key) || this.destinations.size < MAX_DESTINATIONS;
    this.group(this.destinations, fits ? key : OTHER_DESTINATIONS, event, time).add(time, tally);
  }

  /**
   * @param {LogEvent} event
   * @param {number} time
   * @param {Tally} tally
   */
  addDenial(event, time, tally) {
    const key = [event.sandbox_id, event.verdict, event.reason, targetOf(event)].join(" ");
    this.group(this.denials, key, event, time).add(time, tally);
    if (this.denials.size <= MAX_DENIALS) return;
    // Trimming by a tenth at a time keeps the cost of sorting low in a flood.
    const oldest = [...this.denials.values()].sort((one, other) => one.last - other.last);
    for (const group of oldest.slice(0, MAX_DENIALS / 10)) this.denials.delete(group.key);
  }

  /**
   * Notes the event in its group, and returns the group's series.
   * @param {Map<string, Group>} groups
   * @param {string} key
   * @param {LogEvent} event
   * @param {number} time
   */
  group(groups, key, event, time) {
    const group = groups.get(key) || { key, series: new Series(this.range), last: time, event };
    groups.set(key, group);
    if (time >= group.last) Object.assign(group, { last: time, event });
    return group.series;
  }

  /**
   * @param {string} kind
   * @param {LogEvent} event
   */
  remember(kind, event) {
    const events = this.recent[kind];
    if (events.push(event) > 2 * MAX_RECENT) events.sort(newestFirst).length = MAX_RECENT;
  }

  /**
   * The latest events, newest first.
   * @param {string} kind A key of `recent`, or "all".
   */
  latest(kind) {
    const events = kind === "all" ? Object.values(this.recent).flat() : [...this.recent[kind]];
    return events.sort(newestFirst).slice(0, MAX_RECENT);
  }

  /** Forgets what has left the range. */
  trim() {
    this.series.trim();
    for (const [id, series] of this.bySandbox) if (!series.trim()) this.bySandbox.delete(id);
    for (const groups of [this.destinations, this.denials]) {
      for (const [key, group] of groups) if (!group.series.trim()) groups.delete(key);
    }
  }
}

/**
 * The daemon writes every time in one form, so the texts sort as the times do.
 * @param {LogEvent} one
 * @param {LogEvent} other
 */
function newestFirst(one, other) {
  if (one.time === other.time) return (other.seq || 0) - (one.seq || 0);
  return one.time < other.time ? 1 : -1;
}
