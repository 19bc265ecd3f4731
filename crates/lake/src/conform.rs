//! Arrays into the type that a table has for them. Only digits below a microsecond are ever dropped.

use crate::types::{Layout, MAX_YQL_DIGITS, folded};
use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, StringViewArray, StructArray, make_array, new_null_array,
};
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::{CastOptions, cast_with_options, max, min};
use arrow::datatypes::{DataType, Decimal128Type, FieldRef, Fields, Int64Type, TimeUnit};
use std::sync::Arc;
use weir_types::text::Formatter;
use weir_types::{Result, YqlType, bail, error};

/// Members of structs go by name, and those that the array lacks are NULL.
pub fn conform(array: &ArrayRef, to: &DataType, layout: Layout) -> Result<ArrayRef> {
    let conformed = converted(array, to, layout)?;
    if layout == Layout::Yql && to.is_temporal() {
        check_range(&conformed)?;
    }
    Ok(conformed)
}

/// Parquet's times go further than YQL's, as DuckDB's `infinity` does.
fn check_range(times: &ArrayRef) -> Result<()> {
    let ty = crate::yql_type(times.data_type()).required().clone();
    let counts = cast(times, &DataType::Int64)?;
    let mut ends = [min, max].into_iter().filter_map(|end| end(counts.as_primitive::<Int64Type>()));
    if ty.range().is_some_and(|range| ends.any(|end| !range.contains(&end.into()))) {
        bail!(Query, "a value is out of the range of {ty}");
    }
    Ok(())
}

fn converted(array: &ArrayRef, to: &DataType, layout: Layout) -> Result<ArrayRef> {
    use DataType::*;
    let is_checked = layout == Layout::Yql && (to.is_nested() || matches!(to, Decimal128(..)));
    Ok(match (array.data_type(), to) {
        (from, _) if from == to && !is_checked => array.clone(),
        (Null, _) => new_null_array(to, array.len()),
        (Struct(own), Struct(members)) => {
            let member = |field: &FieldRef| {
                let exact = own.iter().position(|own| own.name() == field.name());
                match exact.or_else(|| own.iter().position(|own| folded(own.name()) == folded(field.name()))) {
                    Some(at) => conform(array.as_struct().column(at), field.data_type(), layout),
                    None => Ok(new_null_array(field.data_type(), array.len())),
                }
            };
            let columns = members.iter().map(member).collect::<Result<_>>()?;
            Arc::new(StructArray::try_new_with_length(members.clone(), columns, array.nulls().cloned(), array.len())?)
        }
        (List(_), List(item)) => {
            let (_, offsets, items, nulls) = array.as_list::<i32>().clone().into_parts();
            Arc::new(ListArray::try_new(item.clone(), offsets, conform(&items, item.data_type(), layout)?, nulls)?)
        }
        (LargeList(own) | FixedSizeList(own, _) | ListView(own) | LargeListView(own), List(_)) => {
            conform(&cast(array, &List(own.clone()))?, to, layout)?
        }
        (Map(..), List(entry) | Map(entry, _)) if let Struct(pair) = entry.data_type() => {
            let (_, offsets, entries, nulls, _) = array.as_map().clone().into_parts();
            let entries = by_position(&entries, pair, layout)?;
            match to {
                List(_) => Arc::new(ListArray::try_new(entry.clone(), offsets, Arc::new(entries), nulls)?),
                _ => Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, false)?),
            }
        }
        (FixedSizeBinary(16), Utf8View) => {
            let (formatter, mut text) = (Formatter::new(&YqlType::Uuid, array)?, Vec::new());
            let texts = (0..array.len()).map(|row| {
                text.clear();
                array.is_valid(row).then(|| formatter.push(&mut text, row))?;
                Some(String::from_utf8_lossy(&text).into_owned())
            });
            Arc::new(texts.collect::<StringViewArray>())
        }
        (FixedSizeBinary(_), BinaryView) => cast(&cast(array, &Binary)?, to)?,
        (Decimal32(..) | Decimal64(..) | Decimal128(..), &Decimal128(digits, scale)) => {
            let is_alike = matches!(*array.data_type(), Decimal128(own, same) if own <= digits && same == scale);
            let wide = if is_alike { array.clone() } else { cast(array, to)? };
            let wide = wide.as_primitive::<Decimal128Type>().clone().with_data_type(to.clone());
            let may_be_long = matches!(*array.data_type(), Decimal128(own, _) if own > MAX_YQL_DIGITS) || !is_alike;
            if is_checked && may_be_long && wide.validate_decimal_precision(MAX_YQL_DIGITS).is_err() {
                bail!(Query, "a decimal has more than {MAX_YQL_DIGITS} digits");
            }
            Arc::new(wide)
        }
        // A time without a zone is taken as UTC. Rounding down keeps times before 1970 in their own microsecond.
        (Timestamp(from, _), Timestamp(unit, _)) if from >= unit => {
            let relabelled = |array: &ArrayRef, ty: &DataType| {
                Ok::<_, weir_types::Error>(make_array(array.to_data().into_builder().data_type(ty.clone()).build()?))
            };
            let (ticks, step) = (relabelled(array, &Int64)?, ticks_per_second(from) / ticks_per_second(unit));
            let coarse = || ticks.as_primitive::<Int64Type>().unary::<_, Int64Type>(|tick| tick.div_euclid(step));
            relabelled(&if step == 1 { ticks.clone() } else { Arc::new(coarse()) }, to)?
        }
        (Int64 | UInt64, Float64) => {
            let reals = cast(array, to)?;
            if distinct(&arrow::compute::cast(&reals, array.data_type())?, array)?.true_count() > 0 {
                bail!(Query, "an integer is too large for a Double, which other files make this column");
            }
            reals
        }
        (Time32(_) | Time64(_) | Interval(_) | Decimal256(..), Utf8View) => cast(&cast(array, &Utf8)?, to)?,
        _ => cast(array, to)?,
    })
}

fn by_position(array: &StructArray, members: &Fields, layout: Layout) -> Result<StructArray> {
    let columns = array.columns().iter().zip(members).map(|(own, field)| conform(own, field.data_type(), layout));
    Ok(StructArray::try_new(members.clone(), columns.collect::<Result<_>>()?, array.nulls().cloned())?)
}

fn ticks_per_second(unit: &TimeUnit) -> i64 {
    1000i64.pow(*unit as u32)
}

/// Fails where a plain cast would give NULL.
pub(crate) fn cast(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let cast = cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() });
    cast.map_err(|cause| error!(Query, "a value of type {} does not fit {to}: {cause}", array.data_type()))
}
