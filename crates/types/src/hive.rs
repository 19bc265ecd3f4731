//! Directories named `name=value`, which give a column its value in every file below them.

use itertools::Itertools;
use percent_encoding::percent_decode_str;

pub const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// Of two directories with one name, the inner counts.
pub fn partition_of(path: &str) -> Vec<(String, Option<Vec<u8>>)> {
    let mut entered = Vec::new();
    for name in path.split('/').dropping_back(1) {
        match name {
            "" | "." => {}
            ".." => drop(entered.pop()),
            _ => entered.push(name),
        }
    }
    let directories = entered.iter().rev().filter_map(|name| name.split_once('=')).filter(|(name, _)| !name.is_empty());
    let pairs = directories.map(|(name, value)| {
        let name = percent_decode_str(name).decode_utf8().unwrap_or(name.into()).into_owned();
        (name, (value != NULL).then(|| percent_decode_str(value).collect()))
    });
    let mut pairs = pairs.unique_by(|(name, _)| name.to_lowercase()).collect_vec();
    pairs.reverse();
    pairs
}
