// Tests that the Image tab shows the image of configs/imaging.toml, and updates it while the file plays.

import { page, takeScreenshots, testPage, waitForText } from "./harness.js";

await testPage(async () => {
  await waitForText("#image-about", /[1-9][\d\s]* visibilities/);
  await waitForText("#picture", "east of the centre (");
  const firstImage = await page.getAttribute("#picture image", "href");
  await page.waitForFunction(
    (first) => document.querySelector("#picture image").getAttribute("href") !== first,
    firstImage,
  );
  await takeScreenshots("image");
});
