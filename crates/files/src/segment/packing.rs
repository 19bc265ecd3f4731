//! Parquet's bit-level encodings: varints, bit-packed runs and packed deltas.

use multiversion::multiversion;

/// Values that share a bit width: a miniblock of deltas.
const GROUP: usize = 64;
const GROUPS_PER_BLOCK: usize = 4;
const DELTA_BLOCK: usize = GROUP * GROUPS_PER_BLOCK;

#[inline]
pub fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub fn put_zigzag(out: &mut Vec<u8>, value: i64) {
    put_varint(out, (value << 1 ^ value >> 63) as u64);
}

pub fn bit_width(largest: u64) -> usize {
    (u64::BITS - largest.leading_zeros()) as usize
}

/// Calls a macro with the numbers from 0 to 63.
macro_rules! with_each_of_64 {
    ($callback:ident) => {
        $callback!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32 33 34 35 36 37
            38 39 40 41 42 43 44 45 46 47 48 49 50 51 52 53 54 55 56 57 58 59 60 61 62 63)
    };
}

/// Appends `WIDTH` bits of each value. With the loop unrolled, every shift and index is a constant.
fn pack<const WIDTH: usize>(values: &[u64; GROUP], out: &mut Vec<u8>) {
    #[inline(always)]
    fn put<const WIDTH: usize>(words: &mut [u64; WIDTH], index: usize, value: u64) {
        let (word, shift) = (index * WIDTH / 64, index * WIDTH % 64);
        words[word] |= value << shift;
        if shift + WIDTH > 64 {
            words[word + 1] |= value >> (64 - shift);
        }
    }
    let mut words = [0; WIDTH];
    macro_rules! unrolled {
        ($($index:literal)*) => { $(put(&mut words, $index, values[$index]);)* };
    }
    with_each_of_64!(unrolled);
    out.extend_from_slice(bytemuck::cast_slice(&words));
}

fn pack_group(values: &[u64; GROUP], width: usize, out: &mut Vec<u8>) {
    macro_rules! by_width {
        ($($index:literal)*) => { [$(pack::<{ $index + 1 }>),*] };
    }
    type Packer = fn(&[u64; GROUP], &mut Vec<u8>);
    static PACKERS: [Packer; 64] = with_each_of_64!(by_width);
    if width > 0 {
        PACKERS[width - 1](values, out);
    }
}

/// The indices of a dictionary page: their width, then one bit-packed run.
#[multiversion(targets("x86_64+avx2"))]
pub fn put_indices(out: &mut Vec<u8>, indices: &[u16], width: usize) {
    out.push(width as u8);
    let octets = indices.len().div_ceil(8);
    put_varint(out, (octets << 1 | 1) as u64);
    let end = out.len() + octets * width;
    let mut group = [0; GROUP];
    for indices in indices.chunks(GROUP) {
        group.iter_mut().zip(indices).for_each(|(wide, &index)| *wide = index.into());
        pack_group(&group, width, out);
    }
    out.truncate(end);
}

/// `DELTA_BINARY_PACKED`. With `narrow` the values are 32-bit ones, whose differences wrap at that size.
#[multiversion(targets("x86_64+avx2"))]
pub fn put_deltas(out: &mut Vec<u8>, values: &[i64], narrow: bool) {
    let wrap = |value: i64| if narrow { i64::from(value as i32) } else { value };
    for number in [DELTA_BLOCK, GROUPS_PER_BLOCK, values.len()] {
        put_varint(out, number as u64);
    }
    put_zigzag(out, values.first().copied().map_or(0, wrap));
    let mut block = [0u64; DELTA_BLOCK];
    for (before, after) in values.chunks(DELTA_BLOCK).zip(values.get(1..).unwrap_or_default().chunks(DELTA_BLOCK)) {
        let mut least = i64::MAX;
        for ((slot, before), after) in block.iter_mut().zip(before).zip(after) {
            let delta = wrap(after.wrapping_sub(*before));
            least = least.min(delta);
            *slot = delta as u64;
        }
        block[after.len()..].fill(least as u64);
        put_zigzag(out, least);
        let widths = out.len();
        out.extend_from_slice(&[0; GROUPS_PER_BLOCK]);
        for (index, group) in block.as_chunks_mut::<GROUP>().0.iter_mut().enumerate() {
            let mut bits = 0;
            for delta in group.iter_mut() {
                *delta = delta.wrapping_sub(least as u64);
                bits |= *delta;
            }
            out[widths + index] = bit_width(bits) as u8;
            pack_group(group, bit_width(bits), out);
        }
    }
}

/// Roughly the bits that [`put_deltas`] takes for each value, judged from a few places.
pub fn delta_bits(values: &[i64]) -> usize {
    const PLACES: usize = 4;
    let width = |place: usize| {
        let stretch = values[place * values.len() / PLACES..].windows(2).take(GROUP);
        let deltas = stretch.map(|pair| pair[1].wrapping_sub(pair[0]));
        let (low, high) = deltas.fold((i64::MAX, i64::MIN), |(low, high), delta| (low.min(delta), high.max(delta)));
        bit_width(high.wrapping_sub(low) as u64)
    };
    (0..PLACES).map(width).sum::<usize>() / PLACES
}
