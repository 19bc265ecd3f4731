//! A client's Arrow batch, in YDB's layout or in Arrow's standard types. Whatever converts exactly is taken.

use crate::primitive::{checker, parse, swap_uuid};
use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, FixedSizeBinaryArray, RecordBatch, new_null_array};
use arrow::buffer::Buffer;
use arrow::compute::{CastOptions, cast_with_options, max, min};
use arrow::datatypes::{DataType, Decimal128Type, Field, Int64Type, TimeUnit};
use arrow::ipc::{self, reader::read_record_batch};
use bytes::Bytes;
use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use weir_types::text::{MICROS_PER_DAY, array_of};
use weir_types::{Error, Result, YqlType, bail, error};

/// The most that a compressed batch may unpack to.
const MAX_UNPACKED_BYTES: i64 = 1 << 30;
const WIDEST_VALUE_BYTES: i64 = 16;

/// From one schema message and one record-batch message. The arrays share `data` where it is aligned.
pub fn read_arrow(schema: &[u8], data: Bytes) -> Result<RecordBatch> {
    // Arrow's reader asserts some of what a message says about itself.
    catch_unwind(AssertUnwindSafe(|| read(schema, data))).unwrap_or_else(|_| Err(malformed("it contradicts itself")))
}

fn read(schema: &[u8], data: Bytes) -> Result<RecordBatch> {
    let schema = message(schema)?.0.header_as_schema().ok_or_else(|| malformed("it has no schema"))?;
    let schema = ipc::convert::fb_to_schema(schema);
    if let Some(field) = schema.fields().iter().find(|field| !is_flat(field.data_type())) {
        bail!(BadRequest, "column `{}` has the Arrow type {}, which no table holds", field.name(), field.data_type());
    }
    let (message, body_start) = message(&data)?;
    let batch = message.header_as_record_batch().ok_or_else(|| malformed("it is not a record batch"))?;
    let body = data.slice(body_start..);
    let mut unpacked_bytes = 0i64;
    for buffer in batch.buffers().into_iter().flatten() {
        let (start, length) = (usize::try_from(buffer.offset()), usize::try_from(buffer.length()));
        let bytes = start.ok().zip(length.ok()).and_then(|(start, length)| body.get(start..)?.get(..length));
        let prefix =
            bytes.ok_or_else(|| malformed("it is cut short"))?.first_chunk().filter(|_| batch.compression().is_some());
        unpacked_bytes = unpacked_bytes.saturating_add(prefix.map_or(0, |prefix| i64::from_le_bytes(*prefix).max(0)));
    }
    // Such a column has no buffers, however many rows it claims.
    let nulls = schema.fields().iter().filter(|field| field.data_type().is_null()).count()
        + usize::from(schema.fields().is_empty());
    unpacked_bytes = unpacked_bytes.saturating_add(batch.length().saturating_mul(nulls as i64 * WIDEST_VALUE_BYTES));
    if batch.length() < 0 || unpacked_bytes > MAX_UNPACKED_BYTES {
        bail!(BadRequest, "the Arrow batch unpacks to over {} MiB; send smaller ones", MAX_UNPACKED_BYTES >> 20);
    }
    read_record_batch(&Buffer::from(body), batch, schema.into(), &HashMap::new(), None, &message.version())
        .map_err(malformed)
}

fn is_flat(layout: &DataType) -> bool {
    !layout.is_nested() && !matches!(layout, DataType::Dictionary(..))
}

fn malformed(cause: impl std::fmt::Display) -> Error {
    error!(BadRequest, "the Arrow data is malformed: {cause}")
}

/// The message at the start of `bytes`, and where its body begins.
fn message(bytes: &[u8]) -> Result<(ipc::Message<'_>, usize)> {
    let rest = bytes.strip_prefix(&[0xff; 4]).unwrap_or(bytes);
    let split =
        rest.split_first_chunk().and_then(|(length, rest)| rest.split_at_checked(u32::from_le_bytes(*length) as usize));
    let (header, body) = split.ok_or_else(|| malformed("it is cut short"))?;
    Ok((ipc::root_as_message(header).map_err(malformed)?, bytes.len() - body.len()))
}

/// The array in the layout of a table's column of type `ty`.
pub fn adopt_column(field: &Field, array: &ArrayRef, ty: &YqlType) -> Result<ArrayRef> {
    adopt(field, array, ty.required()).map_err(|error| error.context(format_args!("column `{}`", field.name())))
}

fn adopt(field: &Field, array: &ArrayRef, ty: &YqlType) -> Result<ArrayRef> {
    use DataType as Arrow;
    use YqlType::*;
    let (given, layout) = (array.data_type(), ty.arrow_type());
    let is_text = given.is_string() || matches!(given, Arrow::Binary | Arrow::LargeBinary | Arrow::BinaryView);
    match (ty, given) {
        (_, Arrow::Null) => Ok(new_null_array(&layout, array.len())),
        (Bool, Arrow::Boolean | Arrow::UInt8) | (Float | Double, Arrow::Float32) | (Double, Arrow::Float64) => {
            exactly(array, &layout)
        }
        _ if layout.is_integer() && given.is_integer() => exactly(array, &layout),
        (String | Yson | Utf8, _) if is_text => exactly(array, &layout),
        (Json | JsonDocument | DyNumber, _) if is_text => {
            let texts = exactly(array, &layout)?;
            let values = texts.as_string_view().iter().map(|text| text.map(|text| parse(ty, text)).transpose());
            let values = values.collect::<Result<Vec<_>>>()?;
            if *ty == Json { Ok(texts.clone()) } else { array_of(ty, &mut values.into_iter()) }
        }
        (Uuid, Arrow::FixedSizeBinary(16)) if field.extension_type_name() == Some("arrow.uuid") => Ok(array.clone()),
        (Uuid, Arrow::FixedSizeBinary(16)) => {
            let swapped = array.as_fixed_size_binary().iter().map(|uuid| uuid.map(swap_uuid));
            Ok(Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(swapped, 16)?))
        }
        (Decimal { .. }, Arrow::FixedSizeBinary(16)) => {
            let digits =
                array.as_fixed_size_binary().iter().map(|bytes| Some(i128::from_le_bytes(*bytes?.first_chunk()?)));
            decimals(digits.collect(), ty)
        }
        (Decimal { scale, .. }, Arrow::Decimal128(_, own)) if *own <= *scale as i8 => {
            decimals(exactly(array, &layout)?.as_primitive::<Decimal128Type>().clone(), ty)
        }
        _ => match (ty.unit_micros().map(|micros| micros * 1000), unit_nanos(given)) {
            (Some(wanted), unit) if given.is_integer() || unit.is_some() && is_span(given) == is_span(&layout) => {
                times(array, unit.unwrap_or(wanted), wanted, ty)
            }
            _ => bail!(BadRequest, "type mismatch: expected {ty}, got Arrow's {given}"),
        },
    }
}

fn exactly(array: &ArrayRef, layout: &DataType) -> Result<ArrayRef> {
    let options = CastOptions { safe: false, ..CastOptions::default() };
    cast_with_options(array, layout, &options).map_err(|cause| error!(BadRequest, "{cause}"))
}

fn decimals(digits: Decimal128Array, ty: &YqlType) -> Result<ArrayRef> {
    let checked = checker(ty);
    digits.iter().flatten().try_for_each(|digits| checked(digits).map(drop))?;
    Ok(Arc::new(digits.with_data_type(ty.arrow_type())))
}

fn is_span(layout: &DataType) -> bool {
    matches!(layout, DataType::Duration(_))
}

fn unit_nanos(layout: &DataType) -> Option<i64> {
    Some(match layout {
        DataType::Date32 => MICROS_PER_DAY * 1000,
        DataType::Date64 => 1_000_000,
        DataType::Timestamp(unit, _) | DataType::Duration(unit) => match unit {
            TimeUnit::Second => 1_000_000_000,
            TimeUnit::Millisecond => 1_000_000,
            TimeUnit::Microsecond => 1000,
            TimeUnit::Nanosecond => 1,
        },
        _ => return None,
    })
}

fn times(array: &ArrayRef, given_nanos: i64, wanted_nanos: i64, ty: &YqlType) -> Result<ArrayRef> {
    let (mut counts, checked) = (exactly(array, &DataType::Int64)?.as_primitive::<Int64Type>().clone(), checker(ty));
    if given_nanos != wanted_nanos {
        let wanted_nanos = i128::from(wanted_nanos);
        counts = counts.try_unary(|count| match i128::from(count) * i128::from(given_nanos) {
            nanos if nanos % wanted_nanos == 0 => checked(nanos / wanted_nanos).map(|count| count as i64),
            _ => Err(error!(BadRequest, "a time has digits that {ty} cannot hold")),
        })?;
    }
    [min(&counts), max(&counts)].into_iter().flatten().try_for_each(|count| checked(count.into()).map(drop))?;
    match ty.arrow_type() {
        DataType::Date32 => exactly(&exactly(&(Arc::new(counts) as _), &DataType::Int32)?, &DataType::Date32),
        layout => Ok(arrow::array::make_array(counts.into_data().into_builder().data_type(layout).build()?)),
    }
}
