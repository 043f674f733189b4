// The page's main loop: polls the appliance once a second, and redraws the panels of the visible tab.

import { showAlarms, showPastAlarms } from "./alarms.js";
import { get } from "./api.js";
import { showRunState } from "./badge.js";
import { showHistogram } from "./charge-histogram.js";
import { byId } from "./dom.js";
import { hasFinished, setFinished } from "./final-answers.js";
import { showFleet } from "./fleet-tab.js";
import { showEditor } from "./graph-editor.js";
import { showGraphFileNotice } from "./graph-file-notice.js";
import { expressionHistograms, showHistograms } from "./histograms-tab.js";
import { showHistory, showRecentRates } from "./history-charts.js";
import { fetchFinalImages, showImage } from "./image-tab.js";
import { showLines } from "./rate-spectrum-tab.js";
import { showRates } from "./rate-panels.js";
import { showRunForm } from "./run-control.js";
import { showRuns } from "./runs-tab.js";
import { showTriggerLines } from "./trigger-panel.js";

/** @import { RunningGraph, Status, Update } from "./api.js" */

/** Rates are computed from the status responses of this long, by the appliance's clock. */
const RATE_SECONDS = 5.5;

/**
 * The functions that draw each tab's panels.
 * @type {Record<string, ((update: Update) => unknown)[]>}
 */
const TABS = {
  shift: [showRunForm, showTriggerLines, showRates, showRecentRates, showHistogram],
  histograms: [showHistograms],
  lines: [showLines],
  image: [showImage],
  fleet: [showFleet],
  history: [showHistory, showPastAlarms],
  graph: [showEditor],
  runs: [showRuns],
};

/** @type {{ seconds: number, status: Status }[]} */
let samples = [];
/** @type {RunningGraph | undefined} */
let running;
/** Ends the pause before the next poll. */
let endPause = () => {};
/** Whether the panels are still drawing an earlier update. The alarms do not wait for them. */
let isDrawing = false;

/** @type {Update["rate"]} */
function rate(count) {
  const values = samples.map(({ status }) => count(status));
  // An arc's counters start again from 0 when the graph changes, so skip any samples from before the counter
  // last fell.
  const lastUnusable = values.findLastIndex(
    (value, index) => value === undefined || value > (values[index + 1] ?? Infinity),
  );
  const first = lastUnusable + 1;
  const last = samples.length - 1;
  if (first >= last) return NaN;
  return (Number(values[last]) - Number(values[first])) / (samples[last].seconds - samples[first].seconds);
}

/**
 * Hides the tabs for which the graph has no data, shows the tab that the URL names or else the first, and
 * returns the functions that draw that tab.
 * @param {RunningGraph} running
 */
function selectTab({ actors, graph }) {
  const hasBridge = Object.values(graph.actors).some(({ engine }) => engine.startsWith("fleet-"));
  /** @type {(data: string) => boolean} */
  const produces = (data) => Object.values(actors).some(({ gives }) => gives === data);
  /** @type {Record<string, boolean>} */
  const isHidden = {
    shift: !produces("frames"),
    histograms: !expressionHistograms(graph).length,
    lines: !produces("hits"),
    history: !produces("frames"),
    image: !produces("images"),
    fleet: !("fleet" in graph || hasBridge),
  };
  const available = Object.keys(TABS).filter((name) => !isHidden[name]);
  const selected = available.find((name) => location.hash === `#${name}`) ?? available[0];
  for (const link of byId("tabs").querySelectorAll("a")) {
    const name = link.hash.slice(1);
    link.toggleAttribute("aria-current", name === selected);
    link.hidden = !available.includes(name);
    byId(`${name}-view`).hidden = name !== selected;
  }
  return TABS[selected];
}

/**
 * Fetches the status, and the graph too if that has changed, and shows the alarms.
 * @returns {Promise<Update>}
 */
async function poll() {
  const { status, seconds, revision, readings, links, disk, finished } = await get("page/state");
  if (finished !== hasFinished()) {
    setFinished(finished);
    // A graph that is no longer finished is another process's.
    running = undefined;
    if (finished) await Promise.all([get("page/state"), fetchFinalImages(status)]);
  }
  const earlier = samples.filter((sample) => sample.seconds < seconds);
  const isRecent = (/** @type {{ seconds: number }} */ sample) => seconds - sample.seconds <= RATE_SECONDS;
  samples = [...(earlier.some(isRecent) ? earlier.filter(isRecent) : earlier.slice(-1)), { seconds, status }];
  if (!running || running.revision !== revision) {
    running = /** @type {RunningGraph} */ (await get("page/graph"));
  }
  showAlarms(status.alarms);
  return { status, running, rate, readings, links, disk };
}

/** @param {Update} update */
async function drawTab(update) {
  const panels = selectTab(update.running);
  if (isDrawing || document.hidden) return;
  isDrawing = true;
  for (const result of await Promise.allSettled(panels.map(async (showPanel) => showPanel(update)))) {
    if (result.status === "rejected") console.warn(result.reason);
  }
  isDrawing = false;
}

addEventListener("visibilitychange", () => endPause());
addEventListener("hashchange", () => endPause());
addEventListener("refresh", () => endPause());
new Worker("ticker.js").addEventListener("message", () => endPause());
for (;;) {
  const pause = new Promise((resolve) => {
    endPause = () => resolve(null);
  });
  const update = await poll().catch(() => undefined);
  document.body.classList.toggle("stale", !update);
  showRunState(update);
  if (update) {
    showGraphFileNotice(update);
    void drawTab(update);
  } else {
    // The appliance may come back as another process, with another graph and with counters at 0.
    samples = [];
    running = undefined;
  }
  await pause;
}
