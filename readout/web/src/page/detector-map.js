// Draws the detector from the front: a square for each channel, at its position in the channel map.

import { address, label } from "./channel-names.js";
import { setChildren, svg } from "./dom.js";

/** @import { Channel } from "./api.js" */
/**
 * What one channel's square shows.
 * @typedef {object} Cell
 * @property {number} value Sets the square's colour.
 * @property {string} text
 * @property {number[]} [outline] A coarse spectrum, to be sketched in the square.
 * @property {string} [classes]
 * @property {string} [fault] Shown in place of the sketch.
 */

/** The side of a square, in the drawing's units. */
const SIDE = 100;
/** With more channels than this, the squares are too small to hold text. */
const MAX_LABELLED_CHANNELS = 200;
const CHANNELS_PER_MODULE = 16;
/** The colour scale. It runs from dark to light, so that it can be read with any kind of colour vision. */
export const COLOUR_RAMP = ["#23305c", "#27628e", "#239187", "#74c35c", "#f6e43a"];

/** @type {WeakMap<Channel[], number>} */
const pitchCache = new WeakMap();

/**
 * Returns the side, in the channel map's units, of the largest squares that can be drawn at the channels'
 * positions without overlapping.
 * @param {Channel[]} channels
 */
function pitch(channels) {
  const cached = pitchCache.get(channels);
  if (cached) return cached;
  let least = Infinity;
  const sorted = channels.toSorted((a, b) => a.x - b.x);
  for (const [index, channel] of sorted.entries()) {
    for (let other = index + 1; other < sorted.length && sorted[other].x - channel.x < least; other++) {
      const distance = Math.max(sorted[other].x - channel.x, Math.abs(sorted[other].y - channel.y));
      if (distance > 0) least = Math.min(least, distance);
    }
  }
  if (!Number.isFinite(least)) least = 1;
  pitchCache.set(channels, least);
  return least;
}

/** @param {number} level A position on the colour scale, from 0 to 1. */
function colourAt(level) {
  const position = level * (COLOUR_RAMP.length - 1);
  const step = Math.min(COLOUR_RAMP.length - 2, Math.floor(position));
  return `color-mix(in oklab, ${COLOUR_RAMP[step]}, ${COLOUR_RAMP[step + 1]} ${100 * (position - step)}%)`;
}

/** @param {number[]} outline */
function sketchSpectrum(outline) {
  const tallest = Math.max(1, ...outline);
  const points = outline.flatMap((count, bin) =>
    [bin, bin + 1].map((edge) => [10 + (80 * edge) / outline.length, 68 - (36 * count) / tallest]),
  );
  return svg("polyline", { points: points.join(" ") });
}

/**
 * @param {string} text
 * @param {number} y
 * @param {number} size
 */
function centredText(text, y, size, isBold = false) {
  const attributes = {
    x: 50,
    y,
    "font-size": size,
    "text-anchor": "middle",
    "font-weight": isBold && "bold",
  };
  return svg("text", attributes, text);
}

/**
 * Returns the contents of a square that shows its channel's name.
 * @param {Channel} channel
 * @param {Cell} cell
 */
function namedContents(channel, { text, outline, fault }) {
  return [
    centredText(label(channel).slice(0, 8), 25, 18, true),
    fault ? centredText(fault, 58, 19, true) : outline && sketchSpectrum(outline),
    centredText(text, 88, 15),
  ];
}

/** @param {Channel} channel */
const detectorOf = ({ detector = "" }) => detector.toLowerCase();

/** @param {number[]} positions */
function extent(positions) {
  return positions.length ? { min: Math.min(...positions), max: Math.max(...positions) } : { min: 0, max: 0 };
}

/**
 * Draws the channels in an SVG element. Each channel's square is coloured by the logarithm of the value that
 * `cellOf` gives for it.
 * @param {Element} element
 * @param {Channel[]} channels
 * @param {boolean} showsNames Whether each square shows its channel's name as well as its text.
 * @param {(channel: Channel) => Cell} cellOf
 */
export function drawDetector(element, channels, showsNames, cellOf) {
  const scale = SIDE / pitch(channels);
  const cells = channels.map(cellOf);
  const highest = Math.max(...cells.map((cell) => cell.value));
  const lowest = Math.min(highest / 10, ...cells.map((cell) => cell.value || Infinity));
  const squares = channels.map((channel, index) => {
    const { value, text, classes = "", fault = "" } = cells[index];
    const level = value > 0 ? Math.log(value / lowest) / Math.log(highest / lowest) : NaN;
    const contents = showsNames ? namedContents(channel, cells[index]) : [centredText(text, 62, 32)];
    const attributes = {
      class: `cell ${classes}`,
      transform: `translate(${channel.x * scale} ${channel.y * scale})`,
      "data-address": address(channel),
      color: level > 0.6 ? "#0f1419" : "#e8edf2",
    };
    return svg(
      "g",
      attributes,
      svg("title", {}, `${label(channel)} (${address(channel)}), gain ${channel.gain}: ${text} ${fault}`),
      svg("rect", { width: SIDE, height: SIDE, rx: 6, fill: value > 0 ? colourAt(level) : "#0f1419" }),
      svg("rect", { class: "frame", x: 4, y: 4, width: SIDE - 8, height: SIDE - 8, rx: 4 }),
      ...(channels.length <= MAX_LABELLED_CHANNELS ? contents : []),
    );
  });
  const x = extent(channels.map((channel) => channel.x * scale));
  const y = extent(channels.map((channel) => channel.y * scale));
  const width = x.max - x.min + SIDE;
  const detectors = [...new Set(channels.map(detectorOf))];
  const size = detectors.length > 1 ? Math.max(width, CHANNELS_PER_MODULE * SIDE) / 28 : 0;
  const captions = detectors.map((name) => {
    const own = channels.filter((channel) => detectorOf(channel) === name);
    const top = extent(own.map((channel) => channel.y * scale)).min;
    const attributes = { x: x.min, y: top - size / 4, "font-size": size, fill: "#e8edf2" };
    return svg("text", attributes, own[0].detector ?? "");
  });
  const top = y.min - 1.25 * size;
  element.setAttribute("viewBox", `${x.min} ${top} ${width} ${y.max - top + SIDE}`);
  setChildren(element, size ? [...squares, ...captions] : squares);
}

/** @type {WeakMap<Channel[], Channel[]>} */
const layoutCache = new WeakMap();

/**
 * Gives every channel of a map a place in one drawing. Each detector keeps its own shape, at the same size of
 * square, below the one before. A detector's channels that have no place are put in rows below it.
 * @param {Channel[]} channels
 */
export function layOutDetectors(channels) {
  const cached = layoutCache.get(channels);
  if (cached) return cached;
  /** @type {Channel[]} */
  const drawn = [];
  let top = 0;
  let rowLength = CHANNELS_PER_MODULE;
  for (const name of new Set(channels.map(detectorOf))) {
    const own = channels.filter((channel) => detectorOf(channel) === name);
    const placed = own.filter(({ x }) => x !== undefined);
    const unplaced = own.filter(({ x }) => x === undefined);
    const side = pitch(placed);
    const across = extent(placed.map(({ x }) => x));
    const down = extent(placed.map(({ y }) => y));
    for (const channel of placed) {
      drawn.push({ ...channel, x: (channel.x - across.min) / side, y: top + (channel.y - down.min) / side });
    }
    if (placed.length) top += (down.max - down.min) / side + 1;
    rowLength = Math.max(rowLength, Math.floor((across.max - across.min) / side) + 1);
    for (const [index, channel] of unplaced.entries()) {
      drawn.push({ ...channel, x: index % rowLength, y: top + Math.floor(index / rowLength) });
    }
    top += Math.ceil(unplaced.length / rowLength) + rowLength / CHANNELS_PER_MODULE;
  }
  layoutCache.set(channels, drawn);
  return drawn;
}

/**
 * Makes up a layout for a graph that has no channel map: one row for each module that has had a hit.
 * @param {string[]} addresses
 * @returns {Channel[]}
 */
export function layOutByModule(addresses) {
  const modules = new Set(
    addresses.filter((key) => key.includes("-")).map((key) => key.replace(/-\d+$/, "")),
  );
  return [...modules].flatMap((module, y) => {
    const [roc, slot] = module.split("-").map(Number);
    return Array.from({ length: CHANNELS_PER_MODULE }, (_, channel) => ({
      roc,
      slot,
      channel,
      x: channel,
      y,
      gain: 1,
      mask: false,
    }));
  });
}
