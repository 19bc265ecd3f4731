//! Text made safe for JSON, for CSV and for a terminal.

use crate::scan::{Block, copy_plain, equal, first_marked, json_specials};
use weir_types::text::push_prefix;

/// What JSON must escape, and the first byte of U+2028 and U+2029, which end a line in JavaScript.
#[inline(always)]
fn needs_escape(block: Block) -> Block {
    json_specials(block) | equal(block, 0xE2)
}

#[inline(always)]
fn needs_quotes(block: Block) -> Block {
    equal(block, b'"') | equal(block, b',') | equal(block, b'\n') | equal(block, b'\r')
}

/// A value of a view array: its bytes, followed by whatever lies after them in memory.
#[derive(Clone, Copy)]
pub(super) enum View<'a> {
    Inline([u8; 16], usize),
    Long(&'a [u8], usize),
}

impl View<'_> {
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Inline(block, len) => &block[..*len],
            Self::Long(text, len) => &text[..*len],
        }
    }

    #[inline(always)]
    pub fn push_json(self, out: &mut Vec<u8>) {
        out.push(b'"');
        match self {
            Self::Inline(block, len) if first_marked(&block, needs_escape) >= len => {
                push_prefix(out, &block, len);
            }
            Self::Inline(block, len) => push_json_content(out, &block, len),
            Self::Long(text, len) => push_json_content(out, text, len),
        }
        out.push(b'"');
    }

    /// Quoted only if it must be, or if it is empty and would otherwise be NULL.
    #[inline(always)]
    pub fn push_csv(self, out: &mut Vec<u8>) {
        match self {
            Self::Inline(block, len) if len > 0 && first_marked(&block, needs_quotes) >= len => {
                push_prefix(out, &block, len);
            }
            Self::Inline(block, len) => push_csv_field(out, &block, len),
            Self::Long(text, len) => push_csv_field(out, text, len),
        }
    }
}

pub(crate) fn push_json_string(out: &mut Vec<u8>, text: &[u8]) {
    View::Long(text, text.len()).push_json(out);
}

fn push_json_content(out: &mut Vec<u8>, text: &[u8], len: usize) {
    let mut at = copy_plain(out, text, 0, len, needs_escape);
    while at < len {
        match text[at..len] {
            [0xE2, 0x80, last @ (0xA8 | 0xA9), ..] => {
                push_code(out, 0x2028 + u32::from(last & 1));
                at += 2;
            }
            [0xE2, ..] => out.push(0xE2),
            _ => push_escape(out, text[at]),
        }
        at = copy_plain(out, text, at + 1, len, needs_escape);
    }
}

fn push_csv_field(out: &mut Vec<u8>, text: &[u8], len: usize) {
    let start = out.len();
    if len > 0 && copy_plain(out, text, 0, len, needs_quotes) == len {
        return;
    }
    out.truncate(start);
    out.push(b'"');
    let is_quote = |block| equal(block, b'"');
    let mut at = copy_plain(out, text, 0, len, is_quote);
    while at < len {
        out.extend_from_slice(b"\"\"");
        at = copy_plain(out, text, at + 1, len, is_quote);
    }
    out.push(b'"');
}

#[inline(always)]
fn push_escape(out: &mut Vec<u8>, byte: u8) {
    match byte {
        b'"' | b'\\' => out.extend_from_slice(&[b'\\', byte]),
        0x08..=0x0A | 0x0C | 0x0D => out.extend_from_slice(&[b'\\', b"btn fr"[usize::from(byte) - 8]]),
        _ => push_code(out, byte.into()),
    }
}

fn push_code(out: &mut Vec<u8>, code: u32) {
    out.extend_from_slice(br"\u");
    out.extend([12, 8, 4, 0].map(|shift| b"0123456789ABCDEF"[(code >> shift) as usize & 15]));
}

/// Text with nothing left in it that a terminal would obey. Bytes that are not UTF-8 are escaped one by one.
pub(crate) fn push_visible(out: &mut Vec<u8>, text: &[u8], quoted: bool) {
    push_prefix(out, b"\"", quoted.into());
    for chunk in text.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '"' | '\\' if quoted => push_escape(out, character as u8),
                _ if character.is_control() => push_escape(out, character as u8),
                '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}' => push_code(out, character.into()),
                _ => out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
            }
        }
        chunk.invalid().iter().for_each(|&byte| push_code(out, byte.into()));
    }
    push_prefix(out, b"\"", quoted.into());
}
