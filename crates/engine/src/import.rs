//! Loading files into a table: `formats` reads on every core, and each chunk goes straight to the
//! store's loader on the thread that read it. Nothing is visible before the commit.

use crate::Session;
use crate::catalog::{self, column_ids};
use crate::memory::ImportShare;
use arrow::array::{ArrayRef, AsArray, RecordBatch};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use weir_formats::{Context, Input, Progress, ReadOptions, Rejected, Sink, Summary, Target};
use weir_store::{KeyRange, Loader, Table, Transaction, WriteMode};
use weir_types::access::Rights;
use weir_types::view_table::{DEFAULT_PARTITION, PARTITION_COLUMN};
use weir_types::{Column, ErrorKind, Result, YqlType, arrow_schema, bail, error};
use weir_yql::normalize_path;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ImportOptions {
    pub table: String,
    pub read: ReadOptions,
    /// Derives the table from the input, with this primary key; an empty one keeps every row.
    pub create: Option<Vec<String>>,
    /// Replaces the table's rows or, with `create`, the table.
    pub overwrite: bool,
    /// Of a view table. It is then all that `overwrite` replaces.
    pub partition: Option<String>,
    pub threads: Option<NonZeroUsize>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InferOptions {
    pub table: String,
    pub read: ReadOptions,
    pub primary_key: Vec<String>,
    /// `None` reads every row.
    pub sample_rows: Option<u64>,
}

/// Whoever asked for an import. An error from any method ends it.
pub trait ImportObserver: Sync {
    fn progress(&self) -> &Progress;

    fn rejected(&self, record: &Rejected) -> Result<()>;

    /// The import starts over, and will report its bad records anew.
    fn forget_rejected(&self) -> Result<()>;

    fn about_to_commit(&self) -> Result<()>;
}

#[derive(Default)]
struct Unobserved(Progress);

impl ImportObserver for Unobserved {
    fn progress(&self) -> &Progress {
        &self.0
    }

    fn rejected(&self, _: &Rejected) -> Result<()> {
        Ok(())
    }

    fn forget_rejected(&self) -> Result<()> {
        Ok(())
    }

    fn about_to_commit(&self) -> Result<()> {
        Ok(())
    }
}

impl Session<'_> {
    pub fn import(
        &self,
        options: &ImportOptions,
        inputs: impl Iterator<Item = Result<Input>> + Send,
        observer: &dyn ImportObserver,
    ) -> Result<Summary> {
        if options.read.commit_interval.is_some() && (options.overwrite || options.create.is_some()) {
            bail!(BadRequest, "--commit-interval cannot be combined with --overwrite or --create, which commit once");
        }
        let path = normalize_path("", &options.table)?;
        let import =
            Import { session: self, path, options, observer, load: RwLock::default(), committed_rows: 0.into() };
        let share = self.engine.memory.import_share(options.threads.map_or(self.engine.cores, NonZeroUsize::get));
        let context = self.read_context(&share, observer.progress());
        let read = match &options.create {
            Some(key) => {
                // Whatever would refuse the table is heard before any input is read.
                import.create(&mut self.begin(), &[Column::new("trial", YqlType::Bool)], &[])?;
                weir_formats::read_inferring(inputs, &options.read, key, context, &import)
            }
            None => weir_formats::read(inputs, &options.read, &import.start_on_existing()?, context, &import),
        };
        let committed = read.and_then(|mut summary| {
            // No bytes at all are what a failed producer leaves.
            if options.overwrite && summary.bytes == 0 {
                bail!(
                    BadRequest,
                    "the input is empty, so --overwrite would only delete every row; use DELETE FROM for that"
                );
            }
            if let replaced @ 1.. = import.commit()? {
                summary.notes.push(format!("rows replaced by a later one with the same primary key: {replaced}"));
            }
            Ok(summary)
        });
        committed.map_err(|mut error| {
            if error.message.contains(&format!("no column `{PARTITION_COLUMN}`")) {
                error.message +=
                    "\nAn import fills the one partition that --partition names, so split the input by that column.";
            }
            if let rows @ 1.. = import.committed_rows.load(Relaxed) {
                error.message += &format!("\nThe first {rows} rows were committed before this, and stay in the table.");
            }
            error
        })
    }

    /// Imports one input into a table that exists, with nobody watching.
    pub fn upsert_input(&self, table: &str, read: ReadOptions, input: Input) -> Result<()> {
        catalog::existing_table(&self.begin(), &normalize_path("", table)?)?;
        let options = ImportOptions { table: table.into(), read, ..ImportOptions::default() };
        self.import(&options, std::iter::once(Ok(input)), &Unobserved::default()).map(drop)
    }

    /// Imports rows that are already arrays. `arrays` is given the table's columns, and gives each array with its
    /// position among them.
    pub fn upsert_columns(
        &self,
        table: &str,
        arrays: impl FnOnce(&[Column]) -> Result<Vec<(usize, ArrayRef)>>,
    ) -> Result<()> {
        let (path, options, observer) = (normalize_path("", table)?, &ImportOptions::default(), &Unobserved::default());
        let table = catalog::existing_table(&self.begin(), &path)?;
        let import =
            Import { session: self, path, options, observer, load: RwLock::default(), committed_rows: 0.into() };
        let Target { columns, required, .. } = import.start_on_existing()?;
        let (positions, arrays): (Vec<_>, Vec<_>) = arrays(&columns)?.into_iter().unzip();
        let key = catalog::key_positions(&table);
        if let Some(&at) = required.iter().find(|at| key.contains(at) && !positions.contains(at)) {
            bail!(Scheme, "Missing key columns: `{}`", columns[at].name);
        } else if arrays.is_empty() {
            bail!(BadRequest, "the rows have no columns");
        }
        let batch = RecordBatch::try_new(arrow_schema(positions.iter().map(|&at| &columns[at])), arrays)?;
        import.write(0, &positions, batch)?;
        import.commit().map(drop)
    }

    /// The `CREATE TABLE` statement for the inputs.
    pub fn infer(&self, options: &InferOptions, inputs: impl Iterator<Item = Result<Input>> + Send) -> Result<String> {
        let (share, progress) = (self.engine.memory.import_share(self.engine.cores), Progress::default());
        let context = self.read_context(&share, &progress);
        let target = weir_formats::infer(inputs, &options.read, &options.primary_key, options.sample_rows, context)?;
        Ok(weir_formats::create_table_text(&options.table, &target))
    }

    fn read_context<'a>(&'a self, share: &ImportShare, progress: &'a Progress) -> Context<'a> {
        let ImportShare { threads, chunk_bytes, .. } = *share;
        Context { threads, chunk_bytes, spool_dir: &self.engine.temp_dir, cancel: self.cancel.flag(), progress }
    }
}

/// Starts a load of a table, or of one partition of a view table.
pub fn loader_for(
    transaction: &Transaction,
    table: &Table,
    partition: Option<&str>,
    mode: WriteMode,
) -> Result<Loader> {
    match (transaction.view_table(table.id), partition) {
        (Some(_), partition) => transaction.partition_loader(table.id, partition.unwrap_or(DEFAULT_PARTITION)),
        _ if transaction.is_physical(table.id) => {
            bail!(Scheme, "`{}` is a physical table; load rows into one of its views", table.path)
        }
        (None, Some(_)) => {
            bail!(BadRequest, "--partition is for a view table, and `{}` is an ordinary one", table.path)
        }
        (None, None) => transaction.loader(table.id, mode),
    }
}

struct Import<'a> {
    session: &'a Session<'a>,
    path: String,
    options: &'a ImportOptions,
    observer: &'a dyn ImportObserver,
    load: RwLock<Option<Load>>,
    committed_rows: AtomicU64,
}

/// The rows since the last commit.
struct Load {
    loader: Loader,
    /// The number of columns that the input is read into.
    width: usize,
    rows: AtomicU64,
    /// Only a new table needs a transaction before the commit. One that stays open pins its snapshot.
    creating: Option<Transaction>,
}

impl Import<'_> {
    fn start_on_existing(&self) -> Result<Target> {
        let transaction = self.session.begin();
        let table =
            catalog::existing_table(&transaction, &self.path).map_err(|error| match transaction.topic(&self.path) {
                _ if error.kind != ErrorKind::Scheme => error,
                Some(_) => error!(Scheme, "{error}; write messages with `topic write`"),
                None if error.message.ends_with('?') => error!(Scheme, "{error} If not, add --create"),
                None => error!(Scheme, "{error}; add --create to derive it from the input"),
            })?;
        let loader = loader_for(&transaction, &table, self.options.partition.as_deref(), WriteMode::Upsert)?;
        if self.options.overwrite {
            transaction.require(&table.path, Rights::ERASE_ROW)?;
        }
        let (columns, key) = (catalog::given_columns(&transaction, &table), catalog::key_positions(&table));
        *self.load.write() = Some(Load { loader, width: columns.len(), rows: 0.into(), creating: None });
        let is_required =
            |at: &usize| (key.contains(at) || !columns[*at].ty.is_nullable()) && !table.columns[*at].has_default();
        let required = (0..columns.len()).filter(is_required).collect();
        let defaulted = (0..columns.len()).filter(|&at| table.columns[at].has_default()).collect();
        Ok(Target { columns, required, defaulted })
    }

    fn create(&self, transaction: &mut Transaction, columns: &[Column], key: &[usize]) -> Result<Arc<Table>> {
        let spec = catalog::plain_spec(&self.path, columns, key);
        match transaction.table(&self.path) {
            None => transaction.create_table(&spec),
            Some(table) if self.options.overwrite => transaction.replace_table(&table, &spec),
            Some(_) => bail!(
                Scheme,
                "table `{}` already exists; leave out --create to add rows to it, or add --overwrite to replace it",
                self.path
            ),
        }
    }

    /// Gives the number of rows that others of the load replaced, if the table had none before.
    fn commit(&self) -> Result<u64> {
        let Some(Load { loader, rows, creating, .. }) = self.load.write().take() else {
            bail!(BadRequest, "the input has no columns to make a table of");
        };
        self.observer.about_to_commit()?;
        self.session.cancel.check()?;
        let (table, is_new) = (loader.table().id, creating.is_some());
        let mut transaction = creating.unwrap_or_else(|| self.session.begin());
        if transaction.table(&self.path).is_none_or(|found| found.id != table) {
            bail!(Aborted, "table `{}` was dropped or renamed during the import", self.path);
        }
        match (self.options.overwrite && !is_new, &self.options.partition) {
            (true, Some(partition)) => transaction.clear_partition(table, partition)?,
            (true, None) => transaction.delete_range(table, KeyRange::all())?,
            (false, _) => {}
        }
        let was_empty = is_new || self.options.overwrite || transaction.estimated_rows(table)? == 0;
        let (rows, may_replace) = (rows.into_inner(), was_empty && !loader.table().is_keyless());
        transaction.finish_load(loader)?;
        let durability = transaction.commit()?;
        let kept = may_replace.then(|| self.session.engine.store.begin().estimated_rows(table).ok()).flatten();
        durability.wait()?;
        self.committed_rows.fetch_add(rows, Relaxed);
        Ok(kept.map_or(0, |kept| rows.saturating_sub(kept)))
    }
}

impl Sink for Import<'_> {
    fn start(&self, target: &Target) -> Result<()> {
        if self.load.write().take().is_some() {
            self.observer.forget_rejected()?;
        }
        let mut transaction = self.session.begin();
        let table = self.create(&mut transaction, &target.columns, &target.required)?;
        let loader = transaction.loader(table.id, WriteMode::Upsert)?;
        *self.load.write() =
            Some(Load { loader, width: target.columns.len(), rows: 0.into(), creating: Some(transaction) });
        Ok(())
    }

    fn write(&self, ordinal: u64, columns: &[usize], batch: RecordBatch) -> Result<()> {
        let load = self.load.read();
        let &Load { ref loader, ref rows, width, .. } = load.as_ref().expect("the columns are named before any row");
        rows.fetch_add(batch.num_rows() as u64, Relaxed);
        let table = loader.table();
        let given = columns.partition_point(|&at| at < width);
        let missing = columns.iter().zip(batch.columns()).skip(given);
        let missing = missing.map(|(at, flags)| (table.columns[at - width].id, flags.as_boolean().clone()));
        let values = batch.project(&(0..given).collect::<Vec<_>>())?;
        loader.stage_with_gaps(ordinal, &column_ids(table, &columns[..given]), &values, missing.collect())
    }

    fn reach(&self, ordinal: u64) -> Result<()> {
        self.load.read().as_ref().map_or(Ok(()), |load| load.loader.reach(ordinal))
    }

    fn reject(&self, record: &Rejected) -> Result<()> {
        self.observer.rejected(record)
    }

    fn checkpoint(&self) -> Result<()> {
        let table = self.load.read().as_ref().map(|load| (load.loader.table().clone(), load.width));
        self.commit()?;
        let (table, width) = table.expect("a load was just committed");
        let loader = loader_for(&self.session.begin(), &table, self.options.partition.as_deref(), WriteMode::Upsert)?;
        if loader.table().columns != table.columns {
            bail!(Aborted, "table `{}` was altered during the import", self.path);
        }
        *self.load.write() = Some(Load { loader, width, rows: 0.into(), creating: None });
        Ok(())
    }
}
