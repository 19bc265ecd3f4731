"""Exports from every node, and nodes that are killed or stall in the middle of the work."""

import os
import re
import signal
import socket

import pytest
from nodes import SMALL_SEGMENTS, Cluster, eventually, load_events

NAMES = ["primary", "first", "second"]
STOPS = pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stalled"])


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    (folder / "out").mkdir()
    allowed = ["--allow-path", folder / "out", "--allow-commands"]
    with Cluster(folder, ["--distribute-above", "0", "--anonymous", *allowed, *SMALL_SEGMENTS]) as cluster:
        cluster.first, cluster.second = (cluster.add(name, *allowed) for name in NAMES[1:])
        cluster.events = load_events(cluster.primary)
        yield cluster


@pytest.fixture
def cluster(running):
    running.settle()
    yield running
    if running.status().get("second", {}).get("State") != "ready":
        running.second.stop()
        running.second.start()
        running.wait_for("second", "ready")


@pytest.fixture
def out(running, tmp_path):
    (running.folder / "out" / tmp_path.name).mkdir()
    return running.folder / "out" / tmp_path.name


def export(target, columns="id, n", source="events", over="partition auto"):
    return f"select ParallelExport({columns} using parameters {target}) over ({over}) from {source}"


def counts(rows):
    found = [re.fullmatch(r"exported \[(\d+)\] lines on node \[(\w+)\((.+)\)\]", line).groups() for (line,) in rows]
    assert {host for *_, host in found} == {socket.gethostname()}
    return {name: int(count) for count, name, _ in found}


def pairs(path):
    return [tuple(map(int, line.split("|"))) for line in path.read_text().splitlines()]


@pytest.mark.parametrize("target", ["path='OUT/${nodeName}.${hostName}'", "cmd='cat > OUT/${nodeName}.${hostName}'"])
def test_each_node_writes_its_share_and_together_each_row_once(cluster, out, target):
    exported = counts(cluster.primary.rows(export(target.replace("OUT", str(out)))))
    files = {name: pairs(out / f"{name}.{socket.gethostname()}") for name in NAMES}
    assert exported == {name: len(rows) for name, rows in files.items()} and len(os.listdir(out)) == 3
    assert sorted(row for rows in files.values() for row in rows) == sorted(cluster.events.items())
    assert all(0.2 < count / len(cluster.events) < 0.45 for count in exported.values())
    assert {(7, -1), (36_000, -2)} <= set(files["primary"])


def test_any_query_can_be_exported(cluster, out):
    def files(name, **parts):
        assert list(counts(cluster.primary.rows(export(f"path='{out}/{name}.${{nodeName}}'", **parts)))) == NAMES
        return [pairs(out / f"{name}.{node}") for node in NAMES]

    ordered = files("ordered", over="order by n desc, id")
    assert all(rows and rows == sorted(rows, key=lambda row: (-row[1], row[0])) for rows in ordered)
    assert sum(map(len, ordered)) == len(cluster.events)
    grouped = files("grouped", source="(select n, min(id) as id from events group by n)")
    assert all(grouped) and sorted(n for rows in grouped for _, n in rows) == list(range(-2, 97))
    assert files("top", source="(select * from events order by id limit 2)") == [[(0, 0), (1, 1)], [], []]
    assert files("constant", source="(select 1 as id, 2 as n)") == [[(1, 2)], [], []]
    highest = files("highest", source="events where n = (select max(n) from events)")
    assert sum(map(len, highest)) == list(cluster.events.values()).count(96)


def test_sets_of_files_and_relative_paths(cluster, out):
    text = export("path='${nodeName}/', format='parquet'", over="partition by tag")
    cluster.primary.run("sql", "-s", text, cwd=out)
    total = cluster.primary.rows(f"select count(*), sum(n) from parquet_scan('{out}/*/*/*.parquet')")
    assert total == [(len(cluster.events), sum(cluster.events.values()))]


def test_nodes_never_write_over_each_other(cluster, out):
    assert counts(cluster.primary.rows(export(f"path='{out}/one'"))) == {"primary": len(cluster.events)}
    assert "${nodeName}" in cluster.primary.error(export(f"path='{out}/${{hostName}}', overwrite=true"))
    assert os.listdir(out) == ["one"]


def test_each_node_has_its_own_allowances_and_nothing_runs_if_one_refuses(cluster, out):
    strict = cluster.add("strict")
    try:
        assert re.search("node strict.*--allow-path", cluster.primary.error(export(f"path='{out}/${{nodeName}}'")))
        command = export(f"cmd='cat > {out}/${{nodeName}}'")
        assert re.search("node strict.*--allow-commands", cluster.primary.error(command))
    finally:
        strict.stop(signal.SIGTERM)
    assert "administrator" in cluster.primary.attempt("-e", cluster.primary.url, "sql", "-s", command)[2]
    assert os.listdir(out) == []


def test_a_failure_on_one_node_leaves_no_file_on_any(cluster, out):
    (out / "first").write_text("earlier")
    assert re.search("node first.*already exists", cluster.primary.error(export(f"path='{out}/${{nodeName}}'")))
    failing = export(f"path='{out}/new.${{nodeName}}'", columns="Ensure(id, id != 30000, 'not this one')")
    assert "not this one" in cluster.primary.error(failing)
    assert os.listdir(out) == ["first"]


def test_a_command_that_fails_stops_the_others_before_their_input_ends(cluster, out):
    command = (
        f"echo >> {out}/ran.${{nodeName}}; test ${{nodeName}} != first || exit 3; sleep 60; cat; touch {out}/ended"
    )
    assert re.search("node first.*status 3", cluster.primary.error(export(f"cmd='{command}'", columns="body")))
    assert all(path.name != "ended" and path.read_text() == "\n" for path in out.iterdir())


def held_export(cluster, out, target):
    """Returns once the first worker has begun, and has been stopped so that the export cannot end."""
    # Slow enough that the signal comes first.
    slow = "ListSum(ListMap(ListFromRange(0l, 300l), ($x) -> ($x * id % 7)))"
    process = cluster.primary.spawn("sql", "-s", export(target, columns=f"id, {slow}"))
    eventually(lambda: len(os.listdir(out)) == 3)
    cluster.first.process.send_signal(signal.SIGSTOP)
    return process


@STOPS
def test_a_node_that_is_lost_in_an_export_leaves_no_final_files(cluster, out, how):
    with held_export(cluster, out, f"path='{out}/${{nodeName}}'") as process:
        cluster.second.process.send_signal(how)
        cluster.first.process.send_signal(signal.SIGCONT)
        output, errors = process.communicate(timeout=60)
    assert process.returncode == 1 and not output and b"second" in errors
    cluster.second.process.send_signal(signal.SIGCONT)
    cluster.wait_for("second", "lost" if how == signal.SIGKILL else "ready")
    eventually(lambda: len(os.listdir(out)) == (how == signal.SIGKILL))
    assert all(name.startswith(".weir-partial-") for name in os.listdir(out))


@STOPS
def test_a_command_is_never_run_again(cluster, out, how):
    command = f"echo >> {out}/${{nodeName}}; sleep 20; cat"
    with cluster.primary.spawn("sql", "-s", export(f"cmd='{command}'", columns="body")) as process:
        eventually(lambda: len(os.listdir(out)) == 3)
        cluster.second.process.send_signal(how)
        assert b"second" in process.communicate(timeout=60)[1] and process.returncode == 1
    cluster.wait_for("second", "lost")
    assert [path.read_text() for path in out.iterdir()] == ["\n"] * 3


def test_a_failure_among_the_renames_names_what_is_left(cluster, out):
    with held_export(cluster, out, f"path='{out}/${{nodeName}}'") as process:
        (out / "second").write_text("someone else's")
        cluster.first.process.send_signal(signal.SIGCONT)
        errors = process.communicate(timeout=60)[1].decode()
    assert f"has left {out}/primary on node primary, {out}/first on node first" in errors
    assert process.returncode == 1 and sorted(os.listdir(out)) == sorted(NAMES)


@STOPS
def test_a_read_that_has_sent_no_rows_is_retried_on_the_rest(cluster, how):
    before = cluster.status()
    cluster.second.process.send_signal(signal.SIGSTOP)
    text = "select count(*), sum(total) from (select tag, sum(n) as total from events group by tag)"
    with cluster.primary.spawn("sql", "--format", "csv", "-s", text) as process:
        cluster.wait_for_work("Tasks", before, ["first"])
        cluster.second.process.send_signal(how)
        assert process.communicate(timeout=60) == (f"8,{sum(cluster.events.values())}\n".encode(), b"")
    cluster.wait_for("second", "lost")
    assert not cluster.fell_back()


@STOPS
def test_a_read_that_has_sent_rows_fails_and_names_the_node(cluster, how):
    text = "select id, body || body || body || body from events"
    with cluster.primary.spawn("sql", "--format", "csv", "-s", text) as process:
        assert process.stdout.read(1)
        cluster.second.process.send_signal(how)
        errors = process.communicate(timeout=60)[1]
    assert process.returncode == 1 and b"node second" in errors
    cluster.wait_for("second", "lost")
    assert cluster.primary.rows("select sum(n) from events") == [(sum(cluster.events.values()),)]


def test_a_worker_that_is_told_to_stop_finishes_its_part(cluster):
    with cluster.primary.spawn("sql", "--format", "csv", "-s", "select id, body || 'x' from events") as process:
        first = process.stdout.readline()
        cluster.second.process.send_signal(signal.SIGTERM)
        eventually(lambda: "second" not in cluster.status())
        with socket.create_connection(("127.0.0.1", int(cluster.second.address.split(":")[1]))) as late:
            late.sendall(b"WEIRNODE" + bytes(32))
            assert late.recv(8) == b"WEIRNODE", "it still answers nodes"
        assert (first + process.stdout.read()).count(b"\n") == len(cluster.events)
    assert process.returncode == 0 and cluster.second.exit_status() == 0
