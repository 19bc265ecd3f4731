"""Seeded random queries over random tables give DuckDB's answers, in the part of SQL where the dialects agree.

Every expression is parenthesised, since precedence differs. Values are small, since overflow differs.
"""

import json
import os
import random

import duckdb
import pyarrow
import pytest

SEEDS = range(int(os.environ.get("WEIR_RANDOM_SEEDS", "8")))
QUERIES_PER_SEED = 40
WORDS = ["", "a", "ab", "b", "ba", "Ab", "é", "a longer word than twelve bytes"]


def random_row(rng, key):
    def sometimes(value):
        return None if rng.random() < 0.2 else value

    numbers = {"m": sometimes(rng.randint(-5, 5)), "n": sometimes(rng.randint(0, 20))}
    return {"k": key, **numbers, "x": sometimes(rng.randint(-8, 8) / 4), "s": sometimes(rng.choice(WORDS))}


def load(weir, duck, rng, table):
    """Part of the table is in segments, part is in the memtable, and some rows replace or delete others."""
    weir.sql(f"drop table if exists {table}")
    weir.sql(f"create table {table} (k Int64 not null, m Int32, n Int64, x Double, s Utf8, primary key (k))")
    rows = {}
    for count in (rng.choice([0, 40, 12_000]), 30):
        batch = [random_row(rng, rng.randint(0, 60 if count < 100 else 20_000)) for _ in range(count)]
        weir.run("import", "file", "json", "-p", table, stdin="\n".join(map(json.dumps, batch)).encode())
        rows |= {row["k"]: row for row in batch}
    weir.sql(f"delete from {table} where k between 10 and 14")
    schema = pyarrow.schema({"k": "int64", "m": "int32", "n": "int64", "x": "float64", "s": "string"})
    duck.register(table, pyarrow.Table.from_pylist([row for key, row in rows.items() if not 10 <= key <= 14], schema))


class Writer:
    def __init__(self, rng, aliases):
        self.rng, self.aliases = rng, aliases

    def pick(self, depth, leaves, branches):
        return self.rng.choice(branches if depth > 0 and self.rng.random() < 0.7 else leaves)()

    def column(self, names):
        return f"{self.rng.choice(self.aliases)}.{self.rng.choice(names)}"

    def integer(self, depth=2):
        below = depth - 1
        leaves = [lambda: self.column("kmn"), lambda: self.column("mn"), lambda: f"({self.rng.randint(-3, 12)})"]
        branches = [
            lambda: f"({self.integer(below)} {self.rng.choice('+-*')} {self.integer(0)})",
            lambda: f"({self.integer(below)} % {self.rng.randint(1, 7)})",
            lambda: f"coalesce({self.column('mn')}, {self.integer(below)})",
            lambda: f"(case when {self.test(below)} then {self.integer(below)} else {self.integer(below)} end)",
            lambda: f"abs({self.integer(below)})",
        ]
        return self.pick(depth, leaves, branches)

    def text(self):
        return self.rng.choice([self.column("s"), f"({self.column('s')} || {self.column('s')})"])

    def word(self):
        return f"'{self.rng.choice(WORDS)}'"

    def test(self, depth=2):
        below, operator, negated = (
            depth - 1,
            self.rng.choice(["=", "!=", "<", "<=", ">", ">="]),
            self.rng.choice(["", "not"]),
        )
        leaves = [
            lambda: f"({self.integer(below)} {operator} {self.integer(below)})",
            lambda: f"({self.column('kx')} {operator} {self.rng.choice(['0', '0.5', '1.25', '30', '9000'])})",
            lambda: f"({self.text()} {operator} {self.word()})",
            lambda: f"({self.column('mnxs')} is {negated} null)",
            lambda: f"({self.integer(below)} {negated} between {self.integer(0)} and {self.integer(0)})",
            lambda: f"({self.column('kmn')} {negated} in (1, 2, 3, 17{self.rng.choice(['', ', null'])}))",
            lambda: f"({self.text()} {negated} like '{self.rng.choice(['a%', '%b', '_', '%o%e%'])}')",
            lambda: f"({self.column('mn')} is {negated} distinct from {self.column('mn')})",
        ]
        branches = [
            lambda: f"({self.test(below)} {self.rng.choice(['and', 'or'])} {self.test(below)})",
            lambda: f"(not {self.test(below)})",
        ]
        return self.pick(depth, leaves, branches)

    def value(self):
        return self.rng.choice([self.integer, self.text, self.test, lambda: self.column("x")])()

    def aggregate(self):
        options = ["count(*)", f"count({self.value()})", f"count(distinct {self.column('mns')})", f"max({self.text()})"]
        return self.rng.choice([*options, *(f"{name}({self.integer(1)})" for name in ("sum", "min", "avg"))])


def random_query(rng):
    """The text, and whether it fixes the order of its rows."""
    source, writer = "t as a", Writer(rng, "a")
    if rng.random() < 0.4:
        kind = rng.choice(["inner", "left", "right", "full"])
        source, writer = f"t as a {kind} join u as b on a.{rng.choice('kmn')} = b.k", Writer(rng, "ab")
    inner = Writer(rng, "c")
    subqueries = [
        f"{writer.column('kmn')} {rng.choice(['in', 'not in'])} (select {inner.column('kn')} from u as c where {inner.test(1)})",
        f"{writer.column('kn')} > (select min({inner.integer(1)}) from u as c)",
    ]
    rows = f"from {source} where {writer.test()}" + (f" and {rng.choice(subqueries)}" if rng.random() < 0.3 else "")
    values = f"{writer.value()} as p, {writer.value()} as q"
    key, order = writer.column("mns"), ", ".join(f"{alias}.k" for alias in writer.aliases)
    window = rng.choice(
        [f"row_number() over (partition by {key} order by {order})", f"sum(a.n) over (partition by {key})"]
    )
    return rng.choice(
        [
            (f"select {values} {rows}", False),
            (f"select distinct {values} {rows}", False),
            (f"select {values} {rows} order by p desc, q limit {rng.randint(1, 9)} offset {rng.randint(0, 2)}", True),
            (f"select {writer.aggregate()} as p, {writer.aggregate()} as q {rows}", False),
            (f"select {key} as g, {writer.aggregate()} as p {rows} group by {key} having count(*) > 1", False),
            (f"select a.k as g, {window} as p {rows}", False),
            (f"select {writer.integer()} as p {rows} union {rng.choice(['', 'all'])} select n as p from u", False),
        ]
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_random_queries_give_duckdbs_answers(weir, seed):
    rng = random.Random(seed)
    duck = duckdb.connect(config={"default_null_order": "nulls_first_on_asc_last_on_desc"})
    for table in "tu":
        load(weir, duck, rng, table)
    rows_seen = 0
    for _ in range(QUERIES_PER_SEED):
        query, is_ordered = random_query(rng)
        ours, theirs = weir.rows(query), duck.execute(query).fetchall()
        ours, theirs = (
            [[round(v, 6) if type(v) is float else v for v in row] for row in rows] for rows in (ours, theirs)
        )
        if not is_ordered:
            ours, theirs = (sorted(rows, key=lambda row: [(v is not None, v) for v in row]) for rows in (ours, theirs))
        assert ours == theirs, query
        rows_seen += len(ours)
    assert rows_seen > 0
