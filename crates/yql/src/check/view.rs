//! What a path in FROM stands for: a table of any kind, one of its indexes, or a view.
//!
//! A view is the text of a script, checked anew wherever it is read.

use super::object::READABLE;
use super::scope::ScopeColumn;
use super::source::Rows;
use super::{Checker, Object, Pragmas, Term};
use crate::syntax::{Result, Span, ast, fail, parse, parse_view, suggestion};
use crate::{Catalog, Dialect, Expr, Relation, Statement, Step, Value};
use std::mem;
use weir_types::{ErrorKind, YqlType};
use weir_types::{backquoted, full_path};

const MAX_VIEW_DEPTH: usize = 32;

impl Checker<'_> {
    pub(super) fn read(&mut self, name: &ast::Name, index: Option<&ast::Name>, alias: Option<&str>) -> Result<Rows> {
        let (path, alias) = (self.path(name)?, alias.unwrap_or(&name.text));
        if let (None, Some(Object::View(text))) = (index, self.find(&path)) {
            let relation = self.expand_view(&path, &text, name.span)?;
            let columns = ScopeColumn::all(&relation.fields, Some(alias));
            return Ok((relation, columns));
        }
        let schema = self.schema_at((&path, name.span), "table", &READABLE)?;
        let Some(index) = index else { return Ok(self.scan(path, schema, alias)) };
        if !schema.indexes.contains(&index.text) {
            let hint = suggestion(&index.text, &schema.indexes);
            return Err(index
                .span
                .fault(ErrorKind::Scheme, format!("table `{path}` has no index `{}`{hint}", index.text)));
        }
        self.names.note_read(&path);
        Ok(self.scan(format!("{path}/{}", index.text), schema, alias))
    }

    pub(super) fn create_view(
        &mut self,
        name: &ast::Name,
        if_not_exists: bool,
        settings: &[ast::Setting],
        (query, text): (&ast::Query, &str),
    ) -> Result<Option<Statement>> {
        for (name, value) in settings {
            if !name.text.eq_ignore_ascii_case("security_invoker") {
                fail!(name.span, "unknown view setting `{}`; there is only security_invoker", name.text);
            } else if self.expr(value)?.as_literal() != Some(&Value::Bool(true)) {
                return Err(value.span.unsupported("a view without security_invoker = TRUE"));
            }
        }
        if if_not_exists && matches!(self.find(&self.path(name)?), Some(Object::View(_))) {
            return Ok(None);
        }
        let path = self.free_path(name)?;
        self.overlay.insert(path.clone(), Some(Object::View(text.into())));
        // As it stands, so that an error points into it; then as it will be read.
        self.open_views.push(path.clone());
        self.query(query, false)?;
        self.open_views.pop();
        if self.expand_view(&path, text, name.span).is_err() {
            fail!(query.span, "a view cannot depend on a parameter, or on a table that this script has since changed");
        }
        Ok(Some(Statement::CreateView { path, text: text.into() }))
    }

    pub(super) fn drop_view(&mut self, name: &ast::Name, if_exists: bool) -> Result<Option<Statement>> {
        let path = self.path(name)?;
        if if_exists && self.find(&path).is_none() {
            return Ok(None);
        }
        self.existing_object((&path, name.span), "view", |object| matches!(object, Object::View(_)).then_some(()))?;
        self.overlay.insert(path.clone(), None);
        Ok(Some(Statement::DropView { path }))
    }

    /// One row, as in YDB. `CreateQuery` is the view's own script.
    pub(super) fn show_view(&mut self, name: &ast::Name) -> Result<Relation> {
        let path = self.path(name)?;
        let text = self.existing_object((&path, name.span), "view", |object| match object {
            Object::View(text) => Some(text.to_string()),
            _ => None,
        })?;
        let outputs = [("CreateQuery", text), ("Path", full_path(&path)), ("PathType", "View".into())];
        let outputs = outputs
            .map(|(name, text)| (name.into(), Expr::literal(Value::Bytes(text.as_bytes().into()), YqlType::Utf8)));
        Ok(self.project(Relation::new(Step::Values(vec![vec![]]), vec![]), outputs.into()))
    }

    /// Its faults are reported at `span`.
    fn expand_view(&mut self, path: &str, text: &str, span: Span) -> Result<Relation> {
        if self.open_views.iter().any(|open| open == path) {
            return Err(span.fault(ErrorKind::Scheme, format!("view `{path}` would read itself")));
        } else if self.open_views.len() == MAX_VIEW_DEPTH {
            fail!(span, "views are nested more than {MAX_VIEW_DEPTH} deep");
        }
        let pragmas = mem::replace(&mut self.pragmas, Pragmas::of(Dialect::Query));
        let (names, scope) = (mem::take(&mut self.names), mem::take(&mut self.scope));
        let in_export = mem::take(&mut self.in_export);
        self.open_views.push(path.into());
        let relation = parse(text, Dialect::Query).and_then(|statements| {
            let Some((ast::Statement::Select(query), preamble)) = statements.split_last() else {
                fail!(span, "it has no query")
            };
            preamble.iter().try_for_each(|statement| self.statement(statement).map(drop))?;
            self.query(query, false)
        });
        self.open_views.pop();
        let inner = mem::replace(&mut self.names, names);
        (self.pragmas, self.scope, self.in_export) = (pragmas, scope, in_export);
        let relation =
            relation.map_err(|fault| span.fault(fault.kind, format!("in view `{path}`: {}", fault.message)))?;
        self.names.absorb(inner, span)?;
        Ok(relation)
    }
}

/// See [`crate::relocate_view`].
pub(crate) fn relocate(text: &str, moved: &dyn Fn(&str) -> Option<String>) -> Result<String> {
    struct Empty;
    impl Catalog for Empty {}

    let ((statements, reads), mut checker) = (parse_view(text)?, Checker::new(text, &Empty, Dialect::Query));
    let (mut relocated, mut copied) = (String::new(), 0);
    for (number, statement) in statements.iter().enumerate() {
        for read in reads.iter().filter(|read| read.statement == number) {
            // A `$name` that holds no path is a subquery.
            let Ok(written) = checker.path_text(&read.path) else { continue };
            let Some(path) = moved(&checker.path(&read.path)?) else { continue };
            let Span { start, end } = read.path.span;
            relocated += &text[copied..start as usize];
            relocated += &backquoted(&full_path(&path));
            copied = read.alias_at.unwrap_or(end) as usize;
            relocated += &text[end as usize..copied];
            relocated.extend(read.alias_at.map(|_| format!(" AS {}", backquoted(&written))));
        }
        if let (Err(_), ast::Statement::Bind(binding)) = (checker.statement(statement), statement) {
            binding.names.iter().for_each(|name| checker.names.define(&name.text, Term::Options([].into())));
        }
    }
    Ok(relocated + &text[copied..])
}
