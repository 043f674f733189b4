// The steps that the tests of the Graph tab share. tests/end_to_end/graph_editor.rs starts those tests in the
// appliance's directory.

import { execFileSync } from "node:child_process";
import { existsSync, rmSync } from "node:fs";

import { clickButton, errors, page, waitForText } from "./harness.js";

/** Runs `readout ctl`, and returns its output. */
export const ctl = (...words) => execFileSync(process.env.READOUT, ["ctl", ...words]).toString();

export async function openEditor() {
  await page.click("a[href='#graph']");
  await page.locator("#diagram .node").first().waitFor();
}

export const selectActor = (name) => page.click(`[data-name='${name}']`);

/** The text field of a setting of the selected actor. */
export const field = (key) => page.locator(`#actor [data-key='${key}'] :is(input, textarea)`).first();

/** Clicks a button, and waits for an answer that has the text or pattern `answer`. */
export async function expectAnswer(button, answer) {
  await page.evaluate(() => document.querySelector("#verdict").replaceChildren());
  await clickButton(button);
  await waitForText("#verdict", answer);
}

/** Like `expectAnswer`, for a request that the appliance refuses. */
export async function expectRefusal(button, reason) {
  await expectAnswer(button, reason);
  forgetErrors(/status of 40[09]/);
}

function forgetErrors(pattern) {
  errors.splice(0, errors.length, ...errors.filter((error) => !pattern.test(error)));
}

/** Has the appliance restarted. The page's requests wait meanwhile, so that it sees none of them fail. */
export async function restartAppliance() {
  let resume;
  const restart = new Promise((resolve) => (resume = resolve));
  await page.route("**/page/state", (route) => restart.then(() => route.continue()).catch(() => {}));
  await page.waitForRequest("**/page/state");
  console.error("request: restart");
  while (!existsSync("restarted")) await page.waitForTimeout(50);
  rmSync("restarted");
  resume();
  await page.waitForResponse("**/page/state");
  await page.unroute("**/page/state");
  forgetErrors(/net::ERR_|status of 409|Failed to fetch/);
}
