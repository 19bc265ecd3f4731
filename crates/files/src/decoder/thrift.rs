//! Copying Thrift's compact protocol, so that Parquet's metadata can be checked before the library trusts it.

use std::io::BufRead;

const MAX_DEPTH: usize = 16;
const MAX_VARINT_BYTES: usize = 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// A field, which has its value in its header.
    Boolean,
    ListedBoolean,
    Byte,
    Integer,
    Double,
    Bytes,
    List,
    Struct,
}

#[derive(PartialEq)]
pub enum Verdict {
    Fine,
    Damaged,
    /// This field and the later ones of its struct are left out of the copy.
    EndsStruct,
}

/// A path is the numbers of the fields that lead to a value. The items of a list have the list's path.
pub trait Checker {
    fn value(&mut self, path: &[u64], kind: Kind) -> Verdict;

    fn number(&mut self, _path: &[u64], _value: u64) {}
}

/// The struct that the input starts with, unless it is damaged.
pub fn copy_struct(input: impl BufRead, checker: &mut impl Checker) -> Option<Vec<u8>> {
    let mut copier = Copier { input, checker, out: Vec::new(), path: Vec::new() };
    copier.fields().map(|()| copier.out)
}

struct Copier<'a, Input, Check> {
    input: Input,
    checker: &'a mut Check,
    out: Vec<u8>,
    path: Vec<u64>,
}

/// Parquet has no sets or maps.
fn kind_of(header: u8, boolean: Kind) -> Option<Kind> {
    Some(match header & 15 {
        1 | 2 => boolean,
        3 => Kind::Byte,
        4..=6 => Kind::Integer,
        7 => Kind::Double,
        8 => Kind::Bytes,
        9 => Kind::List,
        12 => Kind::Struct,
        _ => return None,
    })
}

impl<Input: BufRead, Check: Checker> Copier<'_, Input, Check> {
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

    fn value(&mut self, kind: Kind) -> Option<Verdict> {
        let verdict = Some(self.checker.value(&self.path, kind)).filter(|own| *own != Verdict::Damaged)?;
        match kind {
            Kind::Boolean => {}
            Kind::ListedBoolean | Kind::Byte => self.bytes(1)?,
            Kind::Integer => self.varint().map(|number| self.checker.number(&self.path, number >> 1))?,
            Kind::Double => self.bytes(8)?,
            Kind::Bytes => self.varint().and_then(|count| self.bytes(count))?,
            Kind::List => {
                let header = self.byte()?;
                for _ in 0..if header >> 4 == 15 { self.varint()? } else { (header >> 4).into() } {
                    // Parquet has no list of lists, so only fields nest.
                    self.value(kind_of(header, Kind::ListedBoolean).filter(|&item| item != Kind::List)?)?;
                }
            }
            Kind::Struct => self.fields()?,
        }
        Some(verdict)
    }

    fn fields(&mut self) -> Option<()> {
        (self.path.len() < MAX_DEPTH).then_some(())?;
        let (mut number, mut cut) = (0u64, None);
        while let (start, header @ 1..) = (self.out.len(), self.byte()?) {
            number = if header >> 4 == 0 { self.varint()? >> 1 } else { number + u64::from(header >> 4) };
            // The library would cut a higher number down to 16 bits.
            self.path.push(Some(number).filter(|&own| i16::try_from(own).is_ok())?);
            if self.value(kind_of(header, Kind::Boolean)?)? == Verdict::EndsStruct {
                cut = cut.or(Some(start));
            }
            self.path.pop();
        }
        if let Some(cut) = cut {
            self.out.truncate(cut);
            self.out.push(0);
        }
        Some(())
    }
}
