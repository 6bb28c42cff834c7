// Numbers, times and untrusted text, as people read them.

import { DAY, HOUR, MINUTE, SECOND } from "./clock.js";

const NO_BREAK_SPACE = "\u00a0";
const UNSEEN = /[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/gu;

/**
 * Spells out each character that could hide, break or reorder the text around it.
 * @param {string} text
 */
export function visible(text) {
  return text.replace(UNSEEN, character => {
    const hex = Number(character.codePointAt(0)).toString(16);
    return hex.length <= 2 ? `\\x${hex.padStart(2, "0")}` : `\\u{${hex}}`;
  });
}

const WHOLE = new Intl.NumberFormat("en");
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/** @param {number} value */
export function number(value) {
  return (value < 100000 ? WHOLE : COMPACT).format(value);
}

/**
 * @param {number} value
 * @param {string} one
 * @param {string} [many]
 */
export function plural(value, one, many = `${one}s`) {
  return `${number(value)} ${value === 1 ? one : many}`;
}

/** @param {number} value */
export function bytes(value) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  let unit = 0;
  for (; value >= 1024 && unit < units.length - 1; unit++) value /= 1024;
  return `${value.toFixed(unit && value < 100 ? 1 : 0)} ${units[unit]}`;
}

/** @param {number} value */
function twoDigits(value) {
  return String(Math.floor(value)).padStart(2, "0");
}

/**
 * Like 9:58, 1:00:00 or 2d 3h.
 * @param {number} left In milliseconds.
 */
export function countdown(left) {
  const time = Math.max(0, Math.ceil(left / SECOND)) * SECOND;
  const seconds = twoDigits(time % MINUTE / SECOND);
  if (time >= DAY) return `${Math.floor(time / DAY)}d ${Math.floor(time % DAY / HOUR)}h`;
  if (time < HOUR) return `${Math.floor(time / MINUTE)}:${seconds}`;
  return `${Math.floor(time / HOUR)}:${twoDigits(time % HOUR / MINUTE)}:${seconds}`;
}

/** @param {number} elapsed In milliseconds. */
export function ago(elapsed) {
  if (elapsed < 5 * SECOND) return "just now";
  const [unit, word] = elapsed < MINUTE ? [SECOND, "s"] : elapsed < HOUR ? [MINUTE, "min"]
    : elapsed < 2 * DAY ? [HOUR, "h"] : [DAY, "days"];
  return [Math.floor(elapsed / unit), word, "ago"].join(NO_BREAK_SPACE);
}

/** @param {number} time */
export function hourAndMinute(time) {
  const date = new Date(time);
  return `${twoDigits(date.getHours())}:${twoDigits(date.getMinutes())}`;
}

/** @param {number} time */
export function timeOfDay(time) {
  return `${hourAndMinute(time)}:${twoDigits(new Date(time).getSeconds())}`;
}

const DATE = new Intl.DateTimeFormat("en", { month: "short", day: "numeric" });

/** @param {number} time */
export function dayAndTime(time) {
  return `${DATE.format(time)}, ${hourAndMinute(time)}`;
}
