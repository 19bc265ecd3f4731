"""Input files of a wanted size, written once and kept."""

import itertools
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pyarrow as pa

from .shapes import Shape

FORMATS = ("csv", "json", "parquet")


@dataclass(frozen=True)
class Dataset:
    shape: Shape
    format: str
    path: Path
    schema: pa.Schema

    @property
    def megabytes(self) -> float:
        return self.path.stat().st_size / 1e6


def prepare(folder: Path, shape: Shape, format: str, megabytes: int) -> Dataset:
    path = folder / f"{shape.name}-{megabytes}.{format}"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".draft")
        write(shape, shape.sample_rows, format, draft)
        write(shape, max(1, int(shape.sample_rows * megabytes * 1e6 / draft.stat().st_size)), format, draft)
        draft.rename(path)
    return Dataset(shape, format, path, next(shape.rows(min(1000, shape.sample_rows))).schema)


def write(shape: Shape, rows: int, format: str, path: Path) -> None:
    blocks = shape.rows(rows)
    first = next(blocks)
    batches = (batch for block in itertools.chain([first], blocks) for batch in block.to_batches())
    with duckdb.connect() as writer:
        writer.register("source", pa.RecordBatchReader.from_batches(first.schema, batches))
        writer.execute(f"copy source to '{path}' (format {format})")
