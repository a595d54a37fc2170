// Prints how many seconds a report takes to draw itself, and then to answer a selection.

import { pathToFileURL } from "node:url";
import { chromium } from "@playwright/test";
import { launchOptions } from "./browser.js";

const browser = await chromium.launch(launchOptions);
try {
  const page = await browser.newPage({ viewport: { width: 1600, height: 900 } });
  /** Seconds since the page was asked for, once the next frame is on the screen. */
  const drawn = async () => {
    await page.evaluate(() => new Promise((done) => requestAnimationFrame(() => setTimeout(done))));
    return (await page.evaluate(() => performance.now())) / 1000;
  };
  await page.goto(pathToFileURL(process.argv[2]).href);
  await page.waitForFunction(() => !document.body.ariaBusy);
  const opened = await drawn();
  const summary = await page.locator("#summary").textContent();

  await page.keyboard.press("t");
  const start = await drawn();
  await page.keyboard.press("ArrowRight");
  const selected = (await drawn()) - start;
  const samples = Number(summary?.match(/([\d,]+) samples/)?.[1].replaceAll(",", ""));
  console.log(JSON.stringify({ opened, selected, samples }));
} finally {
  await browser.close();
}
