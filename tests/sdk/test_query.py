"""The Python SDK's query client: sessions, results, statistics and transactions."""

import asyncio
import json
import random
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import ydb
from clients import WAIT, connect, rows

MANY = "select n from as_table(ListMap(ListFromRange(0, 20000), ($n) -> (<|n: $n|>)))"
READ_ONLY = [ydb.QuerySnapshotReadOnly(), ydb.QueryOnlineReadOnly(), ydb.QueryStaleReadOnly()]


def test_a_session_lives_until_it_is_deleted(driver):
    session = ydb.QuerySession(driver).create()
    assert session.node_id == 1 and rows(session.execute("select 1")) == [(1,)]
    other = ydb.QuerySession(driver).create()
    other._session_id = session.session_id
    session.delete()
    with pytest.raises(ydb.BadSession):
        list(other.execute("select 1"))


@pytest.mark.parametrize(
    "options",
    [{"disable_discovery": True}, {"compression": grpc.Compression.Gzip}, {"compression": grpc.Compression.Deflate}],
)
def test_ways_to_connect(server, options):
    with connect(server, **options) as driver, ydb.QuerySessionPool(driver) as pool:
        assert rows(pool.execute_with_retries("select Length($s)", {"$s": b"a" * 5_000_000})) == [(5_000_000,)]


def test_another_database_is_refused(server):
    with ydb.Driver(endpoint=server.grpc, database="/other") as driver, pytest.raises(ydb.ConnectionFailure):
        driver.wait(timeout=WAIT, fail_fast=True)


def test_result_sets_are_numbered_and_an_empty_one_has_columns(pool, stock):
    with pool.checkout() as session:
        parts = list(
            session.execute(
                f"select 1 as a; select item from {stock} where id = 9; {MANY}", concurrent_result_sets=True
            )
        )
    assert [part.index for part in parts] == [0, 1, 2, 2, 2][: len(parts)]
    assert [column.name for column in parts[1].columns] == ["item"] and not parts[1].rows
    assert rows(parts[2:]) == [(n,) for n in range(20000)]
    assert pool.execute_with_retries(f"delete from {stock} where id = 9") == []


def test_the_schema_may_come_once(pool, name):
    pool.execute_with_retries(f"create table {name} (primary key (n)) as {MANY}")
    with pool.checkout() as session:
        for mode, later in [(ydb.QuerySchemaInclusionMode.FIRST_ONLY, 0), (ydb.QuerySchemaInclusionMode.ALWAYS, 1)]:
            first, *rest = session.execute(f"select * from {name}", schema_inclusion_mode=mode)
            assert len(first.columns) == 1 and {len(part.columns) for part in rest} == {later}


@pytest.mark.parametrize(
    ("text", "kind", "words"),
    [
        ("selec 1", ydb.GenericError, "selec"),
        ("select * from nowhere", ydb.SchemeError, "nowhere"),
        ("select nothing from {}", ydb.GenericError, "nothing"),
        ("insert into {} (id) values (1)", ydb.PreconditionFailed, "Conflict with existing key"),
        ("select Ensure(qty, qty > 1, 'too few') from {}", ydb.Error, "too few"),
    ],
)
def test_failures_have_ydbs_statuses(pool, stock, text, kind, words):
    with pool.checkout() as session:
        for _ in range(2):
            with pytest.raises(kind, match=words):
                list(session.execute(text.format(stock)))
        assert rows(session.execute("select 1")) == [(1,)]


def test_issues_have_codes_and_positions(pool, stock):
    with pytest.raises(ydb.GenericError) as failure:
        pool.execute_with_retries("select 1;\nselect oops")
    assert (failure.value.issues[0].position.row, failure.value.issues[0].position.column) == (2, 8)
    with pytest.raises(ydb.PreconditionFailed) as failure:
        pool.execute_with_retries(f"insert into {stock} (id) values (1)")
    assert failure.value.issues[0].issue_code == 2012


def test_what_weir_lacks_fails_at_once(pool, driver):
    with pytest.raises(ydb.Unsupported):
        pool.execute_with_retries("select 1", syntax=ydb.query.base.QuerySyntax.PG)
    with pytest.raises(ydb.Unsupported):
        pool.execute_with_retries("select 1", pool_id="batch")
    with pytest.raises(ydb.Unsupported):
        ydb.ScriptingClient(driver).execute_yql("select 1")
    with pytest.raises(ydb.Unsupported):
        driver.coordination_client.create_node("/local/node")


def test_statistics_follow_their_mode(pool, stock):
    with pool.checkout() as session:
        for mode in ydb.QueryStatsMode:
            list(session.execute(f"update {stock} set qty = 7 where id < 3", stats_mode=mode))
            stats = session.last_query_stats
            assert (stats is not None) == (mode >= ydb.QueryStatsMode.BASIC)
            if stats:
                (access,) = stats.query_phases[0].table_access
                assert (access.name, access.updates.rows) == (f"/local/{stock}", 2) and stats.total_duration_us > 0
                assert bool(stats.query_plan) == (mode >= ydb.QueryStatsMode.FULL)


def test_plans_name_their_scans(pool, stock):
    for condition, operator in [
        ("id = $n", "TablePointLookup"),
        ("id > $n", "TableRangeScan"),
        ("qty = $n", "TableFullScan"),
    ]:
        assert operator in pool.explain_with_retries(f"select qty from {stock} where {condition}", {"$n": 1})
    plan = pool.explain_with_retries(f"delete from {stock}", result_format=ydb.QueryExplainResultFormat.DICT)
    assert plan["Plan"]["Node Type"] == "Query" and json.dumps(plan)
    pool.execute_with_retries(f"delete from {stock}", exec_mode=ydb.query.base.QueryExecMode.VALIDATE)
    assert rows(pool.execute_with_retries(f"select count(*) from {stock}")) == [(3,)]


def test_a_cached_script_follows_the_catalog(pool, stock):
    text = f"select * from {stock} where id = $id"
    for _ in range(3):
        assert rows(pool.execute_with_retries(text, {"$id": 1})) == [(1, "oar", 4)]
    pool.execute_with_retries(f"alter table {stock} drop column item")
    assert rows(pool.execute_with_retries(text, {"$id": 1})) == [(1, 4)]
    pool.execute_with_retries(f"drop table {stock}")
    with pytest.raises(ydb.SchemeError):
        pool.execute_with_retries(text, {"$id": 1})


def test_a_cached_script_reads_the_clock_and_draws_anew(pool):
    for function in ["CurrentUtcTimestamp()", "RandomNumber(1)", "RandomNumber($n)"]:
        assert len({rows(pool.execute_with_retries(f"select {function}", {"$n": 1}))[0] for _ in range(4)}) == 4


def test_one_plan_serves_many_sessions_at_once(pool, stock):
    text = f"select sum(qty) + $n from {stock} where id <= $n % 3 + 1"
    with ThreadPoolExecutor(6) as threads:
        sums = list(threads.map(lambda n: rows(pool.execute_with_retries(text, {"$n": n}))[0][0], range(60)))
    assert sums == [[4, 5, 5][n % 3] + n for n in range(60)]


@pytest.mark.parametrize("mode", [ydb.QuerySerializableReadWrite(), ydb.QuerySnapshotReadWrite()])
def test_a_transaction_sees_its_own_writes_and_nobody_else_does(pool, stock, mode):
    read = f"select qty from {stock} where id = 1"
    for ends, kept in [("rollback", 4), ("commit", 9)]:
        with pool.checkout() as session, session.transaction(mode) as transaction:
            assert rows(transaction.execute(f"update {stock} set qty = 9 where id = 1 returning qty")) == [(9,)]
            assert transaction.tx_id and rows(transaction.execute(read)) == [(9,)]
            assert rows(pool.execute_with_retries(read)) == [(4,)]
            getattr(transaction, ends)()
        assert rows(pool.execute_with_retries(read)) == [(kept,)]


def test_a_stale_read_aborts_the_commit(pool, stock):
    read, write = f"select qty from {stock} where id = 1", f"upsert into {stock} (id, qty) values (1, $qty)"
    for round, commits_with_query in enumerate([False, True, False, True]):
        with pool.checkout() as session:
            transaction = session.transaction().begin()
            before = rows(transaction.execute(read))
            pool.execute_with_retries(write, {"$qty": round + 10})
            assert rows(transaction.execute(read)) == before
            with pytest.raises(ydb.Aborted) as failure:
                list(transaction.execute(write, {"$qty": 0}, commit_tx=commits_with_query))
                transaction.commit()
            assert failure.value.issues[0].issue_code == 2001
        assert rows(pool.execute_with_retries(read)) == [(round + 10,)]


@pytest.mark.parametrize("mode", READ_ONLY, ids=lambda mode: mode.name)
def test_read_only_modes(pool, stock, mode):
    write = f"upsert into {stock} (id) values (5)"
    pool.execute_with_retries(write)
    with pool.checkout() as session:
        transaction = session.transaction(mode)
        assert rows(transaction.execute(f"select count(*) from {stock}")) == [(4,)]
        transaction.commit()
        for commits in [True, False]:
            with pytest.raises(ydb.GenericError, match="read only transaction"):
                list(session.transaction(mode).execute(write, commit_tx=commits))


def test_a_failed_statement_ends_its_transaction(pool, stock):
    with pool.checkout() as session:
        for ends in ["rollback", "commit"]:
            transaction = session.transaction()
            list(transaction.execute(f"delete from {stock} where id = 2"))
            with pytest.raises(ydb.PreconditionFailed):
                list(transaction.execute(f"insert into {stock} (id) values (1)"))
            if ends == "rollback":
                transaction.rollback()
            else:
                pytest.raises(ydb.NotFound, transaction.commit)
        assert rows(session.execute(f"select count(*) from {stock}")) == [(3,)]


@pytest.mark.parametrize("by_key", [True, False])
def test_bank_transfers_keep_their_total(pool, name, by_key):
    pool.execute_with_retries(f"create table {name} (id Int64, balance Int64, primary key (id))")
    pool.execute_with_retries(
        f"insert into {name} select * from as_table(ListMap(ListFromRange(0l, 5l), ($n) -> (<|id: $n, balance: 100l|>)))"
    )
    found = "id = $id" if by_key else "id between $id and $id + 0 * balance"

    def transfer(transaction, payer, payee, amount):
        balances = [
            rows(transaction.execute(f"select balance from {name} where {found}", {"$id": id}))[0][0]
            for id in (payer, payee)
        ]
        amount = min(amount, balances[0])
        for id, balance in [(payer, balances[0] - amount), (payee, balances[1] + amount)]:
            list(transaction.execute(f"upsert into {name} (id, balance) values ($id, $b)", {"$id": id, "$b": balance}))

    def work(seed):
        draw, settings = (
            random.Random(seed),
            ydb.RetrySettings(max_retries=200, fast_backoff_settings=ydb.BackoffSettings(3, 0.002)),
        )
        for _ in range(6):
            pool.retry_tx_sync(transfer, None, settings, *draw.sample(range(5), 2), draw.randint(1, 60))
            assert rows(pool.execute_with_retries(f"select sum(balance), min(balance) >= 0 from {name}")) == [
                (500, True)
            ]

    with ThreadPoolExecutor(5) as threads:
        list(threads.map(work, range(5)))


def test_increments_that_commit_by_themselves_are_never_lost(pool, stock):
    with ThreadPoolExecutor(8) as threads:
        text, once = f"update {stock} set qty = qty + 1 where id = 3", ydb.RetrySettings(max_retries=0)
        list(threads.map(lambda _: pool.execute_with_retries(text, retry_settings=once), range(200)))
    assert rows(pool.execute_with_retries(f"select qty from {stock} where id = 3")) == [(200,)]


def test_asyncio(server, stock):
    async def add(transaction, id):
        async with await transaction.execute(f"select qty from {stock} where id = 1") as parts:
            ((qty,),) = rows([part async for part in parts])
        async with await transaction.execute(
            f"upsert into {stock} (id, qty) values (1, $q), ($id, 0)", {"$q": qty + 1, "$id": id}
        ):
            pass

    async def main():
        async with ydb.aio.Driver(endpoint=server.grpc, database="/local") as driver:
            await driver.wait(timeout=WAIT, fail_fast=True)
            async with ydb.aio.QuerySessionPool(driver, size=4) as pool:
                settings = ydb.RetrySettings(max_retries=100, fast_backoff_settings=ydb.BackoffSettings(3, 0.002))
                await asyncio.gather(*(pool.retry_tx_async(add, None, settings, id) for id in range(10, 20)))
                assert rows(await pool.execute_with_retries(f"select count(*), max(qty) from {stock}")) == [(13, 14)]
                assert "FullScan" in await pool.explain_with_retries(f"select * from {stock}")
            session = await driver.table_client.session().create()
            assert rows(await session.transaction().execute("select 2", commit_tx=True)) == [(2,)]
            assert len(rows([part async for part in await session.read_table(f"/local/{stock}")])) == 13
            assert rows([part.result_set async for part in await driver.table_client.scan_query("select 3")]) == [(3,)]
            assert (await driver.scheme_client.describe_path(f"/local/{stock}")).is_table()

    asyncio.run(main())
