// Tests the Fleet tab on configs/fleet.toml, with one worker that offers `acwec` but not `classify`.

import { page, takeScreenshots, testPage, waitForText } from "./harness.js";

await testPage(async () => {
  await page.click("a[href='#fleet']");
  await waitForText("#node-list", /finder\s*worker/);
  await waitForText("#route-list", /find \(acwec\)[\d\s]*finder/);
  await waitForText("#route-list", /sort \(classify\)\s*[1-9][\d\s]*nobody/);
  await takeScreenshots("fleet");
});
