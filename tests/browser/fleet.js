// The fleet of configs/fleet.toml, with one worker that cannot classify.

import { page, picture, sees, visit } from "./browser.js";

await visit(async () => {
  await page.click("a[href='#fleet']");
  await sees("#node-list", /finder\s*worker/);
  await sees("#route-list", /find \(acwec\)[\d\s]*finder/);
  await sees("#route-list", /sort \(classify\)\s*[1-9][\d\s]*nobody/);
  await picture("fleet");
});
