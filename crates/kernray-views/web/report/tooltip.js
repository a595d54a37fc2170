import { find } from "#dom";

const tooltip = find("#tooltip");
const GAP = 14;

/**
 * Beside a point, on whichever side has room.
 * @param {{ clientX: number, clientY: number }} point
 * @param {import("#dom").Child[]} content
 */
export function showTooltip({ clientX: x, clientY: y }, ...content) {
  tooltip.replaceChildren(...content);
  tooltip.hidden = false;
  const { offsetWidth: width, offsetHeight: height } = tooltip;
  tooltip.style.left = `${Math.max(0, Math.min(x + GAP, innerWidth - width - GAP))}px`;
  tooltip.style.top = `${y + GAP + height < innerHeight ? y + GAP : y - GAP - height}px`;
}

export function hideTooltip() {
  tooltip.hidden = true;
}
