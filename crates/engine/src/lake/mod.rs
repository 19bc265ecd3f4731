//! Parquet files as sources of queries, in YQL and in the WebSocket's SQL.
//!
//! `table` makes a dataset a table of DataFusion's. `fan_out` runs one statement for each of many keys, on the plans
//! that `lanes` keeps; `sql` and `yql` compile for it.

mod delegation;
mod fan_out;
mod keys;
mod lanes;
mod listings;
mod objects;
mod own_tables;
mod sql;
mod table;
mod yql;

pub(crate) use delegation::KeysCall;
pub use fan_out::{KeyReport, SqlEvent};
pub(crate) use listings::{status_columns, status_rows};
pub(crate) use objects::{BucketDirectory, Buckets};
pub use sql::{SqlAnswer, SqlRequest};
pub(crate) use table::{LakeScan, LakeTable, keeps_order};

use crate::{Reach, Session};
use datafusion::execution::SessionState;
use parking_lot::Mutex;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use weir_buckets::Aws;
use weir_lake::{Dataset, Lake, Reading, yql_type};
use weir_types::lake::FileScan;
use weir_types::{Column, Error, ErrorKind, Result, bail};

/// A script that waits longer than this for its parameters looks for its files again.
const HANDOVER_TIME: Duration = Duration::from_secs(1);
const MAX_ATTEMPTS: usize = 3;

/// The engine's share.
pub(crate) struct Lakes {
    lake: Arc<Lake>,
    sql_planner: OnceLock<SessionState>,
}

impl Lakes {
    pub fn new(store: &weir_store::Store) -> Self {
        Self { lake: Lake::new(store.reader().cache().clone()), sql_planner: OnceLock::new() }
    }
}

/// The datasets that the compiler has opened for their columns. The first scan of each takes it over.
#[derive(Default)]
pub(crate) struct Handover(Mutex<Vec<(FileScan, Instant, Dataset)>>);

impl weir_lake::Reach for Reach {
    fn locate(&self, path: &Path) -> Result<PathBuf> {
        self.locate(path)
    }

    fn check_bucket(&self, url: &str) -> Result<()> {
        self.check_bucket(url)
    }

    fn check_catalog(&self) -> Result<()> {
        self.check_any_bucket()
    }

    fn aws(&self) -> Result<Arc<Aws>> {
        let context = self.context();
        Aws::of(&context.environment, context.directory.as_ref().map_or(Path::new("/"), Path::new))
    }
}

impl Session<'_> {
    pub(crate) fn reading(&self) -> Arc<Reading> {
        Reading::new(self.engine.lakes.lake.clone(), self.reach())
    }

    fn wait<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.engine.runtime.block_on(self.cancel.guard(work))?
    }

    /// The columns that YQL sees, and whether some files were left unopened.
    pub(crate) fn file_columns(&self, scan: &FileScan) -> Result<(Vec<Column>, bool)> {
        let dataset = self.open_files(scan)?;
        let described = describe(&dataset);
        self.handover.0.lock().push((scan.clone(), Instant::now(), dataset));
        Ok(described)
    }

    /// The files as they are now, for a plan that was compiled for these columns.
    pub(crate) fn dataset(&self, scan: &FileScan, columns: &[Column]) -> Result<Arc<Dataset>> {
        let kept = {
            let mut kept = self.handover.0.lock();
            kept.retain(|(_, opened_at, _)| opened_at.elapsed() < HANDOVER_TIME);
            kept.iter().position(|(own, ..)| own == scan).map(|at| kept.remove(at).2)
        };
        let dataset = kept.map_or_else(|| self.open_files(scan), Ok)?;
        if describe(&dataset).0 != columns {
            bail!(Precondition, "the columns of {} have changed since the query began; run it again", scan.files);
        }
        Ok(dataset.into())
    }

    fn open_files(&self, scan: &FileScan) -> Result<Dataset> {
        let open = || self.wait(Dataset::open(&self.reading().visit(None), scan, None));
        let is_final = |opened: &Result<_>| !matches!(opened, Err(Error { kind: ErrorKind::Aborted, .. }));
        (1..MAX_ATTEMPTS).map(|_| open()).find(is_final).unwrap_or_else(open).map_err(not_to_retry)
    }
}

fn describe(dataset: &Dataset) -> (Vec<Column>, bool) {
    let columns = dataset.schema.fields().iter().map(|field| Column::new(field.name(), yql_type(field.data_type())));
    (columns.collect(), dataset.files() < dataset.files_found)
}

/// A script that is `Aborted` runs again unseen, which it must not once it has given rows.
pub(crate) fn not_to_retry(error: Error) -> Error {
    Error { kind: if error.kind == ErrorKind::Aborted { ErrorKind::Precondition } else { error.kind }, ..error }
}
