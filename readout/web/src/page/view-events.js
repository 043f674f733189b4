// The Events tab of a run's view: the rows of its tables, a page at a time, and the hits of one event.

import { byId, inputById, setChildren, setOptions, tableRow } from "./dom.js";
import { latestRequest } from "./view-requests.js";
import { faultRemark, groupDigits, remark, unsavedRemarks } from "./view-text.js";

/** @import { Query, Summary } from "./view-requests.js" */
/**
 * Some rows of a table. A position is a row's index if `counts_rows`, and otherwise a number of bytes.
 * @typedef {object} TablePage
 * @property {string[]} columns
 * @property {string | null} time_column
 * @property {string[][]} rows
 * @property {number} position
 * @property {number} next The position after these rows.
 * @property {number} end The position after the table's last row.
 * @property {boolean} counts_rows
 */

/** @type {Summary} */
let run;
/**
 * The last page of the chosen table that could be read.
 * @type {TablePage | undefined}
 */
let page;
/** The number of hits that the chosen event's row gives. */
let expectedHits = "";

const chosenFile = () => run.files.find(({ name }) => name === inputById("table-file").value);

/** @param {string} [error] */
function showRemarks(error) {
  const remarks = [...unsavedRemarks(run, "table", "event_hits"), faultRemark(chosenFile())];
  if (!chosenFile()) remarks.push(remark("The run has no tables."));
  setChildren(byId("table-remarks"), [...remarks, error && remark(error, "bad")]);
}

const readHits = latestRequest("hits", (hits, error) => {
  /** @type {string[][]} */
  const rows = hits?.rows ?? [];
  const isShort = rows.length < Number(expectedHits);
  let text = `${rows.length}${isShort ? ` of its ${expectedHits}` : ""} hits, from ${hits?.file}`;
  if (!hits) text = error?.message ?? "The run's tables of hits have none of this event.";
  Object.assign(byId("event-hits-remark"), { className: isShort || !hits ? "warn" : "", textContent: text });
  setChildren(byId("event-hits"), [
    hits && tableRow(hits.columns, "th"),
    ...rows.map((row) => tableRow(row)),
  ]);
});

/**
 * Makes a click or Enter on an event's row show its hits.
 * @param {HTMLElement} row
 * @param {Record<string, string>} cells
 */
function offerHits(row, { event, start_ns, trigger_ns, hits }) {
  const time_ns = start_ns ?? trigger_ns;
  if (!event || !time_ns) return;
  const show = () => {
    byId("table-rows").querySelector("[aria-current]")?.removeAttribute("aria-current");
    row.setAttribute("aria-current", "true");
    expectedHits = hits;
    byId("event-hits-card").hidden = false;
    byId("event-hits-title").textContent = `Event ${event}`;
    byId("event-hits-remark").textContent = "";
    setChildren(byId("event-hits"), []);
    return readHits({ event, time_ns });
  };
  Object.assign(row, { tabIndex: 0, title: "Show this event's hits" });
  row.addEventListener("click", show);
  row.addEventListener("keydown", ({ key }) => key === "Enter" && show());
}

/** @param {TablePage} page */
function describePlace({ rows, position, next, end, counts_rows }) {
  if (!end) return "no rows";
  if (counts_rows) return `rows ${groupDigits(position + 1)} to ${groupDigits(next)} of ${groupDigits(end)}`;
  const total = chosenFile()?.holds?.replace(/\d+/, groupDigits);
  const share = `${Math.floor((100 * position) / end)}% of the way through`;
  return `${rows.length} rows, ${position ? share : "at the start of"} ${total ?? "the file"}`;
}

const requestRows = latestRequest("rows", (/** @type {TablePage | undefined} */ result, error) => {
  showRemarks(error?.message);
  byId("table-scroller").scrollTop = 0;
  byId("rows-place").textContent = result ? describePlace(result) : "";
  // An open run's table may have grown since its last page was read.
  const mayGrow = run.manifest?.state === "open";
  inputById("rows-previous").disabled = !result?.position;
  inputById("rows-next").disabled = !result || (result.next >= result.end && !mayGrow);
  if (!result) {
    setChildren(byId("table-rows"), []);
    return;
  }
  page = result;
  const { columns, rows, position, end, time_column } = result;
  inputById("rows-share").value = String(end ? position / end : 0);
  byId("rows-time-form").hidden = !time_column;
  const hasHits = run.files.some(({ kind }) => kind === "event_hits");
  const elements = rows.map((cells) => {
    const row = tableRow(cells, "td", { class: cells.length === columns.length ? undefined : "bad" });
    if (hasHits) offerHits(row, Object.fromEntries(columns.map((name, index) => [name, cells[index]])));
    return row;
  });
  setChildren(byId("table-rows"), [tableRow(columns, "th"), ...elements]);
});

/** @param {Query} query */
const readRows = (query) => requestRows({ file: inputById("table-file").value, ...query });

function openTable() {
  page = undefined;
  byId("event-hits-card").hidden = true;
  return readRows({});
}

byId("table-file").addEventListener("change", openTable);
byId("rows-first").addEventListener("click", () => readRows({}));
byId("rows-previous").addEventListener("click", () => readRows({ before: page?.position ?? 0 }));
byId("rows-next").addEventListener("click", () => readRows({ from: page?.next ?? 0 }));
byId("rows-last").addEventListener("click", () => readRows({ before: Number.MAX_SAFE_INTEGER }));
byId("rows-share").addEventListener("change", () =>
  readRows({ from: Math.floor(Number(inputById("rows-share").value) * (page?.end ?? 0)) }),
);
byId("rows-time-form").addEventListener("submit", (event) => {
  event.preventDefault();
  const text = inputById("rows-time").value.trim();
  // Spaces are taken only between groups of three digits, as this page writes them.
  const time_ns = /^-?(\d+|\d{1,3}(\s\d{3})+)$/.test(text) && BigInt(text.replace(/\s/g, ""));
  if (time_ns !== false && BigInt.asIntN(64, time_ns) === time_ns) readRows({ time_ns: String(time_ns) });
  else showRemarks(`"${text}" is not a time: give a whole number of ns, as in ${page?.time_column}.`);
});

/** @param {Summary} summary */
export async function showSavedTables(summary) {
  run = summary;
  const select = inputById("table-file");
  const before = select.value;
  const tables = ["table", "event_hits"].flatMap((kind) =>
    summary.files.filter((file) => file.kind === kind),
  );
  setOptions(
    select,
    tables.map(({ name }) => name),
  );
  byId("table-controls").hidden = !tables.length;
  if (!tables.length) {
    showRemarks();
    setChildren(byId("table-rows"), []);
  } else if (select.value !== before || !page?.end) {
    await openTable();
  }
}
