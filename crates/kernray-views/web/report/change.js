// How a part of the selection changed between two recordings, and whether by more than chance.
//
// These are the Chernoff intervals of `src/diff/statistics.rs`, which a selection made in the page
// cannot ask for. A test holds the two to the same figures.

import { faint, make } from "#dom";
import { amount, percent, signed } from "#format";
import { comparison } from "#profile";
import { sides } from "#sums";

/**
 * @typedef {{ share: number, squares: number }} Part
 * @typedef {{ sum: number, squares: number }} Base
 * @typedef {{ value: number, low: number, high: number }} Estimate
 * @typedef {{ values: number[], size: number, error: number, verdict: Verdict }} Change
 * @typedef {keyof typeof VERDICTS} Verdict
 */

/** Shares are summed in floating point, so equal counts may differ by this. */
const ROUNDING = 1e-12;

export const VERDICTS = {
  grew: { title: "Grew", colour: "#f4796b" },
  shrank: { title: "Shrank", colour: "#6aa9f0" },
  noise: { title: "Within sampling error", colour: "#dcdfe5" },
};

/** @param {number} seen @param {number} expected */
const relativeEntropy = (seen, expected) => (seen > 0 ? seen * Math.log(seen / expected) : 0);

/** The mean of the samples' shares, each weighted by itself. @param {Part} part */
const weightedMean = ({ share, squares }) => (share > 0 ? squares / share : 0);

/**
 * Bisects for where, on the way from `start` to `end`, a test begins to fail.
 * @param {number} start
 * @param {number} end
 * @param {(at: number) => boolean} holds
 */
function furthest(start, end, holds) {
  let [inside, limit] = [start, end];
  for (let round = 0; round < 30; round++) {
    const middle = (inside + limit) / 2;
    if (holds(middle)) inside = middle;
    else limit = middle;
  }
  return limit;
}

/** @param {Part} part @param {Base} base @param {number} threshold @returns {Estimate} */
function estimateShare(part, base, threshold) {
  const share = Math.min(1, part.share);
  const rest = Math.max(0, base.squares - part.squares) / Math.max(1 - share, 1 / base.sum);
  const weight = (1 - share) * weightedMean(part) + share * rest;
  // The effective sample size, and at most Kish's. With no samples, nothing is known.
  const samples = base.squares > 0 ? 1 / Math.max(weight, base.squares) : 0;
  const holds = (/** @type {number} */ p) =>
    samples * (relativeEntropy(share, p) + relativeEntropy(1 - share, 1 - p)) <= threshold;
  return { value: share, low: furthest(share, 0, holds), high: furthest(share, 1, holds) };
}

/** Takes the count to be Poisson. @type {typeof estimateShare} */
function estimateAmount(part, base, threshold) {
  const weight = Math.max(1, base.sum * Math.max(weightedMean(part), base.squares));
  const count = (part.share * base.sum) / weight;
  const holds = (/** @type {number} */ mean) =>
    mean - count + relativeEntropy(count, mean) <= threshold;
  const bound = (/** @type {number} */ limit) => weight * furthest(count, limit, holds);
  return { value: weight * count, low: bound(0), high: bound(4 * (count + threshold)) };
}

/**
 * @param {import("#sums").Weights[]} weights Before and after.
 * @param {number} index
 * @param {number} tests How many changes are judged together, for Bonferroni's correction.
 * @returns {Change}
 */
export function changeOf(weights, index, tests) {
  const threshold = Math.log((2 * Math.max(1, tests)) / (comparison?.errorRate ?? 1));
  const estimate = comparison?.absolute ? estimateAmount : estimateShare;
  const [before, after] = sides().map(({ base }, side) => {
    const part = { share: weights[side].share[index], squares: weights[side].squares[index] };
    return estimate(part, base, threshold);
  });
  const [lower, upper] = after.value < before.value ? [after, before] : [before, after];
  const scale = comparison?.absolute ? sides()[0].base.sum : 1;
  const size = (after.value - before.value) / scale;
  const chance = Math.hypot(lower.high - lower.value, upper.value - upper.low) / scale;
  const error = comparison?.exact ? 0 : chance;
  const least = Math.max(error, ROUNDING);
  const verdict = size > least ? "grew" : -size > least ? "shrank" : "noise";
  return { values: [before.value, after.value], size, error, verdict };
}

/** One side's share or amount. @param {number} value */
export const spelledValue = (value) =>
  comparison?.absolute ? amount(value, sides()[1].event.unit) : percent(value);

export const spelledError = (/** @type {Change} */ { error }) => `±${(100 * error).toFixed(2)}`;

/** In its verdict's colour. @param {Change} change */
export const shownSize = ({ size, verdict }) =>
  verdict === "noise" ? faint(signed(size)) : make("b", { class: verdict }, signed(size));

/** @param {Change} change */
export const sentence = (change) =>
  `${change.values.map(spelledValue).join(" to ")}: ${signed(change.size)} ` +
  `${spelledError(change)}, ${VERDICTS[change.verdict].title.toLowerCase()}`;
