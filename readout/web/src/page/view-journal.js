// The Journal tab of a run's view: the journal's entries, a page at a time.

import { byId, html, inputById, setChildren, setOptions, tableRow } from "./dom.js";
import { latestRequest } from "./view-requests.js";
import { groupDigits, localTime, remark } from "./view-text.js";

/**
 * @typedef {object} JournalPage
 * @property {Record<string, string>[]} entries
 * @property {number} count The number of entries of the chosen kind.
 * @property {number} page_entries The most entries on one page.
 * @property {Record<string, number>} kinds The number of entries of each kind.
 * @property {string[]} unread A sentence for each part of the journal that could not be read.
 */

/** The kinds of entry that tell of lost data or a failure. */
const FAULTS = [
  "link",
  "missed",
  "removed",
  "torn",
  "recording_stopped",
  "table_stopped",
  "cut_short",
  "failed",
];

let from = 0;
/** @type {JournalPage | undefined} */
let page;

/**
 * @param {Record<string, string>} entry
 * @param {number} index
 */
function entryRow({ entry, utc, time_ns, text, why, ...rest }, index) {
  const details = Object.entries(rest).flatMap(([key, value]) => [
    html("small", {}, `${key} `),
    `${value}   `,
  ]);
  const sentence = text ?? why;
  return tableRow([
    groupDigits(from + index + 1),
    html("span", { class: FAULTS.includes(entry) ? "warn" : "" }, entry),
    utc && localTime(utc),
    (time_ns ?? rest.from_ns) && groupDigits(time_ns ?? rest.from_ns),
    html("div", {}, sentence && html("p", {}, sentence), ...details),
  ]);
}

const request = latestRequest("journal", (/** @type {JournalPage | undefined} */ result, error) => {
  page = result;
  const { entries = [], count = 0, kinds = {}, unread = [] } = result ?? {};
  const remarks = unread.map((text) => remark(text, "warn"));
  setChildren(byId("journal-remarks"), [...remarks, error && remark(error.message, "bad")]);
  setOptions(byId("journal-kind"), ["", ...Object.keys(kinds)], (kind) => kind || "all entries");
  inputById("journal-previous").disabled = from === 0;
  inputById("journal-next").disabled = from + entries.length >= count;
  const [first, last, total] = [from + 1, from + entries.length, count].map(groupDigits);
  byId("journal-place").textContent = entries.length ? `entries ${first} to ${last} of ${total}` : "";
  const headings = tableRow(["", "entry", "time", "crate's clock (ns)", ""], "th");
  setChildren(byId("journal-entries"), [result && headings, ...entries.map(entryRow)]);
});

/** @param {number} start */
function readFrom(start) {
  from = Math.max(0, start);
  const kind = inputById("journal-kind").value;
  return request({ from, ...(kind ? { kind } : {}) });
}

byId("journal-kind").addEventListener("change", () => readFrom(0));
byId("journal-first").addEventListener("click", () => readFrom(0));
byId("journal-previous").addEventListener("click", () => page && readFrom(from - page.page_entries));
byId("journal-next").addEventListener("click", () => {
  if (page && from + page.page_entries < page.count) readFrom(from + page.page_entries);
});
byId("journal-last").addEventListener("click", () => page && readFrom(page.count - page.page_entries));

export const showJournal = () => readFrom(from);
