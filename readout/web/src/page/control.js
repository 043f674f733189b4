// Run control, the run's state, and alarms.

import { onClick, post } from "./api.js";
import { byId, control, html, show, whole } from "./dom.js";

/** @import { Alarm, Moment } from "./api.js" */

/** @type {Alarm[]} */
let shown = [];

const refresh = () => dispatchEvent(new Event("refresh"));

/** What has been typed, if anything. @param {string} id @param {RegExp} form @param {string} advice */
function typed(id, form, advice) {
  const text = control(id).value.replace(/\s/g, "");
  if (text && !form.test(text)) throw new Error(advice);
  return text ? Number(text.replace(",", ".")) : null;
}

onClick("start", async () => {
  const { message } = await post("api/run/start", {
    beam_gev: typed("beam-gev", /^\d*[.,]?\d+$/, "the beam's energy is a number, such as 2.5"),
    events: typed("goal", /^\d+(e\d+)?$/i, "the number of events is digits alone, such as 100000"),
    position: control("position").value.trim() || null,
    notes: control("notes").value || null,
  });
  return message;
});
onClick("stop", async () => (await post("api/run/stop")).message);
onClick("save-notes", () => post("page/notes", control("notes").value).then(() => "the notes are saved"));
onClick("all-seen", () => dismiss(shown).then(() => ""));

/** @param {Alarm[]} alarms */
const dismiss = (alarms) => post("page/seen", alarms.map((alarm) => alarm.id)).then(refresh);

/** @param {Alarm[]} alarms */
export function showAlarms(alarms) {
  if (JSON.stringify(alarms) === JSON.stringify(shown)) return;
  shown = alarms;
  byId("alarms").hidden = alarms.length === 0;
  const item = (/** @type {Alarm} */ alarm) =>
    html("li", {},
      html("button", { click: () => dismiss([alarm]).catch((error) => alert(error.message)) }, "Seen"),
      html("time", {}, new Date(1000 * alarm.time).toLocaleString("sv")),
      html("b", { class: alarm.is_grave ? "bad" : "warn" }, alarm.text, alarm.repeats > 1 && ` (${alarm.repeats} times)`));
  show(byId("alarm-list"), alarms.toReversed().map(item));
}

/** @param {Moment | undefined} moment @returns {[mood: string, text: string]} */
function runState(moment) {
  if (!moment) return ["bad", "NO CONTACT with the appliance"];
  const { open_runs: [run], goal } = moment.status;
  if (!run) return ["warn", "No run is open"];
  const clock = [run.seconds / 3600, (run.seconds / 60) % 60, run.seconds % 60];
  const parts = [
    run.run === null ? "Run (not kept)" : `Run ${run.run}`,
    clock.map((part) => String(Math.floor(part)).padStart(2, "0")).join(":"),
    ...(goal ? [`${whole(goal.reached)} of ${whole(goal.events)} events`] : []),
  ];
  const isStarved = moment.rate((status) => status.frames.complete + status.frames.partial) === 0;
  return isStarved && moment.status.frames.expected > 0 ? ["bad", [...parts, "NO DATA"].join(" · ")] : ["good", parts.join(" · ")];
}

/** @param {Moment | undefined} moment */
export function showRun(moment) {
  const [mood, textContent] = runState(moment);
  Object.assign(byId("run-state"), { className: `pill ${mood}`, textContent });
  document.title = `${shown.length ? `(${shown.length}) ` : ""}readout: ${textContent}`;
}
