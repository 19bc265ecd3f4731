"""A primary and its workers, as separate processes with separate directories."""

import json
import os
import signal
import subprocess
import time

PATIENCE_SECONDS = 60
KEY = "the key of this test's cluster\n"
# So little memory makes segments of 4 MB, and so many of them from a small table.
SMALL_SEGMENTS = ["--memory-limit", "80MB"]


def eventually(holds):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := holds()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.05)
    return found


class Node:
    def __init__(self, folder, name, flags, environment=None, binary=None):
        self.name, self.flags, self.log_path = name, [*map(str, flags)], folder / f"{name}.log"
        self.data, self.address = folder / name, "127.0.0.1:0"
        self.command = [binary or os.environ["WEIR"], "--data", str(self.data)]
        self.environment = {**os.environ, **(environment or {})}

    def start(self):
        """A node that starts again keeps its port."""
        address = [] if "--grpc" in self.flags else ["--grpc", self.address]
        command = [*self.command, "serve", *address, *self.flags]
        with self.log_path.open("a") as log:
            self.process = subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=log, text=True, env=self.environment, cwd=self.data.parent
            )
        self.url = self.process.stdout.readline().strip()
        self.http = self.process.stdout.readline().strip() if "--http" in self.flags else None
        self.address = self.url.split("//")[-1]
        return self

    def stop(self, how=signal.SIGKILL):
        self.process.send_signal(how)
        return self.exit_status()

    def exit_status(self):
        status = self.process.wait(timeout=PATIENCE_SECONDS)
        self.process.stdout.close()
        return status

    def log(self):
        return self.log_path.read_text()

    def spawn(self, *arguments, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([*self.command, *map(str, arguments)], env=self.environment, **pipes, **options)

    def attempt(self, *arguments, stdin=b"", **options):
        with self.spawn(*arguments, **options) as process:
            output, errors = process.communicate(stdin, timeout=PATIENCE_SECONDS * 2)
        return process.returncode, output, errors.decode()

    def run(self, *arguments, **options):
        status, output, errors = self.attempt(*arguments, **options)
        assert status == 0, (arguments, errors)
        return output

    def sql(self, text, *flags):
        return self.run("sql", "--format", "json-unicode", "-s", text, *flags)

    def rows(self, text, *flags):
        return [tuple(json.loads(line).values()) for line in self.sql(text, *flags).splitlines()]

    def error(self, text, *flags):
        status, _, errors = self.attempt("sql", "-s", text, *flags)
        assert status == 1, errors
        return errors


class Cluster:
    """By default it shares every statement out, however small."""

    def __init__(self, folder, primary_flags=("--distribute-above", "0"), environment=None):
        self.folder, self.environment, self.key, self.nodes = folder, environment, folder / "key", []
        self.key.touch(0o600)
        self.key.write_text(KEY)
        self.primary = self.start("primary", *primary_flags)

    def start(self, name, *flags, key=None, environment=None, binary=None):
        flags = ["--cluster-key-file", key or self.key, "--node-name", name, *flags]
        self.nodes.append(Node(self.folder, name, flags, environment or self.environment, binary))
        return self.nodes[-1].start()

    def add(self, name, *flags, **options):
        worker = self.start(name, "--join", self.primary.url, *flags, **options)
        self.wait_for(name, "ready")
        return worker

    def status(self):
        lines = self.primary.sql("select * from `.sys/nodes`").splitlines()
        return {row["Name"]: row for row in map(json.loads, lines)}

    def wait_for(self, name, state):
        eventually(lambda: self.status().get(name, {}).get("State") == state)

    def settle(self):
        """Returns once every node has its share, with their status."""
        return eventually(
            lambda: (own := self.status()) and all(row["State"] != "copying" for row in own.values()) and own
        )

    def wait_for_work(self, counter, before, names=None):
        """Returns once each node has reported more than it had before."""
        names = names or list(before)
        eventually(lambda: (now := self.status()) and all(now[name][counter] > before[name][counter] for name in names))

    def fell_back(self):
        return "by itself" in self.primary.log()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for node in self.nodes:
            node.stop()


def load_events(node, rows=36_000):
    """A table of one partition and about ten segments, with some later changes in the memtable. Gives `id: n`."""
    node.sql("create table events (id Int64 not null, n Int64, tag Utf8, body Utf8, primary key (id))")
    line = lambda id: f"{id},{id % 97},tag{id % 7},{f'<{id * 7919 % 100_003}>' * 140}\n"
    node.run("import", "file", "csv", "-p", "events", stdin="".join(map(line, range(rows))).encode())
    node.sql(
        f"delete from events where id in (5, {rows // 2}); upsert into events (id, n) values (7, -1), ({rows}, -2)"
    )
    return {id: id % 97 for id in range(rows) if id not in (5, rows // 2)} | {7: -1, rows: -2}
