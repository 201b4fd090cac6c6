// The pages that watch the database. Each is some queries, and a drawing of their rows.

import { sparkline } from "./chart.js";
import { banner, card, empty, h, table } from "./dom.js";
import { bytes, count, duration, rate, sum } from "./format.js";
import { graph } from "./graph.js";
import { HISTORY, QUERIES, address, assemble, tone } from "./pipeline.js";
import { colored, identifier, literal } from "./syntax.js";

/** @typedef {import("./api.js").Row} Row */
/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./pipeline.js").Part} Part */
/** @typedef {{queries: string[], draw: (results: Row[][]) => Child[]}} Page */

const ERRORS_SHOWN = 20;

/** @type {(name: string | null) => Element} */
const link = (name) => h("a", { href: address(name ?? "") }, name);

/** @type {(status: string) => Element} */
const badge = (status) =>
  h("span", { class: `badge ${tone(status)}`, title: status }, status.split(/[:;]/)[0]);

/** @type {(figures: Record<string, string>) => Element} */
const tiles = (figures) =>
  h(
    "dl",
    { class: "tiles" },
    Object.entries(figures).map(([name, figure]) =>
      h("div", { class: "card" }, h("dt", {}, name), h("dd", {}, figure)),
    ),
  );

/** @type {(part: Part) => Child[]} */
function state({ backfill, status }) {
  if (!backfill) return [badge(status)];
  const wait = backfill.ms === null ? "" : `, about ${duration(backfill.ms)}`;
  const bar = h("progress", { value: backfill.done, "aria-label": "Backfill" });
  return [
    badge(status),
    bar,
    h("span", { class: "muted" }, `${count(backfill.remaining)} records left${wait}`),
  ];
}

/** @type {(part: Part) => Child} */
const trouble = ({ name, status }) =>
  ["bad", "warn"].includes(tone(status)) &&
  banner({ message: name, detail: status }, tone(status) === "bad" ? "bad" : "warn");

/** @type {Page} */
export const overview = {
  queries: QUERIES,
  draw(results) {
    const parts = assemble(results);
    const relations = parts.filter(({ kind }) => kind !== "topic");
    const sources = parts.filter(({ partitions }) => partitions.length);
    if (!parts.length) {
      const advice = h("a", { href: "#/sql" }, "Create a stream, a table or a view");
      return [
        card("Pipeline", empty("There is nothing here that this role can see. ", advice, ".")),
      ];
    }
    return [
      ...relations.map(trouble),
      tiles({
        "Records read": rate(sum(sources.map(({ rates }) => rates.at(-1)))),
        Lag: count(
          sources.some(({ lag }) => lag === null) ? null : sum(sources.map(({ lag }) => lag)),
        ),
        State: bytes(sum(relations.map(({ view }) => view?.state_bytes))),
        Errors: count(sum(relations.map(({ errors }) => errors))),
      }),
      card("Pipeline", graph(parts)),
      card(
        "Relations",
        table(relations, [
          ["Name", ({ name }) => link(name)],
          ["Kind", ({ kind }) => kind, "muted"],
          ["Status", state],
          [
            "Rate",
            ({ rates }) => [
              sparkline(rates, HISTORY),
              h("span", { class: "rate" }, rate(rates.at(-1))),
            ],
            "number",
          ],
          ["Lag", ({ lag }) => count(lag), "number"],
          ["Rows", ({ view }) => count(view?.rows), "number"],
          ["State", ({ view }) => bytes(view?.state_bytes), "number"],
          [
            "Errors",
            ({ errors }) => h("span", { class: errors ? "bad" : "muted" }, count(errors)),
            "number",
          ],
        ]),
      ),
    ];
  },
};

/** @param {Row[]} rows Of weir.operators. */
function operators(rows) {
  const ids = new Set(rows.map(({ id }) => id));
  const children = Map.groupBy(rows, ({ parent }) => (ids.has(parent) ? parent : null));
  /** @type {(parent: string | null, indent: string) => Row[]} */
  const descend = (parent, indent) =>
    (children.get(parent) ?? []).flatMap((row, at, all) => {
      const [branch, below] =
        parent === null ? ["", ""] : at === all.length - 1 ? ["└ ", "  "] : ["├ ", "│ "];
      return [{ ...row, indent: indent + branch }, ...descend(row.id, indent + below)];
    });
  const busy = sum(rows.map((row) => row.busy_ms)) || 1;
  return table(descend(null, ""), [
    ["Operator", (row) => [h("span", { class: "indent" }, row.indent), row.operator], "text"],
    ["Rows in", (row) => count(row.rows_in), "number"],
    ["Rows out", (row) => count(row.rows_out), "number"],
    [
      "Time",
      (row) => [
        h("progress", { value: Number(row.busy_ms) / busy, "aria-label": "Share of the time" }),
        h("span", { class: "rate" }, duration(row.busy_ms)),
      ],
      "number",
    ],
    ["State", (row) => bytes(row.state_bytes), "number"],
    ["Skew", (row) => (row.skew === null ? "–" : Number(row.skew).toFixed(1)), "number"],
    ["Hot key", (row) => row.hot_key, "text"],
  ]);
}

/** @type {(rows: Row[]) => Element} */
const entries = (rows) =>
  table(rows, [
    ["Relation", (row) => link(row.object)],
    ["Partition", (row) => count(row.partition), "number"],
    ["Offset", (row) => count(row.position), "number"],
    ["Error", (row) => row.error, "prose"],
    ["Record", (row) => row.payload, "text"],
  ]);

/** @type {(name: string) => Page} */
export const relation = (name) => ({
  queries: [
    ...QUERIES,
    `SELECT * FROM weir.operators WHERE view = ${literal(name)} ORDER BY id`,
    `SELECT * FROM weir.errors WHERE object = ${literal(name)} ORDER BY position DESC NULLS LAST LIMIT ${ERRORS_SHOWN}`,
  ],
  draw(results) {
    const [plan, errors] = results.slice(QUERIES.length);
    const parts = assemble(results);
    const part = parts.find(({ id }) => id === `relation/${name}`);
    if (!part) return [card(name, empty("It does not exist, or this role cannot see it."))];
    const { view, partitions } = part;
    const near = parts.filter(
      (other) => other === part || part.inputs.includes(other.id) || other.inputs.includes(part.id),
    );
    /** @type {(label: string, sql: string) => Child} */
    const action = (label, sql) =>
      !["sink", "query"].includes(part.kind) &&
      h("button", { type: "button", "data-sql": sql }, label);
    return [
      h(
        "div",
        { class: "title" },
        h("h1", {}, name),
        h("span", { class: "muted" }, part.kind),
        state(part),
        h(
          "span",
          { class: "end" },
          action("Query", `SELECT * FROM ${identifier(name)} LIMIT 100`),
          action("Subscribe", `SUBSCRIBE ${identifier(name)}`),
        ),
      ),
      trouble(part),
      tiles({
        [partitions.length ? "Records read" : "Rows changed"]: rate(part.rates.at(-1)),
        ...(partitions.length ? { Lag: count(part.lag) } : {}),
        ...(view ? { Rows: count(view.rows), State: bytes(view.state_bytes) } : {}),
        Errors: count(part.errors),
      }),
      plan.length > 0 && card("Operators", operators(plan)),
      partitions.length > 0 &&
        card(
          "Partitions",
          table(partitions, [
            ["Topic", (row) => row.topic],
            ["Status", (row) => badge(row.status ?? "")],
            ["Partition", (row) => row.partition, "number"],
            ["Next offset", (row) => count(row.position), "number"],
            ["Lag", (row) => count(row.lag), "number"],
          ]),
        ),
      view?.definition && card("Definition", h("pre", {}, colored(view.definition))),
      near.length > 1 && card("Neighbors", graph(near)),
      errors.length > 0 && card("Recent errors", entries(errors)),
    ];
  },
});

/** @type {Page} */
export const errors = {
  queries: [
    "SELECT * FROM weir.error_counts ORDER BY errors DESC, object",
    `SELECT * FROM (
       SELECT *, row_number() OVER (PARTITION BY object ORDER BY position DESC NULLS LAST) AS place FROM weir.errors
     ) AS ranked WHERE place <= ${ERRORS_SHOWN} ORDER BY object, place`,
  ],
  draw([counts, recent]) {
    if (!counts.length)
      return [card("Errors", empty("There are no errors that this role can see."))];
    return [
      card(
        "Errors",
        table(counts, [
          ["Relation", (row) => link(row.object)],
          ["Errors", (row) => count(row.errors), "number"],
          ["Listed", (row) => count(row.listed), "number"],
        ]),
      ),
      card(`The latest ${ERRORS_SHOWN} of each`, entries(recent)),
    ];
  },
};

/** @type {Page} */
export const nodes = {
  queries: ["SELECT * FROM weir.nodes ORDER BY 1"],
  draw: ([rows]) => [
    card(
      "Nodes",
      table(
        rows,
        Object.keys(rows[0] ?? {}).map((name) => [
          name[0].toUpperCase() + name.slice(1).replaceAll("_", " "),
          (row) => row[name] ?? "–",
        ]),
      ),
    ),
  ],
};

/**
 * What stands in for every page while the server isn't answering queries.
 * @param {string} reason The text of /readyz.
 */
export function waiting(reason) {
  const [, done, total] = /(\d+) of (\d+)/.exec(reason) ?? [];
  const isStarting = reason.includes("starting up");
  return [
    h("h1", {}, isStarting ? "Weir is starting" : "Weir is not answering"),
    h(
      "p",
      { class: "muted" },
      reason.replace(/^.*?starting up: /, "").replace(/^./, (first) => first.toUpperCase()),
    ),
    isStarting && h("progress", { value: done, max: total, "aria-label": "Restore" }),
  ];
}
