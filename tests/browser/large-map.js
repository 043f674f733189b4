// Tests the detector map on configs/pi0.toml, with a histogram of every hit. The two paddles have long names and
// one position, and the map has a detector `spare` whose channels get no hits.

import assert from "node:assert/strict";

import { emulate } from "./emulator.js";
import { page, takeScreenshots, testPage, waitForText } from "./harness.js";

const cell = (address) => `#map [data-address='${address}']`;
const countCells = () => page.locator("#map .cell").count();
/** Returns the rectangle on the screen of a channel that is in view. */
async function boxOf(address) {
  const box = await page.waitForFunction(
    (selector) => document.querySelector(selector)?.getBoundingClientRect().toJSON(),
    `${cell(address)} rect`,
  );
  return box.jsonValue();
}
const waitForCells = (fewest, most) =>
  page.waitForFunction(
    (limits) => {
      const count = document.querySelectorAll("#map .cell").length;
      return count >= limits[0] && count <= limits[1];
    },
    [fewest, most],
  );

await testPage(async () => {
  await emulate("--scenario pi0 --dark-hz 100 --photon-hz 0 --decay-hz 500 --charged-hz 3000");
  await waitForText("#detector", "ecalscintvetospare");
  await waitForText("#map .colour-scale", /\d\sHz.*\d\sHz/);
  assert.equal(await countCells(), 1080);
  await waitForText("#event-about", /lines(physics|singles|pulser)/);
  // The paddles have over ten times the rate of a crystal, and are not hot among their own kind.
  await waitForText("#faults", /^dead: nonehot: none.*spare: too few hits to judge.*none in 2 of its 2/);
  await takeScreenshots("large-map");

  const { width } = await boxOf("1-10-0");
  await page.check("#map-large");
  await page.waitForFunction(
    ([selector, before]) => document.querySelector(selector).getBoundingClientRect().width > 1.2 * before,
    [cell("1-10-0"), width],
  );
  await page.click("#map-zoom-in");
  await waitForCells(200, 700);
  await page.hover("#map");
  await page.mouse.wheel(0, -240);
  await waitForCells(40, 199);
  await page.press("#map", "0");
  await waitForCells(1080, 1080);

  await page.fill("#channel-search", " 3-14-2");
  await waitForText(`${cell("3-14-2")} .name`, "3-14-2");
  const found = await boxOf("3-14-2");
  assert.ok(found.width > 50, `the channel is ${found.width} pixels wide`);
  // A drag moves the map, and selects nothing.
  await page.mouse.move(found.x + 20, found.y + 20);
  await page.mouse.down();
  await page.mouse.move(found.x + 120, found.y + 20);
  await page.mouse.up();
  await page.waitForFunction(
    ([selector, x]) => Math.abs(document.querySelector(selector).getBoundingClientRect().x - x) < 3,
    [cell("3-14-2"), found.x + 100],
  );
  assert.equal(await page.inputValue("#part"), "sum");
  await page.press("#channel-search", "Enter");
  assert.equal(await page.inputValue("#part"), "3-14-2");

  await page.fill("#channel-search", "PADDLE");
  await waitForText("#map-caption", "2 channels match");
  assert.equal(await page.inputValue("#detector"), "scint");
  for (const [address, end] of Object.entries({ "5-14-8": "left", "5-14-9": "right" })) {
    await waitForText(`${cell(address)} .name`, `upstream_recoil_paddle_${end}_end`);
    await page.click(cell(address));
    assert.equal(await page.inputValue("#part"), address);
  }
  await page.fill("#channel-search", "nothing");
  await waitForText("#map-caption", "no channels match");
});
