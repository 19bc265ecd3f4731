//! Smaller batches for the operators that handle wide rows, if usual ones would not fit in memory.
//!
//! DataFusion's joins, aggregations and windows fill batches by counting rows, in memory that no pool knows of. Each
//! takes that count from its context, so a [`Fitted`] gives those below it another. Widths come from the scans, and from
//! what a [`Watch`] found in an earlier run.

use super::coded::{CodedStep, columns_of};
use super::found_widths::FoundWidths;
use super::source::Unit;
use super::table_scan::TableScan;
use super::watch::Watch;
use crate::cluster::{PartScan, UnitScan};
use crate::lake::LakeScan;
use crate::memory::{ALLOWED_ROW_BYTES, room_for_a_batch};
use crate::operator::{context_with_batches, plain_operator, shown_in_plans};
use arrow::datatypes::FieldRef;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr, PlanProperties};
use datafusion_distributed::NetworkBoundaryExt;
use itertools::Itertools;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use weir_types::footprint::may_be_long;

type Plan = Arc<dyn ExecutionPlan>;

/// The average size of the values in each column where they are long, by its position.
pub type Widths = BTreeMap<usize, usize>;

pub fn with_fitted_batches(plan: Plan, found: &Arc<FoundWidths>) -> Result<Plan> {
    let Fit { step, row_bytes, .. } = fit(plan, found, &mut 0)?;
    Ok(Fitted::over(step, row_bytes, ALLOWED_ROW_BYTES))
}

/// How many narrow rows make a batch, wherever in a plan the context is.
pub fn narrow_batch_rows(context: &TaskContext) -> usize {
    unfitted(context).as_deref().unwrap_or(context).session_config().batch_size()
}

pub fn widths_of<'a>(units: impl Iterator<Item = &'a Unit>) -> Widths {
    let (mut totals, mut rows) = (Widths::new(), 0);
    for unit in units {
        rows += unit.rows() as usize;
        unit.long_values()
            .into_iter()
            .for_each(|(at, bytes)| *totals.entry(at).or_default() += bytes * unit.rows() as usize);
    }
    totals.into_iter().map(|(at, bytes)| (at, bytes / rows.max(1))).collect()
}

fn scanned_widths(step: &Plan) -> Widths {
    (step.downcast_ref().map(TableScan::widths))
        .or_else(|| step.downcast_ref().map(UnitScan::widths))
        .or_else(|| step.downcast_ref().map(LakeScan::widths))
        .or_else(|| step.downcast_ref().map(PartScan::widths))
        .unwrap_or_default()
}

fn total<'a>(widths: impl IntoIterator<Item = &'a usize>) -> usize {
    widths.into_iter().fold(0, |sum, bytes| sum.saturating_add(*bytes))
}

struct Fit {
    step: Plan,
    /// It is the same in each run.
    number: usize,
    /// Of the rows that it takes.
    row_bytes: usize,
    /// Of the columns that it gives.
    widths: Widths,
}

fn fit(step: Plan, found: &Arc<FoundWidths>, steps: &mut usize) -> Result<Fit> {
    let number = std::mem::replace(steps, *steps + 1);
    let with_found = |mut widths: Widths| {
        for (at, seen) in found.of(number) {
            widths.entry(at).and_modify(|bytes| *bytes = seen.max(*bytes)).or_insert(seen);
        }
        widths
    };
    if step.children().is_empty() || step.is_network_boundary() {
        let widths = with_found(scanned_widths(&step));
        return Ok(Fit { step, number, row_bytes: total(widths.values()).max(ALLOWED_ROW_BYTES), widths });
    }
    let inputs: Vec<_> = step.children().into_iter().map(|input| fit(input.clone(), found, steps)).try_collect()?;
    let taken_bytes = total(inputs.iter().flat_map(|input| input.widths.values()));
    let width = |(at, field): (usize, &FieldRef)| {
        let by_name = |Fit { step, widths, .. }: &Fit| {
            step.schema().column_with_name(field.name()).map(|(at, _)| widths.get(&at).copied().unwrap_or(0))
        };
        // A string is taken to be as long as all those that it is, or may be, made from.
        let bytes = match expression_of(&step, at) {
            _ if taken_bytes == 0 || !may_be_long(field.data_type()) => 0,
            Some(expr) => total(columns_of(expr).iter().filter_map(|at| inputs[0].widths.get(at))),
            None => inputs.iter().filter_map(by_name).max().unwrap_or(taken_bytes),
        };
        (at, bytes)
    };
    let widths = step.schema().fields().iter().enumerate().map(width).filter(|(_, bytes)| *bytes > 0).collect();
    let row_bytes = taken_bytes.max(ALLOWED_ROW_BYTES);
    let fitted =
        |input: Fit| Watch::over(Fitted::over(input.step, input.row_bytes, row_bytes), input.number, &step, found);
    let inputs = inputs.into_iter().map(fitted).collect();
    Ok(Fit { step: replace_children_if_necessary(step, inputs)?, number, row_bytes, widths: with_found(widths) })
}

fn expression_of(step: &Plan, column: usize) -> Option<&Arc<dyn PhysicalExpr>> {
    let projected = step.downcast_ref::<ProjectionExec>().map(|own| &own.expr()[column].expr);
    projected.or_else(|| step.downcast_ref::<CodedStep>().map(|own| &own.outputs()[column]))
}

/// The context that the plan was started with. Holding it also shows that the run is not over.
struct Unfitted(Arc<TaskContext>);

fn unfitted(context: &TaskContext) -> Option<Arc<TaskContext>> {
    context.session_config().get_extension::<Unfitted>().map(|own| own.0.clone())
}

#[derive(Clone)]
struct Fitted {
    input: Plan,
    row_bytes: usize,
    properties: Arc<PlanProperties>,
}

impl Fitted {
    fn over(input: Plan, row_bytes: usize, reader_row_bytes: usize) -> Plan {
        if row_bytes == reader_row_bytes {
            return input;
        }
        Arc::new(Self { properties: input.properties().clone(), input, row_bytes })
    }
}

shown_in_plans!(Fitted);

impl fmt::Display for Fitted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "FittedBatches: row_bytes={}", self.row_bytes)
    }
}

impl ExecutionPlan for Fitted {
    plain_operator!("FittedBatches", input);

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let context = unfitted(&context).unwrap_or(context);
        let batch_rows = room_for_a_batch(&context) / self.row_bytes;
        if self.row_bytes == ALLOWED_ROW_BYTES || batch_rows >= context.session_config().batch_size() {
            return self.input.execute(partition, context);
        }
        let config = context.session_config().clone().with_extension(Arc::new(Unfitted(context.clone())));
        self.input.execute(partition, context_with_batches(config, context.runtime_env(), batch_rows.max(1)))
    }
}
