// The badge in the page's header, and the window's title.

import { shownAlarmCount } from "./alarms.js";
import { byId } from "./dom.js";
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

/**
 * @param {Update | undefined} update
 * @returns {{ severity: "good" | "warn" | "bad", text: string }}
 */
function runState(update) {
  if (!update) return { severity: "bad", text: "NO CONTACT with the appliance" };
  const { open_runs, goal, frames } = update.status;
  const run = open_runs[0];
  if (!run) return { severity: "warn", text: "No run is open" };
  const parts = [run.run === null ? "Run (not kept)" : `Run ${run.run}`, formatDuration(run.seconds)];
  if (goal) parts.push(`${formatInteger(goal.reached)} of ${formatInteger(goal.events)} events`);
  const frameRate = update.rate((status) => status.frames.complete + status.frames.partial);
  const hasDataStopped = frameRate === 0 && frames.expected > 0;
  if (hasDataStopped) parts.push("NO DATA");
  return { severity: hasDataStopped ? "bad" : "good", text: parts.join(" · ") };
}

/**
 * Shows the run's state in the header and in the window's title.
 * @param {Update | undefined} update Undefined if the appliance did not respond.
 */
export function showRunState(update) {
  const { severity, text } = runState(update);
  Object.assign(byId("run-state"), { className: `pill ${severity}`, textContent: text });
  const alarmCount = shownAlarmCount();
  document.title = `${alarmCount ? `(${alarmCount}) ` : ""}readout: ${text}`;
}
