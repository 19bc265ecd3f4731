//! Reads by key: finding where rows are, and picking their values.
//!
//! A segment's fences name the one block that can hold a key, and that block's keys are cached.

use crate::catalog::TypedColumn;
use crate::cells::{CellBuilder, Cells};
use crate::key::{Key, KeyRange, Keys};
use crate::key_filter::Probe;
use crate::reader::Reader;
use crate::row::{ColumnBuilders, Row};
use crate::segment::{Segment, SegmentId};
use crate::state::TableState;
use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take;
use itertools::Itertools;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use weir_files::{BLOCK_ROWS, CacheKey, Part};
use weir_types::Result;

/// Roughly how many tests of a filter cost as much as one search. So does finding the filter.
const PROBES_PER_SEARCH: usize = 4;

#[derive(Clone, Copy)]
pub enum Place<'a> {
    Memtable(&'a Row),
    Segment(&'a Segment, u32),
}

impl TableState {
    /// Where the live row of each key is. The keys may come in any order, and may repeat.
    pub fn find(&self, reader: &Reader, keys: &[Key]) -> Result<Vec<Option<Place<'_>>>> {
        let mut places = vec![None; keys.len()];
        let mut missing = Vec::new();
        for (index, key) in keys.iter().enumerate() {
            match self.memtable.get(key) {
                Some(version) => places[index] = version.row.as_ref().map(Place::Memtable),
                None => missing.push(index),
            }
        }
        if missing.is_empty() || self.segments.is_empty() {
            return Ok(places);
        }
        // Most keys differ within their first bytes, and comparing those follows no pointer.
        missing.sort_by_cached_key(|&index| (leading_bytes(&keys[index]), &keys[index]));
        let sorted = missing.iter().map(|&index| keys[index].clone()).collect_vec();
        let key = self.table.typed(&self.table.key)?;
        let (mut found, mut searches, mut tests, mut probes) = (0, 0, 0, Vec::new());
        for live in self.segments.overlapping(&KeyRange::spanning(&sorted[0], &sorted[sorted.len() - 1])) {
            let segment = &live.segment;
            let span = sorted.partition_point(|key| key < segment.first_key())
                ..sorted.partition_point(|key| *key <= segment.last_key);
            let filter = if span.is_empty() { continue } else { reader.key_filter(segment, &key)? };
            let passed = filter.map(|filter| {
                if probes.is_empty() {
                    probes = sorted.iter().map(|key| Probe::of(key)).collect();
                }
                tests += span.len().div_ceil(PROBES_PER_SEARCH);
                let passed = filter.passing(&probes, span.clone());
                (passed.iter().map(|&at| sorted[at].clone()).collect_vec(), passed)
            });
            let (sought, mut present) = (passed.as_ref().map_or(&sorted[span.clone()], |(keys, _)| keys), 0);
            let searched = reader.locate(segment, &key, sought, |at, row| {
                present += 1;
                if !live.dead.contains(row) {
                    let at = passed.as_ref().map_or(span.start + at, |(_, passed)| passed[at]);
                    places[missing[at]] = Some(Place::Segment(segment, row));
                    found += 1;
                    if let Some(probe) = probes.get_mut(at) {
                        *probe = Probe::SPENT;
                    }
                }
            })?;
            searches += searched;
            if passed.is_none() && searched > present {
                segment.vain_searches.fetch_add(searched - present, Ordering::Relaxed);
            }
            if found == sorted.len() {
                break;
            }
        }
        let wasted = (searches + tests).saturating_sub(sorted.len());
        self.live.wasted_searches.fetch_add(wasted as u64, Ordering::Relaxed);
        Ok(places)
    }
}

impl Reader {
    pub(crate) fn block_keys(&self, segment: &Segment, key: &[TypedColumn], block: usize) -> Result<Arc<Keys>> {
        if segment.lost_blocks.contains(&block) {
            return Ok(Arc::new(Keys::Words { words: Vec::new(), width: 8 }));
        }
        self.cache().get_or_load(CacheKey { file: segment.id.0, part: Part::Keys { block: block as u32 } }, || {
            let keys = Keys::encode(&self.window(segment, key, segment.block_rows(block))?);
            let bytes = keys.memory_bytes();
            Ok((keys, bytes))
        })
    }

    pub(crate) fn key_at(&self, segment: &Segment, key: &[TypedColumn], row: u32) -> Result<Key> {
        Ok(self.block_keys(segment, key, row as usize / BLOCK_ROWS)?.key(row as usize % BLOCK_ROWS))
    }

    /// Calls `found` with the index and row of each of the ascending `keys` that the segment has,
    /// dead or not. Returns how many searches that took.
    pub(crate) fn locate(
        &self,
        segment: &Segment,
        key: &[TypedColumn],
        keys: &[Key],
        mut found: impl FnMut(usize, u32),
    ) -> Result<usize> {
        let mut index = keys.partition_point(|key| key < segment.first_key());
        let (end, mut searches) = (keys.partition_point(|key| *key <= segment.last_key), 0);
        while index < end {
            let block = segment.block_of(&keys[index]);
            let stored = self.block_keys(segment, key, block)?;
            let in_block = |key: &Key| segment.fences.get(block + 1).is_none_or(|next| key < next);
            let (block_end, mut row) = (index + keys[index..end].partition_point(in_block), 0);
            // Each side leaps to the other's next key, so the work follows whichever has fewer.
            while index < block_end {
                searches += 1;
                match stored.search(row..stored.len(), &keys[index]) {
                    Ok(at) => {
                        found(index, (block * BLOCK_ROWS + at) as u32);
                        (index, row) = (index + 1, at);
                    }
                    Err(at) if at == stored.len() => index = block_end,
                    Err(at) => (index, row) = (index + count_before(&keys[index..block_end], &stored.get(at)), at),
                }
            }
        }
        Ok(searches)
    }

    /// The rows of a segment whose keys are in a range, dead or not.
    pub(crate) fn rows_in(&self, segment: &Segment, key: &[TypedColumn], range: &KeyRange) -> Result<Range<u32>> {
        let rows_before = |bound: &Key| -> Result<u32> {
            if bound <= segment.first_key() {
                return Ok(0);
            } else if *bound > segment.last_key {
                return Ok(segment.rows() as u32);
            }
            let block = segment.block_of(bound);
            if segment.fences[block] == *bound {
                return Ok((block * BLOCK_ROWS) as u32);
            }
            let stored = self.block_keys(segment, key, block)?;
            let (Ok(row) | Err(row)) = stored.search(0..stored.len(), bound);
            Ok((block * BLOCK_ROWS + row) as u32)
        };
        Ok(rows_before(&range.start)?..range.end.as_ref().map_or(Ok(segment.rows() as u32), rows_before)?)
    }

    /// One array for each column, with a value for each place: NULL for `None`.
    pub(crate) fn gather(&self, places: &[Option<Place>], columns: &[TypedColumn]) -> Result<Vec<ArrayRef>> {
        let position = |place: &Option<Place>| match place {
            Some(Place::Segment(segment, row)) => Some((segment.id, *row)),
            _ => None,
        };
        if places.iter().filter_map(position).is_sorted() {
            return self.gather_in_order(places, columns);
        }
        // Visiting each page once, and then reordering, is much quicker than going back and forth between them.
        let order = (0..places.len()).sorted_by_cached_key(|&at| position(&places[at])).collect_vec();
        let mut inverse = vec![0; places.len()];
        order.iter().zip(0..).for_each(|(&at, gathered)| inverse[at] = gathered);
        let inverse = UInt32Array::from(inverse);
        let arrays = self.gather_in_order(&order.iter().map(|&at| places[at]).collect_vec(), columns)?;
        Ok(arrays.iter().map(|array| take(array, &inverse, None)).try_collect()?)
    }

    fn gather_in_order(&self, places: &[Option<Place>], columns: &[TypedColumn]) -> Result<Vec<ArrayRef>> {
        let mut output = ColumnBuilders::new(columns, places.len());
        let mut last_pages: Vec<Option<(SegmentId, Range<u32>, Cells)>> = columns.iter().map(|_| None).collect();
        for place in places {
            match *place {
                None => output.push(&[]),
                Some(Place::Memtable(row)) => output.push(row),
                Some(Place::Segment(segment, row)) => {
                    for ((column, builder), last) in columns.iter().zip(&mut output.builders).zip(&mut last_pages) {
                        let (_, rows, cells) = match last {
                            Some(page) if page.0 == segment.id && page.1.contains(&row) => page,
                            _ => {
                                let (rows, array) = self.page(segment, column, row)?;
                                last.insert((segment.id, rows, Cells::new(&array)))
                            }
                        };
                        builder.push(cells.get((row - rows.start) as usize));
                    }
                }
            }
        }
        output.builders.into_iter().map(CellBuilder::finish).collect()
    }
}

/// How many of the ascending keys are below `bound`, which is likely to be few.
fn count_before(keys: &[Key], bound: &[u8]) -> usize {
    let mut reach = 2;
    while keys.get(reach - 1).is_some_and(|key| **key < *bound) {
        reach *= 4;
    }
    keys[..reach.min(keys.len())].partition_point(|key| **key < *bound)
}

/// A number that orders keys as their first 16 bytes do.
fn leading_bytes(key: &[u8]) -> u128 {
    let (mut bytes, len) = ([0; 16], key.len().min(16));
    bytes[..len].copy_from_slice(&key[..len]);
    u128::from_be_bytes(bytes)
}
