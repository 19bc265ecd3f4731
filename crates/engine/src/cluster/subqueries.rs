//! Scalar subqueries, which DataFusion hands to their readers within one process.
//!
//! So on a cluster each runs first, as a query of its own, and its value goes into the plan.

use super::Spreader;
use crate::query::{Runnable, physical_plan};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, Subquery, lit};
use futures::TryStreamExt;

pub fn has_subqueries(plan: &LogicalPlan) -> bool {
    !subqueries_of(plan).is_ok_and(|found| found.is_empty())
}

fn subqueries_of(plan: &LogicalPlan) -> Result<Vec<Subquery>> {
    let mut found = Vec::new();
    let mut note = |part: &Expr| {
        found.extend(as_subquery(part).filter(|own| !found.contains(*own)).cloned());
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply(|step| step.apply_expressions(|expr| expr.apply(&mut note)))?;
    Ok(found)
}

pub async fn settled(spreader: &Spreader, planner: &SessionState, plan: &LogicalPlan) -> Result<LogicalPlan> {
    let found = subqueries_of(plan)?;
    if found.is_empty() {
        return Ok(plan.clone());
    }
    let mut values = Vec::new();
    for subquery in &found {
        values.push(value_of(spreader, planner, &subquery.subquery).await?);
    }
    let settle = |part: Expr| {
        let at = as_subquery(&part).and_then(|own| found.iter().position(|known| known == own));
        Ok(at.map_or(Transformed::no(part), |at| Transformed::yes(lit(values[at].clone()))))
    };
    let changed = plan.clone().transform_up(|step| {
        let names = NamePreserver::new(&step);
        step.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(expr.transform_up(settle)?.update_data(|expr| name.restore(expr)))
        })
    });
    Ok(changed?.data)
}

fn as_subquery(expr: &Expr) -> Option<&Subquery> {
    if let Expr::ScalarSubquery(own) = expr { own.outer_ref_columns.is_empty().then_some(own) } else { None }
}

async fn value_of(spreader: &Spreader, planner: &SessionState, plan: &LogicalPlan) -> Result<ScalarValue> {
    let alone = physical_plan(planner, plan).await?;
    let (mut value, mut rows) = (ScalarValue::try_from(alone.schema().field(0).data_type())?, 0);
    let mut batches = match spreader.spread(planner, plan, &alone).await? {
        Some(spread) => spread.start(),
        None => Runnable::new(alone, &spreader.cancel)?.start(planner.task_ctx())?,
    };
    while let Some(batch) = batches.try_next().await? {
        rows += batch.num_rows();
        if rows > 1 {
            return exec_err!("Scalar subquery returned more than one row");
        } else if batch.num_rows() == 1 {
            value = ScalarValue::try_from_array(batch.column(0), 0)?.compacted();
        }
    }
    Ok(value)
}
