//! Segments: what the log says about each.

use crate::catalog::{ColumnId, Table};
use crate::files::{Files, Kind, StoredFile, failed};
use crate::key::{Key, KeyRange, Keys};
use crate::state::State;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};
use weir_files::{Attachment, BLOCK_ROWS, ColumnData, MemoryFile, SegmentLayout, SegmentName, write_segment};
use weir_search::IndexBuilder;
use weir_types::Result;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SegmentId(pub u64);

/// An immutable file of rows with ascending, distinct keys.
#[derive(Clone, Serialize, Deserialize)]
pub struct Segment {
    pub id: SegmentId,
    pub layout: SegmentLayout,
    /// The size of the rows in memory.
    pub plain_bytes: u64,
    /// The first key of each block.
    pub fences: Vec<Key>,
    pub last_key: Key,
    /// Set if the file has no key column, because its rows are numbered consecutively from here.
    pub first_row_number: Option<u64>,
    /// Columns added since the file was written, and the cell that every row has in each.
    pub fills: Vec<(ColumnId, Arc<[u8]>)>,
    /// Reads by key that it could not answer, since it last had a filter built.
    #[serde(skip)]
    pub vain_searches: Arc<AtomicUsize>,
    /// Set once it is known to have a substring index.
    #[serde(skip)]
    pub is_indexed: OnceLock<()>,
    #[serde(skip)]
    pub file: OnceLock<Arc<StoredFile>>,
    /// Blocks that a check has found damaged. In its snapshot their rows are dead, and they seem to have no keys.
    #[serde(skip)]
    pub lost_blocks: Vec<usize>,
}

impl Segment {
    pub fn name(&self) -> SegmentName {
        self.layout.name(self.id.0)
    }

    pub fn rows(&self) -> usize {
        self.layout.rows as usize
    }

    pub fn blocks(&self) -> usize {
        self.rows().div_ceil(BLOCK_ROWS)
    }

    pub fn block_rows(&self, block: usize) -> Range<u32> {
        (block * BLOCK_ROWS) as u32..((block + 1) * BLOCK_ROWS).min(self.rows()) as u32
    }

    pub fn first_key(&self) -> &Key {
        &self.fences[0]
    }

    pub fn key_range(&self) -> KeyRange {
        KeyRange::spanning(self.first_key(), &self.last_key)
    }

    /// The block that would hold `key`.
    pub fn block_of(&self, key: &[u8]) -> usize {
        self.fences.partition_point(|fence| **fence <= *key).saturating_sub(1)
    }

    pub fn number_rows_from(&mut self, first: u64) {
        let key = |row: usize| Keys::Words { words: vec![first + row as u64], width: 8 }.key(0);
        self.fences = (0..self.rows()).step_by(BLOCK_ROWS).map(key).collect();
        self.last_key = key(self.rows() - 1);
        self.first_row_number = Some(first);
    }

    /// Whether the file's statistics and substring index know nothing of the column's values.
    pub fn is_unstored(&self, column: ColumnId) -> bool {
        column == ColumnId::ROW_NUMBER || self.fill(column).is_some()
    }

    pub fn fill(&self, column: ColumnId) -> Option<&[u8]> {
        self.fills.iter().find(|(id, _)| *id == column).map(|(_, cell)| &**cell)
    }
}

/// A segment as one version of a table sees it.
#[derive(Clone, Serialize, Deserialize)]
pub struct LiveSegment {
    pub segment: Arc<Segment>,
    /// Rows that were deleted or superseded.
    pub dead: Arc<RoaringBitmap>,
}

impl LiveSegment {
    pub fn new(segment: Arc<Segment>, dead: RoaringBitmap) -> Self {
        Self { segment, dead: Arc::new(dead) }
    }

    pub fn live_rows(&self) -> u64 {
        (self.segment.rows() as u64).saturating_sub(self.dead.len())
    }

    pub fn lacks_keys(&self) -> bool {
        self.segment.fences.is_empty() && self.live_rows() > 0
    }

    /// The share of `bytes`, a size of the whole segment, that its live rows have.
    pub fn live_share(&self, bytes: u64) -> u64 {
        bytes * self.live_rows() / self.segment.rows() as u64
    }

    pub fn selection(&self) -> (Arc<Segment>, RoaringBitmap) {
        (self.segment.clone(), without(row_set(0..self.segment.rows() as u32), &self.dead))
    }
}

impl State {
    pub fn segments(&self) -> impl Iterator<Item = &Segment> {
        self.tables.values().flat_map(|table| table.segments.iter()).map(|live| &*live.segment)
    }
}

pub fn row_set(rows: Range<u32>) -> RoaringBitmap {
    let mut set = RoaringBitmap::new();
    set.insert_range(rows);
    set
}

/// Roaring takes scattered rows out of a run one by one, and each time moves the runs that follow.
pub fn without(mut rows: RoaringBitmap, gone: &RoaringBitmap) -> RoaringBitmap {
    const FEW_ROWS: u64 = 64;
    if gone.len() > FEW_ROWS {
        rows.remove_run_compression();
    }
    rows - gone
}

impl Files {
    /// Writes a file and starts its sync. The segment is yet to be told its keys.
    /// Given the table that it is `indexed` for, it gets a substring index.
    pub fn write(
        &self,
        id: SegmentId,
        rows: usize,
        indexed: Option<&Table>,
        columns: impl Iterator<Item = Result<(u32, ColumnData)>>,
    ) -> Result<Segment> {
        let builder = RefCell::new(indexed.map(|_| IndexBuilder::default()));
        let columns = columns.map(|column| {
            let (number, data) = column?;
            let declared = indexed.and_then(|table| table.column(ColumnId(number)));
            if let Some((builder, column)) = builder.borrow_mut().as_mut().zip(declared) {
                let ColumnData::Values(array) = &data else { unreachable!("an index is built from values") };
                builder.add(number, &column.ty, array)?;
            }
            Ok((number, data))
        });
        let index =
            || Ok(builder.take().map(IndexBuilder::finish).transpose()?.map(|(head, body)| Attachment { head, body }));
        let (layout, file) = match &self.keeper {
            Some(keeper) => {
                let bytes = MemoryFile::default();
                let layout = write_segment(&bytes, rows, columns, index)?;
                let name = layout.name(id.0);
                keeper.put(name, bytes.into_bytes())?;
                (layout, self.kept_file(name, false))
            }
            None => {
                let file = self.create(Kind::Segment, id.0)?;
                let layout = write_segment(&*file.output, rows, columns, index);
                (layout.map_err(failed("write", file.stored.path()))?, self.start_sync(file))
            }
        };
        let (fences, last_key, fills, vain_searches) = Default::default();
        let is_indexed = indexed.map_or_else(OnceLock::new, |_| ().into());
        Ok(Segment {
            id,
            layout,
            plain_bytes: 0,
            fences,
            last_key,
            first_row_number: None,
            fills,
            vain_searches,
            is_indexed,
            file: file.into(),
            lost_blocks: Vec::new(),
        })
    }
}
