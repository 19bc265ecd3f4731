//! A partition: its chain of blocks, and the files that they keep alive.

use crate::files::StoredFile;
use bytes::Bytes;
use imbl::OrdMap;
use serde::{Deserialize, Serialize};
use std::ops::Bound;
use std::sync::{Arc, OnceLock};

/// `"WEIRMSG\0" | version: u32`. Blocks follow, and the log has their places and checksums.
pub const FILE_HEADER: &[u8] = b"WEIRMSG\0\x01\0\0\0";
/// What a block costs in memory besides its bytes.
const BLOCK_OVERHEAD_BYTES: usize = 200;

#[derive(Serialize, Deserialize)]
pub struct TopicFile {
    pub id: u64,
    #[serde(skip)]
    pub handle: OnceLock<Arc<StoredFile>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Place {
    Log(Bytes),
    File { file: Arc<TopicFile>, start: u64, len: u64, crc: u32 },
}

impl Place {
    pub fn bytes(&self) -> u64 {
        match self {
            Self::Log(bytes) => bytes.len() as u64,
            Self::File { len, .. } => *len,
        }
    }

    pub fn file(&self) -> Option<&Arc<TopicFile>> {
        if let Self::File { file, .. } = self { Some(file) } else { None }
    }
}

/// Stored messages that have no offsets yet.
#[derive(Clone, Serialize, Deserialize)]
pub struct Piece {
    pub count: u64,
    /// Before compression.
    pub plain_bytes: u64,
    pub place: Place,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Stamp {
    pub producer: Arc<str>,
    pub first_seq_no: u64,
}

/// Consecutive messages, which are read and checked together.
#[derive(Clone, Serialize, Deserialize)]
pub struct Block {
    pub offset: u64,
    /// Of a piece that began with repeats, these are the last.
    pub count: u64,
    pub first_time: i64,
    pub last_time: i64,
    pub plain_bytes: u64,
    pub place: Place,
    /// Set if the block is one piece. Otherwise it is a series of records, each with its own.
    pub stamp: Option<Stamp>,
    /// What must be durable before it is read.
    #[serde(skip)]
    pub commit: u64,
}

impl Block {
    pub fn end(&self) -> u64 {
        self.offset + self.count
    }

    pub fn tail_bytes(&self) -> usize {
        if let Place::Log(bytes) = &self.place { bytes.len() + BLOCK_OVERHEAD_BYTES } else { 0 }
    }
}

/// The offsets that a partition retains, and the times at which the first and the last of them were written.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Extent {
    pub start: u64,
    pub end: u64,
    pub first_time: i64,
    pub last_time: Option<i64>,
}

#[derive(Clone, Default)]
pub struct Partition {
    pub extent: Extent,
    /// By the offset after each. The first may begin before the start.
    pub blocks: OrdMap<u64, Arc<Block>>,
    pub bytes: u64,
    /// The memory of the blocks that only the log holds.
    pub tail_bytes: usize,
}

/// Each file that has a block, and how many it has.
#[derive(Clone, Default)]
pub struct FileUses(pub OrdMap<u64, FileUse>);

#[derive(Clone)]
pub struct FileUse {
    pub file: Arc<TopicFile>,
    blocks: usize,
}

impl PartialEq for FileUse {
    fn eq(&self, other: &Self) -> bool {
        self.file.id == other.file.id
    }
}

impl FileUses {
    pub fn release(&mut self, block: &Block) {
        let Some(file) = block.place.file() else { return };
        let used = &mut self.0[&file.id];
        used.blocks -= 1;
        if used.blocks == 0 {
            self.0.remove(&file.id);
        }
    }
}

impl Partition {
    pub fn is_empty(&self) -> bool {
        self.extent.start == self.extent.end
    }

    /// The block that has `offset`, and those after it.
    pub fn blocks_from(&self, offset: u64) -> impl Iterator<Item = &Arc<Block>> {
        self.blocks.range((Bound::Excluded(offset), Bound::Unbounded)).map(|(_, block)| block)
    }

    /// The first block with a message that was written at `time` or later.
    pub fn block_since(&self, time: i64) -> Option<&Arc<Block>> {
        let (mut low, mut high) = (self.extent.start, self.extent.end);
        while low < high {
            let block = self.blocks_from(low.midpoint(high)).next()?;
            if block.last_time < time { low = block.end() } else { high = block.offset }
        }
        self.blocks_from(low).next()
    }

    /// The block takes the place of those that it covers.
    pub fn insert(&mut self, mut block: Block, commit: u64, files: &mut FileUses) {
        // Blocks read from the log each have a copy of their file, and only one can be in charge of it.
        if let Place::File { file, .. } = &mut block.place {
            let used = files.0.entry(file.id).or_insert_with(|| FileUse { file: file.clone(), blocks: 0 });
            used.blocks += 1;
            *file = used.file.clone();
        }
        self.remove(block.offset, block.end(), files);
        self.bytes += block.place.bytes();
        self.tail_bytes += block.tail_bytes();
        self.blocks.insert(block.end(), Arc::new(Block { commit, ..block }));
    }

    /// Removes the blocks that end after `start`, and by `end`.
    pub fn remove(&mut self, start: u64, end: u64, files: &mut FileUses) {
        let removed: Vec<_> = self.blocks_from(start).take_while(|block| block.end() <= end).cloned().collect();
        for block in removed {
            self.blocks.remove(&block.end());
            self.bytes -= block.place.bytes();
            self.tail_bytes -= block.tail_bytes();
            files.release(&block);
        }
    }
}
