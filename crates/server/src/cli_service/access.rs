//! The commands about users and permissions, as calls of a session.

use crate::access_protocol::{AccessCommand, AccessOutcome};
use weir_engine::Session;
use weir_types::Result;

pub fn run(session: &Session<'_>, command: AccessCommand) -> Result<AccessOutcome> {
    use AccessOutcome::*;
    match command {
        AccessCommand::WhoAmI => Ok(Identity(session.identity())),
        AccessCommand::ListUsers => session.users().map(Users),
        AccessCommand::ChangeRoles(changes) => session.change_roles(&changes).map(|()| Changed),
        AccessCommand::IssueToken { user, lifetime } => session.issue_token(&user, lifetime).map(Token),
        AccessCommand::GetPermissions { path } => session.permissions(&path).map(Permissions),
        AccessCommand::ChangePermissions { path, changes } => {
            session.change_permissions(&path, &changes).map(|()| Changed)
        }
    }
}
