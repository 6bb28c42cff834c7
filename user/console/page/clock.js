// The daemon's time. Through a tunnel, the browser's clock is another machine's.

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

// A Date header has whole seconds and comes late, so a smaller difference is noise.
const TOLERANCE = 3 * SECOND;

let offset = 0;

export function now() {
  return Date.now() + offset;
}

/** @param {string | null} date The Date header of a reply that has just come. */
export function setClock(date) {
  const difference = Date.parse(date || "") - Date.now();
  if (Math.abs(difference - offset) > TOLERANCE) offset = difference;
}
