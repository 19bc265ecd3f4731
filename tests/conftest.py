"""Tests that compare the binary named by $WEIR with other programs."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest


class Weir:
    def __init__(self, data):
        self.command = [os.environ["WEIR"], "--data", str(data)]

    def run(self, *arguments, stdin=b""):
        done = subprocess.run([*self.command, *map(str, arguments)], input=stdin, capture_output=True, check=False)
        assert done.returncode == 0, (arguments, done.stderr.decode())
        return done.stdout

    def error(self, *arguments):
        done = subprocess.run([*self.command, *map(str, arguments)], input=b"", capture_output=True, check=False)
        assert done.returncode == 1, done
        return done.stderr.decode()

    def sql(self, text, format="json-unicode"):
        return self.run("sql", "--format", format, "-s", text)

    def rows(self, text):
        return [tuple(json.loads(line).values()) for line in self.sql(text).splitlines()]


@pytest.fixture(scope="module")
def weir(tmp_path_factory):
    weir = Weir(tmp_path_factory.mktemp("data"))
    yield weir
    weir.run("stop")


class Server(Weir):
    """`weir serve` on free loopback ports. `run`, `sql` and `rows` act as the local administrator."""

    def __init__(self, data, flags, environment=None):
        super().__init__(data)
        self.data, self.flags, self.environment = data, [*map(str, flags)], environment
        self.grpc = self.http = "127.0.0.1:0"
        self.start()

    def start(self):
        """A server that starts again keeps its ports."""
        ports = ["--grpc", self.grpc.split("//")[-1], "--http", self.http.split("//")[-1]]
        command = [*self.command, "serve", *ports, *self.flags]
        environment = {**os.environ, **(self.environment or {})}
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment)
        self.grpc, self.http = (self.process.stdout.readline().strip() for _ in range(2))
        assert self.http, "the server did not start"

    def peak_megabytes(self):
        """0 where the system does not tell."""
        status = Path(f"/proc/{self.process.pid}/status")
        return int(status.read_text().split("VmHWM:")[1].split()[0]) / 1000 if status.exists() else 0

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        self.process.stdout.close()
        return self.process.wait(timeout=30)


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    """Starts a server on an empty database: `serve("--anonymous")`. It has `grpc` and `http` URLs."""
    servers = []

    def start(*flags, environment=None):
        servers.append(Server(tmp_path_factory.mktemp("served"), flags, environment))
        return servers[-1]

    yield start
    for server in servers:
        server.stop(signal.SIGKILL)
