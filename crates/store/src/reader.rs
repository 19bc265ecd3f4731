//! Reads the columns and keys of segments, through the cache.

use crate::catalog::{ColumnId, TypedColumn};
use crate::cells::repeated;
use crate::files::Kind;
use crate::segment::Segment;
use arrow::array::{ArrayRef, UInt64Array};
use itertools::Itertools;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use weir_files::{
    BLOCK_ROWS, Cache, Disk, Form, ReadAhead, SegmentDirectory, SegmentIndex, SegmentName, SegmentReader, SegmentSource,
};
use weir_search::SubstringIndex;
use weir_types::Result;

/// A unit that was read ahead holds a few megabytes, which together may come to a quarter of the cache again.
const CACHE_BYTES_PER_READ_AHEAD: usize = 16 << 20;
const MAX_READS_AHEAD: usize = 64;

/// All that a [`crate::ScanUnit`] or a [`crate::TopicUnit`] needs in order to run. It needs no open store, and is cheap to clone.
#[derive(Clone)]
pub struct Reader(Arc<Source>);

#[derive(Clone)]
struct Source {
    disk: Arc<dyn Disk>,
    database: PathBuf,
    segments: Arc<dyn SegmentSource>,
    cache: Arc<Cache>,
    ahead: ReadAhead,
}

impl Reader {
    /// Reads the segments of the database in `directory`. Two databases must not share a cache.
    pub fn new(disk: Arc<dyn Disk>, directory: &Path, cache: Arc<Cache>) -> Self {
        let segments = Arc::new(SegmentDirectory { disk: disk.clone(), path: Kind::Segment.directory(directory) });
        let ahead = ReadAhead::new((cache.capacity_bytes() / CACHE_BYTES_PER_READ_AHEAD).clamp(2, MAX_READS_AHEAD));
        Self(Arc::new(Source { disk, database: directory.into(), segments, cache, ahead }))
    }

    /// Reads segments from somewhere other than the directory. Topics are still read from there.
    pub fn with_segments(self, segments: Arc<dyn SegmentSource>) -> Self {
        Self(Arc::new(Source { segments, ..Source::clone(&self.0) }))
    }

    pub(crate) fn with_cache(&self, cache: Cache) -> Self {
        Self(Arc::new(Source { cache: cache.into(), ..Source::clone(&self.0) }))
    }

    /// The stored bytes of segments, for a node that serves them to others.
    pub fn segments(&self) -> &Arc<dyn SegmentSource> {
        &self.0.segments
    }

    /// For each unit in order, a call that gives its batches. Units whose segments have no local copy are read on other
    /// threads, a few before their turn, so that the waits for the network overlap.
    pub fn read_ahead<Units, Batches>(
        &self,
        units: Units,
        segment_of: fn(&Units::Item) -> Option<SegmentName>,
        read: fn(Units::Item, &Self) -> Batches,
    ) -> impl Iterator<Item = Box<dyn FnOnce() -> Vec<Batches::Item> + Send>> + Send + use<Units, Batches>
    where
        Units: Iterator<Item: Send + 'static> + Send,
        Batches: Iterator<Item: Send + 'static> + 'static,
    {
        let (segments, reader) = (self.0.segments.clone(), self.clone());
        let is_far = move |unit: &Units::Item| segment_of(unit).is_some_and(|name| segments.is_far(name));
        self.0.ahead.over(units, is_far, move |unit| read(unit, &reader).collect())
    }

    /// Fetches at once the indexes that would each cost a wait for the network. A failure is met again by their user.
    pub(crate) fn fetch_indexes<'a>(&self, segments: impl Iterator<Item = &'a Arc<Segment>>) {
        let far = segments.filter(|segment| self.file(segment).is_index_far()).cloned().collect_vec();
        if far.len() < 2 {
            return;
        }
        let reader = self.clone();
        let indexes =
            ReadAhead::new(MAX_READS_AHEAD).over(far.into_iter(), |_| true, move |segment| reader.index(&segment));
        _ = indexes.map(|index| index()).find(Result::is_err);
    }

    pub fn cache(&self) -> &Arc<Cache> {
        &self.0.cache
    }

    pub(crate) fn disk(&self) -> &dyn Disk {
        &*self.0.disk
    }

    pub(crate) fn directory(&self) -> &Path {
        &self.0.database
    }

    pub(crate) fn file<'a>(&'a self, segment: &'a Segment) -> SegmentReader<'a> {
        let Source { segments, cache, .. } = &*self.0;
        SegmentReader { source: &**segments, cache, id: segment.id.0, layout: &segment.layout }
    }

    pub(crate) fn index(&self, segment: &Segment) -> Result<Arc<SegmentIndex>> {
        self.file(segment).index()
    }

    pub(crate) fn substring_index(&self, segment: &Segment) -> Result<Option<Arc<SubstringIndex>>> {
        self.file(segment).attachment_head(|directory| {
            let index = SubstringIndex::decode(directory)?;
            let bytes = index.memory_bytes();
            Ok((index, bytes))
        })
    }

    /// Roughly what one row of these columns takes once decoded.
    pub(crate) fn row_bytes(&self, segment: &Segment, columns: &[ColumnId]) -> Result<usize> {
        if columns.is_empty() {
            return Ok(0);
        }
        let index = self.index(segment)?;
        Ok(columns.iter().map(|id| index.row_bytes(id.0).unwrap_or(size_of::<u64>())).sum())
    }

    /// The columns of each of the ascending `blocks`. With `keep`, what had to be decoded is cached.
    pub(crate) fn blocks(
        &self,
        segment: &Segment,
        columns: &[TypedColumn],
        blocks: &[usize],
        form: Form,
        keep: bool,
    ) -> Result<Vec<Vec<ArrayRef>>> {
        let mut decoded = self.file(segment).blocks(&by_number(columns), blocks, form, keep)?;
        for (arrays, &block) in decoded.iter_mut().zip(blocks) {
            add_unstored(segment, columns, segment.block_rows(block), arrays)?;
        }
        Ok(decoded)
    }

    /// The columns of some rows within one block. Nothing new is cached.
    pub(crate) fn window(&self, segment: &Segment, columns: &[TypedColumn], rows: Range<u32>) -> Result<Vec<ArrayRef>> {
        let block = rows.start as usize / BLOCK_ROWS;
        if rows == segment.block_rows(block) {
            return Ok(self.blocks(segment, columns, &[block], Form::Plain, false)?.swap_remove(0));
        }
        self.span(segment, columns, rows)
    }

    /// The columns of any consecutive rows. Nothing new is cached.
    pub(crate) fn span(&self, segment: &Segment, columns: &[TypedColumn], rows: Range<u32>) -> Result<Vec<ArrayRef>> {
        let mut arrays = self.file(segment).rows(&by_number(columns), rows.start as usize..rows.end as usize)?;
        add_unstored(segment, columns, rows, &mut arrays)?;
        Ok(arrays)
    }

    /// The least that has to be decoded of one column to get at `row`, and the rows that this is.
    pub(crate) fn page(&self, segment: &Segment, column: &TypedColumn, row: u32) -> Result<(Range<u32>, ArrayRef)> {
        if let (ColumnId::ROW_NUMBER, Some(first)) = (column.0, segment.first_row_number) {
            return Ok((row..row + 1, row_numbers(first, row..row + 1)));
        }
        if let Some(cell) = segment.fill(column.0) {
            return Ok((row..row + 1, repeated(&column.1, cell, 1)?));
        }
        let (start, array) = self.file(segment).page(&(column.0.0, column.1.clone()), row as usize)?;
        Ok((start as u32..(start + array.len()) as u32, array))
    }
}

fn by_number(columns: &[TypedColumn]) -> Vec<weir_files::WantedColumn> {
    columns.iter().map(|(id, data_type)| (id.0, data_type.clone())).collect_vec()
}

/// Fills in what the file does not hold: the row number, and columns added with a default.
fn add_unstored(segment: &Segment, columns: &[TypedColumn], rows: Range<u32>, arrays: &mut [ArrayRef]) -> Result<()> {
    for ((id, data_type), array) in columns.iter().zip(arrays) {
        if let (ColumnId::ROW_NUMBER, Some(first)) = (*id, segment.first_row_number) {
            *array = row_numbers(first, rows.clone());
        } else if let Some(cell) = segment.fill(*id) {
            *array = repeated(data_type, cell, rows.len())?;
        }
    }
    Ok(())
}

fn row_numbers(first: u64, rows: Range<u32>) -> ArrayRef {
    Arc::new(UInt64Array::from_iter_values(rows.map(|row| first + u64::from(row))))
}
