// Tests the detector's rates and "Above a cut" on configs/desy.toml, against the rates that hw-sim sends.

import assert from "node:assert/strict";

import { emulate, stopEmulator } from "./emulator.js";
import { page, testPage, waitForText } from "./harness.js";

/** The true rate of a channel's noise at or above a threshold. */
const noiseHz = (threshold) => 10_000 * Math.exp(-(threshold - 10) / 15);
const cell = (address) => `#map [data-address='${address}']`;

/** Returns the cut that is proposed for `targetHz`, once it rests on 3 s or more of the histogram `actor`. */
async function proposedCut(targetHz, actor) {
  await page.fill("#target-hz", String(targetHz));
  await page.evaluate(() => document.getElementById("proposal-remark").replaceChildren());
  await waitForText("#proposal-remark", new RegExp(`^${actor}: .* in the last ([3-9]|\\d\\d+) s`));
  return parseInt(await page.textContent("#proposal"));
}

await testPage(async () => {
  // Frames that are lost must not lower the rates.
  await emulate("--scenario desy --loss 0.3");
  await waitForText("#fit", /entries [1-9]/);
  await page.check("#above");
  // Half of the 5 kHz of electrons are above the peak at 4,500 counts. A bin is 20 counts wide.
  assert.ok([4500, 4520].includes(await proposedCut(2500, "beam-spectra")));

  // Only 70 Hz of this channel's hits are in events, but its threshold acts on all of them.
  await page.selectOption("#part", "1-3-0");
  const trueHz = noiseHz(await proposedCut(200, "all-hits"));
  assert.ok(trueHz > 150 && trueHz < 240, `the cut gives ${trueHz} Hz`);
  await page.selectOption("#histogram", "all-hits");
  await waitForText(cell("1-3-0"), /: (9\.[89]\d|10\.[0-3])\skHz/);

  await stopEmulator();
  await waitForText("#map-caption", /^no data for \d+ s: hits in all-hits/);
  assert.doesNotMatch(await page.textContent("#map"), /Hz/);
});
