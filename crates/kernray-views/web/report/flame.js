// The flame graph, with its root at the top and the heaviest branches on the left.

import { invertedTree, treeOf } from "#branch";
import { whereabouts } from "#details";
import { faint, find, findAs, freshContext, make, onKeys, swatch } from "#dom";
import { counted, percent } from "#format";
import { functions } from "#profile";
import { derived, state, update } from "#store";
import { found, sums } from "#sums";
import { hideTooltip, showTooltip } from "#tooltip";

/** @typedef {import("#branch").Branch} Branch */
/** @typedef {{ branch: Branch, x: number, width: number }} Box */

/** In pixels. */
const ROW = 20;
const NARROWEST = 0.6;
const NARROWEST_NAMED = 28;
const INK = "#1b1f27";

const graph = find("#graph");
const canvas = findAs("#graph canvas", HTMLCanvasElement);
const invert = findAs("#invert", HTMLInputElement);

/** Paths, unlike branches, outlive a change of selection. @type {import("#profile").Func[]} */
let zoomPath = [];
/** @type {import("#profile").Func[]} */
let cursorPath = [];

const root = derived(
  () => [sums(), state.inverted],
  () => (state.inverted ? invertedTree() : treeOf(functions[0], "callees")),
);

/** The boxes that are wide enough to see, by depth and from left to right. */
const rows = derived(
  () => [root(), zoomPath, graph.clientWidth],
  () => {
    const [focus, width] = [root().follow(zoomPath), graph.clientWidth];
    const scale = width / focus.share;
    /** @type {Box[][]} */
    const rows = [];
    for (let at = focus.parent; at; at = at.parent) rows.unshift([{ branch: at, x: 0, width }]);
    for (let level = focus.samples > 0 ? [focus] : []; level.length > 0; ) {
      const box = (/** @type {Branch} */ branch) => ({
        branch,
        x: (branch.left - focus.left) * scale,
        width: branch.share * scale,
      });
      rows.push(level.map(box));
      level = level.flatMap((it) => it.children.filter((it) => it.share * scale >= NARROWEST));
    }
    return rows;
  },
);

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
  find("#unzoom").hidden = zoomPath.length === 0;
  find("#graph > div").style.height = `${rows().length * ROW}px`;
  const context = freshContext(canvas, graph.clientWidth, graph.clientHeight);
  const { color, fontSize, fontFamily } = getComputedStyle(graph);
  Object.assign(context, { font: `${fontSize} ${fontFamily}`, textBaseline: "middle" });

  const matches = found().byFunction;
  const cursor = root().follow(cursorPath);
  const first = Math.floor(graph.scrollTop / ROW);
  for (const boxes of rows().slice(first, first + 2 + graph.clientHeight / ROW)) {
    for (const { branch, x, width } of boxes) {
      const { func, depth } = branch;
      const y = depth * ROW - graph.scrollTop;
      const isDim = state.search ? !matches[func.index] : depth < zoomPath.length;
      const inner = width > 2 ? width - 1 : width * 0.7;
      context.globalAlpha = isDim ? 0.12 : 1;
      context.fillStyle = isDim ? color : func.colour;
      context.beginPath();
      context.roundRect(x, y, inner, ROW - 1, width > 6 ? 2.5 : 0);
      context.fill();
      if (func === state.func && inner > 2) {
        const lineWidth = branch === cursor ? 2 : 1;
        Object.assign(context, { globalAlpha: 1, strokeStyle: color, lineWidth });
        context.beginPath();
        const inset = lineWidth / 2;
        context.roundRect(x + inset, y + inset, inner - lineWidth, ROW - 1 - lineWidth, 2);
        context.stroke();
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
function describe({ func, share, samples }, point) {
  showTooltip(
    point,
    make("div", {}, swatch(func.kind), make("b", {}, func.name)),
    make("div", {}, faint(whereabouts(func))),
    make("div", {}, `${percent(share)}, ${counted(samples, "sample")}`),
  );
}

/** @param {Branch | undefined} branch */
function choose(branch) {
  cursorPath = branch?.path ?? [];
  update({ func: branch?.parent ? branch.func : null });
}

/** @param {Branch | undefined} branch */
function zoom(branch) {
  zoomPath = branch?.path ?? [];
  update();
}

/** @param {(boxes: Box[][], branch: Branch, index: number) => Branch | undefined} next */
function move(next) {
  const cursor = root().follow(cursorPath);
  const index = rows()[cursor.depth]?.findIndex((box) => box.branch === cursor) ?? -1;
  const branch = index < 0 ? root().follow(zoomPath) : next(rows(), cursor, index);
  const box = branch && rows()[branch.depth]?.find((box) => box.branch === branch);
  if (!box) return;
  const top = box.branch.depth * ROW;
  graph.scrollTop = Math.min(top, Math.max(graph.scrollTop, top + ROW - graph.clientHeight));
  choose(box.branch);
  const { x, y } = canvas.getBoundingClientRect();
  describe(box.branch, { clientX: x + box.x, clientY: y + top + ROW / 2 - graph.scrollTop });
}

export function toggleInverted() {
  zoomPath = [];
  cursorPath = [];
  update({ inverted: !state.inverted });
}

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
find("#unzoom").addEventListener("click", () => zoom(undefined));
onKeys(graph, {
  ArrowUp: () => move((_, branch) => branch.parent),
  ArrowDown: () => move((_, branch) => branch.children[0]),
  ArrowLeft: () => move((rows, { depth }, index) => rows[depth][index - 1]?.branch),
  ArrowRight: () => move((rows, { depth }, index) => rows[depth][index + 1]?.branch),
  Enter: () => zoom(root().follow(cursorPath)),
  Escape: () => {
    hideTooltip();
    if (zoomPath.length > 0) zoom(undefined);
    else choose(undefined);
  },
});
