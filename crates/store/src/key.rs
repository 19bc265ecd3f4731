//! Keys as bytes that compare as the keys do.
//!
//! Each column is the byte 0 for NULL, or the byte 1 and the value. Numbers are big-endian with the
//! sign bit flipped. Strings write a zero byte as `00 FF` and end with `00 00`. So the encoding of
//! some leading columns is a prefix of the whole key's, and `FF` sorts after whatever can follow it.

use crate::catalog::{ColumnId, Table, TypedColumn};
use crate::cells::{CellBuilder, Cells, cell_width};
use arrow::array::{Array, ArrayRef};
use arrow::datatypes::DataType;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::hash::{Hash, Hasher};
use std::ops::{Bound, Deref, Range};
use std::sync::Arc;
use weir_types::footprint::value_bytes;
use weir_types::text::Formatter;
use weir_types::{Cause, Error, Result, bail, error};

pub type Key = Arc<[u8]>;

const AFTER_ALL: u8 = 0xFF;

/// A span of a table's keys. The default is all of them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyRange {
    pub(crate) start: Key,
    /// Excluded.
    pub(crate) end: Option<Key>,
}

impl KeyRange {
    pub fn all() -> Self {
        Self::default()
    }

    /// Each bound is a key prefix: a one-row array for each leading key column. NULL sorts first.
    /// Including or excluding a prefix includes or excludes every key that starts with it.
    pub fn new(table: &Table, start: Bound<&[ArrayRef]>, end: Bound<&[ArrayRef]>) -> Result<Self> {
        let equal = |prefix| Ok::<_, Error>(Self::starting_with(&encode_prefix(table, prefix)?));
        let start = match start {
            Bound::Included(prefix) => equal(prefix)?.start,
            Bound::Excluded(prefix) => equal(prefix)?.end.unwrap_or_default(),
            Bound::Unbounded => Key::default(),
        };
        let end = match end {
            Bound::Included(prefix) => equal(prefix)?.end,
            Bound::Excluded(prefix) => Some(equal(prefix)?.start),
            Bound::Unbounded => None,
        };
        Ok(Self { start, end })
    }

    pub(crate) fn none() -> Self {
        Self { start: Key::default(), end: Some(Key::default()) }
    }

    pub(crate) fn starting_with(prefix: &[u8]) -> Self {
        Self::spanning(prefix, prefix)
    }

    /// From `first` to `last`, both included.
    pub(crate) fn spanning(first: &[u8], last: &[u8]) -> Self {
        Self { start: first.into(), end: Some(last.iter().copied().chain([AFTER_ALL]).collect()) }
    }

    /// The smallest range around ranges that are in order and disjoint.
    pub(crate) fn hull(ranges: &[Self]) -> Self {
        match (ranges.first(), ranges.last()) {
            (Some(first), Some(last)) => Self { start: first.start.clone(), end: last.end.clone() },
            _ => Self::none(),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.ends_before(&self.start)
    }

    pub(crate) fn ends_before(&self, key: &[u8]) -> bool {
        self.end.as_deref().is_some_and(|end| end <= key)
    }

    pub(crate) fn intersection(&self, other: &Self) -> Self {
        Self { start: (&self.start).max(&other.start).clone(), end: self.end.iter().chain(&other.end).min().cloned() }
    }
}

pub fn encode_prefix(table: &Table, prefix: &[ArrayRef]) -> Result<Key> {
    if !(1..=table.key.len()).contains(&prefix.len()) || prefix.iter().any(|array| array.len() != 1) {
        bail!(BadRequest, "a key prefix of `{}` needs from 1 to {} values", table.path, table.key.len());
    }
    table.check_types(&table.key[..prefix.len()], prefix)?;
    Ok(Keys::encode(prefix).key(0))
}

/// A one-row array for each column that the key or prefix has.
pub fn decode(table: &Table, key: &[u8]) -> Result<Vec<ArrayRef>> {
    let mut bytes = key.iter().copied();
    let mut arrays = Vec::new();
    for (_, data_type) in table.typed(&table.key)? {
        let Some(tag) = bytes.next() else { break };
        let mut builder = CellBuilder::new(&data_type, 1);
        builder.push((tag == Keys::VALUE).then(|| Form::of(&data_type).read(&mut bytes)).as_deref());
        arrays.push(builder.finish()?);
    }
    Ok(arrays)
}

/// A key or a prefix as `name = value, ...`, cut short if it is long.
pub fn describe(table: &Table, key: &[u8]) -> Result<String> {
    let mut text = Vec::new();
    for (column, array) in table.key.iter().filter_map(|&id| table.column(id)).zip(decode(table, key)?) {
        text.extend(if text.is_empty() { "" } else { ", " }.bytes().chain(column.name.bytes()).chain(*b" = "));
        if array.is_null(0) {
            text.extend(b"NULL");
        } else {
            Formatter::new(column.ty.required(), &array)?.push(&mut text, 0);
        }
    }
    Ok(String::from_utf8_lossy(&text).chars().take(500).collect())
}

/// The error of an INSERT whose key is taken.
pub fn conflict(table: &Table, key: &[u8]) -> Error {
    match describe(table, key) {
        Ok(key) => error!(Precondition, "Conflict with existing key ({key}) in `{}`; UPSERT overwrites it", table.path)
            .because(Cause::TakenKey),
        Err(error) => error,
    }
}

/// How one column's cells are written in a key.
#[derive(Clone, Copy)]
enum Form {
    Number { width: usize, sign: u8 },
    Verbatim { width: usize },
    Escaped,
}

impl Form {
    fn of(data_type: &DataType) -> Self {
        match (data_type, cell_width(data_type)) {
            (_, None) => Self::Escaped,
            (DataType::Boolean | DataType::FixedSizeBinary(_), Some(width)) => Self::Verbatim { width },
            (_, Some(width)) => Self::Number { width, sign: if data_type.is_unsigned_integer() { 0 } else { 0x80 } },
        }
    }

    #[inline]
    fn write(self, cell: &[u8], out: &mut Vec<u8>) {
        match self {
            Self::Number { sign, .. } => {
                let start = out.len();
                match <[u8; 8]>::try_from(cell) {
                    Ok(word) => out.extend_from_slice(&u64::from_le_bytes(word).to_be_bytes()),
                    Err(_) => out.extend(cell.iter().rev()),
                }
                out[start] ^= sign;
            }
            Self::Verbatim { .. } => out.extend_from_slice(cell),
            Self::Escaped => {
                if memchr::memchr(0, cell).is_some() {
                    out.extend(
                        cell.iter().flat_map(|&byte| [byte, AFTER_ALL].into_iter().take(1 + usize::from(byte == 0))),
                    );
                } else {
                    out.extend_from_slice(cell);
                }
                out.extend_from_slice(&[0, 0]);
            }
        }
    }

    fn read(self, bytes: &mut impl Iterator<Item = u8>) -> Vec<u8> {
        match self {
            Self::Number { width, sign } => {
                let mut cell = bytes.take(width).collect_vec();
                cell[0] ^= sign;
                cell.reverse();
                cell
            }
            Self::Verbatim { width } => bytes.take(width).collect(),
            Self::Escaped => {
                std::iter::from_fn(|| bytes.next().filter(|&byte| byte != 0 || bytes.next() == Some(AFTER_ALL)))
                    .collect()
            }
        }
    }
}

/// Whether keys of these columns are [`Keys::Words`], unless one is NULL.
pub fn is_one_number(key: &[TypedColumn]) -> bool {
    matches!(key, [(_, layout)] if layout.primitive_width().is_some_and(|width| width <= size_of::<u64>()))
}

/// The encodings of an array of numbers of up to 8 bytes with no NULL, and their width.
fn words_of(array: &ArrayRef) -> Option<(Vec<u64>, usize)> {
    fn widen<T: Copy + Into<u64>>(values: &[T], flip: u64) -> Vec<u64> {
        values.iter().map(|&value| value.into() ^ flip).collect()
    }
    let (Form::Number { width: width @ ..=8, sign }, 0) = (Form::of(array.data_type()), array.null_count()) else {
        return None;
    };
    let (bytes, flip) = (weir_files::fixed_bytes(array, width), u64::from(sign) << (8 * (width - 1)));
    let words = match width {
        1 => widen::<u8>(bytes.typed_data(), flip),
        2 => widen::<u16>(bytes.typed_data(), flip),
        4 => widen::<u32>(bytes.typed_data(), flip),
        _ => widen::<u64>(bytes.typed_data(), flip),
    };
    Some((words, width))
}

/// The keys of many rows.
pub enum Keys {
    /// One number of `width` bytes that is never NULL: its encoding, read as an integer.
    Words { words: Vec<u64>, width: usize },
    /// Key `i` is `bytes[offsets[i]..offsets[i + 1]]`.
    Bytes { bytes: Vec<u8>, offsets: Vec<usize> },
}

/// One of [`Keys`], without an allocation.
pub enum KeyRef<'a> {
    Word { bytes: [u8; 9], start: usize },
    Bytes(&'a [u8]),
}

impl Deref for KeyRef<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Word { bytes, start } => &bytes[*start..],
            Self::Bytes(bytes) => bytes,
        }
    }
}

impl PartialEq for KeyRef<'_> {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for KeyRef<'_> {}

impl Hash for KeyRef<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write(self);
    }
}

impl Keys {
    pub const NULL: u8 = 0;
    pub const VALUE: u8 = 1;

    /// From one array for each key column, or for some leading ones.
    pub fn encode(arrays: &[ArrayRef]) -> Self {
        if let [array] = arrays
            && let Some((words, width)) = words_of(array)
        {
            return Self::Words { words, width };
        }
        let rows = arrays.first().map_or(0, |array| array.len());
        if let Some(keys) = Self::of_numbers(arrays, rows) {
            return keys;
        }
        let columns = arrays.iter().map(|array| (Form::of(array.data_type()), Cells::new(array))).collect_vec();
        let mut bytes = Vec::with_capacity(arrays.iter().map(|array| value_bytes(array) + rows).sum());
        let mut offsets = Vec::with_capacity(rows + 1);
        offsets.push(0);
        for row in 0..rows {
            for (form, cells) in &columns {
                match cells.get(row) {
                    Some(cell) => {
                        bytes.push(Self::VALUE);
                        form.write(cell, &mut bytes);
                    }
                    None => bytes.push(Self::NULL),
                }
            }
            offsets.push(bytes.len());
        }
        Self::Bytes { bytes, offsets }
    }

    /// Keys of several numbers without NULLs all have one length, so they can be filled a column at a time.
    fn of_numbers(arrays: &[ArrayRef], rows: usize) -> Option<Self> {
        let columns: Vec<_> = arrays.iter().map(words_of).collect::<Option<_>>()?;
        let len: usize = columns.iter().map(|(_, width)| 1 + width).sum();
        let mut bytes = vec![0; rows * len + size_of::<u64>()];
        let mut start = 0;
        for (words, width) in columns {
            for (at, word) in (start..).step_by(len).zip(words) {
                // A whole word is merged in, because that is quicker than copying `width` bytes.
                let (tag, rest) = bytes[at..].split_first_mut()?;
                let value = rest.first_chunk_mut()?;
                (*tag, *value) = (Self::VALUE, (u64::from_be_bytes(*value) | word << (64 - 8 * width)).to_be_bytes());
            }
            start += 1 + width;
        }
        Some(Self::Bytes { bytes, offsets: (0..=rows).map(|row| row * len).collect() })
    }

    /// From a batch whose `columns` include the `key` columns.
    pub fn of_columns(key: &[ColumnId], columns: &[ColumnId], arrays: &[ArrayRef]) -> Self {
        let position = |id| columns.iter().position(|column| column == id).expect("the key columns were checked");
        Self::encode(&key.iter().map(|id| arrays[position(id)].clone()).collect_vec())
    }

    pub fn concat<'a>(parts: impl Iterator<Item = (&'a Self, Range<usize>)> + Clone) -> Self {
        let words: Option<Vec<_>> = parts.clone().map(|(keys, rows)| Some(&keys.words()?[rows])).collect();
        if let (Some(words), Some((Self::Words { width, .. }, _))) = (words, parts.clone().next()) {
            return Self::Words { words: words.concat(), width: *width };
        }
        let (mut bytes, mut offsets) = (Vec::new(), vec![0]);
        for key in parts.flat_map(|(keys, rows)| rows.map(|row| keys.get(row))) {
            bytes.extend_from_slice(&key);
            offsets.push(bytes.len());
        }
        Self::Bytes { bytes, offsets }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Words { words, .. } => words.len(),
            Self::Bytes { offsets, .. } => offsets.len() - 1,
        }
    }

    pub fn memory_bytes(&self) -> usize {
        match self {
            Self::Words { words, .. } => size_of_val(&words[..]),
            Self::Bytes { bytes, offsets } => bytes.capacity() + size_of_val(&offsets[..]),
        }
    }

    pub fn words(&self) -> Option<&[u64]> {
        match self {
            Self::Words { words, .. } => Some(words),
            Self::Bytes { .. } => None,
        }
    }

    #[inline]
    pub fn get(&self, row: usize) -> KeyRef<'_> {
        match self {
            Self::Words { words, width } => {
                let (mut bytes, start) = ([0; 9], 8 - width);
                bytes[1..].copy_from_slice(&words[row].to_be_bytes());
                bytes[start] = Self::VALUE;
                KeyRef::Word { bytes, start }
            }
            Self::Bytes { bytes, offsets } => KeyRef::Bytes(&bytes[offsets[row]..offsets[row + 1]]),
        }
    }

    pub fn key(&self, row: usize) -> Key {
        (*self.get(row)).into()
    }

    pub fn to_vec(&self) -> Vec<Key> {
        (0..self.len()).map(|row| self.key(row)).collect()
    }

    /// Among `rows`, whose keys ascend: the row that has `key`, or the first that has a greater one.
    pub fn search(&self, rows: Range<usize>, key: &[u8]) -> std::result::Result<usize, usize> {
        if let (Self::Words { words, width }, [Self::VALUE, number @ ..]) = (self, key)
            && number.len() == *width
        {
            let word = number.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
            let start = rows.start;
            return search_words(&words[rows], word).map(|at| start + at).map_err(|at| start + at);
        }
        let Range { mut start, mut end } = rows;
        while start < end {
            let middle = start.midpoint(end);
            match (*self.get(middle)).cmp(key) {
                std::cmp::Ordering::Less => start = middle + 1,
                std::cmp::Ordering::Equal => return Ok(middle),
                std::cmp::Ordering::Greater => end = middle,
            }
        }
        Err(start)
    }
}

/// As `binary_search`, but it starts where even spacing would put the word, and so reads fewer lines of memory.
fn search_words(words: &[u64], word: u64) -> std::result::Result<usize, usize> {
    let (Some(&first), Some(&last), 64..) = (words.first(), words.last(), words.len()) else {
        return words.binary_search(&word);
    };
    let rows_per_unit = (words.len() - 1) as f64 / (last - first) as f64;
    let from = |at: usize| {
        let rows = (word.abs_diff(words[at]) as f64 * rows_per_unit + 0.5) as usize;
        if word < words[at] { at.saturating_sub(rows) } else { at.saturating_add(rows).min(words.len() - 1) }
    };
    let guess = from(from(0));
    if words[guess] == word {
        return Ok(guess);
    }
    let mut reach = 8;
    loop {
        let (start, end) = (guess.saturating_sub(reach), (guess + reach).min(words.len()));
        if (start == 0 || words[start] <= word) && (end == words.len() || word <= words[end - 1]) {
            return words[start..end].binary_search(&word).map(|at| start + at).map_err(|at| start + at);
        }
        reach *= 8;
    }
}
