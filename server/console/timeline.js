// The page of EXPLAIN ANALYZE for one query, kept up to date while the query runs.

import { request } from "./api.js";
import { element, pause } from "./dom.js";

const REFRESH_MS = 200;
/** The console shows labels and warnings itself, and has little room. */
const COMPACT = "h1, p + p { display: none } p { margin: .6em 0 } summary { margin: .3em 0 }";

export class Timeline {
  #place;
  /** Keeps the page's styles and the console's apart. */
  #root;
  #following = new AbortController();

  /** @param {HTMLElement} place */
  constructor(place) {
    this.#place = place;
    this.#root = place.attachShadow({ mode: "open" });
    this.clear();
  }

  clear() {
    this.#following.abort();
    this.#root.replaceChildren();
    this.#place.hidden = true;
  }

  /**
   * @param {number} id
   * @param {() => boolean} isRunning
   */
  async follow(id, isRunning) {
    this.clear();
    this.#following = new AbortController();
    const { signal } = this.#following;
    try {
      for (let isLast = false; !isLast; await pause(REFRESH_MS)) {
        isLast = !isRunning();
        this.#draw(await (await request("GET", `queries/${id}/timeline`, { signal })).text());
      }
    } catch (error) {
      if (signal.aborted) return;
      this.#root.replaceChildren(element("p", {}, `No timeline: ${error instanceof Error ? error.message : error}.`));
      this.#place.hidden = false;
    }
  }

  /** @param {string} html The server has escaped it, and the console's policy would run no script in it. */
  #draw(html) {
    const page = new DOMParser().parseFromString(html, "text/html");
    /** @param {HTMLDetailsElement} section */
    const heading = (section) => section.querySelector("summary")?.textContent;
    const opened = [...this.#root.querySelectorAll("details")].filter(({ open }) => open).map(heading);
    for (const section of page.querySelectorAll("details")) section.open = opened.includes(heading(section));
    this.#root.replaceChildren(...page.querySelectorAll("style"), element("style", {}, COMPACT), ...page.body.children);
    this.#place.hidden = !this.#root.querySelector("td");
  }
}
