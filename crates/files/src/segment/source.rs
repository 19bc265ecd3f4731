//! Where the bytes of segments come from, and the name by which they are asked for.

use super::{Checked, SegmentLayout, segment_path};
use crate::disk::{Disk, damage_in};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use weir_types::{Result, error};

/// Stands for one segment's content in any database. An id alone does not: another database has the same ids, and
/// so may this one after a power loss or a restore.
///
/// The index holds the checksum of every page, so its own checksum depends on all of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SegmentName {
    pub id: u64,
    index_offset: u64,
    index: Checked,
    footer: Checked,
}

impl SegmentLayout {
    pub fn name(&self, id: u64) -> SegmentName {
        SegmentName { id, index_offset: self.index_offset, index: self.index, footer: self.footer }
    }
}

impl SegmentName {
    pub fn file_bytes(&self) -> u64 {
        self.tail().end
    }

    /// The index and the footer, which end the file.
    pub fn tail(&self) -> Range<u64> {
        self.index_offset..self.index_offset.saturating_add(u64::from(self.index.len) + u64::from(self.footer.len))
    }

    /// Whether a file with these bytes at [`Self::tail`] is the one that is named.
    pub fn has_tail(&self, tail: &[u8]) -> bool {
        let parts = tail.split_at_checked(self.index.len as usize);
        parts.is_some_and(|(index, footer)| (Checked::of(index), Checked::of(footer)) == (self.index, self.footer))
    }

    /// The reverse of `to_string`.
    pub fn parse(file_name: &str) -> Option<Self> {
        let (id, rest) = file_name.strip_suffix(".parquet")?.split_once('-')?;
        let mut numbers = rest.split('-').map(|number| u64::from_str_radix(number, 16).ok());
        let index_offset = numbers.next()??;
        let mut checked = || numbers.next()?.map(|both| Checked { len: (both >> 32) as u32, crc: both as u32 });
        let name = Self { id: id.parse().ok()?, index_offset, index: checked()?, footer: checked()? };
        (name.to_string() == file_name).then_some(name)
    }

    /// Tells the file's entries in a cache from those of another segment with its id. It is below 2^62 if the id is.
    pub(super) fn cached_as(&self) -> u64 {
        self.id ^ (u64::from((self.index.crc ^ self.footer.crc) >> 2) << 32)
    }
}

/// The name of a copy or an object.
impl fmt::Display for SegmentName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { id, index_offset, index, footer } = self;
        write!(
            f,
            "{id:08}-{index_offset:x}-{:x}{:08x}-{:x}{:08x}.parquet",
            index.len, index.crc, footer.len, footer.crc
        )
    }
}

/// Checks the bytes of some ranges against their checksums.
pub type Verify<'a> = &'a dyn Fn(&[Vec<u8>]) -> Result<()>;

pub trait SegmentSource: Send + Sync {
    /// Exactly these ranges, once `verify` has passed them. A source that has other bytes to try, tries them.
    /// A segment that is missing or cut short is `Damaged`.
    fn read(&self, name: SegmentName, ranges: &[Range<u64>], verify: Verify) -> Result<Vec<Vec<u8>>>;

    /// Where it is, for an error message.
    fn locate(&self, name: SegmentName) -> String;

    /// Whether reading it means waiting for the network, so that it pays to read many things at once.
    fn is_far(&self, _: SegmentName) -> bool {
        false
    }
}

/// Segments in one directory, named by their ids.
pub struct SegmentDirectory {
    pub disk: Arc<dyn Disk>,
    pub path: PathBuf,
}

impl SegmentSource for SegmentDirectory {
    fn read(&self, name: SegmentName, ranges: &[Range<u64>], verify: Verify) -> Result<Vec<Vec<u8>>> {
        let read = self.disk.read_ranges(&segment_path(&self.path, name.id), ranges);
        let buffers =
            read.map_err(|error| damage_in(&error).map_or_else(|| error.into(), |how| error!(Damaged, "{how}")))?;
        verify(&buffers).map(|()| buffers)
    }

    fn locate(&self, name: SegmentName) -> String {
        segment_path(&self.path, name.id).display().to_string()
    }
}

/// Keeps one database's segments somewhere other than its directory. The store never gives it an id twice.
pub trait SegmentKeeper: SegmentSource {
    /// Whether it has had segments of this database before.
    fn has_database(&self) -> bool;

    /// Takes charge of the segments that the log names, and will delete any others. With `local`, they are still there.
    /// Once it returns they are all durable here. It gives a number above every id that it has been given.
    fn take_over(&self, live: &[SegmentName], local: Option<&dyn SegmentSource>) -> Result<u64>;

    /// Lets these segments be read, in place of taking charge of them. Nothing is then written or deleted.
    fn show(&self, live: &[SegmentName]);

    /// Starts to store a new segment, which can be read at once. It waits while too much is on its way.
    fn put(&self, name: SegmentName, bytes: Vec<u8>) -> Result<()>;

    /// Returns once the log may name these segments.
    fn wait_until_kept(&self, names: &[SegmentName]) -> Result<()>;

    /// Lets a segment be deleted. It does not wait.
    fn release(&self, name: SegmentName);

    /// Returns once nothing is left of the segments that were released. It calls `check` often, and stops with its error.
    fn erase(&self, check: &dyn Fn() -> Result<()>) -> Result<()>;

    /// Ends its background work, and changes nothing afterwards.
    fn close(&self);
}
