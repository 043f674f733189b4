// Watches each default alarm begin, be seen and end, in a window of 1366x650. Also tests the token, the sound,
// the header's messages and the strip charts.
//
// tests/end_to_end/alarms.rs carries out each step that this script names on its standard error.

import assert from "node:assert/strict";

import { clickButton, errors, page, takeScreenshots, testPage, waitForText } from "./harness.js";

const TOKEN = "correct-horse-battery";

const step = (name) => console.error(`step: ${name}`);
const awaitAlarm = (id, state) => page.locator(`#alarm-list [data-id="${id}"].${state}`).waitFor();
const awaitBadge = (colour, hasText) => waitForText(`#run-state.${colour}`, hasText);

/** Presses the alarm's own button, and waits until the alarm is shown as seen. */
async function markSeen(id) {
  await page.click(`#alarm-list [data-id="${id}"] button`);
  await waitForText(`#alarm-list [data-id="${id}"] > small`, /^seen$/);
}

/** Waits until the History tab lists these alarms as ended, and draws its charts. */
async function awaitEnded(ids) {
  await page.click("a[href='#history']");
  for (const id of ids) await page.locator(`#past-alarms [data-id="${id}"].ended`).waitFor();
}

/** Counts the tones that the page plays. */
await page.addInitScript(() => {
  const { start } = globalThis.OscillatorNode.prototype;
  globalThis.tones = [];
  globalThis.OscillatorNode.prototype.start = function () {
    globalThis.tones.push(this.frequency.value);
    start.call(this);
  };
});
page.setDefaultTimeout(60_000);

await testPage(async () => {
  await page.setViewportSize({ width: 1366, height: 650 });
  await awaitBadge("warn", "No run is open");
  await page.check("#sound");

  step("eight links, of which the last stalls");
  const firstFaults = ["missing-link:vtp:2-8", "frames-lost:vtp"];
  for (const id of firstFaults) await awaitAlarm(id, "active");
  await awaitBadge("bad", /Run 1.*ALARM/);
  assert.match(await page.title(), /^\(\d\) ALARM: vtp: /);
  await page.waitForFunction(() => globalThis.tones.includes(880));
  const worstLink = page.locator("#links tr").nth(1);
  assert.match(await worstLink.textContent(), /^ROC 2, mask 8silent/);
  const isInView = (row) => {
    const { x, bottom } = row.getBoundingClientRect();
    return row.contains(row.ownerDocument.elementFromPoint(x + 5, bottom - 2));
  };
  assert.ok(await worstLink.evaluate(isInView));

  // The token is masked, and a wrong one is called wrong.
  await page.click(`#alarm-list [data-id="${firstFaults[0]}"] button`);
  await waitForText("#token-reason", "a change needs");
  assert.equal(await page.getAttribute("#token", "type"), "password");
  await page.fill("#token", "a-wrong-token-here");
  await clickButton("Continue");
  await waitForText("#token-reason", "the token is wrong");
  assert.doesNotMatch(await page.innerText("body"), /a-wrong-token/);
  await page.fill("#token", ` ${TOKEN} `);
  await page.press("#token", "Enter");
  await waitForText(`#alarm-list [data-id="${firstFaults[0]}"] > small`, /^seen$/);
  await markSeen(firstFaults[1]);
  await awaitBadge("bad", "ALARM");

  step("the crates die");
  await awaitAlarm("silence:vtp", "active");
  await markSeen("silence:vtp");
  await awaitEnded(firstFaults);

  step("kill the appliance");
  await awaitBadge("bad", "NO CONTACT");
  step("start it again");
  await awaitAlarm("crash:restarted", "active");
  await page.click(`#alarm-list [data-id="crash:restarted"] button`);
  await awaitEnded([...firstFaults, "silence:vtp", "crash:restarted"]);

  step("many faults at once");
  const laterFaults = [
    "frames-lost:vtp",
    "shedding:stuck",
    "not-recording:raw",
    "disk:filling",
    "actor-down:bad",
  ];
  for (const id of laterFaults) await awaitAlarm(id, "active");
  for (const id of laterFaults) await markSeen(id);
  await page.click("a[href='#shift']");
  await waitForText("#links", /losing [23]\d\.\d %/);
  await takeScreenshots("alarms");
  step("mend them");
  await awaitEnded(laterFaults.filter((id) => id !== "disk:filling"));
  await page.reload();
  await waitForText("#losses-chart", "frames not recorded");
  await waitForText("#rates-chart", "beam events");
  await takeScreenshots("history");

  step("a good run");
  await page.click("a[href='#shift']");
  await waitForText("#run-state", "Run 3");
  await clickButton("All seen");
  await clickButton("Stop run");
  await waitForText("#message", "run 3 is closed");
  await waitForText("#links", /mask 1sending, not in a run.*mask 2sending, not in a run/);
  await waitForText("#run-state", "Sending, not in a run");
  await page.locator("#message:empty").waitFor({ state: "attached" });
  await clickButton("Start run");
  await awaitBadge("good", "Run 4");
  assert.ok(await page.isHidden("#alarms"));

  step("remove the recorder");
  await awaitAlarm("not-recording:vtp", "active");
  await markSeen("not-recording:vtp");
  await awaitBadge("bad", "ALARM");

  step("kill the appliance");
  await awaitAlarm("crash:restarted", "active");
  await awaitEnded([...firstFaults, ...laterFaults, "silence:vtp"]);
  await waitForText("#losses-chart", "frames not recorded");
  const isExpected = (error) => /status of 401|ERR_CONNECTION|ERR_EMPTY_RESPONSE|Failed to fetch/.test(error);
  errors.splice(0, Infinity, ...errors.filter((error) => !isExpected(error)));
});
