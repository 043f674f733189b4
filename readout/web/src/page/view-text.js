// The numbers, times and remarks that several tabs of a run's view show.

import { address, label } from "./channel-names.js";
import { html } from "./dom.js";

/** @import { Channel } from "./api.js" */
/** @import { RunFile, Summary } from "./view-requests.js" */

/**
 * Separates an integer's thousands with narrow spaces, and keeps every digit. Leaves other values as they are.
 * @param {unknown} value
 */
export function groupDigits(value) {
  const text = String(value ?? "–");
  return /^-?\d{1,40}$/.test(text) ? text.replace(/\B(?=(\d{3})+$)/g, "\u202f") : text;
}

/**
 * Shows a moment in the browser's time zone, with UTC as its tooltip.
 * @param {string | number | null | undefined} utc
 */
export function localTime(utc) {
  const date = new Date(utc ?? NaN);
  if (Number.isNaN(date.getTime())) return html("span", {}, String(utc ?? "–"));
  return html("time", { title: date.toISOString() }, date.toLocaleString("sv"));
}

/**
 * Formats the time from one moment to another, as in "2 h 05 min".
 * @param {string} from
 * @param {string} to
 */
export function timeBetween(from, to) {
  const seconds = (Date.parse(to) - Date.parse(from)) / 1000;
  if (!(seconds >= 0)) return "–";
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  const [unit, names] = seconds < 3600 ? [1, ["min", "s"]] : [60, ["h", "min"]];
  const count = Math.floor(seconds / unit);
  return `${Math.floor(count / 60)} ${names[0]} ${String(count % 60).padStart(2, "0")} ${names[1]}`;
}

/**
 * @param {string} text
 * @param {"" | "warn" | "bad"} severity
 */
export const remark = (text, severity = "") => html("p", { class: severity }, text);

/** @param {RunFile | undefined} file */
export const faultRemark = (file) => (file?.fault ? remark(`${file.name}: ${file.fault}`, "bad") : null);

/**
 * Says how to make again what a run lacks.
 * @param {Summary} summary
 */
export function replayAdvice({ directory, files, manifest }) {
  if (manifest?.replay_of) return `\`readout replay ${manifest.replay_of}\` makes it again.`;
  if (files.some(({ name, bytes }) => name.endsWith(".evio") && bytes)) {
    return `\`readout replay ${directory}\` makes it from the recorded data.`;
  }
  return "The run has no recorded data from which `readout replay` could make it.";
}

/**
 * Returns remarks on the actors that should have a file of one of these kinds, and have none.
 * @param {Summary} summary
 * @param {RunFile["kind"][]} kinds
 */
export function unsavedRemarks(summary, ...kinds) {
  const unsaved = summary.unsaved.filter(({ kind }) => kinds.includes(kind));
  const elsewhere = unsaved
    .filter(({ path }) => path)
    .map(({ actor, path }) => remark(`${actor} is written to ${path}, which is not part of the run.`));
  const names = unsaved
    .filter(({ path }) => !path)
    .map(({ actor, saved_parts }) => (saved_parts ? `${actor} since its last change` : actor))
    .join(", ");
  if (!names) return elsewhere;
  if (summary.manifest?.state === "open") {
    return [...elsewhere, remark(`Not saved yet, since the run is open: ${names}.`)];
  }
  return [...elsewhere, remark(`Never saved: ${names}. ${replayAdvice(summary)}`, "warn")];
}

/**
 * Returns a function that adds to a channel's address its name in the run's channel map.
 * @param {Summary} summary
 * @returns {(channel: string) => string}
 */
export function channelNamer({ manifest }) {
  /** @type {Channel[]} */
  const channels = Object.values(manifest?.settings.actors ?? {}).flatMap((actor) =>
    actor?.engine === "channel-map" ? (actor.channels ?? []) : [],
  );
  const names = new Map(channels.map((channel) => [address(channel), label(channel)]));
  return (channel) =>
    (names.get(channel) ?? channel) === channel ? channel : `${names.get(channel)} · ${channel}`;
}
