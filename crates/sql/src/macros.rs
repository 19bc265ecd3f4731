//! DuckDB's functions that DataFusion lacks or means otherwise, each as an expression of DataFusion's.
//!
//! A function whose name starts with `#` depends on the type of its argument, and `operators` plans it.

use crate::dialect::Grammar;
use crate::exact::decimal_size;
use crate::kernel::KEY_FUNCTION;
use crate::parameters::constant_text;
use crate::statement::syntax_error;
use crate::{flow, outcome, text_of};
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, CastKind, DataType, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments,
    visit_expressions, visit_expressions_mut,
};
use datafusion::sql::sqlparser::parser::Parser;
use std::convert::Infallible;
use std::ops::ControlFlow::Continue;
use weir_types::lake::KEY;
use weir_types::{Result, bail};

/// Some functions repeat an argument, so nesting them doubles the tree at each level.
const MAX_COPIED_NODES: usize = 300_000;
const MAX_MODEL_NODES: usize = 20;
pub const SCALAR: &str = "#scalar";
pub const PLAIN_NAN: &str = "#plain_nan";
/// The functions that make a NaN of a number.
const PARTIAL: &[&str] = &[
    "sqrt", "ln", "log", "log2", "log10", "pow", "power", "sin", "cos", "tan", "cot", "asin", "acos", "acosh", "atanh",
];

/// A NULL in a list counts for nothing.
const HAS_ALL: &str = "CASE WHEN $1 IS NOT NULL AND $2 IS NOT NULL THEN array_has_all($1, array_compact($2)) END";
/// Of DataFusion's answer, and the list. A NULL in the list makes a miss unknown.
const ANY_ITEM: &str = "($1 OR array_length(array_compact($2)) < array_length($2) AND NULL) AND $2 IS NOT NULL";
/// The processor would count a shift modulo 64.
const SHIFT_RIGHT: &str = "CASE WHEN $2 BETWEEN 0 AND 63 THEN $1 >> CAST($2 AS BIGINT) ELSE $1 * ($2 * 0) END";
/// As a product, which fails where bits would be lost. Only 0 can be shifted by any count.
const SHIFT_LEFT: &str =
    "$1 * CASE WHEN $2 BETWEEN 0 AND 62 THEN 1 << $2 WHEN $2 IS NOT NULL THEN $1 * 9223372036854775807 * 2 END";

/// Names, the number of arguments, and the meaning, in which `$0` is the name.
#[rustfmt::skip]
const MACROS: &[(&[&str], usize, &str)] = &[
    (&["count", "count_star"], 0, "count(*)"),
    (&["count_if", "countif"], 1, "sum(CAST(CAST($1 AS BOOLEAN) AS INT))"),
    (&["sum"], 1, r##"sum("#summand"($1))"##),
    (&["avg", "mean"], 1, r##"avg("#real"($1))"##),
    (&["median"], 1, r##"median("#real"($1))"##),
    (&["variance"], 1, "var_samp($1)"),
    (&["approx_count_distinct"], 1, "approx_distinct($1)"),
    (&["approx_quantile"], 2, "approx_percentile_cont($1, $2)"),
    // The last argument may be a number of centroids, which are allocated at once.
    (&["approx_percentile_cont"], 2, "approx_percentile_cont($1, least($2, 10000))"),
    (&["approx_percentile_cont"], 3, "approx_percentile_cont($1, $2, least($3, 10000))"),
    (&["approx_percentile_cont_with_weight"], 3, "approx_percentile_cont_with_weight($1, $2, least($3, 10000))"),
    (&["approx_percentile_cont_with_weight"], 4, "approx_percentile_cont_with_weight($1, $2, $3, least($4, 10000))"),
    (&["list"], 1, "array_agg($1)"),
    (&["string_agg", "group_concat", "listagg"], 1, r##"string_agg(CAST("#text"($1) AS VARCHAR), ',')"##),
    (&["string_agg", "group_concat", "listagg"], 2, r##"string_agg(CAST("#text"($1) AS VARCHAR), $2)"##),
    (&["first", "arbitrary"], 1, "first_value($1)"),
    (&["last"], 1, "last_value($1)"),
    (&["any_value"], 1, "first_value($1) FILTER (WHERE $1 IS NOT NULL)"),
    (&["arg_max", "argmax", "max_by"], 2, "first_value($1 ORDER BY $2 DESC) FILTER (WHERE $1 IS NOT NULL AND $2 IS NOT NULL)"),
    (&["arg_min", "argmin", "min_by"], 2, "first_value($1 ORDER BY $2) FILTER (WHERE $1 IS NOT NULL AND $2 IS NOT NULL)"),
    (&["if"], 3, "CASE WHEN $1 THEN $2 ELSE $3 END"),
    (&["nullif"], 2, r##""#nullif"($1, $2)"##),
    (&["typeof"], 1, r##""#typeof"($1)"##),
    (&["isinf"], 1, "abs(CAST($1 AS DOUBLE)) = CAST('inf' AS DOUBLE)"),
    (&["isfinite"], 1, "abs(CAST($1 AS DOUBLE)) < CAST('inf' AS DOUBLE)"),
    (&["pow", "power"], 2, "power(CAST($1 AS DOUBLE), CAST($2 AS DOUBLE))"),
    (&["log"], 2, "log10($2) / log10($1)"),
    (&["mod"], 2, "$1 % $2"),
    (&["trunc"], 1, r##""#trunc"($1)"##),
    (&["trunc"], 2, r##""#trunc_to"($1, $2)"##),
    (&["to_hex"], 1, "upper(to_hex($1))"),
    (&["sign"], 1, "CAST(signum($1) AS TINYINT)"),
    (&["len", "length"], 1, r##""#length"($1)"##),
    (&["array_length"], 1, r##""#length"($1)"##),
    (&["strlen"], 1, "octet_length($1)"),
    (&["lcase"], 1, "lower($1)"),
    (&["ucase"], 1, "upper($1)"),
    (&["prefix"], 2, "starts_with($1, $2)"),
    (&["suffix"], 2, "ends_with($1, $2)"),
    (&["contains"], 2, r##""#contains"($1, $2)"##),
    (
        &["string_split", "str_split", "split", "string_to_array"],
        2,
        "CASE WHEN $1 = '' AND $2 <> '' OR $1 IS NOT NULL AND $2 IS NULL THEN [$1] ELSE string_to_array($1, nullif($2, '')) END",
    ),
    (
        &["split_part"],
        3,
        "CASE WHEN $2 = '' THEN CASE WHEN $3 >= 0 THEN substr($1, $3, 1) ELSE substr(reverse($1), -$3, 1) END ELSE split_part($1, $2, $3) END",
    ),
    (&["regexp_matches"], 2, "regexp_like($1, $2)"),
    (&["regexp_matches"], 3, "regexp_like($1, $2, $3)"),
    (&["regexp_full_match"], 2, "regexp_like($1, '^(?:' || $2 || ')$')"),
    (&["regexp_replace"], 3, "regexp_replace($1, $2, replace($3, '$', '$$'))"),
    (&["regexp_replace"], 4, "regexp_replace($1, $2, replace($3, '$', '$$'), $4)"),
    (&["regexp_extract"], 2, "coalesce(regexp_match($1, '(' || $2 || ')')[1], left($1, 0))"),
    // `regexp_match` leaves out the groups that took no part, which would renumber the later ones.
    (
        &["regexp_extract"],
        3,
        "regexp_replace($1, '^(?:(?s:.*?)(' || $2 || '))?(?s:.*)$', '${' || CAST($3 + 1 AS TEXT) || '}')",
    ),
    (&["list_value"], 0, "make_array()"),
    (&["list_sort", "array_sort"], 1, "array_sort($1, 'ASC', 'NULLS LAST')"),
    (&["list_sort", "array_sort"], 2, "array_sort($1, $2, 'NULLS LAST')"),
    (&["list_unique"], 1, "array_length(array_distinct(array_compact($1)))"),
    (&["list_distinct", "array_distinct"], 1, "array_distinct(array_compact($1))"),
    (&["list_intersect", "array_intersect"], 2, "array_intersect(array_compact($1), $2)"),
    (&["list_has_any", "array_has_any"], 2, "CASE WHEN $1 IS NOT NULL AND $2 IS NOT NULL THEN array_has_any(array_compact($1), $2) END"),
    (&["list_has_all", "array_has_all"], 2, HAS_ALL),
    (&["struct_extract"], 2, "get_field($1, $2)"),
    (&["year", "quarter", "month", "week", "day", "hour", "minute", "second", "epoch"], 1, "date_part($0, $1)"),
    (&["dayofmonth"], 1, "date_part('day', $1)"),
    (&["dayofweek", "weekday"], 1, "date_part('dow', $1)"),
    (&["isodow"], 1, "(date_part('dow', $1) + 6) % 7 + 1"),
    (&["dayofyear"], 1, "date_part('doy', $1)"),
    (&["weekofyear"], 1, "date_part('week', $1)"),
    (&["dayname"], 1, "to_char($1, '%A')"),
    (&["monthname"], 1, "to_char($1, '%B')"),
    (&["today"], 0, "current_date()"),
    (&["epoch_ms"], 1, r##""#epoch_ms"($1)"##),
    (&["epoch_us"], 1, r##""#epoch_us"($1)"##),
    (&["make_timestamp"], 1, "to_timestamp_micros($1)"),
    (&["strftime"], 2, r##""#strftime"($1, $2)"##),
    (&["strptime"], 2, "to_timestamp_micros($1, replace($2, '.%f', '%.f'))"),
    (&["date_trunc", "datetrunc"], 2, r##"date_trunc($1, "#timestamp"($2))"##),
    (&["date_add"], 2, "$1 + $2"),
    (&["time_bucket"], 2, r##""#alike"($2, date_bin($1, CAST($2 AS TIMESTAMP), "#origin"($1)))"##),
];

/// `date_diff` counts the boundaries that lie between two times. These number the unit that `$1` is in.
/// Whole hours are added so that dividing rounds down before 1970 too.
const UNITS: &[(&str, &str)] = &[
    ("year", "date_part('year', $1)"),
    ("quarter", "date_part('year', $1) * 4 + date_part('quarter', $1)"),
    ("month", "date_part('year', $1) * 12 + date_part('month', $1)"),
    ("day", "CAST(CAST($1 AS DATE) AS INT)"),
    ("hour", r##"("#epoch_us"($1) + 3600000000000000000) // 3600000000"##),
    ("minute", r##"("#epoch_us"($1) + 3600000000000000000) // 60000000"##),
    ("second", r##"("#epoch_us"($1) + 3600000000000000000) // 1000000"##),
];

pub fn expand(query: &mut ast::Query, has_keys: bool) -> Result<()> {
    let mut expander = Expander { has_keys, copied: 0 };
    outcome(visit_expressions_mut(query, |expr| flow(expander.expand(expr))))
}

struct Expander {
    has_keys: bool,
    copied: usize,
}

impl Expander {
    fn expand(&mut self, expr: &mut Expr) -> Result<()> {
        match expr {
            Expr::Function(call) => {
                give_texts_the_type_before_them(call);
                spell_joined_values(call);
                let is_partial = is_one_of(call, PARTIAL);
                if let Some(meaning) = self.call(call)? {
                    *expr = meaning;
                }
                if is_partial {
                    *expr = by_type(PLAIN_NAN, std::mem::replace(expr, null()), null());
                }
            }
            Expr::Cast { expr: value, data_type, .. } if is_integer(data_type) => {
                **value = by_type("#rounded", std::mem::replace(value, null()), null());
            }
            Expr::Cast {
                expr: value, data_type: DataType::Varchar(_) | DataType::Text | DataType::String(_), ..
            } => {
                **value = by_type("#text", std::mem::replace(value, null()), null());
            }
            Expr::Cast { expr: value, data_type, kind, .. } if is_coarse_time(data_type) => {
                let cast = if *kind == CastKind::TryCast { "TRY_CAST" } else { "CAST" };
                let meaning = format!(r##""#nearest"({cast}($1 AS TIMESTAMP), CAST(NULL AS {data_type}))"##);
                **value = self.instance(&meaning, "", &[value])?;
            }
            Expr::TypedString(typed) if is_coarse_time(&typed.data_type) => {
                let meaning = format!("CAST($1 AS {})", typed.data_type);
                let text = Expr::Value(typed.value.clone());
                *expr = self.instance(&meaning, "", &[&text])?;
                return self.expand(expr);
            }
            Expr::SimilarTo { pattern, .. } => **pattern = self.instance("'^(?:' || $1 || ')$'", "", &[pattern])?,
            // A negative start counts from the end.
            Expr::Substring { expr: text, substring_from: Some(start), .. } if !is_natural(start) => {
                **start = self.instance("CASE WHEN $2 < 0 THEN length($1) + $2 + 1 ELSE $2 END", "", &[text, start])?;
            }
            // Without ESCAPE, a backslash is an ordinary character.
            Expr::Like { pattern, escape_char: None, .. } | Expr::ILike { pattern, escape_char: None, .. }
                if text_of(pattern).is_none_or(|text| text.contains('\\')) =>
            {
                **pattern = self.instance(r"replace($1, '\', '\\')", "", &[pattern])?;
            }
            Expr::AtTimeZone { timestamp, .. } => {
                let time = timestamp.clone();
                *expr = self.instance(r##""#local"($1, $2)"##, "", &[&time, expr])?;
            }
            // DataFusion plans the items in brackets as if they were outside the lambda.
            Expr::Lambda(lambda) => {
                let call = self.instance("make_array()", "", &[])?;
                let Continue(()) = visit_expressions_mut(&mut lambda.body, |part| {
                    if let Expr::Array(list) = part {
                        *part = with_arguments(call.clone(), std::mem::take(&mut list.elem));
                    }
                    Continue::<Infallible>(())
                });
            }
            Expr::Subquery(_) => *expr = by_type(SCALAR, std::mem::replace(expr, null()), null()),
            Expr::AnyOp { right, .. } | Expr::AllOp { right, .. } => match &mut **right {
                Expr::BinaryOp { left, op: BinaryOperator::Custom(name), .. } if name == SCALAR => {
                    **right = std::mem::replace(left, null());
                }
                list => {
                    let list = list.clone();
                    let meaning = if let Expr::AnyOp { .. } = expr { ANY_ITEM } else { "$1 OR $2 IS NULL" };
                    *expr = self.instance(meaning, "", &[expr, &list])?;
                }
            },
            Expr::BinaryOp { left: whole, op: BinaryOperator::AtArrow, right: part }
            | Expr::BinaryOp { left: part, op: BinaryOperator::ArrowAt, right: whole } => {
                *expr = self.instance(HAS_ALL, "", &[whole, part])?;
            }
            Expr::BinaryOp { left, op: BinaryOperator::PGBitwiseShiftLeft, right } => {
                *expr = self.instance(SHIFT_LEFT, "", &[left, right])?;
            }
            Expr::BinaryOp { left, op: BinaryOperator::PGBitwiseShiftRight, right } => {
                *expr = self.instance(SHIFT_RIGHT, "", &[left, right])?;
            }
            Expr::BinaryOp { op: BinaryOperator::BitwiseXor, .. } => {
                bail!(Unsupported, "`^` is not supported; use pow()")
            }
            _ if self.has_keys && text_of(expr).is_some_and(|text| text.contains(KEY)) => {
                *expr = self.instance(&format!("\"{KEY_FUNCTION}\"($1)"), "", &[expr])?;
            }
            Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), .. }) => {
                if let Some((precision, scale)) = decimal_size(digits).filter(|_| is_finer_than_double(digits)) {
                    *expr = self.instance(&format!("CAST('{digits}' AS DECIMAL({precision}, {scale}))"), "", &[])?;
                }
            }
            Expr::Value(value) => {
                if let ast::Value::DoubleQuotedString(text) = &mut value.value {
                    value.value = ast::Value::SingleQuotedString(std::mem::take(text));
                }
            }
            _ => {}
        }
        if let Expr::Cast { kind: CastKind::TryCast, .. }
        | Expr::Cast { data_type: DataType::Decimal(_) | DataType::Numeric(_), .. } = expr
        {
            *expr = by_type("#cast", std::mem::replace(expr, null()), null());
        }
        Ok(())
    }

    fn call(&mut self, call: &Function) -> Result<Option<Expr>> {
        let (FunctionArguments::List(list), name) = (&call.args, call.name.to_string().to_lowercase()) else {
            return Ok(None);
        };
        let plain = list.args.iter().map(|arg| match arg {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
            _ => None,
        });
        let Some(args) = plain.collect::<Option<Vec<_>>>() else { return Ok(None) };
        if let ("date_diff" | "datediff", [unit, from, to]) = (&*name, &args[..]) {
            let unit = constant_text(unit).unwrap_or_default().to_lowercase();
            let Some((_, number)) = UNITS.iter().find(|(own, _)| *own == unit.trim_end_matches('s')) else {
                bail!(Unsupported, "{name} counts in 'year', 'quarter', 'month', 'day', 'hour', 'minute' or 'second'");
            };
            let (from, to) = (self.instance(number, "", &[from])?, self.instance(number, "", &[to])?);
            return self.instance("CAST($2 - $1 AS BIGINT)", "", &[&from, &to]).map(Some);
        }
        let Some((.., meaning)) =
            MACROS.iter().find(|(names, count, _)| *count == args.len() && names.contains(&&*name))
        else {
            return Ok(None);
        };
        let mut meaning = self.instance(meaning, &name, &args)?;
        let is_plain = call.filter.is_none()
            && call.over.is_none()
            && list.duplicate_treatment.is_none()
            && list.clauses.is_empty();
        match &mut meaning {
            Expr::Function(Function {
                args: FunctionArguments::List(own),
                filter,
                over,
                null_treatment,
                within_group,
                ..
            }) => {
                own.duplicate_treatment = list.duplicate_treatment;
                own.clauses.extend(list.clauses.iter().cloned());
                (*over, *null_treatment, *within_group) =
                    (call.over.clone(), call.null_treatment, call.within_group.clone());
                let both = |left, right| Expr::BinaryOp { left, op: BinaryOperator::And, right }.into();
                *filter = filter.take().into_iter().chain(call.filter.clone()).reduce(both);
            }
            _ if is_plain => {}
            _ => bail!(Query, "{name} is not an aggregate function"),
        }
        Ok(Some(meaning))
    }

    fn instance(&mut self, meaning: &str, name: &str, args: &[&Expr]) -> Result<Expr> {
        let parsed = Parser::new(&Grammar).try_with_sql(meaning).and_then(|mut parser| parser.parse_expr());
        let mut instance = parsed.map_err(syntax_error)?;
        let Continue(()) = visit_expressions_mut(&mut instance, |expr| {
            match expr {
                Expr::Value(ast::ValueWithSpan { value: ast::Value::Placeholder(number), .. }) => {
                    *expr = match number[1..].parse::<usize>().ok().and_then(|number| args.get(number.checked_sub(1)?))
                    {
                        Some(&arg) => {
                            self.copied += nodes(arg);
                            arg.clone()
                        }
                        None => Expr::value(ast::Value::SingleQuotedString(name.into())),
                    };
                }
                Expr::Function(Function { name, args: FunctionArguments::List(list), .. }) => {
                    let name = name.0[0].as_ident().map_or("", |name| &name.value);
                    if name.starts_with('#') && name != KEY_FUNCTION {
                        let mut next = || match (!list.args.is_empty()).then(|| list.args.remove(0)) {
                            Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(arg))) => arg,
                            _ => null(),
                        };
                        *expr = by_type(name, next(), next());
                    }
                }
                _ => {}
            }
            Continue::<Infallible>(())
        });
        if self.copied > MAX_COPIED_NODES {
            bail!(Query, "the statement nests its functions too deeply");
        }
        Ok(instance)
    }
}

fn is_one_of(call: &Function, names: &[&str]) -> bool {
    names.contains(&&*call.name.to_string().to_lowercase())
}

/// The arguments of a call, if it is of one of these functions.
fn arguments_of<'a>(call: &'a mut Function, names: &[&str]) -> impl Iterator<Item = &'a mut Expr> {
    let is_named = is_one_of(call, names);
    let args =
        if let (FunctionArguments::List(list), true) = (&mut call.args, is_named) { &mut *list.args } else { &mut [] };
    args.iter_mut().filter_map(|arg| match arg {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some(value),
        _ => None,
    })
}

/// DataFusion finds no common type for a text literal and bytes or a time.
fn give_texts_the_type_before_them(call: &mut Function) {
    let mut model = None;
    for value in arguments_of(call, &["coalesce", "ifnull"]) {
        if text_of(value).is_none() {
            // Only what is small is copied, so that nesting cannot double the tree.
            model = (nodes(value) <= MAX_MODEL_NODES && *value != null()).then(|| value.clone()).or(model);
        } else if let Some(model) = &model {
            *value = by_type("#alike", model.clone(), value.clone());
        }
    }
}

fn spell_joined_values(call: &mut Function) {
    for value in arguments_of(call, &["concat", "concat_ws"]) {
        *value = by_type("#text", std::mem::replace(value, null()), null());
    }
}

fn nodes(expr: &Expr) -> usize {
    let mut count = 0;
    let Continue(()) = visit_expressions(expr, |_| {
        count += 1;
        Continue::<Infallible>(())
    });
    count
}

pub fn names() -> impl Iterator<Item = &'static str> {
    MACROS.iter().flat_map(|(names, ..)| names.iter().copied())
}

pub fn null() -> Expr {
    Expr::value(ast::Value::Null)
}

/// The planner shows the types of operands only to operators, so these functions pose as such.
pub fn by_type(name: &str, left: Expr, right: Expr) -> Expr {
    Expr::BinaryOp { left: left.into(), op: BinaryOperator::Custom(name.into()), right: right.into() }
}

fn is_finer_than_double(digits: &str) -> bool {
    let significant = |text: &str| text.replace(['-', '.'], "").trim_matches('0').to_owned();
    digits.parse::<i128>().is_ok_and(|whole| whole.unsigned_abs() > u64::MAX.into())
        || digits.contains('.')
            && digits.parse::<f64>().is_ok_and(|real| significant(&real.to_string()) != significant(digits))
}

fn is_natural(expr: &Expr) -> bool {
    matches!(expr, Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), .. }) if !digits.starts_with('-'))
}

fn is_integer(ty: &DataType) -> bool {
    let name = ty.to_string();
    !matches!(ty, DataType::Array(_) | DataType::Interval { .. }) && !name.contains('(') && name.contains("INT")
}

/// A cast to it rounds, where Arrow's would cut.
fn is_coarse_time(ty: &DataType) -> bool {
    matches!(ty, DataType::Timestamp(Some(..=3), _) | DataType::Datetime(Some(..=3)))
}

fn with_arguments(mut call: Expr, args: Vec<Expr>) -> Expr {
    if let Expr::Function(Function { args: FunctionArguments::List(own), .. }) = &mut call {
        own.args = args.into_iter().map(|arg| FunctionArg::Unnamed(FunctionArgExpr::Expr(arg))).collect();
    }
    call
}
