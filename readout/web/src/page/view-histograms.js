// The Histograms tab of a run's view: a card for each histogram's file.

import { byId, html, inputById, setChildren, setOptions } from "./dom.js";
import { formatInteger } from "./format.js";
import { plotHistogram } from "./histogram-plots.js";
import { peakStatistics, statistic } from "./statistics.js";
import { latestRequest, viewPath } from "./view-requests.js";
import { channelNamer, faultRemark, remark, replayAdvice, unsavedRemarks } from "./view-text.js";

/** @import { Histogram } from "./histogram-plots.js" */
/** @import { RunFile, Summary } from "./view-requests.js" */
/**
 * One spectrum of a file, with the name and the total count of each spectrum in that file.
 * @typedef {Histogram & { spectra: [string, number][], spectrum: string | null }} SavedHistogram
 */

/** @type {{ element: HTMLElement, read: () => Promise<void>, draw: () => unknown }[]} */
let cards = [];
let shownFiles = "";

const drawAll = () => cards.forEach(({ draw }) => draw());
byId("saved-log").addEventListener("change", drawAll);
addEventListener("resize", drawAll);

/** @param {SavedHistogram} histogram */
function statistics({ entries, outside, fit, is_weighted }) {
  /** @type {(sum: number) => string} */
  const format = (sum) => (is_weighted ? String(Number(sum.toPrecision(6))) : formatInteger(sum));
  return [
    ...peakStatistics(fit),
    statistic(is_weighted ? "sum of weights" : "entries", format(entries)),
    outside !== 0 && statistic("off scale", format(outside)),
  ];
}

/**
 * @param {RunFile} file
 * @param {Summary} summary
 */
function card(file, summary) {
  const plotId = `plot-of-${file.name}`;
  const plot = html("div", { id: plotId, class: "plot grow" });
  const numbers = html("div", { class: "bar" });
  const select = html("select", { "aria-label": `Spectrum of ${file.name}`, hidden: true });
  const nameChannel = channelNamer(summary);
  /** @type {SavedHistogram | undefined} */
  let shown;
  const draw = () =>
    shown && plot.clientWidth > 0 && plotHistogram(plotId, shown, undefined, inputById("saved-log").checked);
  const request = latestRequest("histogram", (/** @type {SavedHistogram | undefined} */ histogram, error) => {
    shown = histogram;
    plot.hidden = !histogram;
    if (!histogram) {
      setChildren(numbers, [remark(`${error?.message}. ${replayAdvice(summary)}`, "bad")]);
      return undefined;
    }
    const totals = new Map(histogram.spectra);
    setOptions(
      select,
      [...totals.keys()],
      (name) => `${nameChannel(name)} (${formatInteger(totals.get(name))})`,
    );
    select.hidden = totals.size < 2;
    setChildren(numbers, [...statistics(histogram), faultRemark(file)]);
    return draw();
  });
  const read = () => request({ file: file.name, ...(select.value ? { spectrum: select.value } : {}) });
  select.addEventListener("change", read);
  const href = viewPath("download", { file: file.name });
  const heading = html(
    "div",
    { class: "bar" },
    html("h2", { class: "grow" }, file.name.replace(/\.csv$/, "").replace(".", ", part ")),
    select,
    file.bytes !== null && html("a", { href, download: file.name }, "Download"),
  );
  return {
    element: html("section", { class: "card", "data-file": file.name }, heading, numbers, plot),
    read,
    draw,
  };
}

/** @param {Summary} summary */
export async function showSavedHistograms(summary) {
  const files = summary.files.filter(({ kind }) => kind === "histogram");
  const remarks = unsavedRemarks(summary, "histogram");
  if (!files.length && !remarks.length) remarks.push(remark("The run has no histograms."));
  setChildren(byId("unsaved-histograms"), remarks);
  if (JSON.stringify(files) === shownFiles) {
    drawAll();
    return;
  }
  shownFiles = JSON.stringify(files);
  cards = files.map((file) => card(file, summary));
  setChildren(
    byId("saved-histograms"),
    cards.map(({ element }) => element),
  );
  for (const { read } of cards) await read();
}
