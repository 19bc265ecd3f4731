"""Queries that DataFusion's optimiser or aggregates would answer wrongly, and values that must be drawn once."""

import json
import math
import statistics

import duckdb
import pytest

ROWS = "(1, 1, 1e20, 'a'), (2, 1, 1, 'b'), (3, 2, 1, null), (4, null, 1, 'a'), (5, 2, null, 'c'), (6, 3, 0, null)"
JOINED = "t as x {} join (select g, id, 1 as one from t where g = 2) as y on x.id = y.id"
FRAME = "over (order by id rows between 1 preceding and current row)"
AHEAD = "over (order by id rows between current row and 1 following)"
REGROUPED = (
    "select x.g as g, y.id as id from (select distinct g from t) as x join t as y on x.g = y.g group by x.g, y.id"
)
QUERIES = [
    *(f"select x.id, y.g from {JOINED.format(kind)} order by y.g desc, x.id" for kind in ("left", "full")),
    f"select x.id, y.one from {JOINED.format('left')} order by y.one desc, x.id limit 2",
    f"select x.id, row_number() over (partition by y.g order by x.id) from {JOINED.format('left')} order by x.id",
    f"select y.g, count(*) from {JOINED.format('left')} group by y.g order by y.g",
    "select g, id from t where g = 1 union all select g, id from t where g = 2 order by g desc, id limit 2",
    "select count(*) from t having (select max(id) from t) > 100",
    "select n from (select count(*) as n from t) as c where not exists (select * from t)",
    "select g + 1 as next, g as own, count(*) as n from t group by rollup(g + 1, g) order by next, own, n",
    f"select sum(f) {FRAME}, avg(f) {FRAME}, var_pop(f) {FRAME} from t order by id",
    "select sum(f) over (order by id rows between 1 following and 2 following) from t order by id",
    f"select id, sum(near) {AHEAD} from (select id, sum(id) {AHEAD} as near from t) as n order by id limit 1",
    "select x.g + 1 as s, x.id as i from t as x join t as y on x.id = y.g where x.g + 1 = 2 and y.id < 9 order by s, i",
    "select * from (select g, g as b, id from t union all select id as g, id as b, g as id from t) as u order by g, b desc, id",
    "select count(*) from (select distinct g, count(*) over (partition by g) as n from t limit 10) as d",
    "select count(*) from t where g > 0 and g > cast(null as Int32)",
    *(
        f"select count(*) from (select g, {value} as low from t) as c where {test}"
        for value in ("2", "cast(null as Int32)")
        for test in ("g = 2 and low = g", "g >= 2 and low < g", "g >= 1 and g > low")
    ),
    "select g, max(id) as m, count(*) over () as n from t group by g order by m desc limit 2",
    f"select g, count(*) as n from ({REGROUPED}) as r group by g, id order by g, n",
    "select max(c) from (select 5 as c from t union all select 9 as c from t where g = 1 and g = 2) as u",
    "select id, rank() over (order by id, g) from (select id, g from t order by id limit 3 offset 2) as x order by id",
    "select g, bit_xor(distinct g) from t group by g order by g",
    "select s, count(*) from (select s from t order by g desc, id limit null offset 2) as x group by s order by s",
    "select min(y.id) from t as x cross join t as y where x.id + x.g + y.g > y.f",
]


@pytest.fixture(scope="module")
def duck(weir):
    duck, table = duckdb.connect(), "create table t (id Int64, g Int32, f Double, s String, primary key (id))"
    weir.sql(f"{table}; commit; insert into t values {ROWS}")
    duck.execute(f"{table}; insert into t values {ROWS}; set default_null_order = 'nulls_first_on_asc_last_on_desc'")
    return duck


@pytest.mark.parametrize("text", QUERIES)
def test_duckdb_agrees(text, weir, duck):
    expected = [pytest.approx(row) for row in duck.execute(text).fetchall()]
    assert [weir.rows(text) for _ in range(3)] == [expected] * 3


def test_float_aggregates_by_group(weir):
    def by_group(calls, values):
        rows = ", ".join(f"(1, {value}, {number})" for number, value in enumerate(values))
        return weir.rows(f"select {calls} from (values {rows}) as v(k, x, n) group by k")[0]

    assert by_group("min(x), max(x)", ["5.0", "Double('nan')", "3.0"]) == (3, "nan")
    assert by_group("min(x), max(-x), median(x)", ["Double('inf')"] * 2) == ("inf", "-inf", "inf")
    assert by_group("percentile(x, 0.0000009)", [0, 1e9]) == pytest.approx((900,))
    seconds = [1700000001, 1700000002, 1700000003, 1700000030]
    assert math.isclose(by_group("corr(x, n)", seconds)[0], statistics.correlation(seconds, range(4)))


def test_flattened_groups_are_no_longer_unique(weir, duck):
    lists = "select g, agg_list(id) as ids from t group by g"
    assert weir.rows(f"select count(*) from (select distinct g, ids from ({lists}) flatten list by ids)") == [(6,)]


def test_a_name_that_is_used_twice_keeps_its_inner_order(weir, duck):
    last = "$last = select * from (select id, g from t order by id desc limit 5) limit 2"
    assert weir.rows(f"{last}; select id from $last union all select id from $last order by id") == [
        (5,),
        (5,),
        (6,),
        (6,),
    ]


def test_a_window_s_list_is_in_its_order(weir, duck):
    calls = f"sum(id) over (order by id), agg_list(id) over (order by id desc), agg_list(id) {AHEAD}"
    assert weir.rows(f"select {calls} from t order by id limit 1") == [(1, [6, 5, 4, 3, 2, 1], [1, 2])]


def test_nested_values_compare_item_by_item(weir, duck):
    assert weir.rows("select count(*) from t as x join t as y on (x.g, x.s) = (y.g, y.s)") == [(3,)]
    nan = "[Double('nan')]"
    tests = f"[1, null] = [1, null], [null, 1] = [null, 2], {nan} = {nan}, [0.0] = [-0.0], (0.0, 1) in [(-0.0, 1)], [1] < [1, 0]"
    assert weir.rows(f"select {tests}") == [(None, False, False, True, True, True)]


def test_a_random_value_is_drawn_once(weir):
    many = "as_table(ListMap(ListFromRange(0, 10000), ($n) -> (<|n: $n|>)))"
    assert 700 < weir.rows(f"select count(*) from {many} where Random(n) between 0.4 and 0.5")[0][0] < 1300
    parity = "case RandomNumber(n) % 2 when 0 then 1 when 1 then 1 else 0 end"
    filtered = "ListLength(ListFilter(ListFromRange(0ul, Unwrap(RandomNumber(n) % 10)), ($x) -> ($x > 2)))"
    assert weir.rows(f"select min({parity}), max({filtered}) from {many}") == [(1, 6)]
    assert weir.rows("$id = select RandomUuid(1); select $id = $id") == [(True,)]


def test_the_statements_of_a_streamed_line_agree(weir):
    weir.sql("; ".join(f"create table {name} (id Int64, u Uuid, at Timestamp, primary key (id))" for name in "ab"))
    script = """declare $id as Int64; $u = RandomUuid($id); $now = CurrentUtcTimestamp();
        upsert into a (id, u) values ($id, $u); upsert into a (id, at) values ($id, $now);
        upsert into b (id, u) values ($id, $u); update b set at = $now where id = $id"""
    lines = "".join(json.dumps({"id": id}) + "\n" for id in range(20))
    weir.run("sql", "--input-framing", "newline-delimited", "-s", script, stdin=lines.encode())
    assert weir.rows("select * from a order by id") == weir.rows("select * from b order by id")
    assert weir.rows("select count(distinct u) from a") == [(20,)]


@pytest.mark.parametrize("order", ["", "order by id % 2"])
def test_a_named_limit_takes_the_same_rows_at_each_use(order, weir):
    weir.sql("drop table if exists jobs; drop table if exists done; create table done (id Int64, primary key (id))")
    lines = "".join(f"{id}\n" for id in range(200_000)).encode()
    weir.run("import", "file", "csv", "-p", "jobs", "--create", "--columns", "id", "--primary-key", "id", stdin=lines)
    for _ in range(10):
        weir.sql(f"""$some = select id from jobs {order} limit 100; $batch = select * from $some;
            upsert into done select * from $batch; delete from jobs on select * from $batch""")
    assert weir.rows("select count(*) from done") == [(1000,)]
    assert weir.rows("select count(*) from (select id from jobs union select id from done)") == [(200_000,)]


@pytest.mark.parametrize("limit", [1, 5, 20_000_000])
def test_the_first_groups_of_an_order_need_no_memory_for_their_limit_and_have_one_nan(limit, serve):
    server = serve("--memory-limit", "128MiB")
    server.sql("create table t as select * from (values (1, 0.0 / 0.0), (2, 0.0 / 0.0), (3, 1.0)) as v (k, x)")
    many = "(select k, x from t cross join as_table(ListReplicate(<|copy: 1|>, 1000)) as copies)"
    assert server.rows(f"select distinct x from {many} order by x limit {limit}") == [(1,), ("nan",)][:limit]
    text = f"select x, max(k) as most from {many} group by x order by most desc limit {limit}"
    assert server.rows(text) == [(1, 3), ("nan", 2)][:limit]
    assert server.peak_megabytes() < 300


def test_distinct_uuids_are_counted_in_groups(weir):
    ids = (
        "select n % 2 as half, n, RandomUuid(n) as id from as_table(ListMap(ListFromRange(0, 6), ($n) -> (<|n: $n|>)))"
    )
    text = f"select half, count(distinct id), avg(n) from ({ids}) group by half order by half"
    assert weir.rows(text) == [(0, 3, 2), (1, 3, 3)]
