// The tables that the user may read. A table is asked for its columns only when it is opened.

import { rows } from "./api.js";
import { element, empty, failure, notices, part } from "./dom.js";
import { quoted, SQL } from "./syntax.js";

/** @import { Editor, Offer } from "./editor.js" */

const tree = part("catalog", HTMLElement);
const filter = part("table-filter", HTMLInputElement);

/** @type {Map<string, string>} Each name that has been seen, with what it is. */
const known = new Map();

/** @returns {Promise<Offer[]>} */
export async function names() {
  return [...[...known].map(([word, detail]) => ({ word, detail })), ...[...SQL.keywords].map((word) => ({ word }))];
}

/**
 * @param {Editor} editor
 * @param {(sql: string) => void} run
 */
export async function browse(editor, run) {
  tree.replaceChildren(empty("Asking the sources…"));
  known.clear();
  try {
    const listed = await rows("select table_schema, table_name, table_type from information_schema.tables");
    const schemas = [...Map.groupBy(listed.rows, ([schema]) => schema)].map(([schema, tables]) =>
      element("section", {}, element("h2", {}, schema), ...tables.map((table) => branch(table, editor, run))),
    );
    tree.replaceChildren(...(schemas.length ? schemas : [empty("There is no table to read.")]), ...notices(listed));
    narrow();
  } catch (error) {
    tree.replaceChildren(failure(error));
  }
}

/**
 * @param {string[]} table
 * @param {Editor} editor
 * @param {(sql: string) => void} run
 */
function branch([schema, name, type], editor, run) {
  const source = schema === "public" ? [] : schema.split(".");
  const path = [...source, name].map(quoted);
  const kind = type === "VIEW" ? "view" : "table";
  for (const [at, word] of path.entries()) known.set(word, at < source.length ? "schema" : kind);

  const onclick = () => run(`select * from ${path.join(".")} limit 100`);
  const summary = element(
    "summary",
    {},
    element("span", { className: "name", title: name }, name),
    element("button", { className: "plain", onclick }, "preview"),
    element("small", {}, kind === "view" ? kind : ""),
  );
  const details = element("details", {}, summary);
  details.dataset.name = `${schema}.${name}`.toLowerCase();
  details.ontoggle = async () => {
    if (!details.open) return;
    try {
      const described = await rows(`describe ${path.join(".")}`);
      details.replaceChildren(summary, ...described.rows.map((column) => leaf(column, editor)));
    } catch (error) {
      details.replaceChildren(summary, failure(error));
    }
  };
  return details;
}

/**
 * @param {string[]} column
 * @param {Editor} editor
 */
function leaf([name, type], editor) {
  known.set(quoted(name), type);
  return element(
    "button",
    { className: "plain column", title: `${name} ${type}`, onclick: () => editor.insert(quoted(name)) },
    element("span", { className: "name" }, name),
    element("small", {}, type),
  );
}

function narrow() {
  const wanted = filter.value.trim().toLowerCase();
  for (const table of tree.querySelectorAll("details")) table.hidden = !table.dataset.name?.includes(wanted);
  for (const schema of tree.querySelectorAll("section")) schema.hidden = !schema.querySelector("details:not([hidden])");
}

filter.oninput = narrow;
