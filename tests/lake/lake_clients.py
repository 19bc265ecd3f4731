"""What the lake's tests talk to: the command line, the WebSocket, a bucket, and DuckDB for the right answers."""

import io
import json
import math
import subprocess
import uuid
from dataclasses import dataclass, field
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from websockets.sync.client import connect

WAIT_SECONDS = 30


def parquet(columns, **options):
    out = io.BytesIO()
    pq.write_table(columns if isinstance(columns, pa.Table) else pa.table(columns), out, **options)
    return out.getvalue()


def write(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(parquet(columns, **options))
    return str(path)


def duck():
    settings = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, "threads": 1}
    return duckdb.connect(config=settings)


def plain(value):
    """A value of DuckDB's, or one from JSON, in a form in which the two compare."""
    if isinstance(value, dict):
        return {name: plain(member) for name, member in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float | Decimal) and not (math.isfinite(value) and value == int(value)):
        return float(f"{value:.11g}") if math.isfinite(value) else str(float(value))
    if isinstance(value, float | Decimal):
        return int(value)
    if hasattr(value, "hour") and hasattr(value, "year"):
        return value.strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    return value if value is None or isinstance(value, int | str) else str(value)


class Shell:
    """The command line, with a caller's own environment and directory."""

    def __init__(self, command, environment, directory):
        self.command, self.environment, self.directory = command, environment, directory

    def using(self, **changes):
        changed = {name: str(value) for name, value in {**self.environment, **changes}.items() if value is not None}
        return Shell(self.command, changed, self.directory)

    def start(self, *arguments):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [*self.command, *map(str, arguments)], env=self.environment, cwd=self.directory, **pipes
        )

    def attempt(self, *arguments):
        with self.start(*arguments) as process:
            output, errors = process.communicate(timeout=WAIT_SECONDS)
        return process.returncode, output, errors.decode()

    def run(self, *arguments):
        status, output, errors = self.attempt(*arguments)
        assert status == 0, errors
        return output

    def fails(self, *arguments):
        status, _, errors = self.attempt(*arguments)
        assert status not in (0, 101), errors
        return errors

    def rows(self, text, *flags):
        return rows_of(self.run("sql", "--format", "json-unicode", "-s", text, *flags))

    def error(self, text, *flags):
        return self.fails("sql", "-s", text, *flags)

    def scan_line(self, text):
        """The measurements of the query's one scan."""
        plan = json.loads(self.run("sql", "--explain-analyze", "--format", "json-unicode", "-s", text))["plan"]
        return next(line for line in "\n".join(plan).splitlines() if "ParquetScan" in line)


def rows_of(output):
    return [tuple(json.loads(line).values()) for line in output.splitlines()]


@dataclass
class Reply:
    objects: list = field(default_factory=list)
    errors: list = field(default_factory=list)
    events: list = field(default_factory=list)
    info: dict | None = None

    @property
    def rows(self):
        assert not self.errors, self.errors
        return [tuple(row.values()) for row in self.objects]


class Socket:
    def __init__(self, server):
        self.connection = connect(server.http.replace("http", "ws") + "/ws", proxy=None, max_size=None, legacy=True)

    def send(self, sql, **options):
        request_id = str(uuid.uuid4())
        self.connection.send(json.dumps({"messageType": "SQL_QUERY", "requestId": request_id, "sql": sql, **options}))
        return request_id

    def receive(self):
        return json.loads(self.connection.recv(WAIT_SECONDS))

    def ask(self, sql, **options):
        """Reads to the query's last message. Anything of an earlier query's that comes after its last is a failure."""
        request_id, reply = self.send(sql, **options), Reply()
        while True:
            message = self.receive()
            assert message.get("requestId") in (request_id, None), message
            match message["messageType"]:
                case "DATA":
                    reply.objects += message["data"]
                    if message["batchSerial"] == message["totalBatches"]:
                        return reply
                case "LAMBDA_EVENT":
                    reply.events.append((message["lambdaEvent"]["dataset"], message["lambdaEvent"]["status"]))
                case "INFO":
                    reply.info = message["info"]
                case "LOG_MESSAGE" if message["logLevel"] == "ERROR":
                    reply.errors.append(message["logMessage"])

    def rows(self, sql, **options):
        return self.ask(sql, **options).rows

    def error(self, sql, **options):
        (only,) = self.ask(sql, **options).errors
        return only


class Folder:
    """A prefix of a bucket that one test has to itself. It reaches the server directly."""

    def __init__(self, s3, bucket, name=None):
        self.s3, self.bucket, self.prefix = s3, bucket, (name or uuid.uuid4().hex[:8]) + "/"
        self.url = f"s3://{bucket}/{self.prefix}"

    def put(self, name, body, **options):
        body = body if isinstance(body, bytes) else parquet(body, **options)
        self.s3.put_object(Bucket=self.bucket, Key=self.prefix + name, Body=body)
        return self.url + name

    def get(self, name):
        return self.s3.get_object(Bucket=self.bucket, Key=self.prefix + name)["Body"].read()

    def delete(self, name):
        self.s3.delete_object(Bucket=self.bucket, Key=self.prefix + name)

    def names(self):
        found = self.s3.list_objects_v2(Bucket=self.bucket, Prefix=self.prefix).get("Contents", [])
        return [item["Key"].removeprefix(self.prefix) for item in found]

    def unfinished_uploads(self):
        uploads = self.s3.list_multipart_uploads(Bucket=self.bucket).get("Uploads", [])
        return [upload["Key"] for upload in uploads if upload["Key"].startswith(self.prefix)]
