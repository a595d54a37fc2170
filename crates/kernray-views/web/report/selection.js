// Which samples are selected. Every view counts only those.

import { chosen, facets } from "#facets";
import { functions, nodes, stacks, tasks } from "#profile";
import { derived, state } from "#store";

/** @typedef {import("#profile").Func} Func */
/** @typedef {import("#facets").Facet} Facet */

/**
 * Marks the nodes that have such a function on their path.
 * @param {(func: Func) => boolean} test
 */
export function below(test) {
  const [passes, byNode] = [functions.map(test), new Uint8Array(nodes.count)];
  for (let node = 1; node < nodes.count; node++) {
    byNode[node] = passes[nodes.func[node]] ? 1 : byNode[nodes.parent[node]];
  }
  return byNode;
}

/**
 * Marks the nodes whose path begins with these functions, after its groups.
 * @param {Func[]} path
 */
function beginningWith(path) {
  // How much of the path each node has matched, or -1 once it has left it.
  const matched = new Int32Array(nodes.count);
  for (let node = 1; node < nodes.count; node++) {
    const [func, count] = [functions[nodes.func[node]], matched[nodes.parent[node]]];
    const isSettled = count < 0 || count === path.length || func.role !== "function";
    matched[node] = isSettled ? count : func === path[count] ? count + 1 : -1;
  }
  return matched.map((count) => (count === path.length ? 1 : 0));
}

/** @param {number} node @param {Func[]} path Innermost first. */
function endsWith(node, path) {
  let at = node;
  for (const func of path) {
    if (nodes.func[at] !== func.index) return false;
    at = nodes.parent[at];
  }
  return true;
}

/** Marks the tasks that pass these facets. @param {Facet[]} facets */
export function tasksPassing(facets) {
  const passes = new Uint8Array(tasks.length).fill(1);
  for (const facet of facets) {
    const [{ ofTask }, wanted] = [facet, chosen(facet)];
    if (!ofTask || wanted.length === 0) continue;
    tasks.forEach((task, index) => {
      if (!wanted.includes(ofTask(task))) passes[index] = 0;
    });
  }
  return passes;
}

export const selectedTasks = derived(
  () => facets.map(({ key, ofTask }) => ofTask && state[key]),
  () => tasksPassing(facets),
);

export const selectedStacks = derived(
  () => [state.begins, state.ends, ...facets.map((it) => it.ofFunction && state[it.key])],
  () => {
    /** @type {ArrayLike<number>[]} */
    const marks = state.begins.length > 0 ? [beginningWith(state.begins)] : [];
    for (const { key, ofFunction } of facets) {
      const wanted = state[key];
      if (ofFunction && wanted.length > 0)
        marks.push(below((it) => wanted.includes(ofFunction(it))));
    }
    const passes = (/** @type {number} */ node) =>
      marks.every((byNode) => byNode[node]) && endsWith(node, state.ends);
    return stacks.node.map((node) => (passes(node) ? 1 : 0));
  },
);

/**
 * The changes that select a function's samples, or a machine's or a command's.
 * @param {Func} func
 * @returns {Partial<import("#store").State>}
 */
export function narrowedTo({ role, name, key }) {
  return role === "root" ? {} : { [role]: [role === "function" ? key : name] };
}
