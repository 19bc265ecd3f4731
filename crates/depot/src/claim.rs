//! Who may write and delete in a folder: the one directory that knows the token in the folder's `claim` object.
//!
//! The directory's `home` file names the folder, the token, and the [`Place`] that the file was written in. The token
//! is replaced at each start, before each commit of segments and before each deletion. So a copy of the directory is in
//! the wrong place, a backup that is restored over it has an old token, and neither can touch the folder.
//!
//! A new token is in the file before it goes to the bucket, so no failure in between loses the claim.

use crate::home::{SegmentHome, random_name};
use crate::objects::Objects;
use crate::place::Place;
use serde::{Deserialize, Serialize};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use weir_buckets::Expect;
use weir_files::Disk;
use weir_types::{Error, ErrorKind, Result, bail, error};

pub const CLAIM_NAME: &str = "claim";
const FILE_NAME: &str = "home";
const NEXT_FILE_NAME: &str = "home.next";
const VERSION: u32 = 1;
/// The token that was last seen in the bucket, and those that were sent since.
const MAX_TOKENS: usize = 32;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub home: SegmentHome,
    pub tokens: Vec<String>,
}

pub enum Standing {
    Own { etag: String, token: String },
    Taken,
    Missing,
}

impl Claim {
    pub fn standing(&self, objects: &dyn Objects) -> Result<Standing> {
        let found = objects.read(&self.home.to_string(), CLAIM_NAME).map_err(|error| error.context(&self.home))?;
        let Some((etag, found)) = found else { return Ok(Standing::Missing) };
        let own = self.tokens.iter().find(|token| token.as_bytes() == found);
        Ok(own.map_or(Standing::Taken, |token| Standing::Own { etag, token: token.clone() }))
    }

    pub fn missing(&self) -> Error {
        error!(
            Unavailable,
            "this database's segments are in {}, which was not found; check AWS_ENDPOINT_URL and the other AWS settings",
            self.home
        )
    }

    pub fn taken(&self) -> Error {
        error!(
            Precondition,
            "a copy of this database has taken over {}; start this one again with `weir serve --segments {}` \
             to give it segments of its own",
            self.home,
            self.home.prefix
        )
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Record {
    pub place: Place,
    /// `None` while the segments are local.
    pub current: Option<Claim>,
    /// Folders that a move has left, or was filling when it was cut off. They are to be emptied.
    pub spare: Vec<Claim>,
    pub budget_bytes: Option<u64>,
    /// Above the id of every segment that was sent. No name is used twice, so a late deletion can do no harm.
    pub next_id: u64,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    rest: T,
}

impl Record {
    pub fn read(disk: &dyn Disk, directory: &Path) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Anything {}
        let path = directory.join(FILE_NAME);
        let json = match disk.read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.map_err(|error| Error::io(format_args!("cannot read {}", path.display()), error))?,
        };
        let damaged = |error| error!(Damaged, "{} is damaged ({error}); restore it from a backup", path.display());
        let Versioned::<Anything> { version, .. } = serde_json::from_slice(&json).map_err(damaged)?;
        if version != VERSION {
            bail!(
                Unsupported,
                "{} is of version {version} and this Weir reads {VERSION}; upgrade Weir",
                path.display()
            );
        }
        Ok(Some(serde_json::from_slice::<Versioned<Self>>(&json).map_err(damaged)?.rest))
    }
}

/// The `home` file, and the requests that must keep in step with it.
pub struct Claims {
    pub disk: Arc<dyn Disk>,
    pub directory: PathBuf,
    pub objects: Arc<dyn Objects>,
    /// As last made durable.
    pub record: Record,
    pub is_closed: bool,
}

impl Claims {
    pub fn update(&mut self, change: impl FnOnce(&mut Record)) -> Result<()> {
        if self.is_closed {
            bail!(Unavailable, "the database is closed");
        }
        let mut record = self.record.clone();
        change(&mut record);
        let json = serde_json::to_vec_pretty(&Versioned { version: VERSION, rest: &record });
        let json = json.map_err(Error::internal)?;
        let (next, path) = (self.directory.join(NEXT_FILE_NAME), self.directory.join(FILE_NAME));
        let written = self.disk.create(&next).and_then(|file| {
            file.write_at(0, &json)?;
            file.sync()?;
            self.disk.rename(&next, &path)?;
            self.disk.sync_directory(&self.directory)
        });
        written.map_err(|error| Error::io(format_args!("cannot write {}", path.display()), error))?;
        self.record = record;
        Ok(())
    }

    /// Proves that the current folder is still this directory's, and that no earlier copy of it can take the folder.
    pub fn renew(&mut self) -> Result<()> {
        match self.try_to_renew() {
            // A request that had failed may have arrived after all.
            Err(error) if error.kind == ErrorKind::Aborted => self.try_to_renew(),
            outcome => outcome,
        }
    }

    fn try_to_renew(&mut self) -> Result<()> {
        let mut claim = self.record.current.clone().expect("only a database in a bucket has a keeper");
        let (etag, seen) = match claim.standing(&*self.objects)? {
            Standing::Own { etag, token } => (etag, token),
            Standing::Missing => return Err(claim.missing()),
            Standing::Taken => return Err(claim.taken()),
        };
        let (home, fresh) = (claim.home.to_string(), random_name());
        claim.tokens = claim.tokens.into_iter().skip_while(|token| *token != seen).chain([fresh.clone()]).collect();
        if claim.tokens.len() > MAX_TOKENS {
            claim.tokens.remove(1);
        }
        self.update(|record| record.current = Some(claim))?;
        self.objects.put(&home, CLAIM_NAME, fresh.into(), Expect::Etag(etag)).map_err(|error| error.context(home))
    }
}
