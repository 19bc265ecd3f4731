//! The values of one array as JSON text, which is what every text format is made of.

use super::csv::Quoting;
use super::escape::{View, push_json_string, push_visible};
use super::slots::{Slot, Slots};
use crate::scan::window;
use arrow::array::{Array, AsArray, GenericByteViewArray};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::datatypes::ByteViewType;
use arrow::util::bit_chunk_iterator::BitChunks;
use arrow::util::bit_iterator::BitIndexIterator;
use base64::prelude::{BASE64_STANDARD, Engine};
use std::ops::Range;
use weir_types::text::{self, Formatter, Out};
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
    /// A primitive that needs no escapes.
    Plain(Formatter<'a>),
    /// A number in JSON, as a string or not, against the custom of its type.
    Number(Formatter<'a>, bool),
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

/// The views of an array as bytes, and its buffers.
struct Views<'a>(&'a [u8], Vec<&'a [u8]>);

impl<'a> Views<'a> {
    fn new<T: ByteViewType>(array: &'a GenericByteViewArray<T>) -> Self {
        Self(array.views().inner(), array.data_buffers().iter().map(Buffer::as_slice).collect())
    }

    #[inline(always)]
    fn get(&self, row: usize) -> View<'a> {
        let view = u128::from_le_bytes(*window(self.0, row * 16));
        let (len, buffer, offset) = (view as u32 as usize, (view >> 64) as u32 as usize, (view >> 96) as usize);
        View(if len <= 12 { &self.0[row * 16 + 4..] } else { &self.1[buffer][offset..] }, len)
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
            Text(array) if strings == Strings::Visible => Kind::Visible(Views::new(array)),
            Text(array) => Kind::Text(Views::new(array)),
            Bytes(array) => {
                let views = Views::new(array);
                match strings {
                    Strings::Unicode => Kind::Bytes(views),
                    Strings::Base64 => Kind::Base64(views),
                    Strings::Visible => Kind::Visible(views),
                }
            }
            Interval(micros) => Kind::Plain(Int64(micros)),
            plain => Kind::Plain(plain),
        }
    }

    /// For JSON. Either decimals lose their quotes, or integers that a double would round gain some.
    pub fn respell_numbers(&mut self, for_doubles: bool) {
        use Formatter::*;
        const EXACT: u64 = 1 << 53;
        let is_unusual = match &mut self.kind {
            Kind::Just(inner) | Kind::List(_, inner) => return inner.respell_numbers(for_doubles),
            Kind::Parts(parts, _) => return parts.iter_mut().for_each(|(_, part)| part.respell_numbers(for_doubles)),
            Kind::Plain(Decimal(..)) => !for_doubles,
            Kind::Plain(Int64(values)) => for_doubles && values.iter().any(|value| value.unsigned_abs() >= EXACT),
            Kind::Plain(Uint64(values)) => for_doubles && values.iter().any(|&value| value >= EXACT),
            _ => false,
        };
        self.kind = match std::mem::replace(&mut self.kind, Kind::Null) {
            Kind::Plain(formatter) if is_unusual => Kind::Number(formatter, for_doubles),
            usual => usual,
        };
    }

    #[inline(always)]
    fn is_null(&self, row: usize) -> bool {
        self.nulls.is_some_and(|nulls| nulls.is_null(row))
    }

    /// Its NULLs, if they are so many that it pays to pass over them.
    pub fn sparse_nulls(&self) -> Option<&'a NullBuffer> {
        self.nulls.filter(|nulls| nulls.null_count() > nulls.len() / 4)
    }

    /// Prints the short cells of `rows` as JSON or as fields of standard CSV, and defers the others.
    pub fn fill<const JSON: bool>(&self, bytes: &mut [u8], lens: &mut usize, rows: Range<usize>, quoting: Quoting) {
        use Formatter::*;
        let sparse = self.sparse_nulls();
        let sparse =
            sparse.map(|nulls| BitIndexIterator::new(nulls.validity(), nulls.offset() + rows.start, rows.len()));
        let (mut slots, all) = (Slots { bytes, lens, sparse }, rows.clone());
        match &self.kind {
            Kind::Plain(Bool(array)) => slots.fill(all, |slot, row| {
                let value = array.value(row);
                slot.put(if value { b"true    " } else { b"false   " }, 5 - usize::from(value));
            }),
            Kind::Plain(Int8(values)) => slots.fill(&values[all], |slot, &value| text::push_i64(slot, value.into())),
            Kind::Plain(Int16(values)) => slots.fill(&values[all], |slot, &value| text::push_i64(slot, value.into())),
            Kind::Plain(Int32(values)) => slots.fill(&values[all], |slot, &value| text::push_i64(slot, value.into())),
            Kind::Plain(Int64(values)) => slots.fill(&values[all], |slot, &value| text::push_i64(slot, value)),
            Kind::Plain(Uint8(values)) => slots.fill(&values[all], |slot, &value| text::push_u64(slot, value.into())),
            Kind::Plain(Uint16(values)) => slots.fill(&values[all], |slot, &value| text::push_u64(slot, value.into())),
            Kind::Plain(Uint32(values)) => slots.fill(&values[all], |slot, &value| text::push_u64(slot, value.into())),
            Kind::Plain(Uint64(values)) => slots.fill(&values[all], |slot, &value| text::push_u64(slot, value)),
            Kind::Plain(Float(values)) => {
                slots.fill(
                    &values[all],
                    |slot, &value| {
                        if value.is_finite() { text::push_float(slot, value) } else { slot.defer() }
                    },
                )
            }
            Kind::Plain(Double(values)) => {
                slots.fill(
                    &values[all],
                    |slot, &value| {
                        if value.is_finite() { text::push_float(slot, value) } else { slot.defer() }
                    },
                )
            }
            Kind::Plain(Decimal(values, scale)) => slots.fill(&values[all], |slot, &value| {
                slot.put(b"\"", JSON.into());
                text::push_decimal(slot, value, *scale);
                slot.put(b"\"", JSON.into());
            }),
            Kind::Plain(Date(values)) => slots.fill(&values[all], |slot, &days| {
                slot.put(b"\"", JSON.into());
                text::push_date(slot, days);
                slot.put(b"\"", JSON.into());
            }),
            Kind::Plain(Datetime(values)) => slots.fill(&values[all], |slot, &seconds| {
                slot.put(b"\"", JSON.into());
                text::push_datetime(slot, seconds);
                slot.put(b"Z\"", 1 + usize::from(JSON));
            }),
            Kind::Plain(Timestamp(values)) => slots.fill(&values[all], |slot, &micros| {
                slot.put(b"\"", JSON.into());
                text::push_timestamp(slot, micros);
                slot.put(b"Z\"", 1 + usize::from(JSON));
            }),
            Kind::Text(views) => slots.fill(all, |slot, row| views.get(row).fill::<JSON>(slot, true, quoting)),
            Kind::Bytes(views) => slots.fill(all, |slot, row| views.get(row).fill::<JSON>(slot, false, quoting)),
            _ => slots.fill(all, |slot: &mut Slot, _| slot.defer()),
        }
        if let Some(nulls) = self.nulls {
            let valid = BitChunks::new(nulls.validity(), nulls.offset() + rows.start, rows.len());
            for (first, word) in (0..rows.len()).step_by(64).zip(valid.iter_padded()) {
                let within = u64::MAX >> (first + 64).saturating_sub(rows.len());
                slots.replace(first, !word & within, b"null", if JSON { 4 } else { 0 });
            }
        }
    }

    /// A field of standard CSV: NULL is empty, text is as it is, and a container is its JSON text.
    /// Gives whether there was a value.
    pub fn push_csv(&self, out: &mut Vec<u8>, row: usize, quoting: &Quoting) -> Result<bool, NotText> {
        match &self.kind {
            _ if self.is_null(row) => return Ok(false),
            Kind::Null => return Ok(false),
            Kind::Text(views) | Kind::Bytes(views) => quoting.push(out, views.get(row)),
            Kind::Just(inner) => return inner.push_csv(out, row, quoting),
            Kind::Plain(formatter) if !matches!(formatter, Formatter::Zoned(..)) => push_plain(out, formatter, row),
            kind => {
                let mut text = Vec::new();
                match kind {
                    Kind::Plain(zoned) => zoned.push(&mut text, row),
                    Kind::Base64(views) => text = BASE64_STANDARD.encode(views.get(row).bytes()).into_bytes(),
                    _ => self.push_json(&mut text, row)?,
                }
                quoting.push(out, View(&text, text.len()));
            }
        }
        Ok(true)
    }

    pub fn push_json(&self, out: &mut Vec<u8>, row: usize) -> Result<(), NotText> {
        use Formatter::*;
        match &self.kind {
            _ if self.is_null(row) => out.extend_from_slice(b"null"),
            Kind::Text(views) => views.get(row).push_json(out),
            Kind::Plain(formatter) => {
                let is_quoted = match formatter {
                    Float(values) => !values[row].is_finite(),
                    Double(values) => !values[row].is_finite(),
                    other => matches!(other, Decimal(..) | Uuid(_) | Date(_) | Datetime(_) | Timestamp(_) | Zoned(..)),
                };
                out.put(b"\"", is_quoted.into());
                push_plain(out, formatter, row);
                out.put(b"\"", is_quoted.into());
            }
            Kind::Number(formatter, is_quoted) => {
                let start = out.len();
                formatter.push(out, row);
                // A decimal may be `inf` or `nan`.
                if *is_quoted || !out[out.len() - 1].is_ascii_digit() {
                    out.insert(start, b'"');
                    out.push(b'"');
                }
            }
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
                    out.put(b",", usize::from(item > offsets[row]));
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
            Kind::Null => out.extend_from_slice(b"null"),
        }
        Ok(())
    }
}

/// In output a Timestamp always has its six digits, which CAST leaves out when they are zero.
fn push_plain(out: &mut Vec<u8>, formatter: &Formatter, row: usize) {
    if let Formatter::Timestamp(micros) = formatter {
        text::push_timestamp(out, micros[row]);
        out.push(b'Z');
    } else {
        formatter.push(out, row);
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
