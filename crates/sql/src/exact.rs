//! Keeps DataFusion's coercions from bending a number or a date.
//!
//! A literal such as `19.99` is planned as a DOUBLE. Beside a DECIMAL or a FLOAT it stands for the digits that were
//! typed, and not for the double that is nearest to them.

use crate::kernel::{INTERVAL, Kernel, step_micros};
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, TimeUnit};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Between, BinaryExpr, Case, Cast, Expr, ExprSchemable, Operator, TryCast, cast, lit};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use std::mem::take;

pub fn rewrite(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    use Operator::*;
    match &mut expr {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom,
            right,
        }) => align(vec![left, right], schema),
        Expr::Between(Between { expr, low, high, .. }) => align(vec![expr, low, high], schema),
        Expr::Case(Case { expr: Some(tested), when_then_expr, .. }) => {
            let sides = [tested].into_iter().chain(when_then_expr.iter_mut().map(|(when, _)| when));
            align(sides.map(|side| &mut **side).collect(), schema);
        }
        Expr::InList(InList { expr, list, .. }) => {
            // A long list is searched by bits, in which the two zeros differ.
            let has_zero = list.iter().filter_map(Expr::as_literal).any(is_zero);
            if has_zero && expr.get_type(schema).is_ok_and(|ty| ty.is_floating()) {
                list.retain(|item| !item.as_literal().is_some_and(is_zero));
                list.extend([0.0, -0.0].map(lit::<f32>));
            }
            align([&mut **expr].into_iter().chain(list).collect(), schema);
        }
        Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field }) => {
            if let Some(digits) = as_decimal(expr).filter(|_| field.data_type().is_decimal()) {
                **expr = digits;
            }
        }
        Expr::ScalarFunction(call) if call.name() == "date_part" => {
            if let [_, value] = &mut call.args[..]
                && let Ok(DataType::Duration(_)) = value.get_type(schema)
            {
                *value = Kernel::Span.call(vec![take(value)]);
            }
        }
        Expr::Negative(value) => {
            if let Some(ty) = value.get_type(schema).ok().filter(DataType::is_signed_integer) {
                expr = Kernel::Subtract.call(vec![cast(lit(0), ty.clone()), cast(take(&mut **value), ty)]);
            }
        }
        _ => return Ok(Transformed::no(expr)),
    }
    Ok(Transformed::yes(expr))
}

fn is_length_of_time(ty: &DataType) -> bool {
    matches!(ty, DataType::Interval(_) | DataType::Duration(_))
}

fn is_zero(value: &ScalarValue) -> bool {
    matches!(*value, ScalarValue::Int64(Some(0)) | ScalarValue::Float64(Some(0.0)))
}

/// Gives values that are compared with each other types that meet without loss.
fn align(sides: Vec<&mut Expr>, schema: &DFSchema) {
    let mut sides: Vec<_> = sides.into_iter().filter_map(|side| Some((side.get_type(schema).ok()?, side))).collect();
    // DataFusion would compare months, then days, and then the rest.
    if sides.iter().any(|(ty, _)| is_length_of_time(ty))
        && sides.iter().all(|(ty, _)| is_length_of_time(ty) || ty.is_string() || ty.is_null())
    {
        for (ty, side) in sides {
            *side =
                Kernel::Micros.call(vec![if is_length_of_time(&ty) { take(side) } else { cast(take(side), INTERVAL) }]);
        }
        return;
    }
    let find = |test: &dyn Fn(&DataType, &Expr) -> bool| {
        sides.iter().find(|(ty, side)| test(ty, side)).map(|(ty, _)| ty.clone())
    };
    // DataFusion would cut a constant down to the unit of the time that it is compared with.
    let is_coarse = |ty: &DataType| matches!(ty, DataType::Timestamp(TimeUnit::Second | TimeUnit::Millisecond, _));
    if let Some(DataType::Timestamp(unit, zone)) = find(&|ty, side| is_coarse(ty) && side.any_column_refs())
        && find(&|_, side| is_finer_constant(side, unit)).is_some()
    {
        let fine = DataType::Timestamp(TimeUnit::Microsecond, zone);
        return sides.into_iter().for_each(|(_, side)| *side = Kernel::Same.call(vec![cast(take(side), fine.clone())]));
    }
    let double = find(&|ty, side| *ty == DataType::Float64 && as_decimal(side).is_none());
    let real = double.or_else(|| find(&|ty, _| *ty == DataType::Float32));
    let has_decimal = find(&|ty, _| ty.is_decimal()).is_some();
    // DataFusion would compare days with times in nanoseconds, which end in 2262.
    let has_days = find(&|ty, side| *ty == DataType::Date32 && side.any_column_refs()).is_some();
    let moment = sides.iter().find_map(|(ty, _)| match ty {
        DataType::Timestamp(unit, zone) if has_days || *unit == TimeUnit::Microsecond => {
            Some(DataType::Timestamp(TimeUnit::Microsecond, zone.clone()))
        }
        _ => None,
    });
    for (ty, side) in &mut sides {
        **side = match (&real, &moment) {
            // Text gives the nearest float, where a plain cast may miss it.
            (Some(real), _) if ty.is_decimal() && !side.any_column_refs() => {
                cast(cast(take(*side), DataType::Utf8), real.clone())
            }
            (Some(real), _) if ty != real && (ty.is_decimal() || as_decimal(side).is_some()) => {
                cast(take(*side), real.clone())
            }
            (None, _) if has_decimal && let Some(digits) = as_decimal(side) => digits,
            (_, Some(moment)) if *ty == DataType::Date32 || has_days && matches!(ty, DataType::Timestamp(..)) => {
                cast(take(*side), moment.clone())
            }
            _ => continue,
        };
    }
}

fn is_finer_constant(time: &Expr, unit: TimeUnit) -> bool {
    let simplifier = ExprSimplifier::new(SimplifyContext::default());
    let micros = cast(time.clone(), DataType::Timestamp(TimeUnit::Microsecond, None));
    let value = simplifier.coerce(micros, &DFSchema::empty()).and_then(|micros| simplifier.simplify(micros));
    matches!(value, Ok(Expr::Literal(ScalarValue::TimestampMicrosecond(Some(micros), _), _)) if micros % step_micros(unit) != 0)
}

/// A literal DOUBLE, as the shortest decimal that reads as it.
fn as_decimal(expr: &Expr) -> Option<Expr> {
    let ScalarValue::Float64(Some(real)) = expr.as_literal()? else { return None };
    let text = real.to_string();
    let (precision, scale) = decimal_size(&text)?;
    Some(lit(ScalarValue::Decimal128(Some(text.replace('.', "").parse().ok()?), precision, scale)))
}

/// The precision and the scale of a number that is written plainly, if a DECIMAL can have them.
pub fn decimal_size(text: &str) -> Option<(u8, i8)> {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let precision = u8::try_from(whole.len() + fraction.len()).ok().filter(|&own| own <= DECIMAL128_MAX_PRECISION)?;
    whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()).then_some((precision, fraction.len() as i8))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_double_stands_for_its_shortest_digits_if_a_decimal_can_hold_them() {
        let decimal = |digits, precision, scale| Some(lit(ScalarValue::Decimal128(Some(digits), precision, scale)));
        assert_eq!(as_decimal(&lit(19.99)), decimal(1999, 4, 2));
        assert_eq!(as_decimal(&lit(-0.001)), decimal(-1, 4, 3));
        for real in [1e38, 1e-40, f64::NAN, f64::INFINITY] {
            assert_eq!(as_decimal(&lit(real)), None);
        }
    }
}
