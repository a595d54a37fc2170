// A smoke test in Firefox. The tests in Chromium go into the details.

import { test } from "./firefox.js";
import { expect, urlOf } from "./support.js";

const [ENTER, ESCAPE] = ["\uE007", "\uE00C"];

test("the report and the flame graph work", async ({ firefox }) => {
  /** @param {string} selector */
  const expectText = (selector) =>
    expect.poll(() => firefox.evaluate(`document.querySelector("${selector}")?.textContent ?? ""`));

  await firefox.open(urlOf("known.html"));
  await expectText("#summary").toContain(": 100 samples");
  const canvas = `document.querySelector("#graph canvas")`;
  const alpha = `${canvas}.getContext("2d").getImageData(300, 63, 1, 1).data[3]`;
  expect(await firefox.evaluate(alpha)).toBe(255);

  const edge = async (/** @type {string} */ name) =>
    Math.round(await firefox.evaluate(`${canvas}.getBoundingClientRect().${name}`));
  await firefox.doubleClick((await edge("right")) - 20, (await edge("top")) + 30);
  await expectText("#chips").toBe("Machineguest/102");

  await firefox.type(`${ESCAPE}2fapp${ENTER}/vis${ENTER}`);
  await expectText("#matches").toBe("57.14% in visit");
  await expect.poll(() => firefox.evaluate("location.hash")).toContain("search=vis");
  await firefox.reload();
  await expectText("#chips").toBe("Commandapp");
  await expectText("#functions .row").toMatch(/^57.14%40.*visit/);

  await firefox.open(urlOf("known.svg#zoom=1&search=walk"));
  await expectText("#zoom").toContain("10.00%");
  await expectText("#matches").toBe("70.00% in walk");
});
