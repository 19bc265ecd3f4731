//! Handing a file or a pipe to the local server by name, so that its bytes skip the socket.
//!
//! A descriptor is named by its entry in `/proc`. The server checks that the name leads it to the
//! client's file; where it does not (no `/proc`, another container), the bytes are streamed.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};
use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Handle {
    path: String,
    device: u64,
    inode: u64,
    offset: u64,
}

/// One that a local client sent.
pub(crate) struct TrustedHandle(pub Handle);

pub enum Opened {
    /// Positioned where the client's descriptor was.
    File(File),
    Pipe(PipeEnd),
}

impl Handle {
    pub fn of_path(path: &Path, metadata: &Metadata) -> Option<Self> {
        // The directory is resolved here because `/dev/fd` means another place to the server.
        let path = std::path::absolute(path).ok()?;
        let path = path.parent()?.canonicalize().ok()?.join(path.file_name()?);
        // A named pipe that nobody has opened yet would look like an empty one.
        let is_open_pipe = metadata.file_type().is_fifo() && path.starts_with("/proc");
        (metadata.is_file() || is_open_pipe).then_some(Self::new(path.to_str()?.into(), metadata, 0))
    }

    pub fn of_descriptor(descriptor: BorrowedFd<'_>) -> Option<Self> {
        let mut file = File::from(descriptor.try_clone_to_owned().ok()?);
        let metadata = file.metadata().ok()?;
        let offset = match metadata.file_type() {
            kind if kind.is_file() => file.stream_position().ok()?,
            kind if kind.is_fifo() => 0,
            _ => return None,
        };
        Some(Self::new(format!("/proc/{}/fd/{}", std::process::id(), descriptor.as_raw_fd()), &metadata, offset))
    }

    fn new(path: String, metadata: &Metadata, offset: u64) -> Self {
        Self { path, device: metadata.dev(), inode: metadata.ino(), offset }
    }
}

impl TrustedHandle {
    pub fn into_path(self) -> PathBuf {
        self.0.path.into()
    }

    pub fn open_for_reading(&self) -> Option<Opened> {
        let (mut file, metadata) = self.open(false)?;
        if metadata.file_type().is_fifo() {
            return Some(Opened::Pipe(PipeEnd::new(file)));
        }
        // Files in `/proc` and `/sys` hold text but claim to be empty.
        (metadata.len() > 0).then_some(())?;
        file.seek(SeekFrom::Start(self.0.offset)).ok()?;
        Some(Opened::File(file))
    }

    /// Only a pipe: a file opened anew would not share the position of the client's descriptor.
    pub fn open_for_writing(&self) -> Option<PipeEnd> {
        std::fs::metadata(&self.0.path).ok().filter(|metadata| metadata.file_type().is_fifo())?;
        Some(PipeEnd::new(self.open(true)?.0))
    }

    fn open(&self, write: bool) -> Option<(File, Metadata)> {
        let flags = (OFlags::NONBLOCK | OFlags::NOCTTY).bits() as i32;
        let file = File::options().read(!write).write(write).custom_flags(flags).open(&self.0.path).ok()?;
        let metadata = file.metadata().ok()?;
        ((metadata.dev(), metadata.ino()) == (self.0.device, self.0.inode)).then_some((file, metadata))
    }
}

/// A pipe whose reads and writes give up with `WouldBlock` after a short wait, so that their caller
/// can notice a cancelled command.
pub struct PipeEnd {
    file: File,
    enlarged: bool,
}

impl PipeEnd {
    const PATIENCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

    fn new(file: File) -> Self {
        Self { file, enlarged: false }
    }

    pub fn has_no_reader(&self) -> bool {
        let mut own = [PollFd::new(&self.file, PollFlags::OUT)];
        poll(&mut own, Some(&Timespec::default())).is_ok() && own[0].revents().contains(PollFlags::ERR)
    }

    fn patiently(
        &mut self,
        event: PollFlags,
        mut attempt: impl FnMut(&File) -> io::Result<usize>,
    ) -> io::Result<usize> {
        match attempt(&self.file) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                if !std::mem::replace(&mut self.enlarged, true) {
                    // The default 64 KB costs a context switch for every piece that size. A refusal is harmless.
                    #[cfg(target_os = "linux")]
                    let _ = rustix::pipe::fcntl_setpipe_size(&self.file, 1 << 20);
                }
                rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&self.file, event)], Some(&Self::PATIENCE)))?;
                attempt(&self.file)
            }
            done => done,
        }
    }
}

impl Read for PipeEnd {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.patiently(PollFlags::IN, |mut file| file.read(buffer))
    }
}

impl Write for PipeEnd {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.patiently(PollFlags::OUT, |mut file| file.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
