"""The timings of transfers: a backlog beside ClickHouse, one message's delay, and idle cost."""

import os
import re
import statistics
import subprocess
import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from .jobs import Bench
from .measure import Table, check_agreement, duration, ratio, seconds, side_by_side
from .messages import MESSAGES, lines
from .systems import ClickHouse, System

SPEEDUP = 2.0
DELAY_SYNCS = 5
DELAY_SECONDS = 0.002
DELAY_MESSAGES = 500
IDLE_TRANSFERS = 1000
IDLE_SECONDS = 10


@dataclass(frozen=True)
class Case:
    name: str
    messages: str
    # The script that makes `web/log`, `web/requests` and `web/parse`.
    script: str
    clickhouse_table: str
    clickhouse_select: str
    digest: str


JSON = Case(
    "JSON into 9 columns, ascending keys",
    "events",
    """
    create topic `web/log`;
    create table `web/requests` (id Uint64 not null, at Datetime, user Uint32, kind Utf8, country Utf8, amount Double,
                                 items Uint16, paid Bool, note Utf8, primary key (id));
    create transfer `web/parse` from `web/log` to `web/requests` using ($msg) -> {
        $j = cast($msg._data as Json);
        return [<|
            id: Unwrap(json_value($j, "$.id" returning Uint64)),
            at: cast(json_value($j, "$.at") as Datetime),
            user: json_value($j, "$.user" returning Uint32),
            kind: json_value($j, "$.kind"),
            country: json_value($j, "$.country"),
            amount: json_value($j, "$.amount" returning Double),
            items: json_value($j, "$.items" returning Uint16),
            paid: json_value($j, "$.paid" returning Bool),
            note: json_value($j, "$.note")
        |>];
    }""",
    """(id UInt64, at DateTime('UTC'), user UInt32, kind String, country String, amount Float64, items UInt16,
        paid Bool, note String) engine = ReplacingMergeTree order by id""",
    # One JSONExtract into a tuple parses each line once, which is ClickHouse's quickest way.
    """with JSONExtract(line, 'Tuple(id UInt64, at String, user UInt32, kind String, country String, amount Float64,
                                     items UInt16, paid Bool, note String)') as j
       select j.1, toDateTime(left(j.2, 19), 'UTC'), j.3, j.4, j.5, j.6, j.7, j.8, j.9""",
    """count(*), sum(id), min(at), max(at), sum(user), sum(length(kind) + length(country) + length(note)),
       sum(amount), sum(items), sum(if(paid, 1, 0))""",
)

NGINX = Case(
    "The nginx example",
    "requests",
    (Path(__file__).parents[2] / "examples/nginx/transfer.sql").read_text(),
    """(partition UInt32, offset UInt64, line UInt64, at DateTime('UTC'), address String, user String, method String,
        path String, protocol String, status UInt32, bytes UInt64, referer String, agent String)
       engine = ReplacingMergeTree order by (partition, offset, line)""",
    """with splitByChar('"', line) as quoted, splitByChar(' ', quoted[1]) as who,
            splitByChar(' ', quoted[2]) as request, splitByChar(' ', quoted[3]) as answer
       select 0, number, 0, parseDateTime(substring(who[4], 2), '%d/%b/%Y:%H:%i:%s', 'UTC'), who[1], who[3],
              request[1], request[2], request[3], toUInt32OrZero(answer[2]), toUInt64OrZero(answer[3]), quoted[4],
              decodeURLFormComponent(quoted[6])""",
    """count(*), sum(offset), sum(if(at > cast('2031-05-06T05:00:00' as Datetime), 1, 0)), sum(status), sum(bytes),
       sum(length(address) + length(user) + length(method) + length(path) + length(protocol)),
       sum(length(referer) + length(agent))""",
)

INDEXED = replace(
    JSON,
    name="The same, with two indexes and a changefeed",
    script=f"""{JSON.script}; alter table `web/requests` add index by_user global on (user),
        add index by_kind global on (kind), add changefeed changes with (format = 'JSON', mode = 'KEYS_ONLY')""",
    clickhouse_table=JSON.clickhouse_table.replace(
        "note String)",
        "note String, projection by_user (select user, id order by user), "
        "projection by_kind (select kind, id order by kind))",
    ).replace("Replacing", ""),
)

CASES = [JSON, replace(JSON, name="The same, keys in no order", messages="scattered"), INDEXED, NGINX]


def backlog(bench: Bench, case: Case) -> dict[str, float]:
    weir, clickhouse, source = bench.weir, bench.peer(ClickHouse.name), lines(bench.folder, case.messages)
    clickhouse.query("create or replace table raw (number UInt64, line String) engine = MergeTree order by tuple()")
    numbered = f"select rowNumberInAllBlocks(), line from file('{source}', LineAsString) settings max_threads = 1"
    clickhouse.query(f"insert into raw {numbered}; optimize table raw final")

    def trial(system: System) -> float:
        if system is clickhouse:
            synced = "settings fsync_after_insert = 1, fsync_part_directory = 1"
            clickhouse.drop()
            clickhouse.query(f"create table t {case.clickhouse_table} {synced}; system stop merges t")
            return seconds(lambda: clickhouse.query(f"insert into t {case.clickhouse_select} from raw"))
        weir.close()
        weir.query(f"{case.script}; alter transfer `web/parse` set (state = 'paused')")
        weir.run("topic", "write", "web/log", "--format", "newline-delimited", "--file", str(source))

        def transfer() -> None:
            weir.query("alter transfer `web/parse` set (state = 'active')")
            weir.run("transfer", "wait", "web/parse")

        elapsed = seconds(transfer)
        answers[weir.name] = weir.query(f"select {case.digest} from `web/requests`")
        # Its compaction would take cores from the peer.
        weir.close()
        return elapsed

    answers: dict[str, list[list[object]]] = {}
    times = side_by_side([weir, clickhouse], bench.runs, trial)
    answers[clickhouse.name] = clickhouse.query(f"select {case.digest} from t")
    check_agreement(case.name, answers)
    return times


def sync_seconds(folder: Path) -> float:
    """How long this disk takes to sync a small write."""
    with (folder / "synced").open("wb", buffering=0) as file:
        file.write(bytes(1 << 20))
        os.fsync(file.fileno())

        def append(number: int) -> None:
            os.pwrite(file.fileno(), b"x" * 200, 200 * number)
            os.fdatasync(file.fileno())

        return statistics.median(seconds(partial(append, number)) for number in range(500))


def delay(bench: Bench) -> float:
    """From handing a line to an open `topic write` until an open `sql` sees its row. The write's own sync is inside."""
    weir = bench.weir
    weir.query(JSON.script)
    write = [*weir.command, "topic", "write", "web/log", "--format", "newline-delimited"]
    script = "declare $id as Uint64; select id from `web/requests` where id = $id; select 'done'"
    ask = [*weir.command, "sql", "-s", script, "--input-framing", "newline-delimited", "--format", "csv"]
    with (
        subprocess.Popen(write, stdin=subprocess.PIPE, bufsize=0) as writer,
        subprocess.Popen(ask, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as asker,
    ):

        def is_visible(line: bytes) -> bool:
            assert asker.stdin is not None and asker.stdout is not None
            os.write(asker.stdin.fileno(), line)
            return asker.stdout.readline() != b'"done"\n' and bool(asker.stdout.readline())

        def send(line: bytes) -> float:
            assert writer.stdin is not None
            time.sleep(0.005)
            start = time.perf_counter()
            writer.stdin.write(line)
            while not is_visible(line):
                pass
            return time.perf_counter() - start

        with lines(bench.folder, "events").open("rb") as source:
            return statistics.median(send(source.readline()) for _ in range(DELAY_MESSAGES))


def idle_cost(bench: Bench, transfers: int) -> list[str]:
    weir = bench.weir
    with weir.served("1GB") as server:
        weir.query("create table t (n Uint64, primary key (n))")
        for number in range(transfers):
            weir.query(
                f"create topic s{number}; create transfer x{number} from s{number} to t using ($m) -> ([<|n: {number}|>])"
            )
            weir.run("topic", "write", f"s{number}")
            weir.run("transfer", "wait", f"x{number}")
        check_agreement("idle transfers", {"expected": [[transfers]], weir.name: weir.query("select count(*) from t")})
        process = Path(f"/proc/{server}")

        def processor_seconds() -> float:
            return sum(int((task / "schedstat").read_text().split()[0]) for task in (process / "task").iterdir()) / 1e9

        # The threads that ran commands linger a while.
        time.sleep(12)
        before = processor_seconds()
        time.sleep(IDLE_SECONDS)
        used = (processor_seconds() - before) / IDLE_SECONDS
        status = dict(re.findall(r"(\w+):\s+(\d+)", (process / "status").read_text()))
        files = len(list((process / "fd").iterdir()))
        return [f"{used:.3%}", status["Threads"], str(files), f"{int(status['VmRSS']) >> 10} MiB"]


def transfers(bench: Bench) -> None:
    table = Table(f"Transfers: a backlog of {MESSAGES:,} messages", "Work", "Weir", "ClickHouse", "Speed-up")
    for case in CASES:
        ours, theirs = backlog(bench, case).values()
        table.row(case.name, duration(ours), duration(theirs), ratio(theirs / ours, theirs / ours >= SPEEDUP))


def quiet_transfers(bench: Bench) -> None:
    bench.weir.close()
    sync, median = sync_seconds(bench.folder / "run"), delay(bench)
    allowed = max(DELAY_SYNCS * sync, DELAY_SECONDS)
    table = Table("One message, from a write to its row", "Median", "One sync", "Allowed", "Share of that")
    table.row(
        *(f"{value * 1000:.2f} ms" for value in (median, sync, allowed)), ratio(median / allowed, median <= allowed)
    )
    table = Table("An idle server", "Topics with transfers", "Of one core", "Threads", "Open files", "Resident")
    for count in (1, IDLE_TRANSFERS):
        table.row(f"{count:,}", *idle_cost(bench, count))
