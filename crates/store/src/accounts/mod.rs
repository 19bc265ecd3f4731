//! Users, groups and permissions, and the one rule that says who may do what.
//!
//! A role's rights on a path are what it and its groups were granted there and on the directories above, up to one
//! that does not inherit. The owner of any of those has every right. `guard` applies the rule to transactions.

mod changes;
mod guard;

pub use guard::Pass;
pub(crate) use guard::{AccountReads, Permit};

use crate::maps::differences;
use crate::state::Change;
use imbl::OrdMap;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::SystemTime;
use weir_types::access::{ADMINS, Permissions, Rights, RoleKind, Secret, USERS};
use weir_types::{Error, Result, error};

/// Drawn at random, so that a new role never takes over what a dropped one had.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RoleId(pub u64);

impl RoleId {
    pub const ADMINS: Self = Self(0);
    pub const USERS: Self = Self(1);
}

/// On whose behalf a transaction runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Principal {
    /// Whoever can reach the data directory, and the server itself.
    Administrator,
    /// Has every right on every path, but cannot manage users.
    Anonymous,
    Role(RoleId),
}

/// Stored like [`Change`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Role {
    pub id: RoleId,
    pub name: String,
    /// Those that it was added to.
    pub groups: BTreeSet<RoleId>,
    /// `None` for a group.
    pub login: Option<Login>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Login {
    pub is_allowed: bool,
    pub password_hash: Option<Secret>,
    /// Signs the user's tokens, so that a new one ends them all.
    pub token_key: Secret,
    /// By id.
    pub keys: BTreeMap<String, PublicKey>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PublicKey {
    pub pem: String,
    pub created: SystemTime,
}

/// Stored like [`Change`].
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Acl {
    /// It stays when that role is dropped, so that its transfers run with no rights, not with the server's.
    owner: Option<RoleId>,
    granted: BTreeMap<RoleId, Rights>,
    is_isolated: bool,
}

#[derive(Clone)]
pub struct Accounts {
    roles: OrdMap<RoleId, Arc<Role>>,
    names: OrdMap<String, RoleId>,
    /// By path. Most paths have none.
    acls: OrdMap<String, Arc<Acl>>,
}

/// What a principal's rights are looked up by.
enum Standing {
    Unlimited,
    /// The role, and all that it is a member of. Empty once it is dropped.
    Roles(Vec<RoleId>),
}

impl Role {
    pub fn kind(&self) -> RoleKind {
        if self.login.is_some() { RoleKind::User } else { RoleKind::Group }
    }
}

impl Acl {
    fn rights_of(&self, roles: &[RoleId]) -> Rights {
        self.entries().filter(|(role, _)| roles.contains(role)).fold(Rights::NONE, |all, (_, own)| all | own)
    }

    fn entries(&self) -> impl Iterator<Item = (RoleId, Rights)> {
        let granted = self.granted.iter().map(|(&role, &rights)| (role, rights));
        granted.chain(self.owner.map(|owner| (owner, Rights::ALL)))
    }
}

/// A new database has the two built-in groups, and lets every user connect.
impl Default for Accounts {
    fn default() -> Self {
        let root = Acl { granted: [(RoleId::USERS, Rights::CONNECT)].into(), ..Acl::default() };
        let mut accounts = Self { roles: OrdMap::new(), names: OrdMap::new(), acls: OrdMap::new() };
        accounts.set_acl(String::new(), Some(root.into()));
        for (id, name) in [(RoleId::ADMINS, ADMINS), (RoleId::USERS, USERS)] {
            accounts.set_role(id, Some(Role { id, name: name.into(), groups: BTreeSet::new(), login: None }.into()));
        }
        accounts
    }
}

impl Accounts {
    pub fn role(&self, id: RoleId) -> Option<&Arc<Role>> {
        self.roles.get(&id)
    }

    pub fn role_named(&self, name: &str) -> Option<&Arc<Role>> {
        self.role(*self.names.get(name)?)
    }

    /// In order of name.
    pub fn roles(&self) -> impl Iterator<Item = &Arc<Role>> {
        self.names.values().filter_map(|&id| self.role(id))
    }

    /// The role itself, and then every group that it is in, directly or not.
    pub fn with_groups(&self, id: RoleId) -> Vec<RoleId> {
        let Some(role) = self.role(id) else { return Vec::new() };
        let (mut found, mut next) = (vec![id], 0);
        found.extend(role.login.is_some().then_some(RoleId::USERS));
        while let Some(role) = found.get(next).and_then(|&id| self.role(id)) {
            let new: Vec<_> = role.groups.iter().filter(|group| !found.contains(group)).collect();
            found.extend(new);
            next += 1;
        }
        found
    }

    pub fn is_administrator(&self, principal: Principal) -> bool {
        principal != Principal::Anonymous && matches!(self.standing(principal), Standing::Unlimited)
    }

    /// Whose rights the transfer at this path runs with.
    pub fn runner_of(&self, path: &str) -> Principal {
        self.acls.get(path).and_then(|acl| acl.owner).map_or(Principal::Administrator, Principal::Role)
    }

    /// Fails unless the principal has all these rights on the path, which need not exist.
    pub fn check(&self, principal: Principal, path: &str, needed: Rights) -> Result<()> {
        let lacking = needed - self.rights(principal, path);
        if lacking.is_empty() { Ok(()) } else { Err(self.refusal(principal, path, Some(lacking))) }
    }

    fn rights(&self, principal: Principal, path: &str) -> Rights {
        let Principal::Role(id) = principal else { return Rights::ALL };
        let rights = match self.standing(principal) {
            Standing::Unlimited => Rights::ALL,
            Standing::Roles(roles) => self.acls_over(path).fold(Rights::NONE, |all, acl| all | acl.rights_of(&roles)),
        };
        let may_log_in = self.role(id).and_then(|role| role.login.as_ref()).is_some_and(|login| login.is_allowed);
        if may_log_in { rights } else { rights - Rights::CONNECT }
    }

    /// A path shows to those with a right on it, or on something below it.
    fn shows(&self, principal: Principal, path: &str) -> bool {
        let Standing::Roles(roles) = self.standing(principal) else { return true };
        let has_right = |acl: &Acl| !(acl.rights_of(&roles) & Rights::ON_OBJECTS).is_empty();
        path.is_empty() || self.acls_over(path).any(has_right) || self.acls_below(path).any(|(_, acl)| has_right(acl))
    }

    /// The message is the same whether or not the path exists.
    fn refusal(&self, principal: Principal, path: &str, lacking: Option<Rights>) -> Error {
        let role = if let Principal::Role(id) = principal { self.role(id) } else { None };
        let Some(Role { name, login, .. }) = role.map(|role| &**role) else {
            return error!(Unauthorized, "the user was dropped");
        };
        let path = ["/local", path].join("/");
        let path = path.trim_end_matches('/');
        match lacking {
            Some(Rights::CONNECT) if login.as_ref().is_some_and(|login| !login.is_allowed) => {
                error!(Unauthorized, "user `{name}` may not log in")
            }
            Some(rights) => error!(Unauthorized, "`{name}` lacks {rights} on `{path}`; its owner can GRANT that"),
            None => error!(Unauthorized, "`{name}` has no right on `{path}`, or it does not exist"),
        }
    }

    fn permissions(&self, path: &str) -> Permissions {
        let name = |id: RoleId| Some(self.role(id)?.name.clone());
        let named = |entries: &mut dyn Iterator<Item = (RoleId, Rights)>| {
            let mut by_name = BTreeMap::<_, Rights>::new();
            for (name, rights) in entries.filter_map(|(id, rights)| Some((name(id)?, rights))) {
                by_name.entry(name).and_modify(|all| *all = *all | rights).or_insert(rights);
            }
            by_name.into_iter().collect()
        };
        let own = self.acls.get(path).cloned().unwrap_or_default();
        Permissions {
            owner: own.owner.and_then(name),
            granted: named(&mut own.granted.clone().into_iter()),
            effective: named(&mut self.acls_over(path).flat_map(Acl::entries)),
            inherits: !own.is_isolated,
        }
    }

    fn standing(&self, principal: Principal) -> Standing {
        let Principal::Role(id) = principal else { return Standing::Unlimited };
        let roles = self.with_groups(id);
        if roles.contains(&RoleId::ADMINS) { Standing::Unlimited } else { Standing::Roles(roles) }
    }

    /// Those that count for the path, nearest first.
    fn acls_over<'a>(&'a self, path: &'a str) -> impl Iterator<Item = &'a Acl> {
        let acls = ancestors(path).filter_map(|path| self.acls.get(path));
        acls.scan(false, |has_ended, acl| (!std::mem::replace(has_ended, acl.is_isolated)).then_some(&**acl))
    }

    fn acls_below(&self, path: &str) -> impl Iterator<Item = (&String, &Arc<Acl>)> {
        // `0` is the character after `/`.
        self.acls.range(format!("{path}/")..format!("{path}0"))
    }

    pub(crate) fn set_role(&mut self, id: RoleId, role: Option<Arc<Role>>) {
        // One commit may swap two names.
        if let Some(old) = self.roles.remove(&id).filter(|old| self.names.get(&old.name) == Some(&id)) {
            self.names.remove(&old.name);
        }
        if let Some(role) = role {
            self.names.insert(role.name.clone(), id);
            self.roles.insert(id, role);
        }
    }

    pub(crate) fn set_acl(&mut self, path: String, acl: Option<Arc<Acl>>) {
        match acl.filter(|acl| **acl != Acl::default()) {
            Some(acl) => drop(self.acls.insert(path, acl)),
            None => drop(self.acls.remove(&path)),
        }
    }

    /// Takes away the permissions of a path and of its changefeeds, each with the rest of its path.
    pub(crate) fn take_acls(accounts: &mut Arc<Self>, path: &str) -> Vec<(String, Arc<Acl>)> {
        let own = accounts.acls.get_key_value(path).into_iter().chain(accounts.acls_below(path));
        let taken: Vec<_> = own.map(|(own, acl)| (own[path.len()..].to_owned(), acl.clone())).collect();
        taken.iter().for_each(|(rest, _)| Arc::make_mut(accounts).set_acl(format!("{path}{rest}"), None));
        taken
    }

    /// What turns these accounts into `later`.
    pub(crate) fn changes_to(&self, later: &Self) -> Vec<Change> {
        let roles = differences(&self.roles, &later.roles, Arc::ptr_eq);
        let acls = differences(&self.acls, &later.acls, Arc::ptr_eq);
        let roles = roles.map(|(&id, _, role)| Change::Role(id, role.cloned()));
        roles.chain(acls.map(|(path, _, acl)| Change::Acl(path.clone(), acl.cloned()))).collect()
    }
}

/// The path, the directories above it, and last the root.
fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    let parent = |path: &str| (!path.is_empty()).then(|| path.rfind('/').unwrap_or(0));
    std::iter::successors(Some(path), move |path| Some(&path[..parent(path)?]))
}
