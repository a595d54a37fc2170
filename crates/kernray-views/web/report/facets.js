// What a selection can be narrowed by, apart from time and whole call paths.

import { comparison, tasks } from "#profile";
import { state } from "#store";

/**
 * A facet gives a value, or "", to each task or to each function. In the second case a sample has
 * the values of all the functions on its stack.
 * @typedef {object} Facet
 * @property {"machine" | "command" | "thread" | "cpu" | "label" | "object" | "function"} key
 * @property {string} title
 * @property {string} [prefix] Of its values, where facets share a key.
 * @property {(task: import("#profile").Task) => string} [ofTask]
 * @property {(func: import("#profile").Func) => string} [ofFunction]
 * @property {(value: string) => string} [spell] For a value that does not speak for itself.
 */

/** A thread goes by the last name that it took. */
const commands = new Map(tasks.map(({ thread, command }) => [`${thread}`, command]));

const known = (/** @type {number} */ number) => (number < 0 ? "" : `${number}`);

/** @type {Facet} */
export const thread = {
  key: "thread",
  title: "Thread",
  // Two runs have no thread in common.
  ofTask: (task) => (comparison ? "" : known(task.thread)),
  spell: (thread) => `${commands.get(thread) ?? ""} ${thread}`.trim(),
};

/** @type {Facet} */
export const cpu = { key: "cpu", title: "CPU", ofTask: (task) => known(task.cpu) };

/** @param {string} name @returns {Facet} */
const label = (name) => ({
  key: "label",
  title: name,
  prefix: `${name}=`,
  ofTask: ({ labels }) => (labels.has(name) ? `${name}=${labels.get(name)}` : ""),
  spell: (value) => value.slice(name.length + 1),
});

/** From the widest to the narrowest. @type {Facet[]} */
export const facets = [
  { key: "machine", title: "Machine", ofFunction: (it) => (it.role === "machine" ? it.name : "") },
  { key: "command", title: "Command", ofTask: (task) => task.command },
  thread,
  cpu,
  ...[...new Set(tasks.flatMap((task) => [...task.labels.keys()]))].map(label),
  { key: "object", title: "Object", ofFunction: (func) => func.object },
  {
    key: "function",
    title: "Function",
    ofFunction: (func) => (func.object ? func.key : ""),
    spell: (key) => key.replace(/~\d+$/, ""),
  },
];

/** @param {Facet} facet @param {string} value */
export const spelled = (facet, value) => facet.spell?.(value) ?? value;

/** Its values in the selection. @param {Facet} facet */
export const chosen = ({ key, prefix = "" }) => state[key].filter((it) => it.startsWith(prefix));
