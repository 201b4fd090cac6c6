"""Confluent's deserializers read what Weir writes."""

from datetime import UTC, date, datetime
from decimal import Decimal

import psycopg
import pytest

from harness import record

STOCK = "CREATE TABLE stock (item TEXT PRIMARY KEY, n BIGINT)"


@pytest.mark.parametrize(
    ("format", "key"), [("avro", "nut"), ("json_sr", "nut"), ("protobuf", {"item": "nut"})]
)
def test_a_sink_registers_its_schemas_and_keeps_them(weir, registry, topic, format, key):
    weir.run(
        STOCK,
        f"CREATE SINK out FROM stock WITH (kafka_topic = '{topic}', format = '{format}')",
        "INSERT INTO stock VALUES ('nut', 5)",
        "FLUSH",
    )
    assert set(registry.subjects) == {f"{topic}-key", f"{topic}-value"}
    weir.start()
    weir.run("DELETE FROM stock", "FLUSH")
    assert topic.records(2) == [(key, {"n": 5}), (key, None)]


def test_avro_has_logical_types(weir, topic):
    weir.run(
        f"""CREATE STREAM s (price NUMERIC(6,2), due DATE, sold TIMESTAMPTZ, tags TEXT[])
              WITH (kafka_topic = '{topic}', value_format = 'avro', partitions = 1)""",
        "INSERT INTO s VALUES (19.99, '1969-07-20', '2025-03-01 12:00:00.00025Z', '{a,NULL}')",
    )
    sold = datetime(2025, 3, 1, 12, 0, 0, 250, UTC)
    row = {"price": Decimal("19.99"), "due": date(1969, 7, 20), "sold": sold, "tags": ["a", None]}
    assert topic.records(1) == [(None, row)]


def test_a_debezium_avro_sink_is_read_back_as_a_table(weir, topic):
    options = f"WITH (kafka_topic = '{topic}', value_format = 'debezium_avro')"
    weir.run(
        STOCK,
        f"CREATE SINK out FROM stock {options}",
        f"CREATE TABLE mirror {options}",
        "INSERT INTO stock VALUES ('nut', 5)",
        "FLUSH",
        "UPDATE stock SET n = 6",
        "FLUSH",
    )
    key, change = topic.records(2)[1]
    assert (key, change["op"]) == ({"item": "nut"}, "u")
    assert [change["before"], change["after"]] == [{"item": "nut", "n": n} for n in (5, 6)]
    assert weir.flushed("SELECT * FROM mirror") == ["nut 6"]


def test_an_incompatible_schema_leaves_nothing_behind(weir, registry, topic):
    registry.add(f"{topic}-value", record("Theirs", n="string"))
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="incompatible"):
        weir.run(
            STOCK, f"CREATE SINK out FROM stock WITH (kafka_topic = '{topic}', format = 'avro')"
        )
    assert list(registry.subjects) == [f"{topic}-value"]
    assert weir.rows("SHOW SINKS") == []
    assert not topic.exists()


def test_insert_and_copy_write_with_the_latest_schema(weir, registry, topic):
    topic.produce(topic.avro(record("Order", orderId="int"), {"orderId": 1}))
    weir.run(
        f"""CREATE STREAM s (orderid BIGINT, note TEXT)
              WITH (kafka_topic = '{topic}', value_format = 'avro')""",
        "INSERT INTO s VALUES (2, NULL)",
    )
    with pytest.raises(psycopg.errors.UndefinedColumn, match='"note"'):
        weir.run("INSERT INTO s VALUES (3, 'lost')")
    registry.add(f"{topic}-value", record("Order", orderId="int", note=["null", "string"]))
    with weir.connection.cursor().copy("COPY s FROM STDIN") as copy:
        copy.write_row((4, "kept"))
    values = [value for _, value in topic.records(3)]
    assert values == [{"orderId": 1}, {"orderId": 2}, {"orderId": 4, "note": "kept"}]


def test_weirs_own_schemas_grow_with_their_streams(weir, registry, topic, other):
    copy = f"STREAM c WITH (kafka_topic = '{other}') AS SELECT"
    weir.run(
        f"""CREATE STREAM s (a INT)
              WITH (kafka_topic = '{topic}', value_format = 'avro', partitions = 1)""",
        f"CREATE {copy} a FROM s",
        "INSERT INTO s VALUES (1)",
        "FLUSH",
        "ALTER STREAM s ADD COLUMN b TEXT",
        f"CREATE OR REPLACE {copy} a, b FROM s",
        "INSERT INTO s VALUES (2, 'x')",
    )
    assert weir.flushed("SELECT * FROM c ORDER BY a") == ["1 NULL", "2 x"]
    assert [value for _, value in other.records(2)] == [{"a": 1}, {"a": 2, "b": "x"}]
    assert [len(versions) for versions in registry.subjects.values()] == [2, 2]


def test_a_schema_id_picks_the_schema(weir, registry, topic):
    number = registry.add("elsewhere", record("Level", N="long"))
    weir.run(
        STOCK,
        f"""CREATE SINK out FROM stock
              WITH (kafka_topic = '{topic}', value_format = 'avro', value_schema_id = {number})""",
        "INSERT INTO stock VALUES ('nut', 5)",
        "FLUSH",
    )
    assert topic.read(topic.consume(1)[0][1]) == {"N": 5}
    assert list(registry.subjects) == ["elsewhere"]
