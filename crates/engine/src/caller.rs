//! Where a local caller stands: what its paths, new files and commands would get in its own shell.

use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use weir_types::{Result, error};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CallerContext {
    /// `None` if it has been deleted.
    pub directory: Option<OsString>,
    pub umask: u32,
    /// It may hold secrets, so it is never logged.
    pub environment: Vec<(OsString, OsString)>,
}

impl CallerContext {
    /// The server's own directory is the database's, so no path of a caller's may stay relative.
    pub fn resolve(&self, path: &Path) -> Result<PathBuf> {
        let directory = if path.is_absolute() { Some(Path::new("/")) } else { self.directory.as_ref().map(Path::new) };
        let lost = || error!(BadRequest, "the current directory is gone, so give {} as a full path", path.display());
        Ok(directory.ok_or_else(lost)?.join(path))
    }
}
