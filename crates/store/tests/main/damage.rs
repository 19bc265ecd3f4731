//! Bytes that are flipped, cut off or lost give a named error or the right answer, and a check finds what is left.

use crate::support::*;
use crate::topic_support::*;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use weir_files::{Disk, Loss, SimDisk};
use weir_store::{Findings, Options, TopicScan, Transaction, WriteMode};
use weir_types::{ErrorKind, Result};

const LOG: &str = "/db/log";

type Contents = (BTreeSet<Row>, Vec<String>);

/// One segment of two blocks, each with a key that the memtable hides, and a topic of several blocks.
fn filled() -> Db {
    let db = Db::with_topic(Options { segment_bytes: 1 << 20, ..roomy() }, &[]);
    db.import(&rows((0..9000).map(|id| id * id), "a"), 9000).unwrap();
    db.send(&numbered(0..3000));
    db.store.flush().unwrap();
    db.upsert(&rows([4, 8999 * 8999], "changed"));
    db.send(&numbered(3000..3002));
    db
}

fn contents(db: &Db, transaction: &mut Transaction) -> Result<Contents> {
    let reader = transaction.topic_reader(transaction.topic("q").unwrap().id)?;
    let mut bodies = Vec::new();
    for offsets in reader.runs(0)? {
        for unit in reader.scan(&TopicScan { offsets, ..TopicScan::default() })? {
            bodies.extend(texts(&unit.read(db.store.reader())?));
        }
    }
    Ok((scan(&db.store, transaction, db.table, &[])?.into_iter().collect(), bodies))
}

fn check(db: &Db) -> (Findings, Contents) {
    let (findings, mut rest) = db.store.begin().check_files(|_| ()).unwrap();
    (findings, contents(db, &mut rest).unwrap())
}

/// Copies of the disk, each with one harm done to the file. Ends have the headers, so they get more of it.
fn harmed(disk: &SimDisk, path: &Path, count: usize) -> Vec<SimDisk> {
    let len = disk.read(path).unwrap().len();
    let places = (0..len).step_by(len.div_ceil(count)).chain((1..len.min(500)).step_by(99).map(|back| len - back));
    let copy = |harm: &dyn Fn(&mut Vec<u8>)| {
        let copy = disk.reboot(Loss::Nothing);
        copy.tamper(path, harm).map(|()| copy).unwrap()
    };
    let without = disk.reboot(Loss::Nothing);
    without.remove(path).unwrap();
    let both = |at: usize| [copy(&|file| file[at] ^= 1 << (at % 8)), copy(&|file| file.truncate(at))];
    places.flat_map(both).chain([without]).collect()
}

fn files(disk: &SimDisk) -> Vec<(PathBuf, Vec<u8>)> {
    let paths = itertools::chain!(disk.list(Path::new("/db")).unwrap(), segment_files(disk), topic_files(disk));
    paths.filter_map(|path| disk.read(&path).ok().map(|bytes| (path, bytes))).collect()
}

#[test]
fn a_damaged_file_is_named_and_a_check_keeps_all_that_is_intact() {
    let db = filled();
    let (findings, whole) = check(&db);
    assert_eq!((findings.damage.len(), whole.0.len(), whole.1.len()), (0, 9000, 3002));
    let mut kept_rows = BTreeSet::new();
    for path in [segment_files(&db.disk), topic_files(&db.disk)].concat() {
        for disk in harmed(&db.disk, &path, 12) {
            let (db, name) = (Db::on(disk, roomy()).unwrap(), path.to_str().unwrap());
            let (findings, rest) = check(&db);
            assert!(findings.damage.iter().all(|damage| damage.cause.contains(name)), "{findings:?}");
            match contents(&db, &mut db.store.begin()) {
                Ok(read) => assert!(read == whole && rest == whole),
                Err(error) => {
                    assert!(error.kind == ErrorKind::Damaged && error.message.contains(name), "{error}");
                    assert!(!findings.damage.is_empty() && rest != whole);
                }
            }
            let mut later = whole.1.iter();
            assert!(rest.0.is_subset(&whole.0) && rest.1.iter().all(|body| later.any(|own| own == body)));
            assert!(rest.0.contains(&row(4, "changed", 4)) && rest.1.ends_with(&numbered(3000..3002)));
            kept_rows.insert(rest.0.len());
        }
    }
    assert_eq!(kept_rows, [2, 809, 8193, 9000].into(), "a damaged page costs one block");
}

#[test]
fn a_closed_database_loses_nothing_with_its_log() {
    let db = Db::with_topic(tiny(), &[]);
    db.import(&rows(0..50, "in a segment"), 50).unwrap();
    db.upsert(&rows([50], "in the log"));
    let whole = check(&db).1;
    db.store.close().unwrap();
    let only_spare = db.disk.reboot(Loss::Nothing);
    [LOG, "/db/durable"].into_iter().for_each(|path| only_spare.remove(Path::new(path)).unwrap());
    assert_eq!(check(&Db::on(only_spare, tiny()).unwrap()).1, whole);
    for name in ["log", "log.spare", "durable"] {
        for disk in harmed(&db.disk, &Path::new("/db").join(name), 40) {
            let db = Db::on(disk, tiny()).unwrap();
            assert_eq!(check(&db).1, whole);
            // The spare is gone before it could be out of date.
            db.upsert(&rows([51], "later"));
            let killed = db.disk.reboot(Loss::Unsynced);
            killed.tamper(Path::new(LOG), |log| log[20] ^= 1).unwrap();
            assert_eq!(open(&killed, tiny()).err().unwrap().kind, ErrorKind::Damaged);
        }
    }
}

#[test]
fn a_log_that_is_cut_after_a_kill_is_refused_and_its_earlier_commits_are_salvaged() {
    let db = Db::with_topic(roomy(), &[]);
    db.store.flush().unwrap();
    (0..5).for_each(|id| db.write(WriteMode::Insert, &ALL, &rows([id], "a")).unwrap());
    let mut salvaged = BTreeSet::new();
    for disk in harmed(&db.disk, Path::new(LOG), 60) {
        let before = files(&disk);
        match Db::on(disk.clone(), roomy()) {
            Ok(db) => assert_eq!(db.dump(), rows(0..5, "a")),
            Err(error) => {
                assert!(error.kind == ErrorKind::Damaged && error.message.contains(LOG), "{error}");
                if let Ok(db) = Db::on(disk.clone(), Options { salvage: true, ..roomy() }) {
                    let (findings, (rest, _)) = check(&db);
                    assert_eq!(Vec::from_iter(rest.clone()), rows(0..rest.len() as i64, "a"));
                    assert_eq!(findings.damage.len(), 1);
                    assert!(db.write(WriteMode::Upsert, &ALL, &rows([9], "a")).is_err());
                    salvaged.insert(rest.len());
                }
                assert_eq!(files(&disk), before);
            }
        }
    }
    assert!(salvaged.is_superset(&(0..5).collect()), "{salvaged:?}");
}

#[test]
fn a_check_writes_a_damaged_log_anew() {
    let db = filled();
    db.disk.tamper(Path::new(LOG), |log| log[50] ^= 1).unwrap();
    let (findings, whole) = check(&db);
    assert!(findings.damage[0].cause.starts_with(LOG) && findings.damage[0].loss.starts_with("nothing"));
    let (findings, reopened) = check(&Db::on(db.disk.reboot(Loss::Unsynced), roomy()).unwrap());
    assert!(findings.damage.is_empty() && reopened == whole);
}
