// Chromium on the page, for a script that is run as: node SCRIPT URL [DIRECTORY FOR SCREENSHOTS].

import assert from "node:assert/strict";
import { execSync } from "node:child_process";

import { chromium } from "playwright-core";

const [url, pictures] = process.argv.slice(2);

const browser = await chromium.launch({
  executablePath: execSync("command -v chromium").toString().trim(),
  args: ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"],
});
export const page = await browser.newPage({ viewport: { width: 1366, height: 768 } });
export const errors = [];
page.on("console", (message) => ["error", "warning"].includes(message.type()) && errors.push(message.text()));
page.on("pageerror", (error) => errors.push(error.stack));
page.on("request", (request) => request.url().startsWith(url) || /^(blob|data):/.test(request.url()) || errors.push(request.url()));

export const sees = (selector, hasText) => page.locator(selector, { hasText }).first().waitFor();
export const press = (name) => page.getByRole("button", { name, exact: true }).first().click();

export async function saves(button, name) {
  const [download] = await Promise.all([page.waitForEvent("download"), press(button)]);
  await download.saveAs(name);
}

export async function picture(name) {
  for (const [width, height] of pictures ? [[2560, 1440], [1366, 768]] : []) {
    await page.setViewportSize({ width, height });
    await page.waitForTimeout(2500);
    await page.screenshot({ path: `${pictures}/${name}-${width}.png` });
  }
}

/** Does the steps, which must cause no console error and no request to anywhere else. */
export async function visit(steps) {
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
