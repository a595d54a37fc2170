// Numbers as people read them.

import { make } from "#dom";

const GROUPED = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

export const grouped = (/** @type {number} */ number) => GROUPED.format(number);

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;

export const percent = (/** @type {number} */ share) => `${(100 * share).toFixed(2)}%`;

export const signed = (/** @type {number} */ share) => (share < 0 ? "" : "+") + percent(share);

export const baseName = (/** @type {string} */ path) => path.slice(path.lastIndexOf("/") + 1);

/** A percentage with a bar. @param {number} share @param {number} full What fills the bar. */
export const meter = (share, full = 1) =>
  make(
    "span",
    { class: "meter", style: `--share: ${percent(share / (full || 1))}` },
    percent(share),
  );

/** To three digits. @param {number} nanoseconds */
export function duration(nanoseconds) {
  const power = Math.max(0, Math.min(3, Math.floor(Math.log10(nanoseconds || 1) / 3)));
  const number = nanoseconds / 1000 ** power;
  const step = number / 100 || 1;
  const decimals = Math.max(0, Math.min(9, -Math.floor(Math.log10(step) + 1e-9)));
  return `${Number(number.toFixed(decimals))} ${["ns", "µs", "ms", "s"][power]}`;
}

/** @param {number} number @param {string} unit */
export const amount = (number, unit) =>
  unit === "nanoseconds" ? duration(number) : `${grouped(number)} ${unit}`;
