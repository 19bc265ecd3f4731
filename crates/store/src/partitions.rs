//! Range partitions: where they start, when they split, and what each holds.
//!
//! A split moves no data. Segments are cut at the new boundary when they are next written.

use crate::catalog::{InitialPartitions, Table};
use crate::key::{self, Key, KeyRange, Keys};
use crate::reader::Reader;
use crate::scan::Selection;
use crate::state::TableState;
use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use itertools::Itertools;
use std::time::{Duration, Instant};
use weir_types::{Result, bail};

const MAX_PARTITIONS: u64 = 35_000;
/// A table is under load when so many keys are read or written within the period.
const LOAD_KEYS: usize = 50_000;
const LOAD_PERIOD: Duration = Duration::from_secs(30);
const LOAD_SAMPLE_STEP: usize = 97;

#[derive(Debug, Clone)]
pub struct TableStatistics {
    pub rows: u64,
    /// Of the segment files and the memtable.
    pub bytes: u64,
    pub segments: usize,
    pub partitions: Vec<PartitionStatistics>,
}

/// The bounds are key prefixes, a one-row array for each leading key column; an open end has none.
#[derive(Debug, Clone)]
pub struct PartitionStatistics {
    pub start: Vec<ArrayRef>,
    /// Excluded.
    pub end: Vec<ArrayRef>,
    pub rows: u64,
    /// Its live rows' share of the table's bytes.
    pub bytes: u64,
}

pub fn initial_splits(table: &Table, partitions: &InitialPartitions) -> Result<Vec<Key>> {
    let count = match partitions {
        InitialPartitions::One => return Ok(Vec::new()),
        InitialPartitions::AtKeys(keys) if keys.is_empty() => return Ok(Vec::new()),
        InitialPartitions::Uniform(count) => *count,
        InitialPartitions::AtKeys(keys) => keys.len() as u64 + 1,
    };
    if table.is_keyless() {
        bail!(Scheme, "`{}` needs a primary key to be partitioned by", table.path);
    }
    if !(1..=MAX_PARTITIONS).contains(&count) {
        bail!(Scheme, "`{}` cannot have {count} partitions; use from 1 to {MAX_PARTITIONS}", table.path);
    }
    if let InitialPartitions::AtKeys(keys) = partitions {
        let splits: Vec<_> = keys.iter().map(|prefix| key::encode_prefix(table, prefix)).try_collect()?;
        if !splits.is_sorted_by(|left, right| left < right) {
            bail!(Scheme, "the PARTITION_AT_KEYS of `{}` must be in ascending order, each given once", table.path);
        }
        return Ok(splits);
    }
    let width = match table.data_type(table.key[0])? {
        DataType::UInt32 => 4,
        DataType::UInt64 => 8,
        _ => bail!(Scheme, "UNIFORM_PARTITIONS needs the first key column of `{}` to be Uint32 or Uint64", table.path),
    };
    let words = (1..count).map(|index| ((u128::from(index) << (8 * width)) / u128::from(count)) as u64).collect();
    Ok(Keys::Words { words, width }.to_vec())
}

pub fn statistics(reader: &Reader, state: &TableState) -> Result<TableStatistics> {
    let bounds = itertools::chain!([None], state.splits.iter().cloned().map(Some), [None]);
    let describe = |(start, end): (Option<Key>, Option<Key>)| {
        let range = KeyRange { start: start.unwrap_or_default(), end };
        let selection = Selection::new(reader, state, std::slice::from_ref(&range), &[])?;
        Result::<_>::Ok(PartitionStatistics {
            start: key::decode(&state.table, &range.start)?,
            end: key::decode(&state.table, &range.end.unwrap_or_default())?,
            rows: selection.rows(),
            bytes: selection.stored_bytes(),
        })
    };
    let partitions: Vec<_> = bounds.tuple_windows().map(describe).try_collect()?;
    let in_memtable = state.memtable.values().filter_map(|version| Some(version.row.as_ref()?.len() as u64));
    Ok(TableStatistics {
        rows: partitions.iter().map(|partition| partition.rows).sum(),
        bytes: state.segments.file_bytes() + in_memtable.sum::<u64>(),
        segments: state.segments.len(),
        partitions,
    })
}

fn partition_of(splits: &[Key], key: &Key) -> usize {
    splits.partition_point(|split| split <= key)
}

/// The table's boundaries with more added, if its settings call for that.
pub fn next_splits(state: &TableState) -> Option<Vec<Key>> {
    let settings = &state.table.auto_partitioning;
    let most = settings.max_partitions.max(settings.min_partitions).min(MAX_PARTITIONS) as usize;
    let mut splits = state.splits.to_vec();
    let add = |splits: &mut Vec<Key>, key: &Key| {
        if let (Err(at), true) = (splits.binary_search(key), splits.len() + 1 < most) {
            splits.insert(at, key.clone());
        }
    };
    if let Some(key) = &state.live.load.lock().split_at {
        add(&mut splits, key);
    }
    let limit_bytes = settings.partition_size_mb.saturating_mul(1 << 20);
    let too_few = |splits: &[Key]| (splits.len() as u64 + 1) < settings.min_partitions;
    if settings.by_size && (too_few(&splits) || state.segments.file_bytes() > limit_bytes) {
        let blocks = state.segments.iter().flat_map(|live| {
            let bytes = live.live_share(live.segment.layout.file_bytes()) / live.segment.blocks() as u64;
            live.segment.fences.iter().map(move |fence| (fence, bytes))
        });
        let blocks = blocks.sorted().collect_vec();
        let size = |blocks: &[(&Key, u64)]| blocks.iter().map(|(_, bytes)| bytes).sum::<u64>();
        let partitions = blocks.chunk_by(|left, right| partition_of(&splits, left.0) == partition_of(&splits, right.0));
        let largest_first = partitions.sorted_by_cached_key(|blocks| std::cmp::Reverse(size(blocks))).collect_vec();
        for blocks in largest_first {
            let middle = blocks[blocks.len() / 2].0;
            if middle > blocks[0].0 && (too_few(&splits) || size(blocks) > limit_bytes) {
                add(&mut splits, middle);
            }
        }
    }
    (splits.len() > state.splits.len()).then_some(splits)
}

/// A sample of the keys that a table's reads and small writes touch.
#[derive(Default)]
pub struct Load {
    since: Option<Instant>,
    count: usize,
    sample: Vec<Key>,
    split_at: Option<Key>,
}

impl Load {
    /// Whether one partition has turned out to take most of a heavy load, and should be halved.
    pub fn note(&mut self, splits: &[Key], keys: &[Key]) -> bool {
        let since = *self.since.get_or_insert_with(Instant::now);
        let next = self.count.next_multiple_of(LOAD_SAMPLE_STEP) - self.count;
        self.sample.extend(keys.iter().skip(next).step_by(LOAD_SAMPLE_STEP).cloned());
        self.count += keys.len();
        if self.count < LOAD_KEYS {
            return false;
        }
        let sample = std::mem::take(self).sample.into_iter().sorted().collect_vec();
        let partitions = sample.chunk_by(|left, right| partition_of(splits, left) == partition_of(splits, right));
        let hottest = partitions.max_by_key(|keys| keys.len()).unwrap_or_default();
        let is_hot = since.elapsed().mul_f64(sample.len() as f64 / hottest.len().max(1) as f64) <= LOAD_PERIOD;
        self.split_at = hottest.get(hottest.len() / 2).filter(|&middle| is_hot && *middle > hottest[0]).cloned();
        self.split_at.is_some()
    }
}
