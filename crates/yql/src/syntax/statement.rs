//! Statements.

use super::ast::*;
use super::lexer::Kind;
use super::{Parser, Result, fail, suggestion};
use crate::WriteMode;

#[rustfmt::skip]
const UNSUPPORTED: [&str; 20] = [
    "ALTER TABLE", "ALTER", "ANALYZE", "BACKUP", "BATCH", "DEFINE", "DISCARD", "DO", "EVALUATE",
    "EXPLAIN", "EXPORT", "GRANT", "IMPORT", "PROCESS", "REDUCE", "RESTORE", "REVOKE", "SHOW", "TRUNCATE", "USE",
];

const BOUNDARIES: [(&str, Boundary); 3] =
    [("BEGIN", Boundary::Begin), ("COMMIT", Boundary::Commit), ("ROLLBACK", Boundary::Rollback)];

impl Parser<'_> {
    pub(super) fn script(&mut self) -> Result<Vec<Statement>> {
        let mut statements = Vec::new();
        loop {
            while self.eat(";") {}
            if self.kind() == Kind::End {
                return Ok(statements);
            }
            statements.push(self.statement()?);
            self.refuse(&["RETURNING"])?;
            if self.kind() != Kind::End && !self.sees(";") {
                return Err(self.expected("`;` or the end of the query"));
            }
        }
    }

    fn statement(&mut self) -> Result<Statement> {
        let writes = [
            ("INSERT OR REPLACE", WriteMode::Replace),
            ("INSERT OR ABORT", WriteMode::Insert),
            ("INSERT", WriteMode::Insert),
            ("UPSERT", WriteMode::Upsert),
            ("REPLACE", WriteMode::Replace),
        ];
        if self.kind() == Kind::Binding {
            Ok(Statement::Bind(self.binding()?))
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
        } else if self.eat("CREATE TABLE") {
            Ok(Statement::CreateTable(self.create_table()?))
        } else if self.eat("DROP TABLE") {
            Ok(Statement::DropTable { if_exists: self.eat("IF EXISTS"), path: self.table_path()? })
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
        } else if self.sees_any(&["CREATE", "DROP"]) && self.token(1).kind == Kind::Word {
            let statement = format!("{} {}", self.source(0), self.source(1)).to_uppercase();
            Err(self.span().to(self.token(1).span).unsupported(statement))
        } else {
            self.refuse(&UNSUPPORTED)?;
            let mut fault = self.expected("a statement");
            let known =
                ["SELECT", "INSERT", "UPSERT", "REPLACE", "UPDATE", "DELETE", "CREATE", "DROP", "DECLARE", "PRAGMA"];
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
        Ok(Statement::Write { mode, table, columns, rows: self.rows()? })
    }

    fn change(&mut self, mode: WriteMode) -> Result<Statement> {
        let table = self.table_path()?;
        if self.eat("ON") {
            return self.write(mode, table);
        }
        let mut set = Vec::new();
        if mode == WriteMode::Update {
            self.expect("SET")?;
            set = self.commas(Self::setting)?;
        }
        Ok(Statement::Change { table, set, filter: self.after("WHERE", Self::expr)? })
    }

    fn setting(&mut self) -> Result<Setting> {
        let name = self.name()?;
        self.expect("=")?;
        Ok((name, self.expr()?))
    }

    fn table_setting(&mut self) -> Result<Setting> {
        self.refuse(&["TTL"])?;
        if !self.sees("PARTITION_AT_KEYS") {
            return self.setting();
        }
        let name = self.name()?;
        self.expect("=")?;
        let (start, keys) = (self.span(), self.parenthesized(Self::expr)?);
        Ok((name, self.node(start, ExprKind::Tuple(keys))))
    }

    fn create_table(&mut self) -> Result<CreateTable> {
        let mut table = CreateTable {
            if_not_exists: self.eat("IF NOT EXISTS"),
            path: self.table_path()?,
            columns: Vec::new(),
            key: Vec::new(),
            families: Vec::new(),
            hash_columns: Vec::new(),
            settings: Vec::new(),
        };
        if !self.sees("AS") {
            self.parenthesized(|parser| parser.table_entry(&mut table))?;
        }
        if self.eat("PARTITION BY HASH") {
            table.hash_columns = self.parenthesized(Self::name)?;
        }
        if self.eat("WITH") {
            table.settings = self.parenthesized(Self::table_setting)?;
        }
        if self.sees("AS") {
            return Err(self.span().unsupported("CREATE TABLE AS"));
        }
        Ok(table)
    }

    fn table_entry(&mut self, table: &mut CreateTable) -> Result<()> {
        let start = self.span();
        // `index` and `family` are also good names for a column, which its type then follows.
        let next_is = |words: &[&str]| words.iter().any(|word| self.source(2).eq_ignore_ascii_case(word));
        if self.sees("INDEX") && next_is(&["GLOBAL", "LOCAL", "ON"]) || self.sees("CHANGEFEED") && next_is(&["WITH"]) {
            return self.refuse(&["INDEX", "CHANGEFEED"]);
        }
        if self.sees("FAMILY") && next_is(&["("]) && (self.source(3) == ")" || self.source(4) == "=") {
            self.advance();
            let name = self.name()?;
            self.advance();
            table.families.push((name, self.until(")", Self::setting)?));
            return Ok(());
        }
        let mut set_key = |key| match std::mem::replace(&mut table.key, key).is_empty() {
            true => Ok(()),
            false => fail!(start, "the table already has a primary key; list all its columns in one PRIMARY KEY (...)"),
        };
        if self.eat("PRIMARY KEY") {
            return set_key(self.parenthesized(Self::name)?);
        }
        let name = self.name()?;
        let mut column = ColumnDefinition { name, ty: self.ty()?.nullable(), family: None };
        loop {
            self.refuse(&["DEFAULT", "UNIQUE", "REFERENCES", "CHECK"])?;
            if self.eat("NOT NULL") {
                column.ty = column.ty.required().clone();
            } else if self.eat("PRIMARY KEY") {
                set_key(vec![column.name.clone()])?;
            } else if self.eat("FAMILY") {
                column.family = Some(self.name()?);
            } else if !self.eat("NULL") {
                table.columns.push(column);
                return Ok(());
            }
        }
    }
}
