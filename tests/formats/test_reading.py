"""Weir reads what Confluent's serializers write."""

from decimal import Decimal

import psycopg
import pytest

from harness import record

ERRORS = "SELECT error FROM weir.errors ORDER BY position"


def test_avro_logical_types_and_unions(weir, topic):
    schema = record(
        "Hard",
        micros={"type": "long", "logicalType": "timestamp-micros"},
        early={"type": "long", "logicalType": "timestamp-millis"},
        due=[{"type": "int", "logicalType": "date"}, "null"],
        price={"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2},
        either=["null", "long", "string"],
    )
    row = {"micros": 1740830400000250, "early": -1500, "due": 1, "price": Decimal("-2.50")}
    topic.produce(topic.avro(schema, {**row, "either": "x"}))
    weir.run(
        f"CREATE STREAM s WITH (kafka_topic = '{topic}', value_format = 'avro')",
        "SET TIME ZONE 'UTC'",
    )
    assert any("price numeric(6,2)" in notice for notice in weir.notices)
    assert weir.flushed("SELECT micros, early, due, price, (either).string FROM s") == [
        "2025-03-01 12:00:00.00025+00 1969-12-31 23:59:58.5+00 1970-01-02 -2.50 x"
    ]


def test_keys_compare_as_values_whatever_their_schema(weir, topic, other):
    names, sizes = record("Name", label="string"), record("Size", n="int")
    topic.produce(topic.avro(names, {"label": "nut"}), topic.avro("int", 7, "key"))
    key = other.avro(record("Key", id="long"), {"id": 7}, "key")
    other.produce(other.avro(sizes, {"n": 3}), key)
    weir.run(
        f"CREATE TABLE a (k BIGINT PRIMARY KEY) WITH (kafka_topic = '{topic}', format = 'avro')",
        f"CREATE TABLE b WITH (kafka_topic = '{other}', format = 'avro')",
        "CREATE MATERIALIZED VIEW v AS SELECT k, label, n FROM a JOIN b ON k = id",
    )
    assert weir.flushed("SELECT * FROM v") == ["7 nut 3"]
    topic.produce(None, topic.avro("long", 7, "key"))
    assert weir.flushed("SELECT * FROM v") == []


def test_each_record_is_read_by_its_writers_schema(weir, topic):
    topic.produce(
        topic.avro(record("Order", userId="int", gone="string"), {"userId": 1, "gone": ""})
    )
    weir.run(
        f"CREATE STREAM s (userid INT) WITH (kafka_topic = '{topic}', value_format = 'avro')",
        "CREATE MATERIALIZED VIEW v AS SELECT count(*), sum(userid) FROM s",
    )
    evolved = record("Order", note=["null", "string"], userId="long")
    topic.produce(topic.avro(evolved, {"note": "new", "userId": 2}))
    topic.produce(topic.avro(evolved, {"note": None, "userId": 2**40}))
    assert weir.flushed("SELECT * FROM v") == ["2 3"]
    assert ["does not fit type integer" in error for error in weir.rows(ERRORS)] == [True]
    weir.run("ALTER STREAM s ADD COLUMN note TEXT")
    assert weir.rows("SELECT * FROM s ORDER BY 1") == ["1 NULL", "2 new"]


def test_a_column_that_can_never_be_filled_is_refused(weir, topic):
    topic.produce(topic.avro(record("Flag", lit="boolean"), {"lit": True}))
    with pytest.raises(psycopg.errors.DatatypeMismatch, match='column "lit"'):
        weir.run(
            f"CREATE STREAM s (lit DATE) WITH (kafka_topic = '{topic}', value_format = 'avro')"
        )
    with pytest.raises(psycopg.errors.DatatypeMismatch, match="is Avro"):
        weir.run(f"CREATE STREAM s WITH (kafka_topic = '{topic}', value_format = 'protobuf')")


def test_avro_references(weir, registry, topic):
    registry.add("City", record("City", title="string"))
    registry.add("Address", record("Address", city="City"), references=["City"])
    registry.add(f"{topic}-value", record("Person", home="Address"), references=["Address"])
    topic.produce(topic.latest_avro({"home": {"city": {"title": "Oslo"}}}))
    weir.run(f"CREATE STREAM s WITH (kafka_topic = '{topic}', value_format = 'avro')")
    assert weir.flushed("SELECT ((home).city).title FROM s") == ["Oslo"]


def test_protobuf_with_imports_and_a_later_message(weir, registry, topic):
    registry.add("money.proto", 'syntax = "proto3"; message Money { int64 cents = 1; }', "PROTOBUF")
    text = """syntax = "proto3";
        package shop;
        import "money.proto";
        import "google/protobuf/timestamp.proto";
        message Other { bool unused = 1; }
        message Sale {
            Money total = 1;
            google.protobuf.Timestamp sold = 2;
            repeated string tags = 3;
        }
    """
    registry.add(f"{topic}-value", text, "PROTOBUF", ["money.proto"])
    sale = {"total": {"cents": 1999}, "sold": "2025-03-01T12:00:00Z", "tags": ["a", "b"]}
    topic.produce(topic.latest_protobuf("shop.Sale", sale))
    weir.run(
        f"""CREATE STREAM s WITH (kafka_topic = '{topic}', value_format = 'protobuf',
              value_schema_full_name = 'shop.Sale')""",
        "SET TIME ZONE 'UTC'",
    )
    rows = weir.flushed("SELECT (total).cents, sold::timestamp, tags FROM s")
    assert rows == ["1999 2025-03-01 12:00:00 {a,b}"]


def test_json_schema(weir, topic):
    properties = {"userName": {"type": "string"}, "age": {"type": "integer"}}
    properties["seen"] = {"type": "string", "format": "date-time"}
    schema = {"title": "User", "type": "object", "properties": properties}
    key = topic.json({"title": "Id", "type": "integer"}, 5, "key")
    topic.produce(topic.json(schema, {"userName": "ada", "age": 36}), key)
    weir.run(f"CREATE TABLE t WITH (kafka_topic = '{topic}', format = 'json_sr')")
    assert weir.rows("SELECT rowkey, username, age FROM t") == ["5 ada 36"]
    weir.run("INSERT INTO t (rowkey, username, seen) VALUES (6, 'bo', '2025-03-01 12:00Z')")
    assert topic.records(2)[1] == (6, {"userName": "bo", "seen": "2025-03-01T12:00:00+00:00"})


def test_debezium_avro(weir, topic):
    row = record("Value", id="int", notes="string")
    envelope = record("Envelope", before=["null", row], after=["null", "Value"], op="string")
    for number, op, notes in [
        (10, "c", "a"),
        (10, "d", None),
        (10, None, None),
        (11, "c", "long"),
        (11, "u", "__debezium_unavailable_value"),
    ]:
        change = {"before": None, "after": notes and {"id": number, "notes": notes}, "op": op}
        key = topic.avro(record("Key", id="int"), {"id": number}, "key")
        topic.produce(op and topic.avro(envelope, change), key)
    weir.run(f"CREATE TABLE t WITH (kafka_topic = '{topic}', value_format = 'debezium_avro')")
    assert weir.rows("SELECT * FROM t") == ["11 long"]
    assert weir.rows(ERRORS) == []


def test_print_decodes_what_it_can(weir, topic):
    topic.produce(topic.avro(record("Count", n="int"), {"n": 7}), (9).to_bytes(8))
    [line] = weir.rows(f"PRINT '{topic}' FROM BEGINNING LIMIT 1")
    assert '\\x0000000000000009 {"n":7}' in line.replace(": ", ":")
