"""A cluster against one node: what crosses the primary's link, how the work is shared, and what a second core buys.

Each node is in a network namespace of its own. Commands reach the primary by its local socket, so they add no traffic.
"""

import json
import os
import secrets
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import duckdb

from . import lake_jobs, namespaces
from .export_jobs import files_in, fresh
from .jobs import Bench, timed_import
from .measure import Table, check_agreement, duration, ratio
from .namespaces import Machine
from .shapes import SHAPES
from .systems import Rows, Weir

TRAFFIC_SHARE = 0.01
WORK_SHARES = (0.25, 0.42)
CPU_GROWTH = 1.25
SPEEDUP = 1.7

SHAPE = "trips-shuffled"
# The queries take tens of milliseconds at the first size, so what each costs by itself shows there.
SCALES = (1, 4)
LAKE_FILES = 200
# Real nodes have a disk each, and these share one.
IN_MEMORY = Path(f"/dev/shm/weir-bench-{os.getpid()}")
PORT = 2135
SETTLE_SECONDS = 300
# A node that takes less of a core than this has no merging or copying left.
QUIET_SHARE = 0.05


@dataclass(frozen=True)
class Work:
    name: str
    # What is timed. Each turn has a filter that none has had before, where it has one.
    run: Callable[[Weir, int], Rows]
    # Makes of its result what must be the same on any number of nodes, and cleans up.
    answer: Callable[[Rows], Rows]
    # Quick work is timed more often.
    turns_a_run: int = 5


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: list[float]
    traffic_bytes: float


@dataclass(frozen=True)
class Cluster:
    weir: Weir
    primary: Machine
    processes: list[int]

    def cpu_seconds(self) -> list[float]:
        # Linux numbers the clock of another process so, and `/proc` counts only hundredths.
        return [time.clock_gettime(~process << 3 | 2) for process in self.processes]

    def settle(self) -> None:
        """Waits until every node has its share and is idle."""
        deadline = time.monotonic() + SETTLE_SECONDS
        while time.monotonic() < deadline:
            lines = self.weir.run("cluster", "status", "--format", "json-unicode").splitlines()
            states, before = [json.loads(line)["state"] for line in lines], self.cpu_seconds()
            time.sleep(3)
            if states == ["ready"] * len(self.processes) and sum(self.cpu_seconds()) - sum(before) < 3 * QUIET_SHARE:
                return
        raise RuntimeError(f"the cluster did not settle: {states}")

    def cost(self, work: Work, runs: int, answers: list[Rows]) -> Cost:
        """Medians, after one turn that warms the caches."""
        costs = []
        for turn in range(runs * work.turns_a_run + 1):
            os.sync()
            traffic, cpu, start = self.primary.traffic_bytes(), self.cpu_seconds(), time.perf_counter()
            result = work.run(self.weir, turn)
            elapsed, used = time.perf_counter() - start, self.cpu_seconds()
            spent = [after - before for before, after in zip(cpu, used, strict=True)]
            costs.append(Cost(elapsed, spent, self.primary.traffic_bytes() - traffic))
            answer = work.answer(result)
            if turn == len(answers):
                answers.append(answer)
            check_agreement(work.name, {"one node": answers[turn], f"{len(self.processes)} nodes": answer})
        return Cost(
            statistics.median(cost.seconds for cost in costs[1:]),
            [statistics.median(own) for own in zip(*(cost.cpu_seconds for cost in costs[1:]), strict=True)],
            statistics.median(cost.traffic_bytes for cost in costs[1:]),
        )


def make_secrets(folder: Path, primary: Machine) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "cluster.key").touch(0o600)
    (folder / "cluster.key").write_text(secrets.token_hex(32))
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "tls.key"]
    names = ["-subj", "/CN=primary", "-addext", f"subjectAltName=IP:{primary.address}"]
    subprocess.run(
        ["openssl", "req", "-x509", *key, *names, "-out", "tls.crt"], cwd=folder, check=True, capture_output=True
    )


@contextmanager
def running(bench: Bench, machines: Sequence[Machine], cores: Sequence[int] | None) -> Iterator[Cluster]:
    """The primary has the benchmark's own database. With `cores`, each node is pinned to one of them."""
    folder, primary, processes = bench.folder / "run/cluster", machines[0], []
    with ExitStack() as started:
        for number, machine in enumerate(machines):
            node = bench.weir if number == 0 else Weir(bench.weir.binary, folder / f"node{number}")
            flags = ["--grpc", f"{machine.address}:{PORT}", "--cluster-key-file", str(folder / "cluster.key")]
            flags += ["--allow-path", str(bench.folder / "inputs"), "--allow-path", str(folder / "out")]
            flags += ["--allow-path", str(IN_MEMORY)]
            if number == 0:
                flags += ["--tls-cert", str(folder / "tls.crt"), "--tls-key", str(folder / "tls.key")]
                flags += ["--distribute-above", "0"]
            else:
                flags += ["--join", f"grpcs://{primary.address}:{PORT}", "--node-name", f"node{number}"]
            pin = ["taskset", "--cpu-list", str(cores[number])] if cores else []
            log = folder / f"node{number}.log"
            server = subprocess.Popen(
                machine.command(*pin, *node.command, "serve", *flags),
                stdout=subprocess.PIPE,
                stderr=started.enter_context(log.open("w")),
            )
            started.enter_context(server)
            started.callback(server.terminate)
            if not (server.stdout and server.stdout.readline()):
                raise RuntimeError(f"node {number} did not start: {log.read_text()}")
            processes.append(server.pid)
        cluster = Cluster(bench.weir, primary, processes)
        cluster.settle()
        yield cluster


def export(folder: Path, columns: Sequence[str], weir: Weir, _: int) -> Rows:
    call = f"ParallelExport({', '.join(columns)} using parameters path='{folder}/t.${{nodeName}}')"
    return weir.query(f"select {call} over (partition auto) from t")


def exported(folder: Path, reports: Rows) -> Rows:
    """A digest of the lines that does not depend on their order or their files."""
    if len(files_in(folder)) != len(reports):
        raise AssertionError(f"{len(reports)} nodes reported an export, and it has {len(files_in(folder))} files")
    lines = f"read_csv('{folder}/t.*', columns = {{'line': 'varchar'}}, delim = '\t', quote = '', auto_detect = false)"
    digest = duckdb.connect().execute(f"select count(*), 'x' || sum(hash(line)) from {lines}").fetchall()
    fresh(folder)
    return [list(row) for row in digest]


def aggregation(weir: Weir, turn: int) -> Rows:
    measures = "count(*), sum(fare), avg(tip), max(ended), sum(length(street))"
    return weir.query(f"select city, {measures} from t where distance > {turn / 100:.2f} group by city")


def keys(pattern: str, weir: Weir, turn: int) -> Rows:
    return lake_jobs.by_shell(weir, pattern, f"distance > {2.005 + turn / 100:.3f}")


def in_order(rows: Rows) -> Rows:
    return sorted(rows, key=lambda row: str(row[0]))


def percent(share: float, met: bool, digits: int = 0) -> str:
    return f"{share:.{digits}%}" if met else f"**{share:.{digits}%}**"


def cluster(bench: Bench) -> None:
    cores = sorted(os.sched_getaffinity(0)) if namespaces.are_available() else []
    if len(cores) < 2:
        print("\nCluster: not timed, since it needs Linux, root, two cores, ip, taskset and openssl.")
        return
    try:
        for scale in SCALES:
            at_size(replace(bench, megabytes=scale * bench.megabytes), cores, with_export=scale == SCALES[0])
    finally:
        shutil.rmtree(IN_MEMORY, ignore_errors=True)


def at_size(bench: Bench, cores: Sequence[int], with_export: bool) -> None:
    data = bench.data(next(shape for shape in SHAPES if shape.name == SHAPE), megabytes=4 * bench.megabytes)
    pattern, out = f"{lake_jobs.trips(bench, LAKE_FILES)[0].parent}/*.parquet", bench.folder / "run/cluster/out"
    works = [Work("Aggregation", aggregation, in_order), Work("Lake keys", partial(keys, pattern), in_order)]
    if with_export:
        for name, folder in (("Export to memory", IN_MEMORY), ("Export", out)):
            fresh(folder)
            works.insert(0, Work(name, partial(export, folder, data.schema.names), partial(exported, folder), 1))
    bench.weir.close()
    timed_import(bench.weir, data, piped=False)
    bench.weir.run("stop")
    table_bytes, answers = bench.weir.disk_bytes(), {work.name: list[Rows]() for work in works}

    with namespaces.machines(3) as machines:
        make_secrets(out.parent, machines[0])
        fresh(out)

        def costs(nodes: int, cores: Sequence[int] | None) -> list[Cost]:
            with running(bench, machines[:nodes], cores) as own:
                return [own.cost(work, bench.runs, answers[work.name]) for work in works]

        title = f"Three nodes against one, with {data.megabytes:.0f} MB of CSV stored in {table_bytes / 1e6:.0f} MB"
        traffic = "The primary's traffic", "Against the stored table"
        table = Table(title, "Work", *traffic, "Each node's CPU", "CPU, one node", "Three nodes", "Growth")
        for work, one, three in zip(works, costs(1, None), costs(3, None), strict=True):
            share, alone, total = three.traffic_bytes / table_bytes, sum(one.cpu_seconds), sum(three.cpu_seconds)
            shares = (own / total for own in three.cpu_seconds)
            table.row(
                work.name,
                f"{three.traffic_bytes / 1e3:,.0f} kB",
                percent(share, share < TRAFFIC_SHARE or not work.name.startswith("Export"), digits=3),
                ", ".join(percent(own, WORK_SHARES[0] <= own <= WORK_SHARES[1]) for own in shares),
                *map(duration, (alone, total)),
                ratio(total / alone, total / alone <= CPU_GROWTH),
            )

        table = Table("Nodes pinned to a core each", "Work", "One node", "Two nodes", "Speed-up")
        for work, one, two in zip(works, costs(1, cores), costs(2, cores), strict=True):
            speedup = one.seconds / two.seconds
            table.row(work.name, duration(one.seconds), duration(two.seconds), ratio(speedup, speedup >= SPEEDUP))
    bench.weir.close()
