// Draws plots with Plotly, in the page's colours and font.

import { byId } from "./dom.js";

export const TRACE_COLOURS = ["#56b4e9", "#f0b429", "#2fbf8f", "#cc79a7", "#ff6b5e", "#e8edf2"];

/**
 * Escapes a user's text for use in a label, since Plotly interprets markup in its labels.
 * @param {string} text
 */
export const escapeMarkup = (text) =>
  text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

/**
 * @typedef {object} PlotOptions
 * @property {string} xTitle
 * @property {string} yTitle
 * @property {object} [xaxis] Further Plotly settings for the x axis.
 * @property {object} [yaxis] Further Plotly settings for the y axis.
 * @property {object} [layout] Further Plotly settings for the whole plot.
 * @property {string} [zoomKey] The user's zoom is kept for as long as this key stays the same.
 */

/**
 * Draws or updates the plot in the element with this id.
 * @param {string} id
 * @param {object[]} traces
 * @param {PlotOptions} options
 */
export function plot(id, traces, { xTitle, yTitle, xaxis, yaxis, zoomKey = id, layout }) {
  const element = byId(id);
  const { fontSize, fontFamily } = getComputedStyle(element);
  const size = parseFloat(fontSize);
  /** @type {(text: string) => object} */
  const axis = (text) => ({
    title: { text, standoff: size / 2 },
    gridcolor: "#2a3541",
    zeroline: false,
    automargin: true,
    exponentformat: "SI",
  });
  const fullLayout = {
    width: element.clientWidth,
    height: element.clientHeight,
    margin: { l: 4.5 * size, r: size, t: size / 2, b: 3.2 * size },
    font: { size, family: fontFamily, color: "#e8edf2" },
    paper_bgcolor: "#1a222b",
    plot_bgcolor: "#1a222b",
    colorway: TRACE_COLOURS,
    showlegend: false,
    xaxis: { ...axis(xTitle), exponentformat: "none", ...xaxis },
    yaxis: { ...axis(yTitle), ...yaxis },
    uirevision: zoomKey,
    ...layout,
  };
  const config = { displaylogo: false, modeBarButtonsToRemove: ["select2d", "lasso2d"] };
  return Plotly.react(element, traces, fullLayout, config);
}
