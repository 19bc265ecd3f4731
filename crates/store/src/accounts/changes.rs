//! What a transaction can do to users, groups and permissions. It aborts if another has changed any meanwhile.

use super::{Accounts, Acl, Login, Principal, PublicKey, Role, RoleId};
use crate::paths::Node;
use crate::transaction::Transaction;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::SystemTime;
use weir_types::access::{PermissionChange, Permissions, Rights, RoleAction, RoleChange, RoleKind, Secret};
use weir_types::{Result, bail, error};

const MAX_NAME_BYTES: usize = 255;
const MAX_KEYS: usize = 32;

impl Transaction {
    /// As this transaction sees them. They hold secrets, and looking is not checked.
    pub fn accounts(&self) -> &Arc<Accounts> {
        &self.accounts
    }

    /// A password must already be a hash. Users may change their own and drop their keys; the rest is for administrators.
    pub fn change_role(&mut self, change: &RoleChange) -> Result<()> {
        let RoleChange { kind, name, action } = change;
        let found = self.accounts.role_named(name).cloned();
        let own = found.as_ref().filter(|role| self.principal() == Principal::Role(role.id));
        // A first password or a new key would turn a token that expires into access that does not.
        let is_self_service = own.and_then(|role| role.login.as_ref()).is_some_and(|login| match action {
            RoleAction::SetPassword(_) => login.password_hash.is_some(),
            _ => matches!(action, RoleAction::DropKey(_)),
        });
        if !is_self_service {
            self.require_administrator("manage users and groups")?;
        }
        self.account_reads.everything = true;
        let mut accounts = Accounts::clone(&self.accounts);
        match (action, found) {
            (RoleAction::Create, _) => accounts.create(*kind, name)?,
            (RoleAction::Drop { if_exists: true }, None) => return Ok(()),
            (_, None) => bail!(Scheme, "{kind} `{name}` does not exist"),
            (_, Some(role)) if role.kind() != *kind => bail!(Scheme, "`{name}` is a {}, not a {kind}", role.kind()),
            (_, Some(role)) => accounts.alter(Role::clone(&role), action)?,
        }
        self.accounts = accounts.into();
        Ok(())
    }

    pub fn permissions(&self, path: &str) -> Result<Permissions> {
        self.require_object(path)?;
        Ok(if self.has_right_on(path) {
            self.accounts.permissions(path)
        } else {
            Permissions { inherits: true, ..Default::default() }
        })
    }

    /// The paths that have an owner or permissions of their own, in order.
    pub fn paths_with_permissions(&self) -> Vec<String> {
        self.accounts.acls.keys().filter(|path| self.shows(path)).cloned().collect()
    }

    /// Nobody can grant or revoke a right that they lack. It takes every right to change the owner or the inheritance.
    pub fn change_permissions(&mut self, path: &str, changes: &[PermissionChange]) -> Result<()> {
        self.require_object(path)?;
        let mut acl = self.accounts.acls.get(path).map(|acl| Acl::clone(acl)).unwrap_or_default();
        // Checked without being kept in the pass, since these may be the very rights that go.
        let require = |rights: Rights| self.accounts.check(self.principal(), path, rights | Rights::GRANT);
        // These count only on the database itself.
        let counted = |rights: Rights| if path.is_empty() { rights } else { rights & Rights::ON_OBJECTS };
        let id = |name: &str| self.accounts.existing(name).map(|role| role.id);
        require(Rights::NONE)?;
        for change in changes {
            match change {
                PermissionChange::Grant(name, rights)
                | PermissionChange::Revoke(name, rights)
                | PermissionChange::Set(name, rights) => {
                    let granted = acl.granted.entry(id(name)?).or_default();
                    let (new, touched) = match change {
                        PermissionChange::Grant(..) => (*granted | *rights, *rights),
                        PermissionChange::Revoke(..) => (*granted - *rights, *granted & *rights),
                        _ => (*rights, *granted | *rights),
                    };
                    require(counted(touched))?;
                    *granted = new;
                }
                PermissionChange::Clear => {
                    std::mem::take(&mut acl.granted).into_values().try_for_each(|rights| require(counted(rights)))?;
                }
                PermissionChange::Inherit(inherits) => {
                    require(Rights::ON_OBJECTS)?;
                    acl.is_isolated = !inherits;
                }
                PermissionChange::Owner(name) => {
                    require(counted(Rights::ALL))?;
                    if matches!(self.node(path), Some(Node::Transfer(_))) && !self.is_administrator() {
                        bail!(Unauthorized, "a transfer runs as its owner, so only an administrator can give it away");
                    }
                    acl.owner = Some(id(name)?);
                }
            }
        }
        acl.granted.retain(|_, rights| !rights.is_empty());
        self.account_reads.paths.push(path.into());
        Arc::make_mut(&mut self.accounts).set_acl(path.into(), Some(acl.into()));
        Ok(())
    }

    fn require_object(&self, path: &str) -> Result<()> {
        self.require_visible(path)?;
        if !path.is_empty() && self.node(path).is_none() && self.topic(path).is_none() {
            return Err(self.absent("path", path));
        }
        Ok(())
    }
}

impl Accounts {
    fn existing(&self, name: &str) -> Result<&Arc<Role>> {
        self.role_named(name).ok_or_else(|| error!(Scheme, "there is no user or group `{name}`"))
    }

    fn check_free(&self, name: &str) -> Result<()> {
        let is_odd = |letter: char| letter.is_control() || letter.is_whitespace() || ":`".contains(letter);
        if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(is_odd) {
            bail!(
                BadRequest,
                "{name:?} is not a name: use 1 to {MAX_NAME_BYTES} bytes, with no space, `:` or backquote"
            );
        }
        // Otherwise `admins` could pass for the built-in group.
        match self.roles().find(|role| role.name.eq_ignore_ascii_case(name)) {
            Some(role) => bail!(Scheme, "{} `{}` already exists", role.kind(), role.name),
            None => Ok(()),
        }
    }

    fn create(&mut self, kind: RoleKind, name: &str) -> Result<()> {
        self.check_free(name)?;
        let id = RoleId(rand::random_range(RoleId::USERS.0 + 1..u64::MAX));
        let login = (kind == RoleKind::User).then(|| Login {
            is_allowed: true,
            password_hash: None,
            token_key: new_token_key(),
            keys: BTreeMap::new(),
        });
        self.put(Role { id, name: name.into(), groups: BTreeSet::new(), login });
        Ok(())
    }

    fn alter(&mut self, mut role: Role, action: &RoleAction) -> Result<()> {
        let name = &role.name;
        match (action, &mut role.login) {
            (RoleAction::Drop { .. } | RoleAction::Rename(_), _) if role.id <= RoleId::USERS => {
                bail!(Scheme, "`{name}` is a built-in group, which cannot be dropped or renamed")
            }
            (RoleAction::AddMember(_) | RoleAction::DropMember(_), _) if role.id == RoleId::USERS => {
                bail!(Scheme, "every user is in `{name}`, so its members cannot be changed")
            }
            (RoleAction::Drop { .. }, _) => {
                self.remove(role.id);
                return Ok(());
            }
            (RoleAction::Rename(name), _) => {
                self.set_role(role.id, None);
                self.check_free(name)?;
                role.name.clone_from(name);
            }
            (RoleAction::AddMember(member), None) => {
                role = self.member(member, |groups| groups.insert(role.id))?;
                if role.groups.iter().any(|&group| self.with_groups(group).contains(&role.id)) {
                    bail!(Scheme, "group `{member}` would be a member of itself");
                }
            }
            (RoleAction::DropMember(member), None) => role = self.member(member, |groups| groups.remove(&role.id))?,
            (RoleAction::SetPassword(hash), Some(login)) => {
                (login.password_hash, login.token_key) = (hash.clone(), new_token_key());
            }
            (RoleAction::AllowLogin(is_allowed), Some(login)) => login.is_allowed = *is_allowed,
            (RoleAction::AddKey { id, public_key }, Some(login)) => {
                if login.keys.len() >= MAX_KEYS {
                    bail!(BadRequest, "a user may have at most {MAX_KEYS} keys; drop one first");
                }
                let key = PublicKey { pem: public_key.clone(), created: SystemTime::now().max(SystemTime::UNIX_EPOCH) };
                if login.keys.insert(id.clone(), key).is_some() {
                    bail!(Scheme, "user `{name}` already has a key `{id}`");
                }
            }
            (RoleAction::DropKey(id), Some(login)) => {
                login.keys.remove(id).ok_or_else(|| error!(Scheme, "user `{name}` has no key `{id}`"))?;
                login.token_key = new_token_key();
            }
            _ => bail!(BadRequest, "that cannot be done to `{name}`: only users log in, and only groups have members"),
        }
        self.put(role);
        Ok(())
    }

    /// The role of this name, with its groups changed.
    fn member(&self, name: &str, change: impl FnOnce(&mut BTreeSet<RoleId>) -> bool) -> Result<Role> {
        let mut role = Role::clone(self.existing(name)?);
        change(&mut role.groups);
        Ok(role)
    }

    fn put(&mut self, role: Role) {
        self.set_role(role.id, Some(role.into()));
    }

    /// Its members and its grants go with it.
    fn remove(&mut self, id: RoleId) {
        self.set_role(id, None);
        for (_, role) in self.roles.clone().into_iter().filter(|(_, role)| role.groups.contains(&id)) {
            self.put(Role { groups: &role.groups - &BTreeSet::from([id]), ..Role::clone(&role) });
        }
        for (path, mut acl) in self.acls.clone().into_iter().filter(|(_, acl)| acl.granted.contains_key(&id)) {
            Arc::make_mut(&mut acl).granted.remove(&id);
            self.set_acl(path, Some(acl));
        }
    }
}

fn new_token_key() -> Secret {
    Secret(format!("{:032x}{:032x}", rand::random::<u128>(), rand::random::<u128>()))
}
