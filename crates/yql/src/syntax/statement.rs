//! Statements, but for those about the schema.

use super::ast::*;
use super::lexer::Kind;
use super::{Parser, Result, fail, suggestion};
use crate::WriteMode;
use std::collections::HashMap;

#[rustfmt::skip]
const UNSUPPORTED: [&str; 15] = [
    "ANALYZE", "BACKUP", "DEFINE", "DISCARD", "DO", "EVALUATE",
    "EXPLAIN", "EXPORT", "IMPORT", "PROCESS", "REDUCE", "RESTORE", "SHOW", "TRUNCATE", "USE",
];

const BOUNDARIES: [(&str, Boundary); 3] =
    [("BEGIN", Boundary::Begin), ("COMMIT", Boundary::Commit), ("ROLLBACK", Boundary::Rollback)];

/// `reads` has the names that each statement reads.
fn mark_repeated(statements: &mut [Statement], reads: Vec<Vec<String>>) {
    let mut uses = HashMap::<String, usize>::new();
    for (statement, reads) in statements.iter_mut().zip(reads).rev() {
        let mut times = 1;
        if let Statement::Bind(binding) = statement {
            times = binding.names.iter().filter_map(|name| uses.remove(&name.text)).sum::<usize>().min(2);
            binding.is_repeated = times > 1;
        }
        reads.into_iter().for_each(|name| *uses.entry(name).or_default() += times);
    }
}

impl Parser<'_> {
    pub(super) fn script(&mut self) -> Result<Vec<Statement>> {
        let (mut statements, mut reads) = (Vec::new(), Vec::new());
        loop {
            while self.eat(";") {}
            if self.kind() == Kind::End {
                mark_repeated(&mut statements, reads);
                return Ok(statements);
            }
            let (start, statement) = (self.span(), self.statement()?);
            reads.push(self.globals_read.clone());
            self.note_preamble(start, &statement);
            statements.push(statement);
            self.statements += 1;
            if self.kind() != Kind::End && !self.sees(";") {
                let mut fault = self.expected("`;` or the end of the query");
                fault.message += &self.misspelt_clause();
                return Err(fault);
            }
        }
    }

    /// A hint about the next word, or about the last one, which was then taken for an alias.
    fn misspelt_clause(&self) -> String {
        const CLAUSES: [&str; 9] = ["FROM", "JOIN", "WHERE", "GROUP", "HAVING", "ORDER", "LIMIT", "OFFSET", "UNION"];
        let hint = |word: &str| {
            let is_right = CLAUSES.iter().any(|clause| clause.eq_ignore_ascii_case(word));
            Some(suggestion(word, CLAUSES)).filter(|hint| !is_right && !hint.is_empty())
        };
        let last = self.tokens[self.at - 1].span;
        let last = &self.text[last.start as usize..last.end as usize];
        hint(self.source(0)).or_else(|| Some(format!(" after `{last}`{}", hint(last)?))).unwrap_or_default()
    }

    pub(super) fn statement(&mut self) -> Result<Statement> {
        let writes = [
            ("INSERT OR REPLACE", WriteMode::Replace),
            ("INSERT OR ABORT", WriteMode::Insert),
            ("INSERT", WriteMode::Insert),
            ("UPSERT", WriteMode::Upsert),
            ("REPLACE", WriteMode::Replace),
        ];
        if self.kind() == Kind::Binding {
            Ok(Statement::Bind(self.binding()?))
        } else if self.eat("DESC") || self.eat("DESCRIBE") {
            if !matches!(self.source(1), ";" | "") {
                self.choose(&[("TABLE", ()), ("YDBVIEW", ())]);
            }
            Ok(Statement::Describe(self.table_path()?))
        } else if self.eat("SHOW CREATE VIEW") {
            Ok(Statement::ShowView(self.table_path()?))
        } else if self.sees("VALUES") {
            Ok(Statement::Select(self.values_query()?))
        } else if self.sees_export() {
            Ok(Statement::Export(Box::new(self.export()?)))
        } else if self.sees_any(&["SELECT", "FROM", "("]) {
            Ok(Statement::Select(self.query()?))
        } else if let Some(mode) = self.choose(&writes) {
            self.expect("INTO")?;
            let table = self.table_path()?;
            self.write(mode, table)
        } else if self.eat("UPDATE") {
            self.change(WriteMode::Update)
        } else if self.eat("DELETE") {
            self.expect("FROM")?;
            self.change(WriteMode::Delete)
        } else if let Some(mode) =
            self.choose(&[("BATCH UPDATE", WriteMode::Update), ("BATCH DELETE FROM", WriteMode::Delete)])
        {
            // BATCH asks for no limit on size, and allows a partial result. Every write here has the first, and is atomic.
            let start = self.span();
            match self.change(mode)? {
                change @ Statement::Change { returning: None, .. } => Ok(change),
                _ => fail!(self.since(start), "BATCH takes neither ON nor RETURNING"),
            }
        } else if let Some(statement) = self.schema_statement()? {
            Ok(statement)
        } else if let Some(statement) = self.access_statement()? {
            Ok(statement)
        } else if let (span, Some(boundary)) = (self.span(), self.choose(&BOUNDARIES)) {
            self.eat("TRANSACTION");
            Ok(Statement::Boundary(boundary, span))
        } else if self.eat("DECLARE") {
            let name = self.binding_name()?;
            self.expect("AS")?;
            Ok(Statement::Declare { name, ty: self.ty()? })
        } else if self.eat("PRAGMA") {
            self.pragma()
        } else if self.sees("WITH") {
            fail!(self.span(), "YQL has no WITH; name a subquery as in `$name = SELECT ...;`");
        } else if self.sees_any(&["CREATE", "ALTER", "DROP"]) && self.token(1).kind == Kind::Word {
            let statement = format!("{} {}", self.source(0), self.source(1)).to_uppercase();
            Err(self.span().to(self.token(1).span).unsupported(statement))
        } else {
            self.refuse(&UNSUPPORTED)?;
            let mut fault = self.expected("a statement");
            let known = [
                "SELECT", "INSERT", "UPSERT", "REPLACE", "UPDATE", "DELETE", "CREATE", "ALTER", "DROP", "DECLARE",
                "PRAGMA",
            ];
            fault.message += &suggestion(self.source(0), known);
            Err(fault)
        }
    }

    fn pragma(&mut self) -> Result<Statement> {
        let mut name = self.any_name()?;
        if let Some(last) = self.after(".", Self::any_name)? {
            name = Name { text: format!("{}.{}", name.text, last.text), span: name.span.to(last.span) };
        }
        let values = match self.after("=", Self::name_or_string)? {
            Some(value) => vec![value],
            None => self.after("(", |parser| parser.until(")", Self::name_or_string))?.unwrap_or_default(),
        };
        for (pragma, optional) in [("AnsiOptionalAs", true), ("DisableAnsiOptionalAs", false)] {
            if name.text.eq_ignore_ascii_case(pragma) {
                self.optional_as = optional != values.iter().any(|value| value.text.eq_ignore_ascii_case("false"));
            }
        }
        Ok(Statement::Pragma { name, values })
    }

    fn write(&mut self, mode: WriteMode, table: Name) -> Result<Statement> {
        let has_columns =
            self.sees("(") && !["SELECT", "("].iter().any(|next| self.source(1).eq_ignore_ascii_case(next));
        let columns = if has_columns { self.parenthesized(Self::name)? } else { Vec::new() };
        Ok(Statement::Write { mode, table, columns, rows: self.rows()?, returning: self.returning()? })
    }

    fn change(&mut self, mode: WriteMode) -> Result<Statement> {
        let table = self.table_path()?;
        if self.eat("ON") {
            return self.write(mode, table);
        }
        let mut set = Vec::new();
        if mode == WriteMode::Update {
            self.expect("SET")?;
            set = self.commas(|parser| {
                let names = if parser.sees("(") { parser.parenthesized(Self::name)? } else { vec![parser.name()?] };
                parser.expect("=")?;
                Ok((names, parser.expr()?))
            })?;
        }
        Ok(Statement::Change { table, set, filter: self.after("WHERE", Self::expr)?, returning: self.returning()? })
    }

    fn returning(&mut self) -> Result<Returning> {
        let names =
            self.after("RETURNING", |parser| if parser.eat("*") { Ok(Vec::new()) } else { parser.commas(Self::name) })?;
        if names.is_some() && self.kind() != Kind::End && !self.sees(";") {
            fail!(self.span(), "RETURNING takes `*` or the names of columns, and no expressions");
        }
        Ok(names)
    }

    pub(super) fn setting(&mut self) -> Result<Setting> {
        let name = self.name()?;
        self.expect("=")?;
        Ok((name, self.expr()?))
    }
}
