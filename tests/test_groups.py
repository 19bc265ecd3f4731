"""Filters and GROUP BY give DuckDB's answers: on coded strings, with few groups, with many, and as they become many."""

from random import Random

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
    "url": "'too many for a dictionary ' || (hash(i, 9) % 70000)",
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


def in_order(row):
    return [(value is not None, value) for value in row]


@pytest.mark.parametrize(
    "keys", [*COLUMNS, "word, tiny, flag", "tiny, text", "url, word", "blank, ratio", "small, wide"]
)
def test_groups(keys, weir, duck):
    measures = "count(*) as n, sum(small) as total, max(id) as top, coalesce(count_if(flag), 0) as flagged"
    groups = f"select {keys}, {measures} from t where id % 11 != 0 group by {keys}"
    text = f"select * from ({groups}) as g where top % 7 = 0 or n > 1000"
    assert sorted(weir.rows(text), key=in_order) == sorted(duck.execute(text).fetchall(), key=in_order)


def test_keys_that_are_computed_from_coded_strings(weir, duck):
    own = weir.rows(
        "select size, more, count(*) from t where blank = '' group by length(word) as size, word || 'x'u as more"
    )
    theirs = duck.execute("select strlen(word), word || 'x', count(*) from t where blank = '' group by all").fetchall()
    assert sorted(own, key=in_order) == sorted(theirs, key=in_order)


def test_distinct_strings_beside_other_aggregates(weir, duck):
    measures = "count(distinct word), count(distinct text), avg(tiny)"
    text = f"select small, {measures} from t where id % 9 = 0 group by small"
    assert sorted(weir.rows(text), key=in_order) == sorted(duck.execute(text).fetchall(), key=in_order)


@pytest.mark.parametrize("kind", ["left", "right", "full"])
def test_arithmetic_on_the_key_of_an_outer_join(kind, weir, duck):
    sides = f"(select id from t where id < 60) as x {kind} join (select id from t where id between 30 and 99) as y"
    for where in ["x.id % 7 = 1", "y.id % 7 = 1", "coalesce(y.id % 7, 1) = 1"]:
        text = f"select count(*) from {sides} on x.id = y.id where {where}"
        assert weir.rows(text) == duck.execute(text).fetchall(), where


def condition(random):
    """In the spelling that YQL and DuckDB share."""
    operator = random.choice(["=", "!=", "<", "<=", ">", ">="])
    word = lambda: f"'{'é' * random.randrange(9)}{random.randrange(3)}'"
    return random.choice(
        [
            f"word {operator} {word()}",
            f"word in ({word()}, {word()})",
            f"word is {random.choice(['', 'not'])} null",
            f"coalesce(word, '0') {operator} '0'",
            f"text like '%{random.randrange(10)}'",
            f"word {operator} blank",
            f"(word = {word()} or small < 1000)",
            f"tiny {operator} {random.randrange(-3, 4)}",
            f"small {operator} {random.randrange(3000)}",
            f"late {operator} {random.randrange(ROWS)}",
            f"wide {operator} {random.randrange(40000) * -(1 << 40)}",
            f"ratio {operator} {random.randrange(9) / 4}",
            "flag",
        ]
    )


def test_filters(weir, duck):
    random = Random(5)
    filters = [" and ".join(condition(random) for _ in range(random.randint(1, 4))) for _ in range(40)]
    measures = "count(*), sum(id), min(word), max(text), count(ratio)"
    for where in filters:
        text = f"select {measures} from t where {where}"
        assert weir.rows(text) == duck.execute(text).fetchall(), where


@pytest.mark.parametrize("keys", ["shared", "tiny, shared", "shared, word"])
def test_long_strings_from_the_dictionaries_of_a_file(keys, weir, duck, tmp_path):
    shared = "'a string that many rows share ' || ((small + id // 60000) % 500) as shared"
    duck.execute(f"copy (select {shared}, * from t) to '{tmp_path}/t.parquet' (row_group_size 50000)")
    text = f"select {keys}, count(*), sum(id) from read_parquet('{tmp_path}/t.parquet') group by {keys}"
    assert sorted(weir.rows(text), key=in_order) == sorted(duck.execute(text).fetchall(), key=in_order)
