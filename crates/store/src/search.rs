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
use crate::threads::{joined, threads_for};
use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;
use arrow::util::bit_util::apply_bitwise_binary_op;
use itertools::Itertools;
use roaring::RoaringBitmap;
use std::ops::Range;
use std::sync::Arc;
use std::thread;
use weir_files::{BLOCK_ROWS, Form, as_coded, look_up};
use weir_search::Needle;
use weir_types::Result;

/// Candidates that are at least this share of their blocks are read as whole blocks, which may be cached.
const DENSE_SHARE: u64 = 2;
/// Sparser ones are decoded together if fewer rows than this lie between them.
const NEAR_ROWS: u32 = 512;
/// Fewer segments than this are narrowed sooner than a thread starts.
const SEGMENTS_PER_THREAD: usize = 32;

impl Projection {
    /// Those of `rows` that hold every needle. With `keep`, whole blocks that had to be decoded are cached.
    /// The columns in which a needle was seen are added to `holders`.
    pub fn hits(
        &self,
        reader: &Reader,
        segment: &Segment,
        rows: &RoaringBitmap,
        keep: bool,
        holders: &mut Vec<ColumnId>,
    ) -> Result<RoaringBitmap> {
        let mut rows = rows.clone();
        for (outputs, needle) in &self.searches {
            let Some((first, last)) = rows.min().zip(rows.max()) else { break };
            let start = segment.block_rows(first as usize / BLOCK_ROWS).start;
            let mut hits = vec![0; (segment.block_rows(last as usize / BLOCK_ROWS).end - start).div_ceil(8) as usize];
            for output in outputs {
                let candidates = row_set_of(candidates(reader, segment, output.stored, needle)?) & &rows;
                let mut last: Option<(ArrayRef, Vec<bool>)> = None;
                for (first, stored) in pieces(reader, segment, output, &candidates, keep)? {
                    let found = match as_coded(&stored) {
                        Some(coded) => {
                            let entries = coded.values();
                            let (_, truths) = match last.take().filter(|(own, _)| Arc::ptr_eq(own, entries)) {
                                Some(known) => last.insert(known),
                                None => {
                                    let truths = self.matches(output, needle, entries.clone())?.iter().collect();
                                    last.insert((entries.clone(), truths))
                                }
                            };
                            if !truths.contains(&true) {
                                continue;
                            }
                            look_up(truths, coded)
                        }
                        None => self.matches(output, needle, stored)?,
                    };
                    holders.extend((found.count_set_bits() > 0).then_some(output.stored));
                    let at = (first - start) as usize;
                    apply_bitwise_binary_op(&mut hits, at, found.values(), found.offset(), found.len(), |all, more| {
                        all | more
                    });
                }
            }
            rows = RoaringBitmap::from_lsb0_bytes(start, &hits) & rows;
        }
        Ok(rows)
    }

    /// Takes out rows that the segment's substring index rules out.
    fn narrow(&self, reader: &Reader, segment: &Segment, rows: &mut RoaringBitmap) -> Result<()> {
        for (outputs, needle) in &self.searches {
            let ranges = outputs.iter().map(|output| candidates(reader, segment, output.stored, needle));
            *rows &= row_set_of(ranges.flatten_ok().try_collect()?);
        }
        Ok(())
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
    /// Leaves the rows that are candidates in any column, so that a rare needle comes to few units.
    pub fn narrow(&mut self, reader: &Reader, projection: &Projection) -> Result<()> {
        if projection.searches.is_empty() || self.segments.is_empty() {
            return Ok(());
        }
        let narrow = |share: &mut [(Arc<Segment>, RoaringBitmap)]| {
            share.iter_mut().try_for_each(|(segment, rows)| projection.narrow(reader, segment, rows))
        };
        let share = self.segments.len().div_ceil(threads_for(self.segments.len() / SEGMENTS_PER_THREAD));
        thread::scope(|scope| {
            let (own, rest) = self.segments.split_at_mut(share);
            let others = rest.chunks_mut(share).map(|share| scope.spawn(|| narrow(share))).collect_vec();
            others.into_iter().map(joined).fold(narrow(own), Result::and)
        })?;
        self.segments.retain(|(_, rows)| !rows.is_empty());
        Ok(())
    }

    /// Searches here and now, for a scan that has no units to do it in.
    pub fn keep_hits(&mut self, reader: &Reader, projection: &Projection) -> Result<()> {
        if projection.searches.is_empty() {
            return Ok(());
        }
        self.narrow(reader, projection)?;
        for (segment, rows) in &mut self.segments {
            let mut hits = RoaringBitmap::new();
            for block in blocks_of(rows) {
                hits |= projection.hits(
                    reader,
                    segment,
                    &(row_set(segment.block_rows(block)) & &*rows),
                    false,
                    &mut Vec::new(),
                )?;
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

/// Ranges with every row in which a column holds the needle.
fn candidates(reader: &Reader, segment: &Segment, column: ColumnId, needle: &Needle) -> Result<Vec<Range<u32>>> {
    let (file, all) = (reader.file(segment), 0..segment.rows() as u32);
    if segment.is_unstored(column) {
        return Ok(vec![all]);
    }
    match reader.substring_index(segment)? {
        Some(index) => index.candidates(column.0, needle, |ranges| file.attachment_body(ranges)),
        None => Ok(file.index()?.row_bytes(column.0).map(|_| all).into_iter().collect()),
    }
}

/// Arrays that cover the rows, each with its first row. They may be coded.
fn pieces(
    reader: &Reader,
    segment: &Segment,
    output: &Output,
    rows: &RoaringBitmap,
    keep: bool,
) -> Result<Vec<(u32, ArrayRef)>> {
    if rows.is_empty() {
        return Ok(Vec::new());
    }
    let (column, blocks) = ([output.typed()], blocks_of(rows).collect_vec());
    let block_rows: usize = blocks.iter().map(|&block| segment.block_rows(block).len()).sum();
    if rows.len() * DENSE_SHARE >= block_rows as u64 {
        let arrays = reader.blocks(segment, &column, &blocks, Form::Coded, keep)?.into_iter().flatten();
        return Ok(blocks.iter().map(|&block| segment.block_rows(block).start).zip(arrays).collect());
    }
    let mut runs = rows.iter();
    let runs = std::iter::from_fn(|| runs.next_range()).map(|run| *run.start()..*run.end() + 1);
    let runs =
        runs.coalesce(
            |left, right| {
                if right.start - left.end < NEAR_ROWS { Ok(left.start..right.end) } else { Err((left, right)) }
            },
        );
    let in_blocks = runs.flat_map(|run| {
        let blocks =
            (run.start as usize / BLOCK_ROWS..=(run.end - 1) as usize / BLOCK_ROWS).map(|at| segment.block_rows(at));
        blocks.map(move |block| run.start.max(block.start)..run.end.min(block.end))
    });
    in_blocks.map(|rows| Ok((rows.start, reader.window(segment, &column, rows)?.swap_remove(0)))).collect()
}

fn row_set_of(ranges: Vec<Range<u32>>) -> RoaringBitmap {
    let mut rows = RoaringBitmap::new();
    ranges.into_iter().for_each(|range| _ = rows.insert_range(range));
    rows
}
