// What the reader has chosen. All of it is kept in the page's address, so that reloading, Back and
// links work. Views change it with `update` or `adjust`, and are drawn again from it.

import { events, functions, instructions, regions } from "#profile";
import { ends, parseRange } from "#time";

/** @typedef {import("#profile").Func} Func */

/**
 * How a value is spelled in the address. No words at all give its default.
 * @template T
 * @typedef {{ read(words: string[]): T, write(value: T): string[] }} Field
 */

/** @type {Field<string>} */
const text = { read: ([word = ""]) => word, write: (word) => (word ? [word] : []) };

/** @type {Field<string[]>} */
const list = { read: (words) => words, write: (words) => words };

/** @type {Field<boolean>} */
const flag = { read: (words) => words.length > 0, write: (isSet) => (isSet ? ["1"] : []) };

/** @type {Field<import("#time").Range | null>} */
const range = { read: ([word]) => parseRange(word), write: (it) => (it ? [ends(it).join()] : []) };

/** By number, since the names of a deep stack would fill pages. @type {Field<Func[]>} */
const path = {
  read: ([word]) => word?.split(".").flatMap((index) => functions[Number(index)] ?? []) ?? [],
  write: (path) => (path.length > 0 ? [path.map((func) => func.index).join(".")] : []),
};

/**
 * @template Item, Default
 * @param {Item[]} items
 * @param {(item: Item) => string} key
 * @param {Default} initial
 * @returns {Field<Item | Default>}
 */
const oneOf = (items, key, initial) => ({
  read: (words) => (words.length > 0 && items.find((item) => key(item) === words[0])) || initial,
  write: (item) => (item === initial ? [] : [key(/** @type {Item} */ (item))]),
});

const FIELDS = {
  view: text,
  event: oneOf(events, (event) => event.key, events.at(0)),

  // The selection. An empty list lets everything through.
  machine: list,
  command: list,
  thread: list,
  cpu: list,
  /** Each is `name=value`. */
  label: list,
  object: list,
  function: list,
  /** The functions that stacks must begin with, outermost first. */
  begins: path,
  /** The functions that stacks must end with, innermost first. */
  ends: path,
  time: range,
  /** Shares are of the whole recording, and not of the selection. */
  whole: flag,
  search: text,

  /** The function that every view points at. */
  cursor: oneOf(functions, (func) => func.key, null),
  /** Which of its boxes, lines and instructions. */
  box: path,
  line: text,
  instruction: oneOf(instructions, (instruction) => `${instruction.index}`, null),
  region: oneOf(regions, (region) => region.name, null),

  inverted: flag,
  /** For a comparison: "self" or "total". */
  compare: text,
  /** For each table that is not in its first order: its id, a colon and a column. */
  sort: list,
  lanes: text,
  /** The part of the timeline that is shown, if not all. */
  magnified: range,
  /** The ids of the parts that are folded away. */
  folded: list,
  theme: text,
};

/** @typedef {{ [Key in keyof typeof FIELDS]: ReturnType<(typeof FIELDS)[Key]["read"]> }} State */

const fields = /** @type {[keyof State, Field<unknown>][]} */ (Object.entries(FIELDS));

function fromAddress() {
  const words = new URLSearchParams(location.hash.slice(1));
  const values = fields.map(([key, field]) => [key, field.read(words.getAll(key))]);
  return /** @type {State} */ (Object.fromEntries(values));
}

function address() {
  const pairs = fields.flatMap(([key, field]) => field.write(state[key]).map((it) => [key, it]));
  // These need no escape in a fragment, and are easier to read without one.
  const hash = `${new URLSearchParams(pairs)}`.replace(/%(2C|2F|3A|7E)/g, decodeURIComponent);
  return Object.assign(new URL(location.href), { hash }).href;
}

export const state = fromAddress();

/** Browsers limit how often the address may change, and a held key or a drag would exceed that. */
const LEAST_PAUSE_MS = 100;

/** @type {ReturnType<typeof setTimeout> | undefined} */
let rewriting;
let paint = () => {};

export function onChange(/** @type {() => void} */ painter) {
  paint = painter;
}

function rewriteAddress() {
  clearTimeout(rewriting);
  rewriting = undefined;
  if (address() !== location.href) history.replaceState(null, "", address());
}

/** A step that Back undoes. @param {Partial<State>} changes */
export function update(changes) {
  rewriteAddress();
  Object.assign(state, changes);
  if (address() !== location.href) history.pushState(null, "", address());
  paint();
}

/**
 * A change that belongs to the last step, as a move of the cursor does.
 * @param {Partial<State>} changes
 */
export function adjust(changes) {
  Object.assign(state, changes);
  rewriting ??= setTimeout(rewriteAddress, LEAST_PAUSE_MS);
  paint();
}

addEventListener("popstate", () => adjust(fromAddress()));

/** The changes that put the cursor on a function. @param {Func | null} cursor */
export const pointingAt = (cursor) => ({ cursor, box: [], line: "", instruction: null });

/** A list with a word added or taken out. @param {string[]} words @param {string} word */
export const toggled = (words, word) =>
  words.includes(word) ? words.filter((other) => other !== word) : [...words, word];

/**
 * Memoizes `work`: it runs again only when one of its inputs has changed.
 * @template T
 * @param {() => unknown[]} inputs
 * @param {() => T} work
 */
export function derived(inputs, work) {
  /** @type {{ inputs: unknown[], value: T } | undefined} */
  let last;
  return () => {
    const now = inputs();
    if (!last?.inputs.every((input, index) => input === now[index])) {
      last = { inputs: now, value: work() };
    }
    return last.value;
  };
}
