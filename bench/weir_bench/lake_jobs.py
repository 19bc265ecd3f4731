"""One aggregate for each of many Parquet files: warm on a disk, and cold from an S3 server that is 20 ms away."""

import asyncio
import itertools
import json
import multiprocessing
import os
import socket
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
from websockets.sync.client import ClientConnection, connect

from . import s3_servers
from .jobs import Bench
from .measure import Table, check_agreement, duration, ratio
from .systems import Rows, System, Weir

FILE_COUNTS = (200, 2000)
SPEEDUP = 2.0
BYTES_PER_ROW = 25
DELAY_SECONDS = 0.02
# ClickHouse reads as many files at once as it has threads.
WAITING_THREADS = 64
BUCKET = "bench"

Way = Callable[[str], Rows]


def trips(bench: Bench, count: int) -> list[Path]:
    """Files of taxi trips, a day in each, as pyarrow writes them by default."""
    folder = bench.folder / "inputs" / f"trips-{count}-{bench.megabytes}"
    paths, rows = (
        [folder / f"{day:04}.parquet" for day in range(count)],
        bench.megabytes * 10**6 // BYTES_PER_ROW // count,
    )
    folder.mkdir(parents=True, exist_ok=True)
    for day, path in enumerate(paths):
        if path.exists():
            continue
        chance = np.random.default_rng(day)
        distance = chance.gamma(2, 1.5, rows).round(2)
        columns = {
            "id": np.arange(day * rows, (day + 1) * rows),
            "started": np.sort(chance.integers(0, 86400 * 10**6, rows) + day * 86400 * 10**6).astype("datetime64[us]"),
            "riders": chance.integers(1, 7, rows, dtype="int32"),
            "distance": distance,
            "fare": (3 + 2.5 * distance + chance.random(rows)).round(2),
            "zone": np.char.add("Zone ", chance.integers(1, 260, rows).astype(str)),
        }
        pq.write_table(pa.table(columns), path)
    return paths


def aggregate(key: str, source: str, test: str) -> str:
    return f"SELECT {key} AS file, COUNT(*) AS trips, SUM(fare) AS fares FROM {source} WHERE {test}"


def for_keys(test: str) -> str:
    return aggregate("'s3://KEY'", "parquet_scan('s3://KEY')", test)


def by_shell(weir: Weir, pattern: str, test: str) -> Rows:
    lines = weir.run("sql", "--format", "json-unicode", "-s", for_keys(test), "--key", pattern).splitlines()
    return [list(json.loads(line).values()) for line in lines]


def ask_socket(connection: ClientConnection, request: dict[str, object]) -> Rows:
    connection.send(json.dumps({"messageType": "SQL_QUERY"} | request))
    rows: Rows = []
    while True:
        message = json.loads(connection.recv())
        assert message.get("logLevel") != "ERROR", message
        rows += [list(row.values()) for row in message.get("data", [])]
        if "data" in message and message["batchSerial"] == message["totalBatches"]:
            return rows


@contextmanager
def websocket(weir: Weir, allowed: str) -> Iterator[Callable[[list[str], str], Rows]]:
    """A fresh server, which the command line uses too."""
    weir.close()
    serve = [*weir.command, "serve", "--http", "127.0.0.1:0", "--anonymous", "--allow-path", allowed]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        assert server.stdout is not None
        try:
            with connect(server.stdout.readline().strip().replace("http", "ws") + "/ws", proxy=None) as connection:

                def ask(keys: list[str], test: str) -> Rows:
                    return ask_socket(connection, {"requestId": test, "sql": for_keys(test), "keys": keys})

                yield ask
        finally:
            weir.close()


def compare(runs: int, ways: dict[str, Way], before: Callable[[str], object] = str) -> dict[str, float]:
    """Each way's median time. They take turns, and each turn has a filter that none has had before."""
    times: dict[str, list[float]] = {name: [] for name in ways}
    for run in range(runs):
        answers: dict[str, Rows] = {}
        for name, way in ways.items():
            before(name)
            start = time.perf_counter()
            rows = way(f"distance > {2.005 + run / 100:.3f}")
            times[name].append(time.perf_counter() - start)
            answers[name] = sorted([str(file).rpartition("/")[2], *values] for file, *values in rows)
        check_agreement("An aggregate for each file", answers)
    return {name: statistics.median(values) for name, values in times.items()}


def cells(times: dict[str, float]) -> list[str]:
    """Weir's two ways come first."""
    shell, by_socket, *peers = times.values()
    return [
        *map(duration, times.values()),
        *(ratio(min(peers) / own, min(peers) / own >= SPEEDUP) for own in (shell, by_socket)),
    ]


def query_for_each(duck: System, paths: list[str], test: str) -> Rows:
    return [row for path in paths for row in duck.query(aggregate(f"'{path}'", f"read_parquet('{path}')", test))]


def grouped(peer: System, key: str, source: str, settings: str, test: str) -> Rows:
    return peer.query(f"{aggregate(key, source, test)} GROUP BY file {settings}")


def warm_keys(bench: Bench) -> None:
    headings = ["Weir, shell", "Weir, WebSocket", "DuckDB, a query a file", "DuckDB, grouped"]
    table, duck = Table("Keys, warm", "Files", *headings, "Speed-up, shell", "WebSocket"), bench.peer("DuckDB")
    duck.query("set parquet_metadata_cache = true")
    for count in FILE_COUNTS:
        paths = [str(path) for path in trips(bench, count)]
        pattern = f"{Path(paths[0]).parent}/*.parquet"
        with websocket(bench.weir, str(bench.folder / "inputs")) as ask:
            ways: list[Way] = [
                partial(by_shell, bench.weir, pattern),
                partial(ask, paths),
                partial(query_for_each, duck, paths),
                partial(grouped, duck, "filename", f"read_parquet('{pattern}', filename = true)", ""),
            ]
            for way in ways:
                way("distance > 1")
            table.row(f"{count:,}", *cells(compare(bench.runs, dict(zip(headings, ways, strict=True)))))
    duck.query("reset parquet_metadata_cache")


class Relay(asyncio.Protocol):
    """One end of a connection. What comes from the client is counted, and passed on late."""

    def __init__(self, requests: Any, port: int | None, other: "Relay | None" = None) -> None:
        self.requests, self.port, self.other = requests, port, other

    def connection_made(self, transport: Any) -> None:
        self.transport = transport
        if self.port:
            transport.pause_reading()
            self.connecting = asyncio.ensure_future(self.connect(self.port))

    async def connect(self, port: int) -> None:
        make = partial(Relay, self.requests, None, self)
        _, self.other = await asyncio.get_running_loop().create_connection(make, "127.0.0.1", port)
        self.transport.resume_reading()

    def data_received(self, data: bytes) -> None:
        assert self.other is not None
        if self.port:
            self.requests.value += data.count(b" HTTP/1.1\r\n")
            asyncio.get_running_loop().call_later(DELAY_SECONDS, self.other.transport.write, data)
        else:
            self.other.transport.write(data)

    def connection_lost(self, _: Exception | None) -> None:
        if self.other:
            self.other.transport.close()


def relay(listener: socket.socket, port: int, requests: Any) -> None:
    async def serve() -> None:
        server = await asyncio.get_running_loop().create_server(
            partial(Relay, requests, port), sock=listener, backlog=1024
        )
        await server.serve_forever()

    asyncio.run(serve())


@contextmanager
def far_away(endpoint: str) -> Iterator[tuple[str, Any]]:
    """Gives an endpoint at which each request takes longer, and the count of those."""
    context = multiprocessing.get_context("fork")
    requests = context.RawValue("q")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = context.Process(target=relay, args=(listener, int(endpoint.rpartition(":")[2]), requests))
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}", requests
        finally:
            process.kill()


def create_bucket(endpoint: str) -> Any:
    keys = {"access_key": s3_servers.KEY_ID, "secret_key": s3_servers.SECRET, "region": "us-east-1"}
    store = pyarrow.fs.S3FileSystem(endpoint_override=endpoint, allow_bucket_creation=True, **keys)
    store.create_dir(BUCKET)
    return store


def cold_keys(bench: Bench) -> None:
    if not (binary := s3_servers.find_minio()):
        print("\nKeys, cold: not timed, since it needs minio on the PATH or in WEIR_MINIO.")
        return
    headings = ["Weir, shell", "Weir, WebSocket", "ClickHouse", f"ClickHouse, {WAITING_THREADS} threads"]
    table = Table("Keys, cold, with 20 ms added to each request", "Files", *headings, "Speed-up, shell", "WebSocket")
    with (
        s3_servers.minio(binary, bench.folder / "run/minio") as near,
        far_away(near) as (far, requests),
        mock.patch.dict(os.environ, s3_servers.without_aws() | s3_servers.aws_environment(far), clear=True),
    ):
        bucket = create_bucket(near)
        for count in FILE_COUNTS:
            for path in trips(bench, count):
                with bucket.open_output_stream(f"{BUCKET}/{count}/{path.name}") as out:
                    out.write(path.read_bytes())
            times, made = time_cold(bench, count, headings, far, requests)
            table.row(f"{count:,}", *cells(times))
            table.row("Requests", *(f"{number:,}" for number in made), "", "")


def time_cold(
    bench: Bench, count: int, names: list[str], far: str, requests: Any
) -> tuple[dict[str, float], list[int]]:
    """Also gives the requests of each way's last run."""
    click, counts = bench.peer("ClickHouse"), []
    urls = [f"s3://{BUCKET}/{count}/{path.name}" for path in trips(bench, count)]
    source = f"s3('{far}/{BUCKET}/{count}/*.parquet', '{s3_servers.KEY_ID}', '{s3_servers.SECRET}', 'Parquet')"
    with ExitStack() as running:
        sockets = []

        def chill(name: str) -> None:
            running.close()
            if name.startswith("Weir"):
                sockets.append(running.enter_context(websocket(bench.weir, f"s3://{BUCKET}")))
            else:
                click.query("system drop schema cache")
                click.query("system drop parquet metadata cache")
            counts.append(requests.value)

        ways: list[Way] = [
            partial(by_shell, bench.weir, f"s3://{BUCKET}/{count}/*.parquet"),
            lambda test: sockets[-1](urls, test),
            partial(grouped, click, "_file", source, ""),
            partial(grouped, click, "_file", source, f"SETTINGS max_threads = {WAITING_THREADS}"),
        ]
        times = compare(bench.runs, dict(zip(names, ways, strict=True)), chill)
    return times, [after - before for before, after in itertools.pairwise([*counts, requests.value])][-len(names) :]
