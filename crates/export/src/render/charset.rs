//! Text in other charsets, with no character ever replaced or dropped.
//!
//! `encoding_rs` follows the web's standard, which takes several names for their Windows supersets and
//! folds a few characters into look-alikes. An export wants neither, so both are undone here.

use arrow::array::{ArrayRef, AsArray, BinaryViewArray};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_874, WINDOWS_1252, WINDOWS_1254};
use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use weir_types::{Result, error};

pub struct Charset {
    label: String,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// A byte is its code point, up to this one: ASCII and Latin-1.
    Direct(u8),
    /// An ISO charset: its Windows superset without the bytes 0x80 to 0x9F.
    Iso(&'static Encoding),
    Other(&'static Encoding),
}

impl Charset {
    pub fn named(label: &str) -> Result<Self> {
        let bare = label.to_ascii_lowercase().replace(['-', '_', ' '], "");
        let unknown =
            || error!(BadRequest, "unknown charset `{label}`; try a name such as gb18030, latin1 or utf-16le");
        let encoding = weir_formats::charset_named(label).ok_or_else(unknown)?;
        let is_iso = !["1252", "1254", "874"].iter().any(|code_page| bare.ends_with(code_page));
        let kind = match encoding {
            _ if bare.ends_with("ascii") || bare.starts_with("ansi") => Kind::Direct(0x7F),
            _ if is_iso && encoding == WINDOWS_1252 => Kind::Direct(0xFF),
            _ if is_iso && [WINDOWS_1254, WINDOWS_874].contains(&encoding) => Kind::Iso(encoding),
            _ => Kind::Other(encoding),
        };
        Ok(Self { label: label.into(), kind })
    }

    pub fn is_utf8(&self) -> bool {
        self.kind == Kind::Other(UTF_8)
    }

    pub fn has_mark(&self) -> bool {
        [UTF_8, UTF_16LE, UTF_16BE].map(Kind::Other).contains(&self.kind)
    }

    /// Whether the name leaves the byte order to a mark, as plain `utf-16` does.
    pub fn needs_mark(&self) -> bool {
        self.kind == Kind::Other(UTF_16LE) && !self.label.to_ascii_lowercase().ends_with("le")
    }

    /// Fails with the first character that the charset lacks.
    pub fn encode(&self, text: &str) -> Result<Vec<u8>, char> {
        self.exactly(text).ok_or_else(|| {
            let is_lacking = |letter: &char| self.exactly(letter.encode_utf8(&mut [0; 4])).is_none();
            text.chars().find(is_lacking).unwrap_or(char::REPLACEMENT_CHARACTER)
        })
    }

    fn exactly(&self, text: &str) -> Option<Vec<u8>> {
        let in_units = |bytes_of: fn(u16) -> [u8; 2]| Some(text.encode_utf16().flat_map(bytes_of).collect());
        let bytes = match self.kind {
            Kind::Other(encoding) if encoding == UTF_16LE => return in_units(u16::to_le_bytes),
            Kind::Other(encoding) if encoding == UTF_16BE => return in_units(u16::to_be_bytes),
            Kind::Direct(_) if encoding_rs::mem::is_str_latin1(text) => encoding_rs::mem::encode_latin1_lossy(text),
            Kind::Direct(_) => return None,
            Kind::Iso(encoding) | Kind::Other(encoding) => match encoding.encode(text) {
                (_, _, true) => return None,
                (bytes, ..) => bytes,
            },
        };
        (self.text_of(&bytes)? == text).then(|| bytes.into_owned())
    }

    fn text_of<'a>(&self, bytes: &'a [u8]) -> Option<Cow<'a, str>> {
        match self.kind {
            Kind::Direct(last) => {
                bytes.iter().all(|&byte| byte <= last).then(|| encoding_rs::mem::decode_latin1(bytes))
            }
            Kind::Iso(_) if bytes.iter().any(|byte| (0x80..=0x9F).contains(byte)) => None,
            Kind::Iso(encoding) | Kind::Other(encoding) => {
                encoding.decode_without_bom_handling_and_without_replacement(bytes)
            }
        }
    }

    /// String values in this charset, as String values in UTF-8.
    pub fn decode(&self, values: &ArrayRef) -> Result<ArrayRef> {
        let decoded = |bytes: &[u8]| {
            let start = bytes[..bytes.len().min(40)].escape_ascii();
            self.text_of(bytes)
                .map(Cow::into_owned)
                .ok_or_else(|| error!(BadRequest, "\"{start}\" is not text in {self}"))
        };
        let texts = values.as_binary_view().iter().map(|value| value.map(decoded).transpose());
        Ok(Arc::new(texts.collect::<Result<BinaryViewArray>>()?))
    }
}

impl fmt::Display for Charset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label)
    }
}
