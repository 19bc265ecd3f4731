//! SQL/JSON, and the Yson functions over Json values.
//!
//! YDB parses a document into an opaque node. Here a node is the text of a JSON value, so nothing is parsed twice.

use super::text::options;
use super::{Function, Group, JsonPath, Rule, Rule::*, bind, entries};
use crate::check::{Arg, Call, Checker, TypeClass, cast, optional_if};
use crate::syntax::{Result, fail, fault};
use crate::{Expr, ExprKind, Value};
use serde::{Deserialize, Serialize};
use weir_types::YqlType::{self, *};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum JsonFn {
    /// Of these three: `document, path, variables as a JSON object, value on empty, value on error`.
    Exists {
        on_error: Outcome,
    },
    Value {
        on_empty: Outcome,
        on_error: Outcome,
        any_scalar: bool,
    },
    Query {
        on_empty: Outcome,
        on_error: Outcome,
        wrapper: Wrapper,
    },
    /// `node[, key or path]`, as the result's type.
    Extract {
        route: Route,
        strict: bool,
        auto_convert: bool,
    },
    /// `node`: the first character of its text, with `0` for any number.
    Kind,
    Length {
        strict: bool,
    },
    /// Any value, as JSON.
    From,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// The value given for the case.
    Default,
    Fail,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Wrapper {
    Never,
    /// Unless the result is one array or object.
    IfNeeded,
    Always,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Route {
    Here,
    Key,
    Path,
}

impl JsonFn {
    pub(super) fn may_fail(self) -> bool {
        match self {
            Self::Exists { on_error } => on_error == Outcome::Fail,
            Self::Value { on_empty, on_error, .. } | Self::Query { on_empty, on_error, .. } => {
                [on_empty, on_error].contains(&Outcome::Fail)
            }
            Self::Extract { strict, .. } | Self::Length { strict } => strict,
            Self::Kind | Self::From => false,
        }
    }
}

const HERE: Rule = Custom(|checker, call| extract(checker, call, Route::Here));
const KEY: Rule = Custom(|checker, call| extract(checker, call, Route::Key));
const PATH: Rule = Custom(|checker, call| extract(checker, call, Route::Path));

#[rustfmt::skip]
pub(super) static SQL_JSON: Group = Group {
    title: "SQL/JSON",
    introduction: "Each takes Json or JsonDocument, a path, and then `PASSING value AS name, ...` for the path's `$name` variables. \
        A path is `lax` (the default: arrays are unpacked and a miss is empty) or `strict`, with `$.a`, `$.\"a b\"`, `.*`, `[0, 2 to last]`, `[*]`, \
        `? (@.n > 1 && ...)`, `like_regex`, `starts with`, `exists(...)`, `is unknown`, arithmetic, and the methods `size`, `type`, `double`, \
        `floor`, `ceiling`, `abs` and `keyvalue`.",
    entries: entries! {
        "JSON_VALUE" "(Json, path [RETURNING Type] [NULL | ERROR | DEFAULT value ON EMPTY] [... ON ERROR]) -> Utf8?" "The one scalar at the path. Another kind, or several, is an error, which is NULL by default" => Custom(sql_json);
        "JSON_EXISTS" "(Json, path [TRUE | FALSE | UNKNOWN | ERROR ON ERROR]) -> Bool?" "Whether the path finds anything" => Custom(sql_json);
        "JSON_QUERY" "(Json, path [WITH [CONDITIONAL] WRAPPER] [NULL | ERROR | EMPTY ARRAY | EMPTY OBJECT ON EMPTY] [... ON ERROR]) -> Json?" "The one array or object at the path, or with a wrapper an array of all that it finds" => Custom(sql_json);
    },
};

#[rustfmt::skip]
pub(super) static YSON: Group = Group {
    title: "Yson",
    introduction: "A `Node` is any Json or JsonDocument; Yson values are only stored and returned. `node.a[0]` is short for Lookup. \
        A missing key gives NULL, and a value of the wrong kind fails the query, unless the last argument is `Yson::Options(false AS Strict)` \
        (NULL) or `Yson::Options(true AS AutoConvert)`. The pragmas `yson.DisableStrict` and `yson.AutoConvert` set those for all calls.",
    entries: entries! {
        "Yson::Options" "(false AS Strict, true AS AutoConvert) -> options" "May end a call" => Meta(options);
        "Yson::ParseJson Yson::ParseJsonDecodeUtf8" "(String | Json) -> Node?" "The node of a JSON text" => Custom(parse);
        "Yson::From" "(T?) -> Node" "Any value as JSON: a struct or dict is an object, a list or tuple an array" => Custom(|_, call| from(call.exactly::<1>()?[0]));
        "Yson::SerializeJson" "(Node) -> Json?" "The text, without layout" => Formula("($node) -> (_Json($node))");
        "_Json" "(Node) -> Node?" "" => Kernel(Function::Json(JsonFn::From));
        "Yson::ConvertTo" "(Node, Type) -> Type?" "As any type of numbers, strings, lists, tuples, structs and dicts" => Custom(convert_to);
        "Yson::ConvertToString" "(Node) -> String?" "A string" => HERE;
        "Yson::ConvertToInt64" "(Node) -> Int64?" "An integer" => HERE;
        "Yson::ConvertToUint64" "(Node) -> Uint64?" "An integer" => HERE;
        "Yson::ConvertToDouble" "(Node) -> Double?" "A number" => HERE;
        "Yson::ConvertToBool" "(Node) -> Bool?" "A Bool" => HERE;
        "Yson::ConvertToList" "(Node) -> List<Node>" "The items of an array" => HERE;
        "Yson::ConvertToStringList" "(Node) -> List<String>" "The same, as strings" => HERE;
        "Yson::ConvertToInt64List" "(Node) -> List<Int64>" "As integers" => HERE;
        "Yson::ConvertToUint64List" "(Node) -> List<Uint64>" "As integers" => HERE;
        "Yson::ConvertToDoubleList" "(Node) -> List<Double>" "As numbers" => HERE;
        "Yson::ConvertToBoolList" "(Node) -> List<Bool>" "As Bools" => HERE;
        "Yson::ConvertToDict" "(Node) -> Dict<String,Node>" "The members of an object" => HERE;
        "Yson::ConvertToStringDict" "(Node) -> Dict<String,String>" "The same, as strings" => HERE;
        "Yson::ConvertToInt64Dict" "(Node) -> Dict<String,Int64>" "As integers" => HERE;
        "Yson::ConvertToUint64Dict" "(Node) -> Dict<String,Uint64>" "As integers" => HERE;
        "Yson::ConvertToDoubleDict" "(Node) -> Dict<String,Double>" "As numbers" => HERE;
        "Yson::ConvertToBoolDict" "(Node) -> Dict<String,Bool>" "As Bools" => HERE;
        "Yson::Lookup" "(Node, String) -> Node?" "A member, or an item by its position as text" => KEY;
        "Yson::LookupString" "(Node, String) -> String?" "The same, as a string" => KEY;
        "Yson::LookupInt64" "(Node, String) -> Int64?" "As an integer" => KEY;
        "Yson::LookupUint64" "(Node, String) -> Uint64?" "As an integer" => KEY;
        "Yson::LookupDouble" "(Node, String) -> Double?" "As a number" => KEY;
        "Yson::LookupBool" "(Node, String) -> Bool?" "As a Bool" => KEY;
        "Yson::LookupList" "(Node, String) -> List<Node>?" "As a list" => KEY;
        "Yson::LookupDict" "(Node, String) -> Dict<String,Node>?" "As a dict" => KEY;
        "Yson::YPath" "(Node, String) -> Node?" "The node at a path such as `/a/0`" => PATH;
        "Yson::YPathString" "(Node, String) -> String?" "The same, as a string" => PATH;
        "Yson::YPathInt64" "(Node, String) -> Int64?" "As an integer" => PATH;
        "Yson::YPathUint64" "(Node, String) -> Uint64?" "As an integer" => PATH;
        "Yson::YPathDouble" "(Node, String) -> Double?" "As a number" => PATH;
        "Yson::YPathBool" "(Node, String) -> Bool?" "As a Bool" => PATH;
        "Yson::YPathList" "(Node, String) -> List<Node>?" "As a list" => PATH;
        "Yson::YPathDict" "(Node, String) -> Dict<String,Node>?" "As a dict" => PATH;
        "Yson::Contains" "(Node, String) -> Bool?" "Whether Lookup finds anything" => Custom(contains);
        "Yson::GetLength" "(Node) -> Uint64?" "The number of items or members" => Custom(length);
        "_Kind" "(Node) -> String" "" => Kernel(Function::Json(JsonFn::Kind));
        "Yson::IsString" "(Node) -> Bool" "Whether it is a string" => Formula("($node) -> (_Kind($node) = '\"')");
        "Yson::IsList" "(Node) -> Bool" "An array" => Formula("($node) -> (_Kind($node) = '[')");
        "Yson::IsDict" "(Node) -> Bool" "An object" => Formula("($node) -> (_Kind($node) = '{')");
        "Yson::IsBool" "(Node) -> Bool" "`true` or `false`" => Formula("($node) -> (_Kind($node) IN ('t', 'f'))");
        "Yson::IsInt64" "(Node) -> Bool" "An integer that fits Int64" => Formula("($node) -> (_Kind($node) = '0' AND CAST(CAST(_Json($node) AS String) AS Int64) IS NOT NULL)");
        "Yson::IsDouble" "(Node) -> Bool" "A number with a point or an exponent" => Formula("($node) -> (_Kind($node) = '0' AND ((_Json($node) REGEXP '[.eE]') ?? false))");
        "Yson::IsEntity" "(Node) -> Bool" "`null`" => Formula("($node) -> (_Kind($node) = 'n')");
    },
};

/// The call without its options, and whether it is strict and converts freely.
fn without_options(checker: &Checker, call: &Call) -> Result<(Call, bool, bool)> {
    let (mut strict, mut auto_convert) = (!checker.pragmas.yson_lenient, checker.pragmas.yson_auto_convert);
    let (named, args): (Vec<_>, _) = call.args.iter().cloned().partition(|arg| arg.name.is_some());
    for option in named {
        match (option.name.as_deref(), option.value()?.as_literal()) {
            (Some("Strict"), Some(Value::Bool(on))) => strict = *on,
            (Some("AutoConvert"), Some(Value::Bool(on))) => auto_convert = *on,
            _ => fail!(option.span, "the options are Strict and AutoConvert, each `true` or `false`"),
        }
    }
    Ok((Call { args, ..call.clone() }, strict && !auto_convert, auto_convert))
}

fn extract(checker: &mut Checker, call: &Call, route: Route) -> Result<Expr> {
    let (call, strict, auto_convert) = without_options(checker, call)?;
    let (args, ty) = bind(&call)?;
    Ok(extraction(route, strict, auto_convert, args, ty))
}

/// `ConvertTo(node.a)` is one lookup, with no column of nodes between the two.
fn extraction(route: Route, strict: bool, auto_convert: bool, args: Vec<Expr>, ty: YqlType) -> Expr {
    match (route, &args[0].kind) {
        (Route::Here, ExprKind::Call(Function::Json(JsonFn::Extract { route, strict: own, .. }), lookup))
            if *own == strict && *args[0].ty.required() == Json && ty.required().is_primitive() =>
        {
            Expr::call(JsonFn::Extract { route: *route, strict, auto_convert }, lookup.clone(), ty)
        }
        _ => Expr::call(JsonFn::Extract { route, strict, auto_convert }, args, ty),
    }
}

fn contains(checker: &mut Checker, call: &Call) -> Result<Expr> {
    let (call, strict, auto_convert) = without_options(checker, call)?;
    let (args, _) = bind(&call)?;
    let found = Expr::call(JsonFn::Extract { route: Route::Key, strict, auto_convert }, args.clone(), Json.nullable());
    let args = [args[0].clone(), found].map(|value| Arg::new(value, call.span));
    checker.formula("($node, $found) -> (IF(_Kind($node) IN ('[', '{'), $found IS NOT NULL))", args.into(), call.span)
}

fn length(checker: &mut Checker, call: &Call) -> Result<Expr> {
    let (call, strict, _) = without_options(checker, call)?;
    let (args, ty) = bind(&call)?;
    Ok(Expr::call(JsonFn::Length { strict }, args, ty))
}

fn parse(checker: &mut Checker, call: &Call) -> Result<Expr> {
    let (call, strict, _) = without_options(checker, call)?;
    let text =
        call.exactly::<1>()?[0].value_of("a string or Json", |ty| ty.is_string() || ty.is_json() || *ty == Null)?;
    if text.ty.required().is_json() {
        return Ok(text);
    }
    Ok(Expr::call(if strict { Function::Convert } else { Function::Cast }, [text], Json.nullable()))
}

fn has_json_form(ty: &YqlType) -> bool {
    match (ty, ty.parts()) {
        (_, Some(parts)) => parts.into_iter().all(has_json_form),
        (Optional(item) | List(item), _) => has_json_form(item),
        (Dict(key, value), _) => key.is_string() && has_json_form(value),
        _ => *ty != Yson,
    }
}

fn from(arg: &Arg) -> Result<Expr> {
    Ok(Expr::call(
        JsonFn::From,
        [arg.value_of("a value whose dicts have string keys, and that holds no Yson", has_json_form)?],
        Json,
    ))
}

fn convert_to(checker: &mut Checker, call: &Call) -> Result<Expr> {
    let (call, strict, auto_convert) = without_options(checker, call)?;
    let [node, ty] = call.exactly()?;
    let (node, ty) = (node.value_of("Json", YqlType::is_json)?, ty.ty()?);
    if !has_json_form(&ty) || ty.optional_depth() > 1 {
        fail!(call.span, "JSON cannot be read as {ty}");
    }
    let ty = optional_if(node.ty.is_nullable() || ty.item().is_none(), ty);
    Ok(extraction(Route::Here, strict, auto_convert, vec![node], ty))
}

/// The parser hands over the clauses as named arguments.
fn sql_json(_: &mut Checker, call: &Call) -> Result<Expr> {
    let name = call.entry.name();
    let [document, path, variables, clauses @ ..] = &call.args[..] else {
        fail!(call.span, "{name} takes a document and a path")
    };
    let document = match document
        .value_of("Json or JsonDocument; convert text with CAST(... AS Json)", |ty| ty.is_json() || *ty == Null)?
    {
        null if null.ty == Null => Expr::null(Json),
        document => document,
    };
    let parsed = JsonPath::parse(&path.text()?).map_err(|error| path.span.fault(error.kind, error.message))?;
    let passed = variables.value()?;
    let is_passed = |name: &std::string::String| matches!(&passed.ty, Struct(members) if members.iter().any(|member| member.name == *name));
    if let Some(missing) = parsed.variables.iter().find(|name| !is_passed(name)) {
        fail!(path.span, "the path reads `${missing}`; add PASSING ... AS {missing}");
    }

    let allowed: &[&str] = match name {
        "JSON_EXISTS" => &["ON ERROR"],
        "JSON_VALUE" => &["RETURNING", "ON EMPTY", "ON ERROR"],
        _ => &["WRAPPER", "ON EMPTY", "ON ERROR"],
    };
    let clause = |wanted: &str| clauses.iter().find(|clause| clause.name.as_deref() == Some(wanted));
    let mut expected = allowed.iter();
    if let Some(clause) = clauses.iter().find(|clause| !expected.any(|allowed| clause.name.as_deref() == Some(allowed)))
    {
        fail!(clause.span, "{name} takes these clauses, once each and in this order: {}", allowed.join(", "));
    }
    let returning = clause("RETURNING").map(Arg::ty).transpose()?;
    let ty = match (name, returning.clone()) {
        ("JSON_EXISTS", _) => Bool,
        ("JSON_QUERY", _) => Json,
        (_, None) => Utf8,
        (_, Some(ty))
            if ty.rank().is_some()
                || ty.is_string()
                || ty.is_decimal()
                || ty.is_time() && !ty.is_zoned()
                || ty == Bool =>
        {
            ty
        }
        (_, Some(ty)) => fail!(call.span, "JSON_VALUE cannot return {ty}"),
    }
    .nullable();
    let outcome = |event: &str, usual: Expr| {
        let Some(clause) = clause(event) else { return Ok((Outcome::Default, usual)) };
        let (parts, literal) = (clause.items()?, |value| Expr::literal(value, ty.clone()));
        let value = match (name, &*parts[0].text()?) {
            (_, "ERROR") => return Ok((Outcome::Fail, usual)),
            ("JSON_EXISTS", word @ ("TRUE" | "FALSE")) => literal(Value::Bool(word == "TRUE")),
            ("JSON_EXISTS", "UNKNOWN") | ("JSON_VALUE" | "JSON_QUERY", "NULL") => literal(Value::Null),
            ("JSON_QUERY", "EMPTY ARRAY") => literal(Value::Bytes(b"[]"[..].into())),
            ("JSON_QUERY", "EMPTY OBJECT") => literal(Value::Bytes(b"{}"[..].into())),
            ("JSON_VALUE", "DEFAULT") => {
                cast(&parts[1].value()?, &ty).ok_or_else(|| parts[1].mismatch(ty.required()))?
            }
            (_, word) => return Err(fault!(clause.span, "{name} does not take {word} {event}")),
        };
        Ok((Outcome::Default, value))
    };
    let (on_empty, empty) = outcome("ON EMPTY", Expr::null(ty.clone()))?;
    let (on_error, error) =
        outcome("ON ERROR", if name == "JSON_EXISTS" { Expr::bool(false) } else { Expr::null(ty.clone()) })?;
    let wrapper = match clause("WRAPPER").map(Arg::text).transpose()?.as_deref() {
        None | Some("WITHOUT") => Wrapper::Never,
        _ if clause("ON EMPTY").is_some() => {
            fail!(call.span, "with a wrapper the result is never empty, so ON EMPTY does not apply")
        }
        Some("CONDITIONAL") => Wrapper::IfNeeded,
        _ => Wrapper::Always,
    };
    let function = match name {
        "JSON_EXISTS" => JsonFn::Exists { on_error },
        "JSON_VALUE" => JsonFn::Value { on_empty, on_error, any_scalar: returning.is_none() },
        _ => JsonFn::Query { on_empty, on_error, wrapper },
    };
    Ok(Expr::call(function, [document, path.value()?, from(variables)?, empty, error], ty))
}
