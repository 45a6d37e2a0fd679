// The server's HTTP API, as openapi.json describes it.

/**
 * @typedef {{ start: number, end: number }} Span
 * @typedef {{ message: string, help?: string, span?: Span }} Problem
 * @typedef {{ partial: boolean, labels: string[], warnings: string[] }} Remarks
 * @typedef {{ name: string, type: string }} Column
 * @typedef {(string | null)[]} Row
 * @typedef {{ sql: string, settings?: Record<string, string>, rules?: string }} Statement
 * @typedef {{ id?: number, columns?: Column[], text?: boolean, rows?: Row[], end?: Remarks, error?: Problem }} Step
 * @typedef {{ user: string, may_try_rules: boolean }} Identity
 * @typedef {Remarks & { id: number, user: string, door: string, sql: string, state: string, started: string,
 *   took_ms: number, rows: number, error: string | null }} Query
 */

export class Refusal extends Error {
  /** @param {Problem} problem */
  constructor({ message, help, span }) {
    super(help ? `${message}\n${help}` : message);
    this.span = span;
  }
}

/**
 * @param {string} method
 * @param {string} path
 * @param {{ body?: unknown, signal?: AbortSignal, authorization?: string }} [options]
 */
export async function request(method, path, { body, signal, authorization } = {}) {
  const response = await fetch(`v1/${path}`, {
    method,
    headers: { authorization: authorization ?? `Bearer ${sessionStorage.getItem("token")}` },
    body: JSON.stringify(body),
    signal,
    // Otherwise the browser would ask for a password itself, and then keep it.
    credentials: "omit",
  });
  if (response.ok) return response;
  if (response.status === 401 && !authorization) dispatchEvent(new Event("signed-out"));
  const reply = await response.json().catch(() => ({}));
  throw new Refusal(reply.error ?? { message: `the server answered ${response.status}` });
}

/** @param {string} path */
export const get = async (path) => (await request("GET", path)).json();

/**
 * @param {string} user
 * @param {string} password
 */
export async function signIn(user, password) {
  const bytes = new TextEncoder().encode(`${user}:${password}`);
  const response = await request("POST", "login", { authorization: `Basic ${btoa(String.fromCharCode(...bytes))}` });
  sessionStorage.setItem("token", (await response.json()).token);
}

/**
 * Runs a statement. Unless this throws, the last step is its `end`.
 * @param {Statement} statement
 * @param {AbortSignal} [signal]
 * @returns {AsyncGenerator<Step>}
 */
export async function* run(statement, signal) {
  const response = await request("POST", "query?format=events", { body: statement, signal });
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let piece = await reader?.read(); piece?.value; piece = await reader?.read()) {
    const lines = piece.value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop() ?? "";
    for (const line of lines) {
      /** @type {Step} */
      const step = JSON.parse(line);
      if (step.error) throw new Refusal(step.error);
      yield step;
      if (step.end) return;
    }
  }
  throw new Error("the connection ended before the result did");
}

/**
 * The whole of a small result that has no NULL.
 * @param {string} sql
 */
export async function rows(sql) {
  /** @type {Remarks & { rows: string[][] }} */
  const result = { rows: [], partial: false, labels: [], warnings: [] };
  for await (const step of run({ sql })) {
    for (const row of step.rows ?? []) result.rows.push(row.map(String));
    Object.assign(result, step.end);
  }
  return result;
}
