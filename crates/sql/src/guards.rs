//! Puts a question for room before each copy of a string or a list that DataFusion would make unasked.

use crate::analysis::map_named;
use crate::kernel::Kernel;
use crate::mended::MENDED;
use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::{HigherOrderFunction, Lambda};
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, ExprSchemable, LogicalPlan, Operator, TryCast, lit};
use itertools::Itertools;
use std::mem::take;
use std::sync::Arc;
use weir_types::footprint::{is_copied_whole, may_be_long};
use weir_types::room::{ITEM_BYTES, LONG_VALUE_BYTES};

/// A batch has room for a copy of a shorter constant in each row.
const LONG_CONSTANT_BYTES: usize = LONG_VALUE_BYTES * 16;

/// The guards that have to be there when constants are folded.
pub fn before_folding(mut expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    match &mut expr {
        // The planner calls some functions without asking the session.
        Expr::ScalarFunction(call)
            if let Some(mended) = MENDED.get(call.name()).filter(|own| !Arc::ptr_eq(own, &call.func)) =>
        {
            call.func = mended.clone();
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::StringConcat, right }) => {
            [left, right].into_iter().filter(|side| !is_guarded(side)).for_each(|side| guard(side));
        }
        Expr::HigherOrderFunction(HigherOrderFunction { args, .. }) => match &mut args[..] {
            [list, Expr::Lambda(lambda)] if !is_guarded(list) => {
                let captured = captured(lambda, schema);
                if captured.is_empty() {
                    return Transformed::no(expr);
                }
                *list = Kernel::RoomForItems.call([take(list)].into_iter().chain(captured).collect());
            }
            _ => return Transformed::no(expr),
        },
        // Even a NULL takes the whole size.
        Expr::Cast(Cast { expr: value, field }) | Expr::TryCast(TryCast { expr: value, field })
            if has_fixed_size(field.data_type())
                && !is_guarded(value)
                && let Ok(null) = ScalarValue::try_new_null(field.data_type()) =>
        {
            **value = Kernel::RoomForRows.call(vec![take(value), lit(null)]);
        }
        _ => return Transformed::no(expr),
    }
    Transformed::yes(expr)
}

fn has_fixed_size(layout: &DataType) -> bool {
    match layout {
        DataType::List(item) => has_fixed_size(item.data_type()),
        DataType::Struct(members) => members.iter().any(|member| has_fixed_size(member.data_type())),
        _ => matches!(layout, DataType::FixedSizeList(..)),
    }
}

/// The values from outside that are copied for each item.
fn captured(lambda: &Lambda, schema: &DFSchema) -> Vec<Expr> {
    let mut found = Vec::new();
    let _ = lambda.body.apply(|part| {
        match part {
            Expr::Lambda(inner) => {
                found.extend(captured(inner, schema));
                return Ok(TreeNodeRecursion::Jump);
            }
            Expr::Column(_) | Expr::LambdaVariable(_) if part.get_type(schema).is_ok_and(|ty| is_copied_whole(&ty)) => {
                found.push(part.clone());
            }
            _ => {}
        }
        Ok(TreeNodeRecursion::Continue)
    });
    found.retain(|part| !matches!(part, Expr::LambdaVariable(own) if lambda.params.contains(&own.name)));
    found.into_iter().unique().collect()
}

/// The others, which would be folded away, or hide a constant or a cast from the optimiser.
pub fn after_optimizing(plan: LogicalPlan) -> Result<LogicalPlan> {
    let guarded = plan.transform_up_with_subqueries(|step| {
        if matches!(step, LogicalPlan::TableScan(_) | LogicalPlan::Values(_)) {
            return Ok(Transformed::no(step));
        }
        map_named(step, |expr, schema| Place { schema, is_in_lambda: false }.copied(expr))
    });
    Ok(guarded?.data)
}

#[derive(Clone, Copy)]
struct Place<'a> {
    schema: &'a DFSchema,
    /// There a batch has a row for each item, and its views may all share one string.
    is_in_lambda: bool,
}

impl Place<'_> {
    /// For an expression of which each row gets a copy.
    fn copied(self, expr: Expr) -> Result<Transformed<Expr>> {
        if let Expr::Alias(_) = expr {
            return expr.map_children(|own| self.copied(own));
        }
        let is_long = self.is_long_constant(&expr);
        let mut expr = self.with_guarded_parts(expr)?;
        if is_long {
            guard(&mut expr.data);
        }
        Ok(Transformed::new_transformed(expr.data, is_long || expr.transformed))
    }

    fn with_guarded_parts(self, mut expr: Expr) -> Result<Transformed<Expr>> {
        let is_view =
            |value: &Expr| value.get_type(self.schema).is_ok_and(|ty| !is_copied_whole(&ty) && may_be_long(&ty));
        match &mut expr {
            Expr::Lambda(_) => expr.map_children(|body| Self { is_in_lambda: true, ..self }.copied(body)),
            Expr::Cast(Cast { expr: value, field }) | Expr::TryCast(TryCast { expr: value, field })
                if self.is_in_lambda && is_copied_whole(field.data_type()) && is_view(value) =>
            {
                guard(value);
                Ok(Transformed::yes(self.with_copied_parts(expr, |_| false)?.data))
            }
            // All but its first argument have to stay constants.
            Expr::WindowFunction(call) => {
                let fixed = 1..call.params.args.len();
                self.with_copied_parts(expr, |at| !fixed.contains(&at))
            }
            Expr::ScalarFunction(call) => match call.name() {
                "named_struct" => self.with_copied_parts(expr, |at| at % 2 == 1),
                "get_field" => self.with_copied_parts(expr, |_| false),
                // These ask for themselves.
                name => {
                    let asks = MENDED.contains_key(name) || call.func.inner().is::<Kernel>();
                    self.with_copied_parts(expr, |_| !asks)
                }
            },
            Expr::BinaryExpr(own) => {
                use Operator::*;
                let compares = matches!(own.op, Eq | NotEq | Lt | LtEq | Gt | GtEq);
                self.with_copied_parts(expr, |_| !compares)
            }
            Expr::InList(_) | Expr::SimilarTo(_) => self.with_copied_parts(expr, |at| at == 0),
            Expr::Case(_) | Expr::AggregateFunction(_) | Expr::HigherOrderFunction(_) => {
                self.with_copied_parts(expr, |_| true)
            }
            _ => self.with_copied_parts(expr, |_| false),
        }
    }

    fn with_copied_parts(self, expr: Expr, is_copied: impl Fn(usize) -> bool) -> Result<Transformed<Expr>> {
        let mut places = 0..;
        expr.map_children(|part| match places.next().is_some_and(&is_copied) {
            true => self.copied(part),
            false => self.with_guarded_parts(part),
        })
    }

    fn is_long_constant(self, expr: &Expr) -> bool {
        let varies = |part: &Expr| {
            use Expr::*;
            Ok(matches!(part, Column(_) | Lambda(_) | LambdaVariable(_) | AggregateFunction(_) | WindowFunction(_)))
        };
        let is_short = |value: &ScalarValue| {
            value.size() - size_of::<ScalarValue>() <= if self.is_in_lambda { ITEM_BYTES } else { LONG_CONSTANT_BYTES }
        };
        !(expr.as_literal().is_some_and(is_short) || expr.exists(varies).unwrap_or(true))
            && expr.get_type(self.schema).is_ok_and(|ty| may_be_long(&ty))
    }
}

fn guard(expr: &mut Expr) {
    *expr = Kernel::RoomForRows.call(vec![take(expr)]);
}

fn is_guarded(expr: &Expr) -> bool {
    let Expr::ScalarFunction(call) = expr else { return false };
    matches!(call.func.inner().downcast_ref(), Some(Kernel::RoomForRows | Kernel::RoomForItems))
}
