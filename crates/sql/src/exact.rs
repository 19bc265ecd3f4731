//! Keeps DataFusion's coercions from bending a number or a date.
//!
//! A literal such as `19.99` is planned as a DOUBLE. Beside a DECIMAL or a FLOAT it stands for the digits that were
//! typed, and not for the double that is nearest to them.

use crate::kernel::{INTERVAL, Kernel, step_micros, with_added_zero};
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, TimeUnit};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::functions::datetime::expr_fn::date_trunc;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Between, BinaryExpr, Case, Cast, Expr, ExprSchemable, Operator, TryCast, cast, lit};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use std::mem::take;

pub fn rewrite(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    use Operator::*;
    round_bounds(&mut expr, schema);
    match &mut expr {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom,
            right,
        }) => align(vec![left, right], schema),
        Expr::Between(Between { expr, low, high, .. }) => align(vec![expr, low, high], schema),
        Expr::Case(Case { expr: Some(tested), when_then_expr, .. }) => {
            let sides = [tested].into_iter().chain(when_then_expr.iter_mut().map(|(when, _)| when));
            let mut sides: Vec<_> = sides.map(|side| &mut **side).collect();
            merge_zeros(&mut sides, schema)?;
            align(sides, schema);
        }
        Expr::InList(InList { expr, list, .. }) => {
            // A long list is searched by bits, in which the two zeros differ.
            let has_zero = list.iter().filter_map(Expr::as_literal).any(is_zero);
            if has_zero && expr.get_type(schema).is_ok_and(|ty| ty.is_floating()) {
                list.retain(|item| !item.as_literal().is_some_and(is_zero));
                list.extend([0.0, -0.0].map(lit::<f32>));
            }
            let varies = list.iter().any(Expr::any_column_refs);
            let mut sides: Vec<_> = [&mut **expr].into_iter().chain(list).collect();
            if varies {
                merge_zeros(&mut sides, schema)?;
            }
            align(sides, schema);
        }
        Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field }) => {
            if let Some(digits) = as_decimal(expr).filter(|_| field.data_type().is_decimal()) {
                **expr = digits;
            }
        }
        Expr::ScalarFunction(call) if call.name() == "date_part" => {
            if let [part, value] = &mut call.args[..]
                && value.get_type(schema).is_ok_and(|ty| is_length_of_time(&ty))
            {
                let name = part.as_literal().and_then(|name| name.try_as_str()?).unwrap_or_default().to_lowercase();
                // DataFusion's own leave out the fraction of the second.
                let of_minute = |value| Kernel::Micros.call(vec![value]) % lit(60_000_000_i64);
                match name.trim_end_matches('s') {
                    "microsecond" => expr = cast(of_minute(take(value)), DataType::Int32),
                    "millisecond" => expr = cast(of_minute(take(value)) / lit(1000_i64), DataType::Int32),
                    _ if matches!(value.get_type(schema), Ok(DataType::Duration(_))) => {
                        *value = Kernel::Span.call(vec![take(value)]);
                    }
                    _ => {}
                }
            }
        }
        // Behind a cast, the digits would not count for a decimal's type until the other branches of a choice have it.
        Expr::ScalarFunction(call) if call.name() == "round" => {
            if let [_, Expr::Literal(digits @ ScalarValue::Int64(_), _)] = &mut call.args[..] {
                *digits = digits.cast_to(&DataType::Int32)?;
            }
        }
        // The kernel fails where an integer would wrap, and gives a NaN no sign.
        Expr::Negative(value) => {
            if let Some(ty) = value.get_type(schema).ok().filter(|ty| ty.is_signed_integer() || ty.is_floating()) {
                expr = Kernel::Multiply.call(vec![cast(take(&mut **value), ty.clone()), cast(lit(-1), ty)]);
            }
        }
        _ => return Ok(Transformed::no(expr)),
    }
    Ok(Transformed::yes(expr))
}

/// Rounds a bound on a time in seconds or milliseconds to that unit, in the direction that keeps the answer. Unlike a
/// comparison in microseconds, that still prunes.
fn round_bounds(test: &mut Expr, schema: &DFSchema) {
    use Operator::*;
    let round = |time: &Expr, bound: &mut Expr, is_up: bool| {
        if let Ok(ty @ DataType::Timestamp(unit, _)) = time.get_type(schema)
            && is_coarse(&ty)
            && time.any_column_refs()
            && may_be_finer(bound, unit, schema)
        {
            let fine = cast(take(bound), DataType::Timestamp(TimeUnit::Microsecond, None));
            let lead = ScalarValue::DurationMicrosecond(Some(if is_up { step_micros(unit) - 1 } else { 0 }));
            let unit = if unit == TimeUnit::Second { "second" } else { "millisecond" };
            *bound = cast(date_trunc(lit(unit), fine + lit(lead)), ty);
        }
    };
    match test {
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Lt | LtEq | Gt | GtEq), right }) => {
            round(left, right, matches!(op, Lt | GtEq));
            round(right, left, matches!(op, Gt | LtEq));
        }
        Expr::Between(Between { expr, low, high, .. }) => {
            round(expr, low, true);
            round(expr, high, false);
        }
        _ => {}
    }
}

/// For what compares floats by their bits.
fn merge_zeros(sides: &mut [&mut Expr], schema: &DFSchema) -> Result<()> {
    for side in sides.iter_mut().filter(|side| side.any_column_refs()) {
        if let Some(ty) = side.get_type(schema).ok().filter(DataType::is_floating) {
            **side = with_added_zero(take(side), &ty)?;
        }
    }
    Ok(())
}

fn is_coarse(ty: &DataType) -> bool {
    matches!(ty, DataType::Timestamp(TimeUnit::Second | TimeUnit::Millisecond, _))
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
    if let Some(DataType::Timestamp(unit, zone)) = find(&|ty, side| is_coarse(ty) && side.any_column_refs())
        && find(&|_, side| may_be_finer(side, unit, schema)).is_some()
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

/// Whether it is a constant that may have digits below `unit`. The value of one like `now()` is not yet known.
fn may_be_finer(time: &Expr, unit: TimeUnit, schema: &DFSchema) -> bool {
    let simplifier = ExprSimplifier::new(SimplifyContext::default());
    let micros = cast(time.clone(), DataType::Timestamp(TimeUnit::Microsecond, None));
    match simplifier.coerce(micros, &DFSchema::empty()).and_then(|micros| simplifier.simplify(micros)) {
        _ if time.any_column_refs() => false,
        Ok(Expr::Literal(ScalarValue::TimestampMicrosecond(micros, _), _)) => {
            micros.is_some_and(|micros| micros % step_micros(unit) != 0)
        }
        _ => matches!(time.get_type(schema), Ok(DataType::Timestamp(own, _)) if own > unit),
    }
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
