"""asyncpg, which has the server infer every parameter's type, and uses binary throughout."""

import asyncio
import functools
import inspect
import io
import json
from decimal import Decimal

import asyncpg
import pytest
from samples import ENDLESS, NAMES, VALUES


def connected(test):
    """Runs a coroutine as a test, with a connection as its first argument."""

    async def run(**arguments):
        db = await asyncpg.connect(server_settings={"TimeZone": "UTC"})
        try:
            await test(db, **arguments)
        finally:
            db.terminate()

    @functools.wraps(test)
    def wrapper(**arguments):
        asyncio.run(run(**arguments))

    wrapper.__signature__ = inspect.signature(functools.partial(test, None))
    return wrapper


async def create_notes(db):
    await db.execute("DROP TABLE IF EXISTS notes")
    await db.execute("CREATE TABLE notes (id int PRIMARY KEY, body text, cost numeric(6, 2))")


async def ids(db):
    return [row["id"] for row in await db.fetch("SELECT id FROM notes ORDER BY id")]


# Most array types make asyncpg search the catalog with a recursive query.
@pytest.mark.parametrize(("name", "value", "printed"), VALUES, ids=NAMES)
@connected
async def test_type(db, name, value, printed):
    value = printed if name.startswith("json") else value
    query = f"SELECT $1::{name}, $2::{name}[], $3::{name}, format('%s', $1::{name})"
    row = await db.fetchrow(query, value, [value, None], None)
    assert tuple(row) == (value, [value, None], None, printed)


@pytest.mark.parametrize(
    ("query", "types"),
    [
        ("SELECT 1 FROM notes WHERE id = ANY($1) AND body LIKE $2", ["int4[]", "text"]),
        ("SELECT 1 FROM notes LIMIT $1 OFFSET $2", ["int8", "int8"]),
        ("SELECT 1 FROM notes WHERE cost BETWEEN $1 AND $2 OR $3", ["numeric", "numeric", "bool"]),
        ("SELECT $1, coalesce($2, id) FROM notes WHERE id IN ($3, 1)", ["text", "int4", "int4"]),
        ("SELECT now() - $1::interval > $2", ["interval", "timestamptz"]),
        ("INSERT INTO notes VALUES ($1, $2, $3) RETURNING id", ["int4", "text", "numeric"]),
        ("UPDATE notes SET cost = cost * $2 WHERE id = $1", ["int4", "numeric"]),
        (
            "INSERT INTO notes VALUES ($1) ON CONFLICT (id) DO UPDATE SET body = $2",
            ["int4", "text"],
        ),
    ],
)
@connected
async def test_parameter_types(db, query, types):
    await create_notes(db)
    statement = await db.prepare(query)
    assert [parameter.name for parameter in statement.get_parameters()] == types


@connected
async def test_custom_codec(db):
    await db.set_type_codec("jsonb", schema="pg_catalog", encoder=json.dumps, decoder=json.loads)
    assert await db.fetchval("SELECT $1::jsonb -> 'a'", {"a": [1]}) == [1]


@connected
async def test_executemany_is_atomic(db):
    await create_notes(db)
    await db.executemany("INSERT INTO notes VALUES ($1)", [(n,) for n in range(500)])
    with pytest.raises(asyncpg.UniqueViolationError):
        await db.executemany("INSERT INTO notes VALUES ($1)", [(500,), (0,), (501,)])
    assert await ids(db) == list(range(500))
    assert await db.execute("DELETE FROM notes WHERE id = ANY($1)", [1, 2, 900]) == "DELETE 2"


@connected
async def test_portals_interleave(db):
    query = "SELECT n FROM generate_series($1::int, $2) n ORDER BY n"
    async with db.transaction():
        low, high = await db.cursor(query, 1, 5), await db.cursor(query, 11, 15)
        assert await low.fetch(2) == [(1,), (2,)]
        assert await high.fetchrow() == (11,)
        assert await low.fetch(9) == [(3,), (4,), (5,)]
        assert [n async for (n,) in db.cursor(query, 1, 99, prefetch=7)] == list(range(1, 100))


@connected
async def test_transaction_modes_and_savepoints(db):
    await create_notes(db)
    with pytest.raises(asyncpg.ReadOnlySQLTransactionError):
        async with db.transaction(isolation="repeatable_read", readonly=True):
            await db.execute("INSERT INTO notes VALUES (1)")
    async with db.transaction(isolation="read_committed"):
        await db.execute("INSERT INTO notes VALUES (2)")
        with pytest.raises(asyncpg.NotNullViolationError):
            async with db.transaction():
                await db.execute("INSERT INTO notes VALUES (3); INSERT INTO notes VALUES (NULL)")
        await db.execute("INSERT INTO notes VALUES (4)")
    assert await ids(db) == [2, 4]


@connected
async def test_copy(db):
    await create_notes(db)
    records = [(1, "a,b", Decimal("1.005")), (2, None, None)]
    assert await db.copy_records_to_table("notes", records=records) == "COPY 2"
    source = io.BytesIO(b"x,3\n")
    await db.copy_to_table("notes", source=source, columns=["body", "id"], format="csv")
    output = io.BytesIO()
    query = "SELECT * FROM notes WHERE id <> $1 ORDER BY id"
    await db.copy_from_query(query, 2, output=output, format="csv", header=True)
    assert output.getvalue() == b'id,body,cost\n1,"a,b",1.01\n3,x,\n'


@connected
async def test_timeout_cancels(db):
    statement = await db.prepare(ENDLESS)
    with pytest.raises(TimeoutError):
        await statement.fetch(timeout=1)
    assert await db.fetchval("SELECT 1") == 1


@connected
async def test_cached_statement_survives_a_new_column(db):
    await create_notes(db)
    await db.execute("INSERT INTO notes VALUES (1)")
    assert await db.fetch("SELECT * FROM notes") == [(1, None, None)]
    await db.execute("ALTER TABLE notes ADD COLUMN done bool DEFAULT false")
    assert await db.fetch("SELECT * FROM notes") == [(1, None, None, False)]


@connected
async def test_pool(db):
    await create_notes(db)
    await db.execute("INSERT INTO notes VALUES (0)")
    async with asyncpg.create_pool(min_size=1, max_size=4) as pool:
        async with pool.acquire() as first:
            await first.execute("SET application_name = 'changed'")
            await first.execute("DECLARE held CURSOR WITH HOLD FOR SELECT 1")
            process = first.get_server_pid()
        async with pool.acquire() as second:
            assert second.get_server_pid() == process
            assert await second.fetchval("SHOW application_name") == ""
            with pytest.raises(asyncpg.InvalidCursorNameError):
                await second.execute("FETCH held")
        await asyncio.gather(*(pool.execute("UPDATE notes SET id = id + 1") for _ in range(20)))
    assert await ids(db) == [20]
