//! Where the members are in a batch of JSON objects, found by the pass that checks them.
//!
//! Objects in one column mostly have the same keys in the same order. So the text before each value is first
//! compared with that in the row before, and a name is looked for only in a row whose keys are new.

use super::datum::nulls_at;
use super::json_text as json;
use super::views::{Text, low_bytes, padded};
use arrow::array::{Array, ArrayRef, BinaryViewArray};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use foldhash::fast::FixedState;
use std::{hash::BuildHasher, ops::Range, sync::Arc};
use weir_types::Result;
use weir_types::text::JsonScanner;

/// The arrays of documents that have been read in a batch, with the index of each that has one.
#[derive(Default)]
pub struct JsonIndexes(Vec<(ScalarBuffer<u128>, Option<Arc<Index>>)>);

pub struct Index {
    documents: BinaryViewArray,
    /// `None` for what is not an object.
    rows: Vec<Option<Object>>,
    /// Of the members of all objects, where each value starts and ends in its document.
    values: Vec<(u32, u32)>,
    /// For each row that is a model, the [`mark`]s of its keys. Where rows differ, most names are in few of them.
    marks: Vec<u128>,
}

#[derive(Clone, Copy)]
struct Object {
    /// Its members in `values`.
    first: u32,
    count: u32,
    /// A row whose keys begin with this one's.
    model: u32,
    has_escapes: bool,
}

/// What an object has under a name.
#[derive(Clone, Copy)]
pub enum Member<'t> {
    Node { node: Text<'t>, has_escapes: bool },
    Absent,
}

impl JsonIndexes {
    /// The texts as Json, with NULL for those that are not.
    pub fn validate(&mut self, texts: &BinaryViewArray) -> Result<ArrayRef> {
        let (index, malformed) = Index::new(texts);
        let nulls = NullBuffer::union(texts.nulls(), nulls_at(&malformed, texts.len()).as_ref());
        let mut views = texts.views().clone();
        if let Some(nulls) = nulls.as_ref().filter(|nulls| nulls.null_count() > 0) {
            views = views.iter().zip(nulls).map(|(view, is_valid)| if is_valid { *view } else { 0 }).collect();
        }
        self.0.push((views.clone(), Some(Arc::new(index))));
        // SAFETY: each view is empty, or is one of a valid array whose text has just been checked as UTF-8.
        Ok(Arc::new(unsafe {
            BinaryViewArray::new_unchecked(views, texts.data_buffers().to_vec(), nulls).to_string_view_unchecked()
        }))
    }

    /// The index for one more search of these documents. The first search is quicker without.
    pub fn for_search(&mut self, documents: &BinaryViewArray) -> Option<Arc<Index>> {
        let Some((_, index)) = self.0.iter_mut().rfind(|(views, _)| views.ptr_eq(documents.views())) else {
            self.0.push((documents.views().clone(), None));
            return None;
        };
        Some(index.get_or_insert_with(|| Arc::new(Index::new(documents).0)).clone())
    }
}

impl Index {
    /// With the rows that are not JSON.
    fn new(documents: &BinaryViewArray) -> (Self, Vec<usize>) {
        let count = documents.len();
        let mut index = Self {
            documents: documents.clone(),
            rows: vec![None; count],
            values: Vec::with_capacity(count * 8),
            marks: Vec::new(),
        };
        let (mut malformed, mut last) = (Vec::new(), None);
        for row in (0..count).filter(|row| documents.is_valid(*row)) {
            let (text, first) = (Text::of(documents, row), index.values.len());
            // An object ends with a bracket, so reading on into the next document cannot make it seem whole.
            let mut scanner = JsonScanner::new(&text.rest[..text.rest.len().min(text.length + 32)]);
            let start = scanner.skip_space(0);
            if start >= text.length || scanner.byte(start) != b'{' {
                malformed.extend((!weir_types::text::is_json(text.bytes())).then_some(row));
                continue;
            }
            match index.scan(&mut scanner, text.rest, last).filter(|(end, _)| scanner.ends_at(*end, text.length)) {
                Some((_, is_alike)) => {
                    let model = last.filter(|_| is_alike).map_or(row as u32, |(_, last): (_, Object)| last.model);
                    let count = (index.values.len() - first) as u32;
                    let object = Object { first: first as u32, count, model, has_escapes: scanner.has_escapes };
                    (index.rows[row], last) = (Some(object), Some((text.rest, object)));
                }
                None => {
                    index.values.truncate(first);
                    malformed.push(row);
                }
            }
        }
        let marks_of = |row: usize| match index.rows[row].filter(|object| object.model as usize == row) {
            Some(_) => index.keys(row).fold(0, |marks, key| marks | mark(&json::string(key))),
            None => 0,
        };
        index.marks = (0..count).map(marks_of).collect();
        (index, malformed)
    }

    /// Notes the values of an object. Gives its end, and whether its keys are the first ones of the `last`.
    #[inline(always)]
    fn scan(&mut self, scanner: &mut JsonScanner, text: &[u8], last: Option<(&[u8], Object)>) -> Option<(usize, bool)> {
        let (last_text, mut last_members) = last.map_or((text, 0..0), |(text, object)| (text, object.members()));
        let (mut at, mut last_at, mut is_alike) = (0, 0, true);
        loop {
            let next = last_members.next().map(|member| self.values[member]);
            let lead = next.map(|(start, end)| std::mem::replace(&mut last_at, end as usize)..start as usize);
            // The first lead holds the bracket, and each other a comma, so both rows are at the same point.
            let start = match lead.filter(|lead| starts_alike(&text[at..], &last_text[lead.start..], lead.len())) {
                Some(lead) => scanner.skip_space(at + lead.len()),
                None => {
                    let mark = scanner.skip_space(at);
                    let key = scanner.skip_space(mark + 1);
                    match (at, scanner.byte(mark)) {
                        (0, _) if scanner.byte(key) == b'}' => return Some((key + 1, is_alike)),
                        (_, b'}') => return Some((mark + 1, is_alike)),
                        (0, _) | (_, b',') => is_alike = false,
                        _ => return None,
                    }
                    scanner.key(key)?
                }
            };
            at = scanner.value(start)?;
            self.values.push((start as u32, at as u32));
        }
    }

    pub fn search<'t>(&'t self, name: &'t [u8]) -> Search<'t> {
        Search { index: self, name, mark: mark(name), model: u32::MAX, position: u32::MAX }
    }

    fn keys(&self, row: usize) -> impl Iterator<Item = &[u8]> {
        let (text, mut at) = (self.documents.value(row), 0);
        self.values[self.rows[row].map_or(0..0, Object::members)].iter().map(move |(start, end)| {
            let lead = &text[std::mem::replace(&mut at, *end as usize)..*start as usize];
            lead.trim_ascii()[1..].trim_ascii_start().strip_suffix(b":").unwrap_or_default().trim_ascii_end()
        })
    }

    #[inline(never)]
    fn position(&self, row: usize, name: &[u8]) -> u32 {
        self.keys(row).position(|key| json::is_key(key, name)).map_or(u32::MAX, |position| position as u32)
    }
}

/// One bit for a name.
fn mark(name: &[u8]) -> u128 {
    1 << (FixedState::default().hash_one(name) % u64::from(u128::BITS))
}

/// Finds the member of one name in row after row.
pub struct Search<'t> {
    index: &'t Index,
    name: &'t [u8],
    mark: u128,
    /// The last row in which the name was looked for, and where it was.
    model: u32,
    position: u32,
}

impl<'t> Search<'t> {
    /// `None` if the row is not an object. Of equal keys, it is the first.
    #[inline(always)]
    pub fn member(&mut self, row: usize) -> Option<Member<'t>> {
        let object = self.index.rows[row]?;
        if object.model != self.model {
            self.model = object.model;
            let (index, model) = (self.index, object.model as usize);
            self.position =
                if index.marks[model] & self.mark == 0 { u32::MAX } else { index.position(model, self.name) };
        }
        if self.position >= object.count {
            return Some(Member::Absent);
        }
        let (start, end) = self.index.values[(object.first + self.position) as usize];
        let node = Text::of(&self.index.documents, row).part(start as usize..end as usize);
        Some(Member::Node { node, has_escapes: object.has_escapes })
    }
}

impl Object {
    fn members(self) -> Range<usize> {
        self.first as usize..(self.first + self.count) as usize
    }
}

/// Whether a text starts with the first `length` bytes of another, which are not zeros.
#[inline(always)]
fn starts_alike(text: &[u8], other: &[u8], length: usize) -> bool {
    match length {
        ..=16 => (u128::from_le_bytes(padded(text)) ^ u128::from_le_bytes(padded(other))) & low_bytes(length) == 0,
        _ => text.starts_with(&other[..length]),
    }
}
