// The frame around the views: the bar at the top, the tabs, search and keys.

import * as details from "#details";
import { faint, find, findAs, make, onKeys, swatch } from "#dom";
import * as findings from "#findings";
import * as flame from "#flame";
import { amount, counted, percent } from "#format";
import * as functions from "#functions";
import * as lines from "#lines";
import * as profile from "#profile";
import * as regions from "#regions";
import { onUpdate, state, update } from "#store";
import { found, sums } from "#sums";
import * as timeline from "#timeline";

const sampled = [
  { id: "flame", paint: flame.paint, details: details.content },
  { id: "functions", paint: functions.paint, details: details.content },
  { id: "lines", paint: lines.paint, details: details.content },
];
const timed = [{ id: "regions", paint: regions.paint, details: regions.content }];
const views = [
  ...(profile.events.length > 0 ? sampled : []),
  ...(profile.regions.length > 0 ? timed : []),
  { id: "findings", paint: findings.paint, details: undefined },
].map((view) => {
  const attributes = { type: "button", role: "tab", "aria-controls": view.id };
  return { ...view, tab: make("button", attributes, `${find(`#${view.id}`).ariaLabel}`) };
});

const search = findAs("#search", HTMLInputElement);
const eventChoice = findAs("#event", HTMLSelectElement);

function paintHeader() {
  const { whole, byKind } = sums();
  const { name, unit } = state.event;
  const samples = counted(whole.samples, "sample");
  const total = `${eventChoice.hidden ? `${name}: ` : ""}${samples}, ${amount(whole.period, unit)}`;
  find("#summary").textContent = name && (unit === "samples" ? samples : total);
  const entry = (/** @type {import("#profile").Kind} */ kind) => {
    const share = faint(` ${(100 * byKind.share[kind.index]).toFixed(1)}%`);
    return make("li", {}, swatch(kind), kind.title, share);
  };
  const present = profile.kinds.filter((kind) => byKind.samples[kind.index] > 0);
  find("#legend").replaceChildren(...present.map(entry));
}

function matches() {
  if (!state.search || state.view === "regions") return "";
  const [isUnder, { own }] = [found().byNode, sums().byNode];
  const share = own.share.reduce((sum, share, node) => sum + isUnder[node] * share, 0);
  return `${counted(functions.rows().length, "function")}, ${percent(share)}`;
}

function paint() {
  const view = views.find(({ id }) => id === state.view) ?? views[0];
  for (const panel of document.querySelectorAll("main > section")) {
    panel.toggleAttribute("hidden", panel.id !== view.id);
  }
  for (const { id, tab } of views) {
    tab.ariaSelected = `${id === view.id}`;
    tab.tabIndex = id === view.id ? 0 : -1;
  }
  const [aside, content] = [find("#details"), view.details?.()];
  aside.hidden = !content;
  if (content && !content.isConnected) aside.replaceChildren(content);
  find("#matches").textContent = matches();
  paintHeader();
  timeline.paint();
  view.paint();
}

/** Shows a view, and gives it the keyboard. @param {string} view */
function enter(view) {
  update({ view });
  find(`#${view}[tabindex], #${view} [tabindex]`).focus();
}

/** @param {number} distance */
function turnTab(distance) {
  const index = views.findIndex(({ id }) => id === state.view);
  const view = views[(index + distance + views.length) % views.length];
  update({ view: view.id });
  view.tab.focus();
}

function toggleTheme() {
  const { style } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  style.colorScheme = (style.colorScheme || system) === "dark" ? "light" : "dark";
  update();
}

find("#title").textContent = profile.title;
find("#theme").addEventListener("click", toggleTheme);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => update());

eventChoice.hidden = profile.events.length < 2;
eventChoice.append(...profile.events.map((event) => new Option(event.name)));
eventChoice.addEventListener("change", () => {
  update({ event: profile.events[eventChoice.selectedIndex], cpus: [] });
});

for (const { id, tab } of views) {
  if (id === "findings" && findings.warnings > 0) {
    tab.append(findings.badge(`${findings.warnings}`, "warning"));
  }
  tab.addEventListener("click", () => update({ view: id }));
  find("#tabs").append(tab);
}
onKeys(find("#tabs"), { ArrowLeft: () => turnTab(-1), ArrowRight: () => turnTab(1) });

search.addEventListener("input", () => update({ search: search.value.trim().toLowerCase() }));
onKeys(search, {
  Enter: () => enter(state.view),
  Escape: () => {
    search.value = "";
    state.search = "";
    enter(state.view);
  },
});

onKeys(document.documentElement, {
  ...Object.fromEntries(views.map(({ id }, index) => [index + 1, () => enter(id)])),
  "/": () => search.select(),
  "?": () => find("#keys").togglePopover(),
  i: flame.toggleInverted,
  t: () => find("#plot").focus(),
});

onUpdate(paint);
document.body.ariaBusy = null;
// Without stacks, a flame graph says less than a table.
enter(profile.events[0]?.stacks === false ? "functions" : views[0].id);
new ResizeObserver(paint).observe(find("main"));
