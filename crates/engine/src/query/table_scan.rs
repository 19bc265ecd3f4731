//! A stored table as a DataFusion source. The store prunes by the filters; DataFusion applies them.

use super::report::Recorder;
use crate::catalog::{column_id, column_ids, schema_of};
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
use weir_lower::{Test, column_test, to_datafusion};
use weir_store::{ColumnId, Predicate, Reader, Scan, ScanUnit, Table, Transaction, compacted};

pub fn predicate(table: &Table, position: usize, test: Test) -> Predicate {
    use {weir_store::Comparison as Stored, weir_yql::Comparison};
    let column = column_id(table, position);
    match test {
        Test::In(values) => Predicate::In(column, values),
        Test::IsNull => Predicate::IsNull(column),
        Test::IsNotNull => Predicate::IsNotNull(column),
        Test::Compare(comparison, value) => {
            let comparison = match comparison {
                Comparison::Eq => Stored::Eq,
                Comparison::Ne => Stored::NotEq,
                Comparison::Lt => Stored::Lt,
                Comparison::Le => Stored::LtEq,
                Comparison::Gt => Stored::Gt,
                Comparison::Ge => Stored::GtEq,
            };
            Predicate::Compare(column, comparison, value)
        }
    }
}

/// A scan's line in a plan.
pub fn describe(table: &Table, scan: &Scan, index: Option<String>, rows: u64) -> String {
    let names = |ids: &mut dyn Iterator<Item = ColumnId>| {
        ids.filter_map(|id| Some(&table.column(id)?.name)).unique().join(", ")
    };
    let (columns, tested) =
        (names(&mut scan.columns.iter().copied()), names(&mut scan.predicates.iter().map(Predicate::column)));
    let index = index.map(|name| format!(", index={name}")).unwrap_or_default();
    format!("TableScan: {}{index}, columns=[{columns}], pruned_by=[{tested}], rows={rows}", table.path)
}

pub struct StoredTable {
    table: Arc<Table>,
    index: Option<String>,
    schema: SchemaRef,
    transaction: Weak<Mutex<Transaction>>,
    reader: Reader,
    recorder: Recorder,
}

impl StoredTable {
    /// Columns are named with the scan's `number`: some of DataFusion's rules tell columns apart by name alone.
    pub fn new(
        table: Arc<Table>,
        index: Option<String>,
        number: usize,
        transaction: Weak<Mutex<Transaction>>,
        reader: Reader,
        recorder: Recorder,
    ) -> Self {
        let mut columns = schema_of(&table).columns;
        columns.iter_mut().for_each(|column| column.name += &format!("#{number}"));
        Self { schema: weir_types::arrow_schema(&columns), table, index, transaction, reader, recorder }
    }
}

impl fmt::Debug for StoredTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.table.path)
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
        let predicates = (filters.iter().filter_map(column_test))
            .map(|(name, test)| Ok(predicate(&self.table, self.schema.index_of(name)?, test)))
            .collect::<Result<_>>()?;
        let scan = Scan { predicates, index: self.index.clone(), ..Scan::of(column_ids(&self.table, &positions)) };
        let transaction = self.transaction.upgrade().expect("scans are planned while their transaction is open");
        let (units, index) = transaction.lock().scan_naming_index(self.table.id, &scan).map_err(to_datafusion)?;
        let rows = units.iter().map(ScanUnit::rows).sum();
        self.recorder.note_access(&self.table.path, |access| access.read += rows);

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
        Ok(Arc::new(TableScan {
            description: describe(&self.table, &scan, index, rows),
            shares,
            reader: self.reader.clone(),
            properties,
        }))
    }
}

struct TableScan {
    description: String,
    /// For each of DataFusion's partitions, its number of rows and its units.
    shares: Vec<(usize, Vec<ScanUnit>)>,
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
