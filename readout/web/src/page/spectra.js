// The chosen histogram: its channels on the detector, one spectrum with its fit, and one event.

import { get, onClick, post } from "./api.js";
import { address, judge, label } from "./channels.js";
import { byModule, drawDetector } from "./detector.js";
import { byId, control, download, html, offer, row, scaled, show, whole } from "./dom.js";
import { COLOURS, plot } from "./plot.js";

/** @import { Channel, Moment } from "./api.js" */
/** @import { Counts, Fault } from "./channels.js" */
/** @typedef {{ centre: number[], width: number[], first_bin: number, expected: number[], chi2: number, ndf: number }} Fit */
/** @typedef {{ low: number, width: number, counts: number[], below: number, above: number, fit: Fit | null }} Detail */
/** @typedef {{ about: Record<string, any>, hits: { address: string, charge: number, time_ns: number }[] }} OneEvent */
/** @typedef {Counts & { detail: Detail | null, event: OneEvent | null }} Exhibit */

const [histogram, part] = [control("histogram"), control("part")];
const exhibit = (/** @type {string} */ actor) => `page/exhibit/${actor}`;
const refresh = () => dispatchEvent(new Event("refresh"));

for (const id of ["histogram", "part", "log", "above", "target-hz"]) byId(id).addEventListener("change", refresh);
byId("map").addEventListener("pointerdown", ({ target }) => {
  const chosen = /** @type {Element} */ (target).closest(".cell")?.getAttribute("data-address");
  if (chosen) part.value = chosen === part.value ? String(part.querySelector("option")?.value) : chosen;
  refresh();
});
onClick("reset", async () => {
  await post("page/clear", histogram.value);
  refresh();
  return `${histogram.value} shows only new data; the run's own file keeps all of it`;
});
onClick("download", async () => {
  download(`${histogram.value}.csv`, await get(`${exhibit(histogram.value)}?table=true`));
  return "";
});

/** @param {Moment} moment */
export async function showSpectra({ status, layout }) {
  const running = (/** @type {string} */ engine) => Object.keys(status.graph).filter((name) => status.graph[name].engine === engine);
  const [ofEvents, ofHits] = [running("histogram"), running("hit-histogram")];
  offer(histogram, [...ofEvents, ...ofHits].map((name) => [name, name]));
  const name = histogram.value;
  if (!name) return void show(byId("fit"), ["There is no histogram. Add one on the Graph tab."]);

  const sources = layout.actors[name]?.sources ?? [];
  const maps = layout.maps.filter((map) => sources.includes(map.source));
  const mapped = maps.length === 1 ? maps[0].channels : maps.flatMap((map) => map.channels);
  const monitor = ofHits.find((other) => layout.actors[other]?.sources[0] === sources[0]);
  const asked = part.value;
  /** @type {[Exhibit, Counts | undefined]} */
  const [shown, all] = await Promise.all([get(`${exhibit(name)}?part=${asked}`), monitor && get(exhibit(monitor))]);

  const channels = mapped.length ? mapped : byModule(Object.keys((all ?? shown).spectra));
  const names = new Map(channels.map((channel) => [address(channel), label(channel)]));
  const parts = new Set([...(ofEvents.includes(name) ? ["sum"] : []), ...names.keys(), ...Object.keys(shown.spectra)]);
  const title = (/** @type {string} */ key) => ((names.get(key) ?? key) === key ? key : `${names.get(key)} (${key})`);
  offer(part, [...parts].map((key) => [key, title(key)]));
  if (part.value !== asked) return refresh();

  const faults = all ? judge(channels, all) : new Map();
  showMap(channels, shown, faults);
  showFaults(all && faults, title);
  if (!control("hold").checked) showEvent(channels, shown.event);
  return showSpectrum(shown, `${name} ${asked}`, ofHits.includes(name) ? "hits" : "events");
}

/** @param {Channel[]} channels @param {Exhibit} shown @param {Map<string, Fault>} faults */
function showMap(channels, { spectra, seconds }, faults) {
  show(byId("map-caption"), [`rate and spectrum in ${histogram.value}`]);
  drawDetector(byId("map"), channels, (channel) => {
    const key = address(channel);
    const value = (spectra[key]?.entries ?? 0) / seconds || 0;
    const classes = `${faults.get(key) ?? ""} ${key === part.value ? "chosen" : ""}`;
    return { value, text: scaled(value, "Hz"), outline: spectra[key]?.outline, classes, word: faults.get(key)?.toUpperCase() };
  }, true);
}

/** @param {Map<string, Fault> | undefined} faults @param {(address: string) => string} title */
function showFaults(faults, title) {
  if (!faults) return void show(byId("faults"), ["Add a hit-histogram to have dead and hot channels named."]);
  const lists = ["dead", "hot", "unmapped", "masked"].map((kind) => {
    const names = [...faults].filter(([, fault]) => fault === kind).map(([key]) => title(key));
    return html("span", { class: names.length && kind !== "masked" ? "bad" : "" }, html("b", {}, `${kind}: `), names.join(", ") || "none");
  });
  show(byId("faults"), lists);
}

/** @param {Channel[]} channels @param {OneEvent | null} event */
function showEvent(channels, event) {
  const hits = event?.hits ?? [];
  drawDetector(byId("event"), channels, (channel) => {
    const value = hits.filter((hit) => hit.address === address(channel)).reduce((sum, hit) => sum + hit.charge, 0);
    return { value, text: value ? String(value) : "" };
  }, false);
  const { state, energy_gev, charge, x, y, start_ns, end_ns } = event?.about ?? {};
  show(byId("event-about"), !event ? [row(["none in this histogram"])] : [
    row(["class", state]),
    row(["energy", energy_gev === null ? "–" : `${energy_gev.toFixed(3)} GeV`]),
    row(["charge", `${whole(charge)} counts`]),
    row(["x, y", x === null ? "–" : `${x.toFixed(2)}, ${y.toFixed(2)}`]),
    row(["hits", `${event.about.hits} in ${end_ns - start_ns} ns`]),
    row(["time", `${(start_ns / 1e9).toFixed(3)} s`]),
  ]);
}

/** A value with its error, to the error's second figure. @param {number[]} measured */
function withError([value, error]) {
  const digits = Math.min(4, Math.max(0, 1 - Math.floor(Math.log10(error))));
  return `${value.toFixed(digits)} ± ${error.toFixed(digits)}`;
}

/** @param {Exhibit} shown @param {string} view @param {string} items What its sum counts. */
function showSpectrum({ detail, spectra, seconds }, view, items) {
  const { low = 0, width = 1, counts = [], above = 0, fit = null } = detail ?? {};
  const { entries = 0, saturated = 0 } = spectra[part.value] ?? {};
  const [isLog, isRate, isSum] = [control("log").checked, control("above").checked, part.value === "sum"];
  const fact = (/** @type {string} */ name, /** @type {string} */ value, tag = /** @type {"b" | "output"} */ ("output")) =>
    html("span", {}, html("small", {}, `${name} `), html(tag, {}, value));
  show(byId("fit"), [
    ...(fit ? [fact("peak", withError(fit.centre), "b"), fact("width", withError(fit.width), "b"), html("br")] : []),
    fact("entries", whole(entries)),
    fit && fact("width/peak", `${((100 * fit.width[0]) / fit.centre[0]).toFixed(2)} %`),
    fit && fact("χ²/ndf", `${fit.chi2.toFixed(0)}/${fit.ndf}`),
    above > 0 && fact("off scale", whole(above)),
    !isSum && entries > 0 && fact("saturated", `${((100 * saturated) / entries).toFixed(2)} %`),
  ]);

  const edges = [...counts, above].map((_, bin) => low + bin * width);
  let left = counts.reduce((sum, count) => sum + count, above);
  const rates = [0, ...counts].map((count) => (left -= count) / seconds);
  const cut = edges[rates.findIndex((rate) => rate <= control("target-hz").valueAsNumber)];
  byId("threshold").hidden = !isRate;
  show(byId("proposal"), [cut === undefined ? `more than ${edges.at(-1)} counts` : `${Math.ceil(cut)} counts`]);

  const traces = isRate ? [{ x: edges, y: rates, mode: "lines", hoverinfo: "x+y" }] : [
    { x: edges, y: [...counts, 0], mode: "lines", line: { shape: "hv" }, fill: "tozeroy", hoverinfo: "x+y" },
    { x: fit?.expected.map((_, bin) => edges[fit.first_bin + bin] + width / 2), y: fit?.expected, mode: "lines", line: { shape: "spline", width: 3, color: COLOURS[1] }, hoverinfo: "skip" },
  ];
  // Rounded, so that the axis holds still while the fit wanders.
  const step = fit ? 2 ** Math.round(Math.log2(2 * fit.width[0])) : 0;
  const range = fit && !isLog && !isRate ? [-4, 4].map((steps) => step * (Math.round(fit.centre[0] / step) + steps)) : [low, edges.at(-1)];
  return plot("spectrum", traces, {
    x: isRate ? "cut (counts)" : isSum ? "summed charge at nominal gain (counts)" : "charge (counts)",
    y: isRate ? "rate at or above the cut (Hz)" : `${isSum ? items : "hits"} per ${+width.toPrecision(3)} count${width === 1 ? "" : "s"}`,
    xaxis: { range },
    yaxis: isLog ? { type: "log", dtick: 1 } : { type: "linear", rangemode: "nonnegative" },
    view: `${view} ${isLog} ${isRate}`,
  });
}
