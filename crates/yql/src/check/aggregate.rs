//! GROUP BY, and calls of aggregate and window functions.
//!
//! A function's rule asks for the basic aggregates it needs, gets a column for each, and builds its value on those.

use super::compare::{check_comparable, hashed_form, key_form};
use super::convert::widen;
use super::scope::Grouping;
use super::{Call, Checker, optional_if};
use crate::library::{Entry, Rule};
use crate::syntax::{Result, Span, ast, fail, fault, suggestion};
use crate::{
    Aggregate, AggregateFn, Comparison, Expr, Function, Relation, SortKey, Step, Window, WindowCall, WindowFn,
};
use itertools::Itertools;
use std::mem;
use weir_types::YqlType;

/// A call of an aggregate or window function.
#[derive(Clone)]
pub(crate) struct Aggregation {
    pub call: Call,
    pub distinct: bool,
    pub ignore_nulls: bool,
    pub window: Option<Window>,
    /// Whether the function may see no rows at all.
    pub may_be_empty: bool,
}

impl Checker<'_> {
    pub(super) fn aggregate(&mut self, entry: &'static Entry, call: &ast::Call, span: Span) -> Result<Expr> {
        let name = entry.name();
        let (Rule::Aggregate(rule) | Rule::Window(rule)) = entry.rule else {
            fail!(span, "{name} is not an aggregate")
        };
        if self.names.in_lambda() {
            fail!(span, "a lambda cannot hold {name}; pass its result as an argument");
        }
        if call.star != (call.args.is_empty() && name == "COUNT") {
            fail!(span, "{}", if call.star { "only COUNT takes `*`, and then nothing else" } else { "write COUNT(*)" });
        }
        if call.ignore_nulls && !name.ends_with("_VALUE") {
            fail!(span, "IGNORE NULLS is only for FIRST_VALUE, LAST_VALUE and NTH_VALUE");
        }
        let Some(over) = &call.over else {
            if matches!(entry.rule, Rule::Window(_)) {
                fail!(span, "{name} needs OVER and a window");
            }
            let Some(grouping) = self.scope.grouping.take() else {
                fail!(
                    span,
                    "the aggregate {name} cannot be used here; it belongs in the select list, HAVING or ORDER BY"
                );
            };
            let (windowing, aliases) = (self.scope.windowing.take(), mem::take(&mut self.scope.output_aliases));
            let reads = self.scope.reads.len();
            let args = self.args(&call.args)?;
            self.scope.reads.truncate(reads);
            let may_be_empty = grouping.sets.is_empty() || grouping.sets.iter().any(Vec::is_empty);
            (self.scope.grouping, self.scope.windowing, self.scope.output_aliases) =
                (Some(grouping), windowing, aliases);
            let call_of = Call { entry, args, span };
            return rule(
                self,
                &Aggregation {
                    call: call_of,
                    distinct: call.distinct,
                    ignore_nulls: false,
                    window: None,
                    may_be_empty,
                },
            );
        };
        let Some(windowing) = self.scope.windowing.take() else {
            fail!(span, "a window function cannot be used here; it belongs in the select list or ORDER BY");
        };
        if call.distinct && matches!(entry.rule, Rule::Window(_)) {
            fail!(span, "{name} is not an aggregate, and takes no DISTINCT");
        }
        let args = self.args(&call.args)?;
        let window = match over {
            ast::Over::Inline(window) => self.window(window)?,
            ast::Over::Named(name) => match windowing.named.iter().find(|(own, _)| *own == name.text) {
                Some((_, window)) => window.clone(),
                None => {
                    let hint = suggestion(&name.text, windowing.named.iter().map(|(own, _)| own));
                    fail!(name.span, "unknown window `{}`{hint}", name.text)
                }
            },
        };
        self.scope.windowing = Some(windowing);
        let may_be_empty = window.start.is_some_and(|rows| rows > 0) || window.end.is_some_and(|rows| rows < 0);
        let (call, distinct, ignore_nulls) = (Call { entry, args, span }, call.distinct, call.ignore_nulls);
        rule(self, &Aggregation { call, distinct, ignore_nulls, window: Some(window), may_be_empty })
    }

    pub(super) fn window(&mut self, window: &ast::Window) -> Result<Window> {
        let mut partition = Vec::new();
        for key in &window.partition {
            let expr = self.expr(&key.expr)?;
            check_comparable(&expr.ty, false, key.expr.span)?;
            self.scope.output_aliases.extend(key.alias.as_ref().map(|alias| (alias.text.clone(), expr.clone())));
            partition.push(expr);
        }
        let order = self.sort_keys(&window.order)?;
        let (by_peers, start, end) = match &window.frame {
            Some(frame) => self.frame(frame)?,
            None => (self.pragmas.ansi_current_row, None, (!order.is_empty()).then_some(0)),
        };
        // With no order every row is a peer of every other.
        let all = by_peers && order.is_empty();
        Ok(Window {
            partition,
            order,
            by_peers: by_peers && !all,
            start: start.filter(|_| !all),
            end: end.filter(|_| !all),
        })
    }

    /// As in [`Window`]: `by_peers`, `start` and `end`.
    fn frame(&mut self, frame: &ast::Frame) -> Result<(bool, Option<i64>, Option<i64>)> {
        let mut rows = |bound: &ast::Bound| match bound {
            ast::Bound::Unbounded => Ok(None),
            ast::Bound::CurrentRow => Ok(Some(0)),
            ast::Bound::Rows(count, sign) => {
                self.count(count, 0..=u32::MAX.into()).map(|count| Some(count as i64 * sign))
            }
        };
        let (start, end) = (rows(&frame.start)?, rows(&frame.end)?);
        if frame.by_peers && [start, end].into_iter().flatten().any(|rows| rows != 0) {
            return Err(frame.span.unsupported("RANGE with a distance"));
        } else if start.zip(end).is_some_and(|(start, end)| start > end) {
            fail!(frame.span, "this frame ends before it starts");
        }
        Ok((frame.by_peers, start, end))
    }

    pub(super) fn sort_keys(&mut self, keys: &[ast::OrderKey]) -> Result<Vec<SortKey>> {
        let mut checked = Vec::new();
        for key in keys {
            if matches!(key.expr.kind, ast::ExprKind::Literal(..) | ast::ExprKind::Text(_)) {
                fail!(key.expr.span, "cannot order by a constant; name the column instead of its position");
            }
            let expr = self.expr(&key.expr)?;
            check_comparable(&expr.ty, true, key.expr.span)?;
            checked.push(SortKey { expr, descending: key.descending });
        }
        Ok(checked)
    }

    /// The column of a basic aggregate. `ty` gains a `?` where there may be no value.
    pub(crate) fn accumulate(
        &mut self,
        of: &Aggregation,
        function: AggregateFn,
        args: impl Into<Vec<Expr>>,
        filter: Option<Expr>,
        ty: YqlType,
    ) -> Result<Expr> {
        let mut aggregate = Aggregate { function, args: args.into(), distinct: of.distinct, filter };
        if of.distinct {
            aggregate.args.iter().try_for_each(|arg| check_comparable(&arg.ty, false, of.call.span))?;
            let gives_its_values =
                matches!(function, AggregateFn::Any | AggregateFn::Min | AggregateFn::Max | AggregateFn::List);
            aggregate.args.iter_mut().take(1).filter(|_| !gives_its_values).for_each(|arg| *arg = key_form(arg));
        }
        let may_be_null =
            of.may_be_empty || aggregate.filter.is_some() || aggregate.args.iter().any(|arg| arg.ty.is_nullable());
        let ty = optional_if(may_be_null && function != AggregateFn::Count, ty);
        if of.window.is_some() {
            return self.over(of, WindowFn::Aggregate(aggregate), ty);
        }
        let field = self.field("", ty);
        let grouping =
            self.scope.grouping.as_mut().ok_or_else(|| fault!(of.call.span, "an aggregate cannot be used here"))?;
        Ok(column_for(&mut grouping.aggregates, aggregate, field))
    }

    /// The column of a basic window function.
    pub(crate) fn over(&mut self, of: &Aggregation, function: WindowFn, ty: YqlType) -> Result<Expr> {
        let field = self.field("", ty);
        let Some((windowing, mut window)) = self.scope.windowing.as_mut().zip(of.window.clone()) else {
            fail!(of.call.span, "a window function cannot be used here");
        };
        window
            .partition
            .iter_mut()
            .chain(window.order.iter_mut().map(|key| &mut key.expr))
            .for_each(|key| *key = key_form(key));
        Ok(column_for(&mut windowing.calls, WindowCall { function, window }, field))
    }

    /// `GROUPING(keys)`: a bit for each key, set in the rows that are not grouped by it.
    pub(crate) fn grouping_bits(&mut self, call: &Call) -> Result<Expr> {
        let Some(grouping) = &self.scope.grouping else { fail!(call.span, "GROUPING needs GROUP BY") };
        let mut masks = vec![0u64; grouping.sets.len()];
        for (value, span) in call.values(1)? {
            let key = grouping.keys.iter().position(|(_, field)| field.expr() == value);
            let key = key.ok_or_else(|| fault!(span, "GROUPING takes keys of GROUP BY"))?;
            masks
                .iter_mut()
                .zip(&grouping.sets)
                .for_each(|(mask, set)| *mask = *mask << 1 | u64::from(!set.contains(&key)));
        }
        let mut args = vec![Expr::int(masks[0], YqlType::Uint64)];
        for (number, mask) in masks.iter().enumerate().skip(1) {
            let operands =
                grouping.set_number.iter().map(crate::Field::expr).chain([Expr::int(number as u64, YqlType::Uint64)]);
            args.insert(0, Expr::call(Function::Compare(Comparison::Eq), operands.collect_vec(), YqlType::Bool));
            args.insert(0, Expr::int(*mask, YqlType::Uint64));
        }
        Ok(Expr::call(Function::If, args, YqlType::Uint64))
    }

    /// Checks the keys of GROUP BY, and puts their aliases in scope.
    pub(super) fn group_keys(&mut self, group: &ast::Group) -> Result<Grouping> {
        let (mut exprs, mut names, mut positions) = (Vec::<Expr>::new(), Vec::new(), Vec::new());
        let mut aliases_before = Vec::new();
        for ast::Aliased { expr, alias } in &group.keys {
            aliases_before.push(self.scope.group_aliases.len());
            let key = self.expr(expr)?;
            if !key.facts.varies && alias.is_none() {
                fail!(
                    expr.span,
                    "cannot group by a constant; name the column instead of its position, or write `expression AS name`"
                );
            }
            check_comparable(&key.ty, false, expr.span)?;
            self.scope.group_aliases.extend(alias.as_ref().map(|alias| (alias.text.clone(), key.clone())));
            positions.push(exprs.iter().position(|own| *own == key).unwrap_or_else(|| {
                let name = alias.as_ref().map(|alias| &*alias.text).or(expr.as_column().map(|(_, name)| name));
                names.push(name.map_or_else(|| format!("group{}", exprs.len()), str::to_owned));
                exprs.push(key);
                exprs.len() - 1
            }));
        }
        let sets = group
            .sets
            .iter()
            .map(|set| set.iter().map(|key| positions[*key]).sorted().dedup().collect_vec())
            .collect_vec();
        let mut keys = Vec::new();
        for (index, (expr, name)) in exprs.into_iter().zip(names).enumerate() {
            let ty = optional_if(sets.iter().any(|set| !set.contains(&index)), expr.ty.clone());
            let field = self.field_of(name, &expr, ty);
            keys.push((expr, field));
        }
        let set_number = (sets.len() > 1).then(|| self.field("", YqlType::Uint64));
        let depths = positions.iter().map(|&key| keys[key].0.facts.depth).collect_vec();
        self.scope.grouping = Some(Grouping { keys, sets, set_number, ..Grouping::default() });
        for at in (0..depths.len()).sorted_by_key(|&at| depths[at]).filter(|_| group.sets.len() > 1) {
            let later = self.scope.group_aliases.split_off(aliases_before[at]);
            let spelling = self.expr(&group.keys[at].expr);
            self.scope.group_aliases.extend(later);
            let grouping = self.scope.grouping.as_mut().expect("it was set above");
            grouping.spellings.extend(spelling.ok().map(|own| (own, grouping.keys[positions[at]].1.clone())));
        }
        Ok(self.scope.grouping.take().unwrap_or_default())
    }

    /// The keys, then the aggregates. Where equal values may differ, as times do by their zones, a group shows any one.
    pub(super) fn group_by(
        &mut self,
        input: Relation,
        mut keys: Vec<(Expr, crate::Field)>,
        mut aggregates: Vec<(Aggregate, crate::Field)>,
    ) -> Relation {
        let wanted =
            keys.iter().map(|key| key.1.clone()).chain(aggregates.iter().map(|own| own.1.clone())).collect_vec();
        for key in keys.iter_mut().filter(|(key, _)| hashed_form(key) != *key) {
            let common = hashed_form(&key.0);
            let (own, field) = mem::replace(key, (common.clone(), self.field("", common.ty.clone())));
            aggregates.push((
                Aggregate { function: AggregateFn::Any, args: vec![own], distinct: false, filter: None },
                field,
            ));
        }
        let ((keys, key_fields), (aggregates, results)): ((_, Vec<_>), (_, Vec<_>)) =
            (keys.into_iter().unzip(), aggregates.into_iter().unzip());
        let grouped = Relation::new(Step::Aggregate { input, keys, aggregates }, [key_fields, results].concat());
        if grouped.fields == wanted {
            return grouped;
        }
        Relation::new(Step::Project { input: grouped, exprs: wanted.iter().map(crate::Field::expr).collect() }, wanted)
    }

    pub(super) fn group(&mut self, input: Relation, mut grouping: Grouping) -> Relation {
        // The one row of the empty set needs a column.
        if grouping.aggregates.is_empty() && grouping.sets.iter().any(Vec::is_empty) {
            let count = Aggregate { function: AggregateFn::Count, args: Vec::new(), distinct: false, filter: None };
            grouping.aggregates.push((count, self.field("", YqlType::Int64)));
        }
        let results = grouping.aggregates.iter().map(|(_, field)| field.clone()).collect_vec();
        let key_fields = grouping.keys.iter().map(|(_, field)| field.clone());
        let mut fields = key_fields.chain(results.iter().cloned()).collect_vec();
        let mut by = |set: &[usize]| {
            self.group_by(
                input.clone(),
                set.iter().map(|key| grouping.keys[*key].clone()).collect(),
                grouping.aggregates.clone(),
            )
        };
        let Some(set_number) = grouping.set_number else { return by(&(0..grouping.keys.len()).collect_vec()) };
        fields.push(set_number);
        let parts = grouping.sets.iter().enumerate().map(|(number, set)| {
            let keys = grouping.keys.iter().enumerate().map(|(key, (_, field))| match set.contains(&key) {
                true => widen(&field.expr(), &field.ty),
                false => Expr::null(field.ty.clone()),
            });
            let exprs =
                keys.chain(results.iter().map(crate::Field::expr)).chain([Expr::int(number as u64, YqlType::Uint64)]);
            Relation::new(Step::Project { input: by(set), exprs: exprs.collect() }, fields.clone())
        });
        Relation::new(Step::Union(parts.collect()), fields)
    }
}

/// The column of `wanted`, which joins the list unless an equal one is there.
fn column_for<T: PartialEq>(list: &mut Vec<(T, crate::Field)>, wanted: T, field: crate::Field) -> Expr {
    let index = list.iter().position(|(own, _)| *own == wanted).unwrap_or(list.len());
    if index == list.len() {
        list.push((wanted, field));
    }
    list[index].1.expr()
}
