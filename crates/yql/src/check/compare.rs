//! Comparisons and IN. Both sides reach one type without losing a value, so numbers compare by what they are.

use super::convert::{parse_value, retype_literal, text_literal, widen};
use super::expr::{and, is_null, member, not, or, strict};
use super::types::{TypeClass, children, common_type, is_comparable, optional_if};
use super::{Arg, Checker, Term};
use crate::syntax::{Result, Span, fail, fault};
use crate::{Arithmetic, BasicFn, Comparison, Expr, ExprKind, Function, ListFn, Relation, Value};
use itertools::Itertools;
use weir_types::YqlType;

/// A literal in the type of what it is compared with, where that keeps its value.
fn adapt(literal: &Expr, other: &YqlType, span: Span) -> Result<Expr> {
    let other = other.required();
    if let Some(text) = text_literal(literal).filter(|_| other.unit_micros().is_some()) {
        let finest = if other.is_interval() { YqlType::Interval64 } else { YqlType::Timestamp64 };
        let read = |ty: YqlType| Ok(Expr::literal(parse_value(&ty, text, span)?, ty));
        let own: Result<Expr> = read(other.unzoned());
        return own.or_else(|fault| read(finest).map_err(|_| fault));
    }
    let is_exact = !other.is_float() && is_comparable(other, false);
    Ok(retype_literal(literal, other).filter(|_| is_exact).unwrap_or_else(|| literal.clone()))
}

fn comparison_type(a: &YqlType, b: &YqlType, ordered: bool, span: Span) -> Result<YqlType> {
    let Some(ty) = common_type(a.required(), b.required(), true) else {
        fail!(span, "cannot compare {a} with {b}; convert one with CAST");
    };
    check_comparable(&ty, ordered, span)?;
    Ok(ty.required().clone())
}

pub(super) fn check_comparable(ty: &YqlType, ordered: bool, span: Span) -> Result<()> {
    if !is_comparable(ty, ordered) {
        fail!(span, "values of {} {}", ty.required(), if ordered { "have no order" } else { "cannot be compared" });
    }
    Ok(())
}

/// A value in a form that is the same for all equal values: with no zone, and 0 for -0.
pub(crate) fn key_form(value: &Expr) -> Expr {
    match value.ty.required() {
        ty if ty.is_float() => strict(
            Function::Arithmetic(Arithmetic::Add),
            [value.clone(), Expr::literal(Value::Real(0), ty.clone())],
            ty.clone(),
        ),
        _ => hashed_form(value),
    }
}

/// The same for the keys of groups and joins, which take a bare -0 for 0 by themselves.
pub(super) fn hashed_form(value: &Expr) -> Expr {
    let (ty, mut value) = (value.ty.required(), value.clone());
    if let Some(unzoned) = common_type(ty, ty, true).filter(|_| holds_any(ty, YqlType::is_zoned)) {
        let to = if value.ty.is_nullable() { YqlType::Optional(unzoned.into()) } else { unzoned };
        value = Expr::call(Function::Cast, [value], to);
    }
    if !ty.is_float() && holds_any(ty, YqlType::is_float) {
        value = Expr::call(BasicFn::PlainZeros, [value.clone()], value.ty.clone());
    }
    value
}

pub(super) fn hashed_pairs(keys: Vec<(Expr, Expr)>) -> Vec<(Expr, Expr)> {
    keys.iter().map(|(left, right)| (hashed_form(left), hashed_form(right))).collect()
}

fn holds_any(ty: &YqlType, test: fn(&YqlType) -> bool) -> bool {
    test(ty) || children(ty).into_iter().any(|part| holds_any(part, test))
}

/// The pairs of two dicts, in order, so that they are equal lists if the dicts are equal.
fn sorted_pairs(left: &Expr, right: &Expr) -> Option<[Expr; 2]> {
    let ty = common_type(left.ty.required(), right.ty.required(), true).filter(|ty| matches!(ty, YqlType::Dict(..)))?;
    let pairs = YqlType::List(Box::new(ty.item()?));
    Some([left, right].map(|dict| {
        let list = strict(Function::Retype, [widen(dict, &ty)], pairs.clone());
        strict(ListFn::Sort { descending: false }, [list], pairs.clone())
    }))
}

/// Both sides in one type, apart from their `?`.
pub(super) fn align(left: &Expr, right: &Expr, ordered: bool, span: Span) -> Result<(Expr, Expr)> {
    let right = adapt(right, &left.ty, span)?;
    let left = adapt(left, &right.ty, span)?;
    let ty = comparison_type(&left.ty, &right.ty, ordered, span)?;
    Ok((widen(&left, &ty), widen(&right, &ty)))
}

/// The matching parts of two tuples, or of two structs with the same members.
pub(super) fn pair_parts(left: &Expr, right: &Expr) -> Option<Vec<(Expr, Expr)>> {
    let count = match (left.ty.required(), right.ty.required()) {
        (YqlType::Tuple(a), YqlType::Tuple(b)) if a.len() == b.len() => a.len(),
        (YqlType::Struct(a), YqlType::Struct(b)) if a.iter().map(|own| &own.name).eq(b.iter().map(|own| &own.name)) => {
            a.len()
        }
        _ => return None,
    };
    Some((0..count).map(|index| (member(left, index), member(right, index))).collect())
}

impl Checker<'_> {
    /// Scripts written for view tables quote the numbers that they compare a numeric column with.
    fn unquoted(&self, literal: &Expr, other: &Expr, span: Span) -> Result<Expr> {
        let ty = other.ty.required();
        let is_number = ty.is_integer() || ty.is_float() || ty.is_decimal();
        let Some(text) = text_literal(literal).filter(|_| is_number && self.is_of_view_table(other)) else {
            return Ok(literal.clone());
        };
        let read = |ty: &YqlType| parse_value(ty, text, span).map(|value| Expr::literal(value, ty.clone()));
        let wider = if ty.is_integer() { &[YqlType::Int64, YqlType::Uint64, YqlType::Double][..] } else { &[] };
        read(ty).or_else(|fault| wider.iter().find_map(|ty| read(ty).ok()).ok_or(fault))
    }

    pub(crate) fn compare(&self, comparison: Comparison, left: &Expr, right: &Expr, span: Span) -> Result<Expr> {
        use Comparison::*;
        if left.ty == YqlType::Null || right.ty == YqlType::Null {
            return Ok(Expr::null(YqlType::Bool));
        }
        let ordered = !matches!(comparison, Eq | Ne);
        if let Some([left, right]) = sorted_pairs(left, right).filter(|_| !ordered) {
            return self.compare(comparison, &left, &right, span);
        }
        let Some(parts) = pair_parts(left, right) else {
            let (left, right) = (self.unquoted(left, right, span)?, self.unquoted(right, left, span)?);
            let (left, right) = align(&left, &right, ordered, span)?;
            return Ok(strict(Function::Compare(comparison), [left, right], YqlType::Bool));
        };
        if !ordered {
            let tests = parts.iter().map(|(a, b)| self.compare(comparison, a, b, span)).try_collect()?;
            return Ok(if comparison == Eq { and(tests) } else { or(tests) });
        }
        check_comparable(&left.ty, true, span)?;
        if parts.len() > crate::limits::TYPE_DEPTH as usize * 8 {
            fail!(span, "these tuples are too long to put in order");
        }
        let (before, up_to) = if matches!(comparison, Lt | Le) { (Lt, Le) } else { (Gt, Ge) };
        let Some(((a, b), leading)) = parts.split_last() else { return Ok(Expr::bool(comparison == up_to)) };
        // `a <= b AND (a < b OR rest)` rather than `a < b OR a = b AND rest`: its first half bounds a scan.
        leading.iter().try_rfold(self.compare(comparison, a, b, span)?, |rest, (a, b)| {
            Ok(and(vec![self.compare(up_to, a, b, span)?, or(vec![self.compare(before, a, b, span)?, rest])]))
        })
    }

    /// `IS NOT DISTINCT FROM`
    pub(super) fn same(&self, left: &Expr, right: &Expr, span: Span) -> Result<Expr> {
        let (left, right) = align(left, right, false, span)?;
        Ok(Expr::call(Function::Same, [left, right], YqlType::Bool))
    }

    /// Checks that values can be grouped or, if `ordered`, sorted.
    pub(crate) fn check_key(&self, ty: &YqlType, ordered: bool, span: Span) -> Result<()> {
        check_comparable(ty, ordered, span)
    }

    pub(super) fn is_in(&mut self, value: Expr, items: &Arg) -> Result<Expr> {
        let span = items.span;
        let list = match &items.term {
            Term::Table(relation) => relation.collect(only_column(relation, span)?),
            _ => items.value()?,
        };
        let list = match list.ty.required() {
            YqlType::Tuple(_) => {
                return self.is_among(value, items.items()?.iter().map(Arg::value).try_collect()?, span);
            }
            YqlType::Dict(..) | YqlType::EmptyDict => self.invoke("DictKeys", [list], span)?,
            _ => {
                Arg::new(list, span)
                    .list()
                    .map_err(|_| items.mismatch("a list, a dict, a subquery or values in parentheses"))?
                    .0
            }
        };
        let (value, list) = self.align_with_items(&value, &list, span)?;
        Ok(self.membership(value, list))
    }

    /// A value and a list, converted so that the value has the type of the items.
    pub(crate) fn align_with_items(&self, value: &Expr, list: &Expr, span: Span) -> Result<(Expr, Expr)> {
        let item = list.ty.required().item().unwrap_or(YqlType::Null);
        let value = adapt(value, &item, span)?;
        let ty = comparison_type(&value.ty, &item, false, span)?;
        let has_nulls = item.is_nullable() && *list.ty.required() != YqlType::EmptyList;
        Ok((widen(&value, &ty), widen(list, &YqlType::List(Box::new(optional_if(has_nulls, ty))))))
    }

    fn membership(&self, value: Expr, list: Expr) -> Expr {
        let standard = self.pragmas.ansi_in;
        let item = list.ty.required().item().unwrap_or(YqlType::Null);
        let has_null_parts = item.required().parts().is_some_and(|parts| parts.iter().any(|ty| ty.is_nullable()));
        strict(
            Function::In { standard },
            [value, list],
            optional_if(standard && item.is_nullable() || has_null_parts, YqlType::Bool),
        )
    }

    /// IN with its items written out.
    pub(super) fn is_among(&self, value: Expr, mut items: Vec<Expr>, span: Span) -> Result<Expr> {
        if let Some(parts) = value.ty.required().parts() {
            for item in
                items.iter_mut().filter(|item| matches!(&item.ty, YqlType::Tuple(own) if own.len() == parts.len()))
            {
                let adapted = parts.iter().enumerate().map(|(index, ty)| adapt(&member(item, index), ty, span));
                *item = super::build_tuple(adapted.try_collect()?);
            }
        }
        if items.iter().any(|item| item.facts.varies) {
            let tests = items.iter().map(|item| {
                let test = self.compare(Comparison::Eq, &value, item, span)?;
                let skips_null = !self.pragmas.ansi_in && item.ty.is_nullable();
                Ok(if skips_null {
                    and(vec![test, or(vec![is_null(value.clone()), not(is_null(item.clone()))])])
                } else {
                    test
                })
            });
            return Ok(or(tests.collect::<Result<_>>()?));
        }
        let items: Vec<_> =
            items.iter().map(|item| adapt(&self.unquoted(item, &value, span)?, &value.ty, span)).try_collect()?;
        let value = items.first().map_or(Ok(value.clone()), |first| adapt(&value, &first.ty, span))?;
        let ty = items
            .iter()
            .sorted_by_key(|item| !item.ty.required().is_float())
            .try_fold(value.ty.required().clone(), |ty, item| comparison_type(&ty, &item.ty, false, span))?;
        let item_type = optional_if(items.iter().any(|item| item.ty.is_nullable()), ty.clone());
        let items = items.iter().map(|item| widen(item, &item_type)).collect_vec();
        Ok(self.membership(widen(&value, &ty), Expr::call(ListFn::Make, items, YqlType::List(Box::new(item_type)))))
    }

    pub(super) fn exists(&mut self, relation: Relation) -> Expr {
        let marks = self.project(relation, vec![(String::new(), Expr::bool(true))]);
        not(is_null(Expr::new(ExprKind::Subquery(marks), YqlType::Bool.nullable())))
    }
}

pub(super) fn only_column(relation: &Relation, span: Span) -> Result<Expr> {
    let field = relation.fields.iter().exactly_one();
    field
        .map(crate::Field::expr)
        .map_err(|_| fault!(span, "the subquery of IN must have one column, not {}", relation.fields.len()))
}
