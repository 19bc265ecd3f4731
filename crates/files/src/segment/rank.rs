//! One 64-bit summary of a value of any type, for statistics.

use super::fixed_bytes;
use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type};
use serde::{Deserialize, Serialize};

/// Never decreases as the values of one type increase. Different values may have the same rank.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rank(pub(super) i64);

pub(super) type Bounds = (Rank, Rank);

impl Rank {
    /// The bounds of a block that holds a value without a rank.
    pub(super) const UNBOUNDED: Bounds = (Self(i64::MIN), Self(i64::MAX));

    /// Whether only equal values of the type have equal ranks.
    pub fn is_exact(data_type: &DataType) -> bool {
        data_type.is_integer() || data_type.is_temporal() || *data_type == DataType::Boolean
    }

    /// The rank of a value that is not NULL. NaN has none.
    pub fn of(array: &ArrayRef, row: usize) -> Option<Self> {
        Some(match array.data_type() {
            DataType::Boolean => Self(array.as_boolean().value(row).into()),
            DataType::Float32 => Self::of_float(array.as_primitive::<Float32Type>().value(row).into())?,
            DataType::Float64 => Self::of_float(array.as_primitive::<Float64Type>().value(row))?,
            DataType::Decimal128(..) => Self::of_wide(array.as_primitive::<Decimal128Type>().value(row)),
            DataType::Utf8View => Self::of_bytes(array.as_string_view().value(row).as_bytes()),
            DataType::BinaryView => Self::of_bytes(array.as_binary_view().value(row)),
            DataType::FixedSizeBinary(_) => Self::of_bytes(array.as_fixed_size_binary().value(row)),
            DataType::UInt64 => Self::of_unsigned(fixed_bytes(array, 8).typed_data()[row]),
            _ => Self(super::numbers::widen(&array.slice(row, 1))?[0]),
        })
    }

    pub(super) fn of_unsigned(value: u64) -> Self {
        Self(value as i64 ^ i64::MIN)
    }

    /// Both zeros rank alike.
    pub(super) fn of_float(value: f64) -> Option<Self> {
        let bits = (value + 0.0).to_bits() as i64;
        (!value.is_nan()).then_some(Self(if bits < 0 { bits ^ i64::MAX } else { bits }))
    }

    pub(super) fn to_float(self) -> f64 {
        f64::from_bits(if self.0 < 0 { self.0 ^ i64::MAX } else { self.0 } as u64)
    }

    pub(super) fn of_wide(value: i128) -> Self {
        Self(value.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
    }

    #[inline]
    pub(super) fn of_bytes(bytes: &[u8]) -> Self {
        let padded = || std::array::from_fn(|at| *bytes.get(at).unwrap_or(&0));
        Self::of_unsigned(u64::from_be_bytes(bytes.first_chunk().copied().unwrap_or_else(padded)))
    }

    /// With no ranks, the bounds are the wrong way round.
    #[inline]
    pub(super) fn bounds(ranks: impl Iterator<Item = Self>) -> Bounds {
        let (low, high) = ranks.fold((i64::MAX, i64::MIN), |(low, high), rank| (low.min(rank.0), high.max(rank.0)));
        (Self(low), Self(high))
    }
}
