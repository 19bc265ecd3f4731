"""Odd values and names come back as they were, or are refused."""

import uuid

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest


def test_an_interval_is_exact_or_refused(weir, tmp_path):
    weir.sql("create table spans (v Interval)")
    for hours in (596, 597):
        duckdb.execute(f"copy (select interval 2 days + interval {hours} hours as v) to '{tmp_path}/{hours}.parquet'")
    weir.run("import", "file", "parquet", "-p", "spans", tmp_path / "596.parquet")
    assert weir.rows("select DateTime::ToHours(v) from spans") == [(48 + 596,)]
    assert "over 596 hours" in weir.error("sql", "-s", f"select * from parquet_scan('{tmp_path}/597.parquet')")


def test_nanoseconds_are_not_cut_from_an_integer_unasked(weir, tmp_path):
    pq.write_table(pa.table({"t": pa.array([5000, 7001], pa.timestamp("ns"))}), tmp_path / "f")
    weir.sql("create table nanos (t Int64)")
    assert "needs Int64" in weir.error("import", "file", "parquet", "-p", "nanos", tmp_path / "f")
    weir.run("import", "file", "parquet", "-p", "nanos", "--allow-rounding", tmp_path / "f")
    assert weir.rows("select t from nanos") == [(5,), (7,)]


def test_a_nested_uuid_is_text(weir, tmp_path):
    own = uuid.UUID(int=2**100 + 7)
    duckdb.execute(f"copy (select {{'all': ['{own}'::uuid]}} as ids) to '{tmp_path}/f.parquet'")
    weir.run("import", "file", "parquet", "-p", "nested", "--create", tmp_path / "f.parquet")
    assert weir.rows("select ids from nested") == [(f'{{"all":["{own}"]}}',)]


def test_columns_that_differ_in_case_are_never_mixed_up(weir, tmp_path):
    (tmp_path / "A=2").mkdir()
    for name, columns in {"0": "aA", "1": "aA", "2": "Aa", "A=2/3": "aA"}.items():
        pq.write_table(pa.table({own: [ord(own)] for own in columns}), tmp_path / f"{name}.parquet")
    assert weir.rows(f"select a, A_1 from parquet_scan('{tmp_path}/[01].parquet')") == [(97, 65)] * 2
    for files in ("*.parquet", "A=2/"):
        assert "differ only in case" in weir.error("sql", "-s", f"select * from parquet_scan('{tmp_path}/{files}')")


@pytest.mark.parametrize("format", ["json", "parquet"])
@pytest.mark.parametrize("values", [["1e3", "1000", "1.10"], ["1", None, ""]])
def test_a_directorys_text_stays_as_it_is(format, values, weir, tmp_path):
    rows = ", ".join(f"({id}, {'null' if own is None else repr(own) + 'u'})" for id, own in enumerate(values))
    parts = ["--partition-by", "k", "--omit-partition-columns", "-o", tmp_path / "out"]
    weir.run("export", "file", format, "-s", f"select * from (values {rows}) as v (id, k)", *parts)
    load = ["import", "file", format, "-p", "parts", "--create", "--overwrite", tmp_path / "out"]
    weir.run(*load)
    assert weir.rows("select id, k from parts order by id") == list(enumerate(values))
    if None in values:
        assert "in its path, column `k` needs Utf8 and is NOT NULL" in weir.error(*load, "--primary-key", "id,k")


def test_a_name_that_starts_with_a_space_strips_no_value(weir):
    weir.sql("create table spaced (id Int64, ` v` Utf8); insert into spaced values (1, ' a')")
    text = weir.run("export", "file", "csv", "-p", "spaced", "--header")
    weir.run("import", "file", "csv", "-p", "spaced", "--header", "--overwrite", stdin=text)
    assert weir.rows("select * from spaced") == [(1, " a")]
