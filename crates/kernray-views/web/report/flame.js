// The flame graph, with its root at the top and the heaviest branches on the left.
//
// It has no zoom of its own: zooming to a box selects its samples, so every view follows.

import { invertedTree, treeOf } from "#branch";
import { changeOf, sentence, VERDICTS } from "#change";
import { whereabouts } from "#details";
import { faint, find, findAs, freshContext, make, onKeys, swatch } from "#dom";
import { prose } from "#findings";
import { percent } from "#format";
import { comparison, functions } from "#profile";
import { found, isSearching } from "#search";
import { adjust, derived, pointingAt, state, update } from "#store";
import { extent, sides, sums } from "#sums";
import { hideTooltip, showTooltip } from "#tooltip";

/** @typedef {import("#branch").Branch} Branch */
/** @typedef {{ branch: Branch, x: number, width: number }} Box */

/** In pixels. */
const ROW = 20;
const NARROWEST = 0.6;
const NARROWEST_NAMED = 28;
/** A comparison judges the boxes that are at least this wide, as the SVG does. */
const NARROWEST_TESTED = 0.0002;
const INK = "#1b1f27";

const graph = find("#graph");
const canvas = findAs("#graph canvas", HTMLCanvasElement);
const invert = findAs("#invert", HTMLInputElement);

const root = derived(
  () => [sums(), state.inverted],
  () => (state.inverted ? invertedTree() : treeOf(functions[0], "callees")),
);

/** The boxes that are wide enough to see, by depth and from left to right. */
const rows = derived(
  () => [root(), graph.clientWidth],
  () => {
    const scale = graph.clientWidth / root().share;
    const box = (/** @type {Branch} */ it) => ({
      branch: it,
      x: it.left * scale,
      width: it.share * scale,
    });
    /** @type {Box[][]} */
    const rows = [];
    for (let level = root().share > 0 ? [root()] : []; level.length > 0; ) {
      rows.push(level.map(box));
      level = level.flatMap((it) => it.children.filter((it) => it.share * scale >= NARROWEST));
    }
    return rows;
  },
);

/** How deep the box lies that was zoomed to. */
function zoomDepth() {
  const last = (state.inverted ? state.ends : state.begins).length;
  let [depth, passed] = [0, 0];
  for (let at = root(); at.children.length === 1; at = at.children[0]) {
    const { role } = at.children[0].func;
    const isGroup = role === "machine" || role === "command";
    if (isGroup ? state[role].length > 0 : ++passed <= last) depth = at.depth + 1;
    if (passed > last) break;
  }
  return depth;
}

/** The box that was chosen, or else the widest of the cursor's function. */
const cursor = derived(
  () => [rows(), state.cursor, state.box],
  () => {
    const own = rows().flatMap((boxes) => boxes.filter((it) => it.branch.func === state.cursor));
    const chosen = root().follow(state.box);
    return own.find((box) => box.branch === chosen) ?? own.sort((a, b) => b.width - a.width).at(0);
  },
);

const revealCursor = derived(
  () => [cursor()?.branch],
  () => {
    const top = (cursor()?.branch.depth ?? 0) * ROW;
    graph.scrollTop = Math.min(top, Math.max(graph.scrollTop, top + ROW - graph.clientHeight));
  },
);

/** How each branch changed, in a comparison. */
const changes = derived(
  () => [root()],
  () => {
    const least = NARROWEST_TESTED * root().share;
    const tests = sums().byNode.total.share.filter((share) => share >= least).length;
    const weights = sides().map(({ byNode }) => (state.inverted ? byNode.own : byNode.total));
    /** @type {Map<Branch, import("#change").Change>} */
    const known = new Map();
    return (/** @type {Branch} */ branch) => {
      const change =
        known.get(branch) ??
        changeOf(
          weights.map((it) => branch.weighedBy(it)),
          0,
          tests,
        );
      known.set(branch, change);
      return change;
    };
  },
);

/** In a comparison, the more of a box has changed, the deeper its colour. @param {Branch} branch */
function colour(branch) {
  if (!comparison) return branch.func.colour;
  const { verdict, values } = changes()(branch);
  const part = verdict === "noise" ? 1 : 1 - Math.min(...values) / Math.max(...values);
  return `color-mix(in srgb, ${VERDICTS[verdict].colour} ${35 + 65 * Math.sqrt(part)}%, white)`;
}

/** @param {CanvasRenderingContext2D} context @param {string} text @param {number} room */
function elided(context, text, room) {
  const width = context.measureText(text).width;
  if (width <= room) return text;
  let length = Math.floor((text.length * room) / width);
  while (length > 1 && context.measureText(`${text.slice(0, length)}…`).width > room) length--;
  return `${text.slice(0, length)}…`;
}

export function paint() {
  invert.checked = state.inverted;
  find("#graph > div").style.height = `${rows().length * ROW}px`;
  const context = freshContext(canvas, graph.clientWidth, graph.clientHeight);
  revealCursor();
  const { color, fontSize, fontFamily } = getComputedStyle(graph);
  Object.assign(context, { font: `${fontSize} ${fontFamily}`, textBaseline: "middle" });

  const [matches, zoomed] = [isSearching() && found().byFunction, zoomDepth()];
  const first = Math.floor(graph.scrollTop / ROW);
  for (const boxes of rows().slice(first, first + 2 + graph.clientHeight / ROW)) {
    for (const { branch, x, width } of boxes) {
      const { func, depth } = branch;
      const y = depth * ROW - graph.scrollTop;
      const isDim = matches ? !matches[func.index] : depth < zoomed;
      const inner = width > 2 ? width - 1 : width * 0.7;
      context.globalAlpha = isDim ? 0.12 : 1;
      context.fillStyle = isDim ? color : colour(branch);
      context.beginPath();
      context.roundRect(x, y, inner, ROW - 1, width > 6 ? 2.5 : 0);
      context.fill();
      if (func === state.cursor && inner > 3) {
        // Dark on the box and in the text's colour around it, so that it shows in either theme.
        const lineWidth = branch === cursor()?.branch ? 2 : 1;
        Object.assign(context, { globalAlpha: 1, strokeStyle: color, lineWidth });
        context.strokeRect(x, y, inner, ROW - 1);
        Object.assign(context, { strokeStyle: INK, lineWidth: 1 });
        context.strokeRect(x + 1.5, y + 1.5, inner - 3, ROW - 4);
      }
      if (width < NARROWEST_NAMED) continue;
      Object.assign(context, { globalAlpha: isDim ? 0.7 : 1, fillStyle: isDim ? color : INK });
      context.fillText(elided(context, func.name, width - 9), x + 5, y + ROW / 2);
    }
  }
}

/** @param {MouseEvent} event */
function branchAt({ offsetX: x, offsetY: y }) {
  const boxes = rows()[Math.floor((y + graph.scrollTop) / ROW)];
  return boxes?.find((box) => box.x <= x && x < box.x + box.width)?.branch;
}

/** @param {Branch} branch @param {{ clientX: number, clientY: number }} point */
function describe(branch, point) {
  const { func, share, samples } = branch;
  const weight = `${percent(share)}, ${extent(share, samples)}`;
  showTooltip(
    point,
    make("div", {}, swatch(func.kind), make("b", {}, func.name)),
    make("div", {}, faint(func.role === "root" ? "" : whereabouts(func))),
    make("div", {}, comparison ? sentence(changes()(branch)) : weight),
    func.note ? make("p", {}, ...prose(func.note.message)) : "",
    func.note?.fix ? make("p", {}, make("b", {}, "Fix: "), ...prose(func.note.fix)) : "",
  );
}

/** @param {Branch | undefined} branch */
function choose(branch) {
  adjust(branch?.parent ? { ...pointingAt(branch.func), box: branch.path } : pointingAt(null));
}

/** Selects the samples of a box. @param {Branch | undefined} branch */
function zoom(branch) {
  if (!branch) return;
  const having = (/** @type {string} */ role) => branch.path.filter((func) => func.role === role);
  /** Upside down, the groups come last, and a box above them says nothing of them. */
  const group = (/** @type {"machine" | "command"} */ role) =>
    state.inverted && having(role).length === 0 ? state[role] : having(role).map((it) => it.name);
  const path = { [state.inverted ? "ends" : "begins"]: having("function") };
  update({ ...path, machine: group("machine"), command: group("command") });
}

/** @param {(boxes: Box[], index: number) => Branch | undefined} next */
function move(next) {
  const from = cursor() ?? rows().at(zoomDepth())?.[0];
  if (!from) return;
  const boxes = rows()[from.branch.depth];
  const branch = next(boxes, boxes.indexOf(from));
  const box = branch && rows()[branch.depth]?.find((box) => box.branch === branch);
  if (!box) return;
  choose(branch);
  const { x, y } = canvas.getBoundingClientRect();
  describe(branch, {
    clientX: x + box.x,
    clientY: y + (branch.depth + 0.5) * ROW - graph.scrollTop,
  });
}

export const toggleInverted = () => update({ inverted: !state.inverted, box: [] });

canvas.addEventListener("click", (event) => choose(branchAt(event)));
canvas.addEventListener("dblclick", (event) => zoom(branchAt(event)));
canvas.addEventListener("mousemove", (event) => {
  const branch = branchAt(event);
  canvas.style.cursor = branch ? "pointer" : "";
  if (branch) describe(branch, event);
  else hideTooltip();
});
canvas.addEventListener("mouseleave", hideTooltip);
graph.addEventListener("blur", hideTooltip);
graph.addEventListener("scroll", paint);
invert.addEventListener("change", toggleInverted);
onKeys(graph, {
  ArrowUp: () => move((boxes, index) => boxes[index].branch.parent),
  ArrowDown: () => move((boxes, index) => boxes[index].branch.children[0]),
  ArrowLeft: () => move((boxes, index) => boxes[index - 1]?.branch),
  ArrowRight: () => move((boxes, index) => boxes[index + 1]?.branch),
  Enter: () => zoom(cursor()?.branch ?? root()),
});
