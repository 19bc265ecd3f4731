//! YDB's `Type`, to and from [`YqlType`].

use crate::proto::r#type::{PrimitiveTypeId as Id, Type as Kind};
use crate::proto::{self, Type, TypedValue};
use weir_types::{Column, Result, YqlType, bail, error};

const MAX_DEPTH: usize = 32;
const MAX_PRECISION: u32 = 35;

/// In the order of [`YqlType::PRIMITIVES`].
#[rustfmt::skip]
const IDS: [Id; YqlType::PRIMITIVES.len()] = [
    Id::Bool, Id::Int8, Id::Int16, Id::Int32, Id::Int64, Id::Uint8, Id::Uint16, Id::Uint32, Id::Uint64, Id::Float,
    Id::Double, Id::Dynumber, Id::String, Id::Utf8, Id::Json, Id::JsonDocument, Id::Yson, Id::Uuid, Id::Date,
    Id::Datetime, Id::Timestamp, Id::Interval, Id::Date32, Id::Datetime64, Id::Timestamp64, Id::Interval64,
    Id::TzDate, Id::TzDatetime, Id::TzTimestamp,
];
static PRIMITIVES: [YqlType; IDS.len()] = YqlType::PRIMITIVES;

pub fn type_to_wire(ty: &YqlType) -> Type {
    let boxed = |ty| Some(Box::new(type_to_wire(ty)));
    let kind = match ty {
        &YqlType::Decimal { precision, scale } => {
            Kind::DecimalType(proto::DecimalType { precision: precision.into(), scale: scale.into() })
        }
        YqlType::Optional(item) => Kind::OptionalType(proto::OptionalType { item: boxed(item) }.into()),
        YqlType::List(item) => Kind::ListType(proto::ListType { item: boxed(item) }.into()),
        YqlType::Tuple(items) => {
            Kind::TupleType(proto::TupleType { elements: items.iter().map(type_to_wire).collect() })
        }
        YqlType::Struct(members) => {
            let member = |proto::Column { name, r#type }| proto::StructMember { name, r#type };
            Kind::StructType(proto::StructType { members: columns_to_wire(members).into_iter().map(member).collect() })
        }
        YqlType::Dict(key, value) => Kind::DictType(proto::DictType { key: boxed(key), payload: boxed(value) }.into()),
        YqlType::Null => Kind::NullType(0),
        YqlType::Void => Kind::VoidType(0),
        YqlType::EmptyList => Kind::EmptyListType(0),
        YqlType::EmptyDict => Kind::EmptyDictType(0),
        primitive => {
            Kind::TypeId(IDS[PRIMITIVES.iter().position(|own| own == primitive).expect("all are listed")].into())
        }
    };
    Type { r#type: Some(kind) }
}

pub fn columns_to_wire(columns: &[Column]) -> Vec<proto::Column> {
    let column = |column: &Column| proto::Column { name: column.name.clone(), r#type: Some(type_to_wire(&column.ty)) };
    columns.iter().map(column).collect()
}

/// A struct keeps its members in the order of its values' items.
pub fn type_from_wire(ty: Option<&Type>) -> Result<YqlType> {
    read(ty, 0)
}

pub fn type_of(value: &TypedValue) -> Result<YqlType> {
    type_from_wire(value.r#type.as_ref())
}

/// The type of an undeclared parameter. In YQL, a struct's members are in order of name.
pub fn parameter_type(value: &TypedValue) -> Result<YqlType> {
    fn sort(ty: &mut YqlType) {
        match ty {
            YqlType::Optional(item) | YqlType::List(item) => sort(item),
            YqlType::Dict(key, value) => [key, value].into_iter().for_each(|part| sort(part)),
            YqlType::Tuple(items) => items.iter_mut().for_each(sort),
            YqlType::Struct(members) => {
                members.sort_by(|left, right| left.name.cmp(&right.name));
                members.iter_mut().for_each(|member| sort(&mut member.ty));
            }
            _ => {}
        }
    }
    type_of(value).map(|mut ty| {
        sort(&mut ty);
        ty
    })
}

fn read(ty: Option<&Type>, depth: usize) -> Result<YqlType> {
    if depth > MAX_DEPTH {
        bail!(BadRequest, "a type has more than {MAX_DEPTH} levels");
    }
    let inner = |ty: Option<&Type>| read(ty, depth + 1);
    Ok(match ty.and_then(|ty| ty.r#type.as_ref()).ok_or_else(|| error!(BadRequest, "a type is missing"))? {
        Kind::TypeId(id) => match IDS.iter().position(|own| *own as i32 == *id) {
            Some(position) => PRIMITIVES[position].clone(),
            None => bail!(Unsupported, "the type with id {id} is not supported"),
        },
        &Kind::DecimalType(proto::DecimalType { precision, scale }) => {
            if !(1..=MAX_PRECISION).contains(&precision) || scale > precision {
                bail!(
                    BadRequest,
                    "Decimal({precision},{scale}) needs 1 to {MAX_PRECISION} digits, and no more in its scale"
                );
            }
            YqlType::Decimal { precision: precision as u8, scale: scale as u8 }
        }
        Kind::OptionalType(optional) => YqlType::Optional(inner(optional.item.as_deref())?.into()),
        Kind::ListType(list) => YqlType::List(inner(list.item.as_deref())?.into()),
        Kind::TupleType(tuple) => YqlType::Tuple(tuple.elements.iter().map(Some).map(inner).collect::<Result<_>>()?),
        Kind::StructType(proto::StructType { members }) => {
            let mut names: Vec<_> = members.iter().map(|member| &member.name).collect();
            names.sort_unstable();
            if let Some(pair) = names.windows(2).find(|pair| pair[0] == pair[1]) {
                bail!(BadRequest, "a struct has the member `{}` twice", pair[0]);
            }
            let members = members.iter().map(|member| Ok(Column::new(&member.name, inner(member.r#type.as_ref())?)));
            YqlType::Struct(members.collect::<Result<_>>()?)
        }
        Kind::DictType(dict) => {
            YqlType::Dict(inner(dict.key.as_deref())?.into(), inner(dict.payload.as_deref())?.into())
        }
        Kind::NullType(_) => YqlType::Null,
        Kind::VoidType(_) => YqlType::Void,
        Kind::EmptyListType(_) => YqlType::EmptyList,
        Kind::EmptyDictType(_) => YqlType::EmptyDict,
        Kind::VariantType(_) => bail!(Unsupported, "Variant and Enum types are not supported"),
        Kind::TaggedType(_) => bail!(Unsupported, "Tagged types are not supported"),
        Kind::PgType(_) => bail!(Unsupported, "PostgreSQL types are not supported"),
    })
}
