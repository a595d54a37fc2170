// The pages are described in crates/kernray/tests/cli/web.rs. `known.html` has 100 samples.

import {
  cells,
  expect,
  expectChips,
  functions,
  open,
  pointAt,
  press,
  showTab,
  test,
  text,
} from "./support.js";

/** @typedef {import("./support.js").Page} Page */

/** @param {Page} page @param {string} name */
const neighbours = (page, name) => page.getByRole("region", { name }).getByRole("button");

/** Near the right end of a box. @param {Page} page @param {number} depth @param {number} end */
const pixel = (page, depth, end) =>
  page.locator("#graph canvas").evaluate(
    (/** @type {HTMLCanvasElement} */ canvas, [depth, end]) => {
      const [x, y] = [end * canvas.width - 8, 20 * depth + 3];
      const [red, , blue, alpha] = canvas.getContext("2d")?.getImageData(x, y, 1, 1).data ?? [];
      return { isWarm: red > blue, isDim: alpha < 255 };
    },
    [depth, end],
  );

test.describe("a known profile", () => {
  test.beforeEach(({ page }) => open(page, "known.html"));

  test("the flame graph zooms and inverts", async ({ page }) => {
    const tooltip = page.getByRole("tooltip");
    const legend = ["Kernel 30.0%", "User 60.0%", "Guest kernel 10.0%"];
    await expect(page.locator("#legend li")).toHaveText(legend);
    expect(await pixel(page, 3, 0.7)).toEqual({ isWarm: true, isDim: false });
    expect(await pixel(page, 3, 1)).toEqual({ isWarm: false, isDim: false });

    const syscall = await pointAt(page, 5, 0.55);
    await expect(tooltip).toHaveText(/^do_syscall.*host.*30.00%, 30 samples$/);
    await page.mouse.dblclick(...syscall);
    await expectChips(page, ["Machine host", "Command app", "Stack begins main → … → do_syscall"]);
    await pointAt(page, 6, 0.98);
    await expect(tooltip).toHaveText(/^vfs_read/);
    await page.getByRole("button", { name: "Clear all" }).click();
    await pointAt(page, 3, 0.98);
    await expect(tooltip).toHaveText(/^schedule.*guest\/102/);

    await page.getByLabel("Invert").check();
    await pointAt(page, 1, 0.1);
    await expect(tooltip).toHaveText(/^visit.*40 samples$/);
    await pointAt(page, 2, 0.5);
    await expect(tooltip).toHaveText(/^do_syscall.*30 samples$/);
  });

  test("the table sorts, and leads to callers and callees", async ({ page }) => {
    await showTab(page, "Functions");
    const hottest = ["visit 40 40", "vfs_read 30 30", "tool_main 20 20", "schedule 10 10"];
    expect((await functions(page)).slice(0, 4)).toEqual(hottest);
    await page.getByRole("button", { name: "Total" }).click();
    expect((await functions(page)).slice(0, 3)).toEqual(["main 0 70", "walk 0 70", "visit 40 40"]);
    await page.getByRole("button", { name: "Function", exact: true }).dblclick();
    expect((await functions(page))[0]).toBe("walk 0 70");

    await page.getByRole("gridcell", { name: "walk" }).click();
    await expect(neighbours(page, "Callers")).toHaveText([/^70.00%main/]);
    await expect(neighbours(page, "Callees")).toHaveText([/^40.00%walk/, /^30.00%do_syscall/]);
    await neighbours(page, "Callees").last().click();
    await expect(neighbours(page, "Callees")).toHaveText([/^30.00%vfs_read/]);
    await expect(page.getByRole("row", { selected: true })).toContainText("do_syscall");
  });

  test("a search dims the graph and filters the table", async ({ page }) => {
    await page.getByRole("searchbox").fill("MAIN");
    await expect(page.locator("#matches")).toHaveText("90.00% in main, tool_main");
    expect(await pixel(page, 3, 0.7)).toMatchObject({ isDim: false });
    expect(await pixel(page, 4, 0.7)).toMatchObject({ isDim: true });
    await showTab(page, "Functions");
    expect(await functions(page)).toEqual(["tool_main 20 20", "main 0 70"]);
    await page.getByRole("searchbox").fill("(");
    await expect(page.getByRole("grid")).toContainText("No function in the selection matches");
    await expect(page.locator("#matches")).toHaveText("No match");
  });

  test("a selection in the timeline filters the rest", async ({ page }) => {
    const summary = page.locator("#summary");
    const { x = 0, y = 0, width = 0 } = (await page.locator("#plot").boundingBox()) ?? {};
    await page.mouse.move(x + 0.3 * width, y + 10);
    await page.mouse.down();
    await page.mouse.move(x + width / 2, y + 10);
    await page.mouse.move(x + width + 20, y + 10);
    await page.mouse.up();
    await expect(summary).toContainText("60 of 100 samples");
    await pointAt(page, 6, 0.1);
    await expect(page.getByRole("tooltip")).toHaveText(/^vfs_read.*50.00%, 30 samples$/);

    await page.getByRole("button", { name: "CPU 1" }).click();
    await showTab(page, "Functions");
    expect(await functions(page)).toEqual(["tool_main 20 20", "schedule 10 10"]);
    await page.getByRole("button", { name: "Magnify" }).click();
    await expect(page.locator("#ruler span").first()).toHaveText(/^1\.[6-9]\d* s$/);
    await page.getByRole("button", { name: "Clear all" }).click();
    await expect(summary).toContainText(": 100 samples");
  });

  test("the keyboard is enough", async ({ page }) => {
    const chosen = page.locator("#details h2");
    await press(page, "ArrowDown ArrowDown ArrowDown ArrowRight");
    await expect(chosen).toHaveText("tool_main");
    await press(page, "Enter");
    await expectChips(page, ["Machine host", "Command tool", "Stack begins tool_main"]);
    await press(page, "Escape Escape Escape Escape i ArrowDown");
    await expect(chosen).toHaveText("visit");
    await press(page, "2 ArrowDown");
    await expect(chosen).toHaveText("vfs_read");
    await press(page, "/ t o o l Enter Home");
    await expect(chosen).toHaveText("tool_main");
    await press(page, "/ Escape t ArrowRight");
    expect(await functions(page)).toEqual(["visit 40 40", "main 0 40", "walk 0 40"]);
    await press(page, Array(10).fill("Shift+ArrowRight").join(" "));
    await expect(page.locator("#summary")).toContainText("70 of 100 samples");
    await press(page, "Escape ?");
    await expect(page.getByRole("heading", { name: "Keys" })).toBeVisible();
    await press(page, "Escape");
    await expect(page.getByRole("heading", { name: "Keys" })).toBeHidden();
  });

  test("a function chosen in one view is the cursor in the others", async ({ page }) => {
    await page.mouse.click(...(await pointAt(page, 6, 0.55)));
    await showTab(page, "Functions");
    await expect(page.getByRole("row", { selected: true })).toContainText("vfs_read");
    await page.getByRole("gridcell", { name: "tool_main" }).click();
    await press(page, "1 ArrowLeft");
    await expect(page.locator("#details h2")).toHaveText("main");
  });

  test("the timeline and the side panel fold", async ({ page }) => {
    const size = async () =>
      (await page.locator("#graph").boundingBox()) ?? { width: 0, height: 0 };
    const before = await size();
    await page.getByRole("button", { name: "Timeline" }).click();
    await page.getByRole("button", { name: "Side panel" }).click();
    const after = await size();
    expect([after.width - before.width > 250, after.height - before.height > 80]).toEqual([
      true,
      true,
    ]);
    await press(page, "T d");
    expect(await size()).toEqual(before);
  });

  test("names keep their room in a narrow window", async ({ page }) => {
    await showTab(page, "Functions");
    for (const [width, least] of [
      [900, 250],
      [400, 200],
    ]) {
      await page.setViewportSize({ width, height: 800 });
      const name = page.getByRole("gridcell", { name: "vfs_read" });
      await expect.poll(() => name.evaluate((it) => it.clientWidth)).toBeGreaterThan(least);
      await expect
        .poll(() => page.evaluate(() => document.documentElement.scrollWidth))
        .toBe(width);
    }
  });

  test("the theme is the system's until it is changed", async ({ page }) => {
    const body = page.locator("body");
    await expect(body).toHaveCSS("background-color", "rgb(255, 255, 255)");
    await page.emulateMedia({ colorScheme: "dark" });
    await expect(body).not.toHaveCSS("background-color", "rgb(255, 255, 255)");
    await page.getByRole("button", { name: "Theme" }).click();
    await expect(body).toHaveCSS("background-color", "rgb(255, 255, 255)");
  });
});

test("hostile names stay text, and a missing name has its reason and fix", async ({ page }) => {
  const shown = text("hostile.txt");
  await open(page, "hostile.html");
  await pointAt(page, 2, 0.1);
  await expect(page.getByRole("tooltip").locator("b")).toHaveText(shown);
  await press(page, "2 ArrowDown");
  await expect(page.locator("#details h2")).toHaveText(shown);
  await press(page, "ArrowDown");
  await expect(page.locator("#details .note")).toHaveText(/no-symbols.*Fix: .*--symbols-from/);
  await showTab(page, "Findings");
  await expect(page.locator("#findings dd").filter({ hasText: shown }).last()).toBeVisible();
  await expect(page.locator("img, marquee")).toHaveCount(0);
  await expect(page).toHaveTitle("<marquee>&amp; – kernray");
});

test.describe("a hundred functions", () => {
  test.beforeEach(({ page }) => open(page, "many.html#view=functions"));

  test("a search in a table that is scrolled to its end shows the hottest rows", async ({
    page,
  }) => {
    await press(page, "End ArrowUp");
    await expect(page.getByRole("row", { selected: true })).toBeInViewport();
    await page.getByRole("searchbox").fill("f");
    await expect(page.getByRole("gridcell", { name: "f100" })).toBeInViewport();
    await press(page, "Enter End");
    await page.getByRole("searchbox").fill("f9");
    await expect(page.getByRole("gridcell", { name: "f99" })).toBeInViewport();
  });

  test("numbers in names sort as numbers, and ties go by share", async ({ page }) => {
    await page.getByRole("searchbox").fill("f");
    await page.getByRole("button", { name: "Function", exact: true }).click();
    expect((await functions(page)).slice(8, 11)).toEqual(["f9 9 9", "f10 10 10", "f11 11 11"]);
    await page.getByRole("button", { name: "Object" }).click();
    expect((await functions(page)).slice(0, 2)).toEqual(["f100 100 100", "f99 99 99"]);
  });

  test("a caller without a name has its reason and fix too", async ({ page }) => {
    await showTab(page, "Flame graph");
    await page.mouse.click(...(await pointAt(page, 2, 0.5)));
    await expect(page.locator("#details .note")).toHaveText(/no map.*unmapped.*Fix: record with/);
    await pointAt(page, 2, 0.6);
    await expect(page.getByRole("tooltip")).toHaveText(/^\[unnamed: unmapped\].*no map.*Fix: /);
  });

  test("a list that is made longer keeps the keyboard", async ({ page }) => {
    await page.getByRole("button", { name: "76 more" }).press("Enter");
    await expect(page.locator(":focus")).toContainText("f76");
  });
});

test("timed regions follow the selection", async ({ page }) => {
  await open(page, "regions.html");
  expect(await cells(page)).toEqual([
    ["5.05 ms", "100", "lock", "1 µs", "50 µs", "50.5 µs", "99 µs", "100 µs"],
    ["21 µs", "3", "<b>irq</b>", "7 µs", "7 µs", "7 µs", "7 µs", "7 µs"],
  ]);
  await press(page, "End");
  await expect(page.locator("#details")).toContainText("3 spans, 21 µs in all");

  await open(page, "regions-and-samples.html");
  await showTab(page, "Regions");
  await page.getByRole("button", { name: "CPU 1" }).click();
  expect((await cells(page, "Regions")).map((row) => row[2])).toEqual(["<b>irq</b>"]);
  await press(page, "t Escape ArrowRight");
  expect((await cells(page, "Regions")).map((row) => row.slice(1, 3))).toEqual([["5", "lock"]]);
});

test("calls that were summed count as single ones do", async ({ page }) => {
  await open(page, "measured.html");
  const [[, count, name, min, median, , , max]] = await cells(page);
  expect([count, name]).toEqual(["1,000,004", "work in instructions"]);
  expect([min, median, max].map((text) => Number.parseInt(text, 10))).toEqual([10, 20, 500]);
});

test("call counts stand beside the regions", async ({ page }) => {
  await open(page, "regions-and-samples.html#view=regions");
  expect(await cells(page, "Calls")).toEqual([["73", "work", "kernel.elf"]]);
  await page.getByRole("gridcell", { name: "work" }).click();
  await expect(neighbours(page, "Calls by caller")).toHaveText(["70kmain", "3halt"]);
});

/**
 * @typedef {{ sym: string | null, inlined?: true, dso: string,
 *   reason?: string, samples: number, total_samples: number }} Row
 */

/** @param {string} name @returns {{ name: string, rows: Row[] }[]} */
const reported = (name) => JSON.parse(text(name)).events;
const plain = (/** @type {string} */ number) => number.replaceAll(",", "");

for (const name of ["example", "workload"]) {
  test(`every function of the ${name} has the counts that report gives it`, async ({ page }) => {
    await open(page, `${name}.html`);
    await showTab(page, "Functions");
    const events = reported(`${name}.json`);
    for (const event of events) {
      if (events.length > 1) await page.getByLabel("Event").selectOption(event.name);
      const expected = event.rows.map(({ sym, inlined, dso, reason, samples, total_samples }) => {
        const name = sym ?? `[unnamed: ${reason}] in ${dso}`;
        return `${name}${inlined ? " (inlined)" : ""} ${samples} ${total_samples} ${dso}`;
      });
      const rows = await cells(page);
      const shown = rows.map((it) => `${it[4]} ${plain(it[1])} ${plain(it[3])} ${it[5]}`);
      expect(shown.sort()).toEqual(expected.sort());
      const total = event.rows.reduce((sum, row) => sum + row.samples, 0);
      await expect(page.locator("#summary")).toContainText(`${total.toLocaleString("en")} samples`);
    }
  });
}
