// Chooses what to show: the wait for the server, the login, or the address's page, refreshed.

import { holdup, logIn, logOut, reportOf, role, select } from "./api.js";
import { banner, byId, show } from "./dom.js";
import * as editor from "./editor.js";
import * as pages from "./pages.js";
import { reset } from "./pipeline.js";

const REFRESH_MS = 1000;

let refreshing = new AbortController();
let timer = 0;
/** Whether to try logging in with no password, as a new database allows. */
let isNew = true;

/** @param {"waiting" | "login" | "page" | "editor"} shown */
function reveal(shown) {
  for (const id of ["waiting", "login", "page", "editor"]) byId(id).hidden = id !== shown;
  byId("nav").hidden = byId("logout").hidden = role() === null;
  byId("role").textContent = role();
  const section = /^#\/(sql|errors|nodes)$/.test(location.hash) ? location.hash : "#/";
  for (const link of byId("nav").children)
    link.ariaCurrent = link.getAttribute("href") === section ? "page" : null;
}

function page() {
  const [, section, name] = location.hash.split("/");
  if (section === "relation" && name) return pages.relation(decodeURIComponent(name));
  return section === "errors" ? pages.errors : section === "nodes" ? pages.nodes : pages.overview;
}

/** @param {AbortSignal} signal */
async function update(signal) {
  const reason = await holdup();
  if (reason === null && isNew) {
    isNew = false;
    if (role() === null) await logIn("weir", "").catch(() => {});
  }
  signal.throwIfAborted();
  if (reason !== null) {
    show(byId("waiting"), pages.waiting(reason));
    reveal("waiting");
  } else if (role() === null) reveal("login");
  else if (location.hash === "#/sql") reveal("editor");
  else {
    reveal("page");
    const { queries, draw } = page();
    show(byId("page"), draw(await select(queries, signal)));
  }
}

async function refresh() {
  clearTimeout(timer);
  refreshing.abort();
  refreshing = new AbortController();
  const [{ signal }, began] = [refreshing, performance.now()];
  const failure = await update(signal).then(() => null, reportOf);
  if (signal.aborted) return;
  show(byId("trouble"), [failure && banner(failure)]);
  byId("page").classList.toggle("stale", failure !== null);
  // A server that is slow to answer is asked less often, and a hidden tab asks nothing.
  if (!document.hidden)
    timer = setTimeout(refresh, Math.max(REFRESH_MS, 2 * (performance.now() - began)));
}

function navigate() {
  show(byId("page"), []);
  void refresh();
}

byId("login").addEventListener("submit", async (event) => {
  event.preventDefault();
  const [user, password] = ["user", "password"].map(
    (id) => /** @type {HTMLInputElement} */ (byId(id)),
  );
  const refusal = await logIn(user.value, password.value).then(() => null, reportOf);
  password.value = "";
  show(byId("refusal"), [refusal && banner(refusal)]);
  void refresh();
});

byId("page").addEventListener("click", ({ target }) => {
  const sql = /** @type {HTMLElement} */ (target).dataset.sql;
  if (sql === undefined) return;
  location.hash = "#/sql";
  editor.open(sql);
});

byId("theme").addEventListener("click", () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (document.documentElement.dataset.theme || system) === "dark" ? "light" : "dark";
  // Going back to the system's theme means following it again.
  document.documentElement.dataset.theme = theme === system ? "" : theme;
  localStorage.setItem("theme", document.documentElement.dataset.theme);
});

byId("logout").addEventListener("click", () => {
  // A login that ends by itself, as with a restart, leaves what was typed.
  editor.dropText();
  // The token is forgotten here even if the server can't be told.
  logOut().catch(() => {});
});
addEventListener("loggedout", () => {
  editor.dropResults();
  reset();
  navigate();
});
addEventListener("hashchange", navigate);
document.addEventListener("visibilitychange", () => document.hidden || refresh());

document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
byId("exposed").hidden = isSecureContext;
void refresh();
