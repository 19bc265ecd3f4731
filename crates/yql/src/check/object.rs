//! What is at a path, as the script has left it so far.

use super::{Arg, Checker};
use crate::syntax::{Fault, Result, Span, ast, fail, suggestion};
use crate::{TableKind, TableSchema, normalize_path};
use std::sync::Arc;
use weir_types::ErrorKind;

pub(super) const WRITABLE: [TableKind; 2] = [TableKind::Table, TableKind::ViewTable];
/// What DELETE and DROP TABLE take.
pub(super) const STORED: [TableKind; 3] = [TableKind::Table, TableKind::ViewTable, TableKind::Physical];
pub(super) const READABLE: [TableKind; 6] = [
    TableKind::Table,
    TableKind::ViewTable,
    TableKind::Physical,
    TableKind::Topic,
    TableKind::Changefeed,
    TableKind::System,
];

#[derive(Clone, PartialEq)]
pub(super) enum Object {
    /// Of any kind.
    Table(Arc<TableSchema>),
    View(Arc<str>),
    /// With the path of the table that it writes.
    Transfer(String),
}

impl Object {
    pub fn kind(&self) -> Option<TableKind> {
        if let Self::Table(schema) = self { Some(schema.kind) } else { None }
    }

    fn noun(&self) -> &'static str {
        match self {
            Self::Table(schema) => {
                ["table", "topic", "changefeed", "system table", "view table", "physical table"][schema.kind as usize]
            }
            Self::View(_) => "view",
            Self::Transfer(_) => "transfer",
        }
    }

    /// The fault of a statement that wanted another kind of object here.
    pub fn is_not(&self, wanted: &str, path: &str, span: Span) -> Box<Fault> {
        let advice = match (self, self.kind()) {
            (Self::Transfer(_), _) => "; use ALTER TRANSFER or DROP TRANSFER",
            (_, Some(TableKind::Topic)) if wanted == "table" => {
                "; add messages with `weir topic write`, and change it with ALTER TOPIC or DROP TOPIC"
            }
            (_, Some(TableKind::Changefeed)) => {
                "; only its table writes it. Use ALTER TOPIC for its consumers, or ALTER TABLE ... DROP CHANGEFEED"
            }
            (_, Some(TableKind::Physical)) => {
                "; it takes only SELECT, DELETE and DROP TABLE. Rows are written through its views"
            }
            (_, Some(TableKind::System)) => "; it can only be read, with SELECT",
            (_, Some(TableKind::Table)) if wanted == "topic" => "; ALTER TABLE ... ADD CHANGEFEED gives it a topic",
            _ => "",
        };
        span.fault(ErrorKind::Scheme, format!("`{path}` is a {}, not a {wanted}{advice}", self.noun()))
    }
}

impl Checker<'_> {
    pub(super) fn path(&self, name: &ast::Name) -> Result<String> {
        self.normalized(&self.path_text(name)?, name.span)
    }

    /// A path as it is written, or as its `$name` holds it.
    pub(super) fn path_text(&self, name: &ast::Name) -> Result<String> {
        let Some(binding) = name.text.strip_prefix(ast::NAMED_PATH) else { return Ok(name.text.clone()) };
        self.constant_text(&Arg { name: None, term: self.names.get(binding, name.span)?, span: name.span })
    }

    /// The path that a string holds.
    pub(super) fn path_in(&self, text: &Arg) -> Result<String> {
        self.normalized(&self.constant_text(text)?, text.span)
    }

    pub(super) fn normalized(&self, path: &str, span: Span) -> Result<String> {
        let path = normalize_path(&self.pragmas.path_prefix, path);
        let visible = path.and_then(|path| self.catalog.require_visible(&path).map(|()| path));
        visible.map_err(|error| span.fault(error.kind, error.message))
    }

    pub(super) fn find(&self, path: &str) -> Option<Object> {
        self.find_stored(path).or_else(|| {
            let (table, name) = path.rsplit_once('/')?;
            let has_feed = matches!(self.find_stored(table)?, Object::Table(table) if table.changefeeds.contains(name));
            has_feed
                .then(|| Object::Table(Arc::new(TableSchema { kind: TableKind::Changefeed, ..TableSchema::topic() })))
        })
    }

    fn find_stored(&self, path: &str) -> Option<Object> {
        self.overlay.get(path).cloned().unwrap_or_else(|| {
            let table = self.catalog.table(path).filter(|schema| schema.kind != TableKind::Changefeed);
            let view = || self.catalog.view(path).map(|text| Object::View(text.into()));
            table.map(Object::Table).or_else(view).or_else(|| self.catalog.transfer(path).map(Object::Transfer))
        })
    }

    /// The object at a path, as `pick` takes it. `wanted` names the kind that it takes.
    pub(super) fn existing_object<T>(
        &self,
        (path, span): (&str, Span),
        wanted: &str,
        pick: impl FnOnce(&Object) -> Option<T>,
    ) -> Result<T> {
        let Some(object) = self.find(path) else {
            let known = self.catalog.paths().into_iter().chain(self.overlay.keys().cloned());
            let hint = suggestion(path, known.filter(|known| self.overlay.get(known) != Some(&None)));
            return Err(span.fault(ErrorKind::Scheme, format!("{wanted} `{path}` does not exist{hint}")));
        };
        pick(&object).ok_or_else(|| object.is_not(wanted, path, span))
    }

    /// What is at a path, if it is of one of these kinds.
    pub(super) fn schema_at(&self, place: (&str, Span), wanted: &str, kinds: &[TableKind]) -> Result<Arc<TableSchema>> {
        let schema = self.existing_object(place, wanted, |object| match object {
            Object::Table(schema) if kinds.contains(&schema.kind) => Some(schema.clone()),
            _ => None,
        })?;
        if schema.kind != TableKind::Physical || !self.overlay.contains_key(place.0) {
            return Ok(schema);
        }
        self.catalog.table_after(place.0, &self.view_changes).map_err(|error| place.1.fault(error.kind, error.message))
    }

    /// A table that can be written.
    pub(super) fn table(&self, name: &ast::Name) -> Result<(String, Arc<TableSchema>)> {
        self.table_of(name, &WRITABLE)
    }

    pub(super) fn table_of(&self, name: &ast::Name, kinds: &[TableKind]) -> Result<(String, Arc<TableSchema>)> {
        let path = self.path(name)?;
        self.schema_at((&path, name.span), "table", kinds).map(|schema| (path, schema))
    }

    /// A path at which something new can be made.
    pub(super) fn free_path(&self, name: &ast::Name) -> Result<String> {
        let path = self.path(name)?;
        match self.find(&path) {
            None if path.is_empty() => fail!(name.span, "this path is the database itself"),
            _ if path.split('/').next() == Some(".sys") => fail!(name.span, "`.sys` holds only the system tables"),
            Some(object) if object.kind() != Some(TableKind::System) => {
                Err(name.span.fault(ErrorKind::Scheme, format!("{} `{path}` already exists", object.noun())))
            }
            _ => Ok(path),
        }
    }
}
