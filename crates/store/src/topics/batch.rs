//! Messages as a reader gets them, and how they are read from a block.

use super::messages::Messages;
use super::partition::{Block, FILE_HEADER, Place, Stamp};
use crate::files::Kind;
use crate::reader::Reader;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use std::ops::Range;
use std::sync::Arc;
use weir_files::damage_in;
use weir_types::{Error, Result, bail, error};

/// Consecutive messages that one producer wrote in one commit. Never empty, unless sliced so.
#[derive(Debug, Clone)]
pub struct Batch {
    pub partition: u32,
    /// Of the first message.
    pub offset: u64,
    pub write_time: i64,
    pub producer: Arc<str>,
    pub messages: Messages,
    first_seq_no: u64,
}

impl Batch {
    pub fn end_offset(&self) -> u64 {
        self.offset + self.messages.len() as u64
    }

    pub fn seq_no(&self, index: usize) -> u64 {
        self.messages.seq_nos().map_or_else(|| self.first_seq_no + index as u64, |seq_nos| seq_nos[index])
    }

    pub fn create_time(&self, index: usize) -> i64 {
        self.messages.create_time(index).unwrap_or(self.write_time)
    }

    pub fn slice(&self, range: Range<usize>) -> Self {
        Self {
            offset: self.offset + range.start as u64,
            first_seq_no: self.first_seq_no.saturating_add(range.start as u64),
            producer: self.producer.clone(),
            messages: self.messages.slice(range),
            ..*self
        }
    }
}

/// Stored messages with what their commit said of them. A block without a stamp of its own is a series of these.
#[derive(Serialize, Deserialize)]
pub struct Record<'a> {
    pub offset: u64,
    pub count: u64,
    pub write_time: i64,
    pub stamp: Stamp,
    #[serde(serialize_with = "as_bytes")]
    pub stored: &'a [u8],
}

fn as_bytes<S: serde::Serializer>(bytes: &&[u8], serializer: S) -> std::result::Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

impl Record<'_> {
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        postcard::to_stdvec(self).map_err(|error| error!(Internal, "cannot encode messages: {error}"))
    }
}

impl Block {
    /// `bytes` are this block's.
    pub fn records<'a>(&self, mut bytes: &'a [u8]) -> Result<Vec<Record<'a>>> {
        if let Some(stamp) = self.stamp.clone() {
            return Ok(vec![Record {
                offset: self.offset,
                count: self.count,
                write_time: self.first_time,
                stamp,
                stored: bytes,
            }]);
        }
        let mut records = Vec::new();
        while !bytes.is_empty() {
            let record;
            (record, bytes) = postcard::take_from_bytes(bytes).map_err(|_| undecodable(self.offset))?;
            records.push(record);
        }
        Ok(records)
    }
}

fn undecodable(offset: u64) -> Error {
    error!(Damaged, "the messages at offset {offset} cannot be decoded")
}

impl Reader {
    pub(crate) fn block_bytes(&self, block: &Block) -> Result<Bytes> {
        let (file, start, len, crc) = match &block.place {
            Place::Log(bytes) => return Ok(bytes.clone()),
            Place::File { file, start, len, crc } => (file, *start, *len, *crc),
        };
        let path = Kind::Messages.path(self.directory(), file.id);
        let damaged = |how: &str| error!(Damaged, "topic file {} is damaged: {how}", path.display());
        let read = self.disk().read_ranges(&path, &[0..FILE_HEADER.len() as u64, start..start + len]);
        let failed = |error| Error::io(format_args!("cannot read {}", path.display()), error);
        let mut parts = read.map_err(|error| damage_in(&error).map_or_else(|| failed(error), damaged))?;
        if parts[0] != FILE_HEADER {
            bail!(Damaged, "topic file {} is damaged, or was written by a newer Weir", path.display());
        } else if crc32fast::hash(&parts[1]) != crc {
            return Err(damaged(&format!("the checksum of the {len} bytes at {start} does not match")));
        }
        Ok(parts.swap_remove(1).into())
    }

    /// Gives `take` the block's messages within `offsets`, until it returns false, as this then does.
    pub(crate) fn visit_block(
        &self,
        partition: u32,
        block: &Block,
        offsets: &Range<u64>,
        mut take: impl FnMut(Batch) -> bool,
    ) -> Result<bool> {
        let bytes = self.block_bytes(block)?;
        for Record { offset, count, write_time, stamp, stored } in block.records(&bytes)? {
            let wanted = offset.max(offsets.start)..offsets.end.min(offset + count);
            if wanted.is_empty() {
                continue;
            }
            let all = Messages::decode(&bytes.slice_ref(stored)).filter(|all| all.len() as u64 >= count);
            let all = all.ok_or_else(|| undecodable(offset))?;
            let messages = all.slice(all.len() - count as usize..all.len());
            let Stamp { producer, first_seq_no } = stamp;
            let batch = Batch { partition, offset, write_time, producer, messages, first_seq_no };
            if !take(batch.slice((wanted.start - offset) as usize..(wanted.end - offset) as usize)) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
