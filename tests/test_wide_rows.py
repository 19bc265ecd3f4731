"""Rows of hundreds of kilobytes, under a small memory limit."""

import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest


@pytest.fixture(scope="module")
def wide(serve):
    """It has 200 MB in 1,000 rows, which is few enough to tempt a sort without a plan."""
    server = serve("--memory-limit", "128MiB")
    server.sql("create table t (id Int32, n Int32, body Utf8, primary key (id))")
    lines = (f"{id},{id * 7919 % 1000},{f'{id * 7919 % 1000:04}' * 50_000}\n" for id in range(1000))
    server.run("import", "file", "csv", "-p", "t", stdin="".join(lines).encode())
    return server


@pytest.fixture(scope="module")
def wide_file(tmp_path_factory):
    """The same rows, as one row group."""
    path, rows = tmp_path_factory.mktemp("wide") / "t.parquet", {"n": range(1000)}
    rows["body"] = [f"{n:04}" * 50_000 for n in range(1000)]
    pages = {"write_batch_size": 10, "data_page_size": 1, "write_page_index": True, "use_dictionary": False}
    pq.write_table(pa.table(rows), path, compression="zstd", **pages)
    return path


@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        ("order by n", range(1000)),
        ("where n % 10 != 3 order by n", [n for n in range(1000) if n % 10 != 3]),
        ("order by n desc limit 600", range(999, 399, -1)),
        ("order by body limit 150", range(150)),
        ("order by n limit 3 offset 1", range(1, 4)),
    ],
)
def test_a_sort_of_wide_rows_stays_near_the_memory_limit(rest, expected, wide):
    lines = wide.sql(f"select n, body from t {rest}", "csv").decode().splitlines()
    assert [int(line.partition(",")[0]) for line in lines] == [*expected]
    assert all(line == f'{n},"{f"{n:04}" * 50_000}"' for n, line in zip(expected, lines, strict=True))
    check_peak(wide)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("row_number() over (partition by n % 100 order by n)", lambda n: n // 100 + 1),
        ("min(n) over (partition by n % 100)", lambda n: n % 100),
        ("sum(n) over (order by n)", lambda n: n * (n + 1) // 2),
        ("lead(n, 30) over (order by n) ?? -1", lambda n: n + 30 if n < 970 else -1),
        ("count(body) over (partition by n % 100 order by n)", lambda n: n // 100 + 1),
    ],
)
def test_a_window_of_wide_rows_stays_near_the_memory_limit(call, expected, wide):
    lines = wide.sql(f"select n, {call}, body from t", "csv").decode().splitlines()
    assert sorted(lines) == sorted(f'{n},{expected(n)},"{f"{n:04}" * 50_000}"' for n in range(1000))
    check_peak(wide)


@pytest.mark.parametrize(
    "text",
    [
        "select a.n, b.body from t as a join t as b on a.n = b.n",
        "select a.id, b.body from t as a left join t as b on a.id = b.n",
        "select n, max(body) from t group by n",
        "select min(n), body from t group by body",
        "select n, body from t where n in (select id from t)",
    ],
)
def test_joins_and_groups_of_wide_rows_stay_near_the_memory_limit(text, wide):
    lines = wide.sql(text, "csv").decode().splitlines()
    assert sorted(lines) == sorted(f'{n},"{f"{n:04}" * 50_000}"' for n in range(1000))
    check_peak(wide)


def test_so_do_groups_of_a_files_wide_rows(serve, wide_file):
    server = serve("--memory-limit", "128MiB")
    lines = server.sql(f"select n, some(body) from parquet_scan('{wide_file}') group by n", "csv").decode().splitlines()
    assert sorted(lines) == sorted(f'{n},"{f"{n:04}" * 50_000}"' for n in range(1000))
    check_peak(server)


def test_pages_prune_the_small_blocks_of_long_values(weir, wide_file):
    text = (
        f"select n, substring(cast(body as String), 0, 4) from parquet_scan('{wide_file}') where n between 405 and 455"
    )
    assert weir.rows(text) == [(n, f"{n:04}") for n in range(405, 456)]
    assert (
        51
        <= int(re.search(r"rows=(\d+), requests", weir.run("sql", "--explain-analyze", "-s", text).decode())[1])
        < 200
    )


def test_batches_are_whole_again_once_the_long_values_are_dropped(wide):
    names = "(select n, cast(id as Utf8) as name from t where length(body) > 5)"
    text = f"select name, count(*) from t as a join {names} as b on a.id = b.n group by b.name as name"
    plan = wide.run("sql", "--explain", "-s", text).decode()
    assert "FittedBatches" in plan[plan.index("Join") :] and "FittedBatches" not in plan[: plan.index("Join")]


def check_peak(wide):
    # The manual allows 175 MB over the limit, and an unoptimised binary is larger.
    assert wide.peak_megabytes() < 128 + 220


@pytest.mark.parametrize("value", ["AsList(body)", "<|text: body|>"])
def test_a_sort_of_wide_containers_spills(value, wide):
    assert [n for n, _ in wide.rows(f"select n, {value} from t order by n limit 2 offset 700")] == [700, 701]
