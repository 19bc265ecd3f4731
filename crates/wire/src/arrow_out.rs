//! Results in YDB's Arrow layout, which has plain integers for times and Bool, and no views.

use crate::primitive::swap_uuid;
use arrow::array::{
    Array, ArrayRef, AsArray, FixedSizeBinaryArray, ListArray, MapArray, RecordBatch, RecordBatchOptions,
};
use arrow::array::{StructArray, new_empty_array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::{DataType, Decimal128Type, Field, Fields, Schema, SchemaRef};
use arrow::ipc::CompressionType;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use std::sync::Arc;
use weir_types::{Column, Result, YqlType, arrow_schema, error};

#[derive(Debug, Clone, Copy, Default)]
pub enum ArrowCompression {
    #[default]
    None,
    /// With its level.
    Zstd(Option<i32>),
    Lz4,
}

pub struct ArrowEncoder {
    columns: Vec<Column>,
    schema: SchemaRef,
    options: IpcWriteOptions,
}

impl ArrowEncoder {
    pub fn new(columns: &[Column], compression: ArrowCompression) -> Result<Self> {
        let (codec, level) = match compression {
            ArrowCompression::None => (None, None),
            ArrowCompression::Zstd(level) => (Some(CompressionType::ZSTD), level),
            ArrowCompression::Lz4 => (Some(CompressionType::LZ4_FRAME), None),
        };
        let options = IpcWriteOptions::default().try_with_compression(codec);
        let options = options.and_then(|options| match level {
            Some(_) => options.try_with_compression_level(level),
            None => Ok(options),
        });
        let field = |column: &Column| Ok(part(&column.name, &column.ty, &new_empty_array(&column.ty.arrow_type()))?.0);
        let schema = Schema::new(columns.iter().map(field).collect::<Result<Fields>>()?).into();
        Ok(Self { columns: columns.to_vec(), schema, options: options.map_err(|cause| error!(BadRequest, "{cause}"))? })
    }

    fn writer(&self) -> Result<StreamWriter<Vec<u8>>> {
        Ok(StreamWriter::try_new_with_options(Vec::new(), &self.schema, self.options.clone())?)
    }

    /// One schema message.
    pub fn schema(&self) -> Result<Vec<u8>> {
        Ok(std::mem::take(self.writer()?.get_mut()))
    }

    /// At least one record-batch message.
    pub fn parts(&self, batches: &[RecordBatch], limit_bytes: usize) -> Result<Vec<Vec<u8>>> {
        let own = batches.first().map_or_else(|| arrow_schema(&self.columns), RecordBatch::schema);
        let (mut parts, mut left) = (Vec::new(), vec![concat_batches(&own, batches)?]);
        while let Some(batch) = left.pop() {
            let (message, rows) = (self.message(&batch)?, batch.num_rows());
            if message.len() <= limit_bytes || rows <= 1 {
                parts.push(message);
                continue;
            }
            let step = (rows / (message.len() / limit_bytes.max(1) + 1)).max(1);
            left.extend((0..rows).step_by(step).rev().map(|start| batch.slice(start, step.min(rows - start))));
        }
        Ok(parts)
    }

    fn message(&self, batch: &RecordBatch) -> Result<Vec<u8>> {
        let arrays = self.columns.iter().zip(batch.columns()).map(|(column, array)| convert(&column.ty, array));
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        let batch = RecordBatch::try_new_with_options(self.schema.clone(), arrays.collect::<Result<_>>()?, &options)?;
        let mut writer = self.writer()?;
        writer.get_mut().clear();
        writer.write(&batch)?;
        Ok(std::mem::take(writer.get_mut()))
    }
}

fn part(name: &str, ty: &YqlType, array: &ArrayRef) -> Result<(Field, ArrayRef)> {
    let array = convert(ty, array)?;
    Ok((Field::new(name, array.data_type().clone(), ty.is_nullable()), array))
}

fn struct_of<'a>(array: &ArrayRef, members: impl Iterator<Item = (String, &'a YqlType)>) -> Result<StructArray> {
    let parts = members.zip(array.as_struct().columns()).map(|((name, ty), array)| part(&name, ty, array));
    let (fields, arrays): (Vec<_>, _) = parts.collect::<Result<_>>()?;
    Ok(StructArray::try_new_with_length(fields.into(), arrays, array.nulls().cloned(), array.len())?)
}

/// The items that the lists hold, and where each list starts among them.
fn items_of(lists: &ArrayRef) -> (OffsetBuffer<i32>, ArrayRef) {
    let (offsets, items) = (lists.as_list::<i32>().offsets(), lists.as_list::<i32>().values());
    let (start, end) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
    (OffsetBuffer::from_lengths(offsets.lengths()), items.slice(start, end - start))
}

fn convert(ty: &YqlType, array: &ArrayRef) -> Result<ArrayRef> {
    use YqlType::*;
    let counts = |layout| Ok(cast(&cast(array, &DataType::Int64)?, &layout)?);
    let named = |names: [&str; 2], types| struct_of(array, names.map(str::to_owned).into_iter().zip(types));
    let zoned = |instant| Ok(Arc::new(named(["datetime", "timezone"], [instant, &Utf8])?) as _);
    match ty {
        Bool => Ok(cast(array, &DataType::UInt8)?),
        Date => counts(DataType::UInt16),
        Date32 => counts(DataType::Int32),
        Datetime => counts(DataType::UInt32),
        Timestamp => counts(DataType::UInt64),
        Datetime64 | Timestamp64 | Interval | Interval64 => counts(DataType::Int64),
        String | Yson => Ok(cast(array, &DataType::Binary)?),
        Utf8 | Json | JsonDocument | DyNumber => Ok(cast(array, &DataType::Utf8)?),
        Decimal { .. } => {
            let bytes = array.as_primitive::<Decimal128Type>().values().inner().clone();
            Ok(Arc::new(FixedSizeBinaryArray::try_new(16, bytes, array.nulls().cloned())?))
        }
        Uuid => {
            let swapped = array.as_fixed_size_binary().iter().map(|uuid| uuid.map(swap_uuid));
            Ok(Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(swapped, 16)?))
        }
        TzDate => zoned(&Date),
        TzDatetime => zoned(&Datetime),
        TzTimestamp => zoned(&Timestamp),
        Optional(item) if item.is_nullable() => Ok(Arc::new(struct_of(array, [("opt".into(), &**item)].into_iter())?)),
        Optional(item) => convert(item, array),
        Tuple(items) => {
            Ok(Arc::new(struct_of(array, items.iter().enumerate().map(|(at, item)| (format!("field{at}"), item)))?))
        }
        Struct(members) => {
            Ok(Arc::new(struct_of(array, members.iter().map(|member| (member.name.clone(), &member.ty)))?))
        }
        List(item) => {
            let (offsets, items) = items_of(array);
            let (field, items) = part("item", item, &items)?;
            Ok(Arc::new(ListArray::try_new(field.into(), offsets, items, array.nulls().cloned())?))
        }
        Dict(key, payload) => {
            let (offsets, pairs) = items_of(array);
            let pairs = struct_of(&pairs, [("key".into(), &**key), ("value".into(), &**payload)].into_iter())?;
            let (field, nulls) =
                (Field::new("entries", pairs.data_type().clone(), false).into(), array.nulls().cloned());
            // A key of an Arrow map cannot be NULL.
            Ok(match key.is_nullable() {
                true => Arc::new(ListArray::try_new(field, offsets, Arc::new(pairs), nulls)?),
                false => Arc::new(MapArray::try_new(field, offsets, pairs, nulls, false)?),
            })
        }
        Void | EmptyList | EmptyDict => {
            Ok(Arc::new(StructArray::new_empty_fields(array.len(), array.nulls().cloned())))
        }
        Int8 | Int16 | Int32 | Int64 | Uint8 | Uint16 | Uint32 | Uint64 | Float | Double | Null => Ok(array.clone()),
    }
}
