//! What a transaction can do to tables, views and directories as a whole.

use super::Transaction;
use crate::accounts::Accounts;
use crate::alter::Alteration;
use crate::catalog::{Table, TableId, TableSpec};
use crate::draft::Draft;
use crate::partitions;
use crate::paths::{Entry, Node, View};
use crate::state::{Change, TableState};
use std::sync::Arc;
use std::time::SystemTime;
use weir_types::access::Rights;
use weir_types::{Error, Result, bail, error, suggestion};

impl Transaction {
    /// The answer is a read, whether or not there is such a table. So are those of [`Self::view`] and [`Self::list`].
    pub fn table(&self, path: &str) -> Option<Arc<Table>> {
        if let Node::Table(id) = self.node(path)? { self.definition(*id).ok() } else { None }
    }

    /// This is not a read.
    pub fn table_by_id(&self, table: TableId) -> Option<Arc<Table>> {
        self.definition(table).ok()
    }

    pub fn view(&self, path: &str) -> Option<Arc<View>> {
        if let Node::View(view) = self.node(path)? { Some(view.clone()) } else { None }
    }

    /// Every table, in order of path. This is not a read.
    pub fn tables(&self) -> Vec<Arc<Table>> {
        let table = |node: &Node| if let Node::Table(id) = node { self.definition(*id).ok() } else { None };
        self.paths.0.iter().filter(|(path, _)| self.has_right_on(path)).filter_map(|(_, node)| table(node)).collect()
    }

    /// Those of one kind, such as "view", or with "path" all of them. This is not a read.
    pub fn paths_of<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a String> {
        let of_kind = self.paths.0.iter().filter(move |(_, node)| kind == "path" || node.kind() == kind);
        of_kind.map(|(path, _)| path).filter(|path| self.shows(path))
    }

    /// Says that nothing of that kind is at `path`, and suggests one that the principal may see.
    pub fn absent(&self, kind: &str, path: &str) -> Error {
        error!(Scheme, "{kind} `{path}` does not exist{}", suggestion(path, self.paths_of(kind)))
    }

    /// The children of a directory by name, or `None` if there is no such directory. The root is `""`.
    pub fn list(&self, directory: &str) -> Option<Vec<Entry>> {
        self.path_reads.lock().listed.insert(directory.into());
        let entry = |(name, node): (&str, &Node)| match node {
            Node::Directory => Some(Entry::Directory(name.into())),
            Node::Table(id) => self.definition(*id).ok().map(Entry::Table),
            Node::View(view) => Some(Entry::View(view.clone())),
            Node::Topic(id) => self.topic_by_id(*id).map(Entry::Topic),
            Node::Transfer(id) => self.transfer_by_id(*id).map(Entry::Transfer),
        };
        let shows = |(name, _): &(&str, &Node)| self.shows(format!("{directory}/{name}").trim_start_matches('/'));
        let children = self.paths.children(directory).filter(shows).filter_map(entry);
        (self.paths.is_directory(directory) && self.shows(directory)).then(|| children.collect())
    }

    /// Changes with every commit that changes a path or a definition. `None` once this transaction has done so.
    pub fn catalog_version(&self) -> Option<u64> {
        let changed = !self.paths.0.ptr_eq(&self.snapshot.paths.0)
            || !self.views.ptr_eq(&self.snapshot.views)
            || !Arc::ptr_eq(&self.accounts, &self.snapshot.accounts)
            || self.drafts.values().any(Draft::is_altered)
            || self.topics.changes.iter().any(Change::changes_catalog);
        (!changed).then_some(self.snapshot.catalog_commit)
    }

    pub fn create_table(&mut self, spec: &TableSpec) -> Result<Arc<Table>> {
        let table = Arc::new(Table::define(TableId(self.shared.new_id()), spec)?);
        let splits = partitions::initial_splits(&table, &spec.partitions)?;
        let before = (self.paths.clone(), self.accounts.clone());
        self.link(&table.path, Node::Table(table.id), Rights::CREATE_TABLE)?;
        self.drafts.insert(table.id, Draft::of_new_table(TableState::new(table.clone(), splits), &self.cancel));
        let altered =
            spec.alterations.iter().try_fold(table.clone(), |table, alteration| self.alter_table(table.id, alteration));
        altered.inspect_err(|_| {
            (self.paths, self.accounts) = before;
            self.drafts.remove(&table.id);
        })
    }

    /// Gives the new definition. No alteration rewrites rows. An index is built here, while others go on
    /// writing; they wait only for the commit, which catches up with them.
    pub fn alter_table(&mut self, table: TableId, alteration: &Alteration) -> Result<Arc<Table>> {
        let from = self.definition(table)?.path.clone();
        self.require(&from, alteration.rights())?;
        let Alteration::Rename(to) = alteration else { return self.redefine(table, alteration) };
        let made = self.require_to_move(&from, to)?;
        let moved = self.redefine(table, alteration)?;
        self.move_permissions(&from, to);
        self.own(made);
        Ok(moved)
    }

    fn redefine(&mut self, table: TableId, alteration: &Alteration) -> Result<Arc<Table>> {
        let (old, shared) = (self.definition(table)?, self.shared.clone());
        if let Some(view) = self.view_table(table) {
            return self.alter_view(&view, alteration);
        } else if self.is_physical(table) && !matches!(alteration, Alteration::Rename(_)) {
            bail!(Unsupported, "`{}` is a physical table, which does not support {}", old.path, alteration.kind());
        }
        let altered = Arc::new(old.altered(alteration, || TableId(shared.new_id()))?);
        let paths = if let Alteration::Rename(path) = alteration {
            self.paths.renamed(&old, path)?
        } else {
            self.paths.clone()
        };
        self.draft(table)?.define(&shared, altered.clone(), alteration.is_plain())?;
        self.paths = paths;
        Arc::make_mut(&mut self.topics.seen).follow(&altered);
        Ok(altered)
    }

    pub fn drop_table(&mut self, table: TableId) -> Result<()> {
        let path = &self.definition(table)?.path;
        self.require(path, Rights::REMOVE_SCHEMA)?;
        if let Some(view) = self.view_table(table) {
            return self.drop_view_table(&view);
        } else if let Some(view) = self.views_of(table).unwrap_or_default().first() {
            bail!(Scheme, "`{path}` holds the rows of view tables, such as `{}`; drop those first", view.table.path);
        } else if self.all_views_of(table).is_some_and(|views| !views.is_empty()) {
            bail!(Unauthorized, "`{path}` holds the rows of other users' view tables");
        }
        self.drop_changefeeds(table)?;
        self.unlink(path)?;
        self.drafts.remove(&table);
        self.dropped.extend(self.snapshot.tables.get(&table).cloned());
        Ok(())
    }

    pub fn create_view(&mut self, path: &str, text: &str) -> Result<()> {
        let view =
            View { path: path.into(), text: text.into(), created: SystemTime::now().max(SystemTime::UNIX_EPOCH) };
        self.link(path, Node::View(Arc::new(view)), Rights::CREATE_TABLE)
    }

    pub fn drop_view(&mut self, path: &str) -> Result<()> {
        self.require(path, Rights::REMOVE_SCHEMA)?;
        self.view(path).ok_or_else(|| self.absent("view", path))?;
        self.unlink(path)
    }

    /// Creates its parents too. Whether it was missing.
    pub fn create_directory(&mut self, path: &str) -> Result<bool> {
        if path.is_empty() || self.node(path) == Some(&Node::Directory) {
            return Ok(false);
        }
        self.link(path, Node::Directory, Rights::CREATE_DIRECTORY).map(|()| true)
    }

    /// It must be empty.
    pub fn remove_directory(&mut self, path: &str) -> Result<()> {
        self.require(path, Rights::REMOVE_SCHEMA)?;
        match self.node(path) {
            Some(Node::Directory) => self.unlink(path),
            Some(_) => bail!(Scheme, "`{path}` is not a directory"),
            None if path.is_empty() => bail!(Scheme, "the database itself cannot be removed"),
            None => Err(self.absent("directory", path)),
        }
    }

    /// `None` also for what the principal may not know about.
    pub(crate) fn node(&self, path: &str) -> Option<&Node> {
        self.path_reads.lock().paths.insert(path.into());
        self.paths.0.get(path).filter(|_| self.shows(path))
    }

    pub(crate) fn link(&mut self, path: &str, node: Node, right: Rights) -> Result<()> {
        let made = self.require_to_create(path, right)?;
        self.paths.insert(path, node).map(|()| self.own(made))
    }

    pub(crate) fn unlink(&mut self, path: &str) -> Result<()> {
        self.node(path);
        self.paths.remove(path).map(|()| drop(Accounts::take_acls(&mut self.accounts, path)))
    }
}
