// The Summary tab of a run's view: what its manifest says, and its files.

import { byId, html, setChildren, tableRow } from "./dom.js";
import { formatQuantity } from "./format.js";
import { viewed } from "./view-requests.js";
import { groupDigits, localTime, remark, timeBetween } from "./view-text.js";

/** @import { Child } from "./dom.js" */
/** @import { RunFile, Summary } from "./view-requests.js" */

/**
 * Returns a link to one of the run's replays or, without a number, to the run itself.
 * @param {string} text
 * @param {number} [replay]
 */
function replayLink(text, replay) {
  const keys = new URLSearchParams(viewed);
  keys.delete("replay");
  if (replay !== undefined) keys.set("replay", String(replay));
  return html("a", { href: `?${keys}` }, text);
}

/**
 * Returns the names and values that describe a run. A value is null or empty if the run has none.
 * @param {Summary} summary
 * @returns {[string, Child][]}
 */
function facts({ directory, files, manifest = {}, replays }) {
  const { started, ended, replay_of } = manifest;
  const lastWritten = files.reduce((last, file) => Math.max(last, file.modified_s ?? 0), 0);
  const links = replays.flatMap((number) => [replayLink(`replay ${number}`, number), "  "]);
  return [
    ["started", started && localTime(started)],
    ["ended", ended && localTime(ended)],
    ["lasted", started && ended && timeBetween(started, ended)],
    ["last written", !ended && lastWritten > 0 && localTime(1000 * lastWritten)],
    ["CODA run", manifest.coda_run?.toString()],
    ["beam (GeV)", manifest.beam_gev?.toString()],
    ["position", manifest.position],
    ["notes", manifest.notes],
    ["replay of", replay_of && (viewed.has("replay") ? replayLink(replay_of) : replay_of)],
    ["replays", !viewed.has("replay") && links.length > 0 && html("span", {}, ...links)],
    ["source", manifest.source],
    ["program", manifest.program],
    ["directory", directory],
  ];
}

/** @param {Summary} summary */
function completeness({ listing, manifest, table_completeness = {} }) {
  if (!manifest) return [remark("Unknown without the manifest.", "warn")];
  if (!manifest.completeness) {
    return [
      remark("Unknown until the run closes."),
      remark("If its appliance was killed, the next start in this directory closes it as interrupted."),
    ];
  }
  const { complete, missing, tables } = manifest.completeness;
  const verdict = `${complete ? "complete" : "incomplete"}, live time ${listing?.live_time ?? "unknown"}`;
  const tableRows = Object.entries(table_completeness).map(([actor, text]) => {
    const attributes = {
      class: tables[actor].complete ? "" : "warn",
      title: tables[actor].missing.join("\n"),
    };
    return tableRow([actor, html("span", attributes, text)]);
  });
  return [
    html("b", { class: complete ? "good" : "warn" }, `As it was taken: ${verdict}`),
    ...missing.map((/** @type {string} */ text) => remark(text, "warn")),
    html("table", { class: "facts" }, ...tableRows),
  ];
}

/**
 * Lists nested counters under the dotted names that docs/counters.md gives them.
 * @param {Record<string, any>} counters
 * @returns {[string, unknown][]}
 */
function flatten(counters, prefix = "") {
  return Object.entries(counters).flatMap(([name, value]) =>
    value && typeof value === "object" ? flatten(value, `${prefix}${name}.`) : [[`${prefix}${name}`, value]],
  );
}

/** @param {[string, unknown][]} counters */
const counterTable = (counters) =>
  html("table", {}, ...counters.map(([name, value]) => tableRow([name, groupDigits(value)])));

/** @param {Summary} summary */
function totals({ manifest }) {
  if (!manifest?.totals) {
    return [remark(manifest?.state === "open" ? "They are saved when the run closes." : "None were saved.")];
  }
  const { actors = {}, ...ofRun } = manifest.totals;
  const counters = flatten(ofRun).filter(([name]) => !["version", "runs"].includes(name));
  // That no frame was lost is worth a row.
  const isShown = (/** @type {[string, unknown]} */ [name, value]) => value || name.startsWith("frames.");
  /** @type {(title: string, counters: [string, unknown][]) => Child} */
  const folded = (title, counters) =>
    counters.length > 0 && html("details", {}, html("summary", {}, title), counterTable(counters));
  return [
    counterTable(counters.filter(isShown)),
    folded(
      "those that are 0",
      counters.filter((counter) => !isShown(counter)),
    ),
    html("h3", {}, "By actor"),
    ...Object.entries(actors).map(([actor, counts]) => folded(actor, flatten(counts ?? {}))),
  ];
}

/** @param {RunFile} file */
function fileRow({ name, bytes, holds, fault }) {
  const size = html("span", { title: `${bytes ?? "no"} bytes` }, formatQuantity(bytes ?? NaN, "B"));
  const contents = holds?.replace(/\d+/, groupDigits);
  return tableRow([name, size, fault ? html("b", { class: "bad" }, fault) : contents]);
}

/** @param {Summary} summary */
export function showSummary(summary) {
  const known = facts(summary).filter(([, value]) => value);
  setChildren(
    byId("run-facts"),
    known.map((cells) => tableRow(cells)),
  );
  setChildren(byId("run-completeness"), completeness(summary));
  setChildren(byId("run-totals"), totals(summary));
  // A long run has thousands of raw files, so the files with a fault and the results come first.
  const rank = (/** @type {RunFile} */ { fault, kind }) => (fault ? 0 : 1 + Number(kind === "other"));
  const files = summary.files.toSorted((a, b) => rank(a) - rank(b));
  setChildren(byId("run-files"), [tableRow(["name", "size", "holds"], "th"), ...files.map(fileRow)]);
  byId("run-settings").textContent = JSON.stringify(summary.manifest?.settings ?? {}, null, 2);
}
