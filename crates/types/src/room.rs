//! The most memory that the values computed for one batch of rows may take.
//!
//! No pool counts that memory, and an allocation that fails ends the process. So a function whose result can be far
//! larger than its arguments asks first. Functions have no state, and memory is the process's, so the bound is too.

use crate::footprint::{may_be_long, value_bytes};
use crate::turns::wait_for_turn;
use crate::{Result, bail};
use arrow::array::ArrayRef;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

/// What an item of a list is taken to need while it is computed.
pub const ITEM_BYTES: usize = 16;

/// Shorter values never make a batch too large.
pub const LONG_VALUE_BYTES: usize = 256;

/// However little memory there is, ordinary functions must work.
const LEAST_ROOM_BYTES: usize = 64_000_000;

/// A usual batch takes less than one such part of the room.
const MODEST_PARTS: usize = 16;

static ROOM_BYTES: AtomicUsize = AtomicUsize::new(1 << 30);
static IS_CROWDED: AtomicBool = AtomicBool::new(false);

pub fn set_room(bytes: usize) {
    ROOM_BYTES.store(bytes.max(LEAST_ROOM_BYTES), Relaxed);
}

#[inline]
pub fn room_bytes() -> usize {
    ROOM_BYTES.load(Relaxed)
}

/// Says whether the process is far past its memory limit.
pub fn set_crowded(is_crowded: bool) {
    IS_CROWDED.store(is_crowded, Relaxed);
}

/// Before so much is allocated.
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
    if is_much(bytes) {
        wait_for_turn();
    }
    check_crowding(bytes)
}

#[inline]
pub fn is_much(bytes: usize) -> bool {
    bytes > room_bytes() / MODEST_PARTS
}

/// Before values are copied whose strings may be shared. What is in memory at its full size already is not refused.
pub fn check_shared(arrays: &[ArrayRef]) -> Result<()> {
    let bytes: usize = arrays.iter().filter(|array| may_be_long(array.data_type())).map(value_bytes).sum();
    let held_bytes = || arrays.iter().map(|array| array.get_buffer_memory_size()).sum::<usize>();
    if bytes > room_bytes() && bytes / 2 > held_bytes() { check_room(bytes) } else { Ok(()) }
}

/// For one who holds so much that no pool counts. Nothing says whose memory is whose, so the greedy find out themselves.
#[inline]
pub fn check_crowding(bytes: usize) -> Result<()> {
    if is_much(bytes) && IS_CROWDED.load(Relaxed) {
        bail!(
            Overloaded,
            "the server is far past its memory limit, and this query holds {} MB or more at a time; \
             try again, make its values or windows smaller, or raise `--memory-limit`",
            bytes / 1_000_000
        );
    }
    Ok(())
}
