//! DataFusion's scalar functions, but right where they go wrong.
//!
//! | Function | What DataFusion's does |
//! |---|---|
//! | Those of strings and lists | Takes whatever memory its arguments ask for |
//! | `round`, `trunc` | Scales by a power of ten, which may overflow |
//! | `date_trunc` | Counts in nanoseconds, which end in 2262 |

use crate::room::call_in_room;
use arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int64Array};
use arrow::compute::{binary, cast, try_binary};
use arrow::datatypes::{DataType, FieldRef, Float64Type, Int64Type, TimeUnit};
use datafusion::common::{Result, ScalarValue};
use datafusion::execution::SessionStateDefaults;
use datafusion::functions::{encoding, regex, string, unicode};
use datafusion::functions_nested::all_default_nested_functions;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};
use itertools::{chain, izip};
use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use weir_types::text::MICROS_PER_DAY;

/// Besides those of strings and lists.
const OTHERS: [&str; 8] = ["round", "trunc", "date_trunc", "to_char", "overlay", "greatest", "least", "nullif"];
/// The optimiser has to recognise the first three, and the others copy no column. `guards` sees to their constants.
#[rustfmt::skip]
const SPARED: [&str; 13] = [
    "starts_with", "regexp_like", "array_has",
    "array_length", "character_length", "octet_length", "contains", "ends_with", "strpos", "substr", "left", "right", "uuid",
];
/// After 400 years, dates and weekdays come round again.
const CYCLE_MICROS: i64 = 146_097 * MICROS_PER_DAY;

pub static MENDED: LazyLock<HashMap<String, Arc<ScalarUDF>>> = LazyLock::new(|| {
    let others =
        SessionStateDefaults::default_scalar_functions().into_iter().filter(|own| OTHERS.contains(&own.name()));
    let long =
        [string::functions, unicode::functions, regex::functions, encoding::functions, all_default_nested_functions];
    let faulty = chain(long.into_iter().flat_map(|all| all()), others).filter(|own| !SPARED.contains(&own.name()));
    faulty.map(|own| (own.name().into(), Arc::new(Mended(own).into()))).collect()
});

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
            _ => return call_in_room(&self.0, call),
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

pub fn reals(numbers: &ArrayRef) -> Result<Float64Array> {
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
