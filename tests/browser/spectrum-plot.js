// Tests the spectrum's axes, its fit and its selector, on configs/desy.toml with two more histograms. The axes
// of `short` and of `short-charge` end within the beam's peak.

import assert from "node:assert/strict";

import { emulate } from "./emulator.js";
import { page, testPage, waitForText } from "./harness.js";

/** Waits until the x axis starts within `starts` and ends within `ends`. */
const waitForRange = (starts, ends) =>
  page.waitForFunction(
    (limits) => {
      const range = document.getElementById("spectrum").layout?.xaxis.range;
      return range?.every((edge, index) => edge >= limits[index][0] && edge <= limits[index].at(-1));
    },
    [starts, ends],
  );
const waitForWholeAxis = () => waitForRange([0], [10_240]);
const waitForPeak = () => waitForRange([3500, 4300], [4700, 5500]);
const clickTool = (title) => page.click(`#spectrum [data-title='${title}']`);

await testPage(async () => {
  // The plot is first drawn while it is empty.
  await page.locator("#spectrum .main-svg").first().waitFor();
  await emulate("--scenario desy --noise-hz 100");
  await waitForPeak();
  assert.doesNotMatch(await page.textContent("#fit"), /Doubtful/);
  await clickTool("Reset axes");
  await waitForWholeAxis();
  const entries = await page.textContent("#fit");
  await page.waitForFunction((before) => document.getElementById("fit").textContent !== before, entries);
  await waitForWholeAxis();
  await clickTool("Zoom to the peak");
  await waitForPeak();
  await page.dblclick("#spectrum .nsewdrag");
  await waitForWholeAxis();

  // A histogram of hits has no sum. The channel that it shows in its place is not the user's choice.
  await page.selectOption("#histogram", "all-hits");
  await waitForRange([0], [256]);
  await page.selectOption("#histogram", "beam-spectra");
  await waitForPeak();
  assert.equal(await page.inputValue("#part"), "sum");

  // This channel's peak is so near 0 that a range centred on it would start below 0.
  await page.selectOption("#part", "1-3-11");
  await waitForText("#fit", /peak 1[23]\d\./);
  await waitForRange([0], [256, 1024]);
  await page.click("#map [data-address='1-3-12']");
  await waitForText("#fit", /peak 36\d\d\./);
  assert.equal(await page.inputValue("#part"), "1-3-12");
  // `short` keeps no spectrum of that channel, and still shows its axis.
  await page.selectOption("#histogram", "short");
  await waitForText("#fit", /^entries 0$/);
  await waitForRange([0], [4560]);

  await page.selectOption("#part", "sum");
  await waitForText("#fit", "Doubtful fit: the axis cuts off the peak");
  await page.click("a[href='#histograms']");
  await waitForText("#statistics-of-short-charge", "Doubtful fit: the axis cuts off the peak");
});
