//! `.weir-export`, the list of an export's files that lies in its directory, and listings that respect it.
//!
//! A bucket cannot rename a directory, so this list is what makes a set of objects appear at once.

use crate::aws::Bucket;
use crate::listing::{Listed, Listing};
use crate::objects::{Version, unless_missing};
use futures::future::{join_all, try_join_all};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeSet, HashSet};
use weir_types::{Error, ErrorKind, Result, bail};

pub const MANIFEST_NAME: &str = ".weir-export";

#[derive(Default, Clone, Serialize, Deserialize)]
pub struct Manifest {
    /// It is `false` only while the files are arriving one by one.
    pub complete: bool,
    pub files: BTreeSet<String>,
    /// Those of a set that is about to replace this one, or has just been replaced by it.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub ignored: BTreeSet<String>,
}

/// Whether a file or directory that was found by listing holds data. Writers keep their own under `.` and `_`.
pub fn is_data_name(name: &str) -> bool {
    !(name.starts_with('.') || name.starts_with('_') && !name.contains('=') || name.ends_with("$folder$"))
}

impl Bucket {
    /// The version of the object that holds the directory's manifest, and what it says if it can be understood.
    pub async fn manifest(&self, directory: &str) -> Result<Option<(Version, Option<Manifest>)>> {
        let found = unless_missing(self.read(&format!("{directory}{MANIFEST_NAME}")).await)?;
        Ok(found.map(|(version, json)| (version, serde_json::from_slice(&json).ok())))
    }

    /// As [`Self::list`], but without folders' markers and what manifests rule out. It fails if an
    /// export there is not whole. A manifest above the prefix counts only if `may_read` allows its URL.
    pub async fn list_published(
        &self,
        prefix: &str,
        descends: bool,
        may_read: &(dyn Fn(&str) -> bool + Sync),
    ) -> Result<Listing> {
        let above = directories_above(prefix).filter(|own| may_read(&self.url(&format!("{own}{MANIFEST_NAME}"))));
        let above: Vec<_> = above.collect();
        let (mut listing, mut manifests) = (self.list(prefix, descends).await?, Vec::new());
        // A manifest that is older than the listing would not know of a set that has begun to arrive since.
        let found = join_all(above.iter().map(|own| self.manifest(own))).await;
        for (directory, found) in above.iter().zip(found) {
            match found {
                // Without the right to list a directory, a missing key looks forbidden.
                Err(error) if error.kind == ErrorKind::Unauthorized => {}
                found => manifests.extend(found?.and_then(|(_, manifest)| Some((directory.to_string(), manifest?)))),
            }
        }
        let listed = listing.objects.iter().filter_map(|object| {
            let directory =
                object.key.strip_suffix(MANIFEST_NAME).filter(|own| own.is_empty() || own.ends_with('/'))?;
            Some(async move {
                match self.manifest(directory).await? {
                    Some((version, own)) if version == object.version => Ok(own.map(|own| (directory.to_owned(), own))),
                    _ => Err(Error::changed_meanwhile()),
                }
            })
        });
        let listed = try_join_all(listed).await?;
        listing.requests += (above.len() + listed.len()) as u64;
        let mut ignored = HashSet::new();
        for (directory, manifest) in manifests.into_iter().chain(listed.into_iter().flatten()) {
            let is_covered =
                |key: &String| key.strip_prefix(prefix).is_some_and(|rest| descends || !rest.contains('/'));
            self.check_whole(&directory, &manifest, is_covered, &listing.objects)?;
            ignored.extend(manifest.ignored.iter().map(|name| format!("{directory}{name}")));
        }
        listing.objects.retain(|object| !object.key.ends_with('/') && !ignored.contains(&object.key));
        Ok(listing)
    }

    fn check_whole(
        &self,
        directory: &str,
        manifest: &Manifest,
        is_covered: impl Fn(&String) -> bool,
        objects: &[Listed],
    ) -> Result<()> {
        let url = self.url(directory);
        if !manifest.complete {
            bail!(BadRequest, "{url} holds only part of an export, which is under way or was cut off");
        }
        let mut keys = manifest.files.iter().map(|name| format!("{directory}{name}")).filter(is_covered);
        match keys.find(|key| objects.binary_search_by(|object| object.key.cmp(key)).is_err()) {
            Some(key) => bail!(
                BadRequest,
                "{} is missing from the export in {url}; to read what is left, delete {url}{MANIFEST_NAME}",
                self.url(&key)
            ),
            None => Ok(()),
        }
    }
}

/// The directories whose manifests a listing would not show, up to the first that is no partition.
fn directories_above(prefix: &str) -> impl Iterator<Item = &str> {
    fn directory_of(key: &str) -> &str {
        &key[..key.rfind('/').map_or(0, |slash| slash + 1)]
    }
    fn above<'a>(directory: &&'a str) -> Option<&'a str> {
        let parent = directory_of(directory.strip_suffix('/')?);
        directory[parent.len()..].contains('=').then_some(parent)
    }
    std::iter::successors(Some(directory_of(prefix)), above).filter(move |directory| *directory != prefix)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn manifests_are_sought_above_a_prefix_through_its_partitions() {
        let above = |prefix| directories_above(prefix).collect::<Vec<_>>();
        assert_eq!(above("lake/t/y=1/m=2/"), ["lake/t/y=1/", "lake/t/"]);
        assert_eq!(above("lake/t/y=1/part"), ["lake/t/y=1/", "lake/t/"]);
        assert_eq!(above("y=1/"), [""]);
        assert!(above("y=1/t/").is_empty());
    }
}
