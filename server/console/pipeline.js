// The topics and relations, from the system views, with rates worked out between refreshes.

import { sum } from "./format.js";

/** @typedef {import("./api.js").Row} Row */
/**
 * @typedef {object} Part A topic or a relation.
 * @property {string} id
 * @property {string} name
 * @property {string} kind
 * @property {string[]} inputs The ids of the parts that feed it.
 * @property {string} status
 * @property {number[]} rates Records read or rows changed a second, the latest last.
 * @property {number | null} lag
 * @property {number} errors
 * @property {Row[]} partitions Its rows of weir.sources.
 * @property {Row} [view] Its row of weir.views.
 * @property {{remaining: number, done: number, ms: number | null}} [backfill]
 */

export const QUERIES = [
  "SELECT name, kind, topic, to_json(inputs) AS inputs FROM weir.graph ORDER BY name",
  "SELECT * FROM weir.views",
  "SELECT * FROM weir.sources ORDER BY name, partition",
  "SELECT * FROM weir.error_counts",
];

/** How many refreshes' rates are kept. */
export const HISTORY = 30;
/** Epochs don't keep time with refreshes, so a rate is taken over several. */
const SMOOTHING = 3;

/** @type {Map<string, {totals: {at: number, total: number}[], rates: number[]}>} */
const meters = new Map();
/** Each backfill, as it was when it had the most left. @type {Map<string, {at: number, remaining: number}>} */
const backfills = new Map();

/** @type {(id: string, total: number, at: number) => number[]} */
function measure(id, total, at) {
  let meter = meters.get(id);
  // A total starts again when the server does.
  if (!meter || total < meter.totals[meter.totals.length - 1].total)
    meter = { totals: [], rates: [] };
  const [first] = meter.totals;
  const latest = first ? [((total - first.total) * 1000) / (at - first.at)] : [];
  const rates = [...meter.rates, ...latest].slice(-HISTORY);
  meters.set(id, { totals: [...meter.totals, { at, total }].slice(-SMOOTHING), rates });
  return rates;
}

/** @type {(id: string, remaining: number, at: number) => Part["backfill"]} */
function progress(id, remaining, at) {
  let start = backfills.get(id);
  if (!start || remaining > start.remaining) backfills.set(id, (start = { at, remaining }));
  const read = start.remaining - remaining;
  return {
    remaining,
    done: read && read / start.remaining,
    ms: read ? (remaining * (at - start.at)) / read : null,
  };
}

/** @type {(kind: string, name: string) => Part} */
function blank(kind, name) {
  const id = `${kind === "topic" ? "topic" : "relation"}/${name}`;
  return {
    id,
    name,
    kind,
    inputs: [],
    status: "running",
    rates: [],
    lag: null,
    errors: 0,
    partitions: [],
  };
}

/**
 * @param {Row[][]} results Of `QUERIES`.
 * @returns {Part[]}
 */
export function assemble([graph, views, sources, errors]) {
  const at = performance.now();
  const [viewsOf, sourcesOf] = [views, sources].map((rows) => Map.groupBy(rows, (row) => row.name));
  const errorsOf = new Map(errors.map((row) => [row.object, Number(row.errors)]));
  /** @type {Map<string, Part>} */
  const parts = new Map();
  for (const row of graph) {
    const part = blank(row.kind ?? "", row.name ?? "");
    const [view] = viewsOf.get(part.name) ?? [];
    const partitions = sourcesOf.get(part.name) ?? [];
    const inputs = /** @type {string[]} */ (JSON.parse(row.inputs ?? "[]"));
    parts.set(part.id, part);
    part.inputs = inputs.map((name) => `relation/${name}`);
    part.view = view;
    part.partitions = partitions;
    part.errors = errorsOf.get(part.name) ?? 0;
    part.status =
      [view, ...partitions].map((it) => it?.status).find((it) => it && it !== "running") ??
      "running";
    if (partitions.length) {
      part.rates = measure(part.id, sum(partitions.map((it) => it.position)), at);
      if (partitions.every((it) => it.lag !== null)) part.lag = sum(partitions.map((it) => it.lag));
    } else if (view?.changes) part.rates = measure(part.id, Number(view.changes), at);
    if (view?.remaining) part.backfill = progress(part.id, Number(view.remaining), at);
    if (row.topic !== null) {
      const topic = parts.get(`topic/${row.topic}`) ?? blank("topic", row.topic);
      parts.set(topic.id, topic);
      if (inputs.length || ["sink", "query"].includes(part.kind)) topic.inputs.push(part.id);
      else part.inputs.push(topic.id);
    }
  }
  for (const id of meters.keys()) if (!parts.has(id)) meters.delete(id);
  for (const id of backfills.keys()) if (!parts.get(id)?.backfill) backfills.delete(id);
  // A role may see a view without seeing what it reads.
  for (const part of parts.values())
    part.inputs = [...new Set(part.inputs)].filter((id) => parts.has(id));
  return [...parts.values()];
}

/** What the next role to log in must not inherit. */
export function reset() {
  meters.clear();
  backfills.clear();
}

/** @param {string} status */
export function tone(status) {
  if (status === "running") return "good";
  if (status === "backfilling") return "busy";
  if (status.startsWith("stopped")) return "bad";
  return ["paused", "terminated"].includes(status) ? "idle" : "warn";
}

/** @param {string} name */
export const address = (name) => `#/relation/${encodeURIComponent(name)}`;
