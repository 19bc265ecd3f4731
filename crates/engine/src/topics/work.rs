//! The messages and offsets that commit with a transaction.
//!
//! They are gathered beside it, since they arrive on other streams while its queries run.

use super::check_reader;
use super::lease::Ranges;
use super::writer::{Acks, Part, TopicWriter};
use crate::Session;
use crate::catalog::existing_topic;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use weir_store::{Append, Staged, TopicId, Transaction};
use weir_types::{Cause, Result, bail, error};
use weir_yql::normalize_path;

/// Small parts stay in memory until the commit.
const MAX_BYTES: usize = 256 << 20;

/// Clones share it.
#[derive(Clone, Default)]
pub struct TopicWork(Arc<Mutex<Gathered>>);

#[derive(Default)]
struct Gathered {
    has_ended: bool,
    bytes: usize,
    /// Each with the count of its messages that were acknowledged as repeats.
    appends: Vec<(TopicId, Append, Staged, u64)>,
    /// By topic and producer, with the writer that used it.
    last_seq_nos: BTreeMap<(TopicId, String), (u64, u64)>,
    /// By topic, consumer and partition.
    offsets: BTreeMap<(TopicId, String, u32), Ranges>,
}

impl TopicWork {
    fn open(&self) -> Result<parking_lot::MutexGuard<'_, Gathered>> {
        Some(self.0.lock()).filter(|own| !own.has_ended).ok_or_else(|| error!(Aborted, "the transaction has ended"))
    }

    /// Drops what was gathered, and refuses more.
    pub fn close(&self) {
        *self.0.lock() = Gathered { has_ended: true, ..Gathered::default() };
    }
}

impl Session<'_> {
    /// Gives with the acks the time spent waiting for the quota.
    pub fn append_with(
        &self,
        work: &TopicWork,
        writer: &TopicWriter,
        parts: Vec<Part>,
    ) -> Result<(Vec<Acks>, Duration)> {
        let (topic, bytes) = (writer.topic.id, parts.iter().map(|part| part.bytes).sum());
        let waited = self.wait_for_quota(&writer.topic, writer.partition, bytes)?;
        let (_newest, mut work) = (writer.as_newest()?, work.open()?);
        work.bytes += bytes;
        if work.bytes > MAX_BYTES {
            bail!(BadRequest, "a transaction may write at most {} MiB of messages", MAX_BYTES >> 20);
        }
        let mut acks = Vec::new();
        for Part { staged, seq_nos, .. } in parts {
            // Numbers that another took after this writer had opened are a conflict, and not repeats.
            let (last, last_writer) =
                work.last_seq_nos.entry((topic, writer.producer.clone())).or_insert((writer.last_seq_no, writer.id));
            let repeats = if writer.producer.is_empty() { 0 } else { seq_nos.partition_point(|own| own <= last) };
            // A writer is told only of committed numbers, so it may give new messages those that the transaction has.
            if *last_writer != writer.id && seq_nos[..repeats].last().is_some_and(|&own| own > writer.last_seq_no) {
                bail!(
                    Aborted,
                    "another writer of producer `{}` has used these numbers in this transaction; keep to one writer",
                    writer.producer
                );
            } else if let Some(&newest) = seq_nos[repeats..].last() {
                (*last, *last_writer) = (newest, writer.id);
                writer.highest_seq_no.fetch_max(newest, Relaxed);
                work.appends.push((topic, writer.append_for(&seq_nos), staged, repeats as u64));
            }
            acks.push(Acks { seq_nos, repeats, offset: None });
        }
        Ok((acks, waited))
    }

    /// At the commit, all the ranges of a partition must together go on from the consumer's offset.
    pub fn commit_with(
        &self,
        work: &TopicWork,
        path: &str,
        consumer: &str,
        partition: u32,
        ranges: &[Range<u64>],
    ) -> Result<()> {
        let transaction = self.begin();
        let topic = existing_topic(&transaction, &normalize_path("", path)?)?;
        check_reader(&transaction, &topic, Some(consumer), true)?;
        topic.check_partition(partition)?;
        let mut work = work.open()?;
        let all = work.offsets.entry((topic.id, consumer.into(), partition)).or_default();
        ranges.iter().for_each(|range| all.insert(range.clone()));
        Ok(())
    }
}

impl TopicWork {
    /// Moves all into the transaction, which is about to commit. Gives whether there was anything.
    pub fn apply(&self, transaction: &mut Transaction) -> Result<bool> {
        let ended = Gathered { has_ended: true, ..Gathered::default() };
        let Gathered { appends, offsets, .. } = std::mem::replace(&mut *self.0.lock(), ended);
        let has_changes = !appends.is_empty() || !offsets.is_empty();
        for (topic, append, staged, repeats) in appends {
            transaction.append(topic, append, staged)?.limit_repeats(repeats);
        }
        for ((topic, consumer, partition), ranges) in offsets {
            match ranges.iter().collect::<Vec<_>>()[..] {
                [] => {}
                [Range { start, end }] => transaction.commit_offset(topic, &consumer, partition, start, end)?,
                [Range { end, .. }, Range { start, .. }, ..] => {
                    let gap = error!(
                        Aborted,
                        "the offsets in the transaction leave a gap from {end} to {start} in partition {partition}"
                    );
                    return Err(gap.because(Cause::OffsetGap));
                }
            }
        }
        Ok(has_changes)
    }
}
