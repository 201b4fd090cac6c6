"""SQLAlchemy's reflection and ORM, and pandas on top of it."""

import asyncio
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import pandas as pd
import pytest
import sqlalchemy as sa
from sqlalchemy import orm
from sqlalchemy.dialects import postgresql
from sqlalchemy.ext.asyncio import create_async_engine


class Base(orm.DeclarativeBase):
    pass


class Item(Base):
    __tablename__ = "items"
    __table_args__ = ({"comment": "For sale"},)

    id = orm.mapped_column(sa.Integer, primary_key=True)
    name = orm.mapped_column(sa.String(20), nullable=False, unique=True)
    price = orm.mapped_column(sa.Numeric(8, 2), index=True, comment="In euros")
    tags = orm.mapped_column(postgresql.ARRAY(sa.Text))
    details = orm.mapped_column(postgresql.JSONB)
    token = orm.mapped_column(sa.Uuid)
    added = orm.mapped_column(sa.DateTime(timezone=True), server_default=sa.func.now())
    version = orm.mapped_column(sa.SmallInteger, nullable=False)

    __mapper_args__ = {"version_id_col": version}


class Sale(Base):
    __tablename__ = "sales"
    __table_args__ = ({"schema": "books"},)

    id = orm.mapped_column(sa.BigInteger, sa.Identity(start=100), primary_key=True)
    item_id = orm.mapped_column(sa.Integer)
    item = orm.relationship(Item, primaryjoin=lambda: orm.foreign(Sale.item_id) == Item.id)


@pytest.fixture(scope="module")
def engine():
    engine = sa.create_engine("postgresql+psycopg://", pool_pre_ping=True)
    with engine.begin() as db:
        db.execute(sa.schema.CreateSchema("books"))
        Base.metadata.create_all(db)
        db.exec_driver_sql("CREATE VIEW cheap AS SELECT name FROM items WHERE price < 10")
        db.exec_driver_sql("CREATE MATERIALIZED VIEW stock AS SELECT count(*) AS n FROM items")
    yield engine
    engine.dispose()


@pytest.fixture
def session(engine):
    with orm.Session(engine) as session:
        session.execute(sa.text("TRUNCATE items, books.sales RESTART IDENTITY"))
        session.commit()
        yield session


def test_connect(engine):
    assert engine.dialect.server_version_info >= (15,)
    assert engine.dialect.default_schema_name == "public"


def test_reflect_names(engine):
    inspector = sa.inspect(engine)
    assert {"books", "public"} <= set(inspector.get_schema_names())
    assert inspector.get_table_names() == ["items"]
    assert inspector.get_table_names("books") == ["sales"]
    assert inspector.get_view_names() == ["cheap"]
    assert inspector.get_materialized_view_names() == ["stock"]
    assert inspector.get_sequence_names() == ["items_id_seq"]
    assert inspector.get_enums() == []
    assert not inspector.has_table("sales")
    assert "FROM items" in inspector.get_view_definition("cheap")


def test_reflect_columns(engine):
    inspector = sa.inspect(engine)

    def columns(table):
        return [
            (c["name"], c["type"].compile(engine.dialect), c["nullable"], c["default"])
            for c in inspector.get_columns(table)
        ]

    assert columns("items") == [
        ("id", "INTEGER", False, "nextval('items_id_seq'::regclass)"),
        ("name", "VARCHAR(20)", False, None),
        ("price", "NUMERIC(8, 2)", True, None),
        ("tags", "TEXT[]", True, None),
        ("details", "JSONB", True, None),
        ("token", "UUID", True, None),
        ("added", "TIMESTAMP WITH TIME ZONE", True, "now()"),
        ("version", "SMALLINT", False, None),
    ]
    assert [column[:2] for column in columns("stock")] == [("n", "BIGINT")]
    identity = inspector.get_columns("sales", "books")[0]["identity"]
    assert (identity["always"], identity["start"], identity["increment"]) == (False, 100, 1)


def test_reflect_table(engine):
    table = sa.Table("items", sa.MetaData(), autoload_with=engine)
    assert (table.comment, table.c.price.comment) == ("For sale", "In euros")
    assert {(type(each), each.name, *each.columns.keys()) for each in table.constraints} == {
        (sa.PrimaryKeyConstraint, "items_pkey", "id"),
        (sa.UniqueConstraint, "items_name_key", "name"),
    }
    indexes = [(index.name, index.unique, *index.columns.keys()) for index in table.indexes]
    assert indexes == [("ix_items_price", False, "price")]


def test_reflect_through_asyncpg(engine):
    async def reflect():
        other, metadata = create_async_engine("postgresql+asyncpg://"), sa.MetaData()
        async with other.connect() as db:
            await db.run_sync(metadata.reflect, views=True)
        await other.dispose()
        return metadata.tables

    tables = asyncio.run(reflect())
    assert sorted(tables) == ["cheap", "items", "stock"]
    assert tables["items"].c.keys() == Item.__table__.c.keys()


def test_round_trip(session):
    fields = {"price": Decimal("1.50"), "tags": ["a", "b,c"], "token": UUID(int=7)}
    items = [Item(name=f"item {n}", details={"size": n}, **fields) for n in range(3)]
    session.add_all([*items, Sale(item=items[1])])
    session.commit()
    assert [item.id for item in items] == [1, 2, 3]
    session.expunge_all()

    sale = session.scalars(sa.select(Sale).options(orm.joinedload(Sale.item))).one()
    assert (sale.id, sale.item.name) == (100, "item 1")
    assert {name: getattr(sale.item, name) for name in fields} == fields
    assert abs(datetime.now(UTC) - sale.item.added).total_seconds() < 600
    large = Item.details["size"].as_integer() > 1
    assert session.scalars(sa.select(Item.id).where(large, Item.tags.contains(["a"]))).all() == [3]

    sale.item.price += 1
    session.delete(sale)
    session.commit()
    totals = sa.select(sa.func.sum(Item.price), sa.func.max(Item.version))
    assert session.execute(totals).one() == (Decimal("5.50"), 2)
    assert session.execute(sa.delete(Item).where(Item.price < 2)).rowcount == 2


def test_stale_version_is_noticed(session):
    item = Item(name="pin")
    session.add(item)
    session.flush()
    session.execute(sa.text("UPDATE items SET version = 9"))
    item.name = "nail"
    with pytest.raises(orm.exc.StaleDataError):
        session.flush()


def test_savepoint_and_upsert(session):
    session.add(Item(name="pin", price=1))
    with pytest.raises(sa.exc.IntegrityError), session.begin_nested():
        session.add(Item(name="pin"))
    insert = postgresql.insert(Item).values(name="pin", price=2, version=1)
    upsert = insert.on_conflict_do_update(
        index_elements=[Item.name], set_={"price": Item.price + insert.excluded.price}
    )
    assert session.execute(upsert.returning(Item.id, Item.price)).all() == [(1, 3)]
    session.commit()
    assert session.scalars(sa.text("SELECT name FROM cheap")).all() == ["pin"]


def test_pandas(engine):
    frame = pd.DataFrame(
        {
            "n": [1, 2, 3],
            "share": [0.5, None, 2.25],
            "label": ["a", "猫", "c"],
            "flag": [True, False, True],
            "at": pd.to_datetime(["2024-01-01", "2024-01-02", "2024-01-03"], utc=True),
        }
    )
    frame.head(1).to_sql("frame", engine, schema="books", index=False)
    frame.to_sql("frame", engine, schema="books", index=False, if_exists="replace", method="multi")
    table = pd.read_sql_table("frame", engine, schema="books").sort_values("n", ignore_index=True)
    pd.testing.assert_frame_equal(table, frame)
    query = "SELECT * FROM books.frame ORDER BY n"
    pd.testing.assert_frame_equal(pd.read_sql(query, engine), frame)
    with engine.connect().execution_options(stream_results=True) as db:
        chunks = pd.read_sql(query, db, chunksize=2)
        assert [list(chunk["n"]) for chunk in chunks] == [[1, 2], [3]]
