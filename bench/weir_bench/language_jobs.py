"""The timings of functions and of TPC-H."""

import statistics
from functools import partial

from . import tpch
from .jobs import Bench, timed_query
from .measure import Table, check_agreement, duration, ratio
from .shapes import SHAPES
from .systems import DuckDB, System

FUNCTION_SPEEDUP = 1.0
TPCH_SLOWDOWN = 1.5
FUNCTION_ROWS = 1_000_000

# What is computed, in YQL and in ClickHouse. Each is summed, so that no system spends its time printing.
FUNCTIONS = {
    "upper case": ("length(String::AsciiToUpper(title))", "length(upper(title))"),
    "replace": ("length(String::ReplaceAll(title, ' ', '--'))", "length(replaceAll(title, ' ', '--'))"),
    "contains": ("if(String::Contains(title, 'mar'), 1, 0)", "position(title, 'mar') > 0"),
    "code points": ("Unicode::GetLength(title)", "lengthUTF8(title)"),
    "regular expression": ("if(title regexp 'b[aeiou]+s [a-z]+t', 1, 0)", "match(title, 'b[aeiou]+s [a-z]+t')"),
    "JSON number": ("JSON_VALUE(doc, '$.score' RETURNING Int64)", "JSONExtractInt(doc, 'score')"),
    "JSON text": ("length(JSON_VALUE(doc, '$.by.name'))", "length(JSONExtractString(doc, 'by', 'name'))"),
    "three JSON fields": (
        (
            "JSON_VALUE(doc, '$.score' RETURNING Int64) + JSON_VALUE(doc, '$.by.id' RETURNING Int64)"
            " + length(JSON_VALUE(doc, '$.title'))"
        ),
        "JSONExtractInt(doc, 'score') + JSONExtractInt(doc, 'by', 'id') + length(JSONExtractString(doc, 'title'))",
    ),
    "date part": ("DateTime::GetMonth(posted)", "toMonth(posted)"),
    "start of week": (
        "DateTime::ToSeconds(DateTime::MakeDatetime(DateTime::StartOfWeek(posted)))",
        "toUnixTimestamp(toDateTime(toMonday(posted), 'UTC'))",
    ),
    "format a date": (
        "length(DateTime::Format('%d.%m.%Y %H:%M')(posted))",
        "length(formatDateTime(posted, '%d.%m.%Y %H:%i'))",
    ),
    "split": ("ListLength(String::SplitToList(title, ' '))", "length(splitByChar(' ', title))"),
    "map and sum": (
        "ListSum(ListMap(String::SplitToList(title, ' '), ($word) -> (length($word))))",
        "arraySum(arrayMap(word -> length(word), splitByChar(' ', title)))",
    ),
    "filter and sort": (
        "length(ListSort(ListFilter(String::SplitToList(title, ' '), ($word) -> (length($word) > 3)))[0])",
        "length(arraySort(arrayFilter(word -> length(word) > 3, splitByChar(' ', title)))[1])",
    ),
}


def median_time(bench: Bench, system: System, sql: str) -> float:
    return statistics.median(map(partial(timed_query, sql), [system] * bench.runs))


def functions(bench: Bench) -> None:
    table = Table("Functions over a million rows", "Function", "Weir", "ClickHouse", "Speed-up")
    clickhouse, path = bench.peer("ClickHouse"), bench.folder / "run/functions.parquet"
    prose = bench.data(SHAPES[0], "parquet", megabytes=400)
    document = "to_json({score: score, title: title, 'by': {id: id, name: author}})::varchar as doc"
    bench.peer("DuckDB").query(
        f"copy (select id, title, posted, {document} from '{prose.path}' limit {FUNCTION_ROWS}) to '{path}'"
    )
    bench.weir.drop()
    bench.weir.query("create table t (id Int64, title Utf8, posted Datetime, doc Json, primary key (id))")
    bench.weir.run("import", "file", "parquet", "-p", "t", str(path))
    clickhouse.drop()
    columns = "id Int64, title String, posted DateTime('UTC'), doc String"
    clickhouse.query(f"create table t ({columns}) engine = MergeTree order by id as select * from file('{path}')")
    for name, expressions in FUNCTIONS.items():
        cases = list(zip((bench.weir, clickhouse), (f"select sum({text}) from t" for text in expressions), strict=True))
        check_agreement(name, {system.name: system.query(sql) for system, sql in cases})
        ours, theirs = (median_time(bench, system, sql) for system, sql in cases)
        table.row(name, duration(ours), duration(theirs), ratio(theirs / ours, theirs / ours >= FUNCTION_SPEEDUP))


def tpc_h(bench: Bench) -> None:
    table = Table("TPC-H, scale 1, warm", "Query", "Weir", "DuckDB", "Weir's time against DuckDB")
    duck = bench.peer(DuckDB.name)
    for name, path in tpch.prepare(bench.folder / "inputs/tpch", scale=1).items():
        bench.weir.run("import", "file", "parquet", "-p", name, "--create", "--primary-key", tpch.KEYS[name], str(path))
        duck.query(f"create table {name} as from '{path}' order by {tpch.KEYS[name]}")
    duck.query("checkpoint")
    times = []
    for number, texts in enumerate(zip(tpch.queries("yql"), tpch.queries("standard"), strict=True), start=1):
        cases = list(zip((bench.weir, duck), texts, strict=True))
        check_agreement(f"query {number}", {system.name: system.query(sql) for system, sql in cases})
        ours, theirs = (median_time(bench, system, sql) for system, sql in cases)
        times.append((ours, theirs))
        table.row(str(number), duration(ours), duration(theirs), f"{ours / theirs:.2f}x")
    for system in (bench.weir, duck):
        system.query("; ".join(f"drop table {name}" for name in tpch.KEYS))
    ours, theirs = (sum(column) for column in zip(*times, strict=True))
    table.row("Total", duration(ours), duration(theirs), ratio(ours / theirs, ours / theirs <= TPCH_SLOWDOWN))
