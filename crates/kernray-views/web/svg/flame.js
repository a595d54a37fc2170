// Adds zoom and search to an SVG flame graph. Distances across are percentages.

/** Positions are written with four decimals, so edges meet only nearly. */
const SLACK = 0.001;
const NARROWEST_NAMED = 1.5;

const tiles = [...document.querySelectorAll("#tiles > svg")].map((element) => {
  const number = (/** @type {string} */ name) => Number.parseFloat(`${element.getAttribute(name)}`);
  const lines = `${element.firstElementChild?.textContent}`.split("\n");
  const [left, width] = [number("x"), number("width")];
  const words = lines.slice(0, -1).join("\n").toLowerCase();
  return { element, name: lines[0], words, left, right: left + width };
});

/** @param {(typeof tiles)[number]} focus */
function zoom(focus) {
  const scale = 100 / (focus.right - focus.left);
  for (const { element, name, left, right } of tiles) {
    const [from, to] = [Math.max(left, focus.left), Math.min(right, focus.right)];
    const width = Math.max(0, to - from) * scale;
    element.classList.toggle("outside", to - from < SLACK);
    element.setAttribute("x", `${(from - focus.left) * scale}%`);
    element.setAttribute("width", `${width}%`);
    element.lastElementChild?.replaceChildren(width < NARROWEST_NAMED ? "" : name);
  }
}

function search() {
  const wanted = prompt("Function or object")?.toLowerCase() ?? "";
  const matches = new Set(tiles.filter((tile) => tile.words.includes(wanted)));
  for (const tile of tiles) tile.element.classList.toggle("dim", !matches.has(tile));

  // A match that hangs from another adds nothing.
  let [covered, edge] = [0, 0];
  for (const { left, right } of [...matches].sort((a, b) => a.left - b.left)) {
    covered += Math.max(0, right - Math.max(left, edge));
    edge = Math.max(edge, right);
  }
  const verdict = wanted && `${covered.toFixed(1)}% match`;
  document.querySelector("#matches")?.replaceChildren(verdict);
}

for (const tile of tiles) tile.element.addEventListener("click", () => zoom(tile));
document.querySelector("#search")?.append("Search");
document.querySelector("#search")?.addEventListener("click", search);
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && tiles.length > 0) zoom(tiles[0]);
  if (event.key === "/") search();
});
document.documentElement.setAttribute("width", "100%");
