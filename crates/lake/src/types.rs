//! The types of a file's columns: as they are cached, as several files have them in common, and as queries see them.

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, FieldRef, Fields, TimeUnit};
use itertools::Itertools;
use parquet::basic::LogicalType;
use parquet::schema::types::ColumnDescPtr;
use std::sync::Arc;
use weir_types::{Column, YqlType};

const UTC: &str = "+00:00";
pub(crate) const MAX_YQL_DIGITS: u8 = 35;

/// Which language a table's arrays are for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Layout {
    Sql,
    Yql,
}

impl Layout {
    /// The type in this layout of a column that is cached as `cached`.
    pub fn of(self, cached: &DataType) -> DataType {
        match self {
            Self::Sql => sql_type(cached),
            Self::Yql => yql_type(cached).arrow_type(),
        }
    }
}

/// Names match in any case.
pub(crate) fn folded(name: &str) -> String {
    name.to_lowercase()
}

pub(crate) fn map_of(key: DataType, value: DataType) -> DataType {
    let entry = Fields::from(vec![Field::new("key", key, false), Field::new("value", value, true)]);
    DataType::Map(Field::new("entries", DataType::Struct(entry), false).into(), false)
}

/// The type with each of its direct parts replaced, and with the names and flags that all types here have.
fn with_parts(ty: &DataType, mut replace: impl FnMut(&DataType) -> DataType) -> DataType {
    match ty {
        DataType::List(item) => DataType::new_list(replace(item.data_type()), true),
        DataType::Struct(members) => {
            DataType::Struct(members.iter().map(|own| Field::new(own.name(), replace(own.data_type()), true)).collect())
        }
        DataType::Map(entries, _) => match entries.data_type() {
            DataType::Struct(pair) if pair.len() == 2 => {
                map_of(replace(pair[0].data_type()), replace(pair[1].data_type()))
            }
            _ => ty.clone(),
        },
        _ => ty.clone(),
    }
}

/// What a decoded column is cached as. Only a UUID keeps a fixed size.
pub(crate) fn cached_type(decoded: &DataType, leaves: &mut std::slice::Iter<ColumnDescPtr>) -> DataType {
    use DataType::*;
    if decoded.is_nested() {
        return with_parts(decoded, |part| cached_type(part, leaves));
    }
    let is_uuid = leaves.next().is_some_and(|leaf| leaf.logical_type_ref() == Some(&LogicalType::Uuid));
    match decoded {
        Float16 => Float32,
        Date64 => Date32,
        &Decimal256(digits, scale) if digits <= DECIMAL128_MAX_PRECISION => Decimal128(digits, scale),
        FixedSizeBinary(16) if is_uuid => FixedSizeBinary(16),
        FixedSizeBinary(_) => BinaryView,
        Time32(_) | Time64(_) => Time64(TimeUnit::Nanosecond),
        Duration(_) => Duration(TimeUnit::Microsecond),
        Timestamp(unit, zone) => Timestamp(TimeUnit::Microsecond.max(*unit), zone.as_ref().map(|_| UTC.into())),
        other => other.clone(),
    }
}

/// SQL has no type for a UUID, and takes it as text.
pub fn sql_type(ty: &DataType) -> DataType {
    if *ty == DataType::FixedSizeBinary(16) { DataType::Utf8View } else { with_parts(ty, sql_type) }
}

/// The YQL type that holds every value of any Arrow type, if need be as text.
pub fn yql_type(ty: &DataType) -> YqlType {
    use DataType::*;
    let required = match ty {
        Null => YqlType::Null,
        Boolean => YqlType::Bool,
        Float16 => YqlType::Float,
        FixedSizeBinary(16) => YqlType::Uuid,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => YqlType::String,
        Date32 | Date64 => YqlType::Date32,
        Timestamp(..) => YqlType::Timestamp64,
        Duration(_) => YqlType::Interval64,
        &(Decimal32(digits, scale) | Decimal64(digits, scale) | Decimal128(digits, scale))
            if (0..=35).contains(&scale) =>
        {
            YqlType::Decimal { precision: digits.min(MAX_YQL_DIGITS), scale: scale as u8 }
        }
        List(item) | LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item) => {
            YqlType::List(yql_type(item.data_type()).into())
        }
        Struct(members) => {
            YqlType::Struct(members.iter().map(|own| Column::new(own.name(), yql_type(own.data_type()))).collect())
        }
        Map(entries, _) => match entries.data_type() {
            Struct(pair) if pair.len() == 2 => YqlType::Dict(
                yql_type(pair[0].data_type()).required().clone().into(),
                yql_type(pair[1].data_type()).into(),
            ),
            other => YqlType::List(yql_type(other).into()),
        },
        Dictionary(_, values) => yql_type(values),
        _ if ty.is_integer() || ty.is_floating() => {
            YqlType::PRIMITIVES.into_iter().find(|own| own.arrow_type() == *ty).unwrap_or(YqlType::Utf8)
        }
        _ => YqlType::Utf8,
    };
    required.nullable()
}

/// The type that holds the values of both, in the same order.
pub(crate) fn common_type(left: &DataType, right: &DataType) -> Option<DataType> {
    use DataType::*;
    let bytes = |ty: &DataType| ty.primitive_width().unwrap_or(0);
    let digits = |ty: &DataType| match *ty {
        Decimal128(digits, scale) => Some((digits as i8 - scale, scale)),
        _ => ty.is_integer().then(|| ([3, 5, 10, 20][bytes(ty).ilog2() as usize], 0)),
    };
    Some(match (left, right) {
        _ if left == right => left.clone(),
        (Null, other) | (other, Null) => other.clone(),
        (Utf8View, BinaryView) | (BinaryView, Utf8View) => BinaryView,
        (Date32, moment @ Timestamp(..)) | (moment @ Timestamp(..), Date32) => moment.clone(),
        (Timestamp(_, one), Timestamp(_, other)) => Timestamp(TimeUnit::Microsecond, one.clone().or(other.clone())),
        (List(one), List(other)) => DataType::new_list(common_type(one.data_type(), other.data_type())?, true),
        // Members whose names differ only in case would become one.
        (Struct(members), _) | (_, Struct(members)) if !members.iter().map(|own| folded(own.name())).all_unique() => {
            return None;
        }
        (Struct(one), Struct(other)) => {
            let mut members = one.to_vec();
            add_fields(&mut members, other).ok()?;
            Struct(members.into())
        }
        (Map(one, _), Map(other, _)) => match common_type(one.data_type(), other.data_type())? {
            Struct(pair) => map_of(pair[0].data_type().clone(), pair[1].data_type().clone()),
            _ => return None,
        },
        _ if !left.is_numeric() || !right.is_numeric() => return None,
        _ if left.is_floating() || right.is_floating() => Float64,
        _ if left.is_integer() && right.is_integer() && left.is_signed_integer() == right.is_signed_integer() => {
            if bytes(left) > bytes(right) {
                left.clone()
            } else {
                right.clone()
            }
        }
        _ if left.is_integer() && right.is_integer() && *left != UInt64 && *right != UInt64 => Int64,
        _ => {
            let (one, other) = (digits(left)?, digits(right)?);
            let (whole, scale) = (one.0.max(other.0), one.1.max(other.1));
            Decimal128((whole + scale).min(38) as u8, scale)
        }
    })
}

/// Widens the fields that `more` has too, and adds its others. It fails with the position in `more` of one that clashes.
pub(crate) fn add_fields(fields: &mut Vec<FieldRef>, more: &[FieldRef]) -> Result<(), usize> {
    let mut positions: foldhash::HashMap<_, _> = fields.iter().map(|own| folded(own.name())).zip(0..).collect();
    for (index, field) in more.iter().enumerate() {
        let at = *positions.entry(folded(field.name())).or_insert(fields.len());
        match fields.get_mut(at) {
            None => fields.push(field.clone()),
            Some(own) => {
                let common = common_type(own.data_type(), field.data_type()).ok_or(index)?;
                *own = Arc::new(Field::new(own.name(), common, true));
            }
        }
    }
    Ok(())
}
