//! The size and health of everything that a caller may see, from one snapshot. Status and metrics both show it.

use crate::topics::describe_topic;
use crate::transfers::describe_transfer;
use crate::{Engine, Session, TransferDescription};
use serde::{Deserialize, Serialize};
use weir_types::Result;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Overview {
    pub tables: Vec<TableFigures>,
    pub topics: Vec<TopicFigures>,
    /// With their paths.
    pub transfers: Vec<(String, TransferDescription)>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TableFigures {
    pub path: String,
    pub rows: u64,
    pub bytes: u64,
    /// Its view tables count its rows too.
    pub is_physical: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TopicFigures {
    pub path: String,
    /// All that were ever written.
    pub written: u64,
    pub retained: u64,
    pub bytes: u64,
    /// By consumer.
    pub lags: Vec<(String, u64)>,
}

impl Session<'_> {
    pub fn overview(&self) -> Result<Overview> {
        self.read_catalog(|transaction| {
            let mut overview = Overview::default();
            for table in transaction.tables() {
                let (own, is_physical) = (transaction.statistics(table.id)?, transaction.is_physical(table.id));
                let path = table.path.clone();
                overview.tables.push(TableFigures { path, rows: own.rows, bytes: own.bytes, is_physical });
            }
            for topic in transaction.topics() {
                let own = describe_topic(transaction, &topic)?;
                let lags = own.consumers.into_iter().map(|own| (own.name, own.positions.iter().map(|at| at.lag).sum()));
                overview.topics.push(TopicFigures {
                    path: topic.path.clone(),
                    written: own.partitions.iter().map(|partition| partition.end_offset).sum(),
                    retained: own
                        .partitions
                        .iter()
                        .map(|partition| partition.end_offset - partition.start_offset)
                        .sum(),
                    bytes: own.partitions.iter().map(|partition| partition.bytes).sum(),
                    lags: lags.collect(),
                });
            }
            for transfer in transaction.transfers() {
                let own = describe_transfer(&self.engine.transfers, transaction, &transfer)?;
                overview.transfers.push((transfer.path.clone(), own));
            }
            Ok(overview)
        })
    }

    pub fn is_administrator(&self) -> bool {
        self.engine.store.accounts().is_administrator(self.caller.principal)
    }
}

impl Engine {
    /// Fails if what has been committed cannot be made durable.
    pub async fn check_health(&self) -> Result<()> {
        crate::Pending(self.store.begin().durability()).durable().await
    }

    pub fn free_disk_bytes(&self) -> Result<u64> {
        let disk = rustix::fs::statvfs(&*self.store_dir).map_err(std::io::Error::from)?;
        Ok(disk.f_bavail * disk.f_frsize)
    }

    /// What sorts, joins, imports and transfers have taken of their share of the memory limit.
    pub fn work_memory_bytes(&self) -> usize {
        self.memory.work.reserved()
    }
}
