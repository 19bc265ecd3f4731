"""Who gets into the console of `weir ui`. The page itself is tested in console/test."""

import json
import os
import signal
import socket
import sys
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from watching import PASSWORD, WAIT_SECONDS, add_user, attempt, get, start, until
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

NOBODY = 65534


@pytest.fixture(scope="module")
def server(serve):
    return serve("--anonymous")


@contextmanager
def console(command, *flags, **options):
    with start(command, "ui", *(flags or ["--no-open"]), **options) as process:
        try:
            process.url, process.code = process.stdout.readline().strip().split("/#code=")
            yield process
        finally:
            process.send_signal(signal.SIGINT)


def open_socket(url, **options):
    return connect(url.replace("http", "ws") + "/ws", proxy=None, **options)


def log_in(link, **login):
    link.send(json.dumps({"messageType": "LOGIN", **login}))
    return json.loads(link.recv(WAIT_SECONDS))


def login_at(url, **login):
    with open_socket(url) as link:
        return log_in(link, **login)


def failure_of(link, sql):
    link.send(json.dumps({"engine": "YQL", "sql": sql}))
    failure = None
    for message in map(json.loads, link):
        failure = message["logMessage"] if message.get("logLevel") == "ERROR" else failure
        if message["messageType"] == "DATA" and message["batchSerial"] == message["totalBatches"]:
            return failure


def test_a_link_works_once_and_its_token_only_here(server):
    with console(server.command) as ui, console(server.command) as other:
        token = login_at(ui.url, token=ui.code)["token"]
        assert "has been used" in login_at(ui.url, token=ui.code)["logMessage"]
        assert login_at(other.url, token=token)["status"] == "UNAUTHENTICATED"
        for url, refusal, name in [(server.http, "administrator", "first"), (ui.url, None, "second")]:
            with open_socket(url) as link:
                log_in(link, token=token)
                failure = failure_of(link, f"create user {name}")
                assert refusal in failure if refusal else failure is None


def test_nothing_else_lets_anyone_in_even_with_anonymous(server):
    token = add_user(server, "boss", "ADMINS")
    with console(server.command) as ui:
        for login in [{}, {"token": ""}, {"token": token}, {"username": "boss", "password": PASSWORD}]:
            assert login_at(ui.url, **login)["status"] == "UNAUTHENTICATED"
        with open_socket(ui.url) as link:
            assert "only with the link" in failure_of(link, "select 1")
        assert get(f"{ui.url}/metrics").status == 404


def test_other_sites_are_refused(server):
    with console(server.command) as ui:
        for origin in ["https://elsewhere.example", "null", server.http]:
            with pytest.raises(InvalidStatus, match="403"):
                open_socket(ui.url, origin=origin)
        assert get(f"{ui.url}/", Host="rebound.example").status == 403
        for page in (get(f"{ui.url}/"), get(f"{server.http}/")):
            policy = page.headers["content-security-policy"]
            assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
            assert "set-cookie" not in page.headers and ui.code not in page.text


def test_its_queries_reach_only_the_files_that_were_allowed(server, tmp_path):
    for folder in ("open", "shut"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "n.parquet").write_bytes(server.sql("select 1 as n", "parquet"))
    with console(server.command, "--no-open", "--allow-path", "open", cwd=tmp_path) as ui, open_socket(ui.url) as link:
        log_in(link, token=ui.code)
        assert failure_of(link, f"select * from parquet_scan('{tmp_path}/open/n.parquet')") is None
        assert "--allow-path" in failure_of(link, f"select * from parquet_scan('{tmp_path}/shut/n.parquet')")
        export = "select ParallelExport(n using parameters cmd='cat') over (partition auto) from (select 1 as n)"
        assert "runs no commands" in failure_of(link, export)


def test_it_ends_with_its_command(server):
    with console(server.command) as ui, open_socket(ui.url) as link:
        token = log_in(link, token=ui.code)["token"]
        ui.kill()
        pytest.raises(ConnectionClosed, link.recv, WAIT_SECONDS)
    with console(server.command, "--no-open", "--port", urlsplit(ui.url).port) as again:
        assert again.url == ui.url and login_at(ui.url, token=token)["status"] == "UNAUTHENTICATED"
        assert "cannot listen" in attempt(server.command, "ui", "--no-open", "--port", urlsplit(ui.url).port).stderr


def test_it_needs_no_set_up_and_gives_way(tmp_path):
    local = [os.environ["WEIR"], "--data", str(tmp_path / "db")]
    with console(local) as ui, start(local, "serve", "--http", 0) as server:
        assert server.stdout.readline().startswith("http://")
        assert "has taken over" in ui.communicate(timeout=WAIT_SECONDS)[1]
        with console(local) as ui:
            attempt(local, "stop", check=True)
            assert "was stopped" in ui.communicate(timeout=WAIT_SECONDS)[1]


def test_it_is_not_for_an_endpoint(server):
    assert "--http" in attempt([server.command[0], "-e", server.grpc], "ui", "--no-open").stderr


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux passes the link as an argument")
def test_the_link_that_shows_in_ps_is_only_for_its_user(server, tmp_path):
    browser, seen = tmp_path / "browser", tmp_path / "seen"
    browser.write_text(f'#!/bin/sh\necho "$1" > {seen}.part && mv {seen}.part {seen}\n')
    browser.chmod(0o700)
    with console(server.command, "--port", 0, env={"BROWSER": str(browser), "PATH": "/bin:/usr/bin"}) as ui:
        until(seen.exists)
        url, code = seen.read_text().strip().split("/#code=")
        assert url == ui.url and code != ui.code
        if os.geteuid() == 0:
            # A socket belongs to the user who made it.
            os.seteuid(NOBODY)
            try:
                theirs = socket.create_connection(("127.0.0.1", urlsplit(url).port))
            finally:
                os.seteuid(0)
            with open_socket(url, sock=theirs) as link:
                assert "not known to be yours" in log_in(link, token=code)["logMessage"]
        assert "token" in login_at(url, token=code)
