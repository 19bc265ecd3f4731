//! Operators and types as DuckDB has them: `/` gives a fraction, integers never wrap, and times count microseconds.

use crate::branches::{CASE, settled_case};
use crate::describe::type_name;
use crate::kernel::{INTERVAL, Kernel, step_micros};
use crate::macros::{PLAIN_NAN, SCALAR};
use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::functions::core::expr_fn::nullif;
use datafusion::functions::math::expr_fn::{round, trunc};
use datafusion::functions::{datetime::expr_fn as time, regex::expr_fn::regexp_replace};
use datafusion::functions::{string::expr_fn as string, unicode::expr_fn::character_length};
use datafusion::functions_nested::expr_fn::{array_concat, array_has, array_length};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr, TypePlanner};
use datafusion::logical_expr::type_coercion::binary::BinaryTypeCoercer;
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, binary_expr, cast, lit, when};
use datafusion::sql::sqlparser::ast::{self, ArrayElemTypeDef, BinaryOperator, ExactNumberInfo, TimezoneInfo};

const UTC: &str = "+00:00";
const MAX_FIXED_ITEMS: u64 = 4096;
/// The fields of `strftime` that DataFusion spells otherwise. A literal `%` is set aside meanwhile.
const TIME_FIELDS: [(&str, &str); 7] =
    [("%%", "\0"), ("%f", "%6f"), ("%g", "%3f"), ("%n", "%9f"), ("%c", "%F %T"), ("%x", "%F"), ("\0", "%%")];

#[derive(Debug)]
pub struct DuckDb;

impl ExprPlanner for DuckDb {
    fn plan_binary_op(&self, raw: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator::*;
        if !matches!(raw.op, Plus | Minus | Multiply | Divide | DuckIntegerDivide | Modulo | StringConcat | Custom(_)) {
            return Ok(PlannerResult::Original(raw));
        }
        // The planner reports an unknown column itself, later.
        let [one, other] = [&raw.left, &raw.right].map(|side| side.get_type(schema).unwrap_or(DataType::Null));
        let both = |test: fn(&DataType) -> bool| [&one, &other].iter().all(|ty| test(ty) || ty.is_null());
        let is_whole = |ty: &DataType| ty.is_integer() || matches!(ty, DataType::Decimal128(_, 0));
        let RawBinaryExpr { op, left, right } = raw;
        Ok(PlannerResult::Planned(match op {
            Custom(name) if name == CASE => settled_case(left, schema),
            Custom(name)
                if name == "#nearest"
                    && let DataType::Timestamp(unit, _) = other =>
            {
                nearest(left, unit)
            }
            // DataFusion takes a subquery's value to be never NULL if its column is not, though it may have no row.
            Custom(name) if name == SCALAR && !left.nullable(schema)? => Kernel::Same.call(vec![left]),
            // Its own tells the two zeros apart, and gives a float for an integer.
            Custom(name) if name == "#nullif" && (one.is_floating() || other.is_floating()) => {
                when(left.clone().eq(right).is_not_true(), left).end()?
            }
            Custom(name) if name == PLAIN_NAN => with_plain_nan(left, schema),
            Custom(name) if name.starts_with('#') => by_type(&name, left, &one, right),
            Plus | Minus | Multiply if [&one, &other].iter().all(|ty| ty.is_integer() || ty.is_floating()) => {
                let ty = BinaryTypeCoercer::new(&one, &Operator::Plus, &other).get_result_type()?;
                let (kernel, operator) = match op {
                    Plus => (Kernel::Add, Operator::Plus),
                    Minus => (Kernel::Subtract, Operator::Minus),
                    _ => (Kernel::Multiply, Operator::Multiply),
                };
                // Only a decimal holds both a UBIGINT and a signed integer, and decimals never wrap.
                match ty.is_decimal() {
                    true => binary_expr(left, operator, right),
                    false => kernel.call(vec![cast(left, ty.clone()), cast(right, ty)]),
                }
            }
            Plus | Minus
                if [(&one, &other), (&other, &one)]
                    .iter()
                    .any(|sides| matches!(sides, (DataType::Date32, DataType::Interval(_)))) =>
            {
                let widened = |side, ty: &DataType| if *ty == DataType::Date32 { micros(side) } else { side };
                binary_expr(
                    widened(left, &one),
                    if op == Plus { Operator::Plus } else { Operator::Minus },
                    widened(right, &other),
                )
            }
            // DataFusion would cut the days down to 32 bits.
            Plus | Minus if one == DataType::Date32 && other.is_integer() => binary_expr(
                left,
                if op == Plus { Operator::Plus } else { Operator::Minus },
                cast(right, DataType::Int32),
            ),
            Plus if one.is_integer() && other == DataType::Date32 => right + cast(left, DataType::Int32),
            StringConcat if matches!((&one, &other), (DataType::List(_), DataType::List(_))) => {
                when(left.clone().is_not_null().and(right.clone().is_not_null()), array_concat(vec![left, right]))
                    .end()?
            }
            StringConcat => {
                let raw = RawBinaryExpr { op, left: as_text(left, &one), right: as_text(right, &other) };
                return Ok(PlannerResult::Original(raw));
            }
            Modulo if one.is_floating() || other.is_floating() => with_plain_nan(left % right, schema),
            DuckIntegerDivide if both(is_whole) => cast(left, DataType::Int64) / cast(right, DataType::Int64),
            Divide | DuckIntegerDivide if both(DataType::is_numeric) => {
                let is_narrow =
                    [&one, &other].contains(&&DataType::Float32) && ![&one, &other].contains(&&DataType::Float64);
                let ty = if is_narrow { DataType::Float32 } else { DataType::Float64 };
                Kernel::Divide.call(vec![cast(left, ty.clone()), cast(right, ty)])
            }
            op => return Ok(PlannerResult::Original(RawBinaryExpr { op, left, right })),
        }))
    }
}

/// The processor's own NaN may have a sign, and would then be less than any number.
fn with_plain_nan(value: Expr, schema: &DFSchema) -> Expr {
    match value.get_type(schema) {
        Ok(ty) if ty.is_floating() => Kernel::Multiply.call(vec![value, cast(lit(1), ty)]),
        _ => value,
    }
}

fn micros(value: Expr) -> Expr {
    cast(value, DataType::Timestamp(TimeUnit::Microsecond, None))
}

/// Rounds a time in microseconds, so that a cast to `unit` cuts nothing off.
fn nearest(time: Expr, unit: TimeUnit) -> Expr {
    Kernel::RoundTime.call(vec![time, lit(step_micros(unit))])
}

/// A time as DuckDB spells it. Any other value stays as it is.
fn as_text(value: Expr, ty: &DataType) -> Expr {
    let DataType::Timestamp(_, zone) = ty else { return value };
    let (text, ending) = (time::to_char(value, lit("%Y-%m-%d %H:%M:%S%.9f")), if zone.is_some() { "+00" } else { "" });
    regexp_replace(text, lit(r"\.?0*$"), lit(ending), None)
}

/// A function of `macros` that depends on `ty`, which is that of `value`.
fn by_type(name: &str, value: Expr, ty: &DataType, other: Expr) -> Expr {
    let translated = |format, (theirs, own)| string::replace(format, lit(theirs), lit(own));
    let strftime = |time, format| time::to_char(micros(time), TIME_FIELDS.into_iter().fold(format, translated));
    match (name, ty) {
        ("#summand", DataType::Int64 | DataType::UInt64) => Kernel::Widen.call(vec![value]),
        ("#summand", DataType::Boolean) => cast(value, DataType::Int32),
        ("#real", _) if ty.is_integer() || ty.is_decimal() => cast(value, DataType::Float64),
        // DuckDB rounds a literal such as 2.5 as the decimal that it is there, away from zero.
        ("#rounded", _) if ty.is_decimal() || ty.is_floating() && value.as_literal().is_some() => round(vec![value]),
        ("#rounded", _) if ty.is_floating() => Kernel::RoundToEven.call(vec![cast(value, DataType::Float64)]),
        // The optimiser would compare the value from before the cast, which may have rounded it or made it NULL.
        ("#cast", _) if value.any_column_refs() => Kernel::Same.call(vec![value]),
        ("#origin", _) => {
            let constant = if let Expr::Cast(own) = &value { own.expr.as_literal() } else { value.as_literal() };
            let width = constant.and_then(|own| own.cast_to(&INTERVAL).ok());
            let has_months = matches!(width, Some(ScalarValue::IntervalMonthDayNano(Some(own))) if own.months != 0);
            micros(lit(if has_months { "2000-01-01" } else { "2000-01-03" }))
        }
        ("#trunc", _) if ty.is_integer() => value,
        ("#trunc", _) => trunc(vec![value]),
        ("#trunc_to", _) if ty.is_integer() => {
            cast(trunc(vec![cast(value, DataType::Decimal128(20, 0)), other]), ty.clone())
        }
        ("#trunc_to", _) => trunc(vec![value, other]),
        ("#timestamp", DataType::Date32) => micros(value),
        ("#nullif", _) => nullif(value, other),
        ("#text", _) => as_text(value, ty),
        ("#alike", _) if ty.is_binary() || ty.is_temporal() => cast(other, ty.clone()),
        ("#local", DataType::Timestamp(_, Some(_))) => time::to_local_time(vec![other]),
        ("#alike" | "#local", _) => other,
        ("#typeof", _) => lit(ScalarValue::Utf8View(Some(type_name(ty)))),
        ("#length", DataType::List(_) | DataType::FixedSizeList(..)) => cast(array_length(value), DataType::Int64),
        ("#length", _) => cast(character_length(value), DataType::Int64),
        ("#contains", DataType::List(_) | DataType::FixedSizeList(..)) => array_has(value, other),
        ("#contains", _) => string::contains(value, other),
        ("#epoch_ms", _) if ty.is_integer() => micros(time::to_timestamp_millis(vec![value])),
        ("#epoch_ms", _) => {
            let rounded = nearest(micros(value), TimeUnit::Millisecond);
            cast(cast(rounded, DataType::Timestamp(TimeUnit::Millisecond, None)), DataType::Int64)
        }
        ("#epoch_us", DataType::Time32(_) | DataType::Time64(_)) => {
            cast(cast(value, DataType::Time64(TimeUnit::Microsecond)), DataType::Int64)
        }
        ("#epoch_us", _) => cast(micros(value), DataType::Int64),
        ("#strftime", _) if ty.is_temporal() => strftime(value, other),
        ("#strftime", _) => strftime(other, value),
        _ => value,
    }
}

/// The coarsest that has so many digits after the point.
fn unit_of(digits: Option<u64>) -> TimeUnit {
    match digits {
        Some(0) => TimeUnit::Second,
        Some(1..=3) => TimeUnit::Millisecond,
        None | Some(4..=6) => TimeUnit::Microsecond,
        Some(7..) => TimeUnit::Nanosecond,
    }
}

/// The items that a value of the type has, even when it is NULL.
fn fixed_items(ty: &ast::DataType) -> u64 {
    match ty {
        ast::DataType::Array(ArrayElemTypeDef::SquareBracket(item, Some(size))) => {
            size.saturating_mul(fixed_items(item))
        }
        ast::DataType::Struct(members, _) => {
            members.iter().map(|member| fixed_items(&member.field_type)).fold(0, u64::saturating_add)
        }
        _ => 1,
    }
}

impl TypePlanner for DuckDb {
    fn plan_type_field(&self, ty: &ast::DataType) -> Result<Option<FieldRef>> {
        use ast::DataType::*;
        let planned = match ty {
            Timestamp(digits, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone) => {
                DataType::Timestamp(unit_of(*digits), Some(UTC.into()))
            }
            Timestamp(digits, _) | Datetime(digits) => DataType::Timestamp(unit_of(*digits), None),
            Decimal(ExactNumberInfo::None) | Numeric(ExactNumberInfo::None) => DataType::Decimal128(18, 3),
            HugeInt | UHugeInt => DataType::Decimal128(38, 0),
            UBigInt => DataType::UInt64,
            USmallInt => DataType::UInt16,
            UTinyInt => DataType::UInt8,
            Blob(None) => DataType::BinaryView,
            Uuid | JSON => DataType::Utf8View,
            Custom(name, _) if name.to_string().eq_ignore_ascii_case("uinteger") => DataType::UInt32,
            Array(_) if fixed_items(ty) > MAX_FIXED_ITEMS => {
                return plan_err!("an array of a fixed size has at most {MAX_FIXED_ITEMS} items; leave the size out");
            }
            _ => return Ok(None),
        };
        Ok(Some(Field::new("", planned, true).into()))
    }
}
