// The Lines tab of a run's view: the totals of its trigger lines, and the spectral lines that it has saved.

import { byId, html, setChildren, setOptions, tableRow } from "./dom.js";
import { formatQuantity } from "./format.js";
import { fetchFromRun, viewPath } from "./view-requests.js";
import { channelNamer, faultRemark, groupDigits, remark, replayAdvice, unsavedRemarks } from "./view-text.js";

/** @import { RunFile, Summary } from "./view-requests.js" */

/** A larger file of spectral lines can only be downloaded. */
const MAX_FILE_BYTES = 32 << 20;
const MAX_SHOWN_ROWS = 5000;
/** The groups that stand for all channels together: the tracked lines, and those that the survey found. */
const WHOLE_GROUPS = ["all", "survey"];

let shownFiles = "";

/** @param {Summary} summary */
function triggerLines({ manifest, data_seconds }) {
  const actors = Object.entries(manifest?.totals?.actors ?? {});
  const rows = actors.flatMap(([actor, totals]) =>
    Object.entries(totals?.lines ?? {}).map(([line, { fired, accidental, kept }]) => {
      const counts = [fired, accidental, kept];
      const rates = counts.map((count) => formatQuantity(count / (data_seconds ?? NaN), "Hz"));
      return tableRow([`${actor}:${line}`, ...counts.map(groupDigits), ...rates]);
    }),
  );
  if (rows.length) {
    const counters = ["fired", "by chance", "kept"];
    const headings = ["line", ...counters, ...counters.map((name) => `${name}, mean rate`)];
    return html("table", { class: "rows" }, tableRow(headings, "th"), ...rows);
  }
  const hasTrigger = Object.values(manifest?.settings.actors ?? {}).some(
    (actor) => actor?.engine === "trigger",
  );
  if (manifest && !hasTrigger) return remark("The run has no trigger.");
  if (manifest?.state === "open") return remark("Their totals are saved when the run closes.");
  return remark("No totals were saved. The Events tab has the triggers that were recorded, if any.", "warn");
}

/**
 * Returns a table of a file's rows, and a select that chooses between all channels together and one line in
 * each group of channels. The columns are the file's own, which docs/lines.md describes.
 * @param {string} text
 * @param {Summary} summary
 */
function lineTable(text, summary) {
  const [columns, ...rows] = text
    .trimEnd()
    .split("\n")
    .map((line) => line.split(","));
  if (columns[0] !== "group") throw new Error("its heading is damaged");
  const nameChannel = channelNamer(summary);
  const table = html("table", { class: "rows" });
  const select = html("select", { "aria-label": "Lines to list" });
  const frequencies = new Set(rows.filter(([group]) => !WHOLE_GROUPS.includes(group)).map(([, hz]) => hz));
  setOptions(select, ["", ...frequencies], (hz) =>
    hz ? `${hz} Hz in each group` : "each line, in all channels",
  );
  const draw = () => {
    const chosen = rows.filter(([group, hz]) =>
      select.value ? hz === select.value : WHOLE_GROUPS.includes(group),
    );
    const shown = chosen.slice(0, MAX_SHOWN_ROWS).map(([group, ...cells]) => [nameChannel(group), ...cells]);
    if (shown.length < chosen.length) shown.push(["Download gives the rest"]);
    setChildren(table, [tableRow(columns, "th"), ...shown.map((cells) => tableRow(cells))]);
  };
  select.addEventListener("change", draw);
  select.hidden = !frequencies.size;
  draw();
  return { select, table: rows.length ? table : remark("No line was tracked or found.") };
}

/**
 * @param {RunFile} file
 * @param {Summary} summary
 */
async function spectralLines(file, summary) {
  const query = { file: file.name };
  const download = html("a", { href: viewPath("download", query), download: file.name }, "Download");
  const heading = html("div", { class: "bar" }, html("h3", {}, file.name), file.bytes !== null && download);
  const section = html("div", { "data-file": file.name }, heading, faultRemark(file));
  if (Number(file.bytes) > MAX_FILE_BYTES) {
    section.append(remark("The file is too large to show.", "warn"));
    return section;
  }
  try {
    const { select, table } = lineTable(await (await fetchFromRun("download", query)).text(), summary);
    download.before(select);
    section.append(html("div", {}, table));
  } catch (error) {
    section.append(remark(`${/** @type {Error} */ (error).message}. ${replayAdvice(summary)}`, "bad"));
  }
  return section;
}

/** @param {Summary} summary */
export async function showSavedLines(summary) {
  setChildren(byId("saved-trigger-lines"), [triggerLines(summary)]);
  const files = summary.files.filter(({ kind }) => kind === "lines");
  const remarks = unsavedRemarks(summary, "lines");
  const toShow = JSON.stringify([files, remarks.map(({ textContent }) => textContent)]);
  if (toShow === shownFiles) return;
  shownFiles = toShow;
  if (!files.length && !remarks.length) remarks.push(remark("The run has no spectrum of the rate."));
  const sections = [];
  for (const file of files) sections.push(await spectralLines(file, summary));
  if (toShow === shownFiles) setChildren(byId("saved-lines"), [...remarks, ...sections]);
}
