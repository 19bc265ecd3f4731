//! Keeps the rows that hold a scan's needles, decoding only what the substring index cannot rule out.
//!
//! Candidates are kept for each column, so a false one costs one page of one column.

use crate::catalog::ColumnId;
use crate::lookup::Place;
use crate::projection::{Output, Projection};
use crate::reader::Reader;
use crate::row::Row;
use crate::scan::{Selection, blocks_of};
use crate::segment::{Segment, row_set};
use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;
use itertools::Itertools;
use roaring::RoaringBitmap;
use weir_files::BLOCK_ROWS;
use weir_search::Needle;
use weir_types::Result;

/// Candidates that are at least this share of their blocks are read as whole blocks, not page by page.
const DENSE_SHARE: u64 = 2;

impl Projection {
    /// Those of `rows` that hold every needle. With `keep`, whole blocks that had to be decoded are cached.
    pub fn hits(&self, reader: &Reader, segment: &Segment, rows: &RoaringBitmap, keep: bool) -> Result<RoaringBitmap> {
        let mut rows = rows.clone();
        for (outputs, needle) in &self.searches {
            let mut hits = RoaringBitmap::new();
            for output in outputs {
                let Some(candidates) = candidates(reader, segment, output.stored, needle, &rows)? else { continue };
                for (first, stored) in pieces(reader, segment, output, &(candidates - &hits), keep)? {
                    hits |= row_set_of(first, &self.matches(output, needle, stored)?);
                }
            }
            rows &= hits;
        }
        Ok(rows)
    }

    /// Those of a memtable's entries whose row holds every needle.
    pub fn hits_among<T: Clone>(&self, reader: &Reader, entries: &[T], row: impl Fn(&T) -> &Row) -> Result<Vec<T>> {
        let places = entries.iter().map(|entry| Some(Place::Memtable(row(entry)))).collect_vec();
        let mut kept = BooleanBuffer::new_set(entries.len());
        for (outputs, needle) in &self.searches {
            let mut hits = BooleanBuffer::new_unset(entries.len());
            let arrays = reader.gather(&places, &outputs.iter().map(Output::typed).collect_vec())?;
            for (output, stored) in outputs.iter().zip(arrays) {
                hits = &hits | &self.matches(output, needle, stored)?;
            }
            kept = &kept & &hits;
        }
        Ok(kept.set_indices().map(|at| entries[at].clone()).collect())
    }

    fn matches(&self, output: &Output, needle: &Needle, stored: ArrayRef) -> Result<BooleanBuffer> {
        needle.matches(&output.column.ty, &self.values(output, stored)?)
    }
}

impl Selection {
    /// Searches here and now, for a scan that has no units to do it in.
    pub fn keep_hits(&mut self, reader: &Reader, projection: &Projection) -> Result<()> {
        if projection.searches.is_empty() {
            return Ok(());
        }
        for (segment, rows) in &mut self.segments {
            let mut hits = RoaringBitmap::new();
            for block in blocks_of(rows) {
                hits |= projection.hits(reader, segment, &(row_set(segment.block_rows(block)) & &*rows), false)?;
            }
            *rows = hits;
        }
        self.segments.retain(|(_, rows)| !rows.is_empty());
        let hits =
            self.memtable.chunks(BLOCK_ROWS).map(|entries| projection.hits_among(reader, entries, |entry| &entry.1));
        self.memtable = hits.flatten_ok().try_collect()?;
        Ok(())
    }
}

/// Those of `rows` in which a column may hold the needle, if there are any.
fn candidates(
    reader: &Reader,
    segment: &Segment,
    column: ColumnId,
    needle: &Needle,
    rows: &RoaringBitmap,
) -> Result<Option<RoaringBitmap>> {
    if rows.is_empty() {
        return Ok(None);
    } else if column == ColumnId::ROW_NUMBER || segment.fill(column).is_some() {
        return Ok(Some(rows.clone()));
    }
    let file = reader.file(segment);
    let Some(index) = reader.substring_index(segment)? else {
        return Ok(file.index()?.row_bytes(column.0).map(|_| rows.clone()));
    };
    let ranges = index.candidates(column.0, needle, |ranges| file.attachment_body(ranges))?;
    Ok(ranges.into_iter().map(row_set).reduce(|all, more| all | more).map(|candidates| candidates & rows))
}

/// Arrays that cover the rows, each with its first row.
fn pieces(
    reader: &Reader,
    segment: &Segment,
    output: &Output,
    rows: &RoaringBitmap,
    keep: bool,
) -> Result<Vec<(u32, ArrayRef)>> {
    let (column, blocks) = ([output.typed()], blocks_of(rows).collect_vec());
    let block_rows: usize = blocks.iter().map(|&block| segment.block_rows(block).len()).sum();
    if rows.len() * DENSE_SHARE >= block_rows as u64
        || output.stored == ColumnId::ROW_NUMBER
        || segment.fill(output.stored).is_some()
    {
        let arrays = reader.blocks(segment, &column, &blocks, keep)?.into_iter().flatten();
        return Ok(blocks.iter().map(|&block| segment.block_rows(block).start).zip(arrays).collect());
    }
    let (mut pieces, mut next) = (Vec::new(), rows.min());
    while let Some(first) = next {
        let (page, array) = reader.page(segment, &column[0], first)?;
        let last = rows.range(first..page.end).next_back().unwrap_or(first);
        pieces.push((first, array.slice((first - page.start) as usize, (last - first) as usize + 1)));
        next = rows.range(page.end..).next();
    }
    Ok(pieces)
}

fn row_set_of(first: u32, found: &BooleanBuffer) -> RoaringBitmap {
    match found.count_set_bits() {
        0 => RoaringBitmap::new(),
        _ => RoaringBitmap::from_lsb0_bytes(
            first,
            &found.bit_chunks().iter_padded().flat_map(u64::to_le_bytes).collect_vec(),
        ),
    }
}
