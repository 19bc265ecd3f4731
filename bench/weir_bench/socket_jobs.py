"""Rows into Node through the TypeScript SDK, beside `JSON.parse`, and how soon the first of many keys answers."""

import json
import statistics
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from .jobs import Bench
from .measure import Table, duration, ratio

SDK = Path(__file__).resolve().parents[2] / "sdk/typescript"
ROWS = 1_000_000
KEYS = 2000
PARSE_SLOWDOWN = 1.5
FIRST_ROWS_SHARE = 0.05

COLUMNS = {
    "Mixed": "i as id, (hash(i) % 100000) / 100 as price, 'customer ' || hash(i) % 50000 as name, i % 3 = 0 as paid, "
    "timestamp '2030-01-01' + to_seconds(i) as at",
    "Numbers": "i as id, (hash(i) % 1000)::int as a, hash(i + 1) / 1e19 as b, (hash(i + 2) % 1000000)::bigint as c",
    "Text": "i as id, repeat(md5(i::varchar), 4) as body",
}


@contextmanager
def served(bench: Bench) -> Iterator[tuple[str, Path]]:
    """Gives the server's address, and the folder that it may read."""
    if not (SDK / "node_modules").is_dir():
        subprocess.run(["npm", "ci", "--ignore-scripts"], cwd=SDK, stdout=subprocess.DEVNULL, check=True)
    subprocess.run(["npm", "run", "build"], cwd=SDK, stdout=subprocess.DEVNULL, check=True)
    (folder := bench.folder / "run/socket").mkdir(exist_ok=True)
    bench.weir.close()
    serve = [*bench.weir.command, "serve", "--http", "0", "--anonymous", "--allow-path", str(folder)]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        assert server.stdout is not None
        try:
            yield server.stdout.readline().strip(), folder
        finally:
            bench.weir.close()


def in_node(way: str, url: str, query: dict[str, object], rows: int) -> dict[str, float]:
    """One query in a new process."""
    command = ["node", str(SDK / "bench.js"), way, url]
    timing: dict[str, float] = json.loads(subprocess.check_output(command, input=json.dumps(query), text=True))
    if timing["rows"] != rows:
        raise AssertionError(f"{way} gave {timing['rows']} rows of {rows}")
    return timing


def sockets(bench: Bench) -> None:
    with served(bench) as (url, folder):
        headings = "`JSON.parse` alone", "`execQueryPromise`", "Its time over that", "`for await`"
        table = Table(f"{ROWS:,} rows into Node", "Columns", "As JSON", *headings)
        for name, columns in COLUMNS.items():
            duckdb.sql(f"copy (select {columns} from range({ROWS}) t(i)) to '{folder}/{name}.parquet'")
            query: dict[str, object] = {"sql": f"select * from parquet_scan('{folder}/{name}.parquet')"}
            trials = [
                [in_node(way, url, query, ROWS) for way in ("parse", "promise", "rows")] for _ in range(bench.runs)
            ]
            parse, promise, loop = (
                statistics.median(own["seconds"] for own in way) for way in zip(*trials, strict=True)
            )
            slowdown = ratio(promise / parse, promise <= PARSE_SLOWDOWN * parse)
            size = f"{trials[0][0]['bytes'] / 1e6:.0f} MB"
            table.row(name, size, duration(parse), duration(promise), slowdown, duration(loop))

        rows = f"select i % {KEYS} as part, {COLUMNS['Numbers']} from range({10_000 * KEYS}) t(i)"
        duckdb.sql(f"copy ({rows} order by part) to '{folder}/keys' (format parquet, partition_by part, overwrite)")
        keys = [str(path) for path in sorted(folder.glob("keys/*/*.parquet"))]
        table = Table(f"The first rows of {len(keys):,} keys", "Cache", "First rows", "All", "Share of the run")
        for cache, runs in ("Cold", range(1)), ("Warm", range(1, 1 + bench.runs)):
            sql = "select 's3://KEY' as file, count(*), avg(b) from parquet_scan('s3://KEY') where a > {}"
            timings = [in_node("rows", url, {"sql": sql.format(run), "keys": keys}, len(keys)) for run in runs]
            first, whole = (statistics.median(own[name] for own in timings) for name in ("firstSeconds", "seconds"))
            share = f"{first / whole:.1%}"
            table.row(
                cache, duration(first), duration(whole), share if first <= FIRST_ROWS_SHARE * whole else f"**{share}**"
            )
