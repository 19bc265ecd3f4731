"""Every type, through parameters, tables, rows and Arrow."""

import datetime as dt
import math
import uuid
from decimal import Decimal

import pyarrow as pa
import pytest
import ydb
from clients import rows

T = ydb.PrimitiveType
KEY = uuid.UUID("00112233-4455-6677-8899-aabbccddeeff")

# A type, a value, and the value as YDB's Arrow layout has it.
STORED = [
    (T.Bool, True, pa.scalar(1, pa.uint8())),
    (T.Int8, -128, pa.scalar(-128, pa.int8())),
    (T.Int16, -32768, pa.scalar(-32768, pa.int16())),
    (T.Int32, -(2**31), pa.scalar(-(2**31), pa.int32())),
    (T.Int64, -(2**63), pa.scalar(-(2**63), pa.int64())),
    (T.Uint8, 255, pa.scalar(255, pa.uint8())),
    (T.Uint16, 65535, pa.scalar(65535, pa.uint16())),
    (T.Uint32, 2**32 - 1, pa.scalar(2**32 - 1, pa.uint32())),
    (T.Uint64, 2**64 - 1, pa.scalar(2**64 - 1, pa.uint64())),
    (T.Float, -1.5, pa.scalar(-1.5, pa.float32())),
    (T.Double, 0.1, pa.scalar(0.1)),
    (T.String, b"\xff\x00" * 100, pa.scalar(b"\xff\x00" * 100)),
    (T.Utf8, "плотина", pa.scalar("плотина")),
    (T.Yson, b"{a=1}", pa.scalar(b"{a=1}")),
    (T.DyNumber, ".125e2", pa.scalar(".125e2")),
    (T.UUID, KEY, pa.scalar(KEY.bytes_le, pa.binary(16))),
    (T.Date, dt.date(2105, 12, 31), pa.scalar(49672, pa.uint16())),
    (T.Date32, dt.date(1969, 12, 31), pa.scalar(-1, pa.int32())),
    (T.Datetime, dt.datetime(1970, 1, 2), pa.scalar(86400, pa.uint32())),
    (T.Datetime64, dt.datetime(1969, 12, 31), pa.scalar(-86400, pa.int64())),
    (T.Timestamp, dt.datetime(1970, 1, 1, 0, 0, 1, 7), pa.scalar(1_000_007, pa.uint64())),
    (T.Timestamp64, dt.datetime(1969, 12, 31, 23, 59, 59), pa.scalar(-1_000_000, pa.int64())),
    (T.Interval, dt.timedelta(seconds=-3), pa.scalar(-3_000_000, pa.int64())),
    (T.Interval64, dt.timedelta(days=60_000), pa.scalar(60_000 * 86_400_000_000, pa.int64())),
    (
        ydb.DecimalType(22, 9),
        Decimal("-1.5"),
        pa.scalar((-1_500_000_000).to_bytes(16, "little", signed=True), pa.binary(16)),
    ),
]

RECORD = ydb.StructType().add_member("z", T.Int32).add_member("a", ydb.OptionalType(T.Utf8))
OTHERS = [
    (ydb.DecimalType(35, 0), Decimal(10**27 - 1)),
    (ydb.DecimalType(5, 2), Decimal("-Inf")),
    (T.Double, math.inf),
    (T.Utf8, ""),
    (ydb.OptionalType(T.Int32), None),
    (ydb.OptionalType(ydb.OptionalType(T.Int32)), 3),
    (ydb.ListType(T.Int32), []),
    (ydb.ListType(ydb.OptionalType(T.Utf8)), ["a", None]),
    (ydb.OptionalType(ydb.ListType(ydb.ListType(T.Bool))), [[True], []]),
    (ydb.TupleType().add_element(T.Int8).add_element(T.String), (1, b"x")),
    (RECORD, {"z": 1, "a": None}),
    (ydb.ListType(RECORD), [{"z": 1, "a": "x"}, {"z": 2, "a": None}]),
    (ydb.DictType(T.Utf8, T.Int32), {"zero": 0, "one": 1}),
    (ydb.DictType(T.Int32, ydb.ListType(T.Utf8)), {1: [], 2: ["b"]}),
]


def arrow_of(result_set):
    schema = pa.ipc.read_schema(pa.py_buffer(result_set.arrow_format_meta.schema))
    return pa.ipc.read_record_batch(pa.py_buffer(result_set.data), schema)


@pytest.mark.parametrize("declares", [False, True])
def test_a_parameter_comes_back(pool, declares):
    for ty, value, *_ in STORED + OTHERS:
        text = f"declare $v as {ty}; " * declares + "select $v as v"
        for _ in range(2):
            assert rows(pool.execute_with_retries(text, {"$v": (value, ty)})) == [(value,)], ty


def test_types_are_taken_from_python_values(pool):
    for value in [5, 0.5, True, "é", b"\x00", [1, 2], {"a": [b"x"]}]:
        assert rows(pool.execute_with_retries("select $v", {"$v": value})) == [(value,)]


def test_tables_hold_every_type(pool, driver, name):
    columns = ", ".join(f"c{at} {ty}" for at, (ty, *_) in enumerate(STORED))
    pool.execute_with_retries(f"create table {name} (id Int32, {columns}, primary key (id))")
    types = ydb.BulkUpsertColumns().add_column("id", T.Int32)
    for at, (ty, *_) in enumerate(STORED):
        types.add_column(f"c{at}", ydb.OptionalType(ty))
    values = [value for _, value, _ in STORED]
    full, empty = ({f"c{at}": value if keeps else None for at, value in enumerate(values)} for keeps in (True, False))
    driver.table_client.bulk_upsert(f"/local/{name}", [{"id": 1, **full}, {"id": 2, **empty}], types)
    text = f"select * without id from {name} order by id"
    assert rows(pool.execute_with_retries(text)) == [tuple(values), (None,) * len(values)]
    (result,) = pool.execute_with_retries(text, result_set_format=ydb.QueryResultSetFormat.ARROW)
    assert [column[0] for column in arrow_of(result).columns] == [held for *_, held in STORED]
    assert all(column.null_count == 1 for column in arrow_of(result).columns)
    described = driver.table_client.describe_table(f"/local/{name}").columns[1:]
    assert [column.type.item for column in described] == [ty for ty, *_ in STORED]


def test_json_is_kept_and_a_document_is_minified(driver):
    settings = ydb.QueryClientSettings().with_native_json_in_result_sets(False)
    with ydb.QuerySessionPool(driver, query_client_settings=settings) as pool:
        given = {"$j": ('{"a": 1}', T.Json), "$d": ('{"a": 1}', T.JsonDocument)}
        assert rows(pool.execute_with_retries("select $j, $d", given)) == [('{"a": 1}', '{"a":1}')]


def test_zoned_times(pool):
    text = 'select TzDatetime("2024-03-01T09:30:00,Europe/Berlin"), $v'
    ((made, given),) = rows(
        pool.execute_with_retries(text, {"$v": ("2024-03-01T09:30:00,Europe/Berlin", T.TzDatetime)})
    )
    assert made == given and "2024-03-01" in str(made) and "09:30:00" in str(made)


def test_literals_without_a_type_of_their_own(pool):
    assert rows(pool.execute_with_retries("select [], {}, Void(), Nothing(Int32?), Just(Nothing(Int32?)) is null")) == [
        ([], {}, None, None, False)
    ]
    assert rows(pool.execute_with_retries("select null")) == [(None,)]


@pytest.mark.parametrize(
    "value",
    [(300, T.Uint8), (70_000, T.Date), ("{", T.Json), ("x", T.DyNumber), (Decimal(1000), ydb.DecimalType(4, 2))],
)
def test_a_value_outside_its_type_is_refused(pool, value):
    with pytest.raises(ydb.BadRequest, match=r"\$v"):
        pool.execute_with_retries("select $v", {"$v": value})


def test_declared_parameters_are_checked(pool):
    with pytest.raises(ydb.BadRequest, match="type mismatch"):
        pool.execute_with_retries("declare $v as Int32; select $v", {"$v": "one"})
    with pytest.raises(ydb.BadRequest, match="Missing value"):
        pool.execute_with_retries("declare $v as Int32; select $v")
    with pytest.raises(ydb.GenericError, match="unknown name"):
        pool.execute_with_retries("select $v")
    assert rows(pool.execute_with_retries("declare $v as Int32?; select $v")) == [(None,)]


@pytest.mark.parametrize("codec", ["NONE", "ZSTD", "LZ4_FRAME"])
def test_arrow_results_may_be_compressed(pool, codec):
    settings = ydb.ArrowFormatSettings(ydb.ArrowCompressionCodec(ydb.ArrowCompressionCodecType[codec]))
    text = 'select n, [n] as l, <|a: n|> as s, {"k": n} as d from as_table(ListMap(ListFromRange(0, 3000), ($n) -> (<|n: $n|>)))'
    (part,) = pool.execute_with_retries(
        text, result_set_format=ydb.QueryResultSetFormat.ARROW, arrow_format_settings=settings
    )
    assert not part.rows and part.format == ydb.QueryResultSetFormat.ARROW
    assert arrow_of(part).to_pylist()[7] == {"n": 7, "l": [7], "s": {"a": 7}, "d": [(b"k", 7)]}
    assert not arrow_of(part).schema.field("n").nullable
