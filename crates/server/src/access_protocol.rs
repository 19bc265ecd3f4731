//! The commands about users and permissions.

use serde::{Deserialize, Serialize};
use std::time::Duration;
pub use weir_engine::{Identity, Token, UserDescription};
use weir_types::access::{PermissionChange, Permissions, RoleChange};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum AccessCommand {
    WhoAmI,
    ListUsers,
    ChangeRoles(Vec<RoleChange>),
    IssueToken { user: String, lifetime: Duration },
    GetPermissions { path: String },
    ChangePermissions { path: String, changes: Vec<PermissionChange> },
}

#[derive(Serialize, Deserialize)]
pub enum AccessOutcome {
    Changed,
    Identity(Identity),
    Users(Vec<UserDescription>),
    Token(Token),
    Permissions(Permissions),
}
