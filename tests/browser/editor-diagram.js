// Tests the diagram's labels, its zoom, and editing by the keyboard alone.

import assert from "node:assert/strict";

import { ctl, openEditor } from "./editor-steps.js";
import { clickButton, page, takeScreenshots, testPage, waitForText } from "./harness.js";

async function press(...keys) {
  for (const key of keys) await page.keyboard.press(key);
}

const focused = () =>
  page.evaluate(() => document.activeElement.id || document.activeElement.getAttribute("aria-label"));

/** Presses a key until the element with this id or label has the focus. */
async function pressUntil(key, wanted) {
  for (let presses = 0; (await focused()) !== wanted; presses += 1) {
    assert.ok(presses < 40, `${key} does not reach ${wanted}`);
    await press(key);
  }
}

const boxOf = (name) =>
  page.evaluate(
    (name) => document.querySelector(`[data-name='${name}'] rect`).getBoundingClientRect().toJSON(),
    name,
  );

/** Returns the pairs of arcs' labels and boxes that overlap. */
const overlaps = () =>
  page.evaluate(() => {
    const parts = [...document.querySelectorAll("#diagram .arc text, #diagram .node rect")];
    const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
    const isOverlap = (a, b) =>
      a.parentNode !== b.parentNode && overlap(a.getBoundingClientRect(), b.getBoundingClientRect());
    return parts.flatMap((a) =>
      parts.filter((b) => isOverlap(a, b)).map((b) => [a.textContent, b.textContent]),
    );
  });

await testPage(async () => {
  await openEditor();
  await waitForText("[data-to='trigger']", "queue");
  assert.equal(await page.locator("[data-to='trigger']").count(), 4);
  assert.deepEqual(await overlaps(), []);
  await takeScreenshots("editor-diagram");

  // The wheel zooms about the pointer, a drag pans, and both outlast a redraw.
  const fitted = await boxOf("beam");
  await page.mouse.move(fitted.x, fitted.y);
  await page.mouse.wheel(0, -360);
  await page.waitForFunction(
    (width) => document.querySelector("[data-name='beam'] rect").getBoundingClientRect().width > 2 * width,
    fitted.width,
  );
  const zoomed = await boxOf("beam");
  assert.ok(Math.hypot(zoomed.x - fitted.x, zoomed.y - fitted.y) < 3);
  await page.mouse.move(zoomed.x - 8, zoomed.y + 20);
  await page.mouse.down();
  await page.mouse.move(zoomed.x + 42, zoomed.y + 20, { steps: 4 });
  await page.mouse.up();
  await page.waitForResponse("**/page/state");
  await page.waitForResponse("**/page/state");
  assert.ok(Math.abs((await boxOf("beam")).x - zoomed.x - 50) < 2);
  await clickButton("Fit");
  assert.deepEqual(await boxOf("beam"), fitted);

  // From here on only keys are used. The focus outlasts a redraw.
  await pressUntil("Tab", "vtp, vtp-source");
  await press("+");
  assert.ok((await boxOf("beam")).width > 1.2 * fitted.width);
  await press("0");
  await pressUntil("ArrowRight", "events, event-table");
  await page.waitForResponse("**/page/state");
  await page.waitForResponse("**/page/state");
  await press("i");
  assert.equal(await focused(), "beam into events");
  await press("Delete");
  await pressUntil("ArrowLeft", "kinds, classify");
  await press("c");
  await pressUntil("ArrowRight", "events, event-table");
  await press("Enter");
  await pressUntil("ArrowLeft", "beam, acwec");
  await press("Delete", "Control+z");
  assert.equal(await focused(), "beam, acwec");
  await press("Enter");
  while (!(await page.locator("[data-key='min_hits'] input:focus").count())) await press("Tab");
  await press("5", "Escape");
  await pressUntil("ArrowRight", "trigger, trigger");
  await press("Delete");
  await pressUntil("Shift+Tab", "apply");
  await press("Enter");
  await waitForText("#verdict", "changed beam (min_hits), changed events (inputs), removed trigger");
  assert.equal(JSON.parse(ctl("status", "--json")).graph.events.inputs[0].from, "kinds");
});
