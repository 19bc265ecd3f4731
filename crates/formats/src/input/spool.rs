//! Input that can be read again: ranges of files, and streams copied to a file as they pass.

use super::{Input, Source};
use bytes::Bytes;
use parking_lot::Mutex;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use weir_types::{Error, Result, error};

/// Part of a file. It never moves the file's own position, so threads can share the file.
#[derive(Clone)]
pub(super) struct FileRange {
    file: Arc<File>,
    range: Range<u64>,
}

impl FileRange {
    pub fn new(file: Arc<File>, range: Range<u64>) -> Self {
        Self { file, range }
    }

    pub fn spool(dir: &Path) -> Result<Self> {
        Ok(Self::new(tempfile::tempfile_in(dir).map_err(spool_failed)?.into(), 0..0))
    }

    pub fn size(&self) -> u64 {
        self.range.end - self.range.start
    }

    pub fn skip_bytes(&self, count: u64) -> Self {
        Self::new(self.file.clone(), self.range.start + count.min(self.size())..self.range.end)
    }

    pub fn read_bytes(&self, start: u64, length: usize) -> io::Result<Bytes> {
        let mut bytes = vec![0; length];
        self.skip_bytes(start).read_exact(&mut bytes).map(|()| bytes.into())
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all_at(bytes, self.range.end).map_err(spool_failed)?;
        self.range.end += bytes.len() as u64;
        Ok(())
    }
}

fn spool_failed(error: io::Error) -> Error {
    Error::io("cannot keep a temporary copy of the input", error)
}

impl Read for FileRange {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let wanted = self.size().min(out.len() as u64) as usize;
        let count = self.file.read_at(&mut out[..wanted], self.range.start)?;
        if count == 0 && wanted > 0 {
            return Err(error!(BadRequest, "the file became shorter while it was read").into());
        }
        self.range.start += count as u64;
        Ok(count)
    }
}

/// Remembers inputs as they are read, to give them again. All streams share one spool.
pub(super) struct Recorder<'a> {
    spool_dir: &'a Path,
    /// The copy of the latest stream, which is at the end of the spool.
    latest: Option<Arc<Mutex<FileRange>>>,
    inputs: Vec<(String, Recorded)>,
}

enum Recorded {
    Path(PathBuf),
    File(File, u64),
    Spooled(Arc<Mutex<FileRange>>),
}

impl<'a> Recorder<'a> {
    pub fn new(spool_dir: &'a Path) -> Self {
        Self { spool_dir, latest: None, inputs: Vec::new() }
    }

    /// The input before this one has been read to its end.
    pub fn record(&mut self, Input { name, source }: Input) -> Result<Input> {
        let named = |error| Error::io(&name, error);
        let (source, recorded) = match source {
            Source::Path(path) if path.is_file() => (Source::Path(path.clone()), Recorded::Path(path)),
            Source::Path(path) => self.tee(Box::new(File::open(path).map_err(named)?))?,
            Source::File { file, offset } => {
                (Source::File { file: file.try_clone().map_err(named)?, offset }, Recorded::File(file, offset))
            }
            Source::Stream(stream) => self.tee(stream)?,
        };
        self.inputs.push((name.clone(), recorded));
        Ok(Input { name, source })
    }

    fn tee(&mut self, stream: Box<dyn Read + Send>) -> Result<(Source, Recorded)> {
        let copy = match &self.latest {
            Some(latest) => latest.lock().skip_bytes(u64::MAX),
            None => FileRange::spool(self.spool_dir)?,
        };
        let copy = self.latest.insert(Arc::new(Mutex::new(copy)));
        Ok((Source::Stream(Box::new(Tee { stream, copy: copy.clone() })), Recorded::Spooled(copy.clone())))
    }

    pub fn replay(self) -> impl Iterator<Item = Result<Input>> + Send {
        self.inputs.into_iter().map(|(name, recorded)| {
            let source = match recorded {
                Recorded::Path(path) => Source::Path(path),
                Recorded::File(file, offset) => Source::File { file, offset },
                Recorded::Spooled(copy) => Source::Stream(Box::new(copy.lock().clone())),
            };
            Ok(Input { name, source })
        })
    }
}

struct Tee {
    stream: Box<dyn Read + Send>,
    copy: Arc<Mutex<FileRange>>,
}

impl Read for Tee {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let count = self.stream.read(out)?;
        self.copy.lock().append(&out[..count])?;
        Ok(count)
    }
}
