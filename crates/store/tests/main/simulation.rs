//! Seeded schedules that mix every kind of work with every kind of failure, checked against the other tests' models.
//!
//! A schedule keeps the states that the database has shown since its last acknowledgement. After a crash it must be
//! in one of them, and at any other time in the last.

use crate::model::{self, Write, seeds};
use crate::support::*;
use crate::topic_model::{self, Work, prepared_for};
use crate::topic_support::{Clock, topic_files};
use crate::view_model::{self, random_change};
use rand::prelude::*;
use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;
use weir_files::{Loss, SimDisk, SyncSite};
use weir_store::Durability;
use weir_types::{ErrorKind, Result};

const ROUNDS: i64 = 16;
const IDS: i64 = 160;
/// Few schedules need recovery's own syncs. Trying these first only saves time.
const RARE_SEEDS: [u64; 2] = [227, 1071];

#[derive(Debug, Clone, Default, PartialEq)]
struct World {
    table: model::Model,
    topic: topic_model::Contents,
    views: view_model::Model,
}

impl World {
    fn of(db: &Db) -> Self {
        let views = view_model::Model::of(&db.store, &mut db.store.begin());
        Self { table: model::Model::of(db), topic: topic_model::Contents::of(db), views }
    }
}

struct Schedule {
    rng: StdRng,
    clock: Clock,
    db: Db,
    /// The first is durable, and the last is visible.
    shown: Vec<World>,
    has_fault: bool,
}

impl Schedule {
    /// Gives the disk as it is at the end.
    fn run(seed: u64, empty: &SimDisk) -> SimDisk {
        let (rng, clock) = (StdRng::seed_from_u64(seed), Clock::default());
        let db = Db::on(empty.reboot(Loss::Unsynced), clock.options()).unwrap();
        let mut own = Self { rng, clock, db, shown: vec![World::default()], has_fault: false };
        for second in 0..ROUNDS {
            own.clock.set(second);
            let is_doomed = own.rng.random_ratio(1, 6);
            if is_doomed {
                own.db.disk.fail_from(own.db.disk.steps() + own.rng.random_range(0..12));
                own.has_fault = true;
            } else if own.rng.random_ratio(1, 4) {
                disturb(&own.db.disk, &mut own.rng);
                own.has_fault = true;
            }
            let (has_fault, outcome) = (own.has_fault, own.act(second));
            assert!(outcome.is_ok() || has_fault, "with a healthy disk: {outcome:?}");
            // Reading everything takes most of the time, so it is done where something may have gone wrong.
            if is_doomed || own.rng.random_ratio(1, if outcome.is_err() { 3 } else { 12 }) {
                own.crash();
            } else if outcome.is_err() {
                own.heal();
                assert_eq!(World::of(&own.db), *own.visible());
            }
        }
        own.crash();
        own.db.check_feed();
        own.db.disk.clone()
    }

    fn visible(&self) -> &World {
        self.shown.last().unwrap()
    }

    fn heal(&mut self) {
        let disk = &self.db.disk;
        disk.fail_from(usize::MAX);
        disk.fail_once_at(usize::MAX);
        disk.fail_syncs(0);
        disk.set_capacity(None);
        self.has_fault = false;
    }

    fn acknowledge(&mut self) {
        self.shown.drain(..self.shown.len() - 1);
    }

    fn act(&mut self, second: i64) -> Result<()> {
        match self.rng.random_range(0..20) {
            0 => self.db.store.flush().map(|()| self.acknowledge()),
            1 => self.db.store.maintain(),
            2 => self.db.store.compact().map(|()| self.acknowledge()),
            3 => self.erase(),
            4 => self.expire(second),
            5 => {
                let closed = self.db.store.close().map(|()| self.acknowledge());
                self.recover(self.db.disk.reboot(Loss::Nothing));
                closed
            }
            // Nobody waits for these, so later commits build on what may be lost.
            6..9 => self.commit(second).map(drop),
            _ => match self.commit(second)? {
                Some(commit) if self.rng.random() => commit.wait().map(|()| self.acknowledge()),
                Some(commit) => {
                    let (sender, told) = std::sync::mpsc::channel();
                    commit.when_durable(move |outcome| sender.send(outcome).unwrap());
                    told.recv().unwrap().map(|()| self.acknowledge())
                }
                None => Ok(()),
            },
        }
    }

    /// One transaction, with any mix of rows, DDL, views, messages and a transfer. `None` if it changed nothing.
    fn commit(&mut self, second: i64) -> Result<Option<Durability>> {
        let (mut next, mut is_allowed) = (self.visible().clone(), true);
        let (Self { rng, db, .. }, mut outcome) = (&mut *self, Ok(()));
        let mut transaction = db.store.begin();
        // A transfer reads only durable messages, and none of its own transaction's.
        if rng.random_ratio(1, 4) {
            transaction.durability().wait()?;
            outcome = next.topic.work(&Work::random_transfer(rng), second, db, &mut transaction);
        }
        if rng.random_ratio(2, 5) {
            outcome = outcome.and_then(|()| next.topic.work(&Work::random_write(rng), second, db, &mut transaction));
        }
        for _ in 0..rng.random_range(0..3) {
            let write = Write::random(rng, false, IDS);
            is_allowed &= next.table.apply(&write);
            outcome = outcome.and_then(|()| write.run(db, &mut transaction));
        }
        if rng.random_ratio(1, 4) {
            let (path, change) = random_change(rng);
            next.views.apply(path, &change);
            outcome = outcome.and_then(|()| change.run(&db.store, &mut transaction, path));
        }
        let is_empty = next == *self.visible();
        match outcome.and_then(|()| transaction.commit()) {
            Err(error) if error.kind == ErrorKind::Precondition && !is_allowed => Ok(None),
            Err(error) => Err(error),
            Ok(commit) => {
                assert!(is_allowed, "a key was inserted twice");
                self.shown.push(next);
                // One that only reads waits only for what it has read.
                Ok((!is_empty).then_some(commit))
            }
        }
    }

    /// Nobody is told of it, so it need not be durable.
    fn expire(&mut self, second: i64) -> Result<()> {
        let mut next = self.visible().clone();
        let outcome = next.topic.expire(second, &self.db);
        outcome.is_err().then(|| self.heal());
        if outcome.is_ok() || topic_model::Contents::of(&self.db) == next.topic {
            self.shown.push(next);
        }
        outcome
    }

    fn erase(&mut self) -> Result<()> {
        self.db.store.erase(Duration::ZERO, || Ok(()))?;
        self.acknowledge();
        let (kept, back) = (segment_files(&self.db.disk), segment_files(&self.db.disk.reboot(Loss::Unsynced)));
        assert!(back.iter().all(|file| kept.contains(file)), "an erased file is back");
        Ok(())
    }

    fn crash(&mut self) {
        let loss = *Loss::ALL.choose(&mut self.rng).unwrap();
        self.recover(self.db.disk.reboot(loss));
    }

    /// Recovery may itself be cut off or fail, any number of times.
    fn recover(&mut self, mut disk: SimDisk) {
        while self.rng.random_ratio(1, 3) {
            if self.rng.random() {
                disk.fail_from(self.rng.random_range(0..10));
            } else {
                disturb(&disk, &mut self.rng);
            }
            let store = open(&disk, self.clock.options());
            disk = disk.reboot(*Loss::ALL.choose(&mut self.rng).unwrap());
            drop(store);
        }
        (self.db, self.has_fault) = (Db::on(disk, self.clock.options()).unwrap(), false);
        let recovered = World::of(&self.db);
        assert!(self.shown.contains(&recovered), "it recovered to a state that it never had");
        // What a recovered store shows, it may not take back.
        self.shown = vec![recovered];
    }
}

/// Sets a fault that the store has to outlive.
fn disturb(disk: &SimDisk, rng: &mut StdRng) {
    match rng.random_range(0..3) {
        0 => disk.fail_once_at(disk.steps() + rng.random_range(0..12)),
        1 => disk.fail_syncs(rng.random_range(1..4)),
        _ => disk.set_capacity(Some(disk.used_bytes() + rng.random_range(0..3000))),
    }
}

#[test]
fn mixed_work_under_every_failure_matches_the_models() {
    let (empty, threads) = (prepared_for("sink"), std::thread::available_parallelism().unwrap().get());
    let run = |seed| {
        let outcome = catch_unwind(AssertUnwindSafe(|| Schedule::run(seed, &empty)));
        outcome.unwrap_or_else(|_| panic!("seed {seed}"))
    };
    std::thread::scope(|scope| {
        for first in 0..threads {
            scope.spawn(move || seeds(60).skip(first).step_by(threads).for_each(|seed| drop(run(seed))));
        }
    });
}

#[test]
fn leaving_out_any_one_sync_is_noticed() {
    let empty = prepared_for("sink");
    let disks: Vec<_> = (0..12).map(|seed| Schedule::run(seed, &empty)).collect();
    assert!(disks.iter().any(|disk| !topic_files(disk).is_empty() && !segment_files(disk).is_empty()));
    let sites: BTreeSet<SyncSite> = disks.iter().flat_map(SimDisk::sync_sites).collect();
    assert_eq!(sites.len(), syncs_in_the_source(), "{sites:?}");
    for site in sites {
        let flawed = empty.reboot(Loss::Unsynced);
        flawed.omit_sync(site);
        let failing = RARE_SEEDS
            .into_iter()
            .chain(0..5000)
            .find(|&seed| catch_unwind(AssertUnwindSafe(|| Schedule::run(seed, &flawed))).is_err());
        assert!(failing.is_some(), "no schedule needs the sync at {site}");
    }
}

fn syncs_in_the_source() -> usize {
    let sources = walkdir::WalkDir::new(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).into_iter().flatten();
    let text: String = sources.filter_map(|entry| std::fs::read_to_string(entry.path()).ok()).collect();
    ["file.sync()", "output.sync()", ".sync_directory("].iter().map(|call| text.matches(call).count()).sum()
}
