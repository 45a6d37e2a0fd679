// The rules view: a draft that the server checks as it is typed, beside the rules that are in force.

import { get, request } from "./api.js";
import { badge, count, element, failure, notice, part, save } from "./dom.js";
import { Editor } from "./editor.js";
import { colour, RULES } from "./syntax.js";

/**
 * @typedef {{ span: import("./api.js").Span, message: string, help: string | null, warning: boolean }} Diagnostic
 * @typedef {{ diagnostics: Diagnostic[], formatted: string | null, completions: import("./editor.js").Offer[],
 *   term: { usage: string, meaning: string } | null }} Review
 */

/** A pause in typing, after which the draft is checked. */
const PAUSE_MS = 200;

export const draft = new Editor(
  part("draft", HTMLElement),
  RULES,
  'when elapsed(source s, 5s) then warn("a source is slow")',
  async () => (await review()).completions,
);
const [verdict, found, meaning] = ["verdict", "diagnostics", "meaning"].map((id) => part(id, HTMLElement));
const [attempt, format] = ["try-rules", "format-rules"].map((id) => part(id, HTMLButtonElement));

/** @type {number | undefined} */
let timer;

export async function show() {
  check();
  const place = part("in-force", HTMLElement);
  try {
    /** @type {{ origin: string, text: string, builtin: boolean }[]} */
    const files = await get("rules");
    const sections = files.map(({ origin, text, builtin }, at) => {
      const summary = element(
        "summary",
        {},
        origin,
        element("span", { className: "quiet" }, builtin ? " built in" : ""),
      );
      // Comments are wrapped anew, to the width that there is.
      const lines = colour(text.replace(/(?<=^#.*)\n# /gm, " "), RULES);
      return element("details", { open: at === 0 }, summary, element("pre", {}, ...lines));
    });
    place.replaceChildren(element("h2", {}, "In force"), ...sections);
  } catch (error) {
    place.replaceChildren(failure(error));
  }
}

/** @returns {Promise<Review>} */
async function review() {
  const body = { text: draft.text, cursor: draft.input.selectionStart };
  return (await request("POST", "rules/review", { body })).json();
}

async function check() {
  const text = draft.text;
  try {
    const { diagnostics, formatted, term } = await review();
    if (text !== draft.text) return;
    const mistakes = diagnostics.filter(({ warning }) => !warning).length;
    draft.mark(diagnostics.map((each) => ({ ...each.span, className: `marked ${tone(each)}` })));
    found.replaceChildren(...diagnostics.map(shown));
    meaning.replaceChildren(...(term ? [element("code", {}, term.usage), term.meaning] : []));
    const counts = `${count(mistakes, "mistake")}, ${count(diagnostics.length - mistakes, "warning")}`;
    verdict.replaceChildren(...(text.trim() ? [badge(mistakes ? "invalid" : "valid"), counts] : []));
    attempt.disabled = format.disabled = mistakes > 0 || !text.trim();
    format.onclick = () => text === draft.text && draft.replace(formatted ?? text);
  } catch (error) {
    found.replaceChildren(failure(error));
  }
}

/** @param {Diagnostic} diagnostic */
const tone = ({ warning }) => (warning ? "warning" : "failed");

/** @param {Diagnostic} diagnostic */
function shown(diagnostic) {
  const { span, message, help } = diagnostic;
  const line = draft.text.slice(0, span.start).split("\n").length;
  const made = notice(tone(diagnostic), `Line ${line}`, help ? `${message}\n${help}` : message);
  made.onclick = () => draft.select(span);
  return made;
}

for (const name of ["input", "click", "keyup"]) {
  draft.input.addEventListener(name, () => {
    clearTimeout(timer);
    timer = setTimeout(check, PAUSE_MS);
  });
}
attempt.onclick = () => {
  part("use-draft", HTMLInputElement).checked = true;
  location.hash = "query";
};
part("save-rules", HTMLButtonElement).onclick = () => save("draft.rules", new Blob([draft.text]));
