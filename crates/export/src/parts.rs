//! Pieces into files: each starts with its opening, ends with its footer, and stays under the maximum size.
//!
//! Only the file being written is open, however many partitions there are.

use crate::render::{Body, Piece, Renderer};
use crate::spec::ExportSpec;
use crate::target::Outlet;
use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use weir_formats::{ParquetFile, Progress};
use weir_types::Result;

const BUFFER_BYTES: u64 = 64 << 10;
/// When the unwritten footers of a set describe more column chunks than this, files are ended early.
const MAX_HELD_CHUNKS: usize = 32 << 10;

pub struct Parts<'a> {
    renderer: &'a Renderer,
    out: Gathered<'a>,
    /// `None` if there is only one file, which has no name here.
    extension: Option<String>,
    max_file_bytes: u64,
    directories: BTreeMap<Arc<str>, Directory>,
    selected: Option<String>,
    held_chunks: usize,
    rows: u64,
}

#[derive(Default)]
struct Directory {
    files: usize,
    open: Option<Part>,
}

struct Part {
    name: String,
    /// The most that it can take once it is ended.
    bytes: u64,
    parquet: Option<ParquetFile>,
}

impl<'a> Parts<'a> {
    pub fn new(
        spec: &ExportSpec,
        renderer: &'a Renderer,
        outlet: &'a mut dyn Outlet,
        is_set: bool,
        progress: &'a Progress,
    ) -> Self {
        let buffer_bytes = spec.options.buffer_bytes.unwrap_or(BUFFER_BYTES) as usize;
        let mut directories = BTreeMap::new();
        if !spec.has_partitions() {
            directories.insert("".into(), Directory::default());
        }
        Self {
            renderer,
            out: Gathered { outlet, unwritten: Vec::new(), buffer_bytes, bytes: 0, progress },
            extension: is_set.then(|| spec.extension()),
            max_file_bytes: spec.options.max_file_bytes.unwrap_or(u64::MAX),
            directories,
            selected: None,
            held_chunks: 0,
            rows: 0,
        }
    }

    pub fn add(&mut self, path: &Arc<str>, piece: Piece) -> Result<()> {
        let mut directory = self.directories.remove(path).unwrap_or_default();
        let bytes = piece.file_bytes();
        if let Some(full) = directory.open.take_if(|part| part.bytes + bytes > self.max_file_bytes) {
            self.end(full)?;
        }
        let mut part = directory.open.take().map_or_else(|| self.start(path, &mut directory), Ok)?;
        self.select(&part.name)?;
        part.bytes += bytes;
        match piece.body {
            Body::Text(text) => self.out.write_all(&text)?,
            Body::Parquet(group) => {
                let file = part.parquet.as_mut().expect("a row group goes into a Parquet file");
                self.held_chunks -= file.chunks();
                file.write(group, &mut self.out)?;
                self.held_chunks += file.chunks();
            }
        }
        if self.held_chunks > MAX_HELD_CHUNKS && self.extension.is_some() {
            self.end(part)?;
        } else {
            directory.open = Some(part);
        }
        self.directories.insert(path.clone(), directory);
        self.rows += piece.rows as u64;
        self.out.progress.rows.fetch_add(piece.rows as u64, Relaxed);
        Ok(())
    }

    /// Gives the rows and bytes written. Without partitions there is a file even if there was no row.
    pub fn finish(mut self) -> Result<(u64, u64)> {
        for (path, mut directory) in std::mem::take(&mut self.directories) {
            if directory.files == 0 {
                directory.open = Some(self.start(&path, &mut directory)?);
            }
            directory.open.map_or(Ok(()), |part| self.end(part))?;
        }
        self.out.flush()?;
        Ok((self.rows, self.out.bytes))
    }

    fn start(&mut self, path: &str, directory: &mut Directory) -> Result<Part> {
        let named = |extension| format!("{path}part-{:06}{extension}", directory.files);
        let name = self.extension.as_ref().map(named).unwrap_or_default();
        directory.files += 1;
        self.select(&name)?;
        self.out.write_all(self.renderer.opening())?;
        Ok(Part { name, bytes: self.renderer.empty_file_bytes(), parquet: self.renderer.start_parquet() })
    }

    fn end(&mut self, part: Part) -> Result<()> {
        if let Some(file) = part.parquet {
            self.select(&part.name)?;
            self.held_chunks -= file.chunks();
            file.finish(&mut self.out)?;
        }
        self.out.flush()?;
        self.out.outlet.close(&part.name);
        Ok(())
    }

    fn select(&mut self, name: &str) -> Result<()> {
        if self.selected.as_deref() != Some(name) {
            self.out.flush()?;
            self.out.outlet.select(name)?;
            self.selected = Some(name.into());
        }
        Ok(())
    }
}

/// Unlike a `BufWriter`, it writes nothing when it is dropped: after a failure the target may never take it.
struct Gathered<'a> {
    outlet: &'a mut dyn Outlet,
    unwritten: Vec<u8>,
    buffer_bytes: usize,
    bytes: u64,
    progress: &'a Progress,
}

impl Write for Gathered<'_> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        if self.unwritten.len() + bytes.len() > self.buffer_bytes {
            self.flush()?;
        }
        if bytes.len() < self.buffer_bytes {
            self.unwritten.extend_from_slice(bytes);
        } else {
            self.outlet.append(bytes)?;
        }
        self.bytes += bytes.len() as u64;
        self.progress.bytes.fetch_add(bytes.len() as u64, Relaxed);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        if !self.unwritten.is_empty() {
            self.outlet.append(&self.unwritten)?;
            self.unwritten.clear();
        }
        Ok(())
    }
}
