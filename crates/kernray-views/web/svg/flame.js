// Adds zoom and search to an SVG flame graph, and keeps both in its address. Distances across are
// percentages.

/** Positions are written with four decimals, so edges meet only nearly. */
const SLACK = 0.001;
const NARROWEST_NAMED = 1.5;
const MOST_NAMED = 3;

const tiles = [...document.querySelectorAll("#tiles > svg")].map((element) => {
  const number = (/** @type {string} */ name) => Number.parseFloat(`${element.getAttribute(name)}`);
  const lines = `${element.firstElementChild?.textContent}`.split("\n");
  const [left, width] = [number("x"), number("width")];
  // A function's second line is its machine and its object.
  const object = lines.length > 2 ? lines[1].slice(lines[1].indexOf(" ") + 1) : "";
  return { element, name: lines[0], object, top: number("y"), left, right: left + width };
});

/** @param {string} id @param {string} text */
const say = (id, text) => document.getElementById(id)?.replaceChildren(text);

/** @param {(typeof tiles)[number]} focus */
function zoom(focus) {
  const scale = 100 / (focus.right - focus.left);
  for (const { element, name, top, left, right } of tiles) {
    const [from, to] = [Math.max(left, focus.left), Math.min(right, focus.right)];
    const width = Math.max(0, to - from) * scale;
    element.classList.toggle("outside", to - from < SLACK);
    element.classList.toggle("above", top < focus.top);
    element.setAttribute("x", `${(from - focus.left) * scale}%`);
    element.setAttribute("width", `${width}%`);
    element.lastElementChild?.replaceChildren(width < NARROWEST_NAMED ? "" : name);
  }
  const share = `${(100 / scale).toFixed(2)}%`;
  say("zoom", focus === tiles[0] ? "" : `← Zoom out from ${share} of the whole\u2003`);
}

/**
 * The whole tree, as `index` in `src/flame/svg.rs` describes it.
 * @typedef {[string[][], number[], number[], number[]]} Index
 */

/** @returns {Promise<Index>} */
function readIndex() {
  const binary = atob(`${document.getElementById("index")?.textContent}`);
  const bytes = Uint8Array.from(binary, (character) => character.charCodeAt(0));
  return new Response(
    new Response(bytes).body?.pipeThrough(new DecompressionStream("gzip")),
  ).json();
}

/** @type {ReturnType<typeof readIndex> | undefined} */
let index;

/** Counts as the web report does: the samples with a match on their stack. @param {string} word */
async function search(word) {
  const has = (/** @type {string} */ name) => name.toLowerCase().includes(word);
  for (const { element, name, object, top } of tiles) {
    element.classList.toggle("dim", word !== "" && !(top > 0 && (has(name) || has(object))));
  }
  if (!word) return say("matches", "");

  index ??= readIndex();
  const [labels, distances, labelOf, widths] = await index;
  const [matches, isBelow] = [labels.map((names) => names.find(has)), [false]];
  /** @type {Set<string>} */
  const found = new Set();
  let covered = 0;
  for (let node = 1; node < labelOf.length; node++) {
    const [match, hangs] = [matches[labelOf[node]], isBelow[node - distances[node]]];
    if (match) found.add(match);
    // A match that hangs from another adds nothing.
    if (match && !hangs) covered += widths[node] / 1e7;
    isBelow.push(hangs || Boolean(match));
  }
  const names = [...found].sort((a, b) => a.length - b.length || (a < b ? -1 : 1));
  const rest = names.length > MOST_NAMED ? ` and ${names.length - MOST_NAMED} more` : "";
  const verdict = `${covered.toFixed(2)}% in ${names.slice(0, MOST_NAMED).join(", ")}${rest}`;
  say("matches", names.length > 0 ? verdict : "No match");
}

const chosen = () => new URLSearchParams(location.hash.slice(1));

/** @param {"zoom" | "search"} key @param {string} value */
function choose(key, value) {
  const choices = chosen();
  if (value) choices.set(key, value);
  else choices.delete(key);
  location.hash = `${choices}`;
}

function ask() {
  const word = prompt("Function or object", chosen().get("search") ?? "");
  if (word !== null) choose("search", word);
}

function paint() {
  if (tiles.length > 0) zoom(tiles[Number(chosen().get("zoom"))] ?? tiles[0]);
  search((chosen().get("search") ?? "").trim().toLowerCase());
}

tiles.forEach(({ element }, number) => {
  element.addEventListener("click", () => choose("zoom", number > 0 ? `${number}` : ""));
});
say("search", "Search");
document.getElementById("search")?.addEventListener("click", ask);
document.getElementById("zoom")?.addEventListener("click", () => choose("zoom", ""));
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") choose(chosen().has("search") ? "search" : "zoom", "");
  if (event.key !== "/") return;
  event.preventDefault();
  ask();
});
addEventListener("hashchange", paint);
document.documentElement.setAttribute("width", "100%");
if (location.hash) paint();
