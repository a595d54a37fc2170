// What each thread was doing over time: running or waiting, and a vCPU in or out of its guest.

import { faint, make, swatch } from "#dom";
import { facets } from "#facets";
import { duration } from "#format";
import { phases } from "#profile";
import { tasksPassing } from "#selection";
import { derived, state } from "#store";

/** In the order in which a strip stacks them, from its foot. */
const LOOKS = [
  { name: "running", title: "Running", colour: "#4fb286" },
  { name: "guest", title: "In its guest", colour: "#5a9fee" },
  { name: "kernel", title: "Exit, in the kernel", colour: "#f7a05c" },
  { name: "vmm", title: "Exit, in the VMM", colour: "#f2d163" },
  { name: "host", title: "Out of its guest", colour: "#e08a3c" },
  { name: "runnable", title: "Waiting for a CPU", colour: "#e5534b" },
  { name: "halted", title: "Halted", colour: "#a58ff055" },
  { name: "blocked", title: "Blocked", colour: "#8892a450" },
];

const lookOf = phases.names.map((name) => LOOKS.findIndex((look) => look.name === name));

export const hasPhases = phases.cells.slot.length > 0;

/** A thread moves between CPUs, and its phases have no labels. */
export const selectedThreads = derived(
  () => [state.command, state.thread],
  () => tasksPassing(facets.filter(({ key }) => key === "command" || key === "thread")),
);

/**
 * Visits the part of each cell that lies in a range of slots.
 * @param {import("#time").Range} range
 * @param {(task: number, look: number, from: number, to: number, timePerSlot: number) => void} visit
 */
function walk([first, last], visit) {
  const { slot, task, stack, samples, period } = phases.cells;
  for (let cell = 0; cell < slot.length; cell++) {
    const slots = Math.max(1, samples[cell]);
    const [from, to] = [Math.max(first, slot[cell]), Math.min(last, slot[cell] + slots)];
    if (from < to) visit(task[cell], lookOf[stack[cell]], from, to, period[cell] / slots);
  }
}

/** @type {import("#time").Range} */
const ALWAYS = [0, Number.POSITIVE_INFINITY];

/**
 * Visits the time of each task, and tells whether it had work to do.
 * @param {(task: number, time: number, isBusy: boolean) => void} visit
 */
export function eachStretch(visit) {
  const lastBusy = LOOKS.findIndex(({ name }) => name === "runnable");
  walk(ALWAYS, (task, look, from, to, time) => visit(task, time * (to - from), look <= lastBusy));
}

/**
 * For each lane and each column of pixels, the mean time per slot in each phase.
 * @param {import("#lanes").Lanes} lanes
 * @param {import("#time").Range} range
 * @param {number} width
 */
export function strips({ all, ofTask: [laneOf] }, range, width) {
  const strips = all.map(() => new Float64Array(width * LOOKS.length));
  const scale = width / (range[1] - range[0]);
  walk(range, (task, look, from, to, time) => {
    if (laneOf[task] < 0) return;
    const [left, right] = [(from - range[0]) * scale, (to - range[0]) * scale];
    for (let x = Math.floor(left); x < Math.min(right, width); x++) {
      strips[laneOf[task]][x * LOOKS.length + look] +=
        time * (Math.min(right, x + 1) - Math.max(left, x));
    }
  });
  return strips;
}

/**
 * Draws one of those, with its foot at `y`. Time that the recording does not account for is blank.
 * @param {CanvasRenderingContext2D} context
 * @param {Float64Array} strip
 * @param {number} y
 * @param {number} scale In pixels for each nanosecond.
 */
export function paintStrip(context, strip, y, scale) {
  let top = y;
  strip.forEach((time, at) => {
    const [x, look] = [Math.floor(at / LOOKS.length), at % LOOKS.length];
    if (look === 0) top = y;
    if (time === 0) return;
    top -= time * scale;
    context.fillStyle = LOOKS[look].colour;
    context.fillRect(x, top, 1, time * scale);
  });
}

/**
 * How long some tasks were in each phase, within the selected time.
 * @param {(task: number) => boolean} isWanted
 */
export function account(isWanted) {
  const times = LOOKS.map(() => 0);
  walk(state.time ?? ALWAYS, (task, look, from, to, time) => {
    if (isWanted(task)) times[look] += time * (to - from);
  });
  return LOOKS.flatMap((look, at) =>
    times[at] > 0 ? make("li", {}, swatch(look), look.title, faint(` ${duration(times[at])}`)) : [],
  );
}
