"""Other programs read what Weir exports and dumps."""

import csv
import datetime
import gzip
import json
import math
import random
import uuid
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ROWS = 30_000
WORDS = ["", "NULL", 'say "hi", go', "line\nbreak", "a|b", "../up", "Тверь", "100%", " padded ", "k=v"]


@pytest.fixture(scope="module")
def source(weir, tmp_path_factory):
    """Columns that lead the Parquet encoder to each of its encodings and codecs, with and without NULLs."""
    seeded = random.Random(5)

    def column(value, type, nulls=0.1):
        return pa.array([None if seeded.random() < nulls else value(row) for row in range(ROWS)], type)

    table = pa.table(
        {
            "id": column(lambda row: row, pa.int64(), 0),
            "small": column(lambda _: seeded.randrange(-128, 128), pa.int8()),
            "wide": column(lambda _: seeded.getrandbits(64), pa.uint64()),
            "unsigned": column(lambda _: seeded.getrandbits(32), pa.uint32(), 0),
            "flag": column(lambda row: row % 3 == 0, pa.bool_()),
            "price": column(lambda _: seeded.randrange(500) / 100, pa.float64()),
            "reading": column(lambda _: seeded.gauss(0, 1e9), pa.float64(), 0),
            "cents": column(lambda _: Decimal(seeded.randrange(-9999, 9999)) / 100, pa.decimal128(7, 2)),
            "money": column(lambda _: Decimal(seeded.randrange(-(10**21), 10**21)) / 10**9, pa.decimal128(22, 9)),
            "day": column(lambda row: datetime.date(2024, 1, 1) + datetime.timedelta(row % 400), pa.date32()),
            "seen": column(lambda row: 1_700_000_000_000_000 + row * 999_983, pa.timestamp("us", "UTC")),
            "word": column(lambda _: seeded.choice(WORDS), pa.string()),
            "token": column(lambda _: str(uuid.UUID(int=seeded.getrandbits(128))), pa.string()),
            "prose": column(lambda row: f"{row} " + " ".join(seeded.choices(WORDS, k=9)), pa.string(), 0),
            "nothing": column(lambda _: 0, pa.int32(), 1),
        }
    )
    file = tmp_path_factory.mktemp("source") / "t.parquet"
    pq.write_table(table, file)
    weir.run("import", "file", "parquet", "-p", "t", "--create", "--primary-key", "id", file)
    return table


def differences(source, query):
    """Counts the rows that only one side has."""
    with duckdb.connect() as peer:
        peer.register("source", source)
        peer.execute("create table back as from source limit 0")
        peer.execute(f"insert into back by name {query}")
        both_ways = "(from source except all from back) union all (from back except all from source)"
        return peer.execute(f"select count(*) from ({both_ways})").fetchall()[0][0]


@pytest.mark.parametrize("compression", ["zstd", "snappy", "gzip", "none"])
def test_parquet(weir, source, tmp_path, compression):
    file = tmp_path / "t.parquet"
    weir.run("export", "file", "parquet", "-p", "t", "--ordered", "--compression", compression, "-o", file)
    assert pq.read_table(file).cast(source.schema).equals(source)
    assert differences(source, f"from '{file}'") == 0


def test_statistics_do_not_prune_nan(weir, tmp_path):
    file = tmp_path / "t.parquet"
    query = 'select * from (values (4.5), (Double("nan")), (4.5)) as v(x)'
    weir.run("export", "file", "parquet", "-s", query, "-o", file)
    ((found,),) = duckdb.sql(f"select x from '{file}' where x != 4.5").fetchall()
    assert math.isnan(found)


def test_compressed_text(weir, source, tmp_path):
    weir.run("export", "file", "csv", "-p", "t", "--header", "-o", tmp_path / "t.csv.gz")
    weir.run("export", "file", "json", "-p", "t", "-o", tmp_path / "t.json.gz")
    options = "header = true, all_varchar = true, allow_quoted_nulls = false"
    assert differences(source, f"from read_csv('{tmp_path}/t.csv.gz', {options})") == 0
    with gzip.open(tmp_path / "t.csv.gz", "rt", encoding="utf-8", newline="") as text:
        assert [row["prose"] for row in csv.DictReader(text)] == source["prose"].to_pylist()
    with gzip.open(tmp_path / "t.json.gz") as lines:
        assert [json.loads(line)["wide"] for line in lines] == source["wide"].to_pylist()


def test_hive_directories(weir, source, tmp_path):
    flags = "--partition-by", "word", "--omit-partition-columns", "--max-file-size", "100KB"
    weir.run("export", "file", "parquet", "-p", "t", *flags, "-o", tmp_path)
    assert max(file.stat().st_size for file in tmp_path.rglob("*.parquet")) <= 100_000
    read = pq.read_table(tmp_path, schema=source.schema)
    assert read.sort_by("id").equals(source)


def test_a_dump_is_plain_parquet(weir, source, tmp_path):
    weir.run("tools", "dump", "-p", "t", "-o", tmp_path)
    assert differences(source, f"from '{tmp_path}/data/*/*.parquet'") == 0
    (file,) = tmp_path.glob("data/*/*.parquet")
    # The table is one segment, so these are its own pages.
    assert b"weir:segment:1" in pq.read_metadata(file).metadata
    assert pq.read_table(file).cast(source.schema).equals(source)
    weir.run("tools", "restore", "-p", "restored", "-i", tmp_path)
    weir.run("export", "file", "parquet", "-p", "restored/t", "-o", tmp_path / "again.parquet")
    assert differences(source, f"from '{tmp_path}/again.parquet'") == 0
