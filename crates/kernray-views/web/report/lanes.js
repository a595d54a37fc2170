// The timeline's rows: CPUs or threads, or the two sides of a comparison.

import { cpu, facets, spelled, thread } from "#facets";
import { eachStretch, hasPhases } from "#phases";
import { comparison, tasks } from "#profile";
import { tasksPassing } from "#selection";
import { derived, state } from "#store";
import { shownEvents } from "#sums";

/**
 * @typedef {object} Lanes
 * @property {import("#facets").Facet} [facet] What a click on a lane's title selects by.
 * @property {{ title: string, value: string }[]} all
 * @property {Int32Array[]} ofTask For each shown event and each task, a lane or -1.
 */

const MOST_THREADS = 100;

const hasCpus = tasks.some((task) => task.cpu >= 0);
const hasThreads = !comparison && tasks.some((task) => task.thread >= 0);

export const hasChoice = hasCpus && hasThreads;

export const showsThreads = () =>
  hasChoice ? (state.lanes ? state.lanes === "threads" : hasPhases) : hasThreads;

/** How busy each task was, whatever is selected: by its phases or else by its samples. */
const loads = derived(
  () => [state.event, showsThreads()],
  () => {
    /** @type {Map<number, number>} */
    const loads = new Map();
    /** @param {number} task @param {number} load */
    const add = (task, load) => loads.set(task, (loads.get(task) ?? 0) + load);
    const byPhases = hasPhases && showsThreads();
    if (byPhases) eachStretch((task, time, isBusy) => add(task, isBusy ? time : 0));
    const counts = new Float64Array(tasks.length);
    for (const { cells } of shownEvents()) for (const task of cells.task) counts[task]++;
    counts.forEach((count, task) => {
      if (count > 0) add(task, byPhases ? 0 : count);
    });
    return loads;
  },
);

/**
 * The values that these tasks have, the busiest first.
 * @param {string[]} values For each task.
 * @param {Uint8Array} [isWanted]
 */
function busiest(values, isWanted) {
  /** @type {Map<string, number>} */
  const sums = new Map();
  for (const [task, load] of loads()) {
    if (isWanted?.[task] !== 0) sums.set(values[task], (sums.get(values[task]) ?? 0) + load);
  }
  return [...sums].sort((a, b) => b[1] - a[1]).map(([value]) => value);
}

/** Threads are many, so only those of the selected commands have a lane. @returns {Lanes} */
function lanesOfTasks() {
  const facet = showsThreads() ? thread : cpu;
  const values = tasks.map((task) => facet.ofTask?.(task) ?? "");
  const commands = facets.filter(({ key }) => key === "command");
  const shown = showsThreads()
    ? busiest(values, tasksPassing(commands)).slice(0, MOST_THREADS)
    : busiest(values).sort((a, b) => Number(a) - Number(b));
  const title = (/** @type {string} */ value) =>
    !value
      ? `Any ${facet === cpu ? "CPU" : "thread"}`
      : facet === cpu
        ? `CPU ${value}`
        : spelled(facet, value);
  const numbers = new Map(shown.map((value, lane) => [value, lane]));
  return {
    facet,
    all: shown.map((value) => ({ title: title(value), value })),
    ofTask: [Int32Array.from(values, (value) => numbers.get(value) ?? -1)],
  };
}

/** @returns {Lanes} */
const lanesOfSides = () => ({
  all: ["Before", "After"].map((title) => ({ title, value: "" })),
  ofTask: [0, 1].map((side) => new Int32Array(tasks.length).fill(side)),
});

export const lanes = derived(
  () => [state.event, showsThreads(), showsThreads() && state.command],
  comparison ? lanesOfSides : lanesOfTasks,
);
