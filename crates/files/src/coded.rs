//! Strings as codes into a dictionary, so that work on a value is done once however many rows have it.
//!
//! NULL is an entry of the dictionary, so a code is never NULL. Blocks that were decoded together share one dictionary,
//! which its address tells.

use arrow::array::{Array, ArrayRef, AsArray, DictionaryArray, RecordBatch, RecordBatchOptions, UInt16Array};
use arrow::array::{new_empty_array, new_null_array};
use arrow::compute::{cast, concat, take};
use arrow::datatypes::{DataType, SchemaRef, UInt16Type};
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

/// From Parquet's dictionary arrays of one column. `restore` is given each dictionary, as views.
pub(crate) fn from_decoded(
    decoded: &[&Coded],
    restore: impl Fn(ArrayRef) -> Result<ArrayRef>,
) -> Result<Vec<ArrayRef>> {
    let mut arrays = Vec::new();
    for sharing in decoded.chunk_by(|left, right| left.values().to_data().ptr_eq(&right.values().to_data())) {
        let stored = sharing[0].values();
        let views = if stored.data_type().is_string() { DataType::Utf8View } else { DataType::BinaryView };
        let has_nulls = sharing.iter().any(|array| array.keys().null_count() > 0);
        let last = if has_nulls { new_null_array(&views, 1) } else { new_empty_array(&views) };
        let entries = restore(concat(&[&cast(stored, &views)?, &last])?)?;
        for array in sharing {
            let codes = match array.keys() {
                codes if codes.null_count() == 0 => codes.clone(),
                codes => UInt16Array::from_iter_values(codes.iter().map(|code| code.unwrap_or(stored.len() as u16))),
            };
            arrays.push(Arc::new(Coded::try_new(codes, entries.clone())?) as _);
        }
    }
    Ok(arrays)
}
