//! Transfers in the catalog, and what lets only their latest version commit.

use crate::support::*;
use crate::topic_support::*;
use std::sync::Arc;
use weir_store::{Transaction, Transfer, TransferFailure, TransferStatus, WriteMode};
use weir_types::topic::{ChangefeedMode, TopicChange, TransferChange};
use weir_types::{ErrorKind, Result};

fn create(db: &Db, path: &str, source: &str, changes: &[TransferChange]) -> Result<Arc<Transfer>> {
    db.change(|transaction| transaction.create_transfer(path, db.reader(source).topic().id, "t", changes))?;
    Ok(db.store.begin().transfer(path).unwrap())
}

fn batch_of_one(db: &Db, transfer: &Transfer, offset: u64) -> Transaction {
    let mut transaction = db.writing(WriteMode::Replace, &ALL, &rows([offset as i64], "moved")).unwrap();
    transaction.commit_offset(transfer.source, &transfer.consumer, 0, offset, offset + 1).unwrap();
    transaction.advance_transfer(transfer, 1).unwrap();
    transaction
}

#[test]
fn a_batch_commits_only_at_the_right_offset_and_version() {
    let db = Db::with_topic(tiny(), &[]);
    db.send(&numbered(0..5));
    let first = create(&db, "x", "q", &[TransferChange::Lambda("old".into())]).unwrap();
    let aborts = |transaction: Transaction| assert_eq!(transaction.commit().err().unwrap().kind, ErrorKind::Aborted);
    let (twin, overtaken) = (batch_of_one(&db, &first, 0), batch_of_one(&db, &first, 1));
    batch_of_one(&db, &first, 0).commit().unwrap().wait().unwrap();
    aborts(twin);
    db.change(|transaction| transaction.alter_transfer(first.id, &[TransferChange::Lambda("new".into())])).unwrap();
    aborts(overtaken);

    let second = db.store.begin().transfer("x").unwrap();
    let failure = TransferFailure { message: "oops".into(), at: Some((0, 2)) };
    let mut last = batch_of_one(&db, &second, 1);
    last.fail_transfer(&second, failure.clone()).unwrap();
    last.commit().unwrap().wait().unwrap();
    db.store.flush().unwrap();
    let db = db.reopened(tiny());
    let status = || db.store.begin().transfer_status(second.id).unwrap();
    assert_eq!(status(), TransferStatus { failure: Some(failure), dead_letters: 2 });
    aborts(batch_of_one(&db, &second, 2));

    db.change(|transaction| transaction.alter_transfer(first.id, &[TransferChange::Paused(false)])).unwrap();
    let third = db.store.begin().transfer("x").unwrap();
    assert_eq!((&*third.lambda, status().failure), ("new", None));
    let late = batch_of_one(&db, &third, 2);
    db.change(|transaction| transaction.drop_transfer(third.id)).unwrap();
    aborts(late);
    assert!(db.dump() == rows(0..2, "moved") && db.reader("q").topic().consumers.is_empty());
}

#[test]
fn what_a_transfer_reads_cannot_be_dropped_or_shared() {
    let db = Db::with_topic(tiny(), &[consumer("c")]);
    db.change(|transaction| transaction.add_changefeed(db.table, &feed(ChangefeedMode::KeysOnly))).unwrap();
    let named = [TransferChange::Consumer("c".into())];
    let transfer = create(&db, "x", "q", &named).unwrap();
    create(&db, "y", "t/feed", &[]).unwrap();
    let refusals = [
        (create(&db, "z", "q", &named).map(drop), "transfer `x` already reads `q` with consumer `c`"),
        (create(&db, "z", "t/feed", &named).map(drop), "has no consumer `c`"),
        (create(&db, "y", "q", &[]).map(drop), "transfer `y` already exists"),
        (db.change(|transaction| transaction.alter_transfer(transfer.id, &named)), "cannot be changed"),
        (db.change(|transaction| transaction.drop_topic(transfer.source)), "transfer `x` reads `q`"),
        (db.alter_topic(&[TopicChange::DropConsumer("c".into())]), "transfer `x` reads with consumer `c`"),
        (db.change(|transaction| transaction.drop_changefeed(db.table, "feed")), "transfer `y` reads `t/feed`"),
        (db.change(|transaction| transaction.drop_table(db.table)), "transfer `y` reads `t/feed`"),
    ];
    for (outcome, expected) in refusals {
        let error = outcome.unwrap_err();
        assert!(error.message.contains(expected), "{error}");
    }
    db.change(|transaction| {
        transaction.transfers().iter().try_for_each(|transfer| transaction.drop_transfer(transfer.id))?;
        transaction.drop_table(db.table)
    })
    .unwrap();
    assert_eq!(db.reader("q").topic().consumer("c").unwrap().transfer, None);
    assert_eq!(db.store.begin().topics().len(), 1);
}

#[test]
fn a_drop_and_a_new_transfer_cannot_pass_each_other() {
    for drop_is_first in [false, true] {
        let db = Db::with_topic(tiny(), &[]);
        let (id, mut both) = (db.reader("q").topic().id, [db.store.begin(), db.store.begin()]);
        both[usize::from(!drop_is_first)].drop_topic(id).unwrap();
        both[usize::from(drop_is_first)].create_transfer("x", id, "t", &[]).unwrap();
        assert_eq!(both.map(|transaction| transaction.commit().is_ok()), [true, false]);
        assert_eq!(db.store.begin().transfers().len(), db.store.begin().topics().len());
    }
}
