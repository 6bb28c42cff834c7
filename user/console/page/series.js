// Counts over time, in buckets of equal length.

import { HOUR, MINUTE, now } from "./clock.js";

/**
 * @typedef {object} Range
 * @property {string} name
 * @property {number} step The length of a bucket. Allowed traffic is logged once a minute.
 * @property {number} buckets
 */

/** @type {Range[]} */
export const RANGES = [
  { name: "15m", step: MINUTE, buckets: 15 },
  { name: "1h", step: MINUTE, buckets: 60 },
  { name: "24h", step: HOUR / 2, buckets: 48 },
  { name: "7d", step: 3 * HOUR, buckets: 56 },
];

/** @typedef {{allowed: number, denied: number, sent: number}} Tally */

/** @returns {Tally} */
function zero() {
  return { allowed: 0, denied: 0, sent: 0 };
}

/**
 * @param {Tally} sum
 * @param {Tally} more
 */
function addTo(sum, more) {
  sum.allowed += more.allowed;
  sum.denied += more.denied;
  sum.sent += more.sent;
}

/**
 * When the range's oldest bucket begins. Its newest is the one in progress.
 * @param {Range} range
 */
export function startOf({ step, buckets }) {
  return (Math.floor(now() / step) - buckets + 1) * step;
}

export class Series {
  /** @param {Range} range */
  constructor(range) {
    this.range = range;
    /** @type {Map<number, Tally>} By the time at which the bucket begins. */
    this.buckets = new Map();
  }

  /**
   * @param {number} time
   * @param {Tally} tally
   */
  add(time, tally) {
    const start = time - time % this.range.step;
    const bucket = this.buckets.get(start);
    if (bucket) addTo(bucket, tally);
    else this.buckets.set(start, { ...tally });
  }

  /** Forgets the buckets that have left the range, and returns whether any is left. */
  trim() {
    const first = startOf(this.range);
    for (const start of this.buckets.keys()) if (start < first) this.buckets.delete(start);
    return this.buckets.size > 0;
  }

  total() {
    const sum = zero();
    for (const bucket of this.buckets.values()) addTo(sum, bucket);
    return sum;
  }

  /** Every bucket of the range, oldest first. */
  points() {
    const first = startOf(this.range);
    return Array.from({ length: this.range.buckets }, (_, index) => {
      const start = first + index * this.range.step;
      return { start, ...(this.buckets.get(start) || zero()) };
    });
  }
}
