//! Smaller batches for the operators that handle a scan's wide rows, if usual ones would not fit in memory.
//!
//! DataFusion's joins, aggregations and windows fill batches by counting rows, in memory that no pool knows of. Each
//! takes that count from its context, so a [`Fitted`] gives those below it another.

use super::source::Unit;
use super::table_scan::TableScan;
use super::wide_rows::may_be_wide;
use crate::cluster::UnitScan;
use crate::lake::LakeScan;
use crate::memory::{ALLOWED_ROW_BYTES, limit_batches, room_for_a_batch};
use crate::operator::{context_with, plain_operator, shown_in_plans};
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::{ExecutionPlan, PlanProperties};
use datafusion_distributed::NetworkBoundaryExt;
use std::fmt;
use std::sync::Arc;

type Plan = Arc<dyn ExecutionPlan>;

pub fn with_fitted_batches(plan: Plan) -> Result<Plan> {
    if !plan.exists(|step| Ok(scanned_row_bytes(step) > 0))? {
        return Ok(plan);
    }
    fit(plan).map(|(plan, row_bytes)| Fitted::over(plan, row_bytes, 0))
}

/// How many narrow rows make a batch, wherever in a plan the context is.
pub fn narrow_batch_rows(context: &TaskContext) -> usize {
    unfitted(context).as_deref().unwrap_or(context).session_config().batch_size()
}

/// On average.
pub fn row_bytes_of<'a>(units: impl Iterator<Item = &'a Unit>) -> usize {
    let add = |(rows, bytes), unit: &Unit| (rows + unit.rows(), bytes + unit.rows() * unit.row_bytes());
    let (rows, bytes) = units.fold((0, 0), add);
    (bytes / rows.max(1)) as usize
}

/// 0 unless the step is a scan of wide rows.
fn scanned_row_bytes(step: &Plan) -> usize {
    let bytes = (step.downcast_ref().map(TableScan::row_bytes))
        .or_else(|| step.downcast_ref().map(UnitScan::row_bytes))
        .or_else(|| step.downcast_ref().map(LakeScan::row_bytes));
    bytes.filter(|&bytes| bytes > ALLOWED_ROW_BYTES && may_be_wide(&step.schema())).unwrap_or(0)
}

/// Also gives the width of the rows that the step handles. They are taken to stay wide while they have any strings.
fn fit(step: Plan) -> Result<(Plan, usize)> {
    if step.children().is_empty() || step.is_network_boundary() {
        return Ok((step.clone(), scanned_row_bytes(&step)));
    }
    let inputs = step.children().into_iter().map(|input| fit(input.clone())).collect::<Result<Vec<_>>>()?;
    let row_bytes = inputs.iter().filter(|(input, _)| may_be_wide(&input.schema())).map(|(_, bytes)| bytes).sum();
    let inputs = inputs.into_iter().map(|(input, own_bytes)| Fitted::over(input, own_bytes, row_bytes)).collect();
    Ok((replace_children_if_necessary(step, inputs)?, row_bytes))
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
        write!(f, "FittedBatches: row_bytes={}", self.row_bytes.max(ALLOWED_ROW_BYTES))
    }
}

impl ExecutionPlan for Fitted {
    plain_operator!("FittedBatches", input);

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let context = unfitted(&context).unwrap_or(context);
        let batch_rows = room_for_a_batch(&context) / self.row_bytes.max(1);
        if batch_rows >= context.session_config().batch_size() {
            return self.input.execute(partition, context);
        }
        let mut config = context.session_config().clone().with_extension(Arc::new(Unfitted(context.clone())));
        limit_batches(&mut config.options_mut().execution, batch_rows.max(1));
        self.input.execute(partition, context_with(config, context.runtime_env()))
    }
}
