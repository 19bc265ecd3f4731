//! Writes a segment file, a column at a time, straight from Arrow's buffers.

use super::attachment::Attachment;
use super::encoded::ColumnData;
use super::pages::{Chunk, Column, Pages, Purpose, Scratch};
use super::{Checked, ColumnIndex, MAGIC, SegmentIndex, SegmentLayout, VERSION, numbers, strings};
use crate::disk::DiskFile;
use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::buffer::NullBuffer;
use arrow::compute::filter;
use arrow::datatypes::{DataType, Field, Schema};
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::Encoding;
use parquet::errors::ParquetError;
use parquet::file::metadata::{
    ColumnChunkMetaData, ColumnChunkMetaDataBuilder, FileMetaData, ParquetMetaData, ParquetMetaDataBuilder,
    ParquetMetaDataWriter, RowGroupMetaData,
};
use parquet::file::writer::TrackedWrite;
use parquet::schema::types::ColumnDescPtr;
use std::cell::RefCell;
use std::io::{self, Write};
use std::sync::Arc;
use weir_types::{Error, Result, error};

const VIEW_BYTES: usize = 16;

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

/// Writes `rows` rows of the numbered columns, and does not sync. Each column is asked for only when
/// the one before has been written, and the attachment after them all.
pub fn write_segment(
    file: &dyn DiskFile,
    rows: usize,
    columns: impl Iterator<Item = Result<(u32, ColumnData)>>,
    attachment: impl FnOnce() -> Result<Option<Attachment>>,
) -> Result<SegmentLayout> {
    with_scratch(|scratch| write_file(file, rows, columns, attachment, scratch))
}

/// Lends the thread's scratch memory, with nothing unwritten in it.
pub(super) fn with_scratch<T>(work: impl FnOnce(&mut Scratch) -> Result<T>) -> Result<T> {
    let mut scratch = SCRATCH.take();
    scratch.unwritten.clear();
    let done = work(&mut scratch);
    if !scratch.is_oversized() {
        SCRATCH.set(scratch);
    }
    done
}

fn write_file(
    file: &dyn DiskFile,
    rows: usize,
    columns: impl Iterator<Item = Result<(u32, ColumnData)>>,
    attachment: impl FnOnce() -> Result<Option<Attachment>>,
    scratch: &mut Scratch,
) -> Result<SegmentLayout> {
    scratch.unwritten.extend_from_slice(MAGIC);
    let mut output = Output { file, written: 0, footer: None };
    let mut tracked = TrackedWrite::new(&mut output);
    let mut pages = Pages {
        output: &mut tracked,
        scratch,
        offset: MAGIC.len() as u64,
        checks: Vec::new(),
        purpose: Purpose::Segment,
    };

    let (mut index, mut written) = (SegmentIndex::default(), Vec::new());
    for column in columns {
        let ((number, column), start) = (column?, pages.offset);
        assert!(index.columns.last().is_none_or(|last| last.number < number));
        let (stored_as, is_optional, row_bytes, mut chunk) = match column {
            ColumnData::Values(array) if array.null_count() == rows => continue,
            ColumnData::Values(array) => {
                assert_eq!(array.len(), rows);
                let (stored_as, chunk) = write_column(&mut pages, &array, array.null_count() > 0)?;
                let row_bytes = array.data_type().primitive_width().unwrap_or(VIEW_BYTES) + chunk.string_bytes / rows;
                (stored_as, array.null_count() > 0, row_bytes as u32, chunk)
            }
            ColumnData::Encoded(column) => {
                let (chunk, _) = column.write(&mut pages, rows, column.has_nulls())?;
                (column.layout.clone(), column.has_nulls(), column.index.row_bytes, chunk)
            }
        };
        let (page_rows, blocks) = (chunk.page_rows as u32, std::mem::take(&mut chunk.blocks));
        index.columns.push(ColumnIndex { number, page_rows, row_bytes, blocks });
        written.push((Field::new(number.to_string(), stored_as, is_optional), chunk, pages.offset - start));
    }
    let attached = attachment()?.map(|attachment| attachment.write(&mut pages)).transpose()?;
    let index_offset = pages.offset;
    index.pages = pages.checks;
    let index = match attached {
        Some(place) => postcard::to_extend(&(index, place), vec![VERSION]),
        None => postcard::to_extend(&index, vec![VERSION]),
    };
    let index = index.map_err(Error::internal)?;
    scratch.unwritten.extend_from_slice(&index);
    tracked.write_all(&scratch.unwritten)?;
    tracked.flush()?;

    tracked.inner_mut().footer = Some(Vec::new());
    let described = describe(rows, written)
        .and_then(|metadata| ParquetMetaDataWriter::new_with_tracked(tracked, &metadata).finish());
    described.map_err(|error| error!(Internal, "cannot encode a Parquet footer: {error}"))?;
    let footer = output.footer.take().unwrap_or_default();
    output.write_all(&footer)?;
    Ok(SegmentLayout { rows: rows as u32, index_offset, index: Checked::of(&index), footer: Checked::of(&footer) })
}

/// The array has a value that is not NULL.
pub(super) fn write_column(pages: &mut Pages, array: &ArrayRef, is_optional: bool) -> Result<(DataType, Chunk)> {
    let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
    let values = match nulls {
        Some(nulls) => filter(array, &BooleanArray::new(nulls.inner().clone(), None))?,
        None => array.clone(),
    };
    let all_valid = (is_optional && nulls.is_none()).then(|| NullBuffer::new_valid(array.len()));
    let column = Column { pages, rows: array.len(), nulls: nulls.or(all_valid.as_ref()) };
    match array.data_type() {
        DataType::Utf8View => Ok((DataType::Utf8View, strings::write(column, values.as_string_view())?)),
        DataType::BinaryView => Ok((DataType::BinaryView, strings::write(column, values.as_binary_view())?)),
        _ => numbers::write(column, &values),
    }
}

fn describe(rows: usize, written: Vec<(Field, Chunk, u64)>) -> Result<ParquetMetaData, ParquetError> {
    let fields: Vec<_> = written.iter().map(|(field, ..)| field.clone()).collect();
    let schema = Arc::new(ArrowSchemaConverter::new().convert(&Schema::new(fields))?);
    let (mut columns, mut offsets, mut total_bytes) = (Vec::new(), Vec::new(), 0);
    for ((_, chunk, stored_bytes), descriptor) in written.into_iter().zip(schema.columns()) {
        columns.push(column_metadata(descriptor, &chunk, rows, stored_bytes).build()?);
        offsets.push(chunk.offsets.build());
        total_bytes += chunk.uncompressed_bytes as i64;
    }
    let row_group =
        RowGroupMetaData::builder(schema.clone()).set_num_rows(rows as i64).set_total_byte_size(total_bytes);
    let file = FileMetaData::new(2, rows as i64, Some(format!("weir segment {VERSION}")), None, schema, None);
    let metadata = ParquetMetaDataBuilder::new(file).add_row_group(row_group.set_column_metadata(columns).build()?);
    Ok(metadata.set_offset_index(Some(vec![offsets])).build())
}

pub(super) fn column_metadata(
    descriptor: &ColumnDescPtr,
    chunk: &Chunk,
    rows: usize,
    stored_bytes: u64,
) -> ColumnChunkMetaDataBuilder {
    let of_dictionary = chunk.dictionary_offset.map(|_| Encoding::PLAIN);
    ColumnChunkMetaData::builder(descriptor.clone())
        .set_encodings([Encoding::RLE, chunk.encoding].into_iter().chain(of_dictionary).collect())
        .set_compression(chunk.codec)
        .set_num_values(rows as i64)
        .set_total_compressed_size(stored_bytes as i64)
        .set_total_uncompressed_size(chunk.uncompressed_bytes as i64)
        .set_dictionary_page_offset(chunk.dictionary_offset.map(|offset| offset as i64))
        .set_data_page_offset(chunk.data_offset as i64)
}

/// Appends to the file, except that it collects the footer, whose checksum is needed.
struct Output<'a> {
    file: &'a dyn DiskFile,
    written: u64,
    footer: Option<Vec<u8>>,
}

impl Write for Output<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.footer {
            Some(footer) => footer.extend_from_slice(bytes),
            None => {
                self.file.write_at(self.written, bytes)?;
                self.written += bytes.len() as u64;
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
