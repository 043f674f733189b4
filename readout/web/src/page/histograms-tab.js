// The Histograms tab: a card for each histogram of columns or expressions.

import { get, monitorPath, post, refresh } from "./api.js";
import { byId, download, html, inputById, setChildren } from "./dom.js";
import { formatInteger } from "./format.js";
import { plotHistogram } from "./histogram-plots.js";
import { fetchReference, listReferenceRuns } from "./reference-run.js";
import { peakStatistics, statistic } from "./statistics.js";

/** @import { Graph, Update } from "./api.js" */
/** @import { Histogram } from "./histogram-plots.js" */
/** @import { Reference } from "./reference-run.js" */

let shownActors = "";

byId("histograms-log").addEventListener("change", refresh);

/**
 * Returns the names of the histograms that have an `x`.
 * @param {Graph} graph
 */
export const expressionHistograms = ({ actors }) =>
  Object.keys(actors).filter(
    (name) => ["histogram", "hit-histogram"].includes(actors[name].engine) && actors[name].x !== undefined,
  );

/** @param {string} actor */
function card(actor) {
  /** @type {(error: Error) => void} */
  const showError = ({ message }) => {
    Object.assign(byId("message"), { className: "bad", textContent: message });
  };
  const reset = () => post("page/clear", actor).then(refresh, showError);
  const save = () =>
    get(`${monitorPath(actor)}?table=true`).then((text) => download(`${actor}.csv`, text), showError);
  const title = "The page then shows only new data. The run's own file keeps all of it";
  return html(
    "section",
    { class: "card", "data-actor": actor },
    html(
      "div",
      { class: "bar" },
      html("h2", { class: "grow" }, actor),
      html("button", { click: reset, title }, "Reset"),
      html("button", { click: save }, "Download"),
    ),
    html("p", { id: `statistics-of-${actor}`, class: "bar" }),
    html("div", { id: `plot-of-${actor}`, class: "plot grow" }),
  );
}

/** @param {string} actor */
async function showCard(actor) {
  /** @type {[Histogram, Reference | undefined]} */
  const [histogram, reference] = await Promise.all([get(monitorPath(actor)), fetchReference(actor)]);
  const { entries, missing, outside, fit } = histogram;
  setChildren(byId(`statistics-of-${actor}`), [
    ...peakStatistics(fit),
    statistic("entries", formatInteger(entries)),
    Math.abs(outside) >= 0.5 && statistic("off scale", formatInteger(outside)),
    missing > 0 && statistic("with no value", formatInteger(missing)),
    reference &&
      html("span", { class: reference.error ? "warn" : "reference" }, reference.error ?? reference.name),
  ]);
  await plotHistogram(`plot-of-${actor}`, histogram, reference, inputById("histograms-log").checked);
}

/** @param {Update} update */
export async function showHistograms({ running }) {
  const actors = expressionHistograms(running.graph);
  if (actors.join() !== shownActors) {
    shownActors = actors.join();
    setChildren(byId("histogram-cards"), actors.map(card));
  }
  await listReferenceRuns();
  // The appliance serves only a few requests of one kind at a time.
  for (const actor of actors) await showCard(actor).catch(console.warn);
}
