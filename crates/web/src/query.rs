//! One query: from the engine's events to messages, and its one ending.

use crate::messages::{self, Level, millis};
use crate::produce::{Step, Steps};
use crate::request::{Job, Query};
use crate::rows::{MESSAGE_BYTES, Piece, RowFormat};
use axum::extract::ws::Message;
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::{Semaphore, mpsc};
use tokio_util::sync::CancellationToken;
use weir_engine::{CacheWatch, Caller, Gate, Report, SqlEvent, Usage};
use weir_types::{Error, Result, error};

/// How long the rows of a query's last run wait for its end, so that a short answer is one message with a true total.
const LINGER: Duration = Duration::from_millis(5);

/// What a query shares with the others of its socket.
#[derive(Clone)]
pub struct Line {
    pub gate: Arc<Gate>,
    pub outbox: mpsc::Sender<Message>,
    pub watch: CacheWatch,
    /// For running. The other queries wait.
    pub turns: Arc<Semaphore>,
}

/// How its socket steers a query.
#[derive(Clone)]
pub struct Controls {
    pub cancel: CancellationToken,
    /// `DATA` messages that may be sent.
    pub window: Option<Arc<Semaphore>>,
}

pub struct Answer {
    id: String,
    line: Line,
    controls: Controls,
    format: RowFormat,
    logs_each_key: bool,
    received_at: Instant,
    serial: u64,
    /// Rows for the next `DATA`.
    unsent: Vec<Piece>,
    unsent_bytes: usize,
    unsent_due: Option<Instant>,
    tally: Tally,
}

#[derive(Default)]
struct Tally {
    waiting: Duration,
    planning: Duration,
    first_rows: Option<Duration>,
    keys: usize,
    failed_keys: usize,
    rows: usize,
    usage: Usage,
    /// Of YQL.
    script: Option<Report>,
}

impl Answer {
    pub fn new(id: String, line: Line, controls: Controls) -> Self {
        Self {
            id,
            line,
            controls,
            format: RowFormat::default(),
            logs_each_key: false,
            received_at: Instant::now(),
            serial: 0,
            unsent: Vec::new(),
            unsent_bytes: 0,
            unsent_due: None,
            tally: Tally::default(),
        }
    }

    /// Runs the query, or reports why it cannot run. Gives its last message, which the caller sends.
    pub async fn give(mut self, query: Result<(Box<Query>, Caller)>) -> Result<Message> {
        let mut tags = Value::Null;
        let outcome = match query {
            Ok((mut query, caller)) => {
                tags = query.tags.take();
                self.run(*query, caller).await
            }
            Err(refusal) => Err(refusal),
        };
        match outcome {
            Ok(()) => self.report(tags).await?,
            Err(error) => self.send(messages::error(Some(&self.id), None, &error)).await?,
        }
        self.format.message(&self.id, self.serial + 1, true, &self.unsent)
    }

    /// Why the query must end early, once it must.
    fn ending(&self) -> impl Future<Output = Error> + use<> {
        let (gate, cancel, received_at) = (self.line.gate.clone(), self.controls.cancel.clone(), self.received_at);
        async move {
            tokio::select! {
                () = cancel.cancelled() => error!(Cancelled, "the query was cancelled"),
                () = gate.stopping.cancelled() => error!(Unavailable, "the server is stopping"),
                () = tokio::time::sleep_until((received_at + gate.limits.query_time).into()) => {
                    error!(Timeout, "the query ran past the server's limit of {} s", gate.limits.query_time.as_secs())
                }
            }
        }
    }

    async fn run(&mut self, query: Query, caller: Caller) -> Result<()> {
        let Query { job, layout, binary, logs_each_key, idle_options, .. } = query;
        (self.format, self.logs_each_key) = (RowFormat { layout, binary }, logs_each_key);
        for name in idle_options {
            self.log(Level::Warn, format!("`{name}` has no effect on Weir")).await?;
        }
        let Line { gate, turns, watch, .. } = self.line.clone();
        let _turn = tokio::select! {
            biased;
            cause = self.ending() => return Err(cause),
            // What it is to cancel may be holding a turn.
            turn = turns.acquire_many(u32::from(!matches!(job, Job::Cancel(_)))) => turn,
        };
        self.tally.waiting = self.received_at.elapsed();
        // A script may have committed by the time that it is told to stop, so its own outcome is waited for.
        let (may_write, abandoning, format) = (matches!(job, Job::Yql(_)), self.ending(), self.format);
        let (sender, mut steps) = mpsc::channel(1);
        let producing =
            gate.run_until(caller, self.ending(), move |session| Steps { session, format, sender }.produce(job, watch));
        let relaying = async {
            loop {
                let due = self.unsent_due.unwrap_or(self.received_at);
                tokio::select! {
                    biased;
                    step = steps.recv() => match step {
                        Some(step) => self.relay(step).await?,
                        None => return Ok(()),
                    },
                    () = tokio::time::sleep_until(due.into()), if self.unsent_due.is_some() => self.flush().await?,
                }
            }
        };
        self.tally.script = tokio::select! {
            biased;
            // Unless it was cancelled, it ends only after all its steps have been relayed.
            produced = producing => produced,
            Err(failure) = relaying => Err(failure),
            cause = abandoning, if !may_write => Err(cause),
        }?;
        Ok(())
    }

    async fn relay(&mut self, step: Step) -> Result<()> {
        let (events, running) = match step {
            Step::Events(events, running) => (events, running),
            Step::End(_running) => return Ok(()),
            Step::ResultSet(index, columns) => return self.send(messages::result_set(&self.id, index, &columns)).await,
            Step::Rows(pieces) => {
                self.gather(pieces).await?;
                self.unsent_due.get_or_insert_with(|| Instant::now() + LINGER);
                return Ok(());
            }
            Step::ResultSetEnd { index, is_truncated } => {
                if !self.unsent.is_empty() {
                    self.flush().await?;
                }
                self.unsent_due = None;
                return self.send(messages::result_set_end(&self.id, index, is_truncated)).await;
            }
            Step::Planned { keys, planning } => {
                (self.tally.keys, self.tally.planning) = (keys, planning);
                return match keys {
                    0 => self.log(Level::Warn, "the keys name no files".into()).await,
                    _ => self.log(Level::Debug, format!("planned in {} ms, for {keys} runs", millis(planning))).await,
                };
            }
        };
        for event in events {
            match event {
                SqlEvent::Rows { encoded, .. } => self.gather(encoded).await?,
                SqlEvent::Cache(event) => self.send(messages::dataset(Some(&self.id), &event)).await?,
                SqlEvent::Ended { key, outcome: Err(error) } => {
                    self.tally.failed_keys += 1;
                    self.send(messages::error(Some(&self.id), key.as_deref(), &error)).await?;
                }
                SqlEvent::Ended { key, outcome: Ok(report) } => {
                    self.tally.usage += report.usage;
                    if let Some(key) = key.filter(|_| self.logs_each_key) {
                        self.log(Level::Debug, format!("{key}: {} rows in {} ms", report.rows, millis(report.elapsed)))
                            .await?;
                    }
                }
            }
        }
        match running {
            _ if self.unsent.is_empty() => {}
            0 => self.unsent_due = None,
            1 => _ = self.unsent_due.get_or_insert_with(|| Instant::now() + LINGER),
            _ => self.flush().await?,
        }
        Ok(())
    }

    async fn gather(&mut self, pieces: Vec<Piece>) -> Result<()> {
        for piece in pieces {
            if self.unsent_bytes >= MESSAGE_BYTES / 2 {
                self.flush().await?;
            }
            self.tally.first_rows.get_or_insert_with(|| self.received_at.elapsed());
            self.tally.rows += piece.rows;
            self.unsent_bytes += piece.json.len();
            self.unsent.push(piece);
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<()> {
        if let Some(window) = &self.controls.window {
            window.acquire().await.map_err(|_| Error::cancelled())?.forget();
        }
        // The serial is spent only once nothing can come between it and the sending.
        let slot = self.line.outbox.reserve().await.map_err(|_| Error::cancelled())?;
        slot.send(self.format.message(&self.id, self.serial + 1, false, &self.unsent)?);
        (self.serial, self.unsent, self.unsent_bytes, self.unsent_due) = (self.serial + 1, Vec::new(), 0, None);
        Ok(())
    }

    async fn report(&self, tags: Value) -> Result<()> {
        let Tally { waiting, planning, first_rows, keys, failed_keys, rows, usage, ref script } = self.tally;
        let planning = script.as_ref().map_or(planning, |script| script.compilation);
        let total = self.received_at.elapsed();
        self.log(Level::Info, format!("{rows} rows in {} ms", millis(total))).await?;
        let mut info = json!({
            "queueTimeMs": millis(waiting),
            "planningTimeMs": millis(planning),
            "firstRowsTimeMs": first_rows.map(millis),
            "executionTimeMs": millis(total.saturating_sub(waiting + planning)),
            "queryTimeMs": millis(total),
            "keys": keys,
            "failedKeys": failed_keys,
            "rows": rows,
            "files": usage.files,
            "requests": usage.requests,
            "readBytes": usage.read_bytes,
            "cachedBlocks": usage.cached_blocks,
            "decodedBlocks": usage.decoded_blocks,
            "tags": tags,
        });
        if let Some(Report { tables, plans, .. }) = script {
            info["writtenRows"] = tables.values().map(|table| table.written).sum::<u64>().into();
            info["deletedRows"] = tables.values().map(|table| table.deleted).sum::<u64>().into();
            info["plans"] = json!(plans);
        }
        self.send(messages::info(&self.id, info)).await
    }

    async fn log(&self, level: Level, text: String) -> Result<()> {
        self.send(messages::log(Some(&self.id), level, &text)).await
    }

    async fn send(&self, message: Message) -> Result<()> {
        self.line.outbox.send(message).await.map_err(|_| Error::cancelled())
    }
}
