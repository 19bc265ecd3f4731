//! The one Arrow layout of each type.
//!
//! Every field is nullable: the YQL type, not the Arrow schema, says whether NULL can occur.
//! `T?` is validity, and each further `?` is a struct with the one field `item`.

use crate::{Column, YqlType};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef, TimeUnit};
use std::sync::Arc;

const UTC: &str = "+00:00";

impl YqlType {
    pub fn arrow_type(&self) -> DataType {
        match self {
            Self::Bool => DataType::Boolean,
            Self::Int8 => DataType::Int8,
            Self::Int16 => DataType::Int16,
            Self::Int32 => DataType::Int32,
            Self::Int64 => DataType::Int64,
            Self::Uint8 => DataType::UInt8,
            Self::Uint16 => DataType::UInt16,
            Self::Uint32 => DataType::UInt32,
            Self::Uint64 => DataType::UInt64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Decimal { scale, .. } => DataType::Decimal128(38, *scale as i8),
            Self::String | Self::Yson => DataType::BinaryView,
            Self::Utf8 | Self::Json | Self::JsonDocument | Self::DyNumber => DataType::Utf8View,
            Self::Uuid => DataType::FixedSizeBinary(16),
            Self::Date | Self::Date32 => DataType::Date32,
            Self::Datetime | Self::Datetime64 => DataType::Timestamp(TimeUnit::Second, Some(UTC.into())),
            Self::Timestamp | Self::Timestamp64 => DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into())),
            Self::Interval | Self::Interval64 => DataType::Duration(TimeUnit::Microsecond),
            Self::TzDate => zoned(&Self::Date),
            Self::TzDatetime => zoned(&Self::Datetime),
            Self::TzTimestamp => zoned(&Self::Timestamp),
            Self::Optional(item) if item.is_nullable() => struct_of([("item", &**item)]),
            Self::Optional(item) => item.arrow_type(),
            Self::List(item) => DataType::new_list(item.arrow_type(), true),
            Self::Tuple(items) => struct_of(items.iter().enumerate().map(|(index, item)| (index.to_string(), item))),
            Self::Struct(members) => struct_of(members.iter().map(|member| (&member.name, &member.ty))),
            Self::Dict(key, value) => DataType::new_list(struct_of([("0", &**key), ("1", &**value)]), true),
            Self::EmptyList | Self::EmptyDict => DataType::new_list(DataType::Null, true),
            Self::Null | Self::Void => DataType::Null,
        }
    }
}

impl Column {
    pub fn arrow_field(&self) -> Field {
        Field::new(&self.name, self.ty.arrow_type(), true)
    }
}

pub fn arrow_schema<'a>(columns: impl IntoIterator<Item = &'a Column>) -> SchemaRef {
    Arc::new(Schema::new(columns.into_iter().map(Column::arrow_field).collect::<Fields>()))
}

fn zoned(instant: &YqlType) -> DataType {
    struct_of([("instant", instant), ("zone", &YqlType::Utf8)])
}

fn struct_of<'a>(fields: impl IntoIterator<Item = (impl Into<String>, &'a YqlType)>) -> DataType {
    DataType::Struct(fields.into_iter().map(|(name, ty)| Field::new(name, ty.arrow_type(), true)).collect())
}
