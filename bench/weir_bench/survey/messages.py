"""Rows as the messages of a topic, and those as rows again."""

import shlex

import pyarrow as pa

from ..datasets import Dataset
from ..measure import check_agreement, seconds
from ..systems import TYPE_NAMES, ClickHouse, DuckDB
from ..topic_jobs import beside_redis, by_commands, by_streams, shell, timed
from .timings import Survey

# The shapes with the longest lines, and nearly the shortest.
SHAPES = ("1MB-cells", "composite-key")
PARTITIONS = 1000


def topic(own: Survey, data: Dataset, case: str = "", partitions: int = 1) -> None:
    redis = beside_redis(own.bench, data.path, runs=1)
    messages = data.path.read_bytes().count(b"\n")
    ways = {
        "Redis": (redis["XADD"], redis["XRANGE"]),
        "Weir": by_commands(own.bench.weir, data.path, partitions=partitions),
        "Remote": by_commands(own.remote, data.path, partitions=partitions),
        "SDK": by_streams(own.remote, messages, data.path.stat().st_size // messages, partitions),
    }
    own.bench.weir.query("drop topic s")
    for side, work in enumerate(("topic write", "topic read")):
        own.record(f"{case or data.shape.name}: {work}", {name: times[side] for name, times in ways.items()})


def partitioned_topic(own: Survey, data: Dataset) -> None:
    topic(own, data, f"{PARTITIONS:,} partitions", PARTITIONS)


def changefeed(own: Survey) -> None:
    """Reads and commits the records that an import has left in `t/changes`. Redis holds the same lines."""
    weir, lines = own.bench.weir, own.bench.folder / "run/changes.json"
    read = "topic read t/changes --format newline-delimited --to-end -c"
    weir.query("alter topic `t/changes` add consumer Weir, add consumer Remote, add consumer `c-0`")
    shell(f"{shlex.join(weir.command)} {read} Weir --commit false > {shlex.quote(str(lines))}")
    records = lines.read_bytes().count(b"\n")
    times = {"Redis": beside_redis(own.bench, lines, runs=1)["XRANGE"]}
    for system in weir, own.remote:
        times[system.name] = timed(f"{shlex.join(system.command)} {read} {system.name} | cat > /dev/null")
    stream = f"workload topic --topic t/changes --consumer-prefix c run read --messages {records} --seconds 600"
    times["SDK"] = timed(f"{shlex.join(own.remote.command)} {stream}")
    committed = weir.query("select sum(committed_offset) from `.sys/consumers`")
    check_agreement("the records committed", {"rows": weir.query("select 3 * count(*) from t"), "consumers": committed})
    weir.query("alter table t drop changefeed changes")
    own.record("indexes and a changefeed: changefeed read", times)


def member(field: pa.Field, is_optional: bool) -> str:
    ty, path = TYPE_NAMES[str(field.type)][0], f'$j, "$.{field.name}"'
    if pa.types.is_temporal(field.type):
        value = f'cast(replace(json_value({path}), " ", "T") || "Z" as {ty})'
    else:
        value = f"json_value({path} returning {ty})"
    return f"{field.name}: {value if is_optional else f'Unwrap({value})'}"


def transfer(own: Survey, data: Dataset) -> None:
    """Fills the table anew from a backlog of JSON, with a message for each row that it had."""
    weir, clickhouse, source = own.bench.weir, own.bench.peer(ClickHouse.name), own.bench.folder / "run/rows.json"
    # The names of 60 columns that are mostly NULL would make it thirty times the size.
    own.bench.peer(DuckDB.name).query(
        f"copy (select json_merge_patch('{{}}', to_json(t)) from t) to '{source}' (format csv, header false, quote '', escape '')"
    )

    clickhouse.query(
        "create or replace table raw engine = MergeTree order by tuple() as select * from "
        f"file('{source}', LineAsString)"
    )
    clickhouse.create(data)
    columns = clickhouse.column_list(data).replace("'", "''")
    insert = f"insert into t select untuple(JSONExtract(line, 'Tuple({columns})')) from raw"
    times = {clickhouse.name: seconds(lambda: clickhouse.query(insert))}
    clickhouse.query("drop table raw sync")

    members = ", ".join(
        member(field, data.shape.has_nulls and field.name not in data.shape.key) for field in data.schema
    )
    weir.create(data)
    weir.query(f"""create topic s;
        create transfer x from s to t using ($m) -> {{ $j = cast($m._data as Json); return [<|{members}|>]; }};
        alter transfer x set (state = 'paused')""")
    weir.run("topic", "write", "s", "--format", "newline-delimited", "--file", str(source))
    resume = "alter transfer x set (state = 'active')"
    times[weir.name] = seconds(lambda: (weir.query(resume), weir.run("transfer", "wait", "x")))
    weir.query("drop transfer x; drop topic s")
    check_agreement(data.shape.name, {system.name: system.fingerprint(data) for system in own.bench.systems})
    own.record(f"{data.shape.name}: transfer", times)
