//! Who is calling, and which of the server's files, buckets and commands are open to them.

use crate::Session;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;
use weir_export::{CallerDisk, Tree};
use weir_store::{Accounts, Principal, RoleId};
use weir_types::access::Secret;
use weir_types::{Result, bail, error};

/// In the server's process these are the server's own streams, not the caller's.
const PROCESS_PATHS: [&str; 6] = ["/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/fd", "/dev/tty", "/proc"];

#[derive(Clone)]
pub struct Caller {
    pub principal: Principal,
    /// A local caller's own. For a network caller it is the server's.
    pub context: Arc<CallerContext>,
    /// `None` for a local caller, who could reach it all without Weir.
    allowed: Option<Arc<Allowances>>,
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

/// What network callers may use besides the database.
#[derive(Debug, Clone, Default)]
pub struct Allowances {
    /// Real paths, with no links in them.
    directories: Vec<PathBuf>,
    /// `s3://bucket` or `s3://bucket/prefix`, with no `/` at the end.
    buckets: Vec<String>,
    commands: bool,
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

impl Allowances {
    /// Each prefix is a directory, which must exist, or `s3://bucket[/prefix]`.
    pub fn new(prefixes: &[String], commands: bool) -> Result<Self> {
        let mut allowed = Self { commands, ..Self::default() };
        for prefix in prefixes {
            match prefix.split_once("://") {
                Some(("s3", rest)) if !rest.is_empty() && !rest.starts_with('/') => {
                    allowed.buckets.push(prefix.trim_end_matches('/').into());
                }
                Some(_) => bail!(BadRequest, "--allow-path takes a directory or s3://bucket[/prefix], not {prefix}"),
                None => {
                    let missing = |cause| error!(BadRequest, "--allow-path {prefix}: {cause}");
                    allowed.directories.push(Path::new(prefix).canonicalize().map_err(missing)?);
                }
            }
        }
        Ok(allowed)
    }

    pub(crate) fn prefixes(&self) -> Vec<String> {
        let directories = self.directories.iter().filter_map(|path| Some(path.to_str()?.into()));
        directories.chain(self.buckets.iter().cloned()).collect()
    }
}

impl Session<'_> {
    /// The place on the server's disk that the caller means by a path, if the caller may read or write there.
    pub fn locate(&self, given: &Path) -> Result<PathBuf> {
        self.reach().locate(given)
    }

    /// Fails unless the caller may use this `s3://` URL, and whatever has it as a directory.
    pub fn check_bucket(&self, url: &str) -> Result<()> {
        self.reach().check_bucket(url)
    }

    /// The same checks, for work that outlives a borrow of the session.
    pub fn reach(&self) -> Reach {
        Reach { caller: self.caller.clone(), store_dir: self.engine.store_dir.clone() }
    }

    pub(crate) fn check_commands(&self) -> Result<()> {
        match &self.caller.allowed {
            None => Ok(()),
            Some(allowed) if allowed.commands => self.begin().require_administrator("run commands on the server"),
            Some(_) => bail!(Unauthorized, "this server runs no commands; it would need --allow-commands"),
        }
    }
}

/// Which files and buckets one caller may use.
#[derive(Clone)]
pub struct Reach {
    caller: Caller,
    /// A real path, inside the data directory.
    store_dir: Arc<Path>,
}

impl Reach {
    pub(crate) fn context(&self) -> &CallerContext {
        &self.caller.context
    }

    /// For questions that name no URL, such as those to a catalog.
    pub(crate) fn check_any_bucket(&self) -> Result<()> {
        if self.caller.allowed.as_ref().is_some_and(|allowed| allowed.buckets.is_empty()) {
            bail!(Unauthorized, "this server opens no buckets; it would need --allow-path s3://...");
        }
        Ok(())
    }

    pub fn locate(&self, given: &Path) -> Result<PathBuf> {
        let (context, shown) = (&self.caller.context, given.display());
        if given.is_relative() && !self.caller.is_local() {
            bail!(BadRequest, "{shown} is to be found on the server, so give it as a full path");
        }
        let path = context.resolve(given)?;
        let real = context.disk().resolve(&path).ok();
        let Some(allowed) = &self.caller.allowed else {
            if PROCESS_PATHS.iter().any(|own| path.starts_with(own)) {
                bail!(BadRequest, "{shown} is not a file; `weir export file` writes to standard output");
            } else if real.is_some_and(|real| real.starts_with(&self.store_dir)) {
                bail!(BadRequest, "{shown} is among the database's own files; use another place");
            }
            return Ok(path);
        };
        let is_allowed = |real: &PathBuf| {
            allowed.directories.iter().any(|directory| real.starts_with(directory))
                && !real.starts_with(self.store_dir.parent().unwrap_or(&self.store_dir))
                && !PROCESS_PATHS.iter().any(|own| real.starts_with(own))
                && !real.components().any(|part| part == Component::ParentDir)
                // A link that leads nowhere yet could come to lead anywhere.
                && !real.ancestors().any(Path::is_symlink)
        };
        // One message for every cause, so that it says nothing about files out of reach.
        let refusal = || error!(Unauthorized, "{shown} is not under a path that the server's --allow-path opens");
        let mut real = real.filter(is_allowed).ok_or_else(refusal)?;
        if given.as_os_str().as_encoded_bytes().ends_with(b"/") {
            real.push("");
        }
        Ok(real)
    }

    pub fn check_bucket(&self, url: &str) -> Result<()> {
        let Some(allowed) = &self.caller.allowed else { return Ok(()) };
        let is_under =
            |prefix: &String| url.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
        // Some stores and proxies resolve these, though S3 itself does not.
        if !allowed.buckets.iter().any(is_under) || url.split(['/', '\\']).any(|name| name == "..") {
            bail!(Unauthorized, "{url} is not under a prefix that the server's --allow-path opens");
        }
        Ok(())
    }
}
