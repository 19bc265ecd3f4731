//! Asking for room before one of DataFusion's functions is called.

use crate::demand::{added_bytes, as_arrays, copied_bytes};
use arrow::array::{Array, ArrayRef};
use arrow::compute::concat;
use datafusion::common::{DataFusionError, Result, ScalarValue, exec_err};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF};
use std::cell::Cell;
use weir_types::footprint::value_bytes;
use weir_types::room::{check_room, room_bytes};

/// The optimiser copies a constant wherever it is used, and each time that it looks at a plan.
const MAX_FOLDED_BYTES: usize = 1 << 20;
/// More would take too long, with nothing to cancel it.
const MAX_PARTS: usize = 64;

thread_local!(static IS_FOLDING: Cell<bool> = const { Cell::new(false) });

/// A constant that would be long is left to be computed when the plan runs.
pub fn with_short_constants<T>(optimize: impl FnOnce() -> T) -> T {
    IS_FOLDING.set(true);
    scopeguard::defer!(IS_FOLDING.set(false));
    optimize()
}

pub fn ask_for(bytes: usize) -> Result<()> {
    if bytes > MAX_FOLDED_BYTES && IS_FOLDING.get() {
        return exec_err!("this constant is too long for its place");
    }
    check_room(bytes).map_err(|error| DataFusionError::External(error.into()))
}

pub fn call_in_room(function: &ScalarUDF, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    if call.args.is_empty() || call.number_rows == 0 {
        return function.invoke_with_args(call);
    }
    let is_constant = call.args.iter().all(|arg| matches!(arg, ColumnarValue::Scalar(_)));
    if is_constant {
        call.number_rows = 1;
    }
    let (args, rows) = (as_arrays(&call.args)?, call.number_rows);
    ask_for(copied_bytes(&args, rows))?;
    let bytes = added_bytes(function.name(), &args, rows)?;
    if rows > 1 && (1..=MAX_PARTS).contains(&(bytes / room_bytes())) {
        return call_in_parts(function, call).map(Into::into);
    }
    ask_for(bytes)?;
    match function.invoke_with_args(call)? {
        ColumnarValue::Array(one) if is_constant => ScalarValue::try_from_array(&one, 0).map(Into::into),
        result => Ok(result),
    }
}

/// The demand is only a bound, so it is what the parts really take that has to fit.
fn call_in_parts(function: &ScalarUDF, call: ScalarFunctionArgs) -> Result<ArrayRef> {
    let (mut waiting, mut results, mut made_bytes) = (vec![call], Vec::<ArrayRef>::new(), 0);
    while let Some(call) = waiting.pop() {
        let rows = call.number_rows;
        let bytes = added_bytes(function.name(), &as_arrays(&call.args)?, rows)?;
        if bytes > room_bytes() / 2 && rows > 1 {
            waiting.extend([part(&call, rows / 2, rows - rows / 2), part(&call, 0, rows / 2)]);
            continue;
        }
        ask_for(bytes)?;
        let result = function.invoke_with_args(call)?.into_array(rows)?;
        made_bytes += value_bytes(&result);
        ask_for(made_bytes)?;
        results.push(result);
    }
    Ok(concat(&results.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?)
}

fn part(call: &ScalarFunctionArgs, start: usize, rows: usize) -> ScalarFunctionArgs {
    let cut = |arg: &ColumnarValue| match arg {
        ColumnarValue::Array(values) => values.slice(start, rows).into(),
        constant => constant.clone(),
    };
    ScalarFunctionArgs { args: call.args.iter().map(cut).collect(), number_rows: rows, ..call.clone() }
}
