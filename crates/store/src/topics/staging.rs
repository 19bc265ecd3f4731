//! Putting messages where a commit can name them: in memory if they are few, and else in a file of their own.

use super::batch::Record;
use super::columns::{Run, runs_of};
use super::definition::Topic;
use super::messages::Messages;
use super::partition::{Block, FILE_HEADER, Piece, Place, Stamp, TopicFile};
use crate::files::{Kind, NewFile, failed};
use crate::store::Shared;
use arrow::array::RecordBatch;
use std::sync::Arc;
use weir_types::Result;
use weir_types::topic::Codec;

/// Messages that are ready to be appended. Dropped unused, they delete their file.
pub struct Staged {
    pub(crate) seq_nos: Option<Vec<u64>>,
    pub(crate) pieces: Vec<Piece>,
}

/// Messages of a backup, which keep their offsets and times.
pub struct Restored(pub(crate) Vec<Block>);

impl Shared {
    /// The most that a block holds before compression, unless it is one message.
    pub fn block_bytes(&self) -> usize {
        self.options.segment_bytes / 64
    }

    pub fn stage_messages(&self, topic: &Topic, messages: &Messages, codec: Codec) -> Result<Staged> {
        topic.check_codec(codec)?;
        let pieces = self.stage_together(std::slice::from_ref(messages), codec)?.swap_remove(0);
        Ok(Staged { seq_nos: messages.seq_nos().map(Vec::from), pieces })
    }

    /// The pieces of each. They share a file, if they need one.
    pub fn stage_together(&self, all: &[Messages], codec: Codec) -> Result<Vec<Vec<Piece>>> {
        let is_large = all.iter().map(Messages::plain_bytes).sum::<usize>() >= self.options.segment_bytes / 32;
        let mut file = is_large.then(|| FileWriter::create(self)).transpose()?;
        let mut piece = |messages: Messages| {
            let [head, rest] = messages.encode(codec)?;
            let place = match &mut file {
                Some(file) => file.write(&[&head, &rest])?,
                None => Place::Log([head, rest].concat().into()),
            };
            Ok(Piece { count: messages.len() as u64, plain_bytes: messages.plain_bytes() as u64, place })
        };
        let pieces = all.iter().map(|messages| messages.chunks(self.block_bytes()).map(&mut piece).collect());
        let pieces = pieces.collect::<Result<_>>()?;
        file.into_iter().for_each(|file| drop(self.files.start_sync(file.file)));
        Ok(pieces)
    }

    pub fn stage_restored(&self, topic: &Topic, rows: &RecordBatch) -> Result<Restored> {
        let mut packer = Packer::new(self);
        for Run { mut offset, write_time, stamp, messages } in runs_of(rows)? {
            let first_offset = offset;
            for messages in messages.chunks(self.block_bytes()) {
                let first_seq_no = stamp.first_seq_no + (offset - first_offset);
                let (stamp, count) = (Stamp { first_seq_no, ..stamp.clone() }, messages.len() as u64);
                let stored = &messages.encode(topic.own_codec())?.concat();
                packer.push(&Record { offset, count, write_time, stamp, stored }, messages.plain_bytes() as u64)?;
                offset += count;
            }
        }
        packer.finish().map(Restored)
    }
}

struct FileWriter {
    file: NewFile,
    name: Arc<TopicFile>,
    len: u64,
}

impl FileWriter {
    fn create(shared: &Shared) -> Result<Self> {
        let id = shared.new_id();
        let file = shared.files.create(Kind::Messages, id)?;
        let mut writer = Self { name: Arc::new(TopicFile { id, handle: file.stored.clone().into() }), file, len: 0 };
        writer.write(&[FILE_HEADER]).map(|_| writer)
    }

    fn write(&mut self, parts: &[&[u8]]) -> Result<Place> {
        let (start, mut crc) = (self.len, crc32fast::Hasher::new());
        for part in parts.iter().filter(|part| !part.is_empty()) {
            crc.update(part);
            self.file.output.write_at(self.len, part).map_err(failed("write", self.file.stored.path()))?;
            self.len += part.len() as u64;
        }
        Ok(Place::File { file: self.name.clone(), start, len: self.len - start, crc: crc.finalize() })
    }
}

/// Writes records of one partition to a new file, as few blocks.
pub struct Packer<'a> {
    shared: &'a Shared,
    file: Option<FileWriter>,
    blocks: Vec<Block>,
    /// The records of the last block, which is yet to be written.
    open: Vec<u8>,
}

impl<'a> Packer<'a> {
    pub fn new(shared: &'a Shared) -> Self {
        Self { shared, file: None, blocks: Vec::new(), open: Vec::new() }
    }

    pub fn push(&mut self, record: &Record, plain_bytes: u64) -> Result<()> {
        let Record { offset, count, write_time: time, .. } = *record;
        let (place, stamp) = (Place::Log(record.to_bytes()?.into()), None);
        self.push_block(Block {
            offset,
            count,
            first_time: time,
            last_time: time,
            plain_bytes,
            place,
            stamp,
            commit: 0,
        })
    }

    /// The block is a series of records, held in memory.
    pub fn push_block(&mut self, mut block: Block) -> Result<()> {
        let Place::Log(records) = std::mem::replace(&mut block.place, Place::Log(Default::default())) else {
            unreachable!("the block was read");
        };
        let most = self.shared.block_bytes();
        match self.blocks.last_mut() {
            Some(last)
                if last.end() == block.offset
                    && last.plain_bytes + block.plain_bytes <= most as u64
                    && self.open.len() + records.len() <= most =>
            {
                last.count += block.count;
                last.plain_bytes += block.plain_bytes;
                last.last_time = block.last_time;
            }
            _ => self.close_block().map(|()| self.blocks.push(block))?,
        }
        self.open.extend_from_slice(&records);
        Ok(())
    }

    fn close_block(&mut self) -> Result<()> {
        let Some(last) = self.blocks.last_mut() else { return Ok(()) };
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(FileWriter::create(self.shared)?),
        };
        last.place = file.write(&[&self.open])?;
        self.open.clear();
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<Block>> {
        self.close_block()?;
        self.file.into_iter().for_each(|file| drop(self.shared.files.start_sync(file.file)));
        Ok(self.blocks)
    }
}
