// What the appliance sends about a histogram of charge, and the recent rates that follow from it.

import { address } from "./channel-names.js";
import { chooseWindow, quantile } from "./counting-statistics.js";

/** @import { Channel } from "./api.js" */
/** @import { Fit } from "./statistics.js" */
/**
 * @typedef {object} SpectrumSummary
 * @property {number} entries
 * @property {number[]} recent The entries in each recent window.
 * @property {number} saturated
 * @property {number[]} outline
 */
/**
 * A spectrum's entries in one recent window.
 * @typedef {object} RecentSpectrum
 * @property {number} seconds
 * @property {number} step The distance from one edge to the next.
 * @property {number[]} above_edges The entries at or above each edge, from the axis's lower edge on.
 */
/**
 * @typedef {object} Spectrum
 * @property {number} low The lower edge of the first bin.
 * @property {number} width The width of a bin.
 * @property {number[]} counts
 * @property {number} below The count below the first bin.
 * @property {number} above The count above the last bin.
 * @property {Fit | null} fit
 * @property {RecentSpectrum[]} recent
 */
/** @typedef {{ address: string, charge: number, time_ns: number }} Hit */
/** @typedef {{ about: Record<string, any>, hits: Hit[] }} SampleEvent */
/**
 * @typedef {object} HistogramMonitor
 * @property {number[]} recent_seconds The live time in each recent window, the shortest first.
 * @property {number | null} idle_seconds The time since the last frame, or null if there has been none.
 * @property {Record<string, SpectrumSummary>} spectra
 * @property {Spectrum} detail The spectrum that was asked for.
 * @property {SampleEvent | null} event
 */

/** After this long with no frame, a histogram's rates are no longer those of the present. */
const MAX_IDLE_SECONDS = 3;
/** A detector's rates are measured over long enough for a typical channel to have this many hits. */
const WANTED_HITS = 10;

/**
 * Returns a phrase that says that no data is coming, or undefined if it is.
 * @param {HistogramMonitor} monitor
 */
export function describeIdleness({ idle_seconds }) {
  if (idle_seconds === null) return "no data yet";
  return idle_seconds > MAX_IDLE_SECONDS ? `no data for ${Math.round(idle_seconds)} s` : undefined;
}

/**
 * Returns each channel's hits in each recent window, by window and then by channel.
 * @param {HistogramMonitor} monitor
 * @param {Channel[]} channels
 */
export const recentHits = ({ recent_seconds, spectra }, channels) =>
  recent_seconds.map((_, window) =>
    channels.map((channel) => spectra[address(channel)]?.recent[window] ?? 0),
  );

/** @param {number[]} counts */
export const sum = (counts) => counts.reduce((total, count) => total + count, 0);

/**
 * Returns the median of the counts that are not 0.
 * @param {number[]} counts
 */
export const typicalCount = (counts) => quantile(counts.filter(Boolean), 0.5);

/**
 * Returns the index of the recent window over which these channels' rates are shown.
 * @param {HistogramMonitor} monitor
 * @param {Channel[]} channels
 */
export function windowForRates(monitor, channels) {
  const hits = recentHits(monitor, channels);
  return chooseWindow(
    monitor.recent_seconds,
    (window) => sum(hits[window]),
    (window) => typicalCount(hits[window]) >= WANTED_HITS,
  );
}
