// A shift. tests/end_to_end/web_page.rs starts the appliance, with B1 dead, D4 hot, E5 left out of the map, markup for
// A1's name and hum in slot 4, and checks what this leaves on disk.

import assert from "node:assert/strict";

import { errors, page, picture, press, saves, sees, visit } from "./browser.js";

const MARKUP = "<img src=x>";

const entries = async () => Number((await page.textContent("#fit")).match(/entries ([\d\s]+)/)[1].replace(/\s/g, ""));

await visit(async () => {
  await sees("#run-state", "Run 1");
  await press("Stop run");
  await sees("#run-state", "No run is open");
  await page.fill("#beam-gev", "3,0");
  await page.fill("#position", "centre");
  await page.fill("#notes", MARKUP);
  await press("Start run");
  await sees("#run-state", "Run 2");

  // The spectra fill, and the fit finds the 4,500 counts of 3 GeV.
  await sees("#fit", /peak 4[45]\d\d/);
  const first = await entries();
  while ((await entries()) <= first + 10_000) await page.waitForTimeout(200);
  await sees("#faults", "dead: B1 (1-3-5)hot: D4 (1-4-2)unmapped: 1-4-8masked: none");
  await sees("#event-about", /classbeamenergy[23]\.\d+ GeV/);
  await sees("#links", /ROC 1, mask 1good/);
  await sees("#map", MARKUP);
  await picture("shift");

  await page.check("#log");
  await page.click("#map [data-address='1-3-12']");
  await sees("#fit", /peak 3\d\d\d.*saturated 0.00/);
  await saves("Download", "spectra.csv");
  await press("Stop run");
  await sees("#message", "run 2 is closed");
  await press("Reset");
  await sees("#fit", /entries 0$/);
  await press("Start run");
  await page.selectOption("#histogram", "all-hits");
  await page.selectOption("#part", "1-3-1");
  await page.check("#above");
  // Noise falls from 10 kHz at 10 counts by e in each 15.
  await sees("#proposal", /^(7[5-9]|8[0-5]) counts/);
  await picture("thresholds");

  await page.click("a[href='#lines']");
  await sees("#line-list tr", /^123[34][.\d]* Hzfound/);
  await sees("#line-map", `${MARKUP} · 1-3-0`);
  await page.locator("#waterfall image").waitFor();
  await picture("lines");

  // An alarm outlasts a reload, until it has been seen.
  await sees("#alarms", "the disk is nearly full");
  await page.reload();
  await press("Seen");

  await page.click("a[href='#graph']");
  await page.selectOption("#new-engine", "classify");
  await page.fill("#new-name", "centred");
  await press("Add actor");
  await page.dragAndDrop("[data-name='beam'] circle", "[data-name='centred'] rect");
  await page.click("[data-key='classes'] button");
  await page.fill("[data-key='state'] input", "middle");
  await page.selectOption("[data-key='classes'] select", "min_x");
  await page.fill("[data-key='min_x'] input", "2");
  await picture("editor");
  await page.selectOption("#new-engine", "histogram");
  await page.fill("#new-name", "mine");
  await press("Add actor");
  await page.selectOption("[data-key='inputs'] select", "centred:middle");
  await page.fill("[data-key='bins'] input", "0");
  assert.deepEqual(errors, []);
  await press("Validate");
  await sees("#verdict", "`actors.mine.bins`: 0 is not from 1");
  assert.match(errors.pop(), /status of 400/);
  await page.fill("[data-key='bins'] input", "128");
  await page.click("[data-name='cosmic-events']");
  await press("Remove actor");
  await press("Validate");
  await sees("#verdict", "The graph is valid");
  await press("Apply live");
  await sees("#verdict", "added centred, added mine, removed cosmic-events");
  await sees("[data-to='mine']", /[12]\.\d\d\sk middle\/squeue \d+ of/);
  await saves("Save as TOML", "saved.toml");

  await page.click("a[href='#shift']");
  await page.selectOption("#histogram", "mine");
  await sees("#fit", /entries [1-9]/);
  await page.click("a[href='#runs']");
  await sees("#run-list tr", new RegExp(`^2.*closed3centre.*${MARKUP}$`));
  await picture("runs");
  assert.equal(await page.locator("img").count(), 0);
});
