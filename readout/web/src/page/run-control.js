// The buttons that start and stop a run, and the run's state in the page's header.

import { shownAlarmCount } from "./alarms.js";
import { onClick, post } from "./api.js";
import { byId, inputById } from "./dom.js";
import { formatInteger } from "./format.js";

/** @import { Update } from "./api.js" */

/**
 * Returns the number in an input field, or null if the field is empty.
 * @param {string} id
 * @param {RegExp} pattern What the field must match, once spaces are removed.
 * @param {string} errorMessage Thrown if the field does not match.
 */
function readNumber(id, pattern, errorMessage) {
  const text = inputById(id).value.replace(/\s/g, "");
  if (text && !pattern.test(text)) throw new Error(errorMessage);
  return text ? Number(text.replace(",", ".")) : null;
}

onClick("start", async () => {
  const { message } = await post("api/run/start", {
    beam_gev: readNumber("beam-gev", /^\d*[.,]?\d+$/, "the beam's energy must be a number, such as 2.5"),
    events: readNumber("goal", /^\d+(e\d+)?$/i, "the number of events must be digits alone, such as 100000"),
    position: inputById("position").value.trim() || null,
    notes: inputById("notes").value || null,
  });
  return message;
});
onClick("stop", async () => (await post("api/run/stop")).message);
onClick("save-notes", () => post("page/notes", inputById("notes").value).then(() => "the notes are saved"));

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
