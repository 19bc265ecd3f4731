"""Imports, exports and dumps with buckets. A failure leaves nothing, and a set of objects appears whole."""

import gzip
import io
import json
import signal
import threading
import time

import pyarrow.parquet as pq
import pytest
from faulty_proxy import refusal
from lake_clients import WAIT_SECONDS, write

MANIFEST = ".weir-export"
SMALL = "SELECT * FROM AS_TABLE([<|n: 1, kind: 'a/b'|>, <|n: 2, kind: 'c'|>, <|n: 3, kind: 'c'|>])"


@pytest.fixture(scope="module")
def store(either_store):
    return either_store


@pytest.fixture(scope="module")
def large(allowed):
    """A query of about 20 MB of text, which takes several parts."""
    path = write(
        allowed / "large", {"n": range(2000), "part": [n % 5 for n in range(2000)], "text": ["x" * 10000] * 2000}
    )
    return f"SELECT * FROM parquet_scan('{path}')"


def export(shell, query, url, *flags, format="parquet"):
    return shell.attempt("export", "file", format, "-s", query, "-o", url, *flags)


def test_import_takes_objects_directories_and_patterns(shell, folder, directory):
    folder.put("in/1.csv", b"id,v\n1,first\n2,first\n")
    folder.put("in/2.csv.gz", gzip.compress(b"id,v\n2,second\n"))
    folder.put("in/_SUCCESS", b"")
    (directory / "last.csv").write_text("id,v\n1,local\n")
    load = ["import", "file", "csv", "--header", "-p", "loaded"]
    shell.run(*load, "--create", "--primary-key", "id", folder.url + "in", "last.csv")
    assert shell.rows("SELECT * FROM loaded") == [(1, "local"), (2, "second")]
    shell.run(*load, folder.url + "in/1*")
    shell.run("import", "file", "parquet", "-p", "loaded", folder.put("p", {"id": [3], "v": ["parquet"]}))
    assert shell.rows("SELECT v FROM loaded") == [("first",), ("first",), ("parquet",)]
    assert f"{folder.url}none: no files" in shell.fails(*load, "last.csv", folder.url + "none")
    assert f"{folder.url}bad:2" in shell.fails(*load, folder.put("bad", b"id,v\nx,y\n"))


def test_one_file_is_refused_or_replaced(shell, folder):
    url = folder.url + "a b%.parquet"
    assert export(shell, SMALL, url)[0] == 0
    assert "already exists; --overwrite" in export(shell, SMALL + " LIMIT 1", url)[2]
    assert pq.read_table(io.BytesIO(folder.get("a b%.parquet")))["n"].to_pylist() == [1, 2, 3]
    shell.rows(
        f"SELECT ParallelExport(n USING PARAMETERS path='{url}', overwrite=true) OVER (PARTITION AUTO) FROM ({SMALL})"
    )
    assert (folder.names(), folder.get("a b%.parquet")) == (["a b%.parquet"], b"1\n2\n3\n")


def test_a_large_file_goes_in_parts_and_comes_back(shell, folder, proxy, large):
    left = proxy.spoil(lambda request: "partNumber=2" in request.target, refusal(503, "SlowDown"))
    assert export(shell, large, folder.url + "f.csv", "--header", format="csv")[0] == 0
    assert left == [] and sum("partNumber" in request.target for request in proxy.requests) == 4
    assert folder.get("f.csv") == shell.run("export", "file", "csv", "--header", "-s", large)
    shell.run("import", "file", "csv", "--header", "-p", "back", "--create", folder.url + "f.csv")
    assert shell.rows("SELECT COUNT(*), SUM(n), SUM(LENGTH(text)) FROM back") == [(2000, 1999000, 20000000)]


def test_partitions_that_outgrow_memory_keep_their_rows(shell, folder, large):
    assert export(shell, large, folder.url, "--partition-by", "part", format="csv")[0] == 0
    for part in range(5):
        lines = folder.get(f"part={part}/part-000000.csv").splitlines()
        assert lines == [b"%d,%d,%s" % (n, part, b"x" * 10000) for n in range(part, 2000, 5)]
    assert folder.unfinished_uploads() == []


def test_a_failed_or_interrupted_upload_is_aborted(shell, folder, proxy, large):
    proxy.rule = lambda request: refusal(403, "AccessDenied") if "partNumber=2" in request.target else None
    assert f"cannot write {folder.url}f: access is denied" in export(shell, large, folder.url + "f", format="csv")[2]
    assert (folder.names(), folder.unfinished_uploads()) == ([], [])
    arrived, released = threading.Event(), threading.Event()
    proxy.rule = lambda request: (
        arrived.set() or released.wait(WAIT_SECONDS) and refusal(500, "Late")
        if "partNumber" in request.target
        else None
    )
    with shell.start("export", "file", "csv", "-s", large, "-o", folder.url + "f") as process:
        assert arrived.wait(WAIT_SECONDS)
        process.send_signal(signal.SIGINT)
    deadline = time.monotonic() + WAIT_SECONDS
    while folder.unfinished_uploads() and time.monotonic() < deadline:
        time.sleep(0.05)
    released.set()
    assert (folder.names(), folder.unfinished_uploads()) == ([], [])


def test_a_set_ends_with_its_manifest(shell, folder, proxy):
    assert export(shell, SMALL, folder.url, "--partition-by", "kind", "--omit-partition-columns")[0] == 0
    files = ["kind=a%2Fb/part-000000.parquet", "kind=c/part-000000.parquet"]
    assert (proxy.requests[-1].method, proxy.requests[-1].path.endswith(MANIFEST)) == ("PUT", True)
    assert (folder.names(), json.loads(folder.get(MANIFEST))) == (
        [MANIFEST, *files],
        {"complete": True, "files": files},
    )
    assert shell.rows(f"SELECT n, kind FROM parquet_scan('{folder.url}')") == [(1, "a/b"), (2, "c"), (3, "c")]
    assert "already exists" in export(shell, SMALL, folder.url)[2]
    folder.delete(files[1])
    load = ["import", "file", "parquet", "-p", "never", "--create", folder.url]
    for message in [shell.error(f"SELECT * FROM parquet_scan('{folder.url}')"), shell.fails(*load)]:
        assert f"{folder.url}{files[1]} is missing from the export" in message
    folder.put(MANIFEST, json.dumps({"complete": False, "files": []}).encode())
    for place in ["", "kind=a%2Fb/", "kind*/*.parquet"]:
        assert "only part of an export" in shell.error(f"SELECT * FROM parquet_scan('{folder.url}{place}')")
    assert "only part of an export" in shell.fails(*load)


def test_an_export_that_begins_during_a_listing_is_not_taken_for_whole(shell, folder, proxy):
    assert export(shell, SMALL, folder.url, "--partition-by", "kind")[0] == 0

    def begin_export(request):
        if request.is_listing:
            folder.put(MANIFEST, json.dumps({"complete": False, "files": []}).encode())

    proxy.rule = begin_export
    assert "only part of an export" in shell.error(f"SELECT * FROM parquet_scan('{folder.url}kind=c/')")


def test_readers_see_the_old_set_or_the_new_at_every_step_and_a_failure_keeps_the_old(shell, store, folder, proxy):
    direct = shell.using(AWS_ENDPOINT_URL_S3=store.endpoint)
    replace = [SMALL.replace("n: ", "n: 1"), folder.url, "--partition-by", "kind", "--overwrite"]
    assert export(shell, SMALL, *replace[1:])[0] == 0
    folder.put("notes.txt", b"someone else's")
    before, seen, lock = folder.names(), [], threading.Lock()

    def total():
        return direct.rows(f"SELECT SUM(n) FROM parquet_scan('{folder.url}')")[0][0]

    for failing in range(4):
        writes = iter(range(100))
        proxy.rule = lambda request: refusal(403, "No") if request.method == "PUT" and next(writes) == failing else None  # noqa: B023
        assert "access is denied" in export(shell, *replace)[2]
        assert (folder.names(), total()) == (before, 6)

    def watch(request):
        with lock:
            seen.append(total())
            return proxy.forward(request)

    proxy.rule = watch
    assert export(shell, *replace)[0] == 0
    assert seen == sorted(seen) and set(seen) == {6, 36}
    assert sorted(json.loads(folder.get(MANIFEST))["files"] + [MANIFEST, "notes.txt"]) == folder.names()


def test_a_dump_is_restored_from_a_bucket(shell, folder):
    shell.rows(f"CREATE TABLE `from/t` (PRIMARY KEY (n)) AS {SMALL}")
    dump, restore = (
        ["tools", "dump", "-p", "from", "-o", folder.url + "d"],
        ["tools", "restore", "-i", folder.url + "d", "-p"],
    )
    shell.run(*dump)
    assert "a new or empty directory" in shell.fails(*dump)
    shell.run(*restore, "to")
    assert shell.rows("SELECT * FROM `to/t`") == shell.rows("SELECT * FROM `from/t`")
    name = next(name for name in folder.names() if name.endswith(".parquet"))
    folder.put(name, folder.get(name)[::-1])
    assert "does not match its checksum" in shell.fails(*restore, "never")
    assert "does not exist" in shell.fails("tools", "restore", "-i", folder.url + "none", "-p", "never")
