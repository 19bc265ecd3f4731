"""The WebSocket's SQL, making much out of little. It fails alone, or finds a way."""

import duckdb
import pytest

LIMIT_MB = 256
ROWS = 3000
N = f"(SELECT k, k::TEXT AS s FROM range({ROWS}) t(k)) n"
LONG = "repeat('x', 1000000)"
JOINED = "(SELECT string_agg(k, ',') AS l FROM range(30000) t(k))"
GATHERED = "(SELECT list(k) AS l FROM range(30000) t(k))"
FIRST_IS_LONG = f"(SELECT k, CASE WHEN k = 0 THEN repeat(s, 100000) END AS l FROM {N})"
EIGHTFOLD = " || ".join("s" * 8)


@pytest.fixture(scope="module")
def server(start_server):
    return start_server("--memory-limit", f"{LIMIT_MB}MB")


@pytest.mark.parametrize(
    "query",
    [
        f"SELECT replace(l, ',', l) FROM {JOINED}",
        f"SELECT regexp_replace(l, ',', l, 'g') FROM {JOINED}",
        f"SELECT lpad(s, 20000000, '€') FROM {N}",
        f"SELECT concat_ws(repeat('x', 30000000), {', '.join('s' * 100)}) FROM (VALUES ('a')) t(s)",
        "SELECT array_to_string(range(100000), repeat('x', 100000))",
        "SELECT array_replace_all(array_repeat([1], 100000), [1], range(100000))",
        "WITH RECURSIVE r(i, s) AS (SELECT 1, 'x' UNION ALL SELECT i + 1, s || s FROM r WHERE i < 40) SELECT max(len(s)) FROM r",
        f"SELECT len(s) FROM {f'(SELECT {EIGHTFOLD} AS s FROM ' * 5}(SELECT {LONG} AS s){')' * 5}",
        f"SELECT list_transform(l, x -> x / list_max(l)) FROM {GATHERED}",
        f"SELECT list_transform([1], y -> list_filter(l, x -> list_contains(l, x + y))) FROM {GATHERED}",
        f"SELECT list_transform(range(1000000), x -> upper(l)) FROM {JOINED}",
        "SELECT list_transform(range(1000000), x -> repeat('x', 4000))",
        "SELECT list_transform(range(1000000), x -> (CASE WHEN x < 0 THEN [1] END)::INT[4000])",
        "SELECT unnest(unnest(l)), unnest(l) FROM (SELECT [range(100000)] AS l)",
        f"SELECT k, {LONG} FROM {N}",
        f"SELECT {LONG} ~ s FROM {N}",
        f"SELECT {LONG} IN (s, s || 'a', s || 'b', s || 'c') FROM {N}",
        f"SELECT {{'a': k, 'b': {LONG}}} FROM {N}",
        f"SELECT coalesce(nullif(s, s), {LONG}) FROM {N}",
        f"SELECT k FROM {N} ORDER BY s || {LONG} LIMIT 1",
        f"SELECT count(*) FROM {N} JOIN (VALUES ('a')) t(x) ON s || {LONG} = x",
        f"SELECT count(*) FROM {N} GROUP BY ROLLUP (k, {LONG})",
        f"SELECT count({LONG}) OVER () FROM {N}",
        f"SELECT max(l) OVER (ORDER BY k % 2) FROM {FIRST_IS_LONG}",
        "SELECT list(k) OVER (ORDER BY k RANGE BETWEEN 100000 PRECEDING AND 100000 FOLLOWING) FROM range(20000) t(k)",
        "SELECT list(k) OVER (ORDER BY k % 2 GROUPS BETWEEN CURRENT ROW AND CURRENT ROW) FROM range(30000) t(k)",
        f"SELECT rank() OVER (ORDER BY k, range(100000)) FROM {N}",
        f"SELECT regexp_like(repeat('x', 900000), s, CASE WHEN k > 0 THEN 'i' ELSE 's' END) FROM {N}",
    ],
)
def test_values_that_would_not_fit_are_refused(query, socket, server):
    assert "raise `--memory-limit`" in socket.error(query)
    assert server.peak_megabytes() < 2 * LIMIT_MB


@pytest.mark.parametrize(
    ("query", "complaint"),
    [
        ("SELECT NULL::INT[2147483647]", "at most 4096 items"),
        ("SELECT NULL::INT[4000][4000]", "at most 4096 items"),
        ("SELECT arrow_cast(NULL, 'FixedSizeBinary(2147483647)')", "Invalid function"),
        (f"SELECT levenshtein(l, reverse(l)) FROM {JOINED}", "too long for levenshtein"),
        ("SELECT sum(k) OVER () FROM range(1000000000) t(k)", "one partition of a window"),
    ],
)
def test_other_limits(query, complaint, socket):
    assert complaint in socket.error(query)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        (f"SELECT sum(len(f)) FROM (SELECT first_value(l) OVER (ORDER BY k) AS f FROM {FIRST_IS_LONG})", ROWS * 100000),
        (
            f"SELECT sum(len(l)) FROM (SELECT lag(s, {ROWS}, repeat('x', 100000)) OVER (ORDER BY k) l FROM {N})",
            ROWS * 100000,
        ),
        (
            f"SELECT sum(len(l) + n.k * 0) FROM {N} JOIN (SELECT k, range(50000 * (1 - k)) AS l FROM range(2) t(k)) b ON n.k % 2 = b.k",
            ROWS // 2 * 50000,
        ),
        (f"SELECT sum(len(f)) FROM (SELECT max(l) OVER () AS f FROM {FIRST_IS_LONG})", ROWS * 100000),
        (
            f"SELECT sum(len(f)) FROM (SELECT first_value(l) OVER (PARTITION BY k < 0) AS f FROM (SELECT k, CASE k WHEN 9 THEN repeat(s, 100000) ELSE 'a' END AS l FROM {N}))",
            ROWS,
        ),
        (
            "SELECT sum(len(l)) FROM (SELECT list(k) OVER (ORDER BY k RANGE 999 PRECEDING) l FROM range(20000) t(k))",
            19500500,
        ),
        (
            f"WITH RECURSIVE r(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM r, {GATHERED} WHERE i < 3 AND len(l) > i) SELECT sum(len(l) + i) FROM r, {GATHERED}",
            90006,
        ),
        ("SELECT list_transform(range(3), x -> [x, [x + 1][1]])", [[0, 1], [1, 2], [2, 3]]),
        (
            f"SELECT sum(list_max(list_transform(l, x -> x / list_max(l)))) FROM (SELECT range(k, k + 400) AS l FROM {N} LIMIT 300)",
            300,
        ),
        (
            f"SELECT list_sum(list_transform(range(0, len(l), 100), i -> len(substr(l, i + 1, 100)))) FROM (SELECT repeat(s, 200000) AS l FROM {N} LIMIT 1)",
            200000,
        ),
        # Each character might have matched.
        (f"SELECT sum(len(replace(repeat('a', 2000) || k % 2, '1', repeat('b', 101)))) FROM {N}", ROWS * (2001 + 50)),
        (f"SELECT sum(list_sum(list_transform(l, x -> x / list_max(l)))) FROM (SELECT [k + 1, 0] AS l FROM {N})", ROWS),
        (
            "SELECT list_transform([1], x -> {'a name that is not very short': x})[1]['a name that is not very short']",
            1,
        ),
        ("SELECT len([1, 2]::INT[2]) + len(repeat('x', 2000000))", 2000002),
    ],
)
def test_those_that_fit_are_computed(query, expected, socket, server):
    assert socket.rows(query) == [(expected,)]
    assert server.peak_megabytes() < 2 * LIMIT_MB


def test_long_rows_are_encoded_only_a_few_ahead(socket, server):
    socket.send(f"SELECT k, l FROM range(100000) t(k), {JOINED}")
    received = 0
    while received < 2000:
        received += len(socket.receive().get("data", []))
    assert server.peak_megabytes() < 2 * LIMIT_MB


def test_a_file_whose_long_lists_are_all_in_one_place(socket, server, directory):
    def lengths(count):
        lists = f"CASE WHEN k BETWEEN 100 AND 1099 THEN range({count}) ELSE [k] END"
        duckdb.sql(f"COPY (SELECT {lists} AS l FROM range(100000) t(k)) TO '{directory}/{count}.parquet'")
        return f"SELECT sum(len(l)) FROM '{directory}/{count}.parquet'"

    assert "raise `--memory-limit`" in socket.error(lengths(12000))
    assert socket.rows(lengths(1000)) == [(1000 * 1000 + 99000,)]


def test_a_file_of_many_lists_is_decoded_a_few_rows_at_a_time(socket, directory):
    rows = "SELECT k, k::TEXT AS s, range(k % 7, 100) AS l FROM range(90001) t(k)"
    duckdb.sql(f"COPY ({rows}) TO '{directory}/lists.parquet'")
    query = f"SELECT sum(k * l[1] + len(l) * len(s)) FROM '{directory}/lists.parquet'"
    assert socket.rows(query) == duckdb.sql(query).fetchall()
