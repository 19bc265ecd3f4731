//! Who is calling, and from what surroundings.

use crate::reach::Allowances;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;
use weir_export::{CallerDisk, Tree};
use weir_store::{Accounts, Principal, RoleId};
use weir_types::access::Secret;
use weir_types::{Result, error};

#[derive(Clone)]
pub struct Caller {
    pub principal: Principal,
    /// A local caller's own. For a network caller it is the server's.
    pub context: Arc<CallerContext>,
    /// `None` for a local caller, who could reach it all without Weir.
    pub(crate) allowed: Option<Arc<Allowances>>,
    pub(crate) query_memory_bytes: Option<usize>,
    pub(crate) ticket: Option<Arc<Ticket>>,
    pub(crate) address: Option<std::net::IpAddr>,
}

/// A token whose signature is good.
pub(crate) struct Ticket {
    pub user: RoleId,
    /// The key that signed it. A new password or a dropped key gives the user another.
    pub key: Secret,
    pub expires: SystemTime,
}

impl Ticket {
    pub fn key_of(accounts: &Accounts, user: RoleId) -> Option<&Secret> {
        Some(&accounts.role(user)?.login.as_ref()?.token_key)
    }

    pub fn was_ended(&self, accounts: &Accounts) -> bool {
        Self::key_of(accounts, self.user) != Some(&self.key)
    }

    pub fn has_expired(&self) -> bool {
        SystemTime::now() >= self.expires
    }
}

/// What a process's paths, new files and commands get in its own shell.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CallerContext {
    /// `None` if it has been deleted.
    pub directory: Option<OsString>,
    pub umask: u32,
    /// It may hold secrets, so it is never logged.
    pub environment: Vec<(OsString, OsString)>,
}

/// The files of a client on another machine, where its exports and dumps go. The server's rules do not apply there.
#[derive(Clone)]
pub struct ClientFiles {
    pub tree: Arc<dyn Tree>,
    pub context: CallerContext,
}

impl Caller {
    pub fn local(context: impl Into<Arc<CallerContext>>) -> Self {
        let (principal, context) = (Principal::Administrator, context.into());
        Self { principal, context, allowed: None, query_memory_bytes: None, ticket: None, address: None }
    }

    pub(crate) fn remote(
        principal: Principal,
        server: Arc<CallerContext>,
        allowed: Arc<Allowances>,
        query_memory_bytes: Option<usize>,
    ) -> Self {
        Self { principal, context: server, allowed: Some(allowed), query_memory_bytes, ticket: None, address: None }
    }

    /// The same caller, with no files, buckets or commands.
    pub(crate) fn confined(&self, query_memory_bytes: Option<usize>) -> Self {
        Self::remote(self.principal, self.context.clone(), Arc::default(), query_memory_bytes)
    }

    /// Whether the token that let it in would no longer do so.
    pub fn has_expired(&self) -> bool {
        self.ticket.as_deref().is_some_and(Ticket::has_expired)
    }

    pub fn is_local(&self) -> bool {
        self.allowed.is_none()
    }
}

impl CallerContext {
    /// The server's own directory is the database's, so no path of a caller's may stay relative.
    pub fn resolve(&self, path: &Path) -> Result<PathBuf> {
        let directory = if path.is_absolute() { Some(Path::new("/")) } else { self.directory.as_ref().map(Path::new) };
        let lost = || error!(BadRequest, "the current directory is gone, so give {} as a full path", path.display());
        Ok(directory.ok_or_else(lost)?.join(path))
    }

    pub fn disk(&self) -> CallerDisk {
        CallerDisk { umask: self.umask, directory: self.directory.clone().map(PathBuf::from) }
    }
}
