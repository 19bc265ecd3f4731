//! Files that are copies of segments. Most of their columns keep their pages, both ways.
//!
//! Such a file is as standard as the others. Its footer has a note of what a segment needs besides its pages, and a
//! restore may always pass over the note and decode the file.

use crate::data::DataFile;
use base64::prelude::{BASE64_STANDARD, Engine};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use weir_files::{ColumnData, ColumnIndex, EncodedColumn, Purpose};
use weir_formats::{ParquetEncoder, ParquetFile, RowGroup};
use weir_store::{Loader, Reader, SegmentOutline, WholeSegment};
use weir_types::{Column, Error, Result};

/// Any change to [`Note`], or to how keys and ranks are encoded, needs a new name. `tests/version_1_copies` has this one.
const NOTE: &str = "weir:segment:1";

#[derive(Serialize, Deserialize)]
pub struct Note {
    outline: SegmentOutline,
    /// For each column, if its pages are the segment's.
    indexes: Vec<Option<ColumnIndex>>,
}

pub fn encode(
    encoder: &ParquetEncoder,
    file: &mut ParquetFile,
    segment: &WholeSegment,
    reader: &Reader,
) -> Result<RowGroup> {
    let mut note = Note { outline: segment.outline(), indexes: Vec::new() };
    let group = encoder.encode_columns(segment.rows(), Purpose::Copy, |at| {
        let encoded = if encoder.takes_encoded(at) { segment.encoded(reader, at)? } else { None };
        note.indexes.push(encoded.as_ref().map(|column| column.index.clone()));
        Ok(match encoded {
            Some(column) => ColumnData::Encoded(column),
            None => ColumnData::Values(segment.values(reader, at)?),
        })
    })?;
    file.note(NOTE, BASE64_STANDARD.encode(postcard::to_stdvec(&note).map_err(Error::internal)?));
    Ok(group)
}

impl Note {
    pub fn of(file: &DataFile) -> Option<Self> {
        // Another program that rewrites a file may keep its notes.
        let footer = Some(file.metadata().file_metadata()).filter(|footer| footer.created_by().is_some_and(is_weir))?;
        let note = footer.key_value_metadata()?.iter().find(|note| note.key == NOTE)?;
        postcard::from_bytes(&BASE64_STANDARD.decode(note.value.as_ref()?).ok()?).ok()
    }

    pub fn stage(self, file: &DataFile, columns: &[Column], loader: &Loader, position: u64) -> Result<()> {
        let chunks = file.metadata().row_groups().first().map_or(&[][..], |group| group.columns());
        let index_of = |at: usize| self.indexes.get(at).and_then(Option::as_ref);
        let others = (0..columns.len()).filter(|&at| index_of(at).is_none()).collect_vec();
        let decoded = others.iter().map(|&at| columns[at].clone()).collect_vec();
        let decoded = if decoded.is_empty() { Vec::new() } else { file.rows(&decoded)?.into_parts().1 };
        let data = |at: usize| {
            let Some(index) = index_of(at).cloned() else {
                return Ok(ColumnData::Values(decoded[others.partition_point(|&other| other < at)].clone()));
            };
            let chunk = chunks.get(at).filter(|chunk| chunk.column_descr().name() == columns[at].name);
            let chunk = chunk.ok_or_else(|| file.damaged(format_args!("it lacks `{}`", columns[at].name)))?;
            let (layout, codec) = (columns[at].ty.arrow_type(), chunk.compression());
            Ok(ColumnData::Encoded(EncodedColumn { layout, index, codec, pages: file.bytes_of(chunk)? }))
        };
        loader.stage_segment(position, file.row_count(), self.outline, data)
    }
}

fn is_weir(writer: &str) -> bool {
    writer.starts_with("weir ")
}
