//! The executions of one script, and the transactions of each.
//!
//! The script is compiled again only if the catalog changes. Commits are applied one after another and
//! waited for together, so they share a sync. After a failure, all that came before it is made durable
//! and its results are given; nothing after it takes effect.

use super::compiled::Compiled;
use super::held::{HeldResults, Holding};
use super::read_ahead::for_each_delivery;
use super::relation::{Run, Shortcut};
use super::report::{Recorder, Report};
use super::{Action, Mode, Outline, QueryOptions, ResultSink, Rows};
use crate::Session;
use crate::cancel::Watchdog;
use arrow::array::{ArrayRef, make_array, new_null_array};
use std::sync::Arc;
use std::time::{Duration, Instant};
use weir_formats::{Batching, Input, Origin, ParameterOptions, ParameterReader, ParameterSets};
use weir_lower::Bindings;
use weir_store::{Durability, Transaction};
use weir_types::{Column, Error, ErrorKind, Result, YqlType};
use weir_yql::Statement;

const MAX_ATTEMPTS: usize = 100;
/// How long a commit waits for later ones to share its sync, while there are more to run.
const SYNC_INTERVAL: Duration = Duration::from_millis(50);

pub struct Executor<'a> {
    session: &'a Session<'a>,
    options: QueryOptions,
    compiled: Arc<Compiled>,
    sink: &'a mut dyn ResultSink,
    recorder: Recorder,
    watchdog: Option<Watchdog>,
    /// What has been committed but not yet waited for, with its results.
    unsynced: Vec<Durability>,
    held: HeldResults,
    synced_at: Instant,
}

pub fn only_reads(statements: &[Statement]) -> bool {
    statements.iter().all(|statement| matches!(statement, Statement::Select { .. }) || statement.ends_transaction())
}

/// An export runs as a write does, once its transaction has ended, but it commits nothing.
fn only_exports(statements: &[Statement]) -> bool {
    statements.chunks(1).all(|one| only_reads(one) || is_export(&one[0]))
}

fn is_export(statement: &Statement) -> bool {
    matches!(statement, Statement::Export(_))
}

impl<'a> Executor<'a> {
    pub fn new(
        session: &'a Session<'a>,
        compiled: Arc<Compiled>,
        options: QueryOptions,
        recorder: Recorder,
        sink: &'a mut dyn ResultSink,
    ) -> Result<Self> {
        compiled.check_access(options.access)?;
        let held = HeldResults::new(&session.engine.temp_dir, sink.joins_result_sets());
        Ok(Self {
            session,
            options,
            compiled,
            sink,
            recorder,
            watchdog: options.timeout.map(|_| Watchdog::new(session.cancel.clone())),
            unsynced: Vec::new(),
            held,
            synced_at: Instant::now(),
        })
    }

    pub fn run(mut self, parameters: &ParameterOptions, input: Option<Input>) -> Result<Report> {
        let declared = &self.compiled.script.parameters;
        if self.options.mode.only_plans() {
            let values = example_values(declared, parameters)?;
            self.explain(&Bindings::new(values))?;
            return Ok(self.recorder.finish());
        }
        let mut reader = ParameterReader::new(declared, parameters, input)?;
        let statements = &self.compiled.script.statements;
        let results = statements.iter().filter(|statement| statement.gives_rows()).count();
        let repeats = reader.fixed().iter().any(Option::is_none)
            && parameters.newline_delimited
            && parameters.batching != Batching::Full;
        self.sink.expect(Outline {
            has_changes: !only_reads(statements),
            has_several_results: results > usize::from(!repeats),
        })?;
        let (fixed, origin, cancel) = (reader.fixed().to_vec(), reader.origin(), &self.session.cancel);
        let mut take = |sets: ParameterSets| {
            let executed = self.execute_all(&fixed, &sets, &origin);
            self.release_after(executed)?;
            Ok(!(self.sink.is_closed() && only_reads(&self.compiled.script.statements)))
        };
        if repeats {
            for_each_delivery(reader, cancel, take)?;
        } else {
            while let Some(sets) = reader.next(cancel.flag())?
                && take(sets)?
            {}
        }
        Ok(self.recorder.finish())
    }

    pub fn run_once(mut self, bindings: &Bindings) -> Result<Report> {
        if self.options.mode.only_plans() {
            self.explain(bindings)?;
        } else {
            let executed = self.timed(|executor| executor.execute(bindings, &[], 0));
            self.release_after(executed)?;
        }
        Ok(self.recorder.finish())
    }

    /// A failure to sync matters more than the execution that failed after it.
    fn release_after(&mut self, executed: Result<()>) -> Result<()> {
        match self.release() {
            Err(error) if error.kind != ErrorKind::Cancelled || executed.is_ok() => Err(error),
            _ => executed,
        }
    }

    fn explain(&mut self, bindings: &Bindings) -> Result<()> {
        let run = Run::new(self.session, self.session.begin(), bindings, &self.recorder);
        run.statements(&self.compiled.script.statements, &mut Discard(None))
    }

    fn execute_all(&mut self, fixed: &[Option<ArrayRef>], sets: &ParameterSets, origin: &Origin) -> Result<()> {
        let count = sets.lines.len();
        let shortcuts =
            if count > 1 && self.options.mode == Mode::Run { self.shortcuts(fixed, sets)? } else { Vec::new() };
        if let ([Statement::Select { columns, .. }], [shortcut]) =
            (&self.compiled.script.statements[..], &shortcuts[..])
            && self.sink.joins_result_sets()
            && self.sink.check(columns, &shortcut.rows).is_ok()
        {
            self.recorder.note_executions(count);
            return self.sink.result_set(columns, Rows::of(self.session, vec![shortcut.rows.clone()]));
        }
        self.synced_at = Instant::now();
        for (set, &lines) in sets.lines.iter().enumerate() {
            let mut varying = sets.arrays.iter().map(|array| array.slice(set, 1));
            let values = fixed.iter().filter_map(|fixed| fixed.clone().or_else(|| varying.next()));
            let bindings = Bindings::new(values.collect());
            self.timed(|executor| executor.execute(&bindings, &shortcuts, set))
                .map_err(|error| origin.locate(error, lines))?;
            // Once a timeout has cancelled the session, results that are still held cannot be given.
            let is_at_risk = self.options.timeout.is_some() && self.held.mark() > 0;
            if self.synced_at.elapsed() > SYNC_INTERVAL || self.held.is_full() || is_at_risk {
                self.release()?;
            }
        }
        Ok(())
    }

    /// Evaluates, for all the sets at once, each statement that reads no table or, if nothing writes, reads by key.
    fn shortcuts(&mut self, fixed: &[Option<ArrayRef>], sets: &ParameterSets) -> Result<Vec<Shortcut>> {
        let transaction = self.begin(0)?;
        let (bindings, statements) = (Bindings::new(Vec::new()), &self.compiled.script.statements);
        let run = Run::new(self.session, transaction, &bindings, &self.recorder);
        let relations = statements.iter().filter_map(|statement| match statement {
            Statement::Select { relation, .. } => Some(relation),
            Statement::Write(write) => Some(&write.input),
            _ => None,
        });
        // If some set fails, they run one by one, which finds the first that does.
        let shortcuts = relations.filter_map(|relation| run.shortcut(relation, fixed, sets, statements).ok()?);
        let shortcuts: Vec<_> = shortcuts.collect();
        run.durability().wait()?;
        // The statements of one transaction must all read one snapshot.
        Ok(if only_reads(statements) && shortcuts.len() < statements.len() { Vec::new() } else { shortcuts })
    }

    fn timed(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let Some((watchdog, timeout)) = self.watchdog.clone().zip(self.options.timeout) else { return work(self) };
        watchdog.allow(timeout);
        let outcome = work(self);
        watchdog.allow(Duration::MAX);
        outcome
    }

    /// One execution: each of the script's transactions in turn.
    fn execute(&mut self, bindings: &Bindings, shortcuts: &[Shortcut], set: usize) -> Result<()> {
        self.recorder.note_executions(1);
        let (engine, mut changes_committed) = (self.session.engine, false);
        for number in 0.. {
            let (mut attempts, mut turn) = (1, None);
            let outcome = loop {
                let mark = self.held.mark();
                match self.attempt(number, bindings, shortcuts, set).inspect_err(|_| self.held.forget_since(mark)) {
                    Err(error) if error.kind == ErrorKind::Aborted && attempts < MAX_ATTEMPTS => attempts += 1,
                    outcome => break outcome,
                }
                turn.get_or_insert_with(|| engine.retrying.lock());
            };
            changes_committed |= outcome.map_err(|mut error: Error| {
                if !changes_committed {
                    return error;
                }
                error.message += "\nWhat the script committed before this transaction stays committed.";
                never_retried(self.session, error)
            })?;
            drop(turn);
            // Here an export counts towards the timeout, and comes before the next transaction.
            if self.compiled.transaction(number).unwrap_or_default().iter().any(is_export) {
                self.release()?;
            }
            if self.compiled.transaction(number + 1).is_none() {
                break;
            }
        }
        Ok(())
    }

    /// Whether it committed changes.
    fn attempt(&mut self, number: usize, bindings: &Bindings, shortcuts: &[Shortcut], set: usize) -> Result<bool> {
        let transaction = self.begin(number)?;
        let compiled = self.compiled.clone();
        let statements = compiled.transaction(number).unwrap_or_default();
        let streams = only_reads(statements) && self.options.mode != Mode::Analyze;
        if streams {
            self.release()?;
        }
        compiled.with_plans(|plans| {
            let run = Run::new(self.session, transaction, bindings, &self.recorder).with_shortcuts(shortcuts, set);
            let run = run.with_plans(plans);
            if streams {
                return run.statements(statements, &mut Streamed { sink: self.sink, run: &run }).map(|()| false);
            }
            match self.options.mode {
                Mode::Analyze => run.statements(statements, &mut Discard(Some(&mut self.held)))?,
                _ => run.statements(statements, &mut Holding(&mut self.held, self.sink))?,
            }
            let commits = !matches!(statements.last(), Some(Statement::Rollback));
            self.unsynced.push(if commits { run.commit()? } else { run.durability() });
            Ok(commits && !only_exports(statements))
        })
    }

    /// A transaction, with the script compiled for the catalog that it sees.
    fn begin(&mut self, number: usize) -> Result<Transaction> {
        let transaction = self.session.begin();
        if !self.compiled.is_current(&transaction) || self.compiled.skipped > number {
            self.compiled = Compiled::new(self.session, &transaction, self.compiled.source(), number)?.into();
        }
        Ok(transaction)
    }

    fn release(&mut self) -> Result<()> {
        self.unsynced.drain(..).try_for_each(|commit| commit.wait())?;
        self.synced_at = Instant::now();
        let released = self.held.release(self.session, self.sink);
        released.map_err(|error| match only_exports(&self.compiled.script.statements) {
            true => error,
            false => after_commit(self.session, error),
        })
    }
}

pub fn after_commit(session: &Session<'_>, error: Error) -> Error {
    never_retried(session, error.context("the changes are committed, but their results were cut off"))
}

/// Clients run a request again after some kinds of failure, which would repeat what it has committed.
/// A cancellation counts as its cause, since that is what the client is told.
fn never_retried(session: &Session<'_>, error: Error) -> Error {
    let told = session.cancel.explain(error.clone());
    match told.kind {
        ErrorKind::Aborted | ErrorKind::Overloaded | ErrorKind::Unavailable => {
            Error { kind: ErrorKind::Undetermined, ..told }
        }
        _ => error,
    }
}

/// An array of one row, to plan with.
pub fn zero_value(ty: &YqlType) -> Result<ArrayRef> {
    Ok(make_array(new_null_array(&ty.arrow_type(), 1).to_data().into_builder().nulls(None).build()?))
}

/// Values to plan with: those given, and zeros for the rest.
fn example_values(declared: &[Column], parameters: &ParameterOptions) -> Result<Vec<ArrayRef>> {
    let optional: Vec<_> =
        declared.iter().map(|column| Column::new(&column.name, column.ty.clone().nullable())).collect();
    let reader = ParameterReader::new(&optional, parameters, None)?;
    let value = |(given, column): (&Option<ArrayRef>, &Column)| match given {
        Some(value) if value.is_valid(0) || column.ty.is_nullable() => Ok(value.clone()),
        _ => zero_value(&column.ty),
    };
    reader.fixed().iter().zip(declared).map(value).collect()
}

/// Passes results on as soon as everything that they were read from is durable.
pub struct Streamed<'a> {
    pub sink: &'a mut dyn ResultSink,
    pub run: &'a Run<'a>,
}

impl ResultSink for Streamed<'_> {
    fn result_set(&mut self, columns: &[Column], rows: Rows) -> Result<()> {
        self.run.durability().wait()?;
        self.sink.result_set(columns, rows)
    }
}

/// Has the rows computed, for the sake of their measurements. Actions wait for the commit, as ever.
struct Discard<'a>(Option<&'a mut HeldResults>);

impl ResultSink for Discard<'_> {
    fn action(&mut self, _: &[Column], action: Action) -> Result<()> {
        if let Some(held) = &mut self.0 {
            held.hold_action(&[], action);
        }
        Ok(())
    }

    fn result_set(&mut self, _: &[Column], mut rows: Rows) -> Result<()> {
        rows.try_for_each(|batch| batch.map(drop))
    }
}
