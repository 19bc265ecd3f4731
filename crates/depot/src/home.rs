//! One database's folder in a bucket: `PREFIX/.weir-segments/FOLDER/`, where no other database writes.

use crate::claim::CLAIM_NAME;
use crate::depot::Origin;
use crate::objects::{Objects, S3};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use weir_buckets::{Address, SEGMENTS_NAME};
use weir_files::SegmentName;
use weir_types::{ErrorKind, Result, bail, error};

/// Leaves room in a key for the folder and the name of a segment.
const MAX_PREFIX_BYTES: usize = 800;

/// Where a database's segments are. It holds no secret, and shows as the folder's URL.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SegmentHome {
    /// As [`Self::prefix_of`] gives it.
    pub(crate) prefix: String,
    folder: String,
}

impl SegmentHome {
    /// The one spelling of what `--segments` was given.
    pub fn prefix_of(url: &str) -> Result<String> {
        if !weir_buckets::is_url(url) {
            bail!(BadRequest, "give a place in a bucket, such as s3://bucket/prefix");
        }
        let address = Address::parse(url)?.as_directory();
        if address.key.len() > MAX_PREFIX_BYTES {
            bail!(BadRequest, "the prefix may have at most {MAX_PREFIX_BYTES} bytes");
        } else if weir_buckets::is_segment_key(&address.key) {
            bail!(BadRequest, "give the prefix that is above {SEGMENTS_NAME}; Weir chooses the folder within it");
        }
        Ok(address.to_string())
    }

    pub(crate) fn fresh(prefix: String) -> Self {
        Self { prefix, folder: random_name() }
    }

    /// Reads with the AWS settings of this process, whose relative paths start at `directory`. It makes no request.
    pub fn origin(&self, directory: &Path) -> Result<Arc<dyn Origin>> {
        Ok(self.origin_in(S3::of_process(directory)?))
    }

    /// `BadRequest` if the AWS settings of this process lead to a server that lacks the folder, or refuses to show it.
    pub fn check(&self, directory: &Path) -> Result<()> {
        let cause = match S3::of_process(directory).and_then(|objects| objects.read(&self.to_string(), CLAIM_NAME)) {
            Ok(Some(_)) => return Ok(()),
            Ok(None) => "it is not there".into(),
            Err(error) if error.kind == ErrorKind::Unavailable => return Err(error),
            Err(error) => error.message,
        };
        bail!(BadRequest, "cannot read the segments in {self} ({cause}); check this node's AWS settings")
    }

    pub fn origin_in(&self, objects: Arc<dyn Objects>) -> Arc<dyn Origin> {
        Arc::new(Folder { objects, url: self.to_string() })
    }
}

impl fmt::Display for SegmentHome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{SEGMENTS_NAME}/{}/", self.prefix, self.folder)
    }
}

pub(crate) fn random_name() -> String {
    format!("{:032x}", rand::random::<u128>())
}

struct Folder {
    objects: Arc<dyn Objects>,
    url: String,
}

impl Origin for Folder {
    fn read_ranges(&self, name: SegmentName, ranges: &[Range<u64>]) -> Result<Vec<Vec<u8>>> {
        match self.objects.read_ranges(&self.url, &name.to_string(), name.file_bytes(), ranges) {
            Ok(buffers) => Ok(buffers.into_iter().map(Vec::from).collect()),
            Err(error) if error.kind == ErrorKind::Scheme => Err(error!(Damaged, "it is missing")),
            Err(error) if error.kind == ErrorKind::Aborted => Err(error!(Damaged, "it has the wrong size")),
            // The server lacks a right, not its caller.
            Err(error) if error.kind == ErrorKind::Unauthorized => Err(error!(Unavailable, "{error}")),
            Err(error) => Err(error),
        }
    }

    fn locate(&self, name: SegmentName) -> String {
        format!("{}{name}", self.url)
    }
}
