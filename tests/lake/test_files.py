"""`parquet_scan` on local files, in YQL and SQL: which files, which columns, and which rows pruning leaves."""

import collections
import datetime
import os
import random
import uuid
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from lake_clients import duck, parquet, plain, write

NAN = float("nan")


@pytest.fixture(params=["yql", "sql"])
def either(request):
    """For statements that both languages take."""
    return request.getfixturevalue("shell" if request.param == "yql" else "socket")


def test_a_file_a_directory_a_pattern_and_a_list(either, directory):
    for number, name in enumerate(["a.parquet", "b[1].parquet", "deep/c.parquet", "deep/er/no_extension"]):
        write(directory / name, {"n": [number]})
    for name in ["_SUCCESS", ".hidden.parquet", "notes.txt", "LIST.CSV", "_temporary/x.parquet"]:
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text("not Parquet")
    for files, expected in {
        f"'{directory}/a.parquet'": [0],
        f"'{directory}/b[1].parquet'": [1],
        f"'{directory}'": [0, 1, 2, 3],
        f"'{directory}/*.parquet'": [0, 1],
        f"'{directory}/**/*.parquet'": [0, 1, 2],
        f"'{directory}/{{a,deep/c}}.parquet'": [0, 2],
        f"['{directory}/deep/', '{directory}/a.parquet']": [2, 3, 0],
    }.items():
        assert either.rows(f"SELECT n FROM parquet_scan({files})") == [(n,) for n in expected], files


def test_rows_keep_the_order_of_their_files(either, directory):
    for part in range(3):
        write(directory / f"{part}.parquet", {"n": range(part * 20000, (part + 1) * 20000)}, row_group_size=7000)
    rows = either.rows(f"SELECT n FROM parquet_scan('{directory}') WHERE n % 100 = 0")
    assert rows == [(n,) for n in range(0, 60000, 100)]


@pytest.mark.parametrize("names", [("1", "2"), ("2", "1")])
def test_columns_match_by_name_whichever_file_comes_first(either, directory, names):
    write(directory / names[0], {"a": pa.array([1], "int32"), "b": ["x"]})
    write(directory / names[1], {"b": ["y"], "a": [2**40], "c": [0.5]})
    assert either.rows(f"SELECT a, b, c FROM parquet_scan('{directory}') ORDER BY a") == [
        (1, "x", None),
        (2**40, "y", 0.5),
    ]
    assert either.rows(f"SELECT b FROM parquet_scan('{directory}') WHERE c IS NULL") == [("x",)]


def test_members_of_structs_match_by_name(either, directory):
    write(directory / "1", {"s": [{"x": 1, "y": "one"}]})
    write(directory / "2", {"s": [{"z": True, "x": 2}]})
    assert either.rows(f"SELECT s FROM parquet_scan('{directory}')") == [
        ({"x": 1, "y": "one", "z": None},),
        ({"x": 2, "y": None, "z": True},),
    ]


def test_types_that_do_not_meet_are_refused(either, directory):
    first, second = write(directory / "1", {"a": [1]}), write(directory / "2", {"a": ["one"]})
    message = either.error(f"SELECT * FROM parquet_scan('{directory}')")
    assert f"column `a` is Utf8 in {second}, but Int64 in {first}" in message
    write(directory / "1", {"a": [2**53 + 1]})
    write(directory / "2", {"a": [0.5]})
    assert "too large for a Double" in either.error(f"SELECT * FROM parquet_scan('{directory}')")


def test_members_that_differ_only_in_case_are_never_merged(either, directory):
    write(directory / "1", {"s": [{"a": 1}]})
    both = write(directory / "2", {"s": [{"a": 2, "A": 3}]})
    assert either.rows(f"SELECT s FROM parquet_scan('{both}')") == [({"a": 2, "A": 3},)]
    assert "scan them apart" in either.error(f"SELECT s FROM parquet_scan('{directory}')")


def test_an_interval_never_loses_its_months(either, directory):
    spans = "n, to_days(n::INT) AS days, [INTERVAL 1 DAY, to_months((n = 9000)::INT)] AS spans"
    duck().execute(f"COPY (SELECT {spans} FROM range(9001) t(n)) TO '{directory}/f.parquet'")
    assert either.rows(f"SELECT days FROM parquet_scan('{directory}') WHERE n = 9000") == [("9000 days",)]
    assert "`spans` has an interval of months" in either.error(f"SELECT * FROM parquet_scan('{directory}')")


def test_a_small_decimal_is_a_number_however_arrow_held_it(either, directory):
    write(directory / "1", {"d": pa.array([Decimal(10), Decimal(9)], pa.decimal256(10))})
    write(directory / "2", {"d": [8]})
    assert [int(d) for (d,) in either.rows(f"SELECT d FROM parquet_scan('{directory}') ORDER BY d")] == [8, 9, 10]


def test_every_type_comes_through(either, directory):
    moment, identifier = datetime.datetime(1969, 12, 31, 23, 59, 58, 5000), uuid.UUID(int=2**100 + 7)
    text = "1969-12-31T23:59:58.005000Z"
    cases = {
        "unsigned": (pa.array([2**64 - 1], "uint64"), 2**64 - 1),
        "half": (pa.array([1.5], "float32").cast("float16"), 1.5),
        "day": (pa.array([moment.date()]), "1969-12-31"),
        "millis": (pa.array([moment], pa.timestamp("ms")), text),
        "nanos": (pa.array([-1994999999], pa.timestamp("ns", "Asia/Tokyo")), text),
        "clock": (pa.array([datetime.time(8, 15)], pa.time32("ms")), "08:15:00"),
        "coded": (pa.array(["red"]).dictionary_encode(), "red"),
        "fixed": (pa.array([b"abc"], pa.binary(3)), "abc"),
        "id": (pa.array([identifier.bytes], pa.uuid()), str(identifier)),
        "lists": (pa.array([[[1, None], [], None]]), [[1, None], [], None]),
        "pairs": (pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int32())), [["k", 1]]),
        "records": (pa.array([[{"When": moment}]]), [{"When": text}]),
        "nothing": (pa.nulls(1), None),
    }
    columns = {name: pa.concat_arrays([array, pa.nulls(1, array.type)]) for name, (array, _) in cases.items()}
    rows = either.rows(f"SELECT * FROM parquet_scan('{write(directory / 'all', columns)}')")
    assert dict(zip(cases, rows[0], strict=True)) == {name: value for name, (_, value) in cases.items()}
    assert rows[1] == (None,) * len(cases)


def test_a_decimal_past_35_digits_is_never_bent(either, directory):
    path = write(
        directory / "wide",
        {"n": [1, 2], "d": pa.array([Decimal(5), Decimal(10**36)], pa.decimal128(38))},
        row_group_size=1,
    )
    assert [int(value) for (value,) in either.rows(f"SELECT d FROM parquet_scan('{path}') WHERE n = 1")] == [5]
    assert "more than 35 digits" in either.error(f"SELECT d FROM parquet_scan('{path}')")


@pytest.mark.parametrize("times", [pa.array([0, 2**63 - 1], pa.timestamp("us")), pa.array([0, 2**31 - 1], pa.date32())])
def test_a_time_that_yql_cannot_hold_is_refused(times, shell, directory):
    assert "out of the range" in shell.error(f"SELECT t FROM parquet_scan('{write(directory / 'f', {'t': times})}')")


def test_partition_columns_come_from_directories(either, directory):
    places = ["a%2Fb 9%3A30", "50%", "__HIVE_DEFAULT_PARTITION__"]
    for number, place in enumerate(places):
        write(
            directory / f"year={2020 + number}/day=2024-05-0{number + 1}/zip=0041{number}/place={place}/f",
            {"n": [number]},
        )
    assert either.rows(f"SELECT * FROM parquet_scan('{directory}')") == [
        (0, 2020, "2024-05-01", "00410", "a/b 9:30"),
        (1, 2021, "2024-05-02", "00411", "50%"),
        (2, 2022, "2024-05-03", "00412", None),
    ]


def test_files_that_a_partition_rules_out_are_never_opened(either, directory):
    write(directory / "year=2020/kind=old/f.parquet", {"n": [1]})
    write(directory / "year=2021/kind=new/f.parquet", {"n": [2], "extra": [3]})
    scan = f"parquet_scan('{directory}')"
    assert either.rows(f"SELECT n, extra FROM {scan} WHERE year = 2020") == [(1, None)]
    assert either.rows(f"SELECT COUNT(*) FROM {scan} WHERE year = 1999") == [(0,)]
    (directory / "year=2021/kind=new/f.parquet").write_text("damaged")
    for test in [
        "year = 2020",
        "2021 > year",
        "year BETWEEN 2019 AND 2020",
        "kind IN ('old', 'x')",
        "NOT (kind = 'new')",
    ]:
        assert either.rows(f"SELECT n FROM {scan} WHERE {test} AND n > 0") == [(1,)], test
    assert "year=2021" in either.error(f"SELECT n FROM {scan} WHERE year = 2020 OR n = 2")


def test_options(shell, socket, directory):
    path = write(directory / "k=1/f.parquet", {"n": [7]})
    assert shell.rows("SELECT * FROM parquet_scan('k=1', true AS filename)") == [(7, 1, "k=1/f.parquet")]
    assert socket.rows(f"FROM read_parquet('{path}', filename = true, hive_partitioning = false)") == [(7, path)]
    assert "no option `colour`" in socket.error(f"FROM read_parquet('{path}', colour = true)")
    assert "a parameter cannot name files" in shell.error("DECLARE $p AS Utf8; SELECT * FROM parquet_scan($p)")


@pytest.mark.parametrize("width", ["float32", "float64"])
def test_nan_is_not_pruned_away(shell, socket, directory, width):
    path = write(directory / "f", {"n": [0, 1, 2, 3], "x": pa.array([4.5, NAN, 4.5, -NAN], width)})
    assert shell.rows(f"SELECT n FROM parquet_scan('{path}') WHERE x != 4.5") == [(1,), (3,)]
    assert shell.rows(f"SELECT n FROM parquet_scan('{path}') WHERE NOT (x < 5)") == [(1,), (3,)]
    for test in ["x != 4.5", "x > 5", "NOT (x < 5)", "x NOT IN (4.5, 1, 2, 3, 7)", "x = 'nan'::DOUBLE"]:
        assert socket.rows(f"SELECT n FROM parquet_scan('{path}') WHERE {test}") == [(1,), (3,)], test
    assert socket.rows(f"SELECT n FROM parquet_scan('{path}') WHERE x < 4") == []


def test_a_maximum_that_was_cut_short_rules_out_nothing_that_starts_with_it(either, directory):
    whole = parquet({"word": ["apple", "pear~tree"]}, use_dictionary=False, compression="none", store_schema=False)
    footer_bytes = int.from_bytes(whole[-8:-4], "little")
    footer = whole[-8 - footer_bytes : -8].replace(b"\x09pear~tree", b"\x04pear")
    (directory / "f").write_bytes(whole[: -8 - footer_bytes] + footer + len(footer).to_bytes(4, "little") + b"PAR1")
    assert pq.read_metadata(directory / "f").row_group(0).column(0).statistics.max == "pear"
    for test in ["word = 'pear~tree'", "word > 'pear'", "word >= 'pear~'"]:
        assert either.rows(f"SELECT word FROM parquet_scan('{directory}') WHERE {test}") == [("pear~tree",)]


def test_pruning_never_changes_an_answer(shell, socket, directory):
    rows, chance = 70000, random.Random(8)
    start = datetime.datetime(2024, 1, 1)
    table = pa.table({
        "n": pa.array(range(-20000, rows - 20000), "int32"),
        "u": pa.array([2**63 - 30000 + n for n in range(rows)], "uint64"),
        "x": [None if 9000 < n < 26000 else n / 8 - 1000 for n in range(rows)],
        "word": [f"é{n // 500:03}" if n > 50000 else f"w{n // 500:03}" for n in range(rows)],
        "t": pa.array([start + datetime.timedelta(minutes=n) for n in range(rows)], pa.timestamp("ms")),
    })  # fmt: skip
    indexed = write(directory / "indexed", table, row_group_size=40000, write_page_index=True, data_page_size=9000)
    bare = write(directory / "bare", table, write_statistics=False)
    values = {
        "n": lambda: chance.randrange(-21000, 51000),
        "u": lambda: 2**63 + chance.randrange(-31000, 41000),
        "x": lambda: chance.randrange(-1100, 8000) + 0.5,
        "word": lambda: f"'{chance.choice('wé')}{chance.randrange(145):03}'",
        "t": lambda: f"'2024-0{chance.randint(1, 2)}-{chance.randint(1, 28):02}T00:00:00Z'",
    }

    def test(depth):
        column = chance.choice(list(values))
        if depth > 0 and chance.random() < 0.6:
            return (
                f"{chance.choice(['', '', 'NOT '])}({test(depth - 1)} {chance.choice(['AND', 'OR'])} {test(depth - 1)})"
            )
        if chance.random() < 0.15:
            return f"x IS {chance.choice(['', 'NOT '])}NULL"
        return f"{column} {chance.choice(['=', '<', '<=', '>', '>=', '!='])} {values[column]()}"

    oracle = duck()
    oracle.register("t", table)
    for number in range(30):
        query = f"SELECT COUNT(*), MIN(n), MAX(word) FROM {{}} WHERE {test(2)}"
        expected = oracle.sql(query.format("t")).fetchall()
        for path in [indexed, bare][: 1 + (number % 5 == 0)]:
            for client in (shell, socket):
                assert client.rows(query.format(f"parquet_scan('{path}')")) == expected, query


def test_row_groups_and_pages_are_skipped(shell, socket, directory):
    times = pa.array(range(0, 300000 * 10**6, 10**6), pa.timestamp("us"))
    columns = {"n": range(300000), "t": times, "tags": [[n, n] for n in range(300000)]}
    options = {"row_group_size": 100000, "data_page_size": 20000, "use_dictionary": False}
    groups, pages = (
        write(directory / "g", columns, **options),
        write(directory / "p", columns, write_page_index=True, **options),
    )
    assert "rows=100000," in shell.scan_line(f"SELECT t FROM parquet_scan('{groups}') WHERE n = 150000")
    reply = socket.ask(f"SELECT tags FROM parquet_scan('{pages}') WHERE n IN (150000, 299999)")
    assert reply.rows == [([150000, 150000],), ([299999, 299999],)]
    assert reply.info["readBytes"] < os.path.getsize(pages) / 5
    assert "rows=8192," in shell.scan_line(f"SELECT t FROM parquet_scan('{pages}') WHERE n = 5")
    for moment in ["'1970-01-01 00:00:05'", "TIMESTAMP '1970-01-01 00:00:05'", "DATE '1970-01-01' + INTERVAL 5 SECOND"]:
        reply = socket.ask(f"SELECT count(*) FROM parquet_scan('{pages}') WHERE t < {moment}")
        assert (reply.rows, reply.info["cachedBlocks"] + reply.info["decodedBlocks"]) == ([(5,)], 1), moment


def test_yql_joins_files_with_tables_and_writes_them(shell, directory):
    days = [datetime.date(2024, 5, 6), datetime.date(2024, 5, 7)]
    write(directory / "orders.parquet", {"id": [1, 2], "day": days, "total": [Decimal("1.50"), Decimal("2.25")]})
    shell.rows("CREATE TABLE copy (PRIMARY KEY (id)) AS SELECT * FROM parquet_scan('orders.parquet')")
    shell.rows("CREATE TABLE days (id Int64 NOT NULL, day Date, PRIMARY KEY (id))")
    shell.rows("INSERT INTO days SELECT id, day FROM parquet_scan('orders.parquet')")
    shell.rows(f"CREATE VIEW late AS SELECT id FROM parquet_scan('{directory}') WHERE day > '2024-05-06'")
    assert shell.rows(
        "SELECT d.day, f.total, c.total AS copied FROM days AS d JOIN parquet_scan('*.parquet') AS f ON d.id = f.id "
        "JOIN copy AS c ON c.id = d.id WHERE d.id IN (SELECT id FROM late)"
    ) == [("2024-05-07", "2.25", "2.25")]
    write(directory / "old.parquet", {"id": [3], "day": [datetime.date(1900, 1, 1)]})
    assert "Date" in shell.error("INSERT INTO days SELECT id, day FROM parquet_scan('old.parquet')")
    assert shell.rows("SELECT COUNT(*) FROM days") == [(2,)]


def test_a_file_that_is_overwritten_at_once_gives_the_new_answer(either, directory):
    for number in range(5):
        path = write(directory / "f", {"n": [number]})
        os.utime(path, (0, 0))
        assert either.rows(f"SELECT n FROM parquet_scan('{path}')") == [(number,)]


def test_what_cannot_be_read_is_named(either, directory):
    whole = parquet({"n": range(1000)})
    for name, content in {
        "empty": b"",
        "text": b"a,b\n1,2\n",
        "cut": whole[:-9],
        "hollow": whole[:4] + whole[900:],
    }.items():
        (directory / name).write_bytes(content)
        assert f"{directory}/{name}: cannot be read as Parquet" in either.error(
            f"SELECT * FROM parquet_scan('{directory}/{name}')"
        )
    assert f"{directory}/none: it does not exist" in either.error(f"SELECT * FROM parquet_scan('{directory}/none')")
    assert "no files were found" in either.error(f"SELECT * FROM parquet_scan('{directory}/*.none')")
    os.mkfifo(directory / "pipe")
    assert "not a plain file" in either.error(f"SELECT * FROM parquet_scan('{directory}/pipe')")
    (directory / "loop").symlink_to(directory)
    assert "a link to a directory above it" in either.error(f"SELECT * FROM parquet_scan('{directory}')")
    (directory / "delta/_delta_log").mkdir(parents=True)
    assert "Delta and Hudi" in either.error(f"SELECT * FROM parquet_scan('{directory}/delta')")
    write(directory / "iceberg/data/replaced.parquet", {"n": [1]})
    write(directory / "iceberg/metadata/v2.metadata.json", {"n": [1]})
    assert "Iceberg" in either.error(f"SELECT * FROM parquet_scan('{directory}/iceberg')")
    assert "gs:// is not supported" in either.error("SELECT * FROM parquet_scan('gs://bucket/key')")


def test_random_damage_fails_only_its_own_key(socket, directory):
    chance, keys = random.Random(3), []
    columns = {"n": range(40000), "s": [{"w": [str(n % 7)]} for n in range(40000)]}
    whole = parquet(columns, write_page_index=True, data_page_size=4000, use_dictionary=["s"], compression="snappy")
    for number in range(60):
        damaged = bytearray(whole)
        damaged[-chance.randrange(9, 3000 if number % 3 else len(whole))] ^= 1 << chance.randrange(8)
        (directory / str(number)).write_bytes(damaged)
        keys.append(str(directory / str(number)))
    reply = socket.ask("SELECT count(s) FROM parquet_scan('s3://KEY') WHERE n > 39000", keys=keys)
    assert len(reply.objects) + len(reply.errors) == len(keys)
    assert reply.objects and reply.errors and not any("inside Weir" in error for error in reply.errors)


def test_public_files_read_as_pyarrow_reads_them(shell):
    shared = Path(os.environ.get("WEIR_SHARED", Path(__file__).parents[3] / "shared"))
    paths = [path for path in sorted(shared.glob("**/*.parquet")) if path.stat().st_size < 500_000]
    if not paths:
        pytest.skip("there are no public files")
    for path in paths:
        try:
            table = pq.read_table(path)
        except (pa.ArrowException, OSError):
            assert shell.attempt("sql", "-s", f"SELECT * FROM parquet_scan('{path}')")[0] in (0, 1), path
            continue
        numbers = [field.name for field in table.schema if pa.types.is_integer(field.type)][:3]
        listed = "".join(f", MAX(`{name}`)" for name in numbers)
        expected = [table.num_rows, *(pc.max(table[name]).as_py() for name in numbers)]
        assert plain(shell.rows(f"SELECT COUNT(*){listed} FROM parquet_scan('{path}')")) == [expected], path


@pytest.mark.parametrize(
    "words, options",
    [
        (40, {"row_group_size": 30_000}),
        # The dictionary fills up, and the last pages are plain.
        (40, {"dictionary_pagesize_limit": 2000, "data_page_size": 1000}),
        # More entries than a code can tell apart.
        (70_000, {"dictionary_pagesize_limit": 1 << 24, "row_group_size": 1 << 22}),
    ],
)
def test_strings_from_a_dictionary_are_filtered_and_grouped(either, directory, words, options):
    rows = max(100_000, 8 * words)

    def word(row):
        if 20_000 <= row < 40_000 or (row > 50_000 and row % 7 == 0):
            return None
        return f"a late and long word {row}" if row > rows - 300 else f"w{row // 6 % words}"

    texts = [word(row) for row in range(rows)]
    write(directory / "t.parquet", {"n": range(rows), "word": texts}, **options)
    scan = f"parquet_scan('{directory}')"
    kept = collections.Counter(text for text in texts if text is None or text.endswith("99") or text == "w3")
    for _cold_then_cached in range(2):
        test = "word IS NULL OR word LIKE '%99' OR word = 'w3'"
        assert dict(either.rows(f"SELECT word, count(*) FROM {scan} WHERE {test} GROUP BY word")) == kept
        assert either.rows(f"SELECT word FROM {scan} WHERE n % 997 = 0") == [(text,) for text in texts[::997]]
