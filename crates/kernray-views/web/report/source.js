// The cursor's line among its neighbours, and beside it the instructions of its function.

import { faint, find, make, onKeys } from "#dom";
import { card, prose } from "#findings";
import { meter } from "#format";
import { hotLines, shortPlace } from "#lines";
import {
  comparison,
  excerpts,
  functions,
  instructions,
  lines,
  listings,
  nodes,
  position,
  stacks,
} from "#profile";
import { adjust, derived, state } from "#store";
import { sums } from "#sums";
import { Table } from "#table";

/** @typedef {import("#profile").Instruction} Instruction */
/** @typedef {import("#profile").Position & { text: string, follows: boolean }} Row */

/**
 * The first of the heaviest, if any has weight.
 * @template T
 * @param {Iterable<T>} items
 * @param {(item: T) => number} weigh
 */
function heaviest(items, weigh) {
  let [best, most] = [/** @type {T | undefined} */ (undefined), 0];
  for (const item of items) if (weigh(item) > most) [best, most] = [item, weigh(item)];
  return best;
}

const NO_CODE = "This page holds no code. Export again with `--source-from DIR`.";

const isHeld = excerpts.size > 0 || listings.length > 0;

/** With lines but no code, it says how to get that. */
export const isOffered = isHeld || (lines.length > 0 && !comparison);

const shareOf = (/** @type {Instruction} */ { index }) => sums().byInstruction.share[index];

/** The cursor's function, or without one the hottest that has something to show. */
const subject = derived(
  () => [state.cursor, sums()],
  () =>
    (state.cursor?.role === "function" ? state.cursor : undefined) ??
    hotLines().find((line) => line.text)?.func ??
    heaviest(instructions, shareOf)?.listing.functions[0] ??
    hotLines()[0]?.func ??
    functions[0],
);

/** Its own, or if it is inlined, that of the function in which it is hottest. */
const listing = derived(
  () => [subject(), sums()],
  () => {
    const own = listings.find((listing) => listing.functions.includes(subject()));
    const isInside = (/** @type {number} */ stack) =>
      stacks.instruction[stack] > 0 && nodes.func[stacks.node[stack]] === subject().index;
    const { share } = sums().byStack;
    const stack = own ? undefined : heaviest(share.keys(), (it) => (isInside(it) ? share[it] : 0));
    return stack === undefined ? own : instructions[stacks.instruction[stack] - 1].listing;
  },
);

/** The chosen line, or else the subject's hottest. */
const line = derived(
  () => [state.line, listing(), subject(), sums()],
  () => {
    const [, file, number] = /^(.*):(\d+)$/.exec(state.line) ?? [];
    if (file) return position(file, Number(number));
    const code = listing()?.instructions ?? [];
    return (
      hotLines().find((it) => it.func === subject()) ?? (heaviest(code, shareOf) ?? code[0])?.line
    );
  },
);

/** The chosen instruction, or else the line's hottest. */
const instruction = derived(
  () => [state.instruction, line(), listing(), sums()],
  () => {
    if (state.instruction?.listing === listing()) return state.instruction ?? null;
    const own = listing()?.instructions.filter((it) => it.line?.place === line()?.place) ?? [];
    return heaviest(own, shareOf) ?? own[0] ?? null;
  },
);

/** What the page holds of the line's file. */
const rows = derived(
  () => [line()?.file],
  () => {
    const file = line()?.file ?? "";
    const texts = excerpts.get(file) ?? new Map();
    return [...texts].map(([number, text]) => {
      return { ...position(file, number), text, follows: number === 1 || texts.has(number - 1) };
    });
  },
);

/** A line may count for several functions, as one in a macro does. */
const shareByPlace = derived(
  () => [hotLines()],
  () => {
    /** @type {Map<string, number>} */
    const shares = new Map();
    for (const { place, index } of hotLines()) {
      shares.set(place, (shares.get(place) ?? 0) + sums().byLine.share[index]);
    }
    return shares;
  },
);

/**
 * Its bars are in proportion to the hottest row's.
 * @template T
 * @param {() => T[]} rows
 * @param {(row: T) => number} share
 * @returns {import("#table").Column<T>}
 */
function shareColumn(rows, share) {
  const full = derived(
    () => [rows(), sums()],
    () => rows().reduce((most, row) => Math.max(most, share(row)), 0),
  );
  const show = (/** @type {T} */ row) => (share(row) > 0 ? [meter(share(row), full())] : []);
  return { title: "Self", width: "var(--meter)", number: share, show };
}

/** The cursor stays with its function, unless the line is another's. @param {Row} row */
function chooseLine({ place }) {
  const isListed = listing()?.instructions.some((it) => it.line?.place === place);
  const owner = isListed ? undefined : hotLines().find((line) => line.place === place)?.func;
  adjust({ cursor: owner ?? subject(), line: place, instruction: null });
}

/** The note that says why, if there is one. @param {string[]} codes @param {string} otherwise */
function whyMissing(codes, otherwise) {
  if (!isHeld) return make("p", {}, ...prose(NO_CODE));
  const note = subject().note ?? listing()?.notes.find((note) => codes.includes(note.code));
  return note ? card(note) : make("p", {}, ...prose(otherwise));
}

/** @type {Table<Row>} */
const text = new Table(find("#text"), {
  isListing: true,
  columns: [
    shareColumn(rows, (row) => shareByPlace().get(row.place) ?? 0),
    {
      title: "Line",
      width: "58px",
      number: (row) => row.number,
      show: (row) => [
        make("code", { class: row.follows ? "faint" : "faint gap" }, `${row.number}`),
      ],
    },
    {
      title: "Source",
      width: "minmax(max-content, 1fr)",
      show: (row) => [make("code", {}, row.text)],
    },
  ],
  rows,
  chosen: () => rows().find((row) => row.place === line()?.place) ?? null,
  choose: chooseLine,
  whyEmpty: () =>
    whyMissing(
      ["no-lines", "no-source"],
      line()
        ? "This file was not found. Name its folder with `--source-from [OLD=]DIR`."
        : "No sample with a source line fell in this function.",
    ),
});

/** @type {Instruction[]} */
const NONE = [];
const listed = () => listing()?.instructions ?? NONE;

/** @type {Table<Instruction>} */
const code = new Table(find("#code"), {
  isListing: true,
  columns: [
    shareColumn(listed, shareOf),
    {
      title: "Offset",
      width: "72px",
      number: (it) => it.offset,
      show: (it) => [make("code", { class: "faint" }, `+0x${it.offset.toString(16)}`)],
    },
    {
      title: "Instruction",
      width: "minmax(0, 3fr)",
      text: (it) => it.text,
      show: (it) => [make("code", {}, it.text)],
    },
    {
      title: "Line",
      width: "minmax(0, 1.5fr)",
      needs: 560,
      show: (it) => (it.line ? [faint(shortPlace(it.line))] : []),
    },
  ],
  rows: listed,
  chosen: instruction,
  choose: (it) =>
    adjust({ cursor: subject(), instruction: it, line: it.line?.place ?? state.line }),
  isRelated: (it) => it.line !== undefined && it.line.place === line()?.place,
  whyEmpty: () =>
    whyMissing(["no-code"], "The page holds the instructions of only the hottest functions."),
});

export function paint() {
  const host = listing()?.functions[0];
  const within = host && !listing()?.functions.includes(subject()) ? ` in ${host.name}` : "";
  find("#subject").replaceChildren(
    make("b", {}, subject().name),
    within,
    faint(` ${line()?.file ?? ""}`),
  );
  find("#code").hidden = !isHeld;
  text.paint();
  code.paint();
}

onKeys(find("#source"), {
  ArrowLeft: () => text.grid.focus(),
  ArrowRight: () => code.grid.focus(),
});
