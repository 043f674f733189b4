// The Lines tab: the frequency spectrum of the hit or event rate, that spectrum over time (a waterfall), and
// how deeply each spectral line modulates each channel.

import { actorsWithEngine, get, monitorPath } from "./api.js";
import { address, label } from "./channel-names.js";
import { COLOUR_RAMP } from "./colour-scale.js";
import { byId, html, inputById, setChildren, setOptions, tableRow } from "./dom.js";
import { formatInteger } from "./format.js";
import { escapeMarkup, plot, TRACE_COLOURS } from "./plot.js";

/** @import { Update } from "./api.js" */
/** @typedef {"line" | "no-line" | "too-few-hits"} Verdict */
/**
 * A line's strength in some channels. `limitDepth` is the depth that it must exceed to count as a line.
 * @typedef {[power: number, depth: number, phase: ?number, limitDepth: ?number, verdict: Verdict]} Strength
 */
/**
 * A spectral line: a frequency at which the rate of hits or events is modulated.
 * @typedef {object} Line
 * @property {number} hz
 * @property {boolean} is_found True if the FFT search found the line; false if the graph names it.
 * @property {boolean} [has_ended] Whether the FFT search no longer shows a line that it found.
 * @property {number} seconds How long a tracked line was measured for, or a found line was seen for.
 * @property {?Strength} survey The line in the FFT search, if that shows it.
 * @property {Record<string, Strength>} groups
 */
/**
 * @typedef {object} Search
 * @property {Verdict} verdict
 * @property {?number} limit_depth
 * @property {string[]} hot_channels
 */
/**
 * @typedef {object} SpectrumMonitor
 * @property {Line[]} lines
 * @property {?Search} search Null if the actor does not search.
 * @property {number[]} edges_hz
 * @property {number[]} powers Of the channels that are not hot.
 * @property {?number[]} hot_powers
 * @property {number[]} limits The power that a line needs in order to be found.
 * @property {number[]} sightings The frequencies, in Hz, of the peaks that the FFT search has found.
 * @property {[seconds: number, decibels: number[]][]} waterfall
 */

const MAX_NAMED_CHANNELS = 4;

/** @param {string[]} colours */
const scaleOf = (colours) => colours.map((colour, index) => [index / (colours.length - 1), colour]);

/** @param {number} hz */
const formatHertz = (hz) => `${Number(hz.toPrecision(6))} Hz`;

/** @param {?number} depth */
const formatDepth = (depth) => (depth === null || depth > 2 ? "–" : `${(100 * depth).toFixed(2)} %`);

/**
 * Returns the strength that the list shows for a line. A tracked line whose frequency drifts averages out in
 * its own sum, and may show only in the survey.
 * @param {Line} line
 * @returns {Strength | undefined}
 */
function listedStrength({ is_found, survey, groups }) {
  return !is_found && groups.all?.[4] === "line" ? groups.all : (survey ?? groups.all);
}

/** @param {Line} line */
function verdictCell(line) {
  if (line.has_ended) return "ended";
  if (line.is_found) return html("b", { class: "warn" }, "found");
  const verdict = listedStrength(line)?.[4];
  if (verdict === "line") return html("b", { class: "warn" }, "present");
  return verdict === "no-line" ? "no line" : "too few hits";
}

/** @param {Line} line */
function lineRow(line) {
  const strength = listedStrength(line);
  let measurements = ["–", "–", "–", "–"];
  if (strength) {
    const [power, depth, phase, limitDepth, verdict] = strength;
    const degrees = verdict === "line" && phase !== null ? `${Math.round((180 * phase) / Math.PI)}°` : "–";
    measurements = [formatInteger(power), formatDepth(depth), formatDepth(limitDepth), degrees];
  }
  return tableRow([formatHertz(line.hz), verdictCell(line), `${line.seconds.toFixed(1)} s`, ...measurements]);
}

/**
 * Says in words what the FFT search has found.
 * @param {?Search} search
 * @param {(group: string) => string} nameOf
 */
function describeSearch(search, nameOf) {
  if (!search) return "The search for unknown lines is off.";
  const { verdict, limit_depth, hot_channels } = search;
  const result = {
    line: "Lines found.",
    "no-line": `No lines. The limit is a depth of ${formatDepth(limit_depth)}.`,
    "too-few-hits": "Too few hits to tell whether there are lines.",
  }[verdict];
  if (!hot_channels.length) return result;
  const names = hot_channels.slice(0, MAX_NAMED_CHANNELS).map(nameOf).join(", ");
  const more = hot_channels.length - MAX_NAMED_CHANNELS;
  return `${result} Hot, and searched separately: ${names}${more > 0 ? ` and ${more} more` : ""}.`;
}

/**
 * Plots the rate's power spectrum and its history (the waterfall), on the same frequency axis.
 * @param {SpectrumMonitor} monitor
 * @param {string} actor
 */
async function plotSurvey({ edges_hz, powers, hot_powers, limits, sightings, waterfall }, actor) {
  const range = [edges_hz[0] ?? 1, edges_hz.at(-1) ?? 10].map(Math.log10);
  const xaxis = { type: "log", range, dtick: 1, exponentformat: "SI" };
  const highest = powers.map((power, band) => Math.max(power, hot_powers?.[band] ?? 0));
  const logTopPower = Math.log10(Math.max(100, ...highest, ...limits)) + 0.5;
  /** @type {(name: string, values: number[], line: object) => object} */
  const steps = (name, values, line) => ({
    name,
    x: edges_hz,
    y: [...values, values.at(-1)],
    mode: "lines",
    line: { shape: "hv", width: 1.5, ...line },
    hoverinfo: "x+y",
  });
  const traces = [
    ...(hot_powers ? [steps("hot channels", hot_powers, { color: TRACE_COLOURS[3], width: 1 })] : []),
    steps(hot_powers ? "other channels" : "all channels", powers, { color: TRACE_COLOURS[0] }),
    steps("limit", limits, { color: TRACE_COLOURS[5], width: 1, dash: "dot" }),
  ];
  const peaks = {
    x: sightings,
    y: sightings.map((hz) => highest[edges_hz.findLastIndex((edge) => edge <= hz)]),
    marker: { color: TRACE_COLOURS[1] },
    showlegend: false,
    text: sightings.map((hz) => `${hz.toFixed(1)} Hz`),
    mode: "markers+text",
    textposition: "top center",
    textfont: { color: TRACE_COLOURS[1] },
    hoverinfo: "skip",
  };
  await plot("survey", [...traces, peaks], {
    xTitle: "frequency (Hz)",
    yTitle: "power (random: 1)",
    xaxis,
    yaxis: { type: "log", dtick: 1, range: [-1, logTopPower] },
    layout: {
      showlegend: true,
      legend: { orientation: "h", x: 1, xanchor: "right", y: 0, yanchor: "bottom" },
    },
    zoomKey: actor,
  });

  const rows = waterfall.toReversed();
  const heatmap = {
    type: "heatmap",
    x: edges_hz,
    y: rows.map(([seconds]) => seconds),
    z: rows.map(([, decibels]) => decibels),
    zmin: 8,
    zmax: Math.max(25, ...rows.map(([, decibels]) => Math.max(...decibels))),
    colorscale: scaleOf(["#0f1419", ...COLOUR_RAMP]),
    showscale: false,
    hovertemplate: "%{z} dB above the floor<extra></extra>",
  };
  await plot("waterfall", [heatmap], {
    xTitle: "frequency (Hz)",
    yTitle: "time in the run (s)",
    xaxis,
    zoomKey: actor,
  });
}

/**
 * Returns a spectral line's modulation depth in a group of channels, in percent. It is 0 if the line is not
 * significant there, and null if there are too few hits to tell.
 * @param {Line} line
 * @param {string} group
 */
function significantDepth(line, group) {
  const strength = line.groups[group];
  if (strength?.[4] === "line") return 100 * strength[1];
  return strength?.[4] === "no-line" ? 0 : null;
}

/**
 * @param {Line[]} lines
 * @param {(group: string) => string} nameOf
 * @param {string} actor
 */
function plotDepthByChannel(lines, nameOf, actor) {
  const groups = [...new Set(lines.flatMap((line) => Object.keys(line.groups)))];
  const depths = groups.map((group) => lines.map((line) => significantDepth(line, group)));
  const heatmap = {
    type: "heatmap",
    x: lines.map(({ hz }) => formatHertz(hz)),
    y: groups.map((group) => escapeMarkup(nameOf(group))),
    z: depths,
    zmin: 0,
    zmax: depths
      .flat()
      .map(Number)
      .reduce((a, b) => Math.max(a, b), 1),
    hoverongaps: false,
    xgap: 2,
    ygap: groups.length < 64 ? 1 : 0,
    colorscale: scaleOf(COLOUR_RAMP),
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
    setChildren(byId("line-search"), []);
    setChildren(byId("line-list"), [tableRow(["There is no spectrum. Add one on the Graph tab."])]);
    return;
  }
  /** @type {SpectrumMonitor} */
  const monitor = await get(monitorPath(actor));
  const channels = running.maps.flatMap((map) => map.channels);
  const prefixes = new Map(channels.map((channel) => [address(channel), `${label(channel)} · `]));
  /** @type {(group: string) => string} */
  const nameOf = (group) => `${prefixes.get(group) ?? ""}${group}`;
  const present = monitor.lines.filter((line) => !line.has_ended);
  const ended = monitor.lines.filter((line) => line.has_ended);
  const headings = tableRow(["line", "", "over", "power", "depth", "limit", "phase"], "th");
  setChildren(byId("line-list"), [headings, ...[...present, ...ended].map(lineRow)]);
  setChildren(byId("line-search"), [describeSearch(monitor.search, nameOf)]);
  await plotSurvey(monitor, actor);
  await plotDepthByChannel(present, nameOf, actor);
}
