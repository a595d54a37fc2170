// How often each function was called. The counts are totals, with no time, task or CPU.

import { find } from "#dom";
import { facets } from "#facets";
import { grouped } from "#format";
import { functionColumns } from "#functions";
import { calls } from "#profile";
import { found } from "#search";
import { adjust, derived, pointingAt, state } from "#store";
import { Table } from "#table";

/** @typedef {import("#profile").Func} Func */

/** @type {Map<Func, number>} */
export const callCounts = new Map();
for (const { func, count } of calls) callCounts.set(func, (callCounts.get(func) ?? 0) + count);

const byCode = facets.filter(({ key }) => key === "object" || key === "function");

const rows = derived(
  () => [found(), ...byCode.map(({ key }) => state[key])],
  () => {
    const isSelected = (/** @type {Func} */ func) =>
      byCode.every(
        ({ key, ofFunction }) =>
          state[key].length === 0 || state[key].includes(`${ofFunction?.(func)}`),
      );
    return [...callCounts.keys()].filter((it) => isSelected(it) && found().byFunction[it.index]);
  },
);

const count = (/** @type {Func} */ func) => callCounts.get(func) ?? 0;

/** @type {Table<Func>} */
const table = new Table(find("#calls"), {
  columns: [
    { title: "Calls", width: "120px", number: count, show: (func) => [grouped(count(func))] },
    ...functionColumns((/** @type {Func} */ func) => func, 480),
  ],
  rows,
  chosen: () => state.cursor,
  choose: (func) => adjust({ ...pointingAt(func), region: null }),
  whyEmpty: () => "No called function matches the search and the selection.",
});

export const paint = () => table.paint();
