//! Scans: choosing the rows of each segment, and cutting them into independent units.

mod unit;
mod whole;

pub(crate) use unit::keep_rows;
pub use unit::{ScanUnit, UnitBatches};
pub use whole::{SegmentOutline, WholeSegment};

use crate::catalog::{ColumnId, Table};
use crate::key::{Key, KeyRange};
use crate::predicate::{self, BlockTest, Predicate};
use crate::projection::Projection;
use crate::reader::Reader;
use crate::row::{self, Row};
use crate::segment::{Segment, row_set, without};
use crate::state::TableState;
use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use itertools::Itertools;
use roaring::RoaringBitmap;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use unit::Source;
use weir_files::{BLOCK_ROWS, Cache, CacheKey, Part};
use weir_types::Result;
use weir_types::room::LONG_VALUE_BYTES;

/// A unit is decoded at once, so these bound its memory as well as its share of the work.
const UNIT_BLOCKS: usize = 8;
const UNIT_BYTES: usize = 4 << 20;
/// One row of the memtable in so many is measured.
const SAMPLED_ROW: usize = 64;
/// A larger scan is often the only one, as an export's is, and filling fresh memory may take ten times as long as
/// decoding. So it is cached only when it comes again.
const VAST_BYTES: usize = 1 << 30;

/// When what a scan decodes goes into the cache.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Caching {
    #[default]
    Usual,
    /// As for a vast scan, whatever its size.
    OnceRepeated,
    /// For rows that are only written out. Decoding is the lesser part of that, and never repays so much memory.
    UnlessVast,
}

/// What to read. The result has every row in `range` that satisfies the predicates, and may have
/// other rows of `range` too.
#[derive(Debug, Clone, Default)]
pub struct Scan {
    /// May be empty, to count rows.
    pub columns: Vec<ColumnId>,
    /// They follow `columns`, but may be all NULL in a batch where they hold no needle of [`Predicate::Contains`].
    pub hit_columns: Vec<ColumnId>,
    pub predicates: Vec<Predicate>,
    pub range: KeyRange,
    /// Finds the rows through this index, whether or not that is quickest.
    pub index: Option<String>,
    pub caching: Caching,
}

impl Scan {
    /// Every row.
    pub fn of(columns: impl Into<Vec<ColumnId>>) -> Self {
        Self { columns: columns.into(), ..Self::default() }
    }

    pub(crate) fn key_ranges(&self, table: &Table) -> Vec<KeyRange> {
        let ranges = predicate::key_ranges(table, &self.predicates);
        ranges.iter().map(|range| range.intersection(&self.range)).filter(|range| !range.is_empty()).collect()
    }
}

/// The live rows that a scan has to read.
#[derive(Clone)]
pub(crate) struct Selection {
    pub table: Arc<Table>,
    /// In order of first key.
    pub segments: Vec<(Arc<Segment>, RoaringBitmap)>,
    /// In key order.
    pub memtable: Vec<(Key, Row)>,
    /// Memtable entries visited, deletions included.
    pub memtable_entries: usize,
}

impl Selection {
    pub fn new(reader: &Reader, state: &TableState, ranges: &[KeyRange], predicates: &[Predicate]) -> Result<Self> {
        let entries = ranges.iter().flat_map(|range| state.memtable_range(range)).collect_vec();
        let masks = entries.iter().map(|(key, _)| (*key).clone()).collect_vec();
        let key = state.table.typed(&state.table.key)?;
        let tests = predicates.iter().map(BlockTest::new).collect_vec();
        let (mut segments, hull) = (Vec::new(), KeyRange::hull(ranges));
        reader.fetch_indexes(state.segments.overlapping(&hull).map(|live| &live.segment));
        for live in state.segments.overlapping(&hull) {
            let segment = &live.segment;
            let mut rows = RoaringBitmap::new();
            let reached = ranges.partition_point(|range| range.ends_before(segment.first_key()));
            for range in ranges[reached..].iter().take_while(|range| range.start <= segment.last_key) {
                rows.insert_range(reader.rows_in(segment, &key, range)?);
            }
            rows = without(rows, &live.dead);
            if !rows.is_empty() {
                prune(reader, segment, &tests, &mut rows)?;
            }
            if !rows.is_empty() {
                let mut masked = RoaringBitmap::new();
                reader.locate(segment, &key, &masks, |_, row| _ = masked.insert(row))?;
                rows = without(rows, &masked);
            }
            if !rows.is_empty() {
                segments.push((segment.clone(), rows));
            }
        }
        let memtable = entries.iter().filter_map(|(key, entry)| Some(((*key).clone(), entry.row.clone()?))).collect();
        Ok(Self { table: state.table.clone(), segments, memtable, memtable_entries: entries.len() })
    }

    pub fn rows(&self) -> u64 {
        self.segments.iter().map(|(_, rows)| rows.len()).sum::<u64>() + self.memtable.len() as u64
    }

    /// Their share of the files, and of the memtable.
    pub fn stored_bytes(&self) -> u64 {
        let shares = self
            .segments
            .iter()
            .map(|(segment, rows)| segment.layout.file_bytes() * rows.len() / segment.rows() as u64);
        shares.chain(self.memtable.iter().map(|(_, row)| row.len() as u64)).sum()
    }

    /// With `in_order`, the units taken one after another give the rows in key order.
    pub fn into_units(self, reader: &Reader, columns: &[ColumnId], in_order: bool) -> Result<Vec<ScanUnit>> {
        let projection = Projection::new(&self.table, &Scan::of(columns))?;
        self.projected(reader, projection, in_order, Caching::Usual)
    }

    pub fn projected(
        mut self,
        reader: &Reader,
        mut projection: Projection,
        in_order: bool,
        caching: Caching,
    ) -> Result<Vec<ScanUnit>> {
        self.narrow(reader, &projection)?;
        projection.long_values = self.long_values(reader, &projection)?;
        let (columns, projection) = (&projection.read_ids(), Arc::new(projection));
        let mut parts = Vec::new();
        for (segment, rows) in &self.segments {
            let block_bytes = reader.row_bytes(segment, columns)? * BLOCK_ROWS;
            let unit_blocks = (UNIT_BYTES / block_bytes.max(1)).clamp(1, UNIT_BLOCKS);
            for block in (0..segment.blocks()).step_by(unit_blocks) {
                let rows = row_set((block * BLOCK_ROWS) as u32..((block + unit_blocks) * BLOCK_ROWS) as u32) & rows;
                if !rows.is_empty() {
                    let cost = (blocks_of(&rows).count() * block_bytes).min(segment.plain_bytes as usize);
                    let source = Source::Segment { segment: segment.clone(), rows, keep: true };
                    parts.push((&segment.fences[block], source, cost));
                }
            }
        }
        let (mut sources, costs): (Vec<_>, Vec<_>) = if in_order && self.has_overlap() {
            self.interleaved(reader, parts)?.into_iter().unzip()
        } else {
            parts.extend(
                self.memtable.chunks(BLOCK_ROWS).map(|entries| (&entries[0].0, Source::of_entries(entries), 0)),
            );
            if in_order {
                parts.sort_by_key(|(start, ..)| *start);
            } else if let Some((start, _)) = self.memtable.first() {
                let (before, count) =
                    (parts.iter().take_while(|part| part.0 < start).count(), self.memtable.len().div_ceil(BLOCK_ROWS));
                parts[before..].rotate_right(count);
            }
            parts.into_iter().map(|(_, source, cost)| (source, cost)).unzip()
        };
        let (cache, bytes) = (reader.cache(), costs.iter().sum::<usize>());
        let is_left_out = match (caching, bytes > VAST_BYTES) {
            (Caching::OnceRepeated, _) | (Caching::Usual, true) => is_first_scan(cache, &self.table, columns),
            (_, is_vast) => is_vast,
        };
        let kept_bytes = if is_left_out {
            0
        } else if bytes > cache.capacity_bytes() / 10 * 9 {
            // The whole of it would push its own blocks out.
            cache.capacity_bytes() / 2
        } else {
            bytes
        };
        let mut spent = 0;
        for (source, cost) in sources.iter_mut().zip(&costs) {
            spent += cost;
            source.set_keep(spent <= kept_bytes);
        }
        let unit = |(source, bytes)| ScanUnit { projection: projection.clone(), source, bytes };
        Ok(sources.into_iter().zip(costs).map(unit).collect())
    }

    fn long_values(&self, reader: &Reader, projection: &Projection) -> Result<Vec<(usize, usize)>> {
        let (ids, mut long) = (projection.stored_ids(), Vec::new());
        let sampled = self.memtable.iter().step_by(SAMPLED_ROW).flat_map(|(_, row)| row::cells(row));
        let sampled =
            sampled.map(|(id, cell)| (id, cell.len())).filter(|(_, bytes)| *bytes >= LONG_VALUE_BYTES).collect_vec();
        let mut totals = vec![0; ids.len()];
        for (segment, rows) in
            self.segments.iter().filter(|(own, _)| own.plain_bytes as usize >= LONG_VALUE_BYTES * own.rows())
        {
            for (total, id) in totals.iter_mut().zip(&ids) {
                *total += reader.row_bytes(segment, &[*id])? * rows.len() as usize;
            }
        }
        for (at, (id, total)) in ids.iter().zip(totals).enumerate() {
            let in_sample: usize = sampled.iter().filter(|(own, _)| own == id).map(|(_, bytes)| bytes).sum();
            let bytes = (total + in_sample * SAMPLED_ROW.min(self.memtable.len())) / self.rows().max(1) as usize;
            long.extend((bytes >= LONG_VALUE_BYTES).then_some((at, bytes)));
        }
        Ok(long)
    }

    fn has_overlap(&self) -> bool {
        let segments = self.segments.iter().map(|(segment, _)| (segment.first_key(), &segment.last_key));
        let memtable = self.memtable.first().zip(self.memtable.last()).map(|(first, last)| (&first.0, &last.0));
        segments.chain(memtable).sorted().tuple_windows().any(|(left, right)| left.1 >= right.0)
    }

    /// Cuts each part wherever another starts, and joins the pieces that then span the same keys.
    fn interleaved(&self, reader: &Reader, parts: Vec<(&Key, Source, usize)>) -> Result<Vec<(Source, usize)>> {
        let key = self.table.typed(&self.table.key)?;
        let in_memtable = self.memtable.iter().step_by(BLOCK_ROWS).map(|(key, _)| key);
        let cuts = parts.iter().map(|(start, ..)| *start).chain(in_memtable).sorted().dedup().collect_vec();
        let span_of = |key: &Key| cuts.partition_point(|cut| *cut <= key);
        let mut spans = BTreeMap::<usize, (Vec<Source>, usize)>::new();
        for (start, source, cost) in parts {
            let Source::Segment { segment, mut rows, keep } = source else { continue };
            let mut span = span_of(start);
            spans.entry(span).or_default().1 += cost;
            while !rows.is_empty() {
                let before = KeyRange { start: Key::default(), end: cuts.get(span).copied().cloned() };
                let piece = row_set(reader.rows_in(&segment, &key, &before)?) & &rows;
                rows -= &piece;
                if !piece.is_empty() {
                    spans.entry(span).or_default().0.push(Source::Segment {
                        segment: segment.clone(),
                        rows: piece,
                        keep,
                    });
                }
                span += 1;
            }
        }
        for entries in self.memtable.chunk_by(|left, right| span_of(&left.0) == span_of(&right.0)) {
            spans.entry(span_of(&entries[0].0)).or_default().0.push(Source::of_entries(entries));
        }
        let spans = spans.into_values().filter(|(pieces, _)| !pieces.is_empty());
        Ok(spans
            .map(|(pieces, cost)| {
                (pieces.into_iter().exactly_one().unwrap_or_else(|all| Source::Interleaved(all.collect())), cost)
            })
            .collect())
    }
}

/// Removes the blocks whose statistics rule a predicate out.
fn prune(reader: &Reader, segment: &Segment, tests: &[BlockTest], rows: &mut RoaringBitmap) -> Result<()> {
    for test in tests {
        let &[column] = test.predicate.columns() else { continue };
        if segment.is_unstored(column) {
            continue;
        }
        let index = reader.index(segment)?;
        for block in 0..segment.blocks() {
            if !test.may_match(&index.statistics(column.0, block)) {
                rows.remove_range(segment.block_rows(block));
            }
        }
    }
    Ok(())
}

/// The blocks that hold any of the rows.
pub(crate) fn blocks_of(rows: &RoaringBitmap) -> impl Iterator<Item = usize> {
    let block_of = |row: u32| row as usize / BLOCK_ROWS;
    let after = move |&block: &usize| rows.range(((block + 1) * BLOCK_ROWS) as u32..).next().map(block_of);
    std::iter::successors(rows.min().map(block_of), after)
}

pub(crate) fn batch(schema: SchemaRef, arrays: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new_with_options(schema, arrays, &RecordBatchOptions::new().with_row_count(Some(rows)))?)
}

fn is_first_scan(cache: &Cache, table: &Table, columns: &[ColumnId]) -> bool {
    let file = BuildHasherDefault::<DefaultHasher>::new().hash_one((table.id, columns));
    let mut is_first = false;
    cache.insert_new(CacheKey { file, part: Part::VastScan }, 0, || is_first = true);
    is_first
}
