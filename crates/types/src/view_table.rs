//! The words for view tables that the language, the engine and the store share.
//!
//! `ydbview_like` is `@@name@value` for each combined value that is not NULL, with a space between them. A backslash
//! goes before each `@` and backslash of a name or a value, so no data can pass for the start of another value.

use crate::Column;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

pub const DEFAULT_PHYSICAL_TABLE: &str = "ydb_physical_table";
/// Spelt as the product that these tables come from spells it.
pub const DEFAULT_PARTITION: &str = "ydb_default_partion";

pub const NAME_COLUMN: &str = "ydbview_name";
pub const LIKE_COLUMN: &str = "ydbview_like";
pub const PARTITION_COLUMN: &str = "ydbpartition";
pub const PARTITION_COLUMN_ALIAS: &str = "ydbpartion";

/// Where a column of a view shows. The store keeps this by position, so a new variant goes last.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Policy {
    #[default]
    All,
    /// In the physical table and `ydbview_like`, but not in the view.
    CombineOnly,
    /// In the view alone.
    FieldOnly,
}

impl Policy {
    pub const ALL: [Self; 3] = [Self::All, Self::CombineOnly, Self::FieldOnly];

    pub fn name(self) -> &'static str {
        ["all", "combineonly", "fieldonly"][self as usize]
    }

    pub fn is_combined(self) -> bool {
        self != Self::FieldOnly
    }
}

/// A column of a view, as it is declared.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ViewColumn {
    pub column: Column,
    /// `None` takes the view's default.
    pub policy: Option<Policy>,
    /// The field of the physical table that holds it. `None` takes the first generated one that the view has left.
    pub field: Option<String>,
}

/// Adds a value to the `ydbview_like` text that starts at `start`.
pub fn push_combined(text: &mut Vec<u8>, start: usize, name: &str, value: &[u8]) {
    let opening: &[u8] = if text.len() == start { b"@@" } else { b" @@" };
    for (before, mut part) in [(opening, name.as_bytes()), (b"@", value)] {
        text.extend_from_slice(before);
        while let Some(at) = memchr::memchr2(b'@', b'\\', part) {
            text.extend_from_slice(&part[..at]);
            text.extend([b'\\', part[at]]);
            part = &part[at + 1..];
        }
        text.extend_from_slice(part);
    }
}

/// The names and values in a `ydbview_like` text.
pub fn combined_values(text: &[u8]) -> impl Iterator<Item = (Cow<'_, [u8]>, Cow<'_, [u8]>)> {
    let mut rest = text.strip_prefix(b"@@");
    std::iter::from_fn(move || {
        let (name, after) = unescaped(rest?);
        let (mut value, after) = unescaped(after?);
        rest = after.and_then(|after| after.strip_prefix(b"@"));
        match (&mut value, rest) {
            (Cow::Borrowed(own), Some(_)) => *own = own.strip_suffix(b" ")?,
            (Cow::Owned(own), Some(_)) => own.truncate(own.len() - 1),
            (_, None) => {}
        }
        Some((name, value))
    })
}

/// The text up to the first `@` that is not escaped, and what follows that.
fn unescaped(mut text: &[u8]) -> (Cow<'_, [u8]>, Option<&[u8]>) {
    let mut before = Vec::new();
    loop {
        let end = memchr::memchr2(b'@', b'\\', text).unwrap_or(text.len());
        if let [b'\\', escaped, rest @ ..] = &text[end..] {
            before.extend(text[..end].iter().chain([escaped]));
            text = rest;
        } else {
            let whole = if before.is_empty() { text[..end].into() } else { [&before, &text[..end]].concat().into() };
            return (whole, text.get(end + 1..));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn any_names_and_values_come_back(pairs in prop::collection::vec((r"[a@\\ ]{1,3}", r"[a@\\ ]{0,5}"), 0..4)) {
            let mut text = b"before".to_vec();
            pairs.iter().for_each(|(name, value)| super::push_combined(&mut text, 6, name, value.as_bytes()));
            let as_text = |bytes: &[u8]| String::from_utf8(bytes.into()).unwrap();
            let read: Vec<_> = super::combined_values(&text[6..]).map(|(name, value)| (as_text(&name), as_text(&value))).collect();
            prop_assert_eq!(read, pairs);
        }
    }
}
