//! A Parquet file's footer: the Arrow types to decode into, the YQL types they suggest, and the division of work.

use super::Slice;
use crate::input::Task;
use crate::input::convert::value_bytes;
use crate::input::decode::Opened;
use crate::input::spool::FileRange;
use arrow::datatypes::{DataType, FieldRef};
use bytes::Bytes;
use parquet::basic::{ConvertedType, LogicalType};
use parquet::errors::ParquetError;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::reader::{ChunkReader, Length};
use parquet::schema::types::Type;
use std::io::{BufReader, ErrorKind, Read};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use weir_files::{ParquetDecoder, guarded};
use weir_types::{Result, YqlType};

/// Reaching a slice means skipping the pages before it, so a row group is cut into few.
const SLICES_PER_THREAD: usize = 4;
/// A thread takes many small files at once. They are read whole and closed, so that it keeps few open.
const SMALL_FILES_PER_CHUNK: usize = 8;
const MAX_BATCH_ROWS: usize = 1 << 22;

pub(super) struct ParquetFile {
    pub bytes: Content,
    pub decoder: ParquetDecoder,
    pub names: Vec<String>,
    /// For each field, the types that may hold it, narrowest first. The last always does.
    pub types: Vec<Vec<YqlType>>,
}

#[derive(Clone)]
pub(super) enum Content {
    File(FileRange),
    Memory(Bytes),
}

/// A file with no rows still has one slice, so that its columns are checked.
pub(crate) fn slices(opened: Opened, task: &Task) -> Result<Vec<Slice>> {
    let (bytes, mut uncounted) = match opened.plain_file() {
        Some(file) => (file.clone(), file.size()),
        None => (spool(opened, task)?, 0),
    };
    let is_small = bytes.size() <= (task.context.chunk_bytes / SMALL_FILES_PER_CHUNK) as u64;
    let bytes =
        if is_small { Content::Memory(bytes.read_bytes(0, bytes.size() as usize)?) } else { Content::File(bytes) };
    let mut unweighed = bytes.len() as usize;
    let file = Arc::new(ParquetFile::open(bytes)?);
    let groups = file.decoder.metadata().row_groups();
    let sizes: Vec<_> = groups.iter().map(|group| decoded_bytes(group, &file)).collect();
    let total_bytes = sizes.iter().fold(0usize, |total, size| total.saturating_add(*size));
    let chunk_bytes = task.context.chunk_bytes;
    let slice_bytes = chunk_bytes.max(total_bytes / (task.context.threads * SLICES_PER_THREAD));
    let mut rows_left = file.decoder.metadata().file_metadata().num_rows() as usize;
    let mut slices = Vec::new();
    for (group, size) in sizes.into_iter().enumerate() {
        let rows = groups[group].num_rows() as usize;
        let count = (size / slice_bytes).max(1).min(rows);
        for start in (0..rows).step_by(rows.div_ceil(count.max(1)).max(1)) {
            let rows = start..rows.min(start + rows.div_ceil(count));
            let decoded_bytes = size / count;
            let batch_rows = rows.len().div_ceil(decoded_bytes.div_ceil(2 * chunk_bytes).max(1)).min(MAX_BATCH_ROWS);
            let file_bytes = (u128::from(uncounted) * rows.len() as u128 / rows_left as u128) as u64;
            (uncounted, rows_left) = (uncounted - file_bytes, rows_left - rows.len());
            let weight_bytes = decoded_bytes.max(std::mem::take(&mut unweighed));
            slices.push(Slice { file: file.clone(), group, rows, batch_rows, weight_bytes, file_bytes });
        }
    }
    if slices.is_empty() {
        task.context.progress.bytes.fetch_add(uncounted, Relaxed);
        slices.push(Slice { file, group: 0, rows: 0..0, batch_rows: 1, weight_bytes: unweighed, file_bytes: 0 });
    }
    Ok(slices)
}

/// The footer comes last, so a stream must be stored before any of it can be decoded.
fn spool(opened: Opened, task: &Task) -> Result<FileRange> {
    let (mut reader, mut copy) =
        (opened.decompressed(task.context.progress), FileRange::spool(task.context.spool_dir)?);
    let mut buffer = vec![0; 256 << 10];
    loop {
        task.check_cancelled()?;
        match reader.read(&mut buffer) {
            Ok(0) => return Ok(copy),
            Ok(count) => copy.append(&buffer[..count])?,
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

/// An estimate of a row group's size as arrays.
fn decoded_bytes(group: &RowGroupMetaData, file: &ParquetFile) -> usize {
    let (schema, fields) = (file.decoder.metadata().file_metadata().schema_descr(), file.decoder.schema().fields());
    let leaves = group.columns().iter().enumerate().map(|(leaf, chunk)| {
        let layout = fields.get(schema.get_column_root_idx(leaf)).map_or(&DataType::Null, |field| field.data_type());
        let slots = chunk.num_values().max(group.num_rows()) as f64 * value_bytes(layout) as f64;
        let text = chunk.unencoded_byte_array_data_bytes().unwrap_or(chunk.uncompressed_size()).max(0) as f64;
        slots + if layout.is_primitive() { 0.0 } else { text }
    });
    leaves.sum::<f64>() as usize
}

impl ParquetFile {
    pub fn has_uuids(&self, field: usize) -> bool {
        fn has_uuids(node: &Type) -> bool {
            node.get_basic_info().logical_type_ref() == Some(&LogicalType::Uuid)
                || node.is_group() && node.get_fields().iter().any(|part| has_uuids(part))
        }
        has_uuids(&self.decoder.metadata().file_metadata().schema_descr().root_schema().get_fields()[field])
    }

    fn open(bytes: Content) -> Result<Self> {
        let read = |range: Range<u64>| guarded(|| bytes.get_bytes(range.start, (range.end - range.start) as usize));
        let footer = ParquetDecoder::footer_range(bytes.len(), &read(bytes.len().saturating_sub(8)..bytes.len())?)?;
        let decoder = ParquetDecoder::of_any_writer(&read(footer)?, false)?;
        let fields = decoder.schema().fields();
        let nodes = decoder.metadata().file_metadata().schema_descr().root_schema().get_fields();
        let types = fields.iter().zip(nodes).map(|(field, node)| types_for(field.data_type(), node)).collect();
        let name = |(index, field): (usize, &FieldRef)| match field.name().trim() {
            "" => format!("column{index}"),
            _ => field.name().clone(),
        };
        let names = fields.iter().enumerate().map(name).collect();
        Ok(Self { bytes, decoder, names, types })
    }
}

fn types_for(layout: &DataType, node: &Type) -> Vec<YqlType> {
    use YqlType::*;
    let info = node.get_basic_info();
    let only = match *layout {
        DataType::Boolean => Bool,
        DataType::Float16 => Float,
        DataType::Utf8View if info.converted_type() == ConvertedType::JSON => Json,
        DataType::FixedSizeBinary(16) if info.logical_type_ref() == Some(&LogicalType::Uuid) => Uuid,
        DataType::BinaryView | DataType::FixedSizeBinary(_) => String,
        DataType::Decimal128(precision @ ..=35, scale @ 0..) => Decimal { precision, scale: scale as u8 },
        DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale) => {
            return vec![Decimal { precision: 35, scale: scale.clamp(0, 35) as u8 }, Utf8];
        }
        DataType::Date32 | DataType::Date64 => return vec![Date, Date32, Utf8],
        DataType::Timestamp(..) => return vec![Timestamp, Timestamp64, Int64],
        DataType::Duration(_) | DataType::Time32(_) | DataType::Time64(_) => return vec![Interval, Interval64, Int64],
        DataType::Null => Null,
        _ if layout.is_nested() => Json,
        _ => [Utf8].iter().chain(&YqlType::PRIMITIVES).find(|ty| ty.arrow_type() == *layout).cloned().unwrap_or(Utf8),
    };
    vec![only]
}

impl Length for Content {
    fn len(&self) -> u64 {
        match self {
            Self::File(file) => file.size(),
            Self::Memory(bytes) => bytes.len() as u64,
        }
    }
}

impl ChunkReader for Content {
    type T = Box<dyn Read>;

    /// This reads page headers, which are short.
    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(match self {
            Self::File(file) => Box::new(BufReader::with_capacity(512, file.skip_bytes(start))),
            Self::Memory(bytes) => Box::new(bytes.get_read(start.min(self.len()))?),
        })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        if start.saturating_add(length as u64) > self.len() {
            return Err(ParquetError::EOF("it is cut off".into()));
        }
        match self {
            Self::File(file) => Ok(file.read_bytes(start, length)?),
            Self::Memory(bytes) => bytes.get_bytes(start, length),
        }
    }
}
