// `cargo xtask test` runs these tests, in a folder that it fills with pages of known content.

import { defineConfig } from "@playwright/test";
import { LAB, launchOptions } from "./test/browser.js";

export default defineConfig({
  testDir: "test",
  outputDir: `${LAB}/results`,
  reporter: "list",
  workers: 1,
  // No test is about speed: these only turn a hang into a failure.
  timeout: 100_000,
  expect: { timeout: 20_000 },
  use: { launchOptions, viewport: { width: 1200, height: 800 }, reuseContext: true },
});
