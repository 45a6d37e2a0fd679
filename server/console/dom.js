// Builds the page. Whatever comes from a source or a user enters it here, and only as text.

/** @typedef {Node | string} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/**
 * @template {HTMLElement} Kind
 * @param {string} id
 * @param {new () => Kind} kind
 */
export function part(id, kind) {
  const found = document.getElementById(id);
  if (!(found instanceof kind)) throw new Error(`the page has no ${kind.name} #${id}`);
  return found;
}

/** @param {string} state Also its class. */
export const badge = (state) => element("span", { className: `badge ${state}` }, state);

/** @param {string} text */
export const empty = (text) => element("p", { className: "empty" }, text);

/**
 * @param {"failed" | "partial" | "warning"} tone
 * @param {string} heading
 * @param {string} text
 */
export const notice = (tone, heading, text) =>
  element("div", { className: `notice ${tone}` }, element("b", {}, heading), text);

/** @param {unknown} error */
export const failure = (error, heading = "Error") =>
  notice("failed", heading, error instanceof Error ? error.message : String(error));

/** @param {import("./api.js").Remarks} remarks Those of a query that has ended well. */
export const outcome = ({ partial, labels }) => (partial ? "partial" : labels.length ? "stale" : "complete");

/** @param {import("./api.js").Remarks} remarks */
export const notices = ({ partial, labels, warnings }) => [
  ...labels.map((label) => notice("partial", partial ? "Partial" : "Stale", label.replace(/^partial, /, ""))),
  ...warnings.map((warning) => notice("warning", "Warning", warning)),
];

/**
 * A table with a column for each entry of `columns`: its heading, its class and what it shows of an item.
 * @template Item
 * @param {Item[]} items
 * @param {[string, string, (item: Item) => Child][]} columns
 */
export function list(items, columns) {
  const headings = columns.map(([heading, className]) => element("th", { className }, heading));
  const rows = items.map((item) =>
    element("tr", {}, ...columns.map(([, className, show]) => element("td", { className }, show(item)))),
  );
  const head = element("thead", {}, element("tr", {}, ...headings));
  return element("table", { className: "list" }, head, element("tbody", {}, ...rows));
}

/**
 * @param {string} name
 * @param {Blob} contents
 */
export function save(name, contents) {
  const href = URL.createObjectURL(contents);
  element("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}

/** @param {number} ms */
export const time = (ms) => (ms < 1000 ? `${ms.toFixed(ms < 10 ? 1 : 0)} ms` : `${(ms / 1000).toFixed(2)} s`);

/** @param {number} number */
export const digits = (number) => number.toLocaleString("en");

/**
 * @param {number} number
 * @param {string} noun
 */
export const count = (number, noun) => `${digits(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number} ms */
export const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));
