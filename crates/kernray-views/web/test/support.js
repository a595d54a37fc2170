import { readFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { test as base, expect } from "@playwright/test";
import { LAB } from "./browser.js";

/** @typedef {import("@playwright/test").Page} Page */

export { expect };

/** Every test also fails if its page logs an error, or asks for anything outside itself. */
export const test = base.extend({
  page: async ({ page }, use) => {
    /** @type {string[]} */
    const faults = [];
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
    page.on("request", (request) => {
      const url = request.url();
      const isThePage = request.isNavigationRequest() && url.startsWith("file:");
      if (!isThePage && !url.startsWith("data:")) faults.push(`asked for ${url}`);
    });
    await use(page);
    expect(faults).toEqual([]);
  },
});

export const text = (/** @type {string} */ name) => readFileSync(join(LAB, name), "utf8");

/** @param {Page} page @param {string} name */
export async function open(page, name) {
  await page.goto(pathToFileURL(join(LAB, name)).href);
  await expect(page.locator("[aria-busy]")).toHaveCount(0);
}

/** The cells of every row of the table in sight, scrolling through it. @param {Page} page */
export const cells = (page) =>
  page.getByRole("grid").evaluate(async (grid) => {
    /** @type {string[][]} */
    const rows = [];
    for (let top = 0; top < grid.scrollHeight; top += grid.clientHeight - 60) {
      grid.scrollTop = top;
      await new Promise(requestAnimationFrame);
      for (const row of grid.querySelectorAll("[aria-rowindex]")) {
        rows[Number(row.ariaRowIndex) - 2] = [...row.children].map((it) => `${it.textContent}`);
      }
    }
    grid.scrollTop = 0;
    return rows;
  });

/**
 * Moves the mouse to a place in the flame graph.
 * @param {Page} page
 * @param {number} depth
 * @param {number} share Of the way across.
 */
export async function pointAt(page, depth, share) {
  const box = await page.locator("#graph canvas").boundingBox();
  if (!box) throw new Error("the flame graph is not shown");
  const [x, y] = [box.x + share * box.width, box.y + 20 * depth + 10];
  await page.mouse.move(x, y);
  return /** @type {const} */ ([x, y]);
}

/** @param {Page} page @param {string} keys Separated by spaces. */
export async function press(page, keys) {
  for (const key of keys.split(" ")) await page.keyboard.press(key);
}
