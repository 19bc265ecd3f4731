//! Who is using each topic now: waking its readers, and sharing a consumer's partitions among them.
//!
//! A partition has one reader for each consumer, and changes hands only when its holder lets go of it.

use super::activity::Reads;
use super::micros_now;
use super::writer::Producers;
use itertools::Itertools;
use parking_lot::Mutex;
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use tokio::sync::watch;
use weir_store::{Batch, TopicId};

#[derive(Default)]
pub struct Audiences {
    by_topic: Mutex<HashMap<TopicId, Weak<Audience>>>,
    pub(super) reads: Arc<Reads>,
    pub(super) producers: Producers,
}

#[derive(Default)]
struct Audience {
    changed: watch::Sender<()>,
    /// In order of arrival.
    members: Mutex<BTreeMap<u64, Member>>,
}

struct Member {
    /// `None` for a reader that commits nothing, and so shares with nobody.
    consumer: Option<String>,
    /// Empty for every partition.
    wanted: Vec<u32>,
    /// They ascend.
    held: Vec<u32>,
    holder: Holder,
    /// Its consumer was moved in a partition that it held.
    is_interrupted: bool,
}

/// A reader, as it is described.
#[derive(Debug, Clone)]
pub struct Holder {
    pub id: String,
    pub name: String,
    /// In microseconds.
    pub since: i64,
}

impl Holder {
    pub(super) fn new(name: &str) -> Self {
        Self { id: format!("{:032x}", rand::random::<u128>()), name: name.into(), since: micros_now() }
    }
}

/// One reader's place in an audience.
pub struct Seat {
    audience: Arc<Audience>,
    number: u64,
    topic: TopicId,
    consumer: Option<String>,
    reads: Arc<Reads>,
    pub changed: watch::Receiver<()>,
}

impl Audiences {
    pub fn join(&self, topic: TopicId, consumer: Option<String>, wanted: Vec<u32>, holder: Holder) -> Seat {
        self.reads.forget_old();
        let mut audiences = self.by_topic.lock();
        audiences.retain(|_, audience| audience.strong_count() > 0);
        let audience = audiences.get(&topic).and_then(Weak::upgrade).unwrap_or_default();
        audiences.insert(topic, Arc::downgrade(&audience));
        let mut members = audience.members.lock();
        let number = members.last_key_value().map_or(0, |(last, _)| last + 1);
        members.insert(
            number,
            Member { consumer: consumer.clone(), wanted, held: Vec::new(), holder, is_interrupted: false },
        );
        drop(members);
        audience.changed.send_replace(());
        Seat { changed: audience.changed.subscribe(), audience, number, topic, consumer, reads: self.reads.clone() }
    }

    fn of(&self, topic: TopicId) -> Option<Arc<Audience>> {
        self.by_topic.lock().get(&topic)?.upgrade()
    }

    pub fn holder(&self, topic: TopicId, consumer: &str, partition: u32) -> Option<Holder> {
        let audience = self.of(topic)?;
        let members = audience.members.lock();
        members.values().find(|member| member.holds(consumer, Some(partition))).map(|member| member.holder.clone())
    }

    /// Marks the consumer's readers of one partition, or of any.
    pub fn interrupt(&self, topic: TopicId, consumer: &str, partition: Option<u32>) {
        let Some(audience) = self.of(topic) else { return };
        for member in audience.members.lock().values_mut() {
            member.is_interrupted |= member.holds(consumer, partition);
        }
        audience.changed.send_replace(());
    }

    /// Wakes the readers of a topic, or of all.
    pub fn wake(&self, topic: Option<TopicId>) {
        let wake = |audience: &Weak<Audience>| audience.upgrade().map(|audience| audience.changed.send_replace(()));
        let audiences = self.by_topic.lock();
        match topic {
            Some(topic) => drop(audiences.get(&topic).map(wake)),
            None => audiences.values().filter_map(wake).for_each(drop),
        }
    }
}

impl Member {
    fn holds(&self, consumer: &str, partition: Option<u32>) -> bool {
        self.consumer.as_deref() == Some(consumer)
            && partition.map_or(!self.held.is_empty(), |partition| self.held.binary_search(&partition).is_ok())
    }
}

impl Seat {
    pub fn is_interrupted(&self) -> bool {
        self.audience.members.lock()[&self.number].is_interrupted
    }

    pub fn note_read(&self, batch: &Batch) {
        if let Some(consumer) = &self.consumer {
            self.reads.note(self.topic, consumer, batch);
        }
    }

    /// Takes what is free of its share, and gives as much of that share as it then holds.
    /// It lets go of what is now another's, unless that is `kept`.
    pub fn claim(&self, partitions: u32, kept: &[u32]) -> Vec<u32> {
        let mut members = self.audience.members.lock();
        let consumer = &members[&self.number].consumer;
        let shares = |number: u64, member: &Member| {
            number == self.number || (consumer.is_some() && member.consumer == *consumer)
        };
        let group: Vec<_> = members.iter().filter(|(number, member)| shares(**number, member)).collect();
        let is_own = |partition: &u32| {
            let wanting =
                group.iter().filter(|(_, member)| member.wanted.is_empty() || member.wanted.contains(partition));
            let due = wanting.clone().nth(*partition as usize % wanting.count().max(1));
            let holder = group.iter().find(|(_, member)| member.held.binary_search(partition).is_ok());
            due.is_some() && due.into_iter().chain(holder).all(|(number, _)| **number == self.number)
        };
        let share: Vec<u32> = (0..partitions).filter(is_own).collect();
        let held: Vec<u32> = share.iter().chain(kept).copied().sorted().dedup().collect();
        let own = members.get_mut(&self.number).expect("a seat is a member until it is dropped");
        if std::mem::replace(&mut own.held, held.clone()).iter().any(|old| held.binary_search(old).is_err()) {
            self.audience.changed.send_replace(());
        }
        share
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.audience.members.lock().remove(&self.number);
        self.audience.changed.send_replace(());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partition_changes_hands_only_when_its_holder_lets_go() {
        let audiences = Audiences::default();
        let join =
            |consumer: Option<&str>| audiences.join(TopicId(1), consumer.map(Into::into), Vec::new(), Holder::new(""));
        let first = join(Some("c"));
        assert_eq!(first.claim(4, &[]), [0, 1, 2, 3]);
        let second = join(Some("c"));
        assert_eq!(second.claim(4, &[]), [0; 0]);
        assert_eq!(first.claim(4, &[3]), [0, 2]);
        assert_eq!(second.claim(4, &[]), [1]);
        assert_eq!(first.claim(4, &[]), [0, 2]);
        assert_eq!(second.claim(4, &[]), [1, 3]);
        assert_eq!(join(Some("other")).claim(4, &[]), [0, 1, 2, 3]);
        assert_eq!(join(None).claim(4, &[]), [0, 1, 2, 3]);
        drop(first);
        assert_eq!(second.claim(4, &[]), [0, 1, 2, 3]);
    }
}
