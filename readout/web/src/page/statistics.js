// The numbers and the traces that every histogram with one axis shows.

import { html } from "./dom.js";
import { TRACE_COLOURS } from "./plot.js";

/**
 * @typedef {object} Fit
 * @property {number[]} centre The value and its error.
 * @property {number[]} width The value and its error.
 * @property {number} first_bin
 * @property {number[]} expected The fitted count in each bin from `first_bin` on.
 * @property {number} chi2
 * @property {number} ndf
 * @property {boolean} is_poor Whether the counts depart from the fitted shape.
 * @property {string | null} doubt Why the fit should not be believed.
 */

/**
 * Formats a value and its error, both to the error's second significant figure.
 * @param {number[]} measurement
 */
function formatWithError([value, error]) {
  const digits = Math.min(8, Math.max(0, 1 - Math.floor(Math.log10(error))));
  return `${value.toFixed(digits)} ± ${error.toFixed(digits)}`;
}

/**
 * @param {string} name
 * @param {string} value
 * @param {"b" | "output"} valueTag
 */
export function statistic(name, value, valueTag = "output") {
  return html("span", {}, html("small", {}, `${name} `), html(valueTag, {}, value));
}

/**
 * Returns the position and the width of a fitted peak. Those of a doubtful fit are not emphasised.
 * @param {Fit | null | undefined} fit
 */
export function peakStatistics(fit) {
  if (!fit) return [];
  const tag = fit.doubt ? "output" : "b";
  return [
    fit.doubt && html("strong", { class: "warn doubt" }, `Doubtful fit: ${fit.doubt}`),
    statistic("peak", formatWithError(fit.centre), tag),
    statistic("width", formatWithError(fit.width), tag),
    fit.is_poor && html("span", {}, html("small", { class: "warn" }, "the shape fits badly")),
  ];
}

/**
 * Returns the traces of a histogram's bins and of its fit.
 * @param {{ low: number, width: number, counts: number[], fit?: Fit | null }} histogram
 */
export function histogramTraces({ low, width, counts, fit }) {
  const countTrace = {
    x: Array.from({ length: counts.length + 1 }, (_, bin) => low + bin * width),
    y: [...counts, 0],
    mode: "lines",
    line: { shape: "hv" },
    fill: "tozeroy",
    hoverinfo: "x+y",
  };
  const fitTrace = {
    x: fit?.expected.map((_, bin) => low + (fit.first_bin + bin + 0.5) * width),
    y: fit?.expected,
    mode: "lines",
    line: { shape: "spline", width: 3, color: TRACE_COLOURS[1], dash: fit?.doubt ? "dot" : "solid" },
    hoverinfo: "skip",
  };
  return [countTrace, fitTrace];
}
