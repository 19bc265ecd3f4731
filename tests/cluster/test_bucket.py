"""`weir serve --segments` against moto and MinIO, through a faulty proxy. Nothing here leaves loopback."""

import itertools
import os
import shutil
import signal
import subprocess
import threading
from contextlib import ExitStack
from unittest import mock

import boto3
import pytest
from botocore.config import Config
from faulty_proxy import Proxy, refusal
from nodes import SMALL_SEGMENTS, Cluster, eventually, load_events
from weir_bench import s3_servers

BUCKET = "segments"
ROWS = 30_000
SUMMARY = "select count(*), sum(id), sum(length(body)), max(body) from t"
numbers = itertools.count()
on_both = pytest.mark.parametrize("store", ["moto", "minio"], indirect=True)


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    started = {}

    def store_named(name):
        minio = s3_servers.find_minio()
        if name == "minio" and not minio:
            pytest.skip("put minio on the PATH, or name it in WEIR_MINIO")
        if name not in started:
            server = s3_servers.moto() if name == "moto" else s3_servers.minio(minio, tmp_path_factory.mktemp(name))
            endpoint = stack.enter_context(server)
            with mock.patch.dict(os.environ, s3_servers.aws_environment(endpoint), clear=True):
                s3 = boto3.Session().client("s3", endpoint_url=endpoint, config=Config(proxies={}))
            s3.create_bucket(Bucket=BUCKET)
            started[name] = s3, Proxy(endpoint)
            stack.callback(started[name][1].shutdown)
        return started[name]

    with ExitStack() as stack:
        yield store_named


class Prefix:
    """A place in the bucket that no other test uses."""

    def __init__(self, s3, proxy):
        self.s3, self.proxy, self.key = s3, proxy, f"db{next(numbers)}/"
        self.url = f"s3://{BUCKET}/{self.key}"

    def objects(self):
        listing = self.s3.list_objects_v2(Bucket=BUCKET, Prefix=self.key)
        return {own["Key"]: own["Size"] for own in listing.get("Contents", [])}

    def segments(self):
        return {key: size for key, size in self.objects().items() if ".weir-segments" in key and "claim" not in key}

    def holds(self, text):
        return any(text in self.s3.get_object(Bucket=BUCKET, Key=key)["Body"].read() for key in self.objects())


@pytest.fixture
def store(stores, request):
    s3, proxy = stores(getattr(request, "param", "moto"))
    proxy.reset()
    settings = {"https_proxy": proxy.endpoint, "no_proxy": "127.0.0.1", "AWS_MAX_ATTEMPTS": "3"}
    environment = s3_servers.without_aws() | s3_servers.aws_environment(proxy.endpoint) | settings
    with mock.patch.dict(os.environ, environment, clear=True):
        yield Prefix(s3, proxy)


def lines(mark, ids=range(ROWS)):
    return "".join(f"{id},{mark}{id * 2654435761 % 2**32:08x}{id * 40503 % 65536:040}\n" for id in ids).encode()


def summary(text):
    rows = [line.split(",") for line in text.decode().splitlines()]
    bodies = [body for _, body in rows]
    return [(len(rows), sum(int(id) for id, _ in rows), sum(map(len, bodies)), max(bodies))]


def load(weir, text):
    weir.sql("create table if not exists t (id Int64, body Utf8, primary key (id))")
    weir.run("import", "file", "csv", "-p", "t", stdin=text)


def failure(weir, *arguments, stdin=b"", **environment):
    command = [*weir.command, *map(str, arguments)]
    done = subprocess.run(
        command, input=stdin, capture_output=True, env=os.environ | environment, timeout=60, check=False
    )
    assert done.returncode != 0, arguments
    return done.stderr.decode()


def restart(server, *flags, how=signal.SIGTERM):
    server.stop(how)
    server.flags = [*map(str, flags)]
    server.start()


def local_bytes(server):
    """A file may go while they are counted."""
    sizes = subprocess.run(["find", server.data, "-name", "*.par*", "-size", "+0"], capture_output=True, check=False)
    total = 0
    for path in sizes.stdout.splitlines():
        try:
            total += os.stat(path).st_size
        except FileNotFoundError:
            continue
    return total


def is_segment(request, method):
    return request.method == method and request.path.endswith(".parquet")


@on_both
def test_a_table_outgrows_its_cache_and_outlives_a_kill(serve, store):
    server, text = serve("--segments", store.url, "--segment-cache", "1MB", "--memory-limit", "64MB"), b""
    for start in range(0, 6 * ROWS, ROWS):
        text += lines("a", range(start, start + ROWS))
    load(server, text)
    assert sum(store.segments().values()) > 2_000_000 and 0 < local_bytes(server) <= 1_000_000
    restart(server, how=signal.SIGKILL)
    assert server.rows(SUMMARY) == summary(text)
    assert server.rows("select id from t where body like '%a9e3779b1%'") == [(1,)]
    assert local_bytes(server) <= 1_000_000, "the budget is remembered"


@on_both
def test_what_is_deleted_leaves_the_bucket(serve, store):
    server = serve("--segments", store.url)
    load(server, lines("a"))
    server.sql("upsert into t (id, body) values (7, 'a secret of one kind')")
    server.run("tools", "compact")
    assert store.holds(b"secret")
    server.sql("delete from t where id = 7")
    server.run("tools", "compact")
    assert not store.holds(b"secret")
    assert not any(b"secret" in path.read_bytes() for path in server.data.rglob("*") if path.is_file())
    server.sql("drop table t")
    eventually(lambda: not store.segments() and local_bytes(server) == 0)


def test_a_local_database_moves_and_remembers_where_to(serve, store):
    server, elsewhere = serve(), Prefix(store.s3, store.proxy)
    load(server, lines("a"))
    server.stop()
    assert "--segment-cache needs --segments" in failure(server, "serve", "--segment-cache", "1GB")
    assert "s3://bucket/prefix" in failure(server, "serve", "--segments", "/a/directory")
    assert "the bucket does not exist" in failure(server, "serve", "--segments", "s3://no-such-bucket")
    config = server.data / "serve.yaml"
    config.write_text(f"segments: {store.url}\nsegment-cache: 0\n")
    server.flags = ["--config", str(config)]
    server.start()
    assert store.segments() and local_bytes(server) == 0

    server.stop()
    try:
        assert server.rows(SUMMARY) == summary(lines("a")), "a background server"
    finally:
        server.run("stop")
    store.proxy.rule = lambda request: refusal(403, "AccessDenied")
    assert all(part in failure(server, "sql", "-s", "select 1") for part in (store.url, "access is denied"))
    store.proxy.reset()

    server.flags = ["--segments", elsewhere.url]
    server.start()
    eventually(lambda: not store.objects())
    assert elsewhere.segments() and server.rows(SUMMARY) == summary(lines("a"))


def test_an_import_fails_whole_if_its_segments_do_not_arrive(serve, store):
    server = serve("--segments", store.url, "--segment-cache", "0")
    store.proxy.spoil(lambda request: is_segment(request, "PUT"), refusal(503, "SlowDown"))
    load(server, lines("a"))
    kept = store.segments()

    def lose_the_answer(request):
        if is_segment(request, "PUT"):
            store.proxy.forward(request)
            return refusal(500, "InternalError")

    store.proxy.rule = lose_the_answer
    assert f"cannot write {store.url}" in failure(server, "import", "file", "csv", "-p", "t", stdin=lines("b"))
    assert server.rows(SUMMARY) == summary(lines("a"))
    eventually(lambda: store.segments() == kept)
    store.proxy.reset()
    load(server, lines("c"))
    assert server.rows(SUMMARY) == summary(lines("c"))


def test_a_kill_between_the_upload_and_the_commit_leaves_nothing(serve, store):
    server, reached, killed = serve("--segments", store.url), threading.Event(), threading.Event()
    load(server, lines("a"))
    kept = store.segments()

    def hold_the_claim(request):
        if request.method == "PUT" and request.path.endswith("/claim"):
            store.proxy.forward(request)
            reached.set()
            killed.wait(30)

    store.proxy.rule = hold_the_claim
    command = [*server.command, "import", "file", "csv", "-p", "t"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as importing:
        importing.stdin.write(lines("b"))
        importing.stdin.close()
        assert reached.wait(30) and len(store.segments()) > len(kept)
        server.stop(signal.SIGKILL)
        killed.set()
    assert importing.returncode != 0
    store.proxy.reset()
    server.start()
    assert server.rows(SUMMARY) == summary(lines("a"))
    eventually(lambda: store.segments() == kept)


def test_without_the_bucket_copies_and_small_writes_work_and_the_rest_fails_by_name(serve, store):
    server = serve("--segments", store.url)
    load(server, lines("a"))
    restart(server)
    store.proxy.rule = lambda request: refusal(500, "InternalError")
    assert server.rows(SUMMARY) == summary(lines("a"))
    server.sql("upsert into t (id, body) values (-1, 'a')")

    store.proxy.reset()
    restart(server)
    for copy in server.data.rglob("*.parquet"):
        copy.write_bytes(bytes(copy.stat().st_size))
    store.proxy.rule = lambda request: refusal(500, "InternalError")
    assert f"segment {store.url}.weir-segments/" in failure(server, "sql", "-s", SUMMARY)
    store.proxy.reset()
    assert server.rows(SUMMARY) == summary(lines("a") + b"-1,a\n")


@on_both
def test_databases_and_copies_on_one_prefix_keep_apart(serve, store):
    original, other, copy = (
        serve("--segments", store.url, "--segment-cache", "0"),
        serve("--segments", store.url),
        serve(),
    )
    load(original, lines("a"))
    load(other, lines("b"))
    original.stop()
    copy.stop()
    shutil.copytree(original.data, copy.data, dirs_exist_ok=True)
    assert f"weir serve --segments {store.url}" in failure(copy, "sql", "-s", "drop table t")
    original.start()
    copy.flags = ["--segments", store.url]
    copy.start()
    assert copy.rows(SUMMARY) == summary(lines("a"))

    marks = {original: "a", other: "b", copy: "a"}
    for server, mark in zip((copy, original, other), "xyz", strict=True):
        load(server, lines(mark))
        server.run("tools", "compact")
        marks[server] = mark
        assert all(own.rows(SUMMARY) == summary(lines(mark)) for own, mark in marks.items())


def test_no_command_reaches_the_segments(serve, store):
    server = serve("--segments", store.url, "--segment-cache", "0", "--anonymous", "--allow-path", f"s3://{BUCKET}")
    load(server, lines("a"))
    kept, remote = store.segments(), mock.Mock(command=[server.command[0], "-e", server.grpc])
    segment = f"s3://{BUCKET}/{next(iter(kept))}"
    folder = segment.rpartition("/")[0]
    for caller in (server, remote):
        for url in (segment, f"{folder}/", f"{folder}/*.parquet", segment.replace(".weir-s", ".WEIR-S")):
            assert "database's own files" in failure(caller, "sql", "-s", f"select * from parquet_scan('{url}')")
        for url in (store.url, f"{store.url}.*/*/*.parquet", f"{store.url}.weir-seg*/**"):
            assert "no files" in failure(caller, "sql", "-s", f"select * from parquet_scan('{url}')")
        export = f"select ParallelExport(id using parameters path='{segment}') over (partition auto) from t"
        assert "database's own files" in failure(caller, "sql", "-s", export)
    for arguments in (
        ["export", "file", "csv", "-p", "t", "-o", segment, "--overwrite"],
        ["export", "file", "csv", "-p", "t", "-o", f"{folder}/claim", "--overwrite"],
        ["export", "file", "csv", "-p", "t", "-o", f"{folder}/", "--overwrite"],
        ["tools", "dump", "-o", f"{folder}/dump"],
        ["import", "file", "parquet", "-p", "t", segment],
    ):
        assert "database's own files" in failure(server, *arguments)

    for _ in range(2):
        server.run("export", "file", "parquet", "-p", "t", "-o", store.url, "--overwrite")
    assert server.rows(f"select count(*) from parquet_scan('{store.url}')") == [(ROWS,)]
    restart(server)
    assert store.segments() == kept and server.rows(SUMMARY) == summary(lines("a"))


def test_rows_in_the_bucket_are_saved_from_a_damaged_log(serve, store, tmp_path):
    server = serve("--segments", store.url, "--segment-cache", "0")
    load(server, text := lines("a", range(ROWS)))
    server.sql("delete from t where id = 1")
    server.stop(signal.SIGKILL)
    log = server.data / "store/log"
    log.write_bytes(log.read_bytes()[:-30])
    command = [*server.command, "check", "--save", tmp_path / "saved"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.stdout.endswith("Lost: the last commit.\n") and done.stdout.count("\n") == 1, done.stderr
    (rescuer := serve()).run("tools", "restore", "-p", ".", "-i", tmp_path / "saved")
    assert rescuer.rows(SUMMARY) == summary(text)


def test_a_cold_scan_overlaps_its_requests_and_reads_each_byte_once(serve, store):
    server, text = serve("--segments", store.url, "--segment-cache", "0"), b""
    for start in range(0, 7 * ROWS, ROWS):
        text += lines("a", range(start, start + ROWS))
        load(server, lines("a", range(start, start + ROWS)))
    for sql in (SUMMARY, "select id, body from t where length(body) = 0"):
        restart(server)
        store.proxy.reset()
        together = threading.Barrier(4, timeout=20)
        turns = itertools.count()

        def meet(request, together=together, turns=turns):
            is_page = is_segment(request, "GET") and request.headers["range"].startswith("bytes=0-")
            if is_page and next(turns) < 4:
                together.wait()

        store.proxy.rule = meet
        assert server.rows(sql) == (summary(text) if sql == SUMMARY else [])
        read = sum(request.answered_bytes for request in store.proxy.requests if is_segment(request, "GET"))
        assert not together.broken and read <= sum(store.segments().values())


@pytest.mark.parametrize("budget", ["0", "1GB"])
def test_a_worker_reads_its_share_from_the_bucket_with_its_own_settings(store, tmp_path, budget):
    own_way = Proxy(store.proxy.endpoint)
    with ExitStack() as stack:
        stack.callback(own_way.shutdown)
        flags = ["--segments", store.url, "--distribute-above", "0", *SMALL_SEGMENTS]
        cluster = stack.enter_context(Cluster(tmp_path, flags))
        cluster.add("worker", "--segment-cache", budget, environment=s3_servers.aws_environment(own_way.endpoint))
        events = load_events(cluster.primary)
        before = cluster.settle()
        assert cluster.primary.rows("select count(body), sum(n) from events") == [(35_998, sum(events.values()))]
        cluster.wait_for_work("Rows", before)
        assert {request.method for request in own_way.requests} == {"GET"} and not cluster.fell_back()
        assert before["worker"]["HeldBytes"] == (0 if budget == "0" else before["worker"]["ShareBytes"])


def test_a_worker_whose_settings_lead_elsewhere_is_refused(store, tmp_path):
    elsewhere = Proxy(store.proxy.endpoint)
    elsewhere.rule = lambda request: refusal(404, "NoSuchKey")
    with Cluster(tmp_path, ["--segments", store.url]) as cluster:
        settings = s3_servers.aws_environment(elsewhere.endpoint)
        worker = cluster.start("astray", "--join", cluster.primary.url, environment=settings)
        assert worker.exit_status() == 1 and "check this node's AWS settings" in worker.log()
    elsewhere.shutdown()
