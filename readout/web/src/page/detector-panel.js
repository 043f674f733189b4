// The Shift tab's detector card: one detector's recent rates, with its selector, zoom and search.

import { address, label, title } from "./channel-names.js";
import { drawDetector } from "./detector-map.js";
import { byId, inputById, setChildren, setOptions } from "./dom.js";
import { drawEvent } from "./event-panel.js";
import { formatQuantity } from "./format.js";
import { describeIdleness, windowForRates } from "./histogram-monitor.js";
import { MapZoom } from "./map-zoom.js";
import { chooseSpectrum, chosenSpectrum } from "./spectrum-choice.js";

/** @import { Channel } from "./api.js" */
/** @import { Detector, Tile } from "./detector-layout.js" */
/** @import { HistogramMonitor } from "./histogram-monitor.js" */
/** @typedef {{ actor: string, monitor: HistogramMonitor }} Histogram */
/**
 * @typedef {object} DetectorData
 * @property {Detector[]} detectors
 * @property {Histogram} chosen
 * @property {Histogram | undefined} all A histogram of every hit, from which the faults were found.
 * @property {Map<string, string>} faults
 */

const detectorSelect = inputById("detector");
const search = inputById("channel-search");

/** @type {DetectorData | undefined} */
let data;
let isDrawDue = false;

const zoom = new MapZoom(byId("map"), drawSoon, (clicked) =>
  chooseSpectrum(clicked === chosenSpectrum() ? undefined : clicked),
);
new ResizeObserver(drawSoon).observe(byId("map"));
detectorSelect.addEventListener("change", draw);
byId("map-zoom-in").addEventListener("click", () => zoom.zoomBy(2));
byId("map-zoom-out").addEventListener("click", () => zoom.zoomBy(0.5));
byId("map-whole").addEventListener("click", () => zoom.zoomBy(0));
search.addEventListener("input", () => {
  const matches = findMatches();
  const shown = matches.find(({ detector }) => detector.name === detectorSelect.value) ?? matches[0];
  if (shown) detectorSelect.value = shown.detector.name;
  if (matches.length === 1) goTo(shown);
  else zoom.zoomBy(0);
  draw();
});
// Enter selects each of the matching channels in turn.
search.addEventListener("keydown", ({ key }) => {
  const matches = key === "Enter" ? findMatches() : [];
  if (!matches.length) return;
  const chosen = matches.findIndex(({ tile }) => address(tile.channel) === chosenSpectrum());
  const next = matches[(chosen + 1) % matches.length];
  goTo(next);
  chooseSpectrum(address(next.tile.channel));
});

/** Returns the channels, of any detector, whose name or address is the search text or, with none, contains it. */
function findMatches() {
  const wanted = search.value.trim().toLowerCase();
  if (!wanted || !data) return [];
  const all = data.detectors.flatMap((detector) => detector.tiles.map((tile) => ({ detector, tile })));
  /** @type {(channel: Channel) => string[]} */
  const namesOf = (channel) => [label(channel).toLowerCase(), address(channel)];
  const exact = all.filter(({ tile }) => namesOf(tile.channel).includes(wanted));
  return exact.length
    ? exact
    : all.filter(({ tile }) => namesOf(tile.channel).some((name) => name.includes(wanted)));
}

/** @param {{ detector: Detector, tile: Tile }} match */
function goTo({ detector, tile }) {
  detectorSelect.value = detector.name;
  zoom.setDetector(detector);
  zoom.centreOn(tile);
}

function drawSoon() {
  if (!isDrawDue) requestAnimationFrame(draw);
  isDrawDue = true;
}

/** @param {Channel[]} matches */
function describeSearch(matches) {
  if (!search.value.trim()) return "";
  return matches.length === 1 ? `found ${title(matches[0])}; ` : `${matches.length || "no"} channels match; `;
}

function draw() {
  isDrawDue = false;
  const detector = data?.detectors.find(({ name }) => name === detectorSelect.value);
  if (!data || !detector) {
    for (const id of ["map", "event", "map-caption"]) setChildren(byId(id), []);
    return;
  }
  if (!byId("map").clientWidth) return;
  const { chosen, all, faults } = data;
  // A histogram that takes another detector would show this one as dead.
  const hasDetector = detector.channels.some((channel) => chosen.monitor.spectra[address(channel)]?.entries);
  const { actor, monitor } = hasDetector ? chosen : (all ?? chosen);
  const window = windowForRates(monitor, detector.channels);
  const seconds = monitor.recent_seconds[window];
  const idleness = describeIdleness(monitor);
  const matches = new Set(findMatches().map(({ tile }) => tile.channel));
  const quantity = idleness
    ? `${idleness}: hits in ${actor}`
    : `rate in ${actor}, last ${Math.round(seconds)} s`;
  setChildren(byId("map-caption"), [describeSearch([...matches]), quantity]);
  byId("map-caption").className = idleness ? "warn" : "";
  byId("map").classList.toggle("searched", matches.size > 1);

  /** @type {(value: number) => string} */
  const format = (value) =>
    idleness && value < 1000 ? String(value) : formatQuantity(value, idleness ? "" : "Hz");
  /** @param {Channel} channel */
  const cellOf = (channel) => {
    const key = address(channel);
    // The noise of a hot channel is in few events.
    const shown = (faults.get(key) === "hot" && all?.monitor) || monitor;
    const spectrum = shown.spectra[key];
    const value =
      (idleness ? spectrum?.entries : spectrum?.recent[window] / shown.recent_seconds[window]) || 0;
    const classes = [faults.get(key), key === chosenSpectrum() && "chosen", matches.has(channel) && "found"];
    return {
      value,
      text: format(value),
      outline: spectrum?.outline,
      classes: classes.filter(Boolean).join(" "),
      fault: faults.get(key)?.toUpperCase(),
    };
  };
  zoom.setDetector(detector);
  drawDetector(byId("map"), { detector, viewport: zoom.viewport, cellOf, format, showsNames: true });
  drawEvent(detector, zoom.viewport);
}

/** @param {DetectorData} latest */
export function showDetector(latest) {
  data = latest;
  const names = data.detectors.map(({ name }) => name);
  setOptions(detectorSelect, names);
  detectorSelect.hidden = names.length < 2;
  byId("detector-heading").hidden = names.length >= 2;
  draw();
}
