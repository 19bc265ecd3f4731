"""One server, each interface to it and each peer, and the times that they take."""

import itertools
import json
import re
import statistics
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import ydb
from websockets.sync.client import connect

from ..datasets import Dataset
from ..jobs import Bench
from ..lake_jobs import ask_socket
from ..measure import check_agreement, seconds
from ..systems import Rows, System, Weir

OTHER_WAYS = ("Remote", "SDK", "WebSocket")
LAST_MESSAGE = re.compile(rb'{"messageType":"DATA",[^,]*,"batchSerial":(\d+),"totalBatches":\1,')

Ask = Callable[[str], Rows]


@dataclass
class Survey:
    bench: Bench
    remote: Weir
    askers: dict[str, Ask]
    # Each takes all the rows of a query without decoding them, and counts their bytes.
    receivers: dict[str, Callable[[str], int]]
    # The SDK and the WebSocket, for what only YQL can say.
    scripters: dict[str, Ask]
    # By work and then by size: each way's time.
    times: dict[str, dict[int, dict[str, float]]] = field(default_factory=dict)
    megabytes: int = 0

    @property
    def systems(self) -> list[System]:
        return [self.bench.weir, self.remote, *self.bench.peers]

    def record(self, work: str, times: dict[str, float]) -> None:
        self.times.setdefault(work, {}).setdefault(self.megabytes, {}).update(times)

    def scaled(self, count: int) -> int:
        """`count` is that at the largest size."""
        return count * self.megabytes // self.bench.megabytes

    def changes(self, work: str, data: Dataset, trial: Callable[[System], float]) -> None:
        """The trial must leave the same rows in every system."""
        self.record(work, {system.name: trial(system) for system in reversed(self.systems)})
        check_agreement(work, {system.name: system.fingerprint(data) for system in self.bench.systems})

    def compare(self, work: str, ways: dict[str, Callable[[], Rows]]) -> None:
        check_agreement(work, {name: way() for name, way in ways.items()})
        runs = range(self.bench.runs)
        self.record(work, {name: statistics.median(seconds(way) for _ in runs) for name, way in ways.items()})

    def query(self, work: str, sql: str) -> None:
        self.compare(work, {name: partial(ask, sql) for name, ask in self.askers.items()})

    def scans(self, case: str, data: Dataset) -> None:
        for work, sql in zip(("group", "key"), data.shape.scans, strict=True):
            self.query(f"{case}: {work}", sql)


@contextmanager
def interfaces(bench: Bench) -> Iterator[Survey]:
    bench.weir.close()
    listeners = ["--grpc", "0", "--http", "0", "--anonymous", "--allow-path", str(bench.folder / "run/lake")]
    serve = [*bench.weir.command, "serve", *listeners]
    (bench.folder / "run/lake").mkdir(exist_ok=True)
    with subprocess.Popen(serve, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        assert server.stdout is not None
        grpc, http, requests = server.stdout.readline().strip(), server.stdout.readline().strip(), itertools.count()
        try:
            with (
                ydb.Driver(endpoint=grpc, database="/local") as driver,
                ydb.QuerySessionPool(driver) as pool,
                connect(http.replace("http", "ws") + "/ws", proxy=None, max_size=None, ping_interval=None) as socket,
            ):

                def by_sdk(sql: str) -> Rows:
                    return [list(row[:]) for part in pool.execute_with_retries(sql) for row in part.rows]

                def by_socket(sql: str, engine: str = "DUCKDB") -> Rows:
                    return ask_socket(socket, {"requestId": str(next(requests)), "sql": sql, "engine": engine})

                def as_arrow(sql: str) -> int:
                    with pool.checkout() as session:
                        parts = session.execute(sql, result_set_format=ydb.QueryResultSetFormat.ARROW)
                        return sum(len(part.data) for part in parts)

                def as_columns(sql: str) -> int:
                    request = {"messageType": "SQL_QUERY", "requestId": str(next(requests)), "layout": "columns"}
                    socket.send(json.dumps(request | {"sql": sql}))
                    received = 0
                    while not LAST_MESSAGE.match(message := socket.recv(decode=False)):
                        received += len(message)
                    return received + len(message)

                driver.wait(timeout=10)
                scripters: dict[str, Ask] = {"SDK": by_sdk, "WebSocket": partial(by_socket, engine="YQL")}
                own = Survey(bench, bench.weir.remote(grpc), {}, {"SDK": as_arrow, "WebSocket": as_columns}, scripters)
                own.askers = {each.name: each.query for each in own.systems} | {"SDK": by_sdk, "WebSocket": by_socket}
                yield own
        finally:
            bench.weir.close()
