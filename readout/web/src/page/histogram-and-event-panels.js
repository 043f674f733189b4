// The Shift tab's panels for the selected histogram: its rates on the detector, one of its spectra with the
// fit, and one event.

import { actorsWithEngine, get, monitorPath, onClick, post, refresh } from "./api.js";
import { findChannelFaults } from "./channel-faults.js";
import { address, label } from "./channel-names.js";
import { drawDetector, layOutByModule, layOutDetectors } from "./detector-map.js";
import { byId, download, html, inputById, setChildren, setOptions, tableRow } from "./dom.js";
import { formatInteger, formatQuantity } from "./format.js";
import { plot } from "./plot.js";
import { fetchReference, listReferenceRuns, referenceTraces } from "./reference-run.js";
import { histogramTraces, peakStatistics, statistic } from "./statistics.js";

/** @import { Channel, Update } from "./api.js" */
/** @import { ChannelFault, HistogramSummary } from "./channel-faults.js" */
/** @import { Reference } from "./reference-run.js" */
/** @import { Fit } from "./statistics.js" */
/**
 * @typedef {object} Spectrum
 * @property {number} low The lower edge of the first bin.
 * @property {number} width The width of a bin.
 * @property {number[]} counts
 * @property {number} above The count above the last bin.
 * @property {Fit | null} fit
 */
/** @typedef {{ address: string, charge: number, time_ns: number }} Hit */
/** @typedef {{ about: Record<string, any>, hits: Hit[] }} SampleEvent */
/** @typedef {HistogramSummary & { detail: Spectrum | null, event: SampleEvent | null }} HistogramMonitor */

/** @type {Spectrum} */
const EMPTY_SPECTRUM = { low: 0, width: 1, counts: [], above: 0, fit: null };

const histogramSelect = inputById("histogram");
const spectrumSelect = inputById("part");

for (const id of ["histogram", "part", "log", "above", "target-hz"]) {
  byId(id).addEventListener("change", refresh);
}
// A click on a channel selects its spectrum, and a second click goes back to the first spectrum in the list.
byId("map").addEventListener("pointerdown", ({ target }) => {
  const clicked = /** @type {Element} */ (target).closest(".cell")?.getAttribute("data-address");
  if (clicked) {
    const first = String(spectrumSelect.querySelector("option")?.value);
    spectrumSelect.value = clicked === spectrumSelect.value ? first : clicked;
  }
  refresh();
});
onClick("reset", async () => {
  await post("page/clear", histogramSelect.value);
  refresh();
  return `${histogramSelect.value} shows only new data; the run's own file keeps all of it`;
});
onClick("download", async () => {
  download(`${histogramSelect.value}.csv`, await get(`${monitorPath(histogramSelect.value)}?table=true`));
  return "";
});

/** @param {Update} update */
export async function showHistogram({ status, running }) {
  /** @type {(actor: string) => boolean} */
  const isOfCharge = (actor) => running.graph.actors[actor]?.x === undefined;
  const eventHistograms = actorsWithEngine(status, "histogram").filter(isOfCharge);
  const hitHistograms = actorsWithEngine(status, "hit-histogram").filter(isOfCharge);
  setOptions(histogramSelect, [...eventHistograms, ...hitHistograms]);
  const actor = histogramSelect.value;
  if (!actor) {
    setChildren(byId("fit"), ["There is no histogram of charge. Add one on the Graph tab."]);
    return;
  }

  const sources = running.actors[actor]?.sources ?? [];
  const maps = running.maps.filter((map) => sources.includes(map.source));
  const mappedChannels = maps.length === 1 ? maps[0].channels : maps.flatMap((map) => map.channels);
  // Dead and hot channels are found from the first histogram of hits that has the same source.
  const allHitsActor = hitHistograms.find((other) => running.actors[other]?.sources[0] === sources[0]);
  const requestedSpectrum = spectrumSelect.value;
  /** @type {[HistogramMonitor, HistogramSummary | undefined, Reference | undefined, unknown]} */
  const [monitor, allHits, reference] = await Promise.all([
    get(`${monitorPath(actor)}?part=${requestedSpectrum}`),
    allHitsActor && get(monitorPath(allHitsActor)),
    fetchReference(actor, requestedSpectrum),
    listReferenceRuns(),
  ]);

  const channels = mappedChannels.length
    ? layOutDetectors(mappedChannels)
    : layOutByModule(Object.keys((allHits ?? monitor).spectra));
  const labels = new Map(channels.map((channel) => [address(channel), label(channel)]));
  /** @type {(key: string) => string} */
  const titleOf = (key) => {
    const name = labels.get(key) ?? key;
    return name === key ? key : `${name} (${key})`;
  };
  const sum = eventHistograms.includes(actor) ? ["sum"] : [];
  const spectra = new Set([...sum, ...labels.keys(), ...Object.keys(monitor.spectra)]);
  setOptions(spectrumSelect, [...spectra], titleOf);
  if (spectrumSelect.value !== requestedSpectrum) {
    refresh();
    return;
  }

  const faults = allHits ? findChannelFaults(channels, allHits) : new Map();
  showRateMap(channels, monitor, faults);
  showFaults(allHits && faults, titleOf);
  if (!inputById("hold").checked) showEvent(channels, monitor.event);
  showFit(monitor, reference);
  await plotSpectrum(
    monitor,
    reference,
    `${actor} ${requestedSpectrum}`,
    hitHistograms.includes(actor) ? "hits" : "events",
  );
}

/**
 * @param {Channel[]} channels
 * @param {HistogramMonitor} monitor
 * @param {Map<string, ChannelFault>} faults
 */
function showRateMap(channels, { spectra, seconds }, faults) {
  setChildren(byId("map-caption"), [`rate and spectrum in ${histogramSelect.value}`]);
  drawDetector(byId("map"), channels, true, (channel) => {
    const key = address(channel);
    const rate = (spectra[key]?.entries ?? 0) / seconds || 0;
    return {
      value: rate,
      text: formatQuantity(rate, "Hz"),
      outline: spectra[key]?.outline,
      classes: `${faults.get(key) ?? ""} ${key === spectrumSelect.value ? "chosen" : ""}`,
      fault: faults.get(key)?.toUpperCase(),
    };
  });
}

/**
 * @param {Map<string, ChannelFault> | undefined} faults Undefined if the graph has no histogram of hits.
 * @param {(address: string) => string} titleOf
 */
function showFaults(faults, titleOf) {
  if (!faults) {
    setChildren(byId("faults"), ["Add a hit-histogram to have dead and hot channels named."]);
    return;
  }
  const lists = ["dead", "hot", "unmapped", "masked"].map((kind) => {
    const names = [...faults].filter(([, fault]) => fault === kind).map(([key]) => titleOf(key));
    const className = names.length && kind !== "masked" ? "bad" : "";
    return html("span", { class: className }, html("b", {}, `${kind}: `), names.join(", ") || "none");
  });
  setChildren(byId("faults"), lists);
}

/**
 * @param {Channel[]} channels
 * @param {SampleEvent | null} event
 */
function showEvent(channels, event) {
  drawDetector(byId("event"), channels, false, (channel) => {
    const hits = (event?.hits ?? []).filter((hit) => hit.address === address(channel));
    const charge = hits.reduce((sum, hit) => sum + hit.charge, 0);
    return { value: charge, text: charge ? String(charge) : "" };
  });
  if (!event) {
    setChildren(byId("event-about"), [tableRow(["none in this histogram"])]);
    return;
  }
  const { state, energy_gev, charge, x, y, hits, start_ns, end_ns } = event.about;
  setChildren(byId("event-about"), [
    tableRow(["class", state]),
    tableRow(["energy", energy_gev === null ? "–" : `${energy_gev.toFixed(3)} GeV`]),
    tableRow(["charge", `${formatInteger(charge)} counts`]),
    tableRow(["x, y", x === null ? "–" : `${x.toFixed(2)}, ${y.toFixed(2)}`]),
    tableRow(["hits", `${hits} in ${end_ns - start_ns} ns`]),
    tableRow(["time", `${(start_ns / 1e9).toFixed(3)} s`]),
  ]);
}

/**
 * Shows the fit and the other statistics of the selected spectrum.
 * @param {HistogramMonitor} monitor
 * @param {Reference | undefined} reference
 */
function showFit({ detail, spectra }, reference) {
  const { above, fit } = detail ?? EMPTY_SPECTRUM;
  const { entries = 0, saturated = 0 } = spectra[spectrumSelect.value] ?? {};
  const isSum = spectrumSelect.value === "sum";
  setChildren(byId("fit"), [
    ...peakStatistics(fit),
    fit && html("br"),
    statistic("entries", formatInteger(entries)),
    fit && statistic("width/peak", `${((100 * fit.width[0]) / fit.centre[0]).toFixed(2)} %`),
    fit && statistic("χ²/ndf", `${fit.chi2.toFixed(0)}/${fit.ndf}`),
    above > 0 && statistic("off scale", formatInteger(above)),
    !isSum && entries > 0 && statistic("saturated", `${((100 * saturated) / entries).toFixed(2)} %`),
    reference?.error && html("span", { class: "warn" }, reference.error),
  ]);
}

/**
 * Returns, for each edge of a spectrum's bins, the rate of the entries at or above that edge.
 * @param {Spectrum} spectrum
 * @param {number} seconds
 */
function ratesAboveEdges({ counts, above }, seconds) {
  let remaining = counts.reduce((sum, count) => sum + count, above);
  const rates = [remaining / seconds];
  for (const count of counts) {
    remaining -= count;
    rates.push(remaining / seconds);
  }
  return rates;
}

/**
 * Shows the lowest charge threshold that would keep the rate at or below the user's target.
 * @param {number[]} edges
 * @param {number[]} rates
 */
function showProposedCut(edges, rates) {
  const targetHz = inputById("target-hz").valueAsNumber;
  const cut = edges[rates.findIndex((rate) => rate <= targetHz)];
  const text = cut === undefined ? `more than ${edges.at(-1)} counts` : `${Math.ceil(cut)} counts`;
  setChildren(byId("proposal"), [text]);
}

/**
 * Returns a range of the x axis around a fitted peak. The range is rounded, so that the axis stays still
 * while the fit changes slightly from one update to the next.
 * @param {Fit} fit
 */
function rangeAroundPeak(fit) {
  const step = 2 ** Math.round(Math.log2(2 * fit.width[0]));
  const centre = Math.round(fit.centre[0] / step);
  return [step * (centre - 4), step * (centre + 4)];
}

/**
 * Plots the selected spectrum with its fit. If the user prefers, plots the rate above each charge threshold
 * instead.
 * @param {HistogramMonitor} monitor
 * @param {Reference | undefined} reference
 * @param {string} spectrumName Identifies the spectrum, so that selecting another resets the zoom.
 * @param {"hits" | "events"} summedItems Whether the spectrum named `sum` counts hits or events.
 */
function plotSpectrum({ detail, seconds }, reference, spectrumName, summedItems) {
  const spectrum = detail ?? EMPTY_SPECTRUM;
  const { low, width, counts, fit } = spectrum;
  const isLog = inputById("log").checked;
  const showsRates = inputById("above").checked;
  const isSum = spectrumSelect.value === "sum";
  const edges = Array.from({ length: counts.length + 1 }, (_, bin) => low + bin * width);
  const axes = {
    xaxis: { range: fit && !isLog && !showsRates ? rangeAroundPeak(fit) : [low, edges.at(-1)] },
    yaxis: isLog ? { type: "log", dtick: 1 } : { type: "linear", rangemode: "nonnegative" },
    zoomKey: `${spectrumName} ${isLog} ${showsRates}`,
  };

  const rates = ratesAboveEdges(spectrum, seconds);
  byId("threshold").hidden = !showsRates;
  showProposedCut(edges, rates);
  if (showsRates) {
    const rateTrace = { x: edges, y: rates, mode: "lines", hoverinfo: "x+y" };
    return plot("spectrum", [rateTrace], {
      xTitle: "cut (counts)",
      yTitle: "rate at or above the cut (Hz)",
      ...axes,
    });
  }

  const binWidth = `${Number(width.toPrecision(3))} count${width === 1 ? "" : "s"}`;
  return plot("spectrum", [...histogramTraces(spectrum), ...referenceTraces(reference, spectrum)], {
    xTitle: isSum ? "summed charge at nominal gain (counts)" : "charge (counts)",
    yTitle: `${isSum ? summedItems : "hits"} per ${binWidth}`,
    ...axes,
  });
}
