"""GROUP BY gives DuckDB's answers with few groups, with many, and when they become many part of the way through."""

import duckdb
import pytest

ROWS = 400_000
COLUMNS = {
    "tiny": "(hash(i, 1) % 7)::tinyint - 3",
    "small": "(hash(i, 2) % 3000)::smallint",
    "late": "if(i % 100000 < 20000, i % 50, i)::int",
    "wide": "(hash(i, 3) % 40000)::bigint * -(1::bigint << 40)",
    "each": "i",
    "text": "'a string too long for a view ' || (hash(i, 8) % 9000)",
    "flag": "hash(i, 4) % 3 = 0",
    "ratio": "(hash(i, 5) % 9)::double / 4",
    "word": "repeat('é', (hash(i, 6) % 9)::int) || (hash(i, 7) % 3)",
    "blank": "if(i % 2 = 0, '', chr(0))",
}


@pytest.fixture(scope="module")
def duck(weir, tmp_path_factory):
    duck, path = duckdb.connect(), tmp_path_factory.mktemp("groups") / "t.parquet"
    # Some batches have no NULL.
    columns = (
        f"if(hash(i, '{name}') % 20 = 0 and i % 50000 < 9000, null, {value}) as {name}"
        for name, value in COLUMNS.items()
    )
    duck.execute(f"create table t as select i as id, {', '.join(columns)} from range({ROWS}) as own(i)")
    duck.execute(f"copy t to '{path}'")
    weir.run("import", "file", "parquet", "-p", "t", "--create", "--primary-key", "id", path)
    return duck


@pytest.mark.parametrize("keys", [*COLUMNS, "word, tiny, flag", "blank, ratio", "small, wide"])
def test_groups(keys, weir, duck):
    measures = "count(*) as n, sum(small) as total, max(id) as top, coalesce(count_if(flag), 0) as flagged"
    groups = f"select {keys}, {measures} from t where id % 11 != 0 group by {keys}"
    order = lambda row: [(value is not None, value) for value in row]
    text = f"select * from ({groups}) as g where top % 7 = 0 or n > 1000"
    assert sorted(weir.rows(text), key=order) == sorted(duck.execute(text).fetchall(), key=order)
