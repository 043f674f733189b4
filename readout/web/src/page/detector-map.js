// Draws a detector from the front: a rectangle for each channel in view, and a colour scale.

import { address, label, title } from "./channel-names.js";
import { colourScale } from "./colour-scale.js";
import { setChildren, svg } from "./dom.js";

/** @import { Channel } from "./api.js" */
/** @import { Detector } from "./detector-layout.js" */
/**
 * What one channel's rectangle shows.
 * @typedef {object} Cell
 * @property {number} value Sets the colour.
 * @property {string} text
 * @property {number[]} [outline] A coarse spectrum, to be sketched.
 * @property {string} [classes] With any, the rectangle gets a frame.
 * @property {string} [fault] Shown in place of the sketch.
 */
/**
 * The part of a detector that is in view. `x` and `y` are its centre, as fractions of the detector's size,
 * and at a `zoom` of 1 all of the detector fits.
 * @typedef {{ zoom: number, x: number, y: number }} Viewport
 */
/**
 * @typedef {object} Drawing
 * @property {Detector} detector
 * @property {Viewport} viewport
 * @property {(channel: Channel) => Cell} cellOf
 * @property {(value: number) => string} format Labels the colour scale.
 * @property {boolean} showsNames
 */

const MIN_FONT_PX = 8;
/** The room for the colour scale, in units of the page's font size. */
const SCALE_WIDTH = 4.6;

const ruler = /** @type {CanvasRenderingContext2D} */ (document.createElement("canvas").getContext("2d"));
ruler.font = "bold 100px system-ui, sans-serif";
/**
 * The width of a text in units of its font size.
 * @param {string} text
 */
const widthOf = (text) => ruler.measureText(text).width / 100;

/**
 * Returns the size in pixels of the area that shows the detector, and the pixels for one unit of its layout.
 * @param {Element} element
 * @param {Detector} detector
 * @param {number} zoom
 */
export function measureMap(element, detector, zoom) {
  const fontSize = parseFloat(getComputedStyle(element).fontSize);
  const width = Math.max(1, element.clientWidth - SCALE_WIDTH * fontSize);
  const height = Math.max(1, element.clientHeight);
  return {
    fontSize,
    width,
    height,
    scale: zoom * Math.min(width / detector.width, height / detector.height),
  };
}

/**
 * Breaks a name into lines, at the largest font size at which all of it fits. If it fits at none, its middle
 * is left out, since names often differ only at one end.
 * @param {string} name
 * @param {number} width
 * @param {number} height
 * @param {number} largest
 */
function fitName(name, width, height, largest) {
  let letters = [...name];
  const letterWidth = widthOf(name) / letters.length;
  /** @type {(size: number) => number} */
  const perLine = (size) => Math.max(1, Math.floor(width / (size * letterWidth)));
  /** @type {(size: number) => number} */
  const capacity = (size) => perLine(size) * Math.max(1, Math.floor(height / size));
  let size = Math.max(MIN_FONT_PX, largest);
  while (size > MIN_FONT_PX && capacity(size) < letters.length) size = Math.max(MIN_FONT_PX, size - 1);
  if (capacity(size) < letters.length) {
    const head = Math.floor((capacity(size) - 1) / 2);
    letters = [
      ...letters.slice(0, head),
      "…",
      ...letters.slice(letters.length - (capacity(size) - 1 - head)),
    ];
  }
  const lineCount = Math.ceil(letters.length / perLine(size));
  const length = Math.ceil(letters.length / lineCount);
  const lines = Array.from({ length: lineCount }, (_, line) =>
    letters.slice(line * length, (line + 1) * length),
  );
  return { size, lines: lines.map((line) => line.join("")) };
}

/**
 * Returns a line of text that is centred on `y` and shrunk to fit `width`, or null if it could not be read.
 * @param {string} text
 * @param {number} width
 * @param {number} y
 * @param {number} largest
 */
function fittedText(text, width, y, largest) {
  const size = Math.min(largest, (width - 2) / widthOf(text));
  if (!text || size < MIN_FONT_PX - 1) return null;
  return svg("text", { x: width / 2, y: y + size / 3, "font-size": size }, text);
}

/**
 * @param {number[]} outline
 * @param {number} width
 * @param {number} top
 * @param {number} bottom
 */
function sketchSpectrum(outline, width, top, bottom) {
  const tallest = Math.max(1, ...outline);
  const points = outline.flatMap((count, bin) =>
    [bin, bin + 1].map((edge) => [
      width * (0.1 + (0.8 * edge) / outline.length),
      bottom - ((bottom - top) * count) / tallest,
    ]),
  );
  return svg("polyline", { points: points.join(" ") });
}

/**
 * Returns as much as there is room for of a channel's name, its text, and its fault or its sketch.
 * @param {Channel} channel
 * @param {Cell} cell
 * @param {number} width
 * @param {number} height
 * @param {number} fontSize
 */
function namedContents(channel, { text, outline, fault }, width, height, fontSize) {
  if (width < 3 * MIN_FONT_PX || height < 1.4 * MIN_FONT_PX) return [];
  const largest = Math.max(MIN_FONT_PX + 1, Math.min(1.1 * fontSize, 0.19 * height));
  const textHeight = height > 3 * MIN_FONT_PX ? 1.3 * largest : 0;
  const { size, lines } = fitName(label(channel), width - 6, height - textHeight - 5, largest);
  const spans = lines.map((line, index) => svg("tspan", { x: width / 2, y: 2 + (index + 1) * size }, line));
  const top = 6 + lines.length * size;
  const bottom = height - textHeight - 3;
  const middle = fault
    ? fittedText(fault, width, (top + bottom) / 2, largest)
    : outline && sketchSpectrum(outline, width, top, bottom);
  return [
    svg("text", { class: "name", "font-size": size }, ...spans),
    bottom - top >= MIN_FONT_PX && middle,
    textHeight > 0 && fittedText(text, width, height - textHeight / 2 - 2, 0.9 * largest),
  ];
}

/**
 * Draws a detector in an SVG element.
 * @param {Element} element
 * @param {Drawing} drawing
 */
export function drawDetector(element, { detector, viewport, cellOf, format, showsNames }) {
  const area = measureMap(element, detector, viewport.zoom);
  const { scale, fontSize } = area;
  const left = area.width / 2 - viewport.x * detector.width * scale;
  const top = area.height / 2 - viewport.y * detector.height * scale;
  const cells = detector.tiles.map(({ channel }) => cellOf(channel));
  const colours = colourScale(cells.map(({ value }) => value));
  const rectangles = detector.tiles.map((tile, index) => {
    const x = left + tile.x * scale;
    const y = top + tile.y * scale;
    const gap = Math.min(3, scale / 16);
    const width = Math.max(1, tile.width * scale - gap);
    const height = Math.max(1, tile.height * scale - gap);
    if (x > area.width || y > area.height || x + width < 0 || y + height < 0) return null;
    const { channel } = tile;
    const cell = cells[index];
    const { value, text, classes = "", fault = "" } = cell;
    const border = Math.min(3, width / 4, height / 4);
    const frame = { x: border / 2, y: border / 2, width: width - border, height: height - border };
    const attributes = {
      class: `cell ${classes}`,
      transform: `translate(${x} ${y})`,
      "data-address": address(channel),
      color: colours.ink(value),
    };
    return svg(
      "g",
      attributes,
      svg("title", {}, `${title(channel)}, gain ${channel.gain}: ${text} ${fault}`),
      svg("rect", { width, height, rx: gap, fill: colours.fill(value) }),
      classes && svg("rect", { class: "frame", ...frame, rx: gap, "stroke-width": border }),
      ...(showsNames
        ? namedContents(channel, cell, width, height, fontSize)
        : [fittedText(text, width, height / 2, Math.min(fontSize, 0.45 * height))]),
    );
  });
  // The inner element clips the rectangles, so that they do not cover the scale.
  const clipped = svg("svg", { width: area.width, height: area.height }, ...rectangles);
  setChildren(element, [
    clipped,
    colours.draw(area.width + fontSize / 2, area.height, 0.8 * fontSize, format),
  ]);
}
