// Tests the form of run control and the Runs tab, after the appliance of run-form.js was killed.

import assert from "node:assert/strict";

import { clickButton, page, takeScreenshots, testPage, waitForText } from "./harness.js";
import { expectRefusal, formOf, manifest } from "./run-helpers.js";

/** Applies a filter, and asserts which runs the table then lists. */
async function assertListed(filter, runs) {
  await page.fill("#run-filter", filter);
  await page.press("#run-filter", "Enter");
  await waitForText("#run-filter-verdict", `runs that pass: ${runs.length}`);
  const numbers = await page.locator("#run-list td:first-child").allTextContents();
  assert.deepEqual(numbers.map(parseFloat), runs);
}

await testPage(async () => {
  assert.deepEqual(await formOf("run 5"), ["4", "", "1000000", "target=carbon", "long"]);
  const { beam_gev, stop_count } = manifest(5);
  assert.ok(beam_gev === 4 && stop_count.events === 1e6 && stop_count.earlier > 0);

  // The events of a run that stopped at a count are those that were counted, which are not all that were found.
  await page.click("a[href='#runs']");
  const { totals } = manifest(3);
  const beamEvents = Object.values(totals.actors).find(({ states }) => states).states.beam;
  assert.ok(beamEvents >= 300 && beamEvents < totals.events.found);
  const digits = [...String(beamEvents)].join("\\s?");
  await waitForText("#run-list td", new RegExp(`^${digits} class beamstop at 300$`));
  await waitForText("#run-list td", "restart of run 4");

  await clickButton("Amend run 2");
  await waitForText("#amend-history", "trget in");
  await page.selectOption("#amend-quality", "good");
  await page.fill("#amend-notes", "<img src=x>");
  await takeScreenshots("amend");
  await page.click("#amend-save");
  await waitForText("#run-list tr", /^2.*good.*<img src=x>$/);
  assert.equal(manifest(2).quality, "good");
  await takeScreenshots("run-list");

  await assertListed("target=carbon", [5, 4, 3]);
  await assertListed("quality=good", [2]);
  await assertListed("target=Carbon and beam_gev>3", [5, 4]);
  await page.fill("#run-filter", "traget=LH2");
  await clickButton("Filter");
  await expectRefusal("#run-filter-verdict", "did you mean `target`?");
});
