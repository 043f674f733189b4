// The list of unseen warnings and alarms at the top of the page.

import { onClick, post, refresh } from "./api.js";
import { byId, html, setChildren } from "./dom.js";

/** @import { Alarm } from "./api.js" */

/** @type {Alarm[]} */
let shownAlarms = [];

export const shownAlarmCount = () => shownAlarms.length;

/** @param {Alarm[]} alarms */
async function markSeen(alarms) {
  const ids = alarms.map((alarm) => alarm.id);
  await post("page/seen", ids);
  refresh();
}

onClick("all-seen", () => markSeen(shownAlarms).then(() => ""));

/** @param {Alarm} alarm */
function listItem(alarm) {
  const click = () => markSeen([alarm]).catch((error) => alert(error.message));
  const repeats = alarm.repeats > 1 && ` (${alarm.repeats} times)`;
  return html(
    "li",
    {},
    html("button", { click }, "Seen"),
    html("time", {}, new Date(1000 * alarm.time).toLocaleString("sv")),
    html("b", { class: alarm.is_grave ? "bad" : "warn" }, alarm.text, repeats),
  );
}

/** @param {Alarm[]} alarms */
export function showAlarms(alarms) {
  if (JSON.stringify(alarms) === JSON.stringify(shownAlarms)) return;
  shownAlarms = alarms;
  byId("alarms").hidden = alarms.length === 0;
  setChildren(byId("alarm-list"), alarms.toReversed().map(listItem));
}
