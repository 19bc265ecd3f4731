//! Running a nested-loop join's held side a second time.
//!
//! When that side does not fit in memory, DataFusion executes it again in order to spill it, but does not reset it. An
//! operator that remembered its first run would then leave rows out.

use super::runnable::with_own_operators;
use super::table_scan::TableScan;
use crate::Cancel;
use crate::operator::{plain_operator, shown_in_plans};
use datafusion::common::{Result, resources_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::{replace_children_if_necessary, reset_plan_states};
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::work_table::WorkTableExec;
use datafusion::physical_plan::{ExecutionPlan, PlanProperties};
use datafusion_distributed::NetworkBoundaryExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

type Plan = Arc<dyn ExecutionPlan>;

/// Any other step stays as it is.
pub fn with_rerun(step: Plan, wanted: &Arc<Cancel>) -> Result<Plan> {
    let Some(join) = step.downcast_ref::<NestedLoopJoinExec>() else { return Ok(step) };
    let (input, right) = (join.left().clone(), join.right().clone());
    let original = can_run_again(&input).then(|| input.clone());
    let (properties, wanted) = (input.properties().clone(), Arc::downgrade(wanted));
    let left = Rerun { input, original, wanted, has_run: false.into(), properties };
    replace_children_if_necessary(step, vec![Arc::new(left), right])
}

pub fn can_run_again(plan: &Plan) -> bool {
    gives_rows_again(plan, false)
}

/// A work table is filled anew only if its whole recursive query starts again.
fn gives_rows_again(plan: &Plan, is_in_recursion: bool) -> bool {
    let is_used_up = plan.downcast_ref::<TableScan>().is_some_and(TableScan::is_reusable);
    if is_used_up || plan.is_network_boundary() || plan.is::<WorkTableExec>() && !is_in_recursion {
        return false;
    }
    let is_in_recursion = is_in_recursion || plan.is::<RecursiveQueryExec>();
    plan.children().into_iter().all(|input| gives_rows_again(input, is_in_recursion))
}

struct Rerun {
    input: Plan,
    /// The input as it was planned, if that can give its rows again.
    original: Option<Plan>,
    wanted: Weak<Cancel>,
    has_run: AtomicBool,
    properties: Arc<PlanProperties>,
}

/// A copy is made for a new run, as of a recursive query's next step.
impl Clone for Rerun {
    fn clone(&self) -> Self {
        let Self { input, original, wanted, properties, .. } = self;
        let (input, original, wanted, properties) =
            (input.clone(), original.clone(), wanted.clone(), properties.clone());
        Self { input, original, wanted, has_run: false.into(), properties }
    }
}

shown_in_plans!(Rerun, by name);

impl ExecutionPlan for Rerun {
    plain_operator!("Rerun", input);

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        if !self.has_run.swap(true, Relaxed) {
            return self.input.execute(partition, context);
        }
        let Some((original, wanted)) = self.original.clone().zip(self.wanted.upgrade()) else {
            return resources_err!("one side of a join without an equality has to fit");
        };
        with_own_operators(reset_plan_states(original)?, &wanted, &Arc::default())?.execute(partition, context)
    }
}
