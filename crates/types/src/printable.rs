//! Users' text on a terminal, where it must neither break the line nor drive the terminal.

use std::borrow::Cow;

/// Controls, and the marks that break a line or turn its direction.
pub fn is_unprintable(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

/// With those escaped.
pub fn printable(text: &str) -> Cow<'_, str> {
    // Beyond ASCII, each is spelt with the byte C2 or E2 first.
    if text.bytes().fold(true, |is_plain, byte| is_plain & (byte >= b' ') & (byte != 0x7F) & (byte | 0x20 != 0xE2)) {
        return text.into();
    }
    let mut shown = String::new();
    text.chars().for_each(|own| if is_unprintable(own) { shown.extend(own.escape_default()) } else { shown.push(own) });
    shown.into()
}
