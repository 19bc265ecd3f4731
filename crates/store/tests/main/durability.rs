//! What survives a power loss, a damaged file, a full disk and a failed sync.

use crate::model::{Model, Write};
use crate::support::*;
use std::path::Path;
use weir_files::{Disk, Loss, OsDisk, SimDisk};
use weir_store::{ColumnId, Options, WriteMode};
use weir_types::{ErrorKind, Result};

const LOG: &str = "/db/log";

enum Action {
    Commit(Write),
    Flush,
    Compact,
    Reopen,
}

impl Action {
    fn run(&self, db: &mut Db) -> Result<()> {
        match self {
            Self::Commit(write) => {
                let mut transaction = db.store.begin();
                write.run(db, &mut transaction)?;
                transaction.commit()?.wait()
            }
            Self::Flush => db.store.flush(),
            Self::Compact => db.store.compact(),
            Self::Reopen => {
                db.store.close().and_then(|()| Db::on(db.disk.clone(), tiny())).map(|reopened| *db = reopened)
            }
        }
    }
}

fn script() -> Vec<Action> {
    let write = |mode, columns: &[ColumnId], rows| Action::Commit(Write::Rows { mode, columns: columns.into(), rows });
    let import =
        |columns: &[ColumnId], rows| Action::Commit(Write::Import { columns: columns.into(), rows, chunk_rows: 40 });
    vec![
        write(WriteMode::Insert, &ALL, rows(0..3, "first")),
        import(&ALL, rows(shuffled(80), "imported")),
        Action::Commit(Write::ToggleIndex(0)),
        write(WriteMode::Upsert, &[ID, TAG], rows(1..4, "changed")),
        write(WriteMode::Delete, &[ID], rows(10..12, "")),
        Action::Flush,
        Action::Commit(Write::DefaultN(Some(6))),
        Action::Commit(Write::ToggleFeed),
        import(&[ID, TAG], rows(60..100, "partial")),
        write(WriteMode::Replace, &ALL, rows(99..101, "late")),
        Action::Reopen,
        Action::Commit(Write::DeleteRange(20, 30)),
        Action::Commit(Write::RenewN(Some(5))),
        Action::Commit(Write::ToggleIndex(2)),
        Action::Compact,
        Action::Commit(Write::Truncate),
        write(WriteMode::Upsert, &ALL, rows(7..8, "last")),
    ]
}

fn disk_with_table() -> SimDisk {
    Db::new(tiny()).disk.reboot(Loss::Unsynced)
}

/// Runs until the first error, and gives the contents that the table may then have.
fn run_script(disk: &SimDisk) -> [Vec<Row>; 2] {
    let Ok(mut db) = Db::on(disk.clone(), tiny()) else { return [Vec::new(), Vec::new()] };
    let mut model = Model::default();
    for action in script() {
        let acknowledged = model.rows();
        if let Action::Commit(write) = &action {
            model.apply(write);
        }
        if action.run(&mut db).is_err() {
            return [acknowledged, model.rows()];
        }
    }
    [model.rows(), model.rows()]
}

fn script_steps() -> usize {
    let disk = disk_with_table();
    run_script(&disk);
    disk.steps()
}

#[test]
fn power_loss_at_any_step_keeps_every_acknowledged_commit() {
    for step in 0..=script_steps() {
        let disk = disk_with_table();
        disk.fail_from(step);
        let allowed = run_script(&disk);
        for loss in Loss::ALL {
            let db = Db::on(disk.reboot(loss), tiny()).unwrap();
            let recovered = db.dump();
            assert!(allowed.contains(&recovered), "step {step}, {loss:?}");
            if db.store.begin().table("t").unwrap().indexes.is_empty() {
                assert_eq!(segment_files(&db.disk).len(), db.segments(), "step {step}, {loss:?}");
            }
            // What a recovered store has shown or goes on to acknowledge, it may not take back.
            let after_another_loss = || Db::on(db.disk.reboot(Loss::Unsynced), tiny()).unwrap().dump();
            assert_eq!(after_another_loss(), recovered, "step {step}, {loss:?}");
            if loss == Loss::ALL[step % Loss::ALL.len()] {
                db.check_feed();
            }
            if loss == Loss::Nothing {
                db.write(WriteMode::Upsert, &[ID, TAG], &rows([500], "after")).unwrap();
                assert_eq!(after_another_loss(), db.dump(), "step {step}");
            }
        }
    }
}

#[test]
fn power_loss_during_recovery_changes_nothing() {
    let stride = if std::env::var_os("WEIR_SEEDS").is_some() { 1 } else { 3 };
    for step in (0..script_steps()).step_by(stride) {
        let disk = disk_with_table();
        disk.fail_from(step);
        let allowed = run_script(&disk);
        let (first_loss, second_loss) = [(Loss::Nothing, Loss::NewNames), (Loss::TornWrite, Loss::Unsynced)][step % 2];
        for recovery_step in 0.. {
            let recovering = disk.reboot(first_loss);
            recovering.fail_from(recovery_step);
            drop(open(&recovering, tiny()));
            let recovered = Db::on(recovering.reboot(second_loss), tiny()).unwrap().dump();
            assert!(allowed.contains(&recovered), "step {step}, then {recovery_step}");
            if recovering.steps() <= recovery_step {
                break;
            }
        }
    }
}

#[test]
fn power_loss_while_creating_a_database_leaves_one_that_opens() {
    for step in 0..10 {
        let disk = SimDisk::new();
        disk.fail_from(step);
        let created = open(&disk, tiny()).and_then(|store| create(&store, &spec("t", &["id"])));
        for loss in Loss::ALL {
            let store = open(&disk.reboot(loss), tiny()).unwrap();
            assert!(created.is_err() || store.begin().table("t").is_some());
        }
    }
}

#[test]
fn after_any_one_failed_operation_the_store_goes_on() {
    for step in 0..script_steps() {
        let disk = disk_with_table();
        let mut db = Db::on(disk.clone(), tiny()).unwrap();
        disk.fail_once_at(disk.steps() + step);
        for action in script() {
            if !matches!(action, Action::Reopen) && action.run(&mut db).is_err() {
                break;
            }
        }
        disk.fail_once_at(usize::MAX);
        db.write(WriteMode::Upsert, &[ID, TAG], &rows([500], "after")).unwrap();
        assert_eq!(Db::on(disk.reboot(Loss::Unsynced), tiny()).unwrap().dump(), db.dump(), "step {step}");
    }
}

#[test]
fn a_torn_tail_is_dropped_wherever_it_is_cut() {
    let db = Db::new(roomy());
    db.upsert(&rows(0..2, "acknowledged"));
    let log_bytes = || db.disk.read(Path::new(LOG)).unwrap().len();
    let intact = log_bytes();
    drop(db.writing(WriteMode::Upsert, &ALL, &rows(2..4, "in flight")).unwrap().commit());
    for len in intact..log_bytes() {
        let disk = db.disk.reboot(Loss::Nothing);
        disk.tamper(Path::new(LOG), |log| log.truncate(len)).unwrap();
        let db = Db::on(disk, roomy()).unwrap();
        db.upsert(&rows(2..3, "next"));
        assert_eq!(db.reopened(roomy()).dump(), [rows(0..2, "acknowledged"), rows(2..3, "next")].concat());
    }
}

#[test]
fn a_flipped_byte_in_the_log_is_named_or_harmless() {
    let db = Db::new(tiny());
    db.import(&rows(0..50, "in a segment"), 50).unwrap();
    db.store.flush().unwrap();
    (50..53).for_each(|id| db.upsert(&rows([id], "in the log")));
    let (expected, mut harmless) = (db.dump(), 0);
    for offset in 0..db.disk.read(Path::new(LOG)).unwrap().len() {
        let disk = db.disk.reboot(Loss::Nothing);
        disk.tamper(Path::new(LOG), |log| log[offset] ^= 1 << (offset % 8)).unwrap();
        match Db::on(disk.clone(), tiny()) {
            Ok(db) => {
                assert_eq!(db.dump(), expected);
                harmless += 1;
            }
            Err(error) => assert!(error.kind == ErrorKind::Damaged && error.message.starts_with(LOG), "{error}"),
        }
        assert_eq!(segment_files(&disk).len(), 1);
    }
    assert_eq!(harmless, 24, "only the closing mark of the last sync may go unnoticed");
}

#[test]
fn a_damaged_or_missing_segment_is_named_and_its_table_can_be_dropped() {
    let db = Db::new(tiny());
    db.import(&rows(0..50, "a"), 50).unwrap();
    let path = segment_files(&db.disk).remove(0);
    let flip = |disk: &SimDisk| disk.tamper(&path, |file| file[30] ^= 1);
    type Damage<'a> = &'a dyn Fn(&SimDisk) -> std::io::Result<()>;
    let damages: [Damage; 2] = [&flip, &|disk| disk.remove(&path)];
    for damage in damages {
        let disk = db.disk.reboot(Loss::Nothing);
        damage(&disk).unwrap();
        let db = Db::on(disk, tiny()).unwrap();
        let error = db.matching(&[]).unwrap_err();
        assert!(error.kind == ErrorKind::Damaged && error.message.contains(path.to_str().unwrap()), "{error}");
        let mut transaction = db.store.begin();
        transaction.drop_table(db.table).unwrap();
        transaction.commit().unwrap().wait().unwrap();
    }
}

#[test]
fn segments_without_a_log_are_not_mistaken_for_an_empty_database() {
    let db = Db::new(tiny());
    db.import(&rows(0..50, "a"), 50).unwrap();
    let disk = db.disk.reboot(Loss::Nothing);
    disk.remove(Path::new(LOG)).unwrap();
    assert!(open(&disk, tiny()).err().unwrap().message.contains("log: it is missing"));
    disk.remove(Path::new("/db/durable")).unwrap();
    assert!(open(&disk, tiny()).err().unwrap().message.contains("has segments but no log"));
    assert_eq!(segment_files(&disk).len(), 1);
}

#[test]
fn a_newer_format_is_refused() {
    let disk = disk_with_table();
    let upgrade = |log: &mut Vec<u8>| {
        log[8] += 1;
        let crc = crc32fast::hash(&log[..12]);
        log[12..16].copy_from_slice(&crc.to_le_bytes());
    };
    disk.tamper(Path::new(LOG), upgrade).unwrap();
    let error = open(&disk, tiny()).err().unwrap();
    assert!(error.kind == ErrorKind::Unsupported && error.message.contains("version 2"), "{error}");
}

#[test]
fn on_a_full_disk_writes_fail_and_reads_work_until_there_is_room() {
    let db = Db::new(tiny());
    db.import(&rows(0..100, "kept"), 50).unwrap();
    db.upsert(&rows(100..101, "kept"));
    let used = db.disk.used_bytes();
    db.disk.set_capacity(Some(used + 10));
    let small = db.write(WriteMode::Upsert, &ALL, &rows(0..1, "lost"));
    for outcome in [small, db.import(&rows(0..500, "lost"), 100), db.store.compact()] {
        assert_eq!(outcome.unwrap_err().kind, ErrorKind::Overloaded);
    }
    assert_eq!((db.dump(), db.disk.used_bytes()), (rows(0..101, "kept"), used));
    db.store.begin().durability().wait().unwrap();

    let db = db.reopened(tiny());
    assert_eq!(db.dump(), rows(0..101, "kept"));
    db.disk.set_capacity(None);
    db.upsert(&rows(101..102, "kept"));
    assert_eq!(Db::on(db.disk.reboot(Loss::Unsynced), tiny()).unwrap().dump(), rows(0..102, "kept"));
}

#[test]
fn a_table_can_be_dropped_to_free_a_full_disk() {
    let db = Db::new(tiny());
    db.import(&rows(0..100, "a"), 50).unwrap();
    db.disk.set_capacity(Some(db.disk.used_bytes()));
    let mut transaction = db.store.begin();
    transaction.drop_table(db.table).unwrap();
    transaction.commit().unwrap().wait().unwrap();
    assert!(segment_files(&db.disk).is_empty());
}

#[test]
fn a_failed_sync_is_never_trusted_again() {
    for failures in 1..4 {
        let db = Db::new(tiny());
        db.disk.fail_syncs(failures);
        let acknowledged: Vec<_> =
            (0..4).filter(|&id| db.write(WriteMode::Upsert, &ALL, &rows([id], "a")).is_ok()).collect();
        let recovered = Db::on(db.disk.reboot(Loss::Unsynced), tiny()).unwrap().dump();
        assert!(acknowledged.contains(&3) && rows(acknowledged, "a").iter().all(|row| recovered.contains(row)));
    }
    let db = Db::new(Options { background: true, ..tiny() });
    db.disk.fail_syncs(1);
    assert!(db.import(&rows(0..200, "a"), 50).unwrap_err().message.contains("cannot sync"));
    let db = db.reopened(tiny());
    assert_eq!((db.dump(), segment_files(&db.disk)), (vec![], vec![]));
}

#[test]
fn pipelined_commits_share_a_sync_and_readers_can_wait_for_it() {
    let db = Db::new(roomy());
    let syncs = db.disk.syncs();
    let commit = |id| db.writing(WriteMode::Upsert, &ALL, &rows([id], "a")).unwrap().commit().unwrap();
    let commits: Vec<_> = (0..100).map(commit).collect();
    let mut reader = db.store.begin();
    assert_eq!(db.get(&mut reader, 99), Some(row(99, "a", 99)));
    assert!(!reader.durability().is_durable());
    reader.durability().wait().unwrap();
    commits.iter().for_each(|commit| commit.wait().unwrap());
    assert_eq!(db.disk.syncs(), syncs + 1);
    assert_eq!(Db::on(db.disk.reboot(Loss::Unsynced), roomy()).unwrap().dump(), rows(0..100, "a"));
}

#[test]
fn the_log_stays_short() {
    let db = Db::new(tiny());
    (0..1000).for_each(|n| db.upsert(&[row(1, "a", n)]));
    assert!(db.disk.used_bytes() < 10_000);
    assert_eq!(Db::on(db.disk.reboot(Loss::Unsynced), tiny()).unwrap().dump(), [row(1, "a", 999)]);
}

/// A disk with a copy of a database that is kept beside the tests.
pub fn fixture(name: &str) -> SimDisk {
    let (disk, source) = (SimDisk::new(), Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(name));
    let files = ["segments", "topics"].map(|directory| OsDisk.list(&source.join(directory)).unwrap_or_default());
    for path in files.into_iter().flatten().chain([source.join("log")]) {
        let copy = disk.create(&Path::new("/db").join(path.strip_prefix(&source).unwrap())).unwrap();
        copy.write_at(0, &OsDisk.read(&path).unwrap()).unwrap();
    }
    disk
}

/// The files in `version_1` hold every kind of log record of tables, in format version 1. Never regenerate them.
#[test]
fn a_version_1_database_still_opens() {
    let db = Db::on(fixture("version_1"), tiny()).unwrap();
    assert_eq!(
        db.dump(),
        [rows(0..20, "imported"), rows(30..80, "imported"), rows([80], "flushed"), rows([81], "logged")].concat()
    );
    assert_eq!(db.store.begin().view("a/v").unwrap().text, "select 1");
    let keyless = db.store.begin().table("a/keyless").unwrap().id;
    assert_eq!(scan(&db.store, &mut db.store.begin(), keyless, &[]).unwrap(), rows([5; 60], "repeated"));
    let serial = db.store.begin().table("serial").unwrap();
    assert_eq!(serial.ttl.as_ref().map(|ttl| ttl.seconds), Some(60));
    db.change(|transaction| transaction.write(serial.id, WriteMode::Insert, &[TAG], &batch(&[TAG], &rows([0], "new"))))
        .unwrap();
    assert_eq!(scan(&db.store, &mut db.store.begin(), serial.id, &[]).unwrap(), [row(1, "old", 7), row(2, "new", 7)]);
}
