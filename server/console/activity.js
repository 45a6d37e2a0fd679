// The activity view: running and recent queries from every door, each with its timeline.

import { get, request } from "./api.js";
import { badge, digits, element, empty, failure, list, notices, outcome, part, save, time } from "./dom.js";
import { edit } from "./query.js";
import { colour, SQL } from "./syntax.js";
import { Timeline } from "./timeline.js";

/** @import { Query } from "./api.js" */

const REFRESH_MS = 1000;

const [view, place, remarks] = ["activity-view", "queries", "chosen-notices"].map((id) => part(id, HTMLElement));
const timeline = new Timeline(part("chosen-timeline", HTMLElement));

/** @type {Query[]} */
let queries = [];
/** @type {number | undefined} */
let chosen;
/** @type {number | undefined} */
let timer;

/** @param {Query | undefined} query */
const isLive = (query) => query?.state === "queued" || query?.state === "running";
const current = () => queries.find(({ id }) => id === chosen);

export async function show() {
  try {
    /** @type {Query[]} */
    const listed = await get("queries");
    // Drawing the same again would take the user's selection and focus away.
    const hasChanged = !place.querySelector("table") || JSON.stringify(listed) !== JSON.stringify(queries);
    queries = listed;
    if (hasChanged) draw();
  } catch (error) {
    place.replaceChildren(failure(error));
  }
  clearTimeout(timer);
  if (view.checkVisibility()) timer = setTimeout(show, REFRESH_MS);
}

function draw() {
  const table = list(queries, [
    ["State", "", (query) => badge(query.state === "complete" ? outcome(query) : query.state)],
    ["Started", "", ({ started }) => new Date(started).toLocaleTimeString()],
    ["User", "", ({ user }) => user],
    ["Door", "", ({ door }) => door],
    ["Query", "wide", ({ id, sql }) => element("button", { className: "plain", onclick: () => choose(id) }, sql)],
    ["Rows", "number", ({ rows }) => digits(rows)],
    ["Time", "number", ({ took_ms }) => time(took_ms)],
    ["", "", (query) => (isLive(query) ? element("button", { onclick: () => cancel(query.id) }, "Cancel") : "")],
  ]);
  const query = current();
  if (query) {
    table.tBodies[0].rows[queries.indexOf(query)].ariaCurrent = "true";
    remarks.replaceChildren(...(query.error ? [failure(query.error)] : []), ...notices(query));
  }
  place.replaceChildren(queries.length ? table : empty("No query has run yet."));
}

/** @param {number} id */
async function choose(id) {
  chosen = id;
  draw();
  part("chosen", HTMLElement).hidden = false;
  timeline.follow(id, () => isLive(current()) && view.checkVisibility());
  try {
    const { sql, trace } = await get(`queries/${id}`);
    if (chosen !== id) return;
    part("chosen-sql", HTMLElement).replaceChildren(...colour(sql, SQL));
    part("edit-chosen", HTMLButtonElement).onclick = () => edit(sql);
    const lines = trace?.map((/** @type {object} */ record) => `${JSON.stringify(record)}\n`);
    const onclick = () => save(`trace-${id}.ndjson`, new Blob(lines));
    Object.assign(part("save-trace", HTMLButtonElement), { onclick, disabled: !lines });
  } catch (error) {
    remarks.replaceChildren(failure(error));
  }
}

/** @param {number} id */
function cancel(id) {
  request("DELETE", `queries/${id}`).then(show, (error) => place.prepend(failure(error)));
}
