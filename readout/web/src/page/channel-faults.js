// Finds the channels that are dead, hot, unmapped or masked, from their recent rates and the channel map.

import { address } from "./channel-names.js";

/** @import { Channel } from "./api.js" */
/** @typedef {{ entries: number, saturated: number, outline: number[] }} SpectrumSummary */
/** @typedef {{ seconds: number, spectra: Record<string, SpectrumSummary> }} HistogramSummary */
/** @typedef {"dead" | "hot" | "unmapped" | "masked"} ChannelFault */
/** @typedef {{ seconds: number, hits: Map<string, number> }} Sample */

/** Rates are measured over at least this many seconds, and longer if the median channel has too few hits. */
const MIN_WINDOW_SECONDS = 4;
/** No channel is called dead or hot until the median channel has this many hits. */
const MIN_MEDIAN_HITS = 20;
const MAX_SAMPLES = 300;
/** A channel is dead below this multiple of the median channel's rate. */
const DEAD_RATIO = 0.02;
/** A channel is hot above this multiple of the median channel's rate. */
const HOT_RATIO = 10;

/**
 * Each channel's count of hits at the recent updates, oldest first.
 * @type {Sample[]}
 */
let samples = [];

/**
 * Appends the histogram's counts to `samples`, and returns the new sample.
 * @param {HistogramSummary} histogram
 * @returns {Sample}
 */
function addSample({ seconds, spectra }) {
  const hits = new Map(Object.entries(spectra).map(([key, { entries }]) => [key, entries]));
  const newest = { seconds, hits };
  // The histogram starts again from 0 with each run and at a reset, and older samples are then discarded.
  const hasRestarted = samples.some((sample) => sample.seconds > seconds);
  const earlier = hasRestarted ? [] : samples.filter((sample) => sample.seconds < seconds);
  if (earlier.length === 0) earlier.push({ seconds: 0, hits: new Map() });
  samples = [...earlier, newest].slice(-MAX_SAMPLES);
  return newest;
}

/**
 * Returns the fault of each channel that has one, by the channel's address.
 * @param {Channel[]} channels
 * @param {HistogramSummary} histogram A histogram of every hit, masked or not.
 * @returns {Map<string, ChannelFault>}
 */
export function findChannelFaults(channels, histogram) {
  const newest = addSample(histogram);
  const unmasked = channels.filter((channel) => !channel.mask).map(address);
  /** @type {(sample: Sample, key: string) => number} */
  const hitsSince = (sample, key) => (newest.hits.get(key) ?? 0) - (sample.hits.get(key) ?? 0);
  /** @type {(sample: Sample) => number} */
  const medianSince = (sample) => {
    const sorted = unmasked.map((key) => hitsSince(sample, key)).sort((a, b) => a - b);
    return sorted[Math.floor(sorted.length / 2)] ?? 0;
  };
  /** @type {(sample: Sample) => boolean} */
  const isOldEnough = (sample) =>
    newest.seconds - sample.seconds >= MIN_WINDOW_SECONDS && medianSince(sample) >= MIN_MEDIAN_HITS;
  const windowStart = samples.findLast(isOldEnough) ?? samples[0];
  const median = medianSince(windowStart);

  /** @type {Map<string, ChannelFault>} */
  const faults = new Map();
  // First mark every address with hits as unmapped. The next loop corrects those that are in the channel map.
  for (const [key, hits] of newest.hits) {
    if (hits > 0) faults.set(key, "unmapped");
  }
  for (const channel of channels) {
    const key = address(channel);
    const ratio = median >= MIN_MEDIAN_HITS ? hitsSince(windowStart, key) / median : 1;
    if (channel.mask) faults.set(key, "masked");
    else if (ratio < DEAD_RATIO) faults.set(key, "dead");
    else if (ratio > HOT_RATIO) faults.set(key, "hot");
    else faults.delete(key);
  }
  return faults;
}
