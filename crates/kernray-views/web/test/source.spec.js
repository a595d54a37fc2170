// Lines, source and instructions, for a real recording of crates/kernray/tests/cli/workload.c.

import { cells, expect, open, press, showTab, test, text } from "./support.js";

/** @typedef {import("./support.js").Page} Page */

/** @param {Page} page @param {string} name */
const chosen = (page, name) =>
  page.getByRole("grid", { name }).getByRole("row", { selected: true });

/** Line 14 is `heavy`'s loop. @param {Page} page */
async function expectHotLineInContext(page) {
  await expect(chosen(page, "Source text")).toHaveText(/%14 +sink \^= i;$/);
  await expect(page.getByRole("row", { name: "void heavy(void) {" })).toBeInViewport();
  await expect(page.getByRole("row", { name: "A function that calls another" })).toBeInViewport();
  await expect(chosen(page, "Instructions")).toBeInViewport();
  await expect(page.locator("#code .related").filter({ hasText: /xor|eor/ })).toBeInViewport();
}

test("lines have the counts that report gives them, and sort by number", async ({ page }) => {
  await open(page, "workload.html#view=lines&search=workload.c");
  /** @type {{ srcline: string | null, samples: number }[]} */
  const reported = JSON.parse(text("lines.json")).events[0].rows;
  const ours = reported.filter((row) => row.srcline?.includes("workload.c"));
  const expected = ours.map((row) => `${row.srcline?.split("/").pop()} ${row.samples}`);
  await page.getByRole("button", { name: "Line", exact: true }).click();
  const rows = await cells(page);
  const shown = rows.map((it) => `${it[2].split(" ")[0]} ${it[1].replaceAll(",", "")}`);
  expect(shown.toSorted()).toEqual(expected.sort());
  expect(rows.find((row) => row[2].startsWith("workload.c:14 "))?.[3]).toBe("sink ^= i;");

  const numbers = shown.map((it) => Number.parseInt(it.split(":")[1], 10));
  expect(numbers[0]).toBeLessThan(10);
  expect(numbers).toEqual(numbers.toSorted((a, b) => a - b));
});

test("the mouse reads a hot line in context", async ({ page }) => {
  await open(page, "workload.html");
  await showTab(page, "Lines");
  await page.getByRole("gridcell", { name: "sink ^= i;" }).dblclick();
  await expectHotLineInContext(page);

  await page
    .locator("#code .related")
    .filter({ hasText: /xor|eor/ })
    .click();
  await expect(chosen(page, "Instructions")).toHaveText(/xor|eor/);
  await page.getByRole("gridcell", { name: "sink += i;" }).click();
  await expect(chosen(page, "Instructions")).not.toHaveText(/xor|eor/);
});

test("the keyboard does so too, and the address brings it back", async ({ page }) => {
  await open(page, "workload.html#search=heavy&sort=lines:2r");
  await press(page, "3 Home");
  // The lines after the loop have a sample now and then.
  const above = (await cells(page)).findIndex((row) => row[2].startsWith("workload.c:14 "));
  await press(page, `${"ArrowDown ".repeat(above)}Enter`);
  await expectHotLineInContext(page);
  await press(page, "ArrowUp");
  await expect(chosen(page, "Source text")).toContainText("i < 3000000");
  await press(page, "ArrowDown ArrowRight");
  await expect(page.getByRole("grid", { name: "Instructions" })).toBeFocused();

  await expect(page).toHaveURL(/view=source.*workload.c:14/);
  await page.reload();
  await expectHotLineInContext(page);
});

test("instructions have the shares that annotate gives them", async ({ page }) => {
  await open(page, "workload.html#view=lines&search=heavy");
  await page.getByRole("gridcell", { name: "sink ^= i;" }).dblclick();
  const total = Number(
    (await page.locator("#summary").innerText()).replaceAll(",", "").split(" ")[0],
  );
  /**
   * @type {{ event: string, instructions: { offset: number, text: string, samples: number }[] }[]}
   */
  const annotated = JSON.parse(text("heavy.json")).functions;
  const sampled = annotated[0].instructions.filter((it) => it.samples > 0);
  expect(sampled.length).toBeGreaterThan(0);
  const rows = await cells(page, "Instructions");
  for (const { offset, text, samples } of sampled) {
    const row = rows.find((row) => row[1] === `+0x${offset.toString(16)}`) ?? [];
    expect(row[2]).toBe(text);
    expect(Number.parseFloat(row[0])).toBeCloseTo((100 * samples) / total, 1);
  }
});

test("without --source-from a page holds neither source nor instructions", async ({ page }) => {
  await open(page, "private.html#view=lines");
  await expect(page.getByRole("grid")).toContainText("workload.c:14");
  await showTab(page, "Source");
  await expect(page.getByRole("grid")).toContainText("Export again with --source-from");
  const held = await page.evaluate(async () => {
    const { excerpts, listings } = await import("#profile");
    return [excerpts.size, listings.length];
  });
  expect(held).toEqual([0, 0]);
});
