// node-postgres, whose parameters have no types, with its cursor and COPY packages.

const assert = require("node:assert/strict");
const { Readable } = require("node:stream");
const { text } = require("node:stream/consumers");
const { pipeline } = require("node:stream/promises");
const { test } = require("node:test");
const { Client, Pool } = require("pg");
const copy = require("pg-copy-streams");
const Cursor = require("pg-cursor");

function connected(name, body, options = {}) {
  test(name, { timeout: 120_000 }, async (context) => {
    const db = new Client(options);
    await db.connect();
    context.after(() => db.end());
    await body(db);
  });
}

const moment = new Date("2024-02-29T12:00:00.123Z");

const VALUES = [
  ["bool", true],
  ["int2", -32768],
  ["int4", 2147483647],
  ["int8", "-9223372036854775808"],
  ["float4", 1.5],
  ["float8", 0.1 + 0.2],
  ["text", 'a "naïve",\t{猫}\\'],
  ["varchar", "NULL"],
  ["bytea", Buffer.from([0, 255, 92])],
  ["date", new Date(1999, 11, 31)],
  ["time", "23:59:59.999999"],
  ["timestamp", moment],
  ["timestamptz", moment],
  ["uuid", "00000000-0000-0000-0000-000000000abc"],
  ["json", { a: [1, null] }],
  ["jsonb", { a: [1, null] }],
];

for (const [type, value] of VALUES) {
  connected(`${type} and its array`, async (db) => {
    const query = `SELECT $1::${type} AS one, $2::${type}[] AS many, $3::${type} AS none`;
    const { rows } = await db.query(query, [value, [value, null], null]);
    assert.deepEqual(rows, [{ one: value, many: [value, null], none: null }]);
  });
}

connected("numeric and interval", async (db) => {
  const query = "SELECT $1::numeric AS n, $2::interval AS i";
  const [{ n, i }] = (await db.query(query, ["1.500", "P1Y2DT3S"])).rows;
  assert.deepEqual([n, { ...i }], ["1.500", { years: 1, days: 2, seconds: 3 }]);
});

connected("binary results", async (db) => {
  const query = "SELECT $1::int AS n, $2::text AS t, $3::bool AS b";
  const { rows, fields } = await db.query({ text: query, values: [7, "猫", true], binary: true });
  assert.deepEqual(rows, [{ n: 7, t: "猫", b: true }]);
  assert.equal(fields[0].format, "binary");
});

connected("named statements and command tags", async (db) => {
  const results = await db.query(`
    CREATE TABLE notes (id int PRIMARY KEY, done bool);
    INSERT INTO notes SELECT generate_series(1, 5), false;
    SELECT id, id FROM notes`);
  const tags = results.map(({ command, rowCount }) => [command, rowCount]);
  assert.deepEqual(tags, [["CREATE", null], ["INSERT", 5], ["SELECT", 5]]);
  const update = { name: "finish", text: "UPDATE notes SET done = $1 WHERE id = ANY($2)" };
  assert.equal((await db.query({ ...update, values: [true, [1, 2, 9]] })).rowCount, 2);
  assert.equal((await db.query({ ...update, values: [true, []] })).rowCount, 0);
  await assert.rejects(db.query({ ...update, values: ["maybe", []] }), { code: "22P02" });
  await assert.rejects(db.query("SELECT '猫', x FROM notes"), { code: "42703", position: "13" });
});

connected("a cursor outside a transaction", async (db) => {
  const cursor = db.query(new Cursor("SELECT n FROM generate_series(1, $1) n ORDER BY n", [9]));
  assert.deepEqual(await cursor.read(2), [{ n: 1 }, { n: 2 }]);
  assert.deepEqual(await cursor.read(1), [{ n: 3 }]);
  await cursor.close();
  assert.deepEqual((await db.query("SELECT 1 AS n")).rows, [{ n: 1 }]);
});

connected("COPY in pieces that split rows", async (db) => {
  await db.query("CREATE TABLE lines (id int, body text)");
  const input = db.query(copy.from("COPY lines FROM STDIN (FORMAT csv)"));
  await pipeline(Readable.from(['1,"a', '\nb"\n2', ",\n"]), input);
  assert.equal(input.rowCount, 2);
  const output = db.query(copy.to("COPY (SELECT * FROM lines ORDER BY id) TO STDOUT"));
  assert.equal(await text(output), "1\ta\\nb\n2\t\\N\n");
});

connected(
  "a timeout given at startup",
  async (db) => {
    const endless = "SELECT count(*) FROM (SELECT generate_series(1, 100000000000)) AS numbers";
    await assert.rejects(db.query(endless), { code: "57014" });
  },
  { statement_timeout: 100 },
);

connected("a pool's updates all count", async (db) => {
  await db.query("CREATE TABLE counter (n int); INSERT INTO counter VALUES (0)");
  const pool = new Pool({ max: 4 });
  const add = () => pool.query("UPDATE counter SET n = n + $1", [2]);
  await Promise.all(Array.from({ length: 20 }, add)).finally(() => pool.end());
  assert.deepEqual((await db.query("SELECT n FROM counter")).rows, [{ n: 40 }]);
});
