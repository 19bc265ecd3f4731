//! A place in a log, known by the bytes before it, so that it is found again under any name.

use super::rotated::Candidate;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use xxhash_rust::xxh3::xxh3_64;

/// How much of a file's start, and of what comes before a place, identifies it.
const SAMPLE_BYTES: u64 = 1024;

/// It is part of a cursor, so later versions must read it.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Mark {
    pub inode: u64,
    /// Where the first line starts. A writer that does not append leaves a hole in a file that was truncated.
    start: u64,
    pub position: u64,
    first_line: u64,
    head: u64,
    tail: u64,
}

impl Mark {
    pub fn at(file: &File, position: u64) -> io::Result<Self> {
        Self { start: hole_bytes(file, position)?, ..Self::default() }.moved(file, position)
    }

    pub fn at_end(file: &File) -> io::Result<Self> {
        Self::at(file, file.metadata()?.len())
    }

    /// Another place in the same file, or in a copy of it.
    pub fn moved(&self, file: &File, position: u64) -> io::Result<Self> {
        let length = position.saturating_sub(self.start).min(SAMPLE_BYTES);
        let sample = |start| {
            let mut sample = vec![0; length as usize];
            file.read_exact_at(&mut sample, start).map(|()| sample)
        };
        let (head, tail) = (sample(self.start)?, sample(position - length)?);
        Ok(Self {
            inode: file.metadata()?.ino(),
            start: self.start,
            position,
            first_line: xxh3_64(head.split(|&byte| byte == b'\n').next().unwrap_or_default()),
            head: xxh3_64(&head),
            tail: xxh3_64(&tail),
        })
    }

    pub fn fits(&self, file: &File) -> bool {
        self.moved(file, self.position).is_ok_and(|own| (own.head, own.tail) == (self.head, self.tail))
    }

    /// The candidate's content, if this is a place in it.
    pub fn find_in(&self, candidate: &Candidate) -> Option<File> {
        let head = candidate.sample(self.start, self.position.saturating_sub(self.start).min(SAMPLE_BYTES)).ok()?;
        (xxh3_64(&head) == self.head).then(|| candidate.open().ok()).flatten().filter(|file| self.fits(file))
    }

    /// Whether `end` is that of a copy which was made before the file had grown as far as this place.
    pub fn is_past(&self, end: &Self) -> bool {
        let has_same_head = end.head == self.head || end.position - end.start < SAMPLE_BYTES;
        end.position < self.position && (end.start, end.first_line) == (self.start, self.first_line) && has_same_head
    }
}

/// How many NUL bytes a file starts with, up to `most`.
pub fn hole_bytes(file: &File, most: u64) -> io::Result<u64> {
    let (mut block, mut passed) = (vec![0; 64 << 10], 0);
    while passed < most {
        let length = file.read_at(&mut block, passed)?;
        let zeros = block[..length].iter().take_while(|&&byte| byte == 0).count();
        passed += zeros as u64;
        if zeros < block.len() {
            break;
        }
    }
    Ok(passed.min(most))
}
