//! The manual's page on functions.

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
