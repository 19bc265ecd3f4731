//! Shelves: the ranges of row numbers that the partitions of views have in their physical table.
//!
//! Shelves and the low bits of row numbers are counted as Serial columns are, so neither is issued twice.

use crate::catalog::{ColumnId, TableId};
use crate::key::{Key, KeyRange, Keys};
use crate::state::TableState;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use weir_types::{Result, bail};

const COUNTER_BITS: u32 = 40;
const MAX_SHELF: i64 = (1 << (u64::BITS - COUNTER_BITS)) - 1;
const MAX_NAME_BYTES: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Shelf(u32);

/// A view, and the name of a partition.
pub type ShelfName = (TableId, Arc<str>);

pub type Shelves = imbl::OrdMap<ShelfName, Shelf>;

impl Shelf {
    pub fn of(row_number: u64) -> Self {
        Self((row_number >> COUNTER_BITS) as u32)
    }

    pub fn row_number(self, counter: u64) -> u64 {
        u64::from(self.0) << COUNTER_BITS | counter
    }

    pub fn range(self) -> KeyRange {
        let ends = Keys::Words { words: vec![self.row_number(0), self.row_number((1 << COUNTER_BITS) - 1)], width: 8 };
        KeyRange::spanning(&ends.get(0), &ends.get(1))
    }
}

/// A key that no row has. Making a partition writes it and scanning the view reads it, so that the two conflict.
pub fn view_mark(view: TableId) -> Key {
    [Keys::NULL].into_iter().chain(view.0.to_be_bytes()).collect()
}

impl TableState {
    pub fn is_physical(&self) -> bool {
        self.shelves.is_some()
    }

    /// In order of name.
    pub fn shelves_of(&self, view: TableId) -> impl Iterator<Item = (&Arc<str>, Shelf)> {
        let onwards = self.shelves.iter().flat_map(move |shelves| shelves.range((view, Arc::from(""))..));
        onwards.map_while(move |((owner, name), &shelf)| (*owner == view).then_some((name, shelf)))
    }

    pub fn shelf(&self, name: &ShelfName) -> Option<Shelf> {
        self.shelves.as_ref()?.get(name).copied()
    }

    /// Every writer of a partition gets the same shelf, whether or not one of them has committed yet.
    pub fn reserve_shelf(&self, name: &ShelfName) -> Result<Shelf> {
        let mut reserved = self.live.shelves.lock();
        if let Some(shelf) = self.shelf(name).or_else(|| reserved.get(name).copied()) {
            return Ok(shelf);
        } else if name.1.len() > MAX_NAME_BYTES {
            bail!(BadRequest, "the name of a partition may have at most {MAX_NAME_BYTES} bytes");
        }
        let shelf = Shelf(self.count_on(ColumnId::PARTITION, 1, MAX_SHELF, "partitions")? as u32);
        reserved.insert(name.clone(), shelf);
        Ok(shelf)
    }

    /// The first of `count` consecutive row numbers, or in a physical table their low bits.
    pub fn reserve_row_numbers(&self, count: usize) -> Result<u64> {
        match self.is_physical() {
            true => self.count_on(ColumnId::ROW_NUMBER, count, 1 << COUNTER_BITS, "rows"),
            false => Ok(self.live.next_row_number.fetch_add(count as u64, Ordering::Relaxed)),
        }
    }

    fn count_on(&self, counter: ColumnId, count: usize, most: i64, what: &str) -> Result<u64> {
        let mut serials = self.live.serials.lock();
        let issued = serials.entry(counter).or_default();
        if most - *issued < count as i64 {
            bail!(Precondition, "`{}` has had its limit of {most} {what}; use another physical table", self.table.path);
        }
        Ok(std::mem::replace(issued, *issued + count as i64) as u64)
    }
}
