//! Hides from the optimiser the IN lists and the patterns that it would simplify wrongly.

use crate::kernel::Kernel;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::Transformed;
use datafusion::functions_nested::expr_fn::array_compact;
use datafusion::logical_expr::Operator::{And, Or};
use datafusion::logical_expr::{BinaryExpr, Expr, lit};
use std::mem::take;

/// A pattern that matches at every place.
const ANYWHERE: &str = r"(?:\b|\B)";

pub fn rewrite(mut expr: Expr) -> Transformed<Expr> {
    match &mut expr {
        // The optimiser merges lists of one value as sets of constants, and forgets that the value may be NULL.
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (And | Or), right }) => {
            for side in [left, right] {
                if matches!(&**side, Expr::InList(own) if own.negated && *op == Or || own.list.iter().any(is_unsure)) {
                    **side = Kernel::Same.call(vec![take(side)]);
                }
            }
        }
        Expr::Not(test) if matches!(**test, Expr::BinaryExpr(_)) => hide_lists(test),
        // The optimiser would make it an IN, which is unknown beside a NULL.
        Expr::ScalarFunction(call) if call.name() == "array_has" => {
            if matches!(&call.args[..], [Expr::ScalarFunction(list), _] if list.name() == "make_array" && list.args.iter().any(is_unsure))
            {
                call.args[0] = array_compact(take(&mut call.args[0]));
            }
        }
        // The optimiser would turn these into a LIKE whose backslash escapes, or a test that is never NULL.
        Expr::ScalarFunction(call) if call.name() == "regexp_like" => {
            if let Some(pattern) = call.args.get(1).and_then(Expr::as_literal).and_then(|own| own.try_as_str()?)
                && (pattern == ".*" || pattern.contains(r"\\"))
                && !pattern.starts_with(ANYWHERE)
            {
                call.args[1] = lit(format!("{ANYWHERE}(?:{pattern})"));
            }
        }
        _ => return Transformed::no(expr),
    }
    Transformed::yes(expr)
}

fn is_unsure(item: &Expr) -> bool {
    item.any_column_refs() || item.as_literal().is_some_and(ScalarValue::is_null)
}

fn hide_lists(test: &mut Expr) {
    match test {
        Expr::InList(_) => *test = Kernel::Same.call(vec![take(test)]),
        Expr::BinaryExpr(own) => [&mut own.left, &mut own.right].into_iter().for_each(|side| hide_lists(side)),
        _ => {}
    }
}
