//! Scripts that run apart from the call that started them, and the Operation service, which follows them.
//!
//! Their results are kept in memory, within a limit, until they expire or the server stops.

use crate::call::Call;
use crate::query::{modes, text_of};
use crate::rpc::{Reply, Request, in_operation};
use crate::statement::{PART_BYTES, Statement};
use crate::statistics::statistics;
use arrow::array::RecordBatch;
use parking_lot::Mutex;
use prost::Message;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use weir_engine::{Principal, QueryOptions, ResultSink, Rows, UsedRights};
use weir_types::{Column, Error, Result, error};
use weir_wire::messages::{OperationResponse, ScriptPage};
use weir_wire::proto::operations::operation_params::OperationMode;
use weir_wire::proto::operations::*;
use weir_wire::proto::query::*;
use weir_wire::{Failure, Outcome, ResultFormat, ResultSetEncoder, StatusCode, columns_to_wire, duration_from_wire};

const KIND: &str = "scriptexec";
const MAX_SCRIPTS: usize = 1000;
/// For the results of all scripts together.
const RESULTS_KIB: usize = 256 << 10;
const DEFAULT_TTL: Duration = Duration::from_secs(24 * 60 * 60);
const DEFAULT_PAGE_ROWS: usize = 1000;
const DEFAULT_LISTED: usize = 100;

pub struct Scripts {
    /// The oldest first.
    all: Mutex<Vec<Arc<Script>>>,
    room_kib: Arc<Semaphore>,
}

struct Script {
    id: String,
    owner: Principal,
    ttl: Duration,
    cancel: CancellationToken,
    state: Mutex<State>,
}

struct State {
    metadata: ExecuteScriptMetadata,
    ended: Option<(Instant, Outcome<Arc<Stored>>)>,
}

/// Result sets, with the room that they take.
struct Stored {
    sets: Vec<(Vec<Column>, Vec<RecordBatch>)>,
    room_kib: Arc<Semaphore>,
    taken: Vec<OwnedSemaphorePermit>,
    /// They can be fetched only for as long as these hold.
    rights: UsedRights,
}

impl Default for Scripts {
    fn default() -> Self {
        Self { all: Mutex::default(), room_kib: Semaphore::new(RESULTS_KIB).into() }
    }
}

impl Scripts {
    fn live(&self) -> parking_lot::MutexGuard<'_, Vec<Arc<Script>>> {
        let mut all = self.all.lock();
        all.retain(|script| script.state.lock().ended.as_ref().is_none_or(|(at, _)| at.elapsed() < script.ttl));
        all
    }
}

fn find(call: &Call, id: &str) -> Outcome<Arc<Script>> {
    let all = call.shared.scripts.live();
    let script = all.iter().find(|script| script.id == id && script.owner == call.caller.principal);
    script.cloned().ok_or_else(|| Failure::new(StatusCode::NotFound, format!("operation `{id}` was not found")))
}

impl Script {
    fn operation(&self) -> Operation {
        let State { metadata, ended } = &*self.state.lock();
        let outcome = ended.as_ref().map_or(Ok(None), |(_, outcome)| outcome.clone().map(|_| None));
        Operation {
            id: self.id.clone(),
            ready: ended.is_some(),
            metadata: Some(weir_wire::pack("Ydb.Query.ExecuteScriptMetadata", metadata)),
            ..weir_wire::operation(outcome)
        }
    }

    fn end(&self, outcome: Outcome<Stored>) {
        let state = &mut *self.state.lock();
        state.metadata.set_exec_status(match &outcome {
            Ok(_) => ExecStatus::Completed,
            Err(failure) if failure.status() == StatusCode::Cancelled => ExecStatus::Cancelled,
            Err(_) => ExecStatus::Failed,
        });
        let sets = outcome.iter().flat_map(|stored| &stored.sets);
        state.metadata.result_sets_meta =
            sets.map(|(columns, _)| ResultSetMeta { columns: columns_to_wire(columns) }).collect();
        state.ended = Some((Instant::now(), outcome.map(Arc::new)));
    }
}

impl ResultSink for Stored {
    fn result_set(&mut self, columns: &[Column], rows: Rows) -> Result<()> {
        let keep = |batch: Result<RecordBatch>| {
            let batch = batch?;
            let kib = u32::try_from(batch.get_array_memory_size().div_ceil(1024)).unwrap_or(u32::MAX);
            self.taken.push(self.room_kib.clone().try_acquire_many_owned(kib).map_err(|_| {
                let limit = RESULTS_KIB >> 10;
                error!(
                    Precondition,
                    "the results of scripts may take {limit} MiB; forget some, or stream them with ExecuteQuery"
                )
            })?);
            Ok(batch)
        };
        let batches = rows.map(keep).collect::<Result<_>>()?;
        self.sets.push((columns.to_vec(), batches));
        Ok(())
    }
}

pub fn bare_operation(outcome: Outcome<Operation>) -> Vec<u8> {
    outcome.unwrap_or_else(|failure| weir_wire::operation(Err(failure))).encode_to_vec()
}

pub async fn execute(call: Call, request: ExecuteScriptRequest) -> Outcome<Operation> {
    let (mut call, (mode, detail)) =
        (call.within(&request.operation_params), modes(request.exec_mode(), request.stats_mode()));
    let text = text_of(request.script_content.clone(), &request.pool_id)?;
    let options = QueryOptions { mode: mode.unwrap_or_default(), ..QueryOptions::default() };
    let statement = Statement::new(text, request.parameters, options)?;
    let execution_id = uuid::Uuid::new_v4().to_string();
    let script = Arc::new(Script {
        id: format!("ydb://{KIND}/9?id={execution_id}"),
        owner: call.caller.principal,
        ttl: request.results_ttl.as_ref().map(duration_from_wire).filter(|ttl| !ttl.is_zero()).unwrap_or(DEFAULT_TTL),
        cancel: CancellationToken::new(),
        state: Mutex::new(State {
            // The text may hold a password, so it is not kept.
            metadata: ExecuteScriptMetadata {
                execution_id,
                exec_status: ExecStatus::Starting.into(),
                exec_mode: request.exec_mode,
                ..Default::default()
            },
            ended: None,
        }),
    });
    match call.shared.scripts.live() {
        all if all.len() >= MAX_SCRIPTS => {
            Err(error!(Overloaded, "the server keeps {MAX_SCRIPTS} scripts; forget some"))?
        }
        mut all => all.push(script.clone()),
    }
    let own = script.clone();
    let task = tokio::spawn(async move {
        call.end_with(own.cancel.clone(), "the script was cancelled");
        let room_kib = call.shared.scripts.room_kib.clone();
        let work = call.run(move |session| {
            let mut stored = Stored { sets: Vec::new(), room_kib, taken: Vec::new(), rights: session.used_rights() };
            let stats = match mode {
                Some(_) => statistics(session, &statement.run(session, &mut stored)?, detail),
                None => statement.validate(session).map(|_| None)?,
            };
            Ok((stored, stats))
        });
        own.end(work.await.map(|(stored, stats)| {
            own.state.lock().metadata.exec_stats = stats;
            stored
        }));
    });
    if request.operation_params.is_some_and(|params| params.operation_mode() == OperationMode::Sync) {
        task.await.map_err(Error::internal)?;
    }
    Ok(script.operation())
}

pub async fn fetch(call: Call, request: FetchScriptResultsRequest) -> Outcome<ScriptPage> {
    let ended = find(&call, &request.operation_id)?.state.lock().ended.clone();
    let stored =
        ended.ok_or_else(|| error!(BadRequest, "the script is still running; wait until its operation is ready"))?.1?;
    let page = call.run(move |session| {
        session.check_rights(&stored.rights)?;
        let set = usize::try_from(request.result_set_index).ok().and_then(|index| stored.sets.get(index));
        let (columns, batches) =
            set.ok_or_else(|| error!(BadRequest, "the script has {} result sets", stored.sets.len()))?;
        let start = if request.fetch_token.is_empty() { Ok(0) } else { request.fetch_token.parse::<usize>() };
        let start = start.map_err(|_| error!(BadRequest, "the fetch token is not one that this server gave"))?;
        let mut count = usize::try_from(request.rows_limit).ok().filter(|&rows| rows > 0).unwrap_or(DEFAULT_PAGE_ROWS);
        let (encoder, total) =
            (ResultSetEncoder::new(columns, ResultFormat::Value)?, batches.iter().map(RecordBatch::num_rows).sum());
        loop {
            let end = start.saturating_add(count).min(total);
            let result_set = encoder.whole(&rows_between(batches, start, end), false)?;
            if result_set.len() <= PART_BYTES || end <= start + 1 {
                let next_fetch_token = if end < total { end.to_string() } else { String::new() };
                return Ok(ScriptPage { result_set_index: request.result_set_index, result_set, next_fetch_token });
            }
            count = ((end - start) / (result_set.len() / PART_BYTES + 1)).max(1);
        }
    });
    page.await
}

fn rows_between(batches: &[RecordBatch], start: usize, end: usize) -> Vec<RecordBatch> {
    let mut first = 0;
    let slices = batches.iter().filter_map(|batch| {
        let [from, to] = [start, end].map(|row| row.saturating_sub(first).min(batch.num_rows()));
        first += batch.num_rows();
        (from < to).then(|| batch.slice(from, to - from))
    });
    slices.collect()
}

pub fn route(method: &str, request: Request) -> Reply {
    let envelope = |outcome: Outcome<Operation>| match outcome {
        Ok(operation) => OperationResponse { operation: Some(operation) }.encode_to_vec(),
        Err(failure) => in_operation(Err(failure)),
    };
    match method {
        "GetOperation" => request.unary_in(envelope, get),
        "CancelOperation" => request.unary(cancel),
        "ForgetOperation" => request.unary(forget),
        "ListOperations" => request.unary(list),
        _ => request.unsupported(),
    }
}

async fn get(call: Call, request: GetOperationRequest) -> Outcome<Operation> {
    find(&call, &request.id).map(|script| script.operation())
}

async fn cancel(call: Call, request: CancelOperationRequest) -> Outcome<()> {
    let script = find(&call, &request.id)?;
    if script.state.lock().ended.is_some() {
        Err(error!(Precondition, "the operation has already ended"))?;
    }
    script.cancel.cancel();
    Ok(())
}

async fn forget(call: Call, request: ForgetOperationRequest) -> Outcome<()> {
    if find(&call, &request.id)?.state.lock().ended.is_none() {
        Err(error!(Precondition, "the operation is still running; cancel it first"))?;
    }
    call.shared.scripts.live().retain(|script| script.id != request.id);
    Ok(())
}

/// The newest first. Index builds end within their calls, so there are none to list.
async fn list(call: Call, request: ListOperationsRequest) -> Outcome<ListOperationsResponse> {
    if ![KIND, "buildindex"].contains(&&*request.kind) {
        Err(error!(Unsupported, "Weir has no operations of the kind `{}`", request.kind))?;
    }
    let all = call.shared.scripts.live();
    let own = all.iter().rev().filter(|script| script.owner == call.caller.principal && request.kind == KIND);
    let mut rest = own.skip_while(|script| !request.page_token.is_empty() && script.id != request.page_token);
    let count = if request.page_size == 0 { DEFAULT_LISTED } else { request.page_size as usize };
    let operations = rest.by_ref().take(count).map(|script| script.operation()).collect();
    let next_page_token = rest.next().map(|script| script.id.clone()).unwrap_or_default();
    Ok(ListOperationsResponse { operations, next_page_token, ..Default::default() })
}
