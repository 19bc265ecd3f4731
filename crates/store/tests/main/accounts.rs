//! Users and permissions across restarts, and against transactions that run meanwhile.

use crate::durability::fixture;
use crate::support::*;
use weir_files::{Loss, SimDisk};
use weir_store::{Alteration, Pass, Principal, Scan, Store, Transaction};
use weir_types::access::{PermissionChange, Rights, RoleAction, RoleChange, RoleKind, Secret};
use weir_types::{ErrorKind, Result};

fn role(kind: RoleKind, name: &str, action: RoleAction) -> RoleChange {
    RoleChange { kind, name: name.into(), action }
}

fn commit(store: &Store, change: impl FnOnce(&mut Transaction) -> Result<()>) {
    let mut transaction = store.begin();
    change(&mut transaction).unwrap();
    transaction.commit().unwrap().wait().unwrap();
}

fn permit(store: &Store, path: &str, change: fn(String, Rights) -> PermissionChange, rights: Rights) {
    commit(store, |transaction| transaction.change_permissions(path, &[change("team".into(), rights)]));
}

/// `ann` is in `team`, which may read `d`. She owns `mine`, and `d/closed` inherits nothing.
fn populate(store: &Store) {
    commit(store, |transaction| {
        let key = RoleAction::AddKey { id: "k".into(), public_key: "pem".into() };
        let changes = [
            role(RoleKind::User, "ann", RoleAction::Create),
            role(RoleKind::User, "ann", RoleAction::SetPassword(Some(Secret("hash".into())))),
            role(RoleKind::User, "ann", key),
            role(RoleKind::Group, "team", RoleAction::Create),
            role(RoleKind::Group, "team", RoleAction::AddMember("ann".into())),
        ];
        changes.iter().try_for_each(|change| transaction.change_role(change))?;
        ["d/t", "d/closed", "d-2/t", "mine"]
            .iter()
            .try_for_each(|path| transaction.create_table(&spec(path, &["id"])).map(drop))?;
        transaction.change_permissions("d/closed", &[PermissionChange::Inherit(false)])?;
        transaction.change_permissions("mine", &[PermissionChange::Owner("ann".into())])
    });
    permit(store, "d", PermissionChange::Grant, Rights::SELECT_ROW);
}

fn as_ann(store: &Store) -> Transaction {
    store.begin_as(&Pass::connected(Principal::Role(store.accounts().role_named("ann").unwrap().id)))
}

fn assert_populated(store: &Store) {
    let (ann, accounts) = (as_ann(store), store.accounts());
    assert_eq!(ann.tables().iter().map(|table| &*table.path).collect::<Vec<_>>(), ["d/t", "mine"]);
    assert!(ann.may("d/t", Rights::SELECT_ROW) && !ann.may("d/t", Rights::UPDATE_ROW) && ann.may("mine", Rights::ALL));
    let login = accounts.role_named("ann").unwrap().login.as_ref().unwrap();
    assert_eq!((&*login.password_hash.as_ref().unwrap().0, &*login.keys["k"].pem), ("hash", "pem"));
}

#[test]
fn they_survive_a_power_loss_and_a_checkpoint() {
    let disk = SimDisk::default();
    let store = open(&disk, tiny()).unwrap();
    populate(&store);
    assert_populated(&open(&disk.reboot(Loss::Unsynced), tiny()).unwrap());

    let disk = SimDisk::default();
    let store = open(&disk, tiny()).unwrap();
    populate(&store);
    commit(&store, |transaction| transaction.change_permissions("", &[PermissionChange::Clear]));
    store.flush().unwrap();
    let store = open(&disk.reboot(Loss::Unsynced), tiny()).unwrap();
    assert_populated(&store);
    assert!(!as_ann(&store).may("", Rights::CONNECT));
}

/// The log in `version_1_accounts` holds roles and permissions. Never regenerate it.
#[test]
fn version_1_accounts_still_open() {
    assert_populated(&open(&fixture("version_1_accounts"), tiny()).unwrap());
}

#[test]
fn an_open_transaction_loses_a_right_at_once() {
    let store = open(&SimDisk::default(), tiny()).unwrap();
    populate(&store);
    let table = store.begin().table("d/t").unwrap().id;
    let (mut reading, mut writing) = (as_ann(&store), as_ann(&store));
    writing.scan(table, &Scan::of(ALL)).unwrap();
    writing.alter_table(store.begin().table("mine").unwrap().id, &Alteration::DropColumn("n".into())).unwrap();
    permit(&store, "d", PermissionChange::Revoke, Rights::SELECT_ROW);
    assert_eq!(reading.scan(table, &Scan::of(ALL)).err().unwrap().kind, ErrorKind::Unauthorized);
    assert_eq!(writing.commit().err().unwrap().kind, ErrorKind::Unauthorized);
}

#[test]
fn no_race_leaves_a_grant_behind_or_undoes_a_revocation() {
    let store = open(&SimDisk::default(), tiny()).unwrap();
    populate(&store);
    let mut replacing = store.begin();
    replacing.drop_table(replacing.table("d-2/t").unwrap().id).unwrap();
    replacing.create_table(&spec("d-2/t", &["id"])).unwrap();
    permit(&store, "d-2/t", PermissionChange::Grant, Rights::ALL);
    replacing.commit().unwrap().wait().unwrap();
    assert!(as_ann(&store).table("d-2/t").is_none());

    permit(&store, "d-2/t", PermissionChange::Grant, Rights::ALL);
    let mut moving = store.begin();
    moving.alter_table(moving.table("d-2/t").unwrap().id, &Alteration::Rename("moved".into())).unwrap();
    permit(&store, "d-2/t", PermissionChange::Revoke, Rights::ALL);
    assert_eq!(moving.commit().err().unwrap().kind, ErrorKind::Aborted);

    let [mut first, mut second] = [store.begin(), store.begin()];
    [&mut first, &mut second]
        .iter_mut()
        .for_each(|own| own.change_role(&role(RoleKind::User, "bob", RoleAction::Create)).unwrap());
    first.commit().unwrap().wait().unwrap();
    assert_eq!(second.commit().err().unwrap().kind, ErrorKind::Aborted);
}

#[test]
fn a_revocation_follows_a_table_that_was_renamed() {
    let store = open(&SimDisk::default(), tiny()).unwrap();
    populate(&store);
    let mut ann = as_ann(&store);
    let table = ann.table("d/t").unwrap().id;
    commit(&store, |own| own.alter_table(table, &Alteration::Rename("d/moved".into())).map(drop));
    assert!(ann.scan(table, &Scan::default()).is_ok());
    permit(&store, "d", PermissionChange::Revoke, Rights::SELECT_ROW);
    assert_eq!(ann.scan(table, &Scan::default()).err().unwrap().kind, ErrorKind::Unauthorized);
}
