"""Sorts, their first rows and extremes give DuckDB's answers, and the last two read little of a table."""

import math
import re
from random import Random

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ROWS = 200_000
COLUMNS = {
    "rising": "i // 3",
    "falling": "-(i + hash(i, 1) % 20000)::bigint",
    "few": "(hash(i, 2) % 5)::tinyint",
    "ratio": "(hash(i, 3) % 100000)::double / 8 - i",
    "text": "'one long start ' || lpad((i // 2)::text, 7, '0')",
    "word": "repeat('é', (hash(i, 4) % 4)::int) || chr(97 + (i // 10000)::int)",
    "flag": "i between 100000 and 100003",
}
# The first rows of most orders are deleted or moved, so that the statistics of their blocks mislead.
CHANGES = f"""
    delete from t where id < 9000 or id between {ROWS - 20000} and {ROWS - 5};
    update t set rising = 777777, few = null, word = '' where id % 40000 = 17;
    update t set falling = 0 where id = 50000"""


@pytest.fixture(scope="module")
def duck(weir, tmp_path_factory):
    duck, path = duckdb.connect(), tmp_path_factory.mktemp("orders") / "t.parquet"
    columns = (f"if(i % 70000 = 30000 + length('{name}'), null, {value}) as {name}" for name, value in COLUMNS.items())
    duck.execute(f"create table t as select i as id, {', '.join(columns)} from range({ROWS}) as own(i)")
    duck.execute(f"copy t to '{path}'; {CHANGES}; set default_null_order = 'nulls_first_on_asc_last_on_desc'")
    weir.run("import", "file", "parquet", "-p", "t", "--create", "--primary-key", "id", path)
    weir.sql(CHANGES)
    added = "alter table t add column late Int32 default 5"
    weir.sql(added), duck.execute(added.replace("Int32", "int"))
    return duck


def condition(random):
    return random.choice(["true", "true", "few = 3", "id % 5000 = 1", "id > 150000", "rising is not null", "id < 0"])


def test_the_first_rows_of_an_order(weir, duck):
    random = Random(1)
    for _ in range(60):
        column = random.choice([*COLUMNS, "id", "late"])
        order, ties = f"{column} {random.choice(['asc', 'desc'])}", random.choice(["", ", id", ", id desc"])
        limit = f"limit {random.choice([1, 3, 10, 100, 9000, 21000])} offset {random.choice([0, 0, 7])}"
        text = f"select {column}{', id as own' * bool(ties)} from t where {condition(random)} order by {order}{ties} {limit}"
        assert weir.rows(text) == duck.execute(text).fetchall(), text


def test_extremes(weir, duck):
    random, calls = Random(2), [f"{end}({column})" for end in ("min", "max") for column in [*COLUMNS, "id", "late"]]
    for _ in range(40):
        chosen = random.sample(calls, random.randint(1, 3)) + ["count(*)"] * random.randrange(2)
        text = f"select {', '.join(chosen)} from t where {condition(random)}".removesuffix(" where true")
        assert weir.rows(text) == duck.execute(text).fetchall(), text


@pytest.mark.parametrize(
    "text",
    [
        "select count(*), min(id), max(rising) from t",
        "select * from t order by id desc limit 10",
        "select id from t where id > 60000 and few = 1 order by id limit 100",
        "select id from t order by ratio desc limit 1",
    ],
)
def test_little_is_read(text, weir, duck):
    plan = weir.run("sql", "--explain-analyze", "-s", text).decode()
    ((count, unit),) = re.findall(r"LeadingRows, metrics=\[output_rows=([\d.]+)( K)?,", plan)
    assert float(count) * (1000 if unit else 1) < ROWS / 2


@pytest.mark.parametrize("order", ["few desc, ratio", "word, text desc", "flag, falling", "text", "few"])
def test_whole_sorts(order, weir, duck):
    text = f"select id, word from t where id % 3 = 0 order by {order}, id"
    assert weir.rows(text) == duck.execute(text).fetchall()
    ranked = f"select id, row_number() over (partition by word order by {order}, id) as place from t"
    text = f"select sum(id * place) from ({ranked}) as ranked"
    assert weir.rows(text) == duck.execute(text).fetchall()


def test_the_first_rows_of_each_group(weir, duck):
    random = Random(3)
    for _ in range(40):
        groups = random.choice(["", "few", "word", "word, flag", "id % 30000", "text"])
        order = f"{random.choice([*COLUMNS, 'id'])} {random.choice(['asc', 'desc'])}"
        call, ties = random.choice(
            [("row_number()", ", id"), ("row_number()", ", id desc"), ("rank()", ""), ("dense_rank()", "")]
        )
        window = f"{'partition by ' * bool(groups)}{groups} order by {order}{ties}"
        ranked = f"select id, few, {call} over ({window}) as place from t where {condition(random)}"
        test = random.choice(["= 1", "= 2", "< 4", "<= 30 and few = 1", "between 2 and 3", "> 9000", "< 3 or few = 1"])
        text = f"select count(*), sum(id), sum(id * place) from ({ranked}) as ranked where place {test}"
        assert weir.rows(f"pragma AnsiRankForNullableKeys; {text}") == duck.execute(text).fetchall(), text


def test_only_the_first_rows_of_each_group_are_sorted(weir, duck):
    first = "select * from (select id, {} from t window w as (partition by word order by id desc)) where place <= 2"
    plan = weir.run("sql", "--explain-analyze", "-s", first.format("row_number() over w as place")).decode()
    assert int(re.search(r"Contenders: places=2, metrics=\[output_rows=(\d+),", plan)[1]) < 1000
    text = first.format("row_number() over w as place, lead(id, 5) over w as later") + " order by id"
    assert weir.rows(text) == duck.execute(text).fetchall()


@pytest.mark.parametrize("rows", [50_000, 150_000, 900_000])
def test_a_sort_in_little_memory(rows, serve):
    """These make one run, several, and more than fit."""
    numbers = f"as_table(ListMap(ListFromRange(0l, {rows}l), ($n) -> (<|n: $n * 7919 % {rows}|>)))"
    server = serve("--memory-limit", "128MiB")
    server.sql(f"create table t as select n, 'a string that is not short ' || cast(n as String) as text from {numbers}")
    lines = [f'{n},"a string that is not short {n}"' for n in reversed(range(rows))]
    assert server.sql("select n, text from t order by n desc", "csv").decode().splitlines() == lines
    assert (
        server.sql(f"select n, text from t order by n desc limit {rows - 9}", "csv").decode().splitlines() == lines[:-9]
    )
    # A heap keeps its rows' buffers alive, and so starts anew several times.
    assert server.sql("select n, text from t order by n desc limit 3000", "csv").decode().splitlines() == lines[:3000]
    ranked = "select text, n, row_number() over (partition by n / 2 order by n desc) as place from t"
    assert server.rows(f"select count(text), sum(n) from ({ranked}) where place = 1") == [(rows // 2, rows**2 // 4)]


@pytest.mark.parametrize("order", ["n", "n / 10000000"])
def test_a_join_that_spills_the_first_rows_of_an_order(order, serve):
    server = serve("--memory-limit", "128MiB")
    server.sql("create table t as select n from as_table(ListMap(ListFromRange(0, 200000), ($n) -> (<|n: $n|>)))")
    first = f"select n from t order by {order} limit 40000"
    sides = f"(select String::LeftPad(cast(n as String), 2000) as text from ({first})) as a cross join (select n from t where n % 100000 = 5) as b"
    assert server.rows(f"select count(*) from {sides} where length(a.text) + b.n > 0") == [(80000,)]


def test_a_nan_comes_last_whatever_its_sign(weir, tmp_path):
    reals = [*map(float, range(70000))]
    reals[5] = math.copysign(math.nan, -1)
    pq.write_table(pa.table({"real": reals}), tmp_path / "reals.parquet")
    weir.run("import", "file", "parquet", "-p", "reals", "--create", tmp_path / "reals.parquet")
    assert weir.rows("select min(real), max(real) from reals") == [(0, "nan")]
    assert weir.rows("select max(real * Double('inf')) from reals where real < 3") == [("nan",)]
