//! Giving a database a new folder: from its own disk, from another prefix, or from the database that it is a copy of.
//!
//! The new folder is a spare until it has every segment, and one write of the `home` file then makes it current. So a
//! move that is cut off leaves the database as it was, and goes on from there when it is asked for again.

use crate::claim::{CLAIM_NAME, Claim, Claims, Standing};
use crate::depot::Origin;
use crate::objects::Objects;
use parking_lot::Mutex;
use std::collections::HashSet;
use std::ops::Range;
use std::{slice, thread};
use weir_buckets::Expect;
use weir_files::{SegmentName, SegmentSource};
use weir_types::{ErrorKind, Result, bail, error};

const MOVERS: usize = 8;

/// Where the segments are until the move is done.
#[derive(Clone, Copy)]
pub enum From<'a> {
    Disk(&'a dyn SegmentSource),
    Folder(&'a dyn Origin),
}

impl From<'_> {
    fn read_whole(self, name: SegmentName) -> Result<Vec<u8>> {
        let whole: Range<u64> = 0..name.file_bytes();
        let (read, place) = match self {
            Self::Disk(source) => (source.read(name, slice::from_ref(&whole), &|_| Ok(())), source.locate(name)),
            Self::Folder(origin) => (origin.read_ranges(name, slice::from_ref(&whole)), origin.locate(name)),
        };
        let checked = read.and_then(|mut buffers| {
            let is_named =
                |bytes: &Vec<u8>| bytes.get(name.tail().start as usize..).is_some_and(|tail| name.has_tail(tail));
            buffers.pop().filter(is_named).ok_or_else(|| error!(Damaged, "its checksum does not match"))
        });
        checked.map_err(|error| error.context(format_args!("cannot read segment {place}")))
    }
}

impl Claims {
    /// Lists a folder among the spares, and then creates it.
    pub fn prepare(&mut self, target: &Claim) -> Result<()> {
        if !self.record.spare.contains(target) {
            self.update(|record| record.spare.push(target.clone()))?;
        }
        let (home, token) = (target.home.to_string(), target.tokens[0].clone());
        let created = self.objects.put(&home, CLAIM_NAME, token.into(), Expect::Nothing);
        let is_refused = |kind| matches!(kind, ErrorKind::Scheme | ErrorKind::Unauthorized | ErrorKind::BadRequest);
        if created.as_ref().is_err_and(|error| is_refused(error.kind)) {
            self.update(|record| record.spare.retain(|spare| spare != target))?;
        }
        created.map_err(|error| error.context(format_args!("cannot write to {}", target.home.prefix)))
    }
}

/// Sends those of the segments that the folder lacks.
pub fn fill(objects: &dyn Objects, home: &str, live: &[SegmentName], from: From) -> Result<()> {
    let present: HashSet<_> = objects.list(home).map_err(|error| error.context(home))?.into_iter().collect();
    let absent: Vec<_> = live.iter().copied().filter(|name| !present.contains(&name.to_string())).collect();
    if !absent.is_empty() {
        let bytes: u64 = absent.iter().map(SegmentName::file_bytes).sum();
        tracing::info!("copying {} segments, {} MB in all, to {home}", absent.len(), bytes.div_ceil(1_000_000));
    }
    let waiting = Mutex::new(absent);
    let next = || waiting.lock().pop();
    let send = |name: SegmentName| {
        let sent = objects.put(home, &name.to_string(), from.read_whole(name)?.into(), Expect::Anything);
        sent.map_err(|error| error.context(format_args!("cannot write {home}{name}")))
    };
    let work = || std::iter::from_fn(next).try_for_each(send).inspect_err(|_| waiting.lock().clear());
    thread::scope(|scope| {
        let movers: Vec<_> = (0..MOVERS).map(|_| scope.spawn(work)).collect();
        movers.into_iter().try_for_each(|mover| mover.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

/// Deletes the spare folders, except one that has since become another directory's.
pub fn empty_spares(claims: &Mutex<Claims>) -> Result<()> {
    let (spares, objects) = {
        let claims = claims.lock();
        (claims.record.spare.clone(), claims.objects.clone())
    };
    for spare in spares {
        let home = spare.home.to_string();
        let empty = || {
            let mut names = objects.list(&home)?;
            names.retain(|name| SegmentName::parse(name).is_some());
            match spare.standing(&*objects)? {
                // The claim goes last, since it is the proof that a second try needs.
                Standing::Own { .. } => {
                    objects.delete(&home, &names).and_then(|()| objects.delete(&home, &[CLAIM_NAME.into()]))
                }
                Standing::Taken | Standing::Missing => Ok(()),
            }
        };
        if let Err(error) = empty() {
            bail!(Unavailable, "cannot delete the unused segments in {home}: {error}");
        }
        claims.lock().update(|record| record.spare.retain(|other| *other != spare))?;
    }
    Ok(())
}
