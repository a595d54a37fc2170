// Trees of callees and of callers. A branch is grown only when it is looked at.

import { functions, isOutermost, nodes } from "#profile";
import { sums, Weights } from "#sums";

/** @typedef {import("#profile").Func} Func */

export class Branch {
  share = 0;
  samples = 0;
  /** Its start, as a share of the whole. */
  left = 0;
  /** The nodes that it stands for. @type {number[]} */
  #nodes = [];
  /** For each of those, the node whose weight it carries. @type {number[]} */
  #sources = [];
  /** @type {Branch[] | undefined} */
  #children;

  /**
   * @param {Func} func
   * @param {"callees" | "callers"} direction
   * @param {Weights} weights
   * @param {Branch} [parent]
   */
  constructor(func, direction, weights, parent) {
    this.func = func;
    this.direction = direction;
    this.weights = weights;
    this.parent = parent;
    /** @type {number} */
    this.depth = parent ? parent.depth + 1 : 0;
  }

  /** @param {number} node @param {number} source */
  add(node, source) {
    this.#nodes.push(node);
    this.#sources.push(source);
    this.share += this.weights.share[source];
    this.samples += this.weights.samples[source];
  }

  /** What it weighs by other weights, such as one side's. @param {Weights} weights */
  weighedBy(weights) {
    const sum = new Weights(1);
    for (const source of this.#sources) sum.add(0, weights, source);
    return sum;
  }

  /** Heaviest first. */
  get children() {
    this.#children ??= this.#grow();
    return this.#children;
  }

  /** The functions that lead to it from the root. @returns {Func[]} */
  get path() {
    const path = [];
    for (let at = /** @type {Branch} */ (this); at.parent; at = at.parent) path.push(at.func);
    return path.reverse();
  }

  /** As far along a path as this tree goes. @param {Func[]} path */
  follow(path) {
    let at = /** @type {Branch} */ (this);
    for (const func of path) {
      const next = at.children.find((child) => child.func === func);
      if (!next) break;
      at = next;
    }
    return at;
  }

  #grow() {
    /** @type {Map<number, Branch>} */
    const byFunction = new Map();
    const add = (/** @type {number} */ node, /** @type {number} */ source) => {
      if (!this.weights.has(source)) return;
      const func = nodes.func[node];
      let child = byFunction.get(func);
      if (!child) {
        child = new Branch(functions[func], this.direction, this.weights, this);
        byFunction.set(func, child);
      }
      child.add(node, source);
    };
    this.#nodes.forEach((node, index) => {
      const source = this.#sources[index];
      if (this.direction === "callees") {
        for (let at = nodes.firstChild[node]; at >= 0; at = nodes.nextSibling[at]) add(at, at);
      } else if (node === 0) {
        // Above the root of an inverted tree come the functions in which samples end.
        add(source, source);
      } else if (nodes.parent[node] > 0) {
        add(nodes.parent[node], source);
      }
    });

    const children = [...byFunction.values()];
    children.sort((a, b) => b.share - a.share || a.func.index - b.func.index);
    let left = this.left;
    for (const child of children) {
      child.left = left;
      left += child.share;
    }
    return children;
  }
}

export function invertedTree() {
  const { own } = sums().byNode;
  const root = new Branch(functions[0], "callers", own);
  for (let node = 0; node < nodes.count; node++) if (own.has(node)) root.add(0, node);
  return root;
}

/** @param {Func} func @param {"callees" | "callers"} direction */
export function treeOf(func, direction) {
  const root = new Branch(func, direction, sums().byNode.total);
  for (let node = 0; node < nodes.count; node++) {
    if (nodes.func[node] === func.index && isOutermost[node]) root.add(node, node);
  }
  return root;
}
