// The sources view: whether each source answers, and how fast.

import { get } from "./api.js";
import { badge, count, element, empty, failure, list, part, time } from "./dom.js";

/** @typedef {{ name: string, kind: string, location: string, latency_ms?: number, error?: string }} Source */

const [place, summary] = ["health", "probed"].map((id) => part(id, HTMLElement));
const probe = part("probe", HTMLButtonElement);

export async function show() {
  if (probe.disabled) return;
  probe.disabled = true;
  summary.textContent = "Asking every source…";
  try {
    /** @type {Source[]} */
    const sources = await get("sources");
    const table = list(sources, [
      ["State", "", ({ error }) => badge(error ? "down" : "up")],
      ["Source", "", ({ name }) => name],
      ["Kind", "", ({ kind }) => kind],
      ["Location", "wide", ({ location }) => element("code", { title: location }, location)],
      ["Answer", "wide wraps", ({ error, latency_ms }) => error ?? `in ${time(latency_ms ?? 0)}`],
    ]);
    place.replaceChildren(sources.length ? table : empty("The catalog has no source."));
    const up = sources.filter(({ error }) => !error).length;
    summary.textContent = `${up} of ${count(sources.length, "source")} answered at ${new Date().toLocaleTimeString()}`;
  } catch (error) {
    place.replaceChildren(failure(error));
    summary.textContent = "";
  }
  probe.disabled = false;
}

probe.onclick = show;
