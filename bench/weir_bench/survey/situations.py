"""A usual table in unusual situations."""

import statistics
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from ..datasets import Dataset
from ..jobs import timed_import
from ..measure import seconds
from ..systems import System, Weir
from .timings import Survey

SMALL_FILES = 10_000
PARTITIONS = 1000
UPDATES = 1_000_000
PROBES = 20
PROBE_PAUSE = 0.03
INDEXED = ("driver", "street")


def row_count(own: Survey) -> int:
    return int(str(own.bench.weir.query("select count(*) from t")[0][0]))


def small_files(own: Survey, data: Dataset) -> None:
    folder, count = data.path.with_suffix(".files"), own.scaled(SMALL_FILES)
    if not folder.exists():
        folder.mkdir()
        header, *lines = data.path.read_bytes().splitlines(keepends=True)
        for number in range(count):
            (folder / f"{number:05}.csv").write_bytes(header + b"".join(lines[number::count]))
    place = {True: replace(data, path=folder), False: replace(data, path=folder / "*.csv")}
    own.changes(
        "small files: import", data, lambda each: timed_import(each, place[isinstance(each, Weir)], piped=False)
    )


def updated(own: Survey, data: Dataset) -> None:
    """Each update changes a column that no query reads, so the peers' answers stay right without them."""
    script, rows = "declare $id as Int64; update t set rating = rating + 1 where id = $id", row_count(own)
    ids = (number * 7919 % rows + 1 for number in range(own.scaled(UPDATES)))
    stream = ["sql", "--input-framing", "newline-delimited", "--input-param-name", "id", "-s", script]
    subprocess.run([*own.bench.weir.command, *stream], input="\n".join(map(str, ids)).encode(), check=True)
    own.scans("after one-row updates", data)


def during_import(own: Survey, data: Dataset) -> None:
    """Each system is asked while it loads another table, over and over."""
    peers = {peer.name: peer for peer in own.bench.peers}

    def mean(name: str, sql: str) -> float:
        done, system = threading.Event(), peers.get(name, own.bench.weir)

        def load() -> None:
            while not done.is_set():
                system.load_aside(data)

        with ThreadPoolExecutor() as threads:
            loading, times = threads.submit(load), []
            for _ in range(PROBES):
                time.sleep(PROBE_PAUSE)
                times.append(seconds(partial(own.askers[name], sql)))
            done.set()
            loading.result()
        return statistics.mean(times)

    for work, sql in zip(("group", "key"), data.shape.scans, strict=True):
        own.record(f"during an import: {work}", {name: mean(name, sql) for name in own.askers})


def altered(own: Survey, case: str, data: Dataset, statements: dict[str, str]) -> None:
    """`statements` replace or alter the empty table of the systems that they name."""

    def trial(system: System) -> float:
        system.create(data)
        if statement := statements.get("Weir" if isinstance(system, Weir) else system.name):
            system.query(statement)
        return seconds(lambda: system.load(data, None))

    own.changes(f"{case}: import", data, trial)
    own.scans(case, data)


def partitioned(own: Survey, data: Dataset) -> None:
    rows = row_count(own)
    keys = ", ".join(str(rows * part // PARTITIONS) for part in range(1, PARTITIONS))
    divided = f"drop table t; {own.bench.weir.keyed_table(data)} with (partition_at_keys = ({keys}))"
    altered(own, f"{PARTITIONS:,} partitions", data, {"Weir": divided})


def indexed(own: Survey, data: Dataset) -> None:
    indexes = "".join(f"add index by_{name} global on ({name}), " for name in INDEXED)
    statements = {
        "Weir": f"alter table t {indexes} add changefeed changes with (format = 'JSON', mode = 'KEYS_ONLY')",
        "DuckDB": "; ".join(f"create index by_{name} on t ({name})" for name in INDEXED),
        "ClickHouse": "alter table t modify setting deduplicate_merge_projection_mode = 'rebuild'; alter table t "
        + ", ".join(f"add projection by_{name} (select {name}, id order by {name})" for name in INDEXED),
    }
    altered(own, "indexes and a changefeed", data, statements)
