//! Settings: their names, and their values, which are constants.

use super::{Arg, Checker, Term, TypeClass};
use crate::syntax::{Result, ast, fail, fault, suggestion};
use crate::{Expr, Value, limits};
use itertools::Itertools;
use std::ops::RangeInclusive;
use std::time::Duration;
use weir_types::YqlType;

/// Refuses a name that comes twice, in any case.
pub(super) fn check_distinct<'a>(names: impl IntoIterator<Item = &'a ast::Name>) -> Result<()> {
    let repeated = names.into_iter().duplicates_by(|name| name.text.to_uppercase()).next();
    repeated.map_or(Ok(()), |name| Err(fault!(name.span, "{} is set twice", name.text)))
}

/// The setting of a `subject` that a name spells in any case.
pub(super) fn known_setting(name: &ast::Name, subject: &str, settings: &[&'static str]) -> Result<&'static str> {
    settings.iter().copied().find(|known| known.eq_ignore_ascii_case(&name.text)).ok_or_else(|| {
        fault!(name.span, "unknown {subject} setting `{}`{}", name.text, suggestion(&name.text, settings))
    })
}

/// Which of the words a setting is, quoted or not.
pub(super) fn choice(value: &ast::Expr, words: &[&str]) -> Result<usize> {
    let given = match &value.kind {
        ast::ExprKind::Name(word) => word.as_bytes(),
        ast::ExprKind::Text(word) | ast::ExprKind::Literal(Value::Bytes(word), _) => word,
        _ => b"",
    };
    let index = words.iter().position(|word| word.as_bytes().eq_ignore_ascii_case(given));
    index.ok_or_else(|| fault!(value.span, "expected {}", words.join(" or ")))
}

impl Checker<'_> {
    /// The argument as a literal, if it has a value of a primitive type that is known before the script runs.
    pub(crate) fn constant(&self, arg: &Arg) -> Arg {
        let is_fixed = |value: &&Expr| {
            let ty = value.ty.required();
            ty.is_primitive() && !(ty.is_zoned() || value.is_random() || value.has_subquery())
        };
        let value = if let Term::Value(value) = &arg.term { Some(value) } else { None };
        let literal = value.filter(|value| value.as_literal().is_none()).filter(is_fixed).and_then(|value| {
            let literal = self.catalog.evaluate(value).filter(|literal| *literal != Value::Null)?;
            Some(Arg::new(Expr::literal(literal, value.ty.required().clone()), arg.span))
        });
        literal.unwrap_or_else(|| arg.clone())
    }

    pub(crate) fn constant_text(&self, arg: &Arg) -> Result<String> {
        self.constant(arg).text()
    }

    /// The items of a tuple, or of a list whose length is known before the script runs.
    pub(crate) fn constant_items(&mut self, arg: &Arg) -> Result<Vec<Arg>> {
        arg.items().or_else(|fault| {
            let (list, span) = (arg.list()?.0, arg.span);
            let length = Arg::new(self.invoke("ListLength", [list.clone()], span)?, span);
            let length = self.constant(&length).integer().ok().filter(|length| *length <= limits::TYPE_SIZE.into());
            let item = |index| {
                let item = self.invoke("_Get", [list.clone(), Expr::int(index, YqlType::Int64)], span)?;
                Ok(Arg::new(self.invoke("_Present", [item], span)?, span))
            };
            (0..length.ok_or(fault)?).map(item).collect()
        })
    }

    pub(super) fn constant_arg(&mut self, value: &ast::Expr) -> Result<Arg> {
        self.arg(value).map(|arg| self.constant(&arg))
    }

    /// The type and the count of a number, a time or an interval.
    pub(super) fn constant_count(&mut self, value: &ast::Expr) -> Result<Option<(YqlType, i128)>> {
        let value = self.constant_arg(value)?.value()?;
        Ok(if let Some(Value::Int(count)) = value.as_literal() {
            Some((value.ty.required().clone(), *count))
        } else {
            None
        })
    }

    pub(super) fn count(&mut self, value: &ast::Expr, range: RangeInclusive<u64>) -> Result<u64> {
        let count = self.constant_count(value)?.filter(|(ty, _)| ty.is_integer());
        let count = count.and_then(|(_, count)| u64::try_from(count).ok()).filter(|count| range.contains(count));
        count.ok_or_else(|| fault!(value.span, "expected a number from {} to {}", range.start(), range.end()))
    }

    pub(super) fn flag(&mut self, value: &ast::Expr) -> Result<bool> {
        match self.constant_arg(value)?.value()?.as_literal() {
            Some(Value::Bool(flag)) => Ok(*flag),
            _ => fail!(value.span, "expected TRUE or FALSE"),
        }
    }

    /// An interval of so many `seconds`, which `bounds` puts in words.
    pub(super) fn duration(
        &mut self,
        value: &ast::Expr,
        seconds: RangeInclusive<u64>,
        bounds: &str,
    ) -> Result<Duration> {
        let micros = self.constant_count(value)?.filter(|(ty, _)| ty.is_interval());
        let duration = micros.and_then(|(_, micros)| u64::try_from(micros).ok()).map(Duration::from_micros);
        let range = Duration::from_secs(*seconds.start())..=Duration::from_secs(*seconds.end());
        let duration = duration.filter(|duration| range.contains(duration));
        duration.ok_or_else(|| fault!(value.span, "expected an interval {bounds}, as in Interval(\"PT1H\")"))
    }
}
