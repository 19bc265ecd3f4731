"""The command line over loopback, against the same commands on the same server's local socket."""

import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from .datasets import Dataset
from .export_jobs import OUTPUTS, SHAPES, Output, files_in, fresh, write
from .jobs import Bench, timed_import
from .measure import Table, check_agreement, duration, ratio, seconds, side_by_side
from .systems import Rows, System, Weir

RATE_SHARE = 0.8


@contextmanager
def remote_client(local: Weir) -> Iterator[Weir]:
    local.close()
    serve = [*local.command, "serve", "--grpc", "0", "--anonymous"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        assert server.stdout is not None
        try:
            yield local.remote(server.stdout.readline().strip())
        finally:
            local.close()


def compare(bench: Bench, table: Table, remote: Weir, work: str, trial: Callable[[System], tuple[float, Rows]]) -> None:
    answers: dict[str, Rows] = {}

    def timed(system: System) -> float:
        elapsed, answers[system.name] = trial(system)
        return elapsed

    times = side_by_side([bench.weir, remote], bench.runs, timed)
    check_agreement(work, answers)
    share = times[bench.weir.name] / times[remote.name]
    table.row(work, *map(duration, times.values()), ratio(share, share >= RATE_SHARE))


def imported(data: Dataset, system: System) -> tuple[float, Rows]:
    return timed_import(system, data, piped=False), system.fingerprint(data)


def exported(bench: Bench, output: Output, system: System) -> tuple[float, Rows]:
    folder = bench.folder / "run/exported"
    fresh(folder)
    elapsed = seconds(lambda: write(system, output, folder))
    return elapsed, [["x" + subprocess.check_output(["cksum", file], text=True)] for file in files_in(folder)]


def remote_commands(bench: Bench) -> None:
    table = Table("The command line over loopback", "Work", "Local", "Remote", "Share of the local rate")
    with remote_client(bench.weir) as remote:
        for shape in (shape for shape in bench.shapes if shape.name in SHAPES):
            for format in bench.formats:
                trial = partial(imported, bench.data(shape, format))
                compare(bench, table, remote, f"Import {shape.name}, {format}", trial)
            for output in OUTPUTS:
                compare(
                    bench, table, remote, f"Export {shape.name}, {output.extension}", partial(exported, bench, output)
                )
