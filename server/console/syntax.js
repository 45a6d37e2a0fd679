// Colours SQL and rules. The server alone says what they mean.

import { element } from "./dom.js";

/**
 * @typedef {{ keywords: Set<string>, tokens: RegExp }} Language The name of each group in `tokens` is a class.
 * @typedef {import("./api.js").Span & { className: string }} Mark
 */

/**
 * @param {RegExp} comment
 * @param {RegExp} string
 * @param {string} keywords
 * @returns {Language}
 */
function language(comment, string, keywords) {
  const word = /(?<call>[\p{L}_][\p{L}\d_]*(?=\())|(?<word>[\p{L}_][\p{L}\d_]*|"[^"]*")|(?<quantity>[$\d][\w.]*)/u;
  const tokens = new RegExp(`(?<comment>${comment.source})|(?<string>${string.source})|${word.source}`, "gsu");
  return { keywords: new Set(keywords.split(/\s+/)), tokens };
}

export const SQL = language(
  /--[^\n]*|\/\*.*?(?:\*\/|$)/,
  /'[^']*'?/,
  `all analyze and any as asc between by case cast cross desc describe distinct else end except exists explain false
  filter from full group having ilike in inner intersect interval is join lateral left like limit not null nulls offset
  on or order outer over partition qualify recursive right select show table then true union using values when where
  window with`,
);

export const RULES = language(/#[^\n]*/, /"(?:\\.|[^"\\\n])*"?/, "rule priority when if then and or not");

/**
 * An element for each line of `text`, in colour and with `marks` on top.
 * @param {string} text
 * @param {Language} language
 * @param {Mark[]} [marks]
 */
export function colour(text, { keywords, tokens }, marks = []) {
  /** @type {string[]} */
  const classes = Array(text.length).fill("");
  for (const { 0: token, index, groups = {} } of text.matchAll(tokens)) {
    const kind = keywords.has(token.toLowerCase()) ? "keyword" : Object.keys(groups).find((name) => groups[name]);
    if (kind && kind !== "word") classes.fill(kind, index, index + token.length);
  }
  for (const { start, end, className } of marks) {
    // What is missing at the end of the text is shown on its last character.
    const first = Math.max(0, Math.min(start, text.trimEnd().length - 1));
    for (let at = first; at < Math.max(end, first + 1); at++) classes[at] += ` ${className}`;
  }
  let at = 0;
  return text.split("\n").map((line) => {
    const [shown, end] = [element("div", { className: "line" }), at + line.length];
    for (let start = at; start < end; start = at) {
      while (at < end && classes[at] === classes[start]) at++;
      shown.append(element("span", { className: classes[start] }, text.slice(start, at)));
    }
    at++;
    return shown;
  });
}

/**
 * A name as SQL must have it.
 * @param {string} name
 */
export const quoted = (name) =>
  /^[a-z_][a-z\d_]*$/.test(name) && !SQL.keywords.has(name) ? name : `"${name.replaceAll('"', '""')}"`;
