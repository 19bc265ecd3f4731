//! Values to arrays, a column at a time.
//!
//! A value is given as one type and may be wanted as another. The two may differ in their `?` and in the order of
//! a struct's members, and an empty container stands for any.

use crate::messages::EncodedRows;
use crate::primitive::{Slot, reader};
use crate::proto::value::Value as Held;
use crate::proto::{TypedValue, Value};
use crate::type_of;
use arrow::array::{ArrayRef, ListArray, StructArray, new_null_array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::concat;
use arrow::datatypes::DataType;
use prost::Message;
use std::sync::Arc;
use weir_types::text::array_of;
use weir_types::{Column, Result, YqlType, bail, error};

/// `None` is a row that has no value, since something around it is NULL.
type Values<'a> = [Option<&'a Value>];

const PIECE_ROWS: usize = 4096;

static EMPTY: Value = Value { items: Vec::new(), pairs: Vec::new(), variant_index: 0, high_128: 0, value: None };

/// An array of one row.
pub fn decode_value(value: &TypedValue, wanted: &YqlType) -> Result<ArrayRef> {
    decode(&type_of(value)?, wanted, &[Some(value.value.as_ref().unwrap_or(&EMPTY))])
}

/// A tuple of the first of these columns, as an array of one row for each.
pub fn decode_tuple(value: &TypedValue, columns: &[Column]) -> Result<Vec<ArrayRef>> {
    let given = match type_of(value)? {
        YqlType::Tuple(items) if items.len() <= columns.len() => items,
        other => bail!(BadRequest, "expected a tuple of at most {} key columns, not {other}", columns.len()),
    };
    let row = [Some(value.value.as_ref().unwrap_or(&EMPTY))];
    let item = |(at, (ty, column)): (usize, (&YqlType, &Column))| {
        decode(ty, &column.ty.clone().nullable(), &items_at(&row, at, given.len())?)
            .map_err(|error| error.context(format_args!("column `{}`", column.name)))
    };
    given.iter().zip(columns).enumerate().map(item).collect()
}

/// A list of structs, as an array for each member. `find` gives a member's column, and its position there.
pub fn decode_columns<'a>(
    rows: &TypedValue,
    find: impl Fn(&str) -> Result<(usize, &'a Column)>,
) -> Result<Vec<(usize, ArrayRef)>> {
    let given = type_of(rows)?;
    let Some(YqlType::Struct(members)) = (if let YqlType::List(item) = &given { Some(&**item) } else { None }) else {
        bail!(BadRequest, "expected a list of structs, not {given}");
    };
    let rows: Vec<_> = rows.value.iter().flat_map(|list| &list.items).map(Some).collect();
    let column = |(at, member): (usize, &Column)| {
        let (position, column) = find(&member.name)?;
        let array = decode(&member.ty, &column.ty, &items_at(&rows, at, members.len())?);
        Ok((position, array.map_err(|error| error.context(format_args!("column `{}`", column.name)))?))
    };
    members.iter().enumerate().map(column).collect()
}

/// As [`decode_columns`], holding few rows as values at a time.
pub fn decode_rows<'a>(
    rows: EncodedRows,
    find: impl Fn(&str) -> Result<(usize, &'a Column)>,
) -> Result<Vec<(usize, ArrayRef)>> {
    let mut piece = TypedValue { r#type: rows.r#type, value: None };
    let mut columns: Vec<_> = decode_columns(&piece, &find)?.into_iter().map(|(at, empty)| (at, vec![empty])).collect();
    for encoded in rows.value.unwrap_or_default().items.chunks(PIECE_ROWS) {
        let items = encoded.iter().map(|row| Value::decode(&row[..]).map_err(|cause| error!(BadRequest, "{cause}")));
        piece.value = Some(Value { items: items.collect::<Result<_>>()?, ..Value::default() });
        for ((_, parts), (_, array)) in columns.iter_mut().zip(decode_columns(&piece, &find)?) {
            parts.push(array);
        }
    }
    let whole =
        |(at, parts): (usize, Vec<ArrayRef>)| Ok((at, concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref)))?));
    columns.into_iter().map(whole).collect()
}

fn decode(given: &YqlType, wanted: &YqlType, values: &Values<'_>) -> Result<ArrayRef> {
    use YqlType::*;
    let mismatch = || error!(BadRequest, "type mismatch: expected {wanted}, got {given}");
    let nulls =
        || Some(NullBuffer::from_iter(values.iter().map(Option::is_some))).filter(|nulls| nulls.null_count() > 0);
    match (given, wanted) {
        (Void, Void) | (Null, Null | Optional(_)) => Ok(new_null_array(&wanted.arrow_type(), values.len())),
        (Optional(item), _) if depth(given) >= depth(wanted) => {
            let inner: Vec<_> = values.iter().map(|value| present((*value)?)).collect();
            match wanted {
                Optional(wanted_item) => just(wanted, decode(item, wanted_item, &inner)?, &inner),
                _ if inner.iter().zip(values).any(|(inner, outer)| inner.is_none() && outer.is_some()) => {
                    bail!(BadRequest, "a value of {wanted} cannot be NULL")
                }
                _ => decode(item, wanted, &inner),
            }
        }
        (_, Optional(item)) => just(wanted, decode(given, item, values)?, values),
        (List(_) | EmptyList, List(_))
        | (Dict(..) | EmptyDict, Dict(..))
        | (EmptyList, EmptyList)
        | (EmptyDict, EmptyDict) => {
            let DataType::List(field) = wanted.arrow_type() else { unreachable!("these are all lists") };
            let lists = values.iter().flatten();
            let items = match (given, wanted) {
                (List(given), List(wanted)) => {
                    decode(given, wanted, &lists.flat_map(|list| &list.items).map(Some).collect::<Vec<_>>())?
                }
                (Dict(key, payload), Dict(wanted_key, wanted_payload)) => {
                    let (pairs, zero) = (lists.flat_map(|dict| &dict.pairs), zero_of(payload));
                    let keys: Vec<_> = pairs.clone().map(|pair| Some(pair.key.as_ref().unwrap_or(&EMPTY))).collect();
                    let payloads: Vec<_> = pairs.map(|pair| Some(pair.payload.as_ref().unwrap_or(&zero))).collect();
                    let parts = vec![decode(key, wanted_key, &keys)?, decode(payload, wanted_payload, &payloads)?];
                    struct_of(field.data_type().clone(), parts, None, keys.len())?
                }
                _ => new_null_array(field.data_type(), 0),
            };
            let lengths = values.iter().map(|value| match (given, value) {
                (List(_), Some(list)) => list.items.len(),
                (Dict(..), Some(dict)) => dict.pairs.len(),
                _ => 0,
            });
            Ok(Arc::new(ListArray::try_new(field, OffsetBuffer::from_lengths(lengths), items, nulls())?))
        }
        (Tuple(items), Tuple(wanted_items)) if items.len() == wanted_items.len() => {
            let item = |at| decode(&items[at], &wanted_items[at], &items_at(values, at, items.len())?);
            struct_of(wanted.arrow_type(), (0..items.len()).map(item).collect::<Result<_>>()?, nulls(), values.len())
        }
        (Struct(members), Struct(wanted_members)) if members.len() == wanted_members.len() => {
            let member = |wanted: &Column| {
                let at = members.iter().position(|member| member.name == wanted.name).ok_or_else(mismatch)?;
                decode(&members[at].ty, &wanted.ty, &items_at(values, at, members.len())?)
                    .map_err(|error| error.context(format_args!("member `{}`", wanted.name)))
            };
            let members = wanted_members.iter().map(member).collect::<Result<_>>()?;
            struct_of(wanted.arrow_type(), members, nulls(), values.len())
        }
        _ if given == wanted => {
            let (read, mut failure) = (reader(given), None);
            let mut read =
                values.iter().map(|value| read((*value)?).map_err(|error| failure.get_or_insert(error)).ok());
            let array = array_of(given, &mut read);
            failure.map_or(array, Err)
        }
        _ => Err(mismatch()),
    }
}

fn depth(ty: &YqlType) -> usize {
    if let YqlType::Optional(item) = ty { 1 + depth(item) } else { 0 }
}

/// What is inside an optional value.
fn present(value: &Value) -> Option<&Value> {
    match &value.value {
        Some(Held::NullFlagValue(_)) => None,
        Some(Held::NestedValue(inner)) => Some(inner),
        _ => Some(value),
    }
}

/// An array of the optional type `ty`, from one of its item.
fn just(ty: &YqlType, items: ArrayRef, values: &Values<'_>) -> Result<ArrayRef> {
    if !ty.required().is_nullable() {
        return Ok(items);
    }
    struct_of(ty.arrow_type(), vec![items], Some(values.iter().map(Option::is_some).collect()), values.len())
}

fn struct_of(layout: DataType, parts: Vec<ArrayRef>, nulls: Option<NullBuffer>, rows: usize) -> Result<ArrayRef> {
    let DataType::Struct(fields) = layout else { unreachable!("the caller has a type that is held as a struct") };
    Ok(Arc::new(StructArray::try_new_with_length(fields, parts, nulls, rows)?))
}

/// One item of each of these tuples or structs, which have `count`.
fn items_at<'a>(values: &Values<'a>, at: usize, count: usize) -> Result<Vec<Option<&'a Value>>> {
    let item = |value: &'a Value| match value.items.len() {
        found if found == count => Ok(&value.items[at]),
        found => Err(error!(BadRequest, "a value has {found} items, and its type has {count}")),
    };
    values.iter().map(|value| value.map(item).transpose()).collect()
}

/// Python's SDK leaves out a dict's payload that is zero, empty, false or NULL.
fn zero_of(ty: &YqlType) -> Value {
    let held = if ty.is_nullable() { Held::NullFlagValue(0) } else { Slot::of(ty).zero() };
    Value { value: Some(held), ..Value::default() }
}
