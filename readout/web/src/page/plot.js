// Plots in the page's style. Plotly reads markup in its labels, so users' text must be escaped.

import { byId } from "./dom.js";

export const COLOURS = ["#56b4e9", "#f0b429", "#2fbf8f", "#cc79a7", "#ff6b5e", "#e8edf2"];

/** @param {string} text */
export const escaped = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

/**
 * @param {string} id
 * @param {object[]} traces
 * @param {{ x: string, y: string, xaxis?: object, yaxis?: object, view?: string, layout?: object }} options
 *   `x` and `y` are the axes' titles. A zoom is kept for as long as `view` is the same.
 */
export function plot(id, traces, { x, y, xaxis, yaxis, view = id, layout }) {
  const element = byId(id);
  const { fontSize, fontFamily } = getComputedStyle(element);
  const size = parseFloat(fontSize);
  const axis = (/** @type {string} */ text) => ({
    title: { text, standoff: size / 2 }, gridcolor: "#2a3541", zeroline: false, automargin: true, exponentformat: "SI",
  });
  return Plotly.react(element, traces, {
    width: element.clientWidth,
    height: element.clientHeight,
    margin: { l: 4.5 * size, r: size, t: size / 2, b: 3.2 * size },
    font: { size, family: fontFamily, color: "#e8edf2" },
    paper_bgcolor: "#1a222b",
    plot_bgcolor: "#1a222b",
    colorway: COLOURS,
    showlegend: false,
    xaxis: { ...axis(x), exponentformat: "none", ...xaxis },
    yaxis: { ...axis(y), ...yaxis },
    uirevision: view,
    ...layout,
  }, { displaylogo: false, modeBarButtonsToRemove: ["select2d", "lasso2d"] });
}
