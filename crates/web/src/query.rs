//! One query: from the engine's events to messages, and its one ending.

use crate::messages::{self, Level, millis};
use crate::request::Query;
use crate::rows::{MESSAGE_BYTES, Piece, RowFormat};
use arrow::array::RecordBatch;
use axum::extract::ws::Message;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use weir_engine::{CacheWatch, Caller, Gate, Session, SqlEvent, SqlRequest, Usage};
use weir_types::{Column, Error, Result, error};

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

enum Rows {
    Encoded(Vec<Piece>),
    /// How many to pass over is known only once the rows before them are counted.
    Plain(Arc<[Column]>, RecordBatch),
}

enum Step {
    Planned {
        keys: usize,
        planning: Duration,
    },
    /// With how many runs are left.
    Events(Vec<SqlEvent<Vec<Piece>>>, usize),
    /// The query counts as running until this is dropped, so a server that drains waits for its rows to leave.
    End(oneshot::Sender<()>),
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
}

impl Answer {
    pub fn new(id: String, line: Line, controls: Controls) -> Self {
        Self {
            id,
            line,
            controls,
            format: RowFormat { layout: Default::default(), binary: Default::default() },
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
        let (gate, cancel, mut tags) = (self.line.gate.clone(), self.controls.cancel.clone(), Value::Null);
        let work = async {
            let (mut query, caller) = query?;
            tags = query.tags.take();
            self.run(*query, caller).await
        };
        let outcome = tokio::select! {
            biased;
            outcome = work => outcome,
            () = cancel.cancelled() => Err(error!(Cancelled, "the query was cancelled")),
            () = gate.stopping.cancelled() => Err(error!(Unavailable, "the server is stopping")),
            () = tokio::time::sleep(gate.limits.query_time) => {
                Err(error!(Timeout, "the query ran past the server's limit of {} s", gate.limits.query_time.as_secs()))
            }
        };
        match outcome {
            Ok(()) => self.report(tags).await?,
            Err(error) => self.send(messages::error(Some(&self.id), None, &error)).await?,
        }
        self.format.message(&self.id, self.serial + 1, true, &self.unsent)
    }

    async fn run(&mut self, query: Query, caller: Caller) -> Result<()> {
        let Query { sql, keys, parameters, scan_cursor, layout, binary, logs_each_key, idle_options, .. } = query;
        (self.format, self.logs_each_key) = (RowFormat { layout, binary }, logs_each_key);
        for name in idle_options {
            self.log(Level::Warn, format!("`{name}` has no effect on Weir")).await?;
        }
        let Line { gate, turns, watch, .. } = self.line.clone();
        let _turn = turns.acquire().await;
        self.tally.waiting = self.received_at.elapsed();
        let (request, format) = (SqlRequest { text: sql, keys, parameters, watch: Some(watch) }, self.format);
        let (sender, mut steps) = mpsc::channel(1);
        let producing = gate.run(caller, move |session| produce(session, request, format, scan_cursor, &sender));
        let relaying = async move {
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
        let (produced, relayed) = tokio::join!(producing, relaying);
        relayed.and(produced)
    }

    async fn relay(&mut self, step: Step) -> Result<()> {
        let (events, running) = match step {
            Step::Events(events, running) => (events, running),
            Step::End(_running) => return Ok(()),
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
                SqlEvent::Rows { encoded, .. } => {
                    for piece in encoded {
                        if self.unsent_bytes >= MESSAGE_BYTES / 2 {
                            self.flush().await?;
                        }
                        self.tally.first_rows.get_or_insert_with(|| self.received_at.elapsed());
                        self.tally.rows += piece.rows;
                        self.unsent_bytes += piece.json.len();
                        self.unsent.push(piece);
                    }
                }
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
        let Tally { waiting, planning, first_rows, keys, failed_keys, rows, usage } = self.tally;
        let total = self.received_at.elapsed();
        self.log(Level::Info, format!("{rows} rows in {} ms", millis(total))).await?;
        let info = json!({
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
        self.send(messages::info(&self.id, info)).await
    }

    async fn log(&self, level: Level, text: String) -> Result<()> {
        self.send(messages::log(Some(&self.id), level, &text)).await
    }

    async fn send(&self, message: Message) -> Result<()> {
        self.line.outbox.send(message).await.map_err(|_| Error::cancelled())
    }
}

/// Ends as soon as nobody takes its steps.
fn produce(
    session: &Session<'_>,
    request: SqlRequest,
    format: RowFormat,
    skipped: u64,
    steps: &mpsc::Sender<Step>,
) -> Result<()> {
    let send = |step| steps.blocking_send(step).map_err(|_| Error::cancelled());
    let answer = session.sql(request, move |columns, batch| match skipped {
        0 => format.encode(columns, &batch).map(Rows::Encoded),
        _ => Ok(Rows::Plain(columns.clone(), batch)),
    })?;
    send(Step::Planned { keys: answer.keys, planning: answer.planning })?;
    // By address, since one key may be given twice.
    let (mut to_skip, mut running) = (HashMap::new(), answer.keys);
    let run_of = |key: &Option<Arc<str>>| key.as_ref().map(|key| key.as_ptr());
    for events in answer.events {
        let mut encoded = Vec::new();
        for event in events? {
            encoded.push(match event {
                SqlEvent::Rows { key, rows, encoded: Rows::Encoded(encoded) } => SqlEvent::Rows { key, rows, encoded },
                SqlEvent::Rows { key, rows, encoded: Rows::Plain(columns, batch) } => {
                    let left = to_skip.entry(run_of(&key)).or_insert(skipped);
                    let passed = (*left).min(rows as u64) as usize;
                    *left -= passed as u64;
                    SqlEvent::Rows {
                        key,
                        rows: rows - passed,
                        encoded: format.encode(&columns, &batch.slice(passed, rows - passed))?,
                    }
                }
                SqlEvent::Cache(event) => SqlEvent::Cache(event),
                SqlEvent::Ended { key, outcome } => {
                    to_skip.remove(&run_of(&key));
                    running -= 1;
                    SqlEvent::Ended { key, outcome }
                }
            });
        }
        send(Step::Events(encoded, running))?;
    }
    let (end, relayed) = oneshot::channel();
    send(Step::End(end))?;
    _ = relayed.blocking_recv();
    Ok(())
}
