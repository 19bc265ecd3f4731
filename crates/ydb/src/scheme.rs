//! The Scheme service: directories, and who may do what on a path.

use crate::call::Call;
use crate::rpc::{Answer, Reply, Request, answer};
use std::time::SystemTime;
use weir_engine::{Object, ObjectKind, Session};
use weir_types::access::{PermissionChange, Rights};
use weir_types::{Result, bail, error};
use weir_wire::proto::VirtualTimestamp;
use weir_wire::proto::scheme::entry::Type;
use weir_wire::proto::scheme::modify_permissions_request::Inheritance;
use weir_wire::proto::scheme::permissions_action::Action;
use weir_wire::proto::scheme::*;

pub fn route(method: &str, request: Request) -> Reply {
    match method {
        "DescribePath" => request.operation(describe_path),
        "ListDirectory" => request.operation(list_directory),
        "MakeDirectory" => request.operation(make_directory),
        "RemoveDirectory" => request.operation(remove_directory),
        "ModifyPermissions" => request.operation(modify_permissions),
        _ => request.unsupported(),
    }
}

/// What is at a path, with its owner and permissions.
pub fn entry(session: &Session<'_>, path: &str) -> Result<Entry> {
    entry_of(session, session.object(path)?)
}

fn entry_of(session: &Session<'_>, Object { path, name, kind, created }: Object) -> Result<Entry> {
    let permissions = match kind {
        ObjectKind::SystemTable | ObjectKind::SystemDirectory | ObjectKind::Changefeed => Default::default(),
        _ => session.permissions(&path)?,
    };
    let listed = |granted: Vec<(String, Rights)>| {
        let names = |rights: Rights| rights.names().into_iter().map(String::from).collect();
        granted.into_iter().map(|(subject, rights)| Permissions { subject, permission_names: names(rights) }).collect()
    };
    let kind = match kind {
        ObjectKind::Directory | ObjectKind::SystemDirectory => Type::Directory,
        ObjectKind::Table => Type::Table,
        ObjectKind::ColumnTable => Type::ColumnTable,
        ObjectKind::View => Type::View,
        ObjectKind::Topic | ObjectKind::Changefeed => Type::Topic,
        ObjectKind::Transfer => Type::Transfer,
        ObjectKind::SystemTable => Type::SysView,
    };
    // YDB counts its steps in milliseconds.
    let plan_step =
        created.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok()).unwrap_or_default().as_millis();
    Ok(Entry {
        name,
        owner: permissions.owner.unwrap_or_default(),
        r#type: kind.into(),
        effective_permissions: listed(permissions.effective),
        permissions: listed(permissions.granted),
        size_bytes: 0,
        created_at: Some(VirtualTimestamp { plan_step: plan_step as u64, tx_id: 0 }),
    })
}

async fn describe_path(call: Call, request: DescribePathRequest) -> Answer {
    let entry = call.within(&request.operation_params).run(move |session| entry(session, &request.path)).await?;
    answer("Ydb.Scheme.DescribePathResult", &DescribePathResult { self_: Some(entry) })
}

async fn list_directory(call: Call, request: ListDirectoryRequest) -> Answer {
    let call = call.within(&request.operation_params);
    let listed = call.run(move |session| {
        let children = session.objects_in(&request.path)?.into_iter().map(|child| entry_of(session, child));
        // A child that was dropped since the listing has no permissions to show.
        let children =
            children.filter(|child| !matches!(child, Err(error) if error.kind == weir_types::ErrorKind::Scheme));
        Ok(ListDirectoryResult {
            self_: Some(entry(session, &request.path)?),
            children: children.collect::<Result<_>>()?,
        })
    });
    answer("Ydb.Scheme.ListDirectoryResult", &listed.await?)
}

async fn make_directory(call: Call, request: MakeDirectoryRequest) -> Answer {
    call.within(&request.operation_params).run(move |session| session.make_directory(&request.path).map(|_| None)).await
}

async fn remove_directory(call: Call, request: RemoveDirectoryRequest) -> Answer {
    let call = call.within(&request.operation_params);
    let removed = call.run(move |session| {
        let own = session.object(&request.path)?;
        if own.kind == ObjectKind::Directory && !own.path.is_empty() && !session.objects_in(&own.path)?.is_empty() {
            bail!(Scheme, "directory `{}` is not empty", own.path);
        }
        session.remove_directory(&own.path, false).map(|()| None)
    });
    removed.await
}

async fn modify_permissions(call: Call, request: ModifyPermissionsRequest) -> Answer {
    let rights = |given: &Permissions| Rights::all_named(&given.permission_names);
    let mut changes: Vec<_> = request.clear_permissions.then_some(PermissionChange::Clear).into_iter().collect();
    for action in request.actions {
        changes.push(match action.action.ok_or_else(|| error!(BadRequest, "an action is empty"))? {
            Action::Grant(given) => PermissionChange::Grant(given.subject.clone(), rights(&given)?),
            Action::Revoke(given) => PermissionChange::Revoke(given.subject.clone(), rights(&given)?),
            Action::Set(given) => PermissionChange::Set(given.subject.clone(), rights(&given)?),
            Action::ChangeOwner(owner) => PermissionChange::Owner(owner),
        });
    }
    changes
        .extend(request.inheritance.map(|Inheritance::InterruptInheritance(stops)| PermissionChange::Inherit(!stops)));
    let call = call.within(&request.operation_params);
    call.run(move |session| session.change_permissions(&request.path, &changes).map(|()| None)).await
}
