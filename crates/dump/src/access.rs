//! Permissions, users and groups, to and from a manifest.
//!
//! A restore gives nobody a right on what was there before it, and makes users only when asked to.

use crate::manifest::{self, Manifest};
use crate::{RestoreOptions, joined};
use std::collections::{BTreeMap, BTreeSet};
use weir_store::{Principal, Transaction};
use weir_types::Result;
use weir_types::access::{PermissionChange, Rights, RoleAction, RoleChange, RoleKind, Secret};
use weir_types::topic::TransferChange;

/// No role can have this name, which has a space.
const DROPPED_OWNER: &str = "(dropped owner)";

/// Of those `paths` that have any. They count from the manifest's root.
pub fn save_permissions<'a>(
    transaction: &Transaction,
    root: &str,
    paths: impl Iterator<Item = &'a String>,
) -> Result<BTreeMap<String, manifest::Permissions>> {
    let (known, mut saved) = (BTreeSet::from_iter(transaction.paths_with_permissions()), BTreeMap::new());
    for path in paths.filter(|path| known.contains(&joined(root, path))) {
        let own = transaction.permissions(&joined(root, path))?;
        let names = |rights: Rights| rights.names().into_iter().map(Into::into).collect();
        let granted = own.granted.into_iter().map(|(role, rights)| (role, names(rights))).collect();
        let had_owner = transaction.accounts().runner_of(&joined(root, path)) != Principal::Administrator;
        let owner = own.owner.or_else(|| had_owner.then(|| DROPPED_OWNER.into()));
        saved.insert(path.clone(), manifest::Permissions { owner, granted, inherits: own.inherits });
    }
    Ok(saved)
}

pub fn save_roles(transaction: &Transaction) -> Result<Vec<manifest::Role>> {
    transaction.require_administrator("dump users")?;
    let accounts = transaction.accounts();
    let roles = accounts.roles().map(|role| manifest::Role {
        name: role.name.clone(),
        groups: role.groups.iter().filter_map(|&id| Some(accounts.role(id)?.name.clone())).collect(),
        login: role.login.as_ref().map(|login| manifest::Login {
            allowed: login.is_allowed,
            password_hash: login.password_hash.clone().map(|hash| hash.0),
            public_keys: login.keys.iter().map(|(id, key)| (id.clone(), key.pem.clone())).collect(),
        }),
    });
    Ok(roles.collect())
}

/// Those that exist are left as they are.
pub fn restore_roles(transaction: &mut Transaction, roles: &[manifest::Role], notes: &mut Vec<String>) -> Result<()> {
    let (existing, new): (Vec<_>, Vec<_>) =
        roles.iter().partition(|role| transaction.accounts().role_named(&role.name).is_some());
    let kept = existing.iter().filter(|role| role.login.is_some());
    notes.extend(kept.map(|role| format!("User `{}` exists. It keeps its password, keys and groups.", role.name)));
    for manifest::Role { name, login, .. } in &new {
        let mut actions = vec![RoleAction::Create];
        if let Some(manifest::Login { allowed, password_hash, public_keys }) = login.clone() {
            actions.extend([RoleAction::AllowLogin(allowed), RoleAction::SetPassword(password_hash.map(Secret))]);
            actions.extend(public_keys.into_iter().map(|(id, public_key)| RoleAction::AddKey { id, public_key }));
        }
        let kind = if login.is_some() { RoleKind::User } else { RoleKind::Group };
        actions
            .into_iter()
            .try_for_each(|action| transaction.change_role(&RoleChange { kind, name: name.clone(), action }))?;
    }
    for (member, name) in new.iter().flat_map(|role| role.groups.iter().map(|group| (role.name.clone(), group.clone())))
    {
        transaction.change_role(&RoleChange { kind: RoleKind::Group, name, action: RoleAction::AddMember(member) })?;
    }
    Ok(())
}

/// A transfer that does not get its owner back would run with the administrator's rights.
pub fn pause_ownerless(
    transaction: &mut Transaction,
    (manifest, root): (&Manifest, &str),
    options: &RestoreOptions,
    notes: &mut Vec<String>,
) -> Result<()> {
    for saved in &manifest.transfers {
        let Some(owner) = manifest.permissions.get(&saved.path).and_then(|own| own.owner.as_ref()) else { continue };
        let (path, is_owned) =
            (joined(root, &saved.path), options.with_permissions && transaction.accounts().role_named(owner).is_some());
        if let Some(transfer) = transaction.transfer(&path).filter(|_| transaction.is_administrator() && !is_owned) {
            transaction.alter_transfer(transfer.id, &[TransferChange::Paused(true)])?;
            notes.push(format!("Transfer `{path}` is paused: its owner is missing, so it would run with your rights."));
        }
    }
    Ok(())
}

/// `is_new` tells whether this restore made a path.
pub fn restore_permissions(
    transaction: &mut Transaction,
    (manifest, root): (&Manifest, &str),
    options: &RestoreOptions,
    is_new: impl Fn(&str) -> bool,
    notes: &mut Vec<String>,
) -> Result<()> {
    let (accounts, gives_away, mut missing) =
        (transaction.accounts().clone(), transaction.is_administrator(), BTreeSet::new());
    let mut is_known = |name: &&String| {
        let found = accounts.role_named(name);
        missing.extend(found.is_none().then(|| (*name).clone()));
        found.is_some()
    };
    for (path, saved) in &manifest.permissions {
        let path = joined(root, path);
        let is_whole_database = path.is_empty() && manifest.root.is_empty() && options.with_users;
        if !is_new(&path) && !is_whole_database {
            continue;
        }
        let owner = saved.owner.as_ref().filter(|_| gives_away).filter(&mut is_known);
        let mut changes = vec![PermissionChange::Clear, PermissionChange::Inherit(saved.inherits)];
        for (role, rights) in saved.granted.iter().filter(|(role, _)| is_known(role)) {
            changes.push(PermissionChange::Grant(role.clone(), Rights::all_named(rights)?));
        }
        changes.extend(owner.cloned().map(PermissionChange::Owner));
        transaction.change_permissions(&path, &changes)?;
    }
    notes.extend(missing.iter().map(|name| format!("There is no user or group `{name}`, so its rights are left out.")));
    Ok(())
}
