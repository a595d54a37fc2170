// Each CPU's samples over time. What is selected here is all that the other views count.

import { find, findAs, freshContext, make, onKeys } from "#dom";
import { duration } from "#format";
import { clock, functions, kinds, leaves, nodes } from "#profile";
import { derived, hasCpu, state, update } from "#store";
import { found } from "#sums";

/** @typedef {import("#store").Range} Range */

/** In pixels. */
const NARROWEST_BAR = 3;
const TICK_GAP = 90;
const LEAST_DRAG = 3;
/** With fewer samples than this in a typical bar, its height would be mostly noise. */
const SAMPLES_PER_BAR = 8;
/** How many presses of a key cross the timeline. */
const KEY_STEPS = 20;

const plot = find("#plot");
const canvas = findAs("#plot canvas", HTMLCanvasElement);
const brush = find("#brush");
const kindOfLeaf = leaves.node.map((node) => functions[nodes.func[node]].kind.index);

/** @returns {Range} */
const shown = () => state.magnified ?? [0, clock.slots];
const laneHeight = () => Math.max(16, Math.min(56, Math.floor(130 / state.event.lanes.length)));

/** For each lane, the samples in each bar by kind. Those that the search misses come last. */
const bars = derived(
  () => [state.event, state.magnified, state.search, plot.clientWidth],
  () => {
    const [from, to] = shown();
    const { lanes } = state.event;
    const cells = lanes.reduce((most, lane) => Math.max(most, lane.slot.length), 0);
    const wanted = Math.max(40, (cells * (to - from)) / clock.slots / SAMPLES_PER_BAR);
    const span = Math.ceil(
      (to - from) / Math.max(1, Math.min(wanted, plot.clientWidth / NARROWEST_BAR)),
    );
    const [count, layers] = [Math.ceil((to - from) / span), 2 * kinds.length];
    const matches = found().byNode;
    const heights = lanes.map(({ slot, leaf, samples }) => {
      const heights = Array.from({ length: count }, () => new Float64Array(layers));
      for (let cell = 0; cell < slot.length && slot[cell] < to; cell++) {
        if (slot[cell] < from) continue;
        const layer =
          kindOfLeaf[leaf[cell]] + (matches[leaves.node[leaf[cell]]] ? 0 : kinds.length);
        heights[Math.floor((slot[cell] - from) / span)][layer] += samples[cell];
      }
      return heights;
    });
    const sum = (/** @type {Float64Array} */ bar) => bar.reduce((a, b) => a + b);
    const tallest = heights.flat().reduce((most, bar) => Math.max(most, sum(bar)), 1);
    return { heights, tallest, width: (plot.clientWidth * span) / (to - from) };
  },
);

const paintBars = derived(
  () => [bars(), state.cpus],
  () => {
    const { heights, tallest, width } = bars();
    const context = freshContext(canvas, plot.clientWidth, heights.length * laneHeight());
    const scale = (laneHeight() - 4) / tallest;
    const sharp = (/** @type {number} */ x) => Math.round(x * devicePixelRatio) / devicePixelRatio;
    heights.forEach((lane, row) => {
      const isSelected = hasCpu(state.event.lanes[row].cpu);
      lane.forEach((bar, column) => {
        const [left, right] = [sharp(column * width), sharp((column + 1) * width)];
        let top = (row + 1) * laneHeight();
        bar.forEach((samples, layer) => {
          if (samples === 0) return;
          top -= samples * scale;
          context.globalAlpha = isSelected && layer < kinds.length ? 1 : 0.2;
          context.fillStyle = kinds[layer % kinds.length].colour;
          context.fillRect(left, top, right - left - (width > 6 ? 1 : 0), samples * scale);
        });
      });
    });
  },
);

const paintRuler = derived(
  () => [state.magnified, plot.clientWidth],
  () => {
    const [from, to] = shown().map((slot) => slot * clock.step);
    const scale = plot.clientWidth / (to - from);
    const power = 10 ** Math.max(0, Math.floor(Math.log10(TICK_GAP / scale)));
    const gap = power * ([1, 2, 5].find((step) => step * power * scale >= TICK_GAP) ?? 10);
    const ticks = [];
    for (let time = Math.ceil(from / gap) * gap; time < to; time += gap) {
      const label = time === 0 ? "0" : duration(time, gap);
      ticks.push(make("span", { style: `left: ${(time - from) * scale - 1}px` }, label));
    }
    find("#ruler").replaceChildren(...ticks);
  },
);

const cpuButtons = derived(
  () => [state.event],
  () => {
    const buttons = state.event.lanes.map(({ cpu }) => {
      const button = make("button", { type: "button" }, cpu < 0 ? "Any CPU" : `CPU ${cpu}`);
      button.addEventListener("click", () => {
        const others = state.cpus.filter((other) => other !== cpu);
        update({ cpus: others.length < state.cpus.length ? others : [...others, cpu] });
      });
      return { cpu, button };
    });
    find("#cpus").replaceChildren(...buttons.map(({ button }) => button));
    find("#tracks").style.setProperty("--lane", `${laneHeight()}px`);
    return buttons;
  },
);

function paintSelection() {
  const { range, magnified, cpus } = state;
  const [from, to] = shown();
  brush.hidden = !range || range === magnified;
  if (range) {
    brush.style.left = `${(100 * (range[0] - from)) / (to - from)}%`;
    brush.style.width = `${(100 * (range[1] - range[0])) / (to - from)}%`;
  }
  const times = range?.map((slot) => duration(slot * clock.step, clock.step)).join(" to ");
  const which = cpus.length > 0 && `CPU ${cpus.toSorted((a, b) => a - b).join(", ")}`;
  find("#selected").textContent = [times, which].filter(Boolean).join(", ");
  find("#selection").hidden = !times && !which;
  find("#magnify").hidden = brush.hidden;
}

export function paint() {
  const hasTimes = clock.slots > 1 && state.event.lanes.length > 0;
  find("#timeline").hidden = !hasTimes && state.event.lanes.length < 2;
  find("#ruler").hidden = !hasTimes;
  for (const { cpu, button } of cpuButtons()) button.ariaPressed = `${state.cpus.includes(cpu)}`;
  paintBars();
  paintRuler();
  paintSelection();
}

/** Keeps at least one slot, inside what is shown. @param {number} start @param {number} end */
function select(start, end) {
  const [from, to] = shown();
  const first = Math.max(from, Math.min(to - 1, Math.floor(start)));
  update({ range: [first, Math.max(first + 1, Math.min(to, Math.ceil(end)))] });
}

/** @param {-1 | 1} direction @param {boolean} resizes */
function step(direction, resizes) {
  const [from, to] = shown();
  const stride = Math.ceil((to - from) / KEY_STEPS);
  if (!state.range || state.range === state.magnified) return select(from, from + stride);
  const [start, end] = state.range;
  const shift = Math.max(from - start, Math.min(to - end, direction * stride));
  if (resizes) select(start, end + direction * stride);
  else select(start + shift, end + shift);
}

const magnify = () => update({ magnified: state.range });
const clear = () => update({ range: null, magnified: null, cpus: [] });

plot.addEventListener("pointerdown", (down) => {
  if (down.button !== 0) return;
  const [from, to] = shown();
  const { left, width } = plot.getBoundingClientRect();
  const slotAt = (/** @type {number} */ x) => from + ((x - left) / width) * (to - from);
  /** @param {PointerEvent} event */
  const drag = ({ clientX }) => {
    const [start, end] = [Math.min(down.clientX, clientX), Math.max(down.clientX, clientX)];
    if (end - start < LEAST_DRAG) update({ range: state.magnified });
    else select(slotAt(start), slotAt(end));
  };
  plot.setPointerCapture(down.pointerId);
  plot.onpointermove = drag;
  plot.onpointerup = drag;
});
plot.addEventListener("lostpointercapture", () => {
  plot.onpointermove = null;
  plot.onpointerup = null;
});
find("#magnify").addEventListener("click", magnify);
find("#clear").addEventListener("click", clear);
onKeys(plot, {
  ArrowLeft: (event) => step(-1, event.shiftKey),
  ArrowRight: (event) => step(1, event.shiftKey),
  Enter: magnify,
  Escape: clear,
});
