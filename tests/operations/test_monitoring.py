"""/health, /metrics, the log, and the systemd unit."""

import base64
import json
import os
import re
import shutil
import signal
from pathlib import Path

import pytest
import ydb
from prometheus_client.openmetrics.parser import text_string_to_metric_families
from watching import ENDLESS, PASSWORD, PIPELINE, add_user, attempt, get, remote, running, start, until

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/operations.md").read_text()
UNIT = (ROOT / "deploy/weir.service").read_text()


@pytest.fixture(scope="module")
def server(serve):
    server = serve("--max-requests", 2)
    server.sql(PIPELINE)
    server.run("topic", "write", "readings", "--format", "newline-delimited", stdin=b"1\n2\noops\n4\n")
    attempt(server.command, "transfer", "wait", "keep")
    server.token = add_user(server, "boss", "ADMINS")
    return server


def scrape(server, token=None):
    """By name and the values of the labels. The parser is Prometheus's own, and strict."""
    response = get(f"{server.http}/metrics", **({"Authorization": f"Bearer {token}"} if token else {}))
    assert response.status == 200, response.text
    samples = (sample for family in text_string_to_metric_families(response.text) for sample in family.samples)
    return {(sample.name, *sample.labels.values()): sample.value for sample in samples}


def test_health_is_public_and_metrics_are_not(server):
    health = get(f"{server.http}/health")
    assert (health.status, health.text) == (200, "ok\n")
    assert get(f"{server.http}/health", Host="rebound.example").status == 403

    def basic(password):
        return {"Authorization": "Basic " + base64.b64encode(f"boss:{password}".encode()).decode()}

    for headers in [{}, {"Authorization": "Bearer nonsense"}, basic("wrong"), {"Cookie": f"token={server.token}"}]:
        refused = get(f"{server.http}/metrics?token={server.token}", **headers)
        assert refused.status == 401 and "weir_" not in refused.text
    assert "weir_logins_failed_total 1\n" in get(f"{server.http}/metrics", **basic(PASSWORD)).text


def test_metrics_follow_a_pipeline(server):
    metrics = scrape(server, server.token)
    assert metrics["weir_topic_messages_total", "readings"] == 4
    assert metrics["weir_table_rows", "latest"] == 2
    assert metrics["weir_transfer_lag_messages", "keep"] == 2
    assert (metrics["weir_transfer_failed", "keep"], metrics["weir_transfer_paused", "keep"]) == (1, 0)
    assert [lag for key, lag in metrics.items() if key[:2] == ("weir_consumer_lag_messages", "readings")] == [2]
    assert metrics["process_resident_memory_bytes",] > 0 and metrics["weir_disk_free_bytes",] > 0


def test_metrics_name_only_what_the_caller_may_see(server):
    token = add_user(server, "scraper")
    assert not {"latest", "readings", "keep"} & {label for key in scrape(server, token) for label in key}
    server.sql("grant describe schema on `/local` to scraper")
    assert scrape(server, token).keys() == scrape(server, server.token).keys()


def test_the_manuals_scraper_sees_every_figure_and_no_data(server, tmp_path):
    script = re.search(r"weir sql -s 'create user prometheus.*?(?=```)", MANUAL, re.DOTALL)[0]
    script = 'weir() { "$WEIR" --data "$0" "$@"; }\n' + script.replace("/etc/prometheus", str(tmp_path))
    attempt(["sh", "-ec", script], server.data, check=True)
    token = (tmp_path / "weir.token").read_text().strip()
    assert scrape(server, token)["weir_transfer_failed", "keep"] == 1
    # A transfer's error may quote the message.
    told = attempt(remote(server, token), "status").stdout
    assert "offset 2: the reason takes SELECT ROW" in told and "no number" not in told
    server.sql("grant select row on readings to prometheus")
    assert "no number" in attempt(remote(server, token), "status").stdout


def test_the_manual_lists_every_metric(server):
    names = {
        key[0].removesuffix("_bucket").removesuffix("_sum").removesuffix("_count")
        for key in scrape(server, server.token)
    }
    assert [name for name in names if f"`{name}`" not in MANUAL] == []


def test_queries_are_counted_once_by_their_outcome(serve):
    server = serve("--anonymous")
    server.sql("create table t (k Int32, primary key (k))")
    attempt(server.command, "sql", "-s", "select from")
    with ydb.Driver(ydb.DriverConfig(server.grpc, "/local")) as driver, ydb.QuerySessionPool(driver) as pool:
        # The first is compiled, and the others run at once.
        for _ in range(5):
            pool.execute_with_retries("select * from t where k = 1")
    metrics = scrape(server)
    counts = {key[1:]: count for key, count in metrics.items() if key[0] == "weir_queries_total" and count}
    assert counts == {("cli", "SUCCESS"): 1, ("cli", "GENERIC_ERROR"): 1, ("ydb", "SUCCESS"): 5}
    assert metrics["weir_query_duration_seconds_count", "ydb"] == 5


def test_a_full_server_is_still_healthy_and_scraped(server):
    boss = remote(server, server.token)
    with start(boss, "sql", "-s", ENDLESS) as first, start(boss, "sql", "-s", ENDLESS) as second:
        until(lambda: len(running(server.command)) == 2)
        assert "OVERLOADED" in attempt(boss, "sql", "-s", "select 1").stderr
        metrics, health = scrape(server, server.token), get(f"{server.http}/health")
        first.kill()
        second.kill()
    assert (metrics["weir_queries_running", "cli"], metrics["weir_requests_refused_total",], health.status) == (
        2,
        1,
        200,
    )


def test_the_log_is_json_and_holds_no_secret(tmp_path):
    local = [os.environ["WEIR"], "--data", str(tmp_path / "db")]
    with start(local, "serve", "--grpc", 0, "--log-format", "json", "--log-level", "debug") as server:
        endpoint = server.stdout.readline().strip()
        for text in [
            "create user ann password 'hunter2'",
            "alter user ann pasword 'hunter2'",
            "alter user ann password hunter2",
            "alter user ann hunter2",
            "select 1 /* hunter2 */",
            'select Unwrap(cast("x" as Int32), "hunter2")',
            "select 6 * 7\nas answer",
            PIPELINE.replace('"no number"', "$m._data"),
        ]:
            attempt(local, "sql", "-s", text)
        attempt(local, "topic", "write", "readings", input="hunter2", check=True)
        assert "hunter2" in attempt(local, "transfer", "wait", "keep").stderr
        attempt([local[0], "-e", endpoint, "--user", "hunter2", "--no-password"], "scheme", "ls")
        server.send_signal(signal.SIGTERM)
        log = server.communicate()[1]
    assert "hunter2" not in log
    events = [json.loads(line) for line in log.splitlines()]
    assert all({"timestamp", "level", "message"} <= event.keys() for event in events)
    texts = {event.get("text"): event["status"] for event in events if event["message"] == "a query ended"}
    assert texts["create user ann password ***"] == texts["select 6 * 7\nas answer"] == "SUCCESS"
    example = json.loads(re.search(r"```json\n(.*)", MANUAL)[1])
    ended = next(event for event in events if event.get("text"))
    assert ended.keys() | {"user", "client"} == example.keys()
    assert [(event["level"], event["transfer"]) for event in events if "transfer" in event] == [("ERROR", "keep")]
    assert [event["client"] for event in events if event["message"] == "a login failed"] == ["127.0.0.1"]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="there is no systemd here")
def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / "weir.service"
    unit.write_text(UNIT.replace("/usr/local/bin/weir", os.path.abspath(os.environ["WEIR"])))
    checked = attempt(["systemd-analyze"], "verify", unit)
    assert checked.returncode == 0 and "weir.service" not in checked.stderr, checked.stderr


def test_the_units_command_serves_and_stops_cleanly(tmp_path):
    line = re.search("^ExecStart=/usr/local/bin/weir (.*)", UNIT, re.MULTILINE)[1]
    flags = re.sub(r" (2136|8765) ", " 0 ", line).replace("/var/lib/weir", str(tmp_path)).split()
    with start([os.environ["WEIR"]], *flags, env={}) as server:
        _, http = (server.stdout.readline().strip() for _ in range(2))
        assert (get(f"{http}/health").status, get(f"{http}/metrics").status) == (200, 401)
        server.terminate()
        log = server.communicate()[1]
    assert server.returncode == 0 and json.loads(log.splitlines()[0])["level"] == "INFO"
