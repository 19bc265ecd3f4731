//! The register of running queries, imports and other commands, and how one of them is cancelled.
//!
//! An adapter announces a session's work, which stays listed until the session ends. That costs a copy of the text and
//! two short locks; secrets are masked only when the text is read. Work that takes microseconds is only counted.

mod counts;
mod masking;

pub use counts::{DURATION_BOUNDS, QueryCounts};

use crate::{Cancel, Engine, Principal, Session};
use counts::Counters;
use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};
use weir_formats::Progress;
use weir_store::{Accounts, Transaction};
use weir_types::{ErrorKind, Result, error};

const MAX_TEXT_BYTES: usize = 8 << 10;
/// A query that takes so long is logged at the usual level.
const SLOW: Duration = Duration::from_secs(10);
/// How long whoever cancels a query waits to see it end.
const CANCEL_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Interface {
    Cli,
    Ydb,
    WebSocket,
}

impl Interface {
    pub const ALL: [Self; 3] = [Self::Cli, Self::Ydb, Self::WebSocket];

    pub fn name(self) -> &'static str {
        ["cli", "ydb", "websocket"][self as usize]
    }
}

/// What a session is about to do.
pub struct Work {
    interface: Interface,
    kind: &'static str,
    text: String,
    progress: Option<Arc<Progress>>,
}

impl Work {
    pub const QUERY: &str = "query";

    /// `text` is the query, or the path that the work is about.
    pub fn new(interface: Interface, kind: &'static str, text: &str) -> Self {
        let kept = &text[..text.floor_char_boundary(MAX_TEXT_BYTES)];
        let text = [kept, if kept.len() < text.len() { "…" } else { "" }].concat();
        Self { interface, kind, text, progress: None }
    }

    pub fn with_progress(self, progress: Arc<Progress>) -> Self {
        Self { progress: Some(progress), ..self }
    }
}

/// One entry of the register, as it is shown.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RunningQuery {
    pub id: u64,
    /// `None` for the data directory's owner, and for a caller with no login.
    pub user: Option<String>,
    /// `None` on the local socket.
    pub client: Option<IpAddr>,
    pub interface: String,
    pub kind: String,
    pub started: SystemTime,
    pub elapsed: Duration,
    /// So far, for work that counts them.
    pub rows: Option<u64>,
    pub is_cancelled: bool,
    pub text: String,
}

struct Entry {
    id: u64,
    work: Work,
    principal: Principal,
    client: Option<IpAddr>,
    started: Instant,
    cancel: Cancel,
}

#[derive(Default)]
pub(crate) struct Register {
    entries: Mutex<BTreeMap<u64, Arc<Entry>>>,
    some_ended: Condvar,
    last_id: AtomicU64,
    counters: [Counters; Interface::ALL.len()],
}

/// A session's place in the register, if it has announced work, which it gives up when dropped.
pub(crate) struct Listed<'a> {
    engine: &'a Engine,
    entry: OnceLock<Arc<Entry>>,
    /// It stays unset after a panic.
    outcome: OnceLock<Option<ErrorKind>>,
}

impl<'a> Listed<'a> {
    pub fn not_yet(engine: &'a Engine) -> Self {
        Self { engine, entry: OnceLock::new(), outcome: OnceLock::new() }
    }
}

impl Register {
    /// Those that the transaction's principal may see, the oldest first.
    pub fn list(&self, transaction: &Transaction) -> Vec<RunningQuery> {
        let (entries, now): (Vec<_>, _) = (self.entries.lock().values().cloned().collect(), SystemTime::now());
        let describe = |entry: &Arc<Entry>| RunningQuery {
            id: entry.id,
            user: user_name(transaction.accounts(), entry.principal),
            client: entry.client,
            interface: entry.work.interface.name().into(),
            kind: entry.work.kind.into(),
            started: now - entry.started.elapsed(),
            elapsed: entry.started.elapsed(),
            rows: entry.work.progress.as_ref().map(|progress| progress.rows.load(Relaxed)),
            is_cancelled: entry.cancel.check().is_err(),
            text: masking::for_list(&entry.work.text),
        };
        entries.iter().filter(|entry| entry.shows_to(transaction)).map(describe).collect()
    }
}

impl Entry {
    fn shows_to(&self, transaction: &Transaction) -> bool {
        self.principal == transaction.principal() || transaction.is_administrator()
    }
}

fn user_name(accounts: &Accounts, principal: Principal) -> Option<String> {
    let Principal::Role(id) = principal else { return None };
    Some(accounts.role(id)?.name.clone())
}

impl Engine {
    /// For a query that was over too soon to be listed. `failure` is `None` if it succeeded.
    pub fn count_query(&self, interface: Interface, took: Duration, failure: Option<ErrorKind>) {
        self.running.counters[interface as usize].add(took, failure);
    }

    pub fn query_counts(&self, interface: Interface) -> QueryCounts {
        let running = self.running.entries.lock().values().filter(|entry| entry.work.interface == interface).count();
        self.running.counters[interface as usize].read(running)
    }
}

impl Session<'_> {
    /// Lists the session's work for as long as the session lasts. The first announcement stands.
    pub fn announce(&self, work: Work) {
        self.listed.entry.get_or_init(|| {
            let (register, principal, client) = (&self.engine.running, self.caller.principal, self.caller.address);
            let (id, started) = (register.last_id.fetch_add(1, Relaxed) + 1, Instant::now());
            let entry = Arc::new(Entry { id, work, principal, client, started, cancel: self.cancel.clone() });
            register.entries.lock().insert(id, entry.clone());
            entry
        });
    }

    /// Notes how the session's work ended, and gives a cancellation its cause.
    pub fn conclude<T>(&self, outcome: Result<T>) -> Result<T> {
        let outcome = outcome.map_err(|error| self.cancel.explain(error));
        self.listed.outcome.get_or_init(|| outcome.as_ref().err().map(|error| error.kind));
        outcome
    }

    /// The caller's own, or all for an administrator.
    pub fn running_queries(&self) -> Vec<RunningQuery> {
        self.engine.running.list(&self.begin())
    }

    /// Whether it has ended by the time that this returns. One that had begun to commit still does.
    pub fn cancel_query(&self, id: u64) -> Result<bool> {
        let (register, transaction) = (&self.engine.running, self.begin());
        let entry = register.entries.lock().get(&id).cloned().filter(|entry| entry.shows_to(&transaction));
        let whose = if transaction.is_administrator() { "" } else { " of yours" };
        let entry = entry.ok_or_else(|| error!(Precondition, "no query{whose} with the id {id} is running"))?;
        let by = match (user_name(transaction.accounts(), self.caller.principal), self.caller.principal) {
            (Some(name), _) => format!("`{name}`"),
            (None, Principal::Anonymous) => "a caller with no login".into(),
            (None, _) => "the administrator".into(),
        };
        drop(transaction);
        tracing::info!(id, by, "cancelling a query");
        entry.cancel.cancel(error!(Cancelled, "the query was cancelled by {by}"));
        let mut entries = register.entries.lock();
        register.some_ended.wait_while_for(&mut entries, |entries| entries.contains_key(&id), CANCEL_PATIENCE);
        Ok(!entries.contains_key(&id))
    }
}

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        let Some(Entry { id, work, principal, client, started, .. }) = self.entry.get().map(Arc::as_ref) else {
            return;
        };
        let register = &self.engine.running;
        let (took, failure) = (started.elapsed(), *self.outcome.get_or_init(|| Some(ErrorKind::Internal)));
        self.engine.count_query(work.interface, took, failure);
        // An error's message may quote the query or its data, and text that does not parse may be anything.
        macro_rules! log {
            ($level:ident) => {
                tracing::$level!(
                    id,
                    user = user_name(&self.engine.store.accounts(), *principal),
                    client = client.map(tracing::field::display),
                    interface = work.interface.name(),
                    kind = work.kind,
                    status = counts::status(failure),
                    milliseconds = took.as_millis() as u64,
                    text = (failure != Some(ErrorKind::Query)).then(|| masking::for_log(&work.text)),
                    "a query ended"
                )
            };
        }
        match failure {
            Some(ErrorKind::Internal | ErrorKind::Damaged) => log!(error),
            _ if took >= SLOW => log!(info),
            _ => log!(debug),
        }
        register.entries.lock().remove(id);
        register.some_ended.notify_all();
    }
}
