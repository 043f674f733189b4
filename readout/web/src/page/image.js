// The dirty image, as it sharpens.

import { get } from "./api.js";
import { byId, control, html, offer, show, whole } from "./dom.js";
import { plot } from "./plot.js";

/** @import { Moment } from "./api.js" */
/**
 * @typedef {object} Picture
 * @property {{ object: string, centre_deg: number[], stokes: string, unit: string }} observation
 * @property {number} visibilities
 * @property {number} hours
 * @property {number} peak
 * @property {number} step_rad From one of `rows` to the next.
 * @property {number} first_rad Of the first row, north of the centre; and of the first column, west of it.
 * @property {number[][]} rows In thousandths of the peak.
 */

const UNITS = /** @type {const} */ ([["degrees", 1], ["arcmin", 60], ["arcsec", 3600], ["mas", 3.6e6], ["µas", 3.6e9]]);
const colorscale = [[0, "#000004"], [0.25, "#51127c"], [0.5, "#b73779"], [0.75, "#fc8961"], [1, "#fcfdbf"]];

/** @param {Moment} moment */
export async function showImage({ status }) {
  offer(control("imager"), Object.keys(status.graph).filter((name) => status.graph[name].engine === "image-view").map((name) => [name, name]));
  const name = control("imager").value;
  /** @type {Picture | null} */
  const picture = name ? await get(`page/exhibit/${name}`) : null;
  if (!picture) return void show(byId("image-about"), ["There is no image yet."]);

  const { observation: { object, centre_deg: [ra, dec], stokes, unit }, visibilities, hours, peak, step_rad, first_rad, rows } = picture;
  show(byId("image-about"), [
    html("b", {}, object),
    ` Stokes ${stokes} at RA ${ra.toFixed(5)}°, Dec ${dec.toFixed(5)}°: ${whole(visibilities)} visibilities in ${hours.toFixed(2)} h,`,
    ` with a peak of ${peak.toPrecision(4)} ${unit}`,
  ]);
  const degrees = 180 / Math.PI;
  const [angle, perDegree] = UNITS.find(([, scale]) => -first_rad * degrees * scale >= 2) ?? UNITS[4];
  const [first, step] = [first_rad, step_rad].map((radians) => radians * degrees * perDegree);
  const colorbar = { title: { text: "share of the peak (%)", side: "right" }, thickness: 16, outlinewidth: 0 };
  const z = rows.map((row) => row.map((value) => value / 10));
  return plot("picture", [{ type: "heatmap", z, x0: -first, dx: -step, y0: first, dy: step, zsmooth: "fast", colorscale, colorbar }], {
    x: `east of the centre (${angle})`, y: `north of the centre (${angle})`, view: name,
    xaxis: { autorange: "reversed", constrain: "domain", showgrid: false }, yaxis: { scaleanchor: "x", showgrid: false },
  });
}
