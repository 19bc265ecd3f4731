"""The timings of queries that a stream of JSON lines drives. Peers run in this process, on the same lines."""

import json
import random
import sqlite3
import statistics
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from pathlib import Path

from .jobs import Bench
from .measure import Table, check_agreement, duration, ratio, seconds
from .systems import DuckDB, Rows

UPSERT_SPEEDUP = 10.0
READ_SPEEDUP = 2.0
DELETE_SPEEDUP = 2.0
# On a table ten times larger, allowing for noise.
DELETE_GROWTH = 1.25

UPSERTS = 20_000
READS = 100_000
DELETES = 100_000
BATCH_ROWS = 10_000

STREAM = ("--input-framing", "newline-delimited", "--format", "json-unicode")
DELETE = """declare $lines as List<Struct<id:UInt64>>;
            delete from t where id in (select tl.id from AS_TABLE($lines) as tl)"""


def write_lines(bench: Bench, objects: Iterable[object]) -> Path:
    path = bench.folder / "run/lines.json"
    path.write_text("".join(f"{json.dumps(item)}\n" for item in objects))
    return path


def fresh_tables(bench: Bench, rows: int) -> sqlite3.Connection:
    """Makes `t`, with the keys from 1 to `rows`, in Weir, in DuckDB and in a new SQLite database."""
    duck, source = bench.peer(DuckDB.name), bench.folder / "run/rows.parquet"
    duck.query("create or replace table t (id ubigint primary key, name varchar)")
    duck.query(f"insert into t select id, 'name ' || id from range(1, {rows + 1}) as ids(id) order by id")
    duck.query(f"copy t to '{source}'; checkpoint")
    bench.weir.drop()
    bench.weir.query("create table t (id Uint64 not null, name Utf8, primary key (id))")
    bench.weir.run("import", "file", "parquet", "-p", "t", str(source))
    for path in (bench.folder / "run").glob("streams.sqlite*"):
        path.unlink()
    sqlite = sqlite3.connect(bench.folder / "run/streams.sqlite", isolation_level=None)
    sqlite.executescript(f"""
        pragma journal_mode = wal; pragma synchronous = full; pragma cache_size = -1000000; pragma mmap_size = 4000000000;
        create table t (id integer primary key, name text);
        with recursive ids(id) as (select 1 union all select id + 1 from ids limit {rows})
        insert into t select id, 'name ' || id from ids;
        pragma wal_checkpoint(truncate)""")
    return sqlite


def run_weir(bench: Bench, script: str, lines: Path, *flags: str) -> bytes:
    with lines.open("rb") as stdin:
        return bench.weir.run("sql", "-s", script, *STREAM, *flags, stdin=stdin)


def check_tables(bench: Bench, sqlite: sqlite3.Connection) -> None:
    sql = "select count(*), sum(id), sum(length(name)) from t"
    check_agreement(sql, {"Weir": bench.weir.query(sql), "SQLite": [list(sqlite.execute(sql).fetchone())]})


def upserts(bench: Bench) -> list[float]:
    lines = write_lines(
        bench, ({"id": key, "name": f"new {key}"} for key in random.Random(1).sample(range(10**6), UPSERTS))
    )
    script = "declare $id as Uint64; declare $name as Utf8; upsert into t (id, name) values ($id, $name)"
    with closing(fresh_tables(bench, rows=1)) as sqlite:

        def in_sqlite() -> None:
            for line in lines.open():
                sqlite.execute("insert or replace into t values (:id, :name)", json.loads(line))

        times = [seconds(lambda: run_weir(bench, script, lines)), seconds(in_sqlite)]
        check_tables(bench, sqlite)
    return times


def point_reads(bench: Bench) -> list[float]:
    lines = write_lines(bench, ({"id": key} for key in random.Random(2).sample(range(1, 10**7), READS)))
    with closing(fresh_tables(bench, rows=10**7)) as sqlite:

        def in_sqlite() -> bytes:
            found = (
                sqlite.execute("select id, name from t where id = :id", json.loads(line)).fetchone()
                for line in lines.open()
            )
            encode = json.JSONEncoder(separators=(",", ":")).encode
            return "".join(encode({"id": key, "name": name}) + "\n" for key, name in found).encode()

        in_weir = partial(run_weir, bench, "declare $id as Uint64; select id, name from t where id = $id", lines)
        answers: dict[str, Rows] = {"Weir": [[in_weir()]], "SQLite": [[in_sqlite()]]}
        check_agreement("point reads", answers)
        return [statistics.median(seconds(work) for _ in range(bench.runs)) for work in (in_weir, in_sqlite)]


def deletes(bench: Bench, rows: int) -> list[float]:
    lines = write_lines(bench, ({"id": key} for key in range(11, DELETES + 11)))

    def in_batches(execute: Callable[[str], object]) -> None:
        keys = [json.loads(line)["id"] for line in lines.open()]
        for start in range(0, len(keys), BATCH_ROWS):
            execute(json.dumps(keys[start : start + BATCH_ROWS]))

    with closing(fresh_tables(bench, rows)) as sqlite:
        flags = "--input-param-name", "lines", "--input-batch", "adaptive", "--input-batch-max-rows", str(BATCH_ROWS)
        duck = bench.peer(DuckDB.name)
        in_sqlite = "delete from t where id in (select value from json_each(?))"
        in_duckdb = "delete from t where id in (select unnest('{}'::ubigint[]))"
        times = [
            seconds(lambda: run_weir(bench, DELETE, lines, *flags)),
            seconds(lambda: in_batches(lambda keys: sqlite.execute(in_sqlite, [keys]))),
            seconds(lambda: in_batches(lambda keys: duck.query(in_duckdb.format(keys)))),
        ]
        check_tables(bench, sqlite)
        check_agreement(
            "deletes", {system.name: system.query("select count(*) from t") for system in (bench.weir, duck)}
        )
    return times


def streams(bench: Bench) -> None:
    table = Table("Queries driven by a stream", "Work", "Weir", "SQLite", "DuckDB", "Speed-up")

    def row(work: str, times: list[float], target: float) -> float:
        ours, *theirs = times
        speedup = min(theirs) / ours
        table.row(work, *map(duration, [*times, None][:3]), ratio(speedup, speedup >= target))
        return ours

    def medians(trial: Callable[[], list[float]]) -> list[float]:
        return [statistics.median(times) for times in zip(*(trial() for _ in range(bench.runs)), strict=True)]

    row(f"{UPSERTS:,} durable upserts", upserts(bench), UPSERT_SPEEDUP)
    row(f"{READS:,} point reads on 10M rows", point_reads(bench), READ_SPEEDUP)
    small, large = (
        row(f"Adaptive delete of {DELETES:,} of {rows:,} rows", medians(partial(deletes, bench, rows)), DELETE_SPEEDUP)
        for rows in (DELETES + 10, 10 * DELETES)
    )
    print(f"\nOn the larger table, the delete takes {ratio(large / small, large / small <= DELETE_GROWTH)} the time.")
