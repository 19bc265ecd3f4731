//! Who is reading each topic now: waking them, and sharing a consumer's partitions among them.
//!
//! A partition has one reader for each consumer, and changes hands only when its holder lets go of it.

use parking_lot::Mutex;
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use tokio::sync::watch;
use weir_store::TopicId;

#[derive(Default)]
pub struct Audiences(Mutex<HashMap<TopicId, Weak<Audience>>>);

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
}

/// One reader's place in an audience.
pub struct Seat {
    audience: Arc<Audience>,
    number: u64,
    pub changed: watch::Receiver<()>,
}

impl Audiences {
    pub fn join(&self, topic: TopicId, consumer: Option<String>, wanted: Vec<u32>) -> Seat {
        let mut audiences = self.0.lock();
        audiences.retain(|_, audience| audience.strong_count() > 0);
        let audience = audiences.get(&topic).and_then(Weak::upgrade).unwrap_or_default();
        audiences.insert(topic, Arc::downgrade(&audience));
        let mut members = audience.members.lock();
        let number = members.last_key_value().map_or(0, |(last, _)| last + 1);
        members.insert(number, Member { consumer, wanted, held: Vec::new() });
        drop(members);
        audience.changed.send_replace(());
        Seat { changed: audience.changed.subscribe(), audience, number }
    }

    /// Wakes the readers of a topic, or of all.
    pub fn wake(&self, topic: Option<TopicId>) {
        let wake = |audience: &Weak<Audience>| audience.upgrade().map(|audience| audience.changed.send_replace(()));
        let audiences = self.0.lock();
        match topic {
            Some(topic) => drop(audiences.get(&topic).map(wake)),
            None => audiences.values().filter_map(wake).for_each(drop),
        }
    }
}

impl Seat {
    /// Lets go of what is now another's share, takes what is free of its own, and gives all that it holds.
    pub fn claim(&self, partitions: u32) -> Vec<u32> {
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
        let held: Vec<u32> = (0..partitions).filter(is_own).collect();
        let own = members.get_mut(&self.number).expect("a seat is a member until it is dropped");
        if std::mem::replace(&mut own.held, held.clone()).iter().any(|old| held.binary_search(old).is_err()) {
            self.audience.changed.send_replace(());
        }
        held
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
        let join = |consumer: Option<&str>| audiences.join(TopicId(1), consumer.map(Into::into), Vec::new());
        let first = join(Some("c"));
        assert_eq!(first.claim(4), [0, 1, 2, 3]);
        let second = join(Some("c"));
        assert_eq!(second.claim(4), [0; 0]);
        assert_eq!(first.claim(4), [0, 2]);
        assert_eq!(second.claim(4), [1, 3]);
        assert_eq!(join(Some("other")).claim(4), [0, 1, 2, 3]);
        assert_eq!(join(None).claim(4), [0, 1, 2, 3]);
        drop(first);
        assert_eq!(second.claim(4), [0, 1, 2, 3]);
    }
}
