"""The 22 TPC-H queries, written in YQL, give the answers that DuckDB gives to the standard ones."""

import duckdb
import pytest
from answers import about
from weir_bench import tpch

# The smallest scale at which every query finds rows.
SCALE = 0.05


@pytest.fixture(scope="module")
def duck(weir, tmp_path_factory):
    duck = duckdb.connect()
    for table, path in tpch.prepare(tmp_path_factory.mktemp("tpch"), SCALE).items():
        weir.run("import", "file", "parquet", "-p", table, "--create", "--primary-key", tpch.KEYS[table], path)
        duck.execute(f"create table {table} as from '{path}'")
    return duck


@pytest.mark.parametrize("number", range(1, 23))
def test_a_query_gives_duckdbs_answer(weir, duck, number):
    theirs = duck.execute(tpch.queries("standard")[number - 1]).fetchall()
    assert theirs and None not in theirs[0]
    assert weir.rows(tpch.queries("yql")[number - 1]) == about(theirs)
