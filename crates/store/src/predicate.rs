//! Conditions that let a scan skip keys and blocks. Only `Contains` filters: the caller applies the rest again.

use crate::catalog::{ColumnId, Table};
use crate::key::{Key, KeyRange, Keys};
use arrow::array::{Array, ArrayRef};
use itertools::Itertools;
use std::slice;
use weir_files::{BlockStatistics, Rank};
use weir_search::Needle;
use weir_types::{Result, bail};

/// `IN` lists on several key columns multiply; past this many prefixes, later columns are not used.
const MAX_PREFIXES: usize = 10_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Comparison {
    Eq,
    NotEq,
    Lt,
    LtEq,
    Gt,
    GtEq,
}

/// Constants have the column's own Arrow type. As in SQL, NULL compares true with nothing.
#[derive(Debug, Clone)]
pub enum Predicate {
    /// `column op constant`, where the constant is a one-row array.
    Compare(ColumnId, Comparison, ArrayRef),
    /// The array holds the whole list.
    In(ColumnId, ArrayRef),
    IsNull(ColumnId),
    IsNotNull(ColumnId),
    /// The text of one of the columns holds the needle. A scan gives no other rows.
    Contains(Vec<ColumnId>, Needle),
}

impl Predicate {
    pub fn columns(&self) -> &[ColumnId] {
        match self {
            Self::Compare(column, ..) | Self::In(column, _) | Self::IsNull(column) | Self::IsNotNull(column) => {
                slice::from_ref(column)
            }
            Self::Contains(columns, _) => columns,
        }
    }

    /// Whether it can be expected to rule out much of an index on its column.
    pub(crate) fn is_selective(&self) -> bool {
        !matches!(self, Self::IsNotNull(_) | Self::Contains(..) | Self::Compare(_, Comparison::NotEq, _))
    }

    pub(crate) fn check(&self, table: &Table) -> Result<()> {
        match self {
            Self::Compare(_, _, value) if value.len() != 1 => bail!(Internal, "a comparison needs one constant"),
            Self::Compare(column, _, values) | Self::In(column, values) => {
                table.check_types(&[*column], slice::from_ref(values))
            }
            _ => self.columns().iter().try_for_each(|&column| table.data_type(column).map(drop)),
        }
    }

    /// The encoded values that a key column is confined to, if the predicate lists them.
    fn points(&self) -> Option<Vec<Vec<u8>>> {
        match self {
            Self::Compare(_, Comparison::Eq, values) | Self::In(_, values) => Some(encoded_values(values)),
            Self::IsNull(_) => Some(vec![vec![Keys::NULL]]),
            _ => None,
        }
    }

    /// The keys that start with `prefix` and can satisfy this predicate on the column after it.
    fn range_after(&self, prefix: &[u8]) -> KeyRange {
        let not_null = KeyRange { start: [prefix, &[Keys::VALUE]].concat().into(), ..KeyRange::starting_with(prefix) };
        let Self::Compare(_, comparison, value) = self else { return not_null };
        let Some(value) = encoded_values(value).pop() else { return KeyRange::none() };
        let equal = KeyRange::starting_with(&[prefix, &value].concat());
        match comparison {
            Comparison::Eq => equal,
            Comparison::NotEq => not_null,
            Comparison::Lt => KeyRange { end: Some(equal.start), ..not_null },
            Comparison::LtEq => KeyRange { end: equal.end, ..not_null },
            Comparison::Gt => KeyRange { start: equal.end.unwrap_or_default(), ..not_null },
            Comparison::GtEq => KeyRange { start: equal.start, ..not_null },
        }
    }
}

fn encoded_values(values: &ArrayRef) -> Vec<Vec<u8>> {
    let keys = Keys::encode(slice::from_ref(values));
    (0..values.len()).filter(|&row| values.is_valid(row)).map(|row| keys.key(row).to_vec()).sorted().dedup().collect()
}

/// The ascending keys that the predicates allow, if they list values for every key column.
pub(crate) fn listed_keys(table: &Table, predicates: &[Predicate]) -> Option<Vec<Key>> {
    let (keys, columns) = listed_prefixes(table, predicates);
    (columns == table.key.len()).then(|| keys.into_iter().map(Key::from).collect())
}

/// Ascending, disjoint ranges that hold every key that can satisfy all the predicates.
pub(crate) fn key_ranges(table: &Table, predicates: &[Predicate]) -> Vec<KeyRange> {
    let (prefixes, columns) = listed_prefixes(table, predicates);
    let on_next = predicates.iter().filter(|predicate| table.key.get(columns..=columns) == Some(predicate.columns()));
    let bounds = on_next.filter(|predicate| matches!(predicate, Predicate::Compare(..) | Predicate::IsNotNull(_)));
    let narrowed = |prefix: &Vec<u8>| {
        let ranges = bounds.clone().map(|predicate| predicate.range_after(prefix));
        ranges.fold(KeyRange::starting_with(prefix), |all, range| all.intersection(&range))
    };
    prefixes.iter().map(narrowed).collect()
}

/// The ascending prefixes that the predicates list, and how many key columns those span.
fn listed_prefixes(table: &Table, predicates: &[Predicate]) -> (Vec<Vec<u8>>, usize) {
    let mut prefixes = vec![Vec::new()];
    for (columns, &column) in table.key.iter().enumerate() {
        let on_column = predicates.iter().filter(|predicate| predicate.columns() == [column]);
        match on_column.filter_map(Predicate::points).min_by_key(Vec::len) {
            Some(points) if columns == 0 => prefixes = points,
            Some(points) if prefixes.len().min(points.len()) <= 1 || prefixes.len() * points.len() <= MAX_PREFIXES => {
                let pairs = prefixes.iter().cartesian_product(&points);
                prefixes = pairs.map(|(prefix, point)| [&prefix[..], point].concat()).collect();
            }
            _ => return (prefixes, columns),
        }
    }
    (prefixes, table.key.len())
}

/// A predicate made ready to test against the statistics of blocks.
pub(crate) struct BlockTest<'a> {
    pub predicate: &'a Predicate,
    /// The ascending ranks of the constants, or `None` if one has no rank.
    ranks: Option<Vec<Rank>>,
    /// Whether equal ranks mean equal values.
    exact: bool,
}

impl<'a> BlockTest<'a> {
    pub fn new(predicate: &'a Predicate) -> Self {
        let (Predicate::Compare(_, _, values) | Predicate::In(_, values)) = predicate else {
            return Self { predicate, ranks: None, exact: false };
        };
        let valid = (0..values.len()).filter(|&row| values.is_valid(row));
        let ranks: Option<Vec<_>> = valid.map(|row| Rank::of(values, row)).collect();
        let ranks = ranks.map(|ranks| ranks.into_iter().sorted().collect());
        Self { predicate, ranks, exact: Rank::is_exact(values.data_type()) }
    }

    pub fn may_match(&self, block: &BlockStatistics) -> bool {
        let comparison = match self.predicate {
            Predicate::IsNull(_) => return block.has_nulls,
            Predicate::IsNotNull(_) => return block.bounds.is_some(),
            Predicate::Compare(_, comparison, _) => *comparison,
            Predicate::In(..) => Comparison::Eq,
            Predicate::Contains(..) => return block.bounds.is_some(),
        };
        let Some((low, high)) = block.bounds else { return false };
        let Some(ranks) = &self.ranks else { return true };
        let Some(&constant) = ranks.first() else { return false };
        match comparison {
            Comparison::Eq => ranks.get(ranks.partition_point(|&rank| rank < low)).is_some_and(|&rank| rank <= high),
            Comparison::NotEq => !(self.exact && low == constant && high == constant),
            Comparison::Lt if self.exact => low < constant,
            Comparison::Gt if self.exact => high > constant,
            Comparison::Lt | Comparison::LtEq => low <= constant,
            Comparison::Gt | Comparison::GtEq => high >= constant,
        }
    }
}
