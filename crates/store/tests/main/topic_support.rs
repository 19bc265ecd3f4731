//! A topic `q` beside the table, and a clock that tests move.

use crate::support::*;
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, SystemTime};
use weir_files::{Disk, SimDisk};
use weir_store::{Append, Batch, Messages, Options, Receipt, Store, TopicReader, TopicScan, Transaction, Written};
use weir_types::Result;
use weir_types::topic::{ChangefeedMode, ChangefeedSpec, Codec, TopicChange};

pub const SECOND: i64 = 1_000_000;

#[derive(Clone, Default)]
pub struct Clock(Arc<AtomicI64>);

impl Clock {
    pub fn options(&self) -> Options {
        Options { clock: Some(self.0.clone()), ..tiny() }
    }

    pub fn set(&self, seconds: i64) {
        self.0.store(seconds * SECOND, Ordering::Relaxed);
    }
}

pub fn at(seconds: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(seconds as u64)
}

pub fn topic_files(disk: &SimDisk) -> Vec<PathBuf> {
    disk.list(Path::new("/db/topics")).unwrap()
}

pub fn consumer(name: &str) -> TopicChange {
    TopicChange::AddConsumer(name.into(), Vec::new())
}

pub fn keep_for(seconds: u64) -> TopicChange {
    TopicChange::RetentionPeriod(Some(Duration::from_secs(seconds)))
}

pub fn by(producer: &str) -> Append {
    Append { producer: producer.into(), partition: Some(0), ..Append::default() }
}

pub fn numbered(range: std::ops::Range<u64>) -> Vec<String> {
    range.map(|number| format!("message number {number}")).collect()
}

pub fn messages(bodies: &[impl AsRef<[u8]>]) -> Messages {
    Messages::from_bodies(bodies).unwrap()
}

pub fn texts(batches: &[Batch]) -> Vec<String> {
    batches.iter().flat_map(|batch| batch.messages.bodies()).map(|body| str::from_utf8(body).unwrap().into()).collect()
}

pub fn scanned(store: &Store, reader: &TopicReader, scan: &TopicScan) -> Vec<Batch> {
    let read = |unit: &weir_store::TopicUnit| {
        let batches = unit.read(store.reader()).unwrap();
        assert_eq!(batches.iter().map(|batch| batch.messages.len() as u64).sum::<u64>(), unit.rows());
        batches
    };
    reader.scan(scan).unwrap().iter().flat_map(read).collect()
}

pub fn feed(mode: ChangefeedMode) -> ChangefeedSpec {
    ChangefeedSpec { name: "feed".into(), mode, virtual_timestamps: false, initial_scan: false, changes: Vec::new() }
}

impl Db {
    pub fn with_topic(options: Options, changes: &[TopicChange]) -> Self {
        let db = Self::new(options);
        db.change(|transaction| transaction.create_topic("q", changes)).unwrap();
        db
    }

    pub fn reader(&self, path: &str) -> TopicReader {
        let transaction = self.store.begin();
        transaction.topic_reader(transaction.topic(path).unwrap().id).unwrap()
    }

    pub fn alter_topic(&self, changes: &[TopicChange]) -> Result<()> {
        self.change(|transaction| transaction.alter_topic(transaction.topic("q").unwrap().id, changes))
    }

    pub fn appending(&self, within: &mut Transaction, append: Append, all: &Messages, codec: Codec) -> Result<Receipt> {
        let topic = within.topic("q").unwrap();
        within.append(topic.id, append, self.store.stage_messages(&topic, all, codec)?)
    }

    pub fn append(&self, append: Append, messages: &Messages) -> Result<Written> {
        let mut transaction = self.store.begin();
        let receipt = self.appending(&mut transaction, append, messages, Codec::Raw)?;
        transaction.commit()?.wait().map(|()| receipt.written().unwrap())
    }

    pub fn send(&self, bodies: &[impl AsRef<[u8]>]) {
        self.append(by("p"), &messages(bodies)).unwrap();
    }

    pub fn set_offset(&self, consumer: &str, offset: u64) -> Result<()> {
        self.change(|transaction| transaction.set_offset(transaction.topic("q").unwrap().id, consumer, 0, offset))
    }

    pub fn bodies(&self, path: &str) -> Vec<String> {
        texts(&scanned(&self.store, &self.reader(path), &TopicScan::default()))
    }

    /// If `t` has a feed, which is of both images, checks that each record follows from the one before, up to the table's rows.
    pub fn check_feed(&self) {
        if self.store.begin().topic("t/feed").is_none() {
            return;
        }
        let mut mirror = BTreeMap::new();
        for record in self.bodies("t/feed") {
            let record: Value = serde_json::from_str(&record).unwrap();
            let key = &record["key"];
            let row = |image: &Value| -> Row {
                (key[0].as_i64(), key.get(1).unwrap_or(&image["tag"]).as_str().map(String::from), image["n"].as_i64())
            };
            assert_eq!(mirror.remove(&key.to_string()), record.get("oldImage").map(row), "{record}");
            assert_eq!(record.get("erase").is_some(), record.get("newImage").is_none(), "{record}");
            mirror.extend(record.get("newImage").map(|image| (key.to_string(), row(image))));
        }
        let mut rows: Vec<_> = mirror.into_values().collect();
        rows.sort();
        assert_eq!(rows, self.matching(&[]).unwrap());
    }
}
