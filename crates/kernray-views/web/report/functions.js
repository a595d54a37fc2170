// The table of functions.

import { changeOf, shownSize, spelledError, spelledValue } from "#change";
import { faint, find, findAs, swatch } from "#dom";
import { grouped, meter } from "#format";
import { comparison, functions, hasMachines } from "#profile";
import { found } from "#search";
import { narrowedTo } from "#selection";
import { adjust, derived, pointingAt, state, update } from "#store";
import { sides, sums } from "#sums";
import { Table } from "#table";

/** @typedef {import("#profile").Func} Func */
/** @typedef {import("#change").Change} Change */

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
  const count = (/** @type {Row} */ row) => [faint(grouped(samples(row)))];
  return [
    { title, width: "var(--meter)", number: share, show: (row) => [meter(share(row))] },
    { title: "Samples", width: "84px", needs: 800, number: samples, show: count },
  ];
}

/**
 * @template Row
 * @param {(row: Row) => Func} func
 * @param {number} needs How wide a table must be to have room for more than the name.
 * @returns {import("#table").Column<Row>[]}
 */
export function functionColumns(func, needs) {
  /** @param {string} title @param {string} width @param {(row: Row) => string} text */
  const aside = (title, width, text) => {
    return { title, width, needs, text, show: (/** @type {Row} */ row) => [faint(text(row))] };
  };
  const machine = aside("Machine", "92px", (row) => func(row).machine);
  return [
    {
      title: "Function",
      width: "minmax(0, 3fr)",
      text: (row) => func(row).name,
      show: (row) => [swatch(func(row).kind), func(row).name],
    },
    {
      ...aside("Object", "minmax(0, 1.5fr)", (row) => func(row).object),
      needs: needs + (hasMachines ? 160 : 0),
    },
    ...(hasMachines ? [machine] : []),
  ];
}

/** Which weights a comparison's table has. */
export const measure = () =>
  (state.compare ? state.compare === "total" : comparison?.children) ? "total" : "own";

/** How each function that has such weights changed. @param {"own" | "total"} measure */
const changesOf = (measure) =>
  derived(
    () => [sides()],
    () => {
      const either = sums().byFunction[measure];
      const tested = functions.filter(({ object, index }) => object && either.has(index));
      const weights = sides().map((side) => side.byFunction[measure]);
      /** @type {Change[]} */
      const known = [];
      return (/** @type {Func} */ { index }) => {
        known[index] ??= changeOf(weights, index, tested.length);
        return known[index];
      };
    },
  );

export const changes = { own: changesOf("own"), total: changesOf("total") };

/** Real changes first, and larger ones before smaller. @param {Change} change */
export const importance = ({ size, verdict }) => Math.abs(size) - (verdict === "noise" ? 1e9 : 0);

/** @returns {import("#table").Column<Func>[]} */
function changeColumns() {
  const change = (/** @type {Func} */ func) => changes[measure()]()(func);
  /** @param {string} title @param {number} side @returns {import("#table").Column<Func>} */
  const value = (title, side) => ({
    title,
    width: "76px",
    needs: side === 0 ? 360 : 0,
    number: (func) => change(func).values[side],
    show: (func) => [spelledValue(change(func).values[side])],
  });
  return [
    {
      title: "Change",
      width: "84px",
      number: (func) => importance(change(func)),
      show: (func) => [shownSize(change(func))],
    },
    {
      title: "Error",
      width: "68px",
      needs: 560,
      number: (func) => change(func).error,
      show: (func) => [faint(spelledError(change(func)))],
    },
    value("Before", 0),
    value("After", 1),
  ];
}

/** The functions that have selected samples and that the search finds. */
export const rows = derived(
  () => [sums(), found(), measure()],
  () => {
    const weights = sums().byFunction[comparison ? measure() : "total"];
    const matches = found().byFunction;
    return functions.filter(({ object, index }) => object && weights.has(index) && matches[index]);
  },
);

/** @type {import("#table").Column<Func>[]} */
const weights = [
  ...weightColumns("Self", () => sums().byFunction.own),
  ...weightColumns("Total", () => sums().byFunction.total),
];

/** @type {Table<Func>} */
const table = new Table(find("#functions"), {
  columns: [
    ...(comparison ? changeColumns() : weights),
    ...functionColumns((/** @type {Func} */ func) => func, 520),
  ],
  rows,
  chosen: () => state.cursor,
  choose: (func) => adjust(pointingAt(func)),
  open: (func) => update(narrowedTo(func)),
  whyEmpty: () => "No function in the selection matches the search.",
});

const toggle = findAs("#children", HTMLInputElement);
find("#functions .tools").hidden = !comparison;
toggle.addEventListener("change", () => update({ compare: toggle.checked ? "total" : "self" }));

export function paint() {
  toggle.checked = measure() === "total";
  table.paint();
}
