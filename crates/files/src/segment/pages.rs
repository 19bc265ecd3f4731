//! Cuts one column into pages, and writes them with their headers, NULLs, checksums and statistics.

use super::compression::{Compressor, Content, Policy};
use super::dictionary::{Dictionary, Limit};
use super::header::{DataPage, DictionaryPage};
use super::packing::{bit_width, put_indices, put_varint};
use super::rank::Bounds;
use super::{BLOCK_ROWS, BlockStatistics, Checked};
use arrow::buffer::NullBuffer;
use parquet::basic::{Compression, Encoding};
use parquet::file::metadata::OffsetIndexBuilder;
use std::io::Write;
use std::ops::Range;
use weir_types::{Result, bail};

/// A read by key decodes one page, and the codecs look back no further than this anyway.
const PAGE_BYTES: usize = 96 << 10;
/// Small enough to stay in the processor's cache until the system has copied it.
const WRITE_BYTES: usize = 256 << 10;
const MAX_PAGE_BYTES: usize = 2_000_000_000;

/// Memory that is reused from page to page and from file to file.
#[derive(Default)]
pub struct Scratch {
    pub unwritten: Vec<u8>,
    levels: Vec<u8>,
    values: Vec<u8>,
    compressor: Compressor,
}

impl Scratch {
    pub fn is_oversized(&self) -> bool {
        self.unwritten.capacity().max(self.values.capacity()) > 8 * WRITE_BYTES
    }
}

/// The pages of a file so far.
pub struct Pages<'a> {
    pub output: &'a mut dyn Write,
    pub scratch: &'a mut Scratch,
    pub offset: u64,
    pub checks: Vec<(u64, Checked)>,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Segment,
    /// For other programs: standard types, and zstd, which every reader has.
    Export,
    /// As an export, but beside pages that were copied from a segment, and so with LZ4 like them.
    Copy,
}

/// A column that is about to be written.
pub struct Column<'a, 'b> {
    pub pages: &'a mut Pages<'b>,
    pub rows: usize,
    /// `None` if the column is not optional.
    pub nulls: Option<&'a NullBuffer>,
}

/// A column that has been written.
pub struct Chunk {
    pub encoding: Encoding,
    pub codec: Compression,
    pub dictionary_offset: Option<u64>,
    pub data_offset: u64,
    pub uncompressed_bytes: usize,
    pub offsets: OffsetIndexBuilder,
    pub page_rows: usize,
    pub blocks: Vec<BlockStatistics>,
    /// The memory that the decoded column takes, if that is more than Arrow's fixed width.
    pub string_bytes: usize,
}

impl Chunk {
    pub fn starting_at(offset: u64, page_rows: usize) -> Self {
        Self {
            encoding: Encoding::PLAIN,
            codec: Compression::UNCOMPRESSED,
            dictionary_offset: None,
            data_offset: offset,
            uncompressed_bytes: 0,
            offsets: OffsetIndexBuilder::new(),
            page_rows,
            blocks: Vec::new(),
            string_bytes: 0,
        }
    }

    /// It comes before any data.
    pub fn put_dictionary(&mut self, page: &DictionaryPage, out: &mut Vec<u8>) {
        let start = out.len();
        page.put(out);
        self.uncompressed_bytes += out.len() - start - page.stored.len() + page.plain_bytes;
        self.dictionary_offset = Some(self.data_offset);
        self.data_offset += (out.len() - start) as u64;
    }

    pub fn put_data(&mut self, page: &DataPage, offset: u64, out: &mut Vec<u8>) {
        let start = out.len();
        page.put(out);
        self.uncompressed_bytes += out.len() - start - page.stored.len() + page.plain_bytes;
        self.encoding = page.encoding;
        self.offsets.append_row_count(page.rows as i64);
        self.offsets.append_offset_and_size(offset as i64, (out.len() - start) as i32);
    }
}

impl Column<'_, '_> {
    pub fn dictionary_limit(&self) -> Limit {
        if self.pages.purpose == Purpose::Export { Limit::SCANNED } else { Limit::SEGMENT }
    }

    /// `total_bytes` may be 0 if the values take at most 8 bytes each.
    /// `encode` appends some of the column's values, counted without the NULLs, and gives their bounds.
    pub fn write(
        self,
        encoding: Encoding,
        content: Content,
        total_bytes: usize,
        encode: impl FnMut(Range<usize>, &mut Vec<u8>) -> Bounds,
    ) -> Result<Chunk> {
        let page_rows = 1 << (PAGE_BYTES * self.rows / total_bytes.max(1)).clamp(1, BLOCK_ROWS).ilog2();
        let policy = Policy::new(content, total_bytes, self.pages.purpose);
        let chunk = Chunk::starting_at(self.pages.offset, page_rows);
        self.write_data(chunk, encoding, policy, encode)
    }

    /// `entries` is the dictionary in the `PLAIN` encoding, and `bounds` gives those of some values.
    pub fn write_with_dictionary<T>(
        self,
        dictionary: &Dictionary<T>,
        entries: &[u8],
        bounds: impl Fn(Range<usize>) -> Bounds,
    ) -> Result<Chunk> {
        let mut policy = Policy::new(Content::Numbers, 0, self.pages.purpose);
        let Scratch { unwritten, compressor, .. } = &mut *self.pages.scratch;
        let (start, mut chunk) = (unwritten.len(), Chunk::starting_at(self.pages.offset, BLOCK_ROWS));
        let stored = compressor.compress_dictionary(&mut policy, entries)?;
        chunk.put_dictionary(
            &DictionaryPage { entries: dictionary.entries.len(), plain_bytes: entries.len(), stored },
            unwritten,
        );
        self.pages.finish_page(start)?;

        let width = bit_width(dictionary.entries.len() as u64 - 1).max(1);
        self.write_data(chunk, Encoding::RLE_DICTIONARY, policy, |values, out| {
            put_indices(out, &dictionary.indices[values.clone()], width);
            bounds(values)
        })
    }

    fn write_data(
        self,
        mut chunk: Chunk,
        encoding: Encoding,
        mut policy: Policy,
        mut encode: impl FnMut(Range<usize>, &mut Vec<u8>) -> Bounds,
    ) -> Result<Chunk> {
        let Self { pages, rows, nulls } = self;
        let mut blocks = vec![BlockStatistics::default(); rows.div_ceil(BLOCK_ROWS)];
        let (page_rows, mut next_value) = (chunk.page_rows, 0);
        for first in (0..rows).step_by(page_rows) {
            let Scratch { unwritten, levels, values, compressor } = &mut *pages.scratch;
            let len = page_rows.min(rows - first);
            levels.clear();
            let null_count = nulls.map_or(0, |nulls| put_levels(levels, &nulls.slice(first, len)));
            values.clear();
            let (low, high) = encode(next_value..next_value + len - null_count, values);
            next_value += len - null_count;
            if values.len() > MAX_PAGE_BYTES {
                bail!(BadRequest, "a few neighbouring values of one column take over 2 GB, which is too much to store");
            }

            let block = &mut blocks[first / BLOCK_ROWS];
            block.has_nulls |= null_count > 0;
            if null_count < len {
                block.bounds = Some(block.bounds.map_or((low, high), |before| (before.0.min(low), before.1.max(high))));
            }

            let compressed = compressor.compress(&mut policy, values)?;
            let (start, stored) = (unwritten.len(), compressed.unwrap_or(values));
            let (plain_bytes, is_compressed) = (values.len(), compressed.is_some());
            let page = DataPage { rows: len, nulls: null_count, encoding, levels, plain_bytes, is_compressed, stored };
            chunk.put_data(&page, pages.offset, unwritten);
            pages.finish_page(start)?;
        }
        Ok(Chunk { codec: policy.parquet_codec(), blocks, ..chunk })
    }
}

impl Pages<'_> {
    pub fn finish_page(&mut self, start: usize) -> Result<()> {
        let unwritten = &mut self.scratch.unwritten;
        if self.purpose == Purpose::Segment {
            self.checks.push((self.offset, Checked::of(&unwritten[start..])));
        }
        self.advance(start)
    }

    /// Counts the unwritten bytes from `start` on as part of the file.
    pub fn advance(&mut self, start: usize) -> Result<()> {
        let unwritten = &mut self.scratch.unwritten;
        self.offset += (unwritten.len() - start) as u64;
        if unwritten.len() >= WRITE_BYTES {
            self.output.write_all(unwritten)?;
            unwritten.clear();
        }
        Ok(())
    }
}

/// Writes definition levels as one run, and counts the NULLs.
fn put_levels(out: &mut Vec<u8>, nulls: &NullBuffer) -> usize {
    if nulls.null_count() == 0 || nulls.null_count() == nulls.len() {
        put_level_run(out, nulls.len(), nulls.null_count() == 0);
    } else {
        let octets = nulls.len().div_ceil(8);
        put_varint(out, (octets << 1 | 1) as u64);
        out.extend_from_slice(&nulls.inner().sliced()[..octets]);
    }
    nulls.null_count()
}

pub fn put_level_run(out: &mut Vec<u8>, rows: usize, are_valid: bool) {
    put_varint(out, (rows << 1) as u64);
    out.push(are_valid.into());
}
