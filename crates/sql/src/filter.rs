//! A planned filter, as far as statistics can test it.

use arrow::datatypes::Schema;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use weir_lake::Filter;
use weir_types::lake::Orders;

/// `table` has the columns that `filters` name.
pub fn filter_of(filters: &[Expr], table: &Schema) -> Filter {
    Filter::joined(true, filters.iter().map(|filter| translate(filter, table, false).unwrap_or(Filter::Unknown)))
}

fn translate(expr: &Expr, table: &Schema, is_negated: bool) -> Option<Filter> {
    let position = |expr: &Expr| table.index_of(&expr.try_as_col()?.name).ok();
    let compare = |column: &Expr, orders: Orders, value: &ScalarValue| {
        let (column, orders) = (position(column)?, orders.negated_if(is_negated));
        // NaN is greater than any number here, and statistics leave it out.
        let admits_nan = value.data_type().is_floating() && orders.allow(std::cmp::Ordering::Greater);
        let is_testable = !value.is_null() && value.data_type() == *table.field(column).data_type() && !admits_nan;
        is_testable.then(|| Some(Filter::Compare(column, orders, value.to_array().ok()?)))?
    };
    let or_unknown = |filter: Option<Filter>| filter.unwrap_or(Filter::Unknown);
    match expr {
        Expr::Column(_) => compare(expr, Orders::EQUAL, &true.into()),
        Expr::Not(inner) => translate(inner, table, !is_negated),
        Expr::IsNull(tested) => Some(Filter::null_test(position(tested)?, !is_negated)),
        Expr::IsNotNull(tested) => Some(Filter::null_test(position(tested)?, is_negated)),
        Expr::InList(test) => {
            let orders = Orders::EQUAL.negated_if(test.negated);
            let items = test
                .list
                .iter()
                .map(|item| or_unknown(item.as_literal().and_then(|item| compare(&test.expr, orders, item))));
            Some(Filter::joined(test.negated != is_negated, items))
        }
        Expr::Like(like) if !(like.negated || is_negated || like.case_insensitive) && like.escape_char.is_none() => {
            let pattern = like.pattern.as_literal()?.try_as_str()??;
            let prefix = pattern.split(['%', '_', '\\']).next().filter(|prefix| !prefix.is_empty())?;
            let text = |text: String| ScalarValue::Utf8View(Some(text));
            let mut past = prefix.to_owned();
            let next = past.pop().and_then(|last| (last..=char::MAX).nth(1))?;
            past.push(next);
            let ends = [(Orders::AT_LEAST, prefix.into()), (Orders::LESS, past)];
            Some(Filter::joined(true, ends.map(|(orders, end)| or_unknown(compare(&like.expr, orders, &text(end))))))
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            let orders = match op {
                Operator::And | Operator::Or => {
                    let sides = [left, right].map(|side| or_unknown(translate(side, table, is_negated)));
                    return Some(Filter::joined((*op == Operator::And) != is_negated, sides));
                }
                Operator::Eq => Orders::EQUAL,
                Operator::NotEq => Orders::OTHER,
                Operator::Lt => Orders::LESS,
                Operator::LtEq => Orders::AT_MOST,
                Operator::Gt => Orders::GREATER,
                Operator::GtEq => Orders::AT_LEAST,
                _ => return None,
            };
            match right.as_literal() {
                Some(value) => compare(left, orders, value),
                None => compare(right, orders.flipped(), left.as_literal()?),
            }
        }
        _ => None,
    }
}
