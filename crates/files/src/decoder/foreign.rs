//! Files of any writer. They carry no checksums of Weir's, so any damage must come out as an error.

use super::thrift::{self, Shape};
use super::{ParquetDecoder, footer, pages, shapes};
use crate::Form;
use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Field, FieldRef, IntervalUnit, Schema, TimeUnit};
use bytes::{Buf, Bytes};
use itertools::Itertools;
use parquet::DecodeResult;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, RowGroups, RowSelection,
};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_field_levels};
use parquet::basic::{ConvertedType, Type as Physical};
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::FixedLenByteArrayType;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, PageIndexPolicy, ParquetMetaData, ParquetMetaDataPushDecoder};
use parquet::file::page_index::offset_index::OffsetIndexMetaData;
use parquet::file::reader::{ChunkReader, Length};
use parquet::schema::types::ColumnDescPtr;
use std::fmt::Display;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use weir_types::footprint::batch_bytes;
use weir_types::room::{check_crowding, room_bytes};
use weir_types::{Error, Result, error};

const ROWS_OF_VAST_LISTS: usize = 16;

impl ParquetDecoder {
    /// Where the footer lies. `tail` is the file's last 8 bytes or more.
    pub fn footer_range(file_bytes: u64, tail: &[u8]) -> Result<Range<u64>> {
        guarded(|| footer::range(file_bytes, tail))
    }

    pub fn of_any_writer(footer: &[u8], keeps_statistics: bool) -> Result<Self> {
        guarded(|| {
            let stored = Arc::new(footer::read(footer, keeps_statistics)?);
            let stored = ArrowReaderMetadata::try_new(stored, ArrowReaderOptions::new())?;
            let mut leaves = stored.parquet_schema().columns().iter();
            let fields = stored.schema().fields().iter().map(|field| to_decode(field, &mut leaves)).collect_vec();
            Self::with_schema(stored.metadata().clone(), Arc::new(Schema::new(fields)))
        })
    }

    pub fn metadata(&self) -> &ParquetMetaData {
        self.metadata.metadata()
    }

    /// Where the statistics and the offsets of pages lie, if the file has both.
    pub fn page_index_range(&self) -> Option<Range<u64>> {
        let hull = |left: Range<u64>, right: Range<u64>| left.start.min(right.start)..left.end.max(right.end);
        self.page_index_parts()?.into_iter().map(|(range, _)| range).reduce(hull)
    }

    fn page_index_parts(&self) -> Option<Vec<(Range<u64>, &'static Shape)>> {
        let chunks = || self.metadata().row_groups().iter().flat_map(|group| group.columns());
        let part = |offset: Option<i64>, bytes: Option<i32>, shape| {
            let start = u64::try_from(offset?).ok()?;
            Some((start..start + u64::try_from(bytes?).ok()?, shape))
        };
        let offsets =
            chunks().map(|own| part(own.offset_index_offset(), own.offset_index_length(), &shapes::OFFSET_INDEX));
        let mut statistics = chunks()
            .filter_map(|own| part(own.column_index_offset(), own.column_index_length(), &shapes::COLUMN_INDEX))
            .peekable();
        statistics.peek()?;
        offsets.chain(statistics.map(Some)).collect()
    }

    /// Parts that overlap would each be decoded, into any multiple of the file's size.
    fn check_page_index(&self, start: u64, bytes: &[u8]) -> Option<()> {
        let mut left_bytes = bytes.len();
        self.page_index_parts()?.into_iter().try_for_each(|(range, shape)| {
            let part = bytes.get(range.start.checked_sub(start)? as usize..(range.end - start) as usize)?;
            left_bytes = left_bytes.checked_sub(part.len())?;
            thrift::copy_struct(part, shape, |_, _| {}).map(drop)
        })
    }

    /// The same file, with what `bytes`, which are those of [`Self::page_index_range`], say of its pages.
    pub fn with_page_index(&self, range: Range<u64>, bytes: Bytes) -> Result<Self> {
        let refusal = || ParquetError::General("its page index is damaged".into());
        guarded(|| {
            self.check_page_index(range.start, &bytes).ok_or_else(refusal)?;
            let mut decoder = ParquetMetaDataPushDecoder::try_new_with_metadata(range.end, self.metadata().clone())?
                .with_page_index_policy(PageIndexPolicy::Optional);
            decoder.push_range(range, bytes)?;
            match decoder.try_decode()? {
                DecodeResult::Data(metadata) => Self::with_schema(metadata.into(), self.schema().clone()),
                _ => Err(refusal()),
            }
        })
    }

    /// What [`Self::batches`] is going to read, in the order of the file.
    pub fn byte_ranges(&self, row_group: usize, columns: &[usize], rows: &[Range<usize>]) -> Result<Vec<Range<u64>>> {
        guarded(|| {
            let (schema, group) = (self.metadata.parquet_schema(), self.metadata().row_group(row_group));
            let (selection, offsets) = self.selection(row_group, rows);
            let mut ranges = Vec::new();
            for leaf in (0..schema.num_columns()).filter(|&leaf| columns.contains(&schema.get_column_root_idx(leaf))) {
                let (start, bytes) = group.column(leaf).byte_range();
                match selection.as_ref().zip(offsets.map(|offsets| offsets[leaf].page_locations())) {
                    Some((selection, pages)) if !pages.is_empty() => {
                        let dictionary = start..pages[0].offset as u64;
                        ranges.extend([dictionary].into_iter().chain(selection.scan_ranges(pages)));
                    }
                    _ => ranges.push(start..start + bytes),
                }
            }
            ranges.retain(|range| !range.is_empty());
            ranges.sort_by_key(|range| range.start);
            Ok::<_, ParquetError>(ranges)
        })
    }

    /// Decodes ascending ranges of rows of one row group. The batches have the columns in the file's order, and only
    /// the last is shorter than `batch_rows`. If there is a page index, the ranges and their gaps must not be tiny.
    /// In the coded form, strings that repeat come as dictionary arrays with `Int32` keys.
    pub fn batches<Source: ChunkReader + 'static>(
        &self,
        source: Source,
        row_group: usize,
        columns: &[usize],
        rows: &[Range<usize>],
        batch_rows: usize,
        form: Form,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<Source>> {
        // A few rows may have nearly all the items, and the library would decode a batch of them in one step.
        let step_rows = match self.has_vast_lists(row_group, columns) {
            true => (1..=ROWS_OF_VAST_LISTS).rfind(|rows| batch_rows.is_multiple_of(*rows)).unwrap_or(1),
            false => batch_rows,
        };
        let mut reader = guarded(|| {
            let (schema, file) = (self.metadata.parquet_schema(), self.metadata());
            let projection = ProjectionMask::roots(schema, columns.iter().copied());
            let fields = match form {
                Form::Coded if step_rows == batch_rows => self.coded_fields(row_group, &DataType::Int32, repeats),
                _ => self.schema().fields().clone(),
            };
            let levels = parquet_to_arrow_field_levels(schema, projection, Some(&fields))?;
            let (selection, offsets) = self.selection(row_group, rows);
            let pages = pages::RowGroup { source: source.into(), file, group: file.row_group(row_group), offsets };
            self.refuse_bent_intervals(&pages, columns, rows)?;
            ParquetRecordBatchReader::try_new_with_row_groups(&levels, &pages, step_rows, selection)
        })?;
        let mut rows_left: usize = rows.iter().map(ExactSizeIterator::len).sum();
        Ok(std::iter::from_fn(move || {
            let next = joined(&mut reader, batch_rows / step_rows).and_then(|batch| {
                let rows = batch.as_ref().map_or(0, RecordBatch::num_rows);
                if rows != rows_left.min(batch_rows) {
                    return Err(damaged("a row group does not have the rows it declares"));
                }
                rows_left -= rows;
                Ok(batch)
            });
            next.transpose()
        }))
    }

    fn has_vast_lists(&self, row_group: usize, columns: &[usize]) -> bool {
        let group = self.metadata().row_group(row_group);
        group.columns().iter().enumerate().any(|(leaf, chunk)| {
            chunk.num_values() > group.num_rows()
                && chunk.num_values() as usize > room_bytes() / size_of::<u64>()
                && columns.contains(&group.schema_descr().get_column_root_idx(leaf))
        })
    }

    /// The library gives an interval's days and milliseconds, but would drop its months, and take a large count for a negative one.
    fn refuse_bent_intervals(
        &self,
        pages: &dyn RowGroups,
        columns: &[usize],
        rows: &[Range<usize>],
    ) -> Result<(), ParquetError> {
        const ROWS_AT_ONCE: usize = 8192;
        let (schema, mut leaves) = (self.metadata.parquet_schema(), Vec::new());
        if schema.columns().iter().any(|leaf| leaf.converted_type() == ConvertedType::INTERVAL) {
            self.schema().fields().filter_leaves(|leaf, field| {
                leaves.extend((*field.data_type() == DataType::Interval(IntervalUnit::DayTime)).then_some(leaf));
                false
            });
        }
        for leaf in leaves.into_iter().filter(|&leaf| columns.contains(&schema.get_column_root_idx(leaf))) {
            for chunk in pages.column_chunks(leaf)? {
                let (mut reader, mut at) =
                    (ColumnReaderImpl::<FixedLenByteArrayType>::new(schema.column(leaf), chunk?), 0);
                for range in rows {
                    reader.skip_records(range.start - std::mem::replace(&mut at, range.end))?;
                    for start in range.clone().step_by(ROWS_AT_ONCE) {
                        let (count, mut values) = (ROWS_AT_ONCE.min(range.end - start), Vec::new());
                        reader.read_records(count, Some(&mut Vec::new()), Some(&mut Vec::new()), &mut values)?;
                        if let Some(what) = values.iter().find_map(|value| bent_part(value.data())) {
                            let name = schema.get_column_root(leaf).name();
                            let refusal = format!("column `{name}` has an interval of {what}, which is not supported");
                            return Err(ParquetError::General(refusal));
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// Both are `None` if every row is wanted.
    fn selection(
        &self,
        row_group: usize,
        rows: &[Range<usize>],
    ) -> (Option<RowSelection>, Option<&[OffsetIndexMetaData]>) {
        let all = self.metadata().row_group(row_group).num_rows() as usize;
        if rows.iter().map(ExactSizeIterator::len).sum::<usize>() == all {
            return (None, None);
        }
        let offsets = self.metadata().offset_index().and_then(|groups| Some(&groups.get(row_group)?[..]));
        (Some(RowSelection::from_consecutive_ranges(rows.iter().cloned(), all)), offsets)
    }
}

fn bent_part(interval: &[u8]) -> Option<&'static str> {
    match *interval {
        [0, 0, 0, 0, _, _, _, ..0x80, _, _, _, ..0x80] => None,
        [0, 0, 0, 0, ..] => Some("over 596 hours that are not given as days"),
        _ => Some("months"),
    }
}

fn repeats(chunk: &ColumnChunkMetaData) -> bool {
    /// A value outside the dictionary takes more, so in such a chunk hardly any can be.
    const CODED_ROW_BYTES: i64 = 3;
    chunk.uncompressed_size() / CODED_ROW_BYTES < chunk.num_values()
}

/// Some ranges of a file, each with its offset, in ascending order.
pub struct Fetched(pub Vec<(u64, Bytes)>);

impl Fetched {
    fn from(&self, start: u64, bytes: usize) -> Result<Bytes, ParquetError> {
        let before = self.0[..self.0.partition_point(|(offset, _)| *offset <= start)].last();
        let found = before.map(|(offset, own)| ((start - offset) as usize, own));
        match found.filter(|(at, own)| at.saturating_add(bytes) <= own.len()) {
            Some((at, own)) => Ok(own.slice(at..)),
            None => Err(ParquetError::General("a page lies outside its column".into())),
        }
    }
}

impl Length for Fetched {
    fn len(&self) -> u64 {
        self.0.last().map_or(0, |(offset, bytes)| offset + bytes.len() as u64)
    }
}

impl ChunkReader for Fetched {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(self.from(start, 0)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        Ok(self.from(start, length)?.slice(..length))
    }
}

/// The field with text as views, no dictionaries, and INT96 in microseconds, since nanoseconds would wrap.
fn to_decode(field: &FieldRef, leaves: &mut std::slice::Iter<ColumnDescPtr>) -> FieldRef {
    use DataType::*;
    let layout = match field.data_type() {
        Dictionary(_, values) => {
            return to_decode(&Arc::new(Field::clone(field).with_data_type((**values).clone())), leaves);
        }
        List(item) | LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item) => {
            List(to_decode(item, leaves))
        }
        Map(entries, sorted) => Map(to_decode(entries, leaves), *sorted),
        Struct(members) => Struct(members.iter().map(|member| to_decode(member, leaves)).collect()),
        leaf => match (leaf, leaves.next().map(|leaf| leaf.physical_type())) {
            (Utf8 | LargeUtf8, _) => Utf8View,
            (Binary | LargeBinary, _) => BinaryView,
            (Decimal32(precision, scale) | Decimal64(precision, scale), _) => Decimal128(*precision, *scale),
            (Timestamp(_, zone), Some(Physical::INT96)) => Timestamp(TimeUnit::Microsecond, zone.clone()),
            (other, _) => other.clone(),
        },
    };
    Arc::new(Field::clone(field).with_data_type(layout))
}

/// So many of the reader's batches, as one.
fn joined(reader: &mut ParquetRecordBatchReader, count: usize) -> Result<Option<RecordBatch>> {
    let (mut parts, mut bytes) = (Vec::new(), 0);
    while parts.len() < count
        && let Some(part) = guarded(|| reader.next().transpose())?
    {
        if count > 1 {
            bytes += batch_bytes(&part);
            check_crowding(bytes)?;
        }
        parts.push(part);
    }
    if parts.len() > 1 { guarded(|| concat_batches(parts[0].schema_ref(), &parts)).map(Some) } else { Ok(parts.pop()) }
}

/// Runs a step of the Parquet library, which reports some kinds of damage by panicking.
pub fn guarded<T, E: Display>(step: impl FnOnce() -> Result<T, E>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(step)).map_err(|_| damaged("it is damaged"))?.map_err(damaged)
}

fn damaged(cause: impl Display) -> Error {
    let cause = cause.to_string();
    error!(BadRequest, "cannot be read as Parquet: {}", cause.rsplit("Parquet error: ").next().unwrap_or_default())
}
