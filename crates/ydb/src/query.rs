//! The Query service.

use crate::call::Call;
use crate::rpc::{Reply, Request};
use crate::sessions::{Session, Sessions};
use crate::statement::{self, Control, Layout, PART_BYTES, Parts, Statement};
use crate::statistics::{Detail, statistics};
use crate::{NODE_ID, Shared, scripts};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use std::sync::Arc;
use weir_engine::{Mode, QueryOptions};
use weir_types::{Result, bail, error};
use weir_wire::messages::QueryPart;
use weir_wire::proto::formats::arrow_format_settings::compression_codec::Type as Codec;
use weir_wire::proto::query::transaction_control::TxSelector;
use weir_wire::proto::query::transaction_settings::TxMode;
use weir_wire::proto::query::*;
use weir_wire::proto::result_set::Format;
use weir_wire::{ArrowCompression, Outcome, ResultFormat, ResultSetEncoder};

const MAX_PART_BYTES: i64 = 32 << 20;

pub fn route(method: &str, request: Request) -> Reply {
    match method {
        "ExecuteQuery" => request.server_stream(execute_query),
        "CreateSession" => request.unary(create_session),
        "AttachSession" => request.server_stream(attach_session),
        "DeleteSession" => request.unary(delete_session),
        "BeginTransaction" => request.unary(begin_transaction),
        "CommitTransaction" => request.unary(commit_transaction),
        "RollbackTransaction" => request.unary(rollback_transaction),
        "ExecuteScript" => request.unary_in(scripts::bare_operation, scripts::execute),
        "FetchScriptResults" => request.unary(scripts::fetch),
        _ => request.unsupported(),
    }
}

async fn create_session(call: Call, _: CreateSessionRequest) -> Outcome<CreateSessionResponse> {
    let session_id = call.shared.sessions.create(&call)?;
    Ok(CreateSessionResponse { session_id, node_id: NODE_ID.into(), ..Default::default() })
}

async fn delete_session(call: Call, request: DeleteSessionRequest) -> Outcome<()> {
    call.shared.sessions.delete(&call, &request.session_id)
}

/// A session goes with its stream, so a client that vanishes leaves nothing behind.
struct Attachment(Arc<Shared>, Arc<Session>);

impl Drop for Attachment {
    fn drop(&mut self) {
        self.0.sessions.forget(&self.1);
    }
}

async fn attach_session(
    call: Call,
    request: AttachSessionRequest,
) -> Outcome<impl Stream<Item = Outcome<SessionState>>> {
    let attachment = Attachment(call.shared.clone(), call.shared.sessions.find(&call, &request.session_id)?);
    attachment.1.attach();
    let last = async move {
        let Attachment(shared, session) = &attachment;
        session.ended.run_until_cancelled(shared.gate.draining.cancelled()).await?;
        let hint = session_state::SessionHint::SessionShutdown(SessionShutdownHint {});
        Some(Ok(SessionState { session_hint: Some(hint), ..Default::default() }))
    };
    Ok(stream::iter([Ok(SessionState::default())]).chain(stream::once(last).filter_map(std::future::ready)))
}

/// Every mode that writes is serializable, which is at least what it asks for. That takes in the modes that
/// are newer than these messages, and so read as none.
fn is_read_only(settings: Option<TransactionSettings>) -> bool {
    let mode = settings.and_then(|settings| settings.tx_mode);
    matches!(mode, Some(TxMode::OnlineReadOnly(_) | TxMode::StaleReadOnly(_) | TxMode::SnapshotReadOnly(_)))
}

async fn begin_transaction(mut call: Call, request: BeginTransactionRequest) -> Outcome<BeginTransactionResponse> {
    let lease = Sessions::turn(&mut call, &request.session_id).await?.begin(is_read_only(request.tx_settings));
    Ok(BeginTransactionResponse { tx_meta: Some(TransactionMeta { id: lease.keep() }), ..Default::default() })
}

async fn commit_transaction(mut call: Call, request: CommitTransactionRequest) -> Outcome<()> {
    let turn = Sessions::turn(&mut call, &request.session_id).await?;
    statement::commit(&call, turn, &request.tx_id).await
}

async fn rollback_transaction(mut call: Call, request: RollbackTransactionRequest) -> Outcome<()> {
    Sessions::turn(&mut call, &request.session_id).await?.roll_back(&request.tx_id)
}

/// The text of a request, if it asks for nothing that Weir lacks.
pub fn text_of(content: Option<QueryContent>, pool: &str) -> Result<String> {
    let content = content.ok_or_else(|| error!(BadRequest, "the request has no query"))?;
    if content.syntax() == Syntax::Pg {
        bail!(Unsupported, "PostgreSQL syntax is not supported; use YQL");
    } else if !["", "default"].contains(&pool) {
        bail!(Unsupported, "resource pool `{pool}` was not found: Weir has only `default`");
    }
    Ok(content.text)
}

/// The engine's mode, or `None` for a script that is only checked, and the statistics to give.
pub fn modes(exec_mode: ExecMode, stats_mode: StatsMode) -> (Option<Mode>, Detail) {
    match (exec_mode, stats_mode) {
        (ExecMode::Parse | ExecMode::Validate, _) => (None, Detail::None),
        (ExecMode::Explain, _) => (Some(Mode::Explain), Detail::Plan),
        (_, StatsMode::Unspecified | StatsMode::None) => (Some(Mode::Run), Detail::None),
        (_, StatsMode::Basic) => (Some(Mode::Run), Detail::Basic),
        (_, StatsMode::Full | StatsMode::Profile) => (Some(Mode::Profile), Detail::Full),
    }
}

fn layout_of(request: &ExecuteQueryRequest) -> Result<Layout> {
    let codec = request.arrow_format_settings.and_then(|settings| settings.compression_codec).unwrap_or_default();
    let compression = match (codec.r#type(), codec.level) {
        (Codec::Zstd, level) => ArrowCompression::Zstd(level),
        (_, Some(_)) => bail!(BadRequest, "only the zstd codec takes a compression level"),
        (Codec::Lz4Frame, None) => ArrowCompression::Lz4,
        (Codec::Unspecified | Codec::None, None) => ArrowCompression::None,
    };
    Ok(Layout {
        format: if request.result_set_format() == Format::Arrow {
            ResultFormat::Arrow(compression)
        } else {
            ResultFormat::Value
        },
        part_bytes: match request.response_part_limit_bytes {
            0 => PART_BYTES,
            bytes @ 1..=MAX_PART_BYTES => bytes as usize,
            _ => bail!(BadRequest, "response_part_limit_bytes must be from 0 to {MAX_PART_BYTES}"),
        },
        repeats_schema: request.schema_inclusion_mode() != SchemaInclusionMode::FirstOnly,
        ..Layout::default()
    })
}

async fn execute_query(
    mut call: Call,
    request: ExecuteQueryRequest,
) -> Outcome<BoxStream<'static, Outcome<QueryPart>>> {
    let (layout, (mode, detail)) = (layout_of(&request)?, modes(request.exec_mode(), request.stats_mode()));
    let text =
        text_of(request.query.map(|execute_query_request::Query::QueryContent(content)| content), &request.pool_id)?;
    let options = QueryOptions { mode: mode.unwrap_or_default(), ..QueryOptions::default() };
    let mut statement = Statement::new(text, request.parameters, options)?;
    let TransactionControl { commit_tx, tx_selector } = request.tx_control.unwrap_or_default();
    let control = tx_selector.map(|selector| match selector {
        TxSelector::BeginTx(settings) => Control::Begin { is_read_only: is_read_only(Some(settings)) },
        TxSelector::TxId(id) => Control::Resume(id),
    });
    // A script that commits by itself needs no session.
    if !request.session_id.is_empty() || control.is_some() {
        statement = statement.on(Sessions::turn(&mut call, &request.session_id).await?, control, commit_tx)?;
    }
    let mut tx_meta = statement.open_transaction().map(|id| TransactionMeta { id });
    let mut part = move |result_set_index, result_set| QueryPart {
        result_set_index,
        result_set,
        exec_stats: None,
        tx_meta: tx_meta.take(),
    };

    if mode == Some(Mode::Run)
        && detail == Detail::None
        && let Some((script, results)) = statement.run_at_once(&call).await?
    {
        let mut parts = Vec::with_capacity(1);
        for (index, (columns, rows)) in (0..).zip(script.result_columns().zip(results)) {
            let encoder = ResultSetEncoder::new(columns, layout.format)?;
            parts.push(Ok(part(index, Some(encoder.whole(&[rows], false)?))));
        }
        parts.extend(parts.is_empty().then(|| Ok(part(0, None))));
        return Ok(stream::iter(parts).boxed());
    }
    let parts = call.produce(move |session, outbox| {
        if mode.is_none() {
            return statement.validate(session).map(|_| Some(part(0, None)));
        }
        let mut has_sent = false;
        let mut sink = Parts::new(layout, |index, rows| {
            has_sent = true;
            outbox.send(part(index, Some(rows)))
        });
        let exec_stats = statistics(session, &statement.run(session, &mut sink)?, detail).map(Box::new);
        Ok((!has_sent || exec_stats.is_some()).then(|| QueryPart { exec_stats, ..part(0, None) }))
    });
    Ok(parts.boxed())
}
