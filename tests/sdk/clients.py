"""What the tests of YDB's clients share."""

import ydb

WAIT = 20


def connect(server, **options):
    driver = ydb.Driver(ydb.DriverConfig(server.grpc, "/local", **options))
    driver.wait(timeout=WAIT, fail_fast=True)
    return driver


def rows(result_sets):
    return [tuple(row[:]) for result_set in result_sets for row in result_set.rows]


def raw(driver, stub, method, request):
    """A call that the SDK has no method for. It gives the reply, or the replies, undecoded."""
    return driver(request, stub, method)


def status_of(reply):
    return ydb.StatusCode(reply.operation.status if hasattr(reply, "operation") else reply.status)
