"""Joining, leaving and being refused, and which node holds which segments."""

import json
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import grpc
import pytest
from nodes import SMALL_SEGMENTS, Cluster, eventually, load_events


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path, ["--distribute-above", "0", "--anonymous", *SMALL_SEGMENTS]) as cluster:
        yield cluster


def refusal(cluster, *flags, name="refused", url=None, **options):
    worker = cluster.start(name, "--join", url or cluster.primary.url, *flags, **options)
    assert worker.exit_status() == 1
    return worker.log()


def copies(node):
    return {path.name for path in node.data.rglob("*.parquet")}


def test_a_lone_server_is_a_cluster_of_one(weir):
    (row,) = map(json.loads, weir.run("cluster", "status", "--format", "json-unicode").splitlines())
    assert (row["name"], row["role"], row["state"]) == ("local", "primary", "ready")


def test_status_shows_each_node_until_it_leaves(cluster):
    first, second = cluster.add("first"), cluster.add("second")
    shown = cluster.primary.run("-e", cluster.primary.url, "cluster", "status").decode()
    assert all(text in shown for text in ("primary", "first", "second", first.url))
    assert first.stop(signal.SIGTERM) == 0
    second.stop()
    cluster.wait_for("second", "lost")
    assert list(cluster.status()) == ["primary", "second"]
    second.start()
    cluster.wait_for("second", "ready")


def test_a_node_without_the_key_is_refused_and_so_is_a_primary(cluster, tmp_path):
    (tmp_path / "other").write_text("another key, of enough bytes")
    assert "another cluster key" in refusal(cluster, key=tmp_path / "other")
    assert list(cluster.status()) == ["primary"]
    (tmp_path / "short").write_text("secret\n")
    assert "from 16" in refusal(cluster, key=tmp_path / "short")
    assert "openssl rand" in refusal(cluster, key=tmp_path / "missing")


def test_space_around_the_key_does_not_count(cluster, tmp_path):
    (tmp_path / "typed.key").write_bytes(cluster.key.read_bytes().strip() + b"\r\n\r\n")
    cluster.add("typed", key=tmp_path / "typed.key")


def test_another_version_is_refused_by_name(cluster, tmp_path):
    version = cluster.status()["primary"]["Version"]
    other = version[:-4] + ("0000" if version[-4:] != "0000" else "1111")
    binary = tmp_path / "other-weir"
    binary.write_bytes(Path(os.environ["WEIR"]).read_bytes().replace(version.encode(), other.encode()))
    binary.chmod(0o755)
    assert f"it is Weir {version}, and this is Weir {other}" in refusal(cluster, binary=str(binary))
    binary.unlink()


def test_mistakes_in_joining_are_named(cluster, serve):
    worker = cluster.add("taken")
    assert "already has a node named primary" in refusal(cluster, "--data", cluster.folder / "x", name="primary")
    assert f"the primary is at {cluster.primary.url}" in refusal(cluster, name="astray", url=worker.url)
    assert "--cluster-key-file" in refusal(cluster, name="alone", url=serve().grpc)
    assert "grpcs://" in refusal(cluster, name="secure", url=cluster.primary.url.replace("grpc", "grpcs"))
    assert "--advertise" in refusal(cluster, "--advertise", worker.address, name="misplaced")
    assert "--http" in refusal(cluster, "--http", "0", name="listening")
    assert "letters" in refusal(cluster, name="a;b")


@pytest.mark.parametrize("path", ["/worker.WorkerService/ExecuteTask", "/weir.Cluster/Read", "/weir.Cluster/Export"])
def test_a_client_cannot_submit_a_plan_or_fetch_a_segment(cluster, path):
    for node in (cluster.primary, cluster.add("worker")):
        with grpc.insecure_channel(node.address) as channel, pytest.raises(grpc.RpcError) as refused:
            channel.unary_unary(path)(b"", timeout=30)
        assert refused.value.code() in (grpc.StatusCode.UNIMPLEMENTED, grpc.StatusCode.INVALID_ARGUMENT)
    with socket.create_connection(("127.0.0.1", int(cluster.primary.address.split(":")[1]))) as stranger:
        stranger.sendall(b"WEIRNODE" + bytes(32) + bytes(33))
        assert len(stranger.makefile("rb").read()) == 8 + 32 + 1


def test_a_worker_sends_clients_to_the_primary(cluster):
    worker = cluster.add("worker")
    assert cluster.primary.url in worker.error("select 1")
    assert cluster.primary.url in worker.attempt("-e", worker.url, "sql", "-s", "select 1")[2]
    worker.run("stop")
    assert worker.exit_status() == 0
    assert list(cluster.status()) == ["primary"]


def test_nodes_use_tls_with_no_certificate_of_their_own(tmp_path):
    certificate, key = tmp_path / "cert.pem", tmp_path / "cert.key"
    request = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=other.example"]
    subprocess.run([*request, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    flags = ["--distribute-above", "0", "--tls-cert", certificate, "--tls-key", key, *SMALL_SEGMENTS]
    with Cluster(tmp_path, flags) as cluster:
        assert [cluster.add(name).url[:6] for name in ("first", "second")] == ["grpcs:"] * 2
        events = load_events(cluster.primary, 12_000)
        assert len(cluster.primary.rows("select n, count(*) from events group by n")) == len(set(events.values()))
        assert not cluster.fell_back()
        assert "grpcs://" in refusal(cluster, url=cluster.primary.url.replace("grpcs", "grpc"))


def test_shares_are_even_and_in_place_and_a_join_moves_few(cluster):
    first, second = cluster.add("first"), cluster.add("second")
    load_events(cluster.primary, 100_000)
    # No merge is then left to change the shares.
    cluster.primary.run("tools", "compact")
    status = cluster.settle()
    total = sum(row["ShareBytes"] for row in status.values())
    assert all(0.25 <= row["ShareBytes"] / total <= 0.42 for row in status.values())
    assert all(row["HeldBytes"] == row["ShareBytes"] for row in status.values())
    before = [copies(first), copies(second)]
    assert [len(own) for own in before] == [status[name]["ShareSegments"] for name in ("first", "second")]
    cluster.primary.sql("select max(body) from events")
    cluster.wait_for_work("Rows", status)
    assert all(row["MissedBytes"] == status[name]["MissedBytes"] for name, row in cluster.status().items())

    cluster.add("third")
    cluster.settle()
    arrived = sum(len(copies(node) - own) for node, own in zip((first, second), before, strict=True))
    assert arrived <= sum(map(len, before)) / 4
    cluster.primary.sql("drop table events")
    eventually(lambda: not copies(first) and not copies(second))


def test_a_worker_keeps_to_its_budget_and_reads_the_rest_from_the_primary(cluster):
    small = cluster.add("small", "--segment-cache", "256KiB")
    events = load_events(cluster.primary, 100_000)
    status = cluster.settle()
    assert status["small"]["ShareBytes"] > 2**18
    assert cluster.primary.rows("select count(body), sum(n) from events") == [(len(events) - 1, sum(events.values()))]
    cluster.wait_for_work("MissedBytes", status, ["small"])
    assert sum(path.stat().st_size for path in small.data.rglob("*.parquet")) <= 2**18


def test_a_restarted_primary_picks_its_workers_up_and_they_keep_their_copies(cluster):
    workers = [cluster.add("first")]
    events = load_events(cluster.primary)
    cluster.settle()
    files = {path: path.stat().st_mtime_ns for worker in workers for path in worker.data.rglob("*.parquet")}
    cluster.primary.stop()
    cluster.primary.start()
    cluster.wait_for("first", "ready")
    before = cluster.status()
    assert cluster.primary.rows("select sum(n) from events") == [(sum(events.values()),)]
    cluster.wait_for_work("Rows", before)
    assert files and all(path.stat().st_mtime_ns == written for path, written in files.items())
    assert re.search("lost the primary.*joined", workers[0].log(), re.DOTALL)


def test_compacting_leaves_no_deleted_row_on_any_node_even_just_after_a_query(cluster):
    nodes = [cluster.primary, cluster.add("first"), cluster.add("second")]
    for _ in range(3):
        load_events(cluster.primary, 12_000)
        cluster.settle()
        cluster.primary.sql("select max(body) from events; select min(n) from events")
        cluster.primary.sql("drop table events")
        cluster.primary.run("tools", "compact")
        assert [copies(node) for node in nodes] == [set()] * 3


def test_a_cancelled_join_that_finds_nothing_stops_on_every_node(cluster):
    worker = cluster.add("worker")
    cluster.primary.sql("create table t (n Int64)")
    for _ in range(2):
        cluster.primary.run("import", "file", "csv", "-p", "t", stdin=b"".join(b"%d\n" % n for n in range(300_000)))
    before = cluster.settle()
    with cluster.primary.spawn(
        "sql", "-s", "select a.n from t as a cross join t as b where a.n * b.n % 7 > 8"
    ) as query:
        cluster.wait_for_work("Rows", before)
        query.send_signal(signal.SIGINT)
    # A server waits for its threads.
    assert (worker.stop(signal.SIGTERM), cluster.primary.stop(signal.SIGTERM)) == (0, 0)
