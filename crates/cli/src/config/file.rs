//! The stored profiles: Weir's own file, which only its owner can read, over YDB's, which is never written.

use super::profile::Profile;
use crate::failure::Failure;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Contents {
    profiles: BTreeMap<String, Option<Profile>>,
    /// Empty for none, even if YDB's file has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    active_profile: Option<String>,
    #[serde(flatten)]
    other: BTreeMap<String, serde_json::Value>,
}

pub struct Profiles {
    own: Contents,
    inherited: Contents,
}

/// Where profiles are kept.
pub struct Location {
    own: Option<PathBuf>,
    inherits: bool,
}

impl Location {
    pub fn new(chosen: Option<&Path>) -> Self {
        let runs_as_ydb = std::env::args_os().next().is_some_and(|name| Path::new(&name).ends_with("ydb"));
        let own = chosen.map(Into::into).or_else(|| Some(dirs::config_dir()?.join("weir/config.yaml")));
        Self { own, inherits: runs_as_ydb && chosen.is_none() }
    }

    pub fn read(&self) -> Result<Profiles, Failure> {
        Ok(Profiles {
            own: read(self.own.as_deref())?,
            inherited: read(ydb_file().filter(|_| self.inherits).as_deref())?,
        })
    }

    /// Changes are made one at a time, and each replaces the file whole.
    pub fn change<T>(&self, change: impl FnOnce(&mut Profiles) -> Result<T, Failure>) -> Result<T, Failure> {
        let path =
            self.own.as_ref().ok_or(Failure::Misuse("there is no home directory; give --profile-file".into()))?;
        let failed = |error: io::Error| Failure::Misuse(format!("cannot write {}: {error}", path.display()));
        let resolved = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path));
        let path = resolved(path).map_err(failed)?;
        if ydb_file().is_some_and(|theirs| resolved(&theirs).is_ok_and(|theirs| theirs == path)) {
            return Err(Failure::Misuse(format!("{} is YDB's own file, which Weir never writes", path.display())));
        }
        let folder = path.parent().unwrap_or(&path);
        let lock = fs::create_dir_all(folder).and_then(|()| File::open(folder)).map_err(failed)?;
        lock.lock().map_err(failed)?;
        let mut profiles = self.read()?;
        let outcome = change(&mut profiles)?;
        let replace = || {
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(serde_saphyr::to_string(&profiles.own).map_err(io::Error::other)?.as_bytes())?;
            file.as_file().sync_all()?;
            file.persist(&path)?;
            lock.sync_all()
        };
        replace().map(|()| outcome).map_err(failed)
    }
}

fn ydb_file() -> Option<PathBuf> {
    Some(dirs::home_dir()?.join("ydb/config/config.yaml"))
}

fn read(path: Option<&Path>) -> Result<Contents, Failure> {
    let Some(path) = path.filter(|path| path.exists()) else { return Ok(Contents::default()) };
    // The parser's own message may quote a password.
    let malformed = |error: serde_saphyr::Error| {
        let line = error.location().map(|at| format!(" at line {}", at.line())).unwrap_or_default();
        io::Error::other(format!("it is not a file of profiles{line}"))
    };
    let parsed =
        fs::read_to_string(path).and_then(|text| serde_saphyr::from_str::<Option<_>>(&text).map_err(malformed));
    parsed
        .map(Option::unwrap_or_default)
        .map_err(|error| Failure::Misuse(format!("cannot read {}: {error}", path.display())))
}

impl Profiles {
    pub fn all(&self) -> BTreeMap<&str, &Profile> {
        static EMPTY: Profile = Profile { authentication: None, settings: BTreeMap::new() };
        let stored = self.inherited.profiles.iter().chain(&self.own.profiles);
        stored.map(|(name, profile)| (name.as_str(), profile.as_ref().unwrap_or(&EMPTY))).collect()
    }

    pub fn get(&self, name: &str) -> Result<&Profile, Failure> {
        let missing =
            || Failure::Misuse(format!("No existing profile \"{name}\". `config profile list` shows them all."));
        self.all().get(name).copied().ok_or_else(missing)
    }

    pub fn active(&self) -> Option<&str> {
        let name = self.own.active_profile.as_deref().or(self.inherited.active_profile.as_deref());
        name.filter(|name| self.get(name).is_ok())
    }

    pub fn set_active(&mut self, name: Option<&str>) {
        let hides_inherited = self.inherited.active_profile.is_some();
        self.own.active_profile = name.or(hides_inherited.then_some("")).map(Into::into);
    }

    pub fn put(&mut self, name: &str, profile: Profile) -> Result<(), Failure> {
        if name.is_empty() || name.contains(char::is_control) {
            return Err(Failure::Misuse(format!("{name:?} cannot be the name of a profile")));
        }
        self.own.profiles.insert(name.into(), Some(profile));
        Ok(())
    }

    pub fn delete(&mut self, name: &str) -> Result<(), Failure> {
        if self.active() == Some(name) {
            self.set_active(None);
        }
        if self.own.profiles.remove(name).is_none() && self.inherited.profiles.contains_key(name) {
            return Err(Failure::Misuse(format!("profile \"{name}\" is in YDB's own file, which Weir never writes")));
        }
        Ok(())
    }
}
