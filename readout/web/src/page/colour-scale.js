// The logarithmic colour scale of the detector's drawings.

import { svg } from "./dom.js";

/** It runs from dark to light, so that it can be read with any kind of colour vision. */
export const COLOUR_RAMP = ["#23305c", "#27628e", "#239187", "#74c35c", "#f6e43a"];
const NO_VALUE = "#0f1419";
const BAR_STEPS = 32;
const BAR_WIDTH = 10;

/** @param {number} level A position on the scale, from 0 to 1. */
function colourAt(level) {
  const position = level * (COLOUR_RAMP.length - 1);
  const step = Math.min(COLOUR_RAMP.length - 2, Math.floor(position));
  const share = Math.round(100 * (position - step));
  return `color-mix(in oklab, ${COLOUR_RAMP[step]}, ${COLOUR_RAMP[step + 1]} ${share}%)`;
}

/**
 * Makes a scale that covers these values. Its ends are 1 or 3 times a power of ten, so that they stay still.
 * @param {number[]} values
 */
export function colourScale(values) {
  const positive = values.filter((value) => value > 0);
  /** @type {(halfDecades: number) => number} */
  const markAt = (halfDecades) => (halfDecades % 2 ? 3 : 1) * 10 ** Math.floor(halfDecades / 2);
  const highest = positive.reduce((a, b) => Math.max(a, b), positive[0] ?? 1);
  const lowest = positive.reduce((a, b) => Math.min(a, b), highest);
  let last = Math.floor(2 * Math.log10(highest));
  while (markAt(last) < highest) last++;
  let first = last - 2;
  while (markAt(first) > lowest) first--;
  /** @type {(value: number) => number} */
  const levelOf = (value) => Math.log(value / markAt(first)) / Math.log(markAt(last) / markAt(first));

  return {
    /** @param {number} value */
    fill: (value) => (value > 0 ? colourAt(levelOf(value)) : NO_VALUE),
    /**
     * The colour of text on that fill.
     * @param {number} value
     */
    ink: (value) => (levelOf(value) > 0.6 ? "#0f1419" : "#e8edf2"),
    /**
     * Draws the scale as an upright bar with labels on its right. With no values there is nothing to draw.
     * @param {number} left
     * @param {number} height
     * @param {number} fontSize
     * @param {(value: number) => string} format
     */
    draw(left, height, fontSize, format) {
      if (!positive.length) return null;
      const length = height - fontSize;
      /** @type {(level: number) => number} */
      const yAt = (level) => fontSize / 2 + (1 - level) * length;
      const bar = Array.from({ length: BAR_STEPS }, (_, step) =>
        svg("rect", {
          y: yAt((step + 1) / BAR_STEPS),
          width: BAR_WIDTH,
          height: Math.max(0, length / BAR_STEPS) + 0.5,
          fill: colourAt((step + 0.5) / BAR_STEPS),
        }),
      );
      const stride = Math.max(1, Math.ceil((1.5 * fontSize * (last - first)) / length));
      const labels = [];
      for (let mark = last; mark >= first; mark -= stride) {
        const place = {
          x: BAR_WIDTH + 3,
          y: yAt(levelOf(markAt(mark))) + fontSize / 3,
          "font-size": fontSize,
        };
        labels.push(svg("text", place, format(markAt(mark)).replace(/\.0+(?!\d)|(?<=\.\d*[1-9])0+/, "")));
      }
      return svg("g", { class: "colour-scale", transform: `translate(${left} 0)` }, ...bar, ...labels);
    },
  };
}
