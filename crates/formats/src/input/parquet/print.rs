//! Any array that Parquet decodes to, printed as JSON.

use super::cast::{counts, unit_nanos};
use crate::input::cell::Kind;
use crate::output::cell::{object_key, push_base64};
use crate::output::escape::push_json_string;
use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, StructArray};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use std::io::Write;
use std::sync::Arc;
use weir_types::Result;
use weir_types::text::{self, MICROS_PER_DAY, MICROS_PER_SECOND, Out};

pub(super) struct Printer<'a> {
    array: &'a ArrayRef,
    nulls: Option<NullBuffer>,
    form: Form<'a>,
}

enum Form<'a> {
    /// What Arrow prints well: booleans, integers and decimals, which are literals, and calendar intervals.
    Arrow(ArrayFormatter<'a>, Kind),
    Float(ArrayRef),
    Text,
    Bytes,
    Uuid,
    /// The counts, and the nanoseconds in one.
    Time(Int64Array, i64),
    List(&'a [i32], Box<Printer<'a>>),
    Map(&'a [i32], Box<[Printer<'a>; 2]>),
    Struct(Vec<(Vec<u8>, Printer<'a>)>),
}

impl<'a> Printer<'a> {
    /// With `has_uuids`, that is what any values of 16 bytes are.
    pub fn new(array: &'a ArrayRef, has_uuids: bool) -> Result<Self> {
        let form = match array.data_type() {
            DataType::Float16 => Form::Float(cast(array, &DataType::Float32)?),
            DataType::Float32 | DataType::Float64 => Form::Float(array.clone()),
            DataType::Utf8View => Form::Text,
            DataType::FixedSizeBinary(16) if has_uuids => Form::Uuid,
            DataType::BinaryView | DataType::FixedSizeBinary(_) => Form::Bytes,
            DataType::List(_) => {
                let lists = array.as_list::<i32>();
                Form::List(lists.value_offsets(), Box::new(Self::new(lists.values(), has_uuids)?))
            }
            DataType::Map(..) => {
                let maps = array.as_map();
                Form::Map(
                    maps.value_offsets(),
                    Box::new([Self::new(maps.keys(), has_uuids)?, Self::new(maps.values(), has_uuids)?]),
                )
            }
            DataType::Struct(fields) => {
                let members = fields.iter().zip(array.as_struct().columns()).enumerate();
                let members = members
                    .map(|(index, (field, part))| Ok((object_key(index, field.name()), Self::new(part, has_uuids)?)));
                Form::Struct(members.collect::<Result<_>>()?)
            }
            other => match unit_nanos(other).and_then(|unit| Some((counts(array)?, unit))) {
                Some((counts, unit)) => Form::Time(counts, unit),
                None => {
                    let kind =
                        if other.is_numeric() || *other == DataType::Boolean { Kind::Literal } else { Kind::String };
                    Form::Arrow(ArrayFormatter::try_new(array, &FormatOptions::new())?, kind)
                }
            },
        };
        Ok(Self { array, nulls: array.logical_nulls(), form })
    }

    pub fn prints_utf8(&self) -> bool {
        !matches!(self.form, Form::Bytes)
    }

    /// Appends a value with no quotes or escapes around it, and says what kind of JSON it would be.
    /// With `all_digits`, a large float prints its exact value instead of the shortest that names it.
    pub fn push_cell(&self, out: &mut Vec<u8>, row: usize, all_digits: bool) -> Kind {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return Kind::Null;
        }
        match &self.form {
            Form::Arrow(formatter, kind) => {
                _ = write!(out, "{}", formatter.value(row));
                return *kind;
            }
            Form::Float(floats) => {
                let single = floats.as_primitive_opt::<Float32Type>().map(|floats| floats.value(row));
                let value = single.map_or_else(|| floats.as_primitive::<Float64Type>().value(row), f64::from);
                match single {
                    _ if all_digits && value.fract() == 0.0 && value.abs() < 1e38 => {
                        _ = write!(out, "{}", value as i128)
                    }
                    Some(single) => text::push_float(out, single),
                    None => text::push_float(out, value),
                }
                return if value.is_finite() { Kind::Literal } else { Kind::String };
            }
            Form::Text => out.extend_from_slice(self.array.as_string_view().value(row).as_bytes()),
            Form::Bytes => out.extend_from_slice(match self.array.as_binary_view_opt() {
                Some(views) => views.value(row),
                None => self.array.as_fixed_size_binary().value(row),
            }),
            Form::Uuid => text::push_uuid(out, crate::scan::window(self.array.as_fixed_size_binary().value(row), 0)),
            Form::Time(counts, unit) => return self.push_time(out, i128::from(counts.value(row)) * i128::from(*unit)),
            Form::List(..) | Form::Map(..) | Form::Struct(_) => {
                self.push_json(out, row);
                return Kind::Nested;
            }
        }
        Kind::String
    }

    /// A time in UTC ends in `Z`. A duration, and a time too far away to have a date, are microseconds.
    fn push_time(&self, out: &mut Vec<u8>, nanos: i128) -> Kind {
        let layout = self.array.data_type();
        match (layout, i64::try_from(nanos.div_euclid(1000))) {
            (DataType::Date32, _) => text::push_date(out, (nanos / 1000 / i128::from(MICROS_PER_DAY)) as i32),
            (DataType::Date64, Ok(micros)) if micros % MICROS_PER_DAY == 0 => {
                text::push_date(out, (micros / MICROS_PER_DAY) as i32)
            }
            (DataType::Timestamp(..) | DataType::Date64, Ok(micros)) => {
                match nanos.rem_euclid(1_000_000_000) {
                    0 => text::push_datetime(out, micros / MICROS_PER_SECOND),
                    _ => text::push_timestamp(out, micros),
                }
                if nanos % 1000 != 0 {
                    _ = write!(out, "{:03}", nanos.rem_euclid(1000));
                }
                out.put(b"Z", matches!(layout, DataType::Timestamp(_, Some(_))).into());
            }
            _ => {
                _ = write!(out, "{}", nanos.div_euclid(1000));
                return Kind::Literal;
            }
        }
        Kind::String
    }

    fn push_json(&self, out: &mut Vec<u8>, row: usize) {
        let items = |offsets: &[i32]| offsets[row] as usize..offsets[row + 1] as usize;
        match &self.form {
            _ if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) => out.extend_from_slice(b"null"),
            Form::List(offsets, printer) => {
                out.push(b'[');
                for item in items(offsets) {
                    out.put(b",", (item > items(offsets).start).into());
                    printer.push_json(out, item);
                }
                out.push(b']');
            }
            Form::Map(offsets, pair) => {
                out.push(b'{');
                for item in items(offsets) {
                    out.put(b",", (item > items(offsets).start).into());
                    pair[0].push_leaf(out, item, true);
                    out.push(b':');
                    pair[1].push_json(out, item);
                }
                out.push(b'}');
            }
            Form::Struct(members) => {
                out.put(b"{", members.is_empty().into());
                for (key, member) in members {
                    out.extend_from_slice(key);
                    member.push_json(out, row);
                }
                out.push(b'}');
            }
            _ => self.push_leaf(out, row, false),
        }
    }

    /// Bytes that are not UTF-8 become base64, since JSON cannot hold them.
    fn push_leaf(&self, out: &mut Vec<u8>, row: usize, is_key: bool) {
        let start = out.len();
        if self.push_cell(out, row, false) == Kind::String || is_key {
            let text = out.split_off(start);
            if self.prints_utf8() || str::from_utf8(&text).is_ok() {
                push_json_string(out, &text)
            } else {
                push_base64(out, &text)
            }
        }
    }
}

pub(super) fn row_as_json(batch: &RecordBatch, row: usize) -> Result<Vec<u8>> {
    let (record, mut out): (ArrayRef, _) = (Arc::new(StructArray::from(batch.slice(row, 1))), Vec::new());
    Printer::new(&record, false)?.push_json(&mut out, 0);
    Ok(out)
}
