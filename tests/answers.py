"""Comparing rows whose floats depend on the order of a sum."""

import datetime

import pytest


def about(rows):
    """DuckDB's rows, as Weir's JSON would give them."""

    def expected(value):
        if isinstance(value, datetime.date):
            return str(value)
        return pytest.approx(value, rel=1e-9) if isinstance(value, float) else value

    return [tuple(map(expected, row)) for row in rows]
