// The search. It counts as the SVG flame graph's does: the samples with a match on their stack.

import { baseName, percent } from "#format";
import { functions, lines } from "#profile";
import { below } from "#selection";
import { derived, state } from "#store";
import { sums } from "#sums";

const MOST_NAMED = 3;

const wanted = () => state.search.trim().toLowerCase();

export const isSearching = () => wanted() !== "";

export const isWanted = (/** @type {string} */ text) => text.toLowerCase().includes(wanted());

/** By what name the search finds each function, and which nodes have one of them on their path. */
export const found = derived(
  () => [wanted()],
  () => {
    const word = wanted();
    const has = (/** @type {string} */ name) => name.toLowerCase().includes(word);
    const byFunction = functions.map((func) => [func.name, func.object].find(has));
    for (const { file, func } of word ? lines : []) {
      if (baseName(file).toLowerCase() === word) byFunction[func.index] ??= baseName(file);
    }
    byFunction[0] = undefined;
    return { byFunction, byNode: below((func) => byFunction[func.index] !== undefined) };
  },
);

export const verdict = derived(
  () => [found(), sums()],
  () => {
    if (!isSearching()) return "";
    const [{ byFunction, byNode }, { own }] = [found(), sums().byNode];
    const { total } = sums().byFunction;
    const names = [...new Set(byFunction.flatMap((name, at) => (total.has(at) && name) || []))];
    if (names.length === 0) return "No match";
    // The shortest are the nearest to what was typed.
    names.sort((a, b) => a.length - b.length || (a < b ? -1 : 1));
    const share = own.share.reduce((sum, share, node) => sum + byNode[node] * share, 0);
    const rest = names.length > MOST_NAMED ? ` and ${names.length - MOST_NAMED} more` : "";
    return `${percent(share)} in ${names.slice(0, MOST_NAMED).join(", ")}${rest}`;
  },
);
