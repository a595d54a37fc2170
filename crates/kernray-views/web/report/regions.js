// Timed regions: how often each ran within the selection, and for how long.

import { figure } from "#details";
import { faint, find, make } from "#dom";
import { amount, counted, duration, grouped } from "#format";
import { regions } from "#profile";
import { isWanted } from "#search";
import { selectedTasks } from "#selection";
import { adjust, derived, state } from "#store";
import { Table } from "#table";

/** @typedef {import("#profile").Region} Region */
/** @typedef {ReturnType<typeof summary>} Summary */

const BARS = 32;

/** @param {Region} region */
function summary(region) {
  const [from, to] = state.time ?? [0, Number.POSITIVE_INFINITY];
  const [{ length, slot, task, summed }, isIn] = [region, selectedTasks()];
  /** How many of each row's spans are selected. */
  const counts = summed.map((many, i) => {
    const isInTime = many ? !state.time : slot[i] >= from && slot[i] < to;
    return isInTime && isIn[task[i]] ? many || 1 : 0;
  });
  const count = counts.reduce((sum, many) => sum + many, 0);
  const total = counts.reduce((sum, many, i) => sum + many * length[i], 0);
  /** By nearest rank, so that it is a length that was measured. @param {number} percent */
  const at = (percent) => {
    const rank = Math.max(1, Math.ceil((percent * count) / 100));
    let [row, seen] = [0, 0];
    while (row < counts.length && seen < rank) seen += counts[row++];
    return length[row - 1];
  };
  const figures = { mean: total / count, min: at(0), median: at(50), p99: at(99), max: at(100) };
  return { region, counts, count, total, ...figures };
}

/** @param {Region} region @param {number} length */
const inNanoseconds = ({ hz }, length) => (hz ? (length * 1e9) / hz : length);

/** @param {Region} region @param {number} length */
const spelled = (region, length) =>
  region.hz ? duration(inNanoseconds(region, length)) : amount(length, region.unit);

/** On a logarithmic scale, as lengths have long tails. @param {Summary} summary */
function histogram({ region, counts: selected, min, max }) {
  const [low, width] = [Math.log1p(min), (Math.log1p(max) - Math.log1p(min)) / BARS || 1];
  const counts = new Array(BARS).fill(0);
  for (const [row, many] of selected.entries()) {
    const index = Math.floor((Math.log1p(region.length[row]) - low) / width);
    if (many) counts[Math.min(BARS - 1, index)] += many;
  }
  const tallest = Math.max(...counts);
  const bar = (/** @type {number} */ count, /** @type {number} */ index) => {
    const title = `${counted(count, "span")} from ${spelled(region, Math.expm1(low + index * width))}`;
    return make("i", {
      title,
      style: `height: max(${Math.sign(count)}px, ${(100 * count) / tallest}%)`,
    });
  };
  return make("div", { class: "histogram" }, ...counts.map(bar));
}

const summaries = derived(
  () => [state.time, selectedTasks()],
  () => regions.map(summary).filter(({ count }) => count > 0),
);

const rows = derived(
  () => [summaries(), state.search],
  () => summaries().filter(({ region }) => isWanted(region.name)),
);

const chosen = () => rows().find((row) => row.region === state.region) ?? null;

/**
 * @param {string} title
 * @param {"total" | "mean" | "min" | "median" | "p99" | "max"} field
 * @param {number} [needs]
 * @returns {import("#table").Column<Summary>}
 */
const lengthColumn = (title, field, needs) => ({
  title,
  needs,
  width: `minmax(${field === "total" ? 112 : 76}px, 1fr)`,
  number: (row) => inNanoseconds(row.region, row[field]),
  // A unit that is no time is too long for each cell, and stands beside the name.
  show: (row) => [row.region.hz ? spelled(row.region, row[field]) : grouped(row[field])],
});

/** @type {Table<Summary>} */
const table = new Table(find("#timings"), {
  columns: [
    lengthColumn("Total", "total"),
    {
      title: "Count",
      width: "minmax(64px, 0.8fr)",
      number: (row) => row.count,
      show: (row) => [faint(grouped(row.count))],
    },
    {
      title: "Region",
      width: "minmax(0, 3fr)",
      text: (row) => row.region.name,
      show: ({ region }) => [region.name, faint(region.hz ? "" : ` in ${region.unit}`)],
    },
    lengthColumn("Min", "min", 720),
    lengthColumn("Median", "median"),
    lengthColumn("Mean", "mean", 720),
    lengthColumn("99%", "p99", 480),
    lengthColumn("Max", "max", 560),
  ],
  rows,
  chosen,
  choose: ({ region }) => adjust({ region, cursor: null }),
  whyEmpty: () => "No region matches the search and the selection.",
});

export const paint = () => table.paint();

export const content = derived(
  () => [chosen(), rows()],
  () => {
    const row = chosen() ?? table.rows()[0];
    if (!row) return make("div", {});
    const text = (/** @type {number} */ length) => spelled(row.region, length);
    const figures = [figure("Median", text(row.median)), figure("99% within", text(row.p99))];
    return make(
      "div",
      {},
      make("h2", {}, row.region.name),
      make("p", {}, faint(`${counted(row.count, "span")}, ${text(row.total)} in all`)),
      make("div", { class: "figures" }, ...figures),
      make("h3", {}, "Lengths, on a log scale"),
      histogram(row),
      make("div", { class: "ends" }, faint(text(row.min)), faint(text(row.max))),
    );
  },
);
