"""Glue tables, as one source and as keys."""

import json
from contextlib import suppress

import pytest
from faulty_proxy import Answer
from lake_clients import write

PARQUET = "org.apache.hadoop.hive.ql.io.parquet.MapredParquetInputFormat"
COUNT = "SELECT 's3://KEY' AS file, COUNT(*) AS n FROM parquet_scan('s3://KEY')"


@pytest.fixture(scope="module")
def glue(store):
    glue = store.client("glue")
    with suppress(glue.exceptions.AlreadyExistsException):
        glue.create_database(DatabaseInput={"Name": "default"})
    return glue


@pytest.fixture
def create(glue, folder):
    """Makes a table, and gives its name. `partitions` maps their values to their locations."""

    def make(keys=(), partitions=None, location=folder.url, input_format=PARQUET, **more):
        name = f"t{folder.prefix[:-1]}_{len(glue.get_tables(DatabaseName='default')['TableList'])}"
        columns = [{"Name": "n", "Type": "bigint"}, {"Name": "tags", "Type": "array<struct<a:int,b:decimal(5,2)>>"}]
        storage = {"Location": location, "InputFormat": input_format, "Columns": columns}
        keys = [{"Name": key, "Type": kind} for key, kind in keys]
        glue.create_table(
            DatabaseName="default",
            TableInput={"Name": name, "StorageDescriptor": storage, "PartitionKeys": keys, **more},
        )
        for values, place in (partitions or {}).items():
            partition = {"Values": list(values), "StorageDescriptor": {"Location": place}}
            glue.create_partition(DatabaseName="default", TableName=name, PartitionInput=partition)
        return f"glue.default.{name}"

    return make


@pytest.fixture
def rides(create, folder):
    """Its locations say nothing of its partitions, and a crawler has typed the month as a string."""
    for name, size in {"a/1": 1, "a/2": 2, "a-not/1": 9, "b/1": 3, "c/month=99/1": 4}.items():
        folder.put(name, {"n": range(size)})
    folder.put("a/_SUCCESS", b"")
    places = {
        ("2020", "03"): folder.url + "a",
        ("2020", "11"): folder.url.replace("s3:", "s3a:") + "b/",
        ("2021", "03"): folder.url + "c/",
        ("2022", "__HIVE_DEFAULT_PARTITION__"): folder.url + "empty/",
    }
    return create([("year", "int"), ("month", "string")], places)


def test_a_key_stands_for_the_files_of_the_partitions_that_pass(socket, shell, folder, proxy, rides):
    def files(rows):
        return sorted((file.removeprefix(folder.url), count) for file, count in rows)

    assert files(socket.rows(COUNT, keys=[rides])) == [("a/1", 1), ("a/2", 2), ("b/1", 3), ("c/month=99/1", 4)]
    proxy.reset()
    assert files(socket.rows(COUNT + " WHERE year=2020 AND month=3", keys=[rides])) == [("a/1", 1), ("a/2", 2)]
    assert json.loads(proxy.requests[1].body)["Expression"] == "(year = 2020)"
    assert sum(request.is_listing for request in proxy.requests) == 1
    assert files(shell.rows(COUNT + " WHERE year > 2020 OR month = '11'", "--key", rides)) == [
        ("b/1", 3),
        ("c/month=99/1", 4),
    ]
    assert socket.rows(COUNT + " WHERE year = 1999", keys=[rides]) == []


def test_a_table_in_from_gives_one_result(socket, shell, rides):
    query = "SELECT year, month, COUNT(*) AS n FROM {} WHERE year BETWEEN 2020 AND 2021 GROUP BY year, month ORDER BY year, month"
    expected, function = [(2020, "03", 3), (2020, "11", 3), (2021, "03", 4)], f"glue('{rides.removeprefix('glue.')}')"
    assert socket.rows(query.format(rides.upper())) == socket.rows(query.format(function)) == expected
    assert shell.rows(query.format(function)) == expected
    described = socket.rows(f"DESCRIBE SELECT * FROM {rides} WHERE year = 1999")
    assert [row[1] for row in described] == ["BIGINT", "STRUCT(a INTEGER, b DECIMAL(5,2))[]", "INTEGER", "VARCHAR"]
    assert socket.rows(f"SELECT count(n) FROM {rides} WHERE year = 1999") == [(0,)]


def test_pages_empty_pages_throttling_and_an_expression_that_is_refused(socket, proxy, rides):
    pages = []

    def rule(request):
        if request.glue_action != "GetPartitions":
            return None
        asked = json.loads(request.body)
        pages.append(int(asked.pop("NextToken", 0)))
        if len(pages) == 1 or "Expression" in asked:
            return Answer(
                400,
                json.dumps({"__type": "ThrottlingException" if len(pages) == 1 else "InvalidInputException"}).encode(),
            )
        request.body = json.dumps(asked).encode()
        request.headers["content-length"] = str(len(request.body))
        partitions = [None, *json.loads(proxy.forward(request).body)["Partitions"]]
        page = {"Partitions": [own for own in partitions[pages[-1] : pages[-1] + 1] if own]}
        return Answer(200, json.dumps(page | ({"NextToken": str(pages[-1] + 1)} if pages[-1] < 4 else {})).encode())

    proxy.rule = rule
    assert socket.rows(f"SELECT count(*) FROM {rides} WHERE year = 2020") == [(6,)]
    assert pages == [0, 0, 0, 1, 2, 3, 4]


def test_a_table_without_partitions_has_the_columns_that_its_files_lack(socket, create, folder):
    folder.put("f", {"n": [5]})
    table = create()
    assert socket.rows(f"SELECT * FROM {table}") == [(5, None)]
    assert socket.rows("SELECT n, tags FROM parquet_scan('s3://KEY')", keys=[table]) == [(5, None)]


def test_what_cannot_be_read_by_listing_is_refused(socket, create, directory):
    write(directory / "f", {"n": [1]})
    for table, complaint in {
        "glue.default.absent": "glue.default.absent: it does not exist",
        create(Parameters={"table_type": "ICEBERG"}): "iceberg tables are not supported",
        create(Parameters={"projection.enabled": "true"}): "partition projection",
        create(TableType="VIRTUAL_VIEW"): "it is a view",
        create(input_format="org.apache.hadoop.mapred.TextInputFormat"): "only plain Parquet",
        create(location=str(directory)): "is not in S3",
        create(location="s3://elsewhere/data"): "--allow-path",
        create([("k", "int")], {("1",): "s3://elsewhere/data"}): "--allow-path",
    }.items():
        assert complaint in socket.error(f"SELECT * FROM {table}")
        assert complaint in socket.error(COUNT, keys=[table])
