//! The parser's dialect for DuckDB, with operators that bind as DuckDB's do.

use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Expr, visit_expressions_mut};
use datafusion::sql::sqlparser::dialect::{Dialect, DuckDbDialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use std::any::TypeId;
use std::convert::Infallible;
use std::ops::ControlFlow::Continue;

const DISTINCT: &str = "IS DISTINCT FROM";
const NOT_DISTINCT: &str = "IS NOT DISTINCT FROM";

#[derive(Debug)]
pub struct Grammar;

macro_rules! as_in_the_parsers_own {
    ($($feature:ident)*) => {
        $(fn $feature(&self) -> bool {
            DuckDbDialect.$feature()
        })*
    };
}

impl Dialect for Grammar {
    fn dialect(&self) -> TypeId {
        DuckDbDialect.dialect()
    }

    fn is_identifier_start(&self, letter: char) -> bool {
        DuckDbDialect.is_identifier_start(letter)
    }

    fn is_identifier_part(&self, letter: char) -> bool {
        DuckDbDialect.is_identifier_part(letter)
    }

    fn supports_numeric_literal_underscores(&self) -> bool {
        true
    }

    // Not `supports_named_fn_args_with_eq_operator`, by which `if(a = 1, ..)` would have a named argument.
    as_in_the_parsers_own! {
        allow_extract_single_quotes support_map_literal_syntax supports_array_typedef_with_brackets
        supports_bitwise_shift_operators supports_comma_separated_trim supports_detach supports_dictionary_syntax
        supports_explain_with_utility_options supports_filter_during_aggregation supports_from_first_select
        supports_group_by_expr supports_install supports_lambda_functions supports_load_extension
        supports_named_fn_args_with_assignment_operator supports_notnull_operator supports_order_by_all
        supports_select_wildcard_exclude supports_select_wildcard_replace supports_trailing_commas
    }

    /// From loose to tight: IS, the comparisons, LIKE with IN and BETWEEN, all other signs alike, and arithmetic.
    fn prec_value(&self, level: Precedence) -> u8 {
        use Precedence::*;
        match level {
            Eq => DuckDbDialect.prec_value(Is) + 1,
            Like => DuckDbDialect.prec_value(Between),
            Ampersand | Caret | PgOther => DuckDbDialect.prec_value(Pipe),
            other => DuckDbDialect.prec_value(other),
        }
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        use Token::*;
        let level = match &parser.peek_token_ref().token {
            CustomBinaryOperator(name) if [DISTINCT, NOT_DISTINCT].contains(&name.as_str()) => Precedence::Is,
            StringConcat => Precedence::PgOther,
            Tilde | TildeAsterisk | ExclamationMarkTilde | ExclamationMarkTildeAsterisk => Precedence::Like,
            DoubleTilde | DoubleTildeAsterisk => Precedence::Like,
            ExclamationMarkDoubleTilde | ExclamationMarkDoubleTildeAsterisk => Precedence::Like,
            _ => return None,
        };
        Some(Ok(self.prec_value(level)))
    }
}

/// Makes `IS DISTINCT FROM` one sign, or its right side would take in all that follows. [`reveal`] undoes that.
pub fn disguise(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut seen: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    for mut own in tokens {
        let back = |steps: usize| seen.len().checked_sub(steps).map(|at| &seen[at].token);
        let keyword =
            |token: Option<&Token>| if let Some(Token::Word(word)) = token { word.keyword } else { Keyword::NoKeyword };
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

#[cfg(test)]
mod tests {
    use super::*;
    use datafusion::sql::sqlparser::tokenizer::Tokenizer;

    /// With each operation in brackets.
    fn bound(text: &str) -> String {
        let mut tokens = Tokenizer::new(&Grammar, &format!("SELECT {text}")).tokenize_with_location().unwrap();
        tokens.retain(|own| !matches!(own.token, Token::Whitespace(_)));
        let mut query = Parser::new(&Grammar).with_tokens_with_locations(disguise(tokens)).parse_query().unwrap();
        reveal(&mut query);
        let Continue(()) = visit_expressions_mut(&mut query, |expr| {
            if !matches!(expr, Expr::Identifier(_) | Expr::Function(_)) {
                *expr = Expr::Nested(expr.clone().into());
            }
            Continue::<Infallible>(())
        });
        query.to_string().replace("SELECT ", "")
    }

    #[test]
    fn operators_bind_as_in_duckdb() {
        for expected in [
            "((a IS DISTINCT FROM b) IS NULL)",
            "((a IS NOT DISTINCT FROM (b = c)) AND d)",
            "(NOT (a IS DISTINCT FROM b))",
            "(a = (b LIKE (c || d)))",
            "(a = (b BETWEEN c AND (d | e)))",
            "(((a | b) & c) << (d + e))",
            "((a + b) || (c * d))",
        ] {
            assert_eq!(bound(&expected.replace(['(', ')'], "")), expected);
        }
        assert_eq!(bound("if(a = b, c, d)"), "if((a = b), c, d)");
    }
}
