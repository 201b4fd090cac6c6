// knex's schema builder, introspection and query builder.

const assert = require("node:assert/strict");
const { after, before, beforeEach, describe, it } = require("node:test");

describe("knex", { timeout: 120_000 }, () => {
  const knex = require("knex")({ client: "pg", connection: {} });
  const names = () => knex("items").orderBy("id").pluck("name");

  before(() =>
    knex.schema.createTable("items", (table) => {
      table.increments();
      table.string("name", 20).notNullable().unique();
      table.decimal("price", 8, 2).index().comment("In euros");
      table.boolean("listed").defaultTo(true);
      table.jsonb("details");
      table.timestamps(true, true);
    }),
  );
  beforeEach(() => knex("items").truncate());
  after(() => knex.destroy());

  it("finds tables and columns", async () => {
    assert.equal(await knex.schema.hasTable("items"), true);
    assert.equal(await knex.schema.hasTable("absent"), false);
    assert.equal(await knex.schema.hasColumn("items", "price"), true);
    const { id, name, price, created_at: created } = await knex("items").columnInfo();
    assert.equal(id.defaultValue, "nextval('items_id_seq'::regclass)");
    assert.deepEqual([name.type, name.maxLength, name.nullable], ["character varying", 20, false]);
    assert.deepEqual([price.type, price.nullable], ["numeric", true]);
    assert.equal(created.type, "timestamp with time zone");
  });

  it("alters and renames", async () => {
    await knex.schema.createTable("drafts", (table) => table.integer("n"));
    await knex("drafts").insert({ n: 1 });
    await knex.schema.alterTable("drafts", (table) => {
      table.text("state").notNullable().defaultTo("new");
      table.renameColumn("n", "number");
    });
    await knex.schema.renameTable("drafts", "papers");
    assert.deepEqual(await knex("papers"), [{ number: 1, state: "new" }]);
    await knex.schema.dropTable("papers");
    assert.equal(await knex.schema.hasTable("papers"), false);
  });

  it("fills missing values with defaults", async () => {
    const items = [{ name: "pin", listed: false }, { name: "nail", price: 2 }];
    assert.deepEqual(await knex("items").insert(items, ["id", "price", "listed"]), [
      { id: 1, price: null, listed: false },
      { id: 2, price: "2.00", listed: true },
    ]);
  });

  it("upserts", async () => {
    await knex("items").insert({ name: "pin", price: 1 });
    const insert = () => knex("items").insert({ name: "pin", price: 3 }, ["id", "price"]);
    assert.deepEqual(await insert().onConflict("name").ignore(), []);
    assert.deepEqual(await insert().onConflict("name").merge(), [{ id: 1, price: "3.00" }]);
  });

  it("queries and counts the rows it changes", async () => {
    await knex("items").insert([1, 2, 3].map((n) => ({ name: `n${n}`, price: n, details: { n } })));
    assert.equal(await knex("items").whereIn("id", [1, 2]).increment("price", 10), 2);
    assert.equal(await knex("items").whereJsonSupersetOf("details", { n: 1 }).delete(), 1);
    const totals = knex("items").whereILike("name", "N%").count().sum("price");
    assert.deepEqual(await totals, [{ count: "2", sum: "15.00" }]);
    assert.deepEqual(await names().limit(1).offset(1), ["n3"]);
  });

  it("nests transactions", async () => {
    await knex.transaction(async (outer) => {
      await outer("items").insert({ name: "pin" });
      const failing = outer.transaction(async (inner) => {
        await inner("items").insert({ name: "tack" });
        await inner("items").insert({ name: "pin" });
      });
      await assert.rejects(failing, { code: "23505" });
      await outer("items").insert({ name: "nail" });
      assert.deepEqual(await names(), []);
    });
    assert.deepEqual(await names(), ["pin", "nail"]);
  });
});
