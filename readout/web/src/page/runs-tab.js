// The Runs tab: a table of the runs on disk that pass a filter, newest first.

import { openAmendDialog } from "./amend-run.js";
import { get } from "./api.js";
import { byId, html, inputById, setChildren, tableRow } from "./dom.js";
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
  "conditions",
  "frames",
  "not complete",
  "live time",
  "events",
  "size",
  "on close",
  "quality",
  "",
  "notes",
];
/** @type {Record<string, string>} */
const CLASS_OF_WORD = {
  open: "good",
  incomplete: "bad",
  interrupted: "bad",
  unreadable: "bad",
  failed: "bad",
  good: "good",
  suspect: "warn",
  bad: "bad",
};

let lastListing = { time: -Infinity, openRuns: "" };
/** The filter that the user has applied. */
let filter = "";
/** What the table shows. It is rebuilt only when this changes, so that its buttons keep the focus. */
let shownJson = "";

/**
 * @param {string | null | undefined} word
 * @param {string} [title]
 */
const colouredWord = (word, title) => (word ? html("b", { class: CLASS_OF_WORD[word], title }, word) : "–");

/**
 * Shows a number of events with what they are, and the number at which the run was to stop.
 * @param {Record<string, any>} run
 */
function eventsCell({ events, counted, stop_count }) {
  const earlier = stop_count?.earlier ? `, with ${formatInteger(stop_count.earlier)} in earlier runs` : "";
  return html(
    "span",
    {},
    formatInteger(events),
    counted && html("small", { class: "below" }, ` ${counted}`),
    stop_count && html("small", { class: "below" }, `stop at ${formatInteger(stop_count.events)}${earlier}`),
  );
}

/** @param {Record<string, any>} run */
function runRow(run) {
  const conditions = Object.entries(run.conditions ?? {}).map(([name, value]) => `${name}=${value}`);
  const { continues } = run;
  const isClosed = !["open", "unreadable"].includes(run.state);
  const amend = { "aria-label": `Amend run ${run.run}`, click: () => openAmendDialog(run, listRuns) };
  return tableRow([
    html("a", { href: `view.html?run=${run.run}`, title: "View this run" }, String(run.run)),
    String(run.coda_run ?? "–"),
    html(
      "span",
      {},
      run.started ? new Date(run.started).toLocaleString("sv") : "–",
      continues && html("small", { class: "below" }, `${continues.after} of run ${continues.run}`),
    ),
    colouredWord(run.state, run.lacks?.join("\n")),
    String(run.beam_gev ?? "–"),
    html("div", { class: "typed" }, run.position ?? "–"),
    html("div", { class: "typed" }, conditions.join("; ") || "–"),
    formatInteger(run.frames),
    html(
      "span",
      { class: run.missing ? "warn" : "" },
      formatInteger(run.missing),
      run.unrecorded > 0 &&
        html("small", { class: "below bad" }, `${formatInteger(run.unrecorded)} not recorded`),
    ),
    run.live_time ?? "–",
    eventsCell(run),
    formatQuantity(run.bytes, "B"),
    colouredWord(run.on_close, run.on_close_failure ?? undefined),
    colouredWord(run.quality),
    isClosed && html("button", amend, "Amend"),
    run.notes,
  ]);
}

/**
 * Fetches the runs and shows them. If the filter is refused, the reason is shown in their place.
 * @returns {Promise<void>}
 */
async function listRuns() {
  const asked = filter;
  /** @type {Record<string, any>[] | Error} */
  const runs = await get(`page/runs?where=${encodeURIComponent(asked)}`).catch((error) => error);
  if (asked !== filter) return;
  const verdict = byId("run-filter-verdict");
  const hasFailed = runs instanceof Error;
  verdict.className = hasFailed ? "bad" : "";
  verdict.textContent = hasFailed ? runs.message : asked && `runs that pass: ${runs.length}`;
  const json = JSON.stringify([asked, runs]);
  if (json === shownJson) return;
  shownJson = json;
  const rows = hasFailed ? [] : runs.map(runRow);
  const none = !hasFailed && !asked && !rows.length && tableRow(["none yet"]);
  setChildren(byId("run-list"), [tableRow(HEADINGS, "th"), ...rows, none]);
}

function applyFilter() {
  filter = inputById("run-filter").value.trim();
  listRuns();
}

byId("run-filter-form").addEventListener("submit", (event) => {
  event.preventDefault();
  applyFilter();
});
byId("run-filter").addEventListener("input", () => inputById("run-filter").value || applyFilter());

/** @param {Update} update */
export async function showRuns({ status }) {
  const time = performance.now();
  const openRuns = status.open_runs.map(({ run }) => run).join();
  if (openRuns === lastListing.openRuns && time - lastListing.time < LISTING_PERIOD_MS) return;
  lastListing = { time, openRuns };
  await listRuns();
}
