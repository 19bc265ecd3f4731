//! The Table service: its sessions, transactions and queries. Rows by key and definitions have modules of their own.

mod define;
mod describe;
mod rows;
mod settings;

use crate::call::Call;
use crate::rpc::{Answer, Reply, Request, answer};
use crate::sessions::Sessions;
use crate::statement::{self, Control, Layout, Parts, Statement};
use crate::statistics::{Detail, statistics};
use futures::Stream;
use std::collections::HashMap;
use weir_engine::{Access, Mode, Prepared, QueryOptions, ResultSink, Rows};
use weir_types::{Column, Result, bail, error};
use weir_wire::messages::{DataQueryResult, ScanPart, ScanResult};
use weir_wire::proto::table::keep_alive_result::SessionStatus;
use weir_wire::proto::table::query_stats_collection::Mode as StatsMode;
use weir_wire::proto::table::transaction_control::TxSelector;
use weir_wire::proto::table::transaction_settings::TxMode;
use weir_wire::proto::table::*;
use weir_wire::proto::table_stats::QueryStats;
use weir_wire::{Outcome, ResultFormat, ResultSetEncoder, type_to_wire};

/// YDB's limits on the reply of ExecuteDataQuery, which is one message.
const MAX_RESULT_ROWS: usize = 1000;
const MAX_RESULT_BYTES: usize = 50_000_000;

pub fn route(method: &str, request: Request) -> Reply {
    match method {
        "ExecuteDataQuery" => request.operation(execute_data_query),
        "ReadRows" => request.unary(rows::read_rows),
        "BulkUpsert" => request.operation(rows::bulk_upsert),
        "StreamReadTable" => request.server_stream(rows::read_table),
        "StreamExecuteScanQuery" => request.server_stream(execute_scan_query),
        "ExecuteSchemeQuery" => request.operation(execute_scheme_query),
        "PrepareDataQuery" => request.operation(prepare_data_query),
        "ExplainDataQuery" => request.operation(explain_data_query),
        "CreateSession" => request.operation(create_session),
        "DeleteSession" => request.operation(delete_session),
        "KeepAlive" => request.operation(keep_alive),
        "BeginTransaction" => request.operation(begin_transaction),
        "CommitTransaction" => request.operation(commit_transaction),
        "RollbackTransaction" => request.operation(rollback_transaction),
        "CreateTable" => request.operation(define::create_table),
        "AlterTable" => request.operation(define::alter_table),
        "DropTable" => request.operation(define::drop_table),
        "CopyTable" => request.operation(define::copy_table),
        "CopyTables" => request.operation(define::copy_tables),
        "RenameTables" => request.operation(define::rename_tables),
        "DescribeTable" => request.operation(describe::describe_table),
        "DescribeSystemView" => request.operation(describe::describe_system_view),
        _ => request.unsupported(),
    }
}

/// For the calls that name a session and have no use for it.
fn check_session(call: &Call, id: &str) -> Outcome<()> {
    if id.is_empty() { Ok(()) } else { call.shared.sessions.find(call, id).map(drop) }
}

async fn create_session(call: Call, _: CreateSessionRequest) -> Answer {
    answer("Ydb.Table.CreateSessionResult", &CreateSessionResult { session_id: call.shared.sessions.create(&call)? })
}

async fn delete_session(call: Call, request: DeleteSessionRequest) -> Answer {
    call.shared.sessions.delete(&call, &request.session_id).map(|()| None)
}

async fn keep_alive(call: Call, request: KeepAliveRequest) -> Answer {
    let is_busy = call.shared.sessions.find(&call, &request.session_id)?.is_busy();
    let status = if is_busy { SessionStatus::Busy } else { SessionStatus::Ready };
    answer("Ydb.Table.KeepAliveResult", &KeepAliveResult { session_status: status.into() })
}

fn is_read_only(settings: Option<TransactionSettings>) -> bool {
    let mode = settings.and_then(|settings| settings.tx_mode);
    matches!(mode, Some(TxMode::OnlineReadOnly(_) | TxMode::StaleReadOnly(_) | TxMode::SnapshotReadOnly(_)))
}

async fn begin_transaction(mut call: Call, request: BeginTransactionRequest) -> Answer {
    let id = Sessions::turn(&mut call, &request.session_id).await?.begin(is_read_only(request.tx_settings)).keep();
    answer("Ydb.Table.BeginTransactionResult", &BeginTransactionResult { tx_meta: Some(TransactionMeta { id }) })
}

async fn commit_transaction(call: Call, request: CommitTransactionRequest) -> Answer {
    let (mut call, started) = (call.within(&request.operation_params), std::time::Instant::now());
    let turn = Sessions::turn(&mut call, &request.session_id).await?;
    statement::commit(&call, turn, &request.tx_id).await?;
    let stats = QueryStats { total_duration_us: started.elapsed().as_micros() as u64, ..QueryStats::default() };
    let query_stats = (modes(request.collect_stats()).1 != Detail::None).then_some(stats);
    answer("Ydb.Table.CommitTransactionResult", &CommitTransactionResult { query_stats })
}

async fn rollback_transaction(mut call: Call, request: RollbackTransactionRequest) -> Answer {
    Sessions::turn(&mut call, &request.session_id).await?.roll_back(&request.tx_id).map(|()| None)
}

fn modes(stats: StatsMode) -> (Mode, Detail) {
    match stats {
        StatsMode::StatsCollectionUnspecified | StatsMode::StatsCollectionNone => (Mode::Run, Detail::None),
        StatsMode::StatsCollectionBasic => (Mode::Run, Detail::Basic),
        StatsMode::StatsCollectionFull | StatsMode::StatsCollectionProfile => (Mode::Profile, Detail::Full),
    }
}

fn options(mode: Mode, access: Access) -> QueryOptions {
    QueryOptions { legacy: true, mode, access, ..QueryOptions::default() }
}

fn parameter_types(script: &Prepared) -> HashMap<String, weir_wire::proto::Type> {
    script.parameters().iter().map(|column| (format!("${}", column.name), type_to_wire(&column.ty))).collect()
}

async fn prepare_data_query(call: Call, request: PrepareDataQueryRequest) -> Answer {
    let mut call = call.within(&request.operation_params);
    let turn = Sessions::turn(&mut call, &request.session_id).await?;
    let statement = Statement::new(request.yql_text.clone(), HashMap::new(), options(Mode::Run, Access::Any))?;
    let parameters_types = parameter_types(&call.run(|session| statement.validate(session)).await?);
    answer(
        "Ydb.Table.PrepareQueryResult",
        &PrepareQueryResult { query_id: turn.session.prepare(&request.yql_text), parameters_types },
    )
}

async fn explain_data_query(call: Call, request: ExplainDataQueryRequest) -> Answer {
    let mut call = call.within(&request.operation_params);
    let statement = Statement::new(request.yql_text, HashMap::new(), options(Mode::Explain, Access::Any))?;
    let statement = statement.on(Sessions::turn(&mut call, &request.session_id).await?, None, true)?;
    let stats =
        call.run(|session| Ok(statistics(session, &statement.run(session, &mut Cut::default())?, Detail::Plan)));
    let QueryStats { query_plan, query_ast, .. } = stats.await?.unwrap_or_default();
    answer("Ydb.Table.ExplainQueryResult", &ExplainQueryResult { query_ast, query_plan, ..Default::default() })
}

async fn execute_scheme_query(call: Call, request: ExecuteSchemeQueryRequest) -> Answer {
    let mut call = call.within(&request.operation_params);
    let statement = Statement::new(request.yql_text, HashMap::new(), options(Mode::Run, Access::SchemaOnly))?;
    let statement = statement.on(Sessions::turn(&mut call, &request.session_id).await?, None, true)?;
    call.run(|session| statement.run(session, &mut Cut::default()).map(|_| None)).await
}

/// The first rows of each result set.
#[derive(Default)]
struct Cut(Vec<Vec<u8>>);

impl ResultSink for Cut {
    fn result_set(&mut self, columns: &[Column], rows: Rows) -> Result<()> {
        let (mut batches, mut room, mut is_truncated) = (Vec::new(), MAX_RESULT_ROWS, false);
        for batch in rows {
            let batch = batch?;
            is_truncated = batch.num_rows() > room;
            batches.push(batch.slice(0, batch.num_rows().min(room)));
            if is_truncated {
                break;
            }
            room -= batch.num_rows();
        }
        self.0.push(ResultSetEncoder::new(columns, ResultFormat::Value)?.whole(&batches, is_truncated)?);
        if self.0.iter().map(Vec::len).sum::<usize>() > MAX_RESULT_BYTES {
            bail!(
                Precondition,
                "Query result size limit exceeded ({MAX_RESULT_BYTES} bytes); stream it with the Query service"
            );
        }
        Ok(())
    }
}

async fn execute_data_query(call: Call, request: ExecuteDataQueryRequest) -> Answer {
    let (mut call, (mode, detail)) = (call.within(&request.operation_params), modes(request.collect_stats()));
    let turn = Sessions::turn(&mut call, &request.session_id).await?;
    let keeps = request.query_cache_policy.is_some_and(|policy| policy.keep_in_cache);
    let (text, id) = match request.query.and_then(|query| query.query) {
        Some(query::Query::Id(id)) => (turn.session.prepared(&id)?, None),
        Some(query::Query::YqlText(text)) => {
            let id = keeps.then(|| turn.session.prepare(&text));
            (text, id)
        }
        None => Err(error!(BadRequest, "the request has no query"))?,
    };
    let TransactionControl { commit_tx, tx_selector } = request.tx_control.unwrap_or_default();
    let control = tx_selector.map(|selector| match selector {
        TxSelector::BeginTx(settings) => Control::Begin { is_read_only: is_read_only(Some(settings)) },
        TxSelector::TxId(id) => Control::Resume(id),
    });
    let statement = Statement::new(text, request.parameters, options(mode, Access::Any))?;
    let mut statement = statement.on(turn, control, commit_tx)?;
    let tx_meta = Some(TransactionMeta { id: statement.open_transaction().unwrap_or_default() });
    let at_once = if detail == Detail::None { statement.run_at_once(&call).await? } else { None };
    let (script, result_sets, query_stats) = match at_once {
        Some((script, results)) => {
            let encode = |(columns, rows)| ResultSetEncoder::new(columns, ResultFormat::Value)?.whole(&[rows], false);
            let sets = script.result_columns().zip(results).map(encode).collect::<Result<_>>()?;
            (script, sets, None)
        }
        None => {
            let ran = call.run(move |session| {
                let (script, mut cut) = (statement.prepare(session)?, Cut::default());
                let report = statement.run_prepared(session, &script, &mut cut)?;
                Ok((script, cut.0, statistics(session, &report, detail)))
            });
            ran.await?
        }
    };
    let query_meta = id.map(|id| QueryMeta { id, parameters_types: parameter_types(&script) });
    answer("Ydb.Table.ExecuteQueryResult", &DataQueryResult { result_sets, tx_meta, query_meta, query_stats })
}

fn scan_part(result_set: Vec<u8>) -> ScanPart {
    ScanPart { result: Some(ScanResult { result_set: Some(result_set), query_stats: None }) }
}

async fn execute_scan_query(
    call: Call,
    request: ExecuteScanQueryRequest,
) -> Outcome<impl Stream<Item = Outcome<ScanPart>>> {
    let (mode, detail) = match request.mode() {
        execute_scan_query_request::Mode::Explain => (Mode::Explain, Detail::Plan),
        _ => modes(request.collect_stats()),
    };
    let Some(query::Query::YqlText(text)) = request.query.and_then(|query| query.query) else {
        Err(error!(BadRequest, "a scan query needs its text"))?
    };
    let mut statement = Statement::new(text, request.parameters, options(mode, Access::ReadOnly))?;
    Ok(call.produce(move |session, outbox| {
        let script = statement.prepare(session)?;
        if script.result_columns().count() > 1 {
            bail!(Precondition, "a scan query has one result set, since its parts do not say which they belong to");
        }
        let mut sink = Parts::new(Layout::default(), |_, rows| outbox.send(scan_part(rows)));
        let query_stats =
            statistics(session, &statement.run_prepared(session, &script, &mut sink)?, detail).map(Box::new);
        let last = query_stats.is_some().then_some(ScanResult { result_set: None, query_stats });
        Ok(last.map(|result| ScanPart { result: Some(result) }))
    }))
}
