//! Keys on a cluster: each goes to the node that its file ranks first, which runs the statement as the primary would.
//!
//! A worker can reach only the files of its keys. A key that fails there before any row runs again on the primary, so
//! a worker changes no answer and no error.

use super::fan_out::{KeyReport, SqlEvent};
use super::sql::SqlRequest;
use super::yql::{Keys, Piece, YqlStatement};
use crate::cluster::{Cluster, Spreader};
use crate::{Cancel, Rows, Session};
use arrow::array::RecordBatch;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;
use weir_cluster::{Call, Inbox, Node, Outbox, Talk};
use weir_lake::{CacheEvent, CacheWatch, Key, LentKeys, Reading};
use weir_store::compacted_batch;
use weir_types::{Column, Error, Result, portable};

/// A key takes about as long as decoding this much more would, and an object of unknown size is taken to be as large.
const KEY_BYTES: u64 = 2 << 20;

pub struct KeysCall;

impl Call for KeysCall {
    const PATH: &str = "/weir.Cluster/Keys";
    type Up = (Terms, LentKeys);
    type Down = Vec<Told>;
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Statement {
    Yql(YqlStatement),
    /// Its parameters are JSON.
    Sql {
        text: String,
        parameters: String,
        started: SystemTime,
        is_watched: bool,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Terms {
    statement: Statement,
    query_memory_bytes: Option<usize>,
}

#[derive(Serialize, Deserialize)]
pub enum Told {
    /// Later rows name these by their position among all that were told.
    Columns(Vec<Column>),
    Rows(Arc<str>, usize, #[serde(with = "portable::batch")] RecordBatch),
    Cache(CacheEvent),
    Ended(Arc<str>, Result<KeyReport>),
}

/// What the primary needs in order to give keys away.
pub struct Delegation {
    spreader: Spreader,
    terms: Terms,
    /// Those of any result, even one with no rows.
    columns: Arc<OnceLock<Vec<Column>>>,
}

/// One worker's keys.
pub struct Errand {
    pub node: Arc<Node>,
    pub keys: Vec<Key>,
    lent: LentKeys,
}

/// The events of an errand.
pub struct Events {
    inbox: Inbox<Vec<Told>>,
    _outbox: Outbox<(Terms, LentKeys)>,
    columns: Vec<Arc<[Column]>>,
    any_columns: Arc<OnceLock<Vec<Column>>>,
}

impl Session<'_> {
    pub(super) fn delegation(
        &self,
        statement: impl FnOnce() -> Statement,
        columns: Arc<OnceLock<Vec<Column>>>,
    ) -> Option<Delegation> {
        let spreader = self.spreader()?;
        let terms = Terms { statement: statement(), query_memory_bytes: self.caller.query_memory_bytes };
        Some(Delegation { spreader, terms, columns })
    }
}

impl Delegation {
    /// The primary's keys, and those of the workers that have any.
    pub fn divide(&self, keys: Vec<Key>, reading: &Reading) -> (Vec<Key>, Vec<Errand>) {
        let (shares, endpoint) = (self.spreader.primary.last_shares(), reading.s3_endpoint());
        if shares.nodes[1..].iter().all(|node| node.profile.open_paths.is_empty()) {
            return (keys, Vec::new());
        }
        let files = keys.iter().map(|key| key.file_to_lend(reading)).collect_vec();
        let sizes = files.iter().flatten().map(|file| file.version.as_ref().map_or(KEY_BYTES, |(_, bytes)| *bytes));
        if !self.spreader.is_worth(sizes.map(|bytes| bytes + KEY_BYTES).sum()) {
            return (keys, Vec::new());
        }
        let errand = |node: &Arc<Node>| Errand { node: node.clone(), keys: Vec::new(), lent: LentKeys::default() };
        let mut errands = shares.nodes.iter().map(errand).collect_vec();
        for (key, file) in keys.into_iter().zip(files) {
            let owner = file.as_ref().map_or(0, |file| shares.of_file(&file.place, endpoint.as_deref()));
            file.into_iter().filter(|_| owner > 0).for_each(|file| errands[owner].lent.push(&key, file));
            errands[owner].keys.push(key);
        }
        let own = errands.remove(0).keys;
        self.spreader.cluster.done.keys.fetch_add(own.len() as u64, Relaxed);
        errands.retain(|errand| !errand.keys.is_empty());
        (own, errands)
    }

    /// That of the connections. On the engine's threads an errand would wait behind the primary's own keys.
    pub fn runtime(&self) -> &tokio::runtime::Handle {
        &self.spreader.primary.links.runtime
    }

    pub async fn send(&self, errand: &mut Errand) -> Result<Events> {
        let channel = self.spreader.primary.links.channel(&errand.node.profile.address);
        let Talk { outbox, inbox } = KeysCall::open(channel).await?;
        outbox.send(&(self.terms.clone(), std::mem::take(&mut errand.lent))).await?;
        Ok(Events { inbox, _outbox: outbox, columns: Vec::new(), any_columns: self.columns.clone() })
    }
}

impl Events {
    pub async fn next(&mut self) -> Result<Vec<SqlEvent<Piece>>> {
        let told = self.inbox.receive().await?;
        let event = |told| match told {
            Told::Columns(columns) => {
                self.columns.push(columns.clone().into());
                self.any_columns.get_or_init(|| columns);
                None
            }
            Told::Rows(key, columns, batch) => {
                let rows = batch.num_rows();
                Some(SqlEvent::Rows { key: Some(key), rows, encoded: (self.columns[columns].clone(), batch) })
            }
            Told::Cache(event) => Some(SqlEvent::Cache(event)),
            Told::Ended(key, outcome) => Some(SqlEvent::Ended { key: Some(key), outcome }),
        };
        Ok(told.into_iter().filter_map(event).collect())
    }
}

impl Cluster {
    pub(crate) async fn run_keys(self: Arc<Self>, mut talk: Talk<Vec<Told>, (Terms, LentKeys)>) -> Result<()> {
        let (Terms { statement, query_memory_bytes }, keys) = talk.inbox.receive().await?;
        let (cancel, cluster) = (Cancel::default(), self.clone());
        let _stop = scopeguard::guard(cancel.clone(), |cancel| cancel.cancel(Error::cancelled()));
        let run = self.blocking(move || {
            let engine = cluster.engine()?;
            let keys = keys.take(&engine.session(cancel.clone(), cluster.caller.clone()).reading());
            cluster.done.keys.fetch_add(keys.len() as u64, Relaxed);
            let session = engine.session(cancel, cluster.caller.confined(query_memory_bytes));
            match statement {
                Statement::Yql(statement) => session.run_for_keys(statement, Keys::Lent(keys), |runs| {
                    session.tell(runs.events, &runs.columns, &talk.outbox)
                }),
                Statement::Sql { text, parameters, started, is_watched } => {
                    let (watch, _shutdowns) = CacheWatch::new();
                    let parameters = serde_json::from_str(&parameters).unwrap_or_default();
                    let request = SqlRequest { text, keys: Vec::new(), parameters, watch: is_watched.then_some(watch) };
                    let answer = session
                        .start_sql(request, Some((keys, started)), |columns, batch| Ok((columns.clone(), batch)))?;
                    session.tell(answer.events, &OnceLock::new(), &talk.outbox)
                }
            }
        });
        tokio::select! { ran = run => ran, _ = talk.inbox.receive() => Ok(()) }
    }
}

impl Session<'_> {
    fn tell(
        &self,
        events: Rows<Vec<SqlEvent<Piece>>>,
        any_columns: &OnceLock<Vec<Column>>,
        outbox: &Outbox<Vec<Told>>,
    ) -> Result<()> {
        let mut known = Vec::<Arc<[Column]>>::new();
        for ready in events {
            let (ready, mut told) = (ready?, Vec::new());
            if let Some(columns) = any_columns.get().filter(|_| known.is_empty()) {
                told.push(Told::Columns(columns.clone()));
                known.push(columns[..].into());
            }
            for event in ready {
                let next = match event {
                    SqlEvent::Rows { key, encoded: (columns, batch), .. } => {
                        let position = known.iter().rposition(|own| *own == columns).unwrap_or_else(|| {
                            told.push(Told::Columns(columns.to_vec()));
                            known.push(columns);
                            known.len() - 1
                        });
                        // Arrow would send all of a buffer that a few strings point into.
                        Told::Rows(key.unwrap_or_default(), position, compacted_batch(&batch)?)
                    }
                    SqlEvent::Cache(event) => Told::Cache(event),
                    SqlEvent::Ended { key, outcome } => Told::Ended(key.unwrap_or_default(), outcome),
                };
                told.push(next);
            }
            self.wait(outbox.send(&told))?;
        }
        Ok(())
    }
}
