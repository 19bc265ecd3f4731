//! Scans: choosing the rows of each segment, and reading them as independent units.

use crate::catalog::{ColumnId, Table, TypedColumn};
use crate::key::{Key, KeyRange};
use crate::lookup::Place;
use crate::predicate::{self, BlockTest, Predicate};
use crate::reader::Reader;
use crate::row::Row;
use crate::segment::{Segment, row_set};
use crate::state::TableState;
use arrow::array::{ArrayRef, BooleanArray, BooleanBufferBuilder, RecordBatch, RecordBatchOptions};
use arrow::compute::FilterBuilder;
use arrow::datatypes::SchemaRef;
use itertools::Itertools;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use weir_files::BLOCK_ROWS;
use weir_types::{Column, Result, YqlType, arrow_schema};

/// A unit is decoded at once, so these bound its memory as well as its share of the work.
const UNIT_BLOCKS: usize = 8;
const UNIT_BYTES: usize = 4 << 20;
/// So few rows are cheaper to pick from their pages than to cut from whole blocks.
const FEW_ROWS: u64 = 32;

/// What to read. The result has every row in `range` that satisfies the predicates, and may have
/// other rows of `range` too.
#[derive(Debug, Clone, Default)]
pub struct Scan {
    /// May be empty, to count rows.
    pub columns: Vec<ColumnId>,
    pub predicates: Vec<Predicate>,
    pub range: KeyRange,
}

impl Scan {
    /// Every row.
    pub fn of(columns: impl Into<Vec<ColumnId>>) -> Self {
        Self { columns: columns.into(), ..Self::default() }
    }

    pub(crate) fn key_ranges(&self, table: &Table) -> Result<Vec<KeyRange>> {
        self.predicates.iter().try_for_each(|predicate| predicate.check(table))?;
        let ranges = predicate::key_ranges(table, &self.predicates);
        Ok(ranges.iter().map(|range| range.intersection(&self.range)).filter(|range| !range.is_empty()).collect())
    }
}

/// The live rows that a scan has to read.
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
        let mut segments = Vec::new();
        for live in state.segments.overlapping(&KeyRange::hull(ranges)) {
            let segment = &live.segment;
            let mut rows = RoaringBitmap::new();
            let reached = ranges.partition_point(|range| range.ends_before(segment.first_key()));
            for range in ranges[reached..].iter().take_while(|range| range.start <= segment.last_key) {
                rows.insert_range(reader.rows_in(segment, &key, range)?);
            }
            rows -= &*live.dead;
            if !rows.is_empty() {
                prune(reader, segment, &tests, &mut rows)?;
            }
            if !rows.is_empty() {
                let mut masked = RoaringBitmap::new();
                reader.locate(segment, &key, &masks, |_, row| _ = masked.insert(row))?;
                rows -= masked;
            }
            if !rows.is_empty() {
                segments.push((segment.clone(), rows));
            }
        }
        let memtable = entries.iter().filter_map(|(key, entry)| Some(((*key).clone(), entry.row.clone()?))).collect();
        Ok(Self { table: state.table.clone(), segments, memtable, memtable_entries: entries.len() })
    }

    pub fn into_units(self, reader: &Reader, columns: &[ColumnId]) -> Result<Vec<ScanUnit>> {
        let projection = Arc::new(Projection::new(&self.table, columns)?);
        let (mut sources, mut costs) = (Vec::new(), Vec::new());
        for stretch in self.into_stretches(reader)? {
            let Source::Segment { segment, rows, .. } = stretch else {
                sources.push(stretch);
                costs.push(0);
                continue;
            };
            let block_bytes = reader.row_bytes(&segment, columns)? * BLOCK_ROWS;
            let unit_rows = ((UNIT_BYTES / block_bytes.max(1)).clamp(1, UNIT_BLOCKS) * BLOCK_ROWS) as u32;
            for start in (0..segment.rows() as u32).step_by(unit_rows as usize) {
                let part = row_set(start..start + unit_rows) & &rows;
                if !part.is_empty() {
                    costs.push((blocks_of(&part).count() * block_bytes).min(segment.plain_bytes as usize));
                    sources.push(Source::Segment { segment: segment.clone(), rows: part, keep: true });
                }
            }
        }
        // A scan that would push its own blocks out of the cache keeps only its start there.
        let capacity = reader.cache().capacity_bytes();
        if costs.iter().sum::<usize>() > capacity / 10 * 9 {
            let mut spent = 0;
            for (source, cost) in sources.iter_mut().zip(costs) {
                spent += cost;
                if let Source::Segment { keep, .. } = source {
                    *keep = spent <= capacity / 2;
                }
            }
        }
        Ok(sources.into_iter().map(|source| ScanUnit { projection: projection.clone(), source }).collect())
    }

    /// The segments and the memtable, by first key. A keyless table's small appends gather around its
    /// large ones, so there each is first cut where another starts, which restores the order of insertion.
    fn into_stretches(self, reader: &Reader) -> Result<Vec<Source>> {
        let key = self.table.typed(&self.table.key)?;
        let starts = self.segments.iter().filter(|_| self.table.is_keyless());
        let cuts = starts.map(|(segment, _)| segment.first_key().clone()).collect_vec();
        let cuts_through = |key: &Key| cuts.partition_point(|cut| cut <= key);
        let mut stretches = Vec::new();
        for (segment, mut rows) in self.segments {
            for cut in cuts[cuts_through(segment.first_key())..cuts_through(&segment.last_key)].iter().rev() {
                let after = reader.rows_in(&segment, &key, &KeyRange { start: cut.clone(), end: None })?;
                let later = row_set(after.clone()) & &rows;
                rows.remove_range(after);
                if let Some(first) = later.min() {
                    let source = Source::Segment { segment: segment.clone(), rows: later, keep: true };
                    stretches.push((reader.key_at(&segment, &key, first)?, source));
                }
            }
            stretches.push((segment.first_key().clone(), Source::Segment { segment, rows, keep: true }));
        }
        let uncut = self.memtable.chunk_by(|left, right| cuts_through(&left.0) == cuts_through(&right.0));
        for chunk in uncut.flat_map(|entries| entries.chunks(BLOCK_ROWS)) {
            stretches.push((chunk[0].0.clone(), Source::Memtable(chunk.iter().map(|(_, row)| row.clone()).collect())));
        }
        stretches.sort_by(|left, right| left.0.cmp(&right.0));
        Ok(stretches.into_iter().map(|(_, source)| source).collect())
    }
}

/// Removes the blocks whose statistics rule a predicate out.
fn prune(reader: &Reader, segment: &Segment, tests: &[BlockTest], rows: &mut RoaringBitmap) -> Result<()> {
    for test in tests.iter().filter(|test| test.predicate.column() != ColumnId::ROW_NUMBER) {
        let index = reader.index(segment)?;
        for block in 0..segment.blocks() {
            if !test.may_match(&index.statistics(test.predicate.column().0, block)) {
                rows.remove_range(segment.block_rows(block));
            }
        }
    }
    Ok(())
}

/// The blocks that hold any of the rows.
fn blocks_of(rows: &RoaringBitmap) -> impl Iterator<Item = usize> {
    let block_of = |row: u32| row as usize / BLOCK_ROWS;
    let after = move |&block: &usize| rows.range(((block + 1) * BLOCK_ROWS) as u32..).next().map(block_of);
    std::iter::successors(rows.min().map(block_of), after)
}

/// Of `arrays`, which hold the rows `window` of a segment, keeps those in `rows`, and counts them.
pub(crate) fn keep_rows(
    arrays: Vec<ArrayRef>,
    window: Range<u32>,
    rows: &RoaringBitmap,
) -> Result<(Vec<ArrayRef>, usize)> {
    let count = rows.range_cardinality(window.clone()) as usize;
    if count == window.len() || arrays.is_empty() {
        return Ok((arrays, count));
    }
    let mut mask = BooleanBufferBuilder::new(window.len());
    let mut kept = rows.range(window.clone());
    while let Some(run) = kept.next_range() {
        let (start, len) = ((run.start() - window.start) as usize, (run.end() - run.start()) as usize + 1);
        if len == count {
            return Ok((arrays.iter().map(|array| array.slice(start, len)).collect(), count));
        }
        mask.append_n(start - mask.len(), false);
        mask.append_n(len, true);
    }
    mask.append_n(window.len() - mask.len(), false);
    let filter = FilterBuilder::new(&BooleanArray::new(mask.finish(), None));
    let filter = if arrays.len() > 1 { filter.optimize() } else { filter }.build();
    Ok((arrays.iter().map(|array| filter.filter(array)).try_collect()?, count))
}

pub(crate) fn batch(schema: SchemaRef, arrays: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new_with_options(schema, arrays, &RecordBatchOptions::new().with_row_count(Some(rows)))?)
}

/// A share of a scan. In the process that planned it, a unit keeps its segment's file from being deleted.
#[derive(Clone, Serialize, Deserialize)]
pub struct ScanUnit {
    projection: Arc<Projection>,
    source: Source,
}

#[derive(Clone, Serialize, Deserialize)]
enum Source {
    Segment { segment: Arc<Segment>, rows: RoaringBitmap, keep: bool },
    Memtable(Vec<Row>),
}

#[derive(Serialize, Deserialize)]
struct Projection {
    ids: Vec<ColumnId>,
    columns: Vec<Column>,
}

impl Projection {
    fn new(table: &Table, ids: &[ColumnId]) -> Result<Self> {
        table.typed(ids)?;
        let column = |&id| match table.column(id) {
            Some(column) => Column::new(&column.name, column.ty.clone()),
            None => Column::new("", YqlType::Uint64),
        };
        Ok(Self { ids: ids.to_vec(), columns: ids.iter().map(column).collect() })
    }
}

impl ScanUnit {
    /// Exactly how many rows [`Self::read`] gives.
    pub fn rows(&self) -> u64 {
        match &self.source {
            Source::Segment { rows, .. } => rows.len(),
            Source::Memtable(rows) => rows.len() as u64,
        }
    }

    /// The rows in key order, in batches of at most 8192. Nothing is read before the first is asked for.
    pub fn read(&self, reader: &Reader) -> UnitBatches {
        UnitBatches { unread: Some((self.clone(), reader.clone())), batches: Vec::new().into_iter() }
    }

    fn batches(&self, reader: &Reader) -> Result<Vec<RecordBatch>> {
        let schema = arrow_schema(&self.projection.columns);
        let types = schema.fields().iter().map(|field| field.data_type().clone());
        let columns: Vec<TypedColumn> = self.projection.ids.iter().copied().zip(types).collect();
        let places = match &self.source {
            Source::Memtable(rows) => rows.iter().map(|row| Some(Place::Memtable(row))).collect_vec(),
            Source::Segment { segment, rows, .. } if rows.len() <= FEW_ROWS => {
                rows.iter().map(|row| Some(Place::Segment(segment, row))).collect()
            }
            Source::Segment { segment, rows, keep } => {
                let blocks = blocks_of(rows).collect_vec();
                let decoded = reader.blocks(segment, &columns, &blocks, *keep)?;
                let cut = |(block, arrays)| {
                    let (arrays, count) = keep_rows(arrays, segment.block_rows(block), rows)?;
                    batch(schema.clone(), arrays, count)
                };
                return blocks.into_iter().zip(decoded).map(cut).collect();
            }
        };
        Ok(vec![batch(schema, reader.gather(&places, &columns)?, places.len())?])
    }
}

impl fmt::Debug for ScanUnit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.source {
            Source::Segment { segment, .. } => write!(f, "{} rows of segment {}", self.rows(), segment.id.0),
            Source::Memtable(_) => write!(f, "{} rows of the memtable", self.rows()),
        }
    }
}

/// The batches of one [`ScanUnit`].
pub struct UnitBatches {
    unread: Option<(ScanUnit, Reader)>,
    batches: std::vec::IntoIter<RecordBatch>,
}

impl Iterator for UnitBatches {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        if let Some((unit, reader)) = self.unread.take() {
            match unit.batches(&reader) {
                Ok(batches) => self.batches = batches.into_iter(),
                Err(error) => return Some(Err(error)),
            }
        }
        self.batches.next().map(Ok)
    }
}
