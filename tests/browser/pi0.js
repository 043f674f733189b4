// Tests the trigger lines and the Histograms tab on configs/pi0.toml, during its second run.

import assert from "node:assert/strict";

import { page, takeScreenshots, testPage, waitForText } from "./harness.js";

const card = (actor) => page.locator(`#histogram-cards [data-actor=${actor}]`);
const countTraces = (actor) =>
  card(actor)
    .locator(".plot")
    .evaluate((plot) => plot.data.length);

await testPage(async () => {
  await waitForText("#trigger-lines", /physics\s*[\d.]+\s*k?Hz.*singles.*pulser\s*[\d.]+\s*Hz/s);
  await waitForText("#detector", "scint");
  await takeScreenshots("pi0-shift");

  await page.click("a[href='#histograms']");
  await waitForText("#statistics-of-mass", /peak.*entries\s*\d+\s\d{3}/s);
  const peak = Number((await page.innerText("#statistics-of-mass")).match(/peak\s*([\d.]+)/)[1]);
  assert.ok(Math.abs(peak / 0.135 - 1) < 0.03, `the peak is at ${peak} GeV`);

  await card("flight").locator(".hm").waitFor();
  const before = await countTraces("mass");
  await page.selectOption("#histograms-reference", "1");
  await card("flight").locator(".contourlevel").first().waitFor({ state: "attached" });
  await waitForText("#statistics-of-mass", "run 1, scaled");
  assert.equal(await countTraces("mass"), before + 1);
  await takeScreenshots("pi0-histograms");

  const save = card("flight").getByRole("button", { name: "Download" });
  const [download] = await Promise.all([page.waitForEvent("download"), save.click()]);
  await download.saveAs("flight.csv");
});
