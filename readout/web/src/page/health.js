// Rates, totals, and each link's health.

import { byId, html, row, scaled, show, whole } from "./dom.js";
import { plot } from "./plot.js";

/** @import { Moment, Status } from "./api.js" */
/** @typedef {{ label: string, count: (status: Status) => number, isMajor?: boolean, isBad?: boolean }} Line */

const HISTORY_MS = 600_000;

/** @type {Map<string, { x: Date[], y: number[] }>} */
const history = new Map();

/** A counter, summed over all actors. @param {string} group @param {string} [name] All of the group by default. */
const summed = (group, name) => (/** @type {Status} */ status) =>
  Object.values(status.actors)
    .flatMap((actor) => (name ? (actor[group]?.[name] ?? 0) : Object.values(actor[group] ?? {})))
    .reduce((sum, count) => sum + count, 0);

/** One for each state or, if no engine sets any, for each finder. @param {Status} status @returns {Line[]} */
function eventLines(status) {
  const states = new Set(Object.values(status.actors).flatMap((actor) => Object.keys(actor.states ?? {})));
  if (states.size) return [...states].map((state) => ({ label: `${state} events`, count: summed("states", state), isMajor: true }));
  const finders = Object.keys(status.graph).filter((name) => status.actors[name]?.events);
  return finders.map((name) => ({ label: `${name} events`, count: (own) => own.actors[name]?.events?.found, isMajor: true }));
}

/** @type {Line} */
const HITS = { label: "hits", count: (status) => status.hits.decoded };

/** @type {Line[]} */
const LINES = [
  HITS,
  { label: "hits masked", count: (status) => status.hits.masked },
  { label: "hits dropped", count: (status) => Math.max(0, ...Object.values(status.actors).map((actor) => actor.hits?.dropped ?? 0)), isBad: true },
  { label: "frames complete", count: (status) => status.frames.complete },
  { label: "frames partial", count: (status) => status.frames.partial, isBad: true },
  { label: "frames lost", count: (status) => status.frames.lost, isBad: true },
  { label: "frames recorded", count: summed("recorded", "frames") },
  { label: "frames not recorded", count: summed("recorded", "missed_frames"), isBad: true },
  { label: "damaged input", count: summed("damage"), isBad: true },
];

/** Called whichever view is showing. @param {Moment} moment */
export function noteRates({ status, rate }) {
  const now = new Date();
  for (const { label, count } of [...eventLines(status), HITS]) {
    const trace = history.get(label) ?? { x: [], y: [] };
    const kept = trace.x.filter((time) => +now - +time < HISTORY_MS).length;
    history.set(label, { x: [...trace.x, now].slice(-kept - 1), y: [...trace.y, rate(count)].slice(-kept - 1) });
  }
}

/** @param {Moment} moment */
function linkRows({ status, rate }) {
  return Object.entries(status.actors).flatMap(([source, counts]) =>
    Object.entries(counts.links ?? {}).map(([id, link]) => {
      const own = (/** @type {string} */ name) => (/** @type {Status} */ then) => then.actors[source]?.links?.[id]?.[name];
      const missing = (/** @type {Status} */ then) => then.actors[source]?.frames.expected - own("slices")(then);
      const share = rate(own("slices")) / rate((then) => then.actors[source]?.frames.expected);
      const [mood, word] =
        rate(own("slices")) === 0 ? [status.open_runs.length ? "bad" : "", "silent"]
        : share < 0.999 ? ["warn", "losing"]
        : ["good", "good"];
      const [roc, mask] = id.split("-");
      const state = html("b", { class: mood }, word);
      return row([`ROC ${roc}, mask ${mask}`, state, scaled(rate(own("words")), "Hz"), link && whole(Math.max(0, missing(status)))]);
    }));
}

/** @param {Moment} moment */
export function showHealth(moment) {
  const { status, rate } = moment;
  const line = (/** @type {Line} */ { label, count, isMajor, isBad }) => {
    const mood = !isBad || count(status) === 0 ? "" : rate(count) > 0 ? "bad" : "warn";
    return row([label, scaled(rate(count), "Hz"), whole(count(status))], "td", { class: isMajor ? "major" : mood });
  };
  const percent = (/** @type {number} */ share) => (Number.isFinite(share) ? `${(Math.floor(1e4 * share + 1e-6) / 100).toFixed(2)} %` : "–");
  /** The share of frames that are complete, less that of hits that were shed. @param {(count: (status: Status) => number) => number} of */
  const live = (of) => {
    const shed = of((then) => then.hits.dropped) / of((then) => then.hits.decoded) || 0;
    return Math.min(1, of((then) => then.frames.complete) / of((then) => then.frames.expected)) * Math.max(0, 1 - shed);
  };
  show(byId("totals"), [
    row(["", "now", "since start-up"], "th"),
    ...eventLines(status).map(line),
    row(["live time", percent(live(rate)), percent(live((count) => count(status)))], "td", { class: "major" }),
    ...LINES.map(line),
  ]);
  const links = linkRows(moment);
  show(byId("links"), [row(["link", "state", "hits", "missing frames"], "th"), ...links, !links.length && row(["none has sent yet"])]);

  const traces = [...history].map(([name, trace]) => ({ name, ...trace, mode: "lines" }));
  const legend = { orientation: "h", x: 0, y: 1, yanchor: "bottom" };
  return plot("history", traces, {
    x: "local time", y: "rate (Hz)",
    xaxis: { type: "date", tickformat: "%H:%M:%S", nticks: 6 }, yaxis: { type: "log", dtick: 1 }, layout: { showlegend: true, legend },
  });
}
