// A table of any length. Only the rows in sight are elements.

import { button, make, onKeys } from "#dom";
import { derived, state, update } from "#store";

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {string} width As a track of a CSS grid.
 * @property {number} [needs] In a table of fewer pixels, it gives way to the others.
 * @property {(row: Row) => import("#dom").Child[]} show
 * @property {(row: Row) => number} [number] To sort by, largest first.
 * @property {(row: Row) => string} [text] To sort by, from A to Z and from 2 to 10.
 */

/** In pixels, as in the style sheet. */
const ROW = 24;
const TITLES = 30;
const NARROW = 640;

const { compare } = new Intl.Collator("en", { numeric: true });

/** @template Row */
export class Table {
  #body = make("div", { role: "rowgroup" });
  #head = make("div", { class: "titles", role: "row" });
  /** What was last drawn. @type {{ rows?: Row[], chosen?: Row | null, order?: string }} */
  #last = {};

  /**
   * @param {HTMLElement} panel
   * @param {object} options
   * @param {Column<Row>[]} options.columns The first sorts the rows, or else breaks their ties.
   * @param {boolean} [options.isListing] The rows keep their order, and are read in context.
   * @param {() => Row[]} options.rows
   * @param {() => Row | null} options.chosen
   * @param {(row: Row) => void} options.choose
   * @param {(row: Row) => void} [options.open] On Enter or a double click.
   * @param {(row: Row) => boolean} [options.isRelated] To the cursor, without being it.
   * @param {() => import("#dom").Child} options.whyEmpty
   */
  constructor(panel, options) {
    this.options = options;
    this.id = panel.id;
    this.titles = options.columns.map((column, index) => this.#title(column, index));
    this.#head.append(...this.titles);
    const aria = { role: "grid", "aria-label": `${panel.ariaLabel}` };
    this.grid = make("div", { class: "table", tabindex: 0, ...aria }, this.#head, this.#body);
    this.rows = derived(
      () => [options.rows(), this.#order()],
      () => (options.isListing ? options.rows() : this.#sorted()),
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
      Enter: ({ target }) => {
        const chosen = options.chosen();
        if (target instanceof HTMLButtonElement) target.click();
        else if (chosen) options.open?.(chosen);
      },
    });
  }

  paint() {
    const { grid, options } = this;
    const columns = options.columns.filter(({ needs = 0 }) => needs <= grid.offsetWidth);
    grid.style.setProperty("--columns", columns.map((column) => column.width).join(" "));
    grid.classList.toggle("narrow", grid.offsetWidth < NARROW);
    const { sortedBy, isReversed } = this.#sorting();
    options.columns.forEach((column, index) => {
      const direction = Boolean(column.number) !== isReversed ? "descending" : "ascending";
      this.titles[index].ariaSort = column === sortedBy && !options.isListing ? direction : null;
      this.titles[index].hidden = !columns.includes(column);
    });

    const [rows, chosen] = [this.rows(), options.chosen()];
    grid.ariaRowCount = `${rows.length + 1}`;
    this.#body.style.height = rows.length > 0 ? `${rows.length * ROW}px` : "";
    this.#follow(rows, chosen);
    const first = Math.floor(grid.scrollTop / ROW);
    const inSight = rows.slice(first, first + 1 + grid.clientHeight / ROW);
    const row = (/** @type {Row} */ row, /** @type {number} */ index) =>
      this.#row(row, first + index, columns, row === chosen);
    this.#body.replaceChildren(...inSight.map(row));
    if (rows.length === 0) this.#body.append(make("div", { class: "empty" }, options.whyEmpty()));
    const element = this.#body.querySelector("[aria-selected=true]");
    grid.setAttribute("aria-activedescendant", element?.id ?? "");
  }

  /**
   * New rows begin at their top. The chosen one comes into sight, except after a sort or a search.
   * @param {Row[]} rows
   * @param {Row | null} chosen
   */
  #follow(rows, chosen) {
    const [{ grid, options }, last, order] = [this, this.#last, this.#order() + state.search];
    this.#last = { rows, chosen, order };
    if (rows === last.rows && chosen === last.chosen) return;
    if (rows !== last.rows && !options.isListing) {
      this.#body.replaceChildren();
      grid.scrollTop = 0;
    }
    const top = chosen === null ? -1 : rows.indexOf(chosen) * ROW;
    if (top < 0 || (chosen === last.chosen && order !== last.order)) return;
    const room = grid.clientHeight - TITLES - ROW;
    const margin = options.isListing ? Math.min(3 * ROW, room / 2) : 0;
    const nearest = Math.min(top - margin, Math.max(grid.scrollTop, top + margin - room));
    // A step scrolls as little as it can, and a jump lands in the middle.
    grid.scrollTop = Math.abs(nearest - grid.scrollTop) <= 2 * ROW ? nearest : top - room / 2;
  }

  /** As the address has it: `functions:2`, or `functions:2r` for the reverse. */
  #order() {
    return state.sort.find((word) => word.startsWith(`${this.id}:`)) ?? `${this.id}:0`;
  }

  #sorting() {
    const [order, { columns }] = [this.#order(), this.options];
    const sortedBy = columns[Number.parseInt(order.split(":")[1], 10)] ?? columns[0];
    return { sortedBy, isReversed: order.endsWith("r") };
  }

  /** @param {Column<Row>} column @param {number} index */
  #title(column, index) {
    const sort = () => {
      const [others, order] = [
        state.sort.filter((it) => it !== this.#order()),
        `${this.id}:${index}`,
      ];
      update({ sort: [...others, order === this.#order() ? `${order}r` : order] });
    };
    const title = this.options.isListing
      ? make("div", {}, column.title)
      : button({}, sort, column.title);
    return make("div", { role: "columnheader", class: column.number ? "number" : "" }, title);
  }

  /**
   * @param {Row} row
   * @param {number} index
   * @param {Column<Row>[]} columns
   * @param {boolean} isChosen
   */
  #row(row, index, columns, isChosen) {
    const { choose, open, isRelated } = this.options;
    const cell = (/** @type {Column<Row>} */ { number, text, show }) => {
      const attributes = { class: number ? "number" : "", title: text?.(row) ?? "" };
      return make("div", { role: "gridcell", ...attributes }, ...show(row));
    };
    const aria = { role: "row", "aria-selected": isChosen, "aria-rowindex": index + 2 };
    const look = {
      class: isRelated?.(row) ? "row related" : "row",
      style: `top: ${index * ROW}px`,
    };
    const element = make(
      "div",
      { id: `${this.id}-${index}`, ...look, ...aria },
      ...columns.map(cell),
    );
    // The first click of two draws the rows afresh, so there would be no `dblclick`.
    element.addEventListener("click", ({ detail }) => {
      if (detail === 2 && open) open(row);
      else if (!isChosen) choose(row);
    });
    return element;
  }

  #sorted() {
    /** Sorting is stable. @param {Row[]} rows @param {Column<Row>} column @param {number} sign */
    const sorted = (rows, { number, text }, sign) => {
      const keyed = rows.map((row) => ({
        row,
        number: number?.(row) ?? 0,
        text: text?.(row) ?? "",
      }));
      keyed.sort((a, b) => sign * (number ? b.number - a.number : compare(a.text, b.text)));
      return keyed.map(({ row }) => row);
    };
    const [{ sortedBy, isReversed }, [first]] = [this.#sorting(), this.options.columns];
    const rows = sorted(this.options.rows(), first, 1);
    return sortedBy === first && !isReversed ? rows : sorted(rows, sortedBy, isReversed ? -1 : 1);
  }

  /** @param {number} distance */
  #move(distance) {
    const [rows, chosen] = [this.rows(), this.options.chosen()];
    if (rows.length === 0) return;
    const from = chosen === null ? -1 : rows.indexOf(chosen);
    this.options.choose(rows[Math.max(0, Math.min(rows.length - 1, from + distance))]);
  }
}
