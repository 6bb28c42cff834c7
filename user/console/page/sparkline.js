// A sandbox's small chart: a bar a minute, allowed above the line and denied below it.

import { setAttribute } from "./dom.js";

const PITCH = 5;
const BAR = 3;
const HALF = 13;

/**
 * @param {string} tag
 * @param {string} classes
 */
function svg(tag, classes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  node.setAttribute("class", classes);
  return node;
}

/**
 * @param {number[]} values
 * @param {number} most
 * @param {1 | -1} direction
 */
function bars(values, most, direction) {
  return values.map((value, index) => {
    const height = direction * Math.max(2, Math.round(HALF * value / most));
    return value ? `M${index * PITCH} ${direction / 2}h${BAR}v${height}h${-BAR}z` : "";
  }).join("");
}

/** @param {number} buckets */
export function sparkline(buckets) {
  const node = svg("svg", "sparkline");
  const [axis, up, down] = ["axis", "allowed", "denied"].map(name => svg("path", name));
  node.setAttribute("viewBox", `0 ${-HALF - 0.5} ${buckets * PITCH} ${2 * HALF + 1}`);
  node.setAttribute("aria-hidden", "true");
  axis.setAttribute("d", `M0 -0.5h${buckets * PITCH - PITCH + BAR}v1H0z`);
  node.append(axis, up, down);

  /** @param {import("./series.js").Tally[]} points */
  function update(points) {
    const allowed = points.map(point => point.allowed);
    const denied = points.map(point => point.denied);
    const most = Math.max(1, ...allowed, ...denied);
    setAttribute(up, "d", bars(allowed, most, -1));
    setAttribute(down, "d", bars(denied, most, 1));
  }
  return { node, update };
}
