// The pictures are described in crates/kernray/tests/cli/web.rs.

import { expect, open, test, text } from "./support.js";

/** @typedef {import("./support.js").Page} Page */

/** Each box in sight, as its name and its extent in percent. @param {Page} page */
const boxes = (page) =>
  page.locator("#tiles > svg:not(.outside) > rect").evaluateAll((rects) => {
    const whole = rects[0].getBoundingClientRect();
    const across = (/** @type {number} */ x) => Math.round((100 * (x - whole.x)) / whole.width);
    return rects.map((rect) => {
      const { left, right } = rect.getBoundingClientRect();
      const name = rect.previousElementSibling?.textContent?.split("\n")[0];
      return `${name} ${across(left)}-${across(right)}`;
    });
  });

/** @param {Page} page @param {string} name */
const box = (page, name) => page.locator("#tiles > svg", { hasText: new RegExp(`^${name}\\n`) });

test("boxes are as wide as their shares, and zoom and search work", async ({ page }) => {
  await open(page, "known.svg");
  expect((await boxes(page)).join(", ")).toBe(
    "all 0-100, guest/102 0-10, host 10-100, qemu 0-10, app 10-80, tool 80-100, schedule 0-10, " +
      "main 10-80, tool_main 80-100, walk 10-80, do_syscall 10-40, walk 40-80, vfs_read 10-40, " +
      "visit 40-80",
  );
  await expect(box(page, "all")).toContainText("100 samples, 100.00%");

  page.once("dialog", (dialog) => dialog.accept("walk"));
  await page.locator("#search").click();
  await expect(page.locator("#matches")).toHaveText("70.00% in walk");
  await expect(page.locator("#tiles > svg:not(.dim)")).toHaveCount(2);

  await box(page, "do_syscall").locator("rect").click();
  const path = ["all", "host", "app", "main", "walk", "do_syscall", "vfs_read"];
  await expect(page.locator("#zoom")).toHaveText("← Zoom out from 30.00% of the whole");
  await page.reload();
  expect(await boxes(page)).toEqual(path.map((name) => `${name} 0-100`));
  await expect(page.locator(".above:not(.outside)")).toHaveCount(5);
  await page.keyboard.press("Escape");
  await expect(page.locator(".dim")).toHaveCount(0);
  await page.keyboard.press("Escape");
  await expect(page.locator("#zoom")).toHaveText("");
  expect(await boxes(page)).toContain("visit 40-80");
});

test("a search counts as in the report, with the boxes that are too narrow to draw", async ({
  page,
}) => {
  // 1, and 10 to 19, and 100 make 246 of the 5,050 samples.
  await open(page, "many.svg#search=F1");
  await expect(page.locator("#matches")).toHaveText("4.87% in f1, f10, f11 and 9 more");
  await expect(box(page, "f1")).toHaveCount(0);

  for (const address of ["many.*#search=f1", "example.*#search=kvm", "example.*#search=102"]) {
    await open(page, address.replace("*", "html"));
    const verdict = `${await page.locator("#matches").textContent()}`;
    expect(verdict).toMatch(/% in /);
    await open(page, address.replace("*", "svg"));
    await expect(page.locator("#matches")).toHaveText(verdict);
  }
});

test("the filters are named", async ({ page }) => {
  await open(page, "filtered.svg");
  await expect(page.getByText("30 samples, with --comms app --time 1.5,4")).toBeVisible();
});

test("the example has as many samples as in report", async ({ page }) => {
  await open(page, "example.svg");
  await expect(box(page, "all")).toContainText("2,199 samples");
  await expect(box(page, "crypto_sha3_update")).toContainText("435 samples, 19.78%");
});

test("hostile names stay text", async ({ page }) => {
  await open(page, "hostile.svg");
  expect(await boxes(page)).toContainEqual(expect.stringContaining(text("hostile.txt")));
  await expect(page.locator("img, marquee, parsererror")).toHaveCount(0);
});

test("a difference is red, blue or grey, and what has gone is still there", async ({ page }) => {
  await open(page, "diff.svg");
  /** @param {string} name */
  const redness = async (name) => {
    const fill = `${await box(page, name).locator("rect").getAttribute("fill")}`;
    return Math.trunc((Number(`0x${fill.slice(1, 3)}`) - Number(`0x${fill.slice(5)}`)) / 20);
  };
  expect(await redness("visit")).toBeGreaterThan(0);
  expect(await redness("vfs_read")).toBeLessThan(0);
  expect(await redness("tool_main")).toBeCloseTo(0);
  await expect(box(page, "vfs_read")).toContainText(/30.00% to 0.00%: -30.00% ±.*, shrank/);
});
