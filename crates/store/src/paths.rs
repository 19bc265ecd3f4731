//! The tree of names: directories, tables, views, topics and transfers.
//!
//! Creating something creates the directories above it, and they stay until they are removed.

use crate::catalog::{Table, TableId};
use crate::maps::differences;
use crate::state::{Change, State};
use crate::topics::{Topic, TopicId, Transfer, TransferId};
use crate::views::ViewTable;
use imbl::OrdMap;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::SystemTime;
use weir_types::{Result, bail};

const MAX_PATH_BYTES: usize = 4096;
const SYSTEM_DIRECTORY: &str = ".sys";

/// A stored query. The store does not read its text.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct View {
    pub path: String,
    pub text: String,
    pub created: SystemTime,
}

/// A child of a directory.
#[derive(Debug, Clone, PartialEq)]
pub enum Entry {
    Directory(String),
    Table(Arc<Table>),
    View(Arc<View>),
    Topic(Arc<Topic>),
    Transfer(Arc<Transfer>),
}

/// Stored like [`Change`].
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Node {
    Directory,
    Table(TableId),
    View(Arc<View>),
    Topic(TopicId),
    Transfer(TransferId),
}

impl Node {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Directory => "directory",
            Self::Table(_) => "table",
            Self::View(_) => "view",
            Self::Topic(_) => "topic",
            Self::Transfer(_) => "transfer",
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Paths(pub OrdMap<String, Node>);

impl Paths {
    pub fn is_directory(&self, path: &str) -> bool {
        path.is_empty() || self.0.get(path) == Some(&Node::Directory)
    }

    /// Each with its name, in order.
    pub fn children<'a>(&'a self, directory: &str) -> impl Iterator<Item = (&'a str, &'a Node)> {
        let prefix = if directory.is_empty() { String::new() } else { format!("{directory}/") };
        let below = self.0.range(prefix.clone()..);
        below
            .map_while(move |(path, node)| Some((path.strip_prefix(&prefix)?, node)))
            .filter(|(name, _)| !name.contains('/'))
    }

    /// A directory may be inserted again.
    pub fn insert(&mut self, path: &str, node: Node) -> Result<()> {
        if path.split('/').next() == Some(SYSTEM_DIRECTORY) {
            bail!(Scheme, "`{SYSTEM_DIRECTORY}` is kept for system tables, so a {} cannot be at `{path}`", node.kind());
        }
        self.link(path, node)
    }

    /// As [`Self::insert`], for any path that a log may hold.
    pub fn link(&mut self, path: &str, node: Node) -> Result<()> {
        let kind = node.kind();
        if path.len() > MAX_PATH_BYTES {
            bail!(Scheme, "a {kind} path may have at most {MAX_PATH_BYTES} bytes");
        }
        if path.split('/').any(|name| matches!(name, "" | "." | "..")) || path.contains(char::is_control) {
            bail!(Scheme, "{path:?} is not a {kind} path; use names joined by `/`, such as `sales/orders`");
        }
        match self.0.get(path).map(Node::kind) {
            None => {}
            Some(_) if node == Node::Directory && self.is_directory(path) => return Ok(()),
            Some(found) if found == kind => bail!(Scheme, "{kind} `{path}` already exists"),
            Some(found) => bail!(Scheme, "`{path}` is a {found}, so a {kind} cannot have that path"),
        }
        for parent in path.match_indices('/').map(|(at, _)| &path[..at]) {
            match self.0.entry(parent.into()).or_insert(Node::Directory) {
                Node::Directory => {}
                found => bail!(Scheme, "`{parent}` is a {}, so `{path}` cannot be inside it", found.kind()),
            }
        }
        self.0.insert(path.into(), node);
        Ok(())
    }

    pub fn remove(&mut self, path: &str) -> Result<()> {
        if self.children(path).next().is_some() {
            bail!(Scheme, "directory `{path}` is not empty");
        }
        self.0.remove(path);
        Ok(())
    }

    pub fn renamed(&self, table: &Table, path: &str) -> Result<Self> {
        let mut paths = self.clone();
        paths.insert(path, Node::Table(table.id))?;
        paths.remove(&table.path).map(|()| paths)
    }

    /// What turns these paths into `later`: children go before their directory, and come after it.
    pub fn changes_to(&self, later: &Self) -> Vec<Change> {
        let (mut gone, mut added) = (Vec::new(), Vec::new());
        for (path, old, new) in differences(&self.0, &later.0, Node::eq) {
            gone.extend(old.map(|_| Change::Unlink(path.clone())));
            added.extend(new.map(|node| Change::Link(path.clone(), node.clone())));
        }
        gone.into_iter().rev().chain(added).collect()
    }
}

/// What a transaction has asked of the catalog, found or not.
#[derive(Default)]
pub(crate) struct PathReads {
    pub paths: BTreeSet<String>,
    pub listed: BTreeSet<String>,
    pub views: BTreeSet<TableId>,
    /// Physical tables whose views were listed.
    pub physical: BTreeSet<TableId>,
}

impl PathReads {
    /// Indexes and settings may have changed, since no result depends on them.
    pub fn validate(&self, snapshot: &State, latest: &State) -> Result<()> {
        if snapshot.catalog_commit == latest.catalog_commit {
            return Ok(());
        }
        let is_same = |path: &&String| match (snapshot.paths.0.get(*path), latest.paths.0.get(*path)) {
            (Some(Node::Table(id)), Some(Node::Table(now))) if id == now => {
                let [before, now] = [snapshot, latest].map(|state| state.definition(*id).map(|table| &table.columns));
                before == now
            }
            (before, now) => before == now,
        };
        let lists_same =
            |path: &&String| is_same(path) && snapshot.paths.children(path).eq(latest.paths.children(path));
        let has_views = !self.views.is_empty() || !self.physical.is_empty();
        let changed_views = has_views.then(|| differences(&snapshot.views, &latest.views, Arc::ptr_eq));
        let mut changed_views = changed_views.into_iter().flatten().filter_map(|(_, old, new)| old.or(new));
        let was_read =
            |view: &&Arc<ViewTable>| self.views.contains(&view.table.id) || self.physical.contains(&view.physical);
        match (self.paths.iter().find(|path| !is_same(path)))
            .or_else(|| self.listed.iter().find(|path| !lists_same(path)))
            .or_else(|| changed_views.find(was_read).map(|view| &view.table.path))
        {
            Some(path) => {
                bail!(Aborted, "`/local/{path}` was created, altered or dropped while this transaction used it; retry")
            }
            None => Ok(()),
        }
    }
}
