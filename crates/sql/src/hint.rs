//! What a WHERE clause says of partition columns, before any file is open.

use crate::parameters::constant_text;
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Expr, UnaryOperator};
use weir_types::lake::{Hint, Literal, Orders};

/// `table` is the name of the clause's only source.
pub fn hint_of(filter: &Expr, table: &str) -> Hint {
    Clause { table }.hint(filter, false)
}

struct Clause<'a> {
    table: &'a str,
}

impl Clause<'_> {
    fn hint(&self, expr: &Expr, is_negated: bool) -> Hint {
        match expr {
            Expr::Nested(inner) => self.hint(inner, is_negated),
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => self.hint(expr, !is_negated),
            Expr::BinaryOp { left, op: op @ (BinaryOperator::And | BinaryOperator::Or), right } => Hint::joined(
                (*op == BinaryOperator::And) != is_negated,
                [left, right].map(|side| self.hint(side, is_negated)),
            ),
            Expr::BinaryOp { left, op, right } => {
                let orders = match op {
                    BinaryOperator::Eq => Orders::EQUAL,
                    BinaryOperator::NotEq => Orders::OTHER,
                    BinaryOperator::Lt => Orders::LESS,
                    BinaryOperator::LtEq => Orders::AT_MOST,
                    BinaryOperator::Gt => Orders::GREATER,
                    BinaryOperator::GtEq => Orders::AT_LEAST,
                    _ => return Hint::Unknown,
                };
                self.compare(left, orders.negated_if(is_negated), right)
            }
            Expr::Between { expr, negated, low, high } => {
                let (is_negated, ends) = (is_negated != *negated, [(Orders::AT_LEAST, low), (Orders::AT_MOST, high)]);
                Hint::joined(
                    !is_negated,
                    ends.map(|(orders, end)| self.compare(expr, orders.negated_if(is_negated), end)),
                )
            }
            Expr::InList { expr, list, negated } => {
                let is_negated = is_negated != *negated;
                Hint::joined(
                    is_negated,
                    list.iter().map(|item| self.compare(expr, Orders::EQUAL.negated_if(is_negated), item)),
                )
            }
            Expr::IsNull(tested) | Expr::IsNotNull(tested) => {
                let is_null = matches!(expr, Expr::IsNull(_)) != is_negated;
                self.column(tested).map_or(Hint::Unknown, |column| Hint::null_test(column, is_null))
            }
            _ => Hint::Unknown,
        }
    }

    fn compare(&self, left: &Expr, orders: Orders, right: &Expr) -> Hint {
        let test = |column, orders, value| Some(Hint::Compare(self.column(column)?, orders, literal(value)?));
        test(left, orders, right).or_else(|| test(right, orders.flipped(), left)).unwrap_or(Hint::Unknown)
    }

    fn column(&self, expr: &Expr) -> Option<String> {
        match expr {
            Expr::Identifier(name) => Some(name.value.clone()),
            Expr::CompoundIdentifier(parts) => match &parts[..] {
                [table, name] if table.value.eq_ignore_ascii_case(self.table) => Some(name.value.clone()),
                _ => None,
            },
            _ => None,
        }
    }
}

fn literal(expr: &Expr) -> Option<Literal> {
    match expr {
        Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), .. }) => {
            digits.parse().ok().map(Literal::Integer)
        }
        Expr::TypedString(ast::TypedString { data_type: ast::DataType::Date, value, .. }) => {
            value.clone().into_string().map(Literal::Text)
        }
        _ => constant_text(expr).filter(|text| !text.contains(weir_types::lake::KEY)).map(Literal::Text),
    }
}
