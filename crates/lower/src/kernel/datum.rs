//! The value of an expression for a batch, and typed views of it for kernels that go row by row.

use super::views::Text;
use arrow::array::{
    Array, ArrayAccessor, ArrayRef, ArrowPrimitiveType, AsArray, BinaryViewArray, BooleanArray, BooleanBufferBuilder,
    Float64Array, Int64Array, PrimitiveArray, UInt32Array,
};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Date32Type, Int64Type, TimeUnit, TimestampMicrosecondType, TimestampSecondType, UInt64Type,
};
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
    #[inline(always)]
    pub fn is_valid(&self, row: usize) -> bool {
        self.array.is_valid(row & self.mask)
    }

    #[inline(always)]
    pub fn get<'a>(&'a self, row: usize) -> Option<<&'a A as ArrayAccessor>::Item>
    where
        &'a A: ArrayAccessor,
    {
        let row = row & self.mask;
        self.array.is_valid(row).then(|| (&self.array).value(row))
    }
}

impl Cells<BinaryViewArray> {
    #[inline(always)]
    pub fn text(&self, row: usize) -> Option<Text<'_>> {
        let row = row & self.mask;
        self.array.is_valid(row).then(|| Text::of(&self.array, row))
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

    /// The same, with more bytes after a short constant, so that it too is read as a whole block.
    pub fn padded_bytes(&self) -> Result<Cells<BinaryViewArray>> {
        Ok(self.cells(as_bytes(&if self.is_scalar { self.expand(2)? } else { self.array.clone() })))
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
        DataType::Timestamp(TimeUnit::Second, _) => array.as_primitive::<TimestampSecondType>().reinterpret_cast(),
        DataType::Timestamp(..) => array.as_primitive::<TimestampMicrosecondType>().reinterpret_cast(),
        _ => cast(array, &DataType::Int64)?.as_primitive::<Int64Type>().clone(),
    })
}

/// The validity of `rows` rows, of which these are NULL.
pub fn nulls_at(nulls: &[usize], rows: usize) -> Option<NullBuffer> {
    let mut validity = BooleanBufferBuilder::new(if nulls.is_empty() { return None } else { rows });
    validity.append_n(rows, true);
    nulls.iter().for_each(|row| validity.set_bit(*row, false));
    Some(validity.finish().into())
}

#[inline(always)]
pub fn collect<T: ArrowPrimitiveType>(
    rows: usize,
    mut row: impl FnMut(usize) -> Option<T::Native>,
) -> PrimitiveArray<T> {
    let (mut values, mut nulls) = (vec![T::Native::default(); rows], Vec::new());
    for (index, value) in values.iter_mut().enumerate() {
        match row(index) {
            Some(own) => *value = own,
            None => nulls.push(index),
        }
    }
    PrimitiveArray::new(values.into(), nulls_at(&nulls, rows))
}

#[inline(always)]
pub fn collect_bools(rows: usize, mut row: impl FnMut(usize) -> Option<bool>) -> BooleanArray {
    let mut nulls = Vec::new();
    let values = BooleanBuffer::collect_bool(rows, |index| {
        row(index).unwrap_or_else(|| {
            nulls.push(index);
            false
        })
    });
    BooleanArray::new(values, nulls_at(&nulls, rows))
}
