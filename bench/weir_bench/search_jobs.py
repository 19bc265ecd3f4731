"""The timings of view tables and search. Every row comes from `tools generate`, and reaches the peers as CSV."""

import re
import shlex
import shutil
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path

from .jobs import Bench
from .measure import Table, check_agreement, duration, ratio, seconds
from .systems import ClickHouse, DuckDB, Weir
from .topic_jobs import shell

VIEWS = 100
# By the number of rows in all.
RIPGREP_SPEEDUPS = {2_000_000: 2.0, 20_000_000: 10.0}
DUCKDB_SPEEDUP = 2.0
IMPORT_ROWS = 2_000_000
IMPORT_SLOWDOWN = 2.0
DISK_SHARE = 1.6
MANY_VIEWS_SHARE = 2.0
LARGE_ROWS = 30_000_000
LARGE_LIMIT_BYTES = 2 * 10**9

TEXT = [
    "phone",
    "nickname",
    "sex",
    "province",
    "grade",
    "age",
    "blood",
    "job",
    "salary",
    "colour",
    "category",
    "day",
    "content",
]
NUMBERS = {"amount": ("Double", "double", "Float64"), "visits": ("Int64", "bigint", "Int64")}
NAMES = [*TEXT, *NUMBERS]
COLUMNS = ", ".join([*(f"{name} Utf8" for name in TEXT), *(f"{name} {types[0]}" for name, types in NUMBERS.items())])


def generated_csv(weir: Weir, view: str, rows: int, seed: int, file: Path) -> None:
    weir.query(f"create ydbview {view} ({COLUMNS})")
    weir.run("tools", "generate", "-p", view, "--rows", str(rows), "--seed", str(seed))
    weir.run("export", "file", "csv", "-p", view, "-o", str(file))


def median_seconds(bench: Bench, script: str) -> float:
    """After a first run, so that everything is cached."""
    shell(script)
    return statistics.median(seconds(partial(shell, script)) for _ in range(max(bench.runs, 3)))


def rows_found(search: str) -> int:
    """A row may have a hit in several columns."""
    return int(shell(f"{search} | cut -f1,2 | uniq | wc -l"))


def in_duckdb(bench: Bench, needle: str, output: Path) -> float:
    """Gives each row's table, number and first matching value. It need not look at numbers for these needles."""
    first = ", ".join(f"case when contains({name}, '{needle}') then {name} end" for name in TEXT)
    holds = " or ".join(f"contains({name}, '{needle}')" for name in TEXT)
    scans = (f"select 'v{view}', rowid, coalesce({first}) from v{view} where {holds}" for view in range(VIEWS))
    copy = f"copy ({' union all '.join(scans)}) to '{output}' (format csv, header false, use_tmp_file false)"
    return seconds(lambda: bench.peer(DuckDB.name).query(copy))


def searches(bench: Bench, rows: int, table: Table) -> None:
    weir, duck, folder = bench.weir, bench.peer(DuckDB.name), bench.folder / "run/views"
    weir.close()
    shutil.rmtree(folder, ignore_errors=True)
    columns = ", ".join([*(f"{name} varchar" for name in TEXT), *(f"{name} {own[1]}" for name, own in NUMBERS.items())])
    for view in range(VIEWS):
        generated_csv(weir, f"v{view}", rows // VIEWS, view, folder / f"v{view}.csv")
        duck.query(
            f"create or replace table v{view} ({columns}); copy v{view} from '{folder}/v{view}.csv' (header false)"
        )
    duck.query("checkpoint")
    command, files = shlex.join(weir.command), shlex.quote(str(folder))

    def row(work: str, ours: float, peer: str, theirs: float, hits: int, target: float) -> None:
        speedup = ratio(theirs / ours, theirs / ours >= target)
        table.row(work, f"{rows:,}", f"{hits:,}", duration(ours), f"{peer} {duration(theirs)}", speedup)

    # Both sides' files are to be in the page cache.
    shell(f"find {shlex.quote(str(weir.folder))} {files} -type f -exec cat {{}} + > /dev/null || true")
    # Each run has a fragment of its own, so nothing that an earlier one decoded can answer it.
    with (folder / "v7.csv").open() as file:
        fragments = [file.readline()[3:10] for _ in range(2 * bench.runs + 3)]
    searchers = [f"{command} search {{}}", f"rg -F --no-mmap {{}} {files}", f"rg -F --mmap {{}} {files}"]
    times = [[seconds(partial(shell, searcher.format(own))) for own in fragments] for searcher in searchers]
    ours, *theirs = (statistics.median(own[1:]) for own in times)
    hits = rows_found(searchers[0].format(fragments[0]))
    check_agreement(
        "a fragment", {"Weir": [[hits]], "ripgrep": [[shell(searchers[1].format(fragments[0])).count("\n")]]}
    )
    row("A rare 7-digit fragment", ours, "ripgrep", min(theirs), hits, RIPGREP_SPEEDUPS[rows])

    for work, needle in (("A common word", "delivery"), ("Two letters", "rr"), ("Two Chinese characters", "快递")):
        output, search = bench.folder / "run/hits", f"{command} search {needle}"
        in_duckdb(bench, needle, output)
        hits = rows_found(search)
        check_agreement(needle, {"Weir": [[hits]], "DuckDB": [[output.read_bytes().count(b"\n")]]})
        duck_time = statistics.median(in_duckdb(bench, needle, Path("/dev/null")) for _ in range(bench.runs))
        row(work, median_seconds(bench, f"{search} | cat > /dev/null"), "DuckDB", duck_time, hits, DUCKDB_SPEEDUP)
    shutil.rmtree(folder)


def search(bench: Bench) -> None:
    table = Table(f"Search in {VIEWS} views, whole command", "Needle", "Rows", "Rows found", "Weir", "Peer", "Speed-up")
    for rows in RIPGREP_SPEEDUPS:
        searches(bench, rows, table)


def indexed_import(bench: Bench) -> None:
    weir, clickhouse, file = bench.weir, bench.peer(ClickHouse.name), bench.folder / "run/rows.csv"
    weir.close()
    generated_csv(weir, "source", IMPORT_ROWS, 1, file)
    digest = "select count(*), sum(visits), sum(length(content)) from t"

    def in_weir(kind: str) -> tuple[float, int]:
        weir.close()
        weir.query(f"create {kind} t ({COLUMNS})")
        elapsed = seconds(lambda: weir.run("import", "file", "csv", "-p", "t", str(file)))
        answers[kind] = weir.query(digest)
        return elapsed, weir.disk_bytes()

    def in_clickhouse() -> tuple[float, int]:
        columns = ", ".join(
            [*(f"{name} String" for name in TEXT), *(f"{name} {own[2]}" for name, own in NUMBERS.items())]
        )
        # The least that it needs to find a phone number or a word: an index on those three columns alone.
        indexes = ", ".join(
            f"index by_{name} {name} type ngrambf_v1(4, 32768, 1, 0) granularity 1"
            for name in ("phone", "nickname", "content")
        )
        clickhouse.drop()
        synced = "settings fsync_after_insert = 1, fsync_part_directory = 1"
        clickhouse.query(f"create table t ({columns}, {indexes}) engine = MergeTree order by tuple() {synced}")
        clickhouse.query("system stop merges t")
        elapsed = seconds(lambda: clickhouse.query(f"insert into t select * from file('{file}', CSV, '{columns}')"))
        answers[clickhouse.name] = clickhouse.query(digest)
        return elapsed, clickhouse.disk_bytes()

    answers: dict[str, list[list[object]]] = {}
    ways: list[Callable[[], tuple[float, int]]] = [
        partial(in_weir, "ydbview"),
        partial(in_weir, "table"),
        in_clickhouse,
    ]
    rounds = [[way() for way in ways] for _ in range(bench.runs)]
    check_agreement("imports", answers)
    view, plain, peer = (statistics.median(own[index][0] for own in rounds) for index in range(len(ways)))
    sizes = [size for _, size in rounds[-1]]
    title = f"Import of {IMPORT_ROWS:,} rows ({file.stat().st_size / 1e6:.0f} MB) with the substring index"
    table = Table(title, "", "View table", "Plain table", "Over plain", "ClickHouse, n-gram index", "Over ClickHouse")
    over_plain, over_peer = ratio(view / plain, view <= IMPORT_SLOWDOWN * plain), ratio(view / peer, view < peer)
    table.row("Time", duration(view), duration(plain), over_plain, duration(peer), over_peer)
    view_size, plain_size, peer_size = (f"{size / 1e6:.0f} MB" for size in sizes)
    share = sizes[0] / sizes[1]
    table.row(
        "Disk", view_size, plain_size, ratio(share, share <= DISK_SHARE), peer_size, f"{sizes[0] / sizes[2]:.2f}x"
    )


def peak_bytes(server: int) -> int:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{server}/status").read_text())[0]) << 10


def many_views(bench: Bench) -> None:
    weir, count = bench.weir, 1000
    kinds = ["phone Utf8", "name Utf8", "city Utf8", "price Double", "count Int64"]
    columns = ", ".join(f"c{index}_{kinds[index % len(kinds)]}" for index in range(100))

    def cost(kind: str, name: Callable[[int], str]) -> tuple[int, int]:
        with weir.served("2GB") as server:
            for number in range(count):
                weir.query(f"create {kind} if not exists {name(number)} ({columns})")
                weir.run("tools", "generate", "-p", name(number), "--rows", "1000", "--seed", str(number))
            whole = "ydb_physical_table" if kind == "ydbview" else name(0)
            check_agreement(kind, {"expected": [[count * 1000]], "Weir": weir.query(f"select count(*) from {whole}")})
            return peak_bytes(server), sum(path.is_file() for path in (weir.folder / "store").rglob("*"))

    views, plain = cost("ydbview", lambda number: f"v{number}"), cost("table", lambda _: "t")
    table = Table("1,000 loads of 1,000 rows of 100 columns", "", "Into 1,000 views", "Into one table", "Ratio")
    for name, ours, theirs, unit in (("Peak resident MB", views[0], plain[0], 10**6), ("Files", views[1], plain[1], 1)):
        table.row(
            name, f"{ours // unit:,}", f"{theirs // unit:,}", ratio(ours / theirs, ours <= MANY_VIEWS_SHARE * theirs)
        )


def large_view(bench: Bench) -> None:
    weir, file = bench.weir, bench.folder / "run/large.csv"
    table = Table(f"{LARGE_ROWS:,} rows under a limit of 2 GB", "Generate", "Import", "Search", "Peak resident size")
    with weir.served(f"{LARGE_LIMIT_BYTES}B") as server:
        weir.query(f"create ydbview v ({COLUMNS})")
        generate = seconds(
            lambda: weir.run("tools", "generate", "-p", "v", "--partition", "p", "--rows", str(LARGE_ROWS))
        )
        weir.run("export", "file", "csv", "-p", "v", "-o", str(file))
        load = (
            "import",
            "file",
            "csv",
            "-p",
            "v",
            "--partition",
            "p",
            "--overwrite",
            "--columns",
            ",".join(NAMES),
            str(file),
        )
        imported = seconds(lambda: weir.run(*load))
        with file.open() as lines:
            fragment = lines.readline()[3:10]
        search = f"{shlex.join(weir.command)} search {fragment}"
        searched = seconds(lambda: shell(search))
        expected = int(shell(f"rg -cF {fragment} {shlex.quote(str(file))}"))
        check_agreement("a fragment", {"Weir": [[rows_found(search)]], "ripgrep": [[expected]]})
        peak = peak_bytes(server)
    file.unlink()
    resident = f"{peak / 1e6:,.0f} MB, {ratio(peak / LARGE_LIMIT_BYTES, peak <= LARGE_LIMIT_BYTES)}"
    table.row(duration(generate), duration(imported), duration(searched), resident)
