//! Type names.

use super::lexer::Kind;
use super::{Parser, Result, fail, suggestion};
use crate::check::check_type_size;
use itertools::Itertools;
use weir_types::Column;
use weir_types::YqlType::{self, *};

const MAX_PRECISION: u8 = 35;

/// Other spellings, mostly those of SQL.
#[rustfmt::skip]
const ALIASES: [(&str, YqlType); 17] = [
    ("Bytes", String), ("Text", Utf8), ("Boolean", Bool), ("TinyInt", Int8), ("SmallInt", Int16), ("Int", Int32),
    ("Integer", Int32), ("BigInt", Int64), ("Real", Float), ("Float4", Float), ("Float8", Double), ("VarChar", Utf8),
    ("Char", Utf8), ("Bytea", String), ("Blob", String), ("Jsonb", JsonDocument), ("TimestampTz", Timestamp),
];

/// The primitive type of this YQL name, in any case.
pub fn primitive_type(name: &str) -> Option<YqlType> {
    static NAMES: std::sync::LazyLock<[(std::string::String, YqlType); YqlType::PRIMITIVES.len()]> =
        std::sync::LazyLock::new(|| YqlType::PRIMITIVES.map(|ty| (ty.to_string(), ty)));
    let names = NAMES.iter().map(|(name, ty)| (name.as_str(), ty));
    let mut names = names.chain(ALIASES[..2].iter().map(|(name, ty)| (*name, ty)));
    names.find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, ty)| ty.clone())
}

impl Parser<'_> {
    pub(super) fn ty(&mut self) -> Result<YqlType> {
        let start = self.span();
        let mut ty = self.nested(Self::required_type)?;
        loop {
            check_type_size(&ty, self.since(start))?;
            if !self.eat("?") {
                return Ok(ty);
            }
            ty = Optional(Box::new(ty));
        }
    }

    fn required_type(&mut self) -> Result<YqlType> {
        if self.kind() != Kind::Word {
            return Err(self.expected("a type"));
        }
        if let Some(ty) = self.choose(&[("DOUBLE PRECISION", &Double), ("CHARACTER VARYING", &Utf8)]) {
            return self.skip_length(ty.clone());
        }
        let (span, name) = (self.span(), self.advance());
        let lower = name.to_ascii_lowercase();
        Ok(match &*lower {
            "decimal" | "numeric" => {
                if !self.eat("(") {
                    fail!(span, "Decimal needs a precision and a scale, as in Decimal(22, 9)");
                }
                let ty = self.decimal_parameters()?;
                self.expect(")")?;
                ty
            }
            "optional" | "list" | "set" | "dict" | "tuple" => {
                self.expect("<")?;
                let items = self.until(">", Self::ty)?;
                let item = |index: usize| Box::new(items[index].clone());
                match (&*lower, items.len()) {
                    ("optional", 1) => Optional(item(0)),
                    ("list", 1) => List(item(0)),
                    ("set", 1) => Dict(item(0), Box::new(Void)),
                    ("dict", 2) => Dict(item(0), item(1)),
                    ("tuple", _) => Tuple(items),
                    (_, count) => fail!(self.since(span), "{name} cannot have {count} item types"),
                }
            }
            "struct" => {
                self.expect("<")?;
                let mut members = self.until(">", |parser| {
                    let name = parser.name_or_string()?;
                    parser.expect(":")?;
                    Ok(Column::new(name.text, parser.ty()?))
                })?;
                members.sort_by(|a, b| a.name.cmp(&b.name));
                if let Some(name) = members.iter().map(|member| &member.name).duplicates().next() {
                    fail!(self.since(span), "member `{name}` appears twice");
                }
                Struct(members)
            }
            "void" => Void,
            "null" => Null,
            "emptylist" => EmptyList,
            "emptydict" => EmptyDict,
            "variant" | "enum" | "tagged" | "callable" | "resource" | "stream" | "tzdate32" | "tzdatetime64"
            | "tztimestamp64" => return Err(span.unsupported(format!("the type {name}"))),
            "serial" | "serial2" | "serial4" | "serial8" | "smallserial" | "bigserial" => {
                fail!(span, "only a column of a table can be {name}")
            }
            _ => {
                let alias =
                    || ALIASES.iter().find(|alias| alias.0.eq_ignore_ascii_case(name)).map(|alias| alias.1.clone());
                let Some(ty) = primitive_type(name).or_else(alias) else {
                    fail!(
                        span,
                        "unknown type `{name}`{}",
                        suggestion(name, YqlType::PRIMITIVES.map(|ty| ty.to_string()))
                    );
                };
                self.skip_length(ty)?
            }
        })
    }

    /// The length in `varchar(n)`, which is no part of the type.
    fn skip_length(&mut self, ty: YqlType) -> Result<YqlType> {
        if ty == Utf8 && self.eat("(") {
            self.count::<u32>()?;
            self.expect(")")?;
        }
        Ok(ty)
    }

    /// `precision[, scale]`
    pub(super) fn decimal_parameters(&mut self) -> Result<YqlType> {
        let start = self.span();
        let (precision, scale) = (self.count()?, self.after(",", Self::count)?.unwrap_or(0));
        if !(1..=MAX_PRECISION).contains(&precision) || scale > precision {
            fail!(self.since(start), "a Decimal has a precision of 1 to {MAX_PRECISION}, and a scale no larger");
        }
        Ok(Decimal { precision, scale })
    }
}
