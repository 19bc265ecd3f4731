//! One value of any type, from JSON or from text, and many of them as an array.
//!
//! Primitive values go through the importer's rules, so nothing is wrapped or rounded. Unlike an import, JSON must
//! be of the type's own kind: `"5"` is not a number.

use super::frames::Field;
use crate::input::cell::Kind;
use crate::input::convert::{Doubts, Problem, Rules, owned, quote};
use arrow::array::{ArrayRef, ListArray, NullArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt::{self, Display};
use std::sync::Arc;
use weir_types::room::room_bytes;
use weir_types::text::{self, Value};
use weir_types::{Error, Result, YqlType, error};

#[derive(Clone, Debug)]
pub(super) enum Datum {
    Null,
    Primitive(Value<'static>),
    /// The items of a list or a tuple, the members of a struct in its type's order, or the pairs of a dict.
    Parts(Vec<Datum>),
}

/// Why a value does not fit, and where inside the parameter.
pub(super) struct Misfit {
    path: String,
    reason: String,
}

impl Misfit {
    pub fn new(reason: impl Into<String>) -> Self {
        Self { path: String::new(), reason: reason.into() }
    }

    fn needs(ty: &YqlType, text: &[u8], cause: &str) -> Self {
        Self::new(format!("needs {ty}, got {}{cause}", quote(text)))
    }

    fn within(mut self, step: impl Display) -> Self {
        self.path = format!("{step}{}", self.path);
        self
    }

    pub fn into_error(self, parameter: Option<&str>) -> Error {
        match parameter {
            Some(name) => error!(BadRequest, "parameter `${name}{}`: {}", self.path, self.reason),
            None => error!(BadRequest, "{}", self.reason),
        }
    }
}

/// A JSON string, borrowed unless it has escapes.
#[derive(Deserialize)]
pub(super) struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// Named values whose types are not known yet.
pub(super) enum Members<'a> {
    Json(Vec<(Text<'a>, &'a RawValue)>),
    Fields(&'a [String], Vec<Field>),
}

impl<'a> Members<'a> {
    pub fn of_json(bytes: &'a [u8]) -> Result<Self, Misfit> {
        struct Pairs;
        impl<'de> Visitor<'de> for Pairs {
            type Value = Members<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a JSON object (for bare values, give --input-param-name)")
            }

            fn visit_map<Map: MapAccess<'de>>(self, mut map: Map) -> Result<Self::Value, Map::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Members::Json)
            }
        }
        let mut parser = serde_json::Deserializer::from_slice(bytes);
        let members = parser.deserialize_map(Pairs).and_then(|members| parser.end().map(|()| members));
        members.map_err(|error| not_json(bytes, &error))
    }

    pub fn of_fields(names: &'a [String], fields: Vec<Field>) -> Result<Self, Misfit> {
        if names.len() != fields.len() {
            return Err(Misfit::new(format!(
                "expected {} fields, as in the header, got {}",
                names.len(),
                fields.len()
            )));
        }
        Ok(Self::Fields(names, fields))
    }

    /// The last one of that name.
    fn position(&self, name: &str) -> Option<usize> {
        match self {
            Self::Json(pairs) => {
                let find = |prefix| pairs.iter().rposition(|(key, _)| key.0.strip_prefix(prefix) == Some(name));
                find("").or_else(|| find("$"))
            }
            Self::Fields(names, _) => names.iter().rposition(|key| key == name),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.position(name).is_some()
    }

    pub fn value(&self, name: &str, ty: &YqlType, rules: &Rules) -> Option<Result<Datum, Misfit>> {
        let at = self.position(name)?;
        Some(match self {
            Self::Json(pairs) => Datum::of_json(ty, pairs[at].1.get(), rules),
            Self::Fields(_, fields) => Datum::of_text(ty, &fields[at].0, fields[at].1, rules),
        })
    }

    pub fn into_struct(self, ty: &YqlType, rules: &Rules) -> Result<Datum, Misfit> {
        let YqlType::Struct(members) = ty.required() else { unreachable!("only a struct has members") };
        // Optional members may be left out, but an object with none of them is of some other kind.
        if let (Self::Json(pairs), [first, ..]) = (&self, &members[..])
            && !pairs.is_empty()
            && !members.iter().any(|member| self.has(&member.name))
        {
            let key = quote(pairs[0].0.0.as_bytes());
            return Err(Misfit::new(format!("has the key {key}, but no `{}` or other member of {ty}", first.name)));
        }
        let parts = members.iter().map(|member| match self.value(&member.name, &member.ty, rules) {
            Some(value) => value.map_err(|misfit| misfit.within(format_args!(".{}", member.name))),
            None if member.ty.is_nullable() => Ok(Datum::Null),
            None => Err(Misfit::new(format!("has no member `{}`, which needs {}", member.name, member.ty))),
        });
        parts.collect::<Result<_, _>>().map(Datum::Parts)
    }
}

fn not_json(bytes: &[u8], error: &serde_json::Error) -> Misfit {
    let has_more_lines = error.line() > 1 && error.to_string().starts_with("trailing characters");
    let hint = if has_more_lines { "; for a value on each line, add --input-framing newline-delimited" } else { "" };
    Misfit::new(format!("cannot read {} as JSON: {error}{hint}", quote(bytes)))
}

/// An item takes many times the room of its text while it is read.
fn check_item_count(json: &str) -> Result<(), Misfit> {
    let most = room_bytes() / size_of::<Datum>();
    if json.len() > most && memchr::memchr_iter(b',', json.as_bytes()).count() > most {
        return Err(Misfit::new(format!("has over {most} items; send it in parts, or raise `--memory-limit`")));
    }
    Ok(())
}

impl Datum {
    pub fn of_json_text(ty: &YqlType, bytes: &[u8], rules: &Rules) -> Result<Self, Misfit> {
        let json: &RawValue = serde_json::from_slice(bytes).map_err(|error| {
            let is_bare_text = bytes.first().is_some_and(|first| !b"\"[{".contains(first)) && error.line() == 1;
            let hint = if is_bare_text { "; a string goes in double quotes" } else { "" };
            Misfit::new(not_json(bytes, &error).reason + hint)
        })?;
        Self::of_json(ty, json.get(), rules)
    }

    /// `json` is one valid value, with no space around it.
    fn of_json(ty: &YqlType, json: &str, rules: &Rules) -> Result<Self, Misfit> {
        use YqlType::*;
        let wrong_kind = |cause| {
            let (kind, text) = match json.as_bytes() {
                [b'"', text @ .., b'"'] => ("string", text),
                text => ("JSON", text),
            };
            Misfit::new(format!("needs {ty}, got the {kind} {}{cause}", quote(text)))
        };
        let items = || {
            check_item_count(json)?;
            serde_json::from_str::<Vec<&RawValue>>(json).map_err(|_| wrong_kind(", which is not an array"))
        };
        let parts = |items: Vec<&RawValue>, types: &mut dyn Iterator<Item = &YqlType>| {
            let part = |(index, (item, ty)): (usize, (&RawValue, _))| {
                Self::of_json(ty, item.get(), rules).map_err(|misfit| misfit.within(format_args!("[{index}]")))
            };
            items.into_iter().zip(types).enumerate().map(part).collect::<Result<_, _>>().map(Self::Parts)
        };
        let is_number = json.starts_with(|first: char| first == '-' || first.is_ascii_digit());
        let is_integer = ty.range().is_some() && ty.unit_micros().is_none() && !matches!(ty, Decimal { .. });
        match ty {
            Optional(_) | Null | Void if json == "null" => Ok(Self::Null),
            Optional(item) if item.is_nullable() => Ok(Self::Parts(vec![Self::of_json(item, json, rules)?])),
            Optional(item) => Self::of_json(item, json, rules),
            List(item) => parts(items()?, &mut std::iter::repeat(&**item)),
            EmptyList | EmptyDict if items()?.is_empty() => Ok(Self::Parts(Vec::new())),
            Dict(key, value) => {
                let pair = Tuple(vec![(**key).clone(), (**value).clone()]);
                parts(items()?, &mut std::iter::repeat(&pair)).map(Self::without_repeated_keys)
            }
            Tuple(types) => match items()? {
                items if items.len() == types.len() => parts(items, &mut types.iter()),
                _ => Err(wrong_kind(", which has another number of items")),
            },
            Struct(_) if json.starts_with('{') => Members::of_json(json.as_bytes())?.into_struct(ty, rules),
            Struct(_) | Null | Void | EmptyList | EmptyDict => Err(wrong_kind("")),
            Json | JsonDocument if json.starts_with(['{', '[']) => {
                Self::of_text(ty, json.as_bytes(), Kind::Nested, rules)
            }
            Bool if matches!(json, "true" | "false") => Ok(Self::Primitive(Value::Bool(json == "true"))),
            _ if is_number && (is_integer || matches!(ty, Float | Double | Decimal { .. } | Interval | Interval64)) => {
                Self::of_text(ty, json.as_bytes(), Kind::Literal, rules)
            }
            Float | Double if !matches!(json, r#""nan""# | r#""inf""# | r#""-inf""#) => Err(wrong_kind("")),
            _ if json.starts_with('"') && !is_integer && *ty != Bool => {
                let Text(text) = serde_json::from_str(json).map_err(|_| wrong_kind(", which has an invalid escape"))?;
                Self::of_text(ty, text.as_bytes(), Kind::String, rules)
            }
            _ => Err(wrong_kind("")),
        }
    }

    pub fn of_text(ty: &YqlType, bytes: &[u8], kind: Kind, rules: &Rules) -> Result<Self, Misfit> {
        let base = ty.required();
        if ty.is_nullable() && kind == Kind::Bare && bytes.is_empty() {
            return Ok(Self::Null);
        }
        let value = match base {
            YqlType::TzDate | YqlType::TzDatetime | YqlType::TzTimestamp => {
                text::parse(base, bytes).map(Some).map_err(Problem::from)
            }
            _ if YqlType::PRIMITIVES.contains(base) || matches!(base, YqlType::Decimal { .. }) => {
                rules.value(base, bytes, kind, &mut Doubts::default())
            }
            _ => return Self::of_json_text(ty, bytes, rules),
        };
        match value {
            Ok(Some(value)) => Ok(Self::Primitive(owned(value))),
            Ok(None) if ty.is_nullable() => Ok(Self::Null),
            Err(Problem::OutOfRange) => Err(Misfit::needs(base, bytes, ", which is out of range")),
            Err(Problem::Inexact) => Err(Misfit::needs(base, bytes, ", which would lose digits")),
            Err(Problem::NotBase64) => Err(Misfit::needs(base, bytes, ", which is not base64")),
            Err(Problem::AmbiguousDate | Problem::AmbiguousNumber) => {
                Err(Misfit::needs(base, bytes, ", which is ambiguous"))
            }
            Ok(None) | Err(_) => Err(Misfit::needs(base, bytes, "")),
        }
    }

    /// Of equal keys in a dict, the first wins.
    fn without_repeated_keys(self) -> Self {
        let mut seen = HashSet::new();
        let mut pairs = self.into_parts();
        pairs.retain(|pair| matches!(pair, Self::Parts(pair) if seen.insert(format!("{:?}", pair[0]))));
        Self::Parts(pairs)
    }

    fn into_parts(self) -> Vec<Self> {
        if let Self::Parts(parts) = self { parts } else { Vec::new() }
    }
}

pub(super) fn array_of(ty: &YqlType, values: Vec<Datum>) -> Result<ArrayRef> {
    let (rows, layout) = (values.len(), ty.arrow_type());
    let nulls = || Some(values.iter().map(|value| !matches!(value, Datum::Null)).collect::<NullBuffer>());
    let part_types = match ty.required() {
        inner if inner.is_nullable() && layout != DataType::Null => vec![inner.clone()],
        YqlType::List(item) => vec![(**item).clone()],
        YqlType::Dict(key, value) => vec![YqlType::Tuple(vec![(**key).clone(), (**value).clone()])],
        YqlType::EmptyList | YqlType::EmptyDict => vec![YqlType::Null],
        YqlType::Tuple(items) => items.clone(),
        YqlType::Struct(members) => members.iter().map(|member| member.ty.clone()).collect(),
        YqlType::Null | YqlType::Void => return Ok(Arc::new(NullArray::new(rows))),
        _ => {
            let primitive = |value| if let Datum::Primitive(value) = value { Some(value) } else { None };
            return text::array_of(ty, &mut values.into_iter().map(primitive));
        }
    };
    let nulls = nulls();
    let values: Vec<_> = values.into_iter().map(Datum::into_parts).collect();
    Ok(match layout {
        DataType::Struct(fields) => {
            let mut rests: Vec<_> = values.into_iter().map(Vec::into_iter).collect();
            let part = |ty| array_of(ty, rests.iter_mut().map(|rest| rest.next().unwrap_or(Datum::Null)).collect());
            let parts = part_types.iter().map(part).collect::<Result<_>>()?;
            Arc::new(StructArray::try_new_with_length(fields, parts, nulls, rows)?)
        }
        DataType::List(field) => {
            let offsets = OffsetBuffer::from_lengths(values.iter().map(Vec::len));
            Arc::new(ListArray::try_new(
                field,
                offsets,
                array_of(&part_types[0], values.into_iter().flatten().collect())?,
                nulls,
            )?)
        }
        _ => unreachable!("a container is a struct or a list"),
    })
}
