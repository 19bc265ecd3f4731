"""YDB's protocol on loopback: bulk upserts against an import, rows by key against PostgreSQL, and start-up."""

import os
import re
import shutil
import socket
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import grpc
import pyarrow as pa
import pyarrow.csv
from ydb import _apis as apis

from .datasets import Dataset
from .jobs import Bench, timed_import
from .measure import Table, check_agreement, duration, ratio, seconds
from .remote_jobs import remote_client

BULK_SHARE = 0.5
WRITE_SPEEDUP = 2.0
READ_SPEEDUP = 1.0
START_SLOWDOWN = 3.0

REQUEST_BYTES = 16 << 20
REQUESTS_IN_FLIGHT = 3
CONNECTIONS = 64
KEYS = 100_000
SECONDS = 5
SUCCESS = 400_000

# The work, its name in `weir workload kv`, the statement for PostgreSQL, and the target.
BY_KEY = [
    (
        "Durable one-row upserts",
        "upsert",
        "insert into kv values (:k, 'abcdefgh') on conflict (c0) do update set c1 = excluded.c1",
        WRITE_SPEEDUP,
    ),
    ("Point reads", "select", "select c0, c1 from kv where c0 = :k", READ_SPEEDUP),
    ("Point reads with ReadRows", "read-rows", "select c0, c1 from kv where c0 = :k", READ_SPEEDUP),
]


def csv_requests(data: Dataset) -> Iterator[bytes]:
    with data.path.open("rb") as file:
        file.readline()
        while text := file.read(REQUEST_BYTES) + file.readline():
            # A line break inside quotes ends no record.
            while text.count(b'"') % 2:
                text += file.readline()
            yield apis.ydb_table.BulkUpsertRequest(table="t", data=text, csv_settings={}).SerializeToString()


def arrow_requests(data: Dataset) -> Iterator[bytes]:
    types = {field.name: pa.string() if field.type == pa.string_view() else field.type for field in data.schema}
    batches = pyarrow.csv.open_csv(
        data.path,
        pyarrow.csv.ReadOptions(block_size=REQUEST_BYTES),
        pyarrow.csv.ParseOptions(newlines_in_values=True),
        pyarrow.csv.ConvertOptions(
            column_types=types, strings_can_be_null=True, quoted_strings_can_be_null=False, null_values=[""]
        ),
    )
    settings = {"schema": batches.schema.serialize().to_pybytes()}
    for batch in batches:
        # NULLs take far more room in Arrow than in CSV.
        rows = max(1, batch.num_rows * 2 * REQUEST_BYTES // batch.nbytes)
        for start in range(0, batch.num_rows, rows):
            piece = batch.slice(start, rows).serialize().to_pybytes()
            request = apis.ydb_table.BulkUpsertRequest(table="t", data=piece, arrow_batch_settings=settings)
            yield request.SerializeToString()


def send_all(address: str, requests: list[bytes]) -> None:
    with grpc.insecure_channel(address) as channel, ThreadPoolExecutor(REQUESTS_IN_FLIGHT) as threads:
        for reply in threads.map(channel.unary_unary("/Ydb.Table.V1.TableService/BulkUpsert"), requests):
            operation = apis.ydb_table.BulkUpsertResponse.FromString(reply).operation
            assert operation.status == SUCCESS, operation.issues


def bulk_upserts(bench: Bench) -> None:
    """The requests are made beforehand, as the file is."""
    table = Table("BulkUpsert", "Shape", "Form", "Local import of CSV", "BulkUpsert", "Share of the local rate")
    weir = bench.weir
    with remote_client(weir) as remote:
        for shape in bench.shapes:
            data = bench.data(shape)
            local = statistics.median(timed_import(weir, data, piped=False) for _ in range(bench.runs))
            imported = weir.fingerprint(data)
            for form, make in [("Arrow", arrow_requests), ("CSV", csv_requests)]:
                send, times = partial(send_all, remote.command[-1].split("//")[1], list(make(data))), []
                for _ in range(bench.runs):
                    weir.create(data)
                    os.sync()
                    times.append(seconds(send))
                check_agreement(shape.name, {"import": imported, form: weir.fingerprint(data)})
                taken = statistics.median(times)
                table.row(
                    shape.name,
                    form,
                    duration(local),
                    duration(taken),
                    ratio(local / taken, local / taken >= BULK_SHARE),
                )


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def postgresql(folder: Path) -> Iterator[list[str]]:
    """A new cluster that syncs each commit, as it does by default. Gives the flags that reach it."""
    programs, port = max(Path("/usr/lib/postgresql").glob("*/bin")), str(free_port())
    # It refuses to run as root.
    user = "postgres" if os.geteuid() == 0 else None
    folder.mkdir()
    if user:
        shutil.chown(folder, user)
    run = partial(subprocess.run, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    run([programs / "initdb", "--no-sync", "--auth", "trust", "--username", "bench", "."])
    settings = f"-p {port} -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c shared_buffers=512MB -c ssl=off"
    run([programs / "pg_ctl", "-D", ".", "-o", settings, "start"])
    try:
        yield ["-h", "127.0.0.1", "-p", port, "-U", "bench", "postgres"]
    finally:
        run([programs / "pg_ctl", "-D", ".", "-m", "immediate", "stop"])


def pgbench(flags: list[str], statement: str) -> float:
    script = f"\\set k random(0, {KEYS - 1})\n{statement};\n"
    load = ["-n", "-M", "prepared", "-c", str(CONNECTIONS), "-j", str(os.cpu_count()), "-T", str(SECONDS), "-f", "-"]
    report = subprocess.run(["pgbench", *load, *flags], input=script, text=True, capture_output=True, check=True).stdout
    return float(re.findall(r"tps = ([\d.]+)", report)[0])


def by_key(bench: Bench) -> None:
    table = Table(f"Transactions a second from {CONNECTIONS} connections", "Work", "Weir", "PostgreSQL", "Speed-up")
    with remote_client(bench.weir) as remote, postgresql(bench.folder / "run/postgresql") as flags:
        remote.run("workload", "kv", "init", "--init-upserts", str(KEYS))
        fill = f"insert into kv select n, 'abcdefgh' from generate_series(0, {KEYS - 1}) as n"
        setup = ["-c", "create table kv (c0 bigint primary key, c1 text not null)", "-c", fill, "-c", "vacuum analyze"]
        subprocess.run(["psql", "-q", *setup, *flags], check=True)

        def workload(operation: str) -> float:
            load = ["-t", str(CONNECTIONS), "-s", str(SECONDS), "--max-first-key", str(KEYS), "--quiet"]
            _, _, rate, _, errors, *_ = remote.run("workload", "kv", "run", operation, *load).splitlines()[-1].split()
            assert int(errors) == 0
            return float(rate)

        for work, operation, statement, target in BY_KEY:
            rates = [(workload(operation), pgbench(flags, statement)) for _ in range(bench.runs)]
            ours, theirs = (statistics.median(own) for own in zip(*rates, strict=True))
            table.row(work, f"{ours:,.0f}", f"{theirs:,.0f}", ratio(ours / theirs, ours / theirs >= target))


def frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


def select_one() -> bytes:
    """A whole HTTP/2 request, so that no client library's back-off or start-up is timed."""
    fields = {
        ":method": "POST",
        ":scheme": "http",
        ":path": "/Ydb.Query.V1.QueryService/ExecuteQuery",
        "content-type": "application/grpc",
    }
    headers = b"".join(
        bytes([0, len(name), *name.encode(), len(value), *value.encode()]) for name, value in fields.items()
    )
    message = apis.ydb_query.ExecuteQueryRequest(query_content={"text": "select 1 as answer"}).SerializeToString()
    return (
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
        + frame(4, 0, 0, b"")
        + frame(1, 4, 1, headers)
        + frame(0, 1, 1, len(message).to_bytes(5) + message)
    )


def first_answer(folder: Path, command: Callable[[str], list[str]], request: bytes, answer: bytes) -> float:
    folder.mkdir()
    port, start = free_port(), time.perf_counter()
    with subprocess.Popen(command(str(port)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while (connection := socket.socket()).connect_ex(("127.0.0.1", port)) != 0:
                connection.close()
                assert server.poll() is None, "the server did not start"
                time.sleep(0.0002)
            with connection:
                connection.sendall(request)
                received = b""
                while answer not in received:
                    more = connection.recv(1 << 16)
                    assert more, "the server gave no answer"
                    received += more
                return time.perf_counter() - start
        finally:
            server.kill()
            server.wait()
            shutil.rmtree(folder)


def start_up(bench: Bench) -> None:
    table = Table("From an empty directory to the first answer", "Weir", "Redis", "Slow-down")
    folder = bench.folder / "run/empty"

    def weir(port: str) -> list[str]:
        return [str(bench.weir.binary), "--data", str(folder), "serve", "--grpc", port, "--anonymous"]

    def redis(port: str) -> list[str]:
        return ["redis-server", "--bind", "127.0.0.1", "--port", port, "--dir", str(folder)]

    trials = [(weir, select_one(), b"answer"), (redis, b"PING\r\n", b"PONG")]
    times = [[first_answer(folder, *trial) for trial in trials] for _ in range(7 * bench.runs)]
    ours, theirs = (statistics.median(own) for own in zip(*times, strict=True))
    table.row(duration(ours), duration(theirs), ratio(ours / theirs, ours / theirs <= START_SLOWDOWN))
