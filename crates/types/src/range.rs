//! The values that integer and time types admit.

use crate::YqlType;
use crate::text::{MICROS_PER_DAY, MICROS_PER_SECOND};
use std::ops::RangeInclusive;

/// 1970-01-01 up to 2106-01-01.
const NARROW_DAYS: (i128, i128) = (0, 49_673);
/// 144169 BC up to 148108 AD.
const WIDE_DAYS: (i128, i128) = (-53_375_809, 53_375_808);

impl YqlType {
    /// The values of an integer or time type, or the finite ones of a Decimal, as its Arrow array counts them.
    /// For a Tz type, those of its instant.
    pub fn range(&self) -> Option<RangeInclusive<i128>> {
        let per_day = self.unit_micros().map_or(1, |unit| i128::from(MICROS_PER_DAY / unit));
        let span = |(first, end): (i128, i128)| first * per_day..=end * per_day - 1;
        let around_zero = |limit: i128| 1 - limit..=limit - 1;
        Some(match self {
            Self::Int8 => i8::MIN.into()..=i8::MAX.into(),
            Self::Int16 => i16::MIN.into()..=i16::MAX.into(),
            Self::Int32 => i32::MIN.into()..=i32::MAX.into(),
            Self::Int64 => i64::MIN.into()..=i64::MAX.into(),
            Self::Uint8 => 0..=u8::MAX.into(),
            Self::Uint16 => 0..=u16::MAX.into(),
            Self::Uint32 => 0..=u32::MAX.into(),
            Self::Uint64 => 0..=u64::MAX.into(),
            Self::Decimal { precision, .. } => around_zero(10i128.pow((*precision).into())),
            Self::Date | Self::Datetime | Self::Timestamp => span(NARROW_DAYS),
            Self::TzDate | Self::TzDatetime | Self::TzTimestamp => span(NARROW_DAYS),
            Self::Date32 | Self::Datetime64 | Self::Timestamp64 => span(WIDE_DAYS),
            Self::Interval => around_zero(NARROW_DAYS.1 * per_day),
            Self::Interval64 => around_zero((WIDE_DAYS.1 - WIDE_DAYS.0) * per_day),
            _ => return None,
        })
    }

    /// The microseconds in one step of a time or interval type.
    pub fn unit_micros(&self) -> Option<i64> {
        match self {
            Self::Date | Self::Date32 | Self::TzDate => Some(MICROS_PER_DAY),
            Self::Datetime | Self::Datetime64 | Self::TzDatetime => Some(MICROS_PER_SECOND),
            Self::Timestamp | Self::Timestamp64 | Self::TzTimestamp | Self::Interval | Self::Interval64 => Some(1),
            _ => None,
        }
    }
}
