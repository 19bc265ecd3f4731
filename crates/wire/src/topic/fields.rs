//! Protobuf's fields, read from a slice and written to a vector, with nothing allocated for each.

use weir_types::{Error, Result, error};

const MICROS_PER_SECOND: i64 = 1_000_000;

#[derive(Clone, Copy)]
pub enum Field<'a> {
    Number(u64),
    Bytes(&'a [u8]),
    Fixed,
}

/// Each with its tag. After an error there are no more.
#[derive(Clone)]
pub struct Fields<'a>(pub &'a [u8]);

#[cold]
pub fn malformed() -> Error {
    error!(BadRequest, "a message of the topic stream is malformed")
}

pub fn text(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|_| malformed())
}

impl<'a> Fields<'a> {
    #[inline(always)]
    fn varint(&mut self) -> Option<u64> {
        let mut value = 0;
        for (index, &byte) in self.0.iter().take(10).enumerate() {
            value |= u64::from(byte & 0x7F) << (7 * index);
            if byte < 0x80 {
                self.0 = &self.0[index + 1..];
                return Some(value);
            }
        }
        None
    }

    #[inline(always)]
    fn field(&mut self) -> Option<(u64, Field<'a>)> {
        let key = self.varint()?;
        let field = match key & 7 {
            0 => Field::Number(self.varint()?),
            1 => self.0.split_off(..8).map(|_| Field::Fixed)?,
            2 => {
                let length = usize::try_from(self.varint()?).ok()?;
                Field::Bytes(self.0.split_off(..length)?)
            }
            5 => self.0.split_off(..4).map(|_| Field::Fixed)?,
            _ => return None,
        };
        Some((key >> 3, field))
    }

    /// The nested messages with this tag.
    pub fn each(self, wanted: u64) -> impl Iterator<Item = Result<&'a [u8]>> {
        self.filter_map(move |field| match field {
            Ok((tag, Field::Bytes(bytes))) if tag == wanted => Some(Ok(bytes)),
            Ok(_) => None,
            Err(error) => Some(Err(error)),
        })
    }

    /// The last number with this tag, or 0.
    pub fn number(mut self, wanted: u64) -> Result<u64> {
        self.try_fold(0, |found, field| match field? {
            (tag, Field::Number(number)) if tag == wanted => Ok(number),
            _ => Ok(found),
        })
    }

    /// Of a Timestamp.
    #[inline(always)]
    pub fn micros(self) -> Result<i64> {
        let (mut seconds, mut nanos) = (0, 0);
        for field in self {
            match field? {
                (1, Field::Number(number)) => seconds = number as i64,
                (2, Field::Number(number)) => nanos = i64::from(number as i32),
                _ => {}
            }
        }
        Ok(seconds.saturating_mul(MICROS_PER_SECOND).saturating_add(nanos / 1000))
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = Result<(u64, Field<'a>)>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        // A closure here is not inlined, which doubles the cost of a message.
        if self.0.is_empty() {
            return None;
        } else if let Some(field) = self.field() {
            return Some(Ok(field));
        }
        self.0 = &[];
        Some(Err(malformed()))
    }
}

/// Tags are below 16.
#[derive(Default)]
pub struct Out(pub Vec<u8>);

impl Out {
    #[inline(always)]
    fn key_and_varint(&mut self, key: u8, mut value: u64) {
        if value >> 49 != 0 {
            self.0.push(key);
            return prost::encoding::encode_varint(value, &mut self.0);
        }
        // One store of a whole word is far quicker than a store for each byte.
        let (mut word, mut length) = (u64::from(key), 1);
        while value >= 0x80 {
            word |= (value & 0x7F | 0x80) << (8 * length);
            (value, length) = (value >> 7, length + 1);
        }
        let end = self.0.len() + length + 1;
        self.0.extend_from_slice(&(word | value << (8 * length)).to_le_bytes());
        self.0.truncate(end);
    }

    #[inline(always)]
    pub fn number(&mut self, tag: u8, value: u64) {
        self.key_and_varint(tag << 3, value);
    }

    #[inline(always)]
    pub fn bytes(&mut self, tag: u8, bytes: &[u8]) {
        self.key_and_varint(tag << 3 | 2, bytes.len() as u64);
        self.0.extend_from_slice(bytes);
    }

    /// A nested message whose length is filled in afterwards, padded to `WIDTH` groups of 7 bits.
    #[inline(always)]
    pub fn nested<const WIDTH: usize>(&mut self, tag: u8, fill: impl FnOnce(&mut Self)) {
        self.0.push(tag << 3 | 2);
        self.0.extend_from_slice(&[0; WIDTH]);
        let start = self.0.len();
        fill(self);
        let length = self.0.len() - start;
        assert!(length >> (7 * WIDTH) == 0, "a nested message fits the room for its length");
        for (index, byte) in self.0[start - WIDTH..start].iter_mut().enumerate() {
            *byte = (length >> (7 * index)) as u8 & 0x7F | u8::from(index + 1 < WIDTH) << 7;
        }
    }

    #[inline(always)]
    pub fn timestamp(&mut self, tag: u8, micros: i64) {
        self.nested::<1>(
            tag,
            #[inline(always)]
            |out| {
                out.number(1, micros.div_euclid(MICROS_PER_SECOND) as u64);
                out.number(2, micros.rem_euclid(MICROS_PER_SECOND) as u64 * 1000);
            },
        );
    }

    /// An item of metadata, or of a map.
    pub fn pair(&mut self, tag: u8, key: &str, value: &[u8]) {
        self.nested::<4>(tag, |out| {
            out.bytes(1, key.as_bytes());
            out.bytes(2, value);
        });
    }
}
