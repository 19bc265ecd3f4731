"""Past a limit comes a refusal that names it, from a server with little memory, which goes on serving."""

import subprocess
import threading

import pytest

MEMORY_LIMIT_MB = 512
# The manual allows 100 MB over a small limit, and an unoptimised binary is that much larger again.
MOST_RESIDENT_MB = MEMORY_LIMIT_MB + 250
PATIENCE_SECONDS = 120


def listed(pattern, count, between=", "):
    return between.join(pattern.format(n=n, next=n + 1) for n in range(count))


def table(rest="", settings=""):
    return f"create table new (id Uint32, {rest} primary key (id)) {settings}"


FEEDS = listed("add changefeed f{n} with (format = 'JSON', mode = 'KEYS_ONLY')", 65)
SCRIPTS = {
    "columns": (table(listed("c{n} Int32", 10_000) + ","), "10000"),
    "indexes": (table(listed("index i{n} global on (n)", 65) + ", n Int32,"), "64"),
    "changefeeds": (f"{table()}; alter table new {FEEDS}", "64"),
    "partitions": (table(settings="with (uniform_partitions = 4000000000)"), "10000"),
    "path": (f"create table `{'a/' * 3000}t` (id Int32)", "4096"),
    "topic partitions": ("create topic new with (min_active_partitions = 10001)", "10000"),
    "consumers": (f"create topic new ({listed('consumer c{n}', 3001)})", "3000"),
    "nesting": (f"select {'(' * 100_000}1{')' * 100_000}", "1000"),
    "operators": (f"select 1{' + 1' * 100_000}", "1000"),
    "subqueries": (f"{'select * from (' * 5000}select 1 as n{')' * 5000}", "deep|nest"),
    "expansion": (
        f"$f0 = ($x) -> ($x + 1); {listed('$f{next} = ($x) -> ($f{n}($f{n}($x)));', 40, ' ')} select $f40(1)",
        "1000",
    ),
    "steps": (
        f"$q0 = select 1 as n; {listed('$q{next} = select * from $q{n} union all select * from $q{n};', 40, ' ')} select * from $q40",
        "5000",
    ),
    "type": (f"select cast(null as {'List<' * 40}Int32{'>' * 40})", "32"),
    "grouping sets": (f"select count(*) from t group by cube ({listed('id + {n} as g{n}', 30)})", "64"),
    "string": ("select length(String::LeftPad('', 4000000000ul))", "256|at most"),
    "list": ("select ListLength(ListFromRange(0l, 1000000000000l))", "67108864|items"),
    "pattern": ("select Re2::Grep('((a{1000}){1000}){1000}')('a')", "limit|large"),
    "greedy group": ("select ListLength(aggregate_list(a.body || b.body)) from t as a cross join t as b", "OVERLOADED"),
}
# Each is a beginning and then a piece without end.
STREAMS = {
    "CSV record": (["import", "file", "csv", "-p", "t"], b'1,"', b"x", "64"),
    "CSV fields": (["import", "file", "csv", "-p", "new", "--create"], b"", b"a," * 100_000 + b"a\n", "10000"),
    "JSON record": (["import", "file", "json", "-p", "t"], b'{"body": "', b"x", "64"),
    "JSON nesting": (["import", "file", "json", "-p", "t"], b'{"body": ', b"[", "64|nest"),
    "message": (["topic", "write", "q"], b"", b"x", "128"),
    "line": (["topic", "write", "q", "--format", "newline-delimited"], b"", b"x", "128"),
    "parameters": (["sql", "-s", "declare $a as Utf8; select $a"], b'{"a": "', b"x", "256"),
    "script": (["sql", "-f", "-"], b"select 1", b" ", "256"),
}


@pytest.fixture(scope="module")
def server(serve):
    server = serve("--anonymous", "--memory-limit", f"{MEMORY_LIMIT_MB}MB")
    server.sql("create table t (id Int32 not null, body Utf8, primary key (id)); create topic q")
    server.run("import", "file", "csv", "-p", "t", stdin=listed("{n}," + "x" * 500, 5000, "\n").encode())
    return server


def refusal(server, arguments, pieces):
    command = [*server.command, *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0) as process:

        def feed():
            try:
                process.stdin.writelines(pieces)
                process.stdin.close()
            except (BrokenPipeError, ValueError):
                pass

        threading.Thread(target=feed, daemon=True).start()
        alarm = threading.Timer(PATIENCE_SECONDS, process.kill)
        alarm.start()
        errors = process.stderr.read().decode()
        alarm.cancel()
        assert process.wait() == 1 and len(errors) < 10_000, errors[:1000]
    assert server.rows("select count(*) from t") == [(5000,)]
    assert server.run("scheme", "ls").split() == [b"q", b"t"]
    assert server.peak_megabytes() < MOST_RESIDENT_MB
    return errors.replace(",", "")


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script(name, server):
    text, expected = SCRIPTS[name]
    errors = refusal(server, ["sql", "-f", "-"], [text.encode()])
    assert any(word in errors for word in expected.split("|")), errors


@pytest.mark.parametrize("name", STREAMS)
def test_an_endless_input(name, server):
    arguments, start, piece, expected = STREAMS[name]
    errors = refusal(server, arguments, [start] + [piece * (2**20 // len(piece))] * 2000)
    assert any(word in errors for word in expected.split("|")), errors
