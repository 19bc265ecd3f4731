"""The WebSocket's SQL gives DuckDB's rows under DuckDB's names, and only reads."""

import datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from lake_clients import Socket, duck, plain, write

# Each is run by both, with `trips` standing for one file.
QUERIES = """
SELECT COUNT(*) FROM trips;
SELECT count_star(), Count(Fare), SUM(Riders), max(tripid) + 1 FROM trips
SELECT TripID, Fare AS Cost, "Zone Name" FROM trips ORDER BY cost DESC, TRIPID
SELECT * EXCLUDE (stops, CAR) FROM trips ORDER BY "zone name", 1
SELECT t.TripID, u.TripID AS other FROM trips T JOIN trips AS u USING (riders) WHERE t.tripid < U.TripID ORDER BY 1, 2
SELECT Car.Make, t.car.SEATS AS seats, Stops[1] AS first, len(stops) AS n FROM trips t ORDER BY tripid
SELECT tripid / 2 AS a, tripid // 2 AS b, -tripid % 3 AS c, riders / 0 AS d, tip / 3 AS e FROM trips ORDER BY tripid
SELECT sum(big) AS total, sum(big) / count(*) / 1e18 AS mean, sum(tripid) // 4 AS part, sum(tripid) * 1.5 AS more FROM trips
SELECT avg(tip) AS a, avg(riders) AS b, median(tripid) AS c, variance(fare) AS d, stddev(fare) AS e FROM trips
SELECT fare::INT AS a, CAST(tip AS BIGINT) AS b, 2.5::INT AS c, TRY_CAST("Zone Name" AS INT) AS d FROM trips ORDER BY tripid
SELECT riders, count(*) AS n, list(tripid ORDER BY tripid) AS ids FROM trips GROUP BY ALL HAVING n > 0 ORDER BY ALL
SELECT riders, sum(fare) FROM trips GROUP BY 1 ORDER BY sum(fare) DESC LIMIT 2 OFFSET 1
SELECT arg_max(tripid, fare) AS a, min_by(tripid, fare) AS b, count_if(fare > 5) AS c, any_value(riders) AS d FROM trips
SELECT string_agg("Zone Name", '|' ORDER BY tripid) AS a, count(DISTINCT riders) FILTER (WHERE fare > 3) AS b FROM trips
SELECT quantile_cont(fare, 0.5) AS a, first(tripid ORDER BY fare) AS b, bool_or(fare > 9) AS c FROM trips
SELECT tripid, sum(big) OVER (ORDER BY tripid) AS s, rank() OVER (ORDER BY riders) AS r FROM trips QUALIFY r < 4 ORDER BY 1
SELECT year(started) AS y, month(started) AS m, dayofweek(started) AS w, isodow(started) AS i, hour(started) AS h FROM trips ORDER BY tripid
SELECT date_trunc('month', started) AS a, started::DATE AS b, strftime(started, '%d/%m %H:%M:%S.%f') AS c FROM trips ORDER BY tripid
SELECT epoch(started) AS a, epoch_ms(started) AS b, epoch_ms(1700000000123) AS c, extract(year FROM started) AS d FROM trips ORDER BY tripid
SELECT date_diff('day', started, TIMESTAMP '2022-01-01') AS a, datediff('month', DATE '2020-12-31', started) AS b FROM trips ORDER BY tripid
SELECT started + INTERVAL 1 DAY AS a, time_bucket(INTERVAL '15 minutes', started) AS b, started::DATE - DATE '2021-01-01' AS c FROM trips ORDER BY tripid
SELECT tripid FROM trips WHERE started BETWEEN '2021-06-30' AND TIMESTAMP '2021-07-02 00:00:00' ORDER BY 1
SELECT strptime('06.05.2024 07:08', '%d.%m.%Y %H:%M') AS a, TIMESTAMP '1500-01-01' AS b, DATE '2024-02-28' + 2 AS c
SELECT lcase("Zone Name") AS a, length("Zone Name") AS b, strlen("Zone Name") AS c, "Zone Name" || tripid AS d FROM trips ORDER BY tripid
SELECT regexp_matches("Zone Name", 'o.t') AS a, regexp_extract("Zone Name", '(\\w)(o)', 1) AS b, contains("Zone Name", 'th') AS c FROM trips ORDER BY tripid
SELECT list_sort([2, NULL, 1]) AS a, list_sort([2, NULL, 3], 'DESC') AS b, trunc(9007199254740993) AS c, trunc(fare) AS d FROM trips ORDER BY tripid
SELECT string_split('a,b', ',') AS a, substr('hello', 2, 3) AS b, concat('a', NULL, 1) AS c, split_part('a-b', '-', 2) AS d
SELECT tripid FROM trips WHERE "Zone Name" LIKE 'No%' OR "Zone Name" ILIKE '%SOUTH' OR list_contains(stops, 9) ORDER BY 1
SELECT if(fare > 5, 'x', 'y') AS a, ifnull(riders, 0) AS b, greatest(riders, 2) AS c, round(fare / 3, 2) AS d, pow(2, -1) AS e FROM trips ORDER BY tripid
SELECT * FROM (SELECT COUNT(*) AS Count FROM trips UNION ALL SELECT max(riders) FROM trips) a ORDER BY count
WITH Trips2 AS (SELECT * FROM trips WHERE fare > (SELECT min(fare) FROM trips)) SELECT count(*) AS n FROM TRIPS2
WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c WHERE n < 4) SELECT sum(n) AS total FROM c
WITH RECURSIVE r(n, s) AS (SELECT 1, 'a' UNION ALL (SELECT n + 1, s FROM r WHERE n < 10 ORDER BY 1 LIMIT 1)) SELECT count(*) AS n FROM r
SELECT CAST(coalesce(max(d), '2020-01-02') AS TEXT) AS day FROM (SELECT CAST(NULL AS DATE) AS d)
SELECT tripid, rank() OVER (ORDER BY (fare - 5) * 0) AS r, count(*) OVER (PARTITION BY (fare - 5) * 0) AS n FROM trips ORDER BY 1
SELECT tripid FROM trips ORDER BY (5 - fare) * 0, tripid
SELECT tripid, fare, sum(fare) OVER (ORDER BY fare RANGE 1 PRECEDING) AS near FROM trips ORDER BY fare DESC LIMIT 3
SELECT min((fare - 7) * 'inf'::DOUBLE) < 0 AS a, isnan(max((fare - 7) * 'inf'::DOUBLE)) AS b FROM trips
SELECT unnest(stops) AS stop FROM trips ORDER BY 1
SELECT DISTINCT riders FROM trips WHERE tripid IN (SELECT range FROM range(4)) ORDER BY riders DESC
SELECT substr('hello', -2) AS a, substring('hello', 1 - 4, 2) AS b, 'a\\b' LIKE 'a\\b' AS c, 'a%' LIKE 'a\\%' AS d
SELECT started::VARCHAR AS a, 'at ' || started AS b, started::DATE + INTERVAL 90 MINUTE AS c FROM trips ORDER BY tripid
SELECT {'A': 1, 'b': [2]} AS s, typeof(fare) AS a, typeof(stops) AS b, 1 AS same, 2 AS other FROM trips LIMIT 1
SELECT tripid FROM trips WHERE code = 3 OR code > '10' ORDER BY 1
SELECT tripid FROM trips WHERE fare - fare < 0 OR -(fare - fare) < 0
SELECT tip > 0.5 AS a, -riders AS b, count(*) AS n FROM trips GROUP BY ROLLUP (tip > 0.5, -riders) ORDER BY 1, 2, 3
SELECT tripid FROM trips WHERE tripid NOT IN (SELECT riders FROM trips) OR tripid = 2 ORDER BY 1
SELECT tripid FROM trips WHERE riders NOT IN (SELECT tripid FROM trips WHERE tripid > 1) OR tripid = 2 ORDER BY 1
SELECT tripid FROM trips WHERE NOT (riders IN (SELECT tripid FROM trips WHERE tripid > 9) AND fare > 0) ORDER BY 1
SELECT tripid FROM trips WHERE (tripid IN (SELECT riders FROM trips)) IS NULL ORDER BY 1
SELECT sum(CASE WHEN fare < 3 THEN 0 ELSE fare END) AS a, sum(if(tip > 1, 0, tip)) AS b, max(if(fare < 3, 0, fare)) * 2 AS c FROM trips
SELECT if(fare < 3, 0, fare) * 2 AS a, -(CASE WHEN fare < 3 THEN 0 ELSE fare END) AS b, if(fare < 3, 0, fare)::INT AS c FROM trips ORDER BY tripid
SELECT x + 1 AS a, trunc(x) AS b, typeof(x) AS c FROM (SELECT CASE WHEN fare < 3 THEN 0 ELSE fare END AS x FROM trips) ORDER BY x
SELECT if(riders = 1, 0, fare) AS x, count(*) AS n FROM trips GROUP BY if(riders = 1, 0, fare) HAVING x * 2 <> 7 ORDER BY -x
SELECT x + 1 AS a, -x AS b FROM (SELECT 1 AS x UNION ALL SELECT fare FROM trips) ORDER BY x
WITH u AS (SELECT riders AS x FROM trips UNION SELECT tip FROM trips) SELECT sum(x) AS a, sum(x * 3) AS b FROM u
SELECT 1.5::FLOAT AS x UNION ALL SELECT fare FROM trips ORDER BY x
SELECT (SELECT 1 WHERE false UNION ALL SELECT min(fare) FROM trips) * 3 AS a
SELECT tripid FROM trips WHERE tripid IN (SELECT 1 UNION SELECT fare * 2 FROM trips) ORDER BY 1
SELECT tripid, rank() OVER (PARTITION BY riders ORDER BY fare DESC) AS r FROM trips QUALIFY r = 1 ORDER BY 1
SELECT tripid FROM trips WHERE started - TIMESTAMP '2021-06-27' > INTERVAL 2 DAY AND INTERVAL 1 DAY = INTERVAL 24 HOUR ORDER BY 1
SELECT extract(hour FROM d) AS a, date_part('minute', d) AS b, date_part('day', d) AS c, epoch(d) AS e FROM (SELECT started - TIMESTAMP '2021-01-01 00:10:00' AS d FROM trips) ORDER BY d
SELECT tripid FROM (SELECT tripid FROM trips ORDER BY tripid DESC) LIMIT 2
WITH c AS (SELECT tripid, fare FROM trips ORDER BY fare DESC) SELECT tripid FROM c WHERE tripid > 1
SELECT time_bucket(INTERVAL 1 MONTH, started) AS a, time_bucket(INTERVAL 7 DAY, started::DATE) AS b FROM trips ORDER BY tripid
SELECT tripid FROM trips t WHERE tripid NOT IN (SELECT riders FROM trips u WHERE u.tripid < t.tripid) ORDER BY 1
SELECT tripid FROM trips WHERE 9 NOT IN (SELECT riders FROM trips)
SELECT regexp_extract('example.com', '(www\\.)?(\\w+)', 2) AS a, regexp_extract("Zone Name", '(x)?(o)', 1) AS b, regexp_extract("Zone Name", 'o.') AS c FROM trips ORDER BY tripid
SELECT tripid FROM trips WHERE tip::DECIMAL(9, 1) >= 2.5 OR TRY_CAST(tripid * 100 AS TINYINT) > 0 ORDER BY 1
SELECT max(CASE WHEN tripid = 5 THEN tripid * 2 ELSE '9' END) AS a, count(DISTINCT (fare - 5) * 0) AS b, count(*) AS n FROM trips
SELECT tripid FROM trips WHERE "Zone Name" SIMILAR TO '.o.*' ORDER BY 1
SELECT t.tripid, u.one FROM trips t LEFT JOIN (SELECT tripid, 1 AS one FROM trips WHERE tripid > 3) u ON t.tripid = u.tripid ORDER BY one, 1
SELECT count(*) AS n FROM trips HAVING (SELECT max(tripid) FROM trips) > 100
SELECT sum(if(tripid = 1, 1e20, fare)) OVER (ORDER BY tripid ROWS 1 PRECEDING) AS a FROM trips ORDER BY tripid
SELECT count_if(riders = 1 AND fare > 3) AS a, bool_or(riders = 9) AS b, count(riders = 1) AS c FROM trips
SELECT tripid FROM trips t WHERE EXISTS (SELECT 1 FROM (SELECT * FROM trips u WHERE u.riders = t.tripid ORDER BY fare)) ORDER BY 1
SELECT time_bucket('3 months', started) AS a, time_bucket('1 month'::INTERVAL, started) AS b FROM trips ORDER BY tripid
SELECT count(*) AS n FROM trips t JOIN trips u ON t.riders IS NOT DISTINCT FROM u.riders WHERE t.fare = u.fare
SELECT count(*) AS n FROM trips t JOIN trips u ON t.fare = u.fare JOIN trips v ON v.riders IS NOT DISTINCT FROM u.riders
SELECT count(*) AS n FROM trips t JOIN trips u ON t.tripid < u.tripid JOIN trips v ON t.tripid + u.tripid = v.tripid AND t.riders = v.riders
SELECT tripid FROM trips WHERE riders IS DISTINCT FROM 1 AND fare > 4 OR (fare > 3) IS NOT DISTINCT FROM false OR tripid = 5 ORDER BY 1
SELECT -riders AS riders FROM trips t GROUP BY t.riders ORDER BY 1 LIMIT 1
SELECT DISTINCT riders FROM (SELECT riders, unnest([1, 2]) AS n FROM (SELECT riders FROM trips GROUP BY riders)) ORDER BY 1
SELECT count(DISTINCT a) AS a, count(DISTINCT b) AS b FROM (SELECT NULL::INT AS a, 1 AS b FROM trips)
SELECT * FROM (SELECT tripid, fare FROM trips ORDER BY tripid LIMIT 3 OFFSET 2) ORDER BY tripid
SELECT tripid FROM trips WHERE riders IN (1, 2) AND riders IN (tripid, 9) ORDER BY 1
SELECT tripid FROM trips WHERE NOT (riders IN (1, 2, 5, 6) AND riders IN (3, 4, 7, 8)) ORDER BY 1
SELECT tripid FROM trips WHERE riders NOT IN (1, 2, 5, 6) OR riders NOT IN (3, 4, 7, 8) ORDER BY 1
SELECT regexp_matches(code || '\\x', '1\\\\x') AS a, regexp_matches(code, '.*') AS b FROM trips ORDER BY tripid
SELECT riders IS DISTINCT FROM 1 IS NULL AS a, riders IS NOT DISTINCT FROM 1 IS NOT TRUE AS b, true IS DISTINCT FROM riders = 1 AS c FROM trips ORDER BY tripid
SELECT false = riders IN (2, 3) AS a, true = code LIKE '0%' AS b, false = riders BETWEEN 2 AND 3 AS c, riders = 1 IS NULL AS d FROM trips ORDER BY tripid
SELECT 1 | tripid & 4 AS a, 6 & tripid << 1 AS b, 'n' || tripid + 1 AS c, tripid * 2 - 1 || 'n' AS d, stops @> [1] IS NULL AS e FROM trips ORDER BY tripid
SELECT t::TIMESTAMP(0) AS a, t::TIMESTAMP(2) AS b, CAST(t AS DATETIME(3)) AS c, t::TIMESTAMP(5) AS d, epoch_ms(t) AS e FROM (SELECT unnest(['2020-12-31 23:59:59.9995', '2020-01-01 00:00:01.4994', '1969-12-31 23:59:58.5', '1969-12-31 23:59:58.9995', NULL])::TIMESTAMP AS t) ORDER BY t
SELECT '2020-01-01 00:00:01.5'::TIMESTAMP(0) AS a, TIMESTAMP(0) '2020-01-01 00:00:01.6' AS b, TRY_CAST('x' AS TIMESTAMP(0)) AS c, DATE '2020-01-01'::TIMESTAMP(3) AS d
SELECT tripid FROM trips WHERE (started + INTERVAL '0.49 seconds')::TIMESTAMP(0) > started ORDER BY 1
SELECT tripid FROM trips WHERE started::TIMESTAMP(0) IN (TIMESTAMP '2021-06-28 07:00:00', TIMESTAMP '2021-06-29 14:00:00.014') ORDER BY 1
SELECT tripid FROM trips WHERE started::TIMESTAMP(0) >= TIMESTAMP '2021-06-29 14:00:00.014' ORDER BY 1
DESCRIBE SELECT TripID, fare AS Cost, started, stops, tip FROM trips
DESCRIBE trips
""".strip().splitlines()


@pytest.fixture(scope="module")
def trips(allowed):
    moments = [datetime.datetime(2021, 6, 27) + datetime.timedelta(hours=31 * n, milliseconds=7 * n) for n in range(5)]
    columns = {
        "TripID": [1, 2, 3, 4, 5],
        "riders": pa.array([1, 2, 1, None, 3], "int32"),
        "fare": [2.5, 3.5, 10.25, 7.0, None],
        "tip": [Decimal("0.50"), Decimal("1.50"), None, Decimal("2.49"), Decimal("0.00")],
        "big": [2**63 - 1] * 5,
        "code": ["03", "1", "20", "7", None],
        "Zone Name": ["North", "Sōuth", None, "far south", "12"],
        "started": moments,
        "stops": [[1, 2], [], None, [9], [3]],
        "Car": [{"Make": "a", "seats": 4}, None, {"Make": None, "seats": 2}, {"Make": "b", "seats": 5}, None],
    }
    return write(allowed / "trips.parquet", columns)


def test_queries_give_what_duckdb_gives(socket, trips):
    differences = []
    for query in QUERIES:
        query = query.replace("FROM trips", f"FROM parquet_scan('{trips}')").replace("JOIN trips", f"JOIN '{trips}'")
        query = query.replace("DESCRIBE trips", f"DESCRIBE '{trips}'")
        answer, reply = duck().execute(query), socket.ask(query)
        names, expected = [column[0].lower() for column in answer.description], plain(answer.fetchall())
        found = reply.errors or plain(reply.rows)
        if found != expected or found and [name.lower() for name in reply.objects[0]] != names:
            differences.append(f"{query}\n  {names} {expected}\n  {list(*reply.objects[:1])} {found}")
    assert not differences, "\n".join(differences)


def test_a_literal_means_the_digits_that_were_typed(socket, directory):
    prices = ["12345678.91", "0.10", "99999999999999999.99", "-2.50"]
    columns = {
        "n": [0, 1, 2, -(2**63)],
        "price": pa.array(map(Decimal, prices), pa.decimal128(19, 2)),
        "small": pa.array([Decimal("0.5"), None, None, None], pa.decimal128(2, 1)),
        "narrow": pa.array([0.1, 0.2, -0.0, float("nan")], "float32"),
        "wide": [12345678.91, -0.0, 0.1, float("nan")],
        "unsigned": pa.array([1, 2**63, 3, 4], "uint64"),
        "day": [datetime.date(year, 1, 1) for year in (1, 2020, 2021, 9999)],
    }
    path = write(directory / "f", columns, row_group_size=1)
    for test in [
        *(f"price {sign} {price}" for sign in ("=", "<", ">=") for price in prices),
        "price IN (12345678.91, 0.1, 7)",
        "price BETWEEN 12345678.91 AND 12345678.91",
        "price = wide",
        "coalesce(small, 12345678.91) = price + 0 OR n = 0 AND 12345678.91::DECIMAL(30, 12) = price",
        *(f"narrow {sign} 0.1" for sign in ("=", ">", "<=")),
        "narrow IN (0.1, 0.2)",
        "narrow IN (0, 5, 6, 7, 8)",
        "wide NOT IN (0.0, 5, 6, 7, 8)",
        "wide = 0.10000000000000001",
        "unsigned + 1 > 4 OR unsigned - n = 1",
        "day < TIMESTAMP '2020-01-01 01:00:00'",
        "day > TIMESTAMP '3000-01-01' AND day > now() OR day < DATE '0002-01-01'",
        "CASE narrow WHEN 0.1 THEN true END",
    ]:
        query = f"SELECT n FROM parquet_scan('{path}') WHERE {test} ORDER BY n"
        assert socket.rows(query) == duck().execute(query).fetchall(), test
    assert socket.rows(f"SELECT n FROM '{path}' WHERE price = ?", parameters=[12345678.91]) == [(0,)]
    assert socket.rows(f"SELECT unsigned + 1, unsigned * 2 FROM '{path}' WHERE n = 1") == [(2**63 + 1, 2**64)]
    assert "verflow" in socket.error(f"SELECT -n FROM '{path}'")


def test_a_time_in_seconds_is_compared_with_all_of_a_constant(socket, shell):
    shell.rows("CREATE TABLE ticks AS SELECT Datetime('2020-01-01T00:00:01Z') AS tick")
    known_late = "TIMESTAMP '2020-01-01 00:00:01.5' + (now() - now())"
    for constant in "TIMESTAMP '2020-01-01 00:00:01.5'", "'2020-01-01 00:00:01.5'", known_late:
        for sign, count in {"=": 0, "<>": 1, "<": 1, "<=": 1, ">": 0, ">=": 0}.items():
            assert socket.rows(f"SELECT count(*) FROM ticks WHERE tick {sign} {constant}") == [(count,)], sign
            assert socket.rows(f"SELECT count(*) FROM ticks WHERE NOT {constant} {sign} tick") == [
                (int(sign in ("=", "<", "<=")),)
            ], sign
        assert not socket.rows(f"SELECT 1 FROM ticks WHERE tick BETWEEN {constant} AND '2021-01-01'")
    shell.rows("DROP TABLE ticks")


def test_results_keep_the_case_that_was_typed(socket, trips):
    (row,) = socket.ask(f"SELECT tripid, FARE, Riders AS rowCount, car.MAKE, fare FROM '{trips}' LIMIT 1").objects
    assert list(row) == ["tripid", "FARE", "rowCount", "MAKE", "fare_1"]
    (row,) = socket.ask(f"SELECT * FROM '{trips}' WHERE tripid = 1").objects
    assert (next(iter(row)), row["Car"]) == ("TripID", {"Make": "a", "seats": 4})


def test_integers_never_wrap(socket, trips):
    assert "verflow" in socket.error(f"SELECT big + 1 FROM '{trips}'")
    assert "zero" in socket.error(f"SELECT big // (tripid - 1) FROM '{trips}'")
    assert "verflow" in socket.error(f"SELECT big * tripid FROM '{trips}'")


def test_parameters_are_values_and_never_text(socket, trips):
    hostile = "x' OR 1=1 --s3://KEY"
    assert socket.rows("SELECT ?, ? + 1 AS n, ? AS nothing", parameters=[hostile, -2, None], keys=["k"]) == [
        (hostile, -1, None)
    ]
    query = "SELECT tripid FROM parquet_scan($file) WHERE list_contains($ids, tripid) AND started > $since LIMIT $n"
    assert socket.rows(query, parameters={"file": trips, "ids": [1, 4, 5], "since": "2021-06-28", "n": 1}) == [(4,)]
    assert "no value is given for the parameter $2" in socket.error("SELECT $1, $2", parameters=[1])
    assert "no such parameter" in socket.error("SELECT 1", parameters=[1])


def test_joins_and_distinct_strings_fit_in_little_memory(start_server, directory):
    socket, rows = Socket(start_server("--memory-limit", "64MB")), range(300_000)
    words = [f"{n % 7} is long enough to take much room " * 4 if n % 5 else None for n in rows]
    path = write(directory / "f", {"id": list(rows), "word": words}, row_group_size=10_000)
    for query in [
        "SELECT max(x.word), count(y.word) FROM f x JOIN f y USING (id)",
        "SELECT sum(a), sum(b) FROM (SELECT count(word) a, count(DISTINCT word) b FROM f WHERE id < 40000 GROUP BY id // 9)",
    ]:
        query = f"WITH f AS (FROM parquet_scan('{path}')) {query}"
        assert socket.rows(query) == duck().execute(query).fetchall()


def test_a_repeated_value_fails_only_a_query_that_reaches_it(socket, shell, directory):
    kinds, values = ["number", *["word"] * 5] * 1000, ["12", *["twelve"] * 5] * 1000
    path = write(directory / "f", {"kind": kinds, "value": values})
    shell.run("import", "file", "parquet", "-p", "mixed", "--create", path)
    assert socket.rows("SELECT count(*) FROM mixed WHERE kind = 'number' AND value::INT > 5") == [(1000,)]
    assert socket.rows("SELECT value::INT, count(*) FROM mixed WHERE kind = 'number' GROUP BY 1") == [(12, 1000)]
    assert "twelve" in socket.error("SELECT count(*) FROM mixed WHERE kind = 'word' AND value::INT > 5")
    shell.rows("DROP TABLE mixed")


def test_it_reads_weirs_own_tables_and_views(socket, shell, trips):
    shell.rows("""
        CREATE TABLE `shop/Drivers` (Id Int64, Name Utf8, badge Uuid, score Double, PRIMARY KEY (Id));
        UPSERT INTO `shop/Drivers` (Id, Name, badge, score) VALUES
            (1, 'Ann', Uuid('00112233-4455-6677-8899-aabbccddeeff'), 1), (2, 'Bo', NULL, Double('nan'));
        CREATE VIEW halves AS SELECT Id / 2 AS half FROM `shop/Drivers`""")
    joined = f"SELECT name, fare FROM shop.drivers JOIN '{trips}' ON id = tripid WHERE badge LIKE '0011%'"
    assert socket.rows(joined) == [("Ann", 2.5)]
    assert list(socket.ask('SELECT * FROM "shop/Drivers" WHERE score > 5').objects[0].items())[:2] == [
        ("Id", 2),
        ("Name", "Bo"),
    ]
    by_badge = "SELECT id FROM shop.drivers WHERE badge = '00112233-4455-6677-8899-aabbccddeeff' AND id < 5"
    assert socket.rows(by_badge) == [(1,)]
    as_bytes = "SELECT CAST(name AS BLOB) AS b FROM shop.drivers WHERE id = 2 UNION ALL SELECT NULL"
    assert socket.rows(f"SELECT CAST(coalesce(b, 'none') AS TEXT) FROM ({as_bytes}) ORDER BY 1") == [("Bo",), ("none",)]
    assert socket.rows("SELECT half FROM Halves ORDER BY 1") == [(0,), (1,)]
    assert socket.rows("SHOW TABLES") == [("halves",), ("shop/Drivers",)]
    assert (
        socket.rows("SELECT count(*) > 1 FROM pragmas UNION ALL SELECT count(*) > 1 FROM boilingdata") == [(True,)] * 2
    )
    assert "table `absent` does not exist" in socket.error("SELECT * FROM absent")
    assert "did you mean `.sys/transfers`?" in socket.error('SELECT * FROM ".sys/transfres"')
    assert "'fare'" in socket.error("SELECT faer FROM (SELECT 1 AS fare)").partition("id you mean")[2]
    assert "'length'" in socket.error("SELECT lenght('a')").partition("id you mean")[2]


@pytest.mark.parametrize(
    ("statement", "complaint"),
    [
        ("COPY (SELECT 1) TO '{directory}/out.csv'", "read-only"),
        ("CREATE EXTERNAL TABLE t STORED AS CSV LOCATION '{directory}'", "read-only"),
        ("SET threads = 1", "read-only"),
        ("INSERT INTO t VALUES (1)", "read-only"),
        ("SELECT 1 INTO t", "read-only"),
        ("WITH a AS (SELECT 1) INSERT INTO t SELECT * FROM a", "read-only"),
        ("EXPLAIN DROP TABLE t", "read-only"),
        ("SELECT 1; SELECT 2", "one statement"),
        ("", "no statement"),
        ("SELEC 1", "syntax error"),
        ("SELECT * FROM sqlite('{directory}/x.sqlite3', 't')", "sqlite: there is no such source"),
        ("SELECT * FROM read_csv('{directory}/x.csv')", "read_csv: there is no such source"),
        ("SELECT * FROM parquet_scan('s3://KEY')", "it has none"),
        ("SELECT 2 ^ 3", "use pow()"),
        ("FROM range(2) POSITIONAL JOIN (SELECT 1)", "POSITIONAL JOIN is not supported"),
        ("FROM (SELECT 1 AS n) a FULL JOIN (SELECT 2 AS n) b USING (n)", "use ON"),
        ("FROM (SELECT 1 AS n) a NATURAL RIGHT JOIN (SELECT 2 AS n) b", "use ON"),
        ("SELECT * FROM range(2) a(n) WHERE EXISTS (SELECT count(*) FROM range(2) b(m) WHERE m = n)", "correlated"),
        ("SELECT * FROM range(2) a(n) WHERE n > ALL (SELECT count(*) FROM range(2) b(m) WHERE m = n)", "correlated"),
        ("SELECT * FROM range(2) a(n) WHERE EXISTS (SELECT 1 FROM range(1) b(m) WHERE m = n OFFSET 1)", "correlated"),
        ("SELECT 1 EXCEPT ALL SELECT 1", "EXCEPT ALL is not supported"),
        ("SELECT * FROM (SELECT 1 INTERSECT ALL SELECT 1)", "INTERSECT ALL is not supported"),
        ("SELECT nonsense(1)", "nonsense"),
        pytest.param("SELECT " + "(" * 5000 + "1" + ")" * 5000, "levels deep", id="nested"),
        pytest.param("SELECT 1" + " + 1" * 5000, "chain of operators", id="chained"),
        pytest.param("SELECT 1" + " + 1" * 50000, "words and signs", id="long"),
        pytest.param("SELECT " + "any_value(" * 40 + "1" + ")" * 40, "too deeply", id="doubling"),
    ],
)
def test_what_it_refuses(socket, directory, statement, complaint):
    assert complaint in socket.error(statement.replace("{directory}", str(directory)))
    assert not list(directory.iterdir())


def test_each_step_of_a_recursion_reads_its_table_anew(socket, shell):
    shell.rows("CREATE TABLE counted AS SELECT n FROM AS_TABLE(ListMap(ListFromRange(0, 100000), ($n) -> (<|n: $n|>)))")
    for top in "SELECT max(n) AS n FROM counted", "SELECT n FROM counted ORDER BY n DESC LIMIT 1":
        step = f"SELECT step + 1, n FROM r JOIN ({top}) AS own ON step < n WHERE step < 4"
        text = f"WITH RECURSIVE r(step, most) AS (SELECT 1, 0 UNION ALL {step}) SELECT sum(most) FROM r"
        assert socket.rows(text) == [(3 * 99999,)]
