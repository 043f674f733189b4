// Tests the Shift, Lines, Graph and Runs tabs by using them as an operator would during a shift.
//
// tests/end_to_end/web_page.rs starts the appliance, and checks the files that this script leaves on disk. In
// that set-up channel B1 is dead, D4 is hot, E5 is missing from the channel map, A1's name is HTML markup,
// and slot 4 picks up hum.

import assert from "node:assert/strict";

import {
  clickButton,
  errors,
  page,
  saveDownload,
  takeScreenshots,
  testPage,
  waitForText,
} from "./harness.js";

const MARKUP = "<img src=x>";

/** Returns the number of entries that the page shows for the selected spectrum. */
async function shownEntries() {
  const digits = (await page.textContent("#fit")).match(/entries ([\d\s]+)/)[1];
  return Number(digits.replace(/\s/g, ""));
}

await testPage(async () => {
  await waitForText("#run-state", "Run 1");
  await clickButton("Stop run");
  await waitForText("#run-state", "No run is open");
  await page.fill("#beam-gev", "3,0");
  await page.fill("#position", "centre");
  await page.fill("#notes", MARKUP);
  await clickButton("Start run");
  await waitForText("#run-state", "Run 2");

  // The spectra fill, and the fit finds the peak of the 3 GeV beam at about 4,500 counts.
  await waitForText("#fit", /peak 4[45]\d\d/);
  const firstEntries = await shownEntries();
  while ((await shownEntries()) <= firstEntries + 10_000) await page.waitForTimeout(200);
  await waitForText("#faults", "dead: B1 (1-3-5)hot: D4 (1-4-2)unmapped: 1-4-8masked: none");
  await waitForText("#event-about", /classbeamenergy[23]\.\d+ GeV/);
  await waitForText("#links", /ROC 1, mask 1good/);
  await waitForText("#map", MARKUP);
  await takeScreenshots("shift");

  await page.check("#log");
  await page.click("#map [data-address='1-3-12']");
  await waitForText("#fit", /peak 3\d\d\d.*saturated 0.00/);
  await saveDownload("Download", "spectra.csv");
  await clickButton("Stop run");
  await waitForText("#message", "run 2 is closed");
  await clickButton("Reset");
  await waitForText("#fit", /entries 0$/);
  await clickButton("Start run");
  await page.selectOption("#histogram", "all-hits");
  await page.selectOption("#part", "1-3-1");
  await page.check("#above");
  // The page must propose a threshold of about 80 counts. The noise rate is 10 kHz at 10 counts and falls by
  // a factor e every 15 counts, so it reaches 100 Hz there.
  await waitForText("#proposal", /^(7[5-9]|8[0-5]) counts/);
  await takeScreenshots("thresholds");

  await page.click("a[href='#lines']");
  await waitForText("#line-list tr", /^123[34][.\d]* Hzfound/);
  await waitForText("#line-map", `${MARKUP} · 1-3-0`);
  await page.locator("#waterfall image").waitFor();
  await takeScreenshots("lines");

  // An alarm is still shown after a reload of the page, until it is marked as seen.
  await waitForText("#alarms", "the disk is nearly full");
  await page.reload();
  await clickButton("Seen");

  await page.click("a[href='#graph']");
  await page.selectOption("#new-engine", "classify");
  await page.fill("#new-name", "centred");
  await clickButton("Add actor");
  await page.dragAndDrop("[data-name='beam'] circle", "[data-name='centred'] rect");
  await page.click("[data-key='classes'] button");
  await page.fill("[data-key='state'] textarea", "middle");
  await page.selectOption("[data-key='classes'] select", "min_x");
  await page.fill("[data-key='min_x'] input", "2");
  await takeScreenshots("editor");
  await page.selectOption("#new-engine", "histogram");
  await page.fill("#new-name", "mine");
  await clickButton("Add actor");
  await page.selectOption("[data-key='inputs'] select", "centred:middle");
  await page.fill("[data-key='bins'] input", "0");
  assert.deepEqual(errors, []);
  await clickButton("Validate");
  await waitForText("#verdict", "`actors.mine.bins`: 0 is not from 1");
  assert.match(errors.pop(), /status of 400/);
  await page.fill("[data-key='bins'] input", "128");
  await page.click("[data-name='cosmic-events']");
  await clickButton("Remove actor");
  await clickButton("Validate");
  await waitForText("#verdict", "The graph is valid");
  await clickButton("Apply live");
  await waitForText("#verdict", "added centred, added mine, removed cosmic-events");
  await waitForText("[data-to='mine']", /[12]\.\d\d\sk middle\/squeue \d+ of/);
  await saveDownload("Save as TOML", "saved.toml");

  await page.click("a[href='#shift']");
  await page.selectOption("#histogram", "mine");
  await waitForText("#fit", /entries [1-9]/);
  await page.click("a[href='#runs']");
  await waitForText("#run-list tr", new RegExp(`^2.*closed3centre.*${MARKUP}$`));
  await takeScreenshots("runs");
  assert.equal(await page.locator("img").count(), 0);
});
