// The Image tab: the "dirty" (not deconvolved) radio image, which sharpens as visibilities arrive.

import { actorsWithEngine, get, monitorPath } from "./api.js";
import { byId, html, inputById, setChildren, setOptions } from "./dom.js";
import { formatInteger } from "./format.js";
import { plot } from "./plot.js";

/** @import { Status, Update } from "./api.js" */
/**
 * @typedef {object} ImageMonitor
 * @property {{ object: string, centre_deg: number[], stokes: string, unit: string }} observation
 * @property {number} visibilities
 * @property {number} hours
 * @property {number} peak
 * @property {number} step_rad The angle from one row or column to the next.
 * @property {number} first_rad How far the first row is north of the centre, and the first column west of it.
 * @property {(number | null)[][]} rows The pixels, in thousandths of the peak.
 */

const DEGREES_PER_RADIAN = 180 / Math.PI;
const ANGLE_UNITS = [
  { name: "degrees", perDegree: 1 },
  { name: "arcmin", perDegree: 60 },
  { name: "arcsec", perDegree: 3600 },
  { name: "mas", perDegree: 3.6e6 },
  { name: "µas", perDegree: 3.6e9 },
];
const COLOUR_SCALE = [
  [0, "#000004"],
  [0.25, "#51127c"],
  [0.5, "#b73779"],
  [0.75, "#fc8961"],
  [1, "#fcfdbf"],
];

/** @param {ImageMonitor} image */
function showCaption({ observation, visibilities, hours, peak }) {
  const [ra, dec] = observation.centre_deg;
  setChildren(byId("image-about"), [
    html("b", {}, observation.object),
    ` Stokes ${observation.stokes} at RA ${ra.toFixed(5)}°, Dec ${dec.toFixed(5)}°:`,
    ` ${formatInteger(visibilities)} visibilities in ${hours.toFixed(2)} h,`,
    ` with a peak of ${peak.toPrecision(4)} ${observation.unit}`,
  ]);
}

/**
 * @param {ImageMonitor} image
 * @param {string} actor
 */
function plotImage({ step_rad, first_rad, rows }, actor) {
  // The axes use the largest unit of angle in which the image's half-width is at least 2.
  const halfWidthDegrees = -first_rad * DEGREES_PER_RADIAN;
  const unit = ANGLE_UNITS.find(({ perDegree }) => halfWidthDegrees * perDegree >= 2) ?? ANGLE_UNITS[4];
  const first = first_rad * DEGREES_PER_RADIAN * unit.perDegree;
  const step = step_rad * DEGREES_PER_RADIAN * unit.perDegree;
  const heatmap = {
    type: "heatmap",
    z: rows.map((row) => row.map((value) => (value === null ? null : value / 10))),
    x0: -first,
    dx: -step,
    y0: first,
    dy: step,
    zsmooth: "fast",
    colorscale: COLOUR_SCALE,
    colorbar: { title: { text: "share of the peak (%)", side: "right" }, thickness: 16, outlinewidth: 0 },
  };
  return plot("picture", [heatmap], {
    xTitle: `east of the centre (${unit.name})`,
    yTitle: `north of the centre (${unit.name})`,
    zoomKey: actor,
    xaxis: { autorange: "reversed", constrain: "domain", showgrid: false },
    yaxis: { scaleanchor: "x", showgrid: false },
  });
}

/**
 * Fetches the images of a graph that has finished, so that they are kept whichever tab is in view.
 * @param {Status} status
 */
export const fetchFinalImages = (status) =>
  Promise.allSettled(actorsWithEngine(status, "image-view").map((actor) => get(monitorPath(actor))));

/** @param {Update} update */
export async function showImage({ status }) {
  setOptions(inputById("imager"), actorsWithEngine(status, "image-view"));
  const actor = inputById("imager").value;
  /** @type {ImageMonitor | null} */
  const image = actor ? await get(monitorPath(actor)) : null;
  if (!image) {
    setChildren(byId("image-about"), ["There is no image yet."]);
    return;
  }
  showCaption(image);
  await plotImage(image, actor);
}
