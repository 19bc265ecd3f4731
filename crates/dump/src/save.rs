//! Making a dump: a walk over one snapshot.

use crate::data::Saver;
use crate::manifest::{self, Manifest};
use crate::{Context, DumpOptions, DumpSummary, access, joined, relative, tables, topics, view_tables};
use regex::RegexSet;
use std::sync::Arc;
use weir_export::Staging;
use weir_store::{Entry, Table, Topic, Transaction, Transfer};
use weir_types::{Result, bail, error};
use weir_yql::normalize_path;

/// `staging` is for a set of files. Others go on writing meanwhile, and the dump sees none of that.
pub fn dump(
    context: Context,
    transaction: Transaction,
    options: &DumpOptions,
    staging: Staging,
) -> Result<DumpSummary> {
    let path = normalize_path("", &options.path)?;
    let exclude = RegexSet::new(&options.exclude).map_err(|cause| error!(BadRequest, "--exclude: {cause}"))?;
    transaction.require_visible(&path)?;
    let roles = if options.with_users { access::save_roles(&transaction)? } else { Vec::new() };
    let (root, entries) = match transaction.list(&path) {
        Some(entries) => (&*path, entries),
        None if transaction.table(&path).is_some_and(|table| transaction.is_physical(table.id)) => {
            bail!(Scheme, "`{path}` is a physical table; dump its views, or a directory that holds them")
        }
        None => {
            let parent = path.rsplit_once('/').map_or("", |(parent, _)| parent);
            let found = transaction.list(parent).into_iter().flatten().find(|entry| path_of(parent, entry) == path);
            (parent, vec![found.ok_or_else(|| error!(Scheme, "`{path}` is not a directory, table, view or topic"))?])
        }
    };
    let mut walk = Walk {
        saver: Saver { context, staging: &staging, directories: 0 },
        transaction,
        options,
        exclude,
        manifest: Manifest { root: root.into(), roles, ..Manifest::default() },
        transfers: Vec::new(),
        notes: Vec::new(),
    };
    walk.visit(root, entries)?;
    walk.add_transfers()?;
    // The database's own permissions say who may connect, and so go with the users.
    let own = (root == path && (!root.is_empty() || options.with_users)).then(String::new);
    walk.manifest.permissions = access::save_permissions(&walk.transaction, root, walk.manifest.paths().chain(&own))?;
    let has_users = walk.transaction.accounts().roles().any(|role| role.login.is_some());
    if path.is_empty() && has_users && !options.with_users && walk.transaction.is_administrator() {
        walk.notes.push("Users and groups are left out; --with-users adds them.".into());
    }
    let (manifest, notes, durability) = (walk.manifest, walk.notes, walk.transaction.durability());
    let file = staging.create(manifest::NAME)?;
    file.write_at(0, manifest.to_json()?.as_bytes()).map_err(|error| staging.cannot_write(error))?;
    staging.sync()?;
    durability.wait()?;
    context.check_cancel()?;
    staging.publish()?;
    Ok(manifest.summary(true, notes))
}

struct Walk<'a> {
    saver: Saver<'a>,
    transaction: Transaction,
    options: &'a DumpOptions,
    exclude: RegexSet,
    manifest: Manifest,
    /// They wait until it is known what else the dump holds.
    transfers: Vec<Arc<Transfer>>,
    notes: Vec<String>,
}

impl Walk<'_> {
    fn visit(&mut self, directory: &str, entries: Vec<Entry>) -> Result<()> {
        for entry in entries {
            self.saver.context.check_cancel()?;
            let whole_path = path_of(directory, &entry);
            let Some(path) = self.included(&whole_path) else { continue };
            match entry {
                Entry::Directory(_) => {
                    self.manifest.directories.push(path);
                    self.visit(&whole_path, self.transaction.list(&whole_path).unwrap_or_default())?;
                }
                Entry::Table(table) if self.transaction.is_physical(table.id) => self.check_views_of(&table),
                Entry::Table(table) => {
                    let mut saved = tables::save(&mut self.saver, &mut self.transaction, &table, &path, self.options)?;
                    saved.view = view_tables::save(&self.transaction, &table, &self.manifest.root);
                    for topic in self.transaction.changefeeds(table.id) {
                        if let Some((feed, path)) = topic.feed.as_ref().zip(self.included(&topic.path)) {
                            saved.changefeeds.push(topics::changefeed(feed, self.save_topic(&topic, &path)?));
                        }
                    }
                    self.manifest.tables.push(saved);
                }
                Entry::View(view) => self.manifest.views.push(manifest::View { path, text: view.text.clone() }),
                Entry::Topic(topic) => self.save_topic(&topic, &path).map(|saved| self.manifest.topics.push(saved))?,
                Entry::Transfer(transfer) => self.transfers.push(transfer),
            }
        }
        Ok(())
    }

    /// The path that the dump has for it.
    fn included(&self, path: &str) -> Option<String> {
        let is_excluded = self.exclude.is_match(path) || self.exclude.is_match(&weir_types::full_path(path));
        relative(&self.manifest.root, path).filter(|_| !is_excluded).map(String::from)
    }

    fn check_views_of(&mut self, physical: &Table) {
        let views = self.transaction.views_of(physical.id).unwrap_or_default();
        if let Some(view) = views.iter().find(|view| relative(&self.manifest.root, &view.table.path).is_none()) {
            let (physical, view) = (&physical.path, &view.table.path);
            self.notes
                .push(format!("The dump lacks the rows that `{physical}` has in views outside it, such as `{view}`."));
        }
    }

    fn save_topic(&mut self, topic: &Topic, path: &str) -> Result<manifest::Topic> {
        topics::save(&mut self.saver, &self.transaction, topic, path, self.options.with_data)
    }

    /// A transfer's position means something only beside its source and its tables, so without them it is left out.
    fn add_transfers(&mut self) -> Result<()> {
        for transfer in self.transaction.transfers() {
            let source = self.transaction.topic_by_id(transfer.source).expect("a transfer keeps its source");
            if self.transfers.iter().any(|found| found.id == transfer.id) {
                let status = self.transaction.transfer_status(transfer.id)?;
                match topics::save_transfer(&transfer, &source, status, &self.manifest, self.options.with_data) {
                    Ok(saved) => {
                        self.manifest.transfers.push(saved);
                        continue;
                    }
                    Err(needed) => self.notes.push(format!(
                        "Transfer `{}` is left out, because the dump does not hold `{needed}`.",
                        transfer.path
                    )),
                }
            }
            let Manifest { root, tables, topics, .. } = &mut self.manifest;
            let feeds = tables.iter_mut().flat_map(|table| &mut table.changefeeds).map(|feed| &mut feed.topic);
            for topic in topics.iter_mut().chain(feeds).filter(|topic| joined(root, &topic.path) == source.path) {
                topic.consumers.retain(|consumer| !(transfer.owns_consumer && consumer.name == transfer.consumer));
            }
        }
        Ok(())
    }
}

fn path_of(directory: &str, entry: &Entry) -> String {
    match entry {
        Entry::Directory(name) => joined(directory, name),
        Entry::Table(table) => table.path.clone(),
        Entry::View(view) => view.path.clone(),
        Entry::Topic(topic) => topic.path.clone(),
        Entry::Transfer(transfer) => transfer.path.clone(),
    }
}
