//! Taking apart and putting together arrays of lists, structs and nested optionals.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, ListArray, StructArray, UInt32Array, new_null_array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, FieldRef};
use std::sync::Arc;
use weir_types::footprint::copy_bytes;
use weir_types::room::{ITEM_BYTES, check_room};
use weir_types::{Result, YqlType, bail};
use weir_yql::limits;

pub use weir_types::lists::{compact, span};

pub fn take(array: &ArrayRef, rows: &UInt32Array) -> Result<ArrayRef> {
    if array.is_empty() {
        return Ok(new_null_array(array.data_type(), rows.len()));
    }
    // Repeating a list repeats its items, so the size is checked before any are copied.
    if array.data_type().is_nested() {
        let bytes = copy_bytes(array);
        check_room(rows.iter().flatten().map(|row| bytes(row as usize)).sum())?;
    }
    if let Some(lists) = array.as_list_opt::<i32>() {
        check_items(rows.iter().flatten().map(|row| lists.value_length(row as usize) as usize).sum())?;
    }
    Ok(arrow::compute::take(array, rows, None)?)
}

#[inline]
pub fn check_items(count: usize) -> Result<()> {
    if count > limits::LIST_ITEMS {
        bail!(Query, "the lists computed for one batch of rows have more than {} items", limits::LIST_ITEMS);
    }
    check_room(count * ITEM_BYTES)
}

/// The array with NULL also where `nulls` has it.
pub fn with_nulls(array: ArrayRef, nulls: Option<&NullBuffer>) -> Result<ArrayRef> {
    match nulls.filter(|nulls| nulls.null_count() > 0 && !array.data_type().is_null()) {
        Some(nulls) => Ok(arrow::compute::nullif(&array, &BooleanArray::from(!nulls.inner()))?),
        None => Ok(array),
    }
}

pub fn member(array: &ArrayRef, index: usize) -> Result<ArrayRef> {
    with_nulls(array.as_struct().column(index).clone(), array.nulls())
}

pub fn struct_of(
    layout: &DataType,
    members: Vec<ArrayRef>,
    nulls: Option<NullBuffer>,
    rows: usize,
) -> Result<ArrayRef> {
    let DataType::Struct(fields) = layout else { bail!(Internal, "{layout} is not a struct") };
    Ok(Arc::new(StructArray::try_new_with_length(fields.clone(), members, nulls, rows)?))
}

/// Values of `ty` as values of `ty?`, which are NULL where `nulls` says.
pub fn just(array: ArrayRef, ty: &YqlType, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
    if !ty.is_nullable() {
        return with_nulls(array, nulls.as_ref());
    }
    let (layout, rows) = (YqlType::Optional(Box::new(ty.clone())).arrow_type(), array.len());
    struct_of(&layout, vec![array], nulls, rows)
}

/// Values of `ty` without their outermost `?`.
pub fn present(array: &ArrayRef, ty: &YqlType) -> Result<ArrayRef> {
    if matches!(ty, YqlType::Optional(item) if item.is_nullable()) { member(array, 0) } else { Ok(array.clone()) }
}

pub fn item_field(layout: &DataType) -> Result<&FieldRef> {
    let DataType::List(field) = layout else { bail!(Internal, "{layout} is not a list") };
    Ok(field)
}

pub fn list_of(
    layout: &DataType,
    lengths: impl IntoIterator<Item = usize>,
    items: ArrayRef,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    check_items(items.len())?;
    Ok(Arc::new(ListArray::try_new(item_field(layout)?.clone(), OffsetBuffer::from_lengths(lengths), items, nulls)?))
}

/// Compact lists with other items in the places of their own.
pub fn with_items(layout: &DataType, lists: &ListArray, items: ArrayRef) -> Result<ArrayRef> {
    Ok(Arc::new(ListArray::try_new(
        item_field(layout)?.clone(),
        lists.offsets().clone(),
        items,
        lists.nulls().cloned(),
    )?))
}

/// For each item of compact lists, the row of its list.
pub fn parents(lists: &ListArray) -> UInt32Array {
    // Each list that ends before an item adds one to the item's row.
    let mut rows = vec![0; lists.values().len() + 1];
    lists.offsets()[1..].iter().for_each(|end| rows[*end as usize] += 1);
    rows.pop();
    rows.iter_mut().fold(0, |before, row| {
        *row += before;
        *row
    });
    rows.into()
}

/// Lists of the items whose positions `pick` appends, for each row that is not NULL in `lists`.
pub fn rearrange(
    layout: &DataType,
    lists: &ListArray,
    items: &ArrayRef,
    mut pick: impl FnMut(usize, &mut Vec<u32>),
) -> Result<ArrayRef> {
    let (mut picked, mut lengths) = (Vec::new(), Vec::with_capacity(lists.len()));
    for row in 0..lists.len() {
        let before = picked.len();
        if lists.is_valid(row) {
            pick(row, &mut picked);
        }
        lengths.push(picked.len() - before);
        check_items(picked.len())?;
    }
    list_of(layout, lengths, take(items, &picked.into())?, lists.nulls().cloned())
}

pub fn without_null_items(array: &ArrayRef) -> Result<ArrayRef> {
    let lists = array.as_list::<i32>();
    let Some(nulls) = lists.values().nulls().filter(|nulls| nulls.null_count() > 0) else { return Ok(array.clone()) };
    rearrange(array.data_type(), lists, lists.values(), |row, kept| {
        kept.extend(span(lists, row).filter(|item| nulls.is_valid(*item)).map(|item| item as u32));
    })
}
