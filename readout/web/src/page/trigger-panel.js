// The Shift tab's table of trigger lines.

import { actorsWithEngine } from "./api.js";
import { byId, setChildren, tableRow } from "./dom.js";
import { formatInteger, formatQuantity } from "./format.js";

/** @import { Status, Update } from "./api.js" */

/** @param {Update} update */
export function showTriggerLines({ status, running, rate }) {
  const triggers = actorsWithEngine(status, "trigger");
  const rows = triggers.flatMap((actor) => {
    /** @type {{ name: string }[]} */
    const lines = running.graph.actors[actor]?.lines ?? [];
    return lines.map(({ name }) => {
      /** @type {(counter: string) => (sample: Status) => number | undefined} */
      const count = (counter) => (sample) => sample.actors[actor]?.lines?.[name]?.[counter];
      const rates = ["fired", "accidental", "kept"].map((counter) =>
        formatQuantity(rate(count(counter)), "Hz"),
      );
      return tableRow([
        triggers.length > 1 ? `${actor}:${name}` : name,
        ...rates,
        formatInteger(count("kept")(status)),
      ]);
    });
  });
  const heading = tableRow(["line", "fired", "by chance", "kept", "since start"], "th");
  setChildren(byId("trigger-lines"), rows.length ? [heading, ...rows] : []);
}
