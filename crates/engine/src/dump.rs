//! `tools dump` and `tools restore`, each in one transaction.

use crate::Session;
use crate::export::Site;
use crate::lake::BucketDirectory;
use std::path::Path;
use weir_dump::{Context, DumpOptions, DumpSummary, RestoreOptions};
use weir_export::Staging;
use weir_files::Disk;
use weir_formats::Progress;
use weir_types::Result;

impl Session<'_> {
    pub fn dump(&self, options: &DumpOptions, directory: &Path, progress: &Progress) -> Result<DumpSummary> {
        let site = Site::of(self);
        let refusal = Some("a dump needs a new or empty directory".into());
        let staging = match site.buckets.target(directory)? {
            Some(target) => Staging::in_bucket(target, true, refusal)?,
            None => Staging::new(site.tree(), &site.locate(directory)?, true, refusal)?,
        };
        weir_dump::dump(self.dump_context(&site, progress), self.begin(), options, staging)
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
