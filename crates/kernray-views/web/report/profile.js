// Unpacks the profile that `src/html/data.rs` put into the page.

import { findAs } from "#dom";

/**
 * @typedef {import("#findings").Note} Note
 * @typedef {{ title: string, colour: string, index: number }} Kind
 *
 * @typedef {object} Func A function, or a group: the root, a machine or a command.
 * @property {number} index
 * @property {string} key Its name, with a number if an earlier one has that name too.
 * @property {"root" | "machine" | "command" | "function"} role
 * @property {string} name
 * @property {string} object Empty for a group.
 * @property {string} machine
 * @property {Kind} kind
 * @property {string} colour
 * @property {Note | undefined} note Why it has no name.
 *
 * @typedef {{ file: string, number: number, place: string }} Position `place` is `file:number`.
 * @typedef {Position & { index: number, func: Func, text: string }} Line
 * @typedef {{ command: string, thread: number, cpu: number, labels: Map<string, string> }} Task
 * @typedef {Record<"slot" | "task" | "stack" | "samples" | "period", Float64Array>} Cells
 * @typedef {{ samples: number, period: number, squares: number }} Totals
 *
 * @typedef {object} SampledEvent
 * @property {string} key
 * @property {string} name
 * @property {string} unit
 * @property {boolean} stacks
 * @property {boolean} isInterval Its samples are stretches of time, which lie where they began.
 * @property {Totals} whole Of the recording, whatever was exported.
 * @property {Cells} cells
 *
 * @typedef {object} Region Its spans are columns, shortest first.
 * @property {string} name
 * @property {string} unit
 * @property {number | null} hz
 * @property {Float64Array} length
 * @property {Float64Array} slot
 * @property {Float64Array} task
 * @property {Float64Array} summed How many spans a row stands for if they have no time, or else 0.
 *
 * @typedef {{ functions: Func[], instructions: Instruction[], notes: Note[] }} Listing
 * @typedef {object} Instruction
 * @property {number} index
 * @property {Listing} listing
 * @property {number} offset
 * @property {string} text
 * @property {Position | undefined} line
 */

/** @param {string} selector */
function unpacked(selector) {
  const binary = atob(findAs(selector, HTMLTemplateElement).content.textContent ?? "");
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
  return new Response(new Response(bytes).body?.pipeThrough(new DecompressionStream("gzip")));
}

/** @param {Uint8Array} bytes */
function readColumns(bytes) {
  let at = 0;
  // Multiplies, since shifts hold only 32 bits.
  const next = () => {
    let number = 0;
    for (let scale = 1; ; scale *= 128) {
      const byte = bytes[at++];
      number += (byte & 127) * scale;
      if (!(byte & 128)) return number;
    }
  };
  const columns = [];
  while (at < bytes.length) {
    const column = new Float64Array(next());
    for (let index = 0; index < column.length; index++) column[index] = next();
    columns.push(column);
  }
  return columns;
}

/** Turns distances back into the numbers. @param {Float64Array} column */
function rising(column) {
  for (let index = 1; index < column.length; index++) column[index] += column[index - 1];
  return column;
}

/**
 * The call tree. Node 0 is the root, and every other comes after its parent.
 * @param {Float64Array} distances
 * @param {Int32Array} func
 */
function linkNodes(distances, func) {
  const count = func.length;
  const [parent, firstChild, nextSibling] = [0, 1, 2].map(() => new Int32Array(count).fill(-1));
  for (let node = 1; node < count; node++) {
    parent[node] = node - distances[node];
    nextSibling[node] = firstChild[parent[node]];
    firstChild[parent[node]] = node;
  }
  return { count, func, parent, firstChild, nextSibling };
}

/**
 * Marks the nodes that have no ancestor of their own class. Only those count for a class's total,
 * so that recursion counts once.
 * @param {Int32Array} classes For each function.
 */
export function outermost(classes) {
  const { count, func, parent, firstChild, nextSibling } = nodes;
  const [isOutermost, entered] = [new Uint8Array(count), new Int32Array(classes.length)];
  for (let node = 0; node >= 0; ) {
    isOutermost[node] = entered[classes[func[node]]]++ === 0 ? 1 : 0;
    let next = firstChild[node];
    for (; next < 0 && node >= 0; node = parent[node]) {
      entered[classes[func[node]]]--;
      next = nextSibling[node];
    }
    node = next;
  }
  return isOutermost;
}

/** Makes a function that turns names into distinct keys: `f`, `f~2`, `f~3`. */
function keyMaker() {
  /** @type {Map<string, number>} */
  const counts = new Map();
  return (/** @type {string} */ name) => {
    const count = (counts.get(name) ?? 0) + 1;
    counts.set(name, count);
    return count > 1 ? `${name}~${count}` : name;
  };
}

/** @param {string} file @param {number} number @returns {Position} */
export const position = (file, number) => ({ file, number, place: `${file}:${number}` });

const [outline, buffer] = await Promise.all([
  unpacked("#outline").json(),
  unpacked("#columns").arrayBuffer(),
]);
const columns = readColumns(new Uint8Array(buffer));
const indexes = (/** @type {number} */ column) => new Int32Array(columns[column]);

/** @type {string} */
export const title = outline.title;

/** The options that chose what was exported. @type {string[]} */
export const filters = outline.filters;

/**
 * Set if the page compares two recordings. It then has two events: before, and after.
 * @type {{ children: boolean, absolute: boolean, exact: boolean, errorRate: number } | undefined}
 */
export const comparison = outline.comparison;

/** @type {import("#findings").Recording[]} */
export const recordings = outline.recordings;

/**
 * Time is cut into slots of `step` nanoseconds.
 * @type {{ start: bigint, step: number, slots: number }}
 */
export const clock = { ...outline.clock, start: BigInt(outline.clock.start) };

/** @type {Kind[]} */
export const kinds = [...outline.kinds].map((kind, index) => ({ ...kind, index }));

/** @type {boolean} */
export const hasMachines = outline.hasMachines;

export const nodes = linkNodes(columns[outline.nodes.parent], indexes(outline.nodes.function));

const functionKey = keyMaker();

/** @type {Func[]} */
export const functions = [...outline.functions].map(
  ([name, object, machine, kind, colour, note], index) => ({
    index,
    key: object ? functionKey(name) : `${name}~${index}`,
    role: object ? "function" : index > 0 ? "command" : "root",
    name,
    object,
    machine,
    kind: kinds[kind],
    colour,
    note: outline.notes[note],
  }),
);
for (let node = nodes.firstChild[0]; hasMachines && node >= 0; node = nodes.nextSibling[node]) {
  functions[nodes.func[node]].role = "machine";
}

export const isOutermost = outermost(Int32Array.from(functions, (func) => func.index));

/** The text of some lines of each file, in order. @type {Map<string, Map<number, string>>} */
export const excerpts = new Map(
  [...(outline.excerpts ?? [])].map(([file, lines]) => [file, new Map(lines)]),
);

/** Counted from 1. @type {Line[]} */
export const lines = [...outline.lines].map(([file, number, func], index) => ({
  ...position(file, number),
  index: index + 1,
  func: functions[func],
  text: excerpts.get(file)?.get(number)?.trim() ?? "",
}));

/** Those of all listings, counted from 1. @type {Instruction[]} */
export const instructions = [];

/** @type {Listing[]} */
export const listings = [...(outline.listings ?? [])].map((stored) => {
  const lines = [...stored.lines].map(([file, number]) => position(file, number));
  const owners = [...stored.functions].map((func) => functions[func]);
  /** @type {Listing} */
  const listing = { functions: owners, instructions: [], notes: stored.notes };
  for (const [offset, text, line] of stored.instructions) {
    const instruction = {
      index: instructions.length + 1,
      listing,
      offset,
      text,
      line: lines[line],
    };
    listing.instructions.push(instruction);
    instructions.push(instruction);
  }
  return listing;
});

/** Where samples end: a node, a line or 0, and an instruction or 0. */
export const stacks = {
  node: indexes(outline.stacks.node),
  line: indexes(outline.stacks.line),
  instruction: indexes(outline.stacks.instruction),
};

/** An unknown thread or CPU is -1. @type {Task[]} */
export const tasks = [...outline.tasks].map(([command, thread, cpu, labels]) => ({
  command,
  thread,
  cpu,
  labels: new Map(labels),
}));

/** @param {Record<string, number>} [at] @returns {Cells} */
function cellsOf(at) {
  const column = (/** @type {string} */ name) => (at ? columns[at[name]] : new Float64Array());
  const [slot, task, stack, samples, period] = ["slot", "task", "stack", "samples", "period"].map(
    column,
  );
  return { slot, task, stack, samples, period };
}

/** As `src/html/phases.rs` describes them. @type {{ names: string[], cells: Cells }} */
export const phases = { names: outline.phases?.names ?? [], cells: cellsOf(outline.phases?.cells) };

const eventKey = keyMaker();

/** @type {SampledEvent[]} */
export const events = [...outline.events].map((event) => ({
  ...event,
  key: eventKey(event.name),
  cells: cellsOf(event.cells),
}));

/** @type {Region[]} */
export const regions = [...(outline.regions ?? [])].map((region) => ({
  ...region,
  length: rising(columns[region.length]),
  slot: columns[region.slot],
  task: columns[region.task],
  summed: columns[region.summed],
}));

/** @type {{ func: Func, caller: Func | undefined, count: number }[]} */
export const calls = [...(outline.calls ?? [])].map(([func, caller, count]) => ({
  func: functions[func],
  caller: functions[caller],
  count,
}));
