//! Encodes columns of fixed width.
//!
//! Whatever can be is stored as integers: packed deltas, a dictionary, or plain. That includes
//! floats that are all exactly some integer over one power of ten, as prices and readings are.
//! Those are Parquet decimals in the file, and come back bit for bit.

use super::compression::Content;
use super::dictionary::{Dictionary, mix};
use super::fixed_bytes;
use super::packing::{delta_bits, put_deltas};
use super::pages::{Chunk, Column, Purpose};
use super::rank::{Bounds, Rank};
use arrow::array::{Array, ArrayRef, AsArray, make_array};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{ArrowNativeType, DataType, Decimal64Type, Decimal128Type, Float32Type, Float64Type};
use multiversion::multiversion;
use parquet::basic::Encoding;
use std::sync::Arc;
use weir_types::{Result, bail};

/// Up to this many bits a value, deltas are small enough that a dictionary is not worth looking for.
const SMALL_DELTA_BITS: usize = 16;
const INT64_DIGITS: u8 = 18;
const MAX_FLOAT_SCALE: i8 = 12;
/// Adding this to a float under 2^51 leaves the nearest integer in the low bits.
const ROUNDER: f64 = (3u64 << 51) as f64;

/// Writes the values, which have no NULLs among them, and gives the type that the file declares.
pub fn write(column: Column, values: &ArrayRef) -> Result<(DataType, Chunk)> {
    let data_type = values.data_type().clone();
    let chunk = match &data_type {
        DataType::Boolean => {
            let bits = values.as_boolean().values();
            column.write(Encoding::PLAIN, Content::Numbers, 0, |rows, out| {
                let page = bits.slice(rows.start, rows.len());
                out.extend_from_slice(&page.sliced()[..rows.len().div_ceil(8)]);
                let set = page.count_set_bits();
                (Rank((set == rows.len()).into()), Rank((set > 0).into()))
            })?
        }
        &DataType::FixedSizeBinary(width) => {
            let (bytes, width) = (fixed_bytes(values, width as usize), width as usize);
            column.write(Encoding::PLAIN, Content::Numbers, bytes.len(), |rows, out| {
                out.extend_from_slice(&bytes[rows.start * width..rows.end * width]);
                Rank::bounds(out.chunks(width).map(Rank::of_bytes))
            })?
        }
        &DataType::Decimal128(_, scale) => {
            let wide = values.as_primitive::<Decimal128Type>().values();
            let limit = 10u128.pow(INT64_DIGITS.into());
            if scale <= INT64_DIGITS as i8 && wide.iter().all(|value| value.unsigned_abs() < limit) {
                let integers: Vec<i64> = wide.iter().map(|&value| value as i64).collect();
                let chunk = write_integers(column, &integers, Shape::INT64, signed_bounds)?;
                return Ok((DataType::Decimal64(INT64_DIGITS, scale), chunk));
            }
            column.write(Encoding::PLAIN, Content::Numbers, wide.inner().len(), |rows, out| {
                wide[rows.clone()].iter().for_each(|value| out.extend_from_slice(&value.to_be_bytes()));
                Rank::bounds(wide[rows].iter().copied().map(Rank::of_wide))
            })?
        }
        DataType::Float32 | DataType::Float64 => return write_floats(column, values),
        _ => {
            let Some(integers) = widen(values) else { bail!(Internal, "a segment cannot hold {data_type}") };
            let shape = Shape { narrow: data_type.primitive_width() < Some(8), ..Shape::INT64 };
            let bounds = if data_type == DataType::UInt64 { unsigned_bounds } else { signed_bounds };
            write_integers(column, &integers, shape, bounds)?
        }
    };
    Ok((data_type, chunk))
}

/// Turns what the decoder gives back into the type that was written.
pub fn restore(array: ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    Ok(match (array.data_type(), data_type) {
        (stored, _) if stored == data_type => array,
        (&DataType::Decimal64(_, scale), _) => {
            let (integers, divisor) = (array.as_primitive::<Decimal64Type>(), power_of_ten(scale));
            match data_type {
                DataType::Float64 => Arc::new(integers.unary::<_, Float64Type>(|value| to_float(value) / divisor)),
                DataType::Float32 => {
                    Arc::new(integers.unary::<_, Float32Type>(|value| (to_float(value) / divisor) as f32))
                }
                DataType::Decimal128(..) => {
                    Arc::new(integers.unary::<_, Decimal128Type>(i128::from).with_data_type(data_type.clone()))
                }
                _ => bail!(Damaged, "a column holds decimals where {data_type} was expected"),
            }
        }
        _ => make_array(array.into_data().into_builder().data_type(data_type.clone()).build()?),
    })
}

/// The values of an integer or time array as `i64`. A `Uint64` keeps its bits.
pub fn widen(array: &ArrayRef) -> Option<ScalarBuffer<i64>> {
    fn each<T: ArrowNativeType + Into<i64>>(array: &ArrayRef) -> ScalarBuffer<i64> {
        fixed_bytes(array, size_of::<T>()).typed_data::<T>().iter().map(|&value| value.into()).collect()
    }
    Some(match array.data_type() {
        DataType::Int8 => each::<i8>(array),
        DataType::Int16 => each::<i16>(array),
        DataType::Int32 | DataType::Date32 => each::<i32>(array),
        DataType::UInt8 => each::<u8>(array),
        DataType::UInt16 => each::<u16>(array),
        DataType::UInt32 => each::<u32>(array),
        DataType::Int64 | DataType::UInt64 | DataType::Timestamp(..) | DataType::Duration(_) => {
            fixed_bytes(array, 8).into()
        }
        _ => return None,
    })
}

#[derive(Clone, Copy)]
struct Shape {
    /// Four bytes in the file, not eight.
    narrow: bool,
    /// The bits of floats, which Parquet cannot store as deltas.
    is_float: bool,
}

impl Shape {
    const INT64: Self = Self { narrow: false, is_float: false };

    fn put_plain(self, out: &mut Vec<u8>, values: &[i64]) {
        if self.narrow {
            out.extend(values.iter().flat_map(|&value| (value as i32).to_le_bytes()));
        } else {
            out.extend_from_slice(bytemuck::cast_slice(values));
        }
    }
}

fn write_integers(column: Column, values: &[i64], shape: Shape, bounds: impl Fn(&[i64]) -> Bounds) -> Result<Chunk> {
    let plain_bits = if shape.narrow { 32 } else { 64 };
    let bits = if shape.is_float { plain_bits } else { delta_bits(values) };
    if bits > SMALL_DELTA_BITS
        && let Some(dictionary) = Dictionary::build(
            values,
            column.dictionary_limit(),
            |value| mix(value as u64, 0),
            |left, right| left == right,
        )
    {
        let mut entries = Vec::new();
        shape.put_plain(&mut entries, &dictionary.entries);
        return column.write_with_dictionary(&dictionary, &entries, |rows| bounds(&values[rows]));
    }
    let as_deltas = bits + 4 < plain_bits;
    let encoding = if as_deltas { Encoding::DELTA_BINARY_PACKED } else { Encoding::PLAIN };
    column.write(encoding, Content::Numbers, 0, |rows, out| {
        let values = &values[rows];
        if as_deltas {
            put_deltas(out, values, shape.narrow)
        } else {
            shape.put_plain(out, values)
        }
        bounds(values)
    })
}

#[multiversion(targets("x86_64+avx2"))]
fn signed_bounds(values: &[i64]) -> Bounds {
    Rank::bounds(values.iter().copied().map(Rank))
}

#[multiversion(targets("x86_64+avx2"))]
fn unsigned_bounds(values: &[i64]) -> Bounds {
    Rank::bounds(values.iter().map(|&value| Rank::of_unsigned(value as u64)))
}

fn write_floats(column: Column, array: &ArrayRef) -> Result<(DataType, Chunk)> {
    let narrow = *array.data_type() == DataType::Float32;
    let floats: ScalarBuffer<f64> = match array.as_primitive_opt::<Float32Type>() {
        Some(array) => array.values().iter().map(|&value| f64::from(value)).collect(),
        None => array.as_primitive::<Float64Type>().values().clone(),
    };
    let float_bounds = |low, high| Rank::of_float(low).zip(Rank::of_float(high)).unwrap_or(Rank::UNBOUNDED);
    if column.pages.purpose == Purpose::Segment
        && let Some((scale, integers)) = as_decimals(&floats, narrow)
    {
        let chunk = write_integers(column, &integers, Shape::INT64, |values| {
            let (Rank(low), Rank(high)) = signed_bounds(values);
            let float = |value: i64| at_precision(value as f64 / power_of_ten(scale), narrow);
            float_bounds(float(low), float(high))
        })?;
        return Ok((DataType::Decimal64(INT64_DIGITS, scale), chunk));
    }
    let bits: ScalarBuffer<i64> = match array.as_primitive_opt::<Float32Type>() {
        Some(array) => array.values().iter().map(|value| i64::from(value.to_bits())).collect(),
        None => floats.into_inner().into(),
    };
    let chunk = write_integers(column, &bits, Shape { narrow, is_float: true }, |values| {
        // Flipping all but the sign of a negative float orders the bits as the floats, with NaN at the ends.
        let (Rank(low), Rank(high)) = ordered_bit_bounds(values, if narrow { 32 } else { 0 });
        let float = |ordered: i64| match flip_negative(ordered) as u64 {
            bits if narrow => f32::from_bits((bits >> 32) as u32).into(),
            bits => f64::from_bits(bits),
        };
        float_bounds(float(low), float(high))
    })?;
    Ok((array.data_type().clone(), chunk))
}

#[inline]
fn flip_negative(bits: i64) -> i64 {
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

#[multiversion(targets("x86_64+avx2"))]
fn ordered_bit_bounds(values: &[i64], shift: u32) -> Bounds {
    Rank::bounds(values.iter().map(|&bits| Rank(flip_negative(bits << shift))))
}

fn power_of_ten(scale: i8) -> f64 {
    10u64.pow(scale.clamp(0, INT64_DIGITS as i8) as u32) as f64
}

/// Exact for an integer under 2^51, and unlike a cast it needs no scalar instruction.
#[inline]
fn to_float(value: i64) -> f64 {
    f64::from_bits(ROUNDER.to_bits().wrapping_add(value as u64)) - ROUNDER
}

#[inline]
fn at_precision(value: f64, narrow: bool) -> f64 {
    if narrow { f64::from(value as f32) } else { value }
}

/// The least scale at which every float is an integer that [`restore`] turns back into it.
fn as_decimals(floats: &[f64], narrow: bool) -> Option<(i8, Vec<i64>)> {
    let mut integers = Vec::with_capacity(floats.len());
    let fits = |&scale: &i8| {
        integers.clear();
        let (first, rest) = floats.split_at(floats.len().min(16));
        [first]
            .into_iter()
            .chain(rest.chunks(1024))
            .all(|floats| push_scaled(&mut integers, floats, power_of_ten(scale), narrow))
    };
    (0..=MAX_FLOAT_SCALE).find(fits).map(|scale| (scale, integers))
}

#[multiversion(targets("x86_64+avx2"))]
fn push_scaled(integers: &mut Vec<i64>, floats: &[f64], factor: f64, narrow: bool) -> bool {
    let start = integers.len();
    integers.resize(start + floats.len(), 0);
    let mut differences = 0;
    for (integer, &float) in integers[start..].iter_mut().zip(floats) {
        *integer = (float * factor + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()) as i64;
        differences |= at_precision(to_float(*integer) / factor, narrow).to_bits() ^ float.to_bits();
        differences |= (integer.wrapping_add(1 << 50) as u64) >> 51;
    }
    differences == 0
}
