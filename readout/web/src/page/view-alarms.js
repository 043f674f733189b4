// The Alarms tab of a run's view: each alarm in its journal, with its beginning, its end and when it was seen.

import { byId, html, setChildren, tableRow } from "./dom.js";
import { latestRequest } from "./view-requests.js";
import { localTime, remark, timeBetween } from "./view-text.js";

/** @import { Summary } from "./view-requests.js" */
/**
 * @typedef {object} PastAlarm
 * @property {string} id
 * @property {string} level
 * @property {string} text
 * @property {string | null} raised
 * @property {string | null} ended
 * @property {string | null} seen
 */

let isOpen = false;

/** @param {PastAlarm} alarm */
function alarmRow({ id, level, text, raised, ended, seen }) {
  const notYet = () => html("span", { class: "warn" }, isOpen ? "not yet" : "not in this run");
  return tableRow([
    html("b", { class: level === "warning" ? "warn" : "bad" }, level),
    id,
    raised ? localTime(raised) : "before this run",
    ended ? localTime(ended) : notYet(),
    raised && ended ? timeBetween(raised, ended) : "–",
    seen ? localTime(seen) : notYet(),
    text,
  ]);
}

const request = latestRequest("alarms", (result, error) => {
  /** @type {{ alarms?: PastAlarm[], unread?: string[] }} */
  const { alarms = [], unread = [] } = result ?? {};
  setChildren(byId("alarm-remarks"), [
    ...unread.map((text) => remark(text, "warn")),
    error ? remark(error.message, "bad") : !alarms.length && remark("The run's journal has no alarms."),
  ]);
  const headings = tableRow(["level", "alarm", "began", "ended", "lasted", "seen", ""], "th");
  setChildren(byId("run-alarms"), [alarms.length > 0 && headings, ...alarms.map(alarmRow)]);
});

/** @param {Summary} summary */
export function showAlarmHistory({ manifest }) {
  isOpen = manifest?.state === "open";
  return request();
}
