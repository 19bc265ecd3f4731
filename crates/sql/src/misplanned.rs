//! What DataFusion would answer wrongly. It is put another way, or else refused.

use crate::correlated::{is_correlated, with_sound_subqueries};
use crate::kernel::{Kernel, with_added_zero};
use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue, not_impl_err};
use datafusion::logical_expr::expr::{Exists, InSubquery, WindowFunctionParams};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, JoinConstraint, JoinType, LogicalPlan, LogicalPlanBuilder, Operator, Subquery,
    binary_expr, lit, when,
};
use std::sync::Arc;

/// For a plan that is not yet optimised.
pub fn corrected(plan: LogicalPlan) -> Result<LogicalPlan> {
    let (mut has_correlated_limit, mut joins, mut has_equality) = (false, 0, false);
    plan.apply_with_subqueries(|step| {
        joins += usize::from(matches!(step, LogicalPlan::Join(_) | LogicalPlan::Subquery(_)));
        has_equality |= matches!(step, LogicalPlan::Join(own) if !own.on.is_empty());
        for expr in step.expressions() {
            let is_membership = |part: &Expr| matches!(part, Expr::InSubquery(_) | Expr::SetComparison(_));
            has_equality |= expr.exists(|part| Ok(is_membership(part) || compares_columns(part, Operator::Eq)))?;
        }
        has_correlated_limit |= matches!(step, LogicalPlan::Limit(own) if is_correlated(&own.input));
        Ok(TreeNodeRecursion::Continue)
    })?;
    let rewritten = plan.transform_up_with_subqueries(|step| {
        let step = with_sound_subqueries(step)?;
        match step {
            // It would give the left side's column, even where that has no row.
            LogicalPlan::Join(join)
                if join.join_constraint == JoinConstraint::Using
                    && matches!(join.join_type, JoinType::Right | JoinType::Full) =>
            {
                not_impl_err!("a RIGHT or FULL JOIN with USING or NATURAL; use ON, and coalesce() the two keys")
            }
            LogicalPlan::Filter(_) | LogicalPlan::Join(_) => {
                // As a join's key, it would make NULLs match in the other keys and joins too, or no longer in itself.
                let hide =
                    |test| match compares_columns(&test, Operator::IsNotDistinctFrom) && (joins > 1 || has_equality) {
                        true => Ok(Transformed::yes(Kernel::Same.call(vec![test]))),
                        false => Ok(Transformed::no(test)),
                    };
                step.map_expressions(|test| Ok(Transformed::yes(with_unknowns(test.transform_up(hide)?.data, true)?)))
            }
            // The order of a correlated subquery cannot show, and would keep it from becoming a join.
            LogicalPlan::Sort(own) if !has_correlated_limit && is_correlated(&own.input) => {
                Ok(Transformed::yes(Arc::unwrap_or_clone(own.input)))
            }
            LogicalPlan::Sort(ref own) => {
                let input = own.input.schema().clone();
                step.map_expressions(|key| as_key(key, &input).map(Transformed::yes))
            }
            LogicalPlan::Window(_) | LogicalPlan::Aggregate(_) => {
                let (input, names) = (step.inputs()[0].schema().clone(), NamePreserver::new(&step));
                step.map_expressions(|call| {
                    let (name, keyed) = (names.save(&call), call.transform_up(|part| with_keys(part, &input))?);
                    Ok(if keyed.transformed { keyed.update_data(|call| name.restore(call)) } else { keyed })
                })
            }
            _ => Ok(Transformed::yes(step)),
        }
    });
    Ok(rewritten?.data)
}

/// DataFusion sorts -0 before 0, a NaN by its sign bit, and an interval by its months first.
fn as_key(value: Expr, input: &DFSchema) -> Result<Expr> {
    Ok(match value.get_type(input)? {
        ty @ (DataType::Float32 | DataType::Float64) => with_added_zero(value, &ty)?,
        DataType::Interval(_) => Kernel::Micros.call(vec![value]),
        _ => value,
    })
}

fn with_keys(mut expr: Expr, input: &DFSchema) -> Result<Transformed<Expr>> {
    let keys = match &mut expr {
        Expr::WindowFunction(call) => {
            let WindowFunctionParams { partition_by, order_by, .. } = &mut call.params;
            partition_by.iter_mut().chain(order_by.iter_mut().map(|key| &mut key.expr)).collect()
        }
        Expr::AggregateFunction(call) if call.params.distinct && call.func.name() == "count" => {
            Vec::from_iter(&mut call.params.args)
        }
        _ => return Ok(Transformed::no(expr)),
    };
    for key in keys {
        if key.get_type(input)?.is_floating() {
            *key = as_key(std::mem::take(key), input)?;
        }
    }
    Ok(Transformed::yes(expr))
}

fn compares_columns(test: &Expr, operator: Operator) -> bool {
    let varies = |side: &Expr| side.any_column_refs() || side.contains_outer();
    matches!(test, Expr::BinaryExpr(own) if own.op == operator && varies(&own.left) && varies(&own.right))
}

/// DataFusion makes `IN (subquery)` false where it is unknown, unless it is a whole conjunct. That shows only under NOT.
fn with_unknowns(test: Expr, is_conjunct: bool) -> Result<Expr> {
    match test {
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
            let side = |side: Box<Expr>| with_unknowns(*side, is_conjunct && op == Operator::And);
            Ok(binary_expr(side(left)?, op, side(right)?))
        }
        // Its join for NOT IN minds NULLs only if the subquery is the same for every row, and the value is not.
        Expr::InSubquery(ref own)
            if !own.negated
                || is_conjunct && own.subquery.outer_ref_columns.is_empty() && own.expr.any_column_refs() =>
        {
            Ok(test)
        }
        _ => Ok(test.transform_up(in_three_values)?.data),
    }
}

fn in_three_values(expr: Expr) -> Result<Transformed<Expr>> {
    let Expr::InSubquery(InSubquery { expr: value, subquery, negated }) = expr else {
        return Ok(Transformed::no(expr));
    };
    let exists = |plan| Expr::Exists(Exists::new(Subquery { subquery: plan, ..subquery.clone() }, false));
    let item = Expr::from(subquery.subquery.schema().qualified_field(0));
    let nulls = LogicalPlanBuilder::from(subquery.subquery.clone()).filter(item.is_null())?.build()?;
    let is_unknown = value.clone().is_null().and(exists(subquery.subquery.clone())).or(exists(Arc::new(nulls)));
    let is_found = Expr::InSubquery(InSubquery::new(value, subquery, false));
    when(is_found, lit(!negated))
        .when(is_unknown, lit(ScalarValue::Boolean(None)))
        .otherwise(lit(negated))
        .map(Transformed::yes)
}
