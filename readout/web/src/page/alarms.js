// The alarms that are active or unseen, at the top of the page, and all alarms, in the History tab.

import { get, onClick, post, refresh, showMessage } from "./api.js";
import { byId, html, setChildren } from "./dom.js";

/** @import { Alarm } from "./api.js" */

/** @type {Alarm[]} */
let shownAlarms = [];

/** @param {Alarm} alarm */
export const severityOf = (alarm) => (alarm.level === "alarm" ? "bad" : "warn");

/** @param {Alarm[]} alarms */
async function markSeen(alarms) {
  await post("page/seen", alarms);
  refresh();
  return "";
}

onClick("all-seen", () => markSeen(shownAlarms));

/**
 * Formats a time as local time, with its date unless that is today's.
 * @param {string} utc
 */
function formatTime(utc) {
  const today = new Date().toLocaleDateString("sv");
  return new Date(utc).toLocaleString("sv").replace(`${today} `, "");
}

/** @param {Alarm} alarm */
function description(alarm) {
  const { since, ended, count, text } = alarm;
  let when = `since ${formatTime(since)}`;
  if (ended === since) when = `at ${formatTime(since)}`;
  else if (ended) when = `${formatTime(since)}, ended ${formatTime(ended)}`;
  return [
    html("small", { class: "when" }, when, count > 1 && ` (${count} times)`),
    html("b", { class: `text ${severityOf(alarm)}` }, text),
  ];
}

/**
 * @param {Alarm} alarm
 * @param {Element[]} children
 */
const listItem = (alarm, children) =>
  html("li", { class: alarm.active ? "active" : "ended", "data-id": alarm.id }, ...children);

/** @param {Alarm[]} alarms Those that are active or unseen, the most urgent first. */
export function showAlarms(alarms) {
  /** @type {(list: Alarm[]) => string} */
  const rowsOf = (list) => JSON.stringify(list.map(({ id, active, seen }) => [id, active, seen]));
  const list = byId("alarm-list");
  // The buttons are replaced only when they must be, so that a click on one is not lost.
  if (rowsOf(alarms) !== rowsOf(shownAlarms)) {
    const items = alarms.map((alarm, index) => {
      const click = () => showMessage(markSeen([shownAlarms[index]]));
      return listItem(alarm, [alarm.seen ? html("small", {}, "seen") : html("button", { click }, "Seen")]);
    });
    setChildren(list, items);
  }
  shownAlarms = alarms;
  alarms.forEach((alarm, index) => {
    const [first, ...old] = list.children[index].children;
    const wanted = description(alarm);
    if (wanted.every((element, part) => element.isEqualNode(old[part]))) return;
    old.forEach((element) => element.remove());
    first.after(...wanted);
  });
  byId("alarms").hidden = alarms.length === 0;
  byId("alarms").dataset.severity = alarms[0]?.active ? severityOf(alarms[0]) : "warn";
  byId("all-seen").hidden = alarms.every((alarm) => alarm.seen);
}

export async function showPastAlarms() {
  /** @type {Alarm[]} */
  const alarms = await get("api/alarms");
  alarms.sort((a, b) => Date.parse(b.since) - Date.parse(a.since));
  const items = alarms.map((alarm) => listItem(alarm, description(alarm)));
  setChildren(byId("past-alarms"), items.length ? items : [html("li", {}, "none so far")]);
}
