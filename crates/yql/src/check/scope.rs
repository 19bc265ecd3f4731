//! The columns that an expression can name, and what the select list collects as it is checked.

use crate::syntax::{Result, Span, fail, suggestion};
use crate::{Aggregate, Expr, ExprKind, Field, Window, WindowCall};
use itertools::Itertools;
use std::rc::Rc;

#[derive(Default)]
pub(super) struct Scope {
    pub columns: Vec<ScopeColumn>,
    /// Names that come before those of columns: aliases of GROUP BY and, in ORDER BY, of the select list.
    pub group_aliases: Vec<(String, Expr)>,
    pub output_aliases: Vec<(String, Expr)>,
    /// The aliases of the select list, for an error to explain where they are not in reach.
    pub selected: Vec<String>,
    /// Each column named so far outside any aggregate or key, as its position in `columns`.
    pub reads: Vec<(usize, Span)>,
    /// Present where aggregates may be called.
    pub grouping: Option<Grouping>,
    /// Present where window functions may be called.
    pub windowing: Option<Windowing>,
    pub in_subquery: bool,
    /// Whether the source is `AS_TABLE([])`, which has no rows, and so may be said to have any column.
    pub is_open: bool,
}

#[derive(Clone)]
pub(super) struct ScopeColumn {
    pub table: Option<String>,
    pub name: String,
    pub expr: Expr,
    /// A join key that was merged with its twin is reached only through its table.
    pub qualified_only: bool,
    pub reach: Reach,
}

#[derive(Clone, PartialEq)]
pub(super) enum Reach {
    /// By name, and by `*`.
    Listed,
    ByName,
    /// Only in the physical table at this path.
    Combined(Rc<str>),
}

#[derive(Default)]
pub(super) struct Grouping {
    pub keys: Vec<(Expr, Field)>,
    /// Keys as they read once the keys within them have become columns, which some sets leave NULL.
    pub spellings: Vec<(Expr, Field)>,
    /// Positions in `keys`. Empty without GROUP BY.
    pub sets: Vec<Vec<usize>>,
    /// Which of several sets a row comes from.
    pub set_number: Option<Field>,
    pub aggregates: Vec<(Aggregate, Field)>,
}

#[derive(Default)]
pub(super) struct Windowing {
    pub named: Vec<(String, Window)>,
    pub calls: Vec<(WindowCall, Field)>,
}

impl Scope {
    pub fn of(columns: Vec<ScopeColumn>) -> Self {
        Self { columns, ..Self::default() }
    }

    pub fn has_table(&self, table: &str) -> bool {
        self.columns.iter().any(|column| column.table.as_deref() == Some(table))
    }

    pub fn has_column(&self, name: &str) -> bool {
        self.columns.iter().any(|column| column.name == name) || self.alias(name).is_some()
    }

    fn alias(&self, name: &str) -> Option<&Expr> {
        self.output_aliases.iter().chain(&self.group_aliases).find(|(own, _)| own == name).map(|(_, expr)| expr)
    }

    pub fn column(&mut self, table: Option<&str>, name: &str, span: Span) -> Result<Expr> {
        if let Some(expr) = self.alias(name).filter(|_| table.is_none()) {
            return Ok(expr.clone());
        }
        if self.is_open {
            return Ok(Expr::null(weir_types::YqlType::Null));
        }
        let index = self.position(table, name, span)?;
        self.reads.push((index, span));
        Ok(self.columns[index].expr.clone())
    }

    pub fn position(&self, table: Option<&str>, name: &str, span: Span) -> Result<usize> {
        let in_reach = |column: &&ScopeColumn| match table {
            Some(_) => column.table.as_deref() == table,
            None => !column.qualified_only,
        };
        let mut found = self.columns.iter().positions(|column| column.name == name && in_reach(&column)).collect_vec();
        let is_hidden = |index: &mut usize| matches!(self.columns[*index].reach, Reach::Combined(_));
        let hidden = found.extract_if(.., is_hidden).last().map(|index| &self.columns[index].reach);
        if let (Some(Reach::Combined(physical_table)), []) = (hidden, &found[..]) {
            fail!(span, "{}", crate::catalog::why_hidden(name, physical_table));
        }
        let outer = if self.in_subquery { "; a subquery cannot read the columns of the query around it" } else { "" };
        match (&found[..], table) {
            ([index], _) => Ok(*index),
            ([], Some(table)) if !self.has_table(table) => {
                let hint = suggestion(table, self.columns.iter().filter_map(|column| column.table.as_ref()));
                fail!(span, "unknown table or column `{table}`{}", if hint.is_empty() { outer } else { &hint })
            }
            ([], None) if self.selected.iter().any(|own| own == name) => fail!(
                span,
                "unknown column `{name}`; only ORDER BY sees the select list's names. \
                 Repeat the expression, or name it in GROUP BY expression AS {name}"
            ),
            ([], _) if self.columns.is_empty() => fail!(span, "unknown column `{name}`; no table is in reach here"),
            ([], _) => {
                let names = self.columns.iter().filter(in_reach).map(|column| &column.name);
                let hint = suggestion(
                    name,
                    names.chain(self.output_aliases.iter().chain(&self.group_aliases).map(|alias| &alias.0)),
                );
                fail!(span, "unknown column `{name}`{}", if hint.is_empty() { outer } else { &hint })
            }
            _ => fail!(span, "more than one table has a column `{name}`; name the table, as in `t.{name}`"),
        }
    }

    /// The key's own column if `value` is a key of GROUP BY; the columns read since `reads` then do not count.
    pub fn as_group_key(&mut self, value: Expr, reads: usize) -> Expr {
        let mut keys = self.grouping.iter().flat_map(|grouping| grouping.keys.iter().chain(&grouping.spellings));
        let Some((_, field)) = keys.find(|(key, _)| value.facts.varies && *key == value) else { return value };
        self.reads.truncate(reads);
        field.expr()
    }
}

impl ScopeColumn {
    pub fn all(fields: &[Field], table: Option<&str>) -> Vec<Self> {
        fields.iter().map(|field| Self::new(table, &field.name, field.expr())).collect()
    }

    pub fn new(table: Option<&str>, name: &str, expr: Expr) -> Self {
        Self {
            table: table.map(str::to_owned),
            name: name.to_owned(),
            expr,
            qualified_only: false,
            reach: Reach::Listed,
        }
    }

    /// Notes that an outer join may leave the column NULL.
    pub fn make_optional(&mut self) {
        if let ExprKind::Column(id) = self.expr.kind {
            self.expr = Expr::new(ExprKind::Column(id), self.expr.ty.clone().nullable());
        }
    }
}
