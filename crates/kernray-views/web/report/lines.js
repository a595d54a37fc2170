// The table of source lines.

import { find, make } from "#dom";
import { prose } from "#findings";
import { baseName } from "#format";
import { functionColumns, weightColumns } from "#functions";
import { excerpts, lines } from "#profile";
import { found } from "#search";
import { adjust, derived, pointingAt, state, update } from "#store";
import { sums } from "#sums";
import { Table } from "#table";

/** @typedef {import("#profile").Line} Line */

export const shortPlace = (/** @type {import("#profile").Position} */ { file, number }) =>
  `${baseName(file)}:${number}`;

/** Those that have selected samples, hottest first. */
export const hotLines = derived(
  () => [sums()],
  () => {
    const { byLine } = sums();
    const hot = lines.filter((line) => byLine.has(line.index));
    return hot.sort((a, b) => byLine.share[b.index] - byLine.share[a.index]);
  },
);

/** The changes that put the cursor on a line. @param {Line} line */
const pointingAtLine = ({ func, place }) => ({ ...pointingAt(func), line: place });

/** Shows a line among its neighbours. @param {Line} line */
export const openLine = (line) => update({ ...pointingAtLine(line), view: "source" });

const rows = derived(
  () => [hotLines(), found()],
  () => hotLines().filter((line) => found().byFunction[line.func.index]),
);

/** The line that was chosen, or else the hottest of the function that was. */
const chosen = derived(
  () => [rows(), state.cursor, state.line],
  () => {
    const own = rows().filter((line) => line.func === state.cursor);
    return own.find((line) => line.place === state.line) ?? own[0] ?? null;
  },
);

/** @type {import("#table").Column<Line>} */
const source = {
  title: "Source",
  width: "minmax(0, 5fr)",
  needs: 560,
  text: (line) => line.text,
  show: (line) => [make("code", {}, line.text)],
};

const NO_LINES =
  "No source lines are known. Export again with `--symbols-from FILE` and a file that has DWARF.";

/** @type {Table<Line>} */
const table = new Table(find("#lines"), {
  columns: [
    ...weightColumns("Self", () => sums().byLine),
    {
      title: "Line",
      width: "minmax(min(190px, 45%), 3fr)",
      // The file's own name comes first, since a long path is cut at its end.
      text: (line) => `${shortPlace(line)} ${line.file}`,
      show: (line) => [
        shortPlace(line),
        make(
          "span",
          { class: "faint folder" },
          ` ${line.file.slice(0, -baseName(line.file).length)}`,
        ),
      ],
    },
    ...(excerpts.size > 0 ? [source] : []),
    ...functionColumns((/** @type {Line} */ line) => line.func, excerpts.size > 0 ? 1000 : 640),
  ],
  rows,
  chosen,
  choose: (line) => adjust(pointingAtLine(line)),
  open: openLine,
  isRelated: (line) => line.func === state.cursor,
  whyEmpty: () =>
    lines.length > 0
      ? "No line matches the search and the selection."
      : make("p", {}, ...prose(NO_LINES)),
});

export const paint = () => table.paint();
