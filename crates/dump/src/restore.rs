//! Restoring a dump in one transaction. Whatever can be refused without reading rows is refused before any are read.

use crate::data::Source;
use crate::manifest::{self, Manifest};
use crate::{Context, DumpSummary, RestoreOptions, access, joined, relative, tables, topics, view_tables};
use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use weir_files::Disk;
use weir_store::{Table, Transaction};
use weir_types::{Error, Result, bail, error};
use weir_yql::{normalize_path, relocate_view};

const ADVICE: &str = "--replace drops it first, and another --path restores beside it";

pub fn restore(
    context: Context,
    transaction: Transaction,
    options: &RestoreOptions,
    disk: &dyn Disk,
    directory: &Path,
) -> Result<DumpSummary> {
    let (source, root) = (Source { context, disk, directory }, normalize_path("", &options.path)?);
    let manifest = &open(&source)?;
    Restore { source, transaction, options, root, manifest, notes: Vec::new() }.run()
}

fn open(source: &Source) -> Result<Manifest> {
    let (name, directory) = (manifest::NAME, source.directory);
    if directory.iter().any(weir_export::is_unfinished) {
        bail!(BadRequest, "it is what an unfinished dump left behind");
    }
    let json = source.disk.read(&directory.join(name)).map_err(|error| match error.kind() {
        ErrorKind::NotFound if source.disk.list(directory).is_ok() => {
            error!(BadRequest, "it has no {name}, so it is not a finished dump of Weir's")
        }
        _ => Error::from(error),
    })?;
    let manifest = Manifest::from_json(&json)?;
    manifest.row_files().chain(manifest.message_files()).try_for_each(|file| source.check_size(file))?;
    Ok(manifest)
}

struct Restore<'a> {
    source: Source<'a>,
    transaction: Transaction,
    options: &'a RestoreOptions,
    root: String,
    manifest: &'a Manifest,
    notes: Vec<String>,
}

impl Restore<'_> {
    fn run(mut self) -> Result<DumpSummary> {
        let (manifest, options) = (self.manifest, self.options);
        self.transaction.require_visible(&self.root)?;
        if options.with_users && manifest.roles.is_empty() {
            bail!(BadRequest, "the dump holds no users; `tools dump --with-users` makes one that does");
        } else if options.with_users {
            self.transaction.require_administrator("restore users")?;
        } else if !manifest.roles.is_empty() {
            self.notes.push("The dump holds users and groups; --with-users restores them.".into());
        }
        self.make_room()?;
        let placed = manifest.permissions.keys().map(|path| self.placed(path));
        let old: BTreeSet<_> = placed.filter(|path| self.transaction.permissions(path).is_ok()).collect();
        for path in [&String::new()].into_iter().chain(&manifest.directories) {
            self.transaction.create_directory(&self.placed(path))?;
        }
        self.create_views()?;
        let tables = manifest.tables.iter().map(|saved| self.table_for(saved)).collect::<Result<Vec<_>>>()?;
        let mut topics = Vec::new();
        for saved in &manifest.topics {
            let path = self.placed(&saved.path);
            self.check_free(&path)?;
            topics.push((saved, topics::create(&mut self.transaction, saved, &path)?));
        }
        manifest.transfers.iter().try_for_each(|saved| self.check_free(&self.placed(&saved.path)))?;

        let loads = options.with_data && !options.dry_run;
        for (saved, (table, is_new)) in manifest.tables.iter().zip(tables) {
            if loads {
                tables::load(&self.source, &mut self.transaction, saved, &table, is_new)?;
            } else if options.with_data {
                let columns = tables::columns_of(saved)?;
                self.source.load(&saved.files, |_, file| file.rows(&columns).map(drop))?;
            }
            for feed in saved.changefeeds.iter().filter(|_| is_new) {
                topics.push((&feed.topic, topics::add_changefeed(&mut self.transaction, feed, &table)?));
            }
        }
        for (saved, topic) in topics.iter().filter(|_| options.with_data) {
            if loads {
                topics::load(&self.source, &mut self.transaction, saved, topic)?;
                continue;
            }
            for partition in &saved.partitions {
                self.source.load(&partition.files, |_, file| file.rows(&topics::columns()).map(drop))?;
            }
        }
        for saved in &manifest.transfers {
            topics::create_transfer(&mut self.transaction, saved, &self.root, options.with_data)?;
        }
        if options.with_users {
            access::restore_roles(&mut self.transaction, &manifest.roles, &mut self.notes)?;
        }
        access::pause_ownerless(&mut self.transaction, (manifest, &self.root), options, &mut self.notes)?;
        if options.with_permissions {
            // A changefeed of a table that was there already is not restored.
            let exists = |path: &String| self.transaction.permissions(path).is_ok();
            let placed = manifest.permissions.keys().map(|path| self.placed(path));
            let new: BTreeSet<_> = placed.filter(|path| !old.contains(path) && exists(path)).collect();
            let is_new = |path: &str| new.contains(path);
            access::restore_permissions(
                &mut self.transaction,
                (manifest, &self.root),
                options,
                is_new,
                &mut self.notes,
            )?;
        }
        self.source.context.check_cancel()?;
        if !options.dry_run {
            self.transaction.commit()?.wait()?;
        }
        Ok(manifest.summary(options.with_data, self.notes))
    }

    fn placed(&self, path: &str) -> String {
        joined(&self.root, path)
    }

    fn kind_at(&self, path: &str) -> Option<&'static str> {
        (self.transaction.table(path).map(|_| "table"))
            .or_else(|| self.transaction.view(path).map(|_| "view"))
            .or_else(|| self.transaction.topic(path).map(|_| "topic"))
            .or_else(|| self.transaction.transfer(path).map(|_| "transfer"))
    }

    fn check_free(&self, path: &str) -> Result<()> {
        self.kind_at(path).map_or(Ok(()), |kind| Err(error!(Scheme, "{kind} `{path}` already exists; {ADVICE}")))
    }

    fn make_room(&mut self) -> Result<()> {
        for path in self.manifest.objects().map(|path| joined(&self.root, path)) {
            if self.options.verify_existence && self.kind_at(&path).is_none() {
                bail!(Scheme, "`{path}` does not exist, and --verify-existence was given");
            } else if !self.options.replace {
                continue;
            }
            let transaction = &mut self.transaction;
            if let Some(table) = transaction.table(&path) {
                transaction.drop_table(table.id)?;
            } else if let Some(topic) = transaction.topic(&path) {
                transaction.drop_topic(topic.id)?;
            } else if let Some(transfer) = transaction.transfer(&path) {
                transaction.drop_transfer(transfer.id)?;
            } else if transaction.view(&path).is_some() {
                transaction.drop_view(&path)?;
            }
        }
        Ok(())
    }

    /// A view goes on reading what came with it, wherever that is now.
    fn create_views(&mut self) -> Result<()> {
        let manifest = self.manifest;
        let dumped: BTreeSet<&str> = manifest.paths().map(String::as_str).collect();
        let moved = |path: &str| {
            relative(&manifest.root, path).filter(|path| dumped.contains(path)).map(|path| joined(&self.root, path))
        };
        for view in &manifest.views {
            let path = joined(&self.root, &view.path);
            let text = if manifest.root == self.root { view.text.clone() } else { relocate_view(&view.text, &moved)? };
            if self.transaction.view(&path).is_none_or(|found| found.text != text) {
                self.check_free(&path)?;
                self.transaction.create_view(&path, &text)?;
            }
        }
        Ok(())
    }

    /// The table that takes the rows, and whether it is new.
    fn table_for(&mut self, saved: &manifest::Table) -> Result<(Arc<Table>, bool)> {
        let path = self.placed(&saved.path);
        let Some(table) = self.transaction.table(&path) else {
            self.check_free(&path)?;
            let created = match &saved.view {
                Some(view) => view_tables::create(&mut self.transaction, saved, view, &self.root),
                None => tables::create(&mut self.transaction, saved, &path, self.options),
            };
            return Ok((created?, true));
        };
        let is_read =
            |feed: &&manifest::Changefeed| self.manifest.transfers.iter().any(|it| it.source == feed.topic.path);
        if let Some(feed) = saved.changefeeds.iter().find(is_read) {
            bail!(
                Scheme,
                "table `{path}` already exists, so `{}` cannot be restored for its transfer; {ADVICE}",
                feed.topic.path
            );
        }
        tables::check_fit(&mut self.transaction, saved, &table).map_err(|error| error!(Scheme, "{error}; {ADVICE}"))?;
        self.notes.push(format!(
            "Table `{path}` exists. It keeps its definition, its changefeeds and its rows with other keys."
        ));
        Ok((table, false))
    }
}
