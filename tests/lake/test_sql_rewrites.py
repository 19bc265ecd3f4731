"""SQL that DataFusion would answer wrongly gives DuckDB's rows, or is refused by name."""

import pytest
from lake_clients import duck, plain

TABLES = {
    "t": "(1, 1, 'a'), (1, 1, 'a'), (2, NULL, ''), (3, 2, NULL), (NULL, 2, 'b'), (0, 3, 'ab'), (2, 0, 'b'), (-1, 5, 'A')",
    "u": "(1, 2, 'a'), (2, 2, 'b'), (2, NULL, 'b'), (NULL, 1, ''), (4, 0, NULL), (3, 3, 'c')",
    "v": "(1, 3, 'a'), (2, 1, 'b'), (3, 1, ''), (5, 2, 'c')",
}
ODD = """
(1, 9007199254740993, '-0.0'::DOUBLE, [1, NULL, 1], TIMESTAMP '2024-01-31 10:20:30.75', ''),
(2, -2, -2.5, [2], TIMESTAMP '2024-01-31 23:00:00', 'a,b'),
(3, NULL, 'nan', NULL, NULL, NULL),
(4, 255, 1e20, [], TIMESTAMP '1969-12-31 23:59:59.9995', 'é'),
(5, 0, 1, [NULL], TIMESTAMP '2024-01-31', ','),
(6, 7, 3, [1, 2], TIMESTAMP '2000-01-01', 'b')
"""

JOINS = """
SELECT v.s FROM u RIGHT JOIN (SELECT b, s FROM v ORDER BY s) v ON u.b = v.b WHERE coalesce(u.s, 'b') NOT LIKE '%b' ORDER BY 1
SELECT t.a, u.a FROM t RIGHT JOIN u ON nullif(t.a, t.a) = u.a WHERE u.a IS NOT NULL AND 3 IS NOT DISTINCT FROM t.a
SELECT u.b, min(t.b) FILTER (WHERE u.a >= t.a) FROM u, t GROUP BY u.b, u.s ORDER BY 1, 2
SELECT count(*) FROM v JOIN u ON v.b = (u.a IN (NULL))::INT
SELECT * FROM v LEFT JOIN u USING (a) ORDER BY 1, 4
SELECT *, 1 FROM v JOIN (SELECT b, a AS c FROM u) USING (B) LEFT JOIN t ON t.a = c ORDER BY 1, 4, 6
SELECT * FROM u NATURAL LEFT JOIN (SELECT a, 1 AS one FROM v) v ORDER BY 1, 2
SELECT s, count(*) FROM (SELECT * FROM v ORDER BY b DESC, a OFFSET 2) GROUP BY s ORDER BY s
""".strip().splitlines()

SUBQUERIES = """
SELECT (SELECT 1 FROM v WHERE a > 9) IS NULL, coalesce((SELECT count(*) FROM v HAVING count(*) = 0), 7)
SELECT a, (SELECT max(a) FROM v WHERE v.b = u.a HAVING count(*) < 2) FROM u ORDER BY 1
SELECT a, (SELECT 5 FROM v WHERE v.b = u.a HAVING count(*) < 2) FROM u ORDER BY 1
SELECT a, (SELECT count(*) IS NULL FROM v WHERE v.b = u.a) FROM u ORDER BY 1
SELECT a, (SELECT count(*) FROM v WHERE v.b = u.a GROUP BY v.b) IS NULL FROM u ORDER BY 1
SELECT id, (SELECT count(*) FROM odd e WHERE e.ts::DATE = odd.ts::DATE) FROM odd ORDER BY 1
SELECT a FROM u WHERE EXISTS (SELECT 1 FROM t, v WHERE t.a = u.a AND v.a = u.b AND t.b = v.b)
SELECT a FROM u WHERE a IN (SELECT t.a FROM t, v WHERE v.a = u.b AND t.b = v.b)
SELECT a FROM u WHERE EXISTS (SELECT 1 FROM t WHERE t.a = u.a LIMIT 1) ORDER BY 1
SELECT a FROM t WHERE 1 NOT IN (SELECT DISTINCT 1 FROM u WHERE u.a IS NOT DISTINCT FROM t.b) ORDER BY 1
SELECT a FROM u WHERE a >= ALL (SELECT a FROM u WHERE a IS NOT NULL)
SELECT a FROM u WHERE a > ANY (SELECT a FROM u WHERE b = 2) ORDER BY 1
SELECT a FROM u x WHERE a > ANY (SELECT b FROM t WHERE t.s = x.s) ORDER BY 1
SELECT u.a, l.b FROM u, LATERAL (SELECT b FROM t WHERE t.a = u.a) l ORDER BY 2 DESC, 1
SELECT u.a, rank() OVER (ORDER BY l.b) FROM u, LATERAL (SELECT b FROM t WHERE t.a = u.a) l ORDER BY 1, 2
SELECT u.a, l.* FROM u, LATERAL (SELECT count(*) AS n, 1 AS one FROM t WHERE t.a = u.a) l ORDER BY 1
""".strip().splitlines()

WINDOWS = """
SELECT sum(b) OVER (w ORDER BY a), sum(a) OVER x FROM v WINDOW w AS (PARTITION BY b), x AS (w ORDER BY a DESC) ORDER BY a
SELECT a FROM v WINDOW w AS (PARTITION BY b) QUALIFY row_number() OVER (W ORDER BY a) = 1 ORDER BY a
SELECT regr_sxy(f, id) OVER w, regr_avgy(f, id) OVER w FROM odd WINDOW w AS (ORDER BY id ROWS 1 PRECEDING) ORDER BY id DESC LIMIT 1
SELECT sum(n * total) FROM (SELECT n, sum(n) OVER (PARTITION BY least(n // 7, 2000)) AS total FROM range(40000) r(n))
""".strip().splitlines()

VALUES = [
    "nullif(f, 0), nullif(k, f), 0 IN (f, 7), CASE 0.0 WHEN f THEN 1 END",
    "-f > 9, f % 0 > 9, pow(f, 0.5) > 9, log(f + 1, f + 1) > 9",
    "trunc(k, 0), trunc(k, -1), to_hex(k), 1_000 + id, 18446744073709551616 - id",
    "coalesce(round(k::DECIMAL(30, 10), -1), 1.25::DECIMAL(4, 2))::TEXT",
    "list_sort(list_distinct(l)), list_intersect(l, [1, NULL]), l || [9], list_contains([1, NULL], id)",
    "list_has_any(l, [2, NULL]), list_has_all(l, [1, NULL]), l @> []::INT[], l <@ [1, 2]",
    "2 = ANY (l), 1 > ANY (l), 2 <> ALL (l)",
    "string_split(s, ','), string_split(s, ''), string_split(s, NULL)",
    r"regexp_replace(s, '(b)', 'US$1 $\1'), regexp_replace(s, '.', '$x', 'g')",
    "concat(ts, '!'), concat_ws('-', s, ts), strftime(ts, '%%f %c %x %g %n')",
    "ts::TIMESTAMPTZ AT TIME ZONE 'America/New_York'",
    "count_if(k > 0) OVER (PARTITION BY id), string_agg(ts) OVER (PARTITION BY id)",
]


@pytest.fixture(scope="module")
def oracle():
    oracle = duck()
    oracle.execute("SET TimeZone = 'UTC'")
    return oracle


@pytest.fixture(scope="module")
def tables(allowed, oracle):
    """A WITH clause that names a file for each."""
    rows = {name: f"(VALUES {own}) own(a, b, s)" for name, own in TABLES.items()}
    rows["odd"] = f"(VALUES {ODD}) own(id, k, f, l, ts, s)"
    for name, own in rows.items():
        oracle.execute(f"COPY (FROM {own}) TO '{allowed}/{name}.parquet'")
    return "WITH " + ", ".join(f"{name} AS (FROM '{allowed}/{name}.parquet')" for name in rows)


@pytest.mark.parametrize(
    "query", [*JOINS, *SUBQUERIES, *WINDOWS, *(f"SELECT {values} FROM odd ORDER BY id" for values in VALUES)]
)
def test_duckdb_agrees(query, socket, oracle, tables):
    assert plain(socket.rows(f"{tables} {query}")) == plain(oracle.execute(f"{tables} {query}").fetchall())


@pytest.mark.parametrize(
    ("subquery", "complaint"),
    [
        ("SELECT count(*) FROM (SELECT count(*) FROM v WHERE v.b = u.a)", "without GROUP BY"),
        ("SELECT count(*) AS n FROM v WHERE v.b = u.a HAVING n > 1", "without GROUP BY"),
        (
            "SELECT count(*) FROM v LEFT JOIN (SELECT * FROM t WHERE t.b = u.a) t ON t.a = v.a",
            "JOIN's condition or side",
        ),
        ("SELECT count(*) FROM t WHERE t.b = u.a GROUP BY ROLLUP (s)", "grouping sets"),
        ("SELECT s FROM (SELECT * FROM t WHERE t.b = u.a LIMIT 1) GROUP BY s HAVING count(*) > 1", "LIMIT"),
        ("SELECT s FROM (SELECT * FROM t WHERE t.a = u.a) u", "another alias"),
        ("SELECT DISTINCT s FROM t WHERE t.b < u.a", "another condition"),
        (
            "SELECT s FROM (SELECT * FROM t WHERE t.b = u.a) WHERE a IN (SELECT a FROM v ORDER BY a LIMIT 1)",
            "another subquery",
        ),
    ],
)
def test_a_correlation_that_cannot_be_lifted_is_refused(subquery, complaint, socket, tables):
    assert complaint in socket.error(f"{tables} SELECT 1 FROM u, LATERAL ({subquery}) l")


def test_a_star_that_would_show_the_wrong_side_is_refused(socket, tables):
    assert "name the columns" in socket.error(f"{tables} SELECT * FROM v NATURAL LEFT JOIN u")


@pytest.mark.parametrize(
    "query",
    [
        "SELECT a >> b, a::INT >> b::INT FROM (VALUES (8, -1), (8, 64), (-8, 64), (8, 2), (-8, 1), (8, 33), (NULL, 70), (1, NULL)) t(a, b)",
        "SELECT a << b, 1 << 4 FROM (VALUES (1::BIGINT, 62), (0, 64), (3, 2), (NULL, 70), (1, NULL)) t(a, b)",
        "SELECT split_part('aé€', a, b) FROM (VALUES ('', 2), ('', -1), ('', 5), ('', -5), ('é', -1), (NULL, 1)) t(a, b)",
        "SELECT date_part('millisecond', i), extract(microsecond FROM i) FROM (SELECT TIMESTAMP '2024-01-03 03:04:05.678' - TIMESTAMP '2024-01-01' AS i)",
        "SELECT n, s, count(n) FILTER (WHERE s LIKE '%1') OVER (ORDER BY n) FROM (SELECT n, n::VARCHAR s FROM range(30) t(n)) ORDER BY n",
        "SELECT round(a, b), trunc(a, b) FROM (VALUES (1e300, 10), (1.5, 309), (1.26, 1), (NULL, 1)) t(a, b)",
        "SELECT round(a, -309) FROM (VALUES (1.5::DOUBLE)) t(a)",
        "SELECT date_trunc('month', d)::DATE::TEXT, date_trunc('week', d)::DATE::TEXT FROM (VALUES (DATE '9999-12-31'), (DATE '1066-10-14'), (DATE '2024-02-29'), (NULL)) t(d)",
        "SELECT (DATE '2020-01-01' + n)::TEXT, (n + DATE '2020-01-01')::TEXT, (DATE '2020-01-01' - n)::TEXT FROM (VALUES (31), (NULL)) t(n)",
        "SELECT len(generate_series(d, DATE '2024-03-01', INTERVAL 1 DAY)) FROM (VALUES (DATE '2024-02-01'), (NULL)) t(d)",
        "SELECT k, list_contains((SELECT list(j) FROM range(3) r(j)), k), range(1000)[k], (SELECT max('a')) FROM range(2, 4) t(k)",
        "SELECT repeat(s, n), lpad(s, 5, '.'), len(range(n)), len(generate_series(n, 0, -1)) FROM (VALUES ('ab', 3), (NULL, 1), ('', 0)) t(s, n)",
        "SELECT date_part('milliseconds', INTERVAL '-90.5 seconds')",
        "SELECT date_diff('second', a, b), date_diff('hour', a, b) FROM (VALUES (TIMESTAMP '1969-12-31 23:59:59.5', TIMESTAMP '2300-01-01 00:59:59.999999')) t(a, b)",
        "SELECT date_diff('minute', TIME '01:02:59', TIME '02:00:00'), date_diff('hour', DATE '2024-01-01', DATE '2024-01-02')",
    ],
)
def test_functions_at_their_edges(query, socket, oracle):
    assert plain(socket.rows(query)) == plain(oracle.execute(query).fetchall())


@pytest.mark.parametrize("count", [63, 64, -1])
def test_a_shift_that_would_lose_bits_fails(count, socket):
    assert "overflow" in socket.error(f"SELECT 1 << n FROM (VALUES ({count})) t(n)").lower()


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        ("repeat('ab', n)", "--memory-limit"),
        ("rpad('a', n)", "--memory-limit"),
        ("array_repeat([1], n)", "--memory-limit"),
        ("array_resize([1], n, 0)", "--memory-limit"),
        ("range(n)", "--memory-limit"),
        ("generate_series(n, 0, -1)", "--memory-limit"),
        ("array_repeat(repeat('x', 100000), n % 7 + 200000)", "--memory-limit"),
        ("array_resize([[1]], n % 7 + 100000, range(100000))", "--memory-limit"),
        ("generate_series(TIMESTAMP '2000-01-01', TIMESTAMP '2200-01-01', INTERVAL 1 SECOND)", "--memory-limit"),
        ("range(TIMESTAMP '2020-01-01', TIMESTAMP '2021-01-01', INTERVAL '1 month -30 days')", "both signs"),
        ("DATE '2020-01-01' + n", "Int32"),
        ("sum(n) OVER (ROWS BETWEEN 1 PRECEDING AND 18446744073709551615 FOLLOWING)", "UNBOUNDED"),
    ],
)
def test_a_vast_count_is_refused(value, complaint, socket):
    assert complaint in socket.error(f"SELECT {value} FROM (VALUES ({2**57 + 1})) t(n)")


def test_a_vast_number_of_centroids_takes_no_memory(socket):
    assert socket.rows(f"SELECT approx_percentile_cont(k, 0.5, {2**62}) FROM range(3) t(k)") == [(1,)]


@pytest.mark.parametrize(
    "value",
    [
        "list_contains((SELECT list(j) FROM range(1000000) r(j)), k)",
        "(SELECT list(j) FROM range(1000000) r(j))",
        "strpos((SELECT string_agg(j, ',') FROM range(1000000) r(j)), k::TEXT)",
        "range(1000000)[k]",
        "string_agg(k, ',') OVER ()",
    ],
)
def test_a_long_value_is_not_copied_for_more_rows_than_fit(value, socket):
    assert "--memory-limit" in socket.error(f"SELECT {value} FROM range(1000000) t(k)")


def test_a_join_repeats_a_long_list_in_small_batches(socket):
    lists = "(SELECT list(j) l FROM range(1000000) r(j))"
    assert socket.rows(f"SELECT count(*), min(len(l) + k) FROM range(50) t(k), {lists}") == [(50, 1_000_000)]
