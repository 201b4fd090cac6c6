// Lines, bars and sparklines, in SVG.

import { svg } from "./dom.js";
import { clip, compact } from "./format.js";

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [1200, 340, 70, 1170, 24, 300];

/** @type {(values: number[], slots: number) => Element} */
export function sparkline(values, slots) {
  const most = Math.max(...values) || 1;
  const points = values.map(
    (value, at) =>
      `${(120 * (slots - values.length + at)) / (slots - 1)},${19 - (17 * value) / most}`,
  );
  const line = svg("polyline", { points: points.join(" ") });
  return svg("svg", { class: "sparkline", width: 120, height: 20, "aria-hidden": true }, line);
}

/**
 * A scale with round steps that takes in the values, and its grid.
 * @param {number[]} values
 */
function axis(values) {
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const rough = (most - least || Math.abs(most) || 1) / 4;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * ([1, 2, 5].find((factor) => factor * unit >= rough) ?? 10);
  const first = Math.floor(least / step);
  const steps = Math.min(10, Math.max(1, Math.ceil(most / step) - first));
  const y = (/** @type {number} */ value) =>
    BOTTOM - ((value / step - first) / steps) * (BOTTOM - TOP);
  const { format } = new Intl.NumberFormat("en", {
    notation: "compact",
    maximumSignificantDigits: 6,
  });
  const grid = Array.from({ length: steps + 1 }, (_, at) => (first + at) * step).flatMap(
    (value) => [
      svg("line", { x1: LEFT, x2: RIGHT, y1: y(value), y2: y(value) }),
      svg("text", { class: "tick", x: LEFT - 10, y: y(value) + 4 }, format(value)),
    ],
  );
  return { y, grid };
}

/** @type {(title: string, ...marks: Element[][]) => Element} */
const frame = (title, ...marks) =>
  svg(
    "svg",
    { class: "chart", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": title },
    ...marks,
  );

/** @type {(title: string, items: [label: string, value: number][]) => Element} */
export function bars(title, items) {
  const { y, grid } = axis([0, ...items.map(([, value]) => value)]);
  const band = (RIGHT - LEFT) / items.length;
  const width = Math.min(band * 0.7, 96);
  const marks = items.map(([label, value], at) => {
    const [x, top, height] = [
      LEFT + band * (at + 0.5),
      Math.min(y(0), y(value)),
      Math.abs(y(0) - y(value)),
    ];
    return svg(
      "g",
      {},
      svg("title", {}, `${label}: ${value}`),
      svg("rect", { x: x - width / 2, y: top, width, height, rx: 3 }),
      band > 40 && svg("text", { x, y: top - 7 }, compact(value)),
      svg("text", { x, y: BOTTOM + 22 }, clip(label, Math.floor(band / 7))),
    );
  });
  return frame(title, grid, marks);
}

/**
 * @param {string} title
 * @param {[x: number, y: number][]} points In order of x.
 * @param {(x: number) => string} label
 */
export function line(title, points, label) {
  const { y, grid } = axis(points.map(([, value]) => value));
  const [first, [last, latest]] = [points[0][0], points[points.length - 1]];
  const x = (/** @type {number} */ value) =>
    last > first ? LEFT + ((value - first) / (last - first)) * (RIGHT - LEFT) : RIGHT;
  const ticks = (last > first ? [0.05, 0.35, 0.65, 0.95] : [1]).map(
    (share) => first + share * (last - first),
  );
  return frame(
    title,
    grid,
    ticks.map((tick) => svg("text", { x: x(tick), y: BOTTOM + 22 }, label(tick))),
    [
      svg("polyline", { points: points.map((point) => `${x(point[0])},${y(point[1])}`).join(" ") }),
      svg("circle", { cx: x(last), cy: y(latest), r: 4 }),
    ],
  );
}
