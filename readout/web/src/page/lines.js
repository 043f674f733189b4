// Lines in the rate: the survey's spectrum, its waterfall, and each line in each channel.

import { get } from "./api.js";
import { address, label } from "./channels.js";
import { RAMP } from "./detector.js";
import { byId, control, html, offer, row, show, whole } from "./dom.js";
import { COLOURS, escaped, plot } from "./plot.js";

/** @import { Moment } from "./api.js" */
/** @typedef {{ hz: number, is_found: boolean, seconds: number, groups: Record<string, [power: number, depth: number, phase: number]> }} Line */
/** @typedef {{ lines: Line[], edges_hz: number[], powers: number[], sightings: number[], waterfall: [seconds: number, decibels: number[]][] }} Exhibit */

/** Hits at random times give a line this power once in a million. */
const SIGNIFICANT = 14;

const colorscale = ["#0f1419", ...RAMP].map((colour, index) => [index / RAMP.length, colour]);
const hertz = (/** @type {number} */ hz) => `${+hz.toPrecision(6)} Hz`;
const bar = (/** @type {string} */ text) => ({ title: { text, side: "right" }, thickness: 14, outlinewidth: 0 });

/** @param {Moment} moment */
export async function showLines({ status, layout }) {
  const actors = Object.keys(status.graph).filter((name) => ["spectrum", "event-spectrum"].includes(status.graph[name].engine));
  offer(control("analyser"), actors.map((name) => [name, name]));
  const name = control("analyser").value;
  if (!name) return void show(byId("line-list"), [row(["There is no spectrum. Add one on the Graph tab."])]);
  /** @type {Exhibit} */
  const { lines, edges_hz, powers, sightings, waterfall } = await get(`page/exhibit/${name}`);

  const entry = (/** @type {Line} */ { hz, is_found, seconds, groups: { all } }) => row([
    hertz(hz), is_found ? html("b", { class: "warn" }, "found") : "tracked", `${seconds.toFixed(1)} s`,
    ...(all ? [whole(all[0]), `${(100 * all[1]).toFixed(2)} %`, `${Math.round((180 * all[2]) / Math.PI)}°`] : ["–", "–", "–"]),
  ]);
  show(byId("line-list"), [row(["line", "", "over", "power", "depth", "phase"], "th"), ...lines.map(entry)]);

  const range = [edges_hz[0] ?? 1, edges_hz.at(-1) ?? 10].map(Math.log10);
  const xaxis = { type: "log", range, dtick: 1, exponentformat: "SI" };
  const heights = sightings.map((hz) => powers[edges_hz.findLastIndex((edge) => edge <= hz)]);
  const top = Math.log10(Math.max(100, ...powers)) + 0.5;
  await plot("survey", [
    { x: edges_hz, y: [...powers, powers.at(-1)], mode: "lines", line: { shape: "hv", width: 1.5 }, hoverinfo: "x+y" },
    { x: sightings, y: heights, text: sightings.map((hz) => `${hz.toFixed(1)} Hz`), mode: "markers+text", textposition: "top center", textfont: { color: COLOURS[1] }, hoverinfo: "skip" },
  ], { x: "frequency (Hz)", y: "power (1 for random hits)", xaxis, yaxis: { type: "log", dtick: 1, range: [-1, top] }, view: name });

  const rows = waterfall.toReversed();
  await plot("waterfall", [{ type: "heatmap", x: edges_hz, y: rows.map(([seconds]) => seconds), z: rows.map(([, decibels]) => decibels), zmin: 8, zmax: Math.max(25, 10 * top - 5), colorscale, showscale: false, hovertemplate: "%{z} dB<extra></extra>" }],
    { x: "frequency (Hz)", y: "time in the run (s)", xaxis, view: name });

  const names = new Map(layout.maps.flatMap((map) => map.channels).map((channel) => [address(channel), `${label(channel)} · `]));
  const groups = [...new Set(lines.flatMap((line) => Object.keys(line.groups)))];
  const depths = groups.map((group) => lines.map(({ groups: { [group]: own } }) => (own?.[0] >= SIGNIFICANT ? 100 * own[1] : 0)));
  return plot("line-map", [{
    type: "heatmap", x: lines.map(({ hz }) => hertz(hz)), y: groups.map((group) => escaped(`${names.get(group) ?? ""}${group}`)), z: depths,
    zmin: 0, zmax: Math.max(1, ...depths.flat()), xgap: 2, ygap: groups.length < 64 ? 1 : 0, colorscale, colorbar: bar("depth, if significant (%)"),
  }], { x: "line", y: "ROC-slot-channel", xaxis: { type: "category", showgrid: false }, yaxis: { type: "category", autorange: "reversed", showgrid: false }, view: name });
}
