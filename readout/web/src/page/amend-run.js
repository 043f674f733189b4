// The dialog in which a closed run gets its quality mark, and its notes are corrected.

import { onClick, post } from "./api.js";
import { byId, html, inputById, setChildren } from "./dom.js";

/** @typedef {{ time: string, key: string, was: unknown }} Amendment */

const dialog = /** @type {HTMLDialogElement} */ (byId("amend"));
const quality = inputById("amend-quality");
const notes = inputById("amend-notes");

/** The run in the dialog, with the values that the dialog first showed. */
let shown = { run: 0, quality: "", notes: "", onSaved: () => {} };

/** @param {Amendment} amendment */
function earlierValue({ time, key, was }) {
  const text = typeof was === "string" ? was : JSON.stringify(was ?? "");
  const until = new Date(time).toLocaleString("sv");
  return html("li", {}, html("small", {}, `${key} until ${until}: `), was ? text : "none");
}

/**
 * @param {Record<string, any>} run A row of the list of runs.
 * @param {() => void} onSaved
 */
export function openAmendDialog(run, onSaved) {
  quality.value = run.quality ?? "none";
  notes.value = run.notes;
  shown = { run: run.run, quality: quality.value, notes: notes.value, onSaved };
  byId("amend-title").textContent = `Run ${run.run}`;
  byId("amend-message").textContent = "";
  setChildren(byId("amend-history"), run.amendments.toReversed().map(earlierValue));
  dialog.showModal();
}

/** Sends only what was edited, so that someone else's correction of the rest stays. */
async function save() {
  const { message } = await post("api/run/amend", {
    run: shown.run,
    quality: quality.value === shown.quality ? undefined : quality.value,
    notes: notes.value === shown.notes ? undefined : notes.value,
  });
  dialog.close();
  shown.onSaved();
  return message;
}

onClick("amend-save", save, "amend-message");
byId("amend-cancel").addEventListener("click", () => dialog.close());
