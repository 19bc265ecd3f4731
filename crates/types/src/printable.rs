//! Users' text on a terminal, where it must neither break the line nor drive the terminal.

use std::borrow::Cow;

/// With its control characters escaped.
pub fn printable(text: &str) -> Cow<'_, str> {
    // The second range of controls is spelt with the byte C2 first.
    if text.bytes().fold(true, |is_plain, byte| is_plain & (byte >= b' ') & (byte != 0x7F) & (byte != 0xC2)) {
        return text.into();
    }
    let mut shown = String::new();
    text.chars().for_each(|own| if own.is_control() { shown.extend(own.escape_default()) } else { shown.push(own) });
    shown.into()
}
