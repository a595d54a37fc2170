import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";

/** The folder that holds the pages. */
export const LAB = process.env.KERNRAY_LAB ?? ".";

const places = (process.env.PATH ?? "").split(delimiter).map((folder) => join(folder, "chromium"));

/** The system's own Chromium, so that nothing is downloaded. */
export const launchOptions = {
  executablePath: places.find(existsSync) ?? "chromium",
  args: ["--disable-gpu", "--disable-quic"],
};
