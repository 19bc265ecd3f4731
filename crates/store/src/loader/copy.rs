//! Loads whose rows were a table once, and so need no second check.

use super::{Loader, Staged};
use crate::scan::SegmentOutline;
use crate::segment::{Segment, SegmentId};
use itertools::Itertools;
use weir_files::{BLOCK_ROWS, ColumnData};
use weir_types::{Result, bail};

impl Loader {
    /// For all the rows that a table with the same definition had at one time. Their keys are not compared, and they may
    /// come as [whole segments](Self::stage_segment).
    pub fn for_copy(self) -> Self {
        Self { is_copy: true, ..self }
    }

    pub fn takes_segments(&self) -> bool {
        self.is_copy && !self.state.wants_substring_index()
    }

    /// Takes a chunk that was a [`crate::WholeSegment`], if it [`Self::takes_segments`]. `data` gives each of the table's
    /// columns by its position. Nothing in them is checked against the outline, the types or NOT NULL.
    pub fn stage_segment(
        &self,
        ordinal: u64,
        rows: usize,
        SegmentOutline { plain_bytes, fences, last_key }: SegmentOutline,
        data: impl Fn(usize) -> Result<ColumnData>,
    ) -> Result<()> {
        assert!(self.takes_segments());
        if fences.is_empty() || fences.len() != rows.div_ceil(BLOCK_ROWS) {
            bail!(Damaged, "its outline is not that of {rows} rows");
        }
        self.shared.maintenance.note_busy();
        let by_id = self.table().columns.iter().map(|column| column.id).zip(0..).sorted().collect_vec();
        let columns = by_id.iter().map(|&(id, at)| Ok((id.0, data(at)?)));
        let written = self.shared.files.write(SegmentId(self.shared.new_id()), rows, None, columns)?;
        let segments = vec![Segment { plain_bytes, fences, last_key, ..written }];
        let staged = Staged { columns: by_id.iter().map(|(id, _)| *id).collect(), given: None, segments, shelf: None };
        self.parts.lock().staged.insert(ordinal, vec![staged]);
        Ok(())
    }
}
