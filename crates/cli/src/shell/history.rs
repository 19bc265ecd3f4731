//! The file of earlier entries. Only its owner can read it, and an entry that may hold a secret never gets there.

use crate::streams::note;
use rustyline::history::{FileHistory, History};
use std::fs::{File, Permissions};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use weir_yql::editing::holds_secret;

pub const MAX_ENTRIES: usize = 5000;

/// With no path, entries last only for the session.
pub struct HistoryFile(Option<PathBuf>);

impl HistoryFile {
    /// `$WEIR_HISTORY` names it. An empty name, or a device such as `/dev/null`, means none.
    pub fn load(history: &mut FileHistory) -> Self {
        let named = std::env::var_os("WEIR_HISTORY").map(PathBuf::from);
        let path = named.or_else(|| Some(dirs::home_dir()?.join(".weir_history")));
        let is_meant = |path: &PathBuf| path != Path::new("") && (path.is_file() || !path.exists());
        let mut file = Self(path.filter(is_meant));
        file.attempt(|path| {
            let opened = File::options().create(true).append(true).mode(0o600).open(path)?;
            opened.set_permissions(Permissions::from_mode(0o600))?;
            history.load(path)
        });
        file
    }

    /// It is written before the entry runs, and merged with what other shells have written.
    pub fn add(&mut self, history: &mut FileHistory, entry: &str) {
        if !holds_secret(entry) && history.add(entry.trim_end()).unwrap_or_default() {
            self.attempt(|path| history.append(path));
        }
    }

    /// The shell works without a history, and says so once.
    fn attempt(&mut self, work: impl FnOnce(&Path) -> rustyline::Result<()>) {
        if let Some(path) = &self.0
            && let Err(error) = work(path)
        {
            note(&format!("The history will not be kept in {}: {error}", path.display()));
            self.0 = None;
        }
    }
}
