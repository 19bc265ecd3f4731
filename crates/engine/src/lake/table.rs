//! A dataset as a table of DataFusion's. The scan prunes by the filters; DataFusion applies them.

use super::not_to_retry;
use crate::cluster::{Divisible, Division, PartScan, deal, least_partitions};
use crate::operator::{plain_operator, properties, shown_in_plans};
use crate::query::coded::{self, CodedBatches};
use crate::query::{Recorder, Widths};
use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result, Statistics, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::{ExecutionPlan, PlanProperties, StatisticsArgs};
use futures::{StreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;
use std::fmt;
use std::sync::Arc;
use weir_lake::{Dataset, Filter, Layout, LentPart, Part, Scan};
use weir_lower::{Test, column_tests, to_datafusion};
use weir_types::lake::{FileScan, Orders};

/// What a source gives one run.
#[derive(Clone)]
pub enum Opened {
    Files(Arc<Dataset>),
    Rows(RecordBatch),
}

impl Opened {
    pub fn schema(&self) -> &SchemaRef {
        match self {
            Self::Files(dataset) => &dataset.schema,
            Self::Rows(rows) => rows.schema_ref(),
        }
    }
}

/// The sources of the run that a plan for many runs is serving. Its scans find this in their task's context.
#[derive(Default)]
pub struct CurrentSources(pub Mutex<Vec<Opened>>);

#[derive(Clone)]
pub struct LakeTable {
    label: Arc<str>,
    layout: Layout,
    /// As the source has it, and as the plan does.
    own_schema: SchemaRef,
    schema: SchemaRef,
    supply: Supply,
    /// See [`Dataset::long_value_bytes`].
    long_value_bytes: Arc<[usize]>,
    /// How many threads a scan that keeps its rows in order may decode on.
    threads: usize,
    recorder: Option<Recorder>,
}

#[derive(Clone)]
enum Supply {
    Now(Opened),
    /// A position in [`CurrentSources`], and about how many rows to expect.
    EachRun(usize, usize),
}

impl LakeTable {
    /// For SQL.
    pub(super) fn new(label: &str, opened: &Opened, threads: usize) -> Self {
        let (own_schema, layout) = (opened.schema().clone(), Layout::Sql);
        let (schema, supply) = (schema_in(&own_schema, layout, str::to_lowercase), Supply::Now(opened.clone()));
        let long_value_bytes =
            if let Opened::Files(own) = opened { own.long_value_bytes().into() } else { Arc::default() };
        Self { label: label.into(), layout, own_schema, schema, supply, long_value_bytes, threads, recorder: None }
    }

    /// The same table for YQL, whose scans number their columns.
    pub(super) fn numbered(&self, number: usize) -> Self {
        let schema = schema_in(&self.own_schema, Layout::Yql, |name| format!("{name}#{number}"));
        Self { layout: Layout::Yql, schema, ..self.clone() }
    }

    /// For one run of a YQL script.
    pub fn of_script(
        scan: &FileScan,
        dataset: Arc<Dataset>,
        number: usize,
        threads: usize,
        recorder: Recorder,
    ) -> Self {
        let table = Self::new(&scan.files.to_string(), &Opened::Files(dataset), threads);
        Self { recorder: Some(recorder), ..table.numbered(number) }
    }

    /// The same table, reading in each run what that run has at a position.
    pub(super) fn for_each_run(self, position: usize) -> Self {
        let rows = match &self.supply {
            Supply::Now(Opened::Files(dataset)) => dataset.rows() as usize,
            Supply::Now(Opened::Rows(rows)) => rows.num_rows(),
            Supply::EachRun(_, rows) => *rows,
        };
        Self { supply: Supply::EachRun(position, rows), ..self }
    }

    fn filter(&self, filters: &[Expr]) -> Filter {
        match self.layout {
            Layout::Sql => weir_sql::filter_of(filters, &self.schema),
            Layout::Yql => Filter::joined(true, filters.iter().map(|filter| yql_filter(filter, &self.schema))),
        }
    }
}

fn schema_in(own: &Schema, layout: Layout, name: impl Fn(&str) -> String) -> SchemaRef {
    let fields = own.fields().iter().map(|field| Field::new(name(field.name()), layout.of(field.data_type()), true));
    Schema::new(fields.collect_vec()).into()
}

fn yql_filter(expr: &Expr, table: &Schema) -> Filter {
    if let Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) = expr {
        return Filter::joined(*op == Operator::And, [left, right].map(|side| yql_filter(side, table)));
    }
    let translate = |(name, test): (&str, Test)| match (table.index_of(name), test) {
        (Ok(column), Test::Compare(comparison, value)) => Filter::Compare(column, comparison.orders(), value),
        (Ok(column), Test::In(values)) => Filter::joined(
            false,
            (0..values.len()).map(|at| Filter::Compare(column, Orders::EQUAL, values.slice(at, 1))),
        ),
        (Ok(column), Test::IsNull) => Filter::IsNull(column),
        (Ok(column), Test::IsNotNull) => Filter::IsNotNull(column),
        _ => Filter::Unknown,
    };
    Filter::joined(true, column_tests(expr).into_iter().map(translate))
}

/// Whether the plan gives rows of files one for one, so that on one partition it gives them in the files' order.
pub fn keeps_order(plan: &LogicalPlan) -> bool {
    use LogicalPlan::*;
    let reorders = |step: &LogicalPlan| {
        Ok(!matches!(step, Projection(_) | Filter(_) | Limit(_) | SubqueryAlias(_) | Unnest(_) | TableScan(_)))
    };
    !plan.exists(reorders).unwrap_or(true)
}

impl fmt::Debug for LakeTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label)
    }
}

#[async_trait]
impl TableProvider for LakeTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let wanted = projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let (schema, filter) = (Arc::new(self.schema.project(&wanted)?), self.filter(filters));
        let tested = filter.columns().into_iter().copied().unique().collect();
        let scan = Arc::new(Scan::new(&self.own_schema, self.layout, wanted.clone(), filter, schema.clone()));
        let most = session.config().target_partitions();
        let (shares, partitions) = match &self.supply {
            Supply::Now(Opened::Files(dataset)) => {
                let mut shares = scan.shares(dataset, most);
                shares.truncate(
                    shares.iter().filter(|parts| !parts.is_empty()).count().max(least_partitions(session.config())),
                );
                let partitions = shares.len();
                (shares, partitions)
            }
            _ => (Vec::new(), most),
        };
        let properties = properties(schema, partitions);
        Ok(Arc::new(LakeScan {
            table: self.clone(),
            scan,
            wanted,
            tested,
            filters: filters.into(),
            shares,
            properties,
        }))
    }
}

#[derive(Clone)]
pub struct LakeScan {
    table: LakeTable,
    scan: Arc<Scan>,
    wanted: Vec<usize>,
    tested: Vec<usize>,
    filters: Vec<Expr>,
    /// One for each partition, if the files are known already.
    shares: Vec<Vec<Part>>,
    properties: Arc<PlanProperties>,
}

shown_in_plans!(LakeScan);

impl fmt::Display for LakeScan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = |columns: &[usize]| columns.iter().map(|&at| self.table.own_schema.field(at).name()).join(", ");
        write!(
            f,
            "ParquetScan: {:?}, columns=[{}], pruned_by=[{}]",
            self.table,
            names(&self.wanted),
            names(&self.tested)
        )?;
        if let Supply::Now(Opened::Files(dataset)) = &self.table.supply {
            let files = self.shares.iter().flatten().map(Part::name).unique().count();
            write!(f, ", files={files} of {}", dataset.files_found)?;
            let usage = *dataset.visit().usage.lock();
            if usage.scanned_rows > 0 {
                let weir_lake::Usage { scanned_rows, requests, read_bytes, cached_blocks, decoded_blocks, .. } = usage;
                write!(f, ", rows={scanned_rows}, requests={requests}, read_bytes={read_bytes}")?;
                write!(f, ", cached_blocks={cached_blocks}, decoded_blocks={decoded_blocks}")?;
            }
        }
        Ok(())
    }
}

impl LakeScan {
    pub fn as_divisible(&self) -> Option<&dyn Divisible> {
        self.dataset().map(|_| self as _)
    }

    pub fn widths(&self) -> Widths {
        let bytes = |&at: &usize| self.table.long_value_bytes.get(at).copied().unwrap_or(0);
        self.wanted.iter().map(bytes).enumerate().filter(|(_, bytes)| *bytes > 0).collect()
    }

    pub fn coded(&self, partition: usize, context: &TaskContext) -> Result<CodedBatches> {
        let (table, partitions) = (&self.table, self.properties.partitioning.partition_count());
        let opened = match table.supply {
            Supply::Now(ref opened) => Some(opened.clone()),
            Supply::EachRun(position, _) => {
                let current = context.session_config().get_extension::<CurrentSources>();
                current.and_then(|current| current.0.lock().get(position).cloned())
            }
        };
        let batches = match opened
            .ok_or_else(|| internal_datafusion_err!("the run that this scan belongs to is over"))?
        {
            Opened::Rows(rows) => {
                stream::iter((partition == 0).then(|| Ok(rows.project(&self.wanted)?.into()))).boxed()
            }
            Opened::Files(dataset) => {
                // YQL's filters hold values that are filled in for each run.
                let scan = match (&table.supply, table.layout) {
                    (Supply::EachRun(..), Layout::Yql) => Arc::new(self.scan.with_filter(table.filter(&self.filters))),
                    _ => self.scan.clone(),
                };
                let known = self.shares.get(partition).cloned();
                let parts = known.unwrap_or_else(|| scan.shares(&dataset, partitions).swap_remove(partition));
                scan.read(&dataset, parts, if partitions == 1 { table.threads } else { 1 })
            }
        };
        let (recorder, label) = (table.recorder.clone(), table.label.clone());
        Ok(coded::yielding(batches.map(move |batch| {
            let batch =
                batch.map_err(|error| to_datafusion(if recorder.is_some() { not_to_retry(error) } else { error }))?;
            recorder.iter().for_each(|own| own.note_access(&label, |access| access.read += batch.rows as u64));
            Ok(batch)
        })))
    }

    fn dataset(&self) -> Option<&Dataset> {
        if let Supply::Now(Opened::Files(dataset)) = &self.table.supply { Some(dataset) } else { None }
    }

    /// Each part, with its node's position if that is a worker's.
    fn owners(
        &self,
        Division { shares, declining }: &Division,
    ) -> impl Iterator<Item = (&Part, Option<(usize, LentPart)>)> {
        let endpoint = self.dataset().and_then(|dataset| dataset.visit().reading.s3_endpoint());
        self.shares.iter().flatten().map(move |part| {
            let lent = part.lend().map(|lent| (shares.of_file(&lent.file.place, endpoint.as_deref()), lent));
            (part, lent.filter(|(owner, _)| *owner > 0 && !declining.contains(owner)))
        })
    }
}

impl Divisible for LakeScan {
    fn shared_bytes(&self, division: &Division) -> u64 {
        /// About how much larger a file's values are in memory.
        const DECODED_RATIO: u64 = 3;
        let bytes = self.shares.iter().flatten().map(Part::bytes).sum::<u64>() * DECODED_RATIO;
        let has_help = self.owners(division).any(|(_, lent)| lent.is_some());
        if has_help { bytes * self.wanted.len() as u64 / self.table.schema.fields().len().max(1) as u64 } else { 0 }
    }

    fn divide(&self, division: &Division) -> Vec<Arc<dyn ExecutionPlan>> {
        let (mut own, mut lent) = (Vec::new(), vec![Vec::new(); division.shares.nodes.len() - 1]);
        for (part, owner) in self.owners(division).sorted_by_key(|(part, _)| part.name()) {
            match owner {
                Some((owner, lent_part)) => lent[owner - 1].push((part.rows(), lent_part)),
                None => own.push(part.clone()),
            }
        }
        let (partitions, scan) = (self.shares.len(), self.scan.lend(self.dataset().expect("only files are divided")));
        let on_worker = |parts: Vec<(u64, LentPart)>| {
            let hands = deal(parts, |(rows, _)| *rows, partitions).into_iter();
            Arc::new(PartScan::of(
                scan.clone(),
                self.widths(),
                hands.map(|hand| hand.into_iter().map(|(_, part)| part).collect()).collect(),
            )) as _
        };
        let on_primary = Arc::new(Self { shares: deal(own, Part::rows, partitions), ..self.clone() }) as _;
        [on_primary].into_iter().chain(lent.into_iter().map(on_worker)).collect()
    }
}

impl ExecutionPlan for LakeScan {
    plain_operator!("ParquetScan");

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], args: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let shares = args.partition().and_then(|at| self.shares.get(at..=at)).unwrap_or(&self.shares);
        let rows = shares.iter().flatten().map(Part::rows).sum::<u64>() as usize;
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(match &self.table.supply {
            Supply::EachRun(_, rows) => Precision::Inexact(*rows),
            Supply::Now(Opened::Rows(rows)) => Precision::Inexact(rows.num_rows()),
            Supply::Now(_) if self.filters.is_empty() => Precision::Exact(rows),
            Supply::Now(_) => Precision::Inexact(rows),
        })))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        Ok(coded::in_pieces(self.coded(partition, &context)?, self.schema(), &context))
    }
}
