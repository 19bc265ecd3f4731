//! Encodes string columns: as a dictionary, or as packed lengths followed by the bytes.

use super::compression::Content;
use super::dictionary::{Dictionary, Limit, mix};
use super::packing::put_deltas;
use super::pages::{Chunk, Column};
use super::rank::{Bounds, Rank};
use arrow::array::{ByteView, GenericByteViewArray};
use arrow::buffer::Buffer;
use arrow::datatypes::ByteViewType;
use parquet::basic::Encoding;
use std::hash::BuildHasher;
use weir_types::Result;

/// A view holds a string of up to this length itself.
const INLINE_BYTES: usize = 12;
const MAX_DICTIONARY_BYTES: usize = 512 << 10;
/// Strings that average more than this are not worth hashing.
const MAX_DICTIONARY_AVERAGE_BYTES: usize = 1024;

/// Writes the values, which have no NULLs among them.
pub fn write<T: ByteViewType>(column: Column, values: &GenericByteViewArray<T>) -> Result<Chunk> {
    let (views, strings) = (&values.views()[..], Strings(values.data_buffers()));
    let total_bytes: usize = views.iter().map(|&view| length(view)).sum();
    if total_bytes / views.len() <= MAX_DICTIONARY_AVERAGE_BYTES
        && let Some(dictionary) = strings.dictionary(views, column.dictionary_limit())
        && dictionary.entries.iter().map(|&view| length(view)).sum::<usize>() <= MAX_DICTIONARY_BYTES
    {
        let (mut entries, mut ranks) = (Vec::new(), Vec::new());
        for &view in &dictionary.entries {
            entries.extend_from_slice(&(view as u32).to_le_bytes());
            ranks.push(strings.append(&mut entries, view));
        }
        let bounds =
            |rows| Rank::bounds(<[u16]>::iter(&dictionary.indices[rows]).map(|&index| ranks[usize::from(index)]));
        let chunk = column.write_with_dictionary(&dictionary, &entries, bounds)?;
        return Ok(Chunk { string_bytes: entries.len(), ..chunk });
    }
    let mut lengths = Vec::new();
    let chunk = column.write(Encoding::DELTA_LENGTH_BYTE_ARRAY, Content::Text, total_bytes, |rows, out| {
        lengths.clear();
        lengths.extend(views[rows.clone()].iter().map(|&view| length(view) as i64));
        put_deltas(out, &lengths, true);
        strings.append_all(out, &views[rows])
    })?;
    Ok(Chunk { string_bytes: total_bytes, ..chunk })
}

#[inline]
fn length(view: u128) -> usize {
    view as u32 as usize
}

/// The buffers that views point into.
#[derive(Clone, Copy)]
struct Strings<'a>(&'a [Buffer]);

impl<'a> Strings<'a> {
    /// A string that is not inline, and whatever follows it in its buffer.
    #[inline]
    fn onwards(self, view: u128) -> &'a [u8] {
        let ByteView { buffer_index, offset, .. } = view.into();
        &self.0[buffer_index as usize][offset as usize..]
    }

    #[inline]
    fn long(self, view: u128) -> &'a [u8] {
        &self.onwards(view)[..length(view)]
    }

    fn dictionary(self, views: &[u128], limit: Limit) -> Option<Dictionary<u128>> {
        let hasher = foldhash::fast::RandomState::default();
        let hash = |view: u128| match length(view) {
            ..=INLINE_BYTES => mix(view as u64, (view >> 64) as u64),
            _ => hasher.hash_one(self.long(view)),
        };
        let equal = |left: u128, right: u128| {
            left == right
                || (left as u64 == right as u64 && length(left) > INLINE_BYTES && self.long(left) == self.long(right))
        };
        Dictionary::build(views, limit, hash, equal)
    }

    fn append_all(self, out: &mut Vec<u8>, views: &[u128]) -> Bounds {
        Rank::bounds(views.iter().map(|&view| self.append(out, view)))
    }

    /// Copying a fixed number of bytes and dropping the excess is much quicker than a short copy of any length.
    #[inline]
    fn append(self, out: &mut Vec<u8>, view: u128) -> Rank {
        let (len, end) = (length(view), out.len() + length(view));
        if len <= INLINE_BYTES {
            out.extend_from_slice(&(view >> 32).to_le_bytes());
            out.truncate(end);
            return Rank::of_unsigned(((view >> 32) as u64).swap_bytes());
        }
        let source = self.onwards(view);
        match source.first_chunk::<48>() {
            Some(padded) if len <= padded.len() => {
                out.extend_from_slice(padded);
                out.truncate(end);
            }
            _ => out.extend_from_slice(&source[..len]),
        }
        Rank::of_bytes(source)
    }
}
