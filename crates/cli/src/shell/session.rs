//! What a shell remembers between entries, and how it runs one.
//!
//! A statement that was meant for a transaction never runs outside it: once the transaction has failed or been lost,
//! every statement is refused until the user ends it.

use super::terminal::{self, CtrlC, Results};
use crate::database::Database;
use crate::failure::{Failure, unexpected};
use crate::pretty::printable_lines;
use crate::streams::{note, print};
use crate::{query, report};
use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use weir_formats::OutputFormat;
use weir_server::access_protocol::AccessCommand;
use weir_server::client::{Caller, Wish};
use weir_server::protocol::{Command, Mode, Outcome, Output, Report};
use weir_server::shell_protocol::{ShellCommand, ShellOutcome, ShellScript, TransactionId};
use weir_types::{Error, ErrorKind, Result, bail, error};
use weir_yql::shell::{Definitions, Step, steps};

const USUAL_ROWS: usize = 40;
const ROLLED_BACK: &str = "The transaction was rolled back. Statements are refused until ROLLBACK.";

pub struct Session {
    pub database: Database,
    pub definitions: Definitions,
    /// With none, results are fitted to the terminal.
    pub format: Option<OutputFormat>,
    pub rows: usize,
    pub shows_time: bool,
    transaction: Transaction,
    pub ctrl_c: CtrlC,
}

#[derive(Default)]
enum Transaction {
    #[default]
    None,
    /// The thread is in the call that keeps it open, and gives the reason if that ends early.
    Open(TransactionId, JoinHandle<Result<ShellOutcome>>),
    Failed,
}

pub fn ask(database: &Database, command: ShellCommand, caller: &mut dyn Caller) -> Result<ShellOutcome> {
    match database.call(&Command::Shell(Box::new(command)), caller)? {
        Outcome::Shell(outcome) => Ok(outcome),
        _ => Err(unexpected()),
    }
}

impl Session {
    /// Fails at once if the server cannot be reached, or refuses the login.
    pub fn open(database: Database) -> Result<Self> {
        database.call(&Command::Access(AccessCommand::WhoAmI), &mut ())?;
        let (definitions, format, transaction) = Default::default();
        let ctrl_c = CtrlC::listen()?;
        Ok(Self { database, definitions, format, rows: USUAL_ROWS, shows_time: true, transaction, ctrl_c })
    }

    pub fn prompt(&self) -> &'static str {
        match self.transaction {
            Transaction::None => "weir> ",
            Transaction::Open(..) => "weir (transaction)> ",
            Transaction::Failed => "weir (failed transaction)> ",
        }
    }

    pub fn close(&mut self) {
        if self.abandon(Transaction::None) {
            note("The open transaction was rolled back.");
        }
    }

    /// Stops at the first failure.
    pub fn enter(&mut self, text: &str, mode: Mode) -> Result<(), Failure> {
        let steps = steps(text, !matches!(self.transaction, Transaction::None));
        if mode != Mode::Run && !matches!(steps[..], [Step::Script(_)]) {
            return Err(Failure::Misuse("give a query to explain".into()));
        }
        let (started, is_timed) = (Instant::now(), self.shows_time && !steps.is_empty());
        for step in steps {
            if self.ctrl_c.was_pressed() {
                return Err(Error::cancelled().context("the rest of the entry did not run").into());
            }
            self.take(step, mode).map_err(|error| self.renew_login_after(error))?;
        }
        if self.ctrl_c.was_pressed() {
            note("\nThe statement ended before it could be cancelled.");
        } else if is_timed {
            note(&format!("Time: {}", time_text(started.elapsed())));
        }
        Ok(())
    }

    /// The failed statement is not sent again, since it may have begun to run.
    pub fn renew_login_after(&mut self, mut error: Error) -> Error {
        if let (ErrorKind::Unauthenticated, Database::Remote(connector, _)) = (error.kind, &mut self.database)
            && connector.forget_token()
        {
            error.message += "\nThe next statement will log in again.";
        }
        error
    }

    fn take(&mut self, step: Step, mode: Mode) -> Result<()> {
        if let Some(cause) = self.notice_loss().filter(|_| step != Step::Rollback) {
            let is_commit = step == Step::Commit;
            self.transaction = if is_commit { Transaction::None } else { Transaction::Failed };
            let next = if is_commit { "Nothing was committed." } else { ROLLED_BACK };
            bail!(Aborted, "the transaction is no longer open: {cause}\n{next}");
        }
        match (step, &self.transaction) {
            (Step::Script(_) | Step::Begin, Transaction::Failed) => {
                bail!(Aborted, "the transaction has failed; end it with ROLLBACK")
            }
            (Step::Script(text), _) => self.run(&text, mode),
            (Step::Begin, Transaction::None) => self.begin(),
            (Step::Begin, _) => bail!(Query, "a transaction is already open; end it with COMMIT or ROLLBACK"),
            (Step::Commit | Step::Rollback, Transaction::None) => bail!(Query, "no transaction is open"),
            (Step::Commit, &Transaction::Open(id, _)) => {
                let committed = ask(&self.database, ShellCommand::Commit(id), &mut self.results(false));
                self.transaction = Transaction::None;
                committed.map(|_| note("Committed."))
            }
            (Step::Commit, _) => {
                self.transaction = Transaction::None;
                bail!(Aborted, "the transaction had failed, so nothing was committed")
            }
            (Step::Rollback, _) => {
                self.abandon(Transaction::None);
                note("Rolled back.");
                Ok(())
            }
        }
    }

    /// Why the server ended the open transaction, if it has.
    fn notice_loss(&mut self) -> Option<Error> {
        match std::mem::replace(&mut self.transaction, Transaction::Failed) {
            Transaction::Open(_, holder) if holder.is_finished() => Some(cause_of_end(holder)),
            other => {
                self.transaction = other;
                None
            }
        }
    }

    fn begin(&mut self) -> Result<()> {
        struct Holder(mpsc::Sender<TransactionId>);
        impl Caller for Holder {
            fn began(&mut self, id: TransactionId) {
                let _ = self.0.send(id);
            }
        }
        let (database, (sender, began)) = (self.database.clone(), mpsc::channel());
        let holder = std::thread::spawn(move || ask(&database, ShellCommand::Begin, &mut Holder(sender)));
        // What was typed ahead is meant for the transaction, even if none could be begun.
        self.transaction = Transaction::Failed;
        let id = loop {
            match began.recv_timeout(Duration::from_millis(20)) {
                Ok(id) => break id,
                Err(mpsc::RecvTimeoutError::Disconnected) => return Err(cause_of_end(holder)),
                Err(_) if self.ctrl_c.wish() == Wish::Leave => bail!(Unavailable, "stopped waiting for the server"),
                Err(_) => {}
            }
        };
        self.transaction = Transaction::Open(id, holder);
        Ok(())
    }

    /// Whether one was open. If the server does not hear of it, it drops the transaction when that has been idle.
    fn abandon(&mut self, next: Transaction) -> bool {
        let Transaction::Open(id, holder) = std::mem::replace(&mut self.transaction, next) else { return false };
        if !holder.is_finished() {
            let _ = ask(&self.database, ShellCommand::Rollback(id), &mut self.results(false));
        }
        true
    }

    fn results(&self, is_fitted: bool) -> Results {
        Results::new(self.ctrl_c.clone(), is_fitted)
    }

    fn run(&mut self, text: &str, mode: Mode) -> Result<()> {
        let screen = terminal::screen(self.rows).filter(|_| self.format.is_none());
        let script = ShellScript {
            text: self.definitions.complete(text)?,
            mode,
            transaction: if let Transaction::Open(id, _) = self.transaction { Some(id) } else { None },
            output: Output { format: self.format.unwrap_or_default(), terminal_width: query::width(), handle: None },
            screen,
        };
        let mut results = self.results(screen.is_some());
        let outcome = ask(&self.database, ShellCommand::Run(script), &mut results);
        if outcome.is_err() && self.ctrl_c.was_pressed() {
            // The terminal has echoed `^C`, perhaps in mid-row.
            note("");
        }
        match outcome {
            Ok(ShellOutcome::Ran(report)) if mode == Mode::Run => {
                self.definitions.remember(text);
                summary(&report, results.has_printed).inspect(|summary| note(summary));
                Ok(())
            }
            Ok(ShellOutcome::Ran(report)) => {
                let _ = print(&(printable_lines(&report::plans(&report)) + "\n"));
                Ok(())
            }
            Ok(ShellOutcome::Refused(error)) => Err(error),
            Ok(_) => Err(unexpected()),
            Err(error) if matches!(self.transaction, Transaction::None) => Err(error),
            Err(error) => {
                self.abandon(Transaction::Failed);
                Err(Error { message: format!("{error}\n{ROLLED_BACK}"), ..error })
            }
        }
    }
}

fn cause_of_end(holder: JoinHandle<Result<ShellOutcome>>) -> Error {
    let cause = holder.join().ok().and_then(Result::err);
    cause.unwrap_or_else(|| error!(Aborted, "the server ended it"))
}

fn summary(report: &Report, has_printed: bool) -> Option<String> {
    let (written, deleted) = report.tables.values().fold((0, 0), |sum, own| (sum.0 + own.written, sum.1 + own.deleted));
    let rows = |count: u64| format!("{count} row{}", if count == 1 { "" } else { "s" });
    match (written, deleted) {
        (0, 0) => (!has_printed).then(|| "OK".into()),
        (_, 0) => Some(format!("{} written", rows(written))),
        (0, _) => Some(format!("{} deleted", rows(deleted))),
        _ => Some(format!("{} written, {deleted} deleted", rows(written))),
    }
}

fn time_text(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds @ ..1.0 => format!("{:.1} ms", seconds * 1000.0),
        seconds => format!("{seconds:.2} s"),
    }
}
