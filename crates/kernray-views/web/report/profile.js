// Unpacks the profile that `src/html/data.rs` put into the page.

import { findAs } from "#dom";

/**
 * @typedef {{ title: string, colour: string, index: number }} Kind
 *
 * @typedef {object} Func A function, or a group: the root, a machine or a command.
 * @property {number} index
 * @property {string} name
 * @property {string} object Empty for a group.
 * @property {string} machine
 * @property {Kind} kind
 * @property {string} colour
 * @property {number | null} note The finding that says why it has no name.
 *
 * @typedef {{ index: number, file: string, number: number, func: Func, text: string }} Line
 *
 * @typedef {object} Lane One CPU's samples in order of time, as columns.
 * @property {number} cpu -1 if it was not recorded.
 * @property {Float64Array} slot
 * @property {Float64Array} leaf
 * @property {Float64Array} samples
 * @property {Float64Array} period
 *
 * @typedef {{ name: string, unit: string, stacks: boolean, lanes: Lane[] }} SampledEvent
 *
 * @typedef {object} Region Its spans are columns, shortest first.
 * @property {string} name
 * @property {string} unit
 * @property {number | null} hz
 * @property {Float64Array} length
 * @property {Float64Array} slot
 * @property {Float64Array} cpu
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
 * @param {number} functionCount
 */
function linkNodes(distances, func, functionCount) {
  const count = func.length;
  const [parent, firstChild, nextSibling] = [0, 1, 2].map(() => new Int32Array(count).fill(-1));
  for (let node = 1; node < count; node++) {
    parent[node] = node - distances[node];
    nextSibling[node] = firstChild[parent[node]];
    firstChild[parent[node]] = node;
  }

  // Only a function's outermost nodes count for its total, so that recursion counts once.
  const isOutermost = new Uint8Array(count);
  const entered = new Int32Array(functionCount);
  for (let node = 0; node >= 0; ) {
    isOutermost[node] = entered[func[node]]++ === 0 ? 1 : 0;
    let next = firstChild[node];
    for (; next < 0 && node >= 0; node = parent[node]) {
      entered[func[node]]--;
      next = nextSibling[node];
    }
    node = next;
  }
  return { count, func, parent, firstChild, nextSibling, isOutermost };
}

const [outline, buffer] = await Promise.all([
  unpacked("#outline").json(),
  unpacked("#columns").arrayBuffer(),
]);
const columns = readColumns(new Uint8Array(buffer));
const indexes = (/** @type {number} */ column) => new Int32Array(columns[column]);

/** @type {string} */
export const title = outline.title;

/** @type {Record<string, string>} */
export const facts = outline.facts;

/** @type {import("#findings").Explanation} */
export const explanation = outline.explanation;

/** Time is cut into slots of `step` nanoseconds. @type {{ step: number, slots: number }} */
export const clock = outline.clock;

/** @type {Kind[]} */
export const kinds = [...outline.kinds].map((kind, index) => ({ ...kind, index }));

/** @type {Func[]} */
export const functions = [...outline.functions].map(
  ([name, object, machine, kind, colour, note], index) => ({
    index,
    name,
    object,
    machine,
    kind: kinds[kind],
    colour,
    note,
  }),
);

export const hasMachines = new Set(functions.map((it) => it.machine).filter(Boolean)).size > 1;

/** Counted from 1. @type {Line[]} */
export const lines = [...outline.lines].map(([file, number, func, text], index) => ({
  index: index + 1,
  file,
  number,
  func: functions[func],
  text: text ?? "",
}));

export const nodes = linkNodes(
  columns[outline.nodes.parent],
  indexes(outline.nodes.function),
  functions.length,
);

/** Where samples end: a node, and a line or 0. */
export const leaves = { node: indexes(outline.leaves.node), line: indexes(outline.leaves.line) };

/** @type {SampledEvent[]} */
export const events = [...outline.events].map((event) => ({
  ...event,
  lanes: [...event.lanes].map((lane) => ({
    cpu: lane.cpu,
    slot: rising(columns[lane.slot]),
    leaf: columns[lane.leaf],
    samples: columns[lane.samples],
    period: columns[lane.period],
  })),
}));

/** @type {Region[]} */
export const regions = [...outline.regions].map((region) => ({
  ...region,
  length: rising(columns[region.length]),
  slot: columns[region.slot],
  cpu: columns[region.cpu].map((cpu) => cpu - 1),
}));
