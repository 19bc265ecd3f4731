//! Strings as codes into a dictionary, so that work on a value is done once however many rows have it.
//!
//! NULL is an entry of the dictionary, so a code is never NULL. Blocks that were decoded together share one dictionary,
//! which its address tells.

use crate::segment::without_unused_buffers;
use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, DictionaryArray, RecordBatch, RecordBatchOptions, new_null_array,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{cast, concat, take};
use arrow::datatypes::{ArrowDictionaryKeyType, ArrowNativeType, DataType, SchemaRef, UInt16Type};
use itertools::Itertools;
use std::sync::Arc;
use weir_types::Result;

pub type Coded = DictionaryArray<UInt16Type>;

/// Rows of which any column may be [`Coded`]. That can differ from batch to batch, so there is no schema.
pub struct CodedBatch {
    pub columns: Vec<ArrayRef>,
    pub rows: usize,
}

impl CodedBatch {
    pub fn plain(&self, schema: SchemaRef) -> Result<RecordBatch> {
        let (columns, options) = (self.columns.iter().map(plain).try_collect()?, RecordBatchOptions::new());
        Ok(RecordBatch::try_new_with_options(schema, columns, &options.with_row_count(Some(self.rows)))?)
    }
}

impl From<RecordBatch> for CodedBatch {
    fn from(batch: RecordBatch) -> Self {
        let (_, columns, rows) = batch.into_parts();
        Self { columns, rows }
    }
}

pub fn as_coded(array: &ArrayRef) -> Option<&Coded> {
    array.as_dictionary_opt()
}

pub fn plain(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(as_coded(array).map_or(Ok(array.clone()), |coded| take(coded.values(), coded.keys(), None))?)
}

/// For each row, the truth of its entry.
pub fn look_up(truths: &[bool], coded: &Coded) -> BooleanBuffer {
    let byte = |codes: &[u16]| codes.iter().rfold(0, |bits, &code| bits * 2 + u8::from(truths[usize::from(code)]));
    let (whole, rest) = coded.keys().values().as_chunks::<8>();
    let bytes = whole.iter().map(|codes| byte(codes)).chain([byte(rest)]).collect_vec();
    BooleanBuffer::new(bytes.into(), 0, coded.len())
}

/// Codes the dictionary arrays that Parquet's decoder gives for the blocks of one column.
#[derive(Default)]
pub struct Coder {
    /// The last dictionary as it was decoded, and its entries.
    last: Option<(ArrayData, ArrayRef)>,
}

impl Coder {
    /// The array is plain if its dictionary is too large for codes.
    pub fn code<Key: ArrowDictionaryKeyType>(&mut self, decoded: &DictionaryArray<Key>) -> Result<ArrayRef> {
        let (stored, keys) = (decoded.values(), decoded.keys());
        let known = self.last.take().filter(|(own, entries)| {
            own.ptr_eq(&stored.to_data()) && (keys.null_count() == 0 || entries.null_count() > 0)
        });
        let (_, entries) = self.last.insert(match known {
            Some(known) => known,
            None => {
                let views = if stored.data_type().is_string() { DataType::Utf8View } else { DataType::BinaryView };
                let null = new_null_array(&views, keys.null_count().min(1));
                (stored.to_data(), without_unused_buffers(concat(&[&cast(stored, &views)?, &null])?))
            }
        });
        let Ok(null) = u16::try_from(stored.len()) else { return Ok(take(entries, keys, None)?) };
        let mut codes = keys.values().iter().map(|key| key.as_usize() as u16).collect_vec();
        if let Some(nulls) = keys.nulls() {
            (!nulls.inner()).set_indices().for_each(|row| codes[row] = null);
        }
        Ok(Arc::new(Coded::try_new(codes.into(), entries.clone())?))
    }
}
