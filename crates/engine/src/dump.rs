//! `tools dump`, `tools restore` and `check`, each in one transaction.

use crate::Session;
use crate::export::Site;
use crate::lake::BucketDirectory;
use serde::{Deserialize, Serialize};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use weir_dump::{Context, DumpOptions, DumpSummary, RestoreOptions};
use weir_export::Staging;
use weir_files::Disk;
use weir_formats::Progress;
use weir_store::Findings;
use weir_types::Result;

#[derive(Serialize, Deserialize)]
pub struct Checked {
    pub findings: Findings,
    pub saved: Option<DumpSummary>,
}

impl Session<'_> {
    pub fn dump(&self, options: &DumpOptions, directory: &Path, progress: &Progress) -> Result<DumpSummary> {
        let site = Site::of(self);
        let staging = stage(&site, directory)?;
        weir_dump::dump(self.dump_context(&site, progress), self.begin(), options, staging)
    }

    /// With `save`, all that is intact is dumped there.
    pub fn check(&self, save: Option<&Path>, progress: &Progress) -> Result<Checked> {
        let site = Site::of(self);
        let staging = save.map(|directory| stage(&site, directory)).transpose()?;
        let (findings, rest) = self.begin().check_files(|bytes| _ = progress.bytes.fetch_add(bytes, Relaxed))?;
        let all =
            DumpOptions { path: ".".into(), exclude: Vec::new(), with_data: true, ordered: false, with_users: true };
        let saved = staging.map(|staging| weir_dump::dump(self.dump_context(&site, progress), rest, &all, staging));
        Ok(Checked { findings, saved: saved.transpose()? })
    }

    pub fn restore(&self, options: &RestoreOptions, directory: &Path, progress: &Progress) -> Result<DumpSummary> {
        let site = Site::of(self);
        let restore = |disk: &dyn Disk, place: &Path| {
            weir_dump::restore(self.dump_context(&site, progress), self.begin(), options, disk, place)
        };
        let restored = match site.buckets.target(directory)? {
            Some(target) => BucketDirectory::open(target).and_then(|disk| restore(&disk, Path::new(""))),
            None => restore(&*site.tree(), &site.locate(directory)?),
        };
        restored.map_err(|error| error.context(format_args!("cannot restore {}", directory.display())))
    }

    fn dump_context<'a>(&'a self, site: &Site, progress: &'a Progress) -> Context<'a> {
        let (store, cancel) = (&self.engine.store, self.cancel.flag());
        Context { store, threads: site.threads(), job_bytes: site.job_bytes(), cancel, progress }
    }
}

fn stage(site: &Site, directory: &Path) -> Result<Staging> {
    let refusal = Some("a dump needs a new or empty directory".into());
    match site.buckets.target(directory)? {
        Some(target) => Staging::in_bucket(target, true, refusal),
        None => Staging::new(site.tree(), &site.locate(directory)?, true, refusal),
    }
}
