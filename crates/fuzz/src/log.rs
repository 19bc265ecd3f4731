//! The records of the log. Checksums would hide the decoder from a fuzzer, so they are made to match.

use crate::accepted;
use std::path::Path;
use std::sync::Arc;
use weir_files::{Disk, SimDisk};
use weir_store::{Options, Store};

const FILE_HEADER_BYTES: usize = 16;
const FRAME_HEADER_BYTES: usize = 24;

pub fn records(bytes: &[u8]) {
    let (mut log, mut offset) = (bytes.to_vec(), FILE_HEADER_BYTES);
    while let Some((header, rest)) = log.get_mut(offset..).and_then(|own| own.split_at_mut_checked(FRAME_HEADER_BYTES))
    {
        let payload = &rest[..rest.len().min(usize::from(u16::from_le_bytes([header[0], header[1]])))];
        header[..8].copy_from_slice(&(payload.len() as u64).to_le_bytes());
        header[16..20].copy_from_slice(&crc32fast::hash(payload).to_le_bytes());
        let sealed = crc32fast::hash(&[&(offset as u64).to_le_bytes(), &header[..20]].concat());
        header[20..].copy_from_slice(&sealed.to_le_bytes());
        offset += FRAME_HEADER_BYTES + payload.len();
    }
    let disk = SimDisk::new();
    disk.create(Path::new("/db/log")).and_then(|file| file.write_at(0, &log)).expect("the disk is sound");
    accepted(Store::open(
        Arc::new(disk),
        "/db",
        Options { salvage: true, background: false, ..Options::with_memory(1 << 20) },
    ));
}
