// Threads running and waiting, and a vCPU in and out of its guest. The recordings are `pipe` and
// `intel` in crates/kernray/tests/cli/intervals, which begin at 10 s.

import { expect, expectChips, open, press, test } from "./support.js";

/** @typedef {import("./support.js").Page} Page */

/** The colour of a thread's strip, in the middle of the time that is shown. @param {Page} page */
const stripColour = (page, lane = 0) =>
  page.locator("#plot canvas").evaluate((/** @type {HTMLCanvasElement} */ canvas, lane) => {
    const y = ((lane + 1) * canvas.height) / document.querySelectorAll("#titles > *").length - 4;
    const [red, green, blue, alpha] =
      canvas.getContext("2d")?.getImageData(canvas.width / 2, y, 1, 1).data ?? [];
    if (alpha < 128) return "pale";
    return ["red", "green", "blue"][[red, green, blue].indexOf(Math.max(red, green, blue))];
  }, lane);

test("a thread's strip shows it running, blocked and waiting for a CPU", async ({ page }) => {
  for (const [time, colour] of [
    ["10.000002,10.000008", "green"],
    ["10.0001,10.0002", "pale"],
    ["10.001032,10.001038", "red"],
  ]) {
    await open(page, `waits.html#command=reader&magnified=${time}`);
    expect(await stripColour(page)).toBe(colour);
  }

  await open(page, "waits.html");
  await page.getByRole("button", { name: "reader 51" }).click();
  const account = ["Running 70 µs", "Waiting for a CPU 10 µs", "Blocked 1.02 ms"];
  await expect(page.locator("#phases li")).toHaveText(account);
  await open(page, "waits.html#thread=51&time=10.000005,10.000105");
  await expect(page.locator("#phases li")).toHaveText(["Running 5 µs", "Blocked 95 µs"]);
});

test("a vCPU is in and out of its guest, and its exits narrow by their reason", async ({
  page,
}) => {
  await open(page, "exits.html#magnified=10.000002,10.000008");
  expect(await stripColour(page)).toBe("blue");
  await page.locator("#plot canvas").hover({ position: { x: 100, y: 10 } });
  for (const part of ["vcpu 101", "In its guest 45 µs", "in the VMM 10 µs", "for a CPU 42 µs"]) {
    await expect(page.getByRole("tooltip")).toContainText(part);
  }

  await page.getByLabel("Event").selectOption("vm-exit");
  await press(page, "1 f c p u i d Enter");
  await expectChips(page, ["exit CPUID"]);
  await expect(page.locator("#summary")).toHaveText("2 of 7 intervals, 35 µs");
  await press(page, "f r u n n a b l e Enter");
  await expectChips(page, ["exit CPUID", "phase runnable"]);
  await expect(page.locator("#summary")).toContainText("30 µs");
});
