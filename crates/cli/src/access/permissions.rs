//! `scheme permissions`.

use super::ask;
use crate::database::Database;
use crate::failure::{Failure, unexpected};
use crate::streams::print;
use clap::Subcommand;
use weir_server::access_protocol::{AccessCommand, AccessOutcome};
use weir_types::access::{self, PermissionChange, Rights};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Permissions {
    /// Give rights to a user or a group
    #[command(
        visible_alias = "add",
        after_help = "Example:\n  weir scheme permissions grant -p ydb.generic.read sales ann"
    )]
    Grant(Assignment),
    /// Take rights away
    #[command(after_help = "Example:\n  weir scheme permissions revoke -p ydb.generic.write sales ann")]
    #[command(visible_alias = "remove")]
    Revoke(Assignment),
    /// Replace the rights that a user or a group was given on a path
    #[command(after_help = "Example:\n  weir scheme permissions set -p select sales analysts")]
    Set(Assignment),
    /// Revoke all that was granted on a path
    #[command(after_help = "Example:\n  weir scheme permissions clear sales")]
    Clear {
        /// A directory, table, view, topic or transfer
        path: String,
    },
    /// Give a path to another owner
    #[command(after_help = "Example:\n  weir scheme permissions chown sales ann")]
    Chown {
        /// A directory, table, view, topic or transfer
        path: String,
        /// A user or a group
        owner: String,
    },
    /// Stop the rights on the directories above from counting on a path
    #[command(after_help = "Example:\n  weir scheme permissions clear-inheritance sales/salaries")]
    ClearInheritance {
        /// A directory, table, view, topic or transfer
        path: String,
    },
    /// Let the rights on the directories above count on a path again
    #[command(after_help = "Example:\n  weir scheme permissions set-inheritance sales/salaries")]
    SetInheritance {
        /// A directory, table, view, topic or transfer
        path: String,
    },
    /// Print a path's owner and permissions
    #[command(after_help = "Example:\n  weir scheme permissions list sales")]
    List {
        /// A directory, table, view, topic or transfer
        path: String,
    },
}

#[derive(clap::Args)]
pub struct Assignment {
    /// A directory, table, view, topic or transfer
    path: String,
    /// A user or a group
    subject: String,
    /// A right, such as ydb.generic.read or select. It may repeat
    #[arg(short, long = "permission", value_name = "NAME", required = true)]
    permissions: Vec<String>,
}

impl Permissions {
    pub fn run(self, database: &Database) -> Result<(), Failure> {
        let assign = |own: Assignment, change: fn(String, Rights) -> PermissionChange| {
            Rights::all_named(&own.permissions).map(|rights| (own.path, change(own.subject, rights)))
        };
        let (path, change) = match self {
            Self::Grant(own) => assign(own, PermissionChange::Grant)?,
            Self::Revoke(own) => assign(own, PermissionChange::Revoke)?,
            Self::Set(own) => assign(own, PermissionChange::Set)?,
            Self::Clear { path } => (path, PermissionChange::Clear),
            Self::Chown { path, owner } => (path, PermissionChange::Owner(owner)),
            Self::ClearInheritance { path } => (path, PermissionChange::Inherit(false)),
            Self::SetInheritance { path } => (path, PermissionChange::Inherit(true)),
            Self::List { path } => return print(&(permissions_text(&permissions_of(database, &path)?) + "\n")),
        };
        ask(database, AccessCommand::ChangePermissions { path, changes: vec![change] }).map(drop)
    }
}

pub fn permissions_of(database: &Database, path: &str) -> Result<access::Permissions, Failure> {
    match ask(database, AccessCommand::GetPermissions { path: path.into() })? {
        AccessOutcome::Permissions(permissions) => Ok(permissions),
        _ => Err(unexpected()),
    }
}

pub fn permissions_text(permissions: &access::Permissions) -> String {
    let lines = |entries: &[(String, Rights)]| match entries {
        [] => "none".into(),
        _ => entries
            .iter()
            .map(|(role, rights)| format!("{role}:{}", rights.names().join(",")))
            .collect::<Vec<_>>()
            .join("\n"),
    };
    format!(
        "Owner: {}\n\nPermissions{}:\n{}\n\nEffective permissions:\n{}",
        permissions.owner.as_deref().unwrap_or("none"),
        if permissions.inherits { "" } else { " (it inherits none)" },
        lines(&permissions.granted),
        lines(&permissions.effective),
    )
}
