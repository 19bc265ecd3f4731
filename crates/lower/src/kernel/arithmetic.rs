//! Arithmetic on numbers, Decimals and times, and operations on bits.

use super::cast::{digits, divide_rounding, from_digits, scale_of, with_zones};
use super::{Call, Datum, nested};
use arrow::array::{Array, ArrayRef, ArrowNativeTypeOp, AsArray, Decimal128Array, Int64Array, PrimitiveArray};
use arrow::buffer::NullBuffer;
use arrow::compute::kernels::numeric;
use arrow::datatypes::*;
use std::sync::Arc;
use weir_types::text::{DECIMAL_INF, DECIMAL_NAN};
use weir_types::{Result, YqlType, bail};
use weir_yql::Arithmetic::{self, *};
use weir_yql::{Bits, TypeClass};

/// Evaluates `$body` with `$T` as the Arrow type of an integer layout.
macro_rules! with_integer {
    ($layout:expr, $T:ident => $body:expr) => {
        with_integer!($layout, $T => $body; Int8 Int8Type, Int16 Int16Type, Int32 Int32Type, Int64 Int64Type,
            UInt8 UInt8Type, UInt16 UInt16Type, UInt32 UInt32Type, UInt64 UInt64Type)
    };
    ($layout:expr, $T:ident => $body:expr; $($variant:ident $arrow:ident),+) => {
        match $layout {
            $(DataType::$variant => {
                type $T = $arrow;
                $body
            })+
            other => bail!(Internal, "{other} is not an integer"),
        }
    };
}

pub fn arithmetic(call: &Call, operator: Arithmetic) -> Result<ArrayRef> {
    let (a, b) = (&call.args[0], &call.args[1]);
    Ok(match operator {
        _ if call.ty.is_decimal() => decimal(call, operator)?,
        _ if call.ty.unit_micros().is_some() => time(call, operator)?,
        Add => super::plain_nans(&numeric::add_wrapping(a, b)?),
        Subtract => super::plain_nans(&numeric::sub_wrapping(a, b)?),
        Multiply => super::plain_nans(&numeric::mul_wrapping(a, b)?),
        Divide if call.ty.is_float() => super::plain_nans(&numeric::div(a, b)?),
        Remainder if call.ty.is_float() => super::plain_nans(&numeric::rem(a, b)?),
        Divide | Remainder => with_integer!(call.layout, T => divide::<T>(call, operator == Divide)?),
    })
}

fn divide<T: ArrowPrimitiveType>(call: &Call, wants_quotient: bool) -> Result<ArrayRef> {
    let (a, b) = (call.array(0)?, &call.args[1]);
    let (a, divisors) = (a.as_primitive::<T>(), b.cells(b.array.as_primitive::<T>().clone()));
    let apply = |a: T::Native, b| if wants_quotient { a.div_wrapping(b) } else { a.mod_wrapping(b) };
    let minus_one = T::Native::ZERO.sub_wrapping(T::Native::ONE);
    let is_undefined = |a: T::Native, b: T::Native| {
        b.is_zero() || b == minus_one && !a.is_zero() && a.div_wrapping(b) == a && a.is_lt(T::Native::ZERO)
    };
    if let Some(divisor) = divisors.get(0).filter(|divisor| b.is_scalar && divisor.is_gt(T::Native::ZERO)) {
        return Ok(Arc::new(a.unary::<_, T>(|a| apply(a, divisor))));
    }
    let results = a
        .iter()
        .enumerate()
        .map(|(row, a)| a.zip(divisors.get(row)).filter(|(a, b)| !is_undefined(*a, *b)).map(|(a, b)| apply(a, b)));
    Ok(Arc::new(results.collect::<PrimitiveArray<T>>()))
}

/// Applies `combine` to the two arguments as 128-bit integers.
fn each_pair(call: &Call, combine: impl Fn(i128, i128) -> Option<i128>) -> Result<Decimal128Array> {
    let (a, b) = (&call.args[0], &call.args[1]);
    let (a, b) = (a.cells(digits(&a.array)?), b.cells(digits(&b.array)?));
    Ok((0..call.rows).map(|row| combine(a.get(row)?, b.get(row)?)).collect())
}

fn exact(operator: Arithmetic, a: i128, b: i128) -> Option<i128> {
    match operator {
        Add => a.checked_add(b),
        Subtract => a.checked_sub(b),
        Multiply => a.checked_mul(b),
        Divide => a.checked_div(b),
        Remainder => a.checked_rem(b),
    }
}

pub fn real(operator: Arithmetic, a: f64, b: f64) -> f64 {
    match operator {
        Add => a + b,
        Subtract => a - b,
        Multiply => a * b,
        Divide => a / b,
        Remainder => a % b,
    }
}

pub fn checked(call: &Call, operator: Arithmetic) -> Result<ArrayRef> {
    from_digits(each_pair(call, |a, b| exact(operator, a, b))?, call.ty)
}

fn time(call: &Call, operator: Arithmetic) -> Result<ArrayRef> {
    let [left, right, result] =
        [call.arg_type(0), call.arg_type(1), call.ty].map(|ty| i128::from(ty.unit_micros().unwrap_or(1)));
    let counts = each_pair(call, |a, b| {
        let micros = exact(operator, a * left, b * right)?;
        Some(if result == 1 { micros } else { i64::try_from(micros).ok()?.div_euclid(result as i64).into() })
    })?;
    match call.ty.is_zoned() {
        true => {
            with_zones(&counts.unary_opt(|count| count.try_into().ok()), call.ty, nested::member(&call.array(0)?, 1)?)
        }
        false => from_digits(counts, call.ty),
    }
}

/// Digits that are too many for the type become an infinity.
pub fn saturate(digits: i128, greatest: i128) -> i128 {
    if digits.unsigned_abs() > greatest as u128 { DECIMAL_INF * digits.signum() } else { digits }
}

fn decimal(call: &Call, operator: Arithmetic) -> Result<ArrayRef> {
    let greatest = call.ty.range().map_or(0, |range| *range.end());
    // An operand has the result's scale, or is an integer.
    let [unit, left, right] = [call.ty, call.arg_type(0), call.arg_type(1)].map(|ty| 10i128.pow(scale_of(ty)));
    let (left, right) = (unit / left, unit / right);
    let finite = |a: i128, b: i128| match operator {
        Multiply if left * right > 1 || unit == 1 => a.checked_mul(b),
        Multiply => Some(round_quotient(a.checked_mul(b)?, unit)),
        Divide => Some(round_quotient(a.checked_mul(left)?.checked_mul(unit / right)?, b)),
        _ => exact(operator, a.checked_mul(left)?, b.checked_mul(right)?),
    };
    let huge = |a: i128, b: i128| {
        let [a, b, left, right, unit] = [a, b, left, right, unit].map(i256::from_i128);
        let (a, b) = (a * left, b * right);
        let (top, bottom) = match operator {
            Add => (a + b, i256::ONE),
            Subtract => (a - b, i256::ONE),
            Remainder => (a % b, i256::ONE),
            Multiply => (a.checked_mul(b)?, unit),
            Divide => (a.checked_mul(unit)?, b),
        };
        Some(divide_wide(top, bottom))
    };
    let results = each_pair(call, |a, b| {
        if a.abs() >= DECIMAL_INF || b.abs() >= DECIMAL_INF || b == 0 && matches!(operator, Divide | Remainder) {
            return Some(special(operator, a, b));
        }
        let overflow = || i128::MAX * a.signum() * b.signum();
        Some(saturate(finite(a, b).or_else(|| huge(a, b)).unwrap_or_else(overflow), greatest))
    })?;
    from_digits(results, call.ty)
}

/// Rounded, or else the nearest value that fits.
pub fn divide_wide(top: i256, bottom: i256) -> i128 {
    let (quotient, twice_left) = (top / bottom, (top % bottom).wrapping_abs() * i256::from_i128(2));
    let rounds_away =
        twice_left > bottom.wrapping_abs() || twice_left == bottom.wrapping_abs() && quotient.as_i128() % 2 != 0;
    let sign = top.signum() * bottom.signum();
    (quotient + if rounds_away { sign } else { i256::ZERO }).to_i128().unwrap_or(sign.as_i128() * i128::MAX)
}

/// Dividing 64-bit numbers is several times faster.
fn round_quotient(a: i128, b: i128) -> i128 {
    match (u64::try_from(a), u32::try_from(b)) {
        (Ok(a), Ok(b)) => {
            let (quotient, twice_left) = (a / u64::from(b), a % u64::from(b) * 2);
            i128::from(quotient) + i128::from(twice_left + (quotient & 1) > b.into())
        }
        _ => divide_rounding(a, b),
    }
}

/// With an infinity, NaN or a zero divisor only the signs matter, and floats know the rules.
fn special(operator: Arithmetic, a: i128, b: i128) -> i128 {
    let [x, y] = [a, b].map(|digits| match digits.abs() {
        DECIMAL_NAN => f64::NAN,
        DECIMAL_INF => f64::INFINITY * digits.signum() as f64,
        _ => digits.signum() as f64,
    });
    let result = real(operator, x, y);
    match result {
        _ if result.is_nan() => DECIMAL_NAN,
        _ if result.is_infinite() => DECIMAL_INF * result.signum() as i128,
        _ if operator == Remainder => a,
        _ => 0,
    }
}

pub fn negate(call: &Call) -> Result<ArrayRef> {
    let array = call.array(0)?;
    if !call.ty.is_decimal() {
        return Ok(super::plain_nans(&numeric::neg_wrapping(&array)?));
    }
    from_digits(digits(&array)?.unary(|digits| if digits == DECIMAL_NAN { digits } else { -digits }), call.ty)
}

/// Integers of any type as the low bits of Int64s.
pub fn low_bits(array: &ArrayRef) -> Result<Int64Array> {
    if let Some(same) = array.as_primitive_opt::<Int64Type>() {
        return Ok(same.clone());
    }
    Ok(with_integer!(array.data_type(), T => array.as_primitive::<T>().unary(|value| i128::from(value) as i64)))
}

pub fn bit_cast(array: &ArrayRef, layout: &DataType) -> Result<ArrayRef> {
    if array.data_type() == layout {
        return Ok(array.clone());
    }
    let wide = low_bits(array)?;
    if *layout == DataType::UInt64 {
        let (_, values, nulls) = wide.into_parts();
        return Ok(Arc::new(PrimitiveArray::<UInt64Type>::new(values.into_inner().into(), nulls)));
    }
    Ok(with_integer!(layout, T => Arc::new(wide.unary::<_, T>(|value| value as <T as ArrowPrimitiveType>::Native))))
}

pub fn bits(call: &Call, operator: Bits) -> Result<ArrayRef> {
    let (a, b) = (low_bits(&call.array(0)?)?, low_bits(&call.array(1)?)?);
    let width = call.layout.primitive_width().unwrap_or(8) as u64 * 8;
    let (mask, is_signed) = (u64::MAX >> (64 - width), call.layout.is_signed_integer());
    let rotate_left = |a: u64, by: u64| (a << by) | (a & mask).checked_shr((width - by) as u32).unwrap_or(0);
    let values = a.values().iter().zip(b.values()).map(|(signed, b)| {
        let (a, b) = (*signed as u64, *b as u64);
        (match operator {
            Bits::And => a & b,
            Bits::Or => a | b,
            Bits::Xor => a ^ b,
            Bits::ShiftRight if is_signed => (signed >> b.min(63)) as u64,
            Bits::ShiftLeft | Bits::ShiftRight if b >= width => 0,
            Bits::ShiftLeft => a << b,
            Bits::ShiftRight => a >> b,
            Bits::RotateLeft => rotate_left(a, b % width),
            Bits::RotateRight => rotate_left(a, (width - b % width) % width),
        }) as i64
    });
    bit_cast(
        &(Arc::new(Int64Array::new(values.collect(), NullBuffer::union(a.nulls(), b.nulls()))) as ArrayRef),
        call.layout,
    )
}

pub fn abs(call: &Call) -> Result<ArrayRef> {
    let array = call.array(0)?;
    match call.ty {
        YqlType::Float => Ok(Arc::new(array.as_primitive::<Float32Type>().unary::<_, Float32Type>(f32::abs))),
        YqlType::Double => Ok(Arc::new(array.as_primitive::<Float64Type>().unary::<_, Float64Type>(f64::abs))),
        _ if call.layout.is_unsigned_integer() => Ok(array),
        ty if ty.is_integer() => {
            bit_cast(&(Arc::new(low_bits(&array)?.unary::<_, Int64Type>(i64::wrapping_abs)) as ArrayRef), call.layout)
        }
        ty => from_digits(digits(&array)?.unary(i128::abs), ty),
    }
}

/// The sum of each list, in the type of its items; NULL if it has none.
pub fn list_sum(call: &Call) -> Result<ArrayRef> {
    let lists = nested::compact(&call.array(0)?)?;
    if call.ty.is_float() {
        let spans = (0..call.rows).map(|row| nested::span(&lists, row));
        let items = Datum::rows(lists.values().clone()).reals()?;
        let sums: arrow::array::Float64Array =
            spans.map(|span| span.filter_map(|item| items.get(item)).reduce(|a, b| a + b)).collect();
        return Ok(arrow::compute::cast(&sums, call.layout)?);
    }
    // Differences of running totals, which need no branch for the end of each list.
    let lists = nested::without_null_items(&(Arc::new(lists) as ArrayRef))?;
    let (lists, mut total) = (lists.as_list::<i32>(), 0i64);
    let mut totals = vec![0];
    totals.extend(low_bits(lists.values())?.values().iter().map(|item| {
        total = total.wrapping_add(*item);
        total
    }));
    let sums: Int64Array = super::datum::collect(call.rows, |row| {
        Some(nested::span(lists, row))
            .filter(|span| !span.is_empty())
            .map(|span| totals[span.end].wrapping_sub(totals[span.start]))
    });
    bit_cast(&(Arc::new(sums) as ArrayRef), call.layout)
}

/// The sum may be too large for a Decimal where the mean is not.
pub fn list_decimal_mean(call: &Call) -> Result<ArrayRef> {
    let lists = nested::without_null_items(&call.array(0)?)?;
    let lists = lists.as_list::<i32>();
    let items = digits(lists.values())?;
    let mean = |row| {
        let own = Some(&items.values()[nested::span(lists, row)]).filter(|own| !own.is_empty())?;
        let endless = own.iter().copied().filter(|item| item.abs() >= DECIMAL_INF).reduce(|a, b| special(Add, a, b));
        let sum = || own.iter().fold(i256::ZERO, |sum, item| sum + i256::from_i128(*item));
        Some(endless.unwrap_or_else(|| divide_wide(sum(), i256::from_i128(own.len() as i128))))
    };
    from_digits((0..call.rows).map(mean).collect(), call.ty)
}
