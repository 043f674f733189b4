// "Above a cut": the recent rate against a cut on charge, and the cut that gives the rate that the user wants.

import { chooseWindow } from "./counting-statistics.js";
import { byId, inputById, setChildren } from "./dom.js";
import { formatQuantity } from "./format.js";
import { describeIdleness } from "./histogram-monitor.js";
import { plot } from "./plot.js";
import { spectrumYAxis } from "./spectrum-panel.js";

/** @import { HistogramMonitor, RecentSpectrum } from "./histogram-monitor.js" */

/** The rate is measured over long enough for this many entries to pass the cut, which gives it to 10%. */
const WANTED_ENTRIES = 100;
/** With fewer than this, the proposal is called rough. */
const FEW_ENTRIES = 10;

/**
 * Returns the lowest cut that keeps the rate at or below `targetHz`, and what it lets pass.
 * @param {RecentSpectrum} recent
 * @param {number[]} cuts
 * @param {number} targetHz
 */
function propose({ seconds, above_edges }, cuts, targetHz) {
  if (!(targetHz >= 0)) return { cut: "–", remark: "give a rate of 0 or more" };
  if (!seconds) return { cut: "–", remark: "no data yet" };
  const found = above_edges.findIndex((entries) => entries / seconds <= targetHz);
  const edge = found < 0 ? cuts.length - 1 : found;
  let cut = `${cuts[edge]} counts`;
  if (found < 0) cut = `more than ${cut}`;
  else if (found === 0 && cuts[0] > 0) cut = `${cut} or less`;
  const rate = formatQuantity(above_edges[edge] / seconds, "Hz");
  const doubt = targetHz * seconds < FEW_ENTRIES ? " (rough: too short a time for so low a rate)" : "";
  return { cut, remark: `${rate} at or above ${cuts[edge]}, in the last ${Math.round(seconds)} s${doubt}` };
}

/**
 * Proposes a cut, and plots the rate above each.
 * @param {HistogramMonitor | undefined} monitor For a channel, a histogram that has all its hits, if any has.
 * @param {string} actor The name of that histogram.
 * @param {string} name The name of the spectrum.
 */
export function showCut(monitor, actor, name) {
  const isSum = name === "sum";
  const titles = {
    xTitle: isSum ? "cut on the summed charge at nominal gain (counts)" : "the channel's threshold (counts)",
    yTitle: `${isSum ? "events" : "hits"} at or above it (Hz)`,
  };
  if (!monitor) {
    setChildren(byId("proposal"), ["–"]);
    setChildren(byId("proposal-remark"), [
      "A threshold acts on all of a channel's hits, and no histogram has them. Add a hit-histogram.",
    ]);
    return plot("spectrum", [], { ...titles, xaxis: { range: [0, 1] }, yaxis: { range: [0, 1] } });
  }
  const { low, recent: windows } = monitor.detail;
  const targetHz = inputById("target-hz").valueAsNumber;
  const window = chooseWindow(
    monitor.recent_seconds,
    (index) => windows[index].above_edges[0],
    (index) => targetHz * windows[index].seconds >= WANTED_ENTRIES,
  );
  const recent = windows[window];
  // Charges are whole numbers, so an edge between two of them acts like the higher.
  const cuts = recent.above_edges.map((_, edge) => Math.ceil(low + edge * recent.step - 1e-9) || 0);
  const { cut, remark } = propose(recent, cuts, targetHz);
  const idleness = recent.seconds > 0 && describeIdleness(monitor);
  setChildren(byId("proposal"), [cut]);
  setChildren(byId("proposal-remark"), [`${actor}: ${remark}`, idleness && `; ${idleness}`]);

  const rates = recent.above_edges.map((entries) => entries / recent.seconds || 0);
  const yaxis = spectrumYAxis();
  return plot("spectrum", [{ x: cuts, y: rates, mode: "lines", hoverinfo: "x+y" }], {
    ...titles,
    xaxis: { range: [cuts[0], cuts.at(-1)] },
    yaxis,
    zoomKey: `cut ${actor} ${name} ${yaxis.type}`,
  });
}
