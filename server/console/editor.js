// The SQL page. A run is one request, and goes on while other pages are shown.

import { reportOf, stream } from "./api.js";
import { banner, byId, h, show } from "./dom.js";
import { duration } from "./format.js";
import { Result } from "./result.js";
import { colored } from "./syntax.js";

/** What a tab can hold. A result that outgrows it ends its run. */
const [MAX_ROWS, MAX_CHARACTERS] = [100_000, 50_000_000];
const REDRAW_MS = 100;
const TOO_LARGE = {
  message: "The result is too large for this page, so the run was cancelled",
  hint: "Add a LIMIT or a condition, or use a PostgreSQL client.",
};

const input = /** @type {HTMLTextAreaElement} */ (byId("sql"));

class Run {
  /** @type {(Result | (() => Element))[]} */
  outputs = [];
  /** The statement whose rows are arriving. @type {Result | null} */
  open = null;
  /** How it ended, once it has. */
  outcome = "";
  canceller = new AbortController();

  /** @type {(sql: string, offset: number) => Promise<void>} */
  async start(sql, offset) {
    const began = performance.now();
    let verb = "Done in";
    try {
      for await (const lines of stream(sql, this.canceller.signal)) {
        for (const line of lines) {
          this.take(line);
          if (Array.isArray(line) || !line.error) continue;
          verb = "Failed after";
          // The server counts characters from 1, where the editor counts UTF-16 units from 0.
          const at = offset + [...sql].slice(0, Number(line.error.position) - 1).join("").length;
          const word = /^\w+|^./su.exec(sql.slice(at - offset))?.[0] ?? "";
          if (line.error.position && input.value.startsWith(sql, offset))
            mark(at, at + word.length);
        }
        if (this.open && (this.open.rows.size > MAX_ROWS || this.open.size > MAX_CHARACTERS)) {
          this.outputs.unshift(() => banner(TOO_LARGE, "warn"));
          this.canceller.abort();
          this.canceller.signal.throwIfAborted();
        }
        redrawSoon();
      }
    } catch (error) {
      verb = this.canceller.signal.aborted ? "Cancelled after" : "Failed after";
      if (!this.canceller.signal.aborted) this.outputs.unshift(() => banner(reportOf(error)));
    }
    this.open = null;
    this.outcome = `${verb} ${duration(performance.now() - began)}`;
    redraw();
  }

  /** @param {import("./api.js").Line} line */
  take(line) {
    if (Array.isArray(line)) return this.open?.add(line);
    const { columns, done, notice, error } = line;
    if (columns) this.outputs.push((this.open = new Result(columns)));
    else if (notice) this.outputs.push(() => banner(notice, "warn"));
    else if (error) this.outputs.unshift(() => banner(error));
    else if (this.open) this.open = null;
    else this.outputs.push(() => h("p", { class: "tag" }, done));
  }
}

/** @type {Run | null} */
let current = null;
let [timer, pause] = [0, REDRAW_MS];

function redraw() {
  const began = performance.now();
  const isRunning = current?.outcome === "";
  const outputs = current?.outputs ?? [];
  show(
    byId("results"),
    outputs.map((output, at) => (output instanceof Result ? output.draw(at) : output())),
  );
  show(byId("outcome"), [
    isRunning
      ? h("span", { class: "badge busy" }, current?.open?.isLive ? "Live" : "Running")
      : current?.outcome,
  ]);
  byId("cancel").toggleAttribute("disabled", !isRunning);
  // A large result is drawn less often, so that the page stays quick.
  pause = Math.max(REDRAW_MS, 4 * (performance.now() - began));
}

function redrawSoon() {
  timer ||= setTimeout(() => {
    timer = 0;
    current?.open?.sample();
    redraw();
  }, pause);
}

function color() {
  // A last empty line takes up no room unless something follows it.
  show(byId("colored"), [...colored(input.value), "\n"]);
}

/** Underlines the place of an error. @type {(start: number, end: number) => void} */
function mark(start, end) {
  const text = input.value;
  show(byId("colored"), [
    ...colored(text.slice(0, start)),
    h("mark", {}, text.slice(start, end)),
    ...colored(text.slice(end)),
    "\n",
  ]);
}

function run() {
  const { selectionStart: start, selectionEnd: end, value } = input;
  current?.canceller.abort();
  current = new Run();
  color();
  show(byId("results"), []);
  redraw();
  void (start < end ? current.start(value.slice(start, end), start) : current.start(value, 0));
}

/** @param {string} sql */
export function open(sql) {
  input.value = sql;
  run();
}

export function dropResults() {
  current?.canceller.abort();
  current = null;
  redraw();
}

export function dropText() {
  input.value = "";
  color();
}

/** @type {(event: Event, tag: string) => void} */
function choose({ target }, tag) {
  const control = /** @type {HTMLButtonElement | HTMLSelectElement} */ (target);
  if (!control.matches(tag)) return;
  const result =
    current?.outputs[Number(control.closest("[data-result]")?.getAttribute("data-result"))];
  if (result instanceof Result) result.choose(control.name, control.value);
  redraw();
}

byId("results").addEventListener("click", (event) => choose(event, "button"));
byId("results").addEventListener("change", (event) => choose(event, "select"));
byId("run").addEventListener("click", run);
byId("cancel").addEventListener("click", () => current?.canceller.abort());
input.addEventListener("input", color);
input.addEventListener("keydown", (event) => {
  if (event.key === "Escape") current?.canceller.abort();
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    run();
  }
});
