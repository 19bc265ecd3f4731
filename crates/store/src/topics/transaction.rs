//! What a transaction can do to topics and transfers.
//!
//! It sees its own changes to their definitions. Messages and offsets take effect at commit, where they are checked.

use super::definition::{Changefeed, Topic, TopicId};
use super::partition::Extent;
use super::reader::TopicReader;
use super::staging::{Restored, Staged};
use super::state::{Append, Appended, Producer, Receipt, TopicEdit, TopicState, Topics};
use super::transfer::{Transfer, TransferEdit, TransferFailure, TransferId, TransferStatus};
use crate::accounts::Accounts;
use crate::catalog::TableId;
use crate::paths::Node;
use crate::state::Change;
use crate::transaction::Transaction;
use itertools::Itertools;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use weir_types::access::Rights;
use weir_types::topic::{ChangefeedSpec, TopicChange, TransferChange};
use weir_types::{Result, bail, error};

const MAX_PRODUCER_BYTES: usize = 2048;
const MAX_CURSOR_BYTES: usize = 64 << 10;
const MAX_CHANGEFEEDS: usize = 64;

pub struct TopicDraft {
    /// The snapshot's, with this transaction's definitions.
    pub seen: Arc<Topics>,
    pub changes: Vec<Change>,
    pub has_read: AtomicBool,
}

impl TopicDraft {
    pub fn new(seen: Arc<Topics>) -> Self {
        Self { seen, changes: Vec::new(), has_read: false.into() }
    }

    pub fn has_appends(&self) -> bool {
        self.changes.iter().any(|change| matches!(change, Change::Topic(_, TopicEdit::Append(_))))
    }

    fn edit(&mut self, id: TopicId, edit: TopicEdit) -> Result<()> {
        if edit.changes_catalog() {
            Arc::make_mut(&mut self.seen).apply(id, edit.clone(), 0)?;
        }
        self.changes.push(Change::Topic(id, edit));
        Ok(())
    }

    fn define(&mut self, topic: Topic, edit: fn(Arc<Topic>) -> TopicEdit) -> Result<Arc<Topic>> {
        let topic = Arc::new(topic);
        self.edit(topic.id, edit(topic.clone())).map(|()| topic)
    }

    fn edit_transfer(&mut self, id: TransferId, edit: TransferEdit) -> Result<()> {
        Arc::make_mut(&mut self.seen).apply_to_transfer(id, edit.clone())?;
        self.changes.push(Change::Transfer(id, edit));
        Ok(())
    }

    fn state(&self, id: TopicId) -> Result<&Arc<TopicState>> {
        self.seen.by_id.get(&id).ok_or_else(|| error!(Scheme, "the topic was dropped"))
    }

    fn topic(&self, id: TopicId) -> Result<Arc<Topic>> {
        Ok(self.state(id)?.topic.clone())
    }

    fn transfer(&self, id: TransferId) -> Result<&(Arc<Transfer>, TransferStatus)> {
        self.seen.transfers.get(&id).ok_or_else(|| error!(Scheme, "the transfer was dropped"))
    }
}

impl Transaction {
    /// A topic, or a changefeed at `table/name`. The answer is a read.
    pub fn topic(&self, path: &str) -> Option<Arc<Topic>> {
        if let Some(node) = self.node(path) {
            return if let Node::Topic(id) = node { self.topic_by_id(*id) } else { None };
        }
        let (table, name) = path.rsplit_once('/')?;
        self.changefeeds(self.table(table)?.id).into_iter().find(|topic| topic.name() == name)
    }

    pub fn topic_by_id(&self, topic: TopicId) -> Option<Arc<Topic>> {
        self.topics.topic(topic).ok()
    }

    /// Every topic and changefeed, in order of path. This is not a read.
    pub fn topics(&self) -> Vec<Arc<Topic>> {
        let topics = self.topics.seen.by_id.values().map(|state| state.topic.clone());
        let topics = topics.filter(|topic| self.shows(&topic.path));
        topics.sorted_by(|left, right| left.path.cmp(&right.path)).collect()
    }

    pub fn changefeeds(&self, table: TableId) -> Vec<Arc<Topic>> {
        self.topics.seen.feeds_of(table).into_iter().filter(|feed| self.shows(&feed.path)).collect()
    }

    pub fn create_topic(&mut self, path: &str, changes: &[TopicChange]) -> Result<Arc<Topic>> {
        let topic = Topic::define(TopicId(self.shared.new_id()), path, changes)?;
        self.link(path, Node::Topic(topic.id), Rights::CREATE_QUEUE)?;
        self.topics.define(topic, TopicEdit::Create)
    }

    /// The commit aborts if another has altered the topic meanwhile.
    pub fn alter_topic(&mut self, topic: TopicId, changes: &[TopicChange]) -> Result<Arc<Topic>> {
        let topic = self.topic_with(topic, Rights::ALTER_SCHEMA)?;
        self.topics.define(topic.altered(changes)?, TopicEdit::Define)
    }

    pub fn drop_topic(&mut self, topic: TopicId) -> Result<()> {
        let topic = self.topic_with(topic, Rights::REMOVE_SCHEMA)?;
        if topic.feed.is_some() {
            bail!(Scheme, "`{}` is a changefeed; use ALTER TABLE ... DROP CHANGEFEED", topic.path);
        }
        self.topics.edit(topic.id, TopicEdit::Drop)?;
        self.unlink(&topic.path)
    }

    /// It records the writes that come after this call. An initial scan runs here, while others go on writing.
    pub fn add_changefeed(&mut self, table: TableId, spec: &ChangefeedSpec) -> Result<Arc<Topic>> {
        let (table, feeds, name) = (self.definition(table)?, self.topics.seen.feeds_of(table), &spec.name);
        self.require(&table.path, Rights::ALTER_SCHEMA)?;
        if self.views.contains_key(&table.id) || self.is_physical(table.id) {
            bail!(
                Unsupported,
                "`{}` is a view table or a physical table, and those do not support changefeeds",
                table.path
            );
        } else if table.is_keyless() {
            bail!(Scheme, "table `{}` has no primary key, which a changefeed needs", table.path);
        } else if matches!(&**name, "" | "." | "..") || name.contains(|it: char| it == '/' || it.is_control()) {
            bail!(Scheme, "{name:?} cannot be the name of a changefeed");
        } else if feeds.iter().any(|topic| topic.name() == name) {
            bail!(Scheme, "table `{}` already has a changefeed `{name}`", table.path);
        } else if feeds.len() >= MAX_CHANGEFEEDS {
            bail!(Scheme, "a table may have at most {MAX_CHANGEFEEDS} changefeeds");
        }
        let mut topic = Topic::define(TopicId(self.shared.new_id()), &format!("{}/{name}", table.path), &spec.changes)?;
        let ChangefeedSpec { mode, virtual_timestamps, .. } = *spec;
        topic.feed = Some(Changefeed { table: table.id, name: name.clone(), mode, virtual_timestamps });
        // A changefeed has no link, whose removal would have taken the permissions of an earlier one.
        Accounts::take_acls(&mut self.accounts, &topic.path);
        let (shared, commit) = (self.shared.clone(), self.snapshot.commit);
        self.draft(table.id)?.add_feed(&shared, Arc::new(topic.clone()), spec.initial_scan.then_some(commit))?;
        self.topics.define(topic, TopicEdit::Create)
    }

    pub fn drop_changefeed(&mut self, table: TableId, name: &str) -> Result<()> {
        let Some(topic) = self.changefeeds(table).into_iter().find(|topic| topic.name() == name) else {
            bail!(Scheme, "table `{}` has no changefeed `{name}`", self.definition(table)?.path);
        };
        self.require(&self.definition(table)?.path, Rights::ALTER_SCHEMA)?;
        self.topics.edit(topic.id, TopicEdit::Drop)?;
        Accounts::take_acls(&mut self.accounts, &topic.path);
        self.draft(table)?.drop_feed(topic.id)
    }

    /// For a table that is being dropped. Those that another transaction adds meanwhile go at commit.
    pub(crate) fn drop_changefeeds(&mut self, table: TableId) -> Result<()> {
        let feeds = self.topics.seen.feeds_of(table);
        feeds.iter().try_for_each(|topic| topic.check_unread())?;
        feeds.iter().try_for_each(|topic| self.topics.edit(topic.id, TopicEdit::Drop))
    }

    /// The snapshot's messages, offsets and producers. Reading them never makes a commit abort.
    pub fn topic_reader(&self, topic: TopicId) -> Result<TopicReader> {
        self.topics.has_read.store(true, Ordering::Relaxed);
        let state = self.topics.state(topic)?.clone();
        Ok(TopicReader { shared: self.shared.clone(), permit: self.permit_to_read(&state.topic.path), state })
    }

    /// The commit assigns the offsets and the time of writing. Only a moved cursor or a dropped topic can abort it.
    pub fn append(&mut self, topic: TopicId, append: Append, staged: Staged) -> Result<Receipt> {
        let topic = self.topic_with(topic, Rights::UPDATE_ROW)?;
        check_producer(&append.producer, append.cursor.as_ref().map(|cursor| &cursor.to))?;
        append.partition.map_or(Ok(()), |partition| topic.check_partition(partition))?;
        if topic.feed.is_some() {
            bail!(BadRequest, "`{}` is a changefeed, which only its table can write", topic.path);
        } else if append.first_seq_no == Some(0) {
            bail!(BadRequest, "sequence numbers must be at least 1");
        } else if append.is_transient && append.cursor.is_some() {
            bail!(Internal, "a transient producer cannot keep a cursor");
        }
        let (Staged { seq_nos, pieces }, receipt) = (staged, Receipt::default());
        let appended = Appended { append, time: 0, seq_nos, pieces, receipt: receipt.clone() };
        self.topics.edit(topic.id, TopicEdit::Append(Box::new(appended))).map(|()| receipt)
    }

    /// The commit aborts unless the consumer's committed offset is still `from`.
    pub fn commit_offset(&mut self, topic: TopicId, consumer: &str, partition: u32, from: u64, to: u64) -> Result<()> {
        self.move_offset(topic, consumer, partition, Some(from), to)
    }

    /// The commit fails if the offset is past the end.
    pub fn set_offset(&mut self, topic: TopicId, consumer: &str, partition: u32, offset: u64) -> Result<()> {
        self.move_offset(topic, consumer, partition, None, offset)
    }

    fn move_offset(&mut self, topic: TopicId, name: &str, partition: u32, from: Option<u64>, to: u64) -> Result<()> {
        let topic = self.topic_with(topic, Rights::SELECT_ROW)?;
        topic.check_partition(partition)?;
        let consumer = topic.consumer(name)?;
        // Moving it would make the transfer skip or repeat messages.
        consumer.transfer.iter().try_for_each(|transfer| self.require(transfer, Rights::ALTER_SCHEMA))?;
        self.topics.edit(topic.id, TopicEdit::Offset { consumer: consumer.id, partition, from, to })
    }

    fn topic_with(&self, topic: TopicId, rights: Rights) -> Result<Arc<Topic>> {
        let topic = self.topics.topic(topic)?;
        self.require(&topic.path, rights).map(|()| topic)
    }

    /// Fills a partition that was never written with the messages of a backup, from `start` on.
    pub fn restore_partition(
        &mut self,
        topic: TopicId,
        partition: u32,
        start: u64,
        parts: Vec<Restored>,
    ) -> Result<()> {
        let topic = self.topic_with(topic, Rights::UPDATE_ROW)?;
        topic.check_partition(partition)?;
        let blocks = parts.into_iter().flat_map(|part| part.0).collect_vec();
        let first_time = blocks.first().map_or(0, |block| block.first_time);
        let mut extent = Extent { start, end: start, first_time, last_time: None };
        for block in &blocks {
            if block.offset != extent.end || extent.last_time > Some(block.first_time) {
                let (path, offset) = (&topic.path, extent.end);
                bail!(
                    BadRequest,
                    "the saved messages of partition {partition} of `{path}` break off at offset {offset}"
                );
            }
            (extent.end, extent.last_time) = (block.end(), Some(block.last_time));
        }
        self.topics.edit(topic.id, TopicEdit::Restore(partition, extent, blocks))
    }

    pub fn restore_producer(&mut self, topic: TopicId, id: &str, producer: Producer) -> Result<()> {
        check_producer(id, producer.cursor.as_ref())?;
        self.topic_with(topic, Rights::UPDATE_ROW)?.check_partition(producer.partition)?;
        self.topics.edit(topic, TopicEdit::Producers(vec![(id.into(), producer)]))
    }

    /// The answer is a read.
    pub fn transfer(&self, path: &str) -> Option<Arc<Transfer>> {
        if let Node::Transfer(id) = self.node(path)? { self.transfer_by_id(*id) } else { None }
    }

    pub fn transfer_by_id(&self, transfer: TransferId) -> Option<Arc<Transfer>> {
        self.topics.seen.transfers.get(&transfer).map(|(transfer, _)| transfer.clone())
    }

    /// Every transfer, in order of path. This is not a read.
    pub fn transfers(&self) -> Vec<Arc<Transfer>> {
        let transfers = self.topics.seen.transfers.values().map(|(transfer, _)| transfer.clone());
        let transfers = transfers.filter(|transfer| self.shows(&transfer.path));
        transfers.sorted_by(|left, right| left.path.cmp(&right.path)).collect()
    }

    pub fn transfer_status(&self, transfer: TransferId) -> Result<TransferStatus> {
        self.topics.has_read.store(true, Ordering::Relaxed);
        Ok(self.topics.transfer(transfer)?.1.clone())
    }

    /// Unless a change names a consumer, one is added, which starts at the oldest message.
    pub fn create_transfer(
        &mut self,
        path: &str,
        source: TopicId,
        target: &str,
        changes: &[TransferChange],
    ) -> Result<Arc<Transfer>> {
        let mut transfer = Transfer::define(path, source, target, changes)?;
        let mut added = Vec::new();
        if transfer.owns_consumer {
            transfer.consumer = format!("transfer-{:012x}", rand::random::<u64>() >> 16);
            added.push(TopicChange::AddConsumer(transfer.consumer.clone(), Vec::new()));
        }
        self.add_transfer(transfer, TransferStatus::default(), &added)
    }

    /// Creates a transfer just like this one, but for its id. Its consumer must exist.
    pub fn restore_transfer(&mut self, transfer: &Transfer, status: TransferStatus) -> Result<Arc<Transfer>> {
        self.add_transfer(Transfer { version: 1, ..transfer.clone() }, status, &[])
    }

    fn add_transfer(&mut self, spec: Transfer, status: TransferStatus, first: &[TopicChange]) -> Result<Arc<Transfer>> {
        let transfer = Arc::new(Transfer { id: TransferId(self.shared.new_id()), ..spec });
        let Transfer { id, path, source, consumer, .. } = &*transfer;
        let made = self.require_to_create(path, Rights::CREATE_TABLE)?;
        let topic = self.topic_with(*source, Rights::SELECT_ROW | Rights::ALTER_SCHEMA)?;
        let (mut topic, mut paths) = (topic.altered(first)?, self.paths.clone());
        paths.insert(path, Node::Transfer(*id))?;
        if let Some(other) = topic.consumer_mut(consumer)?.transfer.replace(path.clone()) {
            bail!(Scheme, "transfer `{other}` already reads `{}` with consumer `{consumer}`", topic.path);
        }
        self.paths = paths;
        self.own(made);
        self.topics.define(topic, TopicEdit::Define)?;
        self.topics.edit_transfer(*id, TransferEdit::Create(transfer.clone(), status)).map(|()| transfer)
    }

    /// Raises the version, so that no batch of an earlier one can commit after this, and clears the failure.
    pub fn alter_transfer(&mut self, transfer: TransferId, changes: &[TransferChange]) -> Result<Arc<Transfer>> {
        let altered = Arc::new(self.topics.transfer(transfer)?.0.altered(changes)?);
        if !changes.is_empty() {
            self.require(&altered.path, Rights::ALTER_SCHEMA)?;
        }
        // Whoever wrote its lambda or chose its tables would be using its owner's rights.
        if changes.iter().any(|change| !matches!(change, TransferChange::Paused(true)))
            && self.accounts.runner_of(&altered.path) != self.principal()
            && self.pass.is_revocable()
        {
            self.require_administrator("alter another's transfer, which runs as its owner")?;
        }
        self.topics.edit_transfer(transfer, TransferEdit::Define(altered.clone())).map(|()| altered)
    }

    /// Lets the chosen transfers try again if an error has stopped them, be they hidden or not.
    pub fn retry_transfers(&mut self, is_chosen: impl Fn(&Transfer) -> bool) -> Result<()> {
        let all = self.topics.seen.transfers.values().map(|(transfer, _)| transfer.clone()).collect_vec();
        for transfer in all.iter().filter(|transfer| is_chosen(transfer)) {
            if self.transfer_status(transfer.id)?.failure.is_some() {
                self.alter_transfer(transfer.id, &[])?;
            }
        }
        Ok(())
    }

    pub fn drop_transfer(&mut self, transfer: TransferId) -> Result<()> {
        let transfer = self.topics.transfer(transfer)?.0.clone();
        self.require(&transfer.path, Rights::REMOVE_SCHEMA)?;
        let mut topic = Topic::clone(&*self.topics.topic(transfer.source)?);
        topic.consumer_mut(&transfer.consumer)?.transfer = None;
        let dropped = transfer.owns_consumer.then(|| TopicChange::DropConsumer(transfer.consumer.clone()));
        self.topics.define(topic.altered(dropped.as_slice())?, TopicEdit::Define)?;
        self.topics.edit_transfer(transfer.id, TransferEdit::Drop)?;
        self.unlink(&transfer.path)
    }

    /// Makes this a batch of the transfer: the commit aborts if that has since been altered or dropped, or has failed.
    pub fn advance_transfer(&mut self, transfer: &Transfer, dead_letters: u64) -> Result<()> {
        if !self.topics.seen.transfers.contains_key(&transfer.id) {
            bail!(Aborted, "transfer `{}` was dropped", transfer.path);
        }
        let edit = TransferEdit::Advance { version: transfer.version, dead_letters };
        self.topics.changes.push(Change::Transfer(transfer.id, edit));
        Ok(())
    }

    /// Stops the transfer until it is altered. The commit aborts as for [`Self::advance_transfer`].
    pub fn fail_transfer(&mut self, transfer: &Transfer, failure: TransferFailure) -> Result<()> {
        self.topics.edit_transfer(transfer.id, TransferEdit::Fail { version: transfer.version, failure })
    }
}

fn check_producer(id: &str, cursor: Option<&Vec<u8>>) -> Result<()> {
    if id.len() > MAX_PRODUCER_BYTES {
        bail!(BadRequest, "the id of a producer may have at most {MAX_PRODUCER_BYTES} bytes");
    } else if cursor.is_some_and(|cursor| cursor.len() > MAX_CURSOR_BYTES) {
        bail!(BadRequest, "the cursor of a producer may have at most {MAX_CURSOR_BYTES} bytes");
    }
    Ok(())
}
