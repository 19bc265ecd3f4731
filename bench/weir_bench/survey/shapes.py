"""Tables unlike those that Weir was tuned on. The first scan of each groups rows, and the second finds a few by key."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.random import Generator

from ..shapes import WORDS, Ids, Shape, integers, moments, seeded, sentences, survey, trips, words

CELL_BYTES = 10**6
ROWS_PER_KEY = 20


def documents(random: Generator, ids: Ids) -> dict[str, object]:
    text = " ".join(sentences(random, 600, 1000, (",", ".", '"')).to_pylist())
    starts = random.integers(0, len(text) - CELL_BYTES, len(ids))
    bodies = pa.array([text[start : start + CELL_BYTES] for start in starts])
    return {"id": ids, "kind": integers(random, len(ids), 5), "body": bodies}


def visits(random: Generator, ids: Ids) -> dict[str, object]:
    n = len(ids)
    site = pc.binary_join_element_wise("https://www", words(random, n, 2000), "example.org", ".")
    return {"site": site, "seen": moments(random, n), "id": ids, "millis": integers(random, n, 3000)}


def sparse(random: Generator, ids: Ids) -> dict[str, object]:
    def hollowed(values: object) -> pa.Array:
        return pc.if_else(random.random(len(ids)) < 0.05, pa.array(values), None)

    return {name: values if name == "id" else hollowed(values) for name, values in survey(random, ids, 60).items()}


def repeated(_: Generator, ids: Ids) -> dict[str, object]:
    keys = ids // ROWS_PER_KEY
    return {"id": keys, "city": WORDS.take(keys % 300), "level": (keys % 1000).astype(np.int32), "fare": keys % 97 / 4}


def by(group: str, measure: str, test: str) -> str:
    return (
        f"select {group}, count(*) as n, sum({measure}) as total from t where {test} group by {group} order by {group}"
    )


WIDE_SCANS = (by("c4", "id", "c4 < 5"), "select c1, c2, c3 from t where id = 7")
TRIPS = Shape(
    "trips",
    ("id",),
    seeded(trips, shuffled=True),
    (by("city", "fare", "distance > 2"), "select city, fare from t where id = 7"),
)

ODD_SHAPES = (
    Shape("500-columns", ("id",), seeded(partial(survey, columns=500), shuffled=False), WIDE_SCANS, sample_rows=500),
    Shape(
        "1MB-cells",
        ("id",),
        seeded(documents, shuffled=False),
        (by("kind", "id", "body like '%ban ba%'"), "select body from t where id = 1"),
        sample_rows=2,
    ),
    Shape(
        "composite-key",
        ("site", "seen", "id"),
        seeded(visits, shuffled=True),
        (
            by("site", "millis", "millis > 1000"),
            f"select count(*) from t where site = 'https://www.{WORDS[500]}.example.org'",
        ),
    ),
    Shape("mostly-null", ("id",), seeded(sparse, shuffled=False), WIDE_SCANS, has_nulls=True),
    Shape(
        "repeated-keys",
        ("id",),
        seeded(repeated, shuffled=True),
        (by("city", "fare", "level > 100"), TRIPS.scans[1]),
        repeats_keys=True,
    ),
)
