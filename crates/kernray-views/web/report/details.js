// The chosen function with its callers, callees and lines, or else the hottest functions.

import { treeOf } from "#branch";
import { faint, find, make, swatch } from "#dom";
import { noteOn } from "#findings";
import { counted, meter, percent } from "#format";
import { rows } from "#functions";
import { hasMachines, lines } from "#profile";
import { derived, state, update } from "#store";
import { sums } from "#sums";

/** @typedef {import("#profile").Func} Func */
/** @typedef {import("#dom").Child} Child */

const MOST_ENTRIES = 12;
const MOST_HOTTEST = 24;

/** @param {Func} func */
export const whereabouts = ({ object, machine, kind }) =>
  [object, hasMachines && machine, kind.title.toLowerCase()].filter(Boolean).join(" · ");

/** @param {string} title @param {string} value @param {string} remark */
export const figure = (title, value, remark = "") =>
  make("div", {}, title, make("b", {}, value), remark);

/** @param {{ func: Func }} entry @param {Child} bar */
function neighbour({ func }, bar) {
  const name = make("span", {}, swatch(func.kind), func.name);
  if (hasMachines) name.append(faint(` ${func.machine}`));
  const title = `${func.name}\n${whereabouts(func)}`;
  const button = make("button", { type: "button", class: "neighbour", title }, bar, name);
  button.addEventListener("click", () => {
    update({ func });
    // The button is gone now, and the keyboard would have to start again from the top.
    find("#details h2").focus();
  });
  return button;
}

/**
 * @template {{ share: number }} Entry
 * @param {string} title
 * @param {Entry[]} entries Heaviest first.
 * @param {(entry: Entry, bar: Child) => Child} show
 */
function list(title, entries, show, most = MOST_ENTRIES) {
  if (entries.length === 0) return "";
  const shown = entries.slice(0, most).map((it) => show(it, meter(it.share, entries[0].share)));
  const section = make("section", { "aria-label": title }, make("h3", {}, title), ...shown);
  const rest = entries.length - most;
  if (rest > 0) {
    const more = make("button", { type: "button", class: "faint" }, `${rest} more`);
    more.onclick = () => section.replaceWith(list(title, entries, show, 10 * most));
    section.append(more);
  }
  return section;
}

/** @param {Func} func */
function hotLines(func) {
  const { share, samples } = sums().byLine;
  const own = lines.filter((line) => line.func === func && samples[line.index] > 0);
  const hot = own.map((line) => ({ ...line, share: share[line.index] }));
  hot.sort((a, b) => b.share - a.share);
  return list("Lines", hot, ({ file, number, text }, bar) => {
    const position = make("span", {}, `${file.split("/").pop()}:${number} `, faint(text));
    return make("div", { class: "neighbour", title: file }, bar, position);
  });
}

/** @param {Func} func */
function ofFunction(func) {
  const { own, total } = sums().byFunction;
  /** @param {string} title @param {import("#sums").Weights} weights */
  const weight = (title, { share, samples }) =>
    figure(title, percent(share[func.index]), counted(samples[func.index], "sample"));
  return [
    make("h2", { tabindex: -1 }, func.name),
    make("p", {}, swatch(func.kind), faint(whereabouts(func))),
    make("div", { class: "figures" }, weight("Self", own), weight("Total", total)),
    noteOn(func),
    list("Callers", treeOf(func, "callers").children, neighbour),
    list("Callees", treeOf(func, "callees").children, neighbour),
    hotLines(func),
  ];
}

function overview() {
  const { share } = sums().byFunction.own;
  const entries = rows().map((func) => ({ func, share: share[func.index] }));
  const hottest = entries.filter((entry) => entry.share > 0).sort((a, b) => b.share - a.share);
  return [
    make("h2", {}, "Where the time went"),
    make("p", {}, faint("Choose a function to see its callers and callees.")),
    list("Hottest by self", hottest, neighbour, MOST_HOTTEST),
  ];
}

export const content = derived(
  () => [state.func, rows()],
  () => make("div", {}, ...(state.func ? ofFunction(state.func) : overview())),
);
