//! What the parser would read wrongly. Its tokens are changed before, and its tree is changed back after.

use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Expr, visit_expressions_mut};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use std::convert::Infallible;
use std::ops::ControlFlow::Continue;

const DISTINCT: &str = "IS DISTINCT FROM";
const NOT_DISTINCT: &str = "IS NOT DISTINCT FROM";

pub fn disguise(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut seen: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    for mut own in tokens {
        let back = |steps: usize| seen.len().checked_sub(steps).map(|at| &seen[at].token);
        let keyword =
            |token: Option<&Token>| if let Some(Token::Word(word)) = token { word.keyword } else { Keyword::NoKeyword };
        // `if(a = 1, ..)` would have a named argument.
        if let (Some(Token::LParen | Token::Comma), Some(Token::Word(_)), Token::Eq) = (back(2), back(1), &own.token) {
            own.token = Token::DoubleEq;
        }
        // Its right side would take in the ANDs and ORs that follow.
        let operator = match [back(3), back(2), back(1), Some(&own.token)].map(keyword) {
            [_, Keyword::IS, Keyword::DISTINCT, Keyword::FROM] => Some((DISTINCT, 2)),
            [Keyword::IS, Keyword::NOT, Keyword::DISTINCT, Keyword::FROM] => Some((NOT_DISTINCT, 3)),
            _ => None,
        };
        if let Some((name, words_before)) = operator {
            seen.truncate(seen.len() - words_before);
            own.token = Token::CustomBinaryOperator(name.into());
        }
        seen.push(own);
    }
    seen
}

pub fn reveal(query: &mut ast::Query) {
    let Continue(()) = visit_expressions_mut(query, |expr| {
        *expr = match std::mem::replace(expr, crate::macros::null()) {
            Expr::BinaryOp { left, op: BinaryOperator::Custom(name), right } if name == DISTINCT => {
                Expr::IsDistinctFrom(left, right)
            }
            Expr::BinaryOp { left, op: BinaryOperator::Custom(name), right } if name == NOT_DISTINCT => {
                Expr::IsNotDistinctFrom(left, right)
            }
            other => other,
        };
        Continue::<Infallible>(())
    });
}
