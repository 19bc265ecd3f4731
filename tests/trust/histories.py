"""Checks what transactions saw of some lists, to which they append numbers that are each used once.

A list's final value gives the order of its versions. That tells who must come before whom, and the history is
serializable, in an order that agrees with the clock, exactly if those needs form no cycle.
"""

import graphlib
from bisect import bisect_left
from dataclasses import dataclass, field
from itertools import pairwise
from math import inf


@dataclass(eq=False)
class Transaction:
    began: float = 0
    ended: float = inf
    # None while it is not known.
    committed: bool | None = None
    # Pairs of a key and its list, without this transaction's own items. A range gives one for each absent key too.
    reads: list = field(default_factory=list)
    appends: list = field(default_factory=list)


def check(history, final):
    writer = {item: own for own in history for _, item in own.appends}
    stored = {(key, item) for key, items in final.items() for item in items}
    assert len(stored) == sum(map(len, final.values())), "a write was repeated"
    assert all(item in writer for _, item in stored), "a write came from nowhere"
    before = {}
    for own in history:
        landed = {append in stored for append in own.appends}
        assert len(landed) < 2, "half a transaction landed"
        assert landed != {False} or not own.committed, "a write was lost"
        assert landed != {True} or own.committed is not False, "an aborted write landed"
        if own.committed or landed == {True}:
            before[own] = set()
    for items in final.values():
        for earlier, later in pairwise(items):
            before[writer[later]].add(writer[earlier])
    for own in list(before):
        for key, seen in own.reads:
            items = final.get(key, [])
            assert seen == items[: len(seen)], "a read saw what never committed"
            before[own].update(writer[item] for item in seen[-1:])
            for item in items[len(seen) :][:1]:
                before[writer[item]].add(own)

    # A chain of moments stands for every pair of which one ended before the other began.
    ends = sorted((own for own in before if own.committed), key=lambda own: own.ended)
    for own in list(before):
        before[own] = before[own] - {own} | {bisect_left(ends, own.began, key=lambda other: other.ended)}
    before |= {count: {count - 1, own} for count, own in enumerate(ends, 1)}
    try:
        graphlib.TopologicalSorter(before).prepare()
    except graphlib.CycleError as error:
        raise AssertionError(f"a cycle of dependencies: {error.args[1]}") from None
