"""Weir and its peers behind one interface. Each holds one keyed table, `t`, and syncs its writes."""

import json
import os
import shutil
import subprocess
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import duckdb
import pyarrow as pa
from chdb.session import Session

from .datasets import Dataset

Rows = list[list[object]]

# By Arrow type: the name in YQL, in ClickHouse and in DuckDB.
TYPE_NAMES = {
    "int32": ("Int32", "Int32", "integer"),
    "int64": ("Int64", "Int64", "bigint"),
    "double": ("Double", "Float64", "double"),
    "string": ("Utf8", "String", "varchar"),
    "string_view": ("Utf8", "String", "varchar"),
    "date32[day]": ("Date", "Date", "date"),
    "timestamp[s]": ("Datetime", "DateTime('UTC')", "timestamp_s"),
    "decimal128(15, 2)": ("Decimal(15, 2)", "Decimal(15, 2)", "decimal(15, 2)"),
}

CLICKHOUSE_FORMATS = {"csv": "CSVWithNames", "json": "JSONEachRow", "parquet": "Parquet"}


class CannotDo(Exception):
    """The system has no way to do this piece of work."""


class System(ABC):
    name: str
    dialect: int
    byte_length = "length"

    @abstractmethod
    def query(self, sql: str) -> Rows: ...

    @abstractmethod
    def create(self, data: Dataset) -> None:
        """Replaces `t` with an empty table for these rows."""

    @abstractmethod
    def load(self, data: Dataset, pipe: IO[bytes] | None) -> None:
        """Loads the file, or its bytes from `pipe`, and returns once they are durable."""

    @abstractmethod
    def load_aside(self, data: Dataset) -> None:
        """Loads a CSV file into another table and drops that, on a connection of its own."""

    @abstractmethod
    def export(self, format: str, pipe: IO[bytes]) -> None:
        """Writes every row to `pipe` as `csv` or `json`."""

    @abstractmethod
    def disk_bytes(self) -> int: ...

    @abstractmethod
    def close(self) -> None: ...

    def drop(self) -> None:
        self.query("drop table if exists t")

    # How a column that is required, and one that is not, is declared with its type.
    declarations = ("{} not null", "{}")

    def column_list(self, data: Dataset) -> str:
        def declared(field: pa.Field) -> str:
            is_optional = data.shape.has_nulls and field.name not in data.shape.key
            return self.declarations[is_optional].format(TYPE_NAMES[str(field.type)][self.dialect])

        return ", ".join(f"{field.name} {declared(field)}" for field in data.schema)

    def keyed_table(self, data: Dataset, name: str = "t") -> str:
        return f"create table {name} ({self.column_list(data)}, primary key ({', '.join(data.shape.key)}))"

    def fingerprint(self, data: Dataset) -> Rows:
        """One row that depends on every column."""

        def digest(field: pa.Field) -> str:
            if pa.types.is_temporal(field.type):
                return f"min({field.name}), max({field.name})"
            if str(field.type).startswith("string"):
                return f"sum({self.byte_length}({field.name}))"
            return f"sum({field.name})"

        return self.query(f"select count(*), {', '.join(map(digest, data.schema))} from t")


class Weir(System):
    """Every operation is a whole command, timed from its start to its exit."""

    name = "Weir"
    dialect = 0

    def __init__(self, binary: Path, folder: Path) -> None:
        self.binary, self.folder = binary, folder
        self.command = [str(binary), "--data", str(folder)]

    def remote(self, endpoint: str) -> "Weir":
        """The same commands over the network."""
        remote = Weir(self.binary, self.folder)
        remote.name, remote.command = "Remote", [str(self.binary), "-e", endpoint]
        return remote

    def run(self, *arguments: str, stdin: IO[bytes] | None = None, stdout: IO[bytes] | None = None) -> bytes:
        done = subprocess.run(
            [*self.command, *arguments],
            stdin=stdin or subprocess.DEVNULL,
            stdout=stdout or subprocess.PIPE,
            stderr=subprocess.PIPE,
            check=False,
        )
        if done.returncode != 0:
            raise RuntimeError(f"weir {' '.join(arguments)}: {done.stderr.decode()}")
        return done.stdout

    def query(self, sql: str) -> Rows:
        lines = self.run("sql", "--format", "json-unicode", "-s", sql).splitlines()
        return [list(json.loads(line).values()) for line in lines]

    def create(self, data: Dataset) -> None:
        self.drop()
        self.query(self.keyed_table(data))

    def load(self, data: Dataset, pipe: IO[bytes] | None) -> None:
        header = ["--header"] if data.format == "csv" else []
        self.run("import", "file", data.format, "-p", "t", *header, *([] if pipe else [str(data.path)]), stdin=pipe)

    def load_aside(self, data: Dataset) -> None:
        self.query(self.keyed_table(data, "aside"))
        self.run("import", "file", "csv", "-p", "aside", "--header", str(data.path))
        self.query("drop table aside")

    def export(self, format: str, pipe: IO[bytes]) -> None:
        self.run(
            "sql", "--format", {"json": "json-unicode", "csv": "csv"}[format], "-s", "select * from t", stdout=pipe
        )

    def disk_bytes(self) -> int:
        return sum(file.stat().st_size for file in self.folder.rglob("*") if file.is_file())

    def close(self) -> None:
        self.run("stop")
        shutil.rmtree(self.folder, ignore_errors=True)

    @contextmanager
    def served(self, memory_limit: str) -> Iterator[int]:
        """Runs a fresh server under a memory limit, and gives its process id."""
        self.close()
        serve = [*self.command, "serve", "--memory-limit", memory_limit]
        with subprocess.Popen(serve, stderr=subprocess.PIPE) as server:
            assert server.stderr is not None
            server.stderr.readline()
            threading.Thread(target=server.stderr.read, daemon=True).start()
            try:
                yield server.pid
            finally:
                self.close()


class ClickHouse(System):
    name = "ClickHouse"
    dialect = 1
    declarations = ("{}", "Nullable({})")

    def __init__(self, folder: Path) -> None:
        settings = folder.with_suffix(".xml")
        settings.write_text(f"<clickhouse><backups><allowed_path>{folder.parent}</allowed_path></backups></clickhouse>")
        self.folder, self.session = folder, Session(f"{folder}?config-file={settings}")
        cores = os.cpu_count()
        self.query(f"set max_threads = {cores}, max_insert_threads = {cores}, max_parsing_threads = {cores}")
        # By default it would drop the spaces around unquoted text.
        self.query("set input_format_csv_trim_whitespaces = 0")
        self.query("set use_query_condition_cache = 0, output_format_json_quote_64bit_integers = 0")

    def query(self, sql: str) -> Rows:
        return [json.loads(line) for line in self.session.query(sql, "JSONCompactEachRow").bytes().splitlines()]

    def drop(self) -> None:
        self.query("drop table if exists t sync")

    def create(self, data: Dataset) -> None:
        self.drop()
        self.query(
            f"create table t ({self.column_list(data)}) engine = ReplacingMergeTree "
            f"order by ({', '.join(data.shape.key)}) settings fsync_after_insert = 1, fsync_part_directory = 1"
        )
        # Merges would take cores from whatever is timed. Unless keys repeat, scans need no FINAL either.
        self.query("system stop merges t")
        self.query(f"set final = {int(data.shape.repeats_keys)}")

    def load(self, data: Dataset, pipe: IO[bytes] | None) -> None:
        structure = self.column_list(data).replace("'", "''")
        source = f"file('{name_of(pipe) if pipe else data.path}', {CLICKHOUSE_FORMATS[data.format]}, '{structure}')"
        self.query(f"insert into t select * from {source}")

    def load_aside(self, data: Dataset) -> None:
        other = ClickHouse(self.folder)
        other.query("create table aside as t")
        other.query(f"insert into aside from infile '{data.path}' format CSVWithNames")
        other.query("drop table aside sync")
        other.close()

    def export(self, format: str, pipe: IO[bytes]) -> None:
        self.query(f"select * from t into outfile '{name_of(pipe)}' append format {CLICKHOUSE_FORMATS[format]}")

    def disk_bytes(self) -> int:
        return int(str(self.query("select sum(bytes_on_disk) from system.parts where table = 't' and active")[0][0]))

    def close(self) -> None:
        self.session.close()


class DuckDB(System):
    name = "DuckDB"
    dialect = 2
    byte_length = "strlen"

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        self.file = folder / "bench.duckdb"
        self.connection = duckdb.connect(self.file, config={"preserve_insertion_order": False})

    def query(self, sql: str) -> Rows:
        return [list(row) for row in self.connection.execute(sql).fetchall()]

    def create(self, data: Dataset) -> None:
        self.close()
        self.file.unlink()
        self.connection = duckdb.connect(self.file, config={"preserve_insertion_order": False})
        self.query(self.keyed_table(data))

    def load(self, data: Dataset, pipe: IO[bytes] | None) -> None:
        if pipe and data.format == "parquet":
            raise CannotDo
        if data.shape.repeats_keys:
            self.query(f"insert or ignore into t from '{data.path}'")
            return
        options = {"csv": "format csv, header, auto_detect false", "json": "format json", "parquet": "format parquet"}
        self.query(f"copy t from '{name_of(pipe) if pipe else data.path}' ({options[data.format]})")

    def load_aside(self, data: Dataset) -> None:
        with self.connection.cursor() as other:
            other.execute(f"{self.keyed_table(data, 'aside')}; copy aside from '{data.path}'; drop table aside")

    def export(self, format: str, pipe: IO[bytes]) -> None:
        self.query(f"copy t to '{name_of(pipe)}' (format {format}, use_tmp_file false)")

    def disk_bytes(self) -> int:
        return sum(file.stat().st_size for file in self.file.parent.iterdir())

    def close(self) -> None:
        self.connection.close()


def name_of(pipe: IO[bytes]) -> str:
    return f"/dev/fd/{pipe.fileno()}"
