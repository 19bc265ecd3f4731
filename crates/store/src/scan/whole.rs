//! Segments of which a scan gives every row, so that their pages can be copied.

use super::unit::{ScanUnit, Source};
use crate::catalog::TypedColumn;
use crate::key::Key;
use crate::reader::Reader;
use crate::segment::Segment;
use arrow::array::ArrayRef;
use serde::{Deserialize, Serialize};
use weir_files::EncodedColumn;
use weir_types::Result;

pub struct WholeSegment<'a> {
    segment: &'a Segment,
    columns: Vec<TypedColumn>,
}

/// What the log says of a segment's rows. Dumps store it.
#[derive(Serialize, Deserialize)]
pub struct SegmentOutline {
    pub(crate) plain_bytes: u64,
    pub(crate) fences: Vec<Key>,
    pub(crate) last_key: Key,
}

impl<'a> WholeSegment<'a> {
    /// The segment that these units of one scan add up to, if they do.
    pub fn of(units: &'a [ScanUnit]) -> Option<Self> {
        let first = units.first()?;
        let Source::Segment { segment, .. } = &first.source else { return None };
        let own_rows = |unit: &ScanUnit| (unit.segment() == first.segment()).then(|| unit.rows());
        if units.iter().map(own_rows).sum::<Option<u64>>()? != segment.rows() as u64 {
            return None;
        }
        Some(Self { segment, columns: first.projection.columns_as_stored()? })
    }

    pub fn rows(&self) -> usize {
        self.segment.rows()
    }

    pub fn outline(&self) -> SegmentOutline {
        let Segment { plain_bytes, fences, last_key, .. } = self.segment;
        SegmentOutline { plain_bytes: *plain_bytes, fences: fences.clone(), last_key: last_key.clone() }
    }

    /// The pages of one of the scan's columns, if the file has its values as they are.
    pub fn encoded(&self, reader: &Reader, position: usize) -> Result<Option<EncodedColumn>> {
        let (id, layout) = self.columns[position].clone();
        if self.segment.is_unstored(id) { Ok(None) } else { reader.file(self.segment).encoded(&(id.0, layout)) }
    }

    pub fn values(&self, reader: &Reader, position: usize) -> Result<ArrayRef> {
        Ok(reader.span(self.segment, &self.columns[position..=position], 0..self.rows() as u32)?.swap_remove(0))
    }
}
