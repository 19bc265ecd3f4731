//! Finds the rows that a small commit supersedes in a large table, through the filters of its segments.
//!
//! Commit after commit of keys in no order would otherwise each read all the keys before it.

use crate::cancel::Cancel;
use crate::catalog::TypedColumn;
use crate::key::{Key, Keys, is_one_number};
use crate::key_filter::{KeyFilter, Probe};
use crate::reader::Reader;
use crate::segment::{LiveSegment, Segment};
use crate::threads::map_on_cores;
use itertools::Itertools;
use roaring::RoaringBitmap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use weir_files::BLOCK_ROWS;
use weir_types::Result;

/// Probing pays if the overlapping rows outnumber the new ones so many times. Numbers are quick to read.
const LEAST_RATIO: usize = 3;
const LEAST_RATIO_OF_NUMBERS: usize = 32;
/// So that filters fill at most a quarter of the cache.
const CACHE_BYTES_PER_ROW: usize = 16;
/// What reading a block's keys counts for, towards earning a filter.
const SEARCHES_PER_BLOCK: usize = 64;
/// Fewer probes than this are not worth a thread.
const PROBES_PER_THREAD: usize = 1 << 17;

pub struct Probing<'a> {
    pub reader: &'a Reader,
    pub key: &'a [TypedColumn],
    pub new: &'a [Arc<Segment>],
    pub cancel: &'a Cancel,
}

impl Probing<'_> {
    /// `blocks` are those of each old segment that have to be read. Where probing is quicker it empties them, and gives
    /// the segment's position and its rows that have a new key.
    pub fn take_over(
        &self,
        old: &[LiveSegment],
        blocks: &mut [Vec<usize>],
        budget_bytes: usize,
    ) -> Result<Vec<(usize, RoaringBitmap)>> {
        let new_rows: usize = self.new.iter().map(|segment| segment.rows()).sum();
        let old_rows: usize =
            old.iter().zip(&*blocks).map(|(live, own)| live.segment.rows().min(own.len() * BLOCK_ROWS)).sum();
        let key_bytes = self.new.iter().flat_map(|segment| &segment.fences).map(|fence| fence.len()).max().unwrap_or(0);
        let pays = new_rows * (if is_one_number(self.key) { LEAST_RATIO_OF_NUMBERS } else { LEAST_RATIO }) < old_rows
            && new_rows * (size_of::<Probe>() + size_of::<usize>() + key_bytes) < budget_bytes
            && old_rows * CACHE_BYTES_PER_ROW < self.reader.cache().capacity_bytes();
        let mut filtered = Vec::new();
        for (at, (live, blocks)) in old.iter().zip(blocks).enumerate().filter(|(_, (_, own))| pays && !own.is_empty()) {
            if let Some(filter) = self.reader.key_filter(&live.segment, self.key)? {
                filtered.push((at, filter));
                blocks.clear();
            } else {
                live.segment.vain_searches.fetch_add(blocks.len() * SEARCHES_PER_BLOCK, Relaxed);
            }
        }
        let (new, threads) =
            (if filtered.is_empty() { &[] } else { self.new }, new_rows * filtered.len() / PROBES_PER_THREAD);
        let sought = map_on_cores(new.iter(), threads.min(new.len()), |segment| self.keys_of(segment));
        let sought: Vec<_> = sought.into_iter().try_collect()?;
        let repeats = |(at, filter): (usize, Arc<_>)| Ok((at, self.repeats(&old[at].segment, &filter, &sought)?));
        map_on_cores(filtered.into_iter(), threads, repeats).into_iter().collect()
    }

    fn keys_of(&self, segment: &Segment) -> Result<(Keys, Vec<Probe>)> {
        let blocks = (0..segment.blocks()).map(|block| self.reader.block_keys(segment, self.key, block));
        let blocks: Vec<_> = blocks.try_collect()?;
        let keys = Keys::concat(blocks.iter().map(|keys| (&**keys, 0..keys.len())));
        let probes = (0..keys.len()).map(|row| Probe::of(&keys.get(row))).collect();
        Ok((keys, probes))
    }

    fn repeats(&self, segment: &Segment, filter: &KeyFilter, sought: &[(Keys, Vec<Probe>)]) -> Result<RoaringBitmap> {
        let mut rows = RoaringBitmap::new();
        for (keys, probes) in sought {
            self.cancel.check()?;
            let position = |bound: &Key| keys.search(0..keys.len(), bound);
            let (Ok(start) | Err(start)) = position(segment.first_key());
            let end = position(&segment.last_key).map_or_else(|after| after, |last| last + 1);
            let passed = filter.passing(probes, start..end).into_iter().map(|row| keys.key(row)).collect_vec();
            self.reader.locate(segment, self.key, &passed, |_, row| _ = rows.insert(row))?;
        }
        Ok(rows)
    }
}
