"""The example in examples/nginx, on the log of a real nginx that is rotated while it is followed."""

import datetime
import http.client
import os
import signal
import socket
import subprocess
import time
from contextlib import closing, contextmanager
from pathlib import Path

EXAMPLE = Path(__file__).parent.parent / "examples/nginx/transfer.sql"

CONFIGURATION = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log access.log;
    {temporary}
    server {{ listen 127.0.0.1:{port}; location / {{ return 200 "hello"; }} location /gone {{ return 410; }} }}
}}
"""


def eventually(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def running(*command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def nginx(folder):
    with closing(socket.create_server(("127.0.0.1", 0))) as free:
        port = free.getsockname()[1]
    temporary = " ".join(f"{kind}_temp_path .;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(CONFIGURATION.format(port=port, temporary=temporary))
    environment = {"PATH": f"{os.environ['PATH']}:/usr/sbin", "TZ": "UTC"}
    with running("nginx", "-p", folder, "-c", "nginx.conf", "-e", "error.log", env=environment) as server:
        eventually((folder / "nginx.pid").exists)
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            yield server, connection


def test_every_request_becomes_one_row(weir, tmp_path):
    weir.run("sql", "-f", EXAMPLE)
    log, expected = tmp_path / "access.log", []
    follow = [*weir.command, "topic", "write", "web/log", "--follow", log]
    started = datetime.datetime.now(datetime.UTC).replace(microsecond=0)

    def request(connection, count):
        for number in range(len(expected), len(expected) + count):
            method, path = ("POST", f"/gone/{number}") if number % 7 == 0 else ("GET", f"/page?n={number}")
            connection.request(method, path, headers={"User-Agent": f"probe%2F{number} (test)", "Referer": "/from"})
            response = connection.getresponse()
            answer = (response.status, len(response.read()))
            expected.append(("127.0.0.1", method, path, "HTTP/1.1", *answer, "/from", f"probe/{number} (test)"))

    def rotate(server, name):
        log.rename(tmp_path / name)
        server.send_signal(signal.SIGUSR1)
        eventually(log.exists)

    def has_caught_up():
        return weir.rows("select count(*) from `web/requests`")[0][0] >= len(expected)

    with nginx(tmp_path) as (server, connection):
        with running(*follow):
            request(connection, 50)
            eventually(has_caught_up)
            rotate(server, "access.log-1")
            request(connection, 50)
            eventually(has_caught_up)
        # While nothing follows it, the log is rotated twice and partly compressed.
        for name in ("access.log-2", "access.log-3"):
            request(connection, 20)
            rotate(server, name)
        subprocess.run(["gzip", "access.log-1", "access.log-2"], cwd=tmp_path, check=True)
        request(connection, 20)
        with running(*follow):
            eventually(has_caught_up)

    columns = "address, method, path, protocol, status, bytes, referer, agent"
    assert weir.rows(f"select {columns} from `web/requests` order by offset") == expected
    [(first, last)] = weir.rows("select min(at), max(at) from `web/requests`")
    assert started <= datetime.datetime.fromisoformat(first)
    assert datetime.datetime.fromisoformat(last) <= datetime.datetime.now(datetime.UTC)

    # One message may hold many lines, and a line that is no request is set aside.
    weir.run("topic", "write", "web/log", stdin=log.read_bytes())
    weir.run("topic", "write", "web/log", stdin=b"not a request")
    weir.run("transfer", "wait", "web/parse")
    assert weir.rows(f"select count(*), max(line) from `web/requests` where offset = {len(expected)}") == [(20, 19)]
    assert weir.rows("select data from `web/bad_lines`") == [("not a request",)]
