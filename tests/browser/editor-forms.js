// Tests the reasons that are given for mistyped values, Save as TOML, and the removal of the recorder.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

import { ctl, expectAnswer, expectRefusal, field, openEditor, selectActor } from "./editor-steps.js";
import { clickButton, page, saveDownload, takeScreenshots, testPage, waitForText } from "./harness.js";

const MISTAKES = [
  ["beam", "min_hits", "4x", /min_hits`: expected a whole number, not the text "4x"/],
  ["beam", "min_hits", "2.5", /expected a whole number, not the number 2.5$/],
  ["beam", "min_hits", "null", /expected a whole number, not the text "null"$/],
  ["beam", "window_ns", "16 ns", /write the number alone, with no unit$/],
  ["beam", "core", "one", /core`: expected a whole number or a list in \[ \], not the text "one"$/],
  ["raw", "warn_free_mib", "lots", /warn_free_mib`: expected a whole number/],
  ["kinds", "min_charge", "1,5", /item 1, `min_charge`: expected a number, .*a point for the decimals/],
  ["kinds", "min_charge", "1e999", /expected a number, not the text "1e999"$/],
  ["kinds", "when", "chrage > 5", /did you mean `charge`\?$/],
  ["kinds", "when", "colour > 5", /no column is named `colour`$/],
  ["events", "path", "mine.csv", /could name a file or a program/],
];
const LONG_CUT = Array(6).fill("(hits >= 4 and charge / hits > 100)").join(" or ");

const hasRecorder = () => "raw" in JSON.parse(ctl("status", "--json")).graph;

await testPage(async () => {
  await openEditor();
  for (const [actor, key, text, reason] of MISTAKES) {
    await selectActor(actor);
    await field(key).fill(text);
    await selectActor("vtp");
    await expectRefusal("Validate", reason);
    await waitForText("#actor h2", actor);
    assert.equal(await page.locator("#actor .wrong").count(), 1);
    await clickButton("Revert");
  }

  await selectActor("kinds");
  await field("when").fill(LONG_CUT);
  assert.ok(await field("when").evaluate((area) => area.scrollHeight <= area.clientHeight + 1));
  assert.ok(await field("when").evaluate((area) => area.scrollWidth <= area.clientWidth));
  await takeScreenshots("editor-expression");
  await clickButton("Revert");

  // The download is checked, and is the graph's file with only the edit changed and the password left out.
  await selectActor("beam");
  await field("min_hits").fill("0");
  await expectRefusal("Save as TOML", "0 is not from 1");
  await field("min_hits").fill("+6");
  await saveDownload("Save as TOML", "saved.toml");
  const file = readFileSync("graph.toml", "utf8");
  const expected = file.replace("min_hits = 4", "min_hits = 6").replace("shift:hunter2@", "");
  assert.equal(
    readFileSync("saved.toml", "utf8"),
    `# The credentials in this graph were left out.\n\n${expected}`,
  );
  await clickButton("Revert");

  await selectActor("raw");
  await expectAnswer("Remove actor", "They stop the recording by raw");
  await clickButton("Apply live");
  await waitForText("#recorder-question", "This change removes the recorder raw");
  await takeScreenshots("editor-question");
  await page.keyboard.press("Enter");
  await waitForText("#verdict", "Nothing was applied");
  assert.ok(hasRecorder());
  await clickButton("Apply live");
  await expectAnswer("Apply and stop recording", "removed raw");
  assert.ok(!hasRecorder());
});
