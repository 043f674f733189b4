// Which channels are dead, hot or unmapped, judged by their recent rates.

/** @import { Channel } from "./api.js" */
/** @typedef {{ entries: number, saturated: number, outline: number[] }} Outline */
/** @typedef {{ seconds: number, spectra: Record<string, Outline> }} Counts */
/** @typedef {"dead" | "hot" | "unmapped" | "masked"} Fault */

/** Rates are taken over this much data, or as much more as gives the median channel `LEAST_HITS`. */
const SECONDS = 4;
const LEAST_HITS = 20;
const MAX_SAMPLES = 300;
/** As shares of the median. */
const [DEAD, HOT] = [0.02, 10];

/** @type {{ seconds: number, hits: Map<string, number> }[]} */
let samples = [];

/** @param {Channel} channel */
export const address = ({ roc, slot, channel }) => `${roc}-${slot}-${channel}`;

/** @param {Channel} channel */
export const label = (channel) => channel.name || address(channel);

/**
 * @param {Channel[]} channels
 * @param {Counts} counts Of every hit, masked or not.
 * @returns {Map<string, Fault>} By address.
 */
export function judge(channels, counts) {
  const now = { seconds: counts.seconds, hits: new Map(Object.entries(counts.spectra).map(([key, { entries }]) => [key, entries])) };
  // The counts start again with each run, and at a reset.
  const earlier = samples.filter((sample) => sample.seconds < now.seconds);
  const goesOn = samples.every((sample) => sample.seconds <= now.seconds);
  samples = [...(goesOn && earlier.length ? earlier : [{ seconds: 0, hits: new Map() }]), now].slice(-MAX_SAMPLES);

  const live = channels.filter((channel) => !channel.mask).map(address);
  const since = (/** @type {typeof now} */ then, /** @type {string} */ key) => (now.hits.get(key) ?? 0) - (then.hits.get(key) ?? 0);
  const median = (/** @type {typeof now} */ then) => live.map((key) => since(then, key)).sort((a, b) => a - b)[live.length >> 1] ?? 0;
  const start = samples.findLast((then) => now.seconds - then.seconds >= SECONDS && median(then) >= LEAST_HITS) ?? samples[0];
  const usual = median(start);

  /** @type {Map<string, Fault>} */
  const faults = new Map([...now.hits].filter(([, hits]) => hits > 0).map(([key]) => [key, "unmapped"]));
  for (const channel of channels) {
    const key = address(channel);
    const share = usual >= LEAST_HITS ? since(start, key) / usual : 1;
    if (channel.mask || share < DEAD || share > HOT) faults.set(key, channel.mask ? "masked" : share < DEAD ? "dead" : "hot");
    else faults.delete(key);
  }
  return faults;
}
