//! What a cluster needs in order to share the segments out.

use crate::Store;
use weir_files::SegmentName;

impl Store {
    /// The committed segments of each table and index.
    pub fn segments(&self) -> Vec<Vec<SegmentName>> {
        let state = self.latest();
        state.tables.values().map(|table| table.segments.iter().map(|live| live.segment.name()).collect()).collect()
    }
}
