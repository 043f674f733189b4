// Tests the Lines tab against a hot channel, stalls, showers and very few hits. Each is one run of hw-sim.
//
// tests/end_to_end/rate_spectrum_verdicts.rs starts the appliance, which tracks 16 frequencies that have no
// line. It leaves the path of hw-sim and the appliance's address in simulator.json.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { promisify } from "node:util";

import { page, takeScreenshots, testPage, waitForText } from "./harness.js";

const { program, url } = JSON.parse(readFileSync("simulator.json", "utf8"));
const NO_BEAM = "--beam-hz 0 --muon-hz 0";

/**
 * Sends one run. Returns the list's rows, as frequency and verdict, for each time that the page drew it.
 * @param {string} flags
 * @returns {Promise<[hz: number, verdict: string][][]>}
 */
async function watchRun(flags) {
  await page.evaluate(() => {
    const list = document.querySelector("#line-list");
    const lists = [];
    const row = ({ children }) => [parseFloat(children[0].textContent), children[1].textContent];
    const observer = new MutationObserver(() => lists.push([...list.children].slice(1).map(row)));
    observer.observe(list, { childList: true });
    Object.assign(window, { lists });
  });
  await promisify(execFile)(program, `--scenario desy --links 2 --to ${url} ${flags}`.split(" "));
  const drawn = await page.evaluate("lists.length");
  await page.waitForFunction((count) => globalThis.lists.length >= count, Number(drawn) + 2);
  return page.evaluate("lists");
}

/** Returns the frequencies that a list shows as lines. */
const linesIn = (list) => list.filter(([, verdict]) => /found|present/.test(verdict)).map(([hz]) => hz);

/** Returns the groups of channels in which the map shows a line, for each of its columns that has any. */
async function mappedLines() {
  const { x, y, z } = await page.evaluate("document.querySelector('#line-map').data[0]");
  const columns = x.map((hz, column) => [
    Math.round(parseFloat(hz)),
    y.filter((_, row) => z[row][column] > 0),
  ]);
  return Object.fromEntries(columns.filter(([, groups]) => groups.length));
}

async function testFewHits() {
  await watchRun(`${NO_BEAM} --seconds 2 --noise-hz 1`);
  await waitForText("#line-search", "Too few hits to tell");
  await waitForText("#line-list tr", /^60 Hztoo few hits/);
  await takeScreenshots("lines-few-hits");
}

async function testShowers() {
  const lists = await watchRun("--seconds 3 --beam-hz 30000");
  await waitForText("#line-search", /No lines. The limit is a depth of [\d.]+ %/);
  await waitForText("#line-list tr", /^311 Hzno line/);
  assert.deepEqual(lists.flatMap(linesIn), []);
  assert.deepEqual(await mappedLines(), {});
}

async function testStalls() {
  const stalls = Array.from({ length: 30 }, (_, stall) => `--stall all@${500 + 1526 * stall}+400`);
  const lists = await watchRun(`${NO_BEAM} --seconds 3 --hum 50:0.3 ${stalls.join(" ")}`);
  await waitForText("#line-list tr", /^(49\.\d+|50[.\d]*) Hzfound/);
  assert.deepEqual([...new Set(lists.flatMap(linesIn).map(Math.round))], [50]);
  assert.deepEqual(
    Object.keys(await mappedLines()).filter((hz) => hz !== "50"),
    [],
  );
  await takeScreenshots("lines-stalls");
}

async function testHotChannel() {
  const channels = "--noise-hz 1000 --channel 3:5:noise_hz=300000";
  const lists = await watchRun(`${NO_BEAM} --seconds 9 --hum 1234:0.22:4 ${channels}`);
  await waitForText("#line-search", "Lines found. Hot, and searched separately: 1-3-5.");
  const shown = lists.map((list) => linesIn(list).filter((hz) => Math.abs(hz - 1234) < 1));
  const sinceFound = shown.slice(shown.findIndex((lines) => lines.length));
  assert.ok(sinceFound.length >= 2 && sinceFound.every((lines) => lines.length === 1), JSON.stringify(shown));
  // The frequency is refined as the survey's span fills, and then stays.
  assert.ok(new Set(sinceFound.flat()).size <= 3, JSON.stringify(shown));
  const mapped = await mappedLines();
  assert.deepEqual(Object.keys(mapped), ["1234"]);
  assert.ok(
    mapped[1234].every((group) => /^(1-4-|all)/.test(group)),
    JSON.stringify(mapped),
  );
  await takeScreenshots("lines-hot-channel");
}

await testPage(async () => {
  await page.click("a[href='#lines']");
  await waitForText("#line-list", "311 Hz");
  await testFewHits();
  await testShowers();
  await testStalls();
  await testHotChannel();
});
