//! Why a cell is not a value of its column, and how to tell the user.

use weir_types::Column;
use weir_types::text::Invalid;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Problem {
    Malformed,
    OutOfRange,
    Inexact,
    Null,
    NotUtf8,
    NotJson,
    NotBase64,
    Quotes,
    Escape,
    AmbiguousNumber,
    AmbiguousDate,
    ShortYear,
    SerialDate,
    SkippedTime,
}

impl From<Invalid> for Problem {
    fn from(invalid: Invalid) -> Self {
        match invalid {
            Invalid::Malformed => Self::Malformed,
            Invalid::OutOfRange => Self::OutOfRange,
        }
    }
}

impl Problem {
    pub fn describe(self, column: &Column, value: &[u8]) -> String {
        let (name, ty) = (&column.name, column.ty.required());
        let cause = match self {
            Self::Null => return format!("column `{name}` needs {ty} and is NOT NULL, got no value"),
            Self::Malformed => "",
            Self::OutOfRange => ", which is out of range",
            Self::Inexact => ", which would lose digits; pass --allow-rounding to accept that",
            Self::NotUtf8 => ", which is not UTF-8; name the input's encoding, as in --encoding windows-1252",
            Self::NotJson => ", which is not valid JSON",
            Self::NotBase64 => ", which is not base64",
            Self::Quotes => ", whose quotes do not pair up; a quote inside a quoted field must be doubled",
            Self::Escape => ", which has an invalid backslash escape",
            Self::AmbiguousNumber => ", which is ambiguous; pass --decimal-separator . or --decimal-separator ,",
            Self::AmbiguousDate => ", which is ambiguous; pass --date-order dmy or --date-order mdy",
            Self::SerialDate => ", which looks like a spreadsheet serial number; save the column formatted as dates",
            Self::ShortYear => ", whose year needs four digits",
            Self::SkippedTime => ", a time that the clocks of the --timezone skip",
        };
        format!("column `{name}` needs {ty}, got {}{cause}", quote(value))
    }
}

/// A value for a message: quoted, safe for a terminal, and cut if it is long.
pub(crate) fn quote(value: &[u8]) -> String {
    const SHOWN_BYTES: usize = 100;
    let is_start = |&at: &usize| value.get(at).is_none_or(|byte| byte & 0xC0 != 0x80);
    let end = (SHOWN_BYTES..SHOWN_BYTES + 3).find(is_start).unwrap_or(SHOWN_BYTES + 3).min(value.len());
    let mut shown = Vec::new();
    crate::output::escape::push_visible(&mut shown, &value[..end], true);
    format!("{}{}", String::from_utf8_lossy(&shown), if end < value.len() { "..." } else { "" })
}
