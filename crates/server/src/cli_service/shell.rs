//! The shell's statements, and the transactions that are open between them.

use super::link::Link;
use super::results::{Destination, Printer};
use crate::protocol::Reply;
use crate::shell_protocol::*;
use parking_lot::Mutex;
use std::collections::{BTreeSet, HashMap};
use std::io::Write;
use std::sync::Arc;
use tokio::sync::watch;
use weir_engine::{Caller, EntryKind, Gate, OpenTransaction, Prepared, Principal, QueryOptions, Session, Text, Within};
use weir_engine::{ResultSink, Rows};
use weir_formats::{FittedTable, Screen};
use weir_types::backquoted;
use weir_types::{Column, Result, bail, error};

/// So many tables give their columns for completion.
const COMPLETED_TABLES: usize = 100;

#[derive(Default)]
pub struct Transactions(Mutex<HashMap<TransactionId, Held>>);

struct Held {
    owner: Principal,
    /// `None` while a statement has it.
    open: Option<OpenTransaction>,
    /// Tells the call that began it of each use and, by being dropped, of the end.
    used: watch::Sender<()>,
}

impl Transactions {
    /// Begins a transaction, and returns once it has ended. Meanwhile it counts as a running command.
    pub async fn hold(&self, gate: &Gate, caller: &Caller, link: &Link) -> Result<ShellOutcome> {
        // It cannot be guessed, nor be that of a transaction on an earlier server.
        let (id, (used, mut uses)) = (TransactionId(rand::random()), watch::channel(()));
        self.0.lock().insert(id, Held { owner: caller.principal, open: Some(OpenTransaction::new(false)), used });
        link.send_if_room(Reply::Began(id));
        let patience = gate.limits.idle_transaction;
        let cause = loop {
            tokio::select! {
                changed = uses.changed() => if changed.is_err() { return Ok(ShellOutcome::Ended) },
                () = link.client_left() => break error!(Cancelled, "the client left"),
                () = gate.draining.cancelled() => break error!(Unavailable, "the server was stopped"),
                () = tokio::time::sleep(patience) => if self.0.lock().get(&id).is_some_and(|held| held.open.is_some()) {
                    break error!(Timeout, "it was idle for {} s", patience.as_secs());
                },
            }
        };
        self.0.lock().remove(&id);
        Err(cause)
    }

    /// The transaction ends after `work`, unless that says to keep it.
    fn lend<T>(
        &self,
        session: &Session<'_>,
        id: TransactionId,
        work: impl FnOnce(&mut OpenTransaction) -> Result<(T, bool)>,
    ) -> Result<T> {
        let is_own = |held: &&mut Held| held.owner == session.caller.principal;
        let open = self.0.lock().get_mut(&id).filter(is_own).and_then(|held| held.open.take());
        let Some(mut open) = open else { bail!(Aborted, "the transaction is no longer open") };
        let outcome = work(&mut open);
        let mut all = self.0.lock();
        match all.get_mut(&id).filter(|_| matches!(outcome, Ok((_, true)))) {
            Some(held) => {
                held.open = Some(open);
                held.used.send_replace(());
            }
            None => drop(all.remove(&id)),
        }
        outcome.map(|(value, _)| value)
    }

    pub fn run(&self, session: &Session<'_>, command: ShellCommand, link: &Arc<Link>) -> Result<ShellOutcome> {
        let ended = (ShellOutcome::Ended, false);
        match command {
            ShellCommand::Run(script) => match script.transaction {
                Some(id) => self.lend(session, id, |open| Ok((run_script(session, script, Some(open), link)?, true))),
                None => run_script(session, script, None, link),
            },
            ShellCommand::Commit(id) => self.lend(session, id, |open| session.commit(open).map(|()| ended)),
            ShellCommand::Rollback(id) => self.lend(session, id, |_| Ok(ended)),
            ShellCommand::Names(named) => names(session, &named).map(ShellOutcome::Names),
            ShellCommand::Begin => unreachable!("a transaction is held without a session"),
        }
    }
}

fn run_script(
    session: &Session<'_>,
    ShellScript { text, mode, output, screen, .. }: ShellScript,
    mut open: Option<&mut OpenTransaction>,
    link: &Link,
) -> Result<ShellOutcome> {
    let script = match prepare(session, &text, open.as_deref_mut()) {
        Err(error) if open.as_ref().is_some_and(|open| open.has_begun()) => {
            return session.cancel().check().map(|()| ShellOutcome::Refused(error));
        }
        prepared => prepared?,
    };
    let mut sink: Box<dyn ResultSink> = match screen {
        Some(screen) => Box::new(Fitted(screen, Destination::new(None, link))),
        None => Box::new(Printer::new(output, link)),
    };
    let within = open.map(|transaction| Within { transaction, commits: false });
    let options = QueryOptions { mode, ..QueryOptions::default() };
    session.execute_prepared(&script, Vec::new(), options, within, &mut *sink).map(ShellOutcome::Ran)
}

fn prepare(session: &Session<'_>, text: &str, open: Option<&mut OpenTransaction>) -> Result<Prepared> {
    let script = session.prepare(Text { text, given: &[], dialect: Default::default() }, open)?;
    if let [Column { name, .. }, ..] = script.parameters() {
        bail!(BadRequest, "the shell has no parameters; in place of DECLARE, give a value with `${name} = ...;`");
    }
    Ok(script)
}

/// Columns are those that the caller's own `SELECT *` would show.
fn names(session: &Session<'_>, named: &[String]) -> Result<Names> {
    let entries = session.list("", true)?.into_iter().filter(|entry| !matches!(entry.kind, EntryKind::Directory));
    let (tables, others): (Vec<_>, Vec<_>) = entries.partition(|entry| matches!(entry.kind, EntryKind::Table { .. }));
    let mut paths: Vec<_> = tables.iter().chain(&others).map(|entry| entry.path.clone()).collect();
    paths.extend(session.objects_in(".sys").unwrap_or_default().into_iter().map(|object| object.path));
    let named: BTreeSet<_> = named.iter().filter_map(|name| weir_yql::normalize_path("", name).ok()).collect();
    let mut sources: Vec<_> = paths.iter().filter(|path| named.contains(*path)).collect();
    if sources.is_empty() {
        sources.extend(&paths[..tables.len()]);
    }
    let mut columns = BTreeSet::new();
    for path in sources.into_iter().take(COMPLETED_TABLES) {
        if let Ok(script) = prepare(session, &format!("SELECT * FROM {}", backquoted(path)), None) {
            columns.extend(script.result_columns().flatten().map(|column| column.name.clone()));
        }
    }
    Ok(Names { paths, columns: columns.into_iter().collect() })
}

struct Fitted<'a>(Screen, Destination<'a>);

impl ResultSink for Fitted<'_> {
    fn result_set(&mut self, columns: &[Column], mut rows: Rows) -> Result<()> {
        let mut table = FittedTable::new(columns, self.0);
        rows.try_for_each(|batch| table.add(&batch?))?;
        Ok(self.1.write_all(table.finish().as_bytes())?)
    }
}
