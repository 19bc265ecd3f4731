//! Managing users, groups and permissions. The store decides who may.

use crate::Session;
use serde::{Deserialize, Serialize};
use std::time::{Duration, SystemTime};
use weir_auth::token::{self, Token};
use weir_auth::{password, service_key};
use weir_store::{Accounts, Principal, Role, Transaction};
use weir_types::access::{ADMINS, PermissionChange, Permissions, RoleAction, RoleChange};
use weir_types::{Result, bail, error};
use weir_yql::normalize_path;

const MAX_TOKEN_LIFETIME: Duration = Duration::from_secs(366 * 24 * 3600);

/// Who a caller is.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Identity {
    /// Empty for a caller who has not logged in.
    pub user: String,
    pub groups: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct UserDescription {
    pub name: String,
    pub may_log_in: bool,
    pub has_password: bool,
    /// With those that it is in through others.
    pub groups: Vec<String>,
    /// Ids, and when they were made.
    pub keys: Vec<(String, SystemTime)>,
}

pub fn change_roles(transaction: &mut Transaction, changes: &[RoleChange]) -> Result<()> {
    for change in changes {
        let action = match &change.action {
            RoleAction::SetPassword(Some(plain)) => RoleAction::SetPassword(Some(password::hash(plain)?)),
            RoleAction::AddKey { public_key, .. } => {
                service_key::check_public_key(public_key).map(|()| change.action.clone())?
            }
            other => other.clone(),
        };
        transaction.change_role(&RoleChange { action, ..change.clone() })?;
    }
    retry_refused(transaction, changes.iter().any(|change| matches!(change.action, RoleAction::AddMember(_))))
}

pub fn change_permissions(transaction: &mut Transaction, path: &str, changes: &[PermissionChange]) -> Result<()> {
    transaction.change_permissions(path, changes)?;
    let only_takes =
        |change: &PermissionChange| matches!(change, PermissionChange::Revoke(..) | PermissionChange::Clear);
    retry_refused(transaction, !changes.iter().all(only_takes))
}

/// A new right may be what a stopped transfer was waiting for.
fn retry_refused(transaction: &mut Transaction, may_add_rights: bool) -> Result<()> {
    let accounts = transaction.accounts().clone();
    transaction
        .retry_transfers(|transfer| may_add_rights && accounts.runner_of(&transfer.path) != Principal::Administrator)
}

/// Those that the caller may know about: all for an administrator, and else the caller alone.
pub fn users(transaction: &Transaction) -> Vec<UserDescription> {
    let (accounts, sees_all) = (transaction.accounts(), transaction.is_administrator());
    let shown = accounts.roles().filter(|role| sees_all || transaction.principal() == Principal::Role(role.id));
    let describe = |role: &Role| {
        let login = role.login.as_ref()?;
        Some(UserDescription {
            name: role.name.clone(),
            may_log_in: login.is_allowed,
            has_password: login.password_hash.is_some(),
            groups: group_names(accounts, role),
            keys: login.keys.iter().map(|(id, key)| (id.clone(), key.created)).collect(),
        })
    };
    shown.filter_map(|role| describe(role)).collect()
}

fn group_names(accounts: &Accounts, role: &Role) -> Vec<String> {
    let groups = accounts.with_groups(role.id).into_iter().skip(1);
    groups.filter_map(|id| Some(accounts.role(id)?.name.clone())).collect()
}

pub fn token_for(role: &Role, lifetime: Duration) -> Result<Token> {
    match &role.login {
        Some(login) if login.is_allowed => token::issue(role.id.0, &role.name, &login.token_key, lifetime),
        Some(_) => bail!(Unauthenticated, "user `{}` may not log in", role.name),
        None => bail!(BadRequest, "`{}` is a group, and only users log in", role.name),
    }
}

impl Session<'_> {
    pub fn identity(&self) -> Identity {
        let accounts = self.engine.store.accounts();
        let role = if let Principal::Role(id) = self.caller.principal { accounts.role(id) } else { None };
        match (role, self.caller.principal) {
            (Some(role), _) => Identity { user: role.name.clone(), groups: group_names(&accounts, role) },
            (_, Principal::Administrator) => Identity { user: String::new(), groups: vec![ADMINS.into()] },
            _ => Identity { user: String::new(), groups: Vec::new() },
        }
    }

    pub fn users(&self) -> Result<Vec<UserDescription>> {
        self.read_catalog(|transaction| Ok(users(transaction)))
    }

    /// All or none.
    pub fn change_roles(&self, changes: &[RoleChange]) -> Result<()> {
        self.change_catalog("", |transaction, _| change_roles(transaction, changes))
    }

    /// Were users to issue their own, a token could renew itself for ever.
    pub fn issue_token(&self, user: &str, lifetime: Duration) -> Result<Token> {
        if !(Duration::from_secs(1)..=MAX_TOKEN_LIFETIME).contains(&lifetime) {
            bail!(BadRequest, "a token may last from a second to a year");
        }
        self.read_catalog(|transaction| {
            transaction.require_administrator("issue a token; `weir auth get-token` prints your own")?;
            let role = transaction.accounts().role_named(user);
            token_for(role.ok_or_else(|| error!(Scheme, "user `{user}` does not exist"))?, lifetime)
        })
    }

    pub fn permissions(&self, path: &str) -> Result<Permissions> {
        let path = normalize_path("", path)?;
        self.read_catalog(|transaction| transaction.permissions(&path))
    }

    pub fn change_permissions(&self, path: &str, changes: &[PermissionChange]) -> Result<()> {
        self.change_catalog(path, |transaction, path| change_permissions(transaction, path, changes))
    }
}
