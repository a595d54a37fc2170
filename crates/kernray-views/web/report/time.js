// Slots of time as the seconds that `script` prints and that `--time` takes.

import { clock } from "#profile";

/** Slots from the first up to, but not including, the second. @typedef {[number, number]} Range */

const BILLION = 1_000_000_000n;
const STEP = BigInt(clock.step);

/** In nanoseconds. @param {number} slot */
export const startOf = (slot) => clock.start + BigInt(slot) * STEP;

/** Exact, and without trailing zeros. @param {bigint} time */
export function seconds(time) {
  const fraction = `${time % BILLION}`.padStart(9, "0").replace(/0+$/, "");
  return fraction ? `${time / BILLION}.${fraction}` : `${time / BILLION}`;
}

export const ends = (/** @type {Range} */ range) => range.map((slot) => seconds(startOf(slot)));

/** The option includes its last nanosecond, which a range does not. @param {Range} range */
export const option = ([from, to]) =>
  `--time ${seconds(startOf(from))},${seconds(startOf(to) - 1n)}`;

/** The slots that cover `START,STOP`, if that is a range. @returns {Range | null} */
export function parseRange(text = "") {
  const parts = /^(\d+)(?:\.(\d{0,9}))?,(\d+)(?:\.(\d{0,9}))?$/.exec(text);
  if (!parts) return null;
  const slot = (/** @type {number} */ at) => {
    const time = BigInt(parts[at] + (parts[at + 1] ?? "").padEnd(9, "0"));
    return Math.max(0, Math.min(clock.slots, Number(time - clock.start) / clock.step));
  };
  const [from, to] = [Math.floor(slot(1)), Math.ceil(slot(3))];
  return from < to ? [from, to] : null;
}
