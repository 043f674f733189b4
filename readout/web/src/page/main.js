// Asks the appliance how it is, once a second, and has the view that is showing draw that.

import { get } from "./api.js";
import { showAlarms, showRun } from "./control.js";
import { byId } from "./dom.js";
import { showEditor } from "./editor.js";
import { showFleet } from "./fleet.js";
import { noteRates, showHealth } from "./health.js";
import { showImage } from "./image.js";
import { showLines } from "./lines.js";
import { showRuns } from "./runs.js";
import { showSpectra } from "./spectra.js";

/** @import { Layout, Moment, Status } from "./api.js" */

/** Rates are taken over this many answers. */
const RATE_SAMPLES = 6;

/** @type {Record<string, ((moment: Moment) => unknown)[]>} */
const VIEWS = {
  shift: [showHealth, showSpectra], lines: [showLines], image: [showImage], fleet: [showFleet], graph: [showEditor], runs: [showRuns],
};

/** @type {{ seconds: number, status: Status }[]} */
let recent = [];
/** @type {Layout | undefined} */
let layout;
/** Cuts the wait for the next answer short. */
let wake = () => {};

/** @type {Moment["rate"]} */
function rate(count) {
  const values = recent.map(({ status }) => count(status));
  // An arc's counters start again when the graph changes.
  const first = values.findLastIndex((value, index) => value === undefined || value > (values[index + 1] ?? Infinity)) + 1;
  const last = recent.length - 1;
  return first < last ? (Number(values[last]) - Number(values[first])) / (recent[last].seconds - recent[first].seconds) : NaN;
}

/** The tabs are those for the data that the graph has. @param {Layout} layout */
function chooseView({ actors, graph }) {
  const hasFleet = "fleet" in graph || Object.values(graph.actors).some(({ engine }) => engine.startsWith("fleet-"));
  const has = (/** @type {string} */ data) => Object.values(actors).some(({ gives }) => gives === data);
  /** @type {Record<string, boolean>} */
  const isAbsent = { shift: !has("frames"), lines: !has("hits"), image: !has("images"), fleet: !hasFleet };
  const names = Object.keys(VIEWS).filter((name) => !isAbsent[name]);
  const chosen = names.find((name) => location.hash === `#${name}`) ?? names[0];
  for (const link of byId("tabs").querySelectorAll("a")) {
    const name = link.hash.slice(1);
    link.toggleAttribute("aria-current", name === chosen);
    [link.hidden, byId(`${name}-view`).hidden] = [!names.includes(name), name !== chosen];
  }
  return VIEWS[chosen];
}

async function look() {
  const { status, alarms, revision } = await get("page/state");
  recent = [...recent, { seconds: performance.now() / 1000, status }].slice(-RATE_SAMPLES);
  if (!layout || layout.revision !== revision) layout = /** @type {Layout} */ (await get("page/graph"));
  showAlarms(alarms.unseen);
  return { status, layout, rate };
}

for (const type of ["hashchange", "refresh"]) addEventListener(type, () => wake());
for (;;) {
  const pause = new Promise((resolve) => setTimeout((wake = () => resolve(null)), 1000));
  const moment = await look().catch(() => undefined);
  document.body.classList.toggle("stale", !moment);
  showRun(moment);
  if (moment) {
    noteRates(moment);
    await Promise.all(chooseView(moment.layout).map(async (view) => view(moment))).catch(console.warn);
  } else {
    // It may come back as another process, with another graph.
    [recent, layout] = [[], undefined];
  }
  await pause;
}
