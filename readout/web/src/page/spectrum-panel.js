// The Shift tab's plot of one spectrum of charge, with its fit and its statistics.

import { byId, html, inputById, setChildren } from "./dom.js";
import { formatInteger } from "./format.js";
import { plot } from "./plot.js";
import { referenceTraces } from "./reference-run.js";
import { histogramTraces, peakStatistics, statistic } from "./statistics.js";

/** @import { HistogramMonitor, Spectrum } from "./histogram-monitor.js" */
/** @import { Reference } from "./reference-run.js" */

/**
 * Shows the fit and the other statistics of a spectrum.
 * @param {HistogramMonitor} monitor
 * @param {string} name
 * @param {Reference | undefined} reference
 */
export function showStatistics({ detail, spectra }, name, reference) {
  const { below, above, fit } = detail;
  const { entries = 0, saturated = 0 } = spectra[name] ?? {};
  setChildren(byId("fit"), [
    ...peakStatistics(fit),
    fit && html("br"),
    statistic("entries", formatInteger(entries)),
    fit && statistic("width/peak", `${((100 * fit.width[0]) / fit.centre[0]).toFixed(2)} %`),
    fit && statistic("χ²/ndf", `${fit.chi2.toFixed(0)}/${fit.ndf}`),
    below + above > 0 && statistic("off scale", formatInteger(below + above)),
    name !== "sum" && entries > 0 && statistic("saturated", `${((100 * saturated) / entries).toFixed(2)} %`),
    reference?.error && html("span", { class: "warn" }, reference.error),
  ]);
}

/**
 * Returns the part of the axis around a fitted peak that is not in doubt. The range is rounded, so that it
 * stays still while the fit changes slightly from one update to the next.
 * @param {Spectrum} spectrum
 */
function rangeAroundPeak({ low, width, counts, fit }) {
  if (!fit || fit.doubt) return undefined;
  const step = 2 ** Math.round(Math.log2(2 * fit.width[0]));
  const centre = Math.round(fit.centre[0] / step);
  return [Math.max(low, step * (centre - 4)), Math.min(low + width * counts.length, step * (centre + 4))];
}

/** Returns the settings of the y axis, which is logarithmic if the user has asked for that. */
export const spectrumYAxis = () =>
  inputById("log").checked ? { type: "log", dtick: 1 } : { type: "linear", rangemode: "nonnegative" };

/**
 * @param {Spectrum} spectrum
 * @param {string} actor
 * @param {string} name
 * @param {Reference | undefined} reference
 */
export function plotSpectrum(spectrum, actor, name, reference) {
  const { low, width, counts } = spectrum;
  const isLog = inputById("log").checked;
  const range = [low, low + width * counts.length];
  const binWidth = `${Number(width.toPrecision(3))} count${width === 1 ? "" : "s"}`;
  return plot("spectrum", [...histogramTraces(spectrum), ...referenceTraces(reference, spectrum)], {
    xTitle: name === "sum" ? "summed charge at nominal gain (counts)" : "charge (counts)",
    yTitle: `${name === "sum" ? "events" : "hits"} per ${binWidth}`,
    xaxis: { range },
    yaxis: spectrumYAxis(),
    peakRange: isLog ? undefined : rangeAroundPeak(spectrum),
    zoomKey: `${actor} ${name} ${isLog} ${range}`,
  });
}
