// The Lines tab: the frequency spectrum of the hit or event rate, that spectrum over time (a waterfall), and
// how deeply each spectral line modulates each channel.

import { actorsWithEngine, get, monitorPath } from "./api.js";
import { address, label } from "./channel-names.js";
import { COLOUR_RAMP } from "./colour-scale.js";
import { byId, html, inputById, setChildren, setOptions, tableRow } from "./dom.js";
import { formatInteger } from "./format.js";
import { escapeMarkup, plot, TRACE_COLOURS } from "./plot.js";

/** @import { RunningGraph, Update } from "./api.js" */
/**
 * A spectral line: a frequency at which the rate of hits or events is modulated.
 * @typedef {object} Line
 * @property {number} hz
 * @property {boolean} is_found True if the FFT search found the line; false if the graph names it.
 * @property {number} seconds
 * @property {Record<string, [power: number, depth: number, phase: number]>} groups
 */
/**
 * @typedef {object} SpectrumMonitor
 * @property {Line[]} lines
 * @property {number[]} edges_hz
 * @property {number[]} powers
 * @property {number[]} sightings The frequencies, in Hz, of the peaks that the FFT search has found.
 * @property {[seconds: number, decibels: number[]][]} waterfall
 */

/** The least power of a significant spectral line. Random hits reach it once in a million trials. */
const SIGNIFICANT_POWER = 14;
const COLOUR_SCALE = ["#0f1419", ...COLOUR_RAMP].map((colour, index) => [index / COLOUR_RAMP.length, colour]);

/** @param {number} hz */
const formatHertz = (hz) => `${Number(hz.toPrecision(6))} Hz`;

/** @param {Line} line */
function lineRow({ hz, is_found, seconds, groups }) {
  let measurements = ["–", "–", "–"];
  if (groups.all) {
    const [power, depth, phase] = groups.all;
    measurements = [
      formatInteger(power),
      `${(100 * depth).toFixed(2)} %`,
      `${Math.round((180 * phase) / Math.PI)}°`,
    ];
  }
  const origin = is_found ? html("b", { class: "warn" }, "found") : "tracked";
  return tableRow([formatHertz(hz), origin, `${seconds.toFixed(1)} s`, ...measurements]);
}

/**
 * Plots the rate's power spectrum and its history (the waterfall), on the same frequency axis.
 * @param {SpectrumMonitor} monitor
 * @param {string} actor
 */
async function plotSurvey({ edges_hz, powers, sightings, waterfall }, actor) {
  const range = [edges_hz[0] ?? 1, edges_hz.at(-1) ?? 10].map(Math.log10);
  const xaxis = { type: "log", range, dtick: 1, exponentformat: "SI" };
  const logTopPower = Math.log10(Math.max(100, ...powers)) + 0.5;
  const spectrum = {
    x: edges_hz,
    y: [...powers, powers.at(-1)],
    mode: "lines",
    line: { shape: "hv", width: 1.5 },
    hoverinfo: "x+y",
  };
  const peaks = {
    x: sightings,
    y: sightings.map((hz) => powers[edges_hz.findLastIndex((edge) => edge <= hz)]),
    text: sightings.map((hz) => `${hz.toFixed(1)} Hz`),
    mode: "markers+text",
    textposition: "top center",
    textfont: { color: TRACE_COLOURS[1] },
    hoverinfo: "skip",
  };
  await plot("survey", [spectrum, peaks], {
    xTitle: "frequency (Hz)",
    yTitle: "power (1 for random hits)",
    xaxis,
    yaxis: { type: "log", dtick: 1, range: [-1, logTopPower] },
    zoomKey: actor,
  });

  const rows = waterfall.toReversed();
  const heatmap = {
    type: "heatmap",
    x: edges_hz,
    y: rows.map(([seconds]) => seconds),
    z: rows.map(([, decibels]) => decibels),
    zmin: 8,
    zmax: Math.max(25, 10 * logTopPower - 5),
    colorscale: COLOUR_SCALE,
    showscale: false,
    hovertemplate: "%{z} dB<extra></extra>",
  };
  await plot("waterfall", [heatmap], {
    xTitle: "frequency (Hz)",
    yTitle: "time in the run (s)",
    xaxis,
    zoomKey: actor,
  });
}

/**
 * Returns a spectral line's modulation depth in a group of channels, in percent, or 0 if the line is not
 * significant there.
 * @param {Line} line
 * @param {string} group
 */
function significantDepth(line, group) {
  const [power, depth] = line.groups[group] ?? [0, 0];
  return power >= SIGNIFICANT_POWER ? 100 * depth : 0;
}

/**
 * @param {Line[]} lines
 * @param {RunningGraph} running
 * @param {string} actor
 */
function plotDepthByChannel(lines, running, actor) {
  const channels = running.maps.flatMap((map) => map.channels);
  const prefixes = new Map(channels.map((channel) => [address(channel), `${label(channel)} · `]));
  const groups = [...new Set(lines.flatMap((line) => Object.keys(line.groups)))];
  const depths = groups.map((group) => lines.map((line) => significantDepth(line, group)));
  const heatmap = {
    type: "heatmap",
    x: lines.map(({ hz }) => formatHertz(hz)),
    y: groups.map((group) => escapeMarkup(`${prefixes.get(group) ?? ""}${group}`)),
    z: depths,
    zmin: 0,
    zmax: Math.max(1, ...depths.flat()),
    xgap: 2,
    ygap: groups.length < 64 ? 1 : 0,
    colorscale: COLOUR_SCALE,
    colorbar: { title: { text: "depth, if significant (%)", side: "right" }, thickness: 14, outlinewidth: 0 },
  };
  return plot("line-map", [heatmap], {
    xTitle: "line",
    yTitle: "ROC-slot-channel",
    xaxis: { type: "category", showgrid: false },
    yaxis: { type: "category", autorange: "reversed", showgrid: false },
    zoomKey: actor,
  });
}

/** @param {Update} update */
export async function showLines({ status, running }) {
  setOptions(inputById("analyser"), actorsWithEngine(status, "spectrum", "event-spectrum"));
  const actor = inputById("analyser").value;
  if (!actor) {
    setChildren(byId("line-list"), [tableRow(["There is no spectrum. Add one on the Graph tab."])]);
    return;
  }
  /** @type {SpectrumMonitor} */
  const monitor = await get(monitorPath(actor));
  const headings = tableRow(["line", "", "over", "power", "depth", "phase"], "th");
  setChildren(byId("line-list"), [headings, ...monitor.lines.map(lineRow)]);
  await plotSurvey(monitor, actor);
  await plotDepthByChannel(monitor.lines, running, actor);
}
