// The samples over time, in lanes. What the selection or the search leaves out is pale.

import { button, find, findAs, freshContext, make, onKeys } from "#dom";
import { hasChoice, lanes, showsThreads } from "#lanes";
import * as phases from "#phases";
import { clock, functions, kinds, nodes, stacks } from "#profile";
import { found } from "#search";
import { selectedStacks, selectedTasks } from "#selection";
import { adjust, derived, state, toggled, update } from "#store";
import { shownEvents } from "#sums";
import { seconds, startOf } from "#time";
import { hideTooltip, showTooltip } from "#tooltip";

/** @typedef {import("#time").Range} Range */

/** In pixels. */
const NARROWEST_BAR = 3;
const TICK_GAP = 60;
const DIGIT = 7;
const LEAST_DRAG = 3;
/** With fewer samples than this in a typical bar, its height would be mostly noise. */
const SAMPLES_PER_BAR = 8;
/** How many presses of a key cross the timeline. */
const KEY_STEPS = 20;

const plot = find("#plot");
const canvas = findAs("#plot canvas", HTMLCanvasElement);
const brush = find("#brush");
const choice = findAs("#lanes", HTMLSelectElement);
const kindOfStack = stacks.node.map((node) => functions[nodes.func[node]].kind.index);

/** @returns {Range} */
const shown = () => state.magnified ?? [0, clock.slots];
const showsPhases = () => phases.hasPhases && showsThreads();
const laneHeight = () =>
  Math.max(showsPhases() ? 24 : 18, Math.min(48, Math.floor(110 / lanes().all.length)));

const stripHeight = () => Math.round(0.4 * laneHeight());

/** How many slots a bar spans. */
function barSpan() {
  const [from, to] = shown();
  const cells = shownEvents().reduce((sum, event) => sum + event.cells.slot.length, 0);
  const inLane = (cells * (to - from)) / clock.slots / Math.min(4, lanes().all.length);
  const wanted = Math.max(40, inLane / SAMPLES_PER_BAR);
  return Math.ceil((to - from) / Math.max(1, Math.min(wanted, plot.clientWidth / NARROWEST_BAR)));
}

/** For each lane, the samples in each bar by kind. The pale ones come last. */
const bars = derived(
  () => [lanes(), state.magnified, found(), selectedTasks(), selectedStacks(), plot.clientWidth],
  () => {
    const [[from, to], span] = [shown(), barSpan()];
    const [count, layers] = [Math.ceil((to - from) / span), 2 * kinds.length];
    const [hasTask, hasStack, matches] = [selectedTasks(), selectedStacks(), found().byNode];
    const heights = lanes().all.map(() =>
      Array.from({ length: count }, () => new Float64Array(layers)),
    );
    shownEvents().forEach(
      ({ cells: { slot, task, stack, samples, period }, isInterval }, event) => {
        const weight = isInterval ? period : samples;
        const laneOf = lanes().ofTask[event];
        for (let cell = 0; cell < slot.length; cell++) {
          const [lane, at] = [laneOf[task[cell]], stack[cell]];
          if (lane < 0 || slot[cell] < from || slot[cell] >= to) continue;
          const isStrong = hasTask[task[cell]] && hasStack[at] && matches[stacks.node[at]];
          const layer = kindOfStack[at] + (isStrong ? 0 : kinds.length);
          heights[lane][Math.floor((slot[cell] - from) / span)][layer] += weight[cell];
        }
      },
    );
    const sum = (/** @type {Float64Array} */ bar) => bar.reduce((a, b) => a + b);
    const tallest = heights.flat().reduce((most, bar) => Math.max(most, sum(bar)), 1);
    return { heights, tallest, width: (plot.clientWidth * span) / (to - from) };
  },
);

const paintBars = derived(
  () => [bars()],
  () => {
    const { heights, tallest, width } = bars();
    const context = freshContext(canvas, plot.clientWidth, heights.length * laneHeight());
    const foot = showsPhases() ? stripHeight() + 1 : 0;
    const scale = (laneHeight() - foot - 4) / tallest;
    const sharp = (/** @type {number} */ x) => Math.round(x * devicePixelRatio) / devicePixelRatio;
    heights.forEach((lane, row) => {
      lane.forEach((bar, column) => {
        const [left, right] = [sharp(column * width), sharp((column + 1) * width)];
        let top = (row + 1) * laneHeight() - foot;
        bar.forEach((samples, layer) => {
          if (samples === 0) return;
          top -= samples * scale;
          context.globalAlpha = layer < kinds.length ? 1 : 0.2;
          context.fillStyle = kinds[layer % kinds.length].colour;
          context.fillRect(left, top, right - left - (width > 6 ? 1 : 0), samples * scale);
        });
      });
    });
    if (showsPhases()) paintStrips(context);
  },
);

/** @param {CanvasRenderingContext2D} context */
function paintStrips(context) {
  const [laneOf] = lanes().ofTask;
  const strong = new Set(laneOf.filter((_, task) => phases.selectedThreads()[task]));
  phases.strips(lanes(), shown(), plot.clientWidth).forEach((strip, lane) => {
    context.globalAlpha = strong.has(lane) ? 1 : 0.2;
    phases.paintStrip(context, strip, (lane + 1) * laneHeight(), stripHeight() / clock.step);
  });
}

const paintAccount = derived(
  () => [state.time, phases.selectedThreads()],
  () => {
    const isSelected = phases.selectedThreads();
    find("#phases").replaceChildren(...phases.account((task) => isSelected[task] === 1));
  },
);

let hovered = -1;

const laneAccount = derived(
  () => [hovered, lanes(), state.time],
  () => {
    const [laneOf] = lanes().ofTask;
    return make("ul", {}, ...phases.account((task) => laneOf[task] === hovered));
  },
);

const paintRuler = derived(
  () => [state.magnified, plot.clientWidth],
  () => {
    const [from, to] = shown().map(startOf);
    const scale = plot.clientWidth / Number(to - from);
    const least = (TICK_GAP + DIGIT * seconds(to).length) / scale;
    const power = 10 ** Math.max(0, Math.floor(Math.log10(least)));
    const gap = BigInt(power * ([1, 2, 5].find((step) => step * power >= least) ?? 10));
    const ticks = [];
    for (let time = ((from + gap - 1n) / gap) * gap; time < to; time += gap) {
      const style = `left: ${Number(time - from) * scale - 1}px`;
      ticks.push(make("span", { style }, `${seconds(time)} s`));
    }
    find("#ruler").replaceChildren(...ticks);
  },
);

const titles = derived(
  () => [lanes()],
  () => {
    const { facet, all } = lanes();
    const titles = all.map(({ title, value }) => {
      if (!facet || !value) return make("div", {}, title);
      const toggle = () => update({ [facet.key]: toggled(state[facet.key], value) });
      return button({ title, value }, toggle, title);
    });
    find("#titles").replaceChildren(...titles);
    find("#tracks").style.setProperty("--lane", `${laneHeight()}px`);
    return titles.filter((title) => title instanceof HTMLButtonElement);
  },
);

function paintBrush() {
  const [{ time, magnified }, [from, to]] = [state, shown()];
  brush.hidden = !time || `${time}` === `${magnified}`;
  if (!time) return;
  brush.style.left = `${(100 * (time[0] - from)) / (to - from)}%`;
  brush.style.width = `${(100 * (time[1] - time[0])) / (to - from)}%`;
}

export function paint() {
  const { facet, all } = lanes();
  const [hasTimes, isFolded] = [
    clock.slots > 1 && all.length > 0,
    state.folded.includes("timeline"),
  ];
  find("#timeline").hidden = !hasTimes && all.length < 2;
  find("#timeline").classList.toggle("threads", showsThreads());
  find("#fold-timeline").ariaExpanded = `${!isFolded}`;
  find("#fold-timeline span").hidden = hasChoice && !isFolded;
  find("#ruler").hidden = !hasTimes || isFolded;
  find("#tracks").hidden = isFolded;
  find("#phases").hidden = isFolded || !showsPhases();
  choice.hidden = !hasChoice || isFolded;
  choice.value = showsThreads() ? "threads" : "cpus";
  for (const title of titles()) {
    title.ariaPressed = `${facet && state[facet.key].includes(title.value)}`;
  }
  if (plot.clientWidth === 0) return;
  paintBars();
  paintRuler();
  paintBrush();
  paintAccount();
}

/**
 * At least one slot, inside what is shown.
 * @param {number} start
 * @param {number} end
 * @returns {Range}
 */
function within(start, end) {
  const [from, to] = shown();
  const first = Math.max(from, Math.min(to - 1, Math.floor(start)));
  return [first, Math.max(first + 1, Math.min(to, Math.ceil(end)))];
}

/** @param {-1 | 1} direction @param {boolean} resizes */
function step(direction, resizes) {
  const [from, to] = shown();
  const stride = Math.ceil((to - from) / KEY_STEPS);
  if (!state.time || brush.hidden) return update({ time: within(from, from + stride) });
  const [start, end] = state.time;
  const shift = Math.max(from - start, Math.min(to - end, direction * stride));
  adjust({
    time: resizes ? within(start, end + direction * stride) : within(start + shift, end + shift),
  });
}

const magnify = () => update({ magnified: state.time });

export function enter() {
  if (state.folded.includes("timeline")) adjust({ folded: toggled(state.folded, "timeline") });
  plot.focus();
}

plot.addEventListener("pointerdown", (down) => {
  if (down.button !== 0) return;
  const [from, to] = shown();
  const { left, width } = plot.getBoundingClientRect();
  const slotAt = (/** @type {number} */ x) => from + ((x - left) / width) * (to - from);
  // A whole drag is one step for Back.
  let change = update;
  /** @param {PointerEvent} event */
  const drag = ({ clientX }) => {
    const [start, end] = [Math.min(down.clientX, clientX), Math.max(down.clientX, clientX)];
    const time = end - start < LEAST_DRAG ? state.magnified : within(slotAt(start), slotAt(end));
    if (`${time}` === `${state.time}`) return;
    change({ time });
    change = adjust;
  };
  plot.setPointerCapture(down.pointerId);
  plot.onpointermove = drag;
  plot.onpointerup = drag;
});
plot.addEventListener("lostpointercapture", () => {
  plot.onpointermove = null;
  plot.onpointerup = null;
});
canvas.addEventListener("mousemove", (event) => {
  hovered = Math.floor(event.offsetY / laneHeight());
  const lane = lanes().all[hovered];
  if (lane && showsPhases()) showTooltip(event, make("b", {}, lane.title), laneAccount());
});
canvas.addEventListener("mouseleave", hideTooltip);
choice.addEventListener("change", () => adjust({ lanes: choice.value }));
find("#magnify").addEventListener("click", magnify);
onKeys(plot, {
  ArrowLeft: (event) => step(-1, event.shiftKey),
  ArrowRight: (event) => step(1, event.shiftKey),
  Enter: magnify,
});
