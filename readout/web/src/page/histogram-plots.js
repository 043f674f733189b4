// Plots a histogram with one axis or two, and a reference run over it.

import { COLOUR_RAMP } from "./colour-scale.js";
import { escapeMarkup, plot, TRACE_COLOURS } from "./plot.js";
import { referenceTraces } from "./reference-run.js";
import { histogramTraces } from "./statistics.js";

/** @import { Reference } from "./reference-run.js" */
/** @import { Fit } from "./statistics.js" */
/** @typedef {{ title: string, low: number, width: number }} Axis */
/**
 * @typedef {object} Histogram
 * @property {Axis} x
 * @property {Axis} [y]
 * @property {any[]} counts A number for each bin or, with two axes, a list for each bin of `y`.
 * @property {number} entries
 * @property {number} missing The number of rows that lacked a value.
 * @property {number} outside The count beyond the axes.
 * @property {boolean} is_weighted
 * @property {Fit | null} [fit]
 */

/** A reference with two axes is drawn from this many cells along each. */
const CONTOUR_BINS = { most: 40, fewest: 8 };
/** Its cells are enlarged until one has this count, so that the contours do not follow the noise. */
const SMOOTH_COUNT = 60;

/**
 * Adds up bins in a grid with at most `cells` along each axis. A cell is a whole number of bins, so that no
 * stripes appear.
 * @param {{ edges: number[][], count: number }[]} bins
 * @param {number[][]} ranges
 * @param {number} cells
 */
function regrid(bins, ranges, cells) {
  const steps = ranges.map(([low, high], axis) => {
    const [from, to] = bins[0].edges[axis];
    return (to - from) * Math.ceil((high - low) / (to - from) / cells);
  });
  const [columns, rows] = ranges.map(([low, high], axis) => Math.ceil((high - low) / steps[axis]));
  const z = Array.from({ length: rows }, () => Array(columns).fill(0));
  for (const { edges, count } of bins) {
    const [column, row] = edges.map(([from, to], axis) =>
      Math.floor(((from + to) / 2 - ranges[axis][0]) / steps[axis]),
    );
    if (z[row]?.[column] !== undefined) z[row][column] += count;
  }
  return { steps, z };
}

/**
 * Returns the contour lines of a reference with two axes.
 * @param {Reference | undefined} reference
 * @param {number[][]} ranges The range of each axis.
 */
function contourTraces(reference, ranges) {
  const bins = (reference?.bins ?? []).flatMap(({ x, y, count }) => (y ? [{ edges: [x, y], count }] : []));
  if (!reference || !bins.length) return [];
  let { steps, z } = regrid(bins, ranges, CONTOUR_BINS.most);
  for (let cells = CONTOUR_BINS.most; cells > CONTOUR_BINS.fewest && Math.max(...z.flat()) < SMOOTH_COUNT;) {
    cells = Math.floor(cells / 1.3);
    ({ steps, z } = regrid(bins, ranges, cells));
  }
  const [x0, y0] = ranges.map(([low], axis) => low + steps[axis] / 2);
  // Low levels outline the distribution. Higher ones would follow the noise on a plateau.
  const highest = Math.max(...z.flat());
  const contours = { coloring: "none", start: highest / 12, end: highest / 2.9, size: highest / 4 };
  const style = { autocontour: false, contours, line: { color: TRACE_COLOURS[3], width: 2 } };
  return [
    {
      type: "contour",
      name: reference.name,
      z,
      x0,
      y0,
      dx: steps[0],
      dy: steps[1],
      hoverinfo: "skip",
      ...style,
    },
  ];
}

/**
 * @param {string} id
 * @param {Histogram} histogram
 * @param {Axis} y
 * @param {Reference | undefined} reference
 * @param {boolean} isLog
 */
function plotTwoAxes(id, { x, counts }, y, reference, isLog) {
  /** @type {(count: number) => number | null} */
  const level = (count) => {
    if (isLog) return count > 0 ? Math.log10(count) : null;
    return count || null;
  };
  const heatmap = {
    type: "heatmap",
    z: counts.map((row) => row.map(level)),
    customdata: counts,
    hovertemplate: "%{x}, %{y}: %{customdata}<extra></extra>",
    hoverongaps: false,
    x0: x.low + x.width / 2,
    dx: x.width,
    y0: y.low + y.width / 2,
    dy: y.width,
    colorscale: COLOUR_RAMP.map((colour, index) => [index / (COLOUR_RAMP.length - 1), colour]),
    colorbar: { thickness: 12, ...(isLog ? { dtick: 1, tickprefix: "1e" } : {}) },
  };
  const ranges = [
    [x.low, x.low + x.width * counts[0].length],
    [y.low, y.low + y.width * counts.length],
  ];
  return plot(id, [heatmap, ...contourTraces(reference, ranges)], {
    xTitle: escapeMarkup(x.title),
    yTitle: escapeMarkup(y.title),
    xaxis: { range: ranges[0] },
    yaxis: { range: ranges[1] },
    zoomKey: JSON.stringify([x, y]),
  });
}

/**
 * @param {string} id
 * @param {Histogram} histogram
 * @param {Reference | undefined} reference
 * @param {boolean} isLog
 */
function plotOneAxis(id, { x, counts, fit, is_weighted }, reference, isLog) {
  const bins = { ...x, counts, fit };
  return plot(id, [...histogramTraces(bins), ...referenceTraces(reference, bins)], {
    xTitle: escapeMarkup(x.title),
    yTitle: `${is_weighted ? "weight" : "entries"} per ${Number(x.width.toPrecision(3))}`,
    xaxis: { range: [x.low, x.low + x.width * counts.length] },
    yaxis: isLog ? { type: "log", dtick: 1 } : { type: "linear", rangemode: "tozero" },
    zoomKey: JSON.stringify([x, isLog]),
  });
}

/**
 * Draws or updates a histogram in the element with this id.
 * @param {string} id
 * @param {Histogram} histogram
 * @param {Reference | undefined} reference
 * @param {boolean} isLog
 */
export function plotHistogram(id, histogram, reference, isLog) {
  const { y } = histogram;
  return y ? plotTwoAxes(id, histogram, y, reference, isLog) : plotOneAxis(id, histogram, reference, isLog);
}
