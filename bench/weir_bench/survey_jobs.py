"""Odd tables and situations, at three sizes and through every interface, ranked by their distance from the best peer."""

import itertools
import os
import statistics
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

import ydb
from websockets.sync.client import connect

from .datasets import Dataset
from .export_jobs import OUTPUTS, fresh, write
from .jobs import Bench, timed_export, timed_import
from .lake_jobs import ask_socket
from .measure import Table, check_agreement, duration, ratio, seconds
from .network_jobs import arrow_requests, send_all
from .odd_shapes import ODD_SHAPES, TRIPS
from .shapes import WORDS
from .systems import Rows, System, Weir
from .topic_jobs import beside_redis

SPEEDUP = 1.0
# For ten times the rows. Sorting them takes a little more than ten times as long.
GROWTH = 13.0

SMALL_FILES = 10_000
PARTITIONS = 1000
UPDATES = 1_000_000
PROBES = 20
PROBE_PAUSE = 0.03
INDEXED = ("driver", "street")
# The shapes whose lines are also sent through a topic: the longest and nearly the shortest.
AS_MESSAGES = ("1MB-cells", "composite-key")
# A word that text columns hold now and then.
NEEDLE = max(WORDS[:300].to_pylist(), key=len)
OTHER_WAYS = ("Remote", "SDK", "WebSocket")

Ask = Callable[[str], Rows]


@dataclass
class Survey:
    bench: Bench
    # Both command lines, and then the peers.
    systems: list[System]
    askers: dict[str, Ask]
    address: str
    # By work and then by size: each way's time.
    times: dict[str, dict[int, dict[str, float]]] = field(default_factory=dict)
    megabytes: int = 0

    def record(self, work: str, times: dict[str, float]) -> None:
        self.times.setdefault(work, {})[self.megabytes] = times

    def imports(self, case: str, data: Dataset, trial: Callable[[System], float]) -> None:
        """Leaves the rows in every system."""
        self.record(f"{case}: import", {system.name: trial(system) for system in reversed(self.systems)})
        check_agreement(case, {system.name: system.fingerprint(data) for system in self.bench.systems})

    def queries(self, case: str, data: Dataset) -> None:
        for work, sql in zip(("group", "key"), data.shape.scans, strict=True):
            check_agreement(f"{case}: {sql}", {name: ask(sql) for name, ask in self.askers.items()})
            self.record(f"{case}: {work}", {name: self.median(partial(ask, sql)) for name, ask in self.askers.items()})

    def median(self, work: Callable[[], object]) -> float:
        return statistics.median(seconds(work) for _ in range(self.bench.runs))

    def shape(self, data: Dataset) -> None:
        case, upserted = data.shape.name, self.bulk_upsert(data)
        self.imports(case, data, partial(timed_import, data=data, piped=False))
        self.times[f"{case}: import"][self.megabytes]["SDK"] = upserted
        self.queries(case, data)
        self.record(f"{case}: output", {own.name: timed_export("csv", 1, own) for own in self.systems})
        self.record(f"{case}: export", {own.name: self.export(own) for own in self.systems})
        self.search(data)
        if case in AS_MESSAGES:
            times = beside_redis(self.bench, data.path, runs=1)
            self.record(f"{case}: topic write", {"Weir": times["file"], "Redis": times["XADD"]})
            self.record(f"{case}: topic read", {"Weir": times["read"], "Redis": times["XRANGE"]})

    def bulk_upsert(self, data: Dataset) -> float:
        requests = list(arrow_requests(data))
        self.bench.weir.create(data)
        os.sync()
        return seconds(partial(send_all, self.address, requests))

    def export(self, system: System) -> float:
        fresh(folder := self.bench.folder / "run/exported")
        return seconds(partial(write, system, next(own for own in OUTPUTS if own.extension == "parquet"), folder))

    def search(self, data: Dataset) -> None:
        """Weir names each value that holds the word. The peers only count them, and are told which columns are text."""
        texts = [field.name for field in data.schema if str(field.type).startswith("string")]
        count = " + ".join(f"count(case when {name} like '%{NEEDLE}%' then 1 end)" for name in texts)

        def hits(system: System) -> Rows:
            if isinstance(system, Weir):
                return [[system.run("search", NEEDLE, "t").count(b"\n")]]
            return system.query(f"select {count} from t")

        check_agreement(f"{data.shape.name}: search", {own.name: hits(own) for own in self.systems})
        self.record(f"{data.shape.name}: search", {own.name: self.median(partial(hits, own)) for own in self.systems})

    def small_files(self, data: Dataset) -> None:
        folder, count = data.path.with_suffix(".files"), SMALL_FILES * self.megabytes // self.bench.megabytes
        if not folder.exists():
            folder.mkdir()
            header, *lines = data.path.read_bytes().splitlines(keepends=True)
            for number in range(count):
                (folder / f"{number:05}.csv").write_bytes(header + b"".join(lines[number::count]))
        place = {True: replace(data, path=folder), False: replace(data, path=folder / "*.csv")}
        self.imports("small files", data, lambda own: timed_import(own, place[isinstance(own, Weir)], piped=False))

    def altered(self, case: str, data: Dataset, statements: dict[str, str]) -> None:
        """`statements` replace or alter the empty table of the systems that they name."""

        def trial(system: System) -> float:
            system.create(data)
            if statement := statements.get("Weir" if isinstance(system, Weir) else system.name):
                system.query(statement)
            return seconds(lambda: system.load(data, None))

        self.imports(case, data, trial)
        self.queries(case, data)

    def updated(self, data: Dataset, rows: int) -> None:
        """Each update changes a column that no query reads, so the peers' answers stay right without them."""
        script = "declare $id as Int64; update t set rating = rating + 1 where id = $id"
        ids = (number * 7919 % rows + 1 for number in range(UPDATES * self.megabytes // self.bench.megabytes))
        stream = ["sql", "--input-framing", "newline-delimited", "--input-param-name", "id", "-s", script]
        subprocess.run([*self.bench.weir.command, *stream], input="\n".join(map(str, ids)).encode(), check=True)
        self.queries("after one-row updates", data)

    def during_import(self, data: Dataset) -> None:
        """Each system is asked while it loads another table, over and over."""
        peers = {peer.name: peer for peer in self.bench.peers}

        def mean(name: str, sql: str) -> float:
            done, system = threading.Event(), peers.get(name, self.bench.weir)

            def load() -> None:
                while not done.is_set():
                    system.load_aside(data)

            with ThreadPoolExecutor() as threads:
                loading, times = threads.submit(load), []
                for _ in range(PROBES):
                    time.sleep(PROBE_PAUSE)
                    times.append(seconds(partial(self.askers[name], sql)))
                done.set()
                loading.result()
            return statistics.mean(times)

        for work, sql in zip(("group", "key"), data.shape.scans, strict=True):
            self.record(f"during an import: {work}", {name: mean(name, sql) for name in self.askers})

    def situations(self, data: Dataset) -> None:
        self.small_files(data)
        rows = int(str(self.bench.weir.query("select count(*) from t")[0][0]))
        self.updated(data, rows)
        self.during_import(data)
        keys = ", ".join(str(rows * part // PARTITIONS) for part in range(1, PARTITIONS))
        divided = f"drop table t; {self.bench.weir.keyed_table(data)} with (partition_at_keys = ({keys}))"
        self.altered("1,000 partitions", data, {"Weir": divided})
        indexes = "".join(f"add index by_{name} global on ({name}), " for name in INDEXED)
        statements = {
            "Weir": f"alter table t {indexes} add changefeed changes with (format = 'JSON', mode = 'KEYS_ONLY')",
            "DuckDB": "; ".join(f"create index by_{name} on t ({name})" for name in INDEXED),
            "ClickHouse": "alter table t modify setting deduplicate_merge_projection_mode = 'rebuild'; alter table t "
            + ", ".join(f"add projection by_{name} (select {name}, id order by {name})" for name in INDEXED),
        }
        self.altered("indexes and a changefeed", data, statements)


@contextmanager
def interfaces(bench: Bench) -> Iterator[Survey]:
    bench.weir.close()
    serve = [*bench.weir.command, "serve", "--grpc", "0", "--http", "0", "--anonymous"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        assert server.stdout is not None
        grpc, http, requests = server.stdout.readline().strip(), server.stdout.readline().strip(), itertools.count()
        try:
            with (
                ydb.Driver(endpoint=grpc, database="/local") as driver,
                ydb.QuerySessionPool(driver) as pool,
                connect(http.replace("http", "ws") + "/ws", proxy=None, max_size=None) as socket,
            ):

                def by_sdk(sql: str) -> Rows:
                    return [list(row[:]) for part in pool.execute_with_retries(sql) for row in part.rows]

                def by_socket(sql: str) -> Rows:
                    return ask_socket(socket, {"requestId": str(next(requests)), "sql": sql})

                driver.wait(timeout=10)
                remote = bench.weir.remote(grpc)
                systems = [bench.weir, remote, *bench.peers]
                askers: dict[str, Ask] = {"SDK": by_sdk, "WebSocket": by_socket}
                yield Survey(bench, systems, {own.name: own.query for own in systems} | askers, grpc.split("//")[1])
        finally:
            bench.weir.close()


def survey(bench: Bench) -> None:
    sizes = (1, bench.megabytes // 10, bench.megabytes)
    with interfaces(bench) as own:
        for own.megabytes in sizes:
            for shape in ODD_SHAPES:
                own.shape(bench.data(shape, megabytes=own.megabytes))
            own.situations(bench.data(TRIPS, megabytes=own.megabytes))

    def speedup(times: dict[str, float], way: str = "Weir") -> float:
        return min(taken for name, taken in times.items() if name not in ("Weir", *OTHER_WAYS)) / times[way]

    def cell(times: dict[str, float], way: str = "Weir") -> str:
        return ratio(speedup(times, way), speedup(times, way) >= SPEEDUP) if way in times else "-"

    headings = *(f"{size} MB" for size in sizes), "Weir's time", "Its growth", *OTHER_WAYS
    table = Table("Speed-up over the faster peer, on odd tables and in odd situations", "Work", *headings)
    for work, by_size in sorted(own.times.items(), key=lambda item: speedup(item[1][sizes[-1]])):
        large = by_size[sizes[-1]]
        growth = large["Weir"] / by_size[sizes[1]]["Weir"]
        cells = *map(cell, by_size.values()), duration(large["Weir"]), ratio(growth, growth <= GROWTH)
        table.row(work, *cells, *(cell(large, way) for way in OTHER_WAYS))
