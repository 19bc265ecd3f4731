//! A decoded Parquet column to the target's type.
//!
//! Whole arrays convert at once, most of them without a copy, when every value fits. Otherwise the values are
//! printed and go through the converters of JSON, which know what is exact and can name each bad one.

use super::print::Printer;
use crate::input::cell::{Cell, PADDING};
use crate::input::convert::{Builder, Doubts, Problem, Rules};
use arrow::array::{Array, ArrayRef, AsArray, Int64Array, PrimitiveArray, make_array, new_null_array};
use arrow::buffer::Buffer;
use arrow::compute::{CastOptions, cast_with_options, concat};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Int32Type, Int64Type, IntervalDayTime,
    IntervalDayTimeType, IntervalUnit, TimeUnit,
};
use std::sync::Arc;
use weir_types::text::MICROS_PER_DAY;
use weir_types::{Column, Result, YqlType, bail};

/// How much text is printed before it is converted, which keeps positions within a cell's reach.
const PRINTED_BYTES: usize = 16 << 20;

/// Appends the rows that cannot be converted to `faults`.
pub(super) fn convert(
    array: &ArrayRef,
    source: &Printer,
    column: &Column,
    rules: &Rules,
    faults: &mut Vec<(usize, String)>,
) -> Result<ArrayRef> {
    let Some(converted) = at_once(array, column.ty.required(), rules) else {
        return through_text(array, source, column, rules, faults);
    };
    if let Some(nulls) = converted.nulls().filter(|nulls| nulls.null_count() > 0 && !column.ty.is_nullable()) {
        let rows = nulls.iter().enumerate().filter(|(_, is_valid)| !is_valid);
        faults.extend(rows.map(|(row, _)| (row, Problem::Null.describe(column, b""))));
    }
    Ok(converted)
}

pub(super) fn fits(array: &ArrayRef, ty: &YqlType, rules: &Rules) -> bool {
    let (column, mut faults) = (Column::new("", ty.clone().nullable()), Vec::new());
    Printer::new(array, false).and_then(|source| convert(array, &source, &column, rules, &mut faults)).is_ok()
        && faults.is_empty()
}

fn at_once(array: &ArrayRef, ty: &YqlType, rules: &Rules) -> Option<ArrayRef> {
    use DataType::*;
    let layout = ty.arrow_type();
    match (array.data_type(), ty) {
        (Null, _) => Some(new_null_array(&layout, array.len())),
        (Boolean, YqlType::Bool) | (FixedSizeBinary(16), YqlType::Uuid) => Some(array.clone()),
        (Float16 | Float32, YqlType::Float) | (Float16 | Float32 | Float64, YqlType::Double) => {
            strict_cast(array, &layout)
        }
        (Utf8View | BinaryView, YqlType::Utf8 | YqlType::String | YqlType::Yson) => strict_cast(array, &layout),
        (Date32, YqlType::Date | YqlType::Date32) => {
            let (days, range) = (array.as_primitive::<Date32Type>(), ty.range()?);
            all_within(days, *range.start() as i32, *range.end() as i32).then(|| array.clone())
        }
        (Decimal128(_, own_scale), YqlType::Decimal { scale, .. }) if *own_scale == *scale as i8 => {
            let (decimals, range) = (array.as_primitive::<Decimal128Type>(), ty.range()?);
            let all_fit = all_within(decimals, *range.start(), *range.end());
            all_fit.then(|| Arc::new(decimals.clone().with_data_type(layout)) as _)
        }
        (own, YqlType::Float | YqlType::Double) if own.is_integer() => {
            let limit = 1 << if *ty == YqlType::Float { f32::MANTISSA_DIGITS } else { f64::MANTISSA_DIGITS };
            all_within(&counts(array)?, -limit, limit).then(|| strict_cast(array, &layout))?
        }
        (own, _) if own.is_integer() && layout.is_integer() => strict_cast(array, &layout),
        (Interval(IntervalUnit::DayTime), _) if matches!(layout, Duration(_)) => {
            let micros = |span: IntervalDayTime| {
                let days = i64::from(span.days).checked_mul(MICROS_PER_DAY);
                days.and_then(|days| days.checked_add(i64::from(span.milliseconds) * 1000)).ok_or(())
            };
            as_time(array.as_primitive::<IntervalDayTimeType>().try_unary(micros).ok()?, ty)
        }
        // Whoever picks an integer for nanoseconds means to keep them, but it would count microseconds.
        (Timestamp(TimeUnit::Nanosecond, _), YqlType::Int64)
            if !rules.allow_rounding && counts(array)?.iter().flatten().any(|nanos| nanos % 1000 != 0) =>
        {
            None
        }
        (Timestamp(_, None), _) if rules.zone.is_some() && layout != Date32 => None,
        (own, _) if own.is_integer() && ty.unit_micros().is_some() => as_time(counts(array)?, ty),
        (Date32 | Date64, _) if rules.zone.is_some() && layout != Date32 => None,
        (own, _) => {
            let is_span = matches!(own, Duration(_) | Time32(_) | Time64(_));
            let same_kind = is_span == matches!(layout, Duration(_));
            let unit = match ty.unit_micros() {
                Some(unit) if same_kind => unit,
                None if *ty == YqlType::Int64 && !matches!(own, Date32 | Date64) => 1,
                _ => return None,
            };
            let scaled = rescale(counts(array)?, unit_nanos(own)?, unit * 1000)?;
            if *ty == YqlType::Int64 { Some(Arc::new(scaled)) } else { as_time(scaled, ty) }
        }
    }
}

fn strict_cast(array: &dyn Array, layout: &DataType) -> Option<ArrayRef> {
    cast_with_options(array, layout, &CastOptions { safe: false, ..CastOptions::default() }).ok()
}

/// The nanoseconds in one step of a date, time or duration.
pub(super) fn unit_nanos(layout: &DataType) -> Option<i64> {
    use DataType::*;
    Some(match layout {
        Date32 => MICROS_PER_DAY * 1000,
        Date64 => 1_000_000,
        Timestamp(unit, _) | Duration(unit) | Time32(unit) | Time64(unit) => match unit {
            TimeUnit::Second => 1_000_000_000,
            TimeUnit::Millisecond => 1_000_000,
            TimeUnit::Microsecond => 1000,
            TimeUnit::Nanosecond => 1,
        },
        _ => return None,
    })
}

/// The integers that an integer or time array holds.
pub(super) fn counts(array: &ArrayRef) -> Option<Int64Array> {
    let plain = match array.data_type().primitive_width()? {
        _ if array.data_type().is_integer() => array.clone(),
        4 => relabel(array, DataType::Int32)?,
        _ => relabel(array, DataType::Int64)?,
    };
    Some(strict_cast(&plain, &DataType::Int64)?.as_primitive().clone())
}

fn relabel(array: &dyn Array, layout: DataType) -> Option<ArrayRef> {
    array.to_data().into_builder().data_type(layout).build().ok().map(make_array)
}

/// Digits below a microsecond are cut, and any others must be zero.
fn rescale(counts: Int64Array, from_nanos: i64, to_nanos: i64) -> Option<Int64Array> {
    let exactly =
        |scale: &dyn Fn(i64) -> Option<i64>| counts.try_unary::<_, Int64Type, ()>(|count| scale(count).ok_or(())).ok();
    match (from_nanos, to_nanos) {
        _ if from_nanos == to_nanos => Some(counts),
        (1, _) => rescale(counts.unary(|nanos| nanos.div_euclid(1000)), 1000, to_nanos),
        // The usual divisors are constants, which turns division into multiplication.
        (1000, 1_000_000_000) => divide::<1_000_000>(&counts),
        (1_000_000, 1_000_000_000) => divide::<1000>(&counts),
        _ if from_nanos > to_nanos => {
            let factor = from_nanos / to_nanos;
            all_within(&counts, i64::MIN / factor, i64::MAX / factor)
                .then(|| counts.unary(|count| count.wrapping_mul(factor)))
        }
        _ => exactly(&|count| (count % (to_nanos / from_nanos) == 0).then_some(count / (to_nanos / from_nanos))),
    }
}

fn divide<const DIVISOR: i64>(counts: &Int64Array) -> Option<Int64Array> {
    counts.try_unary(|count| if count % DIVISOR == 0 { Ok(count / DIVISOR) } else { Err(()) }).ok()
}

fn all_within<T: ArrowPrimitiveType>(counts: &PrimitiveArray<T>, low: T::Native, high: T::Native) -> bool {
    // What lies under a NULL is almost always in range too, and ignoring validity lets the loop be vectorised.
    let is_within = |count| (count >= low) & (count <= high);
    counts.values().iter().fold(true, |all, &count| all & is_within(count)) || counts.iter().flatten().all(is_within)
}

fn as_time(counts: Int64Array, ty: &YqlType) -> Option<ArrayRef> {
    let (range, layout) = (ty.range()?, ty.arrow_type());
    match layout {
        _ if !all_within(&counts, *range.start() as i64, *range.end() as i64) => None,
        DataType::Date32 => relabel(&counts.unary::<_, Int32Type>(|days| days as i32), layout),
        _ => relabel(&counts, layout),
    }
}

fn through_text(
    array: &ArrayRef,
    source: &Printer,
    column: &Column,
    rules: &Rules,
    faults: &mut Vec<(usize, String)>,
) -> Result<ArrayRef> {
    let rules = Rules { exact_floats: array.data_type().is_numeric(), ..rules.clone() };
    let wants_digits =
        column.ty.required().range().is_some() && !matches!(column.ty.required(), YqlType::Decimal { .. });
    let (mut parts, mut first) = (Vec::new(), 0);
    while first < array.len() {
        let (mut text, mut cells) = (Vec::new(), Vec::new());
        while first + cells.len() < array.len() && text.len() < PRINTED_BYTES {
            let start = text.len();
            let kind = source.push_cell(&mut text, first + cells.len(), wants_digits);
            if text.len() - start > Cell::MAX_BYTES {
                bail!(BadRequest, "a value of column `{}` is longer than {} MB", column.name, Cell::MAX_BYTES >> 20);
            }
            cells.push(Cell::new(kind, start, text.len()));
        }
        let is_utf8 = source.prints_utf8();
        text.extend_from_slice(&[0; PADDING]);
        let text = Buffer::from_vec(text);
        let mut builder = Builder::new(&column.ty, &rules, &text);
        let describe = |(row, problem): (usize, Problem)| {
            // Parquet has no encoding to name.
            let problem = if problem == Problem::NotUtf8 { Problem::Malformed } else { problem };
            (first + row, problem.describe(column, cells[row].raw(&text)))
        };
        faults.extend(builder.append(&cells, is_utf8).map(describe));
        parts.push(builder.finish(&text, &mut Doubts::default())?);
        first += cells.len();
    }
    Ok(concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
}
