//! Text made safe for JSON and for a terminal.

use super::csv::Quoting;
use super::slots::Slot;
use crate::scan::{Block, at_most, copy_plain, equal, first_marked, json_specials};
use weir_types::text::Out;

/// What JSON must escape, and the first byte of U+2028 and U+2029, which end a line in JavaScript.
#[inline(always)]
fn needs_escape(block: Block) -> Block {
    json_specials(block) | equal(block, 0xE2)
}

/// A value of a view array: its bytes followed by whatever lies after them in memory, and its length.
#[derive(Clone, Copy)]
pub(super) struct View<'a>(pub &'a [u8], pub usize);

impl<'a> View<'a> {
    pub fn bytes(self) -> &'a [u8] {
        &self.0[..self.1]
    }

    pub fn push_json(self, out: &mut Vec<u8>) {
        out.push(b'"');
        push_json_content(out, self.0, self.1);
        out.push(b'"');
    }

    /// Fills the slot if the text is short and needs no escapes. Bytes that may not be text must also be ASCII.
    #[inline(always)]
    pub fn fill<const JSON: bool>(self, slot: &mut Slot, is_text: bool, quoting: Quoting) {
        let (Some(block), len @ ..=29) = (self.0.first_chunk::<32>(), self.1) else { return slot.defer() };
        let stops = |block| match (JSON, is_text) {
            (true, true) => needs_escape(block),
            (true, false) => json_specials(block) | !at_most(block, 0x7F),
            (false, _) => quoting.suspects(block),
        };
        if first_marked(block, stops) < len || !JSON && len == 0 {
            return slot.defer();
        }
        slot.put(b"\"", JSON.into());
        slot.put(block, len);
        slot.put(b"\"", JSON.into());
    }
}

pub(crate) fn push_json_string(out: &mut Vec<u8>, text: &[u8]) {
    View(text, text.len()).push_json(out);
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
    out.put(b"\"", quoted.into());
    for chunk in text.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '"' | '\\' if quoted => push_escape(out, character as u8),
                _ if character.is_control() => push_escape(out, character as u8),
                _ if weir_types::is_unprintable(character) => push_code(out, character.into()),
                _ => out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
            }
        }
        chunk.invalid().iter().for_each(|&byte| push_code(out, byte.into()));
    }
    out.put(b"\"", quoted.into());
}
