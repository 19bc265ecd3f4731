//! `.weir-export`, the list of an export's files that lies in its directory.
//!
//! It is what tells them from anyone else's. A name in it counts only where a plain file of that name is found by
//! walking down from the directory, so no list can make an export remove anything outside.

use super::tree::{Kind, Tree};
use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use weir_buckets::Manifest;
use weir_types::{Result, bail};

pub use weir_buckets::MANIFEST_NAME as NAME;

pub fn write(tree: &dyn Tree, path: &Path, complete: bool, files: BTreeSet<String>) -> io::Result<()> {
    let file = tree.create(path)?;
    file.write_at(0, &serde_json::to_vec_pretty(&Manifest { complete, files, ..Manifest::default() })?)?;
    file.sync()
}

/// Refuses a directory in which an export was cut off while it moved its files in.
pub fn check_whole(directory: &Path) -> Result<()> {
    let listing = std::fs::read(directory.join(NAME)).ok().and_then(|json| serde_json::from_slice(&json).ok());
    if let Some(Manifest { complete: false, .. }) = listing {
        bail!(BadRequest, "{} holds only part of an export, which was cut off; export it again", directory.display());
    }
    Ok(())
}

/// What a target directory holds.
#[derive(Default)]
pub struct Survey {
    pub has_listing: bool,
    pub is_complete: bool,
    /// The files of the earlier export that are still there.
    pub earlier: BTreeSet<String>,
    pub has_others: bool,
}

impl Survey {
    pub fn of(tree: &dyn Tree, directory: &Path) -> io::Result<Self> {
        let listing = match tree.kind(&directory.join(NAME))? {
            Some(Kind::File) => serde_json::from_slice::<Manifest>(&tree.read(&directory.join(NAME))?).ok(),
            _ => None,
        };
        let is_complete = listing.as_ref().is_some_and(|listing| listing.complete);
        let mut survey = Self { has_listing: listing.is_some(), is_complete, ..Self::default() };
        let listed = listing.unwrap_or_default().files;
        let (wanted, mut unseen) = (directories_of(&listed), vec![String::new()]);
        while let Some(parent) = unseen.pop() {
            for path in tree.list(&directory.join(&parent))? {
                let name = parent.clone() + &path.file_name().unwrap_or_default().to_string_lossy();
                match tree.kind(&path)? {
                    Some(Kind::File) if name == NAME && survey.has_listing => {}
                    Some(Kind::File) if listed.contains(&name) => _ = survey.earlier.insert(name),
                    Some(Kind::Directory) if wanted.contains(&*name) => unseen.push(name + "/"),
                    _ => survey.has_others = true,
                }
            }
        }
        Ok(survey)
    }
}

/// Every directory above these files but the topmost, each after its parent.
pub fn directories_of<'a>(files: impl IntoIterator<Item = &'a String>) -> BTreeSet<&'a str> {
    files.into_iter().flat_map(|name| name.match_indices('/').map(|(at, _)| &name[..at])).collect()
}
