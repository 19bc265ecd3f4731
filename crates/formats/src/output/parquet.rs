//! Parquet with standard logical types. Row groups are encoded on any thread, and then put in a file in order.
//!
//! Flat columns go through the store's encoder, which chooses encodings from a sample. Nested columns, and
//! codecs other than zstd, go through the `parquet` crate's writer.

mod standard;

use super::check_width;
use arrow::array::{Array, ArrayRef, AsArray, FixedSizeBinaryArray, RecordBatch, new_empty_array};
use arrow::compute::concat;
use arrow::datatypes::{DataType, Decimal128Type, Field, Fields, Int32Type, Int64Type, Schema};
use parquet::arrow::add_encoded_arrow_schema_to_metadata;
use parquet::arrow::arrow_writer::{ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::{Compression, Type as PhysicalType};
use parquet::errors::ParquetError;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, KeyValue, ParquetMetaData, ParquetMetaDataWriter, RowGroupMetaData,
};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesPtr};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{ColumnDescriptor, SchemaDescPtr, Type};
use serde::{Deserialize, Serialize};
use standard::standard;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use weir_files::{ColumnData, Purpose};
use weir_types::{Column, Error, Result, error};

const MAGIC: &[u8] = b"PAR1";
/// More than the footer takes for a row group or a column chunk, apart from names and bounds.
const DESCRIPTION_BYTES: usize = 112;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ParquetCodec {
    None,
    Snappy,
    Gzip,
    #[default]
    Zstd,
}

pub struct ParquetEncoder {
    columns: Vec<Column>,
    fields: Fields,
    codec: ParquetCodec,
    properties: WriterPropertiesPtr,
    schema: SchemaDescPtr,
    /// From the latest row group, to size the next one's buffer.
    group_bytes: AtomicUsize,
}

/// Encoded rows. Its offsets count from the start of its own bytes.
pub struct RowGroup {
    bytes: Vec<u8>,
    rows: usize,
    chunks: Vec<ColumnChunkMetaData>,
    purpose: Purpose,
}

/// A file being written. It holds only what the footer needs.
pub struct ParquetFile {
    notes: Vec<KeyValue>,
    schema: SchemaDescPtr,
    groups: Vec<RowGroupMetaData>,
    written_bytes: usize,
}

impl ParquetEncoder {
    pub fn new(columns: &[Column], codec: ParquetCodec) -> Result<Self> {
        let field =
            |column: &Column| Ok(standard(&column.name, &column.ty, &new_empty_array(&column.ty.arrow_type()))?.0);
        let fields = columns.iter().map(field).collect::<Result<Fields>>()?;
        let compression = match codec {
            ParquetCodec::None => Compression::UNCOMPRESSED,
            ParquetCodec::Snappy => Compression::SNAPPY,
            ParquetCodec::Gzip => Compression::GZIP(Default::default()),
            ParquetCodec::Zstd => Compression::ZSTD(Default::default()),
        };
        let properties = WriterProperties::builder().set_statistics_enabled(EnabledStatistics::Chunk);
        let mut properties = properties.set_compression(compression).build();
        let arrow_schema = Schema::new(fields.clone());
        add_encoded_arrow_schema_to_metadata(&arrow_schema, &mut properties);
        let schema = standard::parquet_schema(&arrow_schema).map_err(failed)?;
        Ok(Self {
            columns: columns.to_vec(),
            fields,
            codec,
            properties: properties.into(),
            schema,
            group_bytes: 0.into(),
        })
    }

    pub fn start_file(&self) -> ParquetFile {
        let notes = self.properties.key_value_metadata().cloned().unwrap_or_default();
        ParquetFile { notes, schema: self.schema.clone(), groups: Vec::new(), written_bytes: 0 }
    }

    /// The batches have one array for each column, in the layout of its type.
    pub fn encode(&self, batches: &[RecordBatch]) -> Result<RowGroup> {
        check_width(&self.columns, batches)?;
        let column =
            |at| Ok(ColumnData::Values(concat(&batches.iter().map(|batch| &**batch.column(at)).collect::<Vec<_>>())?));
        self.encode_columns(batches.iter().map(RecordBatch::num_rows).sum(), Purpose::Export, column)
    }

    /// Whether the file has a column's values just as a segment has them, so that a segment's pages can serve.
    pub fn takes_encoded(&self, at: usize) -> bool {
        let layout = self.columns[at].ty.arrow_type();
        matches!(layout, DataType::Utf8View | DataType::BinaryView) || layout == *self.fields[at].data_type()
    }

    /// Asks for each column by its position, once the one before is done with.
    pub fn encode_columns(
        &self,
        rows: usize,
        purpose: Purpose,
        mut data: impl FnMut(usize) -> Result<ColumnData>,
    ) -> Result<RowGroup> {
        let mut group = RowGroup {
            bytes: Vec::with_capacity(self.group_bytes.load(Relaxed) / 8 * 9),
            rows,
            chunks: Vec::new(),
            purpose,
        };
        for (at, column) in self.columns.iter().enumerate().filter(|_| rows > 0) {
            let added = match data(at)? {
                ColumnData::Values(array) => self.add_column(&mut group, at, array),
                encoded => self.add_flat(&mut group, &encoded),
            };
            added.map_err(|error| error.context(format_args!("column `{}`", column.name)))?;
        }
        self.group_bytes.store(group.bytes.len(), Relaxed);
        Ok(group)
    }

    fn add_column(&self, group: &mut RowGroup, at: usize, array: ArrayRef) -> Result<()> {
        let (column, layout) = (&self.columns[at], array.data_type().clone());
        let in_standard_type = || standard(&column.name, &column.ty, &array).map(|(_, array)| array);
        let is_flat = !layout.is_nested() && !layout.is_null();
        if !is_flat || self.codec != ParquetCodec::Zstd || array.null_count() == array.len() {
            return self.add_by_library(group, at, &in_standard_type()?).map_err(failed);
        }
        let descriptor = self.schema.column(group.chunks.len());
        let physical = match layout {
            DataType::Utf8View | DataType::BinaryView => array,
            DataType::Decimal128(..) => physical_decimals(&in_standard_type()?, &descriptor),
            _ => in_standard_type()?,
        };
        self.add_flat(group, &ColumnData::Values(physical))
    }

    fn add_flat(&self, group: &mut RowGroup, column: &ColumnData) -> Result<()> {
        let descriptor = self.schema.column(group.chunks.len());
        group.chunks.push(weir_files::encode_column(&mut group.bytes, column, group.rows, &descriptor, group.purpose)?);
        Ok(())
    }

    /// Writes the column as a file of its own, and takes the chunks from that.
    fn add_by_library(&self, group: &mut RowGroup, at: usize, array: &ArrayRef) -> Result<(), ParquetError> {
        let field = &self.fields[at];
        let only = vec![self.schema.root_schema().get_fields()[at].clone()];
        let root = Type::group_type_builder(self.schema.name()).with_fields(only).build()?;
        let mut file = SerializedFileWriter::new(Vec::new(), root.into(), self.properties.clone())?;
        let factory = ArrowRowGroupWriterFactory::new(&file, Schema::new(vec![Field::clone(field)]).into());
        let mut row_group = file.next_row_group()?;
        for (leaf, mut writer) in compute_leaves(field, array)?.iter().zip(factory.create_column_writers(0)?) {
            writer.write(leaf)?;
            writer.close()?.append_to_row_group(&mut row_group)?;
        }
        for chunk in row_group.close()?.columns() {
            group.chunks.push(shifted(chunk.clone(), group.bytes.len() as i64 - MAGIC.len() as i64)?);
        }
        file.flush()?;
        group.bytes.extend_from_slice(&file.inner()[MAGIC.len()..]);
        Ok(())
    }
}

impl RowGroup {
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The most that it adds to a file, footer included.
    pub fn file_bytes(&self) -> usize {
        let described = |chunk: &ColumnChunkMetaData| {
            let bounds = chunk.statistics().into_iter().flat_map(|it| [it.min_bytes_opt(), it.max_bytes_opt()]);
            let names = chunk.column_path().parts().iter().map(|name| name.len() + 5);
            DESCRIPTION_BYTES + names.sum::<usize>() + bounds.flatten().map(|bound| 2 * bound.len()).sum::<usize>()
        };
        self.bytes.len() + DESCRIPTION_BYTES + self.chunks.iter().map(described).sum::<usize>()
    }
}

impl ParquetFile {
    pub fn write(&mut self, group: RowGroup, out: &mut (impl Write + ?Sized)) -> Result<()> {
        if self.written_bytes == 0 {
            out.write_all(MAGIC)?;
            self.written_bytes = MAGIC.len();
        }
        if group.chunks.is_empty() {
            return Ok(());
        }
        let chunks = group.chunks.into_iter().map(|chunk| shifted(chunk, self.written_bytes as i64));
        let chunks = chunks.collect::<Result<Vec<_>, _>>().map_err(failed)?;
        let described = RowGroupMetaData::builder(self.schema.clone())
            .set_num_rows(group.rows as i64)
            .set_file_offset(self.written_bytes as i64)
            .set_total_byte_size(chunks.iter().map(ColumnChunkMetaData::uncompressed_size).sum())
            .set_column_metadata(chunks);
        self.groups.push(described.build().map_err(failed)?);
        self.written_bytes += group.bytes.len();
        Ok(out.write_all(&group.bytes)?)
    }

    /// Adds to the footer's keys and values.
    pub fn note(&mut self, key: &str, value: String) {
        self.notes.push(KeyValue::new(key.into(), value));
    }

    /// How many column chunks the footer describes so far. Each takes some hundreds of bytes of memory.
    pub fn chunks(&self) -> usize {
        self.groups.len() * self.schema.num_columns()
    }

    pub fn finish(self, out: &mut (impl Write + ?Sized)) -> Result<()> {
        let rows = self.groups.iter().map(RowGroupMetaData::num_rows).sum();
        let created_by = Some(concat!("weir version ", env!("CARGO_PKG_VERSION")).into());
        let file = FileMetaData::new(2, rows, created_by, Some(self.notes), self.schema, None);
        let mut footer = if self.written_bytes == 0 { MAGIC.to_vec() } else { Vec::new() };
        ParquetMetaDataWriter::new(&mut footer, &ParquetMetaData::new(file, self.groups)).finish().map_err(failed)?;
        Ok(out.write_all(&footer)?)
    }
}

fn failed(error: ParquetError) -> Error {
    error!(Internal, "cannot write Parquet: {error}")
}

fn shifted(chunk: ColumnChunkMetaData, distance: i64) -> Result<ColumnChunkMetaData, ParquetError> {
    let (data, dictionary) = (chunk.data_page_offset(), chunk.dictionary_page_offset());
    let chunk = chunk.into_builder().set_data_page_offset(data + distance);
    chunk.set_dictionary_page_offset(dictionary.map(|offset| offset + distance)).build()
}

/// Decimals as the integers or big-endian bytes that their precision calls for.
fn physical_decimals(array: &ArrayRef, descriptor: &ColumnDescriptor) -> ArrayRef {
    let decimals = array.as_primitive::<Decimal128Type>();
    match descriptor.physical_type() {
        PhysicalType::INT32 => Arc::new(decimals.unary::<_, Int32Type>(|value| value as i32)),
        PhysicalType::INT64 => Arc::new(decimals.unary::<_, Int64Type>(|value| value as i64)),
        _ => {
            let width = descriptor.type_length();
            let mut bytes = Vec::with_capacity(decimals.len() * width as usize);
            for value in decimals.values() {
                bytes.extend_from_slice(&value.to_be_bytes()[16 - width as usize..]);
            }
            Arc::new(FixedSizeBinaryArray::new(width, bytes.into(), decimals.nulls().cloned()))
        }
    }
}
