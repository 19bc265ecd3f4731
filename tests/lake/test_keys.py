"""One statement for each of many keys, the cache that keeps their files warm, and what a caller may reach."""

import threading

import pytest
from lake_clients import WAIT_SECONDS, Shell, Socket, rows_of, write

COUNT = "SELECT 's3://KEY' AS key, COUNT(*) AS count FROM parquet_scan('s3://KEY');"


@pytest.fixture(params=["yql", "sql"])
def for_keys(request, shell):
    if request.param == "sql":
        socket = request.getfixturevalue("socket")
        return lambda text, keys: sorted(socket.rows(text, keys=keys))
    return lambda text, keys: sorted(shell.rows(text, *(f"--key={key}" for key in keys)))


def test_a_key_is_a_value_and_is_never_decoded(for_keys, folder, directory):
    names = ["it's.parquet", "a%2Fb +c#d.parquet", "back\\slash", "ünï/çödé", "s3:KEY');--"]
    keys = [folder.put(name, {"n": range(size)}) for size, name in enumerate(names)]
    keys.append(write(directory / "local.parquet", {"n": range(5)}))
    assert for_keys(COUNT, keys) == sorted((key, size) for size, key in enumerate(keys))
    labelled = "SELECT '<s3://KEY|s3://KEY>' AS label /* s3://KEY */ FROM parquet_scan('s3://KEY') LIMIT 1"
    assert for_keys(labelled, keys[1:3]) == sorted((f"<{key}|{key}>",) for key in keys[1:3])


def test_a_key_on_the_socket_is_no_pattern(socket, folder):
    folder.put("ab", {"n": [1, 2]})
    assert socket.rows(COUNT, keys=[folder.put("a*", {"n": [1]})]) == [(folder.url + "a*", 1)]
    assert "does not exist" in socket.error(COUNT, keys=[folder.url + "a?"])


def test_plans_carry_nothing_from_one_key_to_the_next(for_keys, shell, directory):
    keys = [
        write(directory / f"k{size:02}", {"n": range(size, 2 * size), "g": [n % 2 for n in range(size)]})
        for size in range(1, 25)
    ]
    labels, table = write(directory / "labels", {"g": [0, 1], "label": ["even", "odd"]}), directory.name
    shell.rows(f"CREATE TABLE {table} AS SELECT * FROM parquet_scan('{labels}')")
    scan, sizes = "parquet_scan('s3://KEY')", range(1, 25)
    for query, expected in {
        f"SELECT n FROM {scan} ORDER BY n DESC LIMIT 1": [(2 * size - 1,) for size in sizes],
        f"SELECT MIN(n) FROM {scan}": [(size,) for size in sizes],
        f"SELECT n FROM {scan} WHERE n = (SELECT MIN(n) FROM {scan})": [(size,) for size in sizes],
        f"SELECT COUNT(*) FROM {scan} AS f JOIN {table} AS l ON f.g = l.g": [(size,) for size in sizes],
        f"SELECT COUNT(*) FROM parquet_scan('{labels}') AS l JOIN {scan} AS f ON f.g = l.g": [
            (size,) for size in sizes
        ],
        f"SELECT COUNT(*) FROM (SELECT n FROM {scan} UNION ALL SELECT n FROM {scan}) AS u": [
            (2 * size,) for size in sizes
        ],
        f"SELECT n FROM {scan} WHERE 's3://KEY' LIKE '%k02'": [(2,), (3,)],
    }.items():
        assert for_keys(query, keys) == expected, query


def test_keys_of_different_schemas_and_directories(for_keys, directory):
    keys = [
        write(directory / "year=2020/a", {"n": [1], "x": [0]}),
        write(directory / "year=2021/b", {"x": ["s"], "n": [2.5]}),
    ]
    assert for_keys("SELECT year, n FROM parquet_scan('s3://KEY')", keys) == [(2020, 1), (2021, 2.5)]
    folders = [str(directory / "year=2020"), str(directory / "year=2021")]
    assert for_keys("SELECT n FROM parquet_scan('s3://KEY/*') WHERE year > 2020", folders) == [(2.5,)]


def test_the_shell_expands_patterns_and_takes_parameters(shell, folder, directory):
    for size in range(3):
        write(directory / f"{size}.parquet", {"n": range(size)})
        folder.put(f"{size}.parquet", {"n": range(size)})
    query = "DECLARE $least AS Int64; SELECT 's3://KEY', COUNT(*) FROM parquet_scan('s3://KEY') WHERE n >= $least"
    rows = shell.rows(query, "--key", "[12].parquet", "--key", folder.url + "2*", "-p", "$least=1")
    assert sorted(rows) == [("1.parquet", 0), ("2.parquet", 1), (folder.url + "2.parquet", 1)]
    nothing = [
        "sql",
        "--format",
        "rfc4180",
        "-s",
        "SELECT n FROM parquet_scan('s3://KEY') WHERE n < 0",
        "--key",
        "[12].*",
    ]
    assert shell.run(*nothing).split() == [b"n"]
    assert "no files were found" in shell.error(COUNT, "--key", "*.none")
    assert "one SELECT" in shell.error("CREATE TABLE t AS SELECT 's3://KEY' AS a", "--key", "1.parquet")


def test_one_missing_key_of_three(socket, shell, folder):
    keys = [folder.put("a", {"n": [1]}), folder.url + "gone", folder.put("c", {"n": [1, 2]})]
    reply = socket.ask(COUNT, keys=keys)
    assert sorted(row["count"] for row in reply.objects) == [1, 2]
    assert reply.errors == [f"{keys[1]}: it does not exist"]
    assert socket.rows("SELECT 1") == [(1,)]
    status, output, errors = shell.attempt(
        "sql", "--format", "json-unicode", "-s", COUNT, *(f"--key={key}" for key in keys)
    )
    assert (status, sorted(rows_of(output))) == (1, [(keys[0], 1), (keys[2], 2)])
    assert f"1 of 3 keys failed:\n{keys[1]}: it does not exist" in errors


def test_a_table_or_a_pattern_that_fails_stops_no_other_key(socket, shell, folder):
    key = folder.put("a", {"n": [1]})
    reply = socket.ask(COUNT, keys=["glue.absent.table", key])
    assert (reply.objects, reply.errors) == ([{"key": key, "count": 1}], ["glue.absent.table: it does not exist"])
    status, output, errors = shell.attempt("sql", "--format", "json-unicode", "-s", COUNT, "--key=*.no", f"--key={key}")
    assert (status, rows_of(output)) == (1, [(key, 1)])
    assert "*.no: no files were found" in errors


def test_a_slow_key_holds_up_no_other(socket, folder, proxy):
    keys, released = [folder.put(name, {"n": [1]}) for name in ("slow", "quick")], threading.Event()
    proxy.rule = lambda request: released.wait(WAIT_SECONDS) and None if request.path.endswith("slow") else None
    socket.send(COUNT, keys=keys)
    for key in reversed(keys):
        while not (message := socket.receive()).get("data"):
            pass
        assert message["data"] == [{"key": key, "count": 1}]
        released.set()


def test_closing_the_socket_stops_the_work(start_server, folder, proxy):
    server = start_server()
    key, arrived, released = folder.put("f", {"n": [1]}), threading.Event(), threading.Event()
    proxy.rule = lambda request: arrived.set() or released.wait(WAIT_SECONDS) and None
    leaving = Socket(server)
    leaving.send(COUNT, keys=[key] * 2000)
    assert arrived.wait(WAIT_SECONDS)
    leaving.connection.close()
    released.set()
    # The server waits for running queries before it exits, and these would have made 2,000 requests.
    assert server.stop() == 0
    assert len(proxy.requests) < 1000


def test_events_and_status_tell_what_the_cache_holds(socket, shell, folder):
    key, total = folder.put("f", {"a": [1], "b": [2]}), "SELECT sum({}) FROM parquet_scan('s3://KEY')"
    status = f"SELECT state, cached_columns FROM status WHERE key = '{key}'"
    assert socket.rows(status) == []
    assert socket.ask(total.format("a"), keys=[key]).events == [(key, "warmingUp"), (key, "warm")]
    again = socket.ask(total.format("a"), keys=[key])
    assert (again.events, again.info["readBytes"], again.info["requests"]) == ([], 0, 1)
    assert socket.ask(total.format("b"), keys=[key]).events == [(key, "warmingUp"), (key, "warm")]
    assert socket.rows(status) == shell.rows(status.replace("status", "`.sys/status`")) == [("warm", 2)]
    folder.delete("f")
    assert "does not exist" in shell.error(f"SELECT * FROM parquet_scan('{key}')")
    assert socket.receive()["lambdaEvent"] == {"dataset": key, "status": "shutdown"}
    assert socket.rows(status) == []


def test_files_that_leave_the_cache_are_reported(start_server, directory):
    socket = Socket(start_server("--memory-limit", "64MB"))
    keys = [write(directory / str(number), {"n": [number] * 500_000}) for number in range(8)]
    events = [
        event for key in keys for event in socket.ask("SELECT max(n) FROM parquet_scan('s3://KEY')", keys=[key]).events
    ]
    events += socket.ask("SELECT 1").events
    told_warm = {key for key, state in dict(events).items() if state == "warm"}
    assert set() < told_warm < set(keys)
    assert set(socket.rows("SELECT key FROM status WHERE state = 'warm'")) == {(key,) for key in told_warm}
    assert socket.rows(
        "SELECT sum(cached_bytes) <= max(value::BIGINT) FROM status, pragmas WHERE name = 'cache_bytes'"
    ) == [(True,)]


def test_a_network_caller_reaches_only_what_is_allowed(start_server, shell, folder, directory, tmp_path, proxy):
    server = start_server(prefix=folder.url + "open")
    socket, local = Socket(server), Shell(server.command, shell.environment, directory)
    remote = Shell([server.command[0], "-e", server.grpc, "-d", "/local"], shell.environment, directory)
    secret, closed = write(tmp_path / "secret.parquet", {"n": [1]}), folder.put("open-not/f", {"n": [1]})
    inside = [write(directory / "own.parquet", {"n": [2]}), folder.put("open/f", {"n": [2]})]
    local.rows(f"SELECT * FROM parquet_scan({[secret, closed, *inside]})")
    (directory / "links").mkdir()
    (directory / "links/file.parquet").symlink_to(secret)
    (directory / "out").symlink_to(tmp_path)
    proxy.reset()
    for place in [
        secret,
        f"{directory}/../../{tmp_path.name}/secret.parquet",
        f"{directory}/links/file.parquet",
        f"{directory}/links/*",
        f"{directory}/out/",
        f"{directory}/o*/secret.parquet",
        f"{tmp_path}/none",
        closed,
        folder.url,
    ]:
        assert "--allow-path" in socket.error(f"SELECT * FROM parquet_scan('{place}')"), place
        assert "--allow-path" in remote.error(f"SELECT * FROM parquet_scan('{place}')"), place
    assert "--allow-path" in socket.error(COUNT, keys=[closed])
    assert "--allow-path" in socket.error(f"SELECT * FROM list('{folder.url}')")
    assert "--allow-path" in remote.fails("import", "file", "parquet", "-p", "t", "--create", closed)
    assert "--allow-path" in remote.fails("export", "file", "csv", "-s", "SELECT 1", "-o", folder.url + "x")
    assert "`..`" in socket.error(COUNT, keys=[folder.url + "open/../open-not/f"])
    assert proxy.requests == []
    assert "--allow-path" in socket.error(f"SELECT * FROM parquet_scan('{folder.url}open*/f')")
    assert "no files were found" in socket.error(f"SELECT * FROM parquet_scan('{directory}/x*/secret.parquet')")
    assert socket.rows("SELECT * FROM list('s3://')") == []
    assert sorted(socket.rows("SELECT key FROM status")) == sorted((key,) for key in inside)
