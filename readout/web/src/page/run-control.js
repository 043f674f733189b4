// The form that starts and stops a run, and that shows and saves what has been entered for it. The appliance
// reads and checks the typed text, as it does for `readout ctl start`.

import { get, onClick, post, refresh } from "./api.js";
import { byId, inputById } from "./dom.js";

/**
 * What is saved for the open run; or else for one that has been started and has no frame yet; or else for the
 * last one.
 * @typedef {object} RunForm
 * @property {number | null} run
 * @property {boolean} is_closed
 * @property {number | null} beam_gev
 * @property {string | null} position
 * @property {string} conditions
 * @property {number | null} events
 * @property {string} notes
 */
/** @typedef {"beam_gev" | "position" | "events" | "conditions" | "notes"} Key */

/** @type {Record<Key, HTMLInputElement>} */
const fields = {
  beam_gev: inputById("beam-gev"),
  position: inputById("position"),
  events: inputById("goal"),
  conditions: inputById("conditions"),
  notes: inputById("notes"),
};
const KEYS = /** @type {Key[]} */ (Object.keys(fields));

/** The text of each field that is known to be saved. A field with other text has been edited. */
const saved = Object.fromEntries(KEYS.map((key) => [key, ""]));
/** How many times the form has been sent. A response from before the last of them is out of date. */
let submissions = 0;
let isFetching = false;
let hasLoaded = false;

function markEditedFields() {
  for (const key of KEYS) {
    const isEdited = fields[key].value !== saved[key];
    fields[key].classList.toggle("edited", isEdited);
    fields[key].title = isEdited ? "not saved" : "";
  }
}

/**
 * Shows what is saved, in every field that the user has not edited.
 * @param {RunForm} form
 */
function showSaved(form) {
  for (const key of KEYS) {
    // A text area reports every line break as "\n", and an input holds none.
    const lineBreak = fields[key].type === "textarea" ? "\n" : "";
    const text = String(form[key] ?? "").replace(/\r\n?|\n/g, lineBreak);
    if (fields[key].value === saved[key] && text !== saved[key]) fields[key].value = text;
    saved[key] = text;
  }
  markEditedFields();
  const subject = form.run === null ? "the next run" : `run ${form.run}${form.is_closed ? ", closed" : ""}`;
  byId("run-form-subject").textContent = `as saved for ${subject}`;
  // Until now the fields were empty, and sending them would have erased what is saved.
  if (!hasLoaded) for (const id of ["start", "save-notes"]) byId(id).toggleAttribute("disabled", false);
  hasLoaded = true;
}

/** Updates the form. This does not wait for the response, so that a slow disk delays no other panel. */
export function showRunForm() {
  if (isFetching) return;
  isFetching = true;
  const submissionsBefore = submissions;
  get("page/run-form")
    .then((form) => submissions === submissionsBefore && showSaved(form))
    .catch((error) => {
      byId("run-form-subject").textContent = `cannot read what is saved: ${error.message}`;
    })
    .finally(() => (isFetching = false));
}

/**
 * Posts the text of some fields, and returns the appliance's message.
 * @param {string} path
 * @param {Key[]} keys
 * @param {(texts: Record<string, string>) => unknown} bodyOf
 */
async function submit(path, keys, bodyOf) {
  const texts = Object.fromEntries(keys.map((key) => [key, fields[key].value]));
  const { message } = await post(path, bodyOf(texts));
  Object.assign(saved, texts);
  submissions += 1;
  markEditedFields();
  refresh();
  return message;
}

byId("run-form").addEventListener("input", markEditedFields);
onClick("start", () => submit("api/run/start", KEYS, (texts) => texts));
onClick("stop", async () => (await post("api/run/stop").finally(refresh)).message);
onClick("save-notes", () => submit("page/notes", ["notes"], ({ notes }) => notes));
