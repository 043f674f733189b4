// The view of a run on disk: reads its summary, and draws the tab that the URL names.

import { byId } from "./dom.js";
import { showAlarmHistory } from "./view-alarms.js";
import { showSavedTables } from "./view-events.js";
import { showSavedHistograms } from "./view-histograms.js";
import { showJournal } from "./view-journal.js";
import { showSavedLines } from "./view-lines.js";
import { latestRequest, viewed } from "./view-requests.js";
import { showSummary } from "./view-summary.js";

/** @import { Summary } from "./view-requests.js" */

/** How often a run is read again while it is open, or cannot be read. */
const REREAD_PERIOD_MS = 5000;

/** @type {Record<string, (summary: Summary) => unknown>} */
const TABS = {
  summary: showSummary,
  histograms: showSavedHistograms,
  lines: showSavedLines,
  events: showSavedTables,
  journal: showJournal,
  alarms: showAlarmHistory,
};

/** @type {Record<string, string>} */
const STATE_CLASSES = { closed: "", open: "good", incomplete: "warn" };

let rereadTimer = 0;
/** The tab and the summary that were last drawn. */
let drawn = "";

/** Shows the tab that the URL names, or else the first, and returns its name. */
function selectTab() {
  const names = Object.keys(TABS);
  const selected = names.find((name) => location.hash === `#${name}`) ?? names[0];
  for (const name of names) {
    byId("view-tabs")
      .querySelector(`[href="#${name}"]`)
      ?.toggleAttribute("aria-current", name === selected);
    byId(`${name}-of-run`).hidden = name !== selected;
  }
  return selected;
}

/**
 * @param {string} state
 * @param {string} message
 * @param {boolean} isFault
 */
function showState(state, message, isFault) {
  const className = `pill ${STATE_CLASSES[state] ?? "bad"}`;
  Object.assign(byId("view-state"), { className, textContent: state });
  Object.assign(byId("view-message"), { className: isFault ? "bad" : "", textContent: message });
}

/** @param {Summary} summary */
function showHeader({ directory, files, listing, manifest, manifest_error }) {
  let title = manifest ? `Run ${manifest.run}` : "Run";
  if (manifest?.replay_of)
    title = `Replay ${manifest.run} of ${manifest.replay_of.split("/").findLast(Boolean)}`;
  byId("view-title").textContent = title;
  document.title = `${title} · readout`;
  const faulty = files.filter(({ fault }) => fault).map(({ name }) => name);
  const more = faulty.length > 3 ? ` and ${faulty.length - 3} more` : "";
  const faults = faulty.length ? `Missing or damaged: ${faulty.slice(0, 3).join(", ")}${more}` : "";
  const fault = manifest_error ?? faults;
  showState(listing?.state ?? "no manifest", fault || directory, Boolean(fault));
}

const readRun = latestRequest("summary", async (/** @type {Summary | undefined} */ summary, error) => {
  clearTimeout(rereadTimer);
  if (!summary?.manifest || summary.manifest.state === "open") {
    rereadTimer = setTimeout(() => readRun(), REREAD_PERIOD_MS);
  }
  document.body.classList.toggle("stale", !summary);
  const tab = selectTab();
  if (!summary) {
    showState("unreadable", error?.message ?? "", true);
    return;
  }
  showHeader(summary);
  const toDraw = JSON.stringify([tab, summary]);
  if (toDraw === drawn) return;
  drawn = toDraw;
  await TABS[tab](summary);
});

byId("live-page").hidden = !viewed.has("run");
addEventListener("hashchange", () => readRun());
await readRun();
