// The selected samples, summed by node, function and line.

import { functions, kinds, leaves, lines, nodes } from "#profile";
import { derived, hasCpu, state } from "#store";

/** A share of the whole, and a count, for each of some things. */
export class Weights {
  /** @param {number} count */
  constructor(count) {
    this.share = new Float64Array(count);
    this.samples = new Float64Array(count);
  }

  /** @param {number} to @param {Weights} other @param {number} from */
  add(to, other, from) {
    this.share[to] += other.share[from];
    this.samples[to] += other.samples[from];
  }
}

/** As in `report`, shares go by period, or by count if there is none. */
function sumLeaves() {
  const byLeaf = new Weights(leaves.node.length);
  const [from, to] = state.range ?? [0, Number.POSITIVE_INFINITY];
  const whole = { samples: 0, period: 0 };
  for (const { cpu, slot, leaf, samples, period } of state.event.lanes) {
    if (!hasCpu(cpu)) continue;
    for (let cell = 0; cell < slot.length && slot[cell] < to; cell++) {
      if (slot[cell] < from) continue;
      byLeaf.share[leaf[cell]] += period[cell];
      byLeaf.samples[leaf[cell]] += samples[cell];
      whole.period += period[cell];
      whole.samples += samples[cell];
    }
  }
  const parts = whole.period > 0 ? byLeaf.share : byLeaf.samples;
  const divisor = whole.period || whole.samples || 1;
  for (let leaf = 0; leaf < parts.length; leaf++) byLeaf.share[leaf] = parts[leaf] / divisor;
  return { byLeaf, whole };
}

function sumAll() {
  const { byLeaf, whole } = sumLeaves();
  const both = (/** @type {number} */ n) => ({ own: new Weights(n), total: new Weights(n) });
  const [byNode, byFunction] = [both(nodes.count), both(functions.length)];
  const [byLine, byKind] = [new Weights(lines.length + 1), new Weights(kinds.length)];
  for (let leaf = 0; leaf < leaves.node.length; leaf++) {
    byNode.own.add(leaves.node[leaf], byLeaf, leaf);
    byLine.add(leaves.line[leaf], byLeaf, leaf);
  }
  for (let node = nodes.count - 1; node >= 0; node--) {
    byNode.total.add(node, byNode.own, node);
    if (node > 0) byNode.total.add(nodes.parent[node], byNode.total, node);
    byFunction.own.add(nodes.func[node], byNode.own, node);
    if (nodes.isOutermost[node]) byFunction.total.add(nodes.func[node], byNode.total, node);
  }
  for (const func of functions) byKind.add(func.kind.index, byFunction.own, func.index);
  return { whole, byNode, byFunction, byLine, byKind };
}

export const sums = derived(() => [state.event, state.range, state.cpus], sumAll);

export const isWanted = (/** @type {string} */ text) => text.toLowerCase().includes(state.search);

/** Which functions the search finds, and which nodes have one of them on their path. */
export const found = derived(
  () => [state.search],
  () => {
    const byFunction = functions.map((func) => isWanted(func.name) || isWanted(func.object));
    const byNode = new Uint8Array(nodes.count);
    for (let node = 1; node < nodes.count; node++) {
      byNode[node] = byFunction[nodes.func[node]] ? 1 : byNode[nodes.parent[node]];
    }
    return { byFunction, byNode };
  },
);
