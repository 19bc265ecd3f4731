//! JSON objects as runs of cells.
//!
//! Rows mostly repeat their keys, order and spacing. So everything between one value and the next is compared
//! at once with what followed the same key last time, and is parsed only when it differs.

use crate::input::cell::{Cell, Kind, PADDING, Run, Splitter};
use crate::input::convert::quote;
use crate::input::names::{Names, unknown_column};
use crate::scan::{Block, at_most, equal, first_marked, json_specials, pad, window};
use foldhash::HashMap;
use serde::de::IgnoredAny;
use std::ops::Range;

/// Not a power of two, so that the columns of a row do not compete for one set of the cache.
const RUN_ROWS: usize = 200;
const RUN_BYTES: usize = 128 << 10;
/// How many keys beyond the given ones are told apart.
const MAX_NEW_KEYS: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum UnknownKeys {
    Refuse,
    Ignore,
    /// Each becomes a field.
    Add,
}

pub(crate) struct JsonSplitter<'a> {
    data: &'a [u8],
    /// The objects still to come; with `None`, there is one on each line.
    objects: Option<&'a [Range<u32>]>,
    unknown_keys: UnknownKeys,
    names: Vec<String>,
    /// Finds the field of a key that is spelled another way.
    table: Option<&'a Names<'a>>,
    /// A number for each key met. Those below `names.len()` are fields.
    numbers: HashMap<Vec<u8>, usize>,
    max_keys: usize,
    /// What began the last object, and then what last followed the value of each key.
    gaps: Vec<Gap>,
    /// `RUN_ROWS` cells for each field.
    cells: Vec<Cell>,
    rows: usize,
    /// The end of the current record, if that has been needed; otherwise of an earlier one.
    record_end: usize,
}

/// The bytes up to a value, such as `, "name": `, and the number of the key among them.
#[derive(Clone, Default)]
struct Gap {
    head: [u8; 32],
    /// A bit for each byte of `head` that counts; none if there is no gap yet.
    head_mask: u32,
    len: usize,
    tail: Vec<u8>,
    key: usize,
}

impl Gap {
    fn new(bytes: &[u8], key: usize) -> Self {
        let (head, tail) = bytes.split_at(bytes.len().min(32));
        Self { head: pad(head), head_mask: u32::MAX >> (32 - head.len()), len: bytes.len(), tail: tail.to_vec(), key }
    }

    #[inline(always)]
    fn is_at(&self, data: &[u8], at: usize) -> bool {
        let found: &[u8; 32] = window(data, at);
        let same = |half| {
            Block::from_array(*window(found, half)).simd_eq(Block::from_array(*window(&self.head, half))).to_bitmask()
        };
        (same(0) | same(16) << 16) & self.head_mask == self.head_mask
            && self.len > 0
            && (self.len <= 32 || data[at + 32..].starts_with(&self.tail))
            && data[at + self.len] > b' '
    }
}

enum Fault {
    Syntax,
    Other(String),
}

enum Next {
    /// The number of a key, and where its value starts.
    Member(usize, usize),
    End(usize),
}

impl<'a> JsonSplitter<'a> {
    pub fn new(
        data: &'a [u8],
        objects: Option<&'a [Range<u32>]>,
        table: Option<&'a Names<'a>>,
        unknown_keys: UnknownKeys,
    ) -> Self {
        let names: Vec<_> = table.iter().flat_map(|table| table.columns()).cloned().collect();
        Self {
            data,
            objects,
            unknown_keys,
            numbers: names.iter().enumerate().map(|(field, name)| (name.clone().into_bytes(), field)).collect(),
            max_keys: names.len() + MAX_NEW_KEYS,
            gaps: vec![Gap::default(); names.len() + 1],
            cells: vec![Cell::MISSING; names.len() * RUN_ROWS],
            names,
            table,
            rows: 0,
            record_end: 0,
        }
    }

    /// Stores the cells of the object at `at` in the next row, and returns the position after it.
    #[inline(always)]
    fn object(&mut self, mut at: usize) -> Result<usize, Fault> {
        let data = self.data;
        let mut gap = 0;
        loop {
            let expected = &self.gaps[gap];
            let (key, start) = if expected.is_at(data, at) {
                (expected.key, at + expected.len)
            } else if data[at] == b'}' && gap > 0 {
                return Ok(at + 1);
            } else {
                match self.parse_gap(at, gap)? {
                    Next::Member(key, start) => (key, start),
                    Next::End(end) => return Ok(end),
                }
            };
            let cell;
            (cell, at) = match data[start] {
                b'"' => string(data, start),
                b'{' | b'[' => self.nested(start),
                _ => literal(data, start),
            }
            .ok_or(Fault::Syntax)?;
            match self.cells.get_mut(key * RUN_ROWS + self.rows) {
                Some(slot) if *slot == Cell::MISSING => *slot = cell,
                Some(_) => return Err(Fault::Other(format!("the key `{}` appears twice", self.names[key]))),
                None if cell.kind() == Kind::Literal
                    && weir_types::text::parse_float::<f64>(cell.raw(data)).is_err() =>
                {
                    weir_types::text::is_json(cell.raw(data)).then_some(()).ok_or(Fault::Syntax)?;
                }
                None => {}
            }
            gap = key + 1;
        }
    }

    #[inline(never)]
    fn parse_gap(&mut self, from: usize, gap: usize) -> Result<Next, Fault> {
        let data = self.data;
        let after = |byte, at| Some(self.skip_space(at)).filter(|&at| data[at] == byte).map(|at| at + 1);
        let opened = if gap == 0 { after(b'{', from).ok_or(Fault::Syntax)? } else { from };
        if let Some(end) = after(b'}', opened) {
            return Ok(Next::End(end));
        }
        let before_key = if gap == 0 { Some(opened) } else { after(b',', from) };
        let (name, end) = before_key.and_then(|at| string(data, after(b'"', at)? - 1)).ok_or(Fault::Syntax)?;
        let start = self.skip_space(after(b':', end).ok_or(Fault::Syntax)?);
        let mut scratch = Vec::new();
        let name = name.text(data, &mut scratch).map_err(|_| Fault::Syntax)?;
        let key = match self.numbers.get(name) {
            Some(&key) => key,
            None => self.new_key(name)?,
        };
        self.gaps[gap] = Gap::new(&data[from..start], key);
        Ok(Next::Member(key, start))
    }

    fn new_key(&mut self, name: &[u8]) -> Result<usize, Fault> {
        let key = self.gaps.len() - 1;
        let Ok(text) = str::from_utf8(name) else {
            return Err(Fault::Other(format!("the key {} is not UTF-8; name the input's --encoding", quote(name))));
        };
        if let Some(field) = self.table.and_then(|table| table.find(text)) {
            self.numbers.insert(name.to_vec(), field);
            return Ok(field);
        }
        match self.unknown_keys {
            UnknownKeys::Refuse => return Err(Fault::Other(unknown_column(text, self.names.iter()))),
            UnknownKeys::Ignore if key == self.max_keys => return Ok(key - 1),
            UnknownKeys::Ignore => {}
            UnknownKeys::Add if key == self.max_keys => {
                return Err(Fault::Other(format!("the input has more than {MAX_NEW_KEYS} different keys")));
            }
            UnknownKeys::Add => {
                self.names.push(text.to_owned());
                self.cells.resize(self.names.len() * RUN_ROWS, Cell::MISSING);
            }
        }
        self.numbers.insert(name.to_vec(), key);
        self.gaps.push(Gap::default());
        Ok(key)
    }

    #[inline(never)]
    fn nested(&mut self, start: usize) -> Option<(Cell, usize)> {
        if self.objects.is_none() && self.record_end < start {
            self.record_end = line_end(self.data, start);
        }
        let mut values =
            serde_json::Deserializer::from_slice(self.data.get(start..self.record_end)?).into_iter::<IgnoredAny>();
        values.next()?.ok()?;
        let end = start + values.byte_offset();
        Some((Cell::new(Kind::Nested, start, end), end))
    }

    #[inline(always)]
    fn skip_space(&self, mut at: usize) -> usize {
        while matches!(self.data[at], b' ' | b'\t' | b'\r') || self.data[at] == b'\n' && self.objects.is_some() {
            at += 1;
        }
        at
    }

    #[cold]
    fn set_aside(&mut self, record: Range<usize>, fault: Fault, run: &mut Run) {
        self.cells.iter_mut().skip(self.rows).step_by(RUN_ROWS).for_each(|cell| *cell = Cell::MISSING);
        let text = self.data[record.clone()].trim_ascii_end();
        let reason = match (fault, serde_json::from_slice::<IgnoredAny>(text)) {
            (Fault::Other(reason), _) => reason,
            (Fault::Syntax, _) if text.contains(&0) => {
                "the record holds NUL bytes; if it is UTF-16, pass --encoding utf-16le".into()
            }
            (Fault::Syntax, Err(error)) if text.trim_ascii_start().starts_with(b"{") => {
                format!(
                    "invalid JSON in {}: {}",
                    quote(text),
                    error.to_string().replace("at line 1 column", "at column")
                )
            }
            (Fault::Syntax, _) => format!("expected a JSON object, got {}", quote(text)),
        };
        run.malformed.push((record.start as u32..record.end as u32, reason));
    }
}

impl Splitter for JsonSplitter<'_> {
    fn advance(&mut self, run: &mut Run) {
        let (data, len) = (self.data, self.data.len() - PADDING);
        let used = self.rows;
        self.cells.chunks_mut(RUN_ROWS).for_each(|column| column[..used].fill(Cell::MISSING));
        self.rows = 0;
        let limit = len.min(run.end + RUN_BYTES);
        while run.end < limit && self.rows < RUN_ROWS {
            let mut start = run.end;
            if let Some(objects) = &mut self.objects {
                let Some(object) = objects.split_off_first() else {
                    run.end = len;
                    break;
                };
                (start, self.record_end) = (object.start as usize, object.end as usize);
            } else if data[start] != b'{' && data[self.skip_space(start)] == b'\n' {
                run.end = self.skip_space(start) + 1;
                continue;
            }
            let parsed = self.object(start);
            let (end, is_whole) = match (&parsed, self.objects) {
                (_, Some(_)) => (self.record_end, parsed.as_ref().is_ok_and(|&end| end == self.record_end)),
                (&Ok(end), None) if data[self.skip_space(end)] == b'\n' => (self.skip_space(end), true),
                _ => (line_end(data, start), false),
            };
            if is_whole {
                run.records.push(start as u32..end as u32);
                self.rows += 1;
            } else {
                self.set_aside(start..end, parsed.err().unwrap_or(Fault::Syntax), run);
            }
            run.end = end + usize::from(self.objects.is_none());
        }
    }

    fn names(&self) -> &[String] {
        &self.names
    }

    fn cells(&mut self, field: usize) -> &mut [Cell] {
        &mut self.cells[field * RUN_ROWS..][..self.rows]
    }
}

fn line_end(data: &[u8], from: usize) -> usize {
    from + memchr::memchr(b'\n', &data[from..]).expect("a piece ends with a line end")
}

/// The string that opens at `open`, and the position after it. The zeros after the data stop an unclosed one.
#[inline(always)]
fn string(data: &[u8], open: usize) -> Option<(Cell, usize)> {
    let (mut at, mut kind) = (open + 1, Kind::String);
    loop {
        let plain = first_marked::<32>(window(data, at), json_specials);
        if plain >= 32 {
            at += 32;
            continue;
        }
        at += plain;
        match data[at] {
            b'"' => return Some((Cell::new(kind, open + 1, at), at + 1)),
            b'\\' if data[at + 1] >= b' ' => (at, kind) = (at + 2, Kind::Escaped),
            _ => return None,
        }
    }
}

/// A number, a boolean or `null`. Its converter checks the spelling.
#[inline(always)]
fn literal(data: &[u8], start: usize) -> Option<(Cell, usize)> {
    let stops = |block| at_most(block, b'"') | equal(block, b',') | equal(block, b'}');
    let mut end = start;
    let len = loop {
        match first_marked::<16>(window(data, end), stops) {
            16.. => end += 16,
            count => break end + count - start,
        }
    };
    let is_null = (len == 4) & (window(data, start) == b"null");
    let cell = if is_null { Cell::new(Kind::Null, start, start) } else { Cell::new(Kind::Literal, start, start + len) };
    (len > 0).then_some((cell, start + len))
}
