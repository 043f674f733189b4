// Helpers for the tests of run control. The scripts run in the appliance's directory.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

import { errors, page, waitForText } from "./harness.js";

export const runDirectory = (run) => `runs/run-${String(run).padStart(6, "0")}`;

export const manifest = (run) => JSON.parse(readFileSync(`${runDirectory(run)}/manifest.json`, "utf8"));

/** Waits until the form shows what is saved for `subject`, and returns the text of its fields. */
export async function formOf(subject) {
  await waitForText("#run-form-subject", new RegExp(`${subject}$`));
  const ids = ["beam-gev", "position", "goal", "conditions", "notes"];
  return Promise.all(ids.map((id) => page.inputValue(`#${id}`)));
}

/** Waits for an error message, and takes the refused request out of the page's errors. */
export async function expectRefusal(selector, text) {
  await waitForText(`${selector}.bad`, text);
  assert.match(errors.pop(), /status of 40[09]/);
}
