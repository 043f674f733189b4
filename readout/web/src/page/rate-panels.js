// The Shift tab's table of links, its table of rates and totals, and the disk's free space.

import { byId, html, setChildren, tableRow } from "./dom.js";
import { formatInteger, formatQuantity } from "./format.js";

/** @import { Link, Reading, Update } from "./api.js" */

/**
 * Formats a fraction as a percentage, rounded down so that any loss shows as less than 100%.
 * @param {number | null} share
 */
function formatPercent(share) {
  return share === null ? "–" : `${(Math.floor(1e4 * share + 1e-6) / 100).toFixed(2)} %`;
}

/**
 * @param {Link} link
 * @param {boolean} isInRun
 */
function linkState({ state, share }, isInRun) {
  if (state === "silent") return html("b", { class: isInRun ? "bad" : "" }, "silent");
  if (state === "losing")
    return html("b", { class: "warn" }, `losing ${(100 - 100 * (share ?? 0)).toFixed(1)} %`);
  if (state === "not_in_run") return html("b", { class: "warn" }, "sending, not in a run");
  return html("b", { class: "good" }, "good");
}

/** @param {Update} update */
function showLinks({ links, status }) {
  const hasManySources = links.some(({ source }) => source !== links[0].source);
  const rows = links.map((link) =>
    tableRow([
      `${hasManySources ? `${link.source}: ` : ""}ROC ${link.link.replace("-", ", mask ")}`,
      linkState(link, status.open_runs.length > 0),
      link.state === "not_in_run" ? "–" : formatQuantity(link.words_hz ?? NaN, "Hz"),
      formatInteger(link.missing_frames),
    ]),
  );
  setChildren(byId("links"), [
    tableRow(
      [links.length > 1 ? `${links.length} links, worst first` : "link", "state", "hits", "missing"],
      "th",
    ),
    ...rows,
    !rows.length && tableRow(["none has sent yet"]),
  ]);
}

/** @param {Reading} reading */
function readingRow({ kind, label, rate, total }) {
  let className = "";
  if (kind === "events") className = "major";
  else if (kind === "loss" && total > 0) className = rate ? "bad" : "warn";
  return tableRow([label, formatQuantity(rate ?? NaN, "Hz"), formatInteger(total)], "td", {
    class: className,
  });
}

/** @param {Update} update */
function showTotals({ status, readings }) {
  const { recent, total } = status.live_time;
  const rest = readings.filter(({ kind }) => kind === "flow" || kind === "loss");
  const isLosing = (/** @type {Reading} */ { kind, rate }) => kind === "loss" && Boolean(rate);
  setChildren(byId("totals"), [
    tableRow(["", "now", "since start-up"], "th"),
    ...readings.filter(({ kind }) => kind === "events").map(readingRow),
    tableRow(["live time", formatPercent(recent), formatPercent(total)], "td", {
      class: (recent ?? 1) < 0.999 ? "major bad" : "major",
    }),
    ...[...rest.filter(isLosing), ...rest.filter((reading) => !isLosing(reading))].map(readingRow),
  ]);
}

/** @param {Update} update */
export function showRates(update) {
  showLinks(update);
  showTotals(update);
  byId("disk").textContent = update.disk && `disk: ${update.disk}`;
}
