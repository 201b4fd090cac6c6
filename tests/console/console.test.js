// The console in headless Chromium, on a server of its own. scripts/console runs this.

const assert = require("node:assert/strict");
const { execFile, spawn } = require("node:child_process");
const { once } = require("node:events");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const { after, before, test } = require("node:test");
const { setTimeout: pause } = require("node:timers/promises");
const { promisify } = require("node:util");
const { chromium } = require("playwright-core");

const { CHROMIUM, PORT, SCREENSHOT, WEIR_BIN } = process.env;
const SITE = `http://127.0.0.1:${Number(PORT) + 1}`;
const OFFLINE = [
  "--disable-background-networking",
  "--no-proxy-server",
  "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];
const MARKUP = "<img src=x onerror=alert(1)>";
const ORDERS =
  "INSERT INTO orders SELECT n, 'c' || n % 5, n % 90 + 0.5 FROM generate_series(1, 500) n";

const folder = fs.mkdtempSync(path.join(os.tmpdir(), "weir-console-"));
/** Script errors, breaches of the page's policy, dialogs, and requests to other sites. */
const faults = [];
let server, browser, page;

async function sql(text) {
  const flags = ["-XAtq", "-h", "127.0.0.1", "-p", PORT, "-U", "weir", "-c", text];
  return (await promisify(execFile)("psql", flags)).stdout.trim();
}

/** Polls until `probe` gives what is expected. */
async function eventually(probe, expected) {
  const deadline = Date.now() + 60_000;
  for (;;) {
    try {
      return assert.deepEqual(await probe(), expected);
    } catch (error) {
      if (Date.now() > deadline) throw error;
      await pause(50);
    }
  }
}

const button = (name) => page.getByRole("button", { name, exact: true });
const visit = (name) => page.locator("nav").getByText(name).click();
const card = (title) => page.locator(".card", { has: page.getByRole("heading", { name: title }) });
const cells = (scope) =>
  scope
    .locator("tbody tr")
    .evaluateAll((rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent)));
const results = () => cells(page.locator("#results"));

async function run(text) {
  await visit("SQL");
  await page.getByLabel("SQL").fill(text);
  await button("Run").click();
}

before(async () => {
  const flags = [
    "--listen",
    `127.0.0.1:${PORT}`,
    "--http",
    new URL(SITE).host,
    "--data-dir",
    folder,
  ];
  server = spawn(WEIR_BIN, ["serve", ...flags], { stdio: ["ignore", "ignore", "inherit"] });
  browser = await chromium.launch({ executablePath: CHROMIUM, args: OFFLINE });
  page = await browser.newPage({
    viewport: { width: 1280, height: 770 },
    deviceScaleFactor: SCREENSHOT ? 2 : 1,
    reducedMotion: "reduce",
  });
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("dialog", (dialog) => faults.push(dialog.message()));
  page.on(
    "console",
    (line) => /Security Policy|Trusted/.test(line.text()) && faults.push(line.text()),
  );
  page.on(
    "request",
    (request) => request.url().startsWith(`${SITE}/`) || faults.push(request.url()),
  );
  await eventually(() => sql("SELECT 1"), "1");
  for (const statement of fs.readFileSync(path.join(__dirname, "shop.sql"), "utf8").split(";\n\n"))
    await sql(statement);
});

after(async () => {
  await browser?.close();
  if (server.kill("SIGKILL")) await once(server, "exit");
  fs.rmSync(folder, { recursive: true });
});

test("a restore shows its progress, and then gives way to the pipeline", async () => {
  const body = "the database system is starting up: restoring from the changelog: 30 of 120 MiB\n";
  await page.route("**/readyz", (route) => route.fulfill({ status: 503, body }));
  await page.goto(SITE);
  await page.getByText("Restoring from the changelog: 30 of 120 MiB").waitFor();
  assert.equal(await page.getByLabel("Restore").evaluate((bar) => bar.position), 0.25);
  await page.unroute("**/readyz");
  const names = async (selector) => (await page.locator(selector).allTextContents()).sort();
  await eventually(
    () => names(".box .name"),
    ["customers", "leaders_out", "orders", "revenue", "revenue_out", "top_customers"],
  );
  assert.deepEqual(await names(".topic text"), [
    "customers",
    "orders",
    "shop.leaders",
    "shop.revenue",
  ]);
  assert.equal(await page.locator(".edge").count(), 9);
});

test("the graph shows rates and lag", async () => {
  const box = (name) => page.locator(`.box[href$="/${name}"]`);
  await eventually(async () => {
    await sql(ORDERS);
    const rates = [box("orders"), box("revenue")].map((it) => it.locator(".flow").textContent());
    return (await Promise.all(rates)).map((rate) => parseFloat(rate) > 0);
  }, [true, true]);
  assert.match(await box("orders").locator(".figure").textContent(), /^lag \d/);
  if (SCREENSHOT) {
    // Long enough for the sparklines to take shape.
    for (const end = Date.now() + 32_000; Date.now() < end;) await sql(ORDERS);
    await page.screenshot({ path: SCREENSHOT, fullPage: true });
  }
});

test("a view shows its operators, and leads to its subscription", async () => {
  await page.locator('.box[href$="/revenue"]').click();
  await card("Operators").getByText(/join/i).first().waitFor();
  const operators = await cells(card("Operators"));
  assert.equal(
    String(operators.length),
    await sql("SELECT count(*) FROM weir.operators WHERE view = 'revenue'"),
  );
  assert.ok(
    operators.some((row) => parseFloat(row[3]) > 0 && parseFloat(row[4]) > 0),
    "one has time and state",
  );
  await button("Subscribe").click();
  await eventually(
    async () => (await results()).map((row) => row.join("|")).join("\n"),
    await sql("FLUSH; SELECT * FROM revenue ORDER BY 1"),
  );
});

test("a backfill shows how far it has come", async () => {
  // A real one would have to be long to be seen, so the server's answer is altered on its way.
  let remaining = "1000";
  await page.route("**/api/sql", (route) => {
    const views = `SELECT name, 'backfilling' AS status, ${remaining} AS remaining FROM weir.views`;
    return route.continue({
      postData: route.request().postData().replace("SELECT * FROM weir.views", views),
    });
  });
  await visit("Pipeline");
  await page.getByText("1,000 records left").first().waitFor();
  remaining = "250";
  await page.getByText("250 records left, about").first().waitFor();
  assert.equal(
    await page
      .getByLabel("Backfill")
      .first()
      .evaluate((bar) => bar.position),
    0.75,
  );
  await page.unroute("**/api/sql");
});

test("a subscription folds its changes, is drawn, and is cancelled", async () => {
  await sql("CREATE TABLE stock (id INT PRIMARY KEY, item TEXT, units INT)");
  await sql("INSERT INTO stock VALUES (1, 'nut', 5), (2, 'nut', 5), (3, 'bolt', NULL)");
  await run("SUBSCRIBE (SELECT item, units FROM stock) WITH (progress = true)");
  await eventually(results, [
    ["bolt", "NULL"],
    ["nut", "5"],
    ["nut", "5"],
  ]);
  await sql("DELETE FROM stock WHERE id = 1; UPDATE stock SET units = 7 WHERE id = 3");
  await eventually(results, [
    ["bolt", "7"],
    ["nut", "5"],
  ]);
  await button("Chart").click();
  await sql("INSERT INTO stock VALUES (4, 'washer', 2)");
  await eventually(
    () => page.locator(".chart title").allTextContents(),
    ["bolt: 7", "nut: 5", "washer: 2"],
  );
  await page.locator("select[name=x]").selectOption("time, summed");
  await page.locator(".chart circle").waitFor();

  const subscribers = () =>
    sql("SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'SUBSCRIBE%'");
  assert.equal(await subscribers(), "1");
  await button("Cancel").click();
  await page.getByText("Cancelled after").waitFor();
  await eventually(subscribers, "0");
});

test("an error is shown at its place, and a huge result is cut short", async () => {
  await run("SELECT '🌊', nothing FROM customers");
  await page.getByRole("alert").getByText('column "nothing" does not exist').waitFor();
  assert.equal(await page.locator("mark").textContent(), "nothing");
  await run("SELECT * FROM generate_series(1, 1000000000)");
  await page.getByText("too large for this page").waitFor();
  assert.equal((await results()).length, 500);
});

test("names, values and errors are only ever text", async () => {
  const name = `${MARKUP}\\'/%`;
  await sql(`CREATE STREAM "${name}" (n INT) WITH (kafka_topic = 'odd', value_format = 'json')`);
  await sql("CREATE STREAM raw (line TEXT) WITH (kafka_topic = 'odd', value_format = 'kafka')");
  await sql(`INSERT INTO raw VALUES ('${MARKUP}')`);
  await run(`SELECT '${MARKUP}' AS "${MARKUP}"`);
  await eventually(results, [[MARKUP]]);
  await visit("Errors");
  await card("The latest").getByRole("cell", { name: MARKUP, exact: true }).waitFor();
  await card("The latest").getByRole("link", { name }).click();
  await card("Recent errors").getByRole("cell", { name: MARKUP, exact: true }).waitFor();
  assert.equal(await page.locator("#page h1").textContent(), name);
  assert.equal(await page.locator("main img").count(), 0);
});

test("the nodes are listed", async () => {
  await visit("Nodes");
  await card("Nodes").getByText("coordinator").waitFor();
});

test("a role logs in, sees what it was granted, and is put out with its password", async () => {
  await sql("CREATE USER ann PASSWORD 'right'; GRANT SELECT ON revenue TO ann");
  await visit("Pipeline");
  await button("Log out").click();
  await page.getByLabel("Role").fill("ann");
  await page.getByLabel("Password").fill("wrong");
  await button("Log in").click();
  await page.getByText("password authentication failed").waitFor();
  await page.getByLabel("Password").fill("right");
  await button("Log in").click();
  await eventually(() => page.locator(".box .name").allTextContents(), ["revenue"]);
  await sql("ALTER ROLE ann PASSWORD 'other'");
  await button("Log in").waitFor();
  assert.equal(await page.locator(".box").count(), 0);
});

test("the page had no fault, and asked nothing of another site", () =>
  assert.deepEqual(faults, []));
