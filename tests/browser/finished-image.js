// Tests that the whole image stays on the page after its file has ended and the process has exited, even if
// another tab was in view at the time. The file has 6,480 visibilities.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";

import { errors, page, testPage, waitForText } from "./harness.js";

await testPage(async () => {
  await page.click("a[href='#graph']");
  await page.locator("#diagram .node").first().waitFor();
  // The test holds the graph back until this file exists.
  writeFileSync("watching", "");
  await waitForText("#run-state", "Finished");
  await page.waitForEvent("requestfailed");

  await page.click("a[href='#image']");
  await waitForText("#image-about", /6\s480 visibilities/);
  await page.locator("#picture image").waitFor();
  await waitForText("#run-state", "Finished");
  assert.equal(await page.locator("body.stale").count(), 0);
  await page.close();
  const others = errors.splice(0).filter((error) => !/net::ERR_|status of 409/.test(error));
  assert.deepEqual(others, []);
});
