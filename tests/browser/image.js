// Tests that the Image tab shows the image that configs/imaging.toml makes, and updates it while the input
// file is being read.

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
