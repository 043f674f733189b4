// Tests each tab of `readout view`, on a run of configs/pi0.toml in the working directory. Removes the run.

import assert from "node:assert/strict";
import { readFileSync, rmSync } from "node:fs";

import { clickButton, errors, page, takeScreenshots, testPage, waitForText } from "./harness.js";

const RUN = "runs/run-000001";
const LONG_INTEGER = String(2n ** 62n + 1n);

const manifest = JSON.parse(readFileSync(`${RUN}/manifest.json`, "utf8"));
const openTab = (name) => page.click(`a[href='#${name}']`);
const card = (file) => page.locator(`[data-file='${file}']`);
const cellsOf = async (row) =>
  (await row.locator("td").allInnerTexts()).map((text) => text.replace(/\s/g, ""));
const rowWith = (table, hasText) => page.locator(`${table} tr`, { hasText }).first();
const csvRows = (file) =>
  readFileSync(`${RUN}/${file}`, "utf8")
    .trim()
    .split("\n")
    .map((line) => line.split(","));

async function testSummary() {
  await waitForText("#view-title", "Run 1");
  await waitForText("#run-facts", "<i>target-in</i>");
  await waitForText("#run-completeness", "complete, live time 100.00%");
  const [, decoded] = await cellsOf(rowWith("#run-totals", "hits.decoded"));
  assert.equal(decoded, String(manifest.totals.hits.decoded));
  await waitForText("#run-files", /journal.jsonl.*should have/s);
  await takeScreenshots("view-summary");
}

async function testHistograms() {
  await openTab("histograms");
  await card("flight.csv").locator(".hm").waitFor();
  await waitForText("[data-file='mass.csv']", /peak\s*0\.13/);
  await card("spectra.csv").locator(".scatterlayer").waitFor();
  const channel = csvRows("spectra.csv").at(-1)[0];
  const bins = csvRows("spectra.csv").filter(([name, , high]) => name === channel && high !== "inf");
  await card("spectra.csv").locator("select").selectOption(channel);
  await page.check("#saved-log");
  await page.waitForFunction(
    (counts) => {
      const plot = document.getElementById("plot-of-spectra.csv");
      return plot.layout.yaxis.type === "log" && plot.data[0].y.filter(Boolean).join() === counts;
    },
    bins.map(([, , , count]) => count).join(),
  );
  await takeScreenshots("view-histograms");
  const save = card("flight.csv").getByRole("link", { name: "Download" });
  const [download] = await Promise.all([page.waitForEvent("download"), save.click()]);
  assert.deepEqual(readFileSync(await download.path()), readFileSync(`${RUN}/flight.csv`));
}

async function testLines() {
  await openTab("lines");
  await waitForText("#saved-trigger-lines", /trig:pulser.*Hz/s);
  const { fired, accidental, kept } = manifest.totals.actors.trig.lines.singles;
  const singles = await cellsOf(rowWith("#saved-trigger-lines", "trig:singles"));
  assert.deepEqual(singles.slice(1, 4), [fired, accidental, kept].map(String));
  const pulser = await cellsOf(rowWith("#saved-trigger-lines", "trig:pulser"));
  assert.ok(Math.abs(parseFloat(pulser[4]) - 100) < 3, pulser[4]);
  await waitForText("#saved-lines", "frequency_hz");
  assert.deepEqual(await cellsOf(rowWith("#saved-lines table", "all")), csvRows("hum.csv")[1]);
  await card("hum.csv").locator("select").selectOption("100");
  const groups = csvRows("hum.csv").filter(([, hz]) => hz === "100");
  assert.equal(await page.locator("#saved-lines tr").count(), groups.length + 1);
  await takeScreenshots("view-lines");
}

async function testEvents() {
  await openTab("events");
  await waitForText("#rows-place", "rows 1 to 100");
  await clickButton("Next");
  await waitForText("#rows-place", "rows 101 to 200");
  const row = page.locator("#table-rows tr").nth(5);
  const [start, , hits, , , id] = await cellsOf(row);
  await row.press("Enter");
  await waitForText("#event-hits-title", `Event ${id}`);
  await waitForText("#event-hits-remark", new RegExp(`^${hits} hits, from members.parquet`));
  await takeScreenshots("view-events");
  await clickButton("Last");
  await waitForText("#rows-place", /to ([\d\s]+) of \1$/);
  await page.fill("#rows-time", start);
  await page.press("#rows-time", "Enter");
  await waitForText("#rows-place", "rows 105 to 204");
  await page.fill("#rows-time", "2 5");
  await page.press("#rows-time", "Enter");
  await waitForText("#table-remarks", '"2 5" is not a time');
  await page.selectOption("#table-file", "wide.csv");
  await waitForText("#table-rows", LONG_INTEGER);
}

async function testJournalAndAlarms() {
  await openTab("journal");
  await waitForText("#journal-remarks", "damaged or unfinished: 1");
  await takeScreenshots("view-journal");
  await page.selectOption("#journal-kind", "clock");
  await page.locator("#journal-entries", { hasText: "alarm" }).waitFor({ state: "hidden" });
  assert.equal((await cellsOf(page.locator("#journal-entries tr").last()))[3], LONG_INTEGER);

  await openTab("alarms");
  await waitForText("#run-alarms", "<b>disk</b>");
  assert.match(
    await rowWith("#run-alarms", "frames-lost:vtp").innerText(),
    /0:00\s.*1:30\s+1 min 30 s.*2:00/s,
  );
  assert.match(await rowWith("#run-alarms", "disk").innerText(), /0:01\s+not in this run.*4:00/s);
  await takeScreenshots("view-alarms");
}

await testPage(async () => {
  await testSummary();
  await testHistograms();
  await testLines();
  await testEvents();
  await testJournalAndAlarms();
  assert.deepEqual(errors, []);

  rmSync(RUN, { recursive: true });
  await openTab("events");
  await waitForText("#view-message", "may have been removed");
  // The browser logs each request that was refused.
  assert.ok(errors.splice(0).every((error) => error.includes("409")));
});
