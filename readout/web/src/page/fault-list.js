// The list below the detector map: the channels that are dead, hot, unmapped or masked.

import { judgeDetector } from "./channel-faults.js";
import { address, title } from "./channel-names.js";
import { byId, html, setChildren } from "./dom.js";
import { describeIdleness } from "./histogram-monitor.js";

/** @import { Judgement } from "./channel-faults.js" */
/** @import { Detector } from "./detector-layout.js" */
/** @import { HistogramMonitor } from "./histogram-monitor.js" */

/** The most channels that are named for one kind of fault. The map marks them all. */
const MAX_NAMED = 32;
const TOO_FEW = "too few hits to judge";

/**
 * @param {string} heading
 * @param {string} text
 * @param {string} className
 */
const entry = (heading, text, className) =>
  html("span", { class: className }, html("b", {}, `${heading}: `), text);

/** @param {string[]} names */
function listNames(names) {
  const more = names.length > MAX_NAMED ? ` and ${names.length - MAX_NAMED} more` : "";
  return names.slice(0, MAX_NAMED).join(", ") + more;
}

/**
 * Says why a detector was not judged.
 * @param {Judgement & { detector: Detector }} judgement
 */
function unjudgedEntry({ detector, silent, seconds }) {
  const silence = `, and none in ${silent} of its ${detector.channels.length} channels`;
  return entry(detector.name, `${TOO_FEW} in ${Math.ceil(seconds)} s${silent ? silence : ""}`, "warn");
}

/**
 * Lists the faults of all the detectors, and returns each faulty channel's fault by its address.
 * @param {Detector[]} detectors
 * @param {HistogramMonitor | undefined} allHits Undefined if the graph has no histogram of every hit.
 * @returns {Map<string, string>}
 */
export function showFaults(detectors, allHits) {
  const channels = detectors.flatMap((detector) => detector.channels);
  const masked = channels.filter((channel) => channel.mask);
  const faults = new Map(masked.map((channel) => [address(channel), "masked"]));
  if (!allHits) {
    setChildren(byId("faults"), ["A hit-histogram after the decoder would name dead and hot channels."]);
    return faults;
  }
  const judgements = detectors.map((detector) => ({ detector, ...judgeDetector(detector, allHits) }));
  const unjudged = judgements.filter(({ hasEnoughHits }) => !hasEnoughHits);
  const isAnyJudged = unjudged.length < judgements.length;
  const deadAndHot = /** @type {const} */ (["dead", "hot"]).map((kind) => {
    const found = judgements.flatMap((judgement) => judgement[kind]);
    for (const channel of found) faults.set(address(channel), kind);
    if (found.length) return entry(kind, listNames(found.map(title)), "bad");
    return isAnyJudged ? entry(kind, "none", "") : entry(kind, TOO_FEW, "warn");
  });
  const mapped = new Set([...channels.map(address), "others"]);
  const unmapped = Object.keys(allHits.spectra).filter((key) => !mapped.has(key));
  const busy = judgements.flatMap((judgement) => judgement.busy);
  const idleness = describeIdleness(allHits);
  setChildren(byId("faults"), [
    allHits.idle_seconds !== null && idleness && html("span", { class: "warn" }, "At the last data:"),
    ...deadAndHot,
    entry("unmapped", listNames(unmapped) || "none", unmapped.length ? "bad" : ""),
    entry("masked", listNames(masked.map(title)) || "none", ""),
    ...unjudged.filter(({ silent }) => isAnyJudged || silent).map(unjudgedEntry),
    busy.length > 0 && entry("high in a patch, as from a beam", listNames(busy.map(title)), ""),
  ]);
  return faults;
}
