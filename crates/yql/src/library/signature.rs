//! Signatures as type rules.
//!
//! A signature is `(parameter, ...) -> Type`, and a parameter is `Type` or `name: Type = default`. The result gains a
//! `?` if an optional value is passed for a parameter that has none. Of `(a)(b)`, the kernel gets `b` first.
//! `Str` and `Time` are as the manual describes them; `Node` is any JSON.

use crate::Expr;
use crate::check::{Arg, Call, TypeClass, optional_if};
use crate::syntax::{Result, ast, fail, parse_expr, parse_type, suggestion};
use weir_types::YqlType;

struct Parameter {
    name: Option<&'static str>,
    ty: &'static str,
    default: Option<&'static str>,
}

fn parse(signature: &'static str) -> (Vec<Parameter>, &'static str) {
    let (lists, result) = signature.split_once(" -> ").unwrap_or((signature, ""));
    let parameters =
        lists[1..lists.len() - 1].rsplit(")(").flat_map(|list| list.split(", ")).filter(|text| !text.is_empty());
    let parameters = parameters.map(|text| {
        let (text, default) = text.split_once(" = ").map_or((text, None), |(text, default)| (text, Some(default)));
        let (name, ty) = text.split_once(": ").map_or((None, text), |(name, ty)| (Some(name), ty));
        Parameter { name, ty, default }
    });
    (parameters.collect(), result)
}

/// An argument for each parameter, converted, and the type of the result.
pub(crate) fn bind(call: &Call) -> Result<(Vec<Expr>, YqlType)> {
    let (parameters, result) = parse(call.entry.signature);
    let (name, signature) = (call.entry.name(), call.entry.signature);
    let mut given: Vec<Option<&Arg>> = vec![None; parameters.len()];
    for (index, arg) in call.args.iter().enumerate() {
        let is_named = |parameter: &Parameter| {
            parameter.name.zip(arg.name.as_ref()).is_some_and(|(a, b)| a.eq_ignore_ascii_case(b))
        };
        let position = match (&arg.name, parameters.iter().position(is_named)) {
            (Some(own), None) => {
                let hint = suggestion(own, parameters.iter().filter_map(|parameter| parameter.name));
                fail!(arg.span, "{name} has no parameter `{own}`{hint}")
            }
            (_, position) => position.unwrap_or(index),
        };
        if given.get_mut(position).is_none_or(|slot| slot.replace(arg).is_some()) {
            fail!(arg.span, "one argument too many for {name}{signature}");
        }
    }
    let (mut args, mut optional, mut generic) = (Vec::new(), false, None);
    for (parameter, arg) in parameters.iter().zip(given) {
        let arg = match (arg, parameter.default) {
            (Some(arg), _) => arg.clone(),
            (None, Some(default)) => Arg::new(default_value(default)?, call.span),
            (None, None) => fail!(call.span, "too few arguments for {name}{signature}"),
        };
        let base = parameter.ty.trim_end_matches('?');
        let value = match base {
            "Str" => {
                let is_text =
                    matches!(arg.value()?.ty.required(), YqlType::Utf8 | YqlType::Json | YqlType::JsonDocument);
                arg.convert(if is_text { &YqlType::Utf8 } else { &YqlType::String })
            }
            "Time" => arg.value_of("a date or a time", YqlType::is_time).or_else(|fault| {
                arg.value_of("", |ty| *ty == YqlType::Null).map(|_| Expr::null(YqlType::Timestamp)).map_err(|_| fault)
            }),
            "Interval" => arg.value_of("an interval", YqlType::is_interval),
            "Node" => arg.value_of("Json", YqlType::is_json).or_else(|_| arg.convert(&YqlType::Json)),
            // Kernels read the bytes of either, so there is nothing to convert.
            "String" => arg.value_of("", YqlType::is_string).or_else(|_| arg.convert(&YqlType::String)),
            _ => arg.convert(&parse_type(base)?),
        };
        let value = value.map_err(|mut fault| {
            fault.message = format!("in {name}{signature}: {}", fault.message);
            fault
        })?;
        if result.trim_end_matches('?') == base && matches!(base, "Str" | "Time") {
            generic.get_or_insert(match value.ty.required() {
                ty if ty.is_zoned() => YqlType::TzTimestamp,
                ty if ty.is_wide() => YqlType::Timestamp64,
                ty if ty.is_time() => YqlType::Timestamp,
                text => text.clone(),
            });
        }
        optional |= value.ty.is_nullable() && base == parameter.ty;
        args.push(value);
    }
    let result = generic.map_or(result.to_owned(), |ty| {
        result.replace(if result.contains("Time") { "Time" } else { "Str" }, &ty.to_string())
    });
    Ok((args, optional_if(optional, parse_type(&result.replace("Node", "Json"))?)))
}

fn default_value(text: &str) -> Result<Expr> {
    let expr = parse_expr(text)?;
    match expr.kind {
        ast::ExprKind::Literal(value, ty) => Ok(Expr::literal(value, ty)),
        ast::ExprKind::Text(text) => Ok(Expr::string(text)),
        _ => fail!(expr.span, "a default must be a literal"),
    }
}
