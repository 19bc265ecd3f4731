//! Transactions that outlast a request, and scripts whose parameters come as arrays.
//!
//! A transaction takes its snapshot at its first statement. Any failure ends it, and nothing in it is run again.

use super::compiled::Prepared;
use super::executor::{Executor, Streamed, after_commit, only_reads};
use super::held::{HeldResults, Holding};
use super::relation::Run;
use super::report::Recorder;
use super::{Access, QueryOptions, Report, ResultSink};
use crate::Session;
use crate::topics::TopicWork;
use arrow::array::ArrayRef;
use weir_lower::Bindings;
use weir_store::{Durability, Transaction};
use weir_types::{Result, bail, error};
use weir_yql::Statement;

/// So many statements that ran at once still commit at once.
const FEW_STATEMENTS: usize = 64;

/// Dropping it rolls it back.
pub struct OpenTransaction {
    /// `None` before the first statement, while one runs, and after the commit.
    transaction: Option<Transaction>,
    is_read_only: bool,
    /// How many statements have written, with any that may have written much counting as many, and
    /// its messages and offsets as one.
    pub(super) writes: usize,
    topics: TopicWork,
}

/// The open transaction that a script runs in.
pub struct Within<'a> {
    pub transaction: &'a mut OpenTransaction,
    /// Whether it commits after the script.
    pub commits: bool,
}

/// What must be on the disk before a result is sent.
#[must_use = "nothing may be acknowledged until it is durable"]
pub struct Pending(pub(crate) Durability);

impl Pending {
    /// Blocks no thread, and shares a sync with every commit that is waiting.
    pub async fn durable(self) -> Result<()> {
        if self.0.is_durable() {
            return Ok(());
        }
        let (sender, outcome) = tokio::sync::oneshot::channel();
        self.0.when_durable(|synced| _ = sender.send(synced));
        outcome.await.map_err(|_| error!(Undetermined, "a commit is not known to be durable"))?
    }
}

impl OpenTransaction {
    pub fn new(is_read_only: bool) -> Self {
        Self { transaction: None, is_read_only, writes: 0, topics: TopicWork::default() }
    }

    pub fn has_begun(&self) -> bool {
        self.transaction.is_some()
    }

    /// The messages and offsets that commit with it.
    pub fn topics(&self) -> &TopicWork {
        &self.topics
    }

    pub(super) fn resume(&mut self, session: &Session<'_>) -> Result<&mut Transaction> {
        let transaction = self.take(session)?;
        Ok(self.transaction.insert(transaction))
    }

    fn take(&mut self, session: &Session<'_>) -> Result<Transaction> {
        match self.transaction.take() {
            Some(mut transaction) => session.resume(&mut transaction).map(|()| transaction),
            None => Ok(session.begin()),
        }
    }

    pub(super) fn access(&self, asked: Access) -> Access {
        if self.is_read_only { Access::ReadOnly } else { asked }
    }

    /// It takes no more messages after this.
    pub(super) fn would_commit_at_once(&mut self, session: &Session<'_>) -> Result<bool> {
        let (is_small, topics) = (self.writes < FEW_STATEMENTS, self.topics.clone());
        self.writes += usize::from(topics.apply(self.resume(session)?)?);
        Ok(is_small && self.transaction.as_ref().is_some_and(|own| own.would_commit_at_once(&[])))
    }

    pub(super) fn commit(&mut self, session: &Session<'_>) -> Result<Durability> {
        let mut transaction = self.take(session)?;
        self.writes += usize::from(self.topics.apply(&mut transaction)?);
        session.cancel.check()?;
        transaction.commit()
    }
}

impl Drop for OpenTransaction {
    fn drop(&mut self) {
        self.topics.close();
    }
}

impl Session<'_> {
    /// `values` has an array of one row for each of the script's parameters. With no open transaction the script
    /// commits by itself. After a failure, the open transaction must be dropped.
    pub fn execute_prepared(
        &self,
        script: &Prepared,
        values: Vec<ArrayRef>,
        options: QueryOptions,
        within: Option<Within<'_>>,
        sink: &mut dyn ResultSink,
    ) -> Result<Report> {
        let bindings = Bindings::new(values);
        // Planning changes nothing, so the transaction need not hear of it.
        let report = match within.filter(|within| within.commits || !options.mode.only_plans()) {
            Some(within) => self.execute_within(script, &bindings, options, within, sink)?,
            None => Executor::new(self, script.compiled.clone(), options, Recorder::new(options.mode), sink)?
                .run_once(&bindings)?,
        };
        let compilation = script.compilation.unwrap_or_default();
        Ok(Report {
            compilation,
            total: report.total + compilation,
            was_cached: script.compilation.is_none(),
            ..report
        })
    }

    fn execute_within(
        &self,
        Prepared { compiled, .. }: &Prepared,
        bindings: &Bindings,
        options: QueryOptions,
        Within { transaction: open, commits }: Within<'_>,
        sink: &mut dyn ResultSink,
    ) -> Result<Report> {
        compiled.check_access(open.access(options.access))?;
        let statements = match &compiled.script.statements[..] {
            [rest @ .., Statement::Commit] if commits => rest,
            all => all,
        };
        if statements.iter().any(|statement| statement.ends_transaction() || matches!(statement, Statement::Export(_)))
        {
            bail!(Query, "inside an open transaction, a script can have no BEGIN, COMMIT, ROLLBACK or export");
        } else if options.mode.only_plans() {
            bail!(BadRequest, "a query that is only explained cannot commit a transaction");
        }
        let (recorder, mut held) = (Recorder::new(options.mode), HeldResults::new(&self.engine.temp_dir, false));
        recorder.note_executions(1);
        open.writes += if only_reads(statements) { 0 } else { FEW_STATEMENTS };
        let transaction = open.take(self)?;
        let mut transaction = compiled.with_plans(|plans| {
            let run = Run::new(self, transaction, bindings, &recorder).with_plans(plans);
            match only_reads(statements) && !commits {
                true => run.statements(statements, &mut Streamed { sink, run: &run }),
                false => run.statements(statements, &mut Holding(&mut held, sink)),
            }
            .map(|()| run.into_transaction())
        })?;
        // A clash of keys is this statement's failure, and not the commit's.
        transaction.check_writes()?;
        let read = transaction.durability();
        open.transaction = Some(transaction);
        if commits { open.commit(self)? } else { read }.wait()?;
        let has_changed = commits && open.writes > 0;
        held.release(self, sink).map_err(|error| if has_changed { after_commit(self, error) } else { error })?;
        Ok(recorder.finish())
    }

    pub fn commit(&self, open: &mut OpenTransaction) -> Result<()> {
        open.commit(self)?.wait()
    }

    /// Commits without blocking, if it can. Otherwise [`Self::commit`] must follow.
    pub fn commit_at_once(&self, open: &mut OpenTransaction) -> Result<Option<Pending>> {
        open.would_commit_at_once(self)?.then(|| open.commit(self).map(Pending)).transpose()
    }
}
