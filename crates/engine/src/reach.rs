//! Which of the server's files, buckets and commands are open to a caller.

use crate::Session;
use crate::caller::{Caller, CallerContext};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use weir_export::Tree;
use weir_types::{Result, bail, error};

/// In the server's process these are the server's own streams, not the caller's.
const PROCESS_PATHS: [&str; 6] = ["/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/fd", "/dev/tty", "/proc"];

/// What network callers may use besides the database.
#[derive(Debug, Clone, Default)]
pub struct Allowances {
    /// Real paths, with no links in them.
    directories: Vec<PathBuf>,
    /// `s3://bucket` or `s3://bucket/prefix`, with no `/` at the end.
    buckets: Vec<String>,
    commands: bool,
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
