//! SQL/JSON and Yson kernels: JSON text to typed arrays, and back.

use super::datum::as_bytes;
use super::json_index::Member;
use super::json_path::{Item, evaluate, plain_steps};
use super::json_text::{self as json, kind};
use super::json_walk::{Step, Walk};
use super::nested::{self, list_of, span, struct_of};
use super::{Call, from_text, write_strings};
use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use itertools::Itertools;
use std::borrow::Cow;
use weir_types::text::{self, Formatter, Value};
use weir_types::{Column, Result, YqlType, error};
use weir_yql::{JsonFn, JsonPath, Outcome, Route, TypeClass, Wrapper};

pub fn run(call: &Call, function: JsonFn) -> Result<ArrayRef> {
    let documents = call.args[0].bytes();
    let node = |row| documents.get(row).map(<[u8]>::trim_ascii);
    match function {
        JsonFn::Exists { on_error } => {
            select(call, false, Outcome::Default, on_error, |found| Ok(Some(Some(Value::Bool(!found.is_empty())))))
        }
        JsonFn::Value { on_empty, on_error, any_scalar } => select(call, true, on_empty, on_error, |found| {
            let Some(item) = found.pop() else { return Ok(None) };
            match (found.is_empty(), kind(&item)) {
                (false, _) => Err("the path finds more than one value"),
                (_, b'[' | b'{') => Err("the path finds an array or an object; use JSON_QUERY"),
                (_, b'n') => Ok(Some(None)),
                _ => {
                    let value = match item {
                        Cow::Borrowed(node) => scalar(node, call.ty, any_scalar),
                        Cow::Owned(node) => scalar(&node, call.ty, any_scalar).map(owned),
                    };
                    value.map(|value| Some(Some(value))).ok_or("the value does not fit the type after RETURNING")
                }
            }
        }),
        JsonFn::Query { on_empty, on_error, wrapper } => select(call, false, on_empty, on_error, |found| {
            let mut text = Vec::new();
            match (wrapper, &found[..]) {
                (Wrapper::Never | Wrapper::IfNeeded, [item]) if matches!(kind(item), b'[' | b'{') => {
                    json::push_compact(&mut text, item)
                }
                (Wrapper::Never, []) => return Ok(None),
                (Wrapper::Never, _) => return Err("the path does not find one array or object; add WITH WRAPPER"),
                _ => json::push_all(&mut text, b"[]", &*found, |out, item| json::push_compact(out, item)),
            }
            Ok(Some(Some(Value::Bytes(text.into()))))
        }),
        JsonFn::Extract { route, strict, auto_convert } => extract(Reader { call, strict, auto_convert }, route),
        JsonFn::Kind => call.each_string(|row, out| node(row).map(|node| out.push(kind(node)))),
        JsonFn::Length { strict } => call.each_integer(|row| match node(row)? {
            node if matches!(kind(node), b'[' | b'{') => {
                Some((json::items(node).count() + json::members(node).count()) as i64)
            }
            node => Reader { call, strict, auto_convert: false }.mismatch(node, "an array or an object"),
        }),
        JsonFn::From => {
            let values = call.array(0)?;
            let (texts, keeps_null) = (write(&values, &call.nodes[0].ty)?, call.full_type.is_nullable());
            nested::with_nulls(
                super::cast(&texts, &YqlType::String, &YqlType::Utf8)?,
                values.nulls().filter(|_| keeps_null),
            )
        }
    }
}

fn owned(value: Value) -> Value<'static> {
    match value {
        Value::Bytes(bytes) => Value::Bytes(bytes.into_owned().into()),
        Value::Bool(value) => Value::Bool(value),
        Value::Integer(value) => Value::Integer(value),
        Value::Float(value) => Value::Float(value),
        Value::Zoned(count, zone) => Value::Zoned(count, zone),
    }
}

/// What a SQL/JSON function makes of what its path finds: an error, nothing (ON EMPTY), or a value that may be NULL.
type Selection<'t> = std::result::Result<Option<Option<Value<'t>>>, &'static str>;

/// `reads_scalar` says that `finish` gives the value of the one scalar that it is given.
fn select(
    call: &Call,
    reads_scalar: bool,
    on_empty: Outcome,
    on_error: Outcome,
    finish: impl for<'t> Fn(&mut Vec<Item<'t>>) -> Selection<'t>,
) -> Result<ArrayRef> {
    let [paths, variables] = [1, 2].map(|index| call.args[index].bytes());
    let parsed = call.memo.get_or_try(|| {
        JsonPath::parse(&String::from_utf8_lossy(paths.get(0).unwrap_or_default()))
            .map(|path| (plain_steps(&path.expr), path))
    })?;
    let (walk, path) = (Walk::new(call, parsed.0.as_deref()), &parsed.1);
    let (mut found, mut defaults, mut cursor) = (Vec::new(), Vec::new(), walk.cursor());
    let has_no_default = call.args[3..].iter().all(|default| default.array.null_count() == default.array.len());
    let is_null_if_absent = reads_scalar && !path.is_strict && on_empty == Outcome::Default && has_no_default;
    let mut by_rules = |row| {
        let member = cursor.member(row);
        if is_null_if_absent && matches!(member, Some(Member::Absent)) {
            return None;
        }
        let document = walk.documents.get(row)?;
        found.clear();
        let searched = match member {
            Some(Member::Node { node, .. }) => {
                found.push(node.bytes().into());
                Ok(())
            }
            Some(Member::Absent) if !path.is_strict => Ok(()),
            _ => evaluate(path, document.trim_ascii(), variables.get(row).unwrap_or_default(), &mut found),
        };
        match searched.and_then(|()| finish(&mut found)) {
            Ok(Some(value)) => return value,
            Ok(None) if on_empty == Outcome::Default => defaults.push((row, 1)),
            Err(_) if on_error == Outcome::Default => defaults.push((row, 2)),
            failure => {
                call.check(Err(error!(Query, "in SQL/JSON, {}", failure.err().unwrap_or("the path finds nothing"))))?
            }
        }
        None
    };
    let values = match reads_scalar {
        true => from_text::read(call.ty, (&walk.documents.array, call.rows), walk.scalars(call.ty), &mut by_rules)?,
        false => text::array_of(call.ty, &mut (0..call.rows).map(by_rules))?,
    };
    if defaults.is_empty() || has_no_default {
        return Ok(values);
    }
    let mut places = (0..call.rows).map(|row| (0, row)).collect_vec();
    defaults.into_iter().for_each(|(row, source)| places[row] = (source, row & call.args[2 + source].mask()));
    Ok(arrow::compute::interleave(&[&values, &call.args[3].array, &call.args[4].array], &places)?)
}

fn extract(reader: Reader, route: Route) -> Result<ArrayRef> {
    let (call, ty) = (reader.call, reader.call.ty);
    if let (Route::Here, YqlType::Struct(members)) = (route, ty) {
        let documents = call.args[0].bytes();
        let objects =
            (0..call.rows).map(|row| reader.of_kind(documents.get(row)?.trim_ascii(), b'{', ty)).collect_vec();
        let member = |own: &Column| reader.follow(&own.ty, true, |_| Some([own.name.as_bytes()].into_iter()));
        return reader.assemble(ty, members.iter().map(member).try_collect()?, Some(&objects));
    }
    let key = &call.args[call.args.len() - 1];
    let keys = key.bytes();
    reader.follow(call.full_type, route == Route::Here || key.is_scalar, |row| {
        let path = if route == Route::Here { &[][..] } else { keys.get(row)? };
        // A path may start with two slashes, and SQLAlchemy's do.
        let roots = match (route, path) {
            (Route::Key, _) => 0,
            (Route::Path, [b'/', b'/', ..]) => 2,
            (Route::Path, [first, ..]) => usize::from(*first == b'/'),
            _ => 1,
        };
        Some(path.split(move |byte| route == Route::Path && *byte == b'/').skip(roots))
    })
}

/// A scalar node as a primitive type, if it is of the kind for that or `any_kind` is set.
fn scalar<'t>(node: &'t [u8], ty: &YqlType, any_kind: bool) -> Option<Value<'t>> {
    let is_number = ty.rank().is_some() || ty.is_decimal();
    let fits = match kind(node) {
        b'"' => !is_number && *ty != YqlType::Bool,
        b'0' => is_number || ty.unit_micros().is_some(),
        b't' | b'f' => *ty == YqlType::Bool,
        _ => return None,
    };
    match if kind(node) == b'"' { json::string(node) } else { node.into() } {
        _ if !fits && !any_kind => None,
        text if ty.is_string() => Some(Value::Bytes(text)),
        text if kind(node) == b'0'
            && !ty.is_decimal()
            && let Some(range) = ty.range().filter(|_| !ty.is_zoned()) =>
        {
            let (count, is_exact) = text::Digits::parse(&text)?.scaled(0).ok()?;
            (is_exact && range.contains(&count)).then_some(Value::Integer(count))
        }
        text => text::parse(ty, &text).ok().map(owned),
    }
}

/// Reads nodes as the Yson functions do.
struct Reader<'c> {
    call: &'c Call<'c>,
    strict: bool,
    auto_convert: bool,
}

impl Reader<'_> {
    fn mismatch<T>(&self, node: &[u8], expected: impl std::fmt::Display) -> Option<T> {
        if !self.strict || kind(node) == b'n' {
            return None;
        }
        let node = String::from_utf8_lossy(node);
        self.call.check(Err(error!(
            Query,
            "expected {expected} in JSON, got `{node:.60}`; pass Yson::Options(false AS Strict) to get NULL"
        )))
    }

    fn child<'t>(&self, node: &'t [u8], key: &[u8]) -> Option<&'t [u8]> {
        match kind(node) {
            b'{' => json::member(node, key),
            b'[' => {
                let position: isize = str::from_utf8(key).ok()?.parse().ok()?;
                json::items(node).nth(if position < 0 {
                    json::items(node).count().checked_add_signed(position)?
                } else {
                    position as usize
                })
            }
            _ => self.mismatch(node, "an array or an object"),
        }
    }

    fn primitive<'t>(&self, node: &'t [u8], ty: &YqlType) -> Option<Value<'t>> {
        if *ty == YqlType::Json {
            return Some(Value::Bytes(node.into()));
        } else if let Some(value) = scalar(node, ty, self.auto_convert) {
            return Some(value);
        }
        if !self.auto_convert || kind(node) == b'n' {
            return self.mismatch(node, ty);
        }
        // What has no likeness in the type becomes its zero.
        let number = json::number(node).unwrap_or(f64::from(kind(node) == b't'));
        match ty {
            YqlType::Bool => Some(Value::Bool(number != 0.0)),
            _ if ty.is_float() => Some(Value::Float(number)),
            _ if ty.is_string() => Some(Value::Bytes(Cow::Borrowed(&[]))),
            _ => Some(Value::Integer(number as i128))
                .filter(|_| ty.is_integer() && ty.range().is_some_and(|range| range.contains(&(number as i128)))),
        }
    }

    /// Reads the node that some names lead to in each document. `is_fixed` says that they are the same in all rows.
    fn follow<'n, N>(&self, ty: &YqlType, is_fixed: bool, names: impl Fn(usize) -> Option<N>) -> Result<ArrayRef>
    where
        N: Iterator<Item = &'n [u8]>,
    {
        let steps = names(0).filter(|_| is_fixed).map(|names| names.map(|name| Step::Name(name.into())).collect_vec());
        let (walk, rows, base) = (Walk::new(self.call, steps.as_deref()), self.call.rows, ty.required());
        let mut cursor = walk.cursor();
        let mut node = |row| match cursor.member(row) {
            Some(Member::Node { node, .. }) => Some(node.bytes()),
            Some(Member::Absent) => None,
            // A name that meets an array is a position.
            None => names(row)?.try_fold(walk.documents.get(row)?.trim_ascii(), |node, key| self.child(node, key)),
        };
        if !base.is_primitive() || *base == YqlType::JsonDocument {
            return self.read(&(0..rows).map(node).collect_vec(), ty);
        }
        let by_rules = &mut |row| self.primitive(node(row)?, base);
        from_text::read(base, (&walk.documents.array, rows), walk.scalars(base), by_rules)
    }

    fn of_kind<'t>(&self, node: &'t [u8], open: u8, ty: &YqlType) -> Option<&'t [u8]> {
        if kind(node) == open { Some(node) } else { self.mismatch(node, ty) }
    }

    fn read(&self, nodes: &[Option<&[u8]>], ty: &YqlType) -> Result<ArrayRef> {
        let (is_optional, ty) = (ty.is_nullable(), ty.required());
        let nodes = nodes.iter().map(|node| node.filter(|node| !(is_optional && kind(node) == b'n' && !ty.is_json())));
        let of_kind = |open: u8| nodes.clone().map(|node| self.of_kind(node?, open, ty)).collect_vec();
        let (layout, present) =
            (ty.arrow_type(), || Some(nodes.clone().map(|node| node.is_some()).collect::<NullBuffer>()));
        match ty {
            YqlType::JsonDocument => text::parse_array(ty, nodes),
            _ if ty.is_primitive() => text::array_of(ty, &mut nodes.map(|node| self.primitive(node?, ty))),
            YqlType::List(item) => {
                let lists = of_kind(b'[')
                    .into_iter()
                    .map(|node| node.into_iter().flat_map(json::items).map(Some).collect_vec())
                    .collect_vec();
                let items = self.read(&lists.concat(), item)?;
                let lists = list_of(&layout, lists.iter().map(Vec::len), items, present())?;
                if item.is_nullable() { Ok(lists) } else { nested::without_null_items(&lists) }
            }
            YqlType::Dict(key, value) => {
                let objects = of_kind(b'{')
                    .into_iter()
                    .map(|node| node.into_iter().flat_map(json::members).unique_by(|(key, _)| *key).collect_vec());
                let objects = objects.collect_vec();
                let (keys, values): (Vec<_>, Vec<_>) =
                    objects.iter().flatten().map(|(key, value)| (Some(*key), Some(*value))).unzip();
                let pairs =
                    self.record(&YqlType::Tuple(vec![(**key).clone(), (**value).clone()]), vec![keys, values], None)?;
                nested::without_null_items(&list_of(&layout, objects.iter().map(Vec::len), pairs, present())?)
            }
            YqlType::Struct(members) => {
                let objects = of_kind(b'{');
                let column =
                    |name: &String| objects.iter().map(|node| json::member((*node)?, name.as_bytes())).collect();
                self.record(ty, members.iter().map(|member| column(&member.name)).collect(), Some(&objects))
            }
            YqlType::Tuple(items) => {
                let arrays = of_kind(b'[');
                let column = |index| arrays.iter().map(|node| json::items((*node)?).nth(index)).collect();
                self.record(ty, (0..items.len()).map(column).collect(), Some(&arrays))
            }
            _ => Ok(arrow::array::new_null_array(&layout, nodes.len())),
        }
    }

    fn record(
        &self,
        ty: &YqlType,
        members: Vec<Vec<Option<&[u8]>>>,
        parents: Option<&[Option<&[u8]>]>,
    ) -> Result<ArrayRef> {
        let arrays = members.iter().zip(ty.parts().unwrap_or_default()).map(|(nodes, part)| self.read(nodes, part));
        self.assemble(ty, arrays.try_collect()?, parents)
    }

    /// Structs or tuples of these members. One that lacks a member that is not optional is NULL, or fails.
    fn assemble(&self, ty: &YqlType, arrays: Vec<ArrayRef>, parents: Option<&[Option<&[u8]>]>) -> Result<ArrayRef> {
        let rows = parents.map_or_else(|| arrays[0].len(), <[_]>::len);
        let mut nulls = parents.map(|parents| parents.iter().map(Option::is_some).collect());
        for (array, part) in arrays.iter().zip(ty.parts().unwrap_or_default()) {
            nulls = NullBuffer::union(nulls.as_ref(), array.nulls().filter(|_| !part.is_nullable()));
        }
        let incomplete = parents
            .into_iter()
            .flatten()
            .zip(nulls.iter().flatten())
            .find_map(|(parent, is_valid)| parent.filter(|_| !is_valid));
        if let Some(parent) = incomplete {
            self.mismatch::<()>(parent, ty);
        }
        struct_of(&ty.arrow_type(), arrays, nulls, rows)
    }
}

/// Values as JSON texts; NULL is `null`.
fn write(array: &ArrayRef, ty: &YqlType) -> Result<ArrayRef> {
    let (array, ty) = (&nested::present(array, ty)?, ty.required());
    if ty.is_nullable() && *ty != YqlType::Null {
        return write(array, ty);
    }
    let written = |array: &ArrayRef, ty: &YqlType| write(array, ty).map(|texts| as_bytes(&texts));
    let columns = |array: &ArrayRef, parts: Vec<&YqlType>| -> Result<Vec<_>> {
        parts.into_iter().enumerate().map(|(index, part)| written(&nested::member(array, index)?, part)).collect()
    };
    let each = |push: &dyn Fn(&mut Vec<u8>, usize)| {
        let nulls = array.logical_nulls();
        write_strings(array.len(), &YqlType::String.arrow_type(), |row, out| {
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                out.extend(b"null")
            } else {
                push(out, row)
            }
            Some(())
        })
    };
    match (ty, ty.parts(), ty.item()) {
        (YqlType::Struct(members), Some(parts), _) => {
            let values = columns(array, parts)?;
            each(&|out, row| {
                json::push_all(out, b"{}", members.iter().zip(&values), |out, (member, values)| {
                    json::push_string(out, member.name.as_bytes());
                    out.extend(b":".iter().chain(values.value(row)));
                })
            })
        }
        (_, Some(parts), _) => {
            let values = columns(array, parts)?;
            each(&|out, row| json::push_all(out, b"[]", &values, |out, values| out.extend(values.value(row))))
        }
        (YqlType::Dict(key, value), ..) => {
            let lists = array.as_list::<i32>();
            let pairs = columns(lists.values(), vec![key, value])?;
            each(&|out, row| {
                json::push_all(out, b"{}", span(lists, row), |out, pair| {
                    out.extend([pairs[0].value(pair), pairs[1].value(pair)].join(&b':'))
                })
            })
        }
        (_, _, Some(item)) => {
            let (lists, brackets) = (array.as_list::<i32>(), if *ty == YqlType::EmptyDict { b"{}" } else { b"[]" });
            let items = written(lists.values(), &item)?;
            each(&|out, row| json::push_all(out, brackets, span(lists, row), |out, item| out.extend(items.value(item))))
        }
        _ if !ty.is_primitive() => each(&|_, _| ()),
        _ => {
            let formatter = Formatter::new(ty, array)?;
            each(&|out, row| {
                let mut text = Vec::new();
                formatter.push(&mut text, row);
                let is_bare = ty.is_json()
                    || (ty.rank().is_some() || ty.is_decimal() || *ty == YqlType::Bool) && text::is_json(&text);
                if is_bare { json::push_compact(out, &text) } else { json::push_string(out, &text) }
            })
        }
    }
}
