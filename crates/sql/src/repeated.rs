//! Guards the lists and strings that are the same in every row, which DataFusion copies for each row of a batch.

use crate::kernel::Kernel;
use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan};
use weir_types::room::LONG_VALUE_BYTES;

/// For an optimised plan, so that no guard is folded away or hides a constant.
pub fn with_guards(plan: LogicalPlan) -> Result<LogicalPlan> {
    let guarded = plan.transform_up_with_subqueries(|step| {
        let (names, gives_values) = (NamePreserver::new(&step), matches!(step, LogicalPlan::Projection(_)));
        if !gives_values && !matches!(step, LogicalPlan::Filter(_) | LogicalPlan::Aggregate(_)) {
            return Ok(Transformed::no(step));
        }
        step.map_expressions(|expr| {
            if !expr.exists(|part| Ok(is_long_constant(part)))? {
                return Ok(Transformed::no(expr));
            }
            let name = names.save(&expr);
            let expr = expr.transform_up(|part| match &part {
                Expr::ScalarFunction(call) if is_repeating(call.name()) && part.any_column_refs() => {
                    part.map_children(guard)
                }
                _ => Ok(Transformed::no(part)),
            })?;
            let whole = |expr: Expr| if let Expr::Alias(_) = expr { expr.map_children(guard) } else { guard(expr) };
            Ok(if gives_values { expr.transform_data(whole)? } else { expr }.update_data(|expr| name.restore(expr)))
        })
    });
    Ok(guarded?.data)
}

/// Regular expressions take their pattern once.
fn is_repeating(function: &str) -> bool {
    !function.starts_with("regexp")
}

fn guard(expr: Expr) -> Result<Transformed<Expr>> {
    Ok(if is_long_constant(&expr) { Transformed::yes(Kernel::Fitting.call(vec![expr])) } else { Transformed::no(expr) })
}

fn is_long_constant(expr: &Expr) -> bool {
    let may_be_long = |ty: &DataType| ty.is_nested() || ty.is_string();
    match expr {
        Expr::ScalarSubquery(own) => may_be_long(own.subquery.schema().field(0).data_type()),
        Expr::Literal(value, _) => may_be_long(&value.data_type()) && value.size() > LONG_VALUE_BYTES * 16,
        Expr::Cast(own) => is_long_constant(&own.expr),
        Expr::ScalarFunction(own) => {
            own.func.inner().downcast_ref() == Some(&Kernel::Same) && is_long_constant(&own.args[0])
        }
        _ => false,
    }
}
