// A sortable table of any length. Only the rows in sight are elements.

import { make, onKeys } from "#dom";
import { derived } from "#store";

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {string} width As a track of a CSS grid.
 * @property {(row: Row) => import("#dom").Child[]} show
 * @property {(row: Row) => number} [number] To sort by, largest first.
 * @property {(row: Row) => string} [text] To sort by, from A to Z.
 */

/** In pixels, as in the style sheet. */
const ROW = 24;
const TITLES = 30;

/** @template Row */
export class Table {
  #body = make("div", { role: "rowgroup" });
  #order = { column: 0, reversed: false };

  /**
   * @param {HTMLElement} panel
   * @param {object} options
   * @param {Column<Row>[]} options.columns At first, the rows are sorted by the first.
   * @param {() => Row[]} options.rows
   * @param {() => Row | null} options.chosen
   * @param {(row: Row) => void} options.choose
   * @param {() => string} options.whyEmpty
   */
  constructor(panel, options) {
    this.options = options;
    this.id = panel.id;
    this.titles = options.columns.map((column, index) => this.#title(column, index));
    const style = `--columns: ${options.columns.map((column) => column.width).join(" ")}`;
    const titles = make("div", { class: "titles", role: "row" }, ...this.titles);
    const attributes = { class: "table", role: "grid", tabindex: 0, style };
    this.grid = make(
      "div",
      { ...attributes, "aria-label": `${panel.ariaLabel}` },
      titles,
      this.#body,
    );
    this.rows = derived(
      () => [options.rows(), this.#order],
      () => this.#sorted(),
    );
    panel.append(this.grid);
    this.grid.addEventListener("scroll", () => this.paint());
    const page = () => Math.floor(this.grid.clientHeight / ROW) - 2;
    onKeys(this.grid, {
      ArrowUp: () => this.#move(-1),
      ArrowDown: () => this.#move(1),
      PageUp: () => this.#move(-page()),
      PageDown: () => this.#move(page()),
      Home: () => this.#move(Number.NEGATIVE_INFINITY),
      End: () => this.#move(Number.POSITIVE_INFINITY),
    });
  }

  paint() {
    const { grid, options } = this;
    const { column, reversed } = this.#order;
    this.titles.forEach((title, index) => {
      const falls = Boolean(options.columns[index].number) !== reversed;
      title.ariaSort = index !== column ? null : falls ? "descending" : "ascending";
    });
    const rows = this.rows();
    grid.ariaRowCount = `${rows.length + 1}`;
    // A shorter table may scroll back, so its height comes first.
    this.#body.style.height = `${rows.length * ROW}px`;
    const first = Math.floor(grid.scrollTop / ROW);
    const inSight = rows.slice(first, first + 1 + grid.clientHeight / ROW);
    this.#body.style.paddingTop = `${first * ROW}px`;
    this.#body.replaceChildren(...inSight.map((row, index) => this.#row(row, first + index)));
    if (rows.length === 0) this.#body.append(make("p", { class: "empty" }, options.whyEmpty()));
    const chosen = this.#body.querySelector("[aria-selected=true]");
    grid.setAttribute("aria-activedescendant", chosen?.id ?? "");
  }

  /** @param {Column<Row>} column @param {number} index */
  #title(column, index) {
    const button = make("button", { type: "button" }, column.title);
    button.addEventListener("click", () => {
      const reversed = this.#order.column === index && !this.#order.reversed;
      this.#order = { column: index, reversed };
      this.grid.scrollTop = 0;
      this.paint();
    });
    return make("div", { role: "columnheader", class: column.number ? "number" : "" }, button);
  }

  /** @param {Row} row @param {number} index */
  #row(row, index) {
    const { columns, chosen, choose } = this.options;
    const cell = (/** @type {Column<Row>} */ { number, text, show }) => {
      const attributes = { class: number ? "number" : "", title: text?.(row) ?? "" };
      return make("div", { role: "gridcell", ...attributes }, ...show(row));
    };
    const aria = { "aria-selected": row === chosen(), "aria-rowindex": index + 2 };
    const attributes = { id: `${this.id}-${index}`, class: "row", role: "row", ...aria };
    const element = make("div", attributes, ...columns.map(cell));
    element.addEventListener("click", () => choose(row));
    return element;
  }

  #sorted() {
    const { number, text } = this.options.columns[this.#order.column];
    const keyed = this.options.rows().map((row) => {
      return { row, key: number ? -number(row) : (text?.(row).toLowerCase() ?? 0) };
    });
    const sign = this.#order.reversed ? -1 : 1;
    keyed.sort((a, b) => (a.key < b.key ? -sign : a.key > b.key ? sign : 0));
    return keyed.map(({ row }) => row);
  }

  /** @param {number} distance */
  #move(distance) {
    const { grid, options } = this;
    const [rows, chosen] = [this.rows(), options.chosen()];
    if (rows.length === 0) return;
    const from = chosen === null ? -1 : rows.indexOf(chosen);
    const index = Math.max(0, Math.min(rows.length - 1, from + distance));
    const lowest = (index + 1) * ROW + TITLES - grid.clientHeight;
    grid.scrollTop = Math.min(index * ROW, Math.max(grid.scrollTop, lowest));
    options.choose(rows[index]);
  }
}
