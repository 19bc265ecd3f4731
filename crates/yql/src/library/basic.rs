//! Functions on values of any type.

use super::{Function, Group, Rule::*, entries};
use crate::check::{Arg, Call, Checker, Term, TypeClass, cast, optional_if};
use crate::syntax::{Result, fail, fault};
use crate::{Comparison, Expr};
use serde::{Deserialize, Serialize};
use weir_types::YqlType;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum BasicFn {
    /// `value, message`
    Unwrap,
    /// `value, condition, message`
    Ensure,
    Abs,
    /// The argument that stands in this relation to all others.
    Extreme(Comparison),
    /// A Double, Uint64 or Uuid, by the result's type.
    Random,
    /// The start of the script, as a Timestamp.
    Now,
    ToBytes,
    FromBytes,
    /// `sum, least, greatest, divisor[, rough]`: the sum of Decimals, which the extremes show to be infinite or NaN.
    /// The rough sum, a Double, shows how often it has wrapped.
    DecimalTotal,
    /// A container with 0 for every -0 in it.
    PlainZeros,
}

#[rustfmt::skip]
pub(super) static BASIC: Group = Group {
    title: "Basic",
    introduction: "`IF`, `COALESCE` and `CASE` compute an argument only for the rows that need it.",
    entries: entries! {
        "COALESCE NVL" "(T?, T?, ...) -> T?" "The first argument that is not NULL, also written `a ?? b`" => Custom(|checker, call| checker.coalesce(call.values(1)?));
        "IF" "(Bool?, T[, T]) -> T" "The second argument if the first is true, else the third or NULL" => Custom(choose);
        "NULLIF" "(T, T) -> T?" "NULL if the two are equal, else the first" => Formula("($a, $b) -> (IF($a = $b, NULL, $a))");
        "NANVL" "(Double, Double) -> Double" "The second argument if the first is NaN" => Formula("($x, $other) -> (IF($x != $x, $other, $x))");
        "MIN_OF LEAST" "(T, T, ...) -> T" "The least argument" => Custom(|checker, call| extreme(checker, call, Comparison::Lt));
        "MAX_OF GREATEST" "(T, T, ...) -> T" "The greatest argument" => Custom(|checker, call| extreme(checker, call, Comparison::Gt));
        "Abs" "(T) -> T" "The magnitude of a number or an interval" => Custom(abs);
        "CAST" "(value AS Type) -> Type?" "The value as another type, or NULL if it has no counterpart there" => Custom(explicit_cast);
        "BITCAST" "(integer AS Type) -> Type" "The low bits of an integer as another integer type" => Custom(bit_cast);
        "Just" "(T) -> T?" "The value as an optional" => Custom(just);
        "Nothing" "(Type?) -> Type?" "NULL of an optional type" => Custom(nothing);
        "Unwrap" "(T?[, message]) -> T" "The value; NULL fails the query" => Custom(unwrap);
        "Ensure" "(T, Bool?[, message]) -> T" "The value; a condition that is not true fails the query" => Custom(ensure);
        "TypeOf" "(T) -> Type" "The type of a value, for CAST, Nothing, ListCreate and FormatType" => Meta(|_, call| Ok(Term::Type(call.exactly::<1>()?[0].value()?.ty.clone())));
        "FormatType" "(Type) -> String" "The name of a type" => Custom(format_type);
        "TableRow JoinTableRow" "() -> Struct" "The current row" => Custom(|checker, call| call.arity(0, 0).and_then(|()| checker.table_row(call.span)));
        "Random" "(T, ...) -> Double" "From 0 up to 1. Fresh in each row if an argument reads a column, else drawn once; name it to use it again" => Custom(|_, call| dependent(call, BasicFn::Random, 1, YqlType::Double));
        "RandomNumber" "(T, ...) -> Uint64" "As Random, over all values" => Custom(|_, call| dependent(call, BasicFn::Random, 1, YqlType::Uint64));
        "RandomUuid" "(T, ...) -> Uuid" "As Random, a version 4 UUID" => Custom(|_, call| dependent(call, BasicFn::Random, 1, YqlType::Uuid));
        "CurrentUtcTimestamp NOW" "(...) -> Timestamp" "The time at which the script started, or a transfer took its batch" => Custom(now);
        "CurrentUtcDatetime" "(...) -> Datetime" "The same, to the second" => Formula("($_?, $_?, $_?) -> (CAST(NOW() AS Datetime))");
        "CurrentUtcDate" "(...) -> Date" "The same, to the day" => Formula("($_?, $_?, $_?) -> (CAST(NOW() AS Date))");
        "ToBytes" "(T) -> String" "The bytes of a string, or of a number or a time's count in little-endian order" => Custom(to_bytes);
        "FromBytes" "(String, Type) -> Type?" "The reverse, for numbers and strings" => Custom(from_bytes);
    },
};

#[rustfmt::skip]
pub(super) static EXPORT: Group = Group {
    title: "Export",
    introduction: "This is the whole select list of a statement; see [exports](export.md).",
    entries: entries! {
        "ParallelExport exportdata" "(T?, ... USING PARAMETERS name = value, ...) -> Utf8" "Writes rows to files or to a command, and says how many" => Custom(|_, call| fail!(call.span, "{} must be the whole select list of a statement", call.entry.name()));
    },
};

/// A transfer never ends, so it reads the clock for each batch of messages.
fn now(checker: &mut Checker, call: &Call) -> Result<Expr> {
    let start = dependent(call, BasicFn::Now, 0, YqlType::Timestamp)?;
    Ok(checker.transfer.as_ref().map_or(start, |transfer| transfer.clock.expr()))
}

fn choose(checker: &mut Checker, call: &Call) -> Result<Expr> {
    call.arity(2, 3)?;
    let otherwise = call.args.get(2).map_or(Ok((Expr::null(YqlType::Null), call.span)), Arg::spanned)?;
    checker.choose(vec![call.args[0].condition()?], &[call.args[1].spanned()?, otherwise])
}

fn extreme(checker: &mut Checker, call: &Call, comparison: Comparison) -> Result<Expr> {
    let (values, ty) = checker.unify(&call.values(1)?)?;
    checker.check_key(&ty, true, call.span)?;
    Ok(Expr::call(BasicFn::Extreme(comparison), values, ty))
}

fn abs(_: &mut Checker, call: &Call) -> Result<Expr> {
    let [arg] = call.exactly()?;
    let value = arg.value_of("a number or an interval", |ty| {
        ty.rank().is_some() || ty.is_decimal() || ty.is_interval() || *ty == YqlType::Null
    })?;
    Ok(if value.ty == YqlType::Null { value } else { Expr::call(BasicFn::Abs, [value.clone()], value.ty.clone()) })
}

fn explicit_cast(_: &mut Checker, call: &Call) -> Result<Expr> {
    let [value, ty] = call.exactly()?;
    let (value, ty) = (value.value()?, ty.ty()?);
    cast(&value, &ty).ok_or_else(|| fault!(call.span, "cannot CAST {} to {ty}", value.ty))
}

fn bit_cast(_: &mut Checker, call: &Call) -> Result<Expr> {
    let [value, ty] = call.exactly()?;
    let (value, ty) = (value.value_of("an integer", YqlType::is_integer)?, ty.ty()?);
    if !ty.is_integer() {
        fail!(call.span, "BITCAST gives only integers, not {ty}");
    }
    Ok(Expr::call(Function::BitCast, [value.clone()], optional_if(value.ty.is_nullable(), ty)))
}

fn just(_: &mut Checker, call: &Call) -> Result<Expr> {
    let value = call.exactly::<1>()?[0].value()?;
    Ok(Expr::call(Function::Just, [value.clone()], YqlType::Optional(Box::new(value.ty.clone()))))
}

fn format_type(_: &mut Checker, call: &Call) -> Result<Expr> {
    Ok(Expr::string(match call.exactly::<1>()?[0].ty()? {
        YqlType::Optional(item) => format!("Optional<{item}>"),
        ty => ty.to_string(),
    }))
}

fn nothing(_: &mut Checker, call: &Call) -> Result<Expr> {
    let ty = call.exactly::<1>()?[0].ty()?;
    if !ty.is_nullable() {
        fail!(call.span, "Nothing takes an optional type, such as `{ty}?`");
    }
    Ok(Expr::null(ty))
}

fn message(call: &Call, index: usize) -> Result<Expr> {
    call.arity(index, index + 1)?;
    call.args.get(index).map_or(Ok(Expr::string("")), |arg| arg.convert(&YqlType::String))
}

fn unwrap(_: &mut Checker, call: &Call) -> Result<Expr> {
    let (message, value) = (message(call, 1)?, call.args[0].value()?);
    let ty = value.ty.required().clone();
    Ok(if value.ty.is_nullable() { Expr::call(BasicFn::Unwrap, [value, message], ty) } else { value })
}

fn ensure(_: &mut Checker, call: &Call) -> Result<Expr> {
    let (message, value) = (message(call, 2)?, call.args[0].value()?);
    Ok(Expr::call(BasicFn::Ensure, [value.clone(), call.args[1].condition()?, message], value.ty.clone()))
}

/// A function whose arguments only say when it is computed again.
fn dependent(call: &Call, function: BasicFn, least: usize, ty: YqlType) -> Result<Expr> {
    let args = call.values(least)?.into_iter().map(|(value, _)| value).filter(|_| function == BasicFn::Random);
    Ok(Expr::call(function, args.collect::<Vec<_>>(), ty))
}

fn has_bytes(ty: &YqlType) -> bool {
    ty.rank().is_some() || ty.is_string() || matches!(ty, YqlType::Json | YqlType::Yson)
}

fn to_bytes(_: &mut Checker, call: &Call) -> Result<Expr> {
    let [arg] = call.exactly()?;
    let stored_as = match arg.value()?.ty.required() {
        YqlType::Bool => Some(YqlType::Uint8),
        YqlType::Date => Some(YqlType::Uint16),
        YqlType::Datetime => Some(YqlType::Uint32),
        YqlType::Date32 => Some(YqlType::Int32),
        ty => (ty.unit_micros().is_some() && !ty.is_zoned()).then_some(YqlType::Int64),
    };
    let value = arg.value_of("a number, a time or a string", |ty| has_bytes(ty) || stored_as.is_some())?;
    let value = stored_as.and_then(|ty| cast(&value, &ty)).unwrap_or(value);
    let function = if value.ty.required().rank().is_some() { BasicFn::ToBytes.into() } else { Function::Cast };
    Ok(Expr::call(function, [value.clone()], optional_if(value.ty.is_nullable(), YqlType::String)))
}

fn from_bytes(_: &mut Checker, call: &Call) -> Result<Expr> {
    let [bytes, ty] = call.exactly()?;
    let ty = Some(ty.ty()?).filter(has_bytes).ok_or_else(|| fault!(ty.span, "FromBytes gives a number or a string"))?;
    let function = if ty.rank().is_some() { BasicFn::FromBytes.into() } else { Function::Cast };
    Ok(Expr::call(function, [bytes.convert(&YqlType::String)?], ty.nullable()))
}
