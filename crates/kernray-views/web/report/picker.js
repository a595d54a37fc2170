// Lists what the selection is made of, and narrows it to one of those things.

import { find, findAs, make, onKeys } from "#dom";
import { chosen, facets, spelled } from "#facets";
import { meter } from "#format";
import { events, functions, nodes, outermost, tasks } from "#profile";
import { selectedTasks } from "#selection";
import { derived, state, update } from "#store";
import { sums } from "#sums";

/** @typedef {import("#facets").Facet} Facet */
/** @typedef {{ facet: Facet, value: string, text: string, share: number }} Choice */

/** Of each facet: at first, and once something is typed. */
const [FEW, MANY] = [5, 30];

const picker = find("#picker");
const input = findAs("#picker input", HTMLInputElement);

/** @type {Choice[]} */
let shown = [];
let active = 0;

/** The values that are in the selection, each with its share. @param {Facet} facet */
function shares({ ofTask, ofFunction }) {
  /** @type {Map<string, number>} */
  const shares = new Map();
  /** @param {string} value @param {number} share */
  const add = (value, share) => value && shares.set(value, (shares.get(value) ?? 0) + share);
  if (ofTask) {
    const [{ share }, isSelected] = [sums().byTask, selectedTasks()];
    tasks.forEach((task, index) => {
      // Regions have tasks too, and no samples.
      if (events.length > 0 ? share[index] > 0 : isSelected[index]) add(ofTask(task), share[index]);
    });
  }
  if (ofFunction) {
    const values = functions.map(ofFunction);
    const numbers = new Map(values.map((value, index) => [value, index]));
    const isOutermost = outermost(Int32Array.from(values, (value) => numbers.get(value) ?? 0));
    sums().byNode.total.share.forEach((share, node) => {
      if (share > 0 && isOutermost[node]) add(values[nodes.func[node]], share);
    });
  }
  return shares;
}

/** For each facet, heaviest first. */
const choices = derived(
  () => [sums()],
  () =>
    facets.map((facet) => {
      const all = [...shares(facet)].map(([value, share]) => {
        return { facet, value, text: spelled(facet, value), share };
      });
      return all.sort((a, b) => b.share - a.share);
    }),
);

/** @param {Choice | undefined} choice */
function pick(choice) {
  if (!choice) return;
  picker.hidePopover();
  const { facet, value } = choice;
  const others = state[facet.key].filter((it) => !chosen(facet).includes(it));
  update({ [facet.key]: [...others, value] });
}

/** @param {number} index */
function activate(index) {
  active = Math.max(0, Math.min(shown.length - 1, index));
  picker.querySelectorAll("[role=option]").forEach((option, index) => {
    option.ariaSelected = `${index === active}`;
  });
  picker.querySelector("[aria-selected=true]")?.scrollIntoView({ block: "nearest" });
  input.setAttribute("aria-activedescendant", `choice-${active}`);
}

function paint() {
  const typed = input.value.trim().toLowerCase();
  // What all of the selection has would not narrow it, so that is offered only by name.
  const most = sums().byNode.total.share[0] * (1 - 1e-9);
  const fits = (/** @type {Choice} */ { facet, text, share }) =>
    typed ? `${facet.title} ${text}`.toLowerCase().includes(typed) : share <= most;
  const isExact = (/** @type {Choice} */ { text }) => text.toLowerCase() === typed;
  const groups = choices().map((all) =>
    all.filter(fits).filter((it, rank) => rank < (typed ? MANY : FEW) || isExact(it)),
  );
  shown = groups.flat();
  const option = (/** @type {Choice} */ choice) => {
    const attributes = {
      id: `choice-${shown.indexOf(choice)}`,
      role: "option",
      title: choice.text,
    };
    const parts = [
      events.length > 0 ? meter(choice.share) : make("i", {}),
      make("span", {}, choice.text),
    ];
    const element = make("div", { class: "neighbour", ...attributes }, ...parts);
    element.addEventListener("click", () => pick(choice));
    return element;
  };
  const section = (/** @type {Choice[]} */ group) => {
    const { title } = group[0].facet;
    const attributes = { role: "group", "aria-label": title };
    return make("div", attributes, make("h3", {}, title), ...group.map(option));
  };
  const sections = groups.filter((group) => group.length > 0).map(section);
  const nothing = make("p", { class: "empty" }, "Nothing to narrow the selection to.");
  find("#choices").replaceChildren(...(sections.length > 0 ? sections : [nothing]));
  activate(shown.findIndex(isExact));
}

export const open = () => picker.showPopover();

picker.addEventListener("beforetoggle", () => {
  if (picker.matches(":popover-open")) return;
  picker.style.top = `${find("#narrow").getBoundingClientRect().bottom + 4}px`;
  input.value = "";
  paint();
});
input.addEventListener("input", paint);
onKeys(input, {
  ArrowUp: () => activate(active - 1),
  ArrowDown: () => activate(active + 1),
  Enter: () => pick(shown[active]),
});
