//! The values of one array as JSON text, which is what every text format is made of.

use super::escape::{View, push_json_string, push_visible};
use arrow::array::{Array, AsArray};
use arrow::buffer::{Buffer, NullBuffer};
use base64::prelude::{BASE64_STANDARD, Engine};
use weir_types::text::{Formatter, push_float, push_i64, push_prefix, push_timestamp};
use weir_types::{Result, YqlType, bail};

/// What becomes of text, and of bytes that may not be text.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Strings {
    Unicode,
    Base64,
    /// For a terminal.
    Visible,
}

/// A String or Yson value that cannot be printed as text.
pub(super) struct NotText;

pub(super) struct Cells<'a> {
    nulls: Option<&'a NullBuffer>,
    kind: Kind<'a>,
}

enum Kind<'a> {
    Null,
    Integer(&'a [i64]),
    Float(&'a [f32]),
    Double(&'a [f64]),
    Timestamp(&'a [i64]),
    /// A primitive whose text needs no escapes, and whether JSON puts it in quotes.
    Plain(Formatter<'a>, bool),
    Text(Views<'a>),
    Bytes(Views<'a>),
    Base64(Views<'a>),
    Visible(Views<'a>),
    /// The value inside a `T??`.
    Just(Box<Cells<'a>>),
    List(&'a [i32], Box<Cells<'a>>),
    /// A tuple or a struct: what comes before each part, the parts, and the closing bracket.
    Parts(Vec<(Vec<u8>, Cells<'a>)>, &'static [u8]),
}

struct Views<'a>(&'a [u128], &'a [Buffer]);

impl Views<'_> {
    #[inline(always)]
    fn get(&self, row: usize) -> View<'_> {
        let view = self.0[row];
        match view as u32 as usize {
            len @ ..=12 => View::Inline((view >> 32).to_le_bytes(), len),
            len => View::Long(&self.1[(view >> 64) as u32 as usize].as_slice()[(view >> 96) as usize..], len),
        }
    }
}

impl<'a> Cells<'a> {
    pub fn new(ty: &YqlType, array: &'a dyn Array, strings: Strings) -> Result<Self> {
        if !array.data_type().equals_datatype(&ty.arrow_type()) {
            bail!(Internal, "a {ty} column is held as {}", array.data_type());
        }
        let part = |index, ty| Self::new(ty, array.as_struct().column(index), strings);
        let list = |item: &YqlType| {
            let lists = array.as_list::<i32>();
            Self::new(item, lists.values(), strings).map(|items| Kind::List(lists.value_offsets(), Box::new(items)))
        };
        let kind = match ty.required() {
            inner if inner.is_nullable() && inner != ty => Kind::Just(Box::new(part(0, inner)?)),
            YqlType::Null | YqlType::Void => Kind::Null,
            YqlType::EmptyList | YqlType::EmptyDict => list(&YqlType::Null)?,
            YqlType::List(item) => list(item)?,
            YqlType::Dict(key, value) => list(&YqlType::Tuple(vec![(**key).clone(), (**value).clone()]))?,
            YqlType::Tuple(items) => {
                let parts = items
                    .iter()
                    .enumerate()
                    .map(|(index, item)| Ok((if index == 0 { b"[" } else { b"," }.to_vec(), part(index, item)?)));
                Kind::Parts(parts.collect::<Result<_>>()?, if items.is_empty() { b"[]" } else { b"]" })
            }
            YqlType::Struct(members) => {
                let parts = members
                    .iter()
                    .enumerate()
                    .map(|(index, member)| Ok((object_key(index, &member.name), part(index, &member.ty)?)));
                Kind::Parts(parts.collect::<Result<_>>()?, if members.is_empty() { b"{}" } else { b"}" })
            }
            primitive => Self::primitive(Formatter::new(primitive, array)?, strings),
        };
        Ok(Self { nulls: array.nulls().filter(|nulls| nulls.null_count() > 0), kind })
    }

    fn primitive(formatter: Formatter<'a>, strings: Strings) -> Kind<'a> {
        use Formatter::*;
        match formatter {
            Int64(values) | Interval(values) => Kind::Integer(values),
            Float(values) => Kind::Float(values),
            Double(values) => Kind::Double(values),
            Timestamp(values) => Kind::Timestamp(values),
            Text(array) if strings == Strings::Visible => Kind::Visible(Views(array.views(), array.data_buffers())),
            Text(array) => Kind::Text(Views(array.views(), array.data_buffers())),
            Bytes(array) => {
                let views = Views(array.views(), array.data_buffers());
                match strings {
                    Strings::Unicode => Kind::Bytes(views),
                    Strings::Base64 => Kind::Base64(views),
                    Strings::Visible => Kind::Visible(views),
                }
            }
            Decimal(..) | Uuid(_) | Date(_) | Datetime(_) | Zoned(..) => Kind::Plain(formatter, true),
            bare => Kind::Plain(bare, false),
        }
    }

    #[inline(always)]
    fn is_null(&self, row: usize) -> bool {
        self.nulls.is_some_and(|nulls| nulls.is_null(row))
    }

    #[inline(always)]
    pub fn push_json(&self, out: &mut Vec<u8>, row: usize) -> Result<(), NotText> {
        if self.is_null(row) {
            out.extend_from_slice(b"null");
            return Ok(());
        }
        match &self.kind {
            Kind::Text(views) => views.get(row).push_json(out),
            _ => return self.push_value::<true>(out, row),
        }
        Ok(())
    }

    /// A field of standard CSV: NULL is empty, text is as it is, and a container is its JSON text.
    #[inline(always)]
    pub fn push_csv(&self, out: &mut Vec<u8>, row: usize) -> Result<(), NotText> {
        match &self.kind {
            _ if self.is_null(row) => {}
            Kind::Text(views) | Kind::Bytes(views) => views.get(row).push_csv(out),
            Kind::Plain(Formatter::Zoned(..), _) | Kind::Null | Kind::Just(_) | Kind::List(..) | Kind::Parts(..) => {
                return self.push_compound_csv(out, row);
            }
            _ => return self.push_value::<false>(out, row),
        }
        Ok(())
    }

    fn push_compound_csv(&self, out: &mut Vec<u8>, row: usize) -> Result<(), NotText> {
        match &self.kind {
            Kind::Null => return Ok(()),
            Kind::Just(inner) => return inner.push_csv(out, row),
            _ => {}
        }
        let mut text = Vec::new();
        self.push_value::<false>(&mut text, row)?;
        View::Long(&text, text.len()).push_csv(out);
        Ok(())
    }

    #[inline(always)]
    fn push_value<const QUOTES: bool>(&self, out: &mut Vec<u8>, row: usize) -> Result<(), NotText> {
        let quote = |out: &mut Vec<u8>, wanted: bool| {
            if QUOTES && wanted {
                out.push(b'"');
            }
        };
        match &self.kind {
            Kind::Integer(values) => push_i64(out, values[row]),
            Kind::Float(values) => {
                quote(out, !values[row].is_finite());
                push_float(out, values[row]);
                quote(out, !values[row].is_finite());
            }
            Kind::Double(values) => {
                quote(out, !values[row].is_finite());
                push_float(out, values[row]);
                quote(out, !values[row].is_finite());
            }
            Kind::Timestamp(micros) => {
                quote(out, true);
                push_timestamp(out, micros[row]);
                push_prefix(out, b"Z\"", 1 + usize::from(QUOTES));
            }
            Kind::Plain(formatter, quoted) => {
                quote(out, *quoted);
                formatter.push(out, row);
                quote(out, *quoted);
            }
            _ => return self.push_uncommon(out, row),
        }
        Ok(())
    }

    fn push_uncommon(&self, out: &mut Vec<u8>, row: usize) -> Result<(), NotText> {
        match &self.kind {
            Kind::Bytes(views) => {
                let view = views.get(row);
                if !view.bytes().is_ascii() && simdutf8::basic::from_utf8(view.bytes()).is_err() {
                    return Err(NotText);
                }
                view.push_json(out);
            }
            Kind::Base64(views) => push_base64(out, views.get(row).bytes()),
            Kind::Visible(views) => push_visible(out, views.get(row).bytes(), true),
            Kind::Just(inner) => inner.push_json(out, row)?,
            Kind::List(offsets, items) => {
                out.push(b'[');
                for item in offsets[row]..offsets[row + 1] {
                    push_prefix(out, b",", usize::from(item > offsets[row]));
                    items.push_json(out, item as usize)?;
                }
                out.push(b']');
            }
            Kind::Parts(parts, closing) => {
                for (before, part) in parts {
                    out.extend_from_slice(before);
                    part.push_json(out, row)?;
                }
                out.extend_from_slice(closing);
            }
            _ => out.extend_from_slice(b"null"),
        }
        Ok(())
    }
}

/// What comes before the value of an object's member number `index`.
pub(crate) fn object_key(index: usize, name: &str) -> Vec<u8> {
    let mut key = if index == 0 { b"{" } else { b"," }.to_vec();
    push_json_string(&mut key, name.as_bytes());
    key.push(b':');
    key
}

/// A JSON string.
pub(crate) fn push_base64(out: &mut Vec<u8>, bytes: &[u8]) {
    let start = out.len() + 1;
    out.resize(start + bytes.len().div_ceil(3) * 4 + 1, b'"');
    BASE64_STANDARD.encode_slice(bytes, &mut out[start..]).expect("room was made for it");
}
