//! The segment encoder's pages as a column chunk of a Parquet file that is meant for other programs.
//!
//! Unlike a segment's, the column keeps the physical type that its schema declares, and has Parquet's own statistics.

use super::encoded::ColumnData;
use super::pages::{Chunk, Pages, Purpose};
use super::rank::{Bounds, Rank};
use super::writer::{column_metadata, with_scratch, write_column};
use arrow::array::{Array, ArrayRef, AsArray, new_empty_array};
use arrow::compute::{max_binary_view, min_binary_view};
use arrow::datatypes::DataType;
use parquet::data_type::ByteArray;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;
use parquet::schema::types::ColumnDescPtr;
use weir_types::{Error, Result, error};

/// Longer bounds would swell the footer, and are left out.
const MAX_BOUND_BYTES: usize = 128;

/// Appends a column that is not nested, and gives its description, with offsets into `out`.
///
/// It has at least one row, of Booleans, integers, times, floats, views or bytes of a fixed size.
pub fn encode_column(
    out: &mut Vec<u8>,
    column: &ColumnData,
    rows: usize,
    descriptor: &ColumnDescPtr,
    purpose: Purpose,
) -> Result<ColumnChunkMetaData> {
    let (start, is_optional) = (out.len(), descriptor.max_def_level() > 0);
    let (statistics, chunk) = with_scratch(|scratch| {
        let mut pages = Pages { output: out, scratch, offset: start as u64, checks: Vec::new(), purpose };
        let written = match column {
            ColumnData::Values(array) if !is_optional && array.null_count() > 0 => {
                return Err(error!(Internal, "a column that is not optional holds NULL"));
            }
            ColumnData::Values(array) => {
                let (_, chunk) = write_column(&mut pages, array, is_optional)?;
                (statistics(array, array.null_count(), &chunk), chunk)
            }
            ColumnData::Encoded(column) => {
                let (chunk, nulls) = column.write(&mut pages, rows, is_optional)?;
                (statistics(&new_empty_array(&column.layout), nulls, &chunk), chunk)
            }
        };
        out.extend_from_slice(&scratch.unwritten);
        Ok(written)
    })?;
    let column = column_metadata(descriptor, &chunk, rows, (out.len() - start) as u64);
    column.set_statistics(statistics).build().map_err(Error::internal)
}

/// Strings get bounds only from the values in `array`. Other types take theirs from the chunk.
fn statistics(array: &ArrayRef, nulls: usize, chunk: &Chunk) -> Statistics {
    let widen = |all: Bounds, block: Bounds| (all.0.min(block.0), all.1.max(block.1));
    let bounds = chunk.blocks.iter().filter_map(|block| block.bounds).reduce(widen);
    let nulls = Some(nulls as u64);
    macro_rules! between {
        ($kind:ident, $bounds:expr) => {{
            let (low, high) = $bounds.unzip();
            Statistics::$kind(low, high, None, nulls, false)
        }};
    }
    // A column with a NaN has no bounds, so that no reader prunes it away. Either zero may lie at a bound.
    let floats = bounds.filter(|&bounds| bounds != Rank::UNBOUNDED).map(|(low, high)| {
        let low = low.to_float();
        (if low == 0.0 { -0.0 } else { low }, high.to_float())
    });
    match array.data_type() {
        DataType::Boolean => between!(boolean, bounds.map(|(low, high)| (low.0 > 0, high.0 > 0))),
        DataType::Float32 => between!(float, floats.map(|(low, high)| (low as f32, high as f32))),
        DataType::Float64 => between!(double, floats),
        DataType::UInt64 => between!(int64, bounds.map(|(low, high)| (low.0 ^ i64::MIN, high.0 ^ i64::MIN))),
        DataType::FixedSizeBinary(_) => Statistics::fixed_len_byte_array(None, None, None, nulls, false),
        DataType::Utf8View | DataType::BinaryView => {
            let text = array.as_string_view_opt().map(|text| text.clone().to_binary_view());
            let bytes = text.as_ref().unwrap_or_else(|| array.as_binary_view());
            let short = |bound: Option<&[u8]>| bound.filter(|it| it.len() <= MAX_BOUND_BYTES).map(<[u8]>::to_vec);
            let bounds = short(min_binary_view(bytes)).zip(short(max_binary_view(bytes)));
            between!(byte_array, bounds.map(|(low, high)| (ByteArray::from(low), ByteArray::from(high))))
        }
        other if other.primitive_width() == Some(8) => between!(int64, bounds.map(|(low, high)| (low.0, high.0))),
        _ => between!(int32, bounds.map(|(low, high)| (low.0 as i32, high.0 as i32))),
    }
}
