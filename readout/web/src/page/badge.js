// The badge in the page's header, the window's title and the sound, which all follow the worst alarm.

import { sound } from "./alarm-sound.js";
import { severityOf } from "./alarms.js";
import { byId } from "./dom.js";
import { hasFinished } from "./final-answers.js";
import { formatInteger } from "./format.js";

/** @import { Update } from "./api.js" */

/**
 * Formats a duration as HH:MM:SS.
 * @param {number} seconds
 */
function formatDuration(seconds) {
  const parts = [seconds / 3600, (seconds / 60) % 60, seconds % 60];
  return parts.map((part) => String(Math.floor(part)).padStart(2, "0")).join(":");
}

/** @param {Update} update */
function describeRun({ status: { open_runs, goal }, links }) {
  if (hasFinished()) return "Finished";
  const run = open_runs[0];
  if (!run) {
    return links.some(({ state }) => state === "not_in_run") ? "Sending, not in a run" : "No run is open";
  }
  const parts = [run.run === null ? "Run (not kept)" : `Run ${run.run}`, formatDuration(run.seconds)];
  if (goal) parts.push(`${formatInteger(goal.reached)} of ${formatInteger(goal.events)} events`);
  return parts.join(" · ");
}

/**
 * Returns the badge's colour and text. It is green only if a run is open and no alarm is active or unseen.
 * @param {Update | undefined} update
 * @returns {{ severity: "good" | "warn" | "bad", text: string }}
 */
function badge(update) {
  if (!update) return { severity: "bad", text: "NO CONTACT with the appliance" };
  const run = describeRun(update);
  const worst = update.status.alarms[0];
  if (!worst) return { severity: update.status.open_runs.length ? "good" : "warn", text: run };
  if (!worst.active) return { severity: "warn", text: `${run} · unseen ${worst.level}` };
  return { severity: severityOf(worst), text: `${run} · ${worst.level.toUpperCase()}` };
}

/** @param {Update | undefined} update Undefined if the appliance did not respond. */
export function showRunState(update) {
  const { severity, text } = badge(update);
  Object.assign(byId("run-state"), { className: `pill ${severity}`, textContent: text });
  const alarms = update?.status.alarms ?? [];
  const unseen = alarms.filter((alarm) => !alarm.seen).map(severityOf);
  const worst = alarms[0]?.active ? `${alarms[0].level.toUpperCase()}: ${alarms[0].text}` : text;
  document.title = `${unseen.length ? `(${unseen.length}) ` : ""}${worst} · readout`;
  sound(!update || unseen.includes("bad") ? "bad" : unseen[0]);
}
