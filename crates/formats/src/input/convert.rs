//! Cells to Arrow arrays, a column at a time. CSV, JSON and Parquet's rarer conversions all come through here.
//!
//! Each type has a strict fast path for the spelling that programs write. A cell that it declines goes to
//! [`Rules::value`], which knows every spelling and is the only source of problems.

pub(super) mod fast;
mod numbers;
mod problem;
mod rules;
mod times;

pub(super) use numbers::{is_printed_double, plain_number, survives_as_float};
pub(super) use problem::{Problem, quote};
pub(super) use rules::{Rules, owned};

use super::cell::{Cell, Kind};
use crate::scan::window;
use arrow::array::{ArrayData, ArrayRef, BinaryViewArray, BooleanArray, StringViewArray, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use arrow::datatypes::{ArrowNativeType, DataType};
use std::sync::Arc;
use weir_types::text::{self, Value};
use weir_types::{Result, YqlType};

/// Builds one column. Every cell takes a row, so that columns stay aligned when one has a problem.
pub(super) struct Builder<'a> {
    values: Values,
    fallback: Fallback<'a>,
}

/// The bits of each value, by width. Booleans take a byte, and text takes a view.
enum Values {
    One(Vec<u8>),
    Two(Vec<u16>),
    Four(Vec<u32>),
    Eight(Vec<u64>),
    Sixteen(Vec<u128>),
}

macro_rules! each_width {
    ($values:expr, $slots:ident => $body:expr) => {
        match $values {
            Values::One($slots) => $body,
            Values::Two($slots) => $body,
            Values::Four($slots) => $body,
            Values::Eight($slots) => $body,
            Values::Sixteen($slots) => $body,
        }
    };
}

/// Values that were accepted, but that the rest of the input or the user may know better about.
#[derive(Default, Clone)]
pub(crate) struct Doubts {
    /// There was a number such as `1.234`, which is safe only in an input with no decimal comma.
    pub could_be_thousands: bool,
    /// A number that has one, or that has points between its thousands.
    pub decimal_comma: Option<String>,
    /// A note about a time given as a count, which would be a recent date in another unit.
    pub odd_count: Option<String>,
}

impl Doubts {
    pub fn merge(&mut self, other: Self) {
        self.could_be_thousands |= other.could_be_thousands;
        self.decimal_comma = self.decimal_comma.take().or(other.decimal_comma);
        self.odd_count = self.odd_count.take().or(other.odd_count);
    }
}

struct Fallback<'a> {
    ty: &'a YqlType,
    rules: &'a Rules,
    data: &'a [u8],
    is_utf8: bool,
    /// A set bit for each NULL, as far as the last one.
    nulls: Vec<u64>,
    /// Text that is not in the input as it stands.
    rewritten: Vec<u8>,
    scratch: Vec<u8>,
    problems: Vec<(usize, Problem)>,
    doubts: Doubts,
}

const REWRITTEN_BUFFER: u128 = 1;
/// Recent times as seconds, milliseconds or `YYYYMMDDhhmmss`.
const RECENT_IN_OTHER_UNITS: std::ops::Range<i64> = 1_000_000_000..21_000_000_000_000;

impl<'a> Builder<'a> {
    /// `data` is what the cells point into, with its padding.
    pub fn new(ty: &'a YqlType, rules: &'a Rules, data: &'a [u8]) -> Self {
        let values = match value_bytes(&ty.arrow_type()) {
            1 => Values::One(Vec::new()),
            2 => Values::Two(Vec::new()),
            4 => Values::Four(Vec::new()),
            8 => Values::Eight(Vec::new()),
            _ => Values::Sixteen(Vec::new()),
        };
        let (nulls, rewritten, scratch, problems, doubts) = Default::default();
        Self {
            values,
            fallback: Fallback { ty, rules, data, is_utf8: false, nulls, rewritten, scratch, problems, doubts },
        }
    }

    /// Makes room for `factor` times what is held now.
    pub fn reserve(&mut self, factor: f64) {
        let more = |len: usize| (len as f64 * (factor - 1.0)) as usize;
        each_width!(&mut self.values, slots => slots.reserve_exact(more(slots.len())));
        self.fallback.rewritten.reserve_exact(more(self.fallback.rewritten.len()));
    }

    /// Appends the cells, and returns those with a problem by their row in the column.
    /// `is_utf8` promises that the bytes of every cell are UTF-8.
    pub fn append(&mut self, cells: &[Cell], is_utf8: bool) -> impl Iterator<Item = (usize, Problem)> {
        use YqlType::*;
        let fallback = &mut self.fallback;
        fallback.is_utf8 = is_utf8;
        let (ty, rules, data) = (fallback.ty.required(), fallback.rules, fallback.data);
        let (low, high) = ty.range().map_or((0, 0), |range| range.into_inner());
        let (low, high) = (low.max(i64::MIN.into()) as i64, high.min(i64::MAX.into()) as i64);
        let checked = move |count: i64| (count >= low && count <= high).then_some(count);
        let mut short =
            fast::ShortDecimals { point: rules.decimal_separator.unwrap_or(b'.'), could_be_thousands: false };
        let plain_floats = short.point == b'.' && !rules.exact_floats;
        let utc = rules.zone.is_none();
        match (ty, &mut self.values) {
            (Bool, Values::One(slots)) => fallback.fill(slots, cells, |cell| fast::boolean(data, cell)),
            (Uint64, Values::Eight(slots)) => {
                fallback.fill(slots, cells, |cell| fast::digits(data, cell.start(), cell.len()))
            }
            (Int8 | Int16 | Int32 | Int64 | Uint8 | Uint16 | Uint32 | Interval | Interval64, values) => {
                each_width!(values, slots => fallback.fill(slots, cells, |cell| Some(checked(fast::integer(data, cell)?)? as _)));
            }
            (Double, Values::Eight(slots)) => fallback.fill(slots, cells, |cell| {
                let long = || plain_floats.then(|| fast::long_float::<f64>(data, cell))?;
                short.double(data, cell).or_else(long).map(f64::to_bits)
            }),
            (Float, Values::Four(slots)) if !rules.exact_floats => fallback.fill(slots, cells, |cell| {
                let long = || plain_floats.then(|| fast::long_float::<f32>(data, cell))?;
                short.float(data, cell).or_else(long).map(f32::to_bits)
            }),
            (Decimal { precision, scale }, Values::Sixteen(slots)) => {
                let limit = 10u128.pow((*precision).into());
                fallback.fill(slots, cells, |cell| short.decimal(data, cell, *scale, limit).map(|value| value as u128));
            }
            (Date | Date32, Values::Four(slots)) => {
                fallback.fill(slots, cells, |cell| Some(checked(fast::date(data, cell)?.into())? as u32));
            }
            (Datetime | Datetime64, Values::Eight(slots)) => fallback.fill(slots, cells, |cell| {
                let whole =
                    fast::instant(data, cell, utc).and_then(|(seconds, micros)| (micros == 0).then_some(seconds));
                Some(checked(whole.or_else(|| fast::time_count(data, cell))?)? as u64)
            }),
            (Timestamp | Timestamp64, Values::Eight(slots)) => {
                let mut early = None;
                fallback.fill(slots, cells, |cell| {
                    let micros = fast::instant(data, cell, utc).map(|(seconds, micros)| seconds * 1_000_000 + micros);
                    let count = || {
                        let count = fast::time_count(data, cell)?;
                        early = early.or(RECENT_IN_OTHER_UNITS.contains(&count).then_some(count));
                        Some(count)
                    };
                    Some(checked(micros.or_else(count)?)? as u64)
                });
                if let Some(count) = early {
                    let note = || format!("{count} was read as microseconds, which is a time in 1970");
                    fallback.doubts.odd_count.get_or_insert_with(note);
                }
            }
            (Utf8 | String | Yson, Values::Sixteen(slots)) if if *ty == Utf8 { is_utf8 } else { !rules.base64 } => {
                fallback.fill(slots, cells, |cell| cell.is_verbatim().then(|| view(data, cell.start(), cell.len(), 0)));
            }
            (Json, Values::Sixteen(slots)) if is_utf8 => fallback.fill(slots, cells, |cell| {
                let valid = cell.kind() == Kind::Nested || cell.is_verbatim() && text::is_json(cell.raw(data));
                valid.then(|| view(data, cell.start(), cell.len(), 0))
            }),
            (_, values) => each_width!(values, slots => fallback.fill(slots, cells, |_| None)),
        }
        fallback.doubts.could_be_thousands |= short.could_be_thousands;
        fallback.problems.drain(..)
    }

    /// `data` is the buffer that was given to [`Builder::new`].
    pub fn finish(self, data: &Buffer, doubts: &mut Doubts) -> Result<ArrayRef> {
        let Fallback { ty, mut nulls, rewritten, doubts: seen, .. } = self.fallback;
        doubts.merge(seen);
        let rows = each_width!(&self.values, slots => slots.len());
        let nulls = (!nulls.is_empty()).then(|| {
            nulls.resize(rows.div_ceil(64), 0);
            nulls.iter_mut().for_each(|word| *word = !*word);
            NullBuffer::new(BooleanBuffer::new(nulls.into(), 0, rows))
        });
        Ok(match (ty.arrow_type(), self.values) {
            (DataType::Boolean, Values::One(slots)) => {
                Arc::new(BooleanArray::new(BooleanBuffer::collect_bool(rows, |row| slots[row] != 0), nulls))
            }
            (layout @ (DataType::Utf8View | DataType::BinaryView), Values::Sixteen(views)) => {
                let (views, buffers) = (ScalarBuffer::from(views), vec![data.clone(), rewritten.into()]);
                if layout == DataType::BinaryView {
                    // SAFETY: `view` made each view from a range of the buffer that it names.
                    Arc::new(unsafe { BinaryViewArray::new_unchecked(views, buffers, nulls) })
                } else {
                    // SAFETY: as above. The fast paths take only cells promised to be UTF-8, and the fallback
                    // checks the others.
                    Arc::new(unsafe { StringViewArray::new_unchecked(views, buffers, nulls) })
                }
            }
            (layout, values) => {
                let values = each_width!(values, slots => Buffer::from_vec(slots));
                make_array(ArrayData::builder(layout).len(rows).add_buffer(values).nulls(nulls).build()?)
            }
        })
    }
}

/// What a row of an array takes, apart from long text.
pub(super) fn value_bytes(layout: &DataType) -> usize {
    layout.primitive_width().unwrap_or(if *layout == DataType::Boolean { 1 } else { 16 })
}

/// Arrow's view of some bytes. Sixteen bytes can be read at `start`.
#[inline(always)]
fn view(buffer: &[u8], start: usize, len: usize, buffer_index: u128) -> u128 {
    /// For each length up to 12 the bytes that go inline, and then the prefix of a longer value.
    const KEPT: [u128; 14] = {
        let mut masks = [u32::MAX as u128; 14];
        let mut len = 0;
        while len <= 12 {
            masks[len] = (1 << (8 * len)) - 1;
            len += 1;
        }
        masks
    };
    let head = u128::from_le_bytes(*window(buffer, start)) & KEPT[len.min(13)];
    let place = std::hint::select_unpredictable(len > 12, buffer_index as u64 | (start as u64) << 32, 0);
    len as u128 | head << 32 | u128::from(place) << 64
}

trait Slot: ArrowNativeType {
    fn from_bits(bits: u128) -> Self;
}

macro_rules! slots {
    ($($slot:ty),*) => {$(
        impl Slot for $slot {
            fn from_bits(bits: u128) -> Self {
                bits as Self
            }
        }
    )*};
}
slots!(u8, u16, u32, u64, u128);

impl Fallback<'_> {
    #[inline(never)]
    fn fill<T: Slot>(&mut self, slots: &mut Vec<T>, cells: &[Cell], mut fast: impl FnMut(Cell) -> Option<T>) {
        let first = slots.len();
        slots.reserve(cells.len());
        for (index, (slot, &cell)) in slots.spare_capacity_mut().iter_mut().zip(cells).enumerate() {
            slot.write(match fast(cell) {
                Some(value) => value,
                None => T::from_bits(self.convert(first + index, cell)),
            });
        }
        // SAFETY: there was room for every cell, and the loop wrote a slot for each.
        unsafe { slots.set_len(first + cells.len()) };
    }

    #[inline(never)]
    fn convert(&mut self, row: usize, cell: Cell) -> u128 {
        let nullable = self.ty.is_nullable();
        let is_null = nullable && cell.len() == 0 && matches!(cell.kind(), Kind::Null | Kind::Bare);
        match if is_null { Ok(None) } else { self.bits(cell) } {
            Ok(Some(bits)) => return bits,
            Ok(None) if nullable => {}
            Ok(None) => self.problems.push((row, Problem::Null)),
            Err(problem) => self.problems.push((row, problem)),
        }
        if self.nulls.len() <= row / 64 {
            self.nulls.resize(row / 64 + 64, 0);
        }
        self.nulls[row / 64] |= 1 << (row % 64);
        0
    }

    #[inline(never)]
    fn bits(&mut self, cell: Cell) -> Result<Option<u128>, Problem> {
        let (ty, kind) = (self.ty.required(), cell.kind());
        let start = self.rewritten.len();
        let as_it_is = match ty {
            YqlType::Utf8 => self.is_utf8,
            YqlType::String | YqlType::Yson => !self.rules.base64,
            _ => false,
        };
        if kind == Kind::Null {
            return Ok(None);
        } else if as_it_is && kind != Kind::Literal {
            cell.push_text(self.data, &mut self.rewritten)?;
        } else {
            let text = cell.text(self.data, &mut self.scratch)?;
            match self.rules.value(ty, text, kind, &mut self.doubts)? {
                None => return Ok(None),
                Some(Value::Bool(value)) => return Ok(Some(value.into())),
                Some(Value::Integer(count)) => return Ok(Some(count as u128)),
                Some(Value::Float(value)) if *ty == YqlType::Float => return Ok(Some((value as f32).to_bits().into())),
                Some(Value::Float(value)) => return Ok(Some(value.to_bits().into())),
                Some(Value::Bytes(bytes)) if *ty == YqlType::Uuid => {
                    return Ok(Some(u128::from_ne_bytes(*window(&bytes, 0))));
                }
                Some(Value::Bytes(bytes)) => self.rewritten.extend_from_slice(&bytes),
                Some(Value::Zoned(..)) => return Err(Problem::Malformed),
            }
        }
        let len = self.rewritten.len() - start;
        self.rewritten.extend_from_slice(&[0; 16]);
        let view = view(&self.rewritten, start, len, REWRITTEN_BUFFER);
        self.rewritten.truncate(if len > 12 { start + len } else { start });
        Ok(Some(view))
    }
}
