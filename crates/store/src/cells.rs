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
