"""Segments in an S3 server that is 20 ms away, against segments on the disk. The server shares the cores."""

import os
import statistics
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

from . import s3_servers
from .datasets import Dataset
from .jobs import Bench, timed_import, timed_query
from .lake_jobs import BUCKET, create_bucket, far_away
from .measure import Table, check_agreement, duration, seconds
from .systems import Rows, Weir

SHAPES = ("prose", "narrow", "trips-shuffled")
PLACES = {
    "On the disk": [],
    "In the bucket, with copies": ["--segments", f"s3://{BUCKET}"],
    "In the bucket, with none": ["--segments", f"s3://{BUCKET}", "--segment-cache", "0"],
}


@contextmanager
def restarted(weir: Weir, flags: list[str]) -> Iterator[None]:
    """A server with nothing in its memory."""
    serve = [*weir.command, "serve", "--grpc", "0", *flags]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            if not (server.stdout and server.stdout.readline()):
                raise RuntimeError(f"{' '.join(serve)} did not start")
            yield
        finally:
            server.terminate()


def trial(weir: Weir, flags: list[str], data: Dataset) -> tuple[dict[str, float], Rows]:
    weir.close()
    with restarted(weir, flags):
        times = {"Import": timed_import(weir, data, piped=False)}
    with restarted(weir, flags):
        times["First query after a restart"] = timed_query(data.shape.scans[0], weir)
        times["The same again"] = timed_query(data.shape.scans[0], weir)
    with restarted(weir, flags):
        answer: Rows = []
        times["Every column after a restart"] = seconds(lambda: answer.extend(weir.fingerprint(data)))
        weir.drop()
    return times, answer


def segments(bench: Bench) -> None:
    if not (binary := s3_servers.find_minio()):
        print("\nSegments in a bucket: not timed, since it needs minio on the PATH or in WEIR_MINIO.")
        return
    table = Table("Segments in a bucket, with 20 ms added to each request", "Shape", "Work", *PLACES)
    with (
        s3_servers.minio(binary, bench.folder / "run/minio-segments") as near,
        far_away(near) as (far, _),
        mock.patch.dict(os.environ, s3_servers.without_aws() | s3_servers.aws_environment(far), clear=True),
    ):
        create_bucket(near)
        for shape in (shape for shape in bench.shapes if shape.name in SHAPES):
            data = bench.data(shape)
            runs = [{name: trial(bench.weir, own, data) for name, own in PLACES.items()} for _ in range(bench.runs)]
            check_agreement(shape.name, {name: answer for name, (_, answer) in runs[0].items()})
            for work in runs[0]["On the disk"][0]:
                times = (statistics.median(run[name][0][work] for run in runs) for name in PLACES)
                table.row(shape.name, work, *map(duration, times))
        bench.weir.close()
