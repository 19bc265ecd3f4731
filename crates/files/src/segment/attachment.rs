//! Bytes that a segment carries for its owner, and of which a few at a time can be read and trusted.
//!
//! They are the body and then the head, cut into pieces that each end with a CRC-32 seeded by the piece's number.

use super::SegmentReader;
use super::pages::Pages;
use crate::cache::Part;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::any::Any;
use std::ops::Range;
use std::slice;
use std::sync::Arc;
use weir_types::{Result, bail};

const PIECE_BYTES: usize = 508;
const STORED_PIECE_BYTES: usize = PIECE_BYTES + size_of::<u32>();

pub struct Attachment {
    /// Read whole.
    pub head: Vec<u8>,
    /// Read in parts.
    pub body: Vec<u8>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Place {
    offset: u64,
    body_bytes: u64,
    head_bytes: u64,
}

impl Place {
    pub(super) fn whole(&self) -> Range<u64> {
        0..self.body_bytes + self.head_bytes
    }
}

fn checksum(number: u64, piece: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new_with_initial(number as u32);
    hasher.update(piece);
    hasher.finalize().to_le_bytes()
}

impl Attachment {
    pub(super) fn write(self, pages: &mut Pages) -> Result<Place> {
        let Self { head, mut body } = self;
        let place = Place { offset: pages.offset, body_bytes: body.len() as u64, head_bytes: head.len() as u64 };
        body.extend(head);
        body.resize(body.len().next_multiple_of(PIECE_BYTES), 0);
        for (piece, number) in body.chunks(PIECE_BYTES).zip(0..) {
            let start = pages.scratch.unwritten.len();
            pages.scratch.unwritten.extend_from_slice(piece);
            pages.scratch.unwritten.extend(checksum(number, piece));
            pages.advance(start)?;
        }
        Ok(place)
    }
}

impl SegmentReader<'_> {
    /// The head of the attachment, if there is one. `decode` gives what is cached, and the memory it takes.
    pub fn attachment_head<T: Any + Send + Sync>(
        &self,
        decode: impl FnOnce(&[u8]) -> Result<(T, usize)>,
    ) -> Result<Option<Arc<T>>> {
        let load = |Place { body_bytes, head_bytes, .. }| {
            self.cache.get_or_load(self.key(Part::Attachment), || {
                let head = self.attachment_body(slice::from_ref(&(body_bytes..body_bytes + head_bytes)))?;
                decode(&head[0]).map_err(|error| self.blame(error))
            })
        };
        self.index()?.attachment.map(load).transpose()
    }

    /// Ranges of the attachment's body, past the cache.
    pub fn attachment_body(&self, ranges: &[Range<u64>]) -> Result<Vec<Vec<u8>>> {
        let Some(Place { offset, .. }) = self.index()?.attachment else { bail!(Internal, "there is no attachment") };
        let pieces = |range: &Range<u64>| range.start / PIECE_BYTES as u64..range.end.div_ceil(PIECE_BYTES as u64);
        let start_of = |piece: u64| offset + piece * STORED_PIECE_BYTES as u64;
        let stored = ranges.iter().map(pieces).map(|pieces| start_of(pieces.start)..start_of(pieces.end)).collect_vec();
        let verify = |buffers: &[Vec<u8>]| {
            for (range, stored) in ranges.iter().zip(buffers) {
                for (stored, number) in stored.chunks(STORED_PIECE_BYTES).zip(pieces(range)) {
                    let (piece, expected) = stored.split_at(PIECE_BYTES);
                    if checksum(number, piece) != expected {
                        let at = start_of(number);
                        bail!(Damaged, "the checksum of the {PIECE_BYTES} bytes at {at} does not match");
                    }
                }
            }
            Ok(())
        };
        let unpack = |(range, stored): (&Range<u64>, Vec<u8>)| {
            let mut bytes = Vec::with_capacity(stored.len());
            stored.chunks(STORED_PIECE_BYTES).for_each(|stored| bytes.extend_from_slice(&stored[..PIECE_BYTES]));
            bytes.drain(..range.start as usize % PIECE_BYTES);
            bytes.truncate((range.end - range.start) as usize);
            bytes
        };
        let buffers = self.read(&stored, &verify).map_err(|error| self.blame(error))?;
        Ok(ranges.iter().zip(buffers).map(unpack).collect())
    }
}
