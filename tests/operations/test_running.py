"""The list of running queries, and cancelling one."""

import json
import re

import pytest
import ydb
from watching import ENDLESS, WAIT_SECONDS, add_user, attempt, get, remote, running, start, until
from websockets.sync.client import connect


@pytest.fixture(scope="module")
def server(serve):
    server = serve("--anonymous")
    server.sql("create table items (n Int64 not null, primary key (n)); create topic events (consumer reader)")
    return server


def cancel_the_one(server):
    (query,) = until(lambda: running(server.command))
    done = attempt(server.command, "query", "cancel", query["id"], check=True)
    assert (done.stderr, running(server.command)) == ("", [])
    return query


@pytest.mark.parametrize("is_remote", [False, True])
@pytest.mark.parametrize(
    ("arguments", "kind", "text"),
    [
        (["sql", "-s", ENDLESS], "query", ENDLESS),
        (["import", "file", "csv", "-p", "items"], "import", "items"),
        (["export", "file", "csv", "-s", ENDLESS], "export", ENDLESS),
        (["topic", "write", "events", "--format", "newline-delimited"], "topic write", "events"),
        (
            ["topic", "read", "events", "-c", "reader", "--format", "newline-delimited", "--wait"],
            "topic read",
            "events",
        ),
    ],
    ids=["sql", "import", "export", "write", "read"],
)
def test_a_command_is_listed_and_cancelled(server, is_remote, arguments, kind, text):
    with start([server.command[0], "-e", server.grpc] if is_remote else server.command, *arguments) as process:
        query = cancel_the_one(server)
        assert process.wait(WAIT_SECONDS) == 1
        assert "cancelled by the administrator" in process.stderr.read()
    shown = [query[name] for name in ("interface", "kind", "text", "client", "user")]
    assert shown == ["cli", kind, text, "127.0.0.1" if is_remote else None, None]


def test_a_cancelled_import_shows_its_progress_and_commits_nothing(server):
    with start(server.command, "import", "file", "csv", "-p", "items") as process:
        process.stdin.write("1\n2\n3\n")
        process.stdin.flush()
        assert cancel_the_one(server)["row_count"] is not None
        assert process.wait(WAIT_SECONDS) == 1
    assert server.rows("select count(*) from items") == [(0,)]


def test_an_sdks_query_is_listed_and_cancelled(server):
    with ydb.Driver(ydb.DriverConfig(server.grpc, "/local")) as driver, ydb.QuerySessionPool(driver) as pool:
        outcome = pool.execute_with_retries_async(ENDLESS)
        query = cancel_the_one(server)
        with pytest.raises(ydb.Cancelled, match="cancelled by the administrator"):
            outcome.result(WAIT_SECONDS)
    assert (query["interface"], query["text"]) == ("ydb", ENDLESS)


@pytest.mark.parametrize(
    "request_",
    [
        {"engine": "YQL", "sql": ENDLESS},
        # These two wait for a client that has stopped taking rows.
        {"engine": "YQL", "sql": "select a.n from big as a cross join big as b", "window": 1},
        {"sql": "SELECT * FROM big a, big b", "window": 1},
    ],
    ids=["busy", "stalled", "stalled sql"],
)
def test_a_sockets_query_is_listed_and_cancelled(server, request_):
    server.sql("create table if not exists big (n Int32, primary key (n))")
    server.sql("upsert into big select n from as_table(ListMap(ListFromRange(0, 3000), ($n) -> (<|n: $n|>)))")
    with connect(server.http.replace("http", "ws") + "/ws", max_size=None, proxy=None) as socket:
        socket.send(json.dumps(request_))
        messages = (json.loads(text) for text in socket)
        if "window" in request_:
            next(message for message in messages if message["messageType"] == "DATA")
        assert cancel_the_one(server)["interface"] == "websocket"
        failure = next(message for message in messages if message.get("logLevel") == "ERROR")
        assert (failure["status"], next(messages)["messageType"]) == ("CANCELLED", "DATA")


@pytest.mark.parametrize("engine", ["YQL", "DUCKDB"])
@pytest.mark.parametrize("join", ["cross join t as b where", "join t as b on a.zero = b.zero where"])
def test_a_join_that_finds_nothing_lets_go_of_its_threads(serve, engine, join):
    server = serve("--anonymous")
    server.sql(
        """create table t (n Int64, zero Int64);
        $n = select n from as_table(ListMap(ListFromRange(0, 1000), ($n) -> (<|n: $n|>)));
        insert into t select a.n * 1000 + b.n as n, 0 as zero from $n as a cross join $n as b"""
    )

    def cpu_seconds():
        return float(re.search(r"^process_cpu_seconds_total (.*)", get(f"{server.http}/metrics").text, re.MULTILINE)[1])

    before = cpu_seconds()
    with connect(server.http.replace("http", "ws") + "/ws", proxy=None) as socket:
        socket.send(json.dumps({"engine": engine, "sql": f"select count(*) from t as a {join} a.n * b.n % 7 > 8"}))
        until(lambda: cpu_seconds() > before + 1)
        cancel_the_one(server)
    # A server waits for its threads.
    assert server.stop() == 0


def test_users_see_and_cancel_their_own_and_an_administrator_all(server):
    ann, bob = (remote(server, add_user(server, name)) for name in ("ann", "bob"))
    boss, nobody = remote(server, add_user(server, "boss", "ADMINS")), [server.command[0], "-e", server.grpc]
    for canceller, name in [(ann, "ann"), (boss, "boss")]:
        with start(ann, "sql", "-s", ENDLESS) as process:
            (query,) = until(lambda: running(ann))
            assert (query["user"], [own["id"] for own in running(boss)]) == ("ann", [query["id"]])
            for other in (bob, nobody):
                assert running(other) == []
                table = attempt(other, "sql", "--format", "csv", "-s", "select count(*) from `.sys/queries`")
                assert table.stdout == "1\n", "only the query that asks"
                refused = attempt(other, "query", "cancel", query["id"])
                assert refused.returncode == 1 and "no query of yours" in refused.stderr
            attempt(canceller, "query", "cancel", query["id"], check=True)
            assert f"cancelled by `{name}`" in process.communicate(timeout=WAIT_SECONDS)[1]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("create user eve password 'hunter2'; rollback; {}", "create user eve password ***"),
        ("CREATE USER eve\nPASSWORD\t@@hunter2@@; rollback; {}", "CREATE USER eve\nPASSWORD\t***"),
        ("$x = 'hunter2'; /* a Token */ {}", "$x = ***"),
        ("$x = 'https://ann:hunter2@example.org/'; {}", "$x = ***"),
        ("$x = 'ann@example.org, https://example.org/@ann'; {}", None),
    ],
)
def test_secrets_are_masked(server, text, shown):
    text = text.format("select text from `.sys/queries`")
    assert server.rows(text) == [(shown or text,)]


def test_a_long_text_is_cut_between_characters(server):
    ((text,),) = server.rows(f"select text from `.sys/queries` -- {'é' * 10_000}")
    assert text.endswith("é…") and len(text.encode()) < 8200
