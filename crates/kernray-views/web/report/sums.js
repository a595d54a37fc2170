// The selected samples, summed by node, function, line and instruction.

import { counted, duration } from "#format";
import * as profile from "#profile";
import { selectedStacks, selectedTasks } from "#selection";
import { derived, state } from "#store";

const { comparison, functions, nodes, stacks } = profile;

/** A share and a count for each of some things. */
export class Weights {
  /** @param {number} count */
  constructor(count) {
    this.share = new Float64Array(count);
    this.samples = new Float64Array(count);
    /** The sums of the squares of each sample's share, from which a comparison has its errors. */
    this.squares = new Float64Array(comparison ? count : 0);
  }

  /** @param {number} to @param {Weights} other @param {number} from */
  add(to, other, from) {
    this.share[to] += other.share[from];
    this.samples[to] += other.samples[from];
    if (comparison) this.squares[to] += other.squares[from];
  }

  /** A part of an interval has a share but no count. @param {number} index */
  has(index) {
    return this.samples[index] > 0 || this.share[index] > 0;
  }

  /** @param {number} divisor */
  divide(divisor) {
    for (let at = 0; at < this.share.length; at++) this.share[at] /= divisor;
    for (let at = 0; at < this.squares.length; at++) this.squares[at] /= divisor ** 2;
  }
}

/**
 * As in `report`, shares go by period, or by count if there is none.
 * @param {profile.SampledEvent} event
 */
function sumCells({ cells: { slot, task, stack, samples, period }, whole }) {
  const [byStack, byTask] = [new Weights(stacks.node.length), new Weights(profile.tasks.length)];
  const [from, to] = state.time ?? [0, Number.POSITIVE_INFINITY];
  const [hasTask, hasStack] = [selectedTasks(), selectedStacks()];
  const weight = whole.period > 0 ? period : samples;
  const selected = { samples: 0, period: 0, squares: 0 };
  for (let cell = 0; cell < slot.length; cell++) {
    if (slot[cell] < from || slot[cell] >= to) continue;
    if (!hasTask[task[cell]] || !hasStack[stack[cell]]) continue;
    byStack.share[stack[cell]] += weight[cell];
    byStack.samples[stack[cell]] += samples[cell];
    byTask.share[task[cell]] += weight[cell];
    byTask.samples[task[cell]] += samples[cell];
    selected.period += period[cell];
    selected.samples += samples[cell];
    if (!comparison) continue;
    const squares = weight[cell] ** 2 / Math.max(1, samples[cell]);
    byStack.squares[stack[cell]] += squares;
    selected.squares += squares;
  }
  const totals = state.whole ? whole : selected;
  const [sum, squares] =
    whole.period > 0 ? [totals.period, totals.squares] : [totals.samples, totals.samples];
  /** What the shares are shares of. */
  const base = { sum: sum || 1, squares: squares / (sum || 1) ** 2 };
  byStack.divide(base.sum);
  byTask.divide(base.sum);
  return { byStack, byTask, selected, base };
}

/** @param {Weights} byStack */
function spread(byStack) {
  const both = (/** @type {number} */ n) => ({ own: new Weights(n), total: new Weights(n) });
  const [byNode, byFunction] = [both(nodes.count), both(functions.length)];
  const byLine = new Weights(profile.lines.length + 1);
  const byInstruction = new Weights(profile.instructions.length + 1);
  const byKind = new Weights(profile.kinds.length);
  for (let stack = 0; stack < stacks.node.length; stack++) {
    byNode.own.add(stacks.node[stack], byStack, stack);
    byLine.add(stacks.line[stack], byStack, stack);
    byInstruction.add(stacks.instruction[stack], byStack, stack);
  }
  for (let node = nodes.count - 1; node >= 0; node--) {
    byNode.total.add(node, byNode.own, node);
    if (node > 0) byNode.total.add(nodes.parent[node], byNode.total, node);
    byFunction.own.add(nodes.func[node], byNode.own, node);
    if (profile.isOutermost[node]) byFunction.total.add(nodes.func[node], byNode.total, node);
  }
  for (const func of functions) byKind.add(func.kind.index, byFunction.own, func.index);
  return { byNode, byFunction, byLine, byInstruction, byKind };
}

/** The events that are shown: the chosen one, or both sides of a comparison. */
export const shownEvents = () => (comparison || !state.event ? profile.events : [state.event]);

/** The sums of each of those. */
export const sides = derived(
  () => [state.event, state.time, state.whole, selectedTasks(), selectedStacks()],
  () =>
    shownEvents().map((event) => {
      const cells = sumCells(event);
      return { event, ...cells, ...spread(cells.byStack) };
    }),
);

/** In a comparison, a share is the mean of both sides, so that what has gone is seen too. */
export const sums = derived(
  () => [sides()],
  () => {
    if (sides().length === 1) return sides()[0];
    /** @param {"byStack" | "byTask"} key @param {number} count */
    const mean = (key, count) => {
      const mean = new Weights(count);
      for (const side of sides()) for (let at = 0; at < count; at++) mean.add(at, side[key], at);
      mean.divide(2);
      return mean;
    };
    const byStack = mean("byStack", stacks.node.length);
    return { byStack, byTask: mean("byTask", profile.tasks.length), ...spread(byStack) };
  },
);

/**
 * What a share stands for: its samples, or the time of its intervals.
 * @param {number} share
 * @param {number} count
 */
export function extent(share, count) {
  const [{ event, base }] = sides();
  if (!event.isInterval) return counted(count, "sample");
  return `${duration(share * base.sum)} in ${counted(count, "interval")}`;
}
