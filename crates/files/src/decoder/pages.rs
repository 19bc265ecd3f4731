//! The pages of one row group for the library's decoder, with Snappy and zstd undone here because that is faster.

use super::page_header::CheckedHeaders;
use super::snappy;
use parquet::arrow::arrow_reader::RowGroups;
use parquet::basic::Compression;
use parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use parquet::file::page_index::offset_index::OffsetIndexMetaData;
use parquet::file::reader::ChunkReader;
use parquet::file::serialized_reader::SerializedPageReader;
use std::cell::RefCell;
use std::io::Read;
use std::sync::Arc;
use zstd::zstd_safe::{DCtx, ResetDirective, get_frame_content_size};

/// What a header can declare.
const MAX_PAGE_BYTES: u64 = i32::MAX as u64;

pub(super) struct RowGroup<'a, Source> {
    pub source: Arc<Source>,
    pub file: &'a ParquetMetaData,
    pub group: &'a RowGroupMetaData,
    /// With these, a page that is skipped is never read.
    pub offsets: Option<&'a [OffsetIndexMetaData]>,
}

impl<Source: ChunkReader + 'static> RowGroups for RowGroup<'_, Source> {
    fn num_rows(&self) -> usize {
        self.group.num_rows() as usize
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>> {
        let chunk = self.group.column(leaf);
        let pages = || self.offsets.map(|offsets| offsets[leaf].page_locations().clone());
        let source =
            Arc::new(CheckedHeaders { source: self.source.clone(), reads_whole_pages: self.offsets.is_some() });
        let open = |chunk| SerializedPageReader::new(source.clone(), chunk, self.num_rows(), pages());
        let decompress: Option<Decompress> = match chunk.compression() {
            Compression::SNAPPY => Some(snappy::decompress),
            Compression::ZSTD(_) => Some(unzstd),
            _ => None,
        };
        let pages = match decompress {
            Some(_) => open(&chunk.clone().into_builder().set_compression(Compression::UNCOMPRESSED).build()?)?,
            None => open(chunk)?,
        };
        Ok(Box::new(OneChunk(Some(Box::new(Pages(pages, decompress))))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.group))
    }

    fn metadata(&self) -> &ParquetMetaData {
        self.file
    }
}

struct OneChunk(Option<Box<dyn PageReader>>);

impl Iterator for OneChunk {
    type Item = Result<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageIterator for OneChunk {}

/// Gives its first argument followed by its second decompressed, unless that is damaged.
type Decompress = fn(&[u8], &[u8]) -> Option<Vec<u8>>;

/// The library makes new contexts for each column, which takes longer than a small column's pages do.
fn unzstd(prefix: &[u8], input: &[u8]) -> Option<Vec<u8>> {
    thread_local!(static CONTEXT: RefCell<DCtx<'static>> = DCtx::create().into());
    let declared = get_frame_content_size(input).ok()?.unwrap_or(0).min(MAX_PAGE_BYTES);
    let mut plain = prefix.to_vec();
    plain.try_reserve_exact(declared as usize).ok()?;
    CONTEXT.with_borrow_mut(|context| {
        // Some writers do not give a frame's size, or put several frames in a page.
        if !prefix.is_empty() || context.decompress(&mut plain, input).is_err() {
            context.reset(ResetDirective::SessionOnly).ok()?;
            plain.truncate(prefix.len());
            zstd::stream::read::Decoder::with_context(input, context)
                .take(MAX_PAGE_BYTES)
                .read_to_end(&mut plain)
                .ok()?;
        }
        Some(plain)
    })
}

/// With a way to decompress them, the reader has been told that the pages are not compressed.
struct Pages<Source: ChunkReader>(SerializedPageReader<Source>, Option<Decompress>);

impl<Source: ChunkReader> PageReader for Pages<Source> {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let mut page = self.0.get_next_page()?;
        let (bytes, level_bytes) = match &mut page {
            Some(Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. }) => (buf, 0),
            Some(Page::DataPageV2 { buf, is_compressed: true, def_levels_byte_len, rep_levels_byte_len, .. }) => {
                (buf, *def_levels_byte_len as usize + *rep_levels_byte_len as usize)
            }
            _ => return Ok(page),
        };
        if let Some(decompress) = self.1.filter(|_| bytes.len() != level_bytes) {
            let plain = bytes.split_at_checked(level_bytes).and_then(|(levels, rest)| decompress(levels, rest));
            *bytes = plain.ok_or_else(|| ParquetError::General("a compressed page is damaged".into()))?.into();
        }
        match page {
            // The library fills room for all the entries before it reads one. Each takes a bit at the least.
            Some(Page::DictionaryPage { buf, num_values, .. }) if num_values as usize / 8 > buf.len() => {
                Err(ParquetError::General("a dictionary lacks the entries that it declares".into()))
            }
            page => Ok(page),
        }
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.0.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.0.skip_next_page()
    }

    fn at_record_boundary(&mut self) -> Result<bool> {
        self.0.at_record_boundary()
    }
}

impl<Source: ChunkReader> Iterator for Pages<Source> {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
