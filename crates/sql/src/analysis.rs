//! The rewrites of expressions that run around DataFusion's coercions, in one walk of the plan.

use crate::{exact, guards, hidden};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::analyzer::{Analyzer, AnalyzerRule, type_coercion::TypeCoercion};
use std::sync::Arc;

#[derive(Debug)]
struct Rewrites {
    is_last: bool,
}

/// DataFusion's rules, with this one on both sides of its coercions.
pub fn analyzer_rules() -> Vec<Arc<dyn AnalyzerRule + Send + Sync>> {
    let mut rules = Analyzer::new().rules;
    let coercions = rules.iter().position(|rule| rule.name() == TypeCoercion::new().name());
    rules.insert(coercions.unwrap_or(0), Arc::new(Rewrites { is_last: false }));
    rules.push(Arc::new(Rewrites { is_last: true }));
    rules
}

impl AnalyzerRule for Rewrites {
    fn name(&self) -> &str {
        "rewrites"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let rewritten = plan.transform_up_with_subqueries(|step| {
            map_named(step, |expr, schema| {
                let rewrite = |part| exact::rewrite(part, schema)?.transform_data(|part| Ok(hidden::rewrite(part)));
                let guarded = |expr: Expr| match self.is_last {
                    true => expr.transform_up(|part| Ok(guards::before_folding(part, schema))),
                    false => Ok(Transformed::no(expr)),
                };
                expr.transform_up(rewrite)?.transform_data(guarded)
            })
        });
        Ok(rewritten?.data)
    }
}

/// Changes a step's expressions, but not their names. `change` gets the columns of its inputs.
pub fn map_named(
    step: LogicalPlan,
    change: impl Fn(Expr, &DFSchema) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    let (schema, names) = (merge_schema(&step.inputs()), NamePreserver::new(&step));
    let named = |expr: Expr| {
        let name = names.save(&expr);
        Ok(change(expr, &schema)?.update_data(|expr| name.restore(expr)))
    };
    // Each member of a ROLLUP is a column, with a name to keep.
    step.map_expressions(|expr| if let Expr::GroupingSet(_) = expr { expr.map_children(named) } else { named(expr) })
}
