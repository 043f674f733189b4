// Tests the form of run control: typed numbers, and saving and correcting notes. It leaves run 4 open, with
// conditions and a stop count, for run-form-after-restart.js.

import assert from "node:assert/strict";
import { chmodSync } from "node:fs";

import { clickButton, page, takeScreenshots, testPage, waitForText } from "./harness.js";
import { expectRefusal, formOf, manifest, runDirectory } from "./run-helpers.js";

/** Saves other notes while the run's directory is read-only. That must fail, and change nothing. */
async function saveOnReadOnlyDisk(run) {
  const { notes } = manifest(run);
  chmodSync(runDirectory(run), 0o555);
  await page.fill("#notes", "lost");
  await clickButton("Save notes");
  await expectRefusal("#message", new RegExp(`run ${run}.*Permission denied`));
  chmodSync(runDirectory(run), 0o755);
  assert.equal(manifest(run).notes, notes);
  await page.locator("#notes.edited").waitFor();
}

await testPage(async () => {
  await formOf("run 1");
  for (const [field, text, why] of [
    ["#beam-gev", "2 5", "`2 5` is not a number"],
    ["#beam-gev", "1,000", "could mean 1000 or 1.000"],
    ["#goal", "1 0", "`1 0` is not a whole number"],
    ["#goal", "1,000", "`1,000` is not a whole number"],
    ["#conditions", "a=1, b=2", "put `;` between conditions"],
  ]) {
    await page.fill(field, text);
    await clickButton("Start run");
    await expectRefusal("#message", why);
    await page.fill(field, "");
  }

  await page.fill("#beam-gev", "2,5");
  await page.fill("#conditions", "target = LH2\nhv=1200");
  await page.fill("#notes", "trget in");
  await clickButton("Start run");
  await formOf("run 2");

  // After a reload the form shows what is saved, so saving it again erases nothing.
  await page.reload();
  assert.deepEqual(await formOf("run 2"), ["2.5", "", "", "hv=1200; target=LH2", "trget in"]);
  await clickButton("Save notes");
  await waitForText("#message", "the notes of run 2 are saved");
  assert.equal(manifest(2).notes, "trget in");
  await saveOnReadOnlyDisk(2);

  // The notes of a stopped run are corrected in that run, which keeps the old text.
  await clickButton("Stop run");
  await formOf("run 2, closed");
  await saveOnReadOnlyDisk(2);
  await page.fill("#notes", "target in");
  await clickButton("Save notes");
  await waitForText("#message", "run 2 is amended");
  const { notes, amendments } = manifest(2);
  assert.deepEqual([notes, amendments.map(({ was }) => was)], ["target in", ["trget in"]]);

  await page.fill("#notes", "");
  await page.fill("#conditions", "target=carbon");
  await page.fill("#goal", "300");
  await clickButton("Start run");
  await formOf("run 3, closed");
  assert.equal(manifest(3).notes, "");

  await page.fill("#beam-gev", "4");
  await page.fill("#goal", "1e6");
  await page.fill("#notes", "long");
  await clickButton("Start run");
  await formOf("run 4");
  while (!manifest(4).stop_count.counted) await page.waitForTimeout(100);
  const { counted } = manifest(4).stop_count;
  while (manifest(4).stop_count.counted === counted) await page.waitForTimeout(100);
  await takeScreenshots("run-form");
});
