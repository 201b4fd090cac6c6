"""psycopg 3: both wire formats, pipelines, savepoints, cursors, COPY and cancel."""

from concurrent.futures import ThreadPoolExecutor, wait
from datetime import UTC, date, datetime, timedelta

import psycopg
import pytest
from psycopg import errors
from psycopg.pq import TransactionStatus
from psycopg.types import TypeInfo
from psycopg.types.json import Json, Jsonb
from psycopg_pool import ConnectionPool
from samples import ENDLESS, NAMES, VALUES


@pytest.fixture
def db():
    with psycopg.connect(autocommit=True, options="-c TimeZone=UTC") as connection:
        yield connection


@pytest.fixture
def notes(db):
    """An empty table, and a function that gives its ids."""
    db.execute("DROP TABLE IF EXISTS notes")
    db.execute("CREATE TABLE notes (id int PRIMARY KEY, body varchar(10))")
    return lambda connection=db: [
        n for (n,) in connection.execute("SELECT id FROM notes ORDER BY 1")
    ]


def test_startup_parameters():
    options = "-c TimeZone=Asia/Tokyo -c DateStyle=ISO -c extra_float_digits=3"
    with psycopg.connect(application_name="shop", client_encoding="utf8", options=options) as db:
        expected = {
            "application_name": "shop",
            "client_encoding": "UTF8",
            "server_encoding": "UTF8",
            "DateStyle": "ISO, MDY",
            "IntervalStyle": "postgres",
            "TimeZone": "Asia/Tokyo",
            "integer_datetimes": "on",
            "standard_conforming_strings": "on",
        }
        assert {name: db.info.parameter_status(name) for name in expected} == expected
        assert db.info.server_version >= 150000
        db.execute("SET TIME ZONE 'America/Lima'")
        (moment,) = db.execute("SELECT timestamptz '2024-01-01 00:00Z'", binary=True).fetchone()
        assert moment == datetime(2024, 1, 1, tzinfo=UTC)
        assert moment.utcoffset() == timedelta(hours=-5)


@pytest.mark.parametrize("binary", [False, True], ids=["text", "binary"])
@pytest.mark.parametrize(("name", "value", "printed"), VALUES, ids=NAMES)
def test_type(db, name, value, printed, binary):
    sent = {"json": Json, "jsonb": Jsonb}.get(name, lambda same: same)(value)
    mark = "%b" if binary else "%t"
    query = f"SELECT {mark}::{name}, {mark}::{name}[], NULL::{name}, format('%%s', {mark}::{name})"
    cursor = db.execute(query, [sent, [sent, None], sent], binary=binary)
    assert cursor.fetchall() == [(value, [value, None], None, printed)]
    known = db.adapters.types[name]
    assert [column.type_code for column in cursor.description[:2]] == [known.oid, known.array_oid]


def test_strings_take_their_type_from_the_query(db):
    query = "SELECT date '2024-01-01' < %s, 2 = ANY(%s), 1 + %s, date '2024-01-01' + %s"
    row = db.execute(query, ["2024-01-02", "{1,2}", "2", 31]).fetchone()
    assert row == (True, True, 3, date(2024, 2, 1))


def test_result_description(db, notes):
    cursor = db.execute("SELECT body, count(*), sum(id), avg(id), 1, body FROM notes GROUP BY body")
    assert [(column.name, column.type_display) for column in cursor.description] == [
        ("body", "varchar(10)"),
        ("count", "int8"),
        ("sum", "int8"),
        ("avg", "numeric"),
        ("?column?", "int4"),
        ("body", "varchar(10)"),
    ]
    (table,) = db.execute("SELECT 'notes'::regclass::oid").fetchone()
    origins = [(cursor.pgresult.ftable(n), cursor.pgresult.ftablecol(n)) for n in (0, 1)]
    assert origins == [(table, 2), (0, 0)]


def test_type_lookup(db):
    found = TypeInfo.fetch(db, "uuid")
    assert (found.oid, found.array_oid) == (2950, 2951)
    assert TypeInfo.fetch(db, "hstore") is None


def test_prepared_statements_are_evicted(db):
    db.prepared_max = 2
    for n in [1, 2, 3, 4, 1]:
        assert db.execute(f"SELECT %s::int + {n}", [10], prepare=True).fetchone() == (10 + n,)


def test_executemany_returning(db, notes):
    cursor = db.cursor()
    insert = "INSERT INTO notes VALUES (%s, %s) RETURNING id * 2"
    cursor.executemany(insert, [(n, "x") for n in range(10)], returning=True)
    assert [result.fetchone()[0] for result in cursor.results()] == list(range(0, 20, 2))
    assert db.execute("UPDATE notes SET body = 'y' WHERE id < %s", [3]).rowcount == 3
    assert db.execute("DELETE FROM notes WHERE body = %s", ["x"]).statusmessage == "DELETE 7"


def test_pipeline_gives_results_before_sync(db, notes):
    with db.pipeline():
        db.execute("INSERT INTO notes VALUES (%s)", [1])
        assert notes() == [1]
        db.execute("INSERT INTO notes VALUES (%s)", [2])
    assert notes() == [1, 2]


def test_pipeline_fails_as_a_whole_up_to_sync(db, notes):
    def insert(*ids):
        with db.pipeline():
            for n in ids:
                db.execute("INSERT INTO notes VALUES (%s)", [n])

    insert(1)
    with pytest.raises(errors.UniqueViolation):
        insert(2, 1, 3)
    db.execute("INSERT INTO notes VALUES (4)")
    assert notes() == [1, 4]


def test_several_statements_are_atomic(db, notes):
    with pytest.raises(errors.DivisionByZero):
        db.execute("INSERT INTO notes VALUES (1); SELECT 1 / (id - 1) FROM notes")
    assert notes() == []


def test_nested_transactions(db, notes):
    with psycopg.connect(autocommit=True) as other:
        with db.transaction():
            db.execute("INSERT INTO notes VALUES (1)")
            with db.transaction():
                db.execute("INSERT INTO notes VALUES (2)")
                with pytest.raises(errors.UniqueViolation), db.transaction():
                    db.execute("INSERT INTO notes VALUES (3), (1)")
            with db.transaction():
                db.execute("DELETE FROM notes")
                raise psycopg.Rollback
            assert (notes(), notes(other)) == ([1, 2], [])
        assert notes(other) == [1, 2]


def test_transaction_status(db):
    db.execute("BEGIN")
    assert db.info.transaction_status == TransactionStatus.INTRANS
    with pytest.raises(errors.UndefinedTable):
        db.execute("SELECT * FROM absent")
    assert db.info.transaction_status == TransactionStatus.INERROR
    with pytest.raises(errors.InFailedSqlTransaction):
        db.execute("SELECT 1")
    assert db.execute("COMMIT").statusmessage == "ROLLBACK"
    assert db.info.transaction_status == TransactionStatus.IDLE


def test_write_conflict(db, notes):
    db.execute("INSERT INTO notes VALUES (1, 'old')")
    with psycopg.connect() as late:
        late.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        assert notes(late) == [1]
        db.execute("UPDATE notes SET body = 'first'")
        assert late.execute("SELECT body FROM notes").fetchall() == [("old",)]
        with pytest.raises(errors.SerializationFailure):
            late.execute("UPDATE notes SET body = 'second'")


@pytest.mark.parametrize("binary", [False, True], ids=["text", "binary"])
def test_named_cursor(db, binary):
    with db.transaction(), db.cursor("numbers", binary=binary) as cursor:
        cursor.execute("SELECT n FROM generate_series(1, %s::int) n ORDER BY n", [250])
        assert cursor.description[0].name == "n"
        assert cursor.fetchmany(2) == [(1,), (2,)]
        assert db.execute("SELECT 'between'").fetchone() == ("between",)
        assert [n for (n,) in cursor] == list(range(3, 251))


def test_held_cursor_outlives_its_transaction(db, notes):
    db.execute("INSERT INTO notes VALUES (1), (2)")
    with db.cursor("held", withhold=True) as cursor:
        with db.transaction():
            cursor.execute("SELECT id FROM notes ORDER BY id")
        db.execute("DELETE FROM notes")
        assert cursor.fetchall() == [(1,), (2,)]


@pytest.mark.parametrize("form", ["text", "binary"])
def test_copy_of_every_type(db, form):
    names = [name for name in NAMES if name not in ("oid", "name")]
    row = tuple(value for name, value, _ in VALUES if name in names)
    rows = [row, (None,) * len(row)]
    db.execute(f"CREATE TABLE in_{form} ({', '.join(f'a_{name} {name}' for name in names)})")
    cursor = db.cursor()
    with cursor.copy(f"COPY in_{form} FROM STDIN (FORMAT {form})") as copy:
        copy.set_types(names)
        for each in rows:
            copy.write_row(each)
    assert cursor.rowcount == 2
    query = f"SELECT * FROM in_{form} ORDER BY a_int4"
    assert db.execute(query).fetchall() == rows
    with cursor.copy(f"COPY ({query}) TO STDOUT (FORMAT {form})") as copy:
        copy.set_types(names)
        assert list(copy.rows()) == rows


def test_abandoned_copy_writes_nothing(db, notes):
    def abandon():
        with db.cursor().copy("COPY notes FROM STDIN") as copy:
            copy.write_row((1, "x"))
            raise KeyError

    with pytest.raises(KeyError):
        abandon()
    assert notes() == []


def test_cancel(db):
    with ThreadPoolExecutor() as threads:
        query = threads.submit(db.execute, ENDLESS)
        while wait([query], timeout=0.05).not_done:
            db.cancel_safe()
    assert isinstance(query.exception(), errors.QueryCanceled)
    assert db.execute("SELECT 1").fetchone() == (1,)


def test_statement_timeout(db):
    db.execute("SET statement_timeout = '50ms'")
    with pytest.raises(errors.QueryCanceled, match="statement timeout"):
        db.execute(ENDLESS)


def test_errors_and_notices(db, notes):
    with pytest.raises(errors.UndefinedColumn) as caught:
        db.execute("SELECT '猫', nothing FROM notes")
    assert caught.value.diag.statement_position == "13"
    with pytest.raises(errors.UniqueViolation, match='"notes_pkey"') as caught:
        db.execute("INSERT INTO notes VALUES (1), (1)")
    assert caught.value.diag.message_detail == "Key (id)=(1) already exists."
    notices = []
    db.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    db.execute("DROP TABLE IF EXISTS absent")
    assert notices == ['table "absent" does not exist, skipping']


def test_pool_with_discard():
    with ConnectionPool(
        min_size=1,
        kwargs={"autocommit": True, "application_name": "pooled"},
        check=ConnectionPool.check_connection,
        reset=lambda db: db.execute("DISCARD ALL"),
    ) as pool:
        with pool.connection() as first:
            first.execute("SET application_name = 'changed'")
        with pool.connection() as second:
            assert second is first
            assert second.execute("SHOW application_name").fetchone() == ("pooled",)
