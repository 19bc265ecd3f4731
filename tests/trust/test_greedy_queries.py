"""Queries that make much out of little. They fail alone, or find a way."""

import pytest

LIMIT_MB = 256
ROWS = 30_000
FEW = "(select k from n where k < 3000)"
HALVES = "(select half, agg_list((k, k, k, k)) as l from n group by k % 2 as half)"


@pytest.fixture(scope="module")
def server(serve):
    server = serve("--memory-limit", f"{LIMIT_MB}MB")
    server.sql(f"create table n as select k from (select ListFromRange(0, {ROWS}) as k) flatten by k")
    return server


@pytest.mark.parametrize(
    "text",
    [
        "select count(*) from (select ListFromRange(0, 30000) as l) flatten list by l as x where x < ListLength(l)",
        "select count(*) from (select ListFromRange(0, k) as a, ListFromRange(0, k) as b from n where k = 29999) flatten list by (a, b)",
        "select max(ListLength(l)) from (select agg_list(k) over () as l from n)",
        "select max(ListLength(l)) from (select agg_list(k) over (partition by k % 2 order by k) as l from n)",
        "$all = select agg_list(k) from n; select k, $all from n",
        "select max(len(String::LeftPad(cast(k as String), 1000000))) from n",
        "select ListLength(ListMap(ListFromRange(0, 60000), ($x) -> (String::LeftPad(cast($x as String), 100000))))",
        "select max(len(s || cast(k as String))) from n cross join (select String::LeftPad('', 500000) as s) as b",
        "select ListLength(ListFold(ListFromRange(0, 30), [1], ($_, $all) -> (ListExtend($all, $all))))",
        "select ListLength(String::SplitToList(String::LeftPad('', 40000000), ' '))",
        "select ListLength(ListUniq(ListFromRange(0l, 60000000)))",
        "select ListLength(ListReplicate((1l, 2l, 3l, 4l, 5l, 6l, 7l, 8l), 3000000))",
    ],
)
def test_values_that_would_not_fit_are_refused(text, server):
    assert "raise `--memory-limit`" in server.error("sql", "-s", text)
    assert server.rows("select count(*) from n") == [(ROWS,)]
    assert server.peak_megabytes() < 2 * LIMIT_MB


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$d = ToDict(ListMap(ListFromRange(0, 100000), ($x) -> (($x, 2)))); select sum($d[k]) from n", 2 * ROWS),
        (f"select sum(l[a.k] * 0 + 1) from {FEW} as a cross join (select agg_list(k) as l from n) as b", 3000),
        (f"select sum(ListLength(l)) from {FEW} as a join {HALVES} as b on a.k % 2 = b.half", 3000 * ROWS // 2),
        ("$d = ToSet(ListFromRange(5, 100000)); select count_if(DictContains($d, k)) from n", ROWS - 5),
        (
            "select sum(ListLength(l)) from (select ListFromRange(k, k + 100) as l from n where k < 3000) flatten list by l as x",
            3000 * 100 * 100,
        ),
        (
            "select sum(ListLength(l)) from (select agg_list(k) over (order by k rows 1 preceding) as l from n)",
            2 * ROWS - 1,
        ),
        ("select sum(ListLength(l)) from (select agg_list(k) over (partition by k / 10) as l from n)", 10 * ROWS),
    ],
)
def test_those_that_fit_are_computed(text, expected, server):
    assert server.rows(text) == [(expected,)]
    assert server.peak_megabytes() < 2 * LIMIT_MB
