//! The manual's page on functions, and the same facts as data.

use super::GROUPS;
use itertools::Itertools;

const INTRODUCTION: &str = "\
# Functions

<!-- Generated from crates/yql/src/library. To refresh: UPDATE_GOLDENFILES=1 cargo test -p weir-yql -->

Names match in any case, with or without underscores. A NULL argument gives NULL, unless its type is shown with `?`.

| In a signature | Means |
|---|---|
| `Str` | String or Utf8. The result has the type of the first such argument |
| `Time` | Any date or time type. As a result: a Timestamp, or a Timestamp64 or TzTimestamp if the argument is wide or has a zone |
| `T`, `K`, `V` | Any type |
| `name: Type = value` | May be left out, or passed by name, as in `true AS SkipEmpty` |
| `[x]` | May be left out |
| `(a)(b)` | Two calls: the first gives a function, which can be named and reused |

An integer of any type is accepted for any other; one that does not fit counts as NULL.
";

#[derive(Debug, Clone, Copy)]
pub struct FunctionInfo {
    pub name: &'static str,
    /// The title of its section in the manual.
    pub group: &'static str,
    pub signature: &'static str,
    pub summary: &'static str,
}

/// Every function, once for each of its names.
pub fn functions() -> impl Iterator<Item = FunctionInfo> {
    let entries = GROUPS.iter().flat_map(|group| group.entries.iter().map(|entry| (group.title, entry)));
    entries.filter(|(_, entry)| entry.is_public()).flat_map(|(group, entry)| {
        let (signature, summary) = (entry.signature, entry.summary);
        entry.names.split(' ').map(move |name| FunctionInfo { name, group, signature, summary })
    })
}

/// The text of `docs/functions.md`.
pub fn manual() -> String {
    let mut page = INTRODUCTION.to_owned();
    for group in GROUPS {
        page += &format!(
            "\n## {}\n\n{}\n\n| Function | Signature | Result |\n|---|---|---|\n",
            group.title, group.introduction
        );
        for entry in group.entries.iter().filter(|entry| entry.is_public()) {
            let names = entry.names.split(' ').map(|name| format!("`{name}`")).join(", ");
            let [signature, summary] = [entry.signature, entry.summary].map(|text| text.replace('|', "\\|"));
            page += &format!("| {names} | `{signature}` | {summary} |\n");
        }
    }
    page
}
