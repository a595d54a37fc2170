// The cursor's function with its callers, callees and lines, or else the hottest functions.

import { treeOf } from "#branch";
import { callCounts } from "#calls";
import { changeOf, shownSize, spelledError, spelledValue } from "#change";
import { button, faint, find, make, swatch } from "#dom";
import { card } from "#findings";
import { counted, grouped, meter, percent } from "#format";
import { changes, importance, measure, rows } from "#functions";
import { hotLines, openLine, shortPlace } from "#lines";
import { calls, comparison, events, functions, hasMachines } from "#profile";
import { isSearching } from "#search";
import { narrowedTo } from "#selection";
import { derived, pointingAt, state, update } from "#store";
import { extent, sides, sums } from "#sums";

/** @typedef {import("#profile").Func} Func */
/** @typedef {import("#dom").Child} Child */

const MOST_ENTRIES = 12;
const MOST_HOTTEST = 24;

/** Those that have a box. A VMM's code may be the host's, and yet count for its guest. */
const machines = new Set(functions.flatMap(({ role, name }) => (role === "machine" ? name : [])));

/** @param {Func} func */
export const whereabouts = ({ role, object, machine, kind }) =>
  object
    ? [object, hasMachines && machine, kind.title.toLowerCase()].filter(Boolean).join(" · ")
    : role;

/** @param {string} title @param {Child} value @param {string} remark */
export const figure = (title, value, remark = "") =>
  make("div", {}, title, make("strong", {}, value), remark);

/** @param {Func} func @param {Child} value */
function neighbour(func, value) {
  const name = make("span", {}, swatch(func.kind), func.name);
  if (hasMachines) name.append(faint(` ${func.machine}`));
  const go = () => {
    update(pointingAt(func));
    // The button is gone now, and the keyboard would have to start again from the top.
    find("#details h2").focus();
  };
  return button(
    { class: "neighbour", title: `${func.name}\n${whereabouts(func)}` },
    go,
    value,
    name,
  );
}

/** @param {Child} value */
const number = (value) => make("span", { class: "number" }, value);

/**
 * @template Entry
 * @param {string} title
 * @param {Entry[]} entries
 * @param {(entry: Entry) => HTMLElement} show
 */
function list(title, entries, show, most = MOST_ENTRIES) {
  if (entries.length === 0) return "";
  const section = make("section", { "aria-label": title }, make("h3", {}, title));
  /** @param {number} from @param {number} to */
  const extend = (from, to) => {
    const shown = entries.slice(from, to).map(show);
    section.append(...shown);
    if (from > 0) shown[0].focus();
    if (to >= entries.length) return;
    const expand = () => {
      more.remove();
      extend(to, 10 * to);
    };
    const more = button({ class: "faint" }, expand, `${grouped(entries.length - to)} more`);
    section.append(more);
  };
  extend(0, most);
  return section;
}

/** @param {Func} func @param {"callers" | "callees"} direction @param {string} title */
function neighbours(func, direction, title) {
  const { children } = treeOf(func, direction);
  return list(title, children, (branch) => {
    if (!comparison) return neighbour(branch.func, meter(branch.share, children[0].share));
    const weights = sides().map((side) => branch.weighedBy(side.byNode.total));
    return neighbour(branch.func, number(shownSize(changeOf(weights, 0, rows().length))));
  });
}

/** @param {Func} func */
function linesOf(func) {
  const [{ share }, own] = [sums().byLine, hotLines().filter((line) => line.func === func)];
  return list("Lines", own, (line) => {
    const bar = meter(share[line.index], share[own[0].index]);
    const text = make("span", {}, `${shortPlace(line)} `, faint(line.text));
    return button({ class: "neighbour", title: line.file }, () => openLine(line), bar, text);
  });
}

/** @param {Func} func */
function callsOf(func) {
  const own = calls.filter((it) => it.func === func).sort((a, b) => b.count - a.count);
  return list("Calls by caller", own, ({ caller, count }) =>
    caller
      ? neighbour(caller, number(grouped(count)))
      : make("div", { class: "neighbour" }, number(grouped(count)), faint("unknown")),
  );
}

/** @param {Func} func */
function figuresOf(func) {
  /** @param {string} title @param {"own" | "total"} measure */
  const weight = (title, measure) => {
    const { share, samples } = sums().byFunction[measure];
    if (!comparison) {
      return figure(
        title,
        percent(share[func.index]),
        extent(share[func.index], samples[func.index]),
      );
    }
    const change = changes[measure]()(func);
    const remark = `${change.values.map(spelledValue).join(" to ")}, ${spelledError(change)}`;
    return figure(title, shownSize(change), remark);
  };
  const count = callCounts.get(func);
  return [
    events.length > 0 && func.object ? weight("Self", "own") : "",
    events.length > 0 ? weight("Total", "total") : "",
    count === undefined ? "" : figure("Calls", grouped(count)),
  ];
}

/** @param {Func} func */
function narrowingsOf(func) {
  /** @param {string} text @param {Partial<import("#store").State>} changes */
  const offer = (text, changes) =>
    button({ class: "pill", "aria-label": `Narrow to ${text}` }, () => update(changes), text);
  return make(
    "p",
    { class: "offers" },
    faint("Narrow to"),
    offer(`this ${func.role}`, narrowedTo(func)),
    func.object && offer(func.object, { object: [func.object] }),
    machines.has(func.machine) ? offer(func.machine, { machine: [func.machine] }) : "",
  );
}

/** @param {Func} func */
const ofFunction = (func) => [
  make("h2", { tabindex: -1 }, func.name),
  make("p", {}, swatch(func.kind), faint(whereabouts(func))),
  make("div", { class: "figures" }, ...figuresOf(func)),
  func.note ? card(func.note) : "",
  events.length > 0 ? narrowingsOf(func) : "",
  comparison ? "" : linesOf(func),
  neighbours(func, "callers", "Callers"),
  neighbours(func, "callees", "Callees"),
  callsOf(func),
];

function changed() {
  const change = changes[measure()]();
  const real = rows().filter((func) => change(func).verdict !== "noise");
  real.sort((a, b) => importance(change(b)) - importance(change(a)));
  const verdict = `${grouped(real.length)} of ${counted(rows().length, "function")} changed`;
  const show = (/** @type {Func} */ func) => neighbour(func, number(shownSize(change(func))));
  return [
    make("h2", {}, "What changed"),
    make("p", {}, faint(`${verdict} by more than sampling error.`)),
    list(measure() === "own" ? "By self" : "By total", real, show, MOST_HOTTEST),
  ];
}

function hottest() {
  const { share } = sums().byFunction[isSearching() ? "total" : "own"];
  const hot = rows().filter((func) => share[func.index] > 0);
  hot.sort((a, b) => share[b.index] - share[a.index]);
  const show = (/** @type {Func} */ it) =>
    neighbour(it, meter(share[it.index], share[hot[0].index]));
  return [
    make("h2", {}, isSearching() ? "What the search found" : "Where the time went"),
    make("p", {}, faint("Choose a function to see its callers and callees.")),
    list(isSearching() ? "Matches by total" : "Hottest by self", hot, show, MOST_HOTTEST),
  ];
}

export const content = derived(
  () => [state.cursor, rows()],
  () => {
    const overview = comparison ? changed : hottest;
    return make("div", {}, ...(state.cursor ? ofFunction(state.cursor) : overview()));
  },
);
