//! `*` over a join with USING or NATURAL.
//!
//! Of a column that both sides have, DataFusion shows that of the table whose name sorts first, and not the left one.

use crate::{flow, outcome, quoted};
use datafusion::sql::sqlparser::ast::{
    self, ExcludeSelectItem, Ident, JoinConstraint, JoinOperator, SelectItem, SelectItemQualifiedWildcardKind,
    TableAlias, TableFactor, TableWithJoins, VisitMut, VisitorMut, WildcardAdditionalOptions,
};
use std::ops::ControlFlow;
use weir_types::{Error, Result, bail};

pub fn keep_left_ones(query: &mut ast::Query) -> Result<()> {
    outcome(query.visit(&mut Wildcards))
}

pub fn constraint_of(join: &mut JoinOperator) -> Option<&mut JoinConstraint> {
    use JoinOperator::*;
    match join {
        Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on) | FullOuter(on) | Semi(on)
        | LeftSemi(on) | Anti(on) | LeftAnti(on) => Some(on),
        _ => None,
    }
}

struct Wildcards;

impl VisitorMut for Wildcards {
    type Break = Error;

    fn pre_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<Error> {
        flow(expand(select))
    }
}

fn expand(select: &mut ast::Select) -> Result<()> {
    let is_wildcard = |item: &SelectItem| matches!(item, SelectItem::Wildcard(_));
    let mut sides = Sides::default();
    if select.projection.iter().any(is_wildcard) {
        select.from.iter_mut().for_each(|from| sides.add_joins(from));
    }
    if !sides.shares_columns || sides.tables.is_sorted_by_key(|(name, _)| name.value.to_lowercase()) {
        return Ok(());
    }
    let mut items = Vec::new();
    for item in select.projection.drain(..) {
        match item {
            SelectItem::Wildcard(options) if sides.has_unknowns || options != Default::default() => {
                bail!(
                    Unsupported,
                    "`*` is not supported in this form with NATURAL or USING; name the columns, or use ON"
                )
            }
            SelectItem::Wildcard(_) => items.extend(sides.tables.iter().cloned().map(|(name, opt_exclude)| {
                let table = SelectItemQualifiedWildcardKind::ObjectName(vec![name].into());
                SelectItem::QualifiedWildcard(table, WildcardAdditionalOptions { opt_exclude, ..Default::default() })
            })),
            other => items.push(other),
        }
    }
    select.projection = items;
    Ok(())
}

#[derive(Default)]
struct Sides {
    /// Each with the columns that an earlier one shows.
    tables: Vec<(Ident, Option<ExcludeSelectItem>)>,
    shares_columns: bool,
    /// The text alone does not tell which columns of which table are shared.
    has_unknowns: bool,
}

impl Sides {
    fn add_joins(&mut self, from: &mut TableWithJoins) {
        self.add(&mut from.relation, None);
        for join in &mut from.joins {
            let shared = match constraint_of(&mut join.join_operator) {
                Some(JoinConstraint::Using(names)) => Some(ExcludeSelectItem::Multiple(names.clone())),
                Some(JoinConstraint::Natural) => {
                    (self.shares_columns, self.has_unknowns) = (true, true);
                    None
                }
                _ => None,
            };
            self.shares_columns |= shared.is_some();
            self.add(&mut join.relation, shared);
        }
    }

    fn add(&mut self, table: &mut TableFactor, shared: Option<ExcludeSelectItem>) {
        let name = match table {
            TableFactor::Table { alias: Some(alias), .. }
            | TableFactor::Derived { alias: Some(alias), .. }
            | TableFactor::NestedJoin { alias: Some(alias), .. } => Some(alias.name.clone()),
            TableFactor::Table { name, .. } => name.0[0].as_ident().cloned(),
            TableFactor::Derived { alias, .. } if shared.is_some() => {
                let name = quoted(format!("#side {}", self.tables.len()));
                *alias = Some(TableAlias { explicit: true, name: name.clone(), columns: Vec::new(), at: None });
                Some(name)
            }
            TableFactor::NestedJoin { table_with_joins, .. } => {
                self.has_unknowns |= shared.is_some();
                return self.add_joins(table_with_joins);
            }
            _ => None,
        };
        self.has_unknowns |= name.is_none();
        self.tables.push((name.unwrap_or_else(|| quoted("")), shared));
    }
}
