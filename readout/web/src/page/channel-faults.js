// Judges which of a detector's channels are dead or hot, from their recent hits. docs/page.md has the rules.

import { address } from "./channel-names.js";
import { chooseWindow, differsSignificantly, quantile } from "./counting-statistics.js";
import { recentHits, sum, typicalCount } from "./histogram-monitor.js";

/** @import { Channel } from "./api.js" */
/** @import { Detector } from "./detector-layout.js" */
/** @import { HistogramMonitor } from "./histogram-monitor.js" */
/**
 * @typedef {object} Judgement
 * @property {boolean} hasEnoughHits Whether a dead channel would have been found. A hot one may be found anyway.
 * @property {Channel[]} dead
 * @property {Channel[]} hot
 * @property {Channel[]} busy Those that are as high as hot ones, but in a patch such as a beam makes.
 * @property {number} silent The number of unmasked channels that have no hit in the window.
 * @property {number} seconds The length of the window.
 */

/** In an even detector, a channel is dead below this multiple of the typical channel's hits. */
const DEAD_RATIO = 0.02;
/** In an even detector, a channel that works is taken to have at least this multiple. */
const WORKING_RATIO = 1 / 3;
/** A channel is hot above this multiple. */
const HOT_RATIO = 10;
/** Fewer channels with hits than this may be the hot ones of a quiet detector, and are no standard. */
const MIN_WORKING_CHANNELS = 3;
/** A channel with this many neighbours that are about as high is within a patch. */
const PATCH_NEIGHBOURS = 3;

/**
 * Returns the limits for one window's counts. Dead channels, however many, do not lower them.
 * @param {number[]} counts
 */
function limitsFor(counts) {
  const typical = typicalCount(counts);
  const working = counts.filter((count) => count > DEAD_RATIO * typical && count <= HOT_RATIO * typical);
  // Where a beam outweighs the noise, working channels differ widely, and the outer ones have very few hits.
  const evenness = working.length ? (quantile(working, 0.25) / quantile(working, 0.75)) ** 2 : 0;
  const leastWorking = WORKING_RATIO * evenness * typical;
  const hasStandard = working.length >= Math.min(MIN_WORKING_CHANNELS, counts.length / 2);
  return {
    dead: DEAD_RATIO * evenness * typical,
    leastWorking,
    hot: HOT_RATIO * typical,
    hasEnoughHits: hasStandard && differsSignificantly(0, leastWorking, counts.length),
  };
}

/**
 * Returns those of the high channels that form a patch on the detector.
 * @param {Detector} detector
 * @param {Channel[]} unmasked
 * @param {Map<Channel, number>} high The channels that are above the limit for hot ones, with their hits.
 */
function findPatches(detector, unmasked, high) {
  /** @type {(channel: Channel) => string} */
  const moduleOf = ({ roc, slot }) => `${roc}-${slot}`;
  // A beam does not follow the cabling, so a patch that consists of whole modules is their noise.
  const otherModules = new Set(unmasked.filter((channel) => !high.has(channel)).map(moduleOf));
  if ([...high.keys()].every((channel) => !otherModules.has(moduleOf(channel)))) return [];
  /** @type {(channel: Channel) => Channel[]} */
  const highNeighbours = (channel) =>
    detector
      .neighbours(channel)
      .filter((other) => HOT_RATIO * (high.get(other) ?? 0) >= Number(high.get(channel)));
  const inner = new Set([...high.keys()].filter((one) => highNeighbours(one).length >= PATCH_NEIGHBOURS));
  return [...high.keys()].filter(
    (channel) => inner.has(channel) || highNeighbours(channel).some((other) => inner.has(other)),
  );
}

/**
 * @param {Detector} detector
 * @param {HistogramMonitor} allHits A histogram of every hit.
 * @returns {Judgement}
 */
export function judgeDetector(detector, allHits) {
  // A histogram that is full counts further channels together, as `others`.
  const isFull = "others" in allHits.spectra;
  const channels = detector.channels.filter(
    (one) => !one.mask && (!isFull || address(one) in allHits.spectra),
  );
  const hits = recentHits(allHits, channels);
  const window = chooseWindow(
    allHits.recent_seconds,
    (index) => sum(hits[index]),
    (index) => limitsFor(hits[index]).hasEnoughHits,
  );
  const counts = hits[window];
  const limits = limitsFor(counts);
  /** @type {(count: number) => boolean} */
  const isDead = (count) =>
    count < limits.dead && differsSignificantly(count, limits.leastWorking, counts.length);
  /** @type {(count: number) => boolean} */
  const isHigh = (count) => count > limits.hot && differsSignificantly(count, limits.hot, counts.length);
  const high = new Map(
    channels.flatMap((one, index) => (isHigh(counts[index]) ? [[one, counts[index]]] : [])),
  );
  const busy = new Set(findPatches(detector, channels, high));
  return {
    hasEnoughHits: limits.hasEnoughHits || channels.length === 0,
    dead: channels.filter((_, index) => limits.hasEnoughHits && isDead(counts[index])),
    hot: [...high.keys()].filter((channel) => !busy.has(channel)),
    busy: [...busy],
    silent: counts.filter((count) => count === 0).length,
    seconds: allHits.recent_seconds[window],
  };
}
