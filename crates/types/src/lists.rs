//! The items of arrays of lists.

use crate::Result;
use arrow::array::{Array, ArrayRef, AsArray, ListArray, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::take;
use arrow::datatypes::Field;
use std::{ops::Range, sync::Arc};

/// The positions of a list's items; none if it is NULL.
#[inline]
pub fn span(lists: &ListArray, row: usize) -> Range<usize> {
    let start = lists.offsets()[row] as usize;
    start..if lists.is_valid(row) { lists.offsets()[row + 1] as usize } else { start }
}

/// The same lists, with no items that belong to none of them, as those of a slice or under a NULL do.
pub fn compact(array: &ArrayRef) -> Result<ListArray> {
    let lists = array.as_list::<i32>();
    let spans = || (0..lists.len()).map(|row| span(lists, row));
    let first = lists.offsets()[0] as usize;
    let stored = lists.offsets()[lists.len()] as usize - first;
    let items = match if lists.null_count() == 0 { stored } else { spans().map(|span| span.len()).sum() } {
        count if count == lists.values().len() => return Ok(lists.clone()),
        count if count == stored => lists.values().slice(first, count),
        _ => take(lists.values(), &UInt32Array::from_iter_values(spans().flatten().map(|item| item as u32)), None)?,
    };
    let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    Ok(ListArray::try_new(
        field,
        OffsetBuffer::from_lengths(spans().map(|span| span.len())),
        items,
        lists.nulls().cloned(),
    )?)
}
