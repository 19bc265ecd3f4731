//! Reading one unit of a scan.

use super::blocks_of;
use crate::catalog::{ColumnId, TypedColumn};
use crate::key::{Key, Keys};
use crate::lookup::Place;
use crate::projection::Projection;
use crate::reader::Reader;
use crate::row::Row;
use crate::segment::{Segment, row_set};
use crate::sort::sort_unique;
use arrow::array::{ArrayRef, BooleanArray, BooleanBufferBuilder, RecordBatch, UInt32Array};
use arrow::compute::{FilterBuilder, concat, take, take_arrays};
use itertools::Itertools;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use weir_files::{BLOCK_ROWS, BlockStatistics, CodedBatch, Form, SegmentName};
use weir_types::{Result, YqlType};

/// So few rows are cheaper to pick from their pages than to cut from whole blocks, unless they are most of those.
const FEW_ROWS: u64 = 32;
/// So few hits of a search are decoded by themselves. The next search will want other pages, so none is cached.
const LONE_HITS: u64 = 3;

/// A share of a scan. In the process that planned it, a unit keeps its segment's file from being deleted.
#[derive(Clone, Serialize, Deserialize)]
pub struct ScanUnit {
    pub(super) projection: Arc<Projection>,
    pub(super) source: Source,
    pub(super) bytes: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Source {
    Segment {
        segment: Arc<Segment>,
        rows: RoaringBitmap,
        keep: bool,
    },
    Memtable(Vec<Row>),
    /// Rows of a keyless table that have to be put back in order of row number.
    Interleaved(Vec<Source>),
}

impl Source {
    pub fn of_entries(entries: &[(Key, Row)]) -> Self {
        Self::Memtable(entries.iter().map(|(_, row)| row.clone()).collect())
    }

    pub fn set_keep(&mut self, in_cache: bool) {
        match self {
            Self::Segment { keep, .. } => *keep = in_cache,
            Self::Memtable(_) => {}
            Self::Interleaved(sources) => sources.iter_mut().for_each(|source| source.set_keep(in_cache)),
        }
    }

    fn rows(&self) -> u64 {
        match self {
            Self::Segment { rows, .. } => rows.len(),
            Self::Memtable(rows) => rows.len() as u64,
            Self::Interleaved(sources) => sources.iter().map(Self::rows).sum(),
        }
    }

    /// The rows that hold the projection's needles. It adds to `holders` every column that may hold one.
    fn hits(&self, reader: &Reader, projection: &Projection, holders: &mut Vec<ColumnId>) -> Result<Self> {
        Ok(match self {
            Self::Segment { segment, rows, keep } => Self::Segment {
                segment: segment.clone(),
                rows: projection.hits(reader, segment, rows, *keep, holders)?,
                keep: *keep,
            },
            Self::Memtable(rows) => {
                holders.extend(projection.read_ids());
                Self::Memtable(projection.hits_among(reader, rows, |row| row)?)
            }
            Self::Interleaved(sources) => {
                let hits = sources.iter().map(|source| source.hits(reader, projection, holders));
                Self::Interleaved(hits.filter_ok(|source| source.rows() > 0).try_collect()?)
            }
        })
    }

    /// The arrays of each batch, and its number of rows.
    fn read(&self, reader: &Reader, columns: &[TypedColumn], form: Form) -> Result<Vec<(Vec<ArrayRef>, usize)>> {
        let places = match self {
            Self::Memtable(rows) => rows.iter().map(|row| Some(Place::Memtable(row))).collect_vec(),
            Self::Segment { segment, rows, .. } if rows.len() <= FEW_ROWS.min(segment.rows() as u64 / 2) => {
                rows.iter().map(|row| Some(Place::Segment(segment, row))).collect()
            }
            Self::Segment { segment, rows, keep } => {
                let blocks = blocks_of(rows).collect_vec();
                let decoded = reader.blocks(segment, columns, &blocks, form, *keep)?;
                return blocks
                    .into_iter()
                    .zip(decoded)
                    .map(|(block, arrays)| keep_rows(arrays, segment.block_rows(block), rows))
                    .collect();
            }
            Self::Interleaved(sources) => return read_interleaved(reader, sources, columns),
        };
        Ok(vec![(reader.gather(&places, columns)?, places.len())])
    }
}

fn read_interleaved(
    reader: &Reader,
    sources: &[Source],
    columns: &[TypedColumn],
) -> Result<Vec<(Vec<ArrayRef>, usize)>> {
    let numbered = [columns, &[(ColumnId::ROW_NUMBER, YqlType::Uint64.arrow_type())]].concat();
    let batches: Vec<_> =
        sources.iter().map(|source| source.read(reader, &numbered, Form::Plain)).flatten_ok().try_collect()?;
    let whole = |at: usize| concat(&batches.iter().map(|(arrays, _)| &*arrays[at]).collect_vec());
    let numbers = Keys::encode(&[whole(columns.len())?]);
    let order = sort_unique(&numbers).order.map(UInt32Array::from);
    let in_order =
        |at| whole(at).and_then(|array| order.as_ref().map_or(Ok(array.clone()), |order| take(&array, order, None)));
    let arrays: Vec<_> = (0..columns.len()).map(in_order).try_collect()?;
    let cut = |start: usize| {
        let rows = BLOCK_ROWS.min(numbers.len() - start);
        (arrays.iter().map(|array| array.slice(start, rows)).collect(), rows)
    };
    Ok((0..numbers.len()).step_by(BLOCK_ROWS).map(cut).collect())
}

impl ScanUnit {
    /// Exactly how many rows [`Self::read`] gives, or with [`Predicate::Contains`], at most how many.
    pub fn rows(&self) -> u64 {
        self.source.rows()
    }

    /// About how much it has to decode.
    pub fn bytes(&self) -> u64 {
        self.bytes as u64
    }

    /// The positions of the columns whose values are long, with their average size over the whole scan.
    pub fn long_values(&self) -> &[(usize, usize)] {
        &self.projection.long_values
    }

    /// The one file that it reads, if it reads nothing else.
    pub fn segment(&self) -> Option<SegmentName> {
        if let Source::Segment { segment, .. } = &self.source { Some(segment.name()) } else { None }
    }

    /// Of one of its columns, in each block that it reads. `None` if they are not all known.
    pub fn statistics(&self, reader: &Reader, position: usize) -> Option<Vec<BlockStatistics>> {
        let Source::Segment { segment, rows, .. } = &self.source else { return None };
        let column = self.projection.stored_as_is(position).filter(|&column| !segment.is_unstored(column))?;
        let index = reader.index(segment).ok()?;
        Some(blocks_of(rows).map(|block| index.statistics(column.0, block)).collect())
    }

    /// The same rows, as a unit for each block of a segment.
    pub fn into_blocks(self) -> Vec<Self> {
        let Source::Segment { segment, rows, keep } = &self.source else { return vec![self] };
        let block = |block| {
            let (segment, rows) = (segment.clone(), row_set(segment.block_rows(block)) & rows);
            Self { source: Source::Segment { segment, rows, keep: *keep }, projection: self.projection.clone(), ..self }
        };
        blocks_of(rows).map(block).collect()
    }

    /// For a scan that will not be repeated: what it decodes does not go into the cache.
    pub fn read_once(mut self) -> Self {
        self.source.set_keep(false);
        self
    }

    /// The rows in key order, in batches of at most 8192. Nothing is read before the first is asked for.
    pub fn read(&self, reader: &Reader) -> UnitBatches {
        UnitBatches { unread: Some((self.clone(), reader.clone())), batches: Vec::new().into_iter() }
    }

    /// The same rows, with strings left coded where they are stored so.
    pub fn read_coded(&self, reader: &Reader) -> Result<Vec<CodedBatch>> {
        let Some(columns) = self.projection.columns_as_stored() else {
            return Ok(self.batches(reader)?.into_iter().map(CodedBatch::from).collect());
        };
        let batches = self.source.read(reader, &columns, Form::Coded)?;
        Ok(batches.into_iter().map(|(columns, rows)| CodedBatch { columns, rows }).collect())
    }

    fn batches(&self, reader: &Reader) -> Result<Vec<RecordBatch>> {
        let mut holders = Vec::new();
        let hits;
        let source = if self.projection.searches.is_empty() {
            &self.source
        } else {
            hits = self.source.hits(reader, &self.projection, &mut holders)?;
            &hits
        };
        if source.rows() == 0 {
            return Ok(Vec::new());
        }
        let columns = self.projection.columns_to_read(&holders);
        let batches = match source {
            Source::Segment { segment, rows, .. }
                if !self.projection.searches.is_empty() && rows.len() <= LONE_HITS =>
            {
                rows.iter()
                    .map(|row| reader.window(segment, &columns, row..row + 1).map(|arrays| (arrays, 1)))
                    .collect()
            }
            _ => source.read(reader, &columns, Form::Plain),
        }?;
        batches.into_iter().map(|(arrays, rows)| self.projection.batch_of_read(arrays, rows, &holders)).collect()
    }
}

impl fmt::Debug for ScanUnit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.source {
            Source::Segment { segment, .. } => write!(f, "{} rows of segment {}", self.rows(), segment.id.0),
            Source::Memtable(_) => write!(f, "{} rows of the memtable", self.rows()),
            Source::Interleaved(sources) => write!(f, "{} rows from {} places", self.rows(), sources.len()),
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
    let kept = rows.range(window.clone());
    if let Some(run) = kept.clone().next_range().filter(|run| run.size_hint().0 == count) {
        let start = (run.start() - window.start) as usize;
        return Ok((arrays.iter().map(|array| array.slice(start, count)).collect(), count));
    } else if count < window.len() / 2 {
        let mut picked = Vec::with_capacity(count);
        kept.for_each(|row| picked.push(row - window.start));
        return Ok((take_arrays(&arrays, &UInt32Array::from(picked), None)?, count));
    }
    let mut mask = BooleanBufferBuilder::new(window.len());
    mask.append_n(window.len(), true);
    (row_set(window.clone()) - rows).iter().for_each(|row| mask.set_bit((row - window.start) as usize, false));
    let filter = FilterBuilder::new(&BooleanArray::new(mask.finish(), None));
    let filter = if arrays.len() > 1 { filter.optimize() } else { filter }.build();
    Ok((arrays.iter().map(|array| filter.filter(array)).try_collect()?, count))
}
