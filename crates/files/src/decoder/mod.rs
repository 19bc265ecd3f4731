//! The one Parquet decoder. It does no I/O: it asks its caller for byte ranges.
//!
//! Segments are read here. `foreign` adds what files of other writers need, for imports and lake queries.

mod footer;
mod foreign;
mod page_header;
mod pages;
mod shapes;
mod snappy;
mod thrift;

pub use foreign::{Fetched, guarded};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use bytes::Bytes;
use itertools::Itertools;
use parquet::DecodeResult;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, RowSelection, RowSelectionPolicy};
use parquet::arrow::push_decoder::ParquetPushDecoderBuilder;
use parquet::arrow::{ProjectionMask, parquet_to_arrow_schema};
use parquet::basic::Type as PhysicalType;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, PageIndexPolicy, ParquetMetaData, ParquetMetaDataPushDecoder};
use std::ops::Range;
use std::sync::Arc;
use weir_types::{Error, Result, bail, error};

/// The parsed footer of one file. Strings are decoded as views.
pub struct ParquetDecoder {
    metadata: ArrowReaderMetadata,
}

impl ParquetDecoder {
    /// For a segment, whose decimals are decoded as the integers they are stored in.
    /// `tail` is the end of the file, as much as the caller cares to guess; `read` is asked for what else is needed.
    pub fn new(file_bytes: u64, tail: Bytes, read: impl Fn(&[Range<u64>]) -> Result<Vec<Bytes>>) -> Result<Self> {
        let mut decoder = (ParquetMetaDataPushDecoder::try_new(file_bytes).map_err(invalid)?)
            .with_column_index_policy(PageIndexPolicy::Skip)
            .with_offset_index_policy(PageIndexPolicy::Optional);
        decoder.push_range(file_bytes.saturating_sub(tail.len() as u64)..file_bytes, tail).map_err(invalid)?;
        let metadata = loop {
            match decoder.try_decode().map_err(invalid)? {
                DecodeResult::NeedsData(ranges) => {
                    let buffers = read(&ranges)?;
                    decoder.push_ranges(ranges, buffers).map_err(invalid)?;
                }
                DecodeResult::Data(metadata) => break metadata,
                DecodeResult::Finished => bail!(Damaged, "the file has no Parquet footer"),
            }
        };
        let stored = metadata.file_metadata().schema_descr();
        let prefer = |(field, stored): (&FieldRef, &parquet::schema::types::TypePtr)| {
            let data_type = match field.data_type() {
                DataType::Utf8 => DataType::Utf8View,
                DataType::Binary => DataType::BinaryView,
                &DataType::Decimal128(digits, scale) if stored.get_physical_type() == PhysicalType::INT64 => {
                    DataType::Decimal64(digits, scale)
                }
                _ => return field.clone(),
            };
            Arc::new(Field::clone(field).with_data_type(data_type))
        };
        let plain = parquet_to_arrow_schema(stored, None).map_err(invalid)?;
        let fields: Fields = plain.fields().iter().zip(stored.root_schema().get_fields()).map(prefer).collect();
        Self::with_schema(Arc::new(metadata), Arc::new(Schema::new(fields))).map_err(invalid)
    }

    /// For the same segment, but that strings which are stored with a dictionary are decoded as dictionary arrays.
    pub fn with_dictionaries(&self) -> Result<Self> {
        let schema = Schema::new(self.coded_fields(0, &DataType::UInt16, |_| true));
        Self::with_schema(self.metadata.metadata().clone(), Arc::new(schema)).map_err(invalid)
    }

    fn with_schema(metadata: Arc<ParquetMetaData>, schema: Arc<Schema>) -> Result<Self, ParquetError> {
        Ok(Self { metadata: ArrowReaderMetadata::try_new(metadata, ArrowReaderOptions::new().with_schema(schema))? })
    }

    /// The fields, with a dictionary array for each column of strings that has a dictionary and `suits`.
    fn coded_fields(&self, row_group: usize, keys: &DataType, suits: fn(&ColumnChunkMetaData) -> bool) -> Fields {
        let mut fields = self.schema().fields().to_vec();
        for (leaf, chunk) in self.metadata().row_group(row_group).columns().iter().enumerate() {
            let field = &mut fields[self.metadata.parquet_schema().get_column_root_idx(leaf)];
            let entries = match field.data_type() {
                DataType::Utf8View => DataType::Utf8,
                DataType::BinaryView => DataType::Binary,
                _ => continue,
            };
            if chunk.dictionary_page_offset().is_some() && suits(chunk) {
                *field = Field::clone(field)
                    .with_data_type(DataType::Dictionary(keys.clone().into(), entries.into()))
                    .into();
            }
        }
        fields.into()
    }

    pub fn schema(&self) -> &SchemaRef {
        self.metadata.schema()
    }

    pub fn memory_bytes(&self) -> usize {
        self.metadata.metadata().memory_size() + 2 * self.schema().fields().size()
    }

    /// Decodes ascending ranges of rows of one row group. The batches have the columns in the file's
    /// order. `read` is asked for whole pages, and adjacent ones are asked for as one range.
    pub fn decode(
        &self,
        row_group: usize,
        columns: impl IntoIterator<Item = usize>,
        rows: impl Iterator<Item = Range<usize>>,
        batch_rows: usize,
        read: impl Fn(&[Range<u64>]) -> Result<Vec<Bytes>>,
    ) -> Result<Vec<RecordBatch>> {
        let total_rows = self.metadata.metadata().row_group(row_group).num_rows() as usize;
        let mut decoder = ParquetPushDecoderBuilder::new_with_metadata(self.metadata.clone())
            .with_row_groups(vec![row_group])
            .with_projection(ProjectionMask::roots(self.metadata.parquet_schema(), columns))
            .with_row_selection(RowSelection::from_consecutive_ranges(rows, total_rows))
            .with_row_selection_policy(RowSelectionPolicy::Selectors)
            .with_batch_size(batch_rows)
            .build()
            .map_err(invalid)?;
        let mut batches = Vec::new();
        loop {
            match decoder.try_decode().map_err(invalid)? {
                DecodeResult::NeedsData(ranges) => {
                    let join = |left: Range<u64>, right: Range<u64>| {
                        if left.end == right.start { Ok(left.start..right.end) } else { Err((left, right)) }
                    };
                    // Columns are read apart, so that a cached one keeps no other's bytes alive.
                    let chunks = self.metadata.metadata().row_group(row_group).columns();
                    let column_of =
                        |range: &Range<u64>| chunks.partition_point(|chunk| chunk.byte_range().0 <= range.start);
                    let by_column = ranges.chunk_by(|left, right| column_of(left) == column_of(right));
                    let ranges = by_column.flat_map(|ranges| ranges.iter().cloned().coalesce(join)).collect_vec();
                    let buffers = read(&ranges)?;
                    decoder.push_ranges(ranges, buffers).map_err(invalid)?;
                }
                DecodeResult::Data(batch) => batches.push(batch),
                DecodeResult::Finished => return Ok(batches),
            }
        }
    }
}

fn invalid(error: ParquetError) -> Error {
    error!(Damaged, "{error}")
}
