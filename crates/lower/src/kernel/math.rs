//! Mathematical kernels.

use super::{Call, Datum, plain_nans};
use arrow::array::ArrayRef;
use arrow::datatypes::Float64Type;
use std::sync::Arc;
use weir_types::Result;
use weir_yql::MathFn::{self, *};

pub fn run(call: &Call, function: MathFn) -> Result<ArrayRef> {
    let results = match function {
        Sqrt => unary(call, f64::sqrt),
        Cbrt => unary(call, f64::cbrt),
        Exp => unary(call, f64::exp),
        Exp2 => unary(call, f64::exp2),
        Log => unary(call, f64::ln),
        Log2 => unary(call, f64::log2),
        Log10 => unary(call, f64::log10),
        Floor => unary(call, f64::floor),
        Ceil => unary(call, f64::ceil),
        Trunc => unary(call, f64::trunc),
        Rint => unary(call, f64::round_ties_even),
        Sin => unary(call, f64::sin),
        Cos => unary(call, f64::cos),
        Tan => unary(call, f64::tan),
        Asin => unary(call, f64::asin),
        Acos => unary(call, f64::acos),
        Atan => unary(call, f64::atan),
        Sinh => unary(call, f64::sinh),
        Cosh => unary(call, f64::cosh),
        Tanh => unary(call, f64::tanh),
        Pow => binary(call, f64::powf),
        Atan2 => binary(call, f64::atan2),
        Hypot => binary(call, f64::hypot),
        Round => binary(call, round),
        Mod => {
            let (a, b) = (call.args[0].integers()?, call.args[1].integers()?);
            call.each_integer(|row| {
                let divisor = b.get(row).filter(|divisor| *divisor != 0)?;
                let left = a.get(row)?.wrapping_rem(divisor);
                Some(if left != 0 && (left < 0) != (divisor < 0) { left + divisor } else { left })
            })
        }
    };
    Ok(plain_nans(&results?))
}

fn unary(call: &Call, function: impl Fn(f64) -> f64) -> Result<ArrayRef> {
    Ok(Arc::new(Datum::rows(call.array(0)?).reals()?.array.unary::<_, Float64Type>(function)))
}

fn binary(call: &Call, function: impl Fn(f64, f64) -> f64) -> Result<ArrayRef> {
    let (a, b) = (call.args[0].reals()?, call.args[1].reals()?);
    call.each_real(|row| Some(function(a.get(row)?, b.get(row)?)))
}

/// Scales by a whole power of ten, which is exact, so that the result is the double nearest to its decimal.
fn round(value: f64, exponent: f64) -> f64 {
    let step = 10f64.powi(exponent.abs().min(308.0) as i32);
    match value * step {
        _ if exponent >= 0.0 => (value / step).round() * step,
        scaled if scaled.abs() < 2f64.powi(52) => scaled.round() / step,
        _ => value,
    }
}
