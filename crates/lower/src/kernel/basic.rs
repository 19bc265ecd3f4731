//! Kernels for values of any type.

use super::arithmetic::{abs, bit_cast, divide_wide, saturate};
use super::cast::{digits, divide_rounding, from_digits, scale_of};
use super::{Call, Datum, compare, nested, plain_nans};
use arrow::array::{Array, ArrayData, ArrayRef, FixedSizeBinaryArray, UInt64Array, make_array, make_comparator};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::datatypes::i256;
use itertools::Itertools;
use std::sync::Arc;
use weir_types::text::{DECIMAL_INF, DECIMAL_NAN};
use weir_types::{Result, YqlType, bail};
use weir_yql::{BasicFn, Comparison};

pub fn run(call: &Call, function: BasicFn) -> Result<ArrayRef> {
    match function {
        BasicFn::Unwrap => {
            let values = call.array(0)?;
            let first_null = values.logical_nulls().and_then(|nulls| nulls.iter().position(|is_valid| !is_valid));
            fail_at(call, first_null, "Unwrap got NULL")?;
            nested::present(&values, &call.nodes[0].ty)
        }
        BasicFn::Ensure => {
            fail_at(
                call,
                call.args[1].truth(call.rows)?.iter().position(|holds| !holds),
                "the condition of Ensure is not true",
            )?;
            call.array(0)
        }
        BasicFn::Abs => abs(call),
        BasicFn::PlainZeros => Ok(compare::plain_zeros(&call.array(0)?)),
        BasicFn::Extreme(comparison) => extreme(call, comparison),
        BasicFn::Random => match call.ty {
            YqlType::Double => call.each_real(|_| Some(rand::random())),
            YqlType::Uuid => {
                Ok(Arc::new(FixedSizeBinaryArray::try_from_iter((0..call.rows).map(|_| uuid::Uuid::new_v4()))?))
            }
            _ => bit_cast(
                &(Arc::new(UInt64Array::from_iter_values((0..call.rows).map(|_| rand::random()))) as ArrayRef),
                call.layout,
            ),
        },
        BasicFn::ToBytes => {
            let data = call.array(0)?.to_data();
            let width = data.data_type().primitive_width().unwrap_or(0);
            call.each_slice(|row| {
                data.is_valid(row).then(|| &data.buffers()[0][(data.offset() + row) * width..][..width])
            })
        }
        BasicFn::FromBytes => {
            let (strings, width) = (call.args[0].bytes(), call.layout.primitive_width().unwrap_or(0));
            let values = (0..call.rows).map(|row| strings.get(row).filter(|bytes| bytes.len() == width)).collect_vec();
            let bytes: Buffer = values.iter().flat_map(|value| value.unwrap_or(&[0; 8][..width])).copied().collect();
            let nulls = values.iter().map(Option::is_some).collect();
            let data = ArrayData::builder(call.layout.clone()).len(call.rows).add_buffer(bytes).nulls(Some(nulls));
            Ok(make_array(data.align_buffers(true).build()?))
        }
        BasicFn::DecimalTotal => decimal_total(call),
        BasicFn::Now => bail!(Internal, "the clock is read when a plan is compiled"),
    }
}

/// Fails if there is a row, with the message that the last argument holds there.
fn fail_at(call: &Call, row: Option<usize>, what: &str) -> Result<()> {
    let Some(row) = row else { return Ok(()) };
    match call.args[call.args.len() - 1].bytes().get(row) {
        None | Some([]) => bail!(Query, "{what}"),
        Some(message) => bail!(Query, "{what}: {}", String::from_utf8_lossy(message)),
    }
}

fn extreme(call: &Call, comparison: Comparison) -> Result<ArrayRef> {
    let mut arrays = call.arrays()?.into_iter().map(|array| plain_nans(&array));
    let Some(first) = arrays.next() else { bail!(Internal, "there are no arguments") };
    arrays.try_fold(first, |best, next| {
        let order = make_comparator(&next, &best, Default::default())?;
        let picks =
            (0..call.rows).map(|row| (usize::from(compare::holds(comparison, order(row, row))), row)).collect_vec();
        nested::with_nulls(
            arrow::compute::interleave(&[&best, &next], &picks)?,
            NullBuffer::union(best.nulls(), next.nulls()).as_ref(),
        )
    })
}

fn decimal_total(call: &Call) -> Result<ArrayRef> {
    let greatest = call.ty.range().map_or(0, |range| *range.end());
    let parts: Vec<_> =
        call.args[..4].iter().map(|arg| digits(&arg.array).map(|digits| arg.cells(digits))).try_collect()?;
    let (rough, unit) = (call.args.get(4).map(Datum::reals).transpose()?, 10f64.powi(scale_of(call.ty) as i32));
    let totals = (0..call.rows).map(|row| {
        let [sum, least, most, divisor] = [0, 1, 2, 3].map(|part| parts[part].get(row));
        Some(match (least? == -DECIMAL_INF, most?) {
            (_, DECIMAL_NAN) | (true, DECIMAL_INF) => DECIMAL_NAN,
            (true, _) => -DECIMAL_INF,
            (_, DECIMAL_INF) => DECIMAL_INF,
            _ => {
                let (sum, rough) = (sum?, rough.as_ref().and_then(|own| own.get(row)));
                let wraps = rough.map_or(0.0, |rough| (rough * unit - sum as f64) / 2f64.powi(128)).round();
                let mean = match (wraps as i128, divisor?.max(1)) {
                    (0, divisor) => divide_rounding(sum, divisor),
                    (wraps, divisor) => {
                        divide_wide(i256::from_i128(sum) + i256::from_parts(0, wraps), i256::from_i128(divisor))
                    }
                };
                saturate(mean, greatest)
            }
        })
    });
    from_digits(totals.collect(), call.ty)
}
