//! The text that a view or a transfer keeps: a part of the script, after the pragmas and definitions that it needs.
//!
//! The pieces are cut at the edges of tokens, and are otherwise as typed.

use super::ast::{Expr, Name, Statement};
use super::lexer::Kind;
use super::{Parser, Result, Span};
use itertools::Itertools;
use std::collections::HashSet;

/// An earlier statement that such a text may depend on.
pub(super) struct Preamble {
    span: Span,
    /// The `$names` that it defines, without the `$`. A pragma has none.
    defines: Vec<String>,
    reads: Vec<String>,
}

impl Parser<'_> {
    /// A `$name` whose value is wanted.
    pub(super) fn read_binding(&mut self) -> Result<Name> {
        let name = self.binding_name()?;
        self.globals_read.extend((!self.locals.contains(&name.text)).then(|| name.text.clone()));
        Ok(name)
    }

    /// Takes note of the statement that began at `start` and has just ended.
    pub(super) fn note_preamble(&mut self, start: Span, statement: &Statement) {
        let reads = std::mem::take(&mut self.globals_read);
        let defines = match statement {
            Statement::Pragma { .. } => Vec::new(),
            Statement::Declare { name, .. } => vec![name.text.clone()],
            Statement::Bind(binding) => binding.names.iter().map(|name| name.text.clone()).collect(),
            _ => return,
        };
        self.preamble.push(Preamble { span: self.since(start), defines, reads });
    }

    /// What `rule` parses, and a script that ends with its text and means the same.
    pub(super) fn standalone<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<(T, String)> {
        let (start, read_before) = (self.span(), self.globals_read.len());
        let tree = rule(self)?;
        let text = |span: Span| &self.text[span.start as usize..span.end as usize];
        let mut needed: HashSet<_> = self.globals_read[read_before..].iter().collect();
        let mut parts = vec![text(self.since(start))];
        for Preamble { span, defines, reads } in self.preamble.iter().rev() {
            if defines.is_empty() || defines.iter().any(|name| needed.contains(name)) {
                defines.iter().for_each(|name| _ = needed.remove(name));
                needed.extend(reads);
                parts.push(text(*span));
            }
        }
        if self.is_legacy {
            parts.extend(["PRAGMA DisableAnsiCurrentRow", "PRAGMA DisableAnsiInForEmptyOrNullableItemsCollections"]);
        }
        Ok((tree, format!("{}{}", if self.ansi { "--!ansi_lexer\n" } else { "" }, parts.iter().rev().join(";\n"))))
    }

    /// Reads back such a text that ends with an expression.
    pub(super) fn standalone_expr(&mut self) -> Result<(Vec<Statement>, Expr)> {
        let mut preamble = Vec::new();
        while self.sees("PRAGMA") || self.kind() == Kind::Binding && matches!(self.source(1), "=" | ",") {
            preamble.push(self.statement()?);
            self.expect(";")?;
        }
        let expr = self.expr()?;
        while self.eat(";") {}
        if self.kind() == Kind::End { Ok((preamble, expr)) } else { Err(self.expected("nothing after the lambda")) }
    }
}
