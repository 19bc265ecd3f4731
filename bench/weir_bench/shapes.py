"""The tables that are timed: their columns, keys, seeded rows and scan queries."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.random import Generator
from numpy.typing import NDArray

from . import tpch

BLOCK_ROWS = 100_000
YEAR_2024 = 1_704_067_200
YEAR_SECONDS = 366 * 86_400

Ids = NDArray[np.int64]


@dataclass(frozen=True)
class Shape:
    name: str
    key: tuple[str, ...]
    # Gives about this many rows, in blocks.
    rows: Callable[[int], Iterator[pa.Table]]
    # Valid in YQL, ClickHouse and DuckDB alike, over a table named `t`.
    scans: tuple[str, ...] = ()
    # Enough to tell the size of a row.
    sample_rows: int = 120_000
    has_nulls: bool = False
    # Rows with one key are alike, so it does not matter which a system keeps.
    repeats_keys: bool = False


def seeded(block: Callable[[Generator, Ids], dict[str, object]], shuffled: bool) -> Callable[[int], Iterator[pa.Table]]:
    def rows(count: int) -> Iterator[pa.Table]:
        random = np.random.default_rng(7)
        ids = np.arange(1, count + 1, dtype=np.int64)
        if shuffled:
            random.shuffle(ids)
        for start in range(0, count, BLOCK_ROWS):
            yield pa.table(block(random, ids[start : start + BLOCK_ROWS]))

    return rows


def invent_words(count: int) -> pa.Array:
    """Pronounceable words, shortest first, as the commonest words of a language are."""
    random = np.random.default_rng(1)
    syllables = [a + b + c for a in "bcdfghlmnprstvw" for b in "aeiou" for c in ("", "n", "r", "s", "t")]
    picks = random.integers(0, len(syllables), (count, 4))
    lengths = 1 + np.log10(np.arange(1, count + 1) / 5).clip(0, 3).astype(int)
    return pa.array("".join(syllables[i] for i in row[:n]) for row, n in zip(picks, lengths, strict=True))


WORDS = invent_words(30_000)


def words(random: Generator, count: int, vocabulary: int) -> pa.Array:
    """Words drawn by Zipf's law."""
    return WORDS.take((vocabulary ** random.random(count)).astype(np.int64) - 1)


def sentences(random: Generator, count: int, mean_words: int, marks: tuple[str, ...]) -> pa.Array:
    offsets = np.concatenate(([0], np.cumsum(random.geometric(1 / mean_words, count))))
    total = int(offsets[-1])
    after = pa.array(("",) * 60 + marks).take(random.integers(0, 60 + len(marks), total))
    marked = pc.binary_join_element_wise(words(random, total, len(WORDS)), after, "")
    return pc.binary_join(pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), marked), " ")


def integers(random: Generator, count: int, below: int) -> NDArray[np.int32]:
    return random.integers(0, below, count, dtype=np.int32)


def amounts(random: Generator, count: int, typical: float, digits: int = 2) -> NDArray[np.float64]:
    return np.round(random.lognormal(np.log(typical), 0.7, count), digits)


def moments(random: Generator, count: int) -> pa.Array:
    return pa.array(YEAR_2024 + random.integers(0, YEAR_SECONDS, count), pa.timestamp("s"))


def posts(random: Generator, ids: Ids) -> dict[str, object]:
    n = len(ids)
    return {
        "id": ids,
        "author": words(random, n, 20_000),
        "posted": pa.array(YEAR_2024 + ids * 7 + random.integers(0, 7, n), pa.timestamp("s")),
        "score": random.geometric(0.1, n).astype(np.int32),
        "title": sentences(random, n, 7, (",",)),
        "body": sentences(random, n, 60, (",", ",", ",", ".", ".", ".", ".\n", '"', "’s")),
    }


def readings(random: Generator, ids: Ids) -> dict[str, object]:
    n = len(ids)
    return {
        "id": ids,
        "sensor": integers(random, n, 1000),
        "status": integers(random, n, 5),
        "ticks": integers(random, n, 1_000_000),
        "level": amounts(random, n, 40),
    }


def survey(random: Generator, ids: Ids, columns: int = 200) -> dict[str, object]:
    n = len(ids)
    kinds: tuple[Callable[[], object], ...] = (
        lambda: integers(random, n, 10),
        lambda: integers(random, n, 100_000),
        lambda: amounts(random, n, 20),
        lambda: words(random, n, 500),
    )
    return {"id": ids} | {f"c{column}": kinds[column % 4]() for column in range(1, columns)}


def trips(random: Generator, ids: Ids) -> dict[str, object]:
    n = len(ids)
    return {
        "id": ids,
        "vendor": integers(random, n, 4),
        "city": words(random, n, 300),
        "street": words(random, n, 30_000),
        "started": moments(random, n),
        "ended": moments(random, n),
        "riders": integers(random, n, 6),
        "distance": amounts(random, n, 3),
        "latitude": np.round(random.uniform(40, 41, n), 5),
        "longitude": np.round(random.uniform(-74, -73, n), 5),
        "zone": integers(random, n, 260),
        "payment": pa.array(("card", "cash", "voucher")).take(integers(random, n, 3)),
        "fare": amounts(random, n, 14),
        "tip": amounts(random, n, 2),
        "driver": integers(random, n, 50_000),
        "rating": amounts(random, n, 4, digits=1),
    }


def events(random: Generator, ids: Ids) -> dict[str, object]:
    n = len(ids)
    return {
        "token": pa.array(np.frombuffer(random.bytes(n * 12).hex().encode(), "S24")).cast(pa.string()),
        "seen": moments(random, n),
        "account": random.integers(0, 5_000_000, n),
        "page": pc.binary_join_element_wise("/shop", words(random, n, 100), words(random, n, 10_000), "/"),
        "millis": integers(random, n, 3000),
    }


def lineitem(count: int) -> Iterator[pa.Table]:
    """TPC-H's largest table, which has six million rows at scale 1."""
    with tempfile.TemporaryDirectory() as folder:
        tpch.generate(Path(folder), count / 6e6, "lineitem")
        for batch in pq.ParquetFile(Path(folder) / "lineitem.parquet").iter_batches(BLOCK_ROWS):
            yield pa.Table.from_batches([batch])


READING_SCANS = (
    "select sensor, count(*) as n, avg(level) as mean from t where status = 2 group by sensor order by sensor",
    "select status, sum(ticks) as total, max(level) as top from t where ticks < 500000 group by status order by status",
)

PRICING_SCAN = (
    "select l_returnflag, l_linestatus, sum(l_quantity) as quantity, count(*) as n from t "
    "where l_shipmode != 'AIR' group by l_returnflag, l_linestatus order by l_returnflag, l_linestatus"
)

SHAPES = (
    Shape(
        "prose",
        ("id",),
        seeded(posts, shuffled=False),
        ("select author, count(*) as n from t where body like '%ban ba%' group by author order by author",),
    ),
    Shape("narrow", ("id",), seeded(readings, shuffled=False), READING_SCANS),
    Shape("narrow-shuffled", ("id",), seeded(readings, shuffled=True), READING_SCANS),
    Shape("200-columns", ("id",), seeded(survey, shuffled=False)),
    Shape(
        "trips-shuffled",
        ("id",),
        seeded(trips, shuffled=True),
        (
            "select city, avg(fare) as mean from t where distance > 2 group by city order by city",
            "select driver, sum(tip) as tips from t where payment = 'card' group by driver order by driver limit 10",
        ),
    ),
    Shape(
        "text-key-shuffled",
        ("token",),
        seeded(events, shuffled=True),
        ("select page, count(*) as n from t where millis > 1000 group by page order by n desc, page limit 10",),
    ),
    Shape("lineitem", ("l_orderkey", "l_linenumber"), lineitem, (PRICING_SCAN,)),
)
