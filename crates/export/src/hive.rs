//! Hive-style directories: `city=Oslo/day=2024-05-06/`.
//!
//! Everything but letters, digits, `-`, `_` and `.` is percent-encoded, and each name has an `=` in it. So no value
//! can name another directory, and different values never share one.

use crate::spec::Shape;
use arrow::array::{ArrayRef, RecordBatch};
use arrow::row::{RowConverter, SortField};
use foldhash::HashMap;
use std::fmt::Write;
use std::sync::Arc;
use weir_types::hive::NULL;
use weir_types::text::Formatter;
use weir_types::{Column, Result, bail};

const MAX_PARTITIONS: usize = 100_000;
const MAX_NAME_BYTES: usize = 255;

/// Rows, each as a batch and a row in it.
type Picks = Vec<(usize, usize)>;

pub struct Partitions<'a> {
    shape: &'a Shape,
    converter: RowConverter,
    /// A position in `directories` for the bytes of each key that has been seen.
    numbers: HashMap<Box<[u8]>, usize>,
    directories: Vec<Arc<str>>,
}

impl<'a> Partitions<'a> {
    pub fn new(shape: &'a Shape) -> Result<Option<Self>> {
        let fields = shape.partition_by.iter().map(|&at| SortField::new(shape.columns[at].ty.arrow_type()));
        let converter = RowConverter::new(fields.collect())?;
        let partitions = Self { shape, converter, numbers: HashMap::default(), directories: Vec::new() };
        Ok((!shape.partition_by.is_empty()).then_some(partitions))
    }

    /// The rows of each directory that has any, in order.
    pub fn sort(&mut self, batches: &[RecordBatch]) -> Result<Vec<(Arc<str>, Picks)>> {
        let mut picks = vec![Picks::new(); self.directories.len()];
        for (index, batch) in batches.iter().enumerate() {
            let keys: Vec<_> = self.shape.partition_by.iter().map(|&at| batch.column(at).clone()).collect();
            for (row, key) in self.converter.convert_columns(&keys)?.iter().enumerate() {
                let number = match self.numbers.get(key.data()) {
                    Some(&number) => number,
                    None => {
                        self.add(&keys, row)?;
                        self.numbers.insert(key.data().into(), picks.len());
                        picks.push(Picks::new());
                        picks.len() - 1
                    }
                };
                picks[number].push((index, row));
            }
        }
        Ok(self.directories.iter().cloned().zip(picks).filter(|(_, picks)| !picks.is_empty()).collect())
    }

    fn add(&mut self, keys: &[ArrayRef], row: usize) -> Result<()> {
        if self.directories.len() == MAX_PARTITIONS {
            bail!(BadRequest, "an export may have at most {MAX_PARTITIONS} partitions; use a column with fewer values");
        }
        let mut path = String::new();
        for (&at, values) in self.shape.partition_by.iter().zip(keys) {
            path += &directory_name(&self.shape.columns[at], values, row)?;
            path.push('/');
        }
        self.directories.push(path.into());
        Ok(())
    }
}

fn directory_name(column: &Column, values: &ArrayRef, row: usize) -> Result<String> {
    let mut name = String::new();
    // Readers pass over names that start like this.
    push_escaped(&mut name, column.name.as_bytes(), column.name.starts_with(['.', '_']));
    name.push('=');
    if values.is_null(row) {
        name += NULL;
    } else {
        let mut text = Vec::new();
        Formatter::new(&column.ty, values)?.push(&mut text, row);
        push_escaped(&mut name, &text, text == NULL.as_bytes() || text.eq_ignore_ascii_case(b"null"));
    }
    if name.len() > MAX_NAME_BYTES {
        let start = &name[..name.floor_char_boundary(60)];
        bail!(
            BadRequest,
            "the directory `{start}...` would be longer than {MAX_NAME_BYTES} bytes; partition by a shorter value"
        );
    }
    Ok(name)
}

fn push_escaped(name: &mut String, text: &[u8], escapes_first: bool) {
    let push_bytes = |name: &mut String, bytes: &[u8]| bytes.iter().for_each(|byte| _ = write!(name, "%{byte:02X}"));
    let (first, rest) = text.split_at(escapes_first.into());
    push_bytes(name, first);
    for chunk in rest.utf8_chunks() {
        for letter in chunk.valid().chars() {
            if letter.is_alphanumeric() || "-_.".contains(letter) {
                name.push(letter);
            } else {
                push_bytes(name, letter.encode_utf8(&mut [0; 4]).as_bytes());
            }
        }
        push_bytes(name, chunk.invalid());
    }
}
