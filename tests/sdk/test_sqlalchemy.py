"""`ydb-dbapi` and `ydb-sqlalchemy`."""

import asyncio
import datetime as dt
from decimal import Decimal

import pytest
import sqlalchemy as sa
import ydb_dbapi as dbapi
import ydb_sqlalchemy
from sqlalchemy import orm


def address(server):
    host, port = server.grpc.split("//")[1].split(":")
    return {"host": host, "port": port, "database": "/local"}


@pytest.fixture
def connection(server):
    connection = dbapi.connect(**address(server))
    yield connection
    connection.close()


@pytest.fixture(scope="module")
def engine(server):
    engine = sa.create_engine(f"yql+ydb://{server.grpc.split('//')[1]}/local")
    yield engine
    engine.dispose()


def test_cursors(connection, stock):
    with connection.cursor() as cursor:
        cursor.executemany(f"upsert into {stock} (id, qty) values ($id, 2)", [{"$id": 4}, {"$id": 5}])
        cursor.execute(f"select id, item from {stock} order by id")
        assert [column[:2] for column in cursor.description] == [("id", "Int64"), ("item", "Utf8?")]
        assert (cursor.fetchone(), cursor.fetchmany(1), len(cursor.fetchall())) == ((1, "oar"), [(2, "sail")], 3)
        pytest.raises(dbapi.IntegrityError, cursor.execute, f"insert into {stock} (id) values (1)")
        pytest.raises(dbapi.ProgrammingError, cursor.execute, "select * from nowhere")
    assert connection.check_exists(stock) and not connection.check_exists("nowhere")
    assert stock in connection.get_table_names() and connection.describe(stock).primary_key == ["id"]


def test_isolation_levels(connection, stock):
    for level in dbapi.IsolationLevel:
        connection.set_isolation_level(level)
        connection.begin()
        with connection.cursor() as cursor:
            if "READONLY" in level:
                pytest.raises(dbapi.DatabaseError, cursor.execute, f"delete from {stock}")
            else:
                cursor.execute(f"update {stock} set qty = qty + 1 where id = 3")
        connection.rollback()
    connection.begin()
    with connection.cursor() as cursor:
        cursor.execute(f"select qty from {stock} where id = 3")
        assert cursor.fetchall() == [(1,)]


def test_an_asynchronous_connection_with_a_prefix(server):
    async def main():
        connection = await dbapi.async_connect(**address(server), ydb_table_path_prefix="/local/app")
        async with connection.cursor() as cursor:
            await cursor.execute_scheme("create table notes (id Int32, primary key (id))")
            await cursor.execute("insert into notes (id) values (1) returning id")
            assert cursor.fetchall() == [(1,)]
        assert await connection.get_table_names() == ["notes"]
        await connection.close()

    asyncio.run(main())


def test_core_statements_and_reflection(engine, name):
    values = {
        "text": (sa.Unicode, "é"),
        "flag": (sa.Boolean, True),
        "ratio": (sa.Float, 0.5),
        "cost": (sa.Numeric(22, 9), Decimal("1.25")),
        "day": (sa.Date, dt.date(2031, 1, 2)),
        "at": (sa.DateTime, dt.datetime(2031, 1, 2, 3, 4, 5, 6)),
        "raw": (sa.LargeBinary, b"\xff"),
        "doc": (sa.JSON, {"a": {"b": 7}}),
        "big": (ydb_sqlalchemy.types.UInt64, 2**63),
    }
    columns = [sa.Column(column, ty) for column, (ty, _) in values.items()]
    options = {"ydb_auto_partitioning_by_load": True, "ydb_auto_partitioning_min_partitions_count": 2}
    table = sa.Table(name, sa.MetaData(), sa.Column("id", sa.Integer, primary_key=True), *columns, **options)
    sa.Index("by_text", table.c.text, ydb_cover=["flag"])
    table.metadata.create_all(engine)
    row = {column: value for column, (_, value) in values.items()}
    with engine.begin() as connection:
        connection.execute(table.insert(), [{"id": id, **row} for id in range(4)])
        connection.execute(ydb_sqlalchemy.upsert(table).values(id=3, text="Other"))
        connection.execute(table.update().where(table.c.id == 2).values(ratio=table.c.ratio * 4))
        connection.execute(table.delete().where(table.c.id.in_([0, 9])))
        assert connection.execute(table.select().where(table.c.id == 1)).one()._asdict() == {"id": 1, **row}
        other, ids = table.alias(), sa.select(table.c.id).order_by(table.c.id)
        for statement, wanted in [
            (ids.limit(1).offset(1), [2]),
            (ids.where(table.c.text.like("Ot%")), [3]),
            (ids.where(table.c.text.ilike("ot%") | table.c.ratio.between(1.0, 3.0)), [2, 3]),
            (ids.where(table.c.text.contains("the") & table.c.text.regexp_match("^O.*")), [3]),
            (ids.where(table.c.doc["a"]["b"].as_integer() == 7), [1, 2, 3]),
            (ids.where(table.c.doc["a", "b"].as_integer() == 7), [1, 2, 3]),
            (ids.with_hint(table, "VIEW by_text").where(table.c.text == "é"), [1, 2]),
            (ids.join(other, other.c.id == table.c.id).where(other.c.ratio > 1.0), [2]),
            (sa.select(sa.func.count()).select_from(table).group_by(table.c.text).having(sa.func.count() > 1), [2]),
            (sa.select(sa.func.concat(table.c.text, "!")).where(table.c.id == 3), ["Other!"]),
            (sa.select(sa.case((table.c.id > 2, "high"), else_="low")).where(table.c.id == 3), ["high"]),
            (sa.select(sa.cast(table.c.id, sa.Unicode)).where(table.c.id == 3), ["3"]),
        ]:
            assert connection.scalars(statement).all() == wanted, str(statement)
    inspector = sa.inspect(engine)
    assert [column["name"] for column in inspector.get_columns(name)] == ["id", *values]
    assert inspector.get_pk_constraint(name)["constrained_columns"] == ["id"]
    assert [index["name"] for index in inspector.get_indexes(name)] == ["by_text"]
    table.metadata.drop_all(engine)
    assert not sa.inspect(engine).has_table(name)


def test_views_are_reflected(engine, pool, stock):
    pool.execute_with_retries(f"create view in_stock as select id, item from {stock} where qty > 0")
    inspector = sa.inspect(engine)
    assert inspector.get_view_names() == ["in_stock"]
    assert [column["name"] for column in inspector.get_columns("in_stock")] == ["id", "item"]
    assert "qty > 0" in inspector.get_view_definition("in_stock")


def test_the_orm(engine):
    class Base(orm.DeclarativeBase):
        pass

    class Boat(Base):
        __tablename__ = "boats"
        id = orm.mapped_column(sa.Integer, primary_key=True)
        name = orm.mapped_column(sa.Unicode, nullable=False)

    Base.metadata.create_all(engine)
    with orm.Session(engine.execution_options(isolation_level="SERIALIZABLE")) as session:
        session.add_all([Boat(id=1, name="Tern"), Boat(id=2, name="Skua")])
        session.commit()
        session.get(Boat, 1).name = "Lost"
        session.flush()
        session.rollback()
        session.delete(session.get(Boat, 2))
        session.commit()
        assert [boat.name for boat in session.scalars(sa.select(Boat))] == ["Tern"]
