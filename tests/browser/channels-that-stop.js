// Tests that the rates of channels that stop during a run fall to 0, where the run's averages would not.

import { emulate } from "./emulator.js";
import { page, testPage, waitForText } from "./harness.js";

await testPage(async () => {
  await page.selectOption("#histogram", "all-hits");
  await page.selectOption("#part", "1-4-8");
  await page.check("#above");
  // Slot 4 has the second link, which stops after two seconds.
  await emulate("--scenario desy --links 2 --beam-hz 0 --noise-hz 1000 --stall 2@30000+3000000");
  await waitForText("#fit", /entries [1-9]/);
  await waitForText("#map [data-address='1-4-8']", /: 0\sHz DEAD/);
  await waitForText("#map [data-address='1-3-0']", /: (9\d\d\s|1\.0\d\sk)Hz/);
  await waitForText("#faults", /^dead: D2 \(1-4-0\).*E5 \(1-4-8\)hot: none/);
  await waitForText("#proposal-remark", /: 0\sHz at or above 0,/);
});
