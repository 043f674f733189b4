// The Runs tab: a table of the runs on disk, newest first.

import { get } from "./api.js";
import { byId, html, setChildren, tableRow } from "./dom.js";
import { formatInteger, formatQuantity } from "./format.js";

/** @import { Update } from "./api.js" */

/** Listing the runs reads the disk, so it is done only this often, and when a run opens or closes. */
const LISTING_PERIOD_MS = 10_000;
const HEADINGS = [
  "run",
  "CODA run",
  "started",
  "state",
  "beam (GeV)",
  "position",
  "frames",
  "not complete",
  "live time",
  "events",
  "size",
  "notes",
];

let lastListing = { time: -Infinity, openRuns: "" };

/** @param {string} state */
function stateClass(state) {
  if (state === "open") return "good";
  return state === "closed" ? "" : "bad";
}

/** @param {Record<string, any>} run */
function runRow(run) {
  return tableRow([
    String(run.run),
    String(run.coda_run ?? "–"),
    run.started ? new Date(run.started).toLocaleString("sv") : "–",
    html("b", { class: stateClass(run.state), title: run.lacks?.join("\n") ?? "" }, run.state),
    String(run.beam_gev ?? "–"),
    run.position ?? "–",
    formatInteger(run.frames),
    html("span", { class: run.missing ? "warn" : "" }, formatInteger(run.missing)),
    run.live_time ?? "–",
    formatInteger(run.events),
    formatQuantity(run.bytes, "B"),
    run.notes,
  ]);
}

/** @param {Update} update */
export async function showRuns({ status }) {
  const time = performance.now();
  const openRuns = status.open_runs.map(({ run }) => run).join();
  if (openRuns === lastListing.openRuns && time - lastListing.time < LISTING_PERIOD_MS) return;
  lastListing = { time, openRuns };
  /** @type {Record<string, any>[]} */
  const runs = await get("page/runs");
  const rows = runs.length ? runs.map(runRow) : [tableRow(["none yet"])];
  setChildren(byId("run-list"), [tableRow(HEADINGS, "th"), ...rows]);
}
