"""Tests that compare the binary named by $WEIR with other programs."""

import json
import os
import subprocess

import pytest


class Weir:
    def __init__(self, data):
        self.command = [os.environ["WEIR"], "--data", str(data)]

    def run(self, *arguments, stdin=b""):
        done = subprocess.run([*self.command, *map(str, arguments)], input=stdin, capture_output=True, check=False)
        assert done.returncode == 0, (arguments, done.stderr.decode())
        return done.stdout

    def sql(self, text, format="json-unicode"):
        return self.run("sql", "--format", format, "-s", text)

    def rows(self, text):
        return [tuple(json.loads(line).values()) for line in self.sql(text).splitlines()]


@pytest.fixture(scope="module")
def weir(tmp_path_factory):
    weir = Weir(tmp_path_factory.mktemp("data"))
    yield weir
    weir.run("stop")
