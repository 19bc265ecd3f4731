//! A [`Source`] as DataFusion's. The store prunes by the filters; DataFusion applies them.

use super::report::Recorder;
use super::source::{Source, Unit};
use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::coop::cooperative;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
};
use itertools::Itertools;
use parking_lot::Mutex;
use std::fmt;
use std::sync::{Arc, Weak};
use weir_lower::{column_test, to_datafusion};
use weir_store::{Reader, Transaction, compacted};

pub struct StoredTable {
    source: Source,
    schema: SchemaRef,
    transaction: Weak<Mutex<Transaction>>,
    reader: Reader,
    recorder: Recorder,
}

impl StoredTable {
    /// Columns are named with the scan's `number`: some of DataFusion's rules tell columns apart by name alone.
    pub fn new(
        source: Source,
        number: usize,
        transaction: Weak<Mutex<Transaction>>,
        reader: Reader,
        recorder: Recorder,
    ) -> Self {
        let mut columns = source.columns.clone();
        columns.iter_mut().for_each(|column| column.name += &format!("#{number}"));
        Self { schema: weir_types::arrow_schema(&columns), source, transaction, reader, recorder }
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
        Ok(filters.iter().map(|filter| column_test(filter).map_or(Unsupported, |_| Inexact)).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let positions = projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let tests = filters.iter().filter_map(column_test).map(|(name, test)| Ok((self.schema.index_of(name)?, test)));
        let tests = tests.collect::<Result<Vec<_>>>()?;
        let transaction = self.transaction.upgrade().expect("scans are planned while their transaction is open");
        let scanned = self.source.scan(&mut transaction.lock(), &positions, &tests).map_err(to_datafusion)?;
        self.recorder.note_access(&self.source.path, |access| access.read += scanned.rows);
        let (description, units) = (self.source.describe(&scanned), scanned.units);

        let mut shares = vec![(0, Vec::new()); session.config().target_partitions().min(units.len()).max(1)];
        for unit in units {
            let (rows, share) = shares.iter_mut().min_by_key(|(rows, _)| *rows).expect("there is at least one");
            *rows += unit.rows() as usize;
            share.push(unit);
        }
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::new(self.schema.project(&positions)?)),
            Partitioning::UnknownPartitioning(shares.len()),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        let properties = Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative));
        Ok(Arc::new(TableScan { description, shares, reader: self.reader.clone(), properties }))
    }
}

struct TableScan {
    description: String,
    /// For each of DataFusion's partitions, its number of rows and its units.
    shares: Vec<(usize, Vec<Unit>)>,
    reader: Reader,
    properties: Arc<PlanProperties>,
}

impl fmt::Debug for TableScan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.description)
    }
}

impl DisplayAs for TableScan {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

impl ExecutionPlan for TableScan {
    fn name(&self) -> &str {
        "TableScan"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    /// Exact row counts answer `COUNT(*)` without a read, and choose the smaller side of a join.
    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], args: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let shares = args.partition().map_or(&self.shares[..], |partition| &self.shares[partition..=partition]);
        let rows = shares.iter().map(|(rows, _)| rows).sum();
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(Precision::Exact(rows))))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (reader, schema, batch_rows) = (self.reader.clone(), self.schema(), context.session_config().batch_size());
        let batches = self.shares[partition].1.clone().into_iter().flat_map(move |unit| unit.read(&reader));
        let pieces = batches.map(move |batch| cut(&batch.map_err(to_datafusion)?, &schema, batch_rows)).flatten_ok();
        Ok(Box::pin(cooperative(RecordBatchStreamAdapter::new(self.schema(), futures::stream::iter(pieces)))))
    }
}

/// Gives the batch this schema, and cuts it if memory is short and batches are small. Each piece is then
/// a copy, since DataFusion would charge a slice for all the memory that it shares.
fn cut(batch: &RecordBatch, schema: &SchemaRef, batch_rows: usize) -> Result<Vec<RecordBatch>> {
    let piece = |start| {
        let rows = batch_rows.min(batch.num_rows() - start);
        let part = |array: &ArrayRef| {
            if rows == array.len() { Ok(array.clone()) } else { compacted(&array.slice(start, rows)) }
        };
        let arrays = batch.columns().iter().map(part).try_collect().map_err(to_datafusion)?;
        Ok(RecordBatch::try_new_with_options(
            schema.clone(),
            arrays,
            &RecordBatchOptions::new().with_row_count(Some(rows)),
        )?)
    };
    (0..batch.num_rows()).step_by(batch_rows).map(piece).collect()
}
