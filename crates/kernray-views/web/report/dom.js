// Making elements. Strings become text nodes, so no name is ever read as markup.

/** @typedef {Node | string} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | number | boolean>} attributes
 * @param {Child[]} children
 */
export function make(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, `${value}`);
  element.append(...children);
  return element;
}

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 */
export function findAs(selector, type) {
  const element = document.querySelector(selector);
  if (element instanceof type) return element;
  throw new Error(`the page has no ${selector}`);
}

export const find = (/** @type {string} */ selector) => findAs(selector, HTMLElement);

/**
 * @param {Record<string, string | number | boolean>} attributes
 * @param {() => void} action
 * @param {Child[]} children
 */
export function button(attributes, action, ...children) {
  const element = make("button", { type: "button", ...attributes }, ...children);
  element.addEventListener("click", action);
  return element;
}

export const faint = (/** @type {string} */ text) => make("span", { class: "faint" }, text);

export const swatch = (/** @type {{ colour: string }} */ { colour }) =>
  make("i", { class: "swatch", style: `background: ${colour}` });

/** A list of titles and values. @param {[string, Child][]} fields */
export const fieldList = (fields) =>
  make("dl", {}, ...fields.flatMap(([key, value]) => [make("dt", {}, key), make("dd", {}, value)]));

/**
 * Clears a canvas and gives it a size in CSS pixels, sharp on any screen.
 * @param {HTMLCanvasElement} canvas
 * @param {number} width
 * @param {number} height
 */
export function freshContext(canvas, width, height) {
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  const context = canvas.getContext("2d");
  if (!context) throw new Error("the browser cannot draw");
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

/**
 * Runs the action for a key, if there is one, instead of what the browser would do.
 * @param {HTMLElement} element
 * @param {Record<string, (event: KeyboardEvent) => void>} actions
 */
export function onKeys(element, actions) {
  element.addEventListener("keydown", (event) => {
    const { key, target, ctrlKey, metaKey, altKey } = event;
    const isTyping = target instanceof HTMLInputElement && target.type !== "checkbox";
    if (!Object.hasOwn(actions, key) || ctrlKey || metaKey || altKey) return;
    if (isTyping && target !== element) return;
    // That key is the browser's while something floats above the page.
    if (key === "Escape" && document.querySelector(":popover-open")) return;
    if (event.defaultPrevented) return;
    event.preventDefault();
    actions[key](event);
  });
}
