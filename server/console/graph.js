// Draws the pipeline in columns, each part to the right of all that feed it.
//
// An edge that skips a column takes a thin slot in it, so that it never passes behind a box.

import { h, svg } from "./dom.js";
import { clip, compact, rate, sum } from "./format.js";
import { address, tone } from "./pipeline.js";

/** @typedef {import("./pipeline.js").Part} Part */
/** @typedef {{part?: Part, column: number, y: number, before: Slot[], after: Slot[]}} Slot */

const [WIDTH, HEIGHT, TOPIC_WIDTH, TOPIC_HEIGHT, ACROSS, DOWN, MARGIN] = [
  184, 76, 132, 30, 48, 18, 20,
];
/** Beyond this, a graph scrolls rather than shrinks to fit. */
const MAX_FITTED = 1700;

/** @type {(slot: Slot) => number} */
const heightOf = ({ part }) => (!part ? 0 : part.kind === "topic" ? TOPIC_HEIGHT : HEIGHT);
/** @type {(slot: Slot) => number} */
const widthOf = ({ part }) => (!part ? 0 : part.kind === "topic" ? TOPIC_WIDTH : WIDTH);

/** @param {Part[]} parts */
function arrange(parts) {
  const byId = new Map(parts.map((part) => [part.id, part]));
  /** @type {Map<string, Slot>} */
  const slots = new Map();
  /** @type {Slot[][]} */
  const columns = [];
  /** @type {Slot[][]} */
  const edges = [];
  /** @type {(part: Part) => Slot} */
  function place(part) {
    const known = slots.get(part.id);
    if (known) return known;
    /** @type {Slot} */
    const slot = { part, column: -1, y: 0, before: [], after: [] };
    slots.set(part.id, slot);
    // An input with no column yet closes a circle, and its edge is left out.
    const inputs = part.inputs
      .flatMap((id) => byId.get(id) ?? [])
      .map(place)
      .filter((input) => input.column >= 0);
    slot.column = Math.max(-1, ...inputs.map((input) => input.column)) + 1;
    for (const input of inputs) {
      const edge = [input];
      for (let column = input.column + 1; column <= slot.column; column++) {
        const next = column === slot.column ? slot : { column, y: 0, before: [], after: [] };
        if (next !== slot) columns[column].push(next);
        next.before.push(edge[edge.length - 1]);
        edge[edge.length - 1].after.push(next);
        edge.push(next);
      }
      edges.push(edge);
    }
    (columns[slot.column] ??= []).push(slot);
    return slot;
  }
  parts.forEach(place);
  for (const column of columns) settle(column, "before");
  for (const column of columns.toReversed()) settle(column, "after");
  for (const column of columns.slice(1)) settle(column, "before");
  return { columns, edges };
}

/**
 * Moves a column's slots as near to their neighbors' level as they can be without overlapping.
 * @type {(column: Slot[], side: "before" | "after") => void}
 */
function settle(column, side) {
  for (const slot of column)
    if (slot[side].length) slot.y = sum(slot[side].map(({ y }) => y)) / slot[side].length;
  column.sort((a, b) => a.y - b.y);
  /** Runs of slots that touch, each with how far its slots would like its top to be in sum. */
  const runs = [];
  for (const slot of column) {
    const height = heightOf(slot) + DOWN;
    let run = { slots: [slot], height, tops: slot.y - height / 2 };
    for (
      let last = runs.at(-1);
      last && last.tops / last.slots.length + last.height > run.tops / run.slots.length;
      last = runs.at(-1)
    ) {
      const tops = last.tops + run.tops - last.height * run.slots.length;
      run = { slots: [...last.slots, ...run.slots], height: last.height + run.height, tops };
      runs.pop();
    }
    runs.push(run);
  }
  for (const { slots, tops } of runs) {
    let top = tops / slots.length;
    for (const slot of slots) {
      slot.y = top + (heightOf(slot) + DOWN) / 2;
      top += heightOf(slot) + DOWN;
    }
  }
}

/** @param {Part} part */
function box(part) {
  /** @type {(style: string, x: number, y: number, content: string) => Element} */
  const text = (style, x, y, content) => svg("text", { class: style, x, y }, content);
  if (part.kind === "topic") {
    const outline = svg("rect", { width: TOPIC_WIDTH, height: TOPIC_HEIGHT, rx: TOPIC_HEIGHT / 2 });
    return svg(
      "g",
      { class: "topic" },
      svg("title", {}, `Topic ${part.name}`),
      outline,
      text("", TOPIC_WIDTH / 2, 19, clip(part.name, 16)),
    );
  }
  const { backfill, lag, view } = part;
  let figure =
    view?.rows && part.kind !== "sink" && part.kind !== "query" ? `${compact(view.rows)} rows` : "";
  if (lag !== null) figure = `lag ${compact(lag)}`;
  if (backfill) figure = `${compact(backfill.remaining)} left`;
  const flow = part.rates.length ? rate(part.rates.at(-1)) : "";
  return svg(
    "a",
    { class: `box ${tone(part.status)}`, href: address(part.name) },
    svg("title", {}, `${part.name}: ${part.status}`),
    svg("rect", { width: WIDTH, height: HEIGHT, rx: 8 }),
    text("kind", 12, 19, part.kind),
    svg("circle", { cx: WIDTH - 15, cy: 15, r: 4 }),
    text("name", 12, 40, clip(part.name, 19)),
    text("flow", 12, 62, part.status === "running" ? flow : part.status.split(/[:;]/)[0]),
    text("figure", WIDTH - 12, 62, figure),
    backfill &&
      svg("line", { x1: 8, x2: 8 + (WIDTH - 16) * backfill.done, y1: HEIGHT - 5, y2: HEIGHT - 5 }),
  );
}

/** @param {Part[]} parts */
export function graph(parts) {
  const { columns, edges } = arrange(parts);
  const slots = columns.flat();
  const widths = columns.map((column) => Math.max(...column.map(widthOf)));
  const left = (/** @type {Slot} */ { column }) =>
    MARGIN + sum(widths.slice(0, column)) + column * ACROSS;
  const top = Math.min(...slots.map((slot) => slot.y - heightOf(slot) / 2)) - MARGIN;
  const height = Math.max(...slots.map((slot) => slot.y + heightOf(slot) / 2)) + MARGIN - top;
  const width = sum(widths) + (columns.length - 1) * ACROSS + 2 * MARGIN;
  const curves = edges.map((edge) => {
    const [from, to] = [edge[0], edge[edge.length - 1]];
    const steps = edge.slice(1).map((slot, at) => {
      const [x, y, middle] = [left(slot), edge[at].y, left(slot) - ACROSS / 2];
      return `H${x - ACROSS} C${middle} ${y} ${middle} ${slot.y} ${x} ${slot.y}`;
    });
    const isFlowing = (from.part?.kind === "topic" ? to : from).part?.rates.at(-1);
    return svg("path", {
      class: isFlowing ? "edge flowing" : "edge",
      d: `M${left(from) + widthOf(from)} ${from.y} ${steps.join(" ")}`,
    });
  });
  const boxes = slots.map(
    (slot) =>
      slot.part &&
      svg(
        "g",
        { transform: `translate(${left(slot)} ${slot.y - heightOf(slot) / 2})` },
        box(slot.part),
      ),
  );
  const drawing = svg(
    "svg",
    {
      class: width <= MAX_FITTED && "fitted",
      width,
      height,
      viewBox: `0 ${top} ${width} ${height}`,
    },
    svg("g", {}, curves),
    boxes,
  );
  return h("div", { class: "graph" }, drawing);
}
