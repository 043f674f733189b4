// The strip charts: those of the History tab, and the Shift tab's chart of recent rates.

import { get, refresh } from "./api.js";
import { byId, inputById } from "./dom.js";
import { escapeMarkup, plot } from "./plot.js";

/** @typedef {{ kind: string, label: string, values: (number | null)[] }} Trace */
/** @typedef {{ first_time: number, step_seconds: number, traces: Trace[] }} Charts */

const RECENT_SECONDS = 600;
const LOG_RATE = { yTitle: "rate (Hz)", yaxis: { type: "log", dtick: 1 } };

/** @param {Trace} trace */
const hasRisen = ({ values }) => values.some((value) => value);

/**
 * @typedef {object} Chart
 * @property {string} yTitle
 * @property {object} yaxis
 * @property {(trace: Trace) => boolean} shows
 * @property {string} ifEmpty What the chart says if it has no trace.
 * @property {number} [unit] The values are divided by this.
 */

/** @type {Record<string, Chart>} */
const HISTORY_CHARTS = {
  "rates-chart": {
    ...LOG_RATE,
    shows: (trace) => ["events", "flow"].includes(trace.kind) && hasRisen(trace),
    ifEmpty: "no data in this time",
  },
  "losses-chart": {
    yTitle: "losses (Hz)",
    yaxis: { rangemode: "tozero" },
    shows: (trace) => trace.kind === "loss" && hasRisen(trace),
    ifEmpty: "no loss was counted in this time",
  },
  "lines-chart": {
    ...LOG_RATE,
    yTitle: "trigger lines (Hz)",
    shows: ({ kind }) => kind === "line",
    ifEmpty: "no trigger lines",
  },
  "disk-chart": {
    yTitle: "free disk space (GiB)",
    yaxis: { rangemode: "tozero", exponentformat: "none" },
    shows: ({ kind }) => kind === "disk",
    ifEmpty: "no reading of the disk",
    unit: 2 ** 30,
  },
};

/** @type {Chart} */
const RECENT_RATES = {
  ...LOG_RATE,
  shows: (trace) => (["events", "loss"].includes(trace.kind) || trace.label === "hits") && hasRisen(trace),
  ifEmpty: "no data in the last ten minutes",
};

/**
 * @param {string} id
 * @param {Chart} chart
 * @param {Charts} charts
 * @param {number} seconds The time that the chart spans.
 */
function draw(
  id,
  { yTitle, yaxis, shows, ifEmpty, unit = 1 },
  { first_time, step_seconds, traces },
  seconds,
) {
  /** @type {(point: number) => Date} */
  const timeOf = (point) => new Date(1000 * (first_time + point * step_seconds));
  const shown = traces.filter(shows).map(({ label, values }) => ({
    name: escapeMarkup(label),
    x: values.map((_, point) => timeOf(point)),
    y: values.map((value) => value && value / unit),
    // A log axis has no place for 0, so a lone point between zeros or gaps needs a marker.
    mode: "lines+markers",
    marker: { size: 3 },
  }));
  const note = { text: ifEmpty, xref: "paper", yref: "paper", x: 0.5, y: 0.5, showarrow: false };
  return plot(id, shown, {
    xTitle: "",
    yTitle,
    xaxis: {
      type: "date",
      range: [timeOf(0), timeOf(seconds / step_seconds - 1)],
      hoverformat: "%Y-%m-%d %H:%M:%S",
      nticks: 7,
    },
    yaxis: { ...yaxis, showticklabels: shown.length > 0 },
    zoomKey: `${id} ${seconds}`,
    layout: {
      showlegend: true,
      legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
      annotations: shown.length ? [] : [note],
    },
  });
}

byId("history-span").addEventListener("change", refresh);

export async function showHistory() {
  const seconds = Number(inputById("history-span").value);
  const charts = await get(`page/history/${seconds}`);
  await Promise.all(Object.entries(HISTORY_CHARTS).map(([id, chart]) => draw(id, chart, charts, seconds)));
}

export async function showRecentRates() {
  await draw("recent-rates", RECENT_RATES, await get(`page/history/${RECENT_SECONDS}`), RECENT_SECONDS);
}
