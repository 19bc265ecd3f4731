//! CREATE, ALTER and DROP.

use super::ast::*;
use super::{Parser, Result, fail};
use crate::TtlUnit;
use weir_types::YqlType;

const SERIALS: [(&str, usize); 6] =
    [("SMALLSERIAL", 0), ("SERIAL2", 0), ("SERIAL", 1), ("SERIAL4", 1), ("BIGSERIAL", 2), ("SERIAL8", 2)];

const TTL_UNITS: [(&str, TtlUnit); 4] = [
    ("SECONDS", TtlUnit::Seconds),
    ("MILLISECONDS", TtlUnit::Milliseconds),
    ("MICROSECONDS", TtlUnit::Microseconds),
    ("NANOSECONDS", TtlUnit::Nanoseconds),
];

impl Parser<'_> {
    pub(super) fn schema_statement(&mut self) -> Result<Option<Statement>> {
        let tables = [("CREATE TABLE", false), ("CREATE TEMP TABLE", true), ("CREATE TEMPORARY TABLE", true)];
        Ok(Some(if let Some(is_temporary) = self.choose(&tables) {
            Statement::Schema(Schema::CreateTable(Box::new(self.create_table(is_temporary)?)))
        } else if self.eat("ALTER TABLE") {
            Statement::Schema(Schema::AlterTable { path: self.table_path()?, alterations: self.all_alterations()? })
        } else if self.eat("DROP TABLE") {
            Statement::Schema(Schema::DropTable { if_exists: self.eat("IF EXISTS"), path: self.table_path()? })
        } else if self.eat("CREATE VIEW") {
            Statement::Schema(self.create_view()?)
        } else if self.eat("DROP VIEW") {
            Statement::Schema(Schema::DropView { if_exists: self.eat("IF EXISTS"), path: self.table_path()? })
        } else if let Some(statement) = self.view_table_statement()? {
            Statement::Schema(statement)
        } else if let Some(topic) = self.topic_statement()? {
            Statement::Schema(Schema::Topic(topic))
        } else if let Some(transfer) = self.transfer_statement()? {
            Statement::Schema(Schema::Transfer(transfer))
        } else {
            return Ok(None);
        }))
    }

    /// `WITH (name = value, ...)`, if it comes next.
    pub(super) fn with_settings(&mut self) -> Result<Vec<Setting>> {
        Ok(self.after("WITH", |parser| parser.parenthesized(Self::setting))?.unwrap_or_default())
    }

    fn create_view(&mut self) -> Result<Schema> {
        let (if_not_exists, path) = (self.eat("IF NOT EXISTS"), self.table_path()?);
        let settings = self.with_settings()?;
        self.expect("AS")?;
        let (query, text) = self.standalone(Self::query)?;
        Ok(Schema::CreateView { path, if_not_exists, settings, query, text })
    }

    fn create_table(&mut self, is_temporary: bool) -> Result<CreateTable> {
        let mut table = CreateTable {
            is_temporary,
            if_not_exists: self.eat("IF NOT EXISTS"),
            path: self.table_path()?,
            columns: Vec::new(),
            key: Vec::new(),
            hash_columns: Vec::new(),
            alterations: Vec::new(),
            query: None,
        };
        if !self.sees_any(&["AS", "WITH"]) {
            self.parenthesized(|parser| parser.table_entry(&mut table))?;
        }
        if self.eat("PARTITION BY HASH") {
            table.hash_columns = self.parenthesized(Self::name)?;
        }
        if self.eat("WITH") {
            table.alterations.extend(self.parenthesized(Self::table_setting)?);
        }
        table.query = self.after("AS", Self::query)?;
        Ok(table)
    }

    // `index`, `family` and `changefeed` are also good names for a column, which its type then follows.
    fn sees_named(&self, keyword: &str, then: &[&str]) -> bool {
        self.sees(keyword) && then.iter().any(|word| self.source(2).eq_ignore_ascii_case(word))
    }

    /// An index, a changefeed or a family, if one comes next.
    fn table_part(&mut self) -> Result<Option<Alteration>> {
        if self.sees_named("CHANGEFEED", &["WITH"]) {
            self.advance();
            return Ok(Some(Alteration::AddChangefeed(self.name()?, self.with_settings()?)));
        }
        if self.sees_named("INDEX", &["GLOBAL", "LOCAL", "ON"]) {
            self.advance();
            return self.index().map(Some);
        }
        if !(self.sees_named("FAMILY", &["("]) && (self.source(3) == ")" || self.source(4) == "=")) {
            return Ok(None);
        }
        self.advance();
        let name = self.name()?;
        self.advance();
        Ok(Some(Alteration::AddFamily(name, self.until(")", Self::setting)?)))
    }

    fn table_entry(&mut self, table: &mut CreateTable) -> Result<()> {
        let (start, mut key) = (self.span(), Vec::new());
        if let Some(part) = self.table_part()? {
            table.alterations.push(part);
        } else if self.eat("PRIMARY KEY") {
            key = self.parenthesized(Self::name)?;
        } else {
            let column = self.column_definition()?;
            key.extend(column.is_key.then(|| column.name.clone()));
            table.columns.push(column);
        }
        if !key.is_empty() && !std::mem::replace(&mut table.key, key).is_empty() {
            fail!(start, "the table already has a primary key; list all its columns in one PRIMARY KEY (...)");
        }
        Ok(())
    }

    pub(super) fn column_definition(&mut self) -> Result<ColumnDefinition> {
        let name = self.name()?;
        let serial = self.choose(&SERIALS).map(|size| [YqlType::Int16, YqlType::Int32, YqlType::Int64][size].clone());
        let is_serial = serial.is_some();
        let ty = serial.map_or_else(|| self.column_type().map(YqlType::nullable), Ok)?;
        let mut column = ColumnDefinition {
            name,
            ty,
            is_serial,
            is_key: false,
            family: None,
            default: None,
            annotations: Vec::new(),
        };
        loop {
            self.refuse(&["UNIQUE", "REFERENCES", "CHECK"])?;
            if is_serial && self.sees_any(&["NULL", "DEFAULT"]) {
                fail!(self.span(), "a Serial column is NOT NULL, and its default is its next value");
            } else if let Some(annotation) = self.annotation()? {
                column.annotations.push(annotation);
            } else if self.eat("NOT NULL") {
                column.ty = column.ty.required().clone();
            } else if self.eat("PRIMARY KEY") {
                column.is_key = true;
            } else if self.eat("FAMILY") {
                column.family = Some(self.name()?);
            } else if column.default.is_none() && self.eat("DEFAULT") {
                column.default = Some(self.nested(Self::unary)?);
            } else if !self.eat("NULL") {
                return Ok(column);
            }
        }
    }

    fn index(&mut self) -> Result<Alteration> {
        let name = self.name()?;
        if self.sees("LOCAL") {
            return Err(self.span().unsupported("a LOCAL index"));
        }
        self.eat("GLOBAL");
        let is_unique = self.eat("UNIQUE");
        if is_unique && self.sees("ASYNC") {
            fail!(self.span(), "a UNIQUE index cannot be ASYNC");
        }
        // Every index is kept at once, which is all that ASYNC promises and more.
        self.choose(&[("SYNC", ()), ("ASYNC", ())]);
        if self.sees("USING") {
            return Err(self.span().unsupported(format!("an index USING {}", self.source(1))));
        }
        self.expect("ON")?;
        let columns = self.parenthesized(Self::name)?;
        let cover = self.after("COVER", |parser| parser.parenthesized(Self::name))?.unwrap_or_default();
        if self.sees("WITH") {
            return Err(self.span().unsupported("WITH on an index"));
        }
        Ok(Alteration::AddIndex { name, columns, cover, is_unique })
    }

    fn table_setting(&mut self) -> Result<Alteration> {
        let name = self.name()?;
        self.expect("=")?;
        self.setting_value(name)
    }

    fn setting_value(&mut self, name: Name) -> Result<Alteration> {
        if name.text.eq_ignore_ascii_case("PARTITION_AT_KEYS") {
            let (start, keys) = (self.span(), self.parenthesized(Self::expr)?);
            return Ok(Alteration::Set(name, self.node(start, ExprKind::Tuple(keys))));
        }
        let value = self.expr()?;
        if !name.text.eq_ignore_ascii_case("TTL") {
            return Ok(Alteration::Set(name, value));
        }
        self.eat("DELETE");
        if self.sees("TO") || self.sees(",") && self.source(2) == "(" {
            return Err(self.span().unsupported("a TTL with tiers"));
        }
        self.expect("ON")?;
        let column = self.name()?;
        let unit = |parser: &mut Self| {
            parser
                .choose(&TTL_UNITS)
                .ok_or_else(|| parser.expected("SECONDS, MILLISECONDS, MICROSECONDS or NANOSECONDS"))
        };
        Ok(Alteration::Ttl { name, after: value, column, unit: self.after("AS", unit)? })
    }

    pub(super) fn all_alterations(&mut self) -> Result<Vec<Alteration>> {
        Ok(self.commas(Self::alterations)?.into_iter().flatten().collect())
    }

    /// One action of ALTER TABLE.
    fn alterations(&mut self) -> Result<Vec<Alteration>> {
        self.refuse(&["ALTER CHANGEFEED", "ALTER INDEX", "RENAME COLUMN"])?;
        // What follows is a column of that very name if the action ends there.
        let keyword = |parser: &mut Self, word| !matches!(parser.source(1), "," | ";" | "") && parser.eat(word);
        Ok(vec![if self.eat("ADD") {
            match self.table_part()? {
                Some(part) => part,
                None => {
                    self.eat("COLUMN");
                    Alteration::AddColumn(self.column_definition()?)
                }
            }
        } else if self.eat("DROP") {
            if keyword(self, "INDEX") {
                Alteration::DropIndex(self.name()?)
            } else if keyword(self, "CHANGEFEED") {
                Alteration::DropChangefeed(self.name()?)
            } else {
                keyword(self, "COLUMN");
                Alteration::DropColumn(self.name()?)
            }
        } else if self.eat("ALTER FAMILY") {
            let (family, _, name) = (self.name()?, self.expect("SET")?, self.name()?);
            Alteration::AlterFamily(family, (name, self.expr()?))
        } else if self.eat("ALTER") {
            self.eat("COLUMN");
            self.column_alteration()?
        } else if self.eat("RENAME INDEX") {
            let (from, _, to) = (self.name()?, self.expect("TO")?, self.name()?);
            Alteration::RenameIndex { from, to }
        } else if self.eat("RENAME TO") {
            Alteration::Rename(self.table_path()?)
        } else if self.eat("RESET") {
            return self.parenthesized(|parser| parser.name().map(Alteration::Reset));
        } else if !self.eat("SET") {
            return Err(self.expected("ADD, DROP, ALTER, RENAME, SET or RESET"));
        } else if self.sees("(") {
            return self.parenthesized(Self::table_setting);
        } else {
            let name = self.name()?;
            self.setting_value(name)?
        }])
    }

    fn column_alteration(&mut self) -> Result<Alteration> {
        let name = self.name()?;
        self.refuse(&["TYPE", "SET DATA TYPE", "SET COMPRESSION"])?;
        if let Some(is_required) = self.choose(&[("SET NOT NULL", true), ("DROP NOT NULL", false)]) {
            Ok(Alteration::NotNull(name, is_required))
        } else if self.eat("SET DEFAULT") {
            Ok(Alteration::Default(name, Some(self.expr()?)))
        } else if self.eat("DROP DEFAULT") {
            Ok(Alteration::Default(name, None))
        } else if self.eat("SET FAMILY") {
            Ok(Alteration::Family { column: name, family: self.name()? })
        } else {
            Err(self.expected("SET or DROP, then NOT NULL or DEFAULT"))
        }
    }
}
