//! Altered tables, defaults, Serial columns and TTL.

use crate::support::*;
use itertools::Itertools;
use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};
use weir_files::{Loss, SimDisk};
use weir_store::{Alteration, ColumnId, TableSpec, TtlUnit, WriteMode};
use weir_types::text::parse_array;
use weir_types::{Column, ErrorKind, Result, YqlType};

fn with_serial(column: usize) -> Db {
    let mut spec = spec("t", &["id"]);
    spec.columns[column].ty = YqlType::Int64;
    spec.alterations.push(Alteration::SetSerial(spec.columns[column].name.clone()));
    Db::with(tiny(), &spec)
}

#[test]
fn alterations_that_would_break_the_table_are_refused() {
    let db = Db::with(tiny(), &TableSpec { alterations: vec![index("i", &["tag"], &[], false)], ..spec("t", &["id"]) });
    db.write(WriteMode::Insert, &[ID], &rows(0..300, "")).unwrap();
    let add = |name, ty| Alteration::AddColumn { column: Column::new(name, ty), default: None };
    for (alteration, reason) in [
        (add("n", YqlType::Bool.nullable()), "twice"),
        (add("x", YqlType::Bool), "needs a DEFAULT"),
        (Alteration::DropColumn("id".into()), "primary key"),
        (Alteration::DropColumn("tag".into()), "index `i`"),
        (Alteration::SetNotNull("n".into(), true), "holds NULL"),
        (index("i", &["n"], &[], false), "already has"),
        (index("j", &["n"], &["n"], false), "each column once"),
        (Alteration::SetTtl { column: "n".into(), seconds: 1, unit: None }, "is Int64"),
        (Alteration::Rename("t/u".into()), "is a table"),
    ] {
        let error = db.alter(alteration).unwrap_err();
        assert!(error.message.contains(reason), "{error}");
    }
}

#[test]
fn a_write_that_meets_new_columns_aborts() {
    let add = Alteration::AddColumn { column: Column::new("x", YqlType::Int64), default: Some(ints([1])) };
    for alteration in [add, Alteration::SetNotNull("n".into(), true), Alteration::DropColumn("n".into())] {
        let db = Db::new(tiny());
        let small = db.writing(WriteMode::Upsert, &[ID], &rows(0..1, "")).unwrap();
        let loader = db.store.begin().loader(db.table, WriteMode::Upsert).unwrap();
        loader.stage(0, &[ID], &batch(&[ID], &rows(0..500, ""))).unwrap();
        db.alter(alteration).unwrap();
        assert_eq!(small.commit().err().unwrap().kind, ErrorKind::Aborted);
        assert_eq!(db.store.begin().finish_load(loader).unwrap_err().kind, ErrorKind::Aborted);
        assert!(segment_files(&db.disk).is_empty());
    }
}

#[test]
fn an_alteration_holds_for_rows_written_while_it_ran() {
    let db = Db::new(tiny());
    let mut strict = db.store.begin();
    strict.alter_table(db.table, &Alteration::SetNotNull("n".into(), true)).unwrap();
    let mut renewing = db.store.begin();
    crate::model::Write::RenewN(Some(4)).run(&db, &mut renewing).unwrap();
    db.write(WriteMode::Insert, &[ID, TAG], &rows(0..300, "a")).unwrap();
    db.upsert(&rows([300], "a"));
    assert_eq!(strict.commit().err().unwrap().kind, ErrorKind::Precondition);
    renewing.commit().unwrap().wait().unwrap();
    assert_eq!(db.dump(), (0..=300).map(|id| row(id, "a", 4)).collect::<Vec<_>>());
}

#[test]
fn a_table_with_many_defaults_is_logged_once() {
    let columns: Vec<_> = (0..300).map(|at| Column::new(format!("c{at}"), YqlType::Int64)).collect();
    let alterations =
        columns.iter().map(|column| Alteration::SetDefault(column.name.clone(), Some(ints([1])))).collect();
    let db = Db::with(roomy(), &TableSpec { columns, alterations, ..spec("t", &[]) });
    assert!(db.disk.used_bytes() < 100 << 10);
    assert!(db.reopened(roomy()).store.begin().table("t").unwrap().columns.iter().all(|column| column.has_default()));
}

#[test]
fn two_tables_can_swap_names() {
    let db = Db::new(tiny());
    let other = create(&db.store, &spec("u", &[])).unwrap();
    let late = db.writing(WriteMode::Upsert, &ALL, &rows(0..1, "late")).unwrap();
    db.change(|transaction| {
        let renames = [(db.table, "spare"), (other, "t"), (db.table, "u")];
        renames.iter().try_for_each(|(table, path)| {
            transaction.alter_table(*table, &Alteration::Rename(path.to_string())).map(drop)
        })
    })
    .unwrap();
    assert_eq!(late.commit().err().unwrap().kind, ErrorKind::Aborted);
    assert_eq!(db.reopened(tiny()).table, other);
}

#[test]
fn serial_values_follow_the_input_however_it_is_staged() {
    let db = with_serial(0);
    db.loading(&[TAG, N], &rows(1..=300, "a"), 50).unwrap().commit().unwrap().wait().unwrap();
    assert_eq!(db.dump(), rows(1..=300, "a"));
}

#[test]
fn a_new_row_keeps_the_serial_value_of_its_first_upsert() {
    // In the memtable, in one segment, and in many.
    for count in [1, 30, 3000] {
        let numbered = |tag| (0..count).map(|id| row(id, tag, id + 1)).collect::<Vec<_>>();
        let db = with_serial(2);
        let mut transaction = db.writing(WriteMode::Upsert, &[ID, TAG], &numbered("first")).unwrap();
        transaction.write(db.table, WriteMode::Upsert, &[ID, TAG], &batch(&[ID, TAG], &numbered("second"))).unwrap();
        transaction.commit().unwrap().wait().unwrap();
        assert_eq!(db.dump(), numbered("second"));
    }
}

#[test]
fn a_record_that_lacks_its_serial_value_keeps_that_of_the_row_that_it_replaces() {
    // In the memtable, in small chunks that are joined, and in large ones. Of every four records, `lacking` have none.
    for ((count, chunk_rows), lacking) in [(6, 2), (900, 7), (900, 400)].into_iter().cartesian_product(1..=4) {
        let (db, mut model, mut last_drawn) = (with_serial(2), BTreeMap::new(), 0);
        for (round, tag) in [(1, "first"), (2, "second")] {
            let record = |at: i64| {
                let scattered = (at + round) * 7919 % 1009;
                (Some(scattered % (count / 3 * round)), Some(tag.into()), (scattered / 7 % 4 >= lacking).then_some(-at))
            };
            let records = (0..count).map(record).collect_vec();
            let mut transaction = db.store.begin();
            let loader = transaction.loader(db.table, WriteMode::Upsert).unwrap();
            for (chunk, ordinal) in records.chunks(chunk_rows).zip(0..) {
                let gaps = chunk.iter().map(|record| record.2.is_none()).collect_vec();
                loader.stage_with_gaps(ordinal, &ALL, &batch(&ALL, chunk), vec![(N, gaps.into())]).unwrap();
            }
            transaction.finish_load(loader).unwrap();
            transaction.commit().unwrap().wait().unwrap();
            for (id, tag, given) in records {
                last_drawn += i64::from(given.is_none());
                let kept = model.get(&id).and_then(|row: &Row| row.2);
                model.insert(id, (id, tag, given.or(kept).or(Some(last_drawn))));
            }
            assert_eq!(db.dump(), model.values().cloned().collect_vec(), "{count} by {chunk_rows}, {lacking} lacking");
        }
    }
}

#[test]
fn an_import_draws_no_serial_key_that_is_taken() {
    let db = with_serial(0);
    db.import(&rows(1..=100, "restored"), 50).unwrap();
    let mut transaction = db.store.begin();
    let loader = transaction.loader(db.table, WriteMode::Upsert).unwrap();
    for (ordinal, first) in [(70, 201), (30, 101)] {
        loader.stage(ordinal, &[TAG, N], &batch(&[TAG, N], &rows(first..first + 100, "new"))).unwrap();
        loader.reach(first as u64 / 10).unwrap();
    }
    transaction.finish_load(loader).unwrap();
    transaction.commit().unwrap().wait().unwrap();
    assert_eq!(db.dump(), [rows(1..=100, "restored"), rows(101..=300, "new")].concat());
}

/// Keyed by `(tag, id)`.
fn with_serial_second() -> Db {
    let mut spec = spec("t", &["tag", "id"]);
    spec.columns[0].ty = YqlType::Int64;
    spec.alterations.push(Alteration::SetSerial("id".into()));
    Db::with(tiny(), &spec)
}

#[test]
fn an_import_draws_no_serial_key_that_is_taken_wherever_the_column_is_in_the_key() {
    for count in [2, 200] {
        let db = with_serial_second();
        let given = [rows(1..=count, "a"), rows([1], "z")].concat();
        db.import(&given, 50).unwrap();
        let new = rows(count + 1..=2 * count, "a");
        db.loading(&[TAG, N], &new, 50).unwrap().commit().unwrap().wait().unwrap();
        let mut expected = [given, new].concat();
        expected.sort();
        assert_eq!(db.dump(), expected);
    }
}

#[test]
fn an_import_draws_no_serial_key_that_its_own_input_gave() {
    let db = with_serial_second();
    db.change(|transaction| {
        let loader = transaction.loader(db.table, WriteMode::Upsert)?;
        loader.stage(0, &ALL, &batch(&ALL, &rows(1..3, "a")))?;
        loader.stage(1, &[TAG, N], &batch(&[TAG, N], &rows(3..5, "a")))?;
        transaction.finish_load(loader)
    })
    .unwrap();
    assert_eq!(db.dump(), rows(1..5, "a"));
    let loader = db.store.begin().loader(db.table, WriteMode::Upsert).unwrap();
    loader.stage(0, &[TAG, N], &batch(&[TAG, N], &rows([5], "a"))).unwrap();
    assert_eq!(loader.stage(1, &ALL, &batch(&ALL, &rows([5], "a"))).unwrap_err().kind, ErrorKind::Precondition);
}

#[test]
fn an_import_aborts_if_a_serial_key_that_it_drew_is_given_meanwhile() {
    for (db, count) in [(with_serial(0), 2), (with_serial_second(), 200)] {
        let [loser, winner] = [(); 2].map(|()| db.loading(&[TAG, N], &rows(0..count, "a"), 50).unwrap());
        db.upsert(&[row(2, "a", -1)]);
        winner.commit().unwrap().wait().unwrap();
        assert_eq!(loser.commit().err().unwrap().kind, ErrorKind::Aborted);
        assert_eq!((db.dump().remove(0), db.dump().len() as i64), (row(2, "a", -1), count + 1));
    }
}

#[test]
fn a_restored_serial_counts_on() {
    let db = with_serial(0);
    db.write(WriteMode::Insert, &[TAG], &rows(0..3, "a")).unwrap();
    let [(column, last)] = db.store.begin().serials(db.table).unwrap()[..] else { panic!("one column is Serial") };
    let mut spec = TableSpec { alterations: vec![Alteration::SetSerial("id".into())], ..spec("copy", &["id"]) };
    spec.columns[0].ty = YqlType::Int64;
    db.change(|transaction| {
        let copy = transaction.create_table(&spec)?.id;
        assert!(transaction.restore_serial(copy, N, last).is_err());
        transaction.restore_serial(copy, column, last)
    })
    .unwrap();
    let transaction = db.reopened(tiny()).store.begin();
    assert_eq!(transaction.serials(transaction.table("copy").unwrap().id).unwrap(), [(ID, 3)]);
}

#[test]
fn an_upsert_keeps_a_serial_value_that_it_omits() {
    for count in [2, 300] {
        let db = with_serial(2);
        db.write(WriteMode::Upsert, &[ID, TAG], &rows(1..=count, "a")).unwrap();
        db.write(WriteMode::Upsert, &[ID, TAG], &rows(1..=count + 1, "b")).unwrap();
        assert_eq!(db.dump(), [rows(1..=count, "b"), vec![row(count + 1, "b", 2 * count + 1)]].concat());
    }
}

#[test]
fn power_loss_never_makes_a_serial_value_be_issued_again() {
    let issue = |db: &Db| -> Result<i64> {
        let mut transaction = db.store.begin();
        let written =
            transaction.write_returning(db.table, WriteMode::Insert, &[TAG], &batch(&[TAG], &rows([0], "")), &ALL);
        let written = rows_of([written])?;
        transaction.write(db.table, WriteMode::Delete, &[ID], &batch(&[ID], &written))?;
        transaction.commit()?.wait().map(|()| written[0].0.unwrap())
    };
    for step in 0..30 {
        let db = with_serial(0);
        db.disk.fail_from(db.disk.steps() + step);
        let last = (0..4).map_while(|_| issue(&db).ok().inspect(|_| drop(db.store.flush()))).last();
        for disk in Loss::ALL.map(|loss| SimDisk::reboot(&db.disk, loss)) {
            assert!(Some(issue(&Db::on(disk, tiny()).unwrap()).unwrap()) > last, "step {step}");
        }
    }
}

#[test]
fn a_serial_fails_at_its_maximum() {
    let columns = vec![Column::new("id", YqlType::Int16), Column::new("tag", YqlType::Utf8)];
    let alterations = vec![Alteration::SetSerial("id".into())];
    let db = Db::with(roomy(), &TableSpec { columns, alterations, ..spec("t", &["id"]) });
    db.write(WriteMode::Insert, &[TAG], &rows(0..32_767, "")).unwrap();
    assert!(
        db.write(WriteMode::Insert, &[TAG], &rows([0], "")).unwrap_err().message.contains("run out of values at 32767")
    );
}

#[test]
fn rows_expire_by_each_kind_of_column() {
    // The TTL is a day, and the clock shows noon on 3 January 1970.
    let cases = [
        (YqlType::Date, None, "1970-01-02", "1970-01-03"),
        (YqlType::Datetime, None, "1970-01-02T12:00:00Z", "1970-01-02T12:00:01Z"),
        (YqlType::Timestamp64, None, "1960-01-01T00:00:00Z", "1970-01-02T12:00:00.000001Z"),
        (YqlType::Uint32, Some(TtlUnit::Seconds), "129600", "129601"),
        (YqlType::Uint64, Some(TtlUnit::Nanoseconds), "0", "18446744073709551615"),
        (YqlType::DyNumber, Some(TtlUnit::Milliseconds), "129599999", "129600000.5"),
    ];
    for (ty, unit, old, young) in cases {
        let mut spec = spec("t", &["id"]);
        spec.columns.push(Column::new("at", ty.clone().nullable()));
        spec.alterations =
            vec![Alteration::SetTtl { column: "at".into(), seconds: 86_400, unit }, index("i", &["at"], &[], false)];
        let db = Db::with(tiny(), &spec);
        for ids in [0..300, 300..303] {
            let times = ids.clone().map(|id| [Some(old), Some(young), None][id as usize % 3].map(str::as_bytes));
            let batch = batch_of(vec![ints(ids), parse_array(&ty, times).unwrap()]);
            db.change(|transaction| transaction.write(db.table, WriteMode::Insert, &[ID, ColumnId(4)], &batch))
                .unwrap();
        }
        let db = db.reopened(tiny());
        db.store.expire(SystemTime::UNIX_EPOCH + Duration::from_secs(60 * 3600)).unwrap();
        assert!(db.dump().iter().map(|row| row.0.unwrap()).eq((0..303).filter(|id| id % 3 > 0)), "{ty}");
    }
}
