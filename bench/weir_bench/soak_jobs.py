"""A long mixed load on data of a fixed size, under which memory, open files and disk must not creep up."""

import json
import random
import statistics
import subprocess
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from .jobs import Bench
from .measure import Table, check_agreement, ratio
from .shapes import SHAPES
from .systems import Weir

GROWTH = 1.1

MINUTES = 20
MEMORY_LIMIT = "512MiB"
SAMPLE_SECONDS = 2
# After each turn of a client.
PAUSE_SECONDS = 2
KEYS = 50_000
UPDATES_A_TURN = 1000
MESSAGES_A_TURN = 10_000

SCHEMA = """
create table accounts (id Int64 not null, owner Utf8, turns Int64, primary key (id), index by_owner global on (owner));
alter table accounts add changefeed changes with (format = "JSON", mode = "NEW_IMAGE", retention_period = Interval("PT1M"));
create topic events (consumer audit) with (retention_period = Interval("PT1M"), min_active_partitions = 4);
create table latest (id Int64 not null, note Utf8, primary key (id)) with (search_index = enabled);
create transfer pump from events to latest using ($msg) -> {
    $j = cast($msg._data as Json);
    return [<| id: Unwrap(json_value($j, "$.id" returning Int64)), note: json_value($j, "$.note") |>];
}"""
UPDATE = """declare $id as Int64; declare $note as Utf8;
upsert into accounts select $id as id, $note as owner, coalesce(max(turns), 0) + 1 as turns from accounts where id = $id"""


def feed(weir: Weir, count: int, *arguments: str) -> None:
    records = ({"id": random.randrange(KEYS), "note": random.randbytes(40).hex()} for _ in range(count))
    lines = "".join(json.dumps(record) + "\n" for record in records)
    subprocess.run([*weir.command, *arguments], input=lines.encode(), check=True)


def usage(server: int, weir: Weir) -> tuple[float, float, float]:
    disk_bytes = 0
    for file in weir.folder.rglob("*"):
        with suppress(FileNotFoundError):
            disk_bytes += file.stat().st_size
    resident_kb = int(Path(f"/proc/{server}/status").read_text().split("VmRSS:")[1].split()[0])
    return resident_kb / 1e3, len(list(Path(f"/proc/{server}/fd").iterdir())), disk_bytes / 1e6


def soak(bench: Bench) -> None:
    data = bench.data(next(shape for shape in SHAPES if shape.name == "trips-shuffled"), megabytes=25)
    weir, lake, done = bench.weir, bench.folder / "run/soak-lake", threading.Event()
    lines = ["--format", "newline-delimited"]
    clients: list[Callable[[], object]] = [
        lambda: feed(weir, UPDATES_A_TURN, "sql", "--input-framing", "newline-delimited", "-s", UPDATE),
        lambda: feed(weir, MESSAGES_A_TURN, "topic", "write", "events", *lines),
        lambda: weir.run("topic", "read", "events", "-c", "audit", "--to-end", *lines),
        lambda: weir.load(data, None),
        lambda: weir.query("select city, count(distinct street), avg(fare) from t group by city"),
        lambda: weir.run("search", random.randbytes(3).hex()),
        lambda: (
            weir.run("export", "file", "parquet", "-p", "latest", "-o", str(lake), "--overwrite"),
            weir.query(f"select max(note) from parquet_scan('{lake}')"),
        ),
        lambda: weir.query("create table copy as select * from accounts; commit; drop table copy"),
    ]

    def repeat(turn: Callable[[], object]) -> int:
        turns = 0
        while not done.wait(PAUSE_SECONDS):
            turn()
            turns += 1
        return turns

    with weir.served(MEMORY_LIMIT) as server, ThreadPoolExecutor(len(clients)) as pool:
        weir.create(data)
        weir.query(SCHEMA)
        running, samples = [pool.submit(repeat, client) for client in clients], []
        end = time.monotonic() + MINUTES * 60
        while time.monotonic() < end and not any(client.done() for client in running):
            time.sleep(SAMPLE_SECONDS)
            samples.append(usage(server, weir))
        done.set()
        turns = [client.result() for client in running]
        stored = weir.query("select sum(turns) from accounts")
        check_agreement("updates", {"sent": [[turns[0] * UPDATES_A_TURN]], "stored": stored})
        weir.run("transfer", "wait", "pump")
        weir.run("check")

    title = f"{MINUTES} minutes of mixed work under a limit of {MEMORY_LIMIT}: {sum(turns):,} commands"
    table = Table(title, "Mean of", "First quarter", "Second", "Third", "Last", "Last over second", "Peak")
    for name, values in zip(("Resident MB", "Open files", "Disk MB"), zip(*samples, strict=True), strict=True):
        size = len(values) // 4
        means = [statistics.mean(values[quarter * size :][:size]) for quarter in range(4)]
        growth = means[3] / means[1]
        table.row(name, *(f"{mean:.0f}" for mean in means), ratio(growth, growth <= GROWTH), f"{max(values):.0f}")
