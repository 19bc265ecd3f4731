"""Odd tables and situations, at three sizes and through every interface, ranked by their distance from the best peer."""

from ..jobs import Bench
from ..measure import Table, duration, ratio
from . import files, messages, situations, tables
from .shapes import ODD_SHAPES, TRIPS
from .timings import OTHER_WAYS, Survey, interfaces

SPEEDUP = 1.0
# For ten times the rows. Sorting them takes a little more than ten times as long.
GROWTH = 13.0


def time_all(own: Survey) -> None:
    for shape in ODD_SHAPES:
        data = own.bench.data(shape, megabytes=own.megabytes)
        for work in tables.odd_table, files.exports, files.lake, messages.transfer, files.dumps:
            work(own, data)
        if shape.name in messages.SHAPES:
            messages.topic(own, data)
    data = own.bench.data(TRIPS, megabytes=own.megabytes)
    situations.small_files(own, data)
    for work in files.partitioned_lake, tables.everyday_queries, situations.during_import, situations.updated:
        work(own, data)
    for work in tables.changes, situations.partitioned, situations.indexed:
        work(own, data)
    messages.changefeed(own)
    messages.partitioned_topic(own, data)


def speedup(times: dict[str, float], way: str = "Weir") -> float:
    return min(taken for name, taken in times.items() if name not in ("Weir", *OTHER_WAYS)) / times[way]


def cell(times: dict[str, float], way: str = "Weir") -> str:
    return ratio(speedup(times, way), speedup(times, way) >= SPEEDUP) if way in times else "-"


def survey(bench: Bench) -> None:
    sizes = (1, bench.megabytes // 10, bench.megabytes)
    with interfaces(bench) as own:
        for own.megabytes in sizes:
            time_all(own)
    headings = *(f"{size} MB" for size in sizes), "Weir's time", "Its growth", *OTHER_WAYS
    table = Table("Speed-up over the faster peer, on odd tables and in odd situations", "Work", *headings)
    for work, by_size in sorted(own.times.items(), key=lambda item: speedup(item[1][sizes[-1]])):
        large = by_size[sizes[-1]]
        growth = large["Weir"] / by_size[sizes[1]]["Weir"]
        cells = *map(cell, by_size.values()), duration(large["Weir"]), ratio(growth, growth <= GROWTH)
        table.row(work, *cells, *(cell(large, way) for way in OTHER_WAYS))
