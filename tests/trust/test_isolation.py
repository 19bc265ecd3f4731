"""Clients append to lists and read ranges over gRPC, while the server is killed and started again."""

import itertools
import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import ydb
from histories import Transaction, check

KILLS = int(os.environ.get("WEIR_KILLS", "3"))
COMMITS_BETWEEN_KILLS = 100
CLIENTS = 6
# The keys in use move on, so that ranges keep gaining rows.
LIVE_KEYS = 8


def items_of(text):
    return [int(item) for item in text.split()]


def transact(session, own, choose, numbers):
    transaction = session.transaction()

    def run(text, **values):
        with transaction.execute(text, {f"${name}": value for name, value in values.items()}) as parts:
            return {row.key: items_of(row["items"]) for part in parts for row in part.rows}

    for _ in range(choose.randint(1, 4)):
        number = next(numbers)
        key, action = number // 15 + choose.randrange(LIVE_KEYS), choose.choice(["append", "append", "get", "range"])
        keys = range(key - 2, key + 3) if action == "range" else [key]
        if action == "append":
            own.appends.append((key, number))
            run(
                """upsert into lists select $key as key, coalesce(max(items), ""u) || $item as items
                from lists where key = $key""",
                key=key,
                item=f" {number}",
            )
            continue
        condition = "key between $key - 2 and $key + 2" if action == "range" else "key = $key"
        found = run(f"select key, items from lists where {condition}", key=key)
        for key in keys:
            seen, mine = found.get(key, []), [item for own_key, item in own.appends if own_key == key]
            assert seen[len(seen) - len(mine) :] == mine, "a transaction does not see its own writes"
            own.reads.append((key, seen[: len(seen) - len(mine)]))
    own.committed = None
    transaction.commit()
    own.committed, own.ended = True, time.monotonic()


def client(endpoint, seed, numbers, history, done):
    choose = random.Random(seed)
    while not done.is_set():
        try:
            with ydb.Driver(ydb.DriverConfig(endpoint, "/local")) as driver:
                driver.wait(timeout=1, fail_fast=True)
                session = ydb.QuerySession(driver).create()
                while not done.is_set():
                    history.append(own := Transaction(time.monotonic(), committed=False))
                    try:
                        transact(session, own, choose, numbers)
                    except ydb.Aborted:
                        own.committed = False
        except (ydb.Error, TimeoutError):
            time.sleep(0.05)


def test_no_cycle_lost_write_or_phantom_across_kills(serve):
    server = serve("--anonymous")
    server.sql("create table lists (key Int64 not null, items Utf8, primary key (key))")
    history, done, numbers = [], threading.Event(), itertools.count()
    commits = lambda: sum(own.committed is True for own in history)
    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(client, server.grpc, seed, numbers, history, done) for seed in range(CLIENTS)]
        try:
            for turn in range(KILLS + 1):
                wanted, deadline = commits() + COMMITS_BETWEEN_KILLS, time.monotonic() + 120
                while commits() < wanted and not any(own.done() for own in clients):
                    assert time.monotonic() < deadline, "the clients make no progress"
                    time.sleep(0.05)
                if turn % 2:
                    # Later reads and writes then meet segments too.
                    server.run("tools", "compact")
                server.stop(signal.SIGKILL)
                server.start()
        finally:
            done.set()
    for own in clients:
        own.result()
    check(history, {key: items_of(items) for key, items in server.rows("select key, items from lists")})
    assert any(own.committed is False for own in history), "no transactions met"


def done(reads=(), appends=(), began=0, ended=9, committed=True):
    return Transaction(began, ended, committed, list(reads), list(appends))


@pytest.mark.parametrize(
    ("history", "final", "fault"),
    [
        ([done([(1, [])], [(2, 20)]), done([(2, [])], [(1, 10)])], {1: [10], 2: [20]}, "cycle"),
        ([done([], [(1, 10), (2, 20)]), done([(1, [10]), (2, [])])], {1: [10], 2: [20]}, "cycle"),
        ([done([], [(1, 10)], ended=1), done([(1, [])], began=2)], {1: [10]}, "cycle"),
        ([done([], [(1, 10)]), done([], [(1, 11)])], {1: [11]}, "lost"),
        ([done([], [(1, 10), (2, 20)], committed=None)], {1: [10]}, "half"),
        ([done([], [(1, 10)], committed=False), done([(1, [10])])], {}, "never committed"),
    ],
    ids=["phantoms", "read skew", "stale read", "lost write", "torn commit", "dirty read"],
)
def test_the_checker_notices(history, final, fault):
    with pytest.raises(AssertionError, match=fault):
        check(history, final)
