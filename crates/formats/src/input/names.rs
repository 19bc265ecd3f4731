//! The names in a header, a JSON object or a Parquet schema, matched with the target's columns.

use super::convert::quote;
use crate::Target;
use foldhash::{HashMap, HashMapExt};
use weir_types::{Result, bail};

pub(crate) struct Names<'a> {
    target: &'a Target,
    exact: HashMap<&'a str, usize>,
    /// `None` where two columns differ only in case or spaces.
    folded: HashMap<String, Option<usize>>,
}

pub(super) fn fold(name: &str) -> String {
    name.trim().trim_matches('"').split_whitespace().collect::<Vec<_>>().join("_").to_lowercase()
}

impl<'a> Names<'a> {
    pub fn new(target: &'a Target) -> Self {
        let (mut exact, mut folded) = (HashMap::new(), HashMap::new());
        for (index, column) in target.columns.iter().enumerate() {
            exact.insert(column.name.as_str(), index);
            folded.entry(fold(&column.name)).and_modify(|other| *other = None).or_insert(Some(index));
        }
        Self { target, exact, folded }
    }

    pub fn columns(&self) -> impl Iterator<Item = &'a String> {
        self.target.columns.iter().map(|column| &column.name)
    }

    /// The column of that name, or the only one that differs just in letter case, stray spaces and spaces for underscores.
    pub fn find(&self, name: &str) -> Option<usize> {
        self.exact
            .get(name)
            .or_else(|| self.exact.get(name.trim()))
            .copied()
            .or_else(|| *self.folded.get(&fold(name))?)
    }

    /// The column of each field. A field with no name has none, and is no error.
    pub fn bind(&self, names: &[String], ignore_unknown: bool) -> Result<Vec<Option<usize>>> {
        let columns: Vec<_> = names.iter().map(|name| self.find(name)).collect();
        let mut fields = vec![None; self.target.columns.len()];
        for (name, column) in names.iter().zip(&columns) {
            match column {
                Some(column) => {
                    if let Some(earlier) = fields[*column].replace(name) {
                        bail!(BadRequest, "`{earlier}` and `{name}` name the same column");
                    }
                }
                None if name.contains(['\u{FFFD}', '\0']) => {
                    bail!(
                        BadRequest,
                        "the header is not UTF-8; name the input's encoding, as in --encoding windows-1252"
                    );
                }
                None if ignore_unknown || name.trim().is_empty() => {}
                None if names.len() > 1 && columns.iter().all(Option::is_none) => {
                    let (theirs, ours) = (quote(names.join(",").as_bytes()), &self.target.columns[0].name);
                    bail!(BadRequest, "the header {theirs} names none of the table's columns, such as `{ours}`");
                }
                None => {
                    bail!(BadRequest, "{}", unknown_column(name, self.columns()))
                }
            }
        }
        if let Some(&missing) = self.target.required.iter().find(|&&column| fields[column].is_none()) {
            let name = &self.target.columns[missing].name;
            bail!(
                BadRequest,
                "the input has no column `{name}`, which the table needs as part of its key or as NOT NULL"
            );
        }
        if fields.iter().all(Option::is_none) {
            bail!(BadRequest, "the input has none of the table's columns");
        }
        Ok(columns)
    }
}

pub(super) fn unknown_column<'a>(name: &str, columns: impl Iterator<Item = &'a String>) -> String {
    let name = weir_types::printable(&name.chars().take(100).collect::<String>()).into_owned();
    let likeness = |column: &'a String| (strsim::jaro_winkler(&fold(&name), &fold(column)), column);
    let nearest = columns.map(likeness).filter(|(likeness, _)| *likeness > 0.8).max_by(|a, b| a.0.total_cmp(&b.0));
    let guess = nearest.map(|(_, column)| format!(" (did you mean `{column}`?)")).unwrap_or_default();
    format!("the table has no column `{name}`{guess}; pass --ignore-unknown-columns to leave it out")
}
