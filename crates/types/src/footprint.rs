//! The memory that an array's own values need, whatever larger buffers they lie in.

use arrow::array::{Array, ArrayRef, AsArray, MAX_INLINE_VIEW_LEN, OffsetSizeTrait, RecordBatch};
use arrow::datatypes::DataType;
use std::ops::Range;

const VIEW_BYTES: usize = size_of::<u128>();

/// A string that many views share counts for each, as it does once it is printed, compared or stored.
pub fn value_bytes(array: &ArrayRef) -> usize {
    match array.data_type().primitive_width() {
        Some(width) => array.len() * width,
        None => measure(array, Views::WithStrings)(0..array.len()),
    }
}

pub fn batch_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(value_bytes).sum()
}

/// What a copy takes, which is [`value_bytes`] without the strings of views.
pub fn unshared_bytes(array: &ArrayRef) -> usize {
    measure(array, Views::Alone)(0..array.len())
}

/// What a copy of one row takes. The copy of a view shares its string.
pub fn copy_bytes(array: &dyn Array) -> impl Fn(usize) -> usize {
    let bytes = measure(array, Views::Alone);
    move |row| bytes(row..row + 1)
}

/// What [`value_bytes`] counts for one row.
pub fn row_bytes(array: &dyn Array) -> impl Fn(usize) -> usize {
    let bytes = measure(array, Views::WithStrings);
    move |row| bytes(row..row + 1)
}

/// Whether a copy of one value may be of any size.
pub fn is_copied_whole(layout: &DataType) -> bool {
    use DataType::*;
    match layout {
        Struct(members) => members.iter().any(|member| is_copied_whole(member.data_type())),
        Utf8 | LargeUtf8 | Binary | LargeBinary => true,
        _ => layout.is_nested(),
    }
}

pub fn may_be_long(layout: &DataType) -> bool {
    !layout.is_primitive() && !matches!(layout, DataType::Boolean | DataType::Null)
}

#[derive(Clone, Copy, PartialEq)]
enum Views {
    Alone,
    WithStrings,
}

/// The bytes of some rows.
type Measure<'a> = Box<dyn Fn(Range<usize>) -> usize + 'a>;

fn measure(array: &dyn Array, views: Views) -> Measure<'_> {
    use DataType::*;
    let each = |bytes: usize| -> Measure { Box::new(move |rows| rows.len() * bytes) };
    match array.data_type() {
        layout if let Some(width) = layout.primitive_width() => each(width),
        Boolean | Null => each(1),
        FixedSizeBinary(width) => each(*width as usize),
        Utf8View if views == Views::WithStrings && !array.as_string_view().data_buffers().is_empty() => {
            of_strings(array.as_string_view().views())
        }
        BinaryView if views == Views::WithStrings && !array.as_binary_view().data_buffers().is_empty() => {
            of_strings(array.as_binary_view().views())
        }
        Utf8View | BinaryView => each(VIEW_BYTES),
        Utf8 => of_items(array.as_string::<i32>().offsets(), each(1)),
        LargeUtf8 => of_items(array.as_string::<i64>().offsets(), each(1)),
        Binary => of_items(array.as_binary::<i32>().offsets(), each(1)),
        LargeBinary => of_items(array.as_binary::<i64>().offsets(), each(1)),
        List(_) => of_items(array.as_list::<i32>().offsets(), measure(array.as_list::<i32>().values(), views)),
        LargeList(_) => of_items(array.as_list::<i64>().offsets(), measure(array.as_list::<i64>().values(), views)),
        Map(..) => of_items(array.as_map().offsets(), measure(array.as_map().entries(), views)),
        FixedSizeList(_, count) => {
            let (items, count) = (measure(array.as_fixed_size_list().values(), views), *count as usize);
            Box::new(move |rows| items(rows.start * count..rows.end * count))
        }
        Struct(_) => {
            let members: Vec<_> = array.as_struct().columns().iter().map(|member| measure(member, views)).collect();
            Box::new(move |rows| members.iter().map(|bytes| bytes(rows.clone())).sum())
        }
        Dictionary(..) => {
            let (keys, entries) = (array.as_any_dictionary().keys(), array.as_any_dictionary().values());
            let (keys, entry_bytes) = (measure(keys, views), value_bytes(entries) / entries.len().max(1));
            Box::new(move |rows| entry_bytes * entries.len().min(rows.len()) + keys(rows))
        }
        _ => each(array.get_buffer_memory_size() / array.len().max(1)),
    }
}

fn of_strings(views: &[u128]) -> Measure<'_> {
    let outside = |view: &u128| if *view as u32 > MAX_INLINE_VIEW_LEN { *view as u32 as usize } else { 0 };
    Box::new(move |rows| rows.len() * VIEW_BYTES + views[rows].iter().map(outside).sum::<usize>())
}

fn of_items<'a, Offset: OffsetSizeTrait>(offsets: &'a [Offset], items: Measure<'a>) -> Measure<'a> {
    Box::new(move |rows| {
        rows.len() * size_of::<Offset>() + items(offsets[rows.start].as_usize()..offsets[rows.end].as_usize())
    })
}
