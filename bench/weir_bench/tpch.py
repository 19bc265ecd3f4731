"""TPC-H's tables and queries. Money is Double, since a YQL Decimal keeps its scale where SQL's grows."""

import re
import subprocess
import sys
from pathlib import Path

import duckdb

KEYS = {
    "region": "r_regionkey",
    "nation": "n_nationkey",
    "supplier": "s_suppkey",
    "customer": "c_custkey",
    "part": "p_partkey",
    "partsupp": "ps_partkey,ps_suppkey",
    "orders": "o_orderkey",
    "lineitem": "l_orderkey,l_linenumber",
}


def generate(folder: Path, scale: float, *tables: str) -> None:
    """Writes `folder/TABLE.parquet`, with exact decimals."""
    options = ["-s", f"{scale:.4f}", f"--tables={','.join(tables)}", f"--output-dir={folder}"]
    subprocess.run([Path(sys.executable).parent / "tpchgen-cli", "parquet", *options], check=True, capture_output=True)


def prepare(folder: Path, scale: float) -> dict[str, Path]:
    """Each table's file, written once and kept."""
    files = {table: folder / f"{table}.double.parquet" for table in KEYS}
    if not all(path.exists() for path in files.values()):
        generate(folder, scale, *KEYS)
        for table, path in files.items():
            rows = duckdb.read_parquet(str(folder / f"{table}.parquet"))
            types = zip(rows.columns, rows.types, strict=True)
            columns = (f"{name}::double as {name}" if kind.id == "decimal" else name for name, kind in types)
            rows.select(", ".join(columns)).write_parquet(str(path))
    return files


def queries(dialect: str) -> list[str]:
    """`dialect` is `yql` or `standard`."""
    text = (Path(__file__).parents[1] / "tpch" / f"{dialect}.sql").read_text()
    return re.split(r"^-- \d+$", text, flags=re.MULTILINE)[1:]
