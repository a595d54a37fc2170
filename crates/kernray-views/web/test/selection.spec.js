// The selection, and the address that holds it. In `known.html`, `app` has 70 samples, `tool` 20
// and a guest 10.

import {
  expect,
  expectChips,
  functions,
  kernray,
  open,
  pointAt,
  press,
  showTab,
  test,
  urlOf,
} from "./support.js";

/** @typedef {import("./support.js").Page} Page */

const APP = ["visit 40 40", "vfs_read 30 30", "main 0 70", "walk 0 70", "do_syscall 0 30"];

/** Whatever the order of equal rows. @param {Page} page @param {string[]} expected */
const expectFunctions = async (page, expected) =>
  expect((await functions(page)).sort()).toEqual(expected.toSorted());

test.beforeEach(({ page }) => open(page, "known.html"));

test("the mouse narrows every view to one guest", async ({ page }) => {
  await page.mouse.dblclick(...(await pointAt(page, 1, 0.95)));
  await expectChips(page, ["Machine guest/102"]);
  await expect(page.locator("#summary")).toContainText("10 of 100 samples");
  await expect(page.locator("#legend li")).toHaveText(["Guest kernel 100.0%"]);

  await page.getByLabel("Invert").check();
  await pointAt(page, 1, 0.1);
  await expect(page.getByRole("tooltip")).toHaveText(/^schedule.*100.00%, 10 samples$/);
  await page.getByLabel("Shares of").selectOption("the whole recording");
  await pointAt(page, 1, 0.9);
  await expect(page.getByRole("tooltip")).toHaveText(/^schedule.*kernel10.00%, 10 samples$/);
  await showTab(page, "Functions");
  await expectFunctions(page, ["schedule 10 10"]);

  await page.getByRole("button", { name: "Remove Machine" }).click();
  await expect(page.locator("#summary")).toContainText(": 100 samples");
  await expect(page.getByRole("grid")).toBeFocused();
});

test("the mouse narrows to one command, and to a thread, an object and a function", async ({
  page,
}) => {
  await showTab(page, "Functions");
  await page.getByRole("button", { name: "Narrow…" }).click();
  const commands = page.getByRole("group", { name: "Command" }).getByRole("option");
  await expect(commands).toHaveText(["70.00%app", "20.00%tool", "10.00%qemu"]);
  await commands.first().click();
  await expectFunctions(page, APP);

  await page.getByRole("gridcell", { name: "do_syscall" }).click();
  await page.getByRole("button", { name: "Narrow to [kernel.kallsyms]" }).click();
  await expectChips(page, ["Command app", "Object [kernel.kallsyms]"]);
  await expectFunctions(page, ["vfs_read 30 30", "main 0 30", "walk 0 30", "do_syscall 0 30"]);

  await page.getByRole("button", { name: "Clear all" }).click();
  await page.getByRole("gridcell", { name: "visit" }).dblclick();
  await expectFunctions(page, ["visit 40 40", "main 0 40", "walk 0 40"]);

  await page.getByRole("button", { name: "Remove Function visit" }).click();
  await page.getByLabel("Lanes").selectOption("Threads");
  await page.getByRole("button", { name: "tool 20" }).click();
  await expectChips(page, ["Thread tool 20"]);
  await expectFunctions(page, ["tool_main 20 20"]);
});

test("the keyboard narrows to one guest and to one command", async ({ page }) => {
  await press(page, "2 f g u e s t Enter");
  await expectChips(page, ["Machine guest/102"]);
  await expectFunctions(page, ["schedule 10 10"]);
  await expect(page.getByRole("grid")).toBeFocused();

  await press(page, "Escape f a p p Enter");
  await expectChips(page, ["Command app"]);
  await expectFunctions(page, APP);
  await expect(page.getByRole("row").nth(1)).toContainText("57.14%");
  await press(page, "w");
  await expect(page.getByRole("row").nth(1)).toContainText("40.00%");

  await press(page, "f ArrowDown Escape");
  await expect(page.locator("#picker")).toBeHidden();
  await expectChips(page, ["Command app"]);
});

test("a zoom is a selection, and so outlives inverting", async ({ page }) => {
  // `walk` calls itself, and only the inner one leads to `visit`.
  await page.mouse.dblclick(...(await pointAt(page, 5, 0.1)));
  await press(page, "i 2");
  await expectFunctions(page, ["visit 40 40", "main 0 40", "walk 0 40"]);

  await open(page, "known.html#inverted=1");
  await page.mouse.dblclick(...(await pointAt(page, 2, 0.5)));
  await expectChips(page, ["Stack ends vfs_read ← do_syscall"]);
  await expect(page.locator("#summary")).toContainText("30 of 100 samples");
});

test("an empty selection says so", async ({ page }) => {
  await open(page, "known.html#command=app&cpu=1");
  await expect(page.getByText("No sample is in the selection.")).toBeVisible();
  await page.getByRole("button", { name: "Remove its last condition" }).click();
  await expectChips(page, ["Command app"]);
  await expect(page.locator("#graph")).toBeFocused();
});

test("Esc clears the search, each chip and the cursor, wherever the keyboard is", async ({
  page,
}) => {
  await open(page, "known.html#view=functions&command=app&cpu=0&search=walk&cursor=walk");
  await page.getByRole("button", { name: "Theme" }).focus();
  await press(page, "Escape");
  await expect(page.getByRole("searchbox")).toHaveValue("");
  await press(page, "Escape");
  await expectChips(page, ["Command app"]);
  await press(page, "Escape Escape");
  await expect(page.locator("#details h2")).toHaveText("Where the time went");
  await expect(page).toHaveURL(/#view=functions$/);
});

/** All that a reader sees. @param {Page} page */
async function picture(page) {
  await page.mouse.move(0, 0);
  const canvases = page.locator("canvas:visible");
  return {
    text: await page.locator("body").ariaSnapshot(),
    theme: await page.evaluate(() => getComputedStyle(document.body).backgroundColor),
    canvases: await canvases.evaluateAll((all) =>
      all.map((it) => it instanceof HTMLCanvasElement && it.toDataURL()),
    ),
  };
}

test("a view made with the mouse comes back from its address", async ({ page }) => {
  await page.mouse.dblclick(...(await pointAt(page, 4, 0.1)));
  await page.getByLabel("Invert").check();
  await page.getByRole("button", { name: "CPU 0" }).click();
  await page.getByRole("button", { name: "Theme" }).click();
  await page.getByRole("searchbox").fill("Wal");
  await page.mouse.click(...(await pointAt(page, 3, 0.9)));
  await expect(page).toHaveURL(/box=/);
  const seen = await picture(page);

  await open(page, `known.html${new URL(page.url()).hash}`);
  expect(await picture(page)).toEqual(seen);
});

test("a view made with the keyboard survives a reload, and Back retraces it", async ({ page }) => {
  await press(page, "2 f a p p Enter t ArrowRight Enter w d");
  await page.getByRole("button", { name: "Total" }).press("Enter");
  await press(page, "/ w a l Enter Home");
  await expect(page).toHaveURL(/search=wal&cursor=walk/);
  const seen = await picture(page);
  await page.reload();
  await expect(page.getByRole("row", { selected: true })).toContainText("walk");
  expect(await picture(page)).toEqual(seen);

  await page.goBack();
  await expect(page.getByRole("searchbox")).toHaveValue("");
  for (let step = 0; step < 4; step++) await page.goBack();
  await expectChips(page, ["Command app"]);
  await page.goBack();
  await expectChips(page, []);
  await page.goForward();
  await expectFunctions(page, APP);
});

test("what an address gets wrong is passed over", async ({ page }) => {
  const junk = "view=x&event=x&cursor=x&box=9.x&begins=1e9&time=2,1&magnified=x&sort=functions:x";
  await open(page, `known.html#${junk}&line=x&instruction=7&region=x&theme=x&lanes=x`);
  await expect(page.locator("#summary")).toContainText(": 100 samples");
  await press(page, "2");
  expect(await functions(page)).toHaveLength(7);
});

test("a range selects the same samples as it does for --time", async ({ page }) => {
  // Samples lie on both of its ends.
  await open(page, "known.html#time=2.005,2.015");
  const option = `${await page.locator("#option").textContent()}`;
  const samples = kernray("script", "known.data", ...option.split(" ")).match(/ 2\.\d+: /g)?.length;
  expect(samples).toBe(10);
  await expect(page.locator("#summary")).toContainText("10 of 100 samples");
  await expect(page.locator("#ruler span").filter({ hasText: /^2 s$/ })).toBeVisible();
});

test("any selection has the samples that report gives for the same filters", async ({ page }) => {
  await open(page, "example.html");
  const tasks = await page.evaluate(async () => (await import("#profile")).tasks.slice(0, 8));
  let seed = 1;
  const below = (/** @type {number} */ limit) => {
    seed = (seed * 48271) % 2147483647;
    return seed % limit;
  };
  const counts = new Set();
  for (let round = 0; round < 12; round++) {
    const [{ command, thread, cpu }, start] = [tasks[below(tasks.length)], 474 + below(5)];
    const conditions = [
      ["machine", "machines", ["host", "guest/102", "guest/105"][below(3)]],
      ["command", "comms", command],
      ["thread", "tid", `${thread}`],
      ["cpu", "cpu", `${cpu}`],
      ["time", "time", `${start}.25,${start + 1 + below(5)}.5`],
    ].filter(() => below(5) < 2);
    const options = conditions.map(([, option, value]) => `--${option}=${value}`);
    /** @type {{ rows: { samples: number }[] }[]} */
    const events = JSON.parse(
      kernray("report", "example/perf.data", "--format=json", ...options),
    ).events;
    const count = events.flatMap((event) => event.rows).reduce((sum, row) => sum + row.samples, 0);
    const address = new URLSearchParams(conditions.map(([key, , value]) => [key, value]));
    await page.goto(urlOf(`example.html#${address}&round=${round}`));
    await expect(page.locator("#summary"), `${address}`).toContainText(
      `: ${count.toLocaleString("en")} `,
    );
    counts.add(count);
  }
  expect(counts.size).toBeGreaterThan(6);
});

test("an export names its filters, and has shares of the whole recording", async ({ page }) => {
  await open(page, "filtered.html#view=functions");
  await expect(page.locator("#filters")).toHaveText("Exported with --comms app --time 1.5,4");
  await expect(page.getByRole("row").nth(1)).toContainText("100.00%");
  await press(page, "w");
  await expect(page.getByRole("row").nth(1)).toContainText("50.00%");
});
