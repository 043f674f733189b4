// The Shift tab's card for one recent event.

import { address } from "./channel-names.js";
import { drawDetector } from "./detector-map.js";
import { byId, inputById, setChildren, tableRow } from "./dom.js";
import { formatInteger } from "./format.js";

/** @import { Detector } from "./detector-layout.js" */
/** @import { Viewport } from "./detector-map.js" */
/** @import { SampleEvent } from "./histogram-monitor.js" */

/**
 * The shown event's charge in each channel, by address.
 * @type {Map<string, number>}
 */
const charges = new Map();

/**
 * Takes a new event and lists its quantities, unless the user holds the one that is shown.
 * @param {SampleEvent | null} event
 * @param {Detector[]} detectors
 */
export function showEvent(event, detectors) {
  if (inputById("hold").checked) return;
  charges.clear();
  if (!event) {
    setChildren(byId("event-about"), [tableRow(["none in this histogram"])]);
    return;
  }
  for (const hit of event.hits) charges.set(hit.address, hit.charge + (charges.get(hit.address) ?? 0));
  const { state, lines, energy_gev, charge, x, y, hits, start_ns, end_ns } = event.about;
  const struck = detectors.filter(({ channels }) =>
    channels.some((channel) => charges.has(address(channel))),
  );
  setChildren(byId("event-about"), [
    lines.length > 0 && tableRow(["lines", lines.join(", ")]),
    state !== "none" && tableRow(["class", state]),
    energy_gev !== null && tableRow(["energy", `${energy_gev.toFixed(3)} GeV`]),
    tableRow(["charge", `${formatInteger(charge)} counts`]),
    x !== null && tableRow(["x, y", `${x.toFixed(2)}, ${y.toFixed(2)}`]),
    tableRow(["hits", `${hits} in ${end_ns - start_ns} ns`]),
    detectors.length > 1 && tableRow(["detectors", struck.map(({ name }) => name).join(", ") || "none"]),
    tableRow(["time", `${(start_ns / 1e9).toFixed(3)} s`]),
  ]);
}

/**
 * Draws the event's charges on the part of a detector that the map shows.
 * @param {Detector} detector
 * @param {Viewport} viewport
 */
export function drawEvent(detector, viewport) {
  drawDetector(byId("event"), {
    detector,
    viewport,
    cellOf(channel) {
      const charge = charges.get(address(channel)) ?? 0;
      return { value: charge, text: charge ? String(charge) : "" };
    },
    format: String,
    showsNames: false,
  });
}
