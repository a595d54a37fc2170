// Between the two recordings, `visit` goes from 40 samples to 150 and `vfs_read` from 30 to none.

import { cells, expect, expectChips, open, pointAt, press, test, text } from "./support.js";

/**
 * @typedef {{ sym: string, change: number, error: number, verdict: string }} Row
 * @param {import("./support.js").Page} page
 * @param {string} name Of what `diff --format json` wrote.
 */
async function expectRowsOf(page, name) {
  /** @type {Row[]} */
  const rows = JSON.parse(text(`${name}.json`)).rows;
  const shown = await cells(page);
  expect(shown.map((it) => it[4]).sort()).toEqual(rows.map((row) => row.sym).sort());
  for (const { sym, change, error } of rows) {
    const [size, margin] = shown.find((it) => it[4] === sym) ?? [];
    expect(Math.abs(Number.parseFloat(size) - change)).toBeLessThan(0.006);
    expect(Math.abs(Number.parseFloat(margin.slice(1)) - error)).toBeLessThan(0.006);
  }
  for (const verdict of ["grew", "shrank"]) {
    const count = rows.filter((row) => row.verdict === verdict).length;
    await expect(page.getByRole("grid").locator(`.${verdict}`)).toHaveCount(count);
  }
}

for (const name of ["self", "children", "absolute", "uneven"]) {
  test(`the changes and their errors are those of diff: ${name}`, async ({ page }) => {
    await open(page, `${name}.html#view=functions`);
    await expectRowsOf(page, name);
  });
}

test("a comparison follows the selection as diff follows a filter", async ({ page }) => {
  await open(page, "self.html");
  await pointAt(page, 6, 0.1);
  const visit = /^visit.*40.00% to 83.33%: \+43.33% ±[\d.]+, grew$/;
  await expect(page.getByRole("tooltip")).toHaveText(visit);
  await expect(page.locator("#details")).toContainText("2 of 4 functions changed");

  await press(page, "2 f a p p Enter w");
  await expectChips(page, ["Command app"]);
  await expect(page.locator("#summary")).toContainText("70 of 100 samples → 150 of 180 samples");
  await expectRowsOf(page, "app");

  await press(page, "Escape");
  await page.getByLabel("With callees").check();
  await expectRowsOf(page, "children");
});
