"""Keys and scans of files, shared out among a primary and two workers."""

import signal

import pytest
from lake_clients import Folder, Socket, write
from nodes import Cluster, eventually
from weir_bench import s3_servers

FILES = 24
EACH = "select 's3://KEY' as file, count(*) as c, sum(n) as total from parquet_scan('s3://KEY')"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, store, allowed):
    allowances = ["--allow-path", allowed, "--allow-path", "s3://lake"]
    flags = ["--distribute-above", "0", "--anonymous", "--http", "0", *allowances]
    with Cluster(
        tmp_path_factory.mktemp("cluster"), flags, s3_servers.aws_environment(store.proxy.endpoint)
    ) as cluster:
        cluster.first, cluster.second = (cluster.add(name, *allowances) for name in ("first", "second"))
        yield cluster
        assert not cluster.fell_back()


@pytest.fixture
def socket(cluster, proxy):
    socket = Socket(cluster.primary)
    with socket.connection:
        yield socket


@pytest.fixture(params=["bucket", "disk"])
def keys(request, folder, directory):
    put = folder.put if request.param == "bucket" else lambda name, columns: write(directory / name, columns)
    return [put(f"day={at % 3}/{at:02}.parquet", {"n": [at, 1, 2], "s": ["a", "b", None]}) for at in range(FILES)]


def pattern(keys):
    return keys[0].split("day=")[0] + "*/*.parquet"


def answers(keys):
    return sorted((key, 3, at + 3) for at, key in enumerate(keys))


def keys_run(cluster, before, count):
    def counts():
        own = {name: row["Keys"] - before[name]["Keys"] for name, row in cluster.status().items()}
        return sum(own.values()) >= count and own

    return eventually(counts)


def test_a_file_goes_to_the_same_node_each_time(cluster, socket, keys):
    before = cluster.status()
    assert sorted(cluster.primary.rows(EACH, "--key", pattern(keys))) == answers(keys)
    together, before = keys_run(cluster, before, FILES), cluster.status()
    assert all(together.values())
    for key, answer in zip(sorted(keys), answers(keys), strict=True):
        reply = socket.ask(EACH, keys=[key])
        assert reply.rows == [answer] and reply.events == [(key, "warm")]
    assert keys_run(cluster, before, FILES) == together


def test_scans_of_files_run_on_every_node(cluster, socket, keys):
    text = f"select day, count(s) as c, sum(n * 2) as t from parquet_scan('{pattern(keys)}') where n > 1 group by day"
    expected = [(day, sum(at > 1 for at in range(day, FILES, 3))) for day in range(3)]
    for ask in (cluster.primary.rows, socket.rows):
        before = cluster.status()
        assert [row[:2] for row in ask(text + " order by day")] == expected
        cluster.wait_for_work("Rows", before, ["first", "second"])


def test_the_sockets_sql_reads_tables_on_every_node(cluster, socket):
    cluster.primary.sql("create table own (n Int64); insert into own values (1), (2), (9223372036854775807)")
    cluster.primary.run("tools", "compact")
    before = cluster.status()
    assert socket.rows("select count(*), sum(n / 2) > 0 from own where n > (select min(n) from own)") == [(2, True)]
    assert "verflow" in socket.error("select max(n + 1) from own")
    cluster.wait_for_work("Tasks", before)


def test_errors_and_empty_results_are_those_of_one_node(cluster, socket, keys):
    missing = [key + ".gone" for key in keys[:9]]
    reply = socket.ask(EACH, keys=keys + missing + keys[:2])
    assert len(reply.objects) == FILES + 2 and all("node" not in error for error in reply.errors)
    assert all(any(key in error for error in reply.errors) for key in missing)
    for key in keys[:6]:
        nothing = "select n from parquet_scan('s3://KEY') where n < 0"
        assert cluster.primary.run("sql", "--format", "rfc4180", "-s", nothing, "--key", key).strip() == b"n"


def test_a_statement_that_reads_tables_too_sees_the_primarys(cluster, keys):
    text = "select count(*) from parquet_scan('s3://KEY') as f cross join `.sys/nodes` as nodes"
    assert cluster.primary.rows(text, "--key", pattern(keys)) == [(9,)] * FILES


def test_a_worker_that_cannot_read_a_file_changes_no_answer(cluster, store):
    # Under a random name, now and then no file would fall to that worker.
    folder = Folder(store.s3, "lake", "unreadable")
    keys = [folder.put(f"{at:02}.parquet", {"n": [at, 1, 2]}) for at in range(FILES)]
    environment = s3_servers.aws_environment(store.proxy.endpoint) | {"AWS_PROFILE": "failing"}
    (cluster.folder / "aws").write_text("[profile failing]\ncredential_process = false\n")
    environment |= {
        "AWS_CONFIG_FILE": str(cluster.folder / "aws"),
        "AWS_ACCESS_KEY_ID": "",
        "AWS_SECRET_ACCESS_KEY": "",
    }
    blind = cluster.add("blind", "--allow-path", "s3://lake", environment=environment)
    try:
        before = cluster.status()
        assert sorted(cluster.primary.rows(EACH, "--key", folder.url + "*")) == answers(keys)
        assert cluster.primary.rows(f"select sum(n) from parquet_scan('{folder.url}')") == [(sum(range(3, FILES + 3)),)]
        # Its first rows come before any worker's.
        joined = (
            f"select 0l as n union all select n from parquet_scan('{folder.url}') as f cross join `.sys/nodes` as x"
        )
        assert len(cluster.primary.rows(joined)) == 1 + 3 * FILES * 4
        cluster.wait_for_work("Keys", before, ["blind"])
    finally:
        blind.stop(signal.SIGTERM)


def test_a_worker_follows_no_link_out_of_what_it_allows(cluster, directory, tmp_path):
    for at in range(FILES):
        write(directory / f"{at:02}.parquet", {"n": [1]})
        (directory / f"{at:02}.parquet.link").symlink_to(write(tmp_path / f"{at}.parquet", {"n": [1] * 1000}))
    before = cluster.status()
    for names, total in (("*", 1001 * FILES), ("*.parquet", FILES)):
        assert cluster.primary.rows(f"select sum(n) from parquet_scan('{directory}/{names}')") == [(total,)]
    cluster.wait_for_work("Rows", before, ["first", "second"])
    assert all(cluster.status()[name]["Rows"] - before[name]["Rows"] < 1000 for name in ("first", "second"))


def test_the_keys_of_a_lost_node_run_on_the_rest(cluster, keys):
    before = cluster.status()
    cluster.second.process.send_signal(signal.SIGSTOP)
    with cluster.primary.spawn("sql", "--format", "csv", "-s", EACH, "--key", pattern(keys)) as process:
        cluster.wait_for_work("Keys", before, ["first"])
        cluster.second.stop()
        output, errors = process.communicate(timeout=60)
    cluster.second.start()
    cluster.wait_for("second", "ready")
    assert (len(set(output.splitlines())), output.count(b"\n"), errors) == (FILES, FILES, b"")


def test_each_node_exports_to_a_bucket(cluster, folder, keys):
    target = f"path='{folder.url}out/${{nodeName}}.csv'"
    text = (
        f"select ParallelExport(n using parameters {target}) over (partition auto) from parquet_scan('{pattern(keys)}')"
    )
    assert len(cluster.primary.rows(text)) == 3
    written = b"".join(folder.get(f"out/{name}.csv") for name in ("primary", "first", "second"))
    assert sorted(map(int, written.split())) == sorted([*range(FILES), *[1, 2] * FILES])
