//! Joins, taken left to right.

use super::Checker;
use super::compare::{align, hashed_pairs, pair_parts};
use super::expr::{is_null, or};
use super::query::{checked, filter};
use super::scope::{Scope, ScopeColumn};
use super::source::Rows;
use crate::syntax::{Result, Span, ast, fail};
use crate::{Comparison, Expr, Field, Function, JoinKind, Relation, Step, Window, WindowCall, WindowFn};
use itertools::Itertools;
use std::mem;
use weir_types::YqlType;

/// What ON or USING asks for.
#[derive(Default)]
struct Keys {
    pairs: Vec<(Expr, Expr)>,
    /// Keys that are columns of one name on both sides, as positions among the columns of both.
    twins: Vec<(usize, usize)>,
}

impl Checker<'_> {
    pub(super) fn from(
        &mut self,
        first: &ast::Source,
        joins: &[ast::Join],
        filter: Option<&ast::Expr>,
    ) -> Result<Rows> {
        if first.any && joins.is_empty() {
            fail!(first.span, "ANY is only for the sides of a join");
        }
        let mut rows = self.source(first, filter.filter(|_| joins.is_empty()))?;
        for (index, join) in joins.iter().enumerate() {
            let right = self.source(&join.source, None)?;
            rows = self.join(rows, right, join, index == 0 && first.any)?;
        }
        Ok(rows)
    }

    fn join(
        &mut self,
        (mut left, mut columns): Rows,
        (mut right, added): Rows,
        join: &ast::Join,
        left_any: bool,
    ) -> Result<Rows> {
        use JoinKind::*;
        let (span, kind, split) = (join.source.span, join.kind, columns.len());
        let table = added.first().and_then(|column| column.table.as_ref());
        if let Some(table) = table.filter(|table| columns.iter().any(|column| column.table.as_ref() == Some(*table))) {
            fail!(span, "two sources are named `{table}`; rename one with AS");
        }
        columns.extend(added);
        let outer = mem::replace(&mut self.scope, Scope::of(columns));
        let keys = self.join_keys(join, split)?;
        let mut columns = mem::replace(&mut self.scope, outer).columns;

        if (left_any || join.source.any) && keys.pairs.is_empty() {
            fail!(span, "ANY keeps one row for each key, and a CROSS JOIN has none; use a subquery with LIMIT 1");
        }
        if left_any {
            left = self.one_per_key(left, keys.pairs.iter().map(|pair| pair.0.clone()).collect());
        }
        if join.source.any {
            right = self.one_per_key(right, keys.pairs.iter().map(|pair| pair.1.clone()).collect());
        }
        let mut unmatched = Vec::new();
        for side in [&mut left, &mut right].into_iter().filter(|_| join.exclusive) {
            let mark = self.field("", YqlType::Bool.nullable());
            let exprs = side.fields.iter().map(Field::expr).chain([Expr::bool(true)]).collect();
            unmatched.push(is_null(mark.expr()));
            *side = Relation::new(Step::Project { input: side.clone(), exprs }, [&side.fields[..], &[mark]].concat());
        }
        let (left_columns, right_columns) = columns.split_at_mut(split);
        left_columns.iter_mut().filter(|_| matches!(kind, Right | Full)).for_each(ScopeColumn::make_optional);
        right_columns.iter_mut().filter(|_| matches!(kind, Left | Full)).for_each(ScopeColumn::make_optional);
        let fields = match kind {
            LeftSemi | LeftOnly => {
                columns.truncate(split);
                left.fields.clone()
            }
            RightSemi | RightOnly => {
                columns.drain(..split);
                right.fields.clone()
            }
            Inner | Left | Right | Full => {
                self.merge_twins(&mut columns, keys.twins, kind, span)?;
                [&left.fields[..], &right.fields].concat()
            }
        };
        let mut relation =
            Relation::new(Step::Join { left, right, kind, keys: keys.pairs, nulls_match: false }, fields);
        if join.exclusive {
            relation = filter(relation, or(unmatched));
        }
        let rows = (checked(relation, span)?, columns);
        Ok(if kind == Full { self.materialize(rows) } else { rows })
    }

    /// Lets the bare name of two twin keys, and `*`, mean whichever of them has a value.
    fn merge_twins(
        &self,
        columns: &mut Vec<ScopeColumn>,
        twins: Vec<(usize, usize)>,
        kind: JoinKind,
        span: Span,
    ) -> Result<()> {
        let mut merged = Vec::new();
        for (left, right) in twins {
            // The left one may itself have been merged by an earlier join.
            let name = columns[left].name.clone();
            let is_visible = |column: &ScopeColumn| column.name == name && !column.qualified_only;
            let left = columns.iter().position(is_visible).filter(|_| columns[left].qualified_only).unwrap_or(left);
            if left == right
                || mem::replace(&mut columns[right].qualified_only, true)
                || matches!(kind, JoinKind::Inner | JoinKind::Left)
            {
                continue;
            }
            let value = match kind {
                JoinKind::Right => columns[right].expr.clone(),
                _ => self.coalesce(vec![(columns[left].expr.clone(), span), (columns[right].expr.clone(), span)])?,
            };
            columns[left].qualified_only = true;
            merged.push((left, ScopeColumn::new(None, &name, value)));
        }
        for (position, column) in merged.into_iter().sorted_by_key(|(position, _)| *position).rev() {
            columns.insert(position, column);
        }
        Ok(())
    }

    /// The columns in scope before `split` are those of the left side.
    fn join_keys(&mut self, join: &ast::Join, split: usize) -> Result<Keys> {
        let mut keys = Keys::default();
        for name in &join.using {
            let (left, right) = self.scope.columns.split_at(split);
            let [left, right] =
                [left, right].map(|side| Scope::of(side.to_vec()).position(None, &name.text, name.span));
            let (left, right) = (left?, split + right?);
            keys.pairs.push(align(&self.scope.columns[left].expr, &self.scope.columns[right].expr, false, name.span)?);
            keys.twins.push((left, right));
        }
        let mut pending = join.on.iter().collect_vec();
        while let Some(test) = pending.pop() {
            let operands = match &test.kind {
                ast::ExprKind::And(tests) => {
                    pending.extend(tests.iter().rev());
                    continue;
                }
                ast::ExprKind::Binary(ast::Binary::Compare(Comparison::Eq), operands) => operands,
                _ => fail!(
                    test.span,
                    "ON takes only equalities joined by AND; put other conditions in WHERE or a subquery"
                ),
            };
            let mut sides = Vec::new();
            for operand in operands.iter() {
                self.scope.reads.clear();
                let value = self.expr(operand)?;
                let Ok(is_right) = self.scope.reads.iter().map(|(index, _)| *index >= split).all_equal_value() else {
                    fail!(operand.span, "each side of an equality in ON must read exactly one side of the join");
                };
                let column = Some(self.scope.reads[0].0).filter(|index| self.scope.columns[*index].expr == value);
                sides.push((is_right, value, column));
            }
            sides.sort_by_key(|(is_right, ..)| *is_right);
            let [(false, left, left_column), (true, right, right_column)] = &sides[..] else {
                fail!(test.span, "an equality in ON must compare one side of the join with the other");
            };
            // Whole tuples would match where both have a NULL.
            let mut parts = vec![(left.clone(), right.clone())];
            while let Some((left, right)) = parts.pop() {
                match pair_parts(&left, &right).filter(|own| !own.is_empty()) {
                    Some(own) => parts.extend(own.into_iter().rev()),
                    None => keys.pairs.push(align(&left, &right, false, test.span)?),
                }
            }
            let same_name = |(a, b): &(usize, usize)| self.scope.columns[*a].name == self.scope.columns[*b].name;
            keys.twins.extend(left_column.zip(*right_column).filter(same_name));
        }
        Ok(Keys { pairs: hashed_pairs(keys.pairs), ..keys })
    }

    fn one_per_key(&mut self, input: Relation, partition: Vec<Expr>) -> Relation {
        let number = self.field("", YqlType::Uint64);
        let is_first = Expr::call(
            Function::Compare(Comparison::Eq),
            [number.expr(), Expr::int(1, YqlType::Uint64)],
            YqlType::Bool,
        );
        let window = Window { partition, order: vec![], by_peers: false, start: None, end: Some(0) };
        let (calls, fields) =
            (vec![WindowCall { function: WindowFn::RowNumber, window }], [&input.fields[..], &[number]].concat());
        filter(Relation::new(Step::Window { input, calls }, fields), is_first)
    }
}
