// The buttons that start and stop a run.

import { onClick, post } from "./api.js";
import { inputById } from "./dom.js";

/**
 * Returns the number in an input field, or null if the field is empty.
 * @param {string} id
 * @param {RegExp} pattern What the field must match, once spaces are removed.
 * @param {string} errorMessage Thrown if the field does not match.
 */
function readNumber(id, pattern, errorMessage) {
  const text = inputById(id).value.replace(/\s/g, "");
  if (text && !pattern.test(text)) throw new Error(errorMessage);
  return text ? Number(text.replace(",", ".")) : null;
}

onClick("start", async () => {
  const { message } = await post("api/run/start", {
    beam_gev: readNumber("beam-gev", /^\d*[.,]?\d+$/, "the beam's energy must be a number, such as 2.5"),
    events: readNumber("goal", /^\d+(e\d+)?$/i, "the number of events must be digits alone, such as 100000"),
    position: inputById("position").value.trim() || null,
    notes: inputById("notes").value || null,
  });
  return message;
});
onClick("stop", async () => (await post("api/run/stop")).message);
onClick("save-notes", () => post("page/notes", inputById("notes").value).then(() => "the notes are saved"));
