"""The timings of imports, scans and output, each with its target. A ratio that misses its target is printed in bold."""

import os
import re
import shutil
import sqlite3
import statistics
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .datasets import Dataset, prepare
from .measure import Table, check_agreement, duration, ratio, seconds, side_by_side
from .shapes import Shape
from .systems import Rows, System, Weir

IMPORT_SPEEDUPS = {"csv": 3.0, "json": 2.0, "parquet": 2.0}
DISK_SHARE = 1.2
SCAN_SPEEDUP = 1.0
OUTPUT_SPEEDUP = 2.0
LARGE_RATE_SHARE = 0.75
LARGE_RESIDENT_SHARE = 1.25
ONE_ROW_SLOWDOWN = 3.0

MEMORY_LIMIT_MIB = 512


@dataclass(frozen=True)
class Bench:
    folder: Path
    weir: Weir
    peers: Sequence[System]
    shapes: Sequence[Shape]
    formats: Sequence[str]
    megabytes: int
    runs: int

    @property
    def systems(self) -> list[System]:
        return [self.weir, *self.peers]

    def peer(self, name: str) -> System:
        for system in self.peers:
            if system.name == name:
                return system
        raise SystemExit(f"this job needs {name} among the --peers")

    def data(self, shape: Shape, format: str = "csv", megabytes: int | None = None) -> Dataset:
        data = prepare(self.folder / "inputs", shape, format, megabytes or self.megabytes)
        subprocess.run(["cat", data.path], stdout=subprocess.DEVNULL, check=True)
        return data

    def table(self, title: str, *headings: str, after: Sequence[str] = ()) -> Table:
        return Table(title, *headings, *(system.name for system in self.systems), "Speed-up", *after)

    def cells(self, times: dict[str, float], target: float, against: str | None = None) -> list[str]:
        rivals = [time for name, time in times.items() if name != self.weir.name and against in (None, name)]
        speedup = min(rivals, default=0) / times[self.weir.name]
        return [*(duration(times.get(system.name)) for system in self.systems), ratio(speedup, speedup >= target)]

    def load_everywhere(self, data: Dataset) -> None:
        # Weir goes last, so that its first query comes straight after its import.
        for system in reversed(self.systems):
            timed_import(system, data, piped=False)


def timed_import(system: System, data: Dataset, piped: bool) -> float:
    system.create(data)
    os.sync()

    def through_cat() -> None:
        with subprocess.Popen(["cat", data.path], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as cat:
            system.load(data, cat.stdout)

    return seconds(through_cat if piped else lambda: system.load(data, None))


def import_case(bench: Bench, table: Table, data: Dataset, piped: bool) -> None:
    answers: dict[str, Rows] = {}
    disk: dict[str, int] = {}

    def trial(system: System) -> float:
        elapsed = timed_import(system, data, piped)
        if system.name not in answers:
            answers[system.name], disk[system.name] = system.fingerprint(data), system.disk_bytes()
        system.drop()
        return elapsed

    times = side_by_side(bench.systems, bench.runs, trial)
    check_agreement(data.path.name, answers)
    share = disk["Weir"] / disk.get("ClickHouse", float("nan"))
    source = f"{data.format}, {'pipe' if piped else 'file'}, {data.megabytes:.0f} MB"
    table.row(
        data.shape.name, source, *bench.cells(times, IMPORT_SPEEDUPS[data.format]), ratio(share, share <= DISK_SHARE)
    )


def imports(bench: Bench) -> None:
    table = bench.table("Import", "Shape", "Input", after=["Disk against ClickHouse"])
    for format in bench.formats:
        for shape in bench.shapes:
            data = bench.data(shape, format)
            for piped in (False, True):
                import_case(bench, table, data, piped)


def timed_query(sql: str, system: System) -> float:
    return seconds(lambda: system.query(sql))


def scans(bench: Bench) -> None:
    table = bench.table("Warm scans, straight after the import", "Shape", "Query")
    for shape in (shape for shape in bench.shapes if shape.scans):
        bench.load_everywhere(bench.data(shape))
        for number, sql in enumerate(shape.scans, start=1):
            check_agreement(sql, {system.name: system.query(sql) for system in bench.systems})
            times = {
                system.name: statistics.median(timed_query(sql, system) for _ in range(3 * bench.runs))
                for system in bench.systems
            }
            table.row(shape.name, str(number), *bench.cells(times, SCAN_SPEEDUP))


def timed_export(format: str, rows: int, system: System) -> float:
    def into_wc() -> None:
        with subprocess.Popen(["wc", "-l"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as wc:
            assert wc.stdin is not None
            system.export(format, wc.stdin)
            lines = int(wc.communicate()[0])
        # The peers' CSV has a header, and keeps the line breaks inside values.
        if lines < rows or (format == "json" and lines != rows):
            raise AssertionError(f"{system.name} wrote {lines} lines for {rows} rows")

    return seconds(into_wc)


def output(bench: Bench) -> None:
    table = bench.table("`select *` into a pipe", "Shape", "Format")
    for shape in bench.shapes:
        bench.load_everywhere(bench.data(shape))
        rows = int(str(bench.systems[-1].query("select count(*) from t")[0][0]))
        for format in ("json", "csv"):
            times = side_by_side(bench.systems, bench.runs, partial(timed_export, format, rows))
            table.row(shape.name, format, *bench.cells(times, OUTPUT_SPEEDUP))


def large(bench: Bench) -> None:
    headings = "Shape", "Usual size", "4 GB", "Share of the usual rate", "Peak resident size"
    table = Table(f"Import under a limit of {MEMORY_LIMIT_MIB} MiB", *headings)
    for shape in (shape for shape in bench.shapes if shape.name in ("prose", "trips-shuffled")):
        usual, big = bench.data(shape), bench.data(shape, megabytes=4000)
        usual_rate = usual.megabytes / statistics.median(
            timed_import(bench.weir, usual, piped=False) for _ in range(bench.runs)
        )
        with bench.weir.served(f"{MEMORY_LIMIT_MIB}MiB") as server:
            big_rate = big.megabytes / timed_import(bench.weir, big, piped=False)
            peak = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{server}/status").read_text())[0]
            # The keys are the numbers from 1, so a lost or repeated row shows.
            ((rows, last),) = bench.weir.query("select count(*), max(id) from t")
            check_agreement(big.path.name, {"count": [[rows]], "greatest key": [[last]]})
        share, peak_mib = big_rate / usual_rate, int(peak) / 1024
        resident = ratio(peak_mib / MEMORY_LIMIT_MIB, peak_mib <= LARGE_RESIDENT_SHARE * MEMORY_LIMIT_MIB)
        rates = f"{usual_rate:.0f} MB/s", f"{big_rate:.0f} MB/s"
        table.row(shape.name, *rates, ratio(share, share >= LARGE_RATE_SHARE), f"{peak_mib:.0f} MiB, {resident}")


def whole_command(command: list[str], answer: Path) -> float:
    """Spawns without `subprocess`, whose own work would flatter the slower command."""
    to_file = [(os.POSIX_SPAWN_OPEN, 1, str(answer), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)]
    return seconds(lambda: os.waitpid(os.posix_spawn(command[0], command, {}, file_actions=to_file), 0))


def one_row(bench: Bench) -> None:
    table = Table("One row by key from a million, whole command", "Weir", "sqlite3", "Weir's time against sqlite3")
    rows = [(key, f"name {key}") for key in range(1_000_000)]
    source, database = bench.folder / "run/keys.csv", bench.folder / "run/keys.sqlite"
    source.write_text("".join(f"{key},{name}\n" for key, name in rows))
    bench.weir.drop()
    bench.weir.query("create table t (id Int64, name Utf8, primary key (id))")
    bench.weir.run("import", "file", "csv", "-p", "t", str(source))
    with sqlite3.connect(database) as peer:
        peer.execute("create table t (id integer primary key, name text)")
        peer.executemany("insert into t values (?, ?)", rows)
    commands = {
        "weir": [*bench.weir.command, "sql", "--format", "csv", "-s"],
        "sqlite3": [shutil.which("sqlite3") or "sqlite3", "-csv", str(database)],
    }
    times: dict[str, list[float]] = {name: [] for name in commands}
    for key in range(0, len(rows), 3001):
        for name, command in commands.items():
            sql = f"select id, name from t where id = {key}"
            times[name].append(whole_command([*command, sql], bench.folder / f"run/{name}.out"))
    check_agreement("one row", {name: [[(bench.folder / f"run/{name}.out").read_text()]] for name in commands})
    ours, theirs = (statistics.median(values) for values in times.values())
    table.row(duration(ours), duration(theirs), ratio(ours / theirs, ours / theirs <= ONE_ROW_SLOWDOWN))
