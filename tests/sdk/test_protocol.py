"""The calls and fields that the Python SDK has no method for, and the server's limits."""

import contextlib
import datetime as dt
import itertools
import signal
import threading
import time
from decimal import Decimal

import grpc
import pyarrow as pa
import pytest
import ydb
from clients import WAIT, connect, raw, rows, status_of
from ydb import _apis as apis
from ydb import convert
from ydb._grpc.common.protos import ydb_topic_pb2

query, table, operation = apis.ydb_query, apis.ydb_table, apis.ydb_operation
QUERY, TABLE, OPERATION = apis.QueryService.Stub, apis.TableService.Stub, apis.OperationService.Stub
Status = ydb.StatusCode
ENDLESS = """$t = select n from as_table(ListMap(ListFromRange(0, 100000), ($n) -> (<|n: $n|>)));
    select count(*) from $t as a cross join $t as b cross join $t as c where a.n * b.n % 7 = c.n - 200000"""


def eventually(check):
    deadline = time.monotonic() + WAIT
    while not (found := check()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def token_of(server, user):
    server.run("user", "create-token", user, "-o", server.data / user)
    return (server.data / user).read_text().strip()


def upsert_arrow(driver, path, batch, cut=0):
    request = table.BulkUpsertRequest(table=path, data=batch.serialize().to_pybytes()[: -cut or None])
    request.arrow_batch_settings.schema = batch.schema.serialize().to_pybytes()
    return status_of(raw(driver, TABLE, "BulkUpsert", request))


def test_bulk_upsert_of_arrow(driver, pool, name):
    pool.execute_with_retries(
        f"create table {name} (id Uint32, ok Bool, day Date, at Timestamp, cost Decimal(9, 2), j Json, primary key (id))"
    )
    day, at = dt.date(1970, 1, 3), dt.datetime(1970, 1, 1, 0, 0, 2)
    standard = {
        "id": [1],
        "ok": [True],
        "day": [day],
        "at": pa.array([at], pa.timestamp("ns")),
        "cost": [Decimal("1.5")],
        "j": ["[1]"],
    }
    own = {
        "j": [b"[1]"],
        "id": pa.array([2], pa.uint32()),
        "ok": pa.array([1], pa.uint8()),
        "day": pa.array([2], pa.uint16()),
        "at": pa.array([2_000_000], pa.uint64()),
        "cost": pa.array([(150).to_bytes(16, "little")], pa.binary(16)),
    }
    for given in [standard, own]:
        assert upsert_arrow(driver, name, pa.record_batch(given)) == Status.SUCCESS
    assert (
        upsert_arrow(driver, name, pa.record_batch({"id": pa.Array.from_buffers(pa.null(), 2**31 - 1, [None])}))
        == Status.BAD_REQUEST
    )
    for wrong in [
        {"id": [-1]},
        {"day": [60000]},
        {"j": ["{"]},
        {"at": pa.array([1], pa.timestamp("ns"))},
        {"cost": [Decimal(10**8)]},
        {"ok": [[1]]},
    ]:
        assert upsert_arrow(driver, name, pa.record_batch({"id": [3], **wrong})) == Status.BAD_REQUEST, wrong
    assert upsert_arrow(driver, name, pa.record_batch({"id": range(100)}), cut=64) == Status.BAD_REQUEST
    assert rows(pool.execute_with_retries(f"select * from {name} order by id")) == [
        (id, True, day, at, Decimal("1.5"), [1]) for id in (1, 2)
    ]


def test_bulk_upsert_of_csv(driver, pool, stock):
    def upsert(data, **settings):
        return status_of(
            raw(driver, TABLE, "BulkUpsert", table.BulkUpsertRequest(table=stock, data=data, csv_settings=settings))
        )

    assert upsert(b'4,"a,""b""",1\n') == Status.SUCCESS
    assert upsert(b"junk\nqty;id\n-;1\n", header=True, delimiter=b";", null_value=b"-", skip_rows=1) == Status.SUCCESS
    assert upsert(b"5,x,1\n6,y,many\n") == Status.BAD_REQUEST
    assert upsert(b"5,'x',1\n", quoting={"quote_char": b"'"}) == Status.UNSUPPORTED
    assert rows(pool.execute_with_retries(f"select * from {stock} where id not in (2, 3) order by id")) == [
        (1, "oar", None),
        (4, 'a,"b"', 1),
    ]


def test_parts_keep_to_their_limit(driver):
    text = "select n from as_table(ListMap(ListFromRange(0, 3000), ($n) -> (<|n: $n|>)))"
    for format in [1, 2]:
        request = query.ExecuteQueryRequest(
            query_content={"text": text}, response_part_limit_bytes=2000, result_set_format=format
        )
        parts = [part.result_set for part in raw(driver, QUERY, "ExecuteQuery", request)]
        assert len(parts) > 5 and max(part.ByteSize() for part in parts) <= 2010


def test_defaults_serials_and_changefeeds_by_request(driver, pool, name):
    def column(name, ty, **more):
        return table.ColumnMeta(name=name, type=ty.proto, **more)

    seven = convert.to_typed_value_from_native(ydb.PrimitiveType.Int32.proto, 7)
    declared = [
        column("id", ydb.PrimitiveType.Int64, from_sequence={"name": "s"}),
        column("n", ydb.PrimitiveType.Int32, from_literal=seven),
        column("v", ydb.OptionalType(ydb.PrimitiveType.Utf8)),
    ]
    assert (
        status_of(
            raw(driver, TABLE, "CreateTable", table.CreateTableRequest(path=name, columns=declared, primary_key=["id"]))
        )
        == Status.SUCCESS
    )
    feed = table.Changefeed(name="feed", mode="MODE_NEW_IMAGE", format="FORMAT_JSON")
    assert (
        status_of(raw(driver, TABLE, "AlterTable", table.AlterTableRequest(path=name, add_changefeeds=[feed])))
        == Status.SUCCESS
    )
    assert rows(pool.execute_with_retries(f'insert into {name} (v) values ("a") returning *')) == [(1, 7, "a")]
    described = table.DescribeTableResult()
    assert raw(driver, TABLE, "DescribeTable", table.DescribeTableRequest(path=name)).operation.result.Unpack(described)
    assert described.columns[0].HasField("from_sequence") and described.columns[1].from_literal == seven
    assert [(own.name, own.mode) for own in described.changefeeds] == [("feed", feed.mode)]


def test_a_script_runs_apart_and_is_fetched_in_pages(driver, stock):
    def start(text):
        return raw(driver, QUERY, "ExecuteScript", query.ExecuteScriptRequest(script_content={"text": text})).id

    def ended(id):
        return eventually(
            lambda: (
                (own := raw(driver, OPERATION, "GetOperation", operation.GetOperationRequest(id=id)).operation).ready
                and own
            )
        )

    id, metadata = start(f"select 1; select id from {stock} order by id"), query.ExecuteScriptMetadata()
    assert ended(id).metadata.Unpack(metadata) and len(metadata.result_sets_meta) == 2
    request, pages = query.FetchScriptResultsRequest(operation_id=id, result_set_index=1, rows_limit=2), []
    while not pages or request.fetch_token:
        page = raw(driver, QUERY, "FetchScriptResults", request)
        pages.append(rows([convert.ResultSet.from_message(page.result_set)]))
        request.fetch_token = page.next_fetch_token
    assert pages == [[(1,), (2,)], [(3,)]]
    assert ended(start("select oops")).status == Status.GENERIC_ERROR
    endless, operations = start(ENDLESS), ydb.OperationClient(driver)
    pytest.raises(ydb.PreconditionFailed, operations.forget, endless)
    operations.cancel(endless)
    assert ended(endless).status == Status.CANCELLED
    operations.forget(id)
    assert ended(id).status == Status.NOT_FOUND
    assert (
        len(raw(driver, OPERATION, "ListOperations", operation.ListOperationsRequest(kind="scriptexec")).operations)
        == 2
    )


def test_who_am_i_and_a_bad_ticket(serve):
    server = serve()
    server.sql("create user ann; create group crew with user ann; grant connect on `/local` to ann")
    token = token_of(server, "ann")
    with grpc.insecure_channel(server.grpc.split("//")[1]) as channel:
        stub, request = apis.DiscoveryService.Stub(channel), apis.ydb_discovery.WhoAmIRequest(include_groups=True)
        identity = apis.ydb_discovery.WhoAmIResult()
        assert stub.WhoAmI(request, metadata=[("x-ydb-auth-ticket", token)]).operation.result.Unpack(identity)
        assert identity.user == "ann" and "crew" in identity.groups
        with pytest.raises(grpc.RpcError) as failure:
            stub.WhoAmI(request, metadata=[("x-ydb-auth-ticket", token[:-2])])
        assert failure.value.code() == grpc.StatusCode.UNAUTHENTICATED


def test_sessions_and_cached_scripts_stay_with_their_user(serve):
    server = serve()
    server.sql(
        """create user ann; create user bob; create table t (id Int64, primary key (id)); grant connect on `/local` to ann, bob;
        grant select on t to ann"""
    )
    tokens = [token_of(server, user) for user in ["ann", "bob"]]
    ann, bob = (connect(server, credentials=ydb.AccessTokenCredentials(token)) for token in tokens)
    with ann, bob:
        text, own, other = (
            "select * from t where id = 1",
            ydb.QuerySession(ann).create(),
            ydb.QuerySession(bob).create(),
        )
        for _ in range(2):
            assert rows(own.execute(text)) == []
            pytest.raises(ydb.Unauthorized, lambda: list(other.execute(text)))
        assert (
            status_of(raw(bob, QUERY, "DeleteSession", query.DeleteSessionRequest(session_id=own.session_id)))
            == Status.BAD_SESSION
        )
        transaction = own.transaction()
        list(transaction.execute(text))
        server.sql("revoke select on t from ann")
        for runs in [transaction, own]:
            pytest.raises(ydb.Unauthorized, lambda runs=runs: list(runs.execute(text)))


def test_kept_results_and_sessions_go_with_their_rights(serve):
    server = serve("--max-sessions", 1, "--max-idle-transaction", "1s")
    server.sql("create user ann; create user bob; create table t (id Int64); grant select on t to ann")
    ann, bob = (
        connect(server, credentials=ydb.AccessTokenCredentials(token_of(server, own))) for own in ["ann", "bob"]
    )
    with ann, bob:
        script = query.ExecuteScriptRequest(script_content={"text": "select * from t"})
        script.operation_params.operation_mode = operation.OperationParams.SYNC
        fetch = query.FetchScriptResultsRequest(operation_id=raw(ann, QUERY, "ExecuteScript", script).id)
        assert status_of(raw(ann, QUERY, "FetchScriptResults", fetch)) == Status.SUCCESS
        server.sql("revoke select on t from ann")
        assert status_of(raw(ann, QUERY, "FetchScriptResults", fetch)) == Status.UNAUTHORIZED

        def creation():
            return status_of(raw(bob, TABLE, "CreateSession", table.CreateSessionRequest()))

        held = ydb.QuerySession(ann).create()
        assert creation() == Status.OVERLOADED
        server.sql("drop user ann")
        eventually(lambda: not held.is_active and creation() == Status.SUCCESS)


def test_a_script_that_is_stopped_after_a_commit_is_not_to_be_retried(serve):
    server = serve("--anonymous", "--drain-time", "1ms")
    server.sql("create table t (id Int64)")
    with connect(server) as driver:
        request = query.ExecuteQueryRequest(query_content={"text": f"insert into t (id) values (1); commit; {ENDLESS}"})
        running = raw(driver, QUERY, "ExecuteQuery", request)
        eventually(lambda: server.rows("select * from t"))
        assert server.stop() == 0
        assert [status_of(part) for part in running] == [Status.UNDETERMINED]


def test_a_cancelled_request_has_changed_nothing(driver, pool, stock):
    session, succeeded = driver.table_client.session().create(), 0
    for micros in range(100, 8000, 100):
        settings = ydb.BaseRequestSettings().with_cancel_after(micros / 1e6)
        with contextlib.suppress(ydb.Cancelled):
            text = f"update {stock} set qty = qty + 1 where id > 2"
            session.transaction().execute(text, commit_tx=True, settings=settings)
            succeeded += 1
    assert rows(pool.execute_with_retries(f"select qty from {stock} where id = 3")) == [(succeeded,)]


def test_topic_streams_have_a_limit(serve):
    server = serve("--anonymous", "--max-sessions", 1)
    server.sql("create topic q")
    init, done = ydb_topic_pb2.StreamWriteMessage.FromClient(init_request={"path": "q"}), threading.Event()

    def requests():
        yield init
        done.wait(WAIT)

    with grpc.insecure_channel(server.grpc.split("//")[1]) as channel:
        streams = (apis.TopicService.Stub(channel).StreamWrite(requests()) for _ in itertools.count())
        first = next(streams)
        assert status_of(next(first)) == Status.SUCCESS and status_of(next(next(streams))) == Status.OVERLOADED
        first.cancel()
        eventually(lambda: status_of(next(next(streams))) == Status.SUCCESS)
        done.set()


def test_operation_timeouts(driver):
    session = driver.table_client.session().create()
    for settings, kind in [
        (ydb.BaseRequestSettings().with_operation_timeout(0.2), ydb.Timeout),
        (ydb.BaseRequestSettings().with_cancel_after(0.2), ydb.Cancelled),
    ]:
        with pytest.raises(kind):
            session.transaction().execute(ENDLESS, commit_tx=True, settings=settings)


def test_a_query_ends_when_its_client_leaves(driver):
    session = driver.table_client.session().create().session_id

    def state():
        result = table.KeepAliveResult()
        raw(driver, TABLE, "KeepAlive", table.KeepAliveRequest(session_id=session)).operation.result.Unpack(result)
        return table.KeepAliveResult.SessionStatus.Name(result.session_status)

    running = raw(
        driver, QUERY, "ExecuteQuery", query.ExecuteQueryRequest(session_id=session, query_content={"text": ENDLESS})
    )
    eventually(lambda: state() == "SESSION_STATUS_BUSY")
    (refusal,) = raw(
        driver, QUERY, "ExecuteQuery", query.ExecuteQueryRequest(session_id=session, query_content={"text": "select 1"})
    )
    assert status_of(refusal) == Status.SESSION_BUSY
    running.cancel()
    eventually(lambda: state() == "SESSION_STATUS_READY")


def test_limits(serve):
    limits = ["--max-sessions", 2, "--max-message-size", "1MiB", "--max-query-time", "2s"]
    server = serve("--anonymous", *limits, "--max-idle-transaction", "1s", "--max-idle-session", "1s")
    with connect(server) as driver:
        attached = ydb.QuerySession(driver).create()
        transaction = attached.transaction().begin()
        pytest.raises(ydb.BadRequest, lambda: list(attached.execute("select $s", {"$s": b"x" * 1_100_000})))
        pytest.raises(ydb.Timeout, lambda: list(attached.execute(ENDLESS)))
        with pytest.raises(ydb.NotFound, match="idle"):
            transaction.commit()

        def creates():
            return status_of(raw(driver, TABLE, "CreateSession", table.CreateSessionRequest())) == Status.SUCCESS

        eventually(lambda: not creates())
        eventually(creates)
        assert rows(attached.execute("select 1")) == [(1,)]


def test_a_pool_outlives_a_restart_and_keeps_what_was_acknowledged(serve):
    server = serve("--anonymous")
    with connect(server) as driver, ydb.QuerySessionPool(driver) as pool:
        pool.execute_with_retries("create table t (id Int64, primary key (id))")
        for round, how in enumerate([signal.SIGTERM, signal.SIGKILL]):
            for id in range(5):
                pool.execute_with_retries("upsert into t (id) values ($id)", {"$id": 5 * round + id})
            assert server.stop(how) == (0 if how == signal.SIGTERM else -how)
            server.start()
            found = pool.execute_with_retries(
                "select count(*) from t", retry_settings=ydb.RetrySettings(idempotent=True)
            )
            assert rows(found) == [(5 * round + 5,)]


def test_the_key_value_workload(server):
    def run(*arguments):
        header, *_, total = (
            server.run("-e", server.grpc, "-d", "/local", "workload", "kv", "run", *arguments, "-s", 1)
            .decode()
            .splitlines()
        )
        return dict(zip(header.split("\t"), total.split("\t"), strict=True))

    server.run("workload", "kv", "init", "--init-upserts", 50)
    inserted = int(run("insert", "--rate", 40, "--rows", 2)["Txs"])
    assert inserted > 0 and server.rows("select count(*) from kv_test") == [(50 + 2 * inserted,)]
    assert run("mixed", "--threads", 3, "--max-first-key", 50)["Errors"] == "0"
    server.run("workload", "kv", "clean")
    assert b"kv_test" not in server.run("scheme", "ls")


def test_large_requests_share_a_part_of_the_memory(serve):
    server = serve("--anonymous", "--memory-limit", "100MB", "--max-message-size", "10MiB")
    large = {"$s": b"x" * 6_000_000}
    with connect(server) as driver:
        first, second = (ydb.QuerySession(driver).create() for _ in range(2))
        running = first.execute(f"select Length($s); {ENDLESS}", large)
        next(running)
        with pytest.raises(ydb.Overloaded, match="large request"):
            list(second.execute("select Length($s)", large))
        assert rows(second.execute("select 1")) == [(1,)]
        running.cancel()
        with ydb.QuerySessionPool(driver) as pool:
            assert rows(pool.execute_with_retries("select Length($s)", large)) == [(6_000_000,)]
