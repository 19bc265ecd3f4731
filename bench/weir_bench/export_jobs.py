"""The timings of exports to files, each counted until its output is synced, and the memory that they take."""

import os
import re
import shutil
import statistics
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .datasets import Dataset
from .jobs import Bench, timed_import
from .measure import Table, check_agreement, duration, ratio, seconds, side_by_side
from .systems import DuckDB, Rows, System, Weir

SPEEDUP = 2.0
SIZE_SHARE = 1.1
MEMORY_GROWTH = 1.25
MEMORY_LIMIT = "256MiB"
STALL_SECONDS = 10
SHAPES = ("narrow", "prose")


@dataclass(frozen=True)
class Output:
    extension: str
    weir: tuple[str, ...]
    clickhouse: str
    duckdb: str


OUTPUTS = (
    Output("csv", ("csv", "--header"), "CSVWithNames", "format csv"),
    Output("json", ("json",), "JSONEachRow", "format json"),
    Output("parquet", ("parquet",), "Parquet", "format parquet"),
    Output("csv.gz", ("csv", "--header"), "CSVWithNames", "format csv, compression gzip"),
)


def files_in(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]


def fresh(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    os.sync()


def sync(folder: Path) -> None:
    subprocess.run(["sync", "--file-system", folder], check=True)


def write(system: System, output: Output, folder: Path) -> None:
    file = folder / f"t.{output.extension}"
    if isinstance(system, Weir):
        system.run("export", "file", *output.weir, "-p", "t", "-o", str(file))
        return
    if isinstance(system, DuckDB):
        system.query(f"copy t to '{folder}' ({output.duckdb}, per_thread_output)")
    else:
        system.query(f"select * from t into outfile '{file}' format {output.clickhouse}")
    sync(folder)


def read_back(reader: DuckDB, data: Dataset, output: Output, folder: Path) -> Rows:
    """A count and a digest of every value in the files, as DuckDB reads them."""
    reader.query(f"create or replace temp table back ({reader.column_list(data)})")
    options = "format csv, header, auto_detect false" if "csv" in output.extension else output.duckdb
    for file in files_in(folder):
        reader.query(f"copy back from '{file}' ({options})")
    return reader.query(f"select count(*), 'x' || bit_xor(hash({', '.join(data.schema.names)})) from back")


def timed_dd(size: int, folder: Path) -> float:
    fresh(folder)
    command = ["dd", "if=/dev/zero", f"of={folder}/zeros", "bs=1M", f"count={max(size >> 20, 1)}", "conv=fsync"]
    return seconds(lambda: subprocess.run(command, stderr=subprocess.DEVNULL, check=True))


def export_case(bench: Bench, table: Table, reader: DuckDB, data: Dataset, output: Output) -> None:
    folder = bench.folder / "run/exported"
    answers: dict[str, Rows] = {}
    sizes: dict[str, int] = {}
    disk_times: list[float] = []

    def trial(system: System) -> float:
        fresh(folder)
        elapsed = seconds(lambda: write(system, output, folder))
        if system.name not in answers:
            sizes[system.name] = sum(file.stat().st_size for file in files_in(folder))
            answers[system.name] = read_back(reader, data, output, folder)
        if system is bench.weir:
            disk_times.append(timed_dd(sizes[system.name], folder))
        return elapsed

    times = side_by_side(bench.systems, bench.runs, trial)
    check_agreement(f"{data.shape.name} as {output.extension}", answers)
    faster = min(bench.peers, key=lambda peer: times[peer.name])
    share, disk = sizes["Weir"] / sizes[faster.name], statistics.median(disk_times)
    table.row(
        data.shape.name,
        f"{output.extension}, {sizes['Weir'] / 1e6:.0f} MB",
        *bench.cells(times, SPEEDUP),
        ratio(share, share <= SIZE_SHARE),
        f"{duration(disk)}, {times['Weir'] / disk:.2f}x",
    )


def exports(bench: Bench) -> None:
    after = ["Size against the faster peer", "`dd conv=fsync`, and Weir's time against it"]
    table = bench.table("Export to synced files", "Shape", "Output", after=after)
    reader = DuckDB(bench.folder / "run/reader")
    for shape in (shape for shape in bench.shapes if shape.name in SHAPES):
        data = bench.data(shape)
        bench.load_everywhere(data)
        for output in OUTPUTS:
            export_case(bench, table, reader, data, output)
    reader.close()


def peak_mib(bench: Bench, *arguments: str) -> float:
    """The most that a fresh server holds while it runs one command."""
    bench.weir.run("stop")
    serve = [*bench.weir.command, "serve", "--memory-limit", MEMORY_LIMIT]
    with subprocess.Popen(serve, stderr=subprocess.PIPE) as server:
        assert server.stderr is not None
        server.stderr.readline()
        try:
            bench.weir.run(*arguments)
            return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[0]) / 1024
        finally:
            bench.weir.run("stop")


def export_memory(bench: Bench) -> None:
    sizes = bench.megabytes, 10 * bench.megabytes
    title = f"Peak resident size of an export, under a limit of {MEMORY_LIMIT}"
    table = Table(title, "Shape", "Output", *(f"{size} MB" for size in sizes), "Growth")
    folder, reader = bench.folder / "run/exported", DuckDB(bench.folder / "run/counter")
    stalled = f"select ParallelExport(* using parameters cmd='sleep {STALL_SECONDS}; cat > {folder}/t.csv') from t"
    cases = {
        "csv": ("export", "file", "csv", "-p", "t", "-o", f"{folder}/t.csv"),
        "parquet": ("export", "file", "parquet", "-p", "t", "-o", f"{folder}/t.parquet"),
        f"a command that stalls for {STALL_SECONDS} s": ("sql", "-s", stalled),
    }
    for shape in (shape for shape in bench.shapes if shape.name in SHAPES):
        peaks: dict[str, list[float]] = {name: [] for name in cases}
        for size in sizes:
            timed_import(bench.weir, bench.data(shape, megabytes=size), piped=False)
            for name, arguments in cases.items():
                fresh(folder)
                peaks[name].append(peak_mib(bench, *arguments))
                (file,) = files_in(folder)
                # DuckDB's parallel reader can take a line break inside quotes for the start of a row.
                options = "" if name == "parquet" else ", header = false, parallel = false"
                rows = reader.query(f"select count(*) from read_{file.suffix[1:]}('{file}'{options})")
                check_agreement(name, {"file": rows, "table": bench.weir.query("select count(*) from t")})
        for name, (usual, large) in peaks.items():
            growth = ratio(large / usual, large / usual <= MEMORY_GROWTH)
            table.row(shape.name, name, f"{usual:.0f} MiB", f"{large:.0f} MiB", growth)
    reader.close()
