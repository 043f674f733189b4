// The Shift tab's table of rates and totals, its table of links, and its plot of the recent rates.

import { actorsWithEngine } from "./api.js";
import { byId, html, setChildren, tableRow } from "./dom.js";
import { formatInteger, formatQuantity } from "./format.js";
import { plot } from "./plot.js";

/** @import { Status, Update } from "./api.js" */
/** @typedef {(status: Status) => number} Counter */
/**
 * One row of the table of rates and totals.
 * @typedef {object} Quantity
 * @property {string} label
 * @property {Counter} count
 * @property {boolean} [isMajor] Whether the row is shown in large type.
 * @property {boolean} [isLoss] Whether the count should stay at 0.
 */

const HISTORY_MS = 600_000;
/** A link is labelled "losing" if it sends data for less than this fraction of the frames. */
const MIN_LINK_SHARE = 0.999;

/**
 * The points of each trace in the plot of rates, by the trace's label.
 * @type {Map<string, { x: Date[], y: number[] }>}
 */
const history = new Map();

/**
 * Returns a function that sums a counter over all actors.
 * @param {string} group
 * @param {string} [name] If this is left out, all the counters of the group are summed.
 * @returns {Counter}
 */
function sumOverActors(group, name) {
  return (status) =>
    Object.values(status.actors)
      .flatMap((actor) => (name ? (actor[group]?.[name] ?? 0) : Object.values(actor[group] ?? {})))
      .reduce((sum, count) => sum + count, 0);
}

/**
 * Returns the table's rows for events: one for each trigger or, with none, one for each event state or, if no
 * engine sets states, one for each actor that finds events.
 * @param {Status} status
 * @returns {Quantity[]}
 */
function eventQuantities(status) {
  const triggers = actorsWithEngine(status, "trigger");
  if (triggers.length) {
    return triggers.map((name) => ({
      label: `${name} events`,
      count: (sample) => sample.actors[name]?.triggers,
      isMajor: true,
    }));
  }
  const states = new Set(Object.values(status.actors).flatMap((actor) => Object.keys(actor.states ?? {})));
  if (states.size) {
    return [...states].map((state) => ({
      label: `${state} events`,
      count: sumOverActors("states", state),
      isMajor: true,
    }));
  }
  const finders = Object.keys(status.graph).filter((name) => status.actors[name]?.events);
  return finders.map((name) => ({
    label: `${name} events`,
    count: (sample) => sample.actors[name]?.events?.found,
    isMajor: true,
  }));
}

/** @type {Counter} */
const mostHitsDropped = (status) =>
  Math.max(0, ...Object.values(status.actors).map((actor) => actor.hits?.dropped ?? 0));

/**
 * Returns the hits that are masked. With a channel map, a finder's count would include those of the other
 * detectors, so the map's own is used.
 * @type {Counter}
 */
function hitsMasked(status) {
  const maps = actorsWithEngine(status, "channel-map");
  const isRouted = Object.values(status.graph).some(({ inputs }) =>
    inputs.some(({ from }) => maps.some((map) => from.startsWith(`${map}:`))),
  );
  return isRouted
    ? Math.min(...maps.map((map) => status.actors[map]?.hits?.masked ?? 0))
    : status.hits.masked;
}

/** @type {Counter} */
const mostFramesRecorded = (status) =>
  Math.max(0, ...Object.values(status.actors).map((actor) => actor.recorded?.frames ?? 0));

/** @type {Quantity} */
const HITS = { label: "hits", count: (status) => status.hits.decoded };

/** @type {Quantity[]} */
const QUANTITIES = [
  HITS,
  { label: "hits masked", count: hitsMasked },
  { label: "hits dropped", count: mostHitsDropped, isLoss: true },
  { label: "frames complete", count: (status) => status.frames.complete },
  { label: "frames partial", count: (status) => status.frames.partial, isLoss: true },
  { label: "frames lost", count: (status) => status.frames.lost, isLoss: true },
  { label: "frames recorded", count: mostFramesRecorded },
  { label: "frames not recorded", count: sumOverActors("recorded", "missed_frames"), isLoss: true },
  { label: "damaged input", count: sumOverActors("damage"), isLoss: true },
];

/**
 * Adds the present rates to the history that is plotted. This is called whichever tab is visible, so that
 * the plot has no gaps.
 * @param {Update} update
 */
export function appendRateHistory({ status, rate }) {
  const now = new Date();
  for (const { label, count } of [...eventQuantities(status), HITS]) {
    const trace = history.get(label) ?? { x: [], y: [] };
    const length = 1 + trace.x.filter((time) => now.getTime() - time.getTime() < HISTORY_MS).length;
    history.set(label, { x: [...trace.x, now].slice(-length), y: [...trace.y, rate(count)].slice(-length) });
  }
}

/**
 * @param {Update} update
 * @param {string} source
 * @param {string} link The link's name, as ROC-mask.
 */
function linkRow({ status, rate }, source, link) {
  /** @type {Counter} */
  const slices = (sample) => sample.actors[source]?.links?.[link]?.slices;
  /** @type {Counter} */
  const words = (sample) => sample.actors[source]?.links?.[link]?.words;
  /** @type {Counter} */
  const expectedFrames = (sample) => sample.actors[source]?.frames.expected;

  let state;
  if (rate(slices) === 0) state = html("b", { class: status.open_runs.length ? "bad" : "" }, "silent");
  else if (rate(slices) / rate(expectedFrames) < MIN_LINK_SHARE)
    state = html("b", { class: "warn" }, "losing");
  else state = html("b", { class: "good" }, "good");
  const [roc, mask] = link.split("-");
  const missingFrames = Math.max(0, expectedFrames(status) - slices(status));
  return tableRow([
    `ROC ${roc}, mask ${mask}`,
    state,
    formatQuantity(rate(words), "Hz"),
    formatInteger(missingFrames),
  ]);
}

/** @param {Update} update */
function showLinks(update) {
  const rows = Object.entries(update.status.actors).flatMap(([source, counts]) =>
    Object.keys(counts.links ?? {}).map((link) => linkRow(update, source, link)),
  );
  setChildren(byId("links"), [
    tableRow(["link", "state", "hits", "missing frames"], "th"),
    ...rows,
    !rows.length && tableRow(["none has sent yet"]),
  ]);
}

/**
 * Returns the live time: the fraction of expected frames that are complete, times the fraction of hits that
 * were not dropped.
 * @param {(count: Counter) => number} measure Returns either a counter's rate or its total.
 */
function liveTime(measure) {
  const complete = measure((status) => status.frames.complete) / measure((status) => status.frames.expected);
  const dropped = measure((status) => status.hits.dropped) / measure((status) => status.hits.decoded) || 0;
  return Math.min(1, complete) * Math.max(0, 1 - dropped);
}

/**
 * Formats a fraction as a percentage, rounded down so that any loss shows as less than 100%.
 * @param {number} share
 */
function formatPercent(share) {
  return Number.isFinite(share) ? `${(Math.floor(1e4 * share + 1e-6) / 100).toFixed(2)} %` : "–";
}

/** @param {Update} update */
function showTotals({ status, rate }) {
  /** @param {Quantity} quantity */
  const quantityRow = ({ label, count, isMajor, isLoss }) => {
    let className = "";
    if (isMajor) className = "major";
    else if (isLoss && count(status) !== 0) className = rate(count) > 0 ? "bad" : "warn";
    const cells = [label, formatQuantity(rate(count), "Hz"), formatInteger(count(status))];
    return tableRow(cells, "td", { class: className });
  };
  const liveTimes = [liveTime(rate), liveTime((count) => count(status))];
  setChildren(byId("totals"), [
    tableRow(["", "now", "since start-up"], "th"),
    ...eventQuantities(status).map(quantityRow),
    tableRow(["live time", ...liveTimes.map(formatPercent)], "td", { class: "major" }),
    ...QUANTITIES.map(quantityRow),
  ]);
}

function plotHistory() {
  const traces = [...history].map(([name, trace]) => ({ name, ...trace, mode: "lines" }));
  return plot("history", traces, {
    xTitle: "local time",
    yTitle: "rate (Hz)",
    xaxis: { type: "date", tickformat: "%H:%M:%S", nticks: 6 },
    yaxis: { type: "log", dtick: 1 },
    layout: { showlegend: true, legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" } },
  });
}

/** @param {Update} update */
export function showRates(update) {
  showTotals(update);
  showLinks(update);
  return plotHistory();
}
