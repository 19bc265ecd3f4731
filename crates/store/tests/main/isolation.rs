//! Transactions behave as if they ran one at a time.

use crate::support::*;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use weir_store::{Comparison, KeyRange, Options, Transaction, WriteMode};
use weir_types::ErrorKind;

fn write_and_commit(db: &Db, mut transaction: Transaction, rows: &[Row]) -> Result<(), ErrorKind> {
    transaction.write(db.table, WriteMode::Upsert, &ALL, &batch(&ALL, rows)).unwrap();
    transaction.commit().and_then(|commit| commit.wait()).map_err(|error| error.kind)
}

#[test]
fn write_skew_is_refused() {
    let db = Db::new(tiny());
    db.upsert(&rows(1..3, "on call"));
    let (mut ann, mut bob) = (db.store.begin(), db.store.begin());
    assert!(db.get(&mut ann, 2).is_some() && db.get(&mut bob, 1).is_some());
    assert_eq!(write_and_commit(&db, ann, &rows([1], "off")), Ok(()));
    assert_eq!(write_and_commit(&db, bob, &rows([2], "off")), Err(ErrorKind::Aborted));
}

#[test]
fn a_phantom_aborts_and_a_write_elsewhere_does_not() {
    let truncate = |db: &Db| {
        let mut transaction = db.store.begin();
        transaction.delete_range(db.table, KeyRange::all()).unwrap();
        transaction.commit().unwrap().wait().unwrap();
    };
    type Meanwhile<'a> = &'a dyn Fn(&Db);
    let cases: [(Meanwhile, bool); 8] = [
        (&|db| db.upsert(&rows([1500], "inside")), true),
        (&|db| db.upsert(&rows([-1], "the absent key")), true),
        (&|db| db.import(&rows(1999..2100, "across the end"), 50).unwrap(), true),
        (&truncate, true),
        (&|db| db.upsert(&rows([999, 2000], "next to it")), false),
        (&|db| db.import(&rows(2000..2100, "after it"), 50).unwrap(), false),
        (&|db| db.store.compact().unwrap(), false),
        (&|db| _ = create(&db.store, &spec("other", &[])).unwrap(), false),
    ];
    for (index, (meanwhile, aborts)) in cases.into_iter().enumerate() {
        let db = Db::new(tiny());
        db.upsert(&rows([1200], "a"));
        let (mut writer, mut reader) = (db.store.begin(), db.store.begin());
        let range = [compare(ID, Comparison::GtEq, 1000), compare(ID, Comparison::Lt, 2000)];
        scan(&db.store, &mut writer, db.table, &range).unwrap();
        assert_eq!(db.get(&mut writer, -1), None);
        meanwhile(&db);
        let expected = if aborts { Err(ErrorKind::Aborted) } else { Ok(()) };
        assert_eq!(write_and_commit(&db, writer, &rows([0], "a")), expected, "case {index}");
        assert_eq!(scan(&db.store, &mut reader, db.table, &[]).unwrap(), rows([1200], "a"));
        assert!(reader.commit().is_ok());
    }
}

#[test]
fn a_conflict_is_found_after_the_history_has_moved_on() {
    let db = Db::new(roomy());
    let mut slow = db.store.begin();
    db.get(&mut slow, 1);
    db.upsert(&rows([1], "changed"));
    let columns = vec![weir_types::Column::new("tag", weir_types::YqlType::Utf8)];
    let other = create(&db.store, &weir_store::TableSpec { columns, ..spec("other", &["tag"]) }).unwrap();
    for _ in 0..10 {
        let mut transaction = db.store.begin();
        transaction.write(other, WriteMode::Delete, &[ID], &batch_of(vec![text(&"k".repeat(900_000))])).unwrap();
        drop(transaction.commit().unwrap());
    }
    assert_eq!(write_and_commit(&db, slow, &rows([2], "a")), Err(ErrorKind::Aborted));
}

#[test]
fn omitted_columns_come_from_the_latest_version() {
    for count in [1, 300] {
        let db = Db::new(tiny());
        db.upsert(&rows(0..count, "old"));
        let negated: Vec<_> = (0..count).map(|id| row(id, "new", -1 - id)).collect();
        let numbers = db.writing(WriteMode::Upsert, &[ID, N], &negated).unwrap();
        db.write(WriteMode::Upsert, &[ID, TAG], &rows(0..count, "new")).unwrap();
        numbers.commit().unwrap().wait().unwrap();
        assert_eq!(db.dump(), negated);
    }
}

#[test]
fn of_two_inserts_or_two_creations_one_wins() {
    let db = Db::new(tiny());
    let [first, mut second] =
        ["first", "second"].map(|tag| db.writing(WriteMode::Insert, &ALL, &rows([1], tag)).unwrap());
    second.check_writes().unwrap();
    let mut careful = db.writing(WriteMode::Insert, &ALL, &rows([1], "careful")).unwrap();
    db.get(&mut careful, 1);
    first.commit().unwrap().wait().unwrap();
    assert_eq!(second.commit().err().unwrap().kind, ErrorKind::Precondition);
    assert_eq!(careful.commit().err().unwrap().kind, ErrorKind::Aborted);

    let mut late = db.store.begin();
    late.create_table(&spec("u", &[])).unwrap();
    create(&db.store, &spec("u/inside", &[])).unwrap();
    assert_eq!(late.commit().err().unwrap().kind, ErrorKind::Aborted);
}

#[test]
fn concurrent_transfers_keep_their_total() {
    const ACCOUNTS: i64 = 120;
    let db = Db::new(Options { background: true, ..tiny() });
    db.import(&(0..ACCOUNTS).map(|id| row(id, "account", 100)).collect::<Vec<_>>(), 60).unwrap();
    let total = |db: &Db| db.dump().iter().filter_map(|row| row.2).sum::<i64>();
    let transfer = |seed| {
        let mut rng = StdRng::seed_from_u64(seed);
        for _ in 0..150 {
            let (from, to) = (rng.random_range(0..4), rng.random_range(4..ACCOUNTS));
            let mut transaction = db.store.begin();
            let mut moved = |id, amount| row(id, "account", db.get(&mut transaction, id).unwrap().2.unwrap() + amount);
            let rows = [moved(from, -3), moved(to, 3)];
            assert!(matches!(write_and_commit(&db, transaction, &rows), Ok(()) | Err(ErrorKind::Aborted)));
        }
    };
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                db.store.compact().unwrap();
                let renamed = rows(shuffled(ACCOUNTS), "renamed");
                db.loading(&[ID, TAG], &renamed, 60).unwrap().commit().unwrap().wait().unwrap();
                assert_eq!(total(&db), ACCOUNTS * 100);
            }
        });
        let outcomes = [1, 2, 3].map(|seed| scope.spawn(move || transfer(seed))).map(|thread| thread.join());
        is_over.store(true, Ordering::Relaxed);
        assert!(outcomes.iter().all(Result::is_ok));
    });
    assert_eq!(total(&db.reopened(tiny())), ACCOUNTS * 100);
}

#[test]
fn writes_during_a_compaction_are_kept() {
    let db = Db::new(Options { background: true, ..tiny() });
    let mut expected = rows(0..3000, "imported");
    db.import(&rows(shuffled(3000), "imported"), 300).unwrap();
    thread::scope(|scope| {
        let compaction = scope.spawn(|| db.store.compact().unwrap());
        for round in (0..).take_while(|&round| round < 3 || (round < 50 && !compaction.is_finished())) {
            let changed: Vec<_> = (0..60).map(|index| row(index * 50 + round, "changed", round)).collect();
            db.import(&changed, 60).unwrap();
            changed.iter().for_each(|row| expected[row.0.unwrap() as usize] = row.clone());
        }
    });
    assert_eq!(db.dump(), expected);
}
