//! The value of an expression for a batch, and typed views of it for kernels that go row by row.

use arrow::array::{
    Array, ArrayAccessor, ArrayRef, AsArray, BinaryViewArray, BooleanArray, Float64Array, Int64Array,
    NullBufferBuilder, UInt32Array,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Date32Type, Int64Type, UInt64Type};
use weir_types::Result;

#[derive(Clone)]
pub struct Datum {
    pub array: ArrayRef,
    /// Whether the array's one value stands for every row.
    pub is_scalar: bool,
}

/// Reads a row of a [`Datum`], scalar or not.
pub struct Cells<A> {
    pub array: A,
    mask: usize,
}

impl<A: Array> Cells<A> {
    #[inline]
    pub fn get<'a>(&'a self, row: usize) -> Option<<&'a A as ArrayAccessor>::Item>
    where
        &'a A: ArrayAccessor,
    {
        let row = row & self.mask;
        self.array.is_valid(row).then(|| (&self.array).value(row))
    }
}

impl Datum {
    pub fn rows(array: ArrayRef) -> Self {
        Self { array, is_scalar: false }
    }

    pub fn scalar(array: ArrayRef) -> Self {
        Self { array, is_scalar: true }
    }

    /// `row & mask` is the position of a row's value.
    pub fn mask(&self) -> usize {
        if self.is_scalar { 0 } else { usize::MAX }
    }

    /// An array with a value for each of `rows` rows.
    pub fn expand(&self, rows: usize) -> Result<ArrayRef> {
        if self.is_scalar && rows != 1 {
            super::take(&self.array, &UInt32Array::from_value(0, rows))
        } else {
            Ok(self.array.clone())
        }
    }

    /// The rows where a Bool is true.
    pub fn truth(&self, rows: usize) -> Result<BooleanBuffer> {
        let array = self.expand(rows)?;
        let values = array.as_boolean().values();
        Ok(array.nulls().map_or_else(|| values.clone(), |nulls| values & nulls.inner()))
    }

    pub fn cells<A>(&self, array: A) -> Cells<A> {
        Cells { array, mask: self.mask() }
    }

    /// Text of any kind.
    pub fn bytes(&self) -> Cells<BinaryViewArray> {
        self.cells(as_bytes(&self.array))
    }

    pub fn bools(&self) -> Cells<BooleanArray> {
        self.cells(self.array.as_boolean().clone())
    }

    pub fn reals(&self) -> Result<Cells<Float64Array>> {
        Ok(self.cells(cast(&self.array, &DataType::Float64)?.as_primitive().clone()))
    }

    pub fn integers(&self) -> Result<Cells<Int64Array>> {
        Ok(self.cells(counts(&self.array)?))
    }
}

impl arrow::array::Datum for Datum {
    fn get(&self) -> (&dyn Array, bool) {
        (&*self.array, self.is_scalar)
    }
}

pub fn as_bytes(array: &ArrayRef) -> BinaryViewArray {
    match array.data_type() {
        DataType::Utf8View => array.as_string_view().clone().to_binary_view(),
        DataType::BinaryView => array.as_binary_view().clone(),
        _ => BinaryViewArray::new_null(array.len()),
    }
}

/// Integers, or the days, seconds or microseconds of a time. A Uint64 stops at the greatest Int64.
pub fn counts(array: &ArrayRef) -> Result<Int64Array> {
    Ok(match array.data_type() {
        DataType::UInt64 => array.as_primitive::<UInt64Type>().unary(|value| value.min(i64::MAX as u64) as i64),
        DataType::Int64 => array.as_primitive().clone(),
        layout if layout.is_integer() => super::arithmetic::low_bits(array)?,
        DataType::Date32 => array.as_primitive::<Date32Type>().unary(i64::from),
        DataType::Struct(_) => counts(&super::nested::member(array, 0)?)?,
        _ => cast(array, &DataType::Int64)?.as_primitive::<Int64Type>().clone(),
    })
}

#[inline(always)]
pub fn collect_counts(rows: usize, mut row: impl FnMut(usize) -> Option<i64>) -> Int64Array {
    let mut nulls = NullBufferBuilder::new(rows);
    let values: Vec<_> = (0..rows)
        .map(|index| {
            let count = row(index);
            nulls.append(count.is_some());
            count.unwrap_or(0)
        })
        .collect();
    Int64Array::new(values.into(), nulls.finish())
}
