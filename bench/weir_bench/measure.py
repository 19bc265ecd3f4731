"""Timing systems side by side, comparing their answers, and printing the ratios."""

import datetime
import math
import statistics
import time
from collections.abc import Callable, Sequence
from decimal import Decimal

from .systems import CannotDo, Rows, System

# A peer this much slower than another cannot be the faster one, and is not timed again.
OUTCLASSED = 1.6


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def side_by_side(systems: Sequence[System], runs: int, trial: Callable[[System], float]) -> dict[str, float]:
    """Each system's median time. They take turns, so that they share any drift of the machine."""
    times: dict[str, list[float]] = {}
    weir, *peers = systems
    for _ in range(runs):
        for system in (weir, *peers):
            try:
                elapsed = trial(system)
            except CannotDo:
                continue
            times.setdefault(system.name, []).append(elapsed)
        best = {peer.name: min(times[peer.name]) for peer in peers if peer.name in times}
        peers = [peer for peer in peers if peer.name in best and best[peer.name] < OUTCLASSED * min(best.values())]
    return {name: statistics.median(values) for name, values in times.items()}


def comparable(value: object) -> float | str:
    if isinstance(value, datetime.date):
        return str(value)
    if isinstance(value, str) and value[:1].isdigit() and value[4:5] == "-":
        return value.replace("T", " ").removesuffix("Z")
    try:
        return float(Decimal(str(value)))
    except ArithmeticError:
        return str(value)


def same(left: object, right: object) -> bool:
    a, b = comparable(left), comparable(right)
    # Sums of floats depend on the order of their terms.
    return math.isclose(a, b, rel_tol=1e-9) if isinstance(a, float) and isinstance(b, float) else a == b


def check_agreement(what: str, answers: dict[str, Rows]) -> None:
    (first, expected), *others = answers.items()
    for name, rows in others:
        if len(rows) != len(expected):
            raise AssertionError(f"{what}: {first} gives {len(expected)} rows and {name} gives {len(rows)}")
        for ours, theirs in zip(expected, rows, strict=True):
            if not all(same(a, b) for a, b in zip(ours, theirs, strict=True)):
                raise AssertionError(f"{what}: {first} gives {ours} and {name} gives {theirs}")


class Table:
    """A Markdown table, printed row by row."""

    def __init__(self, title: str, *headings: str) -> None:
        print(f"\n### {title}\n\n| {' | '.join(headings)} |\n|{'---|' * len(headings)}", flush=True)

    def row(self, *cells: str) -> None:
        print(f"| {' | '.join(cells)} |", flush=True)


def duration(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.2f} s" if value >= 0.2 else f"{value * 1000:.1f} ms"


def ratio(value: float, met: bool) -> str:
    return f"{value:.2f}x" if met else f"**{value:.2f}x**"
