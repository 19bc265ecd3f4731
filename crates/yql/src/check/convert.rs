//! Conversions of expressions: implicit ones, CAST, and those that a write to a column allows.

use super::types::{Castable, TypeClass, castable, common_type, convertible, optional_if};
use super::{Arg, Checker};
use crate::syntax::{Result, Span, fail, fault};
use crate::{Expr, ExprKind, Function, ListFn, Value};
use weir_types::text::{self, Invalid};
use weir_types::{Column, YqlType};

/// The value of a typed literal such as `Date("2024-05-06")`. The type has no zone.
pub(crate) fn parse_value(ty: &YqlType, text: &[u8], span: Span) -> Result<Value> {
    read_value(ty, text).map_err(|invalid| {
        let text = String::from_utf8_lossy(text);
        match invalid {
            Invalid::Malformed => fault!(span, "\"{text:.60}\" is not a valid {ty}"),
            Invalid::OutOfRange => fault!(span, "\"{text:.60}\" is out of range for {ty}"),
        }
    })
}

fn read_value(ty: &YqlType, text: &[u8]) -> std::result::Result<Value, Invalid> {
    Ok(match text::parse(ty, text)? {
        text::Value::Bool(value) => Value::Bool(value),
        text::Value::Integer(count) | text::Value::Zoned(count, _) => Value::Int(count),
        text::Value::Float(value) => Value::Real(value.to_bits()),
        text::Value::Bytes(bytes) => Value::Bytes(bytes.into()),
    })
}

/// The same value as a literal of the type `to`, if it is a literal and may be written that way.
pub(super) fn retype_literal(expr: &Expr, to: &YqlType) -> Option<Expr> {
    let (from, base) = (&expr.ty, to.required());
    let value = match expr.as_literal()? {
        Value::Null if *from == YqlType::Null && to.is_nullable() => Value::Null,
        value if from == base && base.is_primitive() => value.clone(),
        Value::Int(number) if from.is_integer() => match base {
            YqlType::Float => Value::Real(f64::from(*number as f32).to_bits()),
            YqlType::Double => Value::Real((*number as f64).to_bits()),
            YqlType::Decimal { scale, .. } => {
                let digits = number.checked_mul(10i128.pow((*scale).into()))?;
                base.range()?.contains(&digits).then_some(Value::Int(digits))?
            }
            _ => (base.is_integer() && base.range()?.contains(number)).then_some(Value::Int(*number))?,
        },
        Value::Real(bits) if *from == YqlType::Double && *base == YqlType::Float => {
            let narrow = f64::from_bits(*bits) as f32;
            narrow.is_finite().then_some(Value::Real(f64::from(narrow).to_bits()))?
        }
        Value::Bytes(text) if from.is_string() && (base.is_string() || base.is_json() || *base == YqlType::Yson) => {
            read_value(base, text).ok()?
        }
        _ => return None,
    };
    Some(Expr::literal(value, to.clone()))
}

pub(super) fn text_literal(expr: &Expr) -> Option<&[u8]> {
    match expr.as_literal()? {
        Value::Bytes(text) if expr.ty.is_string() => Some(text),
        _ => None,
    }
}

/// `expr` as a value of `to`, if it converts with no CAST. A value that does not fit fails the query.
pub(crate) fn implicit(expr: &Expr, to: &YqlType) -> Option<Expr> {
    if expr.ty == *to {
        return Some(expr.clone());
    }
    let each_literal = || {
        let (ExprKind::Call(Function::List(ListFn::Make), items), YqlType::List(item)) = (&expr.kind, to.required())
        else {
            return None;
        };
        let items = items.iter().map(|own| retype_literal(own, item)).collect::<Option<Vec<_>>>()?;
        Some(Expr::call(ListFn::Make, items, to.clone()))
    };
    retype_literal(expr, to).or_else(each_literal).or_else(|| {
        let always = convertible(&expr.ty, to)? == Castable::Always;
        Some(Expr::call(if always { Function::Cast } else { Function::Convert }, [expr.clone()], to.clone()))
    })
}

/// `CAST(expr AS to)`, which is optional if `expr` is or if some value could fail.
pub(crate) fn cast(expr: &Expr, to: &YqlType) -> Option<Expr> {
    let always = castable(&expr.ty, to)? == Castable::Always;
    let to = optional_if(expr.ty.is_nullable() || !always, to.clone());
    Some(if expr.ty == to { expr.clone() } else { Expr::call(Function::Cast, [expr.clone()], to) })
}

/// `expr` with `base` under its `?`, for a conversion that is known not to fail.
pub(super) fn widen(expr: &Expr, base: &YqlType) -> Expr {
    let to = optional_if(expr.ty.is_nullable(), base.clone());
    if expr.ty == to {
        return expr.clone();
    }
    if let (ExprKind::Call(Function::Build, parts), YqlType::Tuple(types)) = (&expr.kind, &to) {
        return super::build_tuple(parts.iter().zip(types).map(|(part, ty)| widen(part, ty)).collect());
    }
    retype_literal(expr, &to).unwrap_or_else(|| Expr::call(Function::Cast, [expr.clone()], to))
}

/// A value of the first type may be written to a column of the second, and fails the query if it does not fit.
/// Parquet files give the wide types of times.
const CHECKED_WRITES: [(YqlType, YqlType); 4] = [
    (YqlType::String, YqlType::Utf8),
    (YqlType::Date32, YqlType::Date),
    (YqlType::Timestamp64, YqlType::Timestamp),
    (YqlType::Interval64, YqlType::Interval),
];

/// The conversion for a write to `column`. NULL passes, for the store to refuse where it must.
pub(super) fn assign(expr: &Expr, column: &Column, span: Span) -> Result<Expr> {
    let (from, base, name) = (expr.ty.required(), column.ty.required(), &column.name);
    if *from == YqlType::Null && !column.ty.is_nullable() {
        fail!(span, "column `{name}` is NOT NULL");
    }
    if let Some(literal) = retype_literal(expr, &column.ty) {
        return Ok(literal);
    }
    let to = optional_if(expr.ty.is_nullable(), column.ty.clone());
    let takes_text = base.unit_micros().is_some() || base.is_json() || *base == YqlType::Utf8;
    match (text_literal(expr), expr.as_literal()) {
        (Some(text), _) if takes_text => return Ok(Expr::literal(parse_value(base, text, span)?, to)),
        (_, Some(Value::Int(number))) if from.is_integer() && (base.is_integer() || base.is_decimal()) => {
            fail!(span, "{number} does not fit column `{name}`, which is {base}")
        }
        _ if CHECKED_WRITES.iter().any(|(own, column)| (own, column) == (from, base)) => {
            return Ok(Expr::call(Function::Convert, [expr.clone()], to));
        }
        _ => {}
    }
    implicit(expr, &to).ok_or_else(|| {
        let hint = match castable(from, base) {
            Some(_) if expr.as_literal().is_some() && base.is_decimal() => {
                "; write Decimal(\"1.5\", precision, scale)".into()
            }
            Some(_) => format!("; convert it with CAST(... AS {base})"),
            None => String::new(),
        };
        fault!(span, "column `{name}` needs {base}, got {}{hint}", expr.ty)
    })
}

impl Checker<'_> {
    /// Converts values to the one type that they have in common, which is `Null` if there are none.
    pub(crate) fn unify(&self, values: &[(Expr, Span)]) -> Result<(Vec<Expr>, YqlType)> {
        let ty = shared_type(values.iter().map(|(value, span)| (&value.ty, *span)))?;
        let converted = values.iter().map(|(value, span)| require(value, &ty, *span));
        Ok((converted.collect::<Result<_>>()?, ty))
    }

    /// `a ?? b ?? c`: the first that is not NULL.
    pub(crate) fn coalesce(&self, mut values: Vec<(Expr, Span)>) -> Result<Expr> {
        // A literal takes the type of what it stands in for.
        if let Some(first) = values.iter().map(|(value, _)| value.ty.required().clone()).find(|ty| *ty != YqlType::Null)
        {
            for (value, _) in values.iter_mut().filter(|(value, _)| !value.ty.is_float()) {
                *value = retype_literal(value, &first).unwrap_or_else(|| value.clone());
            }
        }
        let last = values.iter().position(|(value, _)| !value.ty.is_nullable()).unwrap_or(values.len() - 1);
        let offered =
            values.iter().enumerate().filter(|(index, (value, _))| *index == last || value.ty != YqlType::Null);
        let ty = shared_type(
            offered.map(|(index, (value, span))| (if index == last { &value.ty } else { value.ty.required() }, *span)),
        )?;
        let args = values[..=last].iter().enumerate().map(|(index, (value, span))| match index == last {
            true => require(value, &ty, *span),
            false if value.ty.required().is_nullable() && value.ty != YqlType::Null => {
                require(value, &YqlType::Optional(Box::new(ty.clone())), *span)
            }
            false => require(value, &ty.clone().nullable(), *span),
        });
        let mut args = args.collect::<Result<Vec<_>>>()?;
        Ok(if last == 0 { args.remove(0) } else { Expr::call(Function::Coalesce, args, ty) })
    }

    /// The first result whose condition is true; `results` has one more, for when none is.
    pub(crate) fn choose(&self, conditions: Vec<Expr>, results: &[(Expr, Span)]) -> Result<Expr> {
        let (results, ty) = self.unify(results)?;
        Ok(Expr::call(Function::If, itertools::interleave(results, conditions).collect::<Vec<_>>(), ty))
    }
}

pub(super) fn shared_type<'a>(types: impl IntoIterator<Item = (&'a YqlType, Span)>) -> Result<YqlType> {
    let mut types = types.into_iter();
    let first = types.next().map_or(YqlType::Null, |(ty, _)| ty.clone());
    types.try_fold(first, |so_far, (ty, span)| {
        common_type(&so_far, ty, false)
            .ok_or_else(|| fault!(span, "{so_far} and {ty} have no type in common; use CAST"))
    })
}

pub(super) fn require(expr: &Expr, to: &YqlType, span: Span) -> Result<Expr> {
    implicit(expr, to).ok_or_else(|| fault!(span, "expected {to}, got {}", expr.ty))
}

/// A Bool, optional or not.
pub(super) fn condition(expr: &Expr, span: Span) -> Result<Expr> {
    implicit(expr, &optional_if(expr.ty.is_nullable(), YqlType::Bool))
        .ok_or_else(|| fault!(span, "expected Bool, got {}", expr.ty))
}

impl Arg {
    pub fn condition(&self) -> Result<Expr> {
        condition(&self.value()?, self.span)
    }

    /// The value as a `to`, optional if it is. Unlike elsewhere, any integer is accepted for any other, and one that
    /// does not fit becomes NULL.
    pub fn convert(&self, to: &YqlType) -> Result<Expr> {
        let value = self.value()?;
        let both_integers = value.ty.required().is_integer() && to.required().is_integer();
        let converted = match value.as_literal() {
            Some(Value::Int(number)) if both_integers && !value.ty.is_nullable() => match retype_literal(&value, to) {
                None => fail!(self.span, "{number} does not fit {}", to.required()),
                literal => literal,
            },
            _ if both_integers => cast(&value, to),
            _ => implicit(&value, &optional_if(value.ty.is_nullable(), to.clone())),
        };
        converted.ok_or_else(|| self.mismatch(to.required()))
    }
}
