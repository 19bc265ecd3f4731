//! The YQL lexer, parser and type checker.
