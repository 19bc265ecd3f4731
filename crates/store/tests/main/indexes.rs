//! Secondary indexes: when they are used, what they refuse, and how they meet other transactions.

use crate::support::*;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use weir_store::{Alteration, Comparison, KeyRange, Options, Scan, TableSpec, WriteMode};
use weir_types::ErrorKind;

fn indexed(options: Options, key: &[&str], is_unique: bool) -> Db {
    Db::with(options, &TableSpec { alterations: vec![index("by_n", &["n"], &[], is_unique)], ..spec("t", key) })
}

fn scattered(count: i64) -> Vec<Row> {
    shuffled(count).zip(0..).map(|(n, id)| row(id, "a", n)).collect()
}

#[test]
fn a_narrow_filter_uses_the_index_and_a_wide_one_does_not() {
    for key in [&["id"][..], &[]] {
        let db = indexed(roomy(), key, false);
        db.import(&scattered(20_000), 5000).unwrap();
        assert_eq!(db.matching(&[compare(N, Comparison::Eq, 7919)]).unwrap(), [row(1, "a", 7919)]);
        let few = scan(&db.store, &mut db.store.begin(), db.table, &[compare(N, Comparison::Lt, 30)]).unwrap();
        assert!(few.len() == 30 && few.is_sorted());
        assert_eq!(db.matching(&[compare(N, Comparison::Lt, 5000)]).unwrap().len(), 20_000);
        let covered = Scan { predicates: vec![compare(N, Comparison::Lt, 5000)], ..Scan::of([ID, N]) };
        let read: u64 = db.store.begin().scan(db.table, &covered).unwrap().iter().map(|unit| unit.rows()).sum();
        assert_eq!(read, if key.is_empty() { 20_000 } else { 5000 });
    }
}

#[test]
fn a_unique_violation_fails_the_whole_write() {
    for count in [3, 500] {
        let db = indexed(tiny(), &["id"], true);
        db.upsert(&[row(-1, "there", 2)]);
        let repeated = [rows(10..10 + count, "a"), vec![row(-2, "a", 11)]].concat();
        for (rows, value) in [(rows(0..count, "a"), 2), (repeated, 11)] {
            let error = db.import(&rows, 100).unwrap_err();
            assert_eq!(error.kind, ErrorKind::Precondition);
            assert!(error.message.contains(&format!("(n = {value}) in unique index `by_n`")), "{error}");
        }
        assert_eq!(db.dump(), [row(-1, "there", 2)]);
    }
}

#[test]
fn unique_values_may_be_null_or_change_hands() {
    for count in [3, 500] {
        let db = indexed(tiny(), &["id"], true);
        db.write(WriteMode::Insert, &[ID], &rows(0..count, "")).unwrap();
        db.upsert(&rows(0..count, "a"));
        let shifted: Vec<_> = (0..count).map(|id| row(id, "a", id + 1)).collect();
        db.import(&shifted, 50).unwrap();
        assert_eq!(db.dump(), shifted);
        db.change(|transaction| {
            transaction.delete_range(db.table, KeyRange::all())?;
            transaction.write(db.table, WriteMode::Insert, &ALL, &batch(&ALL, &[row(-1, "b", 1)]))
        })
        .unwrap();
        assert_eq!(db.dump(), [row(-1, "b", 1)]);
    }
}

#[test]
fn of_two_blind_writes_of_one_unique_value_the_later_fails() {
    let db = indexed(tiny(), &["id"], true);
    let mut late = db.writing(WriteMode::Upsert, &ALL, &[row(1, "a", 7)]).unwrap();
    late.check_writes().unwrap();
    db.upsert(&[row(2, "b", 7)]);
    assert_eq!(late.commit().err().unwrap().kind, ErrorKind::Precondition);
}

#[test]
fn a_build_catches_up_with_writes_and_writes_with_a_build() {
    let db = Db::new(tiny());
    db.import(&scattered(600), 100).unwrap();
    let late_import = db.loading(&ALL, &rows(1000..1300, "late"), 100).unwrap();
    let mut building = db.store.begin();
    building.alter_table(db.table, &index("by_n", &["n"], &["tag"], true)).unwrap();
    db.import(&(300..500).map(|id| row(id, "moved", -id)).collect::<Vec<_>>(), 100).unwrap();
    db.store.compact().unwrap();
    db.write(WriteMode::Delete, &[ID], &rows(5..8, "")).unwrap();
    building.commit().unwrap().wait().unwrap();
    late_import.commit().unwrap().wait().unwrap();
    let db = db.reopened(tiny());
    assert_eq!(db.dump().len(), 897);

    db.alter(Alteration::DropIndex("by_n".into())).unwrap();
    assert_eq!(segment_files(&db.disk).len(), db.segments());
    let mut building = db.store.begin();
    building.alter_table(db.table, &index("by_n", &["n"], &[], true)).unwrap();
    db.upsert(&[row(-1, "repeats", 1000)]);
    assert_eq!(building.commit().err().unwrap().kind, ErrorKind::Precondition);
    assert_eq!(db.alter(index("by_n", &["n"], &[], true)).unwrap_err().kind, ErrorKind::Precondition);
}

/// The cancel check runs during the import's index work, and so can write while that goes on.
#[test]
fn small_writes_go_on_while_an_import_works_out_its_entries() {
    for (columns, clashes) in [(&ALL[..], false), (&[ID, N], false), (&ALL, true)] {
        let by_n = index("by_n", &["n"], &["tag"], true);
        let db = Arc::new(Db::with(tiny(), &TableSpec { alterations: vec![by_n], ..spec("t", &["id"]) }));
        db.import(&rows(0..100, "old"), 100).unwrap();
        db.upsert(&rows(3..5, "recent"));
        let mut import = db.loading(columns, &rows(50..350, "new"), 100).unwrap();
        let (writer, has_written) = (db.clone(), AtomicBool::new(false));
        import.set_cancel_check(move || {
            if !has_written.swap(true, Ordering::Relaxed) {
                let n = if clashes { 300 } else { -4 };
                [(3, -1), (60, -2), (200, -3), (900, n)]
                    .into_iter()
                    .for_each(|(id, n)| writer.upsert(&[row(id, "x", n)]));
                [4, 9, 70].into_iter().try_for_each(|id| writer.write(WriteMode::Delete, &[ID], &rows([id], "")))?;
            }
            Ok(())
        });
        let outcome = import.commit().and_then(|commit| commit.wait()).map_err(|error| error.kind);
        assert_eq!(outcome, if clashes { Err(ErrorKind::Precondition) } else { Ok(()) });
        let rows = Db::on(db.disk.reboot(weir_files::Loss::Unsynced), tiny()).unwrap().dump();
        assert!(rows == db.dump() && rows.len() == if clashes { 99 } else { 349 });
        assert!(clashes || rows.contains(&row(60, if columns == ALL { "new" } else { "x" }, 60)));
    }
}

#[test]
fn dropping_a_table_drops_its_indexes() {
    let db = indexed(tiny(), &["id"], false);
    db.import(&scattered(600), 100).unwrap();
    db.change(|transaction| transaction.drop_table(db.table)).unwrap();
    assert!(segment_files(&db.disk).is_empty());
}

#[test]
fn a_read_through_an_index_conflicts_only_with_what_it_could_have_seen() {
    for (other, aborts) in
        [(row(50, "a", 5), true), (row(5, "changed", 5), true), (row(5, "a", 60), true), (row(6, "b", 7), false)]
    {
        let db = indexed(tiny(), &["id"], false);
        db.upsert(&rows(0..10, "a"));
        let mut transaction = db.writing(WriteMode::Upsert, &ALL, &rows([99], "own")).unwrap();
        assert_eq!(
            scan(&db.store, &mut transaction, db.table, &[compare(N, Comparison::Eq, 5)]).unwrap(),
            rows([5], "a")
        );
        db.upsert(&[other]);
        assert_eq!(transaction.commit().is_err(), aborts);
    }
}

#[test]
fn indexes_stay_exact_under_concurrent_writers_and_builds() {
    let db = indexed(Options { background: true, ..tiny() }, &["id"], false);
    std::thread::scope(|scope| {
        for (writer, count) in [(0, 3), (1, 120), (2, 1)] {
            let written = move |round: i64| {
                (0..count).map(|at| row((round * 37 + at) % 200, "w", round * writer)).collect::<Vec<_>>()
            };
            let db = &db;
            scope.spawn(move || (0..30).for_each(|round| db.upsert(&written(round))));
        }
        for round in 0..5 {
            db.alter(index(&round.to_string(), &["tag", "n"], &[], false)).unwrap();
            db.dump();
        }
    });
    assert_eq!(db.reopened(tiny()).dump().len(), 200);
}
