// The table of source lines.

import { faint, find, make } from "#dom";
import { functionColumns, weightColumns } from "#functions";
import { lines } from "#profile";
import { derived, state, update } from "#store";
import { found, isWanted, sums } from "#sums";
import { Table } from "#table";

/** @typedef {import("#profile").Line} Line */

/** @type {Line | null} */
let chosen = null;

/** The file's own name comes first, since a long path is cut at its end. @param {Line} line */
function position({ file, number }) {
  const cut = file.lastIndexOf("/") + 1;
  return [`${file.slice(cut)}:${number}`, faint(` ${file.slice(0, cut)}`)];
}

/** @type {import("#table").Column<Line>} */
const source = {
  title: "Source",
  width: "minmax(0, 5fr)",
  text: (line) => line.text,
  show: (line) => [make("code", {}, line.text)],
};

const rows = derived(
  () => [sums(), found()],
  () => {
    const [{ samples }, matches] = [sums().byLine, found().byFunction];
    const isFound = (/** @type {Line} */ line) => matches[line.func.index] || isWanted(line.file);
    return lines.filter((line) => samples[line.index] > 0 && isFound(line));
  },
);

/** @type {Table<Line>} */
const table = new Table(find("#lines"), {
  columns: [
    ...weightColumns("Self", () => sums().byLine),
    {
      title: "Line",
      width: "minmax(0, 3fr)",
      text: (it) => `${it.file}:${it.number}`,
      show: position,
    },
    ...(lines.some((line) => line.text) ? [source] : []),
    ...functionColumns((/** @type {Line} */ line) => line.func),
  ],
  rows,
  chosen: () => (chosen?.func === state.func ? chosen : null),
  choose: (line) => {
    chosen = line;
    update({ func: line.func });
  },
  whyEmpty: () =>
    lines.length > 0
      ? "No line matches the search and the selection."
      : "No source lines are known. Export again with --symbols-from and a file that has DWARF.",
});

export const paint = () => table.paint();
