//! Joins with constant rows, turned into lookups: the other side is told which keys to read.

use super::{Aggregate, AggregateFn, ColumnId, Expr, ExprKind, Field, JoinKind, Relation, Step, VariableId};
use crate::{Function, ListFn};
use weir_types::YqlType::{self, Bool};

impl Relation {
    /// The value of an expression in every row, as a list.
    pub(crate) fn collect(&self, value: Expr) -> Expr {
        let ty = YqlType::List(Box::new(value.ty.clone()));
        let field = Field { id: ColumnId(0), name: String::new(), ty: ty.clone().nullable() };
        let aggregate = Aggregate { function: AggregateFn::List, args: vec![value], distinct: false, filter: None };
        let list =
            Self::new(Step::Aggregate { input: self.clone(), keys: vec![], aggregates: vec![aggregate] }, vec![field]);
        let list = Expr::new(ExprKind::Subquery(list), ty.clone().nullable());
        Expr::call(Function::Coalesce, [list, Expr::call(ListFn::Make, [], ty.clone())], ty)
    }
}

/// Filters a side whose unmatched rows are dropped by the keys of the other, if that one is constant.
pub(super) fn narrow_join(step: Step) -> Step {
    use JoinKind::*;
    let Step::Join { mut left, mut right, kind, keys, nulls_match } = step else { return step };
    let narrow = |side: &Relation, by: &Relation, pairs: &mut dyn Iterator<Item = (&Expr, &Expr)>| {
        let plain = pairs.filter(|(own, other)| {
            [own, other].iter().all(|key| !(key.facts.is_random || key.facts.may_fail || key.has_subquery()))
        });
        let exact = plain.filter(|(own, _)| !own.ty.arrow_type().is_floating() && !own.ty.arrow_type().is_nested());
        let tests: Vec<_> = exact.map(|(own, other)| is_among(own, by.collect(other.clone()), nulls_match)).collect();
        if tests.is_empty() {
            return side.clone();
        }
        let predicate = Expr::call(Function::And, tests, Bool.nullable());
        Relation::new(Step::Filter { input: side.clone(), predicate }, side.fields.clone())
    };
    if left.is_constant && !right.is_constant && matches!(kind, Inner | Left | LeftSemi | RightSemi | LeftOnly) {
        right = narrow(&right, &left, &mut keys.iter().map(|(left, right)| (right, left)));
    } else if right.is_constant && !left.is_constant && matches!(kind, Inner | Right | LeftSemi | RightSemi | RightOnly)
    {
        left = narrow(&left, &right, &mut keys.iter().map(|(left, right)| (left, right)));
    }
    Step::Join { left, right, kind, keys, nulls_match }
}

fn is_among(key: &Expr, list: Expr, nulls_match: bool) -> Expr {
    let contains =
        |value: Expr, list: Expr| Expr::call(Function::In { standard: false }, [value, list], Bool.nullable());
    let found = contains(key.clone(), list.clone());
    if !nulls_match {
        return found;
    }
    // The second half is folded away unless the list does hold NULL.
    let is_null = |value: Expr| Expr::call(Function::IsNull, [value], Bool);
    let body = is_null(Expr::new(ExprKind::Variable(VariableId(0)), key.ty.clone().nullable()));
    let lambda = Expr::new(ExprKind::Lambda { parameters: vec![VariableId(0)], body }, Bool);
    let has_null = contains(Expr::bool(true), Expr::call(ListFn::Map, [list, lambda], YqlType::List(Box::new(Bool))));
    Expr::call(
        Function::Or,
        [found, Expr::call(Function::And, [has_null, is_null(key.clone())], Bool.nullable())],
        Bool.nullable(),
    )
}
