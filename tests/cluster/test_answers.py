"""A cluster gives the answers that one node gives."""

import json
from pathlib import Path

import pytest
import test_random_queries
import test_tpch
from lake_clients import Socket
from nodes import SMALL_SEGMENTS, Cluster, Node, load_events
from test_tpch import duck  # noqa: F401

SCRIPTS = sorted((Path(__file__).parents[2] / "crates/lower/tests/scripts").iterdir())


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.add("first"), cluster.add("second")
        yield cluster


@pytest.fixture(autouse=True)
def no_query_falls_back(cluster):
    yield
    assert not cluster.fell_back(), cluster.primary.log()


@pytest.fixture(scope="module")
def weir(cluster):
    return cluster.primary


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    node = Node(tmp_path_factory.mktemp("alone"), "alone", SMALL_SEGMENTS).start()
    yield node
    node.stop()


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.name)
def test_the_golden_scripts(weir, alone, script):
    for text in (line[2:] for line in script.read_text().splitlines() if line.startswith("> ")):
        if not any(word in text.lower() for word in ("from", "create")):
            continue
        text = f"PRAGMA TablePathPrefix = '/local/{script.name}'; {text}"
        answers = [node.attempt("sql", "--format", "json-base64", "-s", text) for node in (weir, alone)]
        order = list if "order by" in text.lower() and ";" not in text.split("'; ", 1)[1] else sorted
        ours, theirs = ((status, order(output.splitlines()), errors) for status, output, errors in answers)
        assert ours == theirs, text
        if "insert" in text.lower():
            weir.run("tools", "compact"), alone.run("tools", "compact")


@pytest.mark.parametrize("number", range(1, 23))
def test_tpch_agrees_with_duckdb(weir, duck, number):  # noqa: F811
    test_tpch.test_a_query_gives_duckdbs_answer(weir, duck, number)


@pytest.mark.parametrize("seed", [101, 102])
def test_random_queries_agree_with_duckdb(weir, seed):
    test_random_queries.test_random_queries_give_duckdbs_answers(weir, seed)


@pytest.fixture(scope="module")
def spread(tmp_path_factory, alone):
    """Every node has some of `events`, of a table without a key, and of a view."""
    flags = ["--distribute-above", "0", "--anonymous", "--http", "0", *SMALL_SEGMENTS]
    with Cluster(tmp_path_factory.mktemp("spread"), flags) as cluster:
        cluster.add("first"), cluster.add("second")
        for node in (cluster.primary, alone):
            load_events(node)
            node.sql("create table heap (id Int64, body Utf8); create topic feed")
            node.sql("insert into heap select id, body from events")
            node.run("topic", "write", "feed", stdin=b"a <7919> b")
        cluster.settle()
        yield cluster
        assert not cluster.fell_back(), cluster.primary.log()


SPREAD_QUERIES = [
    "select id, n from events where n < 2",
    "select id from heap where body like '%<123%'",
    "select id, Unicode::ToUpper(tag) from events where n = 3 limit 50 offset 100",
    "$f = ($x) -> ($x * 2); select id, ListMap(AsList(n, id), $f) from events where id % 1000 = 0",
    "select id, x from (select id, AsList(n, 1l) as x from events where n = 9) flatten list by x",
    "select tag, count(*), sum(n), count(distinct n), max_by(id, id) from events group by tag order by tag",
    "select tag, ListSort(aggregate_list(n)) from events where id % 900 = 0 group by tag order by tag",
    "select count(distinct n), count(distinct tag), median(n) from events",
    "select a.tag, count(*) from events as a join heap as b using (id) group by a.tag order by a.tag",
    "select count(*) from events as a left only join (select id from heap where id % 2 = 0) as b using (id)",
    "select count(*) from events where n > (select avg(n) from events where tag = 'tag1')",
    "select count(*) from heap where id in (select id from events where n = 1)",
    "select count(*) from events as a cross join (select max(n) as m from events) as b where a.n = b.m",
    "select id, n from events order by n desc, id limit 5",
    "select id, row_number() over (partition by tag order by id) as r from events where n = 1 order by id",
    "select id, rank(n) over w, sum(distinct n) over w from events where id < 50 window w as (order by id) order by id",
    "select count(*), sum(id) from (select id from events union all select id from heap)",
    "select path, `key`, `column` from search('<7919>')",
]


@pytest.mark.parametrize("text", SPREAD_QUERIES)
def test_every_node_works_on_a_query_and_rows_keep_their_order(spread, alone, text):
    before = spread.status()
    answer = spread.primary.rows(text)
    assert answer and answer == alone.rows(text)
    spread.wait_for_work("Tasks", before)


OVER_SOME = """from (select id, tag, if(id % 3 > 0, n) as n from events where id % 1500 < 4) as some
    window w as (partition by id % 2 order by id), back as (partition by id % 2 order by id desc) order by id"""
WINDOW_CALLS = [
    "count_if(n > 3) over w, sum_if(n, n > 3) over w",
    "aggregate_list(n) over w, max_by(id, n) over w",
    "first_value(n) ignore nulls over w, last_value(n) ignore nulls over w",
    "lag(n) over w, lag(n) over back, lead(n) over back",
    "sum(n) over w, sum(n) over back, min(n) over back, row_number() over back",
]


@pytest.mark.parametrize(
    "text",
    [
        "select count(*), sum(id) from (select id from events union all select 1l as id)",
        "select count(distinct a.id) from (select * from events where n >= 0 limit 3) as a join events as b using (tag)",
        *(f"select id, {calls} {OVER_SOME}" for calls in WINDOW_CALLS),
    ],
)
def test_what_only_one_node_can_do_is_done_once(spread, alone, text):
    assert spread.primary.rows(text) == alone.rows(text)


def test_the_sockets_views_windows_and_recursions(spread):
    spread.primary.sql("""create table one (v Int64); insert into one values (5);
        create view total with (security_invoker = true) as select sum(v) as id from one;
        create view above with (security_invoker = true) as select id from events where id > (select max(v) from one)""")
    socket = Socket(spread.primary)
    with socket.connection:
        assert socket.rows("select count(*) from (select * from total union all select id from events)") == [(36_000,)]
        assert socket.rows("select min(id) from above") == [(6,)]
        filtered = (
            "select sum(id) filter (where id > 1) over (partition by id % 2 order by id) from events where id < 4"
        )
        assert socket.rows(filtered + " order by id") == [(None,), (None,), (2,), (3,)]
        recursion = "select 1::bigint union all select e.id from r join events e on e.id = r.x + 1 where e.id < 4"
        assert socket.rows(f"with recursive r(x) as ({recursion}) select count(*) from r") == [(3,)]


@pytest.mark.parametrize("source", ["wide", "(select * from wide union all select * from wide where id = 1)"])
def test_a_merge_does_not_wait_for_a_partition_that_is_behind_another(cluster, source):
    cluster.primary.sql("create table if not exists wide (id Int64 not null, body Utf8, primary key (id))")
    rows = b"".join(b"%d,%s\n" % (id, b"%06d" % id * 200) for id in range(150_000))
    cluster.primary.run("import", "file", "csv", "-p", "wide", "--overwrite", stdin=rows)
    printed = cluster.primary.run("sql", "--format", "csv", "-s", f"select id, body from {source} order by id + 1")
    ids = [int(line.partition(b",")[0]) for line in printed.splitlines()]
    assert ids == sorted(ids) and set(ids) == set(range(150_000))


def test_a_search_runs_on_every_node(spread, alone):
    before = spread.status()
    for flags in ([], ["--limit", "3"]):
        assert spread.primary.run("search", "<791", *flags) == alone.run("search", "<791", *flags) != b""
    spread.wait_for_work("Rows", before)


def test_an_error_on_a_worker_is_the_error_of_one_node(spread, alone):
    for id in range(0, 36_000, 6000):
        text = f"select sum(Ensure(n, id != {id + 1}, 'not this one')) from events"
        assert spread.primary.error(text) == alone.error(text)


def test_a_transaction_reads_its_own_writes_and_all_nodes_one_clock(spread):
    script = """create table own (id Int64 not null, body Utf8, primary key (id));
        insert into own select id, body from events; delete from own where id % 2 = 1;
        select count(*), count(distinct if(id >= 0, CurrentUtcTimestamp())) from own; drop table own"""
    assert spread.primary.rows(script) == [(18_000, 1)]


def test_a_plan_shows_its_stages_and_counts_each_row_once(spread):
    text = "select tag, sum(n) from events group by tag"
    assert "NetworkShuffleExec" in spread.primary.run("sql", "--explain", "-s", text).decode()
    report = spread.folder / "report.json"
    spread.primary.run("sql", "--diagnostics-file", report, "-s", text)
    assert json.loads(report.read_text())["tables"]["events"]["read"] == 35_999


def test_small_queries_stay_on_the_primary(tmp_path):
    with Cluster(tmp_path, ["--distribute-above", "8MiB", *SMALL_SEGMENTS]) as cluster:
        cluster.add("worker")
        load_events(cluster.primary)
        small = ["select sum(n) from events", "select max(body) from events where id < 100"]
        for text in [*small, "select id from events where body like '<%' limit 3", "select count(*) from events"]:
            cluster.primary.sql(text)
        before = cluster.settle()
        assert [row["Tasks"] for row in before.values()] == [0, 0]
        cluster.primary.sql("select max(body) from events")
        cluster.wait_for_work("Rows", before)


def test_workers_know_the_guards_of_the_sockets_functions(spread):
    query = """SELECT sum(len(replace(tag, 'g', 'gg') || repeat('x', 5000) || upper(tag))), sum(list_sum(list_transform(l, x -> x + len(l))))
        FROM (SELECT tag, [id % 2, 1] AS l FROM events WHERE id BETWEEN 1000 AND 1099)"""
    before, socket = spread.status(), Socket(spread.primary)
    with socket.connection:
        assert socket.rows(query) == [(100 * 5009, 550)]
    spread.wait_for_work("Tasks", before)


def test_a_join_that_a_node_has_no_room_for_runs_on_the_primary(tmp_path):
    with Cluster(tmp_path, ["--distribute-above", "0", *SMALL_SEGMENTS]) as cluster:
        cluster.add("first", *SMALL_SEGMENTS)
        load_events(cluster.primary)
        cluster.settle()
        lists = "(select id % 2 as half, ListFromRange(0l, 80000 * id) as l from events where id < 2)"
        query = f"select sum(ListLength(l)) from events as a join {lists} as b on a.id % 2 = b.half where a.id between 100 and 299"
        assert cluster.primary.rows(query) == [(100 * 80000,)]
        assert cluster.fell_back()
