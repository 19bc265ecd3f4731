//! Guards on what DataFusion's optimiser would get wrong, in either dialect.

use crate::operator::{plain_operator, shown_in_plans};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, Result, ScalarValue, Statistics};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator, binary_expr, lit};
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExprRef};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ChildStats, ExecutionPlan, PlanProperties, StatisticsArgs};
use std::fmt;
use std::sync::Arc;

type Plan = Arc<dyn ExecutionPlan>;

pub fn with_safe_rules(session: SessionState) -> SessionState {
    let (mut logical, mut physical) = (session.optimizers().to_vec(), session.physical_optimizers().to_vec());
    for rule in logical.iter_mut().filter(|rule| rule.name() == SafePushDown.name()) {
        *rule = Arc::new(SafePushDown);
    }
    for rule in &mut physical {
        let is_unsafe_for = match rule.name() {
            // It would leave rows for the window that looks furthest ahead, and not for all of them.
            "LimitPushPastWindows" => {
                |step: &Plan| Ok(is_window(step) && step.children()[0].exists(|own| Ok(is_window(own)))?)
            }
            // Its aggregate fails if the input turns out to be sorted.
            "LimitedDistinctAggregation" => |step: &Plan| Ok(is_window(step) || step.is::<SortExec>()),
            _ => continue,
        };
        *rule = Arc::new(Unless { rule: rule.clone(), is_unsafe_for });
    }
    physical.insert(0, Arc::new(ForgetConstants));
    let builder = SessionStateBuilder::new_from_existing(session);
    builder.with_optimizer_rules(logical).with_physical_optimizer_rules(physical).build()
}

/// A filter that reads no column would go below an aggregate that gives a row even for none.
#[derive(Debug)]
struct SafePushDown;

impl OptimizerRule for SafePushDown {
    fn name(&self) -> &str {
        "push_down_filter"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        PushDownFilter::new().apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let mut filtered = &plan;
        while let LogicalPlan::Filter(own) = filtered {
            filtered = &own.input;
        }
        match filtered {
            LogicalPlan::Aggregate(own) if matches!(own.group_expr[..], [] | [Expr::GroupingSet(_)]) => {
                Ok(Transformed::no(plan))
            }
            _ => with_plain_comparisons(plan)?.transform_data(|plan| PushDownFilter::new().rewrite(plan, config)),
        }
    }
}

/// The rule keeps only the strictest of a column's bounds. It takes NULL for the loosest, and misreads a constant that
/// is on the left.
fn with_plain_comparisons(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    use Operator::*;
    let plain = |test: Expr| match test {
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Eq | Lt | LtEq | Gt | GtEq), right }) => {
            let is_null = |side: &Expr| side.as_literal().is_some_and(ScalarValue::is_null);
            match (left.try_as_col(), right.try_as_col(), op.swap()) {
                (Some(_), ..) if is_null(&right) => Transformed::yes(lit(ScalarValue::Boolean(None))),
                (_, Some(_), _) if is_null(&left) => Transformed::yes(lit(ScalarValue::Boolean(None))),
                (_, Some(_), Some(swapped)) if left.as_literal().is_some() => {
                    Transformed::yes(binary_expr(*right, swapped, *left))
                }
                _ => Transformed::no(binary_expr(*left, op, *right)),
            }
        }
        other => Transformed::no(other),
    };
    if !matches!(plan, LogicalPlan::Filter(_)) {
        return Ok(Transformed::no(plan));
    }
    plan.map_expressions(|tests| tests.transform_up(|test| Ok(plain(test))))?
        .transform_data(|plan| plan.map_children(with_plain_comparisons))
}

/// A rule that leaves a plan alone if that has some kind of step.
#[derive(Debug)]
struct Unless {
    rule: Arc<dyn PhysicalOptimizerRule + Send + Sync>,
    is_unsafe_for: fn(&Plan) -> Result<bool>,
}

impl PhysicalOptimizerRule for Unless {
    fn name(&self) -> &str {
        self.rule.name()
    }

    fn schema_check(&self) -> bool {
        self.rule.schema_check()
    }

    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        if plan.exists(self.is_unsafe_for)? { Ok(plan) } else { self.rule.optimize(plan, options) }
    }
}

fn is_window(step: &Plan) -> bool {
    step.is::<BoundedWindowAggExec>() || step.is::<WindowAggExec>()
}

/// A column that is constant in an input is not so once an outer join has added NULLs to it, or a union other constants.
/// DataFusion would go on leaving it out of sorts. Where it is right to leave a key out, it may later forget why, and refuse
/// its own plan.
#[derive(Debug)]
struct ForgetConstants;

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
                let known = input.properties().eq_properties.eq_group();
                let is_known = |key: &PhysicalExprRef| {
                    known.is_expr_constant(key).is_some() || known.get_equivalence_class(key).is_some()
                };
                let misleads =
                    !known.is_empty() && (mixes_rows_of(&step, side) || sort_keys(&step, side).iter().any(is_known));
                if misleads { Varying::over(input.clone()) } else { input.clone() }
            };
            let inputs: Vec<_> = step.children().into_iter().enumerate().map(guard).collect();
            let is_changed = inputs.iter().any(|input| input.is::<Varying>());
            Ok(Transformed::new_transformed(replace_children_if_necessary(step, inputs)?, is_changed))
        });
        Ok(guarded?.data)
    }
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

shown_in_plans!(Varying);

impl fmt::Display for Varying {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Varying")
    }
}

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
