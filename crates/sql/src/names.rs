//! Names match in any case, and results keep the case that was typed.
//!
//! Every name is put in lower case before planning, as the tables' columns are. Only the members of structs keep
//! their own, since that is part of the data; a name that follows a struct's takes the member's spelling.

use crate::quoted;
use crate::shared_columns::constraint_of;
use arrow::datatypes::{DataType, Field};
use datafusion::sql::sqlparser::ast::{
    self, AccessExpr, Expr, Ident, JoinConstraint, ObjectName, ObjectNamePart, SelectItem, SetExpr, TableAlias,
    TableFactor, VisitMut, VisitorMut, visit_expressions_mut,
};
use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::ops::ControlFlow::{self, Continue};

/// Gives each result that has no name the one that DuckDB would, and makes the names of one SELECT differ.
pub fn name_results(query: &mut ast::Query) {
    struct Namer;
    impl VisitorMut for Namer {
        type Break = Infallible;

        /// DataFusion sorts by ALL only if every result is a plain column.
        fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Infallible> {
            let is_one =
                |item: &SelectItem| matches!(item, SelectItem::UnnamedExpr(_) | SelectItem::ExprWithAlias { .. });
            if let (Some(order), SetExpr::Select(select)) = (&mut query.order_by, &*query.body)
                && let ast::OrderByKind::All(options) = order.kind
                && select.projection.iter().all(is_one)
            {
                let position = |number: usize| Expr::value(ast::Value::Number(number.to_string(), false));
                let keys = (1..=select.projection.len()).map(|at| ast::OrderByExpr {
                    expr: position(at),
                    options,
                    with_fill: None,
                });
                order.kind = ast::OrderByKind::Expressions(keys.collect());
            }
            Continue(())
        }

        fn pre_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<Infallible> {
            let has_all = select.projection.contains(&SelectItem::Wildcard(Default::default()));
            let mut taken = Unique::default();
            for item in &mut select.projection {
                let (expr, name, is_column) = match item {
                    SelectItem::ExprWithAlias { expr, alias } => (expr, alias.value.clone(), false),
                    SelectItem::UnnamedExpr(expr) => match column_name(expr) {
                        Some(name) => (expr, name, true),
                        None => {
                            let name = expression_name(expr);
                            (expr, name, false)
                        }
                    },
                    _ => continue,
                };
                if is_column && has_all {
                    taken.0.insert(name.to_lowercase());
                }
                let unique = taken.name(&name);
                if !is_column || unique != name {
                    *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias: quoted(unique) };
                }
            }
            Continue(())
        }
    }
    let Continue(()) = query.visit(&mut Namer);
}

/// Names of which no two differ only in case.
#[derive(Default)]
pub struct Unique(HashSet<String>);

impl Unique {
    pub fn name(&mut self, wanted: &str) -> String {
        let mut candidates = [wanted.to_owned()].into_iter().chain((1..).map(|copy| format!("{wanted}_{copy}")));
        candidates.find(|name| self.0.insert(name.to_lowercase())).expect("the candidates never end")
    }
}

fn column_name(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Identifier(name) => Some(name.value.clone()),
        Expr::CompoundIdentifier(parts) => Some(parts.last()?.value.clone()),
        Expr::Nested(inner) => column_name(inner),
        _ => None,
    }
}

fn expression_name(expr: &Expr) -> String {
    let mut shown = expr.clone();
    let Continue(()) = visit_expressions_mut(&mut shown, |expr| {
        match expr {
            Expr::Nested(inner) => *expr = Expr::clone(inner),
            Expr::BinaryOp { .. } => *expr = Expr::Nested(expr.clone().into()),
            Expr::Function(call) => {
                fold_all(&mut call.name);
                if let ast::FunctionArguments::List(list) = &mut call.args
                    && call.name.to_string() == "count"
                    && matches!(list.args[..], [] | [ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Wildcard)])
                {
                    (call.name, list.args) = (vec![Ident::new("count_star")].into(), Vec::new());
                }
            }
            _ => {}
        }
        Continue::<Infallible>(())
    });
    shown.to_string()
}

#[derive(Default)]
pub struct Spellings {
    /// Each by its folded name.
    columns: HashMap<String, String>,
    members: HashMap<String, String>,
    /// The folded names of what has members.
    structs: HashSet<String>,
}

impl Spellings {
    pub fn add_column(&mut self, field: &Field) {
        self.columns.entry(field.name().to_lowercase()).or_insert_with(|| field.name().clone());
        self.add_members(field.name(), field.data_type());
    }

    fn add_members(&mut self, owner: &str, ty: &DataType) {
        match ty {
            DataType::List(inner) | DataType::Map(inner, _) => self.add_members(owner, inner.data_type()),
            DataType::Struct(members) => {
                self.structs.insert(owner.to_lowercase());
                for member in members {
                    self.members.entry(member.name().to_lowercase()).or_insert_with(|| member.name().clone());
                    self.add_members(member.name(), member.data_type());
                }
            }
            _ => {}
        }
    }

    /// Folds the query's names, and notes how those of its results were typed.
    pub fn fold(&mut self, query: &mut ast::Query) {
        let mut body = &*query.body;
        let outermost = loop {
            body = match body {
                SetExpr::SetOperation { left, .. } => left,
                SetExpr::Query(inner) => &inner.body,
                SetExpr::Select(select) => break select.projection.iter().filter_map(typed_name).collect(),
                _ => break Vec::new(),
            }
        };
        let Continue(()) = query.visit(self);
        outermost.iter().for_each(|name| self.note(name));
    }

    pub fn spelling<'a>(&'a self, folded: &'a str) -> &'a str {
        self.columns.get(folded).map_or(folded, |name| name)
    }

    fn note(&mut self, name: &str) {
        self.columns.insert(name.to_lowercase(), name.into());
    }

    fn fold_result(&mut self, name: &mut Ident) {
        self.note(&name.value);
        fold(name);
    }

    fn fold_alias(&mut self, alias: &mut TableAlias) {
        fold(&mut alias.name);
        alias.columns.iter_mut().for_each(|column| self.fold_result(&mut column.name));
    }

    fn fold_wildcard(&mut self, options: &mut ast::WildcardAdditionalOptions) {
        match &mut options.opt_exclude {
            Some(ast::ExcludeSelectItem::Single(name)) => fold_all(name),
            Some(ast::ExcludeSelectItem::Multiple(names)) => names.iter_mut().for_each(fold_all),
            None => {}
        }
        options.opt_replace.iter_mut().flat_map(|own| &mut own.items).for_each(|item| fold(&mut item.column_name));
    }

    /// The position of the first part that is a member.
    fn first_member(&self, parts: &[Ident]) -> usize {
        let is_member = |pair: &[Ident]| {
            self.structs.contains(&pair[0].value.to_lowercase())
                && self.members.contains_key(&pair[1].value.to_lowercase())
        };
        parts.windows(2).position(is_member).map_or(2, |at| 2.min(at + 1))
    }

    fn spell_member(&self, name: &mut Ident) {
        *name = quoted(self.members.get(&name.value.to_lowercase()).unwrap_or(&name.value));
    }

    fn fold_joins(&self, from: &mut ast::TableWithJoins) {
        for join in &mut from.joins {
            if let Some(JoinConstraint::Using(names)) = constraint_of(&mut join.join_operator) {
                names.iter_mut().for_each(fold_all);
            }
        }
    }
}

fn typed_name(item: &SelectItem) -> Option<String> {
    match item {
        SelectItem::ExprWithAlias { alias, .. } => Some(alias.value.clone()),
        SelectItem::UnnamedExpr(expr) => column_name(expr),
        _ => None,
    }
}

fn fold(name: &mut Ident) {
    name.value = name.value.to_lowercase();
}

fn fold_all(name: &mut ObjectName) {
    for part in &mut name.0 {
        if let ObjectNamePart::Identifier(name) = part {
            fold(name);
        }
    }
}

impl VisitorMut for Spellings {
    type Break = Infallible;

    fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Infallible> {
        query.with.iter_mut().flat_map(|with| &mut with.cte_tables).for_each(|named| self.fold_alias(&mut named.alias));
        Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<Infallible> {
        select.from.iter_mut().for_each(|from| self.fold_joins(from));
        for item in &mut select.projection {
            match item {
                SelectItem::ExprWithAlias { alias, .. } => self.fold_result(alias),
                SelectItem::UnnamedExpr(Expr::CompoundIdentifier(parts)) if self.first_member(parts) < parts.len() => {
                    let mut alias = quoted(&parts[parts.len() - 1].value);
                    self.fold_result(&mut alias);
                    *item = SelectItem::ExprWithAlias { expr: Expr::CompoundIdentifier(parts.clone()), alias };
                }
                SelectItem::UnnamedExpr(expr) => column_name(expr).iter().for_each(|name| self.note(name)),
                SelectItem::Wildcard(options) => self.fold_wildcard(options),
                SelectItem::QualifiedWildcard(table, options) => {
                    if let ast::SelectItemQualifiedWildcardKind::ObjectName(table) = table {
                        fold_all(table);
                    }
                    self.fold_wildcard(options);
                }
                SelectItem::ExprWithAliases { .. } => {}
            }
        }
        Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Infallible> {
        match factor {
            TableFactor::Table { name, .. } => fold_all(name),
            TableFactor::NestedJoin { table_with_joins, .. } => self.fold_joins(table_with_joins),
            _ => {}
        }
        if let TableFactor::Table { alias: Some(alias), .. }
        | TableFactor::Derived { alias: Some(alias), .. }
        | TableFactor::NestedJoin { alias: Some(alias), .. }
        | TableFactor::UNNEST { alias: Some(alias), .. } = factor
        {
            self.fold_alias(alias);
        }
        Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        match expr {
            Expr::Identifier(name) => fold(name),
            Expr::CompoundIdentifier(parts) => {
                let first_member = self.first_member(parts).min(parts.len());
                let (path, members) = parts.split_at_mut(first_member);
                path.iter_mut().for_each(fold);
                members.iter_mut().for_each(|name| self.spell_member(name));
            }
            Expr::CompoundFieldAccess { root, access_chain } => {
                let starts_at_table = matches!(&**root, Expr::Identifier(name) if !self.structs.contains(&name.value));
                for access in access_chain.iter_mut().skip(starts_at_table.into()) {
                    if let AccessExpr::Dot(Expr::Identifier(name)) = access {
                        self.spell_member(name);
                    }
                }
            }
            _ => {}
        }
        Continue(())
    }
}
