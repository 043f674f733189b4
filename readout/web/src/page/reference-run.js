// The earlier run that the user has chosen to lay over the histograms.

import { get, refresh } from "./api.js";
import { setOptions } from "./dom.js";
import { TRACE_COLOURS } from "./plot.js";

/**
 * A bin that is not empty. An edge at infinity is null.
 * @typedef {{ x: number[], y: number[] | null, count: number }} Bin
 */
/** @typedef {{ name: string, bins: Bin[], error?: string }} Reference */

const LISTING_PERIOD_MS = 10_000;
const MAX_CACHED = 64;

const selects = /** @type {HTMLSelectElement[]} */ ([...document.querySelectorAll("select.reference")]);
let listedAt = -Infinity;
/**
 * The histograms that have been fetched, by their path. A run that has closed does not change.
 * @type {Map<string, Bin[]>}
 */
const cache = new Map();

for (const select of selects) {
  select.addEventListener("change", () => {
    for (const other of selects) other.value = select.value;
    refresh();
  });
}

/** Offers the runs that have closed. Listing them reads the disk, so it is done only now and then. */
export async function listReferenceRuns() {
  if (performance.now() - listedAt < LISTING_PERIOD_MS) return;
  listedAt = performance.now();
  /** @type {{ run: number, state: string }[]} */
  const runs = await get("page/runs");
  const closed = runs.filter(({ state }) => state !== "open").map(({ run }) => String(run));
  for (const select of selects) {
    setOptions(select, ["", ...closed], (run) => (run ? `reference: run ${run}` : "no reference"));
  }
}

/**
 * Returns the chosen run's bins of a histogram, without those beyond its axes. Returns undefined if no run is
 * chosen.
 * @param {string} actor
 * @param {string} [spectrum]
 * @returns {Promise<Reference | undefined>}
 */
export async function fetchReference(actor, spectrum) {
  const run = selects[0].value;
  if (!run) return undefined;
  const name = `run ${run}, scaled`;
  const path = `page/reference/${run}/${actor}${spectrum ? `?part=${spectrum}` : ""}`;
  try {
    /** @type {Bin[]} */
    const bins = cache.get(path) ?? (await get(path));
    if (cache.size >= MAX_CACHED) cache.clear();
    cache.set(path, bins);
    return { name, bins: bins.filter(({ x, y }) => [...x, ...(y ?? [])].every((edge) => edge !== null)) };
  } catch (error) {
    return { name, bins: [], error: /** @type {Error} */ (error).message };
  }
}

/**
 * Returns the outline of a reference with one axis. It is scaled so that, over the range of the live
 * histogram, the two have the same area, even if their bins differ.
 * @param {Reference | undefined} reference
 * @param {{ low: number, width: number, counts: number[] }} live
 */
export function referenceTraces(reference, { low, width, counts }) {
  const high = low + width * counts.length;
  const bins = (reference?.bins ?? []).filter(({ x, y }) => !y && x[1] > low && x[0] < high);
  if (!reference || !bins.length) return [];
  const total = bins.reduce((sum, { count }) => sum + count, 0);
  const scale = (counts.reduce((sum, count) => sum + count, 0) || total) / total;
  const points = bins.flatMap(({ x: [from, to], count }, index) => {
    const height = (count * scale * width) / (to - from);
    const rise = bins[index - 1]?.x[1] === from ? [] : [[from, 0]];
    const fall = bins[index + 1]?.x[0] === to ? [] : [[to, 0]];
    return [...rise, [from, height], [to, height], ...fall];
  });
  const line = { color: TRACE_COLOURS[3], width: 2, dash: "dot" };
  const [x, y] = [0, 1].map((axis) => points.map((point) => point[axis]));
  return [{ name: reference.name, x, y, mode: "lines", line, hoverinfo: "x+y+name" }];
}
