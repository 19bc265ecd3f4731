//! The pages of one row group for the library's decoder, with Snappy undone here because that is faster.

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
use std::sync::Arc;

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
        let pages: Box<dyn PageReader> = if chunk.compression() == Compression::SNAPPY {
            Box::new(SnappyPages(open(
                &chunk.clone().into_builder().set_compression(Compression::UNCOMPRESSED).build()?,
            )?))
        } else {
            Box::new(open(chunk)?)
        };
        Ok(Box::new(OneChunk(Some(pages))))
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

/// Wraps a reader that has been told that the pages are not compressed.
struct SnappyPages<Source: ChunkReader>(SerializedPageReader<Source>);

impl<Source: ChunkReader> PageReader for SnappyPages<Source> {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let mut page = self.0.get_next_page()?;
        let (bytes, level_bytes) = match &mut page {
            Some(Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. }) => (buf, 0),
            Some(Page::DataPageV2 { buf, is_compressed: true, def_levels_byte_len, rep_levels_byte_len, .. }) => {
                (buf, *def_levels_byte_len as usize + *rep_levels_byte_len as usize)
            }
            _ => return Ok(page),
        };
        if bytes.len() != level_bytes {
            let plain = bytes.split_at_checked(level_bytes).and_then(|(levels, rest)| snappy::decompress(levels, rest));
            *bytes = plain.ok_or_else(|| ParquetError::General("a compressed page is damaged".into()))?.into();
        }
        Ok(page)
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

impl<Source: ChunkReader> Iterator for SnappyPages<Source> {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
