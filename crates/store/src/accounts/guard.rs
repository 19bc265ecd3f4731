//! The one place where rights are checked: every call of a transaction that touches an object comes through here.
//!
//! A right must be held in the transaction's snapshot, now, and again at commit. What a caller has used is kept in
//! its [`Pass`], so that work which is already running can be ended when a right goes.

use super::{Accounts, Acl, Principal, ancestors};
use crate::catalog::{Table, TableId, TableSpec};
use crate::paths::Node;
use crate::state::State;
use crate::transaction::Transaction;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use weir_types::access::Rights;
use weir_types::{Result, bail, error};

/// A principal, and the rights that it has used. Clones share those.
#[derive(Clone)]
pub struct Pass {
    principal: Principal,
    /// `None` for a principal that cannot lose a right.
    used: Option<Arc<Mutex<BTreeMap<String, Used>>>>,
}

#[derive(Clone, Copy)]
struct Used {
    rights: Rights,
    table: Option<Anchor>,
}

/// The table that a path is or is a changefeed of, and the length of that table's path. It may be renamed.
type Anchor = (TableId, usize);

/// The answer to a check, for a reader that may never need it.
#[derive(Clone)]
pub(crate) struct Permit(Option<Arc<Answer>>);

type Answer = (Pass, Option<Anchor>, Result<()>);

/// What a transaction's changes to users and permissions were worked out from.
#[derive(Default)]
pub(crate) struct AccountReads {
    pub everything: bool,
    /// For these, the roles and the permissions on, above and below them.
    pub paths: Vec<String>,
}

impl AccountReads {
    pub fn validate(&self, snapshot: &Accounts, latest: &Accounts) -> Result<()> {
        let is_same = |path: &String| {
            snapshot.roles.ptr_eq(&latest.roles)
                && ancestors(path).all(|path| snapshot.acls.get(path) == latest.acls.get(path))
                && snapshot.acls_below(path).eq(latest.acls_below(path))
        };
        if self.everything || !self.paths.iter().all(is_same) {
            bail!(Aborted, "users or permissions were changed while this transaction used them; retry");
        }
        Ok(())
    }
}

impl Pass {
    pub fn new(principal: Principal) -> Self {
        Self { principal, used: matches!(principal, Principal::Role(_)).then(Arc::default) }
    }

    /// For a caller who has logged in, and whose work must end once it could not do so again.
    pub fn connected(principal: Principal) -> Self {
        let pass = Self::new(principal);
        pass.note("", Used { rights: Rights::CONNECT, table: None });
        pass
    }

    pub fn principal(&self) -> Principal {
        self.principal
    }

    pub fn is_revocable(&self) -> bool {
        self.used.is_some()
    }

    /// Fails if a right that was used is gone. A path that is gone took its permissions along, and does not count.
    pub(crate) fn check(&self, state: &State) -> Result<()> {
        let Some(used) = &self.used else { return Ok(()) };
        used.lock().iter().try_for_each(|(path, own)| state.check_moved(self.principal, path, *own))
    }

    fn note(&self, path: &str, new: Used) {
        let Some(used) = &self.used else { return };
        let mut used = used.lock();
        match used.get_mut(path) {
            Some(known) => *known = Used { rights: known.rights | new.rights, ..new },
            None => drop(used.insert(path.into(), new)),
        }
    }
}

impl Permit {
    pub const UNLIMITED: Self = Self(None);

    pub fn use_to_read(&self, path: &str) -> Result<()> {
        let Some((pass, table, outcome)) = self.0.as_deref() else { return Ok(()) };
        outcome.clone().map(|()| pass.note(path, Used { rights: Rights::SELECT_ROW, table: *table }))
    }
}

impl State {
    fn anchor_of(&self, path: &str) -> Option<Anchor> {
        ancestors(path).take(2).find_map(|own| match self.paths.0.get(own)? {
            Node::Table(id) => Some((*id, own.len())),
            _ => None,
        })
    }

    /// Checks rights on what was at a path, wherever that is now.
    fn check_moved(&self, principal: Principal, path: &str, used: Used) -> Result<()> {
        let moved = used.table.and_then(|(id, length)| {
            let (old, rest) = path.split_at(length);
            Some(&self.tables.get(&id)?.table.path).filter(|new| *new != old).map(|new| format!("{new}{rest}"))
        });
        let path = moved.as_deref().unwrap_or(path);
        if self.has_path(path) { self.accounts.check(principal, path, used.rights) } else { Ok(()) }
    }

    /// Changefeeds count.
    fn has_path(&self, path: &str) -> bool {
        let is_feed = |(table, name): (&str, &str)| match self.paths.0.get(table) {
            Some(Node::Table(id)) => self.topics.feeds_of(*id).iter().any(|feed| feed.name() == name),
            _ => false,
        };
        path.is_empty() || self.paths.0.contains_key(path) || path.rsplit_once('/').is_some_and(is_feed)
    }
}

impl Transaction {
    pub fn principal(&self) -> Principal {
        self.pass.principal
    }

    /// Goes on under another pass of the same principal, which takes over what this one has used.
    pub fn continue_with(&mut self, pass: &Pass) -> Result<()> {
        if pass.principal != self.pass.principal {
            bail!(Unauthorized, "the transaction is another user's");
        }
        let used = self.pass.used.iter().flat_map(|used| used.lock().clone());
        used.for_each(|(path, own)| pass.note(&path, own));
        self.pass = pass.clone();
        self.pass.check(&self.shared.latest())
    }

    /// For choosing among objects. It allows nothing by itself.
    pub fn may(&self, path: &str, rights: Rights) -> bool {
        self.accounts.rights(self.principal(), path).contains(rights)
    }

    /// Fails unless the principal has these rights on the path.
    pub fn require(&self, path: &str, rights: Rights) -> Result<()> {
        if !self.pass.is_revocable() {
            return Ok(());
        }
        self.accounts.check(self.principal(), path, rights)?;
        // What comes from owning something that this transaction made cannot be revoked yet.
        if Arc::ptr_eq(&self.accounts, &self.snapshot.accounts)
            || self.snapshot.accounts.check(self.principal(), path, rights).is_ok()
        {
            // Noted first, so that a revocation is either seen below or sees this.
            self.pass.note(path, Used { rights, table: self.snapshot.anchor_of(path) });
        }
        let latest = self.shared.latest();
        if Arc::ptr_eq(&latest.accounts, &self.snapshot.accounts) { Ok(()) } else { self.pass.check(&latest) }
    }

    /// Fails for a path that the principal may not know about, whether or not it exists.
    pub fn require_visible(&self, path: &str) -> Result<()> {
        if self.shows(path) { Ok(()) } else { Err(self.accounts.refusal(self.principal(), path, None)) }
    }

    pub fn is_administrator(&self) -> bool {
        [&self.accounts, &self.shared.latest().accounts].iter().all(|own| own.is_administrator(self.principal()))
    }

    /// `what` completes "only an administrator can".
    pub fn require_administrator(&self, what: &str) -> Result<()> {
        if !self.is_administrator() {
            bail!(Unauthorized, "only an administrator can {what}");
        }
        self.require("", Rights::ALL - Rights::CONNECT)
    }

    /// A path also shows as the way to something below it, and then only by its name.
    pub fn has_right_on(&self, path: &str) -> bool {
        !(self.accounts.rights(self.principal(), path) & Rights::ON_OBJECTS).is_empty()
    }

    pub(crate) fn shows(&self, path: &str) -> bool {
        self.accounts.shows(self.principal(), path)
    }

    /// A physical table's rows are its views' rows too.
    pub(crate) fn require_on_rows(&self, table: TableId, rights: Rights) -> Result<()> {
        if !self.pass.is_revocable() {
            return Ok(());
        }
        let path = &self.definition(table)?.path;
        self.require(path, rights)?;
        if self.all_views_of(table).iter().flatten().any(|view| self.require(&view.table.path, rights).is_err()) {
            bail!(Unauthorized, "`{path}` is a physical table, so this takes {rights} on each of its views too");
        }
        Ok(())
    }

    pub(crate) fn permit_to_read(&self, path: &str) -> Permit {
        Permit(self.pass.is_revocable().then(|| {
            let used = Used { rights: Rights::SELECT_ROW, table: self.snapshot.anchor_of(path) };
            let now = self.shared.latest().check_moved(self.principal(), path, used);
            Arc::new((self.pass.clone(), used.table, self.accounts.check(self.principal(), path, used.rights).and(now)))
        }))
    }

    /// Checks that the path may be made, with the directories that it needs. Gives those of them that are missing.
    pub(crate) fn require_to_create(&self, path: &str, right: Rights) -> Result<Vec<String>> {
        let is_missing = |path: &&str| !path.is_empty() && !self.paths.0.contains_key(*path);
        let directories: Vec<_> = ancestors(path).skip(1).take_while(is_missing).collect();
        let parent = ancestors(path).nth(directories.len() + 1).unwrap_or_default();
        let needed = if directories.is_empty() { right } else { right | Rights::CREATE_DIRECTORY };
        // Were the refusal to name the parent, it would tell which directories exist.
        self.require(parent, needed).map_err(|error| self.require_visible(path).err().unwrap_or(error))?;
        // The owner of a table in that place would get the transfer's messages.
        for (transfer, _) in self.topics.seen.transfers.values() {
            if transfer.target == path || transfer.dead_letter_table.as_deref() == Some(path) {
                let reads = self.require(&self.topics.seen.by_id[&transfer.source].topic.path, Rights::SELECT_ROW);
                reads.map_err(|_| {
                    error!(Unauthorized, "a transfer writes to `{path}`, so this takes SELECT ROW on its topic")
                })?;
            }
        }
        Ok(directories.into_iter().chain([path]).map(Into::into).collect())
    }

    /// Makes the principal the owner of what it has made.
    pub(crate) fn own(&mut self, paths: Vec<String>) {
        let Principal::Role(id) = self.principal() else { return };
        for path in paths {
            Arc::make_mut(&mut self.accounts).set_acl(path, Some(Acl { owner: Some(id), ..Acl::default() }.into()));
        }
    }

    /// Checks a move, and gives the directories that it will make. It changes what the table inherits, so it takes
    /// the right to read as well.
    pub(crate) fn require_to_move(&self, from: &str, to: &str) -> Result<Vec<String>> {
        self.require(from, Rights::REMOVE_SCHEMA | Rights::SELECT_ROW)?;
        let mut made = self.require_to_create(to, Rights::CREATE_TABLE)?;
        made.pop();
        // What the principal may do in the new place has no bearing on a move of its own.
        if let Some(used) = &self.pass.used {
            used.lock().entry(from.into()).and_modify(|own| own.table = None);
        }
        Ok(made)
    }

    pub(crate) fn move_permissions(&mut self, from: &str, to: &str) {
        self.account_reads.paths.push(from.into());
        for (rest, acl) in Accounts::take_acls(&mut self.accounts, from) {
            Arc::make_mut(&mut self.accounts).set_acl(format!("{to}{rest}"), Some(acl));
        }
    }

    /// Puts a new, empty table in the place of one, with the same owner and permissions.
    pub fn replace_table(&mut self, old: &Table, spec: &TableSpec) -> Result<Arc<Table>> {
        let acl = self.accounts.acls.get(&old.path).map(|acl| Acl::clone(acl));
        self.drop_table(old.id)?;
        let table = self.create_table(spec)?;
        self.account_reads.paths.push(old.path.clone());
        if acl.is_some() || self.accounts.acls.contains_key(&table.path) {
            Arc::make_mut(&mut self.accounts).set_acl(table.path.clone(), acl.map(Arc::new));
        }
        Ok(table)
    }
}
