//! An order without ties, under which a LIMIT gives the same rows at each use of its name.

use super::compare::check_comparable;
use crate::syntax::Span;
use crate::{Field, Relation, SortKey, Step};
use itertools::Itertools;

/// Rows that tie in it are the same, but for columns that have no order.
pub(super) fn in_total_order(rows: &Relation) -> Relation {
    let (input, mut keys) = match &rows.step {
        Step::Project { input, exprs } if matches!(input.step, Step::Sort { .. }) => {
            return Relation::new(
                Step::Project { input: in_total_order(input), exprs: exprs.clone() },
                rows.fields.clone(),
            );
        }
        // That one has such an order already.
        _ if is_limited(rows) => return rows.clone(),
        Step::Sort { input, keys } => (input, keys.clone()),
        _ => (rows, Vec::new()),
    };
    let has_order = |field: &&Field| check_comparable(&field.ty, true, Span::default()).is_ok();
    for field in primary_key(input).unwrap_or_else(|| input.fields.iter().filter(has_order).collect()) {
        if keys.iter().all(|key| key.expr != field.expr()) {
            keys.push(SortKey { expr: field.expr(), descending: false });
        }
    }
    if keys.is_empty() {
        rows.clone()
    } else {
        Relation::new(Step::Sort { input: input.clone(), keys }, rows.fields.clone())
    }
}

fn is_limited(rows: &Relation) -> bool {
    match &rows.step {
        Step::Project { input, .. } => is_limited(input),
        step => matches!(step, Step::Limit { .. }),
    }
}

/// If the rows are some of one table's, and have its key. Few blocks are read for the first rows by that.
fn primary_key(rows: &Relation) -> Option<Vec<&Field>> {
    match &rows.step {
        Step::Scan { schema, .. } if !schema.key.is_empty() => {
            Some(schema.key.iter().map(|&at| &rows.fields[at]).collect_vec())
        }
        Step::Filter { input, .. } => primary_key(input),
        Step::Project { input, exprs } => {
            let output = |key: &Field| Some(&rows.fields[exprs.iter().position(|expr| *expr == key.expr())?]);
            primary_key(input)?.into_iter().map(output).collect()
        }
        _ => None,
    }
}
