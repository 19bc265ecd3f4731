//! Tables, their paths and keys, and what a write may contain.

use crate::support::*;
use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::datatypes::{Int64Type, UInt32Type, UInt64Type};
use std::sync::Arc;
use weir_store::{ColumnId, Entry, InitialPartitions, Scan, TableSpec, WriteMode};
use weir_types::text::parse_array;
use weir_types::{Column, ErrorKind, YqlType};

#[test]
fn tables_create_their_directories() {
    let db = Db::new(tiny());
    for path in ["a/b/c", "a/b/d", "a/b-x", "a/e"] {
        create(&db.store, &spec(path, &["id"])).unwrap();
    }
    let db = db.reopened(tiny());
    let mut transaction = db.store.begin();
    let name = |entry| match entry {
        Entry::Directory(name) => format!("{name}/"),
        Entry::Table(table) => table.name().into(),
        Entry::View(view) => view.path.clone(),
        Entry::Topic(topic) => topic.path.clone(),
        Entry::Transfer(transfer) => transfer.path.clone(),
    };
    assert_eq!(transaction.list("").unwrap().into_iter().map(name).collect::<Vec<_>>(), ["a/", "t"]);
    assert_eq!(transaction.list("a").unwrap().into_iter().map(name).collect::<Vec<_>>(), ["b/", "b-x", "e"]);
    assert!(transaction.list("t").is_none() && transaction.list("z").is_none());
    for (path, reason) in
        [("a/b", "is a directory"), ("t/u", "is a table"), ("a/e", "exists"), ("a//b", "not a table path")]
    {
        let error = transaction.create_table(&spec(path, &[])).unwrap_err();
        assert!(error.kind == ErrorKind::Scheme && error.message.contains(reason), "{error}");
    }
}

#[test]
fn bad_definitions_are_refused() {
    let with_column = |ty, key| {
        let mut spec = spec("u", key);
        spec.columns.push(Column::new("x", ty));
        spec
    };
    let partitioned = |partitions| TableSpec { partitions, ..spec("u", &["id"]) };
    let db = Db::new(tiny());
    for (spec, reason) in [
        (spec("u", &["missing"]), "not a column"),
        (spec("u", &["id", "id"]), "twice"),
        (with_column(YqlType::Double, &["x"]), "cannot be part of a primary key"),
        (with_column(YqlType::List(Box::new(YqlType::Bool)), &[]), "cannot store"),
        (partitioned(InitialPartitions::Uniform(4)), "Uint32 or Uint64"),
        (partitioned(InitialPartitions::AtKeys(vec![vec![ints([2])], vec![ints([1])]])), "ascending"),
    ] {
        let error = create(&db.store, &spec).unwrap_err();
        assert!(error.message.contains(reason), "{error}");
    }
}

#[test]
fn schema_changes_commit_with_their_rows_or_not_at_all() {
    let db = Db::new(tiny());
    db.import(&rows(0..500, "old"), 100).unwrap();
    let recreate = || {
        let mut transaction = db.store.begin();
        transaction.drop_table(db.table).unwrap();
        let table = transaction.create_table(&spec("t", &["id"])).unwrap().id;
        transaction.write(table, WriteMode::Insert, &ALL, &batch(&ALL, &rows(0..200, "new"))).unwrap();
        assert_eq!(scan(&db.store, &mut transaction, table, &[]).unwrap().len(), 200);
        transaction
    };
    drop(recreate());
    assert_eq!(db.dump(), rows(0..500, "old"));

    let late_writer = db.writing(WriteMode::Upsert, &ALL, &rows(0..1, "late")).unwrap();
    recreate().commit().unwrap().wait().unwrap();
    assert_eq!(late_writer.commit().err().unwrap().kind, ErrorKind::Aborted);
    let db = db.reopened(tiny());
    assert_eq!((db.dump(), segment_files(&db.disk).len()), (rows(0..200, "new"), 1));
}

#[test]
fn a_conflict_names_the_key() {
    for count in [3, 500] {
        let db = Db::with(tiny(), &spec("t", &["tag", "id"]));
        db.upsert(&rows(2..3, "oar"));
        let existing = rows(0..count, "oar");
        let repeated = [rows(0..count, "sail"), rows(2..3, "sail")].concat();
        for (rows, key) in [(existing, "(tag = oar, id = 2)"), (repeated, "(tag = sail, id = 2)")] {
            let error = db.write(WriteMode::Insert, &ALL, &rows).unwrap_err();
            assert_eq!(error.kind, ErrorKind::Precondition);
            assert!(error.message.contains(&format!("Conflict with existing key {key}")), "{error}");
        }
        assert_eq!(db.dump(), rows(2..3, "oar"));
    }
}

#[test]
fn a_transaction_that_lost_a_write_cannot_commit() {
    let db = Db::new(tiny());
    let mut transaction = db.writing(WriteMode::Upsert, &ALL, &rows(5..6, "a")).unwrap();
    transaction.write(db.table, WriteMode::Insert, &ALL, &batch(&ALL, &rows([1, 1], "a"))).unwrap();
    assert!(transaction.check_writes().is_err() && transaction.commit().is_err());
    assert_eq!(db.dump(), []);
}

#[test]
fn not_null_is_enforced_however_a_row_arrives() {
    let mut strict = spec("t", &["id"]);
    strict.columns[1].ty = YqlType::Utf8;
    for count in [1, 500] {
        let db = Db::with(tiny(), &strict);
        let is_refused = |mode, columns: &[ColumnId], rows: &[Row]| {
            db.write(mode, columns, rows).is_err_and(|error| error.message.contains("`tag` of `t` is NOT NULL"))
        };
        assert!(is_refused(WriteMode::Upsert, &ALL, &[rows(0..count, "a"), vec![(Some(-1), None, None)]].concat()));
        assert!(is_refused(WriteMode::Upsert, &[ID, N], &rows(0..count, "a")));
        db.upsert(&rows(0..count, "kept"));
        assert!(is_refused(WriteMode::Replace, &[ID, N], &rows(0..count, "a")));
        db.write(WriteMode::Upsert, &[ID, N], &rows(0..count, "a")).unwrap();
        assert_eq!(db.dump(), rows(0..count, "kept"));
    }
}

#[test]
fn every_key_type_sorts_and_is_found() {
    let signed = ["-100", "-1", "0", "1", "127"];
    let unsigned = ["0", "1", "127", "128", "255"];
    let strings = ["", "\0", "a", "a\0", "aa"];
    let days = ["1969-12-31", "1970-01-01", "2031-05-06"];
    let uuids = ["00000000-0000-0000-0000-0000000000ff", "f0000000-0000-0000-0000-000000000000"];
    let cases: [(YqlType, &[&str]); 14] = [
        (YqlType::Bool, &["false", "true"]),
        (YqlType::Int8, &signed),
        (YqlType::Int16, &signed),
        (YqlType::Int32, &signed),
        (YqlType::Int64, &signed),
        (YqlType::Decimal { precision: 22, scale: 9 }, &signed),
        (YqlType::Uint8, &unsigned),
        (YqlType::Uint16, &unsigned),
        (YqlType::Uint32, &["0", "2147483648", "4294967295"]),
        (YqlType::Uint64, &["0", "9223372036854775808", "18446744073709551615"]),
        (YqlType::String, &strings),
        (YqlType::Utf8, &strings),
        (YqlType::Date32, &days),
        (YqlType::Uuid, &uuids),
    ];
    for ((ty, ascending), with_null) in cases.iter().flat_map(|case| [(case, false), (case, true)]) {
        let texts = with_null.then_some(None).into_iter().chain(ascending.iter().map(|text| Some(text.as_bytes())));
        let (keys, backwards) = (parse_array(ty, texts.clone()).unwrap(), parse_array(ty, texts.rev()).unwrap());
        assert_eq!(keys.null_count(), usize::from(with_null));
        let partitions = InitialPartitions::AtKeys(vec![vec![keys.slice(1, 1)]]);
        let columns = vec![Column::new("id", ty.clone().nullable())];
        let db = Db::with(roomy(), &TableSpec { columns, partitions, ..spec("t", &["id"]) });
        let mut transaction = db.store.begin();
        transaction.write(db.table, WriteMode::Insert, &[ID], &batch_of(vec![backwards.clone()])).unwrap();
        transaction.commit().unwrap().wait().unwrap();
        for _ in ["from the memtable", "from a segment"] {
            let mut transaction = db.store.begin();
            let scanned = transaction.scan_ordered(db.table, &Scan::of([ID])).unwrap().next().unwrap().unwrap();
            assert_eq!(scanned.column(0), &keys);
            let found = transaction.get(db.table, &[ID], std::slice::from_ref(&backwards)).unwrap();
            assert_eq!(found.rows.column(0), &backwards);
            let first = transaction.statistics(db.table).unwrap().partitions.remove(0);
            assert_eq!((first.rows, first.end), (1, vec![keys.slice(1, 1)]));
            db.store.flush().unwrap();
        }
    }
}

#[test]
fn keys_of_several_numbers_sort_the_same_with_and_without_nulls() {
    let columns = [YqlType::Int8, YqlType::Int64, YqlType::Uint16].into_iter().zip(["a", "b", "c"]);
    let columns = columns.map(|(ty, name)| Column::new(name, ty.nullable())).collect();
    let db = Db::with(roomy(), &TableSpec { columns, ..spec("t", &["a", "b", "c"]) });
    let keys = batch_of(vec![
        Arc::new(arrow::array::Int8Array::from(vec![None, Some(-1), Some(-1), Some(-1), Some(0)])),
        ints([9, -1, -1, 0, i64::MIN]),
        Arc::new(arrow::array::UInt16Array::from(vec![0, 255, 256, 0, 65_535])),
    ]);
    let mut transaction = db.store.begin();
    transaction.write(db.table, WriteMode::Upsert, &ALL, &keys.slice(1, 4)).unwrap();
    transaction.write(db.table, WriteMode::Replace, &ALL, &keys.slice(0, 3)).unwrap();
    let sorted = transaction.scan_ordered(db.table, &Scan::of(ALL)).unwrap().next().unwrap().unwrap();
    assert_eq!(sorted.columns(), keys.columns());
}

#[test]
fn a_keyless_table_keeps_duplicates_in_order_and_is_edited_by_row_number() {
    let db = Db::with(tiny(), &spec("t", &[]));
    let mut expected = rows(shuffled(900).map(|id| id % 7), "imported");
    db.import(&expected, 100).unwrap();
    let db = db.reopened(tiny());
    for more in [rows([1, 1], "small"), rows([3; 300], "large"), rows([0], "last")] {
        db.write(WriteMode::Insert, &ALL, &more).unwrap();
        expected.extend(more);
    }
    let in_order = |db: &Db| scan(&db.store, &mut db.store.begin(), db.table, &[]).unwrap();
    assert_eq!(in_order(&db), expected);
    db.store.flush().unwrap();
    assert_eq!(in_order(&db), expected);

    let mut transaction = db.store.begin();
    let numbered = transaction.scan_ordered(db.table, &Scan::of([ColumnId::ROW_NUMBER])).unwrap();
    let numbers: Vec<u64> =
        numbered.flat_map(|batch| batch.unwrap().column(0).as_primitive::<UInt64Type>().values().to_vec()).collect();
    let number = |row: usize| Arc::new(arrow::array::UInt64Array::from(vec![numbers[row]])) as ArrayRef;
    transaction
        .write(db.table, WriteMode::Upsert, &[ColumnId::ROW_NUMBER, N], &batch_of(vec![number(450), ints([-1])]))
        .unwrap();
    transaction.write(db.table, WriteMode::Delete, &[ColumnId::ROW_NUMBER], &batch_of(vec![number(5)])).unwrap();
    transaction.commit().unwrap().wait().unwrap();
    expected[450].2 = Some(-1);
    expected.remove(5);
    assert_eq!(in_order(&db), expected);
    db.store.flush().unwrap();
    assert_eq!(in_order(&db), expected);
    assert_eq!(rows_of(db.store.begin().scan_ordered(db.table, &Scan::of(ALL)).unwrap()).unwrap(), expected);
    db.store.compact().unwrap();
    assert_eq!(in_order(&db), expected);
}

#[test]
fn partitions_start_where_they_were_asked_to() {
    let partitions = InitialPartitions::AtKeys(vec![vec![ints([100])], vec![ints([250]), text("m")]]);
    let db = Db::with(tiny(), &TableSpec { partitions, ..spec("t", &["id", "tag"]) });
    db.import(&rows(shuffled(400), "a"), 400).unwrap();
    db.upsert(&rows([250], "z"));
    let statistics = db.store.begin().statistics(db.table).unwrap();
    assert_eq!(statistics.partitions.iter().map(|partition| partition.rows).collect::<Vec<_>>(), [100, 151, 150]);
    assert_eq!((statistics.segments, statistics.partitions[2].start[0].as_primitive::<Int64Type>().value(0)), (3, 250));

    let columns = vec![Column::new("id", YqlType::Uint32)];
    let db = Db::with(tiny(), &TableSpec { columns, partitions: InitialPartitions::Uniform(4), ..spec("t", &["id"]) });
    let partitions = db.store.begin().statistics(db.table).unwrap().partitions;
    let ends: UInt32Array =
        partitions.iter().map(|part| part.end.first().map(|end| end.as_primitive::<UInt32Type>().value(0))).collect();
    assert_eq!(ends, UInt32Array::from(vec![Some(1 << 30), Some(2 << 30), Some(3 << 30), None]));
}

#[test]
fn what_was_seen_of_the_catalog_must_hold_at_commit() {
    type Use = fn(&mut weir_store::Transaction);
    let cases: [(Use, Use, bool); 8] = [
        (|own| assert!(own.table("d/u").is_none()), |other| drop(other.create_table(&spec("d/u", &[]))), true),
        (|own| assert!(own.table("d/u").is_none()), |other| drop(other.create_table(&spec("d/w", &[]))), false),
        (|own| drop(own.list("d")), |other| other.create_view("d/v", "").unwrap(), true),
        (|own| drop(own.list("d")), |other| other.create_view("e/v", "").unwrap(), false),
        (|own| drop(own.view("v")), |other| other.drop_view("v").unwrap(), true),
        (|own| own.remove_directory("d").unwrap(), |other| other.create_view("d/v", "").unwrap(), true),
        (|own| own.create_view("e/v", "").unwrap(), |other| other.create_view("e/w", "").unwrap(), false),
        (|own| own.create_view("e/v", "").unwrap(), |other| other.create_view("e", "").unwrap(), true),
    ];
    for (index, (own, other, aborts)) in cases.into_iter().enumerate() {
        let db = Db::new(tiny());
        db.change(|transaction| transaction.create_directory("d").and(transaction.create_view("v", ""))).unwrap();
        let mut transaction = db.writing(WriteMode::Upsert, &ALL, &rows(0..1, "a")).unwrap();
        own(&mut transaction);
        let mut overtaking = db.store.begin();
        other(&mut overtaking);
        overtaking.commit().unwrap().wait().unwrap();
        assert_eq!(transaction.commit().err().map(|error| error.kind), aborts.then_some(ErrorKind::Aborted), "{index}");
    }
}

#[test]
fn among_many_paths_a_commit_changes_exactly_its_own() {
    let db = Db::new(roomy());
    let name = |number: usize| format!("d{number:03}");
    db.change(|transaction| (0..300).try_for_each(|number| transaction.create_directory(&name(number)).map(drop)))
        .unwrap();
    for number in 0..300 {
        db.change(|transaction| transaction.remove_directory(&name(number))).unwrap();
        assert!(db.store.begin().list(&name(number)).is_none(), "{number}");
        db.change(|transaction| transaction.create_directory(&name(number))).unwrap();
        assert_eq!(db.store.begin().list("").unwrap().len(), 301, "{number}");
    }
}

#[test]
fn nothing_can_be_made_among_the_system_tables() {
    let db = Db::new(roomy());
    let refused = [
        db.change(|transaction| transaction.create_directory(".sys")),
        create(&db.store, &spec(".sys/t", &[])).map(drop),
        db.alter(weir_store::Alteration::Rename(".sys/a/t".into())),
    ];
    assert!(refused.iter().all(|outcome| outcome.as_ref().unwrap_err().message.contains("`.sys` is kept for system")));
    db.change(|transaction| transaction.create_directory("a/.sys").and(transaction.create_directory(".system")))
        .unwrap();
}
