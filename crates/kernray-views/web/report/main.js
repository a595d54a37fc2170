// The frame around the views: the bar at the top, the tabs, search and keys.

import * as calls from "#calls";
import { VERDICTS } from "#change";
import * as chips from "#chips";
import * as details from "#details";
import { button, faint, find, findAs, make, onKeys, swatch } from "#dom";
import * as findings from "#findings";
import * as flame from "#flame";
import { amount, counted, grouped } from "#format";
import * as functions from "#functions";
import * as lines from "#lines";
import * as picker from "#picker";
import * as profile from "#profile";
import * as regions from "#regions";
import { verdict } from "#search";
import * as source from "#source";
import { adjust, onChange, pointingAt, state, toggled, update } from "#store";
import { sides, sums } from "#sums";
import * as timeline from "#timeline";
import { hideTooltip } from "#tooltip";

const { comparison, events } = profile;
const [hasSamples, hasRegions, hasCalls] = [events, profile.regions, profile.calls].map(
  (it) => it.length > 0,
);

const timed = {
  id: "regions",
  paint() {
    regions.paint();
    calls.paint();
  },
  details: () =>
    hasRegions && !(hasCalls && state.cursor) ? regions.content() : details.content(),
};

/** @param {string} id @param {() => void} paint */
const sampled = (id, paint) => ({ id, paint, details: details.content, needsSamples: true });

/** @type {{ id: string, paint(): void, details?(): HTMLElement, needsSamples?: boolean }[]} */
const views = [
  hasSamples && sampled("flame", flame.paint),
  hasSamples && sampled("functions", functions.paint),
  // Lines move from one build to the next.
  hasSamples && !comparison && sampled("lines", lines.paint),
  source.isOffered && sampled("source", source.paint),
  (hasRegions || hasCalls) && timed,
  { id: "findings", paint: findings.paint },
].filter((view) => view !== false);

/** Without stacks, a flame graph says less than a table. */
const firstView = views[events[0]?.stacks === false ? 1 : 0];
const shownView = () => views.find(({ id }) => id === state.view) ?? firstView;

const search = findAs("#search", HTMLInputElement);
const eventChoice = findAs("#event", HTMLSelectElement);

if (hasCalls) find("#regions").ariaLabel = hasRegions ? "Regions, calls" : "Calls";
const tabs = views.map(({ id }) => {
  const attributes = { role: "tab", "aria-controls": id };
  return button(attributes, () => update({ view: id }), `${find(`#${id}`).ariaLabel}`);
});

function summary() {
  const extents = sides().map(({ event: { whole, unit, isInterval }, selected }) => {
    const part = selected.samples < whole.samples ? `${grouped(selected.samples)} of ` : "";
    const samples = part + counted(whole.samples, isInterval ? "interval" : "sample");
    return whole.period === whole.samples || comparison
      ? samples
      : `${samples}, ${amount(selected.period, unit)}`;
  });
  const isNamed = state.event && eventChoice.hidden && state.event.unit !== "samples";
  return (isNamed ? `${state.event?.name}: ` : "") + extents.join(" → ");
}

function legend() {
  if (comparison) {
    return Object.values(VERDICTS).map((it) => make("li", {}, swatch(it), it.title));
  }
  const { byKind } = sums();
  const entry = (/** @type {profile.Kind} */ kind) =>
    make(
      "li",
      {},
      swatch(kind),
      kind.title,
      faint(` ${(100 * byKind.share[kind.index]).toFixed(1)}%`),
    );
  return profile.kinds.filter((kind) => byKind.has(kind.index)).map(entry);
}

function paintFrame() {
  document.documentElement.style.colorScheme = state.theme;
  eventChoice.value = state.event?.key ?? "";
  if (search.value !== state.search) search.value = state.search;
  find("#summary").textContent = summary();
  find("#legend").replaceChildren(...legend());
  find("#matches").textContent = hasSamples ? verdict() : "";
  find("#matches").title = verdict();
  views.forEach((view, index) => {
    tabs[index].ariaSelected = `${view === shownView()}`;
    tabs[index].tabIndex = view === shownView() ? 0 : -1;
  });
}

function paint() {
  const [view, focused] = [shownView(), document.activeElement];
  hideTooltip();
  paintFrame();
  chips.paint();
  timeline.paint();

  const isEmpty = view.needsSamples && !sums().byNode.total.has(0);
  for (const panel of document.querySelectorAll("main > section")) {
    panel.toggleAttribute("hidden", panel.id !== (isEmpty ? "nothing" : view.id));
  }
  find("#widen").hidden = !chips.isNarrowed();
  const isFolded = state.folded.includes("details");
  const [aside, content] = [find("#details"), !isEmpty && !isFolded && view.details?.()];
  find("#fold-details").ariaExpanded = `${!isFolded}`;
  aside.hidden = !content;
  if (content && !content.isConnected) aside.replaceChildren(content);
  if (!isEmpty) view.paint();

  // A button that has done its work and gone must not take the keyboard with it.
  if (!focused?.checkVisibility()) focusView();
}

function focusView() {
  const inside = document.querySelectorAll("main > section[tabindex], main > section [tabindex]");
  const first = [...inside].find((element) => element.checkVisibility());
  if (first instanceof HTMLElement) first.focus();
}

/** Shows a view, and gives it the keyboard. @param {string} view */
function enter(view) {
  update({ view });
  focusView();
}

/** @param {number} distance */
function turnTab(distance) {
  const index = (views.indexOf(shownView()) + distance + views.length) % views.length;
  update({ view: views[index].id });
  tabs[index].focus();
}

const fold = (/** @type {string} */ part) => adjust({ folded: toggled(state.folded, part) });

function toggleTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  adjust({ theme: (state.theme || system) === "dark" ? "light" : "dark" });
}

/** Each press clears one more thing. */
function clear() {
  if (state.search) update({ search: "" });
  else if (chips.isNarrowed()) chips.removeLast();
  else adjust(pointingAt(null));
}

find("#title").textContent = profile.title;
find("#theme").addEventListener("click", toggleTheme);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", paint);
find("#fold-timeline").addEventListener("click", () => fold("timeline"));
find("#fold-details").addEventListener("click", () => fold("details"));
find("#widen").addEventListener("click", chips.removeLast);
find("#timings").hidden = !hasRegions;
find("#calls").hidden = !hasCalls;

eventChoice.hidden = events.length < 2 || comparison !== undefined;
eventChoice.append(...events.map((event) => new Option(event.name, event.key)));
eventChoice.addEventListener("change", () => update({ event: events[eventChoice.selectedIndex] }));

if (findings.warnings > 0) tabs.at(-1)?.append(findings.badge(`${findings.warnings}`, "warning"));
find("#tabs").append(...tabs);
onKeys(find("#tabs"), { ArrowLeft: () => turnTab(-1), ArrowRight: () => turnTab(1) });

// All that is typed is one step for Back.
search.addEventListener("input", () => (state.search ? adjust : update)({ search: search.value }));
onKeys(search, {
  Enter: focusView,
  Escape: () => {
    update({ search: "" });
    focusView();
  },
});

onKeys(document.documentElement, {
  ...Object.fromEntries(views.map(({ id }, index) => [index + 1, () => enter(id)])),
  "/": () => search.select(),
  "?": () => find("#keys").togglePopover(),
  d: () => fold("details"),
  f: picker.open,
  i: flame.toggleInverted,
  t: timeline.enter,
  T: () => fold("timeline"),
  w: () => update({ whole: !state.whole }),
  Escape: clear,
});

onChange(paint);
document.body.ariaBusy = null;
paint();
focusView();
new ResizeObserver(paint).observe(find("main"));
