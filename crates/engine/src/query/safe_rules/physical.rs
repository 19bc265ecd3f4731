//! Guards on the rules that rewrite physical plans.

use super::Plan;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use std::sync::Arc;

type Rule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

pub fn guarded(rule: Rule) -> Rule {
    let is_unsafe_for = match rule.name() {
        // It would leave rows for the window that looks furthest ahead, and not for all of them.
        "LimitPushPastWindows" => |step: &Plan| is_window(step) && has(step.children()[0], is_window),
        // Its aggregate fails if the input turns out to be sorted.
        "LimitedDistinctAggregation" => |step: &Plan| is_window(step) || step.is::<SortExec>(),
        // Its table takes memory for the whole limit at once, outside any pool, and never finds a NaN again.
        "LimitAggregation" => |_: &Plan| true,
        // A constant's statistics have its value even where there are no rows, and count a NULL as a value.
        "aggregate_statistics" => |step: &Plan| {
            let calls = step.downcast_ref::<AggregateExec>().map_or(&[][..], AggregateExec::aggr_expr);
            calls.iter().any(|call| call.is_distinct() || call.fun().name() != "count")
                && has(step, |own| own.is::<FilterExec>() || computes(own))
        },
        _ => return rule,
    };
    Arc::new(Unless { rule, is_unsafe_for })
}

fn has(plan: &Plan, test: fn(&Plan) -> bool) -> bool {
    plan.exists(|step| Ok(test(step))).unwrap_or(true)
}

fn is_window(step: &Plan) -> bool {
    step.is::<BoundedWindowAggExec>() || step.is::<WindowAggExec>()
}

/// Whether the step is a projection with an output that is no mere column.
fn computes(step: &Plan) -> bool {
    step.downcast_ref::<ProjectionExec>().is_some_and(|own| own.expr().iter().any(|output| !output.expr.is::<Column>()))
}

/// A rule that leaves a plan alone if that has some kind of step.
#[derive(Debug)]
struct Unless {
    rule: Rule,
    is_unsafe_for: fn(&Plan) -> bool,
}

impl PhysicalOptimizerRule for Unless {
    fn name(&self) -> &str {
        self.rule.name()
    }

    fn schema_check(&self) -> bool {
        self.rule.schema_check()
    }

    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        if has(&plan, self.is_unsafe_for) { Ok(plan) } else { self.rule.optimize(plan, options) }
    }
}
