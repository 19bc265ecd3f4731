"""`weir status`."""

import json
import os
from pathlib import Path

import pytest
from watching import PIPELINE, add_user, attempt, remote, running, start, until


@pytest.fixture
def local(tmp_path):
    command = [os.environ["WEIR"], "--data", str(tmp_path / "db")]
    yield command
    attempt(command, "stop", check=True)


def status(command, exit_code=0):
    done = attempt(command, "status", "--format", "json")
    assert done.returncode == exit_code, done.stderr
    return json.loads(done.stdout)


def test_it_makes_no_database(local):
    found = status(local)
    assert (found["exists"], found["server"], found["directory"]) == (False, None, local[2])
    assert "none yet" in attempt(local, "status").stdout
    assert running(local) == [] and attempt(local, "query", "cancel", 1).returncode == 1
    assert not Path(local[2]).exists()


def test_it_says_where_how_big_and_what_runs(local):
    attempt(local, "sql", "-s", PIPELINE, check=True)
    attempt(local, "topic", "write", "readings", "--format", "newline-delimited", input="1\n2\n2\n", check=True)
    attempt(local, "transfer", "wait", "keep", check=True)
    with start(local, "import", "file", "csv", "-p", "latest"):
        until(lambda: running(local))
        found, text = status(local), attempt(local, "status").stdout
    assert f"as process {found['server']['process']}" in Path(found["log"]).read_text()
    assert found["stored_bytes"] > 0 and found["server"]["background"]
    assert (found["tables"]["rows"], found["topics"]["messages"]) == (2, 3)
    assert found["transfers"] == [{"path": "keep", "state": "Running", "lag": 0, "dead_letters": 0, "error": None}]
    assert [query["kind"] for query in found["queries"]] == ["import"]
    assert all(part in text for part in (found["directory"], found["log"], "1, with 2 rows", "import"))


def test_a_failed_transfer_fails_it_with_or_without_a_server(local):
    attempt(local, "sql", "-s", PIPELINE, check=True)
    attempt(local, "topic", "write", "readings", input="oops", check=True)
    assert attempt(local, "transfer", "wait", "keep").returncode == 1
    assert status(local, 1)["server"] is not None
    attempt(local, "stop", check=True)
    for _ in range(2):
        found = status(local, 1)
        assert found["server"] is None and not Path(local[2], "run/socket").exists()
        assert found["transfers"][0]["error"] == "partition 0, offset 0: Unwrap got NULL: no number"
    done = attempt(local, "status")
    assert "not running" in done.stdout and "no number" in done.stdout and "`keep` has failed" in done.stderr
    attempt(local, "sql", "-s", 'alter transfer keep set (state = "paused")', check=True)
    assert status(local)["transfers"][0]["state"] == "Paused"


def test_a_remote_user_learns_only_what_is_theirs(serve):
    server = serve()
    server.sql(PIPELINE)
    own = status(server.command)
    assert (own["log"], own["server"]["listeners"]) == (None, [server.grpc, server.http])
    boss = status(remote(server, add_user(server, "boss", "ADMINS")))
    assert (boss["endpoint"], boss["directory"], boss["tables"]["count"]) == (server.grpc, str(server.data), 1)
    ann = status(remote(server, add_user(server, "ann")))
    assert [ann["directory"], ann["stored_bytes"], ann["server"]["process"]] == [None] * 3
    assert (ann["tables"]["count"], ann["transfers"]) == (0, [])
    bob = remote(server, add_user(server, "bob"))
    server.sql("grant select on readings to bob")
    for table in ("`.sys/objects` where kind != 'system'", "`.sys/properties`"):
        assert (
            attempt(bob, "sql", "--format", "csv", "-s", f"select distinct path from {table}").stdout == '"readings"\n'
        )
    assert attempt([server.command[0], "-e", server.grpc], "status").returncode == 1
