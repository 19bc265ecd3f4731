//! The most memory that the values computed for one batch of rows may take.
//!
//! No pool counts that memory, and an allocation that fails ends the process. So a function whose result can be far
//! larger than its arguments asks first. Functions have no state, and memory is the process's, so the bound is too.

use crate::{Result, bail};
use arrow::array::{Array, AsArray};
use arrow::datatypes::DataType;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// What an item of a list is taken to need while it is computed.
pub const ITEM_BYTES: usize = 16;

/// Shorter values never make a batch too large.
pub const LONG_VALUE_BYTES: usize = 256;

/// However little memory there is, ordinary functions must work.
const LEAST_ROOM_BYTES: usize = 64_000_000;

static ROOM_BYTES: AtomicUsize = AtomicUsize::new(1 << 30);

pub fn set_room(bytes: usize) {
    ROOM_BYTES.store(bytes.max(LEAST_ROOM_BYTES), Relaxed);
}

#[inline]
pub fn room_bytes() -> usize {
    ROOM_BYTES.load(Relaxed)
}

#[inline]
pub fn check_room(bytes: usize) -> Result<()> {
    if bytes > room_bytes() {
        bail!(
            Query,
            "the strings or lists computed for one batch of rows would take more than {} MB; \
             make them smaller, or raise `--memory-limit`",
            room_bytes() / 1_000_000
        );
    }
    Ok(())
}

/// What a copy of one row takes. The items of a list count as its average, and a string that is a view only as that.
pub fn copy_bytes(array: &dyn Array) -> Box<dyn Fn(usize) -> usize + '_> {
    match array.data_type() {
        DataType::List(_) => {
            let lists = array.as_list::<i32>();
            let item_bytes = all_bytes(lists.values()).div_ceil(lists.values().len().max(1));
            Box::new(move |row| size_of::<i32>() + lists.value_length(row) as usize * item_bytes)
        }
        DataType::Struct(_) => {
            let members: Vec<_> = array.as_struct().columns().iter().map(|member| copy_bytes(member)).collect();
            Box::new(move |row| members.iter().map(|bytes| bytes(row)).sum())
        }
        DataType::LargeUtf8 => Box::new(move |row| ITEM_BYTES + array.as_string::<i64>().value_length(row) as usize),
        DataType::Utf8 => Box::new(move |row| ITEM_BYTES + array.as_string::<i32>().value_length(row) as usize),
        layout => {
            let bytes = layout.primitive_width().unwrap_or(ITEM_BYTES);
            Box::new(move |_| bytes)
        }
    }
}

fn all_bytes(array: &dyn Array) -> usize {
    match array.data_type() {
        DataType::List(_) => array.len() * size_of::<i32>() + all_bytes(array.as_list::<i32>().values()),
        DataType::Struct(_) => array.as_struct().columns().iter().map(|member| all_bytes(member)).sum(),
        DataType::Utf8 => array.len() * ITEM_BYTES + array.as_string::<i32>().values().len(),
        DataType::LargeUtf8 => array.len() * ITEM_BYTES + array.as_string::<i64>().values().len(),
        _ => array.len() * copy_bytes(array)(0),
    }
}
