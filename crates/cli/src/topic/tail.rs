//! Reading a log's whole lines in order, while it is renamed, copied and truncated, or compressed.
//!
//! A file that was renamed stays open until its writer has moved to the new one.

use super::mark::{Mark, hole_bytes};
use super::rotated::{self, Candidate};
use crate::streams::note;
use serde::{Deserialize, Serialize};
use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use weir_types::topic::MAX_MESSAGE_BYTES;

const PIECE_BYTES: usize = 8 << 20;
/// How long a rotated file must have been quiet to count as finished. A server's workers reopen a log one by one.
const QUIET: Duration = Duration::from_secs(5);
const MAX_FINISHED: usize = 16;

/// What the topic stores. Later versions must read it.
#[derive(Default, Serialize, Deserialize)]
struct Cursor {
    /// Oldest first.
    open: Vec<Mark>,
    finished: Vec<Mark>,
    /// No file that was last changed before this, in Unix seconds, has lines to read.
    since: i64,
}

struct Open {
    file: File,
    mark: Mark,
}

pub struct Tail {
    path: PathBuf,
    /// Oldest first.
    open: Vec<Open>,
    /// The inode that the path had at the last look. That file is the last of the open ones.
    live: Option<u64>,
    /// When that file had last been changed.
    changed: Option<SystemTime>,
    /// Where it ended at the last look. That shows a truncation even if none of its lines has been read.
    live_end: Mark,
    finished: Vec<Mark>,
    since: i64,
    /// Which of the open files the last lines came from, and where they started.
    last_read: (usize, u64),
    /// The most that it gives at once, but for a longer line.
    pub piece_bytes: usize,
}

impl Tail {
    /// With no cursor it starts at the beginning of the present file.
    pub fn resume(path: &Path, cursor: Option<&str>) -> io::Result<Self> {
        let Cursor { open, finished, since } = match cursor {
            Some(cursor) => serde_json::from_str(cursor)?,
            None => {
                let since = path.metadata()?.mtime();
                let may_be_read = |own: &Candidate| !own.is_compressed() || own.metadata.mtime() >= since;
                let rotated = rotated::beside(path)?.into_iter().filter(|own| own.is_rotated && may_be_read(own));
                let ends = rotated.filter_map(|own| Mark::at_end(&own.open().ok()?).ok());
                Cursor { open: Vec::new(), finished: ends.filter(|end| end.position > 0).collect(), since }
            }
        };
        let (path, live_end) = (path.into(), Mark::default());
        let mut tail = Self {
            path,
            open: Vec::new(),
            live: None,
            changed: None,
            live_end,
            finished,
            since,
            last_read: (0, 0),
            piece_bytes: PIECE_BYTES,
        };
        tail.look_around(open.into_iter().map(|mark| (mark, None)).collect())?;
        Ok(tail)
    }

    pub fn cursor(&self) -> String {
        let open = self.open.iter().map(|open| open.mark).filter(|mark| mark.position > 0).collect();
        let finished = self.finished[self.finished.len().saturating_sub(MAX_FINISHED)..].into();
        serde_json::json!(Cursor { open, finished, since: self.since }).to_string()
    }

    /// The next lines, which [`Self::cursor`] is then past. `None` if there are none yet.
    pub fn next(&mut self) -> io::Result<Option<Vec<u8>>> {
        let now = self.path.metadata().ok();
        let has_bytes = now.as_ref().is_some_and(|live| live.len() > 0);
        let is_intact = self.open.iter().all(|open| open.mark.fits(&open.file));
        // A file that has given no line yet may have been filled, copied and truncated with nothing to show for it.
        let changed = std::mem::replace(&mut self.changed, now.as_ref().and_then(|live| live.modified().ok()));
        let is_doubtful = self.open.last().filter(|open| self.is_unread_live(open)).is_some_and(|live| {
            changed != self.changed || !self.live_end.fits(&live.file) || self.live_end.position == 0 && has_bytes
        });
        if now.as_ref().map(MetadataExt::ino) != self.live || !is_intact || is_doubtful {
            let open = std::mem::take(&mut self.open).into_iter().map(|open| (open.mark, Some(open.file)));
            self.look_around(open.collect())?;
        }
        let oldest = self.open.iter().filter_map(|open| Some(open.file.metadata().ok()?.mtime())).min();
        let mut index = 0;
        while let Some(open @ Open { file, mark }) = self.open.get(index) {
            let witness = if self.is_unread_live(open) { self.live_end } else { *mark };
            if self.is_unread_live(open) && witness.position == 0 {
                break;
            }
            let metadata = file.metadata()?;
            let is_finished = is_quiet(&metadata) && has_bytes && index + 1 < self.open.len();
            let start = if mark.position == 0 { hole_bytes(file, metadata.len())? } else { mark.position };
            let lines = read_lines(file, start..metadata.len(), self.piece_bytes, is_finished)?;
            let next = match (lines.len() as u64, mark.position) {
                (0, _) => Ok(*mark),
                (length, 0) => Mark::at(file, start + length),
                (length, _) => mark.moved(file, start + length),
            };
            // The file may have been truncated under the read.
            let (Ok(next), true) = (next, witness.fits(file)) else { return self.next() };
            (self.open[index].mark, self.since) = (next, oldest.unwrap_or(self.since));
            if !lines.is_empty() {
                self.last_read = (index, start);
                return Ok(Some(lines));
            } else if is_finished {
                self.finished.extend(Some(self.open.remove(index).mark).filter(|mark| mark.position > 0));
            } else {
                index += 1;
            }
        }
        Ok(None)
    }

    /// Names one of the lines that [`Self::next`] last gave, counted from 1, by its number in its file.
    pub fn place_of(&self, line: u64) -> io::Result<String> {
        let ((index, start), mut earlier, mut bytes) = (self.last_read, 0, vec![0; 1 << 20]);
        let open = &self.open[index];
        for at in (0..start).step_by(bytes.len()) {
            let piece = &mut bytes[..(start - at).min(1 << 20) as usize];
            open.file.read_exact_at(piece, at)?;
            earlier += piece.iter().filter(|&&byte| byte == b'\n').count() as u64;
        }
        let part = if self.live == Some(open.mark.inode) { "" } else { "a rotated part of " };
        Ok(format!("{part}{}, line {}", self.path.display(), earlier + line))
    }

    fn is_unread_live(&self, open: &Open) -> bool {
        open.mark.position == 0 && self.live.and(self.open.last()).is_some_and(|live| std::ptr::eq(live, open))
    }

    /// Looks until no rotation has come in between, since files are listed first and opened later.
    fn look_around(&mut self, places: Vec<(Mark, Option<File>)>) -> io::Result<()> {
        let finished = self.finished.len();
        let lost = loop {
            let names = rotated::names(&self.path)?;
            let lost = self.find_files(&places);
            let was_truncated =
                self.path.is_file() && File::open(&self.path).is_ok_and(|live| !self.live_end.fits(&live));
            if !was_truncated && rotated::names(&self.path)? == names {
                break lost?;
            }
            self.open.clear();
            self.finished.truncate(finished);
        };
        for Mark { position, .. } in lost {
            note(&format!(
                "Warning: {} was rotated or truncated, and no whole copy is beside it; any lines after its first {position} bytes are gone",
                self.path.display(),
            ));
        }
        Ok(())
    }

    /// Opens the files of these places, then any that were rotated unread, then the present one.
    /// Gives the places that are in no file.
    fn find_files(&mut self, places: &[(Mark, Option<File>)]) -> io::Result<Vec<Mark>> {
        self.live_end = Mark::default();
        let mut live = match self.path.metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            found if found.as_ref().is_ok_and(|own| !own.is_file()) => {
                return Err(io::Error::other("it is not a regular file"));
            }
            _ => Some(File::open(&self.path).and_then(|file| Ok(Open { mark: Mark::at(&file, 0)?, file }))?),
        };
        self.live = live.as_ref().map(|live| live.mark.inode);
        self.live_end = live.as_ref().and_then(|live| Mark::at_end(&live.file).ok()).unwrap_or_default();
        let mut candidates = rotated::beside(&self.path)?;
        candidates.retain(|own| Some(own.metadata.ino()) != self.live);
        let mut lost = Vec::new();
        for (mark, file) in places {
            let held = file.as_ref().filter(|file| mark.fits(file)).map(File::try_clone).transpose()?;
            let mut named =
                candidates.iter().filter(|own| own.is_rotated || own.metadata.ino() == mark.inode).collect::<Vec<_>>();
            named.sort_by_key(|own| (own.metadata.ino() != mark.inode, std::cmp::Reverse(own.metadata.mtime())));
            let in_live = live.as_mut().filter(|live| mark.fits(&live.file));
            let is_live = in_live.as_ref().is_some_and(|live| live.mark.inode == mark.inode);
            let elsewhere =
                || held.or_else(|| named.iter().filter(|_| mark.position > 0).find_map(|own| mark.find_in(own)));
            match ((!is_live).then(elsewhere).flatten(), in_live) {
                (Some(file), _) => self.open.push(Open { mark: mark.moved(&file, mark.position)?, file }),
                (None, Some(live)) => live.mark = mark.moved(&live.file, mark.position)?,
                (None, None) => lost.push(*mark),
            }
        }
        let mut truncated = lost.clone();
        for candidate in candidates.iter().filter(|own| own.is_rotated && own.metadata.mtime() >= self.since) {
            let file = match candidate.open() {
                // It is still being compressed, so its lines are in another file.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof && !is_quiet(&candidate.metadata) => {
                    continue;
                }
                opened => opened?,
            };
            let end = Mark::at_end(&file)?;
            // A file that goes on otherwise than a part that is still there is no copy of that, however alike they start.
            let is_of_other = |mark: &Mark| {
                let own = candidates.iter().find(|own| own.metadata.ino() == mark.inode && !own.is_compressed());
                own.and_then(|own| mark.find_in(own)).is_some_and(|own| !end.fits(&own))
            };
            let is_open = |open: &Open| open.mark.inode == candidate.metadata.ino() || end.fits(&open.file);
            if end.position == 0 || self.open.iter().chain(&live).any(is_open) {
                continue;
            }
            let known = self
                .finished
                .iter()
                .filter(|mark| mark.fits(&file) && !is_of_other(mark))
                .map(|mark| mark.position)
                .max();
            if known == Some(end.position) {
                continue;
            } else if let Some(at) = truncated.iter().position(|mark| mark.is_past(&end)) {
                truncated.remove(at);
                self.finished.push(end);
            } else {
                self.open.push(Open { mark: Mark::at(&file, known.unwrap_or(0))?, file });
            }
        }
        self.open.extend(live);
        Ok(lost)
    }
}

fn is_quiet(file: &Metadata) -> bool {
    file.modified().is_ok_and(|time| time.elapsed().is_ok_and(|time| time > QUIET))
}

/// Whole lines from `start` on. A finished file's last line needs no line break.
fn read_lines(
    file: &File,
    Range { start, end }: Range<u64>,
    piece_bytes: usize,
    is_finished: bool,
) -> io::Result<Vec<u8>> {
    for most in [piece_bytes as u64, MAX_MESSAGE_BYTES as u64] {
        let mut bytes = vec![0; end.saturating_sub(start).min(most) as usize];
        let length = file.read_at(&mut bytes, start)?;
        let is_last = start + length as u64 >= end;
        let whole = bytes[..length].iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        bytes.truncate(if is_last && is_finished { length } else { whole });
        if !bytes.is_empty() || (length as u64) < most {
            return Ok(bytes);
        }
    }
    Err(io::Error::other(format!(
        "the line at byte {start} is longer than the limit of {} MiB",
        MAX_MESSAGE_BYTES >> 20
    )))
}
