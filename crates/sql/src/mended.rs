//! DataFusion's scalar functions, but right where they go wrong.
//!
//! | Function | What DataFusion's does |
//! |---|---|
//! | `repeat`, `lpad`, `range` and their like | Takes whatever memory a count asks for |
//! | `round`, `trunc` | Scales by a power of ten, which may overflow |
//! | `date_trunc` | Counts in nanoseconds, which end in 2262 |

use crate::kernel::micros;
use arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int64Array};
use arrow::compute::{binary, cast, kernels::length::length, try_binary};
use arrow::datatypes::{
    DataType, FieldRef, Float64Type, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, TimeUnit,
};
use datafusion::common::{DataFusionError, Result, ScalarValue, exec_err};
use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};
use itertools::izip;
use std::sync::{Arc, LazyLock};
use weir_types::room::{ITEM_BYTES, check_room, copy_bytes};
use weir_types::text::MICROS_PER_DAY;

#[rustfmt::skip]
const NAMES: [&str; 10] =
    ["repeat", "lpad", "rpad", "array_repeat", "array_resize", "range", "generate_series", "round", "trunc", "date_trunc"];
/// After 400 years, dates and weekdays come round again.
const CYCLE_MICROS: i64 = 146_097 * MICROS_PER_DAY;

pub static MENDED: LazyLock<Vec<Arc<ScalarUDF>>> = LazyLock::new(|| {
    let faulty = SessionStateDefaults::default_scalar_functions().into_iter().filter(|own| NAMES.contains(&own.name()));
    faulty.map(|own| Arc::new(Mended(own).into())).collect()
});

pub fn mended(name: &str) -> &'static ScalarUDF {
    MENDED.iter().find(|own| own.name() == name).expect("it is one of the names")
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Mended(Arc<ScalarUDF>);

impl ScalarUDFImpl for Mended {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn aliases(&self) -> &[String] {
        self.0.aliases()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        self.0.return_field_from_args(args)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let is_scalar = call.args.iter().all(|arg| matches!(arg, ColumnarValue::Scalar(_)));
        let result = match (self.name(), &call.args[..]) {
            ("round" | "trunc", [value, _]) if value.data_type().is_floating() => self.rounded(call)?,
            ("date_trunc", [_, time]) if is_far(time) => self.truncated(call)?,
            ("round" | "trunc" | "date_trunc", _) => return self.0.invoke_with_args(call),
            (name, args) => {
                let bytes = result_bytes(name, &ColumnarValue::values_to_arrays(args)?)?;
                check_room(bytes as usize).map_err(|error| DataFusionError::External(error.into()))?;
                return self.0.invoke_with_args(call);
            }
        };
        Ok(if is_scalar { ScalarValue::try_from_array(&result, 0)?.into() } else { result.into() })
    }
}

impl Mended {
    /// Where scaling overflows, there are no digits to drop, or none to keep.
    fn rounded(&self, call: ScalarFunctionArgs) -> Result<ArrayRef> {
        let args = ColumnarValue::values_to_arrays(&call.args)?;
        let results = self.0.invoke_with_args(call)?.into_array(args[0].len())?;
        let own = reals(&results)?;
        if own.values().iter().all(|result| result.is_finite()) {
            return Ok(results);
        }
        let mend = |(result, value, digits): (Option<f64>, Option<f64>, Option<f64>)| match result? {
            result if result.is_finite() || !value?.is_finite() => Some(result),
            _ => {
                if digits? < 0.0 {
                    Some(0.0)
                } else {
                    value
                }
            }
        };
        let [values, digits] = [reals(&args[0])?, reals(&args[1])?];
        Ok(cast(&izip!(&own, &values, &digits).map(mend).collect::<Float64Array>(), results.data_type())?)
    }

    /// Takes each time to the same day of a year from 1770 to 2170, and back.
    fn truncated(&self, mut call: ScalarFunctionArgs) -> Result<ArrayRef> {
        let times = ColumnarValue::values_to_arrays(&call.args)?.swap_remove(1);
        let micros = counts(&times)?;
        let shifts: Int64Array = micros.unary(|own| own.saturating_add(CYCLE_MICROS / 2).div_euclid(CYCLE_MICROS));
        let shifts: Int64Array = shifts.unary(|cycles| cycles.saturating_mul(CYCLE_MICROS));
        let near: Int64Array = binary(&micros, &shifts, i64::wrapping_sub)?;
        call.args[1] = cast(&near, times.data_type())?.into();
        let results = self.0.invoke_with_args(call)?.into_array(times.len())?;
        let back: Int64Array = try_binary(&counts(&results)?, &shifts, arrow::array::ArrowNativeTypeOp::add_checked)?;
        Ok(cast(&back, results.data_type())?)
    }
}

fn reals(numbers: &ArrayRef) -> Result<Float64Array> {
    Ok(cast(numbers, &DataType::Float64)?.as_primitive::<Float64Type>().clone())
}

fn counts(times: &ArrayRef) -> Result<Int64Array> {
    Ok(cast(times, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
}

fn is_far(time: &ColumnarValue) -> bool {
    let has_far = |micros: Int64Array| micros.iter().flatten().any(|own| own.unsigned_abs() > CYCLE_MICROS as u64 / 2);
    matches!(time.data_type(), DataType::Timestamp(TimeUnit::Microsecond, _))
        && time.to_array(1).and_then(|times| counts(&times)).is_ok_and(has_far)
}

/// About, and 0 where that is not known.
fn result_bytes(name: &str, args: &[ArrayRef]) -> Result<f64> {
    let total = |counts: Float64Array, each: &dyn Fn(usize) -> f64| {
        counts.iter().enumerate().filter_map(|(row, count)| Some(count?.max(0.0) * each(row))).sum()
    };
    let items = |count: &ArrayRef, item: &ArrayRef| {
        let bytes = copy_bytes(item);
        Result::<_>::Ok(total(reals(count)?, &|row| bytes(row).max(ITEM_BYTES) as f64))
    };
    Ok(match (name, args) {
        ("repeat", [text, count]) => {
            let lengths = reals(&length(text)?)?;
            total(reals(count)?, &|row| if lengths.is_valid(row) { lengths.value(row) } else { 0.0 })
        }
        ("lpad" | "rpad", [text, count, ..]) => total(reals(count)?, &|row| text.is_valid(row).into()),
        ("array_repeat", [item, count]) | ("array_resize", [_, count, item]) => items(count, item)?,
        ("array_resize", [_, count]) => items(count, count)?,
        (_, [end]) if end.data_type().is_integer() => items(end, end)?,
        (_, [start, end, step @ ..]) if !end.data_type().is_null() => {
            let (starts, ends, steps) = (places(start)?, places(end)?, step.first().map(places).transpose()?);
            let count = |(row, (start, end)): (usize, (Option<f64>, Option<f64>))| {
                let step = steps.as_ref().map_or(Some(1.0), |steps| steps.is_valid(row).then(|| steps.value(row)))?;
                Some((end? - start?) / step).filter(|own| own.is_finite())
            };
            total(starts.iter().zip(&ends).enumerate().map(count).collect(), &|_| ITEM_BYTES as f64)
        }
        _ => 0.0,
    })
}

/// The bounds or the step of a range, with times in microseconds.
fn places(values: &ArrayRef) -> Result<Float64Array> {
    let Some(steps) = values.as_primitive_opt::<IntervalMonthDayNanoType>() else {
        let is_time = values.data_type().is_temporal();
        let times = is_time.then(|| cast(values, &DataType::Timestamp(TimeUnit::Microsecond, None))).transpose()?;
        return reals(times.as_ref().unwrap_or(values));
    };
    let goes_both_ways = |own: IntervalMonthDayNano| {
        let parts = [own.months.into(), own.days.into(), own.nanoseconds];
        parts.iter().any(|part| *part > 0) && parts.iter().any(|part| *part < 0)
    };
    // It may never reach the end.
    if steps.iter().flatten().any(goes_both_ways) {
        return exec_err!("the step of a range cannot have parts of both signs");
    }
    Ok(micros(values)?.unary(|micros| micros as f64))
}
