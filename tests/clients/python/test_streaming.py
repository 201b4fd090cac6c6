"""What only Weir has: subscriptions through each driver, and its own kinds of relation."""

import os
import subprocess
from pathlib import Path

import psycopg
import pytest
import sqlalchemy as sa

ROOT = Path(__file__).parents[3]
EXAMPLES = sorted(path for path in (ROOT / "tests/clients/examples").iterdir() if path.is_file())
each_example = pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)

KINDS = {
    "orders": ["region", "amount"],
    "regions": ["name", "manager"],
    "large_orders": ["region", "amount"],
    "order_counts": ["region", "orders"],
    "totals": ["region", "total"],
}


@pytest.fixture(scope="module")
def db():
    with psycopg.connect(autocommit=True) as connection:
        yield connection


@each_example
def test_example_follows_a_view(db, example):
    db.execute("DROP TABLE IF EXISTS sales CASCADE")
    db.execute("CREATE TABLE sales (region text, amount int)")
    db.execute(
        "CREATE MATERIALIZED VIEW revenue AS SELECT region, sum(amount) AS total"
        " FROM sales GROUP BY region"
    )
    db.execute("INSERT INTO sales VALUES ('north', 30)")
    command = [ROOT / "scripts/clients", "example", example.name]
    # psql and Python hold back what they print to a pipe, but not to a terminal.
    screen, terminal = os.openpty()
    with subprocess.Popen(command, stdout=terminal) as reader, open(screen) as output:
        os.close(terminal)

        def change():
            return output.readline().split()[-3:]

        try:
            assert change() == ["1", "north", "30"]
            db.execute("INSERT INTO sales VALUES ('north', 12)")
            assert [change(), change()] == [["-1", "north", "30"], ["1", "north", "42"]]
            db.execute("DELETE FROM sales")
            assert change() == ["-1", "north", "42"]
            db.execute("DROP MATERIALIZED VIEW revenue")
            assert reader.wait() != 0
        finally:
            reader.kill()


@each_example
def test_example_is_in_the_manual(example):
    code = example.read_text().removeprefix("#!/bin/sh\n")
    assert f"\n{code}```\n" in (ROOT / "docs/clients.md").read_text()


@pytest.fixture(scope="module")
def kinds(db):
    for statement in [
        "CREATE STREAM orders (region text, amount int)"
        " WITH (kafka_topic = 'orders', value_format = 'json')",
        "CREATE TABLE regions (name text PRIMARY KEY, manager text)"
        " WITH (kafka_topic = 'regions', value_format = 'json')",
        "CREATE STREAM large_orders AS SELECT region, amount FROM orders WHERE amount > 100",
        "CREATE TABLE order_counts AS"
        " SELECT region, count(*) AS orders FROM orders GROUP BY region EMIT CHANGES",
        "CREATE MATERIALIZED VIEW totals AS"
        " SELECT region, sum(amount) AS total FROM orders GROUP BY region",
    ]:
        db.execute(statement)


@pytest.mark.usefixtures("kinds")
@pytest.mark.parametrize(("name", "columns"), KINDS.items())
def test_information_schema_shows_it_once(db, name, columns):
    tables = "SELECT table_schema FROM information_schema.tables WHERE table_name = %s"
    assert db.execute(tables, [name]).fetchall() == [("public",)]
    query = """SELECT column_name FROM information_schema.columns
               WHERE table_name = %s ORDER BY ordinal_position"""
    assert [column for (column,) in db.execute(query, [name])] == columns


@pytest.mark.usefixtures("kinds")
def test_reflection_shows_every_kind():
    metadata = sa.MetaData()
    metadata.reflect(sa.create_engine("postgresql+psycopg://", poolclass=sa.NullPool), views=True)
    assert {name: metadata.tables[name].c.keys() for name in KINDS} == KINDS


def test_probe_for_temporary_tables_fails_cleanly(db):
    """Tableau falls back on subqueries when it does."""
    with pytest.raises(psycopg.errors.FeatureNotSupported):
        db.execute('CREATE LOCAL TEMPORARY TABLE "#probe" (n int) ON COMMIT PRESERVE ROWS')
    assert db.execute("SELECT 1").fetchone() == (1,)
