//! Where bad records go. They are on disk before the import that left them out commits, and each is given once
//! even if the import starts over.

use crate::failure::Failure;
use crate::inputs::Inputs;
use crate::streams::note;
use std::collections::HashSet;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufWriter, Seek, Write};
use std::path::PathBuf;
use weir_types::{Error, Result};

pub struct Rejects {
    destination: Destination,
    hasher: RandomState,
    /// The hashes of records that cannot be taken back, and of those that a new start will give again.
    given: HashSet<u64>,
    repeats: HashSet<u64>,
}

enum Destination {
    /// The first bad record fails the import, and the error describes it.
    Nowhere,
    Stderr,
    File {
        path: PathBuf,
        writer: BufWriter<File>,
        is_regular: bool,
    },
}

impl Rejects {
    pub fn open(path: Option<PathBuf>, max_errors: u64, inputs: &Inputs) -> Result<Self, Failure> {
        let destination = match path {
            None if max_errors == 0 => Destination::Nowhere,
            None => Destination::Stderr,
            Some(path) if inputs.include(&path) => {
                return Err(Failure::Misuse(format!("--rejects would overwrite the input {}", path.display())));
            }
            Some(path) => {
                let file = File::create(&path)
                    .map_err(|error| Failure::Misuse(format!("cannot create --rejects {}: {error}", path.display())))?;
                let is_regular = file.metadata().is_ok_and(|metadata| metadata.is_file());
                Destination::File { path, writer: BufWriter::new(file), is_regular }
            }
        };
        Ok(Self { destination, hasher: RandomState::new(), given: HashSet::new(), repeats: HashSet::new() })
    }

    pub fn add(&mut self, json_line: &str) -> Result<()> {
        if !matches!(self.destination, Destination::File { is_regular: true, .. }) {
            let hash = self.hasher.hash_one(json_line);
            if self.repeats.remove(&hash) {
                return Ok(());
            }
            self.given.insert(hash);
        }
        if let Destination::Stderr = self.destination {
            note(json_line.trim_end());
        }
        self.with_file(|writer, _| writer.write_all(json_line.as_bytes()))
    }

    pub fn start_over(&mut self) -> Result<()> {
        self.repeats = std::mem::take(&mut self.given);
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
        let Destination::File { path, writer, is_regular } = &mut self.destination else { return Ok(()) };
        act(writer, *is_regular).map_err(|error| Error::io(format!("cannot write {}", path.display()), error))
    }
}
