//! Conversions between types. A value with no counterpart becomes NULL, or fails the query.

use super::arithmetic::bit_cast;
use super::datum::{as_bytes, counts};
use super::nested::{compact, item_field, just, list_of, member, present, struct_of, with_nulls, without_null_items};
use super::views::as_utf8;
use super::{Call, Datum, from_text, time, write_strings};
use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Int64Array, StringViewArray, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::compute::cast as arrow_cast;
use arrow::datatypes::{DataType, Date32Type, Decimal128Type, Float64Type, Int64Type};
use std::sync::Arc;
use weir_types::YqlType::{self, *};
use weir_types::text::{self, DECIMAL_INF, DECIMAL_NAN, Formatter, MICROS_PER_DAY, MICROS_PER_SECOND, SECONDS_PER_DAY};
use weir_types::{Result, bail, error};
use weir_yql::TypeClass;

pub fn call(call: &Call, must_fit: bool) -> Result<ArrayRef> {
    let values = call.array(0)?;
    if call.arg_type(0).is_string() && *call.ty == Json {
        // One pass checks the documents, and finds their members for the calls that will read them.
        let documents = call.known.json.lock().validate(&as_bytes(&values))?;
        if !must_fit || documents.null_count() == values.null_count() {
            return Ok(documents);
        }
    }
    convert(&values, &call.nodes[0].ty, call.full_type, must_fit)
}

pub fn cast(array: &ArrayRef, from: &YqlType, to: &YqlType) -> Result<ArrayRef> {
    convert(array, from, to, false)
}

fn convert(array: &ArrayRef, from: &YqlType, to: &YqlType, must_fit: bool) -> Result<ArrayRef> {
    let (from_depth, to_depth) = (from.optional_depth(), to.optional_depth());
    let (own, other) = (from.required(), to.required());
    if from == to || own == other && *own != Null {
        return Ok(array.clone());
    } else if *from == Null || *to == Null {
        return Ok(new_null_array(&to.arrow_type(), array.len()));
    } else if to_depth > 1 {
        return match from_depth >= to_depth {
            true => just(convert(&present(array, from)?, own, other, must_fit)?, other, array.logical_nulls()),
            false => just(convert(array, from, other, must_fit)?, other, None),
        };
    } else if from_depth > 1 {
        return convert(&present(array, from)?, own, to, must_fit);
    }
    if let (Some(from_item), Some(to_item)) = (own.item(), other.item()) {
        let (lists, layout) = (compact(array)?, to.arrow_type());
        if from_item == Null && matches!(own, EmptyList | EmptyDict) {
            let none = new_null_array(item_field(&layout)?.data_type(), 0);
            return list_of(&layout, lists.offsets().lengths(), none, lists.nulls().cloned());
        }
        let items = convert(lists.values(), &from_item, &to_item, must_fit)?;
        let lists = super::with_items(&layout, &lists, items)?;
        let lists = if to_item.is_nullable() { lists } else { without_null_items(&lists)? };
        return match (own, other) {
            // Keys that differed may have become equal.
            (Dict(from, _), Dict(to, _)) if from != to => {
                super::list::unique(&layout, lists.as_list(), &member(lists.as_list::<i32>().values(), 0)?)
            }
            _ => Ok(lists),
        };
    }
    if let (Some(from_parts), Some(to_parts)) = (own.parts(), other.parts()) {
        let (mut members, mut nulls) = (Vec::new(), array.nulls().cloned());
        for (index, to_part) in to_parts.into_iter().enumerate() {
            let source = match (own, other) {
                (Struct(from), Struct(to)) => from.iter().position(|from| from.name == to[index].name),
                _ => Some(index).filter(|index| *index < from_parts.len()),
            };
            let converted = match source {
                Some(source) => convert(&member(array, source)?, from_parts[source], to_part, must_fit)?,
                None => new_null_array(&to_part.arrow_type(), array.len()),
            };
            nulls = NullBuffer::union(nulls.as_ref(), converted.nulls().filter(|_| !to_part.is_nullable()));
            members.push(converted);
        }
        return struct_of(&to.arrow_type(), members, nulls, array.len());
    }
    let converted = primitive(array, own, other)?;
    if must_fit && converted.null_count() > array.null_count() {
        let (row, mut value) =
            ((0..array.len()).find(|row| array.is_valid(*row) && converted.is_null(*row)), Vec::new());
        Formatter::new(own, array)?.push(&mut value, row.unwrap_or(0));
        bail!(
            Query,
            "the {own} `{:.60}` is not a valid {other}; CAST gives NULL for such a value",
            value.escape_ascii().to_string()
        );
    }
    Ok(converted)
}

fn primitive(array: &ArrayRef, from: &YqlType, to: &YqlType) -> Result<ArrayRef> {
    let is_text = matches!(array.data_type(), DataType::BinaryView | DataType::Utf8View);
    Ok(match (from, to) {
        (_, String | Yson) if is_text => Arc::new(as_bytes(array)),
        (Utf8 | Json | JsonDocument | DyNumber, Utf8) | (JsonDocument, Json) => array.clone(),
        (_, Utf8) if is_text && let Some(valid) = as_utf8(as_bytes(array)) => valid,
        (_, Utf8 | Json) if is_text => text::parse_array(to, as_bytes(array).iter())?,
        _ if is_text => {
            let texts = Datum::rows(array.clone()).bytes();
            let by_rules = &mut |row| text::parse(to, texts.get(row)?).ok();
            from_text::read(to, (&texts.array, array.len()), &texts, by_rules)?
        }
        (_, String | Utf8) => {
            let formatter = Formatter::new(from, array)?;
            write_strings(array.len(), &to.arrow_type(), |row, out| {
                array.is_valid(row).then(|| formatter.push(out, row))
            })?
        }
        _ if from.is_integer() && to.is_integer() && holds_all(to, from) => bit_cast(array, &to.arrow_type())?,
        (_, Double) if from.is_integer() && *from != Uint64 => {
            Arc::new(counts(array)?.unary::<_, Float64Type>(|count| count as f64))
        }
        (Decimal { scale, .. }, Float | Double) => {
            let reals = array
                .as_primitive::<Decimal128Type>()
                .unary::<_, Float64Type>(|digits| decimal_to_real(digits, *scale));
            arrow_cast(&reals, &to.arrow_type())?
        }
        (Decimal { .. }, _) | (_, Decimal { .. }) => rescale(array, from, to)?,
        _ if from.is_zoned() && to.is_zoned() => time::make(array, from, to)?,
        _ if from.unit_micros().is_none() && to.unit_micros().is_none() => arrow_cast(array, &to.arrow_type())?,
        (_, Float | Double) => arrow_cast(&counts(array)?, &to.arrow_type())?,
        _ => {
            let counts = match from.unit_micros().zip(to.unit_micros()) {
                Some((from, to)) if from > to => {
                    let step = from / to;
                    counts(array)?.unary(|count| count.wrapping_mul(step))
                }
                // Constant divisors become multiplications.
                Some((1, MICROS_PER_SECOND)) => counts(array)?.unary(|count| count.div_euclid(MICROS_PER_SECOND)),
                Some((1, MICROS_PER_DAY)) => counts(array)?.unary(|count| count.div_euclid(MICROS_PER_DAY)),
                Some((from, to)) if from < to => counts(array)?.unary(|count| count.div_euclid(SECONDS_PER_DAY)),
                _ => counts(array)?,
            };
            from_counts(&counts, to)?
        }
    })
}

/// Counts as an integer or time type, NULL where they do not fit. A type with a zone gets GMT.
pub fn from_counts(counts: &Int64Array, ty: &YqlType) -> Result<ArrayRef> {
    if ty.is_zoned() {
        return with_zones(
            counts,
            ty,
            Arc::new(StringViewArray::from_iter_values(std::iter::repeat_n("GMT", counts.len()))),
        );
    }
    let range = ty.range().ok_or_else(|| error!(Internal, "{ty} is not a count"))?;
    let (least, most) = (*range.start() as i64, *range.end().min(&i64::MAX.into()) as i64);
    // A count outside the range makes one of these differences negative, unless the range is so wide as to wrap them.
    let all_fit = match ty {
        Int64 => true,
        Uint64 => counts.values().iter().fold(0, |bits, count| bits | count) >= 0,
        _ => {
            counts.values().iter().fold(0, |bits, count| bits | count.wrapping_sub(least) | most.wrapping_sub(*count))
                >= 0
        }
    };
    let counts = if all_fit {
        counts.clone()
    } else {
        counts.unary_opt::<_, Int64Type>(|count| (least..=most).contains(&count).then_some(count))
    };
    match ty.arrow_type() {
        DataType::Date32 => Ok(Arc::new(counts.unary::<_, Date32Type>(|days| days as i32))),
        layout if layout.is_integer() => bit_cast(&(Arc::new(counts) as ArrayRef), &layout),
        layout => Ok(arrow::array::make_array(counts.into_data().into_builder().data_type(layout).build()?)),
    }
}

fn holds_all(wide: &YqlType, narrow: &YqlType) -> bool {
    wide.range()
        .zip(narrow.range())
        .is_some_and(|(wide, narrow)| wide.contains(narrow.start()) && wide.contains(narrow.end()))
}

pub fn with_zones(counts: &Int64Array, ty: &YqlType, zones: ArrayRef) -> Result<ArrayRef> {
    let instants = with_nulls(from_counts(counts, &ty.unzoned())?, zones.nulls())?;
    let nulls = instants.nulls().cloned();
    struct_of(&ty.arrow_type(), vec![instants, zones], nulls, counts.len())
}

pub fn scale_of(ty: &YqlType) -> u32 {
    if let Decimal { scale, .. } = ty { (*scale).into() } else { 0 }
}

/// The digits of Decimals, or integers of any type.
pub fn digits(array: &ArrayRef) -> Result<Decimal128Array> {
    Ok(match array.data_type() {
        DataType::Decimal128(..) => array.as_primitive().clone(),
        DataType::UInt64 => array.as_primitive::<arrow::datatypes::UInt64Type>().unary(i128::from),
        _ => counts(array)?.unary(i128::from),
    })
}

/// The reverse of [`digits`]; integers that do not fit are NULL.
pub fn from_digits(digits: Decimal128Array, ty: &YqlType) -> Result<ArrayRef> {
    Ok(match ty {
        Decimal { .. } => Arc::new(digits.with_data_type(ty.arrow_type())),
        Uint64 => Arc::new(digits.unary_opt::<_, arrow::datatypes::UInt64Type>(|value| value.try_into().ok())),
        _ => from_counts(&digits.unary_opt(|value| value.try_into().ok()), ty)?,
    })
}

/// `a / b`, rounded half to even.
pub fn divide_rounding(a: i128, b: i128) -> i128 {
    let (quotient, twice_left) = (a / b, (a % b).unsigned_abs() * 2);
    let rounds_away = twice_left > b.unsigned_abs() || twice_left == b.unsigned_abs() && quotient % 2 != 0;
    quotient + if rounds_away { a.signum() * b.signum() } else { 0 }
}

fn rescale(array: &ArrayRef, from: &YqlType, to: &YqlType) -> Result<ArrayRef> {
    let (own, other) = (scale_of(from), scale_of(to));
    let (step, range) =
        (10i128.pow(own.abs_diff(other)), to.range().ok_or_else(|| error!(Internal, "{to} is not a number"))?);
    let converted = digits(array)?.unary_opt(|digits| match digits {
        _ if digits.abs() >= DECIMAL_INF => Some(digits).filter(|_| to.is_decimal()),
        _ if own <= other => digits.checked_mul(step).filter(|digits| range.contains(digits)),
        _ => Some(if to.is_decimal() { divide_rounding(digits, step) } else { digits / step })
            .filter(|digits| range.contains(digits)),
    });
    from_digits(converted, to)
}

fn decimal_to_real(digits: i128, scale: u8) -> f64 {
    match digits.abs() {
        DECIMAL_NAN => f64::NAN,
        DECIMAL_INF => f64::INFINITY * digits.signum() as f64,
        // Both are exact as doubles, so their quotient is the nearest one.
        size if size < 1 << 53 && scale <= 22 => digits as i64 as f64 / 10i128.pow(scale.into()) as f64,
        _ => format!("{digits}e-{scale}").parse().unwrap_or(f64::NAN),
    }
}
