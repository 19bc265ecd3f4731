//! Where bad records go. They are on disk before the import that left them out commits.

use crate::failure::{Failure, note};
use crate::inputs::Inputs;
use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::path::PathBuf;
use weir_types::{Error, Result};

pub enum Rejects {
    /// The first bad record fails the import, and the error describes it.
    Unwanted,
    Stderr,
    File {
        path: PathBuf,
        writer: BufWriter<File>,
        is_regular: bool,
    },
}

impl Rejects {
    pub fn open(path: Option<PathBuf>, max_errors: u64, inputs: &Inputs) -> Result<Self, Failure> {
        let Some(path) = path else { return Ok(if max_errors == 0 { Self::Unwanted } else { Self::Stderr }) };
        if inputs.include(&path) {
            return Err(Failure::Misuse(format!("--rejects would overwrite the input {}", path.display())));
        }
        let file = File::create(&path)
            .map_err(|error| Failure::Misuse(format!("cannot create --rejects {}: {error}", path.display())))?;
        let is_regular = file.metadata().is_ok_and(|metadata| metadata.is_file());
        Ok(Self::File { path, writer: BufWriter::new(file), is_regular })
    }

    pub fn add(&mut self, json_lines: &str) -> Result<()> {
        if let Self::Stderr = self {
            note(json_lines.trim_end());
        }
        self.with_file(|writer, _| writer.write_all(json_lines.as_bytes()))
    }

    pub fn clear(&mut self) -> Result<()> {
        self.with_file(
            |writer, is_regular| if is_regular { writer.rewind().and(writer.get_ref().set_len(0)) } else { Ok(()) },
        )
    }

    pub fn sync(&mut self) -> Result<()> {
        self.with_file(|writer, is_regular| {
            writer.flush().and(if is_regular { writer.get_ref().sync_all() } else { Ok(()) })
        })
    }

    fn with_file(&mut self, act: impl FnOnce(&mut BufWriter<File>, bool) -> io::Result<()>) -> Result<()> {
        let Self::File { path, writer, is_regular } = self else { return Ok(()) };
        act(writer, *is_regular).map_err(|error| Error::io(format!("cannot write {}", path.display()), error))
    }
}
