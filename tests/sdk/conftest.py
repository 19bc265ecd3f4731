import pytest
import ydb
from clients import connect


@pytest.fixture(scope="module")
def server(serve):
    return serve("--anonymous")


@pytest.fixture(scope="module")
def driver(server):
    with connect(server) as driver:
        yield driver


@pytest.fixture(scope="module")
def pool(driver):
    with ydb.QuerySessionPool(driver) as pool:
        yield pool


@pytest.fixture
def name(request):
    """A path that no other test uses."""
    return "".join(letter if letter.isalnum() else "_" for letter in request.node.name)


@pytest.fixture
def stock(pool, name):
    """A table of three rows."""
    pool.execute_with_retries(
        f"""create table {name} (id Int64 not null, item Utf8, qty Int64, primary key (id));
        upsert into {name} (id, item, qty) values (1, "oar", 4), (2, "sail", 1), (3, null, 0)"""
    )
    return name
