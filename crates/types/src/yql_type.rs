//! The types of YQL values, and their names.

use serde::{Deserialize, Serialize};
use std::fmt;

/// The catalog stores this by variant position, so new variants go last.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum YqlType {
    Bool,
    Int8,
    Int16,
    Int32,
    Int64,
    Uint8,
    Uint16,
    Uint32,
    Uint64,
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    DyNumber,
    /// Any bytes.
    String,
    Utf8,
    Json,
    JsonDocument,
    Yson,
    Uuid,
    Date,
    Datetime,
    Timestamp,
    Interval,
    Date32,
    Datetime64,
    Timestamp64,
    Interval64,
    Optional(Box<YqlType>),
    TzDate,
    TzDatetime,
    TzTimestamp,
    List(Box<YqlType>),
    Tuple(Vec<YqlType>),
    Struct(Vec<Column>),
    /// A `Set<K>` is a dict whose values are `Void`.
    Dict(Box<YqlType>, Box<YqlType>),
    /// The type of the literal `NULL`.
    Null,
    Void,
    EmptyList,
    EmptyDict,
}

/// A named, typed part of a table, a result or a struct. It admits NULL when its type is optional.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub ty: YqlType,
}

impl Column {
    pub fn new(name: impl Into<String>, ty: YqlType) -> Self {
        Self { name: name.into(), ty }
    }
}

impl YqlType {
    /// Every primitive type that takes no parameters.
    #[rustfmt::skip]
    pub const PRIMITIVES: [Self; 29] = [
        Self::Bool, Self::Int8, Self::Int16, Self::Int32, Self::Int64, Self::Uint8, Self::Uint16, Self::Uint32,
        Self::Uint64, Self::Float, Self::Double, Self::DyNumber, Self::String, Self::Utf8, Self::Json,
        Self::JsonDocument, Self::Yson, Self::Uuid, Self::Date, Self::Datetime, Self::Timestamp, Self::Interval,
        Self::Date32, Self::Datetime64, Self::Timestamp64, Self::Interval64, Self::TzDate, Self::TzDatetime,
        Self::TzTimestamp,
    ];

    /// `T?` for `T`; a type that already admits NULL stays as it is.
    pub fn nullable(self) -> Self {
        if self.is_nullable() { self } else { Self::Optional(Box::new(self)) }
    }

    pub fn is_nullable(&self) -> bool {
        matches!(self, Self::Optional(_) | Self::Null)
    }

    /// The type without its outermost `?`.
    pub fn required(&self) -> &Self {
        match self {
            Self::Optional(item) => item,
            other => other,
        }
    }
}

impl fmt::Display for YqlType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal { precision, scale } => write!(f, "Decimal({precision},{scale})"),
            Self::Optional(item) => write!(f, "{item}?"),
            Self::List(item) => write!(f, "List<{item}>"),
            Self::Dict(key, value) if **value == Self::Void => write!(f, "Set<{key}>"),
            Self::Dict(key, value) => write!(f, "Dict<{key},{value}>"),
            Self::Tuple(items) => {
                write!(f, "Tuple<{}>", items.iter().map(Self::to_string).collect::<Vec<_>>().join(","))
            }
            Self::Struct(members) => {
                let members: Vec<_> = members.iter().map(|member| format!("'{}':{}", member.name, member.ty)).collect();
                write!(f, "Struct<{}>", members.join(","))
            }
            named_by_variant => fmt::Debug::fmt(named_by_variant, f),
        }
    }
}
