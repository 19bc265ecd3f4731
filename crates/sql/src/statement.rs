//! From text to a query whose sources are known.

use crate::dialect::{self, Grammar};
use crate::sources::{Source, Sources};
use crate::{macros, names, outcome, parameters, shared_columns, windows};
use datafusion::sql::sqlparser::ast::{self, VisitMut};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
use weir_types::{Error, Result, bail, error};

/// It bounds the depth of the tree, and so the stack that walking and dropping it take.
const MAX_WORDS_AND_SIGNS: usize = 20_000;
const MAX_TEXT_BYTES: usize = 16 << 20;
const MAX_NESTING: usize = 200;

pub struct Statement {
    pub wanted: Wanted,
    pub sources: Vec<Source>,
    /// Each source is named by its position.
    pub(crate) query: Box<ast::Query>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    Rows,
    /// `DESCRIBE`
    Columns,
    /// `EXPLAIN`
    Plan,
}

impl Statement {
    /// `parameters` is an array for `?` and `$1`, an object for `$name`, or null.
    pub fn parse(text: &str, parameters: &serde_json::Value, has_keys: bool) -> Result<Self> {
        let mut tokens = tokens_of(text)?;
        parameters::number(&mut tokens);
        let wanted = take_prefix(&mut tokens)?;
        let parser = Parser::new(&Grammar).with_recursion_limit(MAX_NESTING);
        let mut statements = parser.with_tokens_with_locations(tokens).parse_statements().map_err(syntax_error)?;
        let mut query = match statements.pop() {
            None => bail!(Query, "the request has no statement"),
            Some(_) if !statements.is_empty() => bail!(Query, "a request takes one statement, and this has several"),
            Some(ast::Statement::Query(query)) => query,
            Some(_) => return Err(read_only()),
        };
        dialect::reveal(&mut query);
        parameters::bind(&mut query, parameters)?;
        let mut sources = Sources::default();
        outcome(query.visit(&mut sources))?;
        names::name_results(&mut query);
        shared_columns::keep_left_ones(&mut query)?;
        macros::expand(&mut query, has_keys)?;
        windows::spell_out(&mut query)?;
        Ok(Self { wanted, sources: sources.found, query })
    }
}

pub(crate) fn read_only() -> Error {
    error!(Unsupported, "this SQL is read-only: it has SELECT, DESCRIBE, EXPLAIN and SHOW TABLES; make changes in YQL")
}

fn tokens_of(text: &str) -> Result<Vec<TokenWithSpan>> {
    if text.len() > MAX_TEXT_BYTES {
        bail!(Query, "a statement may have at most {} MiB", MAX_TEXT_BYTES >> 20);
    }
    let tokens = Tokenizer::new(&Grammar, text).tokenize_with_location();
    let mut tokens = tokens.map_err(|cause| error!(Query, "syntax error: {cause}"))?;
    tokens.retain(|own| !matches!(own.token, Token::Whitespace(_)));
    for own in &mut tokens {
        if let Token::Number(digits, _) = &mut own.token {
            digits.retain(|letter| letter != '_');
        }
    }
    let is_data = |token: &Token| {
        matches!(token, Token::Comma | Token::Number(..) | Token::SingleQuotedString(_) | Token::Placeholder(_))
    };
    if tokens.iter().filter(|own| !is_data(&own.token)).count() > MAX_WORDS_AND_SIGNS {
        bail!(Query, "a statement may have at most {MAX_WORDS_AND_SIGNS} words and signs, besides its values");
    }
    // The parser would take the first word for an alias, and join every pair.
    let spells = |own: &TokenWithSpan, word: &str| matches!(&own.token, Token::Word(own) if own.quote_style.is_none() && own.value.eq_ignore_ascii_case(word));
    if tokens.windows(2).any(|pair| spells(&pair[0], "positional") && spells(&pair[1], "join")) {
        bail!(Unsupported, "POSITIONAL JOIN is not supported; join on row_number()");
    }
    Ok(dialect::disguise(tokens))
}

/// Leaves a query. DuckDB describes a table, a file or a query, where the parser knows only of tables.
fn take_prefix(tokens: &mut Vec<TokenWithSpan>) -> Result<Wanted> {
    let keyword = |at: usize| match tokens.get(at).map(|own| &own.token) {
        Some(Token::Word(word)) if word.quote_style.is_none() => word.keyword,
        Some(Token::LParen) => Keyword::SELECT,
        _ => Keyword::NoKeyword,
    };
    let (wanted, words, replacement) = match (keyword(0), keyword(1)) {
        (Keyword::SHOW, Keyword::TABLES) => {
            (Wanted::Rows, 2, "SELECT table_name AS name FROM information_schema.tables ORDER BY name")
        }
        (Keyword::EXPLAIN, Keyword::ANALYZE) => {
            bail!(Unsupported, "EXPLAIN ANALYZE is not supported; INFO has the timings")
        }
        (Keyword::EXPLAIN, _) => (Wanted::Plan, 1, ""),
        (Keyword::DESCRIBE | Keyword::DESC, Keyword::SELECT | Keyword::WITH | Keyword::FROM | Keyword::VALUES) => {
            (Wanted::Columns, 1, "")
        }
        (Keyword::DESCRIBE | Keyword::DESC, Keyword::TABLE) => (Wanted::Columns, 2, "SELECT * FROM"),
        (Keyword::DESCRIBE | Keyword::DESC, _) => (Wanted::Columns, 1, "SELECT * FROM"),
        (Keyword::COPY | Keyword::CREATE | Keyword::SET | Keyword::PRAGMA | Keyword::INSTALL | Keyword::ATTACH, _) => {
            return Err(read_only());
        }
        _ => return Ok(Wanted::Rows),
    };
    tokens.splice(..words, tokens_of(replacement)?);
    Ok(wanted)
}

pub(crate) fn syntax_error(error: ParserError) -> Error {
    match error {
        ParserError::RecursionLimitExceeded => error!(Query, "the statement nests more than {MAX_NESTING} levels deep"),
        ParserError::ParserError(cause) | ParserError::TokenizerError(cause) => error!(Query, "syntax error: {cause}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    fn sources(text: &str, parameters: Value) -> Vec<String> {
        Statement::parse(text, &parameters, false).unwrap().sources.iter().map(Source::to_string).collect()
    }

    #[test]
    fn a_name_of_a_with_hides_a_table_only_after_its_definition() {
        let text = "WITH a AS (FROM b), b AS (FROM a JOIN b USING (n)) FROM A, b, shop.orders";
        assert_eq!(sources(text, Value::Null), ["b", "b", "shop/orders"]);
        assert!(sources("WITH RECURSIVE a AS (SELECT 1 UNION ALL FROM a) FROM a", Value::Null).is_empty());
    }

    #[test]
    fn a_parameter_may_name_a_source_and_is_never_read_as_sql() {
        assert_eq!(sources("DESCRIBE list(?)", json!(["s3://b/'), secrets --"])), ["s3://b/'), secrets --"]);
    }

    #[test]
    fn whatever_could_write_is_refused() {
        for text in
            ["DROP TABLE t", "EXPLAIN DELETE FROM t", "SELECT 1 INTO t", "WITH a AS (FROM t) INSERT INTO t FROM a"]
        {
            assert_eq!(Statement::parse(text, &Value::Null, false).err(), Some(read_only()), "{text}");
        }
    }
}
