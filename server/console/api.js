// The server's three requests, and its readiness.

/** @typedef {{code?: string, message: string, detail?: string, hint?: string, context?: string, position?: string}} Report */
/** @typedef {{name: string, type: number}} Column */
/** @typedef {(string | null)[]} Values */
/** @typedef {Values | {columns?: Column[], done?: string, notice?: Report, error?: Report}} Line */
/** @typedef {Record<string, string | null>} Row */

export class Failure extends Error {
  /** @param {Report} report */
  constructor(report) {
    super(report.message);
    this.report = report;
  }
}

/** @type {(error: unknown) => Report} */
export const reportOf = (error) =>
  error instanceof Failure ? error.report : { message: `The request has failed: ${error}` };

// Not a cookie, which the browser would also send to every other port of the host.
export const role = () => sessionStorage.getItem("role");

function forget() {
  if (role() === null) return;
  sessionStorage.clear();
  dispatchEvent(new Event("loggedout"));
}

/** @type {(route: string, body: string, signal?: AbortSignal) => Promise<Response>} */
async function post(route, body, signal) {
  const headers = { authorization: `Bearer ${sessionStorage.getItem("token")}` };
  const response = await fetch(`/api/${route}`, { method: "POST", headers, body, signal });
  if (response.ok) return response;
  const { error } = await response.json();
  if (response.status === 401) forget();
  throw new Failure(error);
}

/** @type {(user: string, password: string) => Promise<void>} */
export async function logIn(user, password) {
  const response = await post("login", JSON.stringify({ user, password }));
  sessionStorage.setItem("token", (await response.json()).token);
  sessionStorage.setItem("role", user);
}

export const logOut = () => post("logout", "").finally(forget);

/** Why the server isn't answering queries, or null if it is. */
export async function holdup() {
  try {
    const response = await fetch("/readyz", { signal: AbortSignal.timeout(5000) });
    const text = await response.text();
    return response.ok ? null : text.trim();
  } catch {
    return "the server cannot be reached";
  }
}

/**
 * Runs SQL, and gives the lines of its answer as they come. Aborting cancels it.
 * @param {string} sql
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<Line[]>}
 */
export async function* stream(sql, signal) {
  const { body } = await post("sql", sql, signal);
  if (!body) return;
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = read.value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop() ?? "";
    yield lines.map((line) => JSON.parse(line));
  }
}

/**
 * Each query's rows. They share one session.
 * @type {(queries: string[], signal: AbortSignal) => Promise<Row[][]>}
 */
export async function select(queries, signal) {
  /** @type {{columns: Column[], rows: Row[]}[]} */
  const results = [];
  for await (const lines of stream(queries.join(";\n"), signal)) {
    for (const line of lines) {
      if (Array.isArray(line)) {
        const { columns, rows } = results[results.length - 1];
        rows.push(Object.fromEntries(columns.map(({ name }, at) => [name, line[at]])));
      } else if (line.error) throw new Failure(line.error);
      else if (line.columns) results.push({ columns: line.columns, rows: [] });
    }
  }
  return results.map(({ rows }) => rows);
}
