//! Copying Thrift's compact protocol, so that Parquet's metadata is checked before the library trusts it.
//!
//! The library reserves room for as many items as a list claims, and steps over a list of Booleans without taking a byte
//! for each. It also reads a field that it knows as whatever type it expects, and could so come upon such a list anywhere.
//! So each list must have its items, and each known field its type.

use super::shapes::Note;
use std::io::BufRead;

const MAX_DEPTH: usize = 16;
const MAX_VARINT_BYTES: usize = 10;

#[derive(Clone, Copy)]
pub enum Shape {
    /// The library steps over it, whatever its type.
    Unread,
    Boolean,
    Byte,
    Integer,
    Double,
    Bytes,
    List(&'static Shape),
    /// Its fields, from number 1 on. Any others are unread.
    Struct(&'static [Shape]),
    /// If it is a list, it and the later fields of its struct are left out of the copy.
    IntegerOrEnd,
    /// The caller is told of it, with its value if it is an integer, and its length if it is bytes.
    Noted(Note, &'static Shape),
}

/// The struct that the input starts with, unless it is damaged.
pub fn copy_struct(input: impl BufRead, shape: &Shape, note: impl FnMut(Note, u64)) -> Option<Vec<u8>> {
    let mut copier = Copier { input, note, out: Vec::new(), depth: 0 };
    copier.value(STRUCT, shape).map(|_| copier.out)
}

// The low bits of the header of a field or a list. Parquet has no sets or maps.
const TRUE: u8 = 1;
const FALSE: u8 = 2;
const BYTE: u8 = 3;
const I16: u8 = 4;
const I64: u8 = 6;
const DOUBLE: u8 = 7;
const BYTES: u8 = 8;
const LIST: u8 = 9;
const STRUCT: u8 = 12;

struct Copier<Input, Listener> {
    input: Input,
    note: Listener,
    out: Vec<u8>,
    depth: usize,
}

impl<Input: BufRead, Listener: FnMut(Note, u64)> Copier<Input, Listener> {
    fn byte(&mut self) -> Option<u8> {
        let byte = *self.input.fill_buf().ok()?.first()?;
        self.input.consume(1);
        self.out.push(byte);
        Some(byte)
    }

    fn bytes(&mut self, mut count: u64) -> Option<()> {
        while count > 0 {
            let ready = self.input.fill_buf().ok().filter(|ready| !ready.is_empty())?;
            let taken = count.min(ready.len() as u64) as usize;
            self.out.extend_from_slice(&ready[..taken]);
            self.input.consume(taken);
            count -= taken as u64;
        }
        Some(())
    }

    fn varint(&mut self) -> Option<u64> {
        let mut number = 0;
        for at in 0..MAX_VARINT_BYTES {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7F) << (7 * at);
            if byte & 0x80 == 0 {
                return Some(number);
            }
        }
        None
    }

    /// Gives the size of an integer or the length of bytes, and otherwise 0.
    fn value(&mut self, kind: u8, shape: &Shape) -> Option<u64> {
        use Shape::*;
        match (kind, shape) {
            (_, Noted(note, shape)) => self.value(kind, shape).map(|number| (self.note)(*note, number))?,
            // A field has this value in its header.
            (TRUE | FALSE, Boolean | Unread) => {}
            (BYTE, Byte | Unread) => self.bytes(1)?,
            (I16..=I64, Integer | IntegerOrEnd | Unread) => return Some(self.varint()? >> 1),
            (DOUBLE, Double | Unread) => self.bytes(8)?,
            (BYTES, Bytes | Unread) => return self.varint().filter(|&count| self.bytes(count).is_some()),
            (LIST, List(item)) => self.items(item)?,
            (LIST, IntegerOrEnd | Unread) => self.items(&Unread)?,
            (STRUCT, Struct(fields)) => self.fields(fields)?,
            (STRUCT, Unread) => self.fields(&[])?,
            _ => return None,
        }
        Some(0)
    }

    fn items(&mut self, item: &Shape) -> Option<()> {
        let header = self.byte()?;
        let count = if header >> 4 == 15 { self.varint()? } else { (header >> 4).into() };
        match (header & 15, item) {
            (TRUE | FALSE, Shape::Boolean) => self.bytes(count),
            // Parquet has no list of lists, so only fields nest.
            (TRUE | FALSE | LIST, _) => (count == 0).then_some(()),
            (kind, _) => (0..count).try_for_each(|_| self.value(kind, item).map(drop)),
        }
    }

    fn fields(&mut self, shapes: &[Shape]) -> Option<()> {
        self.depth = Some(self.depth + 1).filter(|&depth| depth <= MAX_DEPTH)?;
        let (mut number, mut cut) = (0u64, None);
        while let (start, header @ 1..) = (self.out.len(), self.byte()?) {
            // The library would count on from a negative number, and cut a high one down to 16 bits.
            number = match header >> 4 {
                0 => self.varint().filter(|signed| signed & 1 == 0)? >> 1,
                step => number + u64::from(step),
            };
            let shape = shapes.get((i16::try_from(number).ok()? as usize).wrapping_sub(1)).unwrap_or(&Shape::Unread);
            self.value(header & 15, shape)?;
            if let (LIST, Shape::IntegerOrEnd) = (header & 15, shape) {
                cut = cut.or(Some(start));
            }
        }
        if let Some(cut) = cut {
            self.out.truncate(cut);
            self.out.push(0);
        }
        self.depth -= 1;
        Some(())
    }
}
