"""A table's way into files and back: output, exports, lakes and dumps."""

import shutil
import time
from functools import partial
from pathlib import Path

from ..datasets import Dataset
from ..export_jobs import OUTPUTS, fresh, sync, write
from ..jobs import timed_export
from ..measure import check_agreement, seconds
from ..systems import ClickHouse, DuckDB, Rows, System, Weir
from .timings import Survey

PARQUET = next(own for own in OUTPUTS if own.extension == "parquet")
PARTITIONS = 1000
SETTLING_SECONDS = 0.05


def exports(own: Survey, data: Dataset) -> None:
    def export(system: System) -> float:
        fresh(folder := own.bench.folder / "run/exported")
        return seconds(partial(write, system, PARQUET, folder))

    own.record(f"{data.shape.name}: output", {system.name: timed_export("csv", 1, system) for system in own.systems})
    for name, receive in own.receivers.items():
        own.record(f"{data.shape.name}: output", {name: seconds(partial(receive, "select * from t"))})
    own.record(f"{data.shape.name}: export", {system.name: export(system) for system in own.systems})

    # Only here may a network user write.
    file = own.bench.folder / "run/lake/exported/t.parquet"
    call = f"ParallelExport({', '.join(data.schema.names)} using parameters path='{file}', format='parquet')"
    rows = {"table": own.bench.weir.query("select count(*) from t")}
    for name, ask in own.scripters.items():
        fresh(file.parent)
        own.record(f"{data.shape.name}: export", {name: seconds(partial(ask, f"select {call} over () from t"))})
        rows[name] = own.bench.peer(DuckDB.name).query(f"select count(*) from '{file}'")
    check_agreement("the rows exported", rows)
    shutil.rmtree(file.parent)


def query_files(own: Survey, case: str, sql: str, folder: Path, pattern: str) -> None:
    """Each way's first query finds the files under a name that nothing has cached."""
    first: dict[str, float] = {}
    again: dict[str, float] = {}
    answers: dict[str, Rows] = {}
    # Or the first to ask would pay for files that have only just been written.
    sync(folder)
    time.sleep(SETTLING_SECONDS)
    for name, ask in own.askers.items():
        folder = folder.rename(folder.with_name(f"{case}-{own.megabytes}-{name}".replace(",", "")))
        function = "file" if name == ClickHouse.name else "read_parquet"
        work = partial(ask, sql.replace("from t", f"from {function}('{folder}/{pattern}')"))
        first[name], again[name], answers[name] = seconds(work), seconds(work), work()
    shutil.rmtree(folder)
    check_agreement(case, answers)
    own.record(f"{case}: lake, first", first)
    own.record(f"{case}: lake, again", again)


def lake(own: Survey, data: Dataset) -> None:
    fresh(folder := own.bench.folder / "run/lake/new")
    own.bench.peer(DuckDB.name).query(f"copy t to '{folder}/t.parquet'")
    query_files(own, data.shape.name, data.shape.scans[0], folder, "t.parquet")


def partitioned_lake(own: Survey, data: Dataset) -> None:
    folder, rows = own.bench.folder / "run/lake/new", f"select t.*, driver % {PARTITIONS} as part from t"

    def export(system: System) -> None:
        if isinstance(system, Weir):
            options = "--partition-by", "part", "--omit-partition-columns", "-o", str(folder)
            system.run("export", "file", "parquet", "-s", rows, *options)
        else:
            system.query(f"copy ({rows}) to '{folder}' (format parquet, partition_by part)")
            sync(folder)

    for system in own.bench.weir, own.remote, own.bench.peer(DuckDB.name):
        fresh(folder)
        own.record("1,000 directories: export", {system.name: seconds(partial(export, system))})
    query_files(own, "1,000 directories", data.shape.scans[0], folder, "*/*.parquet")


def dumps(own: Survey, data: Dataset) -> None:
    """Leaves no table."""
    folder = own.bench.folder / "run/dumped"
    statements = {
        DuckDB.name: (f"export database '{folder}/t' (format parquet)", f"import database '{folder}/t'"),
        ClickHouse.name: (f"backup table t to File('{folder}/t')", f"restore table t from File('{folder}/t')"),
    }

    def dump(system: System) -> None:
        if isinstance(system, Weir):
            system.run("tools", "dump", "-p", "t", "-o", f"{folder}/t")
        else:
            system.query(statements[system.name][0])
            sync(folder)

    def restore(system: System) -> None:
        if isinstance(system, Weir):
            system.run("tools", "restore", "-p", ".", "-i", f"{folder}/t")
        else:
            system.query(statements[system.name][1])
            sync(folder)

    def both(system: System) -> float:
        fresh(folder)
        own.record(f"{data.shape.name}: dump", {system.name: seconds(partial(dump, system))})
        system.drop()
        return seconds(partial(restore, system))

    own.changes(f"{data.shape.name}: restore", data, both)
    for system in own.bench.systems:
        system.drop()
