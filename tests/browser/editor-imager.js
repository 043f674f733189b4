// Tests that a change of an imager's size or cell is refused while files hold its images, and otherwise
// works.

import { expectAnswer, expectRefusal, field, openEditor, selectActor } from "./editor-steps.js";
import { clickButton, page, testPage, waitForText } from "./harness.js";

/** Waits until the view has an image of this many rows. */
async function waitForRows(rows) {
  const image = () => page.evaluate(async () => (await fetch("page/monitor/view")).json());
  while ((await image())?.rows.length !== rows) await page.waitForTimeout(100);
}

await testPage(async () => {
  await waitForText("#image-about", /[1-9][\d\s]* visibilities/);
  await openEditor();
  for (const [key, value] of Object.entries({ size: "32", cell: "2arcsec" })) {
    await selectActor("imager");
    await field(key).fill(value);
    await expectRefusal("Apply live", `\`fits\` cannot add data with another \`${key}\``);
    await clickButton("Revert");
  }
  await waitForRows(48);

  await field("size").fill("32");
  await field("cell").fill("2arcsec");
  await selectActor("fits");
  await clickButton("Remove actor");
  await expectAnswer("Apply live", "changed imager (cell, size), restarted view, removed fits");
  await waitForRows(32);
});
