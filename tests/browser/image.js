// The image of configs/imaging.toml, which changes while the file plays.

import { page, picture, sees, visit } from "./browser.js";

await visit(async () => {
  await sees("#image-about", /[1-9][\d\s]* visibilities/);
  await sees("#picture", "east of the centre (");
  const first = await page.getAttribute("#picture image", "href");
  await page.waitForFunction((first) => document.querySelector("#picture image").getAttribute("href") !== first, first);
  await picture("image");
});
