//! A column as its pages, which go from a segment to a dump and back without being decoded.

use super::header::{DataPage, DictionaryPage};
use super::pages::{Chunk, Pages, put_level_run};
use super::{BLOCK_ROWS, ColumnIndex};
use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use bytes::Bytes;
use parquet::basic::Compression;
use weir_types::{Result, error};

/// A column on its way into a file.
pub enum ColumnData {
    Values(ArrayRef),
    Encoded(EncodedColumn),
}

/// Its pages hold values of `layout` as they are, and not as decimals.
pub struct EncodedColumn {
    pub layout: DataType,
    pub index: ColumnIndex,
    pub codec: Compression,
    pub pages: Bytes,
}

impl EncodedColumn {
    pub(super) fn has_nulls(&self) -> bool {
        self.index.blocks.iter().any(|block| block.has_nulls)
    }

    /// Copies the pages, with levels if and only if the column `is_optional`. It also counts the NULLs.
    pub(super) fn write(&self, pages: &mut Pages, rows: usize, is_optional: bool) -> Result<(Chunk, usize)> {
        let damaged = || error!(Damaged, "a column's pages do not match its index");
        let (page_rows, blocks) = (self.index.page_rows as usize, self.index.blocks.clone());
        if !BLOCK_ROWS.is_multiple_of(page_rows) || blocks.len() != rows.div_ceil(BLOCK_ROWS) {
            return Err(damaged());
        }
        let (mut rest, mut chunk) = (&self.pages[..], Chunk::starting_at(pages.offset, page_rows));
        if let Some((page, after)) = DictionaryPage::take(rest) {
            let start = pages.scratch.unwritten.len();
            chunk.put_dictionary(&page, &mut pages.scratch.unwritten);
            rest = after;
            pages.finish_page(start)?;
        }
        let (mut all_valid, mut nulls) = (Vec::new(), 0);
        for first in (0..rows).step_by(page_rows) {
            let fits = |page: &DataPage| page.rows == page_rows.min(rows - first) && (is_optional || page.nulls == 0);
            let (page, after) = DataPage::take(rest).filter(|(page, _)| fits(page)).ok_or_else(damaged)?;
            all_valid.clear();
            if is_optional {
                put_level_run(&mut all_valid, page.rows, true);
            }
            let (start, levels) =
                (pages.scratch.unwritten.len(), if page.nulls > 0 { page.levels } else { &all_valid });
            chunk.put_data(&DataPage { levels, ..page }, pages.offset, &mut pages.scratch.unwritten);
            (rest, nulls) = (after, nulls + page.nulls);
            pages.finish_page(start)?;
        }
        if rest.is_empty() { Ok((Chunk { codec: self.codec, blocks, ..chunk }, nulls)) } else { Err(damaged()) }
    }
}
