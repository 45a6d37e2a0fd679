// A text area with colours, line numbers, underlined mistakes and completion. Typing, selection and undo stay the
// browser's own.

import { element } from "./dom.js";
import { colour } from "./syntax.js";

/**
 * @typedef {{ word: string, detail?: string }} Offer
 * @typedef {(text: string, cursor: number) => Promise<Offer[]>} Completer What may stand at the cursor.
 */

const MOST_OFFERS = 9;
/** Colouring a longer text at each key would make typing lag. */
const MOST_COLOURED = 50_000;

export class Editor {
  input = element("textarea", { spellcheck: false, autocapitalize: "off" });
  #painted = element("pre", { ariaHidden: "true" });
  #popup = element("ul", { className: "offers", role: "listbox" });
  /** @type {Offer[]} */
  #offers = [];
  #chosen = 0;
  #language;
  #complete;

  /**
   * The text is kept under the id of `place` for as long as the tab is open.
   * @param {HTMLElement} place
   * @param {import("./syntax.js").Language} language
   * @param {string} label
   * @param {Completer} complete
   */
  constructor(place, language, label, complete) {
    this.#language = language;
    this.#complete = complete;
    Object.assign(this.input, { ariaLabel: label, placeholder: label, value: sessionStorage.getItem(place.id) ?? "" });
    place.classList.add("editor");
    place.append(element("div", {}, this.#painted, this.input), this.#popup);
    this.input.addEventListener("input", (event) => {
      this.mark([]);
      this.#show([]);
      if (event instanceof InputEvent && /^[\w.]$/.test(event.data ?? "")) this.#offer();
      sessionStorage.setItem(place.id, this.text);
    });
    this.input.addEventListener("keydown", (event) => this.#press(event));
    for (const name of ["blur", "click"]) this.input.addEventListener(name, () => this.#show([]));
    this.mark([]);
    this.#show([]);
  }

  get text() {
    return this.input.value;
  }

  /** @param {import("./syntax.js").Mark[]} marks They last until the text changes. */
  mark(marks) {
    const lines = this.text.length > MOST_COLOURED ? [`${this.text}\n`] : colour(this.text, this.#language, marks);
    this.#painted.replaceChildren(...lines);
  }

  /** @param {import("./api.js").Span} span */
  select({ start, end }) {
    this.input.focus();
    this.input.setSelectionRange(start, end);
  }

  /** @param {string} text Takes the place of the selection. */
  insert(text) {
    this.input.focus();
    // It is deprecated, but nothing else makes an edit that can be undone.
    document.execCommand("insertText", false, text);
  }

  /** @param {string} text */
  replace(text) {
    this.input.select();
    this.insert(text);
  }

  /** The unfinished word before the cursor. */
  #typed() {
    const cursor = this.input.selectionStart;
    return /\w*$/.exec(this.text.slice(Math.max(0, cursor - 100), cursor))?.[0] ?? "";
  }

  async #offer() {
    const [text, typed] = [this.text, this.#typed().toLowerCase()];
    const offers = await this.#complete(text, this.input.selectionStart).catch(() => []);
    const fitting = offers.filter(({ word }) => word.toLowerCase().replace(/^"/, "").startsWith(typed));
    const isWhole = fitting.some(({ word }) => word.toLowerCase() === typed);
    if (text === this.text && !isWhole) this.#show(fitting.slice(0, MOST_OFFERS));
  }

  /** @param {Offer[]} offers */
  #show(offers, chosen = 0) {
    [this.#offers, this.#chosen] = [offers, chosen];
    const items = offers.map((offer, at) => {
      const item = element("li", { role: "option", ariaSelected: String(at === chosen) }, offer.word);
      item.append(element("small", {}, offer.detail ?? ""));
      item.onmousedown = (event) => {
        event.preventDefault();
        this.#accept(offer);
      };
      return item;
    });
    this.#popup.replaceChildren(...items);
    this.#popup.hidden = !offers.length;
    if (!offers.length) return;
    const { left, bottom } = this.#caret();
    Object.assign(this.#popup.style, { left: `${left - 12}px`, top: `${bottom + 4}px` });
  }

  /** Where the unfinished word is on the screen. */
  #caret() {
    const lines = this.text.slice(0, this.input.selectionStart - this.#typed().length).split("\n");
    const line = this.#painted.children[lines.length - 1] ?? this.#painted;
    let column = lines.at(-1)?.length ?? 0;
    for (const { firstChild: piece } of line.children) {
      if (!(piece instanceof Text)) continue;
      if (column <= piece.length) {
        const range = new Range();
        range.setStart(piece, column);
        return range.getBoundingClientRect();
      }
      column -= piece.length;
    }
    return line.getBoundingClientRect();
  }

  /** @param {Offer} offer */
  #accept({ word }) {
    this.input.selectionStart -= this.#typed().length;
    this.insert(word);
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const offer = this.#offers[this.#chosen];
    const step = { ArrowDown: 1, ArrowUp: this.#offers.length - 1 }[event.key];
    if (event.ctrlKey && event.key === " ") this.#offer();
    else if (offer && step !== undefined) this.#show(this.#offers, (this.#chosen + step) % this.#offers.length);
    else if (offer && (event.key === "Tab" || (event.key === "Enter" && this.#chosen > 0))) this.#accept(offer);
    else return this.#show([]);
    event.preventDefault();
  }
}
