//! SELECT, in its order of work: FROM, WHERE, grouping, HAVING, windows, select list, DISTINCT, UNION, ORDER BY, LIMIT.

use super::compare::{align, check_comparable, hashed_form, hashed_pairs, key_form, only_column, pair_parts};
use super::convert::{require, shared_type};
use super::expr::{and, is_null, not, or};
use super::scope::{Grouping, Reach, Scope, ScopeColumn, Windowing};
use super::total_order::in_total_order;
use super::{Arg, Checker, Term};
use crate::syntax::ast::{self, SetOperator};
use crate::syntax::{Result, Span, fail};
use crate::{Expr, Field, Function, JoinKind, Relation, SortKey, Step, Window, WindowCall, WindowFn, limits};
use itertools::Itertools;
use std::mem;
use weir_types::YqlType;

/// A column's name and value.
type Output = (String, Expr);

pub(super) fn check_query_size(depth: u32, size: u32, span: Span) -> Result<()> {
    if depth > limits::QUERY_DEPTH || size > limits::QUERY_SIZE {
        let (depth, size) = (limits::QUERY_DEPTH, limits::QUERY_SIZE);
        fail!(span, "with its names expanded, the query is more than {depth} steps deep or has more than {size} steps");
    }
    Ok(())
}

pub(super) fn checked(relation: Relation, span: Span) -> Result<Relation> {
    check_query_size(relation.depth, relation.size, span).map(|()| relation)
}

pub(super) fn filter(input: Relation, predicate: Expr) -> Relation {
    let fields = input.fields.clone();
    Relation::new(Step::Filter { input, predicate }, fields)
}

fn sort(input: Relation, mut keys: Vec<SortKey>) -> Relation {
    // Equal values must tie, for the next key or the container's next item to decide.
    for (later, key) in keys.iter_mut().rev().enumerate() {
        key.expr = if later == 0 { hashed_form(&key.expr) } else { key_form(&key.expr) };
    }
    let fields = input.fields.clone();
    if keys.is_empty() { input } else { Relation::new(Step::Sort { input, keys }, fields) }
}

impl Checker<'_> {
    /// `is_result` says that the rows go to the user; only then, or under LIMIT, does their order matter.
    pub(super) fn query(&mut self, query: &ast::Query, is_result: bool) -> Result<Relation> {
        if self.transfer.is_some() {
            fail!(query.span, "a transfer's lambda cannot hold SELECT");
        }
        let outer = mem::take(&mut self.scope);
        self.scope.in_subquery = outer.in_subquery || !outer.columns.is_empty();
        let relation = self.nested(query.span, |checker| {
            let keeps_order = is_result || query.limit.is_some() || query.offset.is_some();
            let relation = match (&query.first, &query.rest[..]) {
                (ast::Operand::Select(select), []) => checker.select(select, &query.order, keeps_order)?,
                (ast::Operand::Nested(inner), []) if query.order.is_empty() => checker.query(inner, keeps_order)?,
                _ => {
                    let relation = checker.combine(query)?;
                    checker.scope = Scope::of(ScopeColumn::all(&relation.fields, None));
                    let keys = checker.sort_keys(&query.order)?;
                    if keeps_order { sort(relation, keys) } else { relation }
                }
            };
            checker.limit(relation, query)
        });
        self.scope = outer;
        checked(relation?, query.span)
    }

    fn limit(&mut self, input: Relation, query: &ast::Query) -> Result<Relation> {
        if query.limit.is_none() && query.offset.is_none() {
            return Ok(input);
        }
        let input = if self.names.is_repeated { in_total_order(&input) } else { input };
        self.scope = Scope::default();
        let [count, offset] = [&query.limit, &query.offset].map(|rows| {
            let Some(rows) = rows else { return Ok(Expr::null(YqlType::Uint64)) };
            let arg = Arg::new(self.expr(rows)?, rows.span);
            arg.convert(&YqlType::Uint64)?;
            require(&arg.value()?, &YqlType::Uint64.nullable(), rows.span)
        });
        let (count, offset, fields) = (count?, offset?, input.fields.clone());
        if count.has_subquery() || offset.has_subquery() {
            return self.limit_by_numbering(input, [count, offset], query.span);
        }
        Ok(Relation::new(Step::Limit { input, count, offset }, fields))
    }

    /// A limit that is not known until tables have been read, as a filter on the numbers of the rows.
    fn limit_by_numbering(&mut self, rows: Relation, bounds: [Expr; 2], span: Span) -> Result<Relation> {
        let (input, order) = match &rows.step {
            Step::Project { input, exprs } if matches!(input.step, Step::Sort { .. }) => {
                let input = self.limit_by_numbering(input.clone(), bounds, span)?;
                return Ok(Relation::new(Step::Project { input, exprs: exprs.clone() }, rows.fields.clone()));
            }
            Step::Sort { input, keys } => (input.clone(), keys.clone()),
            _ => (rows.clone(), Vec::new()),
        };
        let number = self.field("", YqlType::Uint64);
        let window = Window { partition: Vec::new(), order: order.clone(), by_peers: false, start: None, end: Some(0) };
        let (calls, fields) = (vec![WindowCall { function: WindowFn::RowNumber, window }], rows.fields.clone());
        let numbered =
            Relation::new(Step::Window { input, calls }, [&fields[..], std::slice::from_ref(&number)].concat());
        let args = [number.expr()].into_iter().chain(bounds).map(|value| Arg::new(value, span)).collect();
        let is_kept = "($n, $count, $skip) -> ($n > ($skip ?? 0) AND (($n - ($skip ?? 0) <= $count) ?? true))";
        let input = sort(filter(numbered, self.formula(is_kept, args, span)?), order);
        Ok(Relation::new(Step::Project { input, exprs: fields.iter().map(Field::expr).collect() }, fields))
    }

    pub(super) fn project(&mut self, input: Relation, outputs: Vec<(String, Expr)>) -> Relation {
        let (fields, exprs) =
            outputs.into_iter().map(|(name, expr)| (self.field_of(name, &expr, expr.ty.clone()), expr)).unzip();
        Relation::new(Step::Project { input, exprs }, fields)
    }

    fn distinct(&mut self, input: Relation, span: Span) -> Result<Relation> {
        input.fields.iter().try_for_each(|field| check_comparable(&field.ty, false, span))?;
        let keys = input.fields.iter().map(|field| (field.expr(), field.clone())).collect();
        Ok(self.group_by(input, keys, vec![]))
    }

    fn select(&mut self, select: &ast::Select, order: &[ast::OrderKey], keeps_order: bool) -> Result<Relation> {
        self.select_with(select, order, keeps_order, |checker| checker.outputs(select))
    }

    /// A SELECT whose select list `outputs` checks.
    pub(super) fn select_with(
        &mut self,
        select: &ast::Select,
        order: &[ast::OrderKey],
        keeps_order: bool,
        outputs: impl FnOnce(&mut Self) -> Result<Vec<Output>>,
    ) -> Result<Relation> {
        let (mut relation, columns) = match &select.from {
            Some((first, joins)) => {
                self.from(first, joins, select.filter.as_ref().filter(|_| !renames_by_group(select)))?
            }
            None => (Relation::new(Step::Values(vec![vec![]]), vec![]), vec![]),
        };
        self.scope.columns = columns;
        self.scope.selected = select.computed_names();
        self.scope.is_open = matches!(&relation.step, Step::Values(rows) if rows.is_empty());
        let grouping = select.group.as_ref().map(|group| self.group_keys(group)).transpose()?;
        if let Some(predicate) = &select.filter {
            relation = self.restrict(relation, predicate)?;
        }

        self.scope.reads.clear();
        self.scope.grouping = Some(grouping.unwrap_or_default());
        let having = select.having.as_ref().map(|having| self.condition(having)).transpose()?;
        let mut windowing = Windowing::default();
        for (name, window) in &select.windows {
            if windowing.named.iter().any(|(own, _)| *own == name.text) {
                fail!(name.span, "window `{}` is defined twice", name.text);
            }
            windowing.named.push((name.text.clone(), self.window(window)?));
        }
        self.scope.windowing = Some(windowing);
        let outputs = outputs(self)?;
        self.scope.output_aliases.clone_from(&outputs);
        let mut keys = self.sort_keys(order)?;

        let grouping: Grouping = self.scope.grouping.take().unwrap_or_default();
        if select.group.is_some() || having.is_some() || !grouping.aggregates.is_empty() {
            if let Some((index, span)) = self.scope.reads.first() {
                fail!(span, "column `{}` must be in GROUP BY or inside an aggregate", self.scope.columns[*index].name);
            }
            if grouping.keys.is_empty() && grouping.aggregates.is_empty() {
                fail!(select.span, "this query has neither a key to group by nor an aggregate");
            }
            relation = self.group(relation, grouping);
        }
        relation = having.into_iter().fold(relation, filter);
        let (calls, results): (Vec<_>, Vec<_>) =
            self.scope.windowing.take().unwrap_or_default().calls.into_iter().unzip();
        if !calls.is_empty() {
            let fields = [relation.fields.clone(), results].concat();
            relation = Relation::new(Step::Window { input: relation, calls }, fields);
        }

        // A sort key that is not an output is computed beside them, and dropped after the sort.
        keys.truncate(if keeps_order { keys.len() } else { 0 });
        let (width, mut columns) = (outputs.len(), outputs);
        let mut positions = Vec::new();
        for (key, written) in keys.iter().zip(order) {
            positions.push(columns.iter().position(|(_, expr)| *expr == key.expr).unwrap_or(columns.len()));
            if positions.last() == Some(&columns.len()) {
                if select.distinct {
                    fail!(written.expr.span, "with DISTINCT, ORDER BY takes only what is selected");
                }
                columns.push((String::new(), key.expr.clone()));
            }
        }
        relation = self.project(relation, columns);
        if select.distinct {
            relation = self.distinct(relation, select.span)?;
        }
        keys.iter_mut().zip(positions).for_each(|(key, position)| key.expr = relation.fields[position].expr());
        relation = sort(relation, keys);
        if relation.fields.len() > width {
            let outputs = relation.fields[..width].iter().map(|field| (field.name.clone(), field.expr())).collect();
            relation = self.project(relation, outputs);
        }
        Ok(relation)
    }

    /// WHERE. An `IN (subquery)` that every row must pass becomes a join.
    pub(super) fn restrict(&mut self, mut relation: Relation, predicate: &ast::Expr) -> Result<Relation> {
        let conjuncts = match &predicate.kind {
            ast::ExprKind::And(conjuncts) => conjuncts,
            _ => std::slice::from_ref(predicate),
        };
        let (mut tests, mut joins) = (Vec::new(), Vec::new());
        for conjunct in conjuncts {
            let (test, negated) = match &conjunct.kind {
                ast::ExprKind::Unary(ast::Unary::Not, test) => (&**test, true),
                _ => (conjunct, false),
            };
            let operands = match &test.kind {
                ast::ExprKind::In(operands) if !matches!(operands[1].kind, ast::ExprKind::Tuple(_)) => operands,
                _ => {
                    tests.push(self.condition(conjunct)?);
                    continue;
                }
            };
            let (value, items) = (self.expr(&operands[0])?, self.arg(&operands[1])?);
            if let Term::Table(table) = &items.term
                && value.facts.varies
                && !table.is_constant
            {
                let column = only_column(table, items.span)?;
                let pairs = pair_parts(&value, &column).unwrap_or_else(|| vec![(value.clone(), column)]);
                let keys: Vec<_> = pairs.iter().map(|(a, b)| align(a, b, false, test.span)).try_collect()?;
                let has_nulls = keys.iter().any(|(a, b)| a.ty.is_nullable() || b.ty.is_nullable());
                let needs_guards = negated && has_nulls;
                if keys.len() == 1 || keys.len() > 1 && !needs_guards {
                    if negated {
                        tests.extend(self.null_guards(&keys[0], table));
                    }
                    joins.push((table.clone(), if negated { JoinKind::LeftOnly } else { JoinKind::LeftSemi }, keys));
                    continue;
                }
            }
            let test = self.is_in(value, &items)?;
            tests.push(if negated { not(test) } else { test });
        }
        if !tests.is_empty() {
            relation = filter(relation, and(tests));
        }
        for (right, kind, keys) in joins {
            let fields = relation.fields.clone();
            let step = Step::Join { left: relation, right, kind, keys: hashed_pairs(keys), nulls_match: false };
            relation = checked(Relation::new(step, fields), predicate.span)?;
        }
        checked(relation, predicate.span)
    }

    /// What NOT IN asks beyond finding no match, since NULL on either side makes it unknown.
    fn null_guards(&mut self, (value, item): &(Expr, Expr), items: &Relation) -> Vec<Expr> {
        let mut guards = Vec::new();
        if value.ty.is_nullable() {
            let no_items = self.pragmas.ansi_in.then(|| not(self.exists(items.clone())));
            guards.push(or([not(is_null(value.clone()))].into_iter().chain(no_items).collect()));
        }
        if item.ty.is_nullable() && self.pragmas.ansi_in {
            guards.push(not(self.exists(filter(items.clone(), is_null(item.clone())))));
        }
        guards
    }

    fn outputs(&mut self, select: &ast::Select) -> Result<Vec<Output>> {
        let items = self.items(select)?;
        if let Some(((name, _), span)) = items.iter().duplicates_by(|((name, _), _)| name).next() {
            fail!(span, "the result has two columns named `{name}`; rename one with AS, or drop it with WITHOUT");
        }
        Ok(items.into_iter().map(|(output, _)| output).collect())
    }

    /// The select list, with `*` spelt out.
    pub(super) fn items(&mut self, select: &ast::Select) -> Result<Vec<(Output, Span)>> {
        let mut dropped = Vec::new();
        for column in &select.without {
            let Some((table, name)) = column.as_column() else { fail!(column.span, "WITHOUT takes names of columns") };
            dropped.push(self.scope.position(table, name, column.span)?);
        }
        let is_join = select.from.as_ref().is_some_and(|(_, joins)| !joins.is_empty());
        let (mut outputs, mut spans) = (Vec::new(), Vec::new());
        for item in &select.items {
            match item {
                ast::Item::All(table, span) => outputs.extend(self.all_columns(table.as_ref(), &dropped, *span)?),
                ast::Item::One(ast::Aliased { expr, alias }) => {
                    let name = match (alias, expr.as_column()) {
                        (Some(alias), _) => alias.text.clone(),
                        (_, Some((Some(table), name))) if is_join => format!("{table}.{name}"),
                        (_, Some((_, name))) => name.to_owned(),
                        _ => format!("column{}", outputs.len()),
                    };
                    outputs.push((name, self.expr(expr)?));
                }
            }
            let (ast::Item::All(_, span) | ast::Item::One(ast::Aliased { expr: ast::Expr { span, .. }, .. })) = item;
            spans.resize(outputs.len(), *span);
        }
        if outputs.is_empty() && !self.scope.is_open {
            fail!(select.span, "the result has no columns");
        }
        Ok(outputs.into_iter().zip(spans).collect())
    }

    fn all_columns(&mut self, table: Option<&ast::Name>, dropped: &[usize], span: Span) -> Result<Vec<(String, Expr)>> {
        let scope = &mut self.scope;
        if scope.is_open {
            return Ok(Vec::new());
        }
        if let Some(table) = table.filter(|table| !scope.has_table(&table.text)) {
            fail!(table.span, "unknown table `{}`", table.text);
        }
        if scope.columns.is_empty() {
            fail!(span, "`*` needs a FROM that has columns");
        }
        if let Some(grouping) = scope.grouping.as_ref().filter(|grouping| !grouping.keys.is_empty()) {
            let kept =
                grouping.keys.iter().filter(|(key, _)| dropped.iter().all(|index| scope.columns[*index].expr != *key));
            return Ok(kept.map(|(_, field)| (field.name.clone(), field.expr())).collect());
        }
        let mut outputs = Vec::new();
        let is_listed =
            |(index, column): &(usize, &ScopeColumn)| column.reach == Reach::Listed && !dropped.contains(index);
        for (index, column) in scope.columns.iter().enumerate().filter(is_listed) {
            if table.map_or(!column.qualified_only, |table| column.table.as_ref() == Some(&table.text)) {
                scope.reads.push((index, span));
                outputs.push((column.name.clone(), column.expr.clone()));
            }
        }
        Ok(outputs)
    }

    fn operand(&mut self, operand: &ast::Operand) -> Result<(Relation, Span)> {
        self.scope = Scope { in_subquery: self.scope.in_subquery, ..Scope::default() };
        Ok(match operand {
            ast::Operand::Select(select) => (self.select(select, &[], false)?, select.span),
            ast::Operand::Nested(query) => (self.query(query, false)?, query.span),
        })
    }

    /// UNION, EXCEPT and INTERSECT, of which the last binds tighter.
    fn combine(&mut self, query: &ast::Query) -> Result<Relation> {
        let mut terms = vec![(SetOperator::UnionAll, self.operand(&query.first)?)];
        for (operator, operand) in &query.rest {
            let next = self.operand(operand)?;
            let term = match terms.pop_if(|_| *operator == SetOperator::Intersect) {
                Some((outer, left)) => (outer, self.set_join(left, next, JoinKind::LeftSemi)?),
                None => (*operator, next),
            };
            terms.push(term);
        }
        let mut parts = Vec::new();
        for (operator, run) in &terms.into_iter().chunk_by(|(operator, _)| *operator) {
            let run = run.map(|(_, part)| part);
            if operator == SetOperator::Except {
                let left = (self.union(parts)?, query.span);
                parts =
                    vec![run.into_iter().try_fold(left, |left, right| self.set_join(left, right, JoinKind::LeftOnly))?];
                continue;
            }
            parts.extend(run);
            if operator == SetOperator::Union {
                let all = self.union(parts)?;
                parts = vec![(checked(self.distinct(all, query.span)?, query.span)?, query.span)];
            }
        }
        self.union(parts)
    }

    fn union(&mut self, parts: Vec<(Relation, Span)>) -> Result<Relation> {
        let mut parts = self.match_columns(&parts)?;
        let fields = parts[0].fields.clone();
        Ok(if parts.len() == 1 { parts.remove(0) } else { Relation::new(Step::Union(parts), fields) })
    }

    fn set_join(
        &mut self,
        left: (Relation, Span),
        right: (Relation, Span),
        kind: JoinKind,
    ) -> Result<(Relation, Span)> {
        let span = right.1;
        let mut sides = self.match_columns(&[left, right])?;
        let (right, left) = (sides.remove(1), self.distinct(sides.remove(0), span)?);
        let keys = hashed_pairs(left.fields.iter().zip(&right.fields).map(|(a, b)| (a.expr(), b.expr())).collect());
        let fields = left.fields.clone();
        Ok((checked(Relation::new(Step::Join { left, right, kind, keys, nulls_match: true }, fields), span)?, span))
    }

    /// Gives every part the same columns, matched by name or, under the pragma, by position.
    fn match_columns(&mut self, parts: &[(Relation, Span)]) -> Result<Vec<Relation>> {
        let (positional, first) = (self.pragmas.positional_union, &parts[0].0.fields);
        if let Some((part, span)) = parts.iter().find(|(part, _)| positional && part.fields.len() != first.len()) {
            fail!(span, "this has {} columns, and the first SELECT has {}", part.fields.len(), first.len());
        }
        let sources = &parts[..if positional { 1 } else { parts.len() }];
        let names = sources.iter().flat_map(|(part, _)| &part.fields).map(|field| &field.name).unique();
        let mut outputs = vec![Vec::new(); parts.len()];
        for (index, name) in names.enumerate() {
            let value = |part: &Relation| {
                let field = if positional {
                    part.fields.get(index)
                } else {
                    part.fields.iter().find(|field| field.name == *name)
                };
                field.map_or(Expr::null(YqlType::Null), Field::expr)
            };
            let values = parts.iter().map(|(part, span)| (value(part), *span)).collect_vec();
            let ty = shared_type(values.iter().map(|(value, span)| (&value.ty, *span))).map_err(|mut fault| {
                fault.message = format!("column `{name}`: {}", fault.message);
                fault
            })?;
            let is_mixed = !values.iter().map(|(value, _)| self.is_combined(value)).all_equal();
            for (output, (mut value, span)) in outputs.iter_mut().zip(values) {
                // Among other text `ydbview_like` is plain text, and a test of it must not reach its scan as more.
                if is_mixed && self.is_combined(&value) {
                    value = Expr::call(Function::Retype, [value.clone()], value.ty.clone());
                }
                output.push((name.clone(), require(&value, &ty, span)?));
            }
        }
        Ok(parts.iter().zip(outputs).map(|((part, _), outputs)| self.project(part.clone(), outputs)).collect())
    }
}

/// WHERE can read what GROUP BY names with AS, in place of a column of that name.
fn renames_by_group(select: &ast::Select) -> bool {
    select.group.as_ref().is_some_and(|group| group.keys.iter().any(|key| key.alias.is_some()))
}
