//! A database's segments in a bucket: sending new ones, and deleting those that nothing needs.
//!
//! A new segment goes from memory to the bucket, so the disk holds only the depot's copies, whatever is written.
//! Whatever a failure leaves in the folder is found by listing it: at each start, and from time to time.

use crate::claim::{Claim, Claims, Record, Standing};
use crate::depot::{Depot, default_budget};
use crate::home::{SegmentHome, random_name};
use crate::ledger::Keep;
use crate::moving::{self, From};
use crate::objects::Objects;
use crate::place::Place;
use bytes::Bytes;
use parking_lot::{Condvar, Mutex, MutexGuard};
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};
use weir_buckets::Expect;
use weir_files::{Disk, SegmentKeeper, SegmentName, SegmentSource, Verify};
use weir_types::{Error, ErrorKind, Result, bail, error};

const COPIES_NAME: &str = "copies";
const MAX_UPLOADS: usize = 32;
/// So many ids are set aside with one write of the `home` file.
const RESERVED_IDS: u64 = 4096;
const SWEEP_PERIOD: Duration = Duration::from_secs(3600);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const SLOWEST_RETRY: Duration = Duration::from_secs(300);
/// How long closing waits for deletions. The next start does the rest.
const FAREWELL: Duration = Duration::from_secs(3);
const CHECK_PERIOD: Duration = Duration::from_millis(50);

#[derive(Debug, Clone, Default)]
pub struct KeeperOptions {
    /// Where the segments are to be. `None` leaves them where they are.
    pub url: Option<String>,
    /// For local copies. `None` leaves it as it was last given.
    pub budget_bytes: Option<u64>,
    /// For segments on their way to the bucket and from it.
    pub memory_bytes: usize,
    /// For a salvage: the segments are read where they are, even by a copy of the directory.
    pub only_reads: bool,
}

pub struct BucketKeeper(Arc<Shared>);

struct Shared {
    home: SegmentHome,
    /// The folder that [`SegmentKeeper::take_over`] is to fill first, if it is a new one.
    moving: Option<Move>,
    has_database: bool,
    only_reads: bool,
    objects: Arc<dyn Objects>,
    claims: Mutex<Claims>,
    depot: Depot,
    upload_bytes: u64,
    state: Mutex<State>,
    changed: Condvar,
}

struct Move {
    target: Claim,
    /// If not, the old folder is another directory's, and is only read.
    owns_old: bool,
}

#[derive(Default)]
struct State {
    /// Every segment that has not been released.
    segments: HashMap<SegmentName, Stage>,
    /// They may have been released.
    uploads: HashSet<SegmentName>,
    has_upload_failed: bool,
    next_id: u64,
    doomed: Vec<SegmentName>,
    /// Sweeps are numbered, so that an erasure can wait for one that starts after it has asked.
    sweeps_asked: u64,
    swept: Option<(u64, Result<()>)>,
    is_tidying: bool,
    is_closed: bool,
}

#[derive(Clone)]
enum Stage {
    Uploading(Bytes),
    Failed(Error),
    Kept,
}

impl BucketKeeper {
    /// The keeper for the store in `directory`, or `None` if its segments are local and are to stay so.
    /// `connect` is called only if a bucket is involved. Nothing is changed until the store is opened with it.
    pub fn open(
        disk: Arc<dyn Disk>,
        directory: &Path,
        options: KeeperOptions,
        connect: impl FnOnce() -> Result<(Arc<dyn Objects>, Place)>,
    ) -> Result<Option<Arc<Self>>> {
        let mut record = Record::read(&*disk, directory)?.unwrap_or_default();
        let asked = options.url.as_deref().map(SegmentHome::prefix_of).transpose()?;
        let is_local = record.current.is_none() && asked.is_none();
        if is_local && options.budget_bytes.is_some() {
            bail!(BadRequest, "--segment-cache needs --segments or --join, since this database's segments are local");
        } else if is_local && (record.spare.is_empty() || options.only_reads) {
            return Ok(None);
        }
        disk.create_directory(directory).map_err(|error| Error::io(directory.display(), error))?;
        let (objects, place) = connect()?;
        let is_in_place = place.continues(&record.place);
        record.spare.retain(|_| is_in_place);
        record.place = place;
        record.budget_bytes = options.budget_bytes.or(record.budget_bytes);
        let moving = if is_local || options.only_reads { None } else { plan(&record, asked, is_in_place, &*objects)? };
        let home = moving.as_ref().map(|own| &own.target).or(record.current.as_ref()).map(|claim| claim.home.clone());
        let (has_database, budget_bytes) = (record.current.is_some(), record.budget_bytes);
        let claims = Claims {
            disk: disk.clone(),
            directory: directory.into(),
            objects: objects.clone(),
            record,
            is_closed: false,
        };
        let claims = Mutex::new(claims);
        let Some(home) = home else {
            spawn(move || moving::empty_spares(&claims).unwrap_or_else(|error| tracing::warn!("{error}")))?;
            return Ok(None);
        };
        let copies = directory.join(COPIES_NAME);
        let budget_bytes = budget_bytes.unwrap_or_else(|| default_budget(&copies));
        let depot = Depot::open(disk, &copies, budget_bytes, Keep::ShareAndUsed, home.origin_in(objects.clone()))?;
        let (depot, upload_bytes) = (depot.with_memory(options.memory_bytes / 2), options.memory_bytes as u64 / 2);
        let ((state, changed), only_reads) = (Default::default(), options.only_reads);
        let shared =
            Shared { home, moving, has_database, only_reads, objects, claims, depot, upload_bytes, state, changed };
        Ok(Some(Arc::new(Self(Arc::new(shared)))))
    }

    pub fn home(&self) -> &SegmentHome {
        &self.0.home
    }

    pub fn depot(&self) -> &Depot {
        &self.0.depot
    }
}

/// The move that has to come first, if any.
fn plan(record: &Record, asked: Option<String>, is_in_place: bool, objects: &dyn Objects) -> Result<Option<Move>> {
    let mut owns_old = false;
    if let Some(claim) = &record.current {
        owns_old = match claim.standing(objects)? {
            Standing::Missing => return Err(claim.missing()),
            Standing::Own { .. } => is_in_place,
            Standing::Taken => false,
        };
        if !owns_old && asked.is_none() {
            bail!(
                Precondition,
                "it is a copy or a backup of a database whose segments are in {}, and may not share them; \
                 `weir serve --segments {}` gives it segments of its own",
                claim.home,
                claim.home.prefix
            );
        }
    }
    let stays = |prefix: &String| owns_old && record.current.as_ref().is_some_and(|own| own.home.prefix == *prefix);
    let Some(prefix) = asked.filter(|prefix| !stays(prefix)) else { return Ok(None) };
    // A folder that has been current has had other tokens, and a deletion there may yet arrive.
    let begun = record.spare.iter().find(|spare| spare.home.prefix == prefix && spare.tokens.len() == 1).cloned();
    let target = match begun {
        Some(begun) if matches!(begun.standing(objects)?, Standing::Own { .. }) => begun,
        _ => Claim { home: SegmentHome::fresh(prefix), tokens: vec![random_name()] },
    };
    Ok(Some(Move { target, owns_old }))
}

fn spawn(work: impl FnOnce() + Send + 'static) -> Result<()> {
    let started = thread::Builder::new().name("weir-keeper".into()).spawn(work);
    started.map(drop).map_err(|error| Error::io("cannot start a thread", error))
}

impl Drop for BucketKeeper {
    fn drop(&mut self) {
        self.close();
    }
}

impl SegmentSource for BucketKeeper {
    fn read(&self, name: SegmentName, ranges: &[Range<u64>], verify: Verify) -> Result<Vec<Vec<u8>>> {
        let stage = self.0.state.lock().segments.get(&name).cloned();
        match stage {
            Some(Stage::Kept) => self.0.depot.read(name, ranges, verify).map_err(|error| self.0.explain(error)),
            Some(Stage::Uploading(bytes)) => {
                let cut = |range: &Range<u64>| bytes.get(range.start as usize..range.end as usize).map(Vec::from);
                let buffers: Option<Vec<_>> = ranges.iter().map(cut).collect();
                let buffers = buffers.ok_or_else(|| error!(Damaged, "it is cut short"))?;
                verify(&buffers).map(|()| buffers)
            }
            Some(Stage::Failed(error)) => Err(error),
            None => bail!(Damaged, "it is missing"),
        }
    }

    fn locate(&self, name: SegmentName) -> String {
        self.0.depot.locate(name)
    }

    fn is_far(&self, name: SegmentName) -> bool {
        self.0.depot.is_far(name)
    }
}

impl SegmentKeeper for BucketKeeper {
    fn has_database(&self) -> bool {
        self.0.has_database
    }

    fn take_over(&self, live: &[SegmentName], local: Option<&dyn SegmentSource>) -> Result<u64> {
        let (own, mut claims) = (&*self.0, self.0.claims.lock());
        let old = claims.record.current.clone();
        let old_origin = old.as_ref().map(|old| old.home.origin_in(own.objects.clone()));
        let Some(from) = local.map(From::Disk).or(old_origin.as_deref().map(From::Folder)) else {
            bail!(Damaged, "its segments are in a bucket, and the file `home` that says where is missing");
        };
        if let Some(Move { target, owns_old }) = &own.moving {
            if !owns_old && old.is_some() {
                // Written in this place, the old token would pass for the original's.
                claims.record.current.iter_mut().for_each(|old| old.tokens.clear());
            }
            claims.prepare(target)?;
            moving::fill(&*own.objects, &own.home.to_string(), live, from)?;
            claims.update(|record| {
                record.spare.retain(|spare| spare != target);
                record.spare.extend(record.current.replace(target.clone()).filter(|_| *owns_old));
            })?;
            if let Some(old) = old.filter(|_| !owns_old) {
                tracing::warn!("this copy now has segments of its own; if its original is gone, delete {}", old.home);
            }
        } else if local.is_some() {
            moving::fill(&*own.objects, &own.home.to_string(), live, from)?;
        }
        claims.renew()?;
        self.show(live);
        let mut state = own.state.lock();
        (state.next_id, state.sweeps_asked, state.is_tidying) = (claims.record.next_id, 1, true);
        let shared = self.0.clone();
        spawn(move || shared.tidy_until_closed()).map(|()| state.next_id)
    }

    fn show(&self, live: &[SegmentName]) {
        self.0.state.lock().segments = live.iter().map(|&name| (name, Stage::Kept)).collect();
    }

    fn put(&self, name: SegmentName, bytes: Vec<u8>) -> Result<()> {
        let (own, bytes) = (self.0.clone(), Bytes::from(bytes));
        if name.id >= own.state.lock().next_id {
            let mut claims = own.claims.lock();
            claims.update(|record| record.next_id = record.next_id.max(name.id + RESERVED_IDS))?;
            own.state.lock().next_id = claims.record.next_id;
        }
        let mut state = own.state.lock();
        own.changed.wait_while(&mut state, |State { uploads, .. }| {
            let bytes: u64 = uploads.iter().chain([&name]).map(SegmentName::file_bytes).sum();
            uploads.len() >= MAX_UPLOADS || (!uploads.is_empty() && bytes > own.upload_bytes)
        });
        state.segments.insert(name, Stage::Uploading(bytes.clone()));
        state.uploads.insert(name);
        let has_upload_failed = state.has_upload_failed;
        drop(state);
        // While the bucket is failing, a large write learns of it here and not at its end.
        if has_upload_failed {
            return own.upload(name, bytes).inspect_err(|_| self.release(name));
        }
        let again = bytes.clone();
        spawn(move || _ = own.upload(name, bytes)).or_else(|_| self.0.upload(name, again).or(Ok(())))
    }

    fn wait_until_kept(&self, names: &[SegmentName]) -> Result<()> {
        let mut state = self.0.state.lock();
        for name in names {
            self.0.changed.wait_while(&mut state, |state| state.uploads.contains(name));
            if let Some(Stage::Failed(error)) = state.segments.get(name) {
                return Err(error.clone());
            }
        }
        drop(state);
        self.0.claims.lock().renew().map_err(not_the_callers)
    }

    fn release(&self, name: SegmentName) {
        let mut state = self.0.state.lock();
        state.segments.remove(&name);
        if !state.uploads.contains(&name) {
            state.doomed.push(name);
            self.0.changed.notify_all();
        }
    }

    fn erase(&self, check: &dyn Fn() -> Result<()>) -> Result<()> {
        let (own, mut state) = (&*self.0, self.0.state.lock());
        let wait = |state: &mut MutexGuard<State>| {
            own.changed.wait_for(state, CHECK_PERIOD);
            if state.is_closed { Err(Error::cancelled()) } else { MutexGuard::unlocked(state, check) }
        };
        while state.uploads.iter().any(|name| !state.segments.contains_key(name)) {
            wait(&mut state)?;
        }
        state.sweeps_asked += 1;
        own.changed.notify_all();
        let asked = state.sweeps_asked;
        loop {
            match &state.swept {
                Some((number, outcome)) if *number >= asked => break outcome.clone()?,
                _ => wait(&mut state)?,
            }
        }
        drop(state);
        own.depot.sync_deletions(check)
    }

    fn close(&self) {
        let (own, mut state) = (&*self.0, self.0.state.lock());
        if state.is_closed {
            return;
        }
        own.changed.wait_while_for(&mut state, |state| state.is_tidying || state.has_work(), FAREWELL);
        state.is_closed = true;
        drop(state);
        own.changed.notify_all();
        own.objects.cancel();
        own.depot.close();
        own.claims.lock().is_closed = true;
    }
}

/// What the bucket says is about the server's settings, and no retry of a transaction or change of a path helps.
fn not_the_callers(error: Error) -> Error {
    match error.kind {
        ErrorKind::Scheme | ErrorKind::Aborted | ErrorKind::Unauthorized | ErrorKind::BadRequest => {
            Error { kind: ErrorKind::Unavailable, ..error }
        }
        _ => error,
    }
}

impl State {
    fn is_sweep_asked(&self) -> bool {
        self.swept.as_ref().map_or(0, |(number, _)| *number) < self.sweeps_asked
    }

    fn has_work(&self) -> bool {
        !self.doomed.is_empty() || !self.uploads.is_empty() || self.is_sweep_asked()
    }

    fn is_garbage(&self, name: &SegmentName) -> bool {
        !self.segments.contains_key(name) && !self.uploads.contains(name)
    }
}

impl Shared {
    /// A clone that has taken the folder deletes the segments that it does not know, which looks like damage.
    fn explain(&self, error: Error) -> Error {
        if error.kind != ErrorKind::Damaged || self.only_reads {
            return error;
        }
        let claims = self.claims.lock();
        let is_taken = |claim: &&Claim| matches!(claim.standing(&*self.objects), Ok(Standing::Taken));
        claims.record.current.as_ref().filter(is_taken).map_or(error, Claim::taken)
    }

    fn upload(&self, name: SegmentName, bytes: Bytes) -> Result<()> {
        self.depot.offer(name, &bytes);
        let sent = self.objects.put(&self.home.to_string(), &name.to_string(), bytes, Expect::Anything);
        let sent =
            sent.map_err(|error| not_the_callers(error).context(format_args!("cannot write {}{name}", self.home)));
        let mut state = self.state.lock();
        state.uploads.remove(&name);
        state.has_upload_failed = sent.is_err();
        match state.segments.get_mut(&name) {
            Some(stage) => *stage = sent.clone().map_or_else(Stage::Failed, |()| Stage::Kept),
            None => state.doomed.push(name),
        }
        self.changed.notify_all();
        sent
    }

    fn tidy_until_closed(&self) {
        let (mut state, mut retry, mut next_sweep) = (self.state.lock(), FIRST_RETRY, Instant::now());
        while !state.is_closed {
            let sweep = (state.is_sweep_asked() || Instant::now() >= next_sweep).then_some(state.sweeps_asked);
            let doomed = std::mem::take(&mut state.doomed);
            state.is_tidying = true;
            let outcome = MutexGuard::unlocked(&mut state, || match sweep {
                Some(_) => self.sweep(),
                None => self.delete(doomed),
            });
            match &outcome {
                Ok(()) if sweep.is_some() => (retry, next_sweep) = (FIRST_RETRY, Instant::now() + SWEEP_PERIOD),
                Ok(()) => {}
                Err(_) if state.is_closed => {}
                Err(error) => {
                    tracing::warn!("cannot delete old segments, and will try again: {error}");
                    next_sweep = Instant::now() + retry;
                    retry = SLOWEST_RETRY.min(retry * 2);
                }
            }
            if let Some(number) = sweep {
                state.swept = Some((number, outcome.map_err(not_the_callers)));
            }
            state.is_tidying = false;
            self.changed.notify_all();
            let is_idle = |state: &mut State| !state.is_closed && state.doomed.is_empty() && !state.is_sweep_asked();
            self.changed.wait_while_until(&mut state, is_idle, next_sweep);
        }
    }

    fn delete(&self, names: Vec<SegmentName>) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        let (home, keys) = (self.home.to_string(), names.iter().map(ToString::to_string).collect::<Vec<_>>());
        self.depot.forget(names);
        self.claims.lock().renew()?;
        self.objects.delete(&home, &keys).map_err(|error| error.context(home))
    }

    /// A segment is known before it is sent, so one that was listed and is then not known is garbage.
    fn sweep(&self) -> Result<()> {
        let garbage = |mut names: Vec<SegmentName>| {
            let state = self.state.lock();
            names.retain(|name| state.is_garbage(name));
            names
        };
        self.depot.forget(garbage(self.depot.names()));
        let listed = self.objects.list(&self.home.to_string()).map_err(|error| error.context(&self.home))?;
        self.delete(garbage(listed.iter().filter_map(|name| SegmentName::parse(name)).collect()))?;
        moving::empty_spares(&self.claims)
    }
}
