"""The command line of `bench/run`."""

import argparse
import shutil
from collections.abc import Callable
from pathlib import Path

from . import (
    bucket_jobs,
    cluster_jobs,
    export_jobs,
    jobs,
    lake_jobs,
    language_jobs,
    network_jobs,
    remote_jobs,
    search_jobs,
    soak_jobs,
    socket_jobs,
    stream_jobs,
    survey,
    topic_jobs,
    transfer_jobs,
)
from .datasets import FORMATS
from .jobs import Bench
from .shapes import SHAPES
from .systems import ClickHouse, DuckDB, System, Weir

JOBS: dict[str, Callable[[Bench], None]] = {
    "import": jobs.imports,
    "scan": jobs.scans,
    "output": jobs.output,
    "export": export_jobs.exports,
    "export-memory": export_jobs.export_memory,
    "large": jobs.large,
    "one-row": jobs.one_row,
    "streams": stream_jobs.streams,
    "functions": language_jobs.functions,
    "tpc-h": language_jobs.tpc_h,
    "topics": topic_jobs.topics,
    "transfers": transfer_jobs.transfers,
    "quiet-transfers": transfer_jobs.quiet_transfers,
    "search": search_jobs.search,
    "indexed-import": search_jobs.indexed_import,
    "many-views": search_jobs.many_views,
    "large-view": search_jobs.large_view,
    "warm-keys": lake_jobs.warm_keys,
    "cold-keys": lake_jobs.cold_keys,
    "cluster": cluster_jobs.cluster,
    "segments": bucket_jobs.segments,
    "remote": remote_jobs.remote_commands,
    "bulk-upsert": network_jobs.bulk_upserts,
    "by-key": network_jobs.by_key,
    "topic-streams": topic_jobs.topic_streams,
    "sockets": socket_jobs.sockets,
    "start-up": network_jobs.start_up,
    "survey": survey.survey,
    "soak": soak_jobs.soak,
}
PEERS: dict[str, Callable[[Path], System]] = {"clickhouse": ClickHouse, "duckdb": DuckDB}


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run", description="Times Weir beside its peers.")
    parser.add_argument("--weir", type=Path, required=True, help="the binary to time")
    parser.add_argument("--folder", type=Path, required=True, help="where inputs and databases go")
    every = {"jobs": list(JOBS), "shapes": [shape.name for shape in SHAPES], "formats": FORMATS, "peers": list(PEERS)}
    for name, choices in every.items():
        parser.add_argument(f"--{name}", nargs="+", choices=choices, default=choices)
    parser.add_argument("--megabytes", type=int, default=250, help="the size of each input")
    parser.add_argument("--runs", type=int, default=3, help="timings per case; the median is reported")
    options = parser.parse_args()

    folder = options.folder.resolve()
    weir = Weir(options.weir.resolve(), folder / "run/weir")
    weir.close()
    shutil.rmtree(folder / "run", ignore_errors=True)
    (folder / "run").mkdir(parents=True)
    peers = [PEERS[name](folder / "run" / name) for name in options.peers]
    shapes = [shape for shape in SHAPES if shape.name in options.shapes]
    bench = Bench(folder, weir, peers, shapes, options.formats, options.megabytes, options.runs)
    try:
        for job in options.jobs:
            JOBS[job](bench)
    finally:
        for system in bench.systems:
            system.close()
        shutil.rmtree(folder / "run")


main()
