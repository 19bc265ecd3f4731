//! `?`, `$1` and `$name`, which become literals of the syntax tree.

use crate::{flow, outcome};
use datafusion::sql::sqlparser::ast::{self, Expr, visit_expressions_mut};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use serde_json::Value;
use std::collections::HashSet;
use weir_types::{Result, bail, error};

/// Gives each `?` its number, by its place in the text.
pub fn number(tokens: &mut [TokenWithSpan]) {
    let unnumbered = tokens.iter_mut().filter(|own| matches!(&own.token, Token::Placeholder(name) if name == "?"));
    unnumbered.zip(1..).for_each(|(own, number)| own.token = Token::Placeholder(format!("${number}")));
}

pub fn bind(query: &mut ast::Query, given: &Value) -> Result<()> {
    let given: Vec<(String, &Value)> = match given {
        Value::Null => Vec::new(),
        Value::Array(values) => (1..).map(|number: usize| number.to_string()).zip(values).collect(),
        Value::Object(values) => {
            values.iter().map(|(name, value)| (name.trim_start_matches('$').into(), value)).collect()
        }
        _ => bail!(BadRequest, "parameters must be an array or an object"),
    };
    let (values, mut used) = (given.iter().cloned().collect::<std::collections::HashMap<_, _>>(), HashSet::new());
    outcome(visit_expressions_mut(query, |expr| {
        let Expr::Value(ast::ValueWithSpan { value: ast::Value::Placeholder(written), .. }) = expr else {
            return flow(Ok(()));
        };
        let name = written.trim_start_matches(['$', '?', ':']).to_owned();
        let value = values.get(&name).ok_or_else(|| error!(BadRequest, "no value is given for the parameter ${name}"));
        let bound =
            value.and_then(|value| literal(value).map_err(|error| error.context(format_args!("parameter ${name}"))));
        used.insert(name);
        flow(bound.map(|literal| *expr = literal))
    }))?;
    match given.iter().find(|(name, _)| !used.contains(name)) {
        Some((name, _)) => bail!(BadRequest, "a value is given for ${name}, and the statement has no such parameter"),
        None => Ok(()),
    }
}

/// Text is a kind of literal that nobody types, so that `s3://KEY` in it stays as it is.
fn literal(value: &Value) -> Result<Expr> {
    Ok(Expr::value(match value {
        Value::Null => ast::Value::Null,
        Value::Bool(value) => ast::Value::Boolean(*value),
        Value::Number(number) => ast::Value::Number(number.to_string(), false),
        Value::String(text) => ast::Value::DoubleQuotedString(text.clone()),
        Value::Array(items) => {
            return Ok(Expr::Array(ast::Array {
                elem: items.iter().map(literal).collect::<Result<_>>()?,
                named: false,
            }));
        }
        Value::Object(_) => bail!(BadRequest, "it must be a number, text, a boolean, null or an array"),
    }))
}

/// The text of a literal or of a parameter.
pub fn constant_text(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Value(ast::ValueWithSpan { value: ast::Value::DoubleQuotedString(text), .. }) => Some(text.clone()),
        Expr::Nested(inner) => constant_text(inner),
        Expr::BinaryOp { left, op: ast::BinaryOperator::StringConcat, right } => {
            Some(constant_text(left)? + &constant_text(right)?)
        }
        _ => crate::text_of(expr).map(Into::into),
    }
}
