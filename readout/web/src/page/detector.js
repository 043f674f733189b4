// The detector from the front: a square for each channel, wherever the map puts it.

import { address, label } from "./channels.js";
import { show, svg } from "./dom.js";

/** @import { Channel } from "./api.js" */
/** @typedef {{ value: number, text: string, outline?: number[], classes?: string, word?: string }} Cell */

/** The side of a square, in the drawing's units. */
const SIDE = 100;
/** With more channels than this the squares are too small for words. */
const MAX_LABELLED = 200;
/** From dark to light, so that it reads in any kind of colour vision. */
export const RAMP = ["#23305c", "#27628e", "#239187", "#74c35c", "#f6e43a"];

/** @type {WeakMap<Channel[], number>} */
const pitches = new WeakMap();

/** The side of the largest squares that do not overlap. @param {Channel[]} channels */
function pitch(channels) {
  let least = pitches.get(channels);
  if (least) return least;
  least = Infinity;
  const sorted = channels.toSorted((a, b) => a.x - b.x);
  for (const [index, one] of sorted.entries()) {
    for (let other = index + 1; other < sorted.length && sorted[other].x - one.x < least; other++) {
      least = Math.min(least, Math.max(sorted[other].x - one.x, Math.abs(sorted[other].y - one.y)) || Infinity);
    }
  }
  pitches.set(channels, (least = Number.isFinite(least) ? least : 1));
  return least;
}

/** @param {number} level From 0 to 1. */
function colour(level) {
  const step = Math.min(RAMP.length - 2, Math.floor(level * (RAMP.length - 1)));
  return `color-mix(in oklab, ${RAMP[step]}, ${RAMP[step + 1]} ${100 * (level * (RAMP.length - 1) - step)}%)`;
}

/** @param {number[]} outline */
function sketch(outline) {
  const tallest = Math.max(1, ...outline);
  const steps = outline.flatMap((count, bin) => [0, 1].map((end) => [10 + (80 * (bin + end)) / outline.length, 68 - (36 * count) / tallest]));
  return svg("polyline", { points: steps.join(" ") });
}

/**
 * Colours go by the log of each cell's value.
 * @param {Element} element
 * @param {Channel[]} channels
 * @param {(channel: Channel) => Cell} describe
 * @param {boolean} isNamed Whether the squares carry names beside their text.
 */
export function drawDetector(element, channels, describe, isNamed) {
  const scale = SIDE / pitch(channels);
  const cells = channels.map(describe);
  const most = Math.max(...cells.map((cell) => cell.value));
  const least = Math.min(most / 10, ...cells.map((cell) => cell.value || Infinity));
  const square = (/** @type {Channel} */ channel, /** @type {number} */ index) => {
    const { value, text, outline, classes = "", word } = cells[index];
    const level = value > 0 ? Math.log(value / least) / Math.log(most / least) : NaN;
    const words = (/** @type {string} */ content, /** @type {number} */ y, /** @type {number} */ size, bold = false) =>
      svg("text", { x: 50, y, "font-size": size, "text-anchor": "middle", "font-weight": bold && "bold" }, content);
    const content = isNamed
      ? [words(label(channel).slice(0, 8), 25, 18, true), word ? words(word, 58, 19, true) : outline && sketch(outline), words(text, 88, 15)]
      : [words(text, 62, 32)];
    const transform = `translate(${channel.x * scale} ${channel.y * scale})`;
    return svg("g", { class: `cell ${classes}`, transform, "data-address": address(channel), color: level > 0.6 ? "#0f1419" : "#e8edf2" },
      svg("title", {}, `${label(channel)} (${address(channel)}), gain ${channel.gain}: ${text} ${word ?? ""}`),
      svg("rect", { width: SIDE, height: SIDE, rx: 6, fill: value > 0 ? colour(level) : "#0f1419" }),
      svg("rect", { class: "frame", x: 4, y: 4, width: SIDE - 8, height: SIDE - 8, rx: 4 }),
      ...(channels.length <= MAX_LABELLED ? content : []));
  };
  const [[left, right], [top, bottom]] = [channels.map(({ x }) => x * scale), channels.map(({ y }) => y * scale)]
    .map((places) => (places.length ? [Math.min(...places), Math.max(...places)] : [0, 0]));
  element.setAttribute("viewBox", `${left} ${top} ${right - left + SIDE} ${bottom - top + SIDE}`);
  show(element, channels.map(square));
}

/** With no map, each module that has been heard from is a row. @param {string[]} addresses @returns {Channel[]} */
export function byModule(addresses) {
  const modules = [...new Set(addresses.filter((key) => key.includes("-")).map((key) => key.replace(/-\d+$/, "")))];
  return modules.flatMap((module, y) => {
    const [roc, slot] = module.split("-").map(Number);
    return Array.from({ length: 16 }, (_, channel) => ({ roc, slot, channel, x: channel, y, gain: 1, mask: false }));
  });
}
