// A result as a table that grows as rows arrive. Only the rows in view are on the page.

import { digits, element, part } from "./dom.js";

/** @import { Column, Row } from "./api.js" */

/** As in console.css. */
const ROW_HEIGHT = 25;
/** In characters. A click shows the whole of a longer value. */
const WIDEST = 48;
const NUMERIC = /^(tinyint|smallint|integer|bigint|real|double|decimal)[^[]*$/;

export class Grid {
  /** @type {Row[]} */
  #rows = [];
  #body = element("tbody", {});
  #table;
  #place;
  #columns;

  /**
   * @param {HTMLElement} place
   * @param {Column[]} columns
   */
  constructor(place, columns) {
    this.#place = place;
    this.#columns = [{ name: "", type: "" }, ...columns].map(({ name, type }, at) => {
      const className = at === 0 || NUMERIC.test(type) ? "number" : "";
      const heading = element("th", { className, title: `${name} ${type}` }, name, element("small", {}, type));
      return { name, className, heading, width: Math.max(name.length, Math.min(type.length, 14)) };
    });
    const head = element("thead", {}, element("tr", {}, ...this.#columns.map(({ heading }) => heading)));
    this.#table = element("table", { className: "grid" }, head, this.#body);
    place.replaceChildren(this.#table);
    place.onscroll = () => this.#draw();
    this.add([]);
  }

  /** @param {Row[]} rows */
  add(rows) {
    for (const row of rows) this.#rows.push([digits(this.#rows.length + 1), ...row]);
    const added = this.#rows.slice(this.#rows.length - rows.length);
    const widths = this.#columns.map((column, at) => {
      for (const row of added) column.width = Math.max(column.width, (row[at] ?? "NULL").length);
      const width = Math.min(column.width, WIDEST) + 3;
      column.heading.style.width = `${width}ch`;
      return width;
    });
    this.#table.style.width = `${widths.reduce((sum, width) => sum + width)}ch`;
    this.#draw();
  }

  #draw() {
    const first = Math.floor(this.#place.scrollTop / ROW_HEIGHT);
    const shown = this.#rows.slice(first, first + Math.ceil(screen.height / ROW_HEIGHT));
    const rows = shown.map((row) => element("tr", {}, ...row.map((value, at) => this.#cell(value, at))));
    this.#body.replaceChildren(gap(first), ...rows, gap(this.#rows.length - first - shown.length));
  }

  /**
   * @param {string | null} value
   * @param {number} at
   */
  #cell(value, at) {
    const { name, className } = this.#columns[at];
    if (value === null) return element("td", { className: `${className} null` }, "NULL");
    const shown = value.slice(0, 2 * WIDEST).replace(/\r?\n|\r/g, "↵");
    const isCut = shown !== value || value.length > WIDEST;
    return element("td", { className, onclick: isCut ? () => open(name, value) : null }, shown);
  }
}

/** @param {number} rows */
function gap(rows) {
  const row = element("tr", { ariaHidden: "true" });
  row.style.height = `${rows * ROW_HEIGHT}px`;
  return row;
}

/**
 * @param {string} name
 * @param {string} value
 */
function open(name, value) {
  part("cell-name", HTMLElement).textContent = name;
  part("cell-text", HTMLElement).textContent = value;
  part("cell", HTMLDialogElement).showModal();
}
