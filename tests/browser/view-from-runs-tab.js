// Follows the Runs tab's link to an interrupted run, whose histogram only its replay has.

import { page, takeScreenshots, testPage, waitForText } from "./harness.js";

await testPage(async () => {
  await page.click("a[href='#runs']");
  await page.click("a[href='view.html?run=1']");
  await waitForText("#view-state", "interrupted");
  await takeScreenshots("view-interrupted");
  await page.click("a[href='#histograms']");
  await waitForText("#unsaved-histograms", /Never saved: spectra\. `readout replay \S*run-000001` makes it/);

  await page.click("a[href='#summary']");
  await page.getByRole("link", { name: "replay 1" }).click();
  await waitForText("#view-title", "Replay 1 of run-000001");
  await page.click("a[href='#histograms']");
  await waitForText("[data-file='spectra.csv']", /entries\s*[1-9]/);

  await page.getByRole("link", { name: "Live page" }).click();
  await page.locator("a[href='view.html?run=1']").waitFor();
});
