"""The Python SDK's table and scheme clients."""

import pytest
import ydb
from clients import rows

T = ydb.PrimitiveType
ID = ydb.TupleType().add_element(ydb.OptionalType(T.Int64))


@pytest.fixture
def session(driver):
    session = driver.table_client.session().create()
    yield session
    session.delete()


@pytest.fixture
def tables(driver):
    return driver.table_client


def columns(**types):
    return [ydb.Column(name, ydb.OptionalType(ty)) for name, ty in types.items()]


def plain():
    return ydb.TableDescription().with_columns(*columns(id=T.Uint64, at=T.Timestamp, v=T.Utf8)).with_primary_key("id")


def test_sessions(driver, session):
    assert session.keep_alive() is session
    with ydb.SessionPool(driver, size=2) as pool:
        assert rows(pool.retry_operation_sync(lambda own: own.transaction().execute("select 1", commit_tx=True))) == [
            (1,)
        ]
    gone = driver.table_client.session().create()
    id = gone.session_id
    gone.delete()
    gone._state.set_id(id)
    pytest.raises(ydb.BadSession, gone.keep_alive)


@pytest.mark.parametrize("caches", [False, True])
def test_prepared_queries(driver, stock, caches):
    session = ydb.TableClient(driver, ydb.TableClientSettings().with_client_query_cache(caches)).session().create()
    query = session.prepare(
        f"declare $id as Int64; declare $tags as List<Utf8>; select item, $tags from {stock} where id = $id"
    )
    for id, item in [(1, "oar"), (3, None)]:
        assert rows(session.transaction().execute(query, {"$id": id, "$tags": ["a"]}, commit_tx=True)) == [
            (item, ["a"])
        ]
    typed = ydb.DataQuery("declare $n as Uint8; select $n", {"$n": T.Uint8})
    for n in range(3):
        assert rows(session.transaction().execute(typed, {"$n": n}, commit_tx=True)) == [(n,)]
    pytest.raises(ydb.SchemeError, session.prepare, "select * from nowhere")


def test_transactions(session, pool, stock):
    with session.transaction().begin() as transaction:
        transaction.execute(f"delete from {stock}")
        transaction.rollback()
    transaction = session.transaction()
    transaction.execute(f"update {stock} set qty = 8 where id = 1")
    assert transaction.tx_id
    assert rows(transaction.execute(f"select sum(qty) from {stock}", commit_tx=True)) == [(9,)]
    assert not transaction.tx_id
    transaction = session.transaction()
    transaction.execute(f"update {stock} set qty = qty + 1")
    pool.execute_with_retries(f"delete from {stock} where id = 2")
    pytest.raises(ydb.Aborted, transaction.commit)
    for mode in [ydb.SnapshotReadOnly(), ydb.OnlineReadOnly().with_allow_inconsistent_reads(), ydb.StaleReadOnly()]:
        assert rows(session.transaction(mode).execute(f"select count(*) from {stock}", commit_tx=True)) == [(2,)]
        with pytest.raises(ydb.GenericError, match="read only transaction"):
            session.transaction(mode).execute(f"delete from {stock}", commit_tx=True)


def test_a_data_query_is_cut_and_a_scan_is_not(driver, session, tables):
    text = "select n from as_table(ListMap(ListFromRange(0, {}), ($n) -> (<|n: $n|>)))"
    assert len(rows(session.transaction().execute(text.format(1000), commit_tx=True))) == 1000
    with pytest.raises(ydb.TruncatedResponseError):
        session.transaction().execute(text.format(1001), commit_tx=True)
    lenient = ydb.TableClient(driver, ydb.TableClientSettings().with_allow_truncated_result(True)).session().create()
    (cut,) = lenient.transaction().execute(text.format(5000), commit_tx=True)
    assert cut.truncated and len(cut.rows) == 1000
    assert len(rows(part.result_set for part in tables.scan_query(text.format(30000)))) == 30000
    typed = ydb.ScanQuery("declare $n as Int32; select $n", {"$n": T.Int32})
    assert rows(part.result_set for part in tables.scan_query(typed, {"$n": 4})) == [(4,)]


def test_scheme_queries_and_plans(session, name):
    create = f"create table {name} (id Int32, v Utf8, primary key (id), index by_v global on (v))"
    session.execute_scheme(create)
    session.execute_scheme(create)
    pytest.raises(ydb.SchemeError, session.execute_scheme, f"create table {name} (other Int32, primary key (other))")
    pytest.raises(ydb.GenericError, session.execute_scheme, "select 1")
    explained = session.explain(f"declare $v as Utf8; select id from {name} view by_v where v = $v")
    assert "TableLookup" in explained.query_plan and explained.query_ast


def test_a_description_comes_back(tables, name):
    path = f"/local/dir/{name}"
    wanted = (
        plain()
        .with_column(ydb.Column("big", ydb.OptionalType(T.String), "cold"))
        .with_column(ydb.Column("sure", T.Int32))
        .with_indexes(ydb.TableIndex("by_v").with_index_columns("v").with_data_columns("at").with_global_async_index())
        .with_column_family(
            ydb.ColumnFamily().with_name("cold").with_compression(ydb.Compression.LZ4).with_data(ydb.StoragePool("rot"))
        )
        .with_ttl(ydb.TtlSettings().with_date_type_column("at", 3600))
        .with_attributes({"team": "docks"})
        .with_uniform_partitions(4)
        .with_key_bloom_filter(ydb.FeatureFlag.ENABLED)
        .with_partitioning_settings(
            ydb.PartitioningSettings().with_min_partitions_count(4).with_partitioning_by_load(ydb.FeatureFlag.ENABLED)
        )
        .with_read_replicas_settings(ydb.ReadReplicasSettings().with_any_az_read_replicas_count(2))
        .with_storage_settings(ydb.StorageSettings().with_external(ydb.StoragePool("ssd")))
    )
    tables.create_table(path, wanted)
    tables.create_table(path, wanted)
    tables.copy_table(path, f"{path}_copy")
    details = ydb.DescribeTableSettings().with_include_shard_key_bounds(True).with_include_table_stats(True)
    for own in [path, f"{path}_copy"]:
        table = tables.describe_table(own, details)
        assert table.is_table() and table.name == own.split("/")[-1] and table.primary_key == ["id"]
        assert [(column.name, str(column.type), column.family) for column in table.columns[3:]] == [
            ("big", "String?", "cold"),
            ("sure", "Int32", ""),
        ]
        (index,) = table.indexes
        assert (index.name, list(index.index_columns), index.status) == ("by_v", ["v"], ydb.IndexStatus.READY)
        assert [(family.name, family.compression) for family in table.column_families] == [("default", 1), ("cold", 2)]
        assert table.ttl_settings.date_type_column.expire_after_seconds == 3600
        assert dict(table.attributes) == {"team": "docks"} and table.key_bloom_filter == ydb.FeatureFlag.ENABLED
        assert [keys.to_bound and keys.to_bound.value for keys in table.shard_key_ranges] == [
            (2**62,),
            (2**63,),
            (3 * 2**62,),
            None,
        ]
        assert (table.table_stats.partitions, table.partitioning_settings.min_partitions_count) == (4, 4)
        assert (
            table.read_replicas_settings.any_az_read_replicas_count == 2
            and table.storage_settings.external.media == "ssd"
        )
    tables.drop_table(path)
    with pytest.raises(ydb.SchemeError, match="does not exist"):
        tables.drop_table(path)
    pytest.raises(ydb.SchemeError, tables.describe_table, path)


def test_a_profile_sets_the_first_partitions(tables, name):
    points = ydb.ExplicitPartitions([ydb.SplitPoint(10), ydb.SplitPoint(20)])
    profile = ydb.TableProfile().with_partitioning_policy(ydb.PartitioningPolicy().with_explicit_partitions(points))
    tables.create_table(f"/local/{name}", plain().with_profile(profile.with_preset_name("default")))
    ranges = tables.describe_table(
        f"/local/{name}", ydb.DescribeTableSettings().with_include_shard_key_bounds(True)
    ).shard_key_ranges
    assert [keys.from_bound and keys.from_bound.value for keys in ranges] == [None, (10,), (20,)]


def test_alterations(tables, name):
    path = f"/local/{name}"
    tables.create_table(path, plain().with_attributes({"a": "1", "b": "2"}))
    tables.alter_table(path, add_columns=columns(n=T.Uint32), drop_columns=["at"], alter_attributes={"a": "", "c": "3"})
    tables.alter_table(path, add_indexes=[ydb.TableIndex(index).with_index_columns("v") for index in ["one", "two"]])
    pytest.raises(ydb.SchemeError, tables.alter_table, path, rename_indexes=[ydb.RenameIndexItem("one", "two")])
    tables.alter_table(path, rename_indexes=[ydb.RenameIndexItem("one", "two", replace_destination=True)])
    tables.alter_table(
        path, set_ttl_settings=ydb.TtlSettings().with_value_since_unix_epoch("n", ydb.ColumnUnit.UNIT_SECONDS, 5)
    )
    tables.alter_table(path, alter_partitioning_settings=ydb.PartitioningSettings().with_partition_size_mb(64))
    table = tables.describe_table(path)
    assert [column.name for column in table.columns] == ["id", "v", "n"] and dict(table.attributes) == {
        "b": "2",
        "c": "3",
    }
    assert [index.name for index in table.indexes] == ["two"] and table.partitioning_settings.partition_size_mb == 64
    assert table.ttl_settings.value_since_unix_epoch.column_unit == ydb.ColumnUnit.UNIT_SECONDS
    tables.alter_table(path, drop_ttl_settings=True, drop_indexes=["two"])
    table = tables.describe_table(path)
    assert table.ttl_settings is None and not table.indexes
    pytest.raises(ydb.SchemeError, tables.alter_table, path, drop_columns=["id"])


def test_copies_and_renames_are_all_or_nothing(tables, pool, name):
    a, b, c = (f"/local/{name}/{letter}" for letter in "abc")
    pool.execute_with_retries(
        f'create table `{a}` (id Serial, v Utf8 default "x", primary key (id)); insert into `{a}` (v) values ("y")'
    )
    pytest.raises(ydb.SchemeError, tables.copy_tables, [(a, b), (c, b + "2")])
    tables.copy_tables([(a, b)])
    pool.execute_with_retries(f'insert into `{b}` (v) values ("z")')
    pytest.raises(ydb.SchemeError, tables.rename_tables, [ydb.RenameItem(b, a)])
    tables.rename_tables([ydb.RenameItem(a, c), ydb.RenameItem(b, a)])
    assert rows(pool.execute_with_retries(f"select * from `{a}`")) == [(1, "y"), (2, "z")]
    tables.rename_tables([ydb.RenameItem(c, a, replace_destination=True)])
    assert rows(pool.execute_with_retries(f"select * from `{a}`")) == [(1, "y")]


def test_read_table(session, stock):
    def read(*bounds, **options):
        return rows(session.read_table(f"/local/{stock}", ydb.KeyRange(*bounds) if bounds else None, **options))

    assert read(ordered=True, columns=["qty", "id"], row_limit=2) == [(4, 1), (1, 2)]
    assert read(ydb.KeyBound.exclusive((1,), ID), ydb.KeyBound.inclusive((2,), ID), use_snapshot=True) == [
        (2, "sail", 1)
    ]
    assert read(ydb.KeyBound.inclusive((4,), ID), None) == []
    for flag, kind in [(None, "optional_type"), (False, "type_id")]:
        (part,) = session.read_table(f"/local/{stock}", return_not_null_data_as_optional=flag)
        assert part.columns[0].type.WhichOneof("type") == kind
    pytest.raises(ydb.SchemeError, read, columns=["nothing"])


def test_read_rows(tables, stock):
    path, key = f"/local/{stock}", ydb.BulkUpsertColumns().add_column("id", T.Int64)
    assert rows([tables.read_rows(path, [{"id": id} for id in [2, 9, 1, 2]], key)]) == [(2, "sail", 1), (1, "oar", 4)]
    assert rows([tables.read_rows(path, [{"id": id} for id in range(100)], key, ["qty"])]) == [(4,), (1,), (0,)]
    assert rows([tables.read_rows(path, [], key)]) == []
    pytest.raises(ydb.SchemeError, tables.read_rows, path, [{"id": 1}], key, ["nothing"])
    pytest.raises(ydb.SchemeError, tables.read_rows, "/local/nowhere", [{"id": 1}], key)


def test_bulk_upsert_of_many_rows_keeps_their_order(tables, pool, stock):
    given = ydb.BulkUpsertColumns().add_column("item", ydb.OptionalType(T.Utf8))
    given.add_column("id", ydb.OptionalType(T.Int64))
    values = [{"id": n % 5000, "item": f"a long name, number {n}" if n % 7 else None} for n in range(9000)]
    pytest.raises(ydb.BadRequest, tables.bulk_upsert, f"/local/{stock}", [*values, {"id": None, "item": ""}], given)
    assert rows(pool.execute_with_retries(f"select count(*) from {stock}")) == [(3,)]
    tables.bulk_upsert(f"/local/{stock}", values, given)
    latest = {row["id"]: row["item"] for row in values}
    assert dict(rows(pool.execute_with_retries(f"select id, item from {stock}"))) == latest


def test_bulk_upsert_keeps_omitted_columns(tables, pool, stock):
    def upsert(values, **types):
        given = ydb.BulkUpsertColumns()
        for name, ty in types.items():
            given.add_column(name, ty)
        tables.bulk_upsert(f"/local/{stock}", values, given)

    upsert([{"id": 1, "qty": 5}, {"id": 7, "qty": 6}], qty=T.Int64, id=ydb.OptionalType(T.Int64))
    upsert([], id=T.Int64)
    pytest.raises(ydb.SchemeError, upsert, [{"qty": 1}], qty=T.Int64)
    pytest.raises(ydb.SchemeError, upsert, [{"id": 1, "odd": 1}], id=T.Int64, odd=T.Int64)
    pytest.raises(ydb.BadRequest, upsert, [{"id": "1"}], id=T.Utf8)
    pytest.raises(ydb.BadRequest, upsert, [{"id": 8}, {"id": None}], id=ydb.OptionalType(T.Int64))
    assert rows(pool.execute_with_retries(f"select * from {stock} where qty > 1 or id > 3 order by id")) == [
        (1, "oar", 5),
        (7, None, 6),
    ]


def test_directories(driver, pool, name):
    scheme, path = driver.scheme_client, f"/local/{name}"
    for _ in range(2):
        scheme.make_directory(f"{path}/inner")
    pool.execute_with_retries(
        f"""pragma TablePathPrefix("{path}");
        create table by_row (id Int32, primary key (id));
        create table by_column (id Int32 not null, primary key (id)) partition by hash(id) with (store = column);
        create view seen as select 1 as one; create topic events"""
    )
    listed, kinds = scheme.list_directory(path), ydb.SchemeEntryType
    assert listed.is_directory() and listed.name == name
    assert {child.name: child.type for child in listed.children} == {
        "by_column": kinds.COLUMN_TABLE,
        "by_row": kinds.TABLE,
        "events": kinds.TOPIC,
        "inner": kinds.DIRECTORY,
        "seen": kinds.VIEW,
    }
    assert driver.table_client.describe_table(f"{path}/by_column").is_column_table()
    pytest.raises(ydb.SchemeError, scheme.remove_directory, path)
    scheme.remove_directory(f"{path}/inner")
    pytest.raises(ydb.SchemeError, scheme.describe_path, f"{path}/inner")
    pytest.raises(ydb.SchemeError, scheme.list_directory, "/elsewhere")


def test_system_views(driver, pool, stock):
    assert driver.table_client.describe_system_view("/local/.sys/nodes").primary_key == ["NodeId"]
    text = f'select RowCount from `.sys/partition_stats` as p join `.sys/nodes` as n using (NodeId) where Path = "/local/{stock}"'
    assert rows(pool.execute_with_retries(text)) == [(3,)]
    assert ".sys" in [child.name for child in driver.scheme_client.list_directory("/local").children]
    for child in driver.scheme_client.list_directory("/local/.sys").children:
        view = driver.table_client.describe_system_view(f"/local/.sys/{child.name}")
        assert view.sys_view_name == child.name and view.type == ydb.SchemeEntryType.SYS_VIEW and view.columns


def test_permissions(server, driver, stock):
    server.sql("create user skipper")
    change = ydb.ModifyPermissionsSettings().grant_permissions("skipper", ["ydb.generic.read"])
    driver.scheme_client.modify_permissions(f"/local/{stock}", change.change_owner("skipper"))
    entry = driver.scheme_client.describe_path(f"/local/{stock}")
    assert entry.owner == "skipper"
    assert [(given.subject, list(given.permission_names)) for given in entry.permissions] == [
        ("skipper", ["ydb.generic.read"])
    ]
    driver.scheme_client.modify_permissions(f"/local/{stock}", ydb.ModifyPermissionsSettings().clear_permissions())
    assert not driver.scheme_client.describe_path(f"/local/{stock}").permissions
