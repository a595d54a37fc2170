// The bar that shows the selection, with a chip for each of its conditions.

import { button, faint, find, findAs, make } from "#dom";
import { chosen, facets, spelled } from "#facets";
import { comparison, events, filters } from "#profile";
import { derived, state, toggled, update } from "#store";
import { ends, option } from "#time";

/** @typedef {{ title: string, text: string, removal: Partial<import("#store").State> }} Chip */

const shares = findAs("#shares select", HTMLSelectElement);

/** The widest first, which is the order in which a reader tends to add them. */
const chips = derived(
  () => [...facets.map(({ key }) => state[key]), state.begins, state.ends, state.time],
  () => {
    /** @type {Chip[]} */
    const chips = facets.flatMap((facet) =>
      chosen(facet).map((value) => ({
        title: facet.title,
        text: spelled(facet, value),
        removal: { [facet.key]: toggled(state[facet.key], value) },
      })),
    );
    for (const [key, arrow] of /** @type {const} */ ([
      ["begins", " → "],
      ["ends", " ← "],
    ])) {
      const names = state[key].map((func) => func.name);
      const text = (names.length > 2 ? [names[0], "…", names.at(-1)] : names).join(arrow);
      if (text) chips.push({ title: `Stack ${key}`, text, removal: { [key]: [] } });
    }
    if (state.time) {
      const text = `${ends(state.time).join(" to ")} s`;
      chips.push({ title: "Time", text, removal: { time: null, magnified: null } });
    }
    return chips;
  },
);

export const isNarrowed = () => chips().length > 0;

export const removeLast = () => update(chips().at(-1)?.removal ?? {});

function clear() {
  const lists = Object.fromEntries(facets.map(({ key }) => [key, []]));
  update({ ...lists, begins: [], ends: [], time: null, magnified: null });
}

const paintChips = derived(
  () => [chips()],
  () => {
    const chip = (/** @type {Chip} */ { title, text, removal }) => {
      const attributes = { class: "chip", title: text, "aria-label": `Remove ${title} ${text}` };
      return button(attributes, () => update(removal), faint(title), make("span", {}, text));
    };
    find("#chips").replaceChildren(...chips().map(chip));
    find("#option").textContent = state.time && !comparison ? option(state.time) : "";
  },
);

export function paint() {
  paintChips();
  find("#everything").hidden = isNarrowed() || filters.length > 0;
  find("#clear").hidden = !isNarrowed();
  find("#magnify").hidden = !state.time || `${state.time}` === `${state.magnified}`;
  find("#shares").hidden = events.length === 0 || !(isNarrowed() || filters.length > 0);
  shares.selectedIndex = state.whole ? 1 : 0;
}

find("#filters").hidden = filters.length === 0;
find("#filters code").textContent = filters.join(" ");
find("#clear").addEventListener("click", clear);
shares.addEventListener("change", () => update({ whole: shares.selectedIndex === 1 }));
