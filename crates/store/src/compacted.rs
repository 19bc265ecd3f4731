//! Letting go of the larger buffers that an array lies in.

use crate::scan;
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array, make_array};
use arrow::compute::take;
use arrow::datatypes::DataType;
use itertools::Itertools;
use std::sync::Arc;
use weir_types::Result;
use weir_types::footprint::value_bytes;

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
