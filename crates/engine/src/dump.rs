//! `tools dump` and `tools restore`, each in one transaction.

use crate::Session;
use crate::export::Site;
use std::path::Path;
use weir_dump::{Context, DumpOptions, DumpSummary, RestoreOptions};
use weir_export::Staging;
use weir_formats::Progress;
use weir_types::Result;

impl Session<'_> {
    pub fn dump(&self, options: &DumpOptions, directory: &Path, progress: &Progress) -> Result<DumpSummary> {
        let site = Site::of(self);
        let refusal = Some("a dump needs a new or empty directory".into());
        let staging = Staging::new(site.tree(), &site.locate(directory)?, true, refusal)?;
        weir_dump::dump(self.dump_context(&site, progress), self.begin(), options, staging)
    }

    pub fn restore(&self, options: &RestoreOptions, directory: &Path, progress: &Progress) -> Result<DumpSummary> {
        let site = Site::of(self);
        let (disk, place) = (site.tree(), site.locate(directory)?);
        let restored = weir_dump::restore(self.dump_context(&site, progress), self.begin(), options, &*disk, &place);
        restored.map_err(|error| error.context(format_args!("cannot restore {}", directory.display())))
    }

    fn dump_context<'a>(&'a self, site: &Site, progress: &'a Progress) -> Context<'a> {
        let (store, cancel) = (&self.engine.store, self.cancel.flag());
        Context { store, threads: site.threads(), job_bytes: site.job_bytes(), cancel, progress }
    }
}
