// Tests that drafts and live changes are neither lost nor applied unawares, through reloads and restarts.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";

import {
  ctl,
  expectAnswer,
  expectRefusal,
  field,
  openEditor,
  restartAppliance,
  selectActor,
} from "./editor-steps.js";
import { page, takeScreenshots, testPage, waitForText } from "./harness.js";

const file = () => readFileSync("graph.toml", "utf8");
const waitForMark = (mark) => page.locator(`a[href='#graph'][data-mark='${mark}']`).waitFor();
const waitForValue = (key, value) => page.locator(`[data-key='${key}'] input[value='${value}']`).waitFor();

await testPage(async () => {
  // With no draft, the editor follows a restart with another graph.
  await openEditor();
  await selectActor("beam");
  writeFileSync("graph.toml", file().replace("window_ns = 16", "window_ns = 20"));
  await restartAppliance();
  await waitForValue("window_ns", 20);

  // A draft outlasts a reload.
  await field("min_hits").fill("7");
  await page.reload();
  await waitForText("#verdict", "There are changes that have not been applied");
  await waitForMark("draft");
  await selectActor("beam");
  await waitForValue("min_hits", 7);

  // After a restart it is out of date, and its edits can be made to the new graph.
  writeFileSync("graph.toml", file().replace("window_ns = 20", "window_ns = 24"));
  await restartAppliance();
  await expectRefusal("Apply live", "out of date");
  assert.deepEqual(JSON.parse(ctl("status", "--json")).graph_file.differences, []);
  await waitForText("#outdated-notice", "This draft is out of date");
  await expectAnswer("Carry my edits over", "with your edits");
  await waitForValue("window_ns", 24);
  await expectAnswer("Apply live", /changed beam \(min_hits\)$/);

  // The page and `ctl` say that the change is not in the file, until it is kept.
  const remark = /differs from its file, graph.toml, by live changes .*: actors.beam.min_hits/;
  await waitForText("#file-notice", remark);
  await waitForMark("not as in its file");
  assert.match(ctl("status"), remark);
  await takeScreenshots("editor-unsaved");
  const before = file();
  await expectAnswer("Keep after restart", "saved in graph.toml: actors.beam.min_hits");
  assert.equal(file(), before.replace("min_hits = 4", "min_hits = 7"));
  await waitForMark("");
  await restartAppliance();
  await page.reload();
  await selectActor("beam");
  await waitForValue("min_hits", 7);
  assert.ok(await page.isHidden("#file-notice"));
});
