// The runs on disk, newest first.

import { get } from "./api.js";
import { byId, html, row, scaled, show, whole } from "./dom.js";

/** @import { Moment } from "./api.js" */

/** Listing reads the disk, so it is done when a run opens or closes, and otherwise this often. */
const PERIOD_MS = 10_000;
const HEADINGS = ["run", "CODA run", "started", "state", "beam (GeV)", "position", "frames", "not complete", "live time", "events", "size", "notes"];

let last = { time: -Infinity, open: "" };

/** @param {Moment} moment */
export async function showRuns({ status }) {
  const now = { time: performance.now(), open: status.open_runs.map(({ run }) => run).join() };
  if (now.open === last.open && now.time - last.time < PERIOD_MS) return;
  last = now;
  /** @type {Record<string, any>[]} */
  const runs = await get("page/runs");
  const line = (/** @type {Record<string, any>} */ run) => row([
    String(run.run),
    String(run.coda_run ?? "–"),
    run.started ? new Date(run.started).toLocaleString("sv") : "–",
    html("b", { class: run.state === "open" ? "good" : run.state === "closed" ? "" : "bad", title: run.lacks?.join("\n") ?? "" }, run.state),
    String(run.beam_gev ?? "–"),
    run.position ?? "–",
    whole(run.frames),
    html("span", { class: run.missing ? "warn" : "" }, whole(run.missing)),
    run.live_time ?? "–",
    whole(run.events),
    scaled(run.bytes, "B"),
    run.notes,
  ]);
  show(byId("run-list"), [row(HEADINGS, "th"), ...runs.map(line), !runs.length && row(["none yet"])]);
}
