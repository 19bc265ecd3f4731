//! Hiding what is known of a column's values, where DataFusion would draw wrong conclusions from it.

use super::Plan;
use crate::operator::{plain_operator, shown_in_plans};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, Result, Statistics};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExprRef};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{ChildStats, ExecutionPlan, PlanProperties, StatisticsArgs};
use std::sync::Arc;

/// A column that is constant in an input is not so once an outer join has added NULLs to it, or a union other constants.
/// DataFusion would go on leaving it out of sorts. Where it is right to leave a key out, it may later forget why, and refuse
/// its own plan.
#[derive(Debug)]
pub struct ForgetConstants;

impl PhysicalOptimizerRule for ForgetConstants {
    fn name(&self) -> &str {
        "ForgetConstants"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let guarded = plan.transform_up(|step| {
            let guard = |(side, input): (usize, &Plan)| {
                let (known, keys) = (input.properties().eq_properties.eq_group(), sort_keys(&step, side));
                let is_known = |key: &PhysicalExprRef| {
                    known.is_expr_constant(key).is_some() || known.get_equivalence_class(key).is_some()
                };
                let misleads = !known.is_empty() && (mixes_rows_of(&step, side) || keys.iter().any(is_known));
                let input = if keys.is_empty() { input.clone() } else { with_offsets_hidden(input.clone())? };
                Ok(if misleads { Varying::over(input) } else { input })
            };
            let inputs = step.children().into_iter().enumerate().map(guard).collect::<Result<Vec<_>>>()?;
            let is_changed = inputs.iter().zip(step.children()).any(|(new, old)| !Arc::ptr_eq(new, old));
            Ok(Transformed::new_transformed(replace_children_if_necessary(step, inputs)?, is_changed))
        });
        Ok(guarded?.data)
    }
}

/// A sort would be moved below an OFFSET, and there keep only as many rows as the LIMIT has.
fn with_offsets_hidden(plan: Plan) -> Result<Plan> {
    let is_offset = |step: &Plan| step.downcast_ref::<GlobalLimitExec>().is_some_and(|limit| limit.skip() > 0);
    let hidden = plan.transform_down(|step| {
        Ok(match step.downcast_ref::<Varying>() {
            Some(own) if is_offset(&own.input) => Transformed::new(step, false, TreeNodeRecursion::Jump),
            _ if is_offset(&step) => Transformed::new(Varying::over(step), true, TreeNodeRecursion::Jump),
            _ => Transformed::no(step),
        })
    });
    Ok(hidden?.data)
}

fn sort_keys(step: &Plan, side: usize) -> Vec<PhysicalExprRef> {
    match step.downcast_ref::<SortExec>() {
        Some(sort) => sort.expr().iter().map(|key| key.expr.clone()).collect(),
        None => step.required_input_ordering()[side]
            .iter()
            .flat_map(|own| own.first())
            .map(|key| key.expr.clone())
            .collect(),
    }
}

fn mixes_rows_of(step: &Plan, side: usize) -> bool {
    let join = (step.downcast_ref::<HashJoinExec>().map(|own| *own.join_type()))
        .or_else(|| step.downcast_ref::<NestedLoopJoinExec>().map(|own| *own.join_type()))
        .or_else(|| step.downcast_ref::<SortMergeJoinExec>().map(SortMergeJoinExec::join_type));
    step.is::<UnionExec>()
        || matches!((join, side), (Some(JoinType::Full), _) | (Some(JoinType::Left), 1) | (Some(JoinType::Right), 0))
}

/// Its input, of whose values and order it tells nothing.
#[derive(Clone)]
pub struct Varying {
    input: Plan,
    properties: Arc<PlanProperties>,
}

impl Varying {
    pub fn over(input: Plan) -> Plan {
        let properties = PlanProperties::clone(input.properties());
        let properties = properties.with_eq_properties(EquivalenceProperties::new(input.schema())).into();
        Arc::new(Self { input, properties })
    }
}

shown_in_plans!(Varying, by name);

impl ExecutionPlan for Varying {
    plain_operator!("Varying", input, Self::over);

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(&self, inputs: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        Ok(inputs[0].clone())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, context)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use arrow::datatypes::Schema;
    use datafusion::physical_plan::empty::EmptyExec;

    #[test]
    fn an_offset_is_hidden_once() {
        let offset = Arc::new(GlobalLimitExec::new(Arc::new(EmptyExec::new(Schema::empty().into())), 1, None));
        let hidden = with_offsets_hidden(with_offsets_hidden(offset).unwrap()).unwrap();
        assert!(hidden.is::<Varying>() && hidden.children()[0].is::<GlobalLimitExec>());
    }
}
