//! The files beside a log that may be its earlier parts.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub struct Candidate {
    path: PathBuf,
    pub metadata: Metadata,
    /// Whether its name is the log's with a number or a date.
    pub is_rotated: bool,
}

/// The regular files beside the log, and beside its file if it is a link. The least recently changed come first.
pub fn beside(log: &Path) -> io::Result<Vec<Candidate>> {
    let mut candidates = in_directory_of(log)?;
    if let Some(file) = log.canonicalize().ok().filter(|file| file != log) {
        candidates.extend(in_directory_of(&file)?);
    }
    candidates.sort_by_key(|own| own.metadata.modified().ok());
    Ok(candidates)
}

/// Which file has the log's name and each rotated one. Any rotation changes that.
pub fn names(log: &Path) -> io::Result<BTreeMap<PathBuf, u64>> {
    let rotated = beside(log)?.into_iter().filter(|own| own.is_rotated).map(|own| (own.path, own.metadata.ino()));
    Ok(rotated.chain(log.metadata().ok().map(|live| (log.into(), live.ino()))).collect())
}

fn in_directory_of(log: &Path) -> io::Result<Vec<Candidate>> {
    let name = log.file_name().unwrap_or_default().to_string_lossy();
    let candidate = |entry: io::Result<std::fs::DirEntry>| {
        let entry = entry.ok()?;
        let is_rotated = is_rotated_name(&name, &entry.file_name().to_string_lossy());
        Some(Candidate { metadata: entry.metadata().ok().filter(Metadata::is_file)?, path: entry.path(), is_rotated })
    };
    Ok(log.parent().unwrap_or(log).read_dir()?.filter_map(candidate).collect())
}

/// For `app.log`: `app.log.1`, `app.log-20310506.gz`, `app.1.log` and `app-2031-05-06.log`. `app-2.log` may be another log.
fn is_rotated_name(log: &str, name: &str) -> bool {
    let name = name.strip_suffix(".gz").or_else(|| name.strip_suffix(".zst")).unwrap_or(name);
    let is_stamp = |text: &str| {
        let mut rest = text.chars();
        rest.next().is_some_and(|first| ".-_".contains(first))
            && rest.next().is_some_and(|second| second.is_ascii_digit())
            && rest.all(|own| own.is_ascii_digit() || ".-_:T".contains(own))
    };
    let inner =
        log.rsplit_once('.').and_then(|(stem, end)| name.strip_prefix(stem)?.strip_suffix(end)?.strip_suffix('.'));
    name.strip_prefix(log).is_some_and(is_stamp)
        || inner.is_some_and(|stamp| is_stamp(stamp) && (stamp.starts_with('.') || stamp.len() > "-YYYYMMD".len()))
}

impl Candidate {
    pub fn is_compressed(&self) -> bool {
        self.path.extension().is_some_and(|end| end == "gz" || end == "zst")
    }

    fn content(&self) -> io::Result<Box<dyn Read>> {
        let file = File::open(&self.path)?;
        Ok(match self.path.extension().and_then(|end| end.to_str()) {
            Some("gz") => Box::new(flate2::read::MultiGzDecoder::new(file)),
            Some("zst") => Box::new(zstd::Decoder::new(file)?),
            _ => Box::new(file),
        })
    }

    pub fn sample(&self, start: u64, length: u64) -> io::Result<Vec<u8>> {
        let (mut content, mut sample) = (self.content()?, Vec::new());
        io::copy(&mut content.by_ref().take(start), &mut io::sink())?;
        content.take(length).read_to_end(&mut sample).map(|_| sample)
    }

    /// A compressed file is unpacked into one that has no name.
    pub fn open(&self) -> io::Result<File> {
        if !self.is_compressed() {
            return File::open(&self.path);
        }
        let mut unpacked = tempfile::tempfile()?;
        io::copy(&mut self.content()?, &mut unpacked)
            .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", self.path.display())))?;
        unpacked.set_modified(self.metadata.modified()?).map(|()| unpacked)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn rotated_names_are_told_from_other_logs() {
        let is_rotated = |name| super::is_rotated_name("app.log", name);
        for name in ["app.log.1", "app.log.12.gz", "app.log-20310506.zst", "app.1.log", "app-2031-05-06T07.log.gz"] {
            assert!(is_rotated(name), "{name}");
        }
        for name in ["app.log", "app.log.bak", "app-2.log", "app-8080.log", "app.error.log", "webapp.log.1"] {
            assert!(!is_rotated(name), "{name}");
        }
    }
}
