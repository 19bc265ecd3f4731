//! Random writes, transfers and retention, checked against lists, with the power lost at every step.

use crate::durability::fixture;
use crate::model::seeds;
use crate::support::*;
use crate::topic_support::*;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use std::collections::BTreeMap;
use weir_files::{Loss, SimDisk};
use weir_store::{Append, CursorMove, Options, TopicScan, Transaction, WriteMode};
use weir_types::Result;
use weir_types::topic::{ChangefeedMode, Codec, TopicChange};

const KEPT_SECONDS: i64 = 8;
const PRODUCERS: [(&str, u32); 3] = [("a", 0), ("b", 0), ("c", 1)];

#[derive(Debug, Clone, PartialEq)]
struct Message {
    producer: String,
    seq_no: u64,
    second: i64,
    body: String,
}

/// All that a store holds. The transfer `x` has made a row of each message before its offsets.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Contents {
    starts: [u64; 2],
    retained: [Vec<Message>; 2],
    /// The last sequence number and the cursor.
    producers: BTreeMap<String, (u64, Option<Vec<u8>>)>,
    committed: [u64; 2],
    rows: Vec<Row>,
    dead_letters: u64,
}

/// A part of a transaction.
#[derive(Debug)]
pub enum Work {
    /// Sends some of the last messages again.
    Write {
        producer: usize,
        count: u64,
        repeats: u64,
        codec: Codec,
    },
    Transfer {
        partition: usize,
        most: usize,
    },
}

impl Work {
    pub fn random_write(rng: &mut StdRng) -> Self {
        Self::Write {
            producer: rng.random_range(0..3),
            count: *[0, 1, 1, 4, 12, 45].choose(rng).unwrap(),
            repeats: *[0, 0, 2, 30].choose(rng).unwrap(),
            codec: *[Codec::Raw, Codec::Raw, Codec::Zstd].choose(rng).unwrap(),
        }
    }

    pub fn random_transfer(rng: &mut StdRng) -> Self {
        Self::Transfer { partition: rng.random_range(0..2), most: *[2, 50].choose(rng).unwrap() }
    }
}

#[derive(Debug)]
enum Action {
    Commit(Work),
    Expire,
    Maintain,
    Flush,
    Reopen,
}

fn script(seed: u64, length: usize) -> Vec<Action> {
    let rng = &mut StdRng::seed_from_u64(seed);
    let action = |_| match rng.random_range(0..20) {
        0..9 => Action::Commit(Work::random_write(rng)),
        9..14 => Action::Commit(Work::random_transfer(rng)),
        14..16 => Action::Expire,
        16 => Action::Maintain,
        17 | 18 => Action::Flush,
        _ => Action::Reopen,
    };
    (0..length).map(action).collect()
}

/// With the table `t`, the topic `q`, and the transfer `x` from that into `target`, whose changefeed is on.
pub fn prepared_for(target: &str) -> SimDisk {
    let db = Db::with_topic(tiny(), &[TopicChange::Partitions(2), keep_for(KEPT_SECONDS as u64)]);
    db.change(|transaction| {
        let table = transaction.table(target).map_or_else(|| transaction.create_table(&spec(target, &["id"])), Ok)?;
        transaction.add_changefeed(table.id, &feed(ChangefeedMode::NewAndOldImages))?;
        transaction.create_transfer("x", db.reader("q").topic().id, target, &[])
    })
    .unwrap();
    db.disk.reboot(Loss::Unsynced)
}

fn prepared() -> SimDisk {
    prepared_for("t")
}

impl Contents {
    pub fn of(db: &Db) -> Self {
        let (reader, mut transaction) = (db.reader("q"), db.store.begin());
        let transfer = transaction.transfer("x").unwrap();
        let target = transaction.table(&transfer.target).unwrap().id;
        let mut retained = [Vec::new(), Vec::new()];
        for batch in scanned(&db.store, &reader, &TopicScan::default()) {
            let bodies = texts(std::slice::from_ref(&batch)).into_iter().enumerate();
            retained[batch.partition as usize].extend(bodies.map(|(at, body)| Message {
                producer: batch.producer.to_string(),
                seq_no: batch.seq_no(at),
                second: batch.write_time / SECOND,
                body,
            }));
        }
        Self {
            starts: [0, 1].map(|partition| reader.statistics(partition).unwrap().start_offset),
            retained,
            producers: reader.producers().map(|(id, own)| (id.into(), (own.last_seq_no, own.cursor.clone()))).collect(),
            committed: [0, 1].map(|partition| reader.position(&transfer.consumer, partition).unwrap().committed),
            rows: itertools::sorted(scan(&db.store, &mut transaction, target, &[]).unwrap()).collect(),
            dead_letters: transaction.transfer_status(transfer.id).unwrap().dead_letters,
        }
    }

    /// Changes these contents as the work should change the store, even if it fails.
    pub fn work(&mut self, work: &Work, second: i64, db: &Db, transaction: &mut Transaction) -> Result<()> {
        match *work {
            Work::Write { producer, count, repeats, codec } => {
                let (id, partition) = PRODUCERS[producer];
                let (last, cursor) = self.producers.entry(id.into()).or_default();
                let first = (*last + 1).saturating_sub(repeats).max(1);
                let bodies = numbered(first..first + count);
                let new = (first..).zip(&bodies).filter(|(seq_no, _)| seq_no > last);
                let new = new.map(|(seq_no, body)| Message { producer: id.into(), seq_no, second, body: body.clone() });
                self.retained[partition as usize].extend(new);
                *last = (first + count - 1).max(*last);
                let to = second.to_le_bytes().to_vec();
                let append = Append {
                    partition: Some(partition),
                    first_seq_no: (repeats > 0).then_some(first),
                    cursor: Some(CursorMove { from: cursor.replace(to.clone()), to }),
                    ..by(id)
                };
                db.appending(transaction, append, &messages(&bodies), codec).map(drop)
            }
            Work::Transfer { partition, most } => {
                let from = self.committed[partition];
                let to_rows = |bodies: &mut dyn Iterator<Item = &String>| -> Vec<Row> {
                    (from as i64..)
                        .zip(bodies.take(most))
                        .map(|(at, body)| row(2 * at + partition as i64, body, at))
                        .collect()
                };
                let unread = &self.retained[partition][(from - self.starts[partition]) as usize..];
                let expected = to_rows(&mut unread.iter().map(|message| &message.body));
                self.committed[partition] += expected.len() as u64;
                self.dead_letters += 1;
                self.rows.extend(expected);
                self.rows.sort();

                let rows = to_rows(&mut texts(&db.reader("q").read(partition as u32, from, usize::MAX)?).iter());
                let (transfer, to) = (transaction.transfer("x").unwrap(), from + rows.len() as u64);
                let target = transaction.table(&transfer.target).unwrap().id;
                transaction.write(target, WriteMode::Insert, &ALL, &batch(&ALL, &rows))?;
                transaction.commit_offset(transfer.source, &transfer.consumer, partition as u32, from, to)?;
                transaction.advance_transfer(&transfer, 1)
            }
        }
    }

    pub fn expire(&mut self, second: i64, db: &Db) -> Result<()> {
        for (start, retained, committed) in itertools::izip!(&mut self.starts, &mut self.retained, self.committed) {
            let expired = retained.partition_point(|message| message.second <= second - KEPT_SECONDS);
            *start += retained.drain(..expired.min((committed - *start) as usize)).len() as u64;
        }
        db.store.expire(at(second))
    }

    fn run(&mut self, action: &Action, second: i64, db: &mut Db, options: &Options) -> Result<()> {
        match action {
            Action::Commit(work) => db.change(|transaction| self.work(work, second, db, transaction)),
            Action::Expire => self.expire(second, db),
            Action::Maintain => db.store.maintain(),
            Action::Flush => db.store.flush(),
            Action::Reopen => {
                db.store.close().and_then(|()| Db::on(db.disk.clone(), options.clone())).map(|reopened| *db = reopened)
            }
        }
    }
}

/// Runs until the first error, and gives the contents that the store may then have.
fn run_script(disk: &SimDisk, script: &[Action], mut check: impl FnMut(&Db, &Contents)) -> [Contents; 2] {
    let (clock, mut contents) = (Clock::default(), Contents::default());
    let Ok(mut db) = Db::on(disk.clone(), clock.options()) else { return Default::default() };
    for (second, action) in (0..).zip(script) {
        clock.set(second);
        let acknowledged = contents.clone();
        if contents.run(action, second, &mut db, &clock.options()).is_err() {
            return [acknowledged, contents];
        }
        check(&db, &contents);
    }
    [contents.clone(), contents]
}

#[test]
fn random_topic_workloads_match_lists() {
    for seed in seeds(3) {
        let mut count = 0;
        run_script(&prepared(), &script(seed, 70), |db, expected| {
            assert_eq!(Contents::of(db), *expected, "seed {seed}, action {count}");
            count += 1;
            if count == 70 {
                db.check_feed();
            }
        });
        assert_eq!(count, 70, "seed {seed}");
    }
}

#[test]
fn power_loss_at_any_step_keeps_messages_offsets_rows_and_records_together() {
    for seed in seeds(1) {
        let (script, empty) = (script(100 + seed, 30), prepared());
        let disk = empty.reboot(Loss::Unsynced);
        let [last, _] = run_script(&disk, &script, |_, _| ());
        assert!(seed > 0 || (last.starts != [0, 0] && !topic_files(&disk).is_empty()));
        for step in 0..=disk.steps() {
            let disk = empty.reboot(Loss::Unsynced);
            disk.fail_from(step);
            let allowed = run_script(&disk, &script, |_, _| ());
            for loss in Loss::ALL {
                let db = Db::on(disk.reboot(loss), tiny()).unwrap();
                assert!(allowed.contains(&Contents::of(&db)), "seed {seed}, step {step}, {loss:?}");
                if loss == Loss::ALL[step % Loss::ALL.len()] {
                    db.check_feed();
                }
            }
        }
    }
}

#[test]
fn any_one_failed_operation_leaves_whole_commits_and_no_stray_file() {
    let (script, empty) = (script(100, 30), prepared());
    let disk = empty.reboot(Loss::Unsynced);
    run_script(&disk, &script, |_, _| ());
    for step in 0..disk.steps() {
        let disk = empty.reboot(Loss::Unsynced);
        disk.fail_once_at(step);
        let allowed = run_script(&disk, &script, |_, _| ());
        disk.fail_once_at(usize::MAX);
        let db = Db::on(disk.reboot(Loss::Unsynced), tiny()).unwrap();
        assert!(allowed.contains(&Contents::of(&db)), "step {step}");
        db.change(|transaction| {
            transaction.drop_transfer(transaction.transfer("x").unwrap().id)?;
            transaction.drop_topic(transaction.topic("q").unwrap().id).and_then(|()| transaction.drop_table(db.table))
        })
        .unwrap();
        assert!(topic_files(&db.disk).is_empty(), "step {step}");
    }
}

/// The files in `version_1_topics` hold every kind of record of topics and transfers. Never regenerate them.
#[test]
fn version_1_topics_still_open() {
    let db = Db::on(fixture("version_1_topics"), tiny()).unwrap();
    let (reader, transaction) = (db.reader("q"), db.store.begin());
    assert_eq!(db.bodies("q"), numbered(2..94));
    let last = reader.read(0, 93, 1).unwrap().remove(0);
    assert_eq!((last.seq_no(0), last.create_time(0), last.write_time), (900, 7, 20 * 86_400 * SECOND));
    assert_eq!(last.messages.attributes(0), [("name".into(), b"value".to_vec())]);
    assert_eq!(reader.producer("p").unwrap().cursor, Some(b"cursor".to_vec()));
    assert_eq!((reader.producer("idle"), reader.position("c", 0).unwrap().committed), (None, 5));
    assert_eq!(db.bodies("hashed"), ["by hash"]);
    assert_eq!(db.reader("hashed").statistics(323).unwrap().end_offset, 1);
    let [transfer] = &transaction.transfers()[..] else { panic!("one transfer was kept") };
    let status = transaction.transfer_status(transfer.id).unwrap();
    assert_eq!((&*transfer.lambda, status.dead_letters, status.failure.unwrap().at), ("new", 3, Some((0, 5))));
    db.upsert(&rows([2], "after"));
    assert_eq!((db.dump().len(), db.bodies("t/feed").len(), transaction.topics().len()), (2, 2, 3));
}
