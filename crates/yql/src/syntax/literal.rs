//! Numbers and strings.

use super::ast::ExprKind;
use super::lexer::{Kind, unquote};
use super::{Parser, Result, fail, fault};
use crate::Value;
use weir_types::YqlType::{self, *};

const INTEGER_SUFFIXES: [(&str, YqlType); 7] =
    [("ul", Uint64), ("us", Uint16), ("ut", Uint8), ("u", Uint32), ("l", Int64), ("s", Int16), ("t", Int8)];

impl Parser<'_> {
    /// `negative` says that a minus sign came first: only with it does the least Int64 fit.
    pub(super) fn number(&mut self, negative: bool) -> Result<ExprKind> {
        let span = self.span();
        let point = if self.eat(".") { "0." } else { "" };
        let source = [point, self.advance()].concat().to_ascii_lowercase();
        let malformed = || fault!(span, "`{source:.40}` is not a number");
        let (radix, digits) = match source.split_at_checked(2) {
            Some(("0x", digits)) => (16, digits),
            Some(("0o", digits)) => (8, digits),
            Some(("0b", digits)) => (2, digits),
            _ => (10, &*source),
        };
        if radix == 10 && source.contains(['.', 'e', 'f']) {
            let (value, ty) = match source.strip_suffix('f') {
                Some(digits) => (digits.parse::<f32>().map(f64::from), Float),
                None => (source.parse(), Double),
            };
            let value = value.map_err(|_| malformed())?;
            if value.is_infinite() {
                fail!(span, "this number is too large for {ty}");
            }
            return Ok(ExprKind::Literal(Value::Real(if negative { -value } else { value }.to_bits()), ty));
        }
        let suffixed = INTEGER_SUFFIXES.iter().find_map(|(suffix, ty)| Some((digits.strip_suffix(suffix)?, ty)));
        let (digits, types) = match suffixed {
            Some((digits, ty)) => (digits, std::slice::from_ref(ty)),
            None => (digits, &[Int32, Int64, Uint64][..]),
        };
        if digits.is_empty() || !digits.chars().all(|digit| digit.is_digit(radix)) {
            return Err(malformed());
        }
        let value = i128::from_str_radix(digits, radix).unwrap_or(i128::MAX) * if negative { -1 } else { 1 };
        match types.iter().find(|ty| ty.range().is_some_and(|range| range.contains(&value))) {
            Some(ty) => Ok(ExprKind::Literal(Value::Int(value), ty.clone())),
            None => fail!(span, "this number does not fit {}", if types.len() == 1 { &types[0] } else { &Int64 }),
        }
    }

    /// A count written in digits, as in `Decimal(22, 9)`.
    pub(super) fn count<T: std::str::FromStr>(&mut self) -> Result<T> {
        let count = self.source(0).parse().map_err(|_| self.expected("a small whole number"))?;
        self.advance();
        Ok(count)
    }

    /// The bytes of a string, and the type that its suffix gives.
    pub(super) fn string(&mut self) -> Result<(Vec<u8>, Option<YqlType>)> {
        if self.kind() != Kind::String {
            return Err(self.expected("a string"));
        }
        let (token, source) = (self.token(0), self.advance());
        let escaped = source.strip_prefix(['E', 'e']);
        let is_standard = self.ansi || token.in_export && source.starts_with('\'');
        let source = escaped.unwrap_or(source);
        let ty = match source.as_bytes()[source.len() - 1].to_ascii_lowercase() {
            b's' => Some(String),
            b'u' => Some(Utf8),
            b'j' => Some(Json),
            b'y' => Some(Yson),
            _ => None,
        };
        Ok((
            unquote(&source[..source.len() - usize::from(ty.is_some())], is_standard && escaped.is_none(), token.span)?,
            ty,
        ))
    }
}
