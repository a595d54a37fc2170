import { execFileSync } from "node:child_process";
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

/** What kernray prints. @param {string[]} words */
export const kernray = (...words) =>
  execFileSync(`${process.env.KERNRAY}`, words, { cwd: LAB, stdio: "pipe" }).toString();

/** @param {string} address A page's name, perhaps with a fragment. */
export function urlOf(address) {
  const [name, hash = ""] = address.split("#");
  return Object.assign(pathToFileURL(join(LAB, name)), { hash }).href;
}

/** @param {Page} page @param {string} address */
export async function open(page, address) {
  // Else a change of the fragment alone would load nothing.
  if (page.url() !== "about:blank") await page.goto("about:blank");
  await page.goto(urlOf(address));
  await expect(page.locator("[aria-busy]")).toHaveCount(0);
}

/**
 * The cells of every row of a table, scrolling through it.
 * @param {Page} page
 * @param {string} [name] If more than one is in sight.
 */
export const cells = (page, name) =>
  page.getByRole("grid", { name }).evaluate(async (grid) => {
    /** @type {string[][]} */
    const rows = [];
    const start = grid.scrollTop;
    for (let top = 0; top < grid.scrollHeight; top += grid.clientHeight - 60) {
      grid.scrollTop = top;
      await new Promise(requestAnimationFrame);
      for (const row of grid.querySelectorAll("[aria-rowindex]")) {
        rows[Number(row.ariaRowIndex) - 2] = [...row.children].map((it) => `${it.textContent}`);
      }
    }
    grid.scrollTop = start;
    return rows;
  });

/** Each function with its own and its total samples. @param {Page} page */
export const functions = async (page) =>
  (await cells(page)).map((it) => `${it[4]} ${it[1]} ${it[3]}`);

/** @param {Page} page @param {string[]} expected Each chip's title and text. */
export const expectChips = (page, expected) =>
  expect
    .poll(() => page.locator(".chip").evaluateAll((all) => all.map((it) => it.ariaLabel)))
    .toEqual(expected.map((text) => `Remove ${text}`));

/** @param {Page} page @param {string} name */
export const showTab = (page, name) => page.getByRole("tab", { name }).click();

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
