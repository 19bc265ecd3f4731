//! Segment files: Parquet with one row group, small pages and a checksum on every byte that is read.
//!
//! A file is `PAR1 | pages | attachment | index | Parquet's offset index and footer`. The index is Weir's own, and
//! other readers pass over it. It holds the format version, each page's checksum, and statistics for
//! each block. The checksums of the index and the footer are in the [`SegmentLayout`], kept outside the file.
//!
//! A column is named by its number, and is left out if it is all NULL.

mod attachment;
mod compression;
mod dictionary;
mod encoded;
mod header;
mod numbers;
mod packing;
mod pages;
mod portable;
mod rank;
mod reader;
mod source;
mod strings;
mod writer;

pub use attachment::Attachment;
pub use encoded::{ColumnData, EncodedColumn};
pub use packing::put_varint;
pub use pages::Purpose;
pub use portable::encode_column;
pub use rank::Rank;
pub use reader::{Form, SegmentReader, WantedColumn, without_unused_buffers};
pub use source::{SegmentDirectory, SegmentKeeper, SegmentName, SegmentSource, Verify};
pub use writer::write_segment;

use arrow::array::{Array, downcast_primitive_array};
use arrow::buffer::Buffer;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

/// The rows that are decoded, cached and pruned together.
pub const BLOCK_ROWS: usize = 8192;
const VERSION: u8 = 1;
const MAGIC: &[u8] = b"PAR1";

/// What is needed to open a segment file and trust it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SegmentLayout {
    pub rows: u32,
    index_offset: u64,
    index: Checked,
    footer: Checked,
}

impl SegmentLayout {
    fn footer_offset(&self) -> u64 {
        self.index_offset + u64::from(self.index.len)
    }

    pub fn file_bytes(&self) -> u64 {
        self.footer_offset() + u64::from(self.footer.len)
    }
}

/// The length and checksum of a stretch of the file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
struct Checked {
    len: u32,
    crc: u32,
}

impl Checked {
    fn of(bytes: &[u8]) -> Self {
        Self { len: bytes.len() as u32, crc: crc32fast::hash(bytes) }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct SegmentIndex {
    /// In order of number, as in the Parquet schema.
    columns: Vec<ColumnIndex>,
    /// Each page, header included, and where it starts.
    pages: Vec<(u64, Checked)>,
    /// Stored after the rest, if there is one.
    #[serde(skip)]
    attachment: Option<attachment::Place>,
}

/// What a segment knows of a column besides its pages.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ColumnIndex {
    number: u32,
    /// A power of two, up to a block. Only the last page has fewer rows.
    page_rows: u32,
    /// The average for a decoded row.
    row_bytes: u32,
    blocks: Vec<BlockStatistics>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlockStatistics {
    pub has_nulls: bool,
    /// No value ranks outside these. `None` if every value is NULL.
    pub bounds: Option<(Rank, Rank)>,
}

impl SegmentIndex {
    fn position(&self, column: u32) -> Option<usize> {
        self.columns.binary_search_by_key(&column, |stored| stored.number).ok()
    }

    pub fn has_attachment(&self) -> bool {
        self.attachment.is_some()
    }

    /// The numbers of the columns that the file has.
    pub fn columns(&self) -> impl Iterator<Item = u32> {
        self.columns.iter().map(|stored| stored.number)
    }

    /// What a decoded row of a column takes on average, if the file has the column.
    pub fn row_bytes(&self, column: u32) -> Option<usize> {
        self.position(column).map(|at| self.columns[at].row_bytes as usize)
    }

    pub fn statistics(&self, column: u32, block: usize) -> BlockStatistics {
        let all_null = BlockStatistics { has_nulls: true, bounds: None };
        self.position(column).map_or(all_null, |at| self.columns[at].blocks[block])
    }
}

pub fn segment_path(directory: &Path, id: u64) -> PathBuf {
    directory.join(format!("{id:08}.parquet"))
}

pub fn segment_id_of(path: &Path) -> Option<u64> {
    path.file_name()?.to_str()?.strip_suffix(".parquet")?.parse().ok().filter(|&id| id < 1 << 62)
}

/// The values of an array whose every value takes `width` bytes.
pub fn fixed_bytes(array: &dyn Array, width: usize) -> Buffer {
    downcast_primitive_array!(
        array => array.values().inner().clone(),
        _ => {
            let data = array.to_data();
            data.buffers()[0].slice_with_length(data.offset() * width, data.len() * width)
        }
    )
}
