//! One partition in the hands of a subscription's client: what it was sent, and what it has committed.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Instant;
use weir_types::{Result, bail};

/// Offsets, as ranges that neither overlap nor touch.
#[derive(Debug, Default)]
pub struct Ranges(BTreeMap<u64, u64>);

impl Ranges {
    pub fn insert(&mut self, Range { mut start, mut end }: Range<u64>) {
        if start >= end {
            return;
        }
        while let Some((&from, &to)) = self.0.range(..=end).next_back().filter(|(_, to)| **to >= start) {
            (start, end) = (start.min(from), end.max(to));
            self.0.remove(&from);
        }
        self.0.insert(start, end);
    }

    pub fn iter(&self) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().map(|(&start, &end)| start..end)
    }

    /// How far they lead from `offset` without a gap.
    pub fn reach(&self, offset: u64) -> u64 {
        self.0.range(..=offset).next_back().map_or(offset, |(_, &end)| end.max(offset))
    }

    pub fn drop_up_to(&mut self, offset: u64) {
        while self.0.first_key_value().is_some_and(|(_, &end)| end <= offset) {
            self.0.pop_first();
        }
    }
}

#[derive(Debug)]
pub struct Lease {
    /// Which of the subscription's topics.
    pub source: usize,
    pub partition: u32,
    /// The client has answered the offer, so it may be sent messages.
    pub has_started: bool,
    /// When the client was asked to give it back.
    pub recalled_at: Option<Instant>,
    pub is_returned: bool,
    /// The first offset that was not sent.
    pub next: u64,
    /// The consumer's offset, as the client was last told.
    pub committed: u64,
    /// The client has committed since, and waits to be told.
    pub is_owed_answer: bool,
    /// What the client has committed beyond that.
    pub done: Ranges,
    /// The end and the size of each batch that was sent and is not committed, if those are limited.
    pub in_flight: VecDeque<(u64, u64)>,
}

impl Lease {
    pub fn new(source: usize, partition: u32, committed: u64) -> Self {
        Self {
            source,
            partition,
            has_started: false,
            recalled_at: None,
            is_returned: false,
            next: committed,
            committed,
            is_owed_answer: false,
            done: Ranges::default(),
            in_flight: VecDeque::new(),
        }
    }

    pub fn start(&mut self, read_offset: Option<u64>, commit_offset: Option<u64>) -> Result<()> {
        let Self { partition, committed, .. } = *self;
        if std::mem::replace(&mut self.has_started, true) {
            bail!(BadRequest, "partition {partition} was started twice");
        } else if let Some(offset) = read_offset.into_iter().chain(commit_offset).find(|&offset| offset < committed) {
            bail!(
                BadRequest,
                "partition {partition} cannot start at offset {offset}, since the consumer has committed {committed}; move the consumer back first"
            );
        } else if let Some((read, commit)) = read_offset.zip(commit_offset).filter(|(read, commit)| read < commit) {
            bail!(BadRequest, "partition {partition} cannot be read from offset {read} and committed to {commit}");
        }
        self.next = read_offset.or(commit_offset).unwrap_or(committed);
        commit_offset.map_or(Ok(()), |offset| self.commit(committed..offset))
    }

    pub fn commit(&mut self, range: Range<u64>) -> Result<()> {
        let Self { partition, next, .. } = *self;
        if range.start > range.end || range.end > next {
            bail!(BadRequest, "cannot commit offsets {range:?} of partition {partition}, which was read up to {next}");
        }
        self.is_owed_answer |= range.end <= self.committed;
        self.done.insert(range);
        Ok(())
    }

    /// Takes note of the consumer's offset, and says whether the client must hear of it.
    pub fn advance(&mut self, committed: u64) -> bool {
        self.done.drop_up_to(committed);
        while self.in_flight.pop_front_if(|(end, _)| *end <= committed).is_some() {}
        std::mem::take(&mut self.is_owed_answer) | (std::mem::replace(&mut self.committed, committed) < committed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_in_any_order_lead_only_as_far_as_the_first_gap() {
        let mut ranges = Ranges::default();
        [7..9, 3..4, 12..12, 4..5].into_iter().for_each(|range| ranges.insert(range));
        assert_eq!([0, 3, 4, 5, 8].map(|offset| ranges.reach(offset)), [0, 5, 5, 5, 9]);
        ranges.insert(0..8);
        assert_eq!(ranges.0, BTreeMap::from([(0, 9)]));
    }
}
