//! A [`Source`] as DataFusion's. The store prunes by the filters; DataFusion applies them.

use super::coded::{CodedBatches, in_pieces, yielding};
use super::fitted::{Widths, widths_of};
use super::report::Recorder;
use super::source::{Scanned, Source, Unit};
use crate::cluster::{Divisible, Division, UnitScan, deal, least_partitions};
use crate::lake::LakeTable;
use crate::operator::{plain_operator, properties, shown_in_plans};
use arrow::datatypes::{DataType, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::{ExecutionPlan, PlanProperties, StatisticsArgs};
use futures::stream;
use itertools::{Either, Itertools};
use parking_lot::Mutex;
use std::cell::Cell;
use std::fmt;
use std::sync::{Arc, Weak};
use weir_files::CodedBatch;
use weir_lower::{Tables, column_tests, may_test_columns, to_datafusion};
use weir_store::{Caching, Reader, Transaction};
use weir_types::Column;
use weir_types::lake::FileScan;

pub struct StoredTable {
    path: String,
    source: Source,
    schema: SchemaRef,
    planning: Planning,
    /// SQL compares floats otherwise than the store does, and has a Uuid as text, so neither prunes.
    is_for_sql: bool,
}

/// What the scans of one plan have in common.
#[derive(Clone)]
pub struct Planning {
    pub transaction: Weak<Mutex<Transaction>>,
    pub reader: Reader,
    pub recorder: Recorder,
    pub caching: Caching,
    /// Gathers the scans of a plan for many runs. Each run gives them its own units.
    pub reusable: Option<Arc<Mutex<Vec<Arc<TableScan>>>>>,
}

/// Gives the table of a `parquet_scan` that has these columns, and this number among the plan's scans.
type Files<'a> = &'a dyn Fn(&FileScan, &[Column], usize) -> weir_types::Result<LakeTable>;

impl Planning {
    pub fn new(session: &crate::Session<'_>, transaction: &Arc<Mutex<Transaction>>, recorder: Recorder) -> Self {
        let reader = session.engine.store.reader().clone();
        Self { transaction: Arc::downgrade(transaction), reader, recorder, caching: Caching::Usual, reusable: None }
    }

    /// Columns are named with the scan's `number`: some of DataFusion's rules tell columns apart by name alone.
    pub fn stored(&self, session: &crate::Session<'_>, path: &str, number: usize) -> weir_types::Result<StoredTable> {
        let transaction = self.transaction.upgrade().expect("tables are found while their transaction is open");
        let source = Source::find(session, &transaction.lock(), path)?.with_caching(self.caching);
        let mut columns = source.columns.clone();
        columns.iter_mut().for_each(|column| column.name += &format!("#{number}"));
        let (schema, planning) = (weir_types::arrow_schema(&columns), self.clone());
        Ok(StoredTable { path: path.into(), schema, source, planning, is_for_sql: false })
    }

    /// Gives `plan` the tables, with files as they are now.
    pub fn with_tables<T>(&self, session: &crate::Session<'_>, plan: impl FnOnce(Tables) -> T) -> T {
        let files = |scan: &FileScan, columns: &[Column], number| {
            let threads = session.engine.memory.query_cores(session.engine.cores);
            Ok(LakeTable::of_script(scan, session.dataset(scan, columns)?, number, threads, self.recorder.clone()))
        };
        self.with_tables_and_files(session, &files, plan)
    }

    pub fn with_tables_and_files<T>(
        &self,
        session: &crate::Session<'_>,
        files: Files,
        plan: impl FnOnce(Tables) -> T,
    ) -> T {
        let scans = Cell::new(0);
        plan(&|path, schema| {
            scans.update(|number| number + 1);
            Ok(match &schema.files {
                Some(scan) => Arc::new(files(scan, &schema.columns, scans.get())?),
                None => Arc::new(self.stored(session, path, scans.get())?),
            })
        })
    }
}

impl StoredTable {
    /// With these names for the columns at these positions.
    pub fn for_sql(self, names: impl Iterator<Item = (usize, String)>) -> Self {
        // The others get a name in upper case, which no column has in SQL.
        let mut columns = self.source.columns.iter().map(|own| Column::new("HIDDEN", own.ty.clone())).collect_vec();
        names.for_each(|(at, name)| columns[at].name = name);
        Self { schema: weir_types::arrow_schema(&columns), is_for_sql: true, ..self }
    }
}

impl fmt::Debug for StoredTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.source.path)
    }
}

#[async_trait]
impl TableProvider for StoredTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        use TableProviderFilterPushDown::{Inexact, Unsupported};
        let differs = |layout: &DataType| layout.is_floating() || matches!(layout, DataType::FixedSizeBinary(_));
        let differs = |name: &str| self.schema.field_with_name(name).is_ok_and(|field| differs(field.data_type()));
        let may_prune = |filter: &Expr| {
            may_test_columns(filter) && !(self.is_for_sql && filter.column_refs().iter().any(|own| differs(&own.name)))
        };
        Ok(filters.iter().map(|filter| if may_prune(filter) { Inexact } else { Unsupported }).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let positions = projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let schema = Arc::new(self.schema.project(&positions)?);
        let request =
            Request { path: self.path.clone(), table: self.schema.clone(), positions, filters: filters.into() };
        let Planning { transaction, reader, recorder, reusable, .. } = &self.planning;
        let (mut shares, mut description) = (vec![Vec::new()], String::new());
        if reusable.is_none() {
            let transaction = transaction.upgrade().expect("scans are planned while their transaction is open");
            let scanned = request.scan(&self.source, &mut transaction.lock()).map_err(to_datafusion)?;
            recorder.note_access(&self.source.path, |access| access.read += scanned.rows);
            description = self.source.describe(&scanned);
            let partitions =
                scanned.units.len().clamp(least_partitions(session.config()), session.config().target_partitions());
            shares = deal(scanned.units, Unit::rows, partitions);
        }
        let properties = properties(schema, shares.len());
        let (shares, is_reusable) = (Mutex::new(shares), reusable.is_some());
        let scan =
            Arc::new(TableScan { request, description, shares, is_reusable, reader: reader.clone(), properties });
        reusable.iter().for_each(|scans| scans.lock().push(scan.clone()));
        Ok(scan)
    }
}

/// What a plan asks of a source.
pub struct Request {
    /// As the plan names it.
    pub path: String,
    table: SchemaRef,
    positions: Vec<usize>,
    filters: Vec<Expr>,
}

impl Request {
    pub fn scan(&self, source: &Source, transaction: &mut Transaction) -> weir_types::Result<Scanned> {
        let tests =
            self.filters.iter().flat_map(column_tests).map(|(name, test)| Ok((self.table.index_of(name)?, test)));
        source.scan(transaction, &self.positions, &tests.collect::<weir_types::Result<Vec<_>>>()?)
    }
}

pub struct TableScan {
    pub request: Request,
    description: String,
    /// What each of DataFusion's partitions reads.
    shares: Mutex<Vec<Vec<Unit>>>,
    is_reusable: bool,
    reader: Reader,
    properties: Arc<PlanProperties>,
}

impl TableScan {
    pub fn is_reusable(&self) -> bool {
        self.is_reusable
    }

    pub fn widths(&self) -> Widths {
        widths_of(self.shares.lock().iter().flatten())
    }

    /// The units for the next run of a plan for many runs.
    pub fn give(&self, units: Vec<Unit>) {
        *self.shares.lock() = vec![units];
    }

    pub fn share(&self, partition: usize) -> Share {
        // A plan that is kept must not keep a snapshot's files with it.
        let units = &mut self.shares.lock()[partition];
        let units = if self.is_reusable { std::mem::take(units) } else { units.clone() };
        Share { units: Box::new(units.into_iter()), reader: self.reader.clone(), is_adaptive: false }
    }
}

shown_in_plans!(TableScan);

impl fmt::Display for TableScan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.description)
    }
}

impl Divisible for TableScan {
    fn shared_bytes(&self, _: &Division) -> u64 {
        self.shares.lock().iter().flatten().map(Unit::bytes).sum()
    }

    fn divide(&self, division: &Division) -> Vec<Arc<dyn ExecutionPlan>> {
        UnitScan::like(self, self.shares.lock().iter().flatten().cloned()).divide(division)
    }
}

impl ExecutionPlan for TableScan {
    plain_operator!("TableScan");

    /// Exact row counts answer `COUNT(*)` without a read, and choose the smaller side of a join.
    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], args: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let all = self.shares.lock();
        let shares = args.partition().map_or(&all[..], |partition| &all[partition..=partition]);
        let rows = shares.iter().flatten().map(Unit::rows).sum::<u64>() as usize;
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(match &self.request.filters[..] {
            _ if self.is_reusable => Precision::Absent,
            [] => Precision::Exact(rows),
            _ => Precision::Inexact(rows),
        })))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        Ok(self.share(partition).plain(self.schema(), &context))
    }
}

/// One partition of a scan.
pub struct Share {
    pub units: Box<dyn Iterator<Item = Unit> + Send>,
    pub reader: Reader,
    /// Whether the next unit depends on the rows so far, so that none is taken before its turn.
    pub is_adaptive: bool,
}

impl Share {
    fn read<T: Send + 'static>(
        self,
        read: fn(Unit, &Reader) -> Box<dyn Iterator<Item = T> + Send>,
    ) -> impl Iterator<Item = T> + Send {
        let Self { units, reader, is_adaptive } = self;
        match is_adaptive {
            true => Either::Left(units.flat_map(move |unit| read(unit, &reader))),
            false => Either::Right(reader.read_ahead(units, Unit::segment, read).flat_map(|read| read())),
        }
    }

    pub fn plain(self, schema: SchemaRef, context: &TaskContext) -> SendableRecordBatchStream {
        in_pieces(blocks(self.read(Unit::read).map_ok(CodedBatch::from)), schema, context)
    }

    pub fn coded(self) -> CodedBatches {
        blocks(self.read(Unit::read_coded))
    }
}

fn blocks(batches: impl Iterator<Item = weir_types::Result<CodedBatch>> + Send + 'static) -> CodedBatches {
    yielding(stream::iter(batches.filter_ok(|batch| batch.rows > 0).map(|batch| batch.map_err(to_datafusion))))
}
