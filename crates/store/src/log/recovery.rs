//! Reading the log back, and what is done when it is damaged.
//!
//! A database that is closed has a spare log: one checkpoint, which its checksum shows to be whole or not. Opening
//! removes it before the first commit, so a whole spare is never out of date.

use super::mark::Mark;
use super::*;
use weir_files::damage_in;
use weir_types::{Error, ErrorKind};

const SPARE_NAME: &str = "log.spare";

struct Replayed {
    state: State,
    version: u32,
    /// Where the commits start, how much was known to be durable, and where the last intact frame ends.
    checkpointed: u64,
    synced: u64,
    len: u64,
    /// Why `state` lacks commits that were durable.
    damage: Option<Error>,
}

impl Replayed {
    fn whole(self) -> Result<Self> {
        self.damage.clone().map_or(Ok(self), Err)
    }
}

impl Log {
    /// Replays the log, if there is one, and makes what it found durable.
    pub fn recover(disk: Arc<dyn Disk>, directory: &Path) -> Result<Option<(Self, State)>> {
        let mut log = Self::unopened(disk, directory);
        let (path, durable) = (log.path(), Mark::read(&*log.disk, directory));
        let read = log.read(NAME);
        if durable == 0 && read == Ok(None) && log.read(SPARE_NAME)?.is_none() {
            return Ok(None);
        }
        let found =
            read.map(Option::unwrap_or_default).and_then(|bytes| Ok((log.replay(&bytes, durable)?.whole()?, bytes)));
        let state = match found {
            Ok((replayed, bytes)) => log.resume(&bytes, replayed)?,
            Err(cause) if cause.kind == ErrorKind::Damaged => log.mend(cause, durable)?,
            Err(error) => return Err(error),
        };
        remove(&*log.disk, &directory.join(SPARE_NAME))?;
        log.disk.sync_directory(directory).map_err(failed("sync", &path))?;
        _ = log.disk.remove(&directory.join(NEXT_NAME));
        log.mark = Mark::create(&*log.disk, directory, state.commit);
        Ok(Some((log, state)))
    }

    /// The state after the last commit that comes before any damage. It writes nothing, and nor can the log.
    pub fn salvage(disk: Arc<dyn Disk>, directory: &Path) -> Result<(Self, State)> {
        let mut log = Self::unopened(disk, directory);
        let durable = Mark::read(&*log.disk, directory);
        let replayed = log.replay(&log.read(NAME)?.unwrap_or_default(), durable);
        let Replayed { state, version, damage, .. } = replayed.map_err(|Error { kind, message, .. }| {
            Error::new(kind, format!("{message}. Nothing else says what the other files are; restore a backup"))
        })?;
        let loss = match durable.saturating_sub(state.commit) {
            0 => "the commits from there on".into(),
            1 => "the last commit".into(),
            count => format!("the last {count} commits"),
        };
        (log.version, log.damage) = (version, damage.map(|cause| Damage::new("", cause, loss)));
        Ok((log, state))
    }

    /// What was found wrong when it was opened, or is wrong now. Then it is written anew from `state`, which is whole.
    pub fn check(&mut self, state: &State, durable: u64) -> Result<Option<Damage>> {
        if self.damage.is_some() || self.is_in_doubt() {
            return Ok(self.damage.take());
        }
        let replayed = self.read(NAME).and_then(|bytes| self.replay(&bytes.unwrap_or_default(), durable));
        let Err(cause) = replayed.and_then(Replayed::whole) else { return Ok(None) };
        self.checkpoint(state)?;
        Ok(Some(Damage::mended(cause, "the server has written it anew")))
    }

    /// For a database that closes with `state` durable. It goes without one if the disk is full.
    pub fn leave_spare(&self, state: &State) {
        if let Err(error) = self.write_checkpoint(state, SPARE_NAME, |_| Ok(())) {
            tracing::warn!("{error}");
        }
    }

    fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let path = self.directory.join(name);
        match self.disk.read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) if let Some(how) = damage_in(&error) => bail!(Damaged, "{}: {how}", path.display()),
            read => read.map(Some).map_err(failed("read", &path)),
        }
    }

    fn resume(&mut self, bytes: &[u8], replayed: Replayed) -> Result<State> {
        let (path, Replayed { state, version, checkpointed, synced, len, .. }) = (self.path(), replayed);
        let file = self.disk.open(&path).map_err(failed("open", &path))?;
        if len < bytes.len() as u64 {
            tracing::warn!("dropping {} bytes of an unfinished commit from the log", bytes.len() as u64 - len);
            file.truncate(len).map_err(failed("truncate", &path))?;
        }
        // A killed process leaves what it wrote in the page cache, where it is readable but not yet safe. If it had
        // a sync fail, the system takes those pages for written, so they have to be written again.
        file.write_at(synced, &bytes[synced as usize..len as usize]).map_err(failed("write", &path))?;
        file.sync().map_err(failed("sync", &path))?;
        (self.file, self.version, self.checkpointed) = (Some(file), version, checkpointed);
        (self.synced, self.len) = (len, len);
        Ok(state)
    }

    fn mend(&mut self, cause: Error, durable: u64) -> Result<State> {
        let spare = self.replay(&self.read(SPARE_NAME)?.unwrap_or_default(), durable).and_then(Replayed::whole);
        let Ok(Replayed { state, version, .. }) = spare else {
            bail!(Damaged, "{cause}; `weir check --save DIR` saves what is left");
        };
        tracing::warn!("{cause}; its spare takes its place");
        self.version = version;
        self.checkpoint(&state)?;
        self.damage = Some(Damage::mended(cause, "its spare has taken its place"));
        Ok(state)
    }

    /// Fails unless the header and the manifest are intact.
    fn replay(&self, bytes: &[u8], durable: u64) -> Result<Replayed> {
        let named = |error: Error| error.context(self.path().display());
        let damaged = |offset: usize| named(error!(Damaged, "the record at byte {offset} is damaged"));
        let version = version_of(bytes).map_err(named)?;
        let mut offset = FILE_HEADER_BYTES;
        let (payload, _) = frame_at(bytes, offset).ok_or_else(|| damaged(offset))?;
        let Manifest { commit, next_id, changes } = postcard::from_bytes(payload).map_err(|_| damaged(offset))?;
        let mut state =
            applied(State { commit, next_id, ..State::default() }, changes).ok_or_else(|| damaged(offset))?;
        offset += FRAME_HEADER_BYTES + payload.len();
        let (checkpointed, mut synced) = (offset as u64, offset as u64);
        while let Some((payload, synced_before)) = frame_at(bytes, offset) {
            synced = synced_before.clamp(synced, offset as u64);
            if !payload.is_empty() {
                state.commit += 1;
                let next = postcard::from_bytes(payload).ok().and_then(|changes| applied(state, changes));
                state = next.ok_or_else(|| damaged(offset))?;
            }
            offset += FRAME_HEADER_BYTES + payload.len();
        }
        let mut later = (offset + 1..bytes.len()).filter_map(|later| frame_at(bytes, later));
        let damage = if later.any(|(_, synced)| synced > offset as u64) {
            Some(damaged(offset))
        } else {
            (state.commit < durable).then(|| named(error!(Damaged, "it is cut short at byte {offset}")))
        };
        Ok(Replayed { state, version, checkpointed, synced, len: offset as u64, damage })
    }
}

fn version_of(bytes: &[u8]) -> Result<u32> {
    let version = bytes.get(MAGIC.len()..).and_then(<[u8]>::first_chunk).map(|bytes| u32::from_le_bytes(*bytes));
    match version.filter(|&version| bytes.starts_with(&file_header(version))) {
        Some(version @ (VERSION | KEPT_VERSION)) => Ok(version),
        Some(other) => bail!(Unsupported, "its format is version {other} and this Weir reads {VERSION}; upgrade Weir"),
        None if bytes.is_empty() => bail!(Damaged, "it is missing or empty"),
        None => bail!(Damaged, "its header is damaged, or it is not Weir's log"),
    }
}

fn applied(mut state: State, changes: Vec<Change>) -> Option<State> {
    changes.into_iter().try_for_each(|change| state.apply(change).map(drop)).ok()?;
    // No database counts so far, and one that went on from there would overflow.
    (state.commit.max(state.next_id) < 1 << 62).then_some(state)
}
