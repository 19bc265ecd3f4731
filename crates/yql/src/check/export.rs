//! `ParallelExport`: the rows to write. What its parameters mean is for whoever writes them.

use super::query::checked;
use super::setting::check_distinct;
use super::{Checker, TypeClass};
use crate::syntax::{Result, ast, fail};
use crate::{Export, ExportParameter, Expr, ExprKind, Function, Place, StringFn, Value};
use itertools::Itertools;
use std::collections::HashSet;
use weir_types::{Column, YqlType};

impl Checker<'_> {
    pub(super) fn export(&mut self, export: &ast::Export) -> Result<Export> {
        check_distinct(export.parameters.iter().map(|(name, _)| name))?;
        self.in_export = true;
        let parameters = export.parameters.iter().map(|parameter| self.export_parameter(parameter)).try_collect()?;
        self.in_export = false;
        let (mut quoted_by_hand, mut partition_by) = (Vec::new(), Vec::new());
        let input = self.select_with(&export.select, &export.order, true, |checker| {
            checker.in_export = true;
            let mut outputs = checker.items(&export.select)?.into_iter().map(|(output, _)| output).collect_vec();
            checker.in_export = false;
            quoted_by_hand = outputs.iter().map(|(_, value)| is_quoted(value)).collect();
            checker.scope.output_aliases.clone_from(&outputs);
            for ast::Aliased { expr, alias } in &export.partition {
                let Some(name) = alias.as_ref().map(|alias| &*alias.text).or(expr.as_column().map(|(_, name)| name))
                else {
                    fail!(expr.span, "an expression in PARTITION BY needs a name for its directories: add AS");
                };
                let key = (name.to_owned(), checker.expr(expr)?);
                let position = outputs.iter().position(|(own, _)| own == name).unwrap_or(outputs.len());
                if !key.1.ty.required().is_primitive() {
                    fail!(expr.span, "cannot partition by {}", key.1.ty);
                } else if partition_by.contains(&position) || outputs.get(position).is_some_and(|own| *own != key) {
                    fail!(expr.span, "`{name}` is already the name of another value");
                }
                outputs.extend((position == outputs.len()).then_some(key));
                partition_by.push(position);
            }
            make_names_unique(&mut outputs);
            Ok(outputs)
        })?;
        self.scope = Default::default();
        Ok(Export {
            columns: input.columns()[..quoted_by_hand.len()].to_vec(),
            input: checked(input, export.select.span)?,
            quoted_by_hand,
            partition_by,
            is_ordered: !export.order.is_empty(),
            parameters,
            place: Place::new(self.text, export.name.span),
            result: Column::new(export.alias.as_ref().map_or("result", |alias| &alias.text), YqlType::Utf8),
        })
    }

    fn export_parameter(&mut self, (name, value): &ast::Setting) -> Result<ExportParameter> {
        let literal = self.constant_arg(value)?.value()?;
        let ty = literal.ty.required();
        match literal.as_literal().filter(|_| ty.is_string() || ty.rank().is_some() || *ty == YqlType::Bool) {
            None | Some(Value::Null) => fail!(value.span, "expected a constant string, number or Bool"),
            Some(literal) => Ok(ExportParameter {
                name: name.text.to_lowercase(),
                value: literal.clone(),
                place: Place::new(self.text, name.span.to(value.span)),
            }),
        }
    }
}

/// One value may be exported twice. The second is then named by its position.
fn make_names_unique(outputs: &mut [(String, Expr)]) {
    let mut taken: HashSet<_> = outputs.iter().map(|(name, _)| name.clone()).collect();
    let firsts =
        outputs.iter().enumerate().unique_by(|(_, (name, _))| name).map(|(position, _)| position).collect_vec();
    for position in (0..outputs.len()).filter(|position| firsts.binary_search(position).is_err()) {
        let mut name = format!("column{position}");
        while !taken.insert(name.clone()) {
            name.push('_');
        }
        outputs[position].0 = name;
    }
}

fn is_quoted(value: &Expr) -> bool {
    /// The first or the last part of a concatenation.
    fn end(mut value: &Expr, is_last: bool) -> &Expr {
        loop {
            value = match &value.kind {
                ExprKind::Let { body, .. } => body,
                ExprKind::Shared(shared) => &shared.value,
                ExprKind::Call(Function::String(StringFn::Concat), parts) => {
                    &parts[if is_last { parts.len() - 1 } else { 0 }]
                }
                _ => return value,
            };
        }
    }
    let quote = Value::Bytes(Box::new(*b"\""));
    value.as_literal().is_none()
        && [false, true].iter().all(|is_last| end(value, *is_last).as_literal() == Some(&quote))
}
