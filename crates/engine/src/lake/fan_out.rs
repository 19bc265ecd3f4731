//! One statement, run once for each key.
//!
//! Workers take keys from one queue, so a slow key holds up no other. Each run ends with exactly one `Ended`, whatever
//! became of the others. Workers wait while the reader is behind, and stop when it drops the events.

use super::delegation::{Delegation, Errand};
use super::lanes::{Compiled, Compiler, Joins, Lane, Program, Programs};
use super::table::Opened;
use super::{MAX_ATTEMPTS, listings, not_to_retry};
use crate::cluster::NEWS_TIME;
use crate::memory::ALLOWED_ROW_BYTES;
use crate::query::Size;
use crate::{Cancel, Rows, Session};
use arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use futures::future::{BoxFuture, join_all};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use std::collections::{HashSet, VecDeque};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use tokio::runtime::Handle;
use tokio::sync::{OnceCell, Semaphore, mpsc};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use weir_files::BLOCK_ROWS;
use weir_lake::{CacheEvent, CacheWatch, Change, Dataset, Key, Usage, Visit, conform};
use weir_sql::Source;
use weir_types::footprint::batch_bytes;
use weir_types::lake::{FileScan, Hint, KEY};
use weir_types::{Column, ErrorKind, Result, arrow_schema, error};

/// Most of a run on a cold object is a wait for the network.
const REMOTE_WORKERS: usize = 128;
const LOCAL_WORKERS_PER_CORE: usize = 2;
const BATCHES_AHEAD_PER_CORE: usize = 4;
const EVENT_SIZE: Size = Size { rows: BLOCK_ROWS, bytes: BLOCK_ROWS * ALLOWED_ROW_BYTES };
/// Any event takes the room of at least this many rows.
const MIN_EVENT_ROWS: usize = 32;
/// Waking the reader for each small key would cost more than the key did, so they are gathered for this long.
const GATHERING_TIME: Duration = Duration::from_millis(1);

pub enum SqlEvent<T> {
    /// In order within a key.
    Rows {
        key: Option<Arc<str>>,
        rows: usize,
        encoded: T,
    },
    Cache(CacheEvent),
    /// The error's message names the key.
    Ended {
        key: Option<Arc<str>>,
        outcome: Result<KeyReport>,
    },
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct KeyReport {
    pub rows: u64,
    pub elapsed: Duration,
    pub usage: Usage,
}

type Encode<T> = Box<dyn Fn(&Arc<[Column]>, RecordBatch) -> Result<T> + Send + Sync>;

pub struct FanOut<T> {
    pub compiler: Box<dyn Compiler>,
    /// Those that are known before compiling.
    pub sources: Vec<Source>,
    /// With `None`, the statement runs once.
    pub keys: Option<Vec<Key>>,
    /// For what all runs share.
    pub visit: Arc<Visit>,
    pub only_plans: bool,
    pub watch: Option<CacheWatch>,
    pub encode: Encode<T>,
    pub delegation: Option<Delegation>,
}

enum Message<T> {
    /// With the room that it takes.
    Event(SqlEvent<T>, usize),
    Change(Change),
}

/// With what it gives, if that is the same for every key.
type Known = (Source, Arc<OnceCell<Result<Opened>>>);

struct Job<T> {
    compiler: Box<dyn Compiler>,
    sources: RwLock<Arc<[Known]>>,
    programs: Programs,
    queue: Mutex<VecDeque<Option<Key>>>,
    unended: AtomicUsize,
    all_ended: CancellationToken,
    visit: Arc<Visit>,
    only_plans: bool,
    is_watched: bool,
    encode: Encode<T>,
    messages: mpsc::UnboundedSender<Message<T>>,
    room: Arc<Semaphore>,
    delegation: Option<Delegation>,
    runtime: Handle,
    cancel: Cancel,
    cores: usize,
}

/// How many partitions each of so many runs should have.
pub fn partitions_for(cores: usize, runs: usize) -> usize {
    cores.div_ceil(runs.max(1))
}

impl<T: Send + 'static> FanOut<T> {
    /// Each item is all the events that are ready.
    pub fn start(self, session: &Session<'_>) -> Rows<Vec<SqlEvent<T>>> {
        let Self { compiler, sources, keys, visit, only_plans, watch, encode, delegation } = self;
        let cores = session.engine.cores;
        let (messages, received) = mpsc::unbounded_channel();
        let (room, all_ended) =
            (Arc::new(Semaphore::new(BATCHES_AHEAD_PER_CORE * cores * BLOCK_ROWS)), CancellationToken::new());
        let job = Arc::new(Job {
            compiler,
            sources: RwLock::new(sources.into_iter().map(|source| (source, Arc::default())).collect()),
            programs: Programs::default(),
            unended: keys.as_ref().map_or(1, Vec::len).into(),
            queue: Mutex::default(),
            all_ended: all_ended.clone(),
            visit,
            only_plans,
            is_watched: watch.is_some(),
            encode,
            messages,
            room: room.clone(),
            delegation,
            runtime: session.engine.runtime.handle().clone(),
            cancel: session.cancel.clone(),
            cores,
        });
        let _workers = keys.map_or_else(|| job.run_here(vec![None]), |keys| job.share_out(keys));
        let reader = Reader { received, room, watch, all_ended, gathers: false, _workers };
        Rows::from_stream(session, stream::unfold(reader, Reader::next).boxed())
    }
}

struct Reader<T> {
    received: mpsc::UnboundedReceiver<Message<T>>,
    room: Arc<Semaphore>,
    watch: Option<CacheWatch>,
    all_ended: CancellationToken,
    gathers: bool,
    _workers: Vec<AbortOnDropHandle<()>>,
}

impl<T> Reader<T> {
    async fn next(mut self) -> Option<(Result<Vec<SqlEvent<T>>>, Self)> {
        if self.gathers {
            let _ = tokio::time::timeout(GATHERING_TIME, self.all_ended.cancelled()).await;
        }
        let (mut events, mut room, mut has_large) = (Vec::new(), 0, false);
        while events.is_empty() {
            let mut messages = Vec::new();
            if self.all_ended.is_cancelled() && self.received.is_empty()
                || self.received.recv_many(&mut messages, usize::MAX).await == 0
            {
                return None;
            }
            for message in messages {
                match message {
                    Message::Change(change) => {
                        events.extend(self.watch.as_ref().and_then(|watch| watch.tell(change)).map(SqlEvent::Cache));
                    }
                    Message::Event(event, taken) => {
                        (room, has_large) = (room + taken, has_large || taken > MIN_EVENT_ROWS);
                        events.push(event);
                    }
                }
            }
        }
        self.room.add_permits(room);
        self.gathers = !has_large && events.iter().any(|event| matches!(event, SqlEvent::Ended { .. }));
        Some((Ok(events), self))
    }
}

/// One key's progress, over all its attempts.
struct Run {
    key: Option<Key>,
    rows: u64,
    /// Set once the files that a WHERE clause ruled out turn out to be needed for their columns.
    ignores_hints: bool,
}

impl<T: Send + 'static> Job<T> {
    fn share_out(self: &Arc<Self>, keys: Vec<Key>) -> Vec<AbortOnDropHandle<()>> {
        let (own, errands) = match &self.delegation {
            Some(delegation) => delegation.divide(keys, &self.visit.reading),
            None => (keys, Vec::new()),
        };
        let start = |errand| Some(self.delegation.as_ref()?.runtime().spawn(self.clone().delegate(errand)));
        let errands = errands.into_iter().filter_map(start).map(AbortOnDropHandle::new);
        errands.collect_vec().into_iter().chain(self.run_here(own.into_iter().map(Some).collect())).collect()
    }

    fn run_here(self: &Arc<Self>, runs: Vec<Option<Key>>) -> Vec<AbortOnDropHandle<()>> {
        let is_remote = runs.iter().flatten().any(|key| weir_buckets::is_url(&key.text));
        let workers =
            runs.len().min((LOCAL_WORKERS_PER_CORE * self.cores).max(if is_remote { REMOTE_WORKERS } else { 0 }));
        self.queue.lock().extend(runs);
        (0..workers).map(|_| AbortOnDropHandle::new(self.runtime.spawn(self.clone().work()))).collect()
    }

    /// Passes on what another node does with some keys. Those that it leaves untouched run elsewhere.
    fn delegate(self: Arc<Self>, mut errand: Errand) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let mut open = std::mem::take(&mut errand.keys).into_iter().into_group_map_by(|key| key.text.clone());
            let (node, mut with_rows, mut declined) = (errand.node.clone(), HashSet::new(), Vec::new());
            let relay = async {
                let mut events = self.delegation.as_ref().expect("it made the errand").send(&mut errand).await?;
                while !open.is_empty() {
                    for event in events.next().await? {
                        match event {
                            SqlEvent::Rows { key, encoded: (columns, batch), .. } => {
                                with_rows.insert(key.clone());
                                self.send_rows(key, &batch, || (self.encode)(&columns, batch.clone())).await?;
                            }
                            SqlEvent::Cache(event) => self.send(Message::Event(SqlEvent::Cache(event), 0)),
                            SqlEvent::Ended { key: name, outcome } => {
                                let (text, is_declined) =
                                    (name.clone().unwrap_or_default(), outcome.is_err() && !with_rows.contains(&name));
                                if !is_declined {
                                    self.end(name, outcome).await;
                                }
                                let key = open.get_mut(&text).and_then(Vec::pop);
                                if open.get(&text).is_some_and(Vec::is_empty) {
                                    open.remove(&text);
                                }
                                declined.extend(key.filter(|_| is_declined).map(Some));
                            }
                        }
                    }
                }
                Ok(())
            };
            let relayed: Result<()> = tokio::select! { relayed = relay => relayed, loss = node.lost() => Err(loss) };
            let mut others = self.run_here(declined);
            if let Err(failure) = relayed {
                let loss = tokio::time::timeout(NEWS_TIME, node.lost()).await.ok();
                let (cut_off, untouched): (Vec<_>, Vec<_>) =
                    open.into_values().flatten().partition(|key| with_rows.contains(&Some(key.text.clone())));
                others.extend(match loss {
                    Some(_) => self.share_out(untouched),
                    None => self.run_here(untouched.into_iter().map(Some).collect()),
                });
                for key in cut_off {
                    self.end(Some(key.text), Err(loss.as_ref().unwrap_or(&failure).clone())).await;
                }
            }
            drop((node, errand));
            join_all(others).await;
        })
    }

    async fn work(self: Arc<Self>) {
        while let Some(key) = { self.queue.lock().pop_front() } {
            let (started, name) = (Instant::now(), key.as_ref().map(|key| key.text.clone()));
            let (mut run, mut usage, mut attempts) = (Run { key, rows: 0, ignores_hints: false }, Usage::default(), 0);
            let outcome = loop {
                let visit = self.new_visit();
                let outcome = AssertUnwindSafe(self.attempt(&visit, &mut run)).catch_unwind().await;
                usage += self.finish(&visit);
                attempts += 1;
                match outcome
                    .unwrap_or_else(|_| Err(error!(Internal, "the query failed inside Weir; see the server's log")))
                {
                    Err(error) if error.kind == ErrorKind::Aborted && run.rows == 0 && attempts < MAX_ATTEMPTS => {
                        run.key.iter_mut().for_each(Key::refresh);
                    }
                    outcome => break outcome,
                }
            };
            self.end(name, outcome.map(|()| KeyReport { rows: run.rows, elapsed: started.elapsed(), usage })).await;
        }
    }

    async fn end(&self, name: Option<Arc<str>>, outcome: Result<KeyReport>) {
        let mut outcome = outcome.map_err(|error| match &name {
            Some(name) if !error.message.contains(&**name) => not_to_retry(error).context(name),
            _ => not_to_retry(error),
        });
        self.take_room(MIN_EVENT_ROWS).await;
        // Under the lock, the last run to be counted is also the last to be sent.
        let _in_order = self.queue.lock();
        let is_last = self.unended.fetch_sub(1, Relaxed) == 1;
        if is_last {
            let shared = self.finish(&self.visit);
            outcome.iter_mut().for_each(|report| report.usage += shared);
        }
        self.send(Message::Event(SqlEvent::Ended { key: name, outcome }, MIN_EVENT_ROWS));
        if is_last {
            self.all_ended.cancel();
        }
    }

    fn new_visit(&self) -> Arc<Visit> {
        let messages = self.is_watched.then(|| self.messages.downgrade());
        self.visit.reading.visit(messages.map(|messages| {
            Box::new(move |change| _ = messages.upgrade().map(|messages| messages.send(Message::Change(change)))) as _
        }))
    }

    fn finish(&self, visit: &Visit) -> Usage {
        visit.finish().into_iter().filter(|_| self.is_watched).for_each(|change| self.send(Message::Change(change)));
        *visit.usage.lock()
    }

    fn send(&self, message: Message<T>) {
        // If the reader has left, this task is about to be stopped.
        let _ = self.messages.send(message);
    }

    async fn take_room(&self, rows: usize) {
        self.room.acquire_many(rows as u32).await.expect("it is never closed").forget();
    }

    async fn attempt(&self, visit: &Arc<Visit>, run: &mut Run) -> Result<()> {
        if let Some(failure) = run.key.as_ref().and_then(|key| key.failure.as_deref()) {
            return Err(failure.clone());
        }
        let (program, opened) = self.compile(visit, run).await?;
        let key = run.key.as_ref().map(|key| key.text.clone()).unwrap_or_default();
        let lane = program.lane(&key, opened.clone(), Joins::Hashed).await?;
        if self.only_plans {
            let plan = DisplayableExecutionPlan::new(&*program.explain(&lane).await?).indent(false).to_string();
            let rows = listings::text_table(["explain_key", "explain_value"], [["physical_plan", &plan]])?;
            return self.give(&program, rows, run).await;
        }
        let (has_join, rows_before) = (lane.has_join, run.rows);
        match self.drain(&program, lane, run).await {
            Err(error) if error.kind == ErrorKind::Overloaded && has_join && run.rows == rows_before => {
                let lane = program.lane(&key, opened, Joins::Sorted).await?;
                Box::pin(self.drain(&program, lane, run)).await
            }
            outcome => outcome,
        }
    }

    async fn drain(&self, program: &Program, mut lane: Lane, run: &mut Run) -> Result<()> {
        let mut batches = program.start(&mut lane, &self.cancel)?;
        while let Some(batch) = batches.try_next().await.map_err(program.explain_error)? {
            for slice in EVENT_SIZE.slices(batch)? {
                self.give(program, slice, run).await?;
            }
        }
        drop(batches);
        program.release(lane);
        Ok(())
    }

    async fn give(&self, program: &Program, batch: RecordBatch, run: &mut Run) -> Result<()> {
        let (rows, schema) = (batch.num_rows(), &program.schema);
        let encode = || {
            let arrays = batch.columns().iter().zip(schema.fields()).map(|(array, field)| {
                conform(array, field.data_type(), program.result_layout)
                    .map_err(|error| error.context(format_args!("column `{}`", field.name())))
            });
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            let batch = RecordBatch::try_new_with_options(schema.clone(), arrays.try_collect()?, &options)?;
            (self.encode)(&program.columns, batch)
        };
        self.send_rows(run.key.as_ref().map(|key| key.text.clone()), &batch, encode).await?;
        run.rows += rows as u64;
        Ok(())
    }

    async fn send_rows(
        &self,
        key: Option<Arc<str>>,
        batch: &RecordBatch,
        encode: impl FnOnce() -> Result<T>,
    ) -> Result<()> {
        let rows = batch.num_rows();
        let room = rows.max(batch_bytes(batch) / ALLOWED_ROW_BYTES).clamp(MIN_EVENT_ROWS, 2 * BLOCK_ROWS);
        self.take_room(room).await;
        let taken = scopeguard::guard((), |()| self.room.add_permits(room));
        self.send(Message::Event(SqlEvent::Rows { key, rows, encoded: encode()? }, room));
        scopeguard::ScopeGuard::into_inner(taken);
        Ok(())
    }

    /// Opens the run's sources, and finds or makes the program for their schemas.
    async fn compile(&self, visit: &Arc<Visit>, run: &mut Run) -> Result<(Arc<Program>, Vec<Opened>)> {
        let mut opened = Vec::new();
        loop {
            let known = self.sources.read().clone();
            for (source, shared) in &known[opened.len()..] {
                opened.push(match source.has_key() || run.key.is_none() || run.ignores_hints {
                    true => open(visit, source, run).await?,
                    false => shared.get_or_init(|| Box::pin(open(&self.visit, source, run))).await.clone()?,
                });
            }
            let compile =
                || self.compiler.compile(&known.iter().map(|(source, _)| source.clone()).collect_vec(), &opened);
            let has_skipped =
                |own: &Opened| matches!(own, Opened::Files(dataset) if dataset.files() < dataset.files_found);
            match if run.key.is_some() { self.programs.get(&opened, compile) } else { compile() } {
                Ok(Compiled::Program(program)) => return Ok((program, opened)),
                Ok(Compiled::Needs(source)) => {
                    let mut sources = self.sources.write();
                    if sources.len() == opened.len() {
                        *sources = sources.iter().cloned().chain([(source, Arc::default())]).collect();
                    }
                }
                Err(error)
                    if error.kind == ErrorKind::Query && !run.ignores_hints && opened.iter().any(has_skipped) =>
                {
                    run.ignores_hints = true;
                    opened.clear();
                }
                Err(error) => return Err(error),
            }
        }
    }
}

async fn open(visit: &Arc<Visit>, source: &Source, run: &Run) -> Result<Opened> {
    let files = |dataset| Opened::Files(Arc::new(dataset));
    match (source, run.key.as_ref()) {
        (Source::Files(scan), key) if run.ignores_hints => {
            Box::pin(Dataset::open(visit, &FileScan { hint: Hint::Unknown, ..scan.clone() }, key)).await.map(files)
        }
        (Source::Files(scan), key) => Dataset::open(visit, scan, key).await.map(files),
        (Source::List(url), key) => {
            let url = key.map_or(url.clone(), |key| url.replace(KEY, &key.text));
            Box::pin(listings::list(visit, &url)).await.map(Opened::Rows)
        }
        // The compiler has these.
        (Source::Table(_), _) => Ok(Opened::Rows(RecordBatch::new_empty(arrow_schema([])))),
    }
}
