//! CREATE, ALTER and DROP YDBVIEW.

use super::ast::{Annotation, Schema};
use super::lexer::Kind;
use super::{Parser, Result};
use weir_types::YqlType;

/// The type names of the product that view tables come from. Its `string` and `bigint` are YQL's too.
#[rustfmt::skip]
const TYPES: [(&str, YqlType); 13] = [
    ("TINT", YqlType::Int32), ("TLONG", YqlType::Int64), ("LONG", YqlType::Int64), ("TFLOAT", YqlType::Float),
    ("TDOUBLE", YqlType::Double), ("DBLIKEBIG", YqlType::Utf8), ("SIMPLETEXT", YqlType::Utf8), ("TEXTIK", YqlType::Utf8),
    ("HAOMA", YqlType::Utf8), ("CHARLIKE", YqlType::Utf8), ("WORDLIKE", YqlType::Utf8), ("PCHEPAI", YqlType::Utf8),
    ("PYY", YqlType::Utf8),
];

const LEFT_OUT_TYPES: [&str; 6] = ["GEOPOINT", "MT_SYN", "MT_LYN", "MT_TLYN", "MT_DYN", "MT_TDYN"];

impl Parser<'_> {
    pub(super) fn view_table_statement(&mut self) -> Result<Option<Schema>> {
        Ok(Some(if self.eat("CREATE YDBVIEW") {
            let (if_not_exists, path) = (self.eat("IF NOT EXISTS"), self.table_path()?);
            let (columns, mut annotations) = (self.parenthesized(Self::column_definition)?, Vec::new());
            while let Some(annotation) = self.annotation()? {
                annotations.push(annotation);
                self.eat(",");
            }
            Schema::CreateViewTable { path, if_not_exists, columns, annotations }
        } else if self.eat("ALTER YDBVIEW") {
            Schema::AlterViewTable { path: self.table_path()?, alterations: self.all_alterations()? }
        } else if self.eat("DROP YDBVIEW") {
            Schema::DropViewTable { if_exists: self.eat("IF EXISTS"), path: self.table_path()? }
        } else {
            return Ok(None);
        }))
    }

    pub(super) fn column_type(&mut self) -> Result<YqlType> {
        if self.sees_any(&LEFT_OUT_TYPES) {
            return Err(self.span().unsupported(format!("the type {}", self.source(0))));
        }
        TYPES.iter().find(|(name, _)| self.eat(name)).map_or_else(|| self.ty(), |(_, ty)| Ok(ty.clone()))
    }

    pub(super) fn annotation(&mut self) -> Result<Option<Annotation>> {
        if self.kind() != Kind::Word || self.source(1) != "@" {
            return Ok(None);
        }
        let key = self.any_name()?;
        self.advance();
        Ok(Some((key, self.name_or_string()?)))
    }
}
