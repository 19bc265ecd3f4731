//! Single values as bytes, for the row-at-a-time paths: keys, memtable rows and reads by key.
//!
//! A cell is a value's bytes as Arrow holds them: little-endian numbers, one byte for a Bool.

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryViewArray, BinaryViewBuilder, BooleanArray, NullBufferBuilder,
    StringViewArray, make_array,
};
use arrow::buffer::{BooleanBuffer, Buffer, MutableBuffer, NullBuffer};
use arrow::datatypes::DataType;
use std::sync::Arc;
use weir_types::Result;

const VIEW_BYTES: usize = 16;

/// The length of every cell of a type, or `None` for strings.
pub fn cell_width(data_type: &DataType) -> Option<usize> {
    match data_type {
        DataType::Boolean => Some(1),
        DataType::FixedSizeBinary(width) => Some(*width as usize),
        other => other.primitive_width(),
    }
}

/// Reads the cells of an array.
pub struct Cells {
    nulls: Option<NullBuffer>,
    values: Values,
}

enum Values {
    Fixed { bytes: Buffer, width: usize },
    Bits(BooleanBuffer),
    Text(StringViewArray),
    Binary(BinaryViewArray),
}

impl Cells {
    pub fn new(array: &ArrayRef) -> Self {
        let values = match (array.data_type(), cell_width(array.data_type())) {
            (DataType::Boolean, _) => Values::Bits(array.as_boolean().values().clone()),
            (_, Some(width)) => Values::Fixed { bytes: weir_files::fixed_bytes(array, width), width },
            (DataType::Utf8View, None) => Values::Text(array.as_string_view().clone()),
            (_, None) => Values::Binary(array.as_binary_view().clone()),
        };
        Self { nulls: array.nulls().cloned(), values }
    }

    #[inline]
    pub fn get(&self, row: usize) -> Option<&[u8]> {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return None;
        }
        Some(match &self.values {
            Values::Fixed { bytes, width } => &bytes[row * width..][..*width],
            Values::Bits(bits) if bits.value(row) => &[1],
            Values::Bits(_) => &[0],
            Values::Text(array) => array.value(row).as_bytes(),
            Values::Binary(array) => array.value(row),
        })
    }
}

/// Builds an array from cells.
pub struct CellBuilder {
    data_type: DataType,
    values: Building,
}

enum Building {
    Fixed { bytes: MutableBuffer, width: usize, nulls: NullBufferBuilder },
    Strings(Box<BinaryViewBuilder>),
}

impl CellBuilder {
    pub fn new(data_type: &DataType, rows: usize) -> Self {
        let values = match cell_width(data_type) {
            Some(width) => {
                Building::Fixed { bytes: MutableBuffer::new(rows * width), width, nulls: NullBufferBuilder::new(rows) }
            }
            None => Building::Strings(Box::new(BinaryViewBuilder::with_capacity(rows))),
        };
        Self { data_type: data_type.clone(), values }
    }

    #[inline]
    pub fn push(&mut self, cell: Option<&[u8]>) {
        match &mut self.values {
            Building::Fixed { bytes, width, nulls } => {
                nulls.append(cell.is_some());
                match cell {
                    Some(cell) => bytes.extend_from_slice(cell),
                    None => bytes.extend_zeros(*width),
                }
            }
            Building::Strings(strings) => strings.append_option(cell),
        }
    }

    pub fn finish(self) -> Result<ArrayRef> {
        Ok(match (self.values, self.data_type) {
            (Building::Fixed { bytes, mut nulls, .. }, DataType::Boolean) => {
                Arc::new(BooleanArray::new(bytes.iter().map(|&byte| byte != 0).collect(), nulls.finish()))
            }
            (Building::Fixed { bytes, mut nulls, .. }, data_type) => {
                let data = ArrayData::builder(data_type).len(nulls.len()).add_buffer(bytes.into());
                make_array(data.nulls(nulls.finish()).build()?)
            }
            (Building::Strings(mut strings), DataType::Utf8View) => Arc::new(strings.finish().to_string_view()?),
            (Building::Strings(mut strings), _) => Arc::new(strings.finish()),
        })
    }
}

/// An array of `rows` copies of a cell.
pub fn repeated(data_type: &DataType, cell: &[u8], rows: usize) -> Result<ArrayRef> {
    let mut one = CellBuilder::new(data_type, 1);
    one.push(Some(cell));
    Ok(arrow::compute::take(&one.finish()?, &arrow::array::UInt8Array::from_value(0, rows), None)?)
}

/// The memory that an array's own values need, whatever larger buffers they lie in. Containers count whole.
pub fn value_bytes(array: &ArrayRef) -> usize {
    match (array.data_type(), cell_width(array.data_type())) {
        (_, Some(width)) => array.len() * width,
        (DataType::Utf8View, None) => array.len() * VIEW_BYTES + array.as_string_view().total_buffer_bytes_used(),
        (DataType::BinaryView, None) => array.len() * VIEW_BYTES + array.as_binary_view().total_buffer_bytes_used(),
        (_, None) => array.get_buffer_memory_size(),
    }
}

/// The same values, copied if they would keep much more memory alive than they need.
pub fn compacted(array: &ArrayRef) -> Result<ArrayRef> {
    if array.get_buffer_memory_size() <= 2 * value_bytes(array) + 128 {
        return Ok(array.clone());
    }
    let every_row = arrow::array::UInt32Array::from_iter_values(0..array.len() as u32);
    let copy = arrow::compute::take(array, &every_row, None)?;
    Ok(match array.data_type() {
        DataType::Utf8View => Arc::new(copy.as_string_view().gc()),
        DataType::BinaryView => Arc::new(copy.as_binary_view().gc()),
        _ => copy,
    })
}
