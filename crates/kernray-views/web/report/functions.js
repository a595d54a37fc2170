// The table of functions.

import { faint, find, swatch } from "#dom";
import { grouped, meter } from "#format";
import { functions, hasMachines } from "#profile";
import { derived, state, update } from "#store";
import { found, sums } from "#sums";
import { Table } from "#table";

/** @typedef {import("#profile").Func} Func */

/**
 * A share and a count.
 * @template {{ index: number }} Row
 * @param {string} title
 * @param {() => import("#sums").Weights} weights
 * @returns {import("#table").Column<Row>[]}
 */
export function weightColumns(title, weights) {
  const share = (/** @type {Row} */ row) => weights().share[row.index];
  const samples = (/** @type {Row} */ row) => weights().samples[row.index];
  return [
    { title, width: "112px", number: share, show: (row) => [meter(share(row))] },
    {
      title: "Samples",
      width: "88px",
      number: samples,
      show: (row) => [faint(grouped(samples(row)))],
    },
  ];
}

/**
 * @template Row
 * @param {(row: Row) => Func} func
 * @returns {import("#table").Column<Row>[]}
 */
export function functionColumns(func) {
  /** @param {string} title @param {string} width @param {(row: Row) => string} text */
  const aside = (title, width, text) => {
    return { title, width, text, show: (/** @type {Row} */ row) => [faint(text(row))] };
  };
  return [
    {
      title: "Function",
      width: "minmax(0, 3fr)",
      text: (row) => func(row).name,
      show: (row) => [swatch(func(row).kind), func(row).name],
    },
    aside("Object", "minmax(0, 1.3fr)", (row) => func(row).object),
    ...(hasMachines ? [aside("Machine", "110px", (row) => func(row).machine)] : []),
  ];
}

/** The functions that have selected samples and that the search finds. */
export const rows = derived(
  () => [sums(), found()],
  () => {
    const [{ samples }, matches] = [sums().byFunction.total, found().byFunction];
    return functions.filter(({ object, index }) => object && samples[index] > 0 && matches[index]);
  },
);

/** @type {Table<Func>} */
const table = new Table(find("#functions"), {
  columns: [
    ...weightColumns("Self", () => sums().byFunction.own),
    ...weightColumns("Total", () => sums().byFunction.total),
    ...functionColumns((/** @type {Func} */ func) => func),
  ],
  rows,
  chosen: () => state.func,
  choose: (func) => update({ func }),
  whyEmpty: () => "No function matches the search and the selection.",
});

export const paint = () => table.paint();
