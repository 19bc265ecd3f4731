//! The memory that an array needs, and letting go of the rest of the buffers that it lies in.

use crate::cells::cell_width;
use crate::scan;
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array, make_array};
use arrow::compute::take;
use arrow::datatypes::DataType;
use itertools::Itertools;
use std::sync::Arc;
use weir_types::Result;

const VIEW_BYTES: usize = 16;

/// The memory that an array's own values need, whatever larger buffers they lie in.
pub fn value_bytes(array: &ArrayRef) -> usize {
    let of_items = |offsets: &[i32], items: &dyn Array| {
        let (first, end) = (offsets[0] as usize, offsets[array.len()] as usize);
        size_of_val(offsets) + value_bytes(&items.slice(first, end - first))
    };
    match array.data_type() {
        layout if let Some(width) = cell_width(layout) => array.len() * width,
        DataType::Utf8View => array.len() * VIEW_BYTES + array.as_string_view().total_buffer_bytes_used(),
        DataType::BinaryView => array.len() * VIEW_BYTES + array.as_binary_view().total_buffer_bytes_used(),
        DataType::Struct(_) => array.as_struct().columns().iter().map(value_bytes).sum(),
        DataType::List(_) => of_items(array.as_list::<i32>().offsets(), array.as_list::<i32>().values()),
        DataType::Map(..) => of_items(array.as_map().offsets(), array.as_map().entries()),
        DataType::Dictionary(..) => {
            let (keys, entries) = (array.as_any_dictionary().keys(), array.as_any_dictionary().values());
            value_bytes(&keys.slice(0, keys.len()))
                + value_bytes(entries) / entries.len().max(1) * entries.len().min(keys.len())
        }
        _ => array.to_data().get_slice_memory_size().unwrap_or_else(|_| array.get_buffer_memory_size()),
    }
}

/// The same values, copied if they would keep much more memory alive than they need.
pub fn compacted(array: &ArrayRef) -> Result<ArrayRef> {
    if array.get_buffer_memory_size() <= 2 * value_bytes(array) + 128 {
        return Ok(array.clone());
    }
    with_own_strings(take(array, &UInt32Array::from_iter_values(0..array.len() as u32), None)?)
}

pub fn compacted_batch(batch: &RecordBatch) -> Result<RecordBatch> {
    scan::batch(batch.schema(), batch.columns().iter().map(compacted).try_collect()?, batch.num_rows())
}

/// Taking rows copies their views, at any depth, but not the strings that those point to.
fn with_own_strings(array: ArrayRef) -> Result<ArrayRef> {
    Ok(match array.data_type() {
        DataType::Utf8View => Arc::new(array.as_string_view().gc()),
        DataType::BinaryView => Arc::new(array.as_binary_view().gc()),
        DataType::Struct(_) | DataType::List(_) | DataType::Map(..) => {
            let data = array.to_data();
            let parts = data.child_data().iter().map(|part| with_own_strings(make_array(part.clone())));
            let parts = parts.map_ok(|part| part.to_data()).try_collect()?;
            make_array(data.into_builder().child_data(parts).build()?)
        }
        _ => array,
    })
}
