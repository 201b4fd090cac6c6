// One statement's rows, as a table or a chart. A subscription's changes are folded into its rows.

import { bars, line } from "./chart.js";
import { empty, h, table } from "./dom.js";
import { clip, compact, count, plural, sum } from "./format.js";

/** @typedef {import("./api.js").Column} Column */
/** @typedef {import("./api.js").Values} Values */

/** The oids of PostgreSQL's numbers, and of its dates and timestamps. */
const [NUMBERS, TIMES] = [
  [20, 21, 23, 700, 701, 1700],
  [1082, 1114, 1184],
];
const [MAX_LINES, MAX_CHANGES, MAX_BARS, MAX_POINTS, MAX_CELL] = [500, 200, 40, 600, 2000];
/** The x axis that is the time at which the page got each value. */
const ARRIVAL = -1;

const { compare } = new Intl.Collator("en", { numeric: true });

/** A timestamp with no zone is drawn as if in UTC. @param {string} text */
function instant(text) {
  const iso = text.replace(" ", "T");
  return Date.parse(
    !iso.includes("T") || /T.*[+-]\d\d:\d\d$/.test(iso)
      ? iso
      : /T.*[+-]\d\d$/.test(iso)
        ? `${iso}:00`
        : `${iso}Z`,
  );
}

export class Result {
  /** @type {Map<string | number, {values: Values, copies: number}>} */
  rows = new Map();
  /** A subscription's latest lines, as they came. @type {Values[]} */
  changes = [];
  /** Each column's sum, now and then. @type {{at: number, sums: number[]}[]} */
  samples = [];
  /** The characters in `rows`. */
  size = 0;
  mode = "Table";

  /** @param {Column[]} columns */
  constructor(columns) {
    this.isLive = columns[0]?.name === "weir_epoch" && columns[1]?.name === "weir_diff";
    this.given = columns;
    this.columns = columns.slice(this.isLive ? 2 : 0);
    this.numeric = this.columns.flatMap(({ type }, at) => (NUMBERS.includes(type) ? [at] : []));
    this.order = this.isLive && this.columns.length ? { column: 0, sign: 1 } : null;
    this.y = this.numeric.at(-1) ?? 0;
    this.x = this.isLive && this.y === 0 ? ARRIVAL : 0;
  }

  /** @param {Values} line */
  add(line) {
    const values = this.isLive ? line.slice(2) : line;
    const text = JSON.stringify(values);
    const [key, diff] = this.isLive ? [text, Number(line[1])] : [this.rows.size, 1];
    if (diff === 0) return;
    if (this.isLive && this.changes.push(line) > MAX_CHANGES) this.changes.shift();
    const before = this.rows.get(key)?.copies ?? 0;
    if (before === 0) this.size += text.length;
    if (before + diff !== 0) this.rows.set(key, { values, copies: before + diff });
    else if (this.rows.delete(key)) this.size -= text.length;
  }

  /** Without a snapshot, a row can be deleted that was never seen. */
  present() {
    return [...this.rows.values()].filter(({ copies }) => copies > 0);
  }

  sample() {
    const rows = this.present();
    if (!this.isLive || !rows.length) return;
    const sums = this.columns.map((_, at) =>
      this.numeric.includes(at)
        ? sum(rows.map(({ values, copies }) => Number(values[at]) * copies))
        : 0,
    );
    if (this.samples.push({ at: Date.now(), sums }) > MAX_POINTS) this.samples.shift();
  }

  /**
   * Takes the reader's choice, from one of the controls that `draw` made.
   * @type {(control: string, value: string) => void}
   */
  choose(control, value) {
    const column = Number(value);
    if (control === "mode") this.mode = value;
    else if (control === "x" || control === "y") this[control] = column;
    else this.order = { column, sign: this.order?.column === column ? -this.order.sign : 1 };
  }

  /** The first `most` rows in the chosen order, a row with copies as often as it has them. @param {number} most */
  first(most) {
    const rows = this.present();
    if (this.order) {
      const { column, sign } = this.order;
      const isNumeric = this.numeric.includes(column);
      rows.sort(({ values: { [column]: a } }, { values: { [column]: b } }) => {
        if (a === null || b === null) return Number(a === null) - Number(b === null);
        return sign * ((isNumeric && Number(a) - Number(b)) || compare(a, b));
      });
    }
    /** @type {Values[]} */
    const lines = [];
    for (const { values, copies } of rows) {
      for (let copy = 0; copy < copies && lines.length < most; copy++) lines.push(values);
    }
    return lines;
  }

  /** @type {(columns: Column[], lines: Values[], isSortable: boolean) => Element} */
  grid(columns, lines, isSortable) {
    /** @type {(value: string | null) => Element | string} */
    const cell = (value) =>
      value === null ? h("span", { class: "null" }, "NULL") : clip(value, MAX_CELL);
    return table(
      lines,
      columns.map(({ name, type }, at) => {
        const order =
          this.order?.column === at && (this.order.sign > 0 ? "ascending" : "descending");
        const title = isSortable
          ? h("button", { type: "button", name: "order", value: at, class: order }, name)
          : name;
        return [title, (values) => cell(values[at]), NUMBERS.includes(type) ? "number" : "text"];
      }),
    );
  }

  chart() {
    const { x, y } = this;
    const title = this.columns[y].name;
    const type = this.columns[x]?.type;
    const isTime = TIMES.includes(type);
    if (x !== ARRIVAL && !isTime && !NUMBERS.includes(type)) {
      /** @type {[string, number][]} */
      const items = this.first(MAX_BARS).map((values) => [
        values[x] ?? "NULL",
        Number(values[y] ?? NaN),
      ]);
      const finite = items.filter(([, value]) => Number.isFinite(value));
      return finite.length ? bars(title, finite) : empty("There is nothing to draw.");
    }
    /** @type {[number, number][]} */
    const all =
      x === ARRIVAL
        ? this.samples.map(({ at, sums }) => [at, sums[y]])
        : this.present().map(({ values }) => [
            isTime ? instant(values[x] ?? "") : Number(values[x] ?? NaN),
            Number(values[y] ?? NaN),
          ]);
    const points = all
      .filter((point) => point.every(Number.isFinite))
      .sort((a, b) => a[0] - b[0])
      .slice(-MAX_POINTS);
    if (!points.length) return empty("There is nothing to draw.");
    if (x === ARRIVAL) return line(title, points, (at) => new Date(at).toLocaleTimeString());
    return line(
      title,
      points,
      isTime ? (at) => new Date(at).toISOString().slice(0, 19).replace("T", " ") : compact,
    );
  }

  /** @type {(name: "x" | "y", label: string, columns: number[]) => Element} */
  picker(name, label, columns) {
    const option = (/** @type {number} */ at) =>
      h(
        "option",
        { value: at, selected: at === this[name] },
        this.columns[at]?.name ?? "time, summed",
      );
    return h("label", {}, label, h("select", { name }, columns.map(option)));
  }

  /** @param {number} index Its place among the run's results. */
  draw(index) {
    const total = sum(this.present().map(({ copies }) => copies));
    const modes = [
      "Table",
      ...(this.numeric.length ? ["Chart"] : []),
      ...(this.isLive ? ["Changes"] : []),
    ];
    const tabs = modes.map((mode) =>
      h(
        "button",
        { type: "button", name: "mode", value: mode, "aria-pressed": String(mode === this.mode) },
        mode,
      ),
    );
    const isChart = this.mode === "Chart";
    const across = [...(this.isLive ? [ARRIVAL] : []), ...this.columns.keys()];
    const isBars =
      isChart && this.x !== ARRIVAL && ![...NUMBERS, ...TIMES].includes(this.columns[this.x].type);
    const most = isBars
      ? MAX_BARS
      : isChart
        ? this.x === ARRIVAL
          ? Infinity
          : MAX_POINTS
        : MAX_LINES;
    const shown = this.mode !== "Changes" && total > most ? `, ${count(most)} shown` : "";
    const epoch = this.changes.length ? ` · epoch ${this.changes[this.changes.length - 1][0]}` : "";
    let body;
    if (isChart) body = this.chart();
    else if (this.mode === "Changes")
      body = this.grid(this.given, this.changes.toReversed(), false);
    else body = this.grid(this.columns, this.first(MAX_LINES), true);
    const bar = h(
      "div",
      { class: "bar" },
      h("span", { class: "tabs" }, tabs),
      isChart && [this.picker("y", "Draw", this.numeric), this.picker("x", "by", across)],
      h("span", { class: "muted end" }, plural(total, "row") + shown + epoch),
    );
    return h("section", { class: "card result", "data-result": index }, bar, body);
  }
}
