//! Arithmetic, bit and string operators.

use super::Checker;
use super::convert::{condition, retype_literal, text_literal, widen};
use super::expr::{is_null, not, strict};
use super::types::{TypeClass, higher_rank, optional_if};
use crate::syntax::ast::{Binary, Unary};
use crate::syntax::{Result, Span, fail, fault};
use crate::{Arithmetic, Bits, Comparison, Expr, ExprKind, Function, StringFn, Value};
use weir_types::YqlType;

/// Literals up to this size are joined at once, so that the result serves wherever a literal does.
const JOINED_BYTES: usize = 4096;

impl Checker<'_> {
    pub(super) fn unary(&self, operator: Unary, operand: Expr, span: Span) -> Result<Expr> {
        let ty = operand.ty.required().clone();
        let is_signed_quantity = ty.rank().is_some() || ty.is_decimal() || ty.is_interval();
        Ok(match operator {
            Unary::IsNull => is_null(operand),
            Unary::Not => not(condition(&operand, span).map_err(|_| {
                fault!(span, "NOT needs Bool, got {}; it binds tightly, so write NOT (a = b)", operand.ty)
            })?),
            _ if ty == YqlType::Null => operand,
            Unary::Plus if is_signed_quantity => operand,
            Unary::Minus if ty.is_integer() => {
                self.numeric(Arithmetic::Subtract, &Expr::int(0, ty.clone()), &operand, ty)
            }
            Unary::Minus if is_signed_quantity => strict(Function::Negate, [operand], ty),
            Unary::BitNot if ty.is_integer() => {
                let ones = bit_cast(&Expr::int(-1, YqlType::Int64), &ty);
                strict(Function::Bits(Bits::Xor), [operand, ones], ty)
            }
            _ => fail!(span, "this operator does not take {}", operand.ty),
        })
    }

    pub(super) fn binary(&self, operator: Binary, left: Expr, right: Expr, span: Span) -> Result<Expr> {
        let has_null = left.ty == YqlType::Null || right.ty == YqlType::Null;
        let (result, symbol) = match operator {
            Binary::Compare(comparison) => return self.compare(comparison, &left, &right, span),
            Binary::Same => return self.same(&left, &right, span),
            Binary::Xor => {
                return self.compare(Comparison::Ne, &condition(&left, span)?, &condition(&right, span)?, span);
            }
            _ if has_null => return Ok(Expr::null(YqlType::Null)),
            Binary::Arithmetic(operator) => (self.arithmetic(operator, &left, &right), operator.symbol()),
            Binary::Bits(operator) => (bits(operator, &left, &right), "a bit operator"),
            Binary::Concat if self.in_export => (concat(&as_text(&left), &as_text(&right)), "`||`"),
            Binary::Concat => (joined_literals(&left, &right).or_else(|| concat(&left, &right)), "`||`"),
        };
        result.ok_or_else(|| {
            let (a, b) = (left.ty.required(), right.ty.required());
            let hint = match operator {
                Binary::Arithmetic(Arithmetic::Add) if a.is_string() && b.is_string() => "; join strings with `||`",
                Binary::Arithmetic(_) if a.is_time() => "; add an interval, such as Interval(\"P1D\")",
                Binary::Arithmetic(_) if a.is_decimal() || b.is_decimal() => "; CAST both to one Decimal type",
                Binary::Concat => "; convert with CAST(... AS String)",
                _ => "",
            };
            fault!(span, "{symbol} does not take {} and {}{hint}", left.ty, right.ty)
        })
    }

    pub(super) fn arithmetic(&self, operator: Arithmetic, left: &Expr, right: &Expr) -> Option<Expr> {
        use Arithmetic::*;
        let (a, b) = (left.ty.required(), right.ty.required());
        if let Some(ty) = higher_rank(a, b) {
            let is_real = operator == Divide && ty.is_integer() && self.pragmas.real_division;
            return Some(self.numeric(operator, left, right, if is_real { YqlType::Double } else { ty }));
        }
        if let Some(ty) = [a, b].into_iter().find(|ty| ty.is_decimal()) {
            let whole = YqlType::Decimal { precision: 20, scale: 0 };
            let operand = |side: &Expr| match side.ty.required() {
                own if own.is_integer() => Some(widen(side, &whole)),
                own => (own == ty).then(|| side.clone()),
            };
            return Some(strict(Function::Arithmetic(operator), [operand(left)?, operand(right)?], ty.clone()));
        }
        let wide = a.is_wide() || b.is_wide();
        let interval = if wide { YqlType::Interval64 } else { YqlType::Interval };
        let ty = match operator {
            Subtract if a.is_time() && b.is_time() => interval,
            Add | Subtract if a.is_time() && b.is_interval() => a.clone().nullable(),
            Add | Subtract if a.is_interval() && b.is_interval() => interval.nullable(),
            Multiply | Divide if a.is_interval() && b.is_integer() => interval.nullable(),
            Add if a.is_interval() && b.is_time() => return self.arithmetic(operator, right, left),
            Multiply if a.is_integer() && b.is_interval() => return self.arithmetic(operator, right, left),
            _ => return None,
        };
        Some(strict(Function::Arithmetic(operator), [left.clone(), right.clone()], ty))
    }

    fn numeric(&self, operator: Arithmetic, left: &Expr, right: &Expr, ty: YqlType) -> Expr {
        let divides = matches!(operator, Arithmetic::Divide | Arithmetic::Remainder);
        if ty.is_integer() && self.pragmas.checked_ops {
            return Expr::call(Function::Checked(operator), [left.clone(), right.clone()], ty.nullable());
        }
        let args = [bit_cast(left, &ty), bit_cast(right, &ty)];
        strict(Function::Arithmetic(operator), args, optional_if(divides && ty.is_integer(), ty))
    }
}

/// A number as another type of number, wrapped if it does not fit.
fn bit_cast(number: &Expr, to: &YqlType) -> Expr {
    if number.ty.required() == to || to.is_float() {
        return widen(number, to);
    }
    retype_literal(number, to).unwrap_or_else(|| strict(Function::BitCast, [number.clone()], to.clone()))
}

fn bits(operator: Bits, left: &Expr, right: &Expr) -> Option<Expr> {
    let (a, b) = (left.ty.required(), right.ty.required());
    let higher = higher_rank(a, b).filter(YqlType::is_integer)?;
    Some(match operator {
        Bits::And | Bits::Or | Bits::Xor => {
            strict(Function::Bits(operator), [bit_cast(left, &higher), bit_cast(right, &higher)], higher)
        }
        _ => strict(Function::Bits(operator), [left.clone(), right.clone()], a.clone()),
    })
}

/// A number, a time or the like as CAST prints it.
fn as_text(value: &Expr) -> Expr {
    let ty = value.ty.required();
    let is_printed = ty.is_primitive() && !(ty.is_string() || ty.is_json());
    super::cast(value, &YqlType::Utf8).filter(|_| is_printed).unwrap_or_else(|| value.clone())
}

fn concat(left: &Expr, right: &Expr) -> Option<Expr> {
    let types = [left.ty.required(), right.ty.required()];
    if !types.iter().all(|ty| ty.is_string() || ty.is_json()) {
        return None;
    }
    let ty = if types.contains(&&YqlType::String) { YqlType::String } else { YqlType::Utf8 };
    let mut parts = match &left.kind {
        ExprKind::Call(Function::String(StringFn::Concat), parts) => parts.clone(),
        _ => vec![left.clone()],
    };
    parts.push(right.clone());
    Some(strict(StringFn::Concat, parts, ty))
}

fn joined_literals(left: &Expr, right: &Expr) -> Option<Expr> {
    let parts = [text_literal(left)?, text_literal(right)?];
    let ty = if left.ty == right.ty { left.ty.clone() } else { YqlType::String };
    (parts[0].len() + parts[1].len() <= JOINED_BYTES).then(|| Expr::literal(Value::Bytes(parts.concat().into()), ty))
}
