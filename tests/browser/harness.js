// Opens the page in Chromium, and provides the helpers that the test scripts beside this file use.
// A script is run as: node SCRIPT URL [DIRECTORY FOR SCREENSHOTS].

import assert from "node:assert/strict";
import { execSync } from "node:child_process";

import { chromium } from "playwright-core";

const [url, screenshotDirectory] = process.argv.slice(2);

/** The tests run at the last of these sizes, so taking screenshots leaves the window as it was. */
const SCREENSHOT_SIZES = [
  { width: 2560, height: 1440 },
  { width: 1366, height: 768 },
];

const browser = await chromium.launch({
  executablePath: execSync("command -v chromium").toString().trim(),
  args: ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"],
});
export const page = await browser.newPage({ viewport: { width: 1366, height: 768 } });

/** The page's console errors and warnings, its uncaught exceptions, and its requests to other servers. */
export const errors = [];
page.on("console", (message) => {
  if (["error", "warning"].includes(message.type())) errors.push(message.text());
});
page.on("pageerror", (error) => errors.push(error.stack));
page.on("request", (request) => {
  const isLocal = request.url().startsWith(url) || /^(blob|data):/.test(request.url());
  if (!isLocal) errors.push(request.url());
});

/** Waits until an element that matches `selector` is visible and contains the text or pattern `hasText`. */
export const waitForText = (selector, hasText) => page.locator(selector, { hasText }).first().waitFor();

export const clickButton = (name) => page.getByRole("button", { name, exact: true }).first().click();

/** Clicks a button that starts a download, and saves the download at `path`. */
export async function saveDownload(button, path) {
  const [download] = await Promise.all([page.waitForEvent("download"), clickButton(button)]);
  await download.saveAs(path);
}

/** Takes a screenshot at each size, if the script was given a directory for them. */
export async function takeScreenshots(name) {
  if (!screenshotDirectory) return;
  for (const size of SCREENSHOT_SIZES) {
    await page.setViewportSize(size);
    await page.waitForTimeout(2500);
    await page.screenshot({ path: `${screenshotDirectory}/${name}-${size.width}.png` });
  }
}

/** Loads the page and runs `steps`. Fails if they leave anything in `errors`. */
export async function testPage(steps) {
  try {
    await page.goto(url);
    await steps();
    assert.deepEqual(errors, []);
  } catch (error) {
    console.error(errors, (await page.innerText("body")).replaceAll("\n", " "));
    throw error;
  } finally {
    await browser.close();
  }
}
