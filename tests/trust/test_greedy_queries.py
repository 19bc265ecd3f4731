"""Queries that make much out of little. They fail alone, or find a way."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

LIMIT_MB = 256
ROWS = 30_000
FEW = "(select k from n where k < 3000)"
SHARED = "ListReplicate(String::LeftPad('', 100000), 100000)"
LONG = "(select String::LeftPad('', 100000) as s)"
FIRST_IS_LONG = "(select k, if(k = 0, String::LeftPad('', 100000)) as s from n where k < 3000)"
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
        "select max(ListLength(l)) from (select agg_list(k) over (order by k / 20000 range unbounded preceding) as l from n)",
        "$all = select agg_list(k) from n; select k, $all from n",
        "select max(len(String::LeftPad(cast(k as String), 1000000))) from n",
        "select ListLength(ListMap(ListFromRange(0, 60000), ($x) -> (String::LeftPad(cast($x as String), 100000))))",
        "select ListLength(ListFold(ListFromRange(0, 30), [1], ($_, $all) -> (ListExtend($all, $all))))",
        "select ListLength(String::SplitToList(String::LeftPad('', 40000000), ' '))",
        "select ListLength(ListUniq(ListFromRange(0l, 60000000)))",
        "select ListLength(ListReplicate((1l, 2l, 3l, 4l, 5l, 6l, 7l, 8l), 3000000))",
        f"select {SHARED}",
        f"select ListLength(ListUniq({SHARED}))",
        f"select count(distinct ListExtend({SHARED}, [cast(k as String)])) from n where k < 3",
        f"select first_value(s) over () from {FIRST_IS_LONG}",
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
        (f"select sum(ListLength(l)) from (select agg_list(k) over (order by k) as l from {FEW})", 3000 * 3001 // 2),
        (f"select sum(len(f)) from (select first_value(s) over (order by k) as f from {FIRST_IS_LONG})", 3000 * 100000),
        (f"select max(len(s || cast(k as String))) from {FEW} as a cross join {LONG} as b", 100004),
        (
            "select sum(ListSum(ListMap(l, ($x) -> ($x / ListMax(l) + l[$x - k] - $x)))) from (select k, if(k != 7, ListFromRange(k, k + k % 2000)) as l from n where k < 3000)",
            3000 - 3,
        ),
        (f"select count(distinct (k % 10, s)) from {FEW} as a cross join {LONG} as b", 10),
        (
            f"select sum(ListLength(l)) from {FEW} as a join (select k, ListFromRange(0, 50000 * (1 - k)) as l from n where k < 2) as b on a.k % 2 = b.k",
            1500 * 50000,
        ),
    ],
)
def test_those_that_fit_are_computed(text, expected, server):
    assert server.rows(text) == [(expected,)]
    assert server.peak_megabytes() < 2 * LIMIT_MB


def test_a_result_that_repeats_a_long_string_is_written_a_little_at_a_time(server):
    command = [
        *server.command,
        "sql",
        "--format",
        "csv",
        "-s",
        "select String::LeftPad('', 100000) from n where k < 6000",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as reader:
        assert sum(1 for _ in reader.stdout) == 6000
    assert server.peak_megabytes() < 2 * LIMIT_MB


def test_queries_that_fit_alone_but_not_together_fail_and_spare_the_modest(serve):
    server = serve("--memory-limit", f"{LIMIT_MB}MB")
    command = [*server.command, "sql", "--format", "csv", "-s", "select String::LeftPad('', 30000000)"]
    readers = []
    # One that is not read to its end keeps its memory.
    while len(readers) < 30 and (not readers or readers[-1].stdout.read(1)):
        readers.append(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE))
    assert b"far past its memory limit" in readers.pop().communicate()[1]
    assert server.rows("select len(String::LeftPad('', 1000))") == [(1000,)]
    assert all(reader.communicate() and reader.returncode == 0 for reader in readers)
    assert server.peak_megabytes() < 3 * LIMIT_MB


def test_large_computations_take_turns(serve):
    server = serve("--memory-limit", f"{LIMIT_MB}MB")
    queries = [f"select ListLength(ListReverse(ListFromRange(0l, 3000000l + {more})))" for more in range(16)]
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(server.rows, queries)) == [[(3_000_000 + more,)] for more in range(16)]
    assert server.peak_megabytes() < 2 * LIMIT_MB


def test_a_parameter_with_too_many_items_is_refused(server, tmp_path):
    (tmp_path / "list.json").write_text("[" + "1," * 5_000_000 + "1]")
    query = "declare $l as List<Int64>; select ListLength($l)"
    complaint = server.error("sql", "--input-file", tmp_path / "list.json", "--input-param-name", "l", "-s", query)
    assert "send it in parts" in complaint


def test_a_sort_spills_long_rows_that_lie_together(server):
    size = "if(k % 1500 = 700, 1000000, 1000 + k * 7919 % 18000)"
    for start in range(0, 8000, 2000):
        rows = f"select k, String::LeftPad('', {size}) as s from n where k between {start} and {start + 1999}"
        server.sql(f"insert into texts {rows}" if start else f"create table texts as {rows}")
    server.sql("create table uses as select k from (select ListFromRange(0, 200000) as k) flatten by k")
    first = "select s from uses as a join texts as b on a.k * 7 % 8000 = b.k order by a.k % 1000 desc, a.k limit 500"
    used = [k * 7 % 8000 for k in sorted(range(200_000), key=lambda k: -(k % 1000))[:500]]
    assert server.rows(f"select sum(len(s)) from ({first})") == [(sum(1000 + k * 7919 % 18000 for k in used),)]
