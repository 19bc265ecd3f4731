"""Loading a table, reading it and changing it."""

import os
from collections.abc import Callable
from functools import partial

from ..datasets import Dataset
from ..jobs import timed_import
from ..measure import seconds
from ..network_jobs import arrow_requests, send_all
from ..shapes import WORDS
from ..systems import ClickHouse, Rows, System, Weir
from .timings import Ask, Survey

# A word that text columns hold now and then.
NEEDLE = max(WORDS[:300].to_pylist(), key=len)

# Of `TRIPS`.
QUERIES = {
    "extremes": "select count(*) as n, min(id) as first, max(id) as last, max(driver) as top from t",
    "top ten": "select id, city, fare from t order by fare desc, id limit 10",
    "last ten": "select id, city, fare from t order by id desc limit 10",
    "distinct": "select count(distinct street) as streets, count(distinct driver) as drivers from t",
    "join": "select count(*) as n, sum(b.tip) as tips from t as a join t as b on a.driver = b.id where a.riders = 1",
    "window": """select sum(id) as total from (
        select id, row_number() over (partition by driver order by id) as place from t) as ranked where place = 1""",
}
CHANGES = {
    "update a tenth": ("update t set tip = 1 where id % 10 = 3", "alter table t update tip = 1 where id % 10 = 3"),
    "delete a tenth": ("delete from t where id % 10 = 3",) * 2,
}


def odd_table(own: Survey, data: Dataset) -> None:
    case, requests = data.shape.name, list(arrow_requests(data))
    own.bench.weir.create(data)
    os.sync()
    own.record(f"{case}: import", {"SDK": seconds(partial(send_all, own.remote.command[-1].split("//")[1], requests))})
    own.changes(f"{case}: import", data, partial(timed_import, data=data, piped=False))
    own.scans(case, data)
    search(own, data)


def search(own: Survey, data: Dataset) -> None:
    """Weir names each value that holds the word. The peers only count them, and are told which columns are text."""
    texts = [field.name for field in data.schema if str(field.type).startswith("string")]
    count = " + ".join(f"count(case when {name} like '%{NEEDLE}%' then 1 end)" for name in texts)

    def hits(system: System) -> Rows:
        if isinstance(system, Weir):
            return [[system.run("search", NEEDLE, "t").count(b"\n")]]
        return system.query(f"select {count} from t")

    ways: dict[str, Callable[[], Rows]] = {system.name: partial(hits, system) for system in own.systems}
    ways |= {name: partial(ask, f"select count(*) from search('{NEEDLE}', 't')") for name, ask in own.scripters.items()}
    own.compare(f"{data.shape.name}: search", ways)


def everyday_queries(own: Survey, data: Dataset) -> None:
    for work, sql in QUERIES.items():
        own.query(f"{data.shape.name}: {work}", sql)


def changes(own: Survey, data: Dataset) -> None:
    def copy(system: System, ask: Ask | None = None) -> float:
        is_clickhouse = isinstance(system, ClickHouse)
        system.query("create table aside as t" if is_clickhouse else system.keyed_table(data, "aside"))
        taken = seconds(partial(ask or system.query, "insert into aside select * from t"))
        system.query("drop table aside sync" if is_clickhouse else "drop table aside")
        return taken

    def change(sql: str, for_clickhouse: str, system: System) -> float:
        timed_import(system, data, piped=False)
        if isinstance(system, ClickHouse):
            sql = f"system start merges t; {for_clickhouse} settings mutations_sync = 1"
        return seconds(lambda: system.query(sql))

    for work, statements in CHANGES.items():
        for name, ask in own.scripters.items():
            timed_import(own.bench.weir, data, piped=False)
            own.record(f"{data.shape.name}: {work}", {name: seconds(partial(ask, statements[0]))})
        own.changes(f"{data.shape.name}: {work}", data, partial(change, *statements))
    for name, ask in own.scripters.items():
        own.record(f"{data.shape.name}: copy", {name: copy(own.bench.weir, ask)})
    own.changes(f"{data.shape.name}: copy", data, copy)
