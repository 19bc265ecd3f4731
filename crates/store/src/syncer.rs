//! Commits for a caller that must not block: it asks whether one would wait, and is told when it is durable.

use crate::catalog::TableId;
use crate::commit::Durability;
use crate::store::Shared;
use crate::transaction::Transaction;
use parking_lot::{Condvar, Mutex};
use std::sync::Arc;
use std::time::Duration;
use weir_types::Result;

/// The thread ends when it has had nothing to do for this long.
const IDLE: Duration = Duration::from_secs(1);
/// Small commits hold a table's lock for much less than this.
const BRIEF: Duration = Duration::from_millis(2);

type Waiter = (Durability, Box<dyn FnOnce(Result<()>) + Send>);

/// One thread syncs the log for all who wait.
#[derive(Default)]
pub struct Syncer {
    /// `None` while there is no thread.
    waiters: Mutex<Option<Vec<Waiter>>>,
    arrived: Condvar,
}

impl Durability {
    /// Gives `notify` the outcome of [`Self::wait`], on another thread.
    pub fn when_durable(self, notify: impl FnOnce(Result<()>) + Send + 'static) {
        let shared = self.shared.clone();
        let syncer = &shared.committer.syncer;
        let mut waiters = syncer.waiters.lock();
        let needs_thread = waiters.is_none();
        waiters.get_or_insert_default().push((self, Box::new(notify)));
        drop(waiters);
        if needs_thread {
            let own = shared.clone();
            if std::thread::Builder::new().name("weir-sync".into()).spawn(move || sync_until_idle(&own, IDLE)).is_err()
            {
                sync_until_idle(&shared, Duration::ZERO);
            }
        } else {
            syncer.arrived.notify_one();
        }
    }
}

fn sync_until_idle(shared: &Arc<Shared>, idle: Duration) {
    let syncer = &shared.committer.syncer;
    loop {
        let mut waiters = syncer.waiters.lock();
        syncer.arrived.wait_while_for(&mut waiters, |waiters| waiters.as_ref().is_some_and(Vec::is_empty), idle);
        let Some(mut batch) = waiters.take().filter(|batch| !batch.is_empty()) else { return };
        *waiters = Some(Vec::with_capacity(batch.len()));
        drop(waiters);
        // Those that the last sync covered come first. The next sync covers all the rest.
        batch.sort_by_key(|(durability, _)| durability.commit);
        batch.into_iter().for_each(|(durability, notify)| notify(durability.wait()));
    }
}

impl Transaction {
    /// Whether a few rows, in the tables that it has written and in `others`, would now commit without waiting for
    /// a flush, a file or a large commit.
    pub fn would_commit_at_once(&self, others: &[TableId]) -> bool {
        let latest = self.shared.latest();
        let mut tables = self.drafts.keys().chain(others).filter_map(|id| latest.tables.get(id));
        self.topics.changes.is_empty()
            && latest.memtable_bytes <= self.shared.options.memtable_bytes
            && tables.all(|state| !state.live.rows.is_locked() || state.live.rows.try_lock_for(BRIEF).is_some())
    }
}
