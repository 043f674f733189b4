// Fetches the histogram of charge that is selected on the Shift tab, and passes it to the panels that show it.

import { actorsWithEngine, get, monitorPath, onClick, post, refresh } from "./api.js";
import { address, title } from "./channel-names.js";
import { showCut } from "./cut-proposal.js";
import { layOutByModule, layOutDetectors } from "./detector-layout.js";
import { showDetector } from "./detector-panel.js";
import { byId, download, inputById, setChildren, setOptions } from "./dom.js";
import { showEvent } from "./event-panel.js";
import { showFaults } from "./fault-list.js";
import { fetchReference, listReferenceRuns } from "./reference-run.js";
import { chosenSpectrum, offerSpectra } from "./spectrum-choice.js";
import { plotSpectrum, showStatistics } from "./spectrum-panel.js";

/** @import { RunningGraph, Update } from "./api.js" */
/** @import { HistogramMonitor } from "./histogram-monitor.js" */
/** @import { Reference } from "./reference-run.js" */

const histogramSelect = inputById("histogram");

for (const id of ["histogram", "log", "above", "target-hz", "map-large"]) {
  byId(id).addEventListener("change", refresh);
}
onClick("reset", async () => {
  await post("page/clear", histogramSelect.value);
  refresh();
  return `${histogramSelect.value} shows only new data; the run's own file keeps all of it`;
});
onClick("download", async () => {
  download(`${histogramSelect.value}.csv`, await get(`${monitorPath(histogramSelect.value)}?table=true`));
  return "";
});

/**
 * Returns the one of `hitHistograms` that has all the hits of `source`: one that follows a decoder or else a
 * channel map, and that is not limited to some channels or to one detector.
 * @param {string[]} hitHistograms
 * @param {string} source
 * @param {RunningGraph} running
 */
function findAllHits(hitHistograms, source, { actors, graph }) {
  /** @type {(engine: string) => string | undefined} */
  const following = (engine) =>
    hitHistograms.find((actor) => {
      const { inputs, channels = [] } = graph.actors[actor];
      const follows = [inputs].flat().every((input) => graph.actors[input]?.engine === engine);
      return follows && !channels.length && actors[actor].sources.includes(source);
    });
  return following("fadc-decoder") ?? following("channel-map");
}

/** @param {Update} update */
export async function showHistogram({ status, running }) {
  /** @type {(actor: string) => boolean} */
  const isOfCharge = (actor) => actor in running.graph.actors && running.graph.actors[actor].x === undefined;
  const eventHistograms = actorsWithEngine(status, "histogram").filter(isOfCharge);
  const hitHistograms = actorsWithEngine(status, "hit-histogram").filter(isOfCharge);
  setOptions(histogramSelect, [...eventHistograms, ...hitHistograms]);
  const actor = histogramSelect.value;
  if (!actor) {
    setChildren(byId("fit"), ["There is no histogram of charge. Add one on the Graph tab."]);
    return;
  }

  const { sources } = running.actors[actor];
  const allHitsActor = findAllHits(hitHistograms, sources[0], running);
  const name = chosenSpectrum();
  /** @type {(histogram: string) => Promise<HistogramMonitor>} */
  const fetchMonitor = (histogram) => get(`${monitorPath(histogram)}?part=${name}`);
  const selected = fetchMonitor(actor);
  /** @type {[HistogramMonitor, HistogramMonitor | undefined, Reference | undefined, unknown]} */
  const [monitor, allHits, reference] = await Promise.all([
    selected,
    allHitsActor === actor ? selected : allHitsActor ? fetchMonitor(allHitsActor) : undefined,
    fetchReference(actor, name),
    listReferenceRuns(),
  ]);

  const maps = running.maps.filter((map) => sources.includes(map.source));
  const detectors = maps.length
    ? layOutDetectors(maps.length === 1 ? maps[0].channels : maps.flatMap((map) => map.channels))
    : layOutByModule(Object.keys((allHits ?? monitor).spectra));
  const isOfEvents = eventHistograms.includes(actor);
  const titles = new Map(isOfEvents ? [["sum", "sum"]] : []);
  for (const channel of detectors.flatMap(({ channels }) => channels))
    titles.set(address(channel), title(channel));
  for (const key of Object.keys(monitor.spectra)) titles.set(key, titles.get(key) ?? key);
  offerSpectra(titles);
  if (chosenSpectrum() !== name || histogramSelect.value !== actor) {
    refresh();
    return;
  }

  const faults = showFaults(detectors, allHits);
  showEvent(monitor.event, detectors);
  showDetector({
    detectors,
    chosen: { actor, monitor },
    all: allHits && { actor: String(allHitsActor), monitor: allHits },
    faults,
  });
  showStatistics(monitor, name, reference);
  const showsCut = inputById("above").checked;
  byId("threshold").hidden = !showsCut;
  if (!showsCut) await plotSpectrum(monitor.detail, actor, name, reference);
  // A histogram of events has only those of a channel's hits that are in events, but a threshold acts on all.
  else if (isOfEvents && name !== "sum") await showCut(allHits, allHitsActor ?? "", name);
  else await showCut(monitor, actor, name);
}
