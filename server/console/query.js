// The query view: the catalog, the editor, the result as it streams in, and the live timeline.

import { Refusal, request, run } from "./api.js";
import { browse, names } from "./catalog.js";
import { badge, count, digits, element, empty, failure, notice, notices, outcome, part, save, time } from "./dom.js";
import { Editor } from "./editor.js";
import { Grid } from "./grid.js";
import { draft } from "./rules.js";
import { SQL } from "./syntax.js";
import { Timeline } from "./timeline.js";

/** @import { Row, Statement, Step } from "./api.js" */

/** What a tab holds with ease. Past either, the query is stopped. */
const MOST_ROWS = 100_000;
const MOST_CHARACTERS = 50_000_000;

const editor = new Editor(part("sql", HTMLElement), SQL, "Write a query, or preview a table", names);
const timeline = new Timeline(part("timeline", HTMLElement));
const [result, progress, remarks] = ["result", "progress", "notices"].map((id) => part(id, HTMLElement));
const [start, stop, download] = ["run", "stop", "download"].map((id) => part(id, HTMLButtonElement));

/** @type {AbortController | undefined} Leaving a query is what cancels it. */
let running;

/** Called when a user has signed in. */
export function open() {
  result.replaceChildren(empty("Rows appear here as they arrive."));
  listTables();
}

/** @param {string} sql */
export function edit(sql) {
  location.hash = "query";
  // The view must be shown before its editor can take the focus.
  setTimeout(() => editor.replace(sql));
}

function listTables() {
  browse(editor, (sql) => {
    if (!editor.text.trim()) editor.replace(sql);
    execute(sql);
  });
}

function selected() {
  return editor.text.slice(editor.input.selectionStart, editor.input.selectionEnd).trim() || editor.text;
}

/**
 * @param {string} sql
 * @returns {Statement}
 */
function statement(sql) {
  /** @param {string} id */
  const isOn = (id) => part(id, HTMLInputElement).checked;
  const settings = { adaptive: isOn("adaptive") ? "on" : "off", partial: isOn("partial") ? "allow" : "error" };
  return { sql, settings, rules: isOn("use-draft") ? draft.text : undefined };
}

/** @param {string} sql */
async function execute(sql) {
  if (running || !sql.trim()) return;
  const leave = new AbortController();
  const began = performance.now();
  let [state, rows, characters] = ["running", 0, 0];
  /** @type {{ add: (rows: Row[]) => void } | undefined} */
  let shown;
  const report = () =>
    progress.replaceChildren(badge(state), `${count(rows, "row")} in ${time(performance.now() - began)}`);
  const ticker = setInterval(report, 100);
  setRunning(leave);
  for (const place of [result, remarks]) place.replaceChildren();
  timeline.clear();
  editor.mark([]);
  report();
  try {
    for await (const step of run(statement(sql), leave.signal)) {
      if (step.id) timeline.follow(step.id, () => state === "running");
      if (step.columns) shown = display(step);
      if (step.rows) {
        const taken = characters < MOST_CHARACTERS ? step.rows.slice(0, MOST_ROWS - rows) : [];
        shown?.add(taken);
        rows += taken.length;
        characters += taken.flat().reduce((sum, value) => sum + (value?.length ?? 0), 0);
        if (taken.length < step.rows.length) {
          remarks.append(notice("partial", "Cut short", `These are the first ${digits(rows)} rows. Save CSV has all.`));
          state = "partial";
          break;
        }
      }
      if (step.end) {
        remarks.append(...notices(step.end));
        state = outcome(step.end);
      }
    }
  } catch (error) {
    state = leave.signal.aborted ? "cancelled" : "failed";
    if (state === "failed") complain(error, sql);
    if (rows) remarks.append(notice("partial", "Incomplete", "The rows below are not the whole result."));
  } finally {
    leave.abort();
    clearInterval(ticker);
    setRunning(undefined);
    report();
  }
}

/** @param {AbortController | undefined} leave */
function setRunning(leave) {
  running = leave;
  start.disabled = download.disabled = Boolean(leave);
  stop.disabled = !leave;
}

/** @param {Step} step */
function display({ columns = [], text }) {
  if (!text) return new Grid(result, columns);
  const lines = result.appendChild(element("pre", {}));
  return { add: (/** @type {Row[]} */ rows) => lines.append(rows.map(([line]) => `${line}\n`).join("")) };
}

/**
 * @param {unknown} error
 * @param {string} sql
 */
function complain(error, sql) {
  remarks.append(failure(error));
  const offset = editor.text.indexOf(sql);
  if (!(error instanceof Refusal && error.span) || offset < 0) return;
  editor.mark([{ start: offset + error.span.start, end: offset + error.span.end, className: "marked failed" }]);
}

/** A file cannot carry a label, so it is whole or it is not saved. */
async function saveCsv() {
  const body = statement(selected());
  body.settings = { ...body.settings, partial: "error" };
  const leave = new AbortController();
  setRunning(leave);
  try {
    save("result.csv", await (await request("POST", "query?format=csv", { body, signal: leave.signal })).blob());
  } catch (error) {
    if (!leave.signal.aborted) remarks.append(failure(error, "Not saved"));
  } finally {
    setRunning(undefined);
  }
}

start.onclick = () => execute(selected());
stop.onclick = () => running?.abort();
download.onclick = saveCsv;
part("reload-catalog", HTMLButtonElement).onclick = listTables;
editor.input.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  start.click();
});
