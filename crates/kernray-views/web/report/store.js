// What the reader has chosen. Views change it with `update`, and are drawn again from it.

import { events } from "#profile";

/** Slots from the first up to, but not including, the second. @typedef {[number, number]} Range */

export const state = {
  /** @type {import("#profile").SampledEvent} */
  event: events[0] ?? { name: "", unit: "events", stacks: false, lanes: [] },
  /** @type {Range | null} */
  range: null,
  /** The part of the timeline that is shown, if not all. @type {Range | null} */
  magnified: null,
  /** None stands for all. @type {number[]} */
  cpus: [],
  /** In lower case. */
  search: "",
  view: "flame",
  inverted: false,
  /** @type {import("#profile").Func | null} */
  func: null,
  /** @type {import("#profile").Region | null} */
  region: null,
};

/** @type {(() => void)[]} */
const painters = [];

export const onUpdate = (/** @type {() => void} */ paint) => painters.push(paint);

/** @param {Partial<typeof state>} changes */
export function update(changes = {}) {
  Object.assign(state, changes);
  for (const paint of painters) paint();
}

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

export const hasCpu = (/** @type {number} */ cpu) =>
  state.cpus.length === 0 || state.cpus.includes(cpu);
