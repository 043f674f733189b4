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
 * @property {number[]} [peakRange] The part of the x axis that is shown until the user resets the axes.
 */
/**
 * What is kept about a plot from one update to the next.
 * @typedef {object} PlotState
 * @property {object[]} traces
 * @property {PlotOptions} options
 * @property {"peak" | "whole" | "zoomed"} view
 * @property {number[]} [peakRange] It stays as it is while the user has zoomed, since a change ends the zoom.
 * @property {number} resets
 */

/** @type {Map<string, PlotState>} */
const states = new Map();

/**
 * Discards the user's zoom.
 * @param {string} id
 * @param {"peak" | "whole"} view
 */
function resetAxes(id, view) {
  const state = /** @type {PlotState} */ (states.get(id));
  Object.assign(state, { view, resets: state.resets + 1 });
  plot(id, state.traces, state.options);
}

/**
 * @param {string} name
 * @param {object} icon
 * @param {"peak" | "whole"} view
 */
const resetButton = (name, icon, view) => ({
  name,
  icon,
  click: (/** @type {HTMLElement} */ { id }) => resetAxes(id, view),
});

// Plotly's own reset goes back to the ranges of the first plot in an element, which may have been another
// histogram or an empty one.
const CONFIG = {
  displaylogo: false,
  doubleClick: false,
  modeBarButtonsToRemove: ["select2d", "lasso2d", "resetScale2d"],
  modeBarButtonsToAdd: [
    resetButton("Reset axes", Plotly.Icons.home, "whole"),
    resetButton("Zoom to the peak", Plotly.Icons.spikeline, "peak"),
  ],
};

/**
 * Stores what a plot is to show, and returns its state.
 * @param {string} id
 * @param {object[]} traces
 * @param {PlotOptions} options
 */
function updateState(id, traces, options) {
  const state = states.get(id) ?? { traces, options, view: "peak", resets: 0 };
  if (options.zoomKey !== state.options.zoomKey) state.view = "peak";
  if (state.view !== "zoomed") state.peakRange = state.view === "peak" ? options.peakRange : undefined;
  states.set(id, Object.assign(state, { traces, options }));
  return state;
}

/**
 * Follows what the user does to the axes of a plot that has just been drawn for the first time.
 * @param {any} element
 */
function listenToAxes(element) {
  element.on("plotly_doubleclick", () => resetAxes(element.id, "whole"));
  element.on("plotly_relayout", (/** @type {object} */ changes) => {
    const state = /** @type {PlotState} */ (states.get(element.id));
    if (Object.keys(changes).some((key) => key.includes("range"))) state.view = "zoomed";
  });
}

/**
 * Draws or updates the plot in the element with this id.
 * @param {string} id
 * @param {object[]} traces
 * @param {PlotOptions} options
 */
export function plot(id, traces, options) {
  // Plotly writes the user's zoom into the ranges that it is given, so it gets a copy.
  const { xTitle, yTitle, xaxis, yaxis, zoomKey = id, layout } = structuredClone(options);
  const { peakRange, resets } = updateState(id, traces, options);
  const element = byId(id);
  element.classList.toggle("has-peak", Boolean(options.peakRange));
  const { fontSize, fontFamily } = getComputedStyle(element);
  const size = parseFloat(fontSize);
  /** @type {(text: string) => object} */
  const axis = (text) => ({
    title: { text, standoff: size / 2, font: { size } },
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
    xaxis: { ...axis(xTitle), exponentformat: "none", ...xaxis, ...(peakRange && { range: [...peakRange] }) },
    yaxis: { ...axis(yTitle), ...yaxis },
    uirevision: `${zoomKey} ${resets}`,
    ...layout,
  };
  const isNew = !("on" in element);
  const drawn = Plotly.react(element, traces, fullLayout, CONFIG);
  if (isNew) listenToAxes(element);
  return drawn;
}
