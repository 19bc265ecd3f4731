//! A script with its parameters and its transaction, as any service runs it, and the sinks for its results.

use crate::call::{Call, explained};
use crate::sessions::{Lease, Turn};
use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;
use weir_engine::{Access, Mode, Prepared, QueryOptions, Ran, Report, ResultSink, Rows, Session, Text, Within};
use weir_engine::{Interface, Work};
use weir_types::{Column, Result, bail, error};
use weir_wire::proto::TypedValue;
use weir_wire::{Outcome, ResultFormat, ResultSetEncoder, decode_value, parameter_type};

/// Under the 4 MiB that gRPC clients accept by default.
pub const PART_BYTES: usize = 3 << 20;
const PART_ROWS: usize = 8192;

/// A request's `tx_control`.
pub enum Control {
    Begin { is_read_only: bool },
    Resume(String),
}

pub struct Statement {
    text: String,
    parameters: HashMap<String, TypedValue>,
    /// The parameters' types, in order of name.
    given: Vec<Column>,
    pub options: QueryOptions,
    /// Without one, the script commits by itself.
    lease: Option<Lease>,
    commits: bool,
    /// Dropped after the lease.
    _turn: Option<Turn>,
}

impl Statement {
    pub fn new(text: String, parameters: HashMap<String, TypedValue>, options: QueryOptions) -> Result<Self> {
        let given = parameters.iter().map(|(key, value)| {
            let name = key
                .strip_prefix('$')
                .ok_or_else(|| error!(BadRequest, "the name of parameter `{key}` must start with `$`"))?;
            Ok(Column::new(
                name,
                parameter_type(value).map_err(|error| error.context(format_args!("parameter `{key}`")))?,
            ))
        });
        let mut given = given.collect::<Result<Vec<_>>>()?;
        given.sort_unstable_by(|left, right| left.name.cmp(&right.name));
        Ok(Self { text, parameters, given, options, lease: None, commits: true, _turn: None })
    }

    pub fn on(mut self, turn: Turn, control: Option<Control>, commits: bool) -> Outcome<Self> {
        self.commits = commits || control.is_none();
        self.lease = match control {
            None => None,
            // The engine can run such a script again after a conflict, which saves the client from doing so.
            Some(Control::Begin { is_read_only }) if commits => {
                self.options.access = if is_read_only { Access::ReadOnly } else { self.options.access };
                None
            }
            Some(Control::Begin { is_read_only }) => Some(turn.begin(is_read_only)),
            Some(Control::Resume(id)) => Some(turn.resume(&id)?),
        };
        Ok(Self { _turn: Some(turn), ..self })
    }

    /// The id of the transaction that stays open after it.
    pub fn open_transaction(&self) -> Option<String> {
        self.lease.as_ref().filter(|_| !self.commits).map(|lease| lease.id.clone())
    }

    /// Runs it on this thread, if the engine knows that to take microseconds. Otherwise nothing has happened.
    pub async fn run_at_once(&mut self, call: &Call) -> Outcome<Option<(Prepared, Vec<RecordBatch>)>> {
        let (_running, started) = (call.gate().enter()?, Instant::now());
        let count = |failure| call.gate().engine.count_query(Interface::Ydb, started.elapsed(), failure);
        let Ran { script, results, pending } = {
            let (session, parameters) = (call.session(), &self.parameters);
            let within =
                self.lease.as_mut().map(|lease| Within { transaction: lease.transaction(), commits: self.commits });
            let source = Text { text: &self.text, given: &self.given, dialect: self.options.dialect() };
            let values = |declared: &[Column]| bind(parameters, declared, Mode::Run);
            let ran = session.execute_at_once(source, self.options, values, within);
            match ran.inspect_err(|error| count(Some(error.kind))).map_err(explained)? {
                Some(ran) => ran,
                None => return Ok(None),
            }
        };
        pending.durable().await.inspect_err(|error| count(Some(error.kind)))?;
        count(None);
        self.settle();
        Ok(Some((script, results)))
    }

    pub fn prepare(&mut self, session: &Session<'_>) -> Result<Prepared> {
        session.announce(Work::new(Interface::Ydb, Work::QUERY, &self.text));
        let source = Text { text: &self.text, given: &self.given, dialect: self.options.dialect() };
        session.prepare(source, self.lease.as_mut().map(Lease::transaction))
    }

    /// Checks it and changes nothing.
    pub fn validate(mut self, session: &Session<'_>) -> Result<Prepared> {
        if self.commits && self.lease.is_some() {
            bail!(BadRequest, "a query that is not executed cannot commit a transaction");
        }
        self.prepare(session).inspect(|_| _ = self.lease.take().map(Lease::keep))
    }

    pub fn run(mut self, session: &Session<'_>, sink: &mut dyn ResultSink) -> Result<Report> {
        let script = self.prepare(session)?;
        self.run_prepared(session, &script, sink)
    }

    pub fn run_prepared(
        mut self,
        session: &Session<'_>,
        script: &Prepared,
        sink: &mut dyn ResultSink,
    ) -> Result<Report> {
        let values = bind(&self.parameters, script.parameters(), self.options.mode)?;
        self.parameters.clear();
        let within =
            self.lease.as_mut().map(|lease| Within { transaction: lease.transaction(), commits: self.commits });
        session.execute_prepared(script, values, self.options, within, sink).inspect(|_| self.settle())
    }

    fn settle(&mut self) {
        match self.lease.take() {
            Some(lease) if self.commits => lease.forget(),
            lease => _ = lease.map(Lease::keep),
        }
    }
}

pub async fn commit(call: &Call, turn: Turn, id: &str) -> Outcome<()> {
    let running = call.gate().enter()?;
    let mut lease = turn.resume(id)?;
    let at_once = call.session().commit_at_once(lease.transaction()).map_err(explained)?;
    if let Some(pending) = at_once {
        lease.forget();
        return Ok(pending.durable().await?);
    }
    drop(running);
    call.run(move |session| session.commit(lease.transaction()).map(|()| lease.forget())).await
}

/// A value for each declared parameter. To be planned, a script needs none.
fn bind(parameters: &HashMap<String, TypedValue>, declared: &[Column], mode: Mode) -> Result<Vec<ArrayRef>> {
    let mut key = String::new();
    let value = |Column { name, ty }: &Column| {
        key.clear();
        key.extend(["$", name]);
        match parameters.get(&key) {
            Some(value) => decode_value(value, ty).map_err(|error| error.context(format_args!("parameter `{key}`"))),
            None if ty.is_nullable() => Ok(new_null_array(&ty.arrow_type(), 1)),
            None if mode == Mode::Explain => weir_engine::zero_value(ty),
            None => bail!(BadRequest, "Missing value for parameter: {key}"),
        }
    };
    declared.iter().map(value).collect()
}

/// How result sets are cut into parts.
#[derive(Clone, Copy)]
pub struct Layout {
    pub format: ResultFormat,
    pub part_bytes: usize,
    pub part_rows: usize,
    /// Otherwise only a set's first part names its columns.
    pub repeats_schema: bool,
}

impl Default for Layout {
    fn default() -> Self {
        Self { format: ResultFormat::Value, part_bytes: PART_BYTES, part_rows: usize::MAX, repeats_schema: true }
    }
}

impl Layout {
    pub fn encode(&self, encoder: &ResultSetEncoder, batches: &[RecordBatch]) -> Result<Vec<Vec<u8>>> {
        let limit_bytes = self.part_bytes.saturating_sub(encoder.schema().len());
        if batches.iter().map(RecordBatch::num_rows).sum::<usize>() <= self.part_rows {
            return encoder.parts(batches, limit_bytes);
        }
        let mut parts = Vec::new();
        for batch in batches {
            for start in (0..batch.num_rows()).step_by(self.part_rows) {
                parts.extend(
                    encoder.parts(&[batch.slice(start, self.part_rows.min(batch.num_rows() - start))], limit_bytes)?,
                );
            }
        }
        Ok(parts)
    }
}

/// Encodes results on every core, and gives each part to `send` with the index of its set. An empty set has one part.
pub struct Parts<F> {
    layout: Layout,
    index: i64,
    send: F,
}

impl<F: FnMut(i64, Vec<u8>) -> Result<()>> Parts<F> {
    pub fn new(layout: Layout, send: F) -> Self {
        Self { layout, index: 0, send }
    }
}

impl<F: FnMut(i64, Vec<u8>) -> Result<()>> ResultSink for Parts<F> {
    fn result_set(&mut self, columns: &[Column], rows: Rows) -> Result<()> {
        let (layout, encoder) = (self.layout, Arc::new(ResultSetEncoder::new(columns, self.layout.format)?));
        let (own, mut is_first) = (encoder.clone(), true);
        let mut pieces = rows.map_pieces(PART_ROWS, move |batches| layout.encode(&own, batches)).peekable();
        let empty = pieces.peek().is_none().then(|| layout.encode(&encoder, &[]));
        for piece in pieces.chain(empty) {
            for mut part in piece? {
                if std::mem::take(&mut is_first) || layout.repeats_schema {
                    part.extend(encoder.schema());
                }
                (self.send)(self.index, part)?;
            }
        }
        self.index += 1;
        Ok(())
    }
}
