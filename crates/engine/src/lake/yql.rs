//! A YQL query for each of some keys, as `weir sql --key` runs it.
//!
//! The key is a hidden parameter, so the plans are those that a stream of parameters gets. The compiler needs the
//! session, so it runs on a thread that borrows it, and the runs ask that thread.

use super::delegation;
use super::fan_out::{FanOut, SqlEvent, partitions_for};
use super::lanes::{Bind, Compiled, Compiler, Program};
use super::table::{LakeTable, Opened, keeps_order};
use super::{describe, keys};
use crate::cancel::Watchdog;
use crate::catalog::Tables;
use crate::query::{Planning, Recorder};
use crate::{Mode, Outline, QueryOptions, Report, ResultSink, Rows, STACK_BYTES, Session};
use arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::sync::{Arc, OnceLock, mpsc};
use weir_formats::{ParameterOptions, ParameterReader};
use weir_lake::{Key, Layout};
use weir_lower::{Bindings, from_datafusion, logical_plan, reusable_plan};
use weir_sql::Source;
use weir_store::Transaction;
use weir_types::lake::{FileScan, Hint, KEY};
use weir_types::{Column, Error, Result, YqlType, bail, error};
use weir_yql::{Catalog, Dialect, Relation, Script, Statement, TableSchema};

const MAX_FAILURES_SHOWN: usize = 10;

type Errand = Box<dyn FnOnce(&Session<'_>) + Send>;
pub type Piece = (Arc<[Column]>, RecordBatch);

#[derive(Clone)]
struct YqlCompiler(Arc<Query>);

#[derive(Clone, Serialize, Deserialize)]
pub struct YqlStatement {
    text: String,
    is_legacy: bool,
    parameters: ParameterOptions,
    /// Every key sees the same clock.
    now_micros: i64,
}

pub enum Keys<'a> {
    /// They may be patterns.
    Given(&'a [String]),
    /// By the primary, whose tables are out of reach here.
    Lent(Vec<Key>),
}

/// A statement that has started.
pub struct Runs {
    pub events: Rows<Vec<SqlEvent<Piece>>>,
    count: usize,
    /// Those of some program, for a result with no rows.
    pub columns: Arc<OnceLock<Vec<Column>>>,
    recorder: Recorder,
}

struct Query {
    statement: YqlStatement,
    sees_tables: bool,
    clock: Bindings,
    transaction: Arc<Mutex<Transaction>>,
    recorder: Recorder,
    runs: Mutex<usize>,
    columns: Arc<OnceLock<Vec<Column>>>,
    errands: mpsc::Sender<Errand>,
}

impl Session<'_> {
    /// The keys may be patterns. The rows of those that succeed are given even if others fail.
    pub fn execute_for_keys(
        &self,
        (text, keys): (&str, &[String]),
        options: QueryOptions,
        parameters: &ParameterOptions,
        sink: &mut dyn ResultSink,
    ) -> Result<Report> {
        if options.mode != Mode::Run {
            bail!(BadRequest, "--key shows no plans; explain the query with one file in place of {KEY}");
        }
        if !text.contains(KEY) {
            bail!(
                BadRequest,
                "the query does not use its key; write {KEY} where it belongs, as in parquet_scan('{KEY}')"
            );
        }
        let _watchdog = options
            .timeout
            .map(|time| (Watchdog::new(self.cancel.clone()), time))
            .inspect(|(own, time)| own.allow(*time));
        let (text, parameters, now_micros) = (text.into(), parameters.clone(), Bindings::new(Vec::new()).now_micros);
        let statement = YqlStatement { text, is_legacy: options.legacy, parameters, now_micros };
        let recorder = self.run_for_keys(statement, Keys::Given(keys), |runs| {
            sink.expect(Outline { has_changes: false, has_several_results: false })?;
            let recorder = runs.recorder.clone();
            self.deliver(runs, sink).map(|()| recorder)
        })?;
        Ok(recorder.finish())
    }

    pub(super) fn run_for_keys<T>(
        &self,
        statement: YqlStatement,
        keys: Keys,
        read: impl FnOnce(Runs) -> Result<T>,
    ) -> Result<T> {
        let (recorder, (errands, asked)) = (Recorder::new(Mode::Run), mpsc::channel::<Errand>());
        let (columns, mut clock) = (Arc::<OnceLock<_>>::default(), Bindings::new(Vec::new()));
        clock.now_micros = statement.now_micros;
        let delegation = self.delegation(|| delegation::Statement::Yql(statement.clone()), columns.clone());
        let has_one_source = weir_yql::count_file_sources(&statement.text) == 1;
        let compiler = YqlCompiler(Arc::new(Query {
            statement,
            sees_tables: matches!(keys, Keys::Given(_)),
            clock,
            transaction: Arc::new(Mutex::new(self.begin())),
            recorder: recorder.clone(),
            runs: Mutex::new(1),
            columns: columns.clone(),
            errands,
        }));
        let sources = compiler.0.script(self, &[], &[])?.err().into_iter().collect_vec();
        let hint = match &sources[..] {
            [Source::Files(scan)] if has_one_source => scan.hint_for_keys(),
            _ => &Hint::Unknown,
        };
        let visit = self.reading().visit(None);
        let keys = match keys {
            Keys::Given(keys) => self.wait(keys::expand(&visit, keys, hint, true))?,
            Keys::Lent(keys) => keys,
        };
        *compiler.0.runs.lock() = keys.len();
        recorder.note_compiled();
        recorder.note_executions(keys.len());
        let encode = Box::new(|columns: &Arc<[Column]>, batch| Ok((columns.clone(), batch)));
        std::thread::scope(|scope| {
            let helper = std::thread::Builder::new().stack_size(STACK_BYTES);
            helper.spawn_scoped(scope, || asked.into_iter().for_each(|errand| errand(self)))?;
            let (count, compiler, keys) = (keys.len(), Box::new(compiler), Some(keys));
            let fan_out = FanOut { compiler, sources, keys, visit, only_plans: false, watch: None, encode, delegation };
            read(Runs { events: fan_out.start(self), count, columns, recorder })
        })
    }

    /// Gives one result set for as long as the columns stay the same.
    fn deliver(
        &self,
        Runs { events, count: runs, columns: any_columns, recorder }: Runs,
        sink: &mut dyn ResultSink,
    ) -> Result<()> {
        let failures = Arc::<Mutex<Vec<Error>>>::default();
        let noted = failures.clone();
        let piece = move |event| match event {
            SqlEvent::Rows { encoded, .. } => Some(encoded),
            SqlEvent::Ended { outcome: Ok(report), .. } => {
                recorder.note_access(KEY, |access| access.read += report.usage.scanned_rows);
                None
            }
            SqlEvent::Ended { outcome: Err(error), .. } => {
                noted.lock().push(error);
                None
            }
            SqlEvent::Cache(_) => None,
        };
        let pieces = events
            .into_stream()
            .map_ok(move |ready| stream::iter(ready.into_iter().filter_map(&piece).map(Ok).collect_vec()));
        let pieces: BoxStream<'static, Result<Piece>> = pieces.try_flatten().boxed();
        let pieces = Arc::new(tokio::sync::Mutex::new(pieces.peekable()));
        let mut has_given = false;
        while !sink.is_closed()
            && let Some(columns) = self.wait(async {
                let mut pieces = pieces.lock().await;
                let next = std::pin::Pin::new(&mut *pieces).peek().await;
                next.map(|piece| piece.as_ref().map(|(columns, _)| columns.clone()).map_err(Clone::clone)).transpose()
            })?
        {
            if std::mem::replace(&mut has_given, true) {
                sink.expect(Outline { has_changes: false, has_several_results: true })?;
            }
            let alike = stream::unfold((pieces.clone(), columns.clone()), |(pieces, columns)| async move {
                let is_alike = |piece: &Result<Piece>| piece.as_ref().is_ok_and(|(own, _)| *own == columns);
                let next = std::pin::Pin::new(&mut *pieces.lock().await).next_if(is_alike).await?;
                Some((next.map(|(_, batch)| batch), (pieces, columns)))
            });
            sink.result_set(&columns, Rows::new(self, alike.boxed()))?;
        }
        if let Some(columns) = any_columns.get().filter(|_| !has_given) {
            sink.result_set(columns, Rows::of(self, Vec::new()))?;
        }
        let mut failures = std::mem::take(&mut *failures.lock());
        failures.sort_by(|left, right| left.message.cmp(&right.message));
        let Some(first) = failures.first() else { return Ok(()) };
        let shown = failures.iter().take(MAX_FAILURES_SHOWN).map(|error| &error.message).join("\n");
        let more = failures.len().checked_sub(MAX_FAILURES_SHOWN + 1).map(|more| format!("\nand {} more", more + 1));
        Err(Error::new(
            first.kind,
            format!("{} of {runs} keys failed:\n{shown}{}", failures.len(), more.unwrap_or_default()),
        ))
    }
}

impl Query {
    /// The script, or the source that it needs next.
    fn script(&self, session: &Session<'_>, sources: &[Source], opened: &[Opened]) -> Result<Result<Script, Source>> {
        let transaction = self.transaction.lock();
        let (tables, sees_tables) = (Tables(&transaction, session), self.sees_tables);
        let catalog = WithOpened { tables, sees_tables, sources, opened, needed: RefCell::default() };
        let dialect = if self.statement.is_legacy { Dialect::Legacy } else { Dialect::Query };
        let script =
            weir_yql::compile_after(&self.statement.text, &catalog, dialect, 0, &[Column::new(KEY, YqlType::Utf8)]);
        match (catalog.needed.take(), script) {
            (Some(source), _) => Ok(Err(source)),
            (None, script)
                if matches!(script.as_ref().map_err(Clone::clone)?.statements[..], [Statement::Select { .. }]) =>
            {
                script.map(Ok)
            }
            _ => bail!(
                Query,
                "--key takes one SELECT; to write the rows of many files, give parquet_scan a pattern or a list"
            ),
        }
    }

    fn ask<T: Send + 'static>(&self, errand: impl FnOnce(&Session<'_>) -> Result<T> + Send + 'static) -> Result<T> {
        let (answer, answered) = mpsc::channel();
        let _ = self.errands.send(Box::new(move |session| _ = answer.send(errand(session))));
        answered.recv().unwrap_or_else(|_| Err(error!(Internal, "the compiler has stopped")))
    }
}

/// The database, and the files that a run has opened. It notes the first source that is not among those.
struct WithOpened<'a> {
    tables: Tables<'a>,
    sees_tables: bool,
    sources: &'a [Source],
    opened: &'a [Opened],
    needed: RefCell<Option<Source>>,
}

impl Catalog for WithOpened<'_> {
    fn files(&self, scan: &FileScan) -> Result<(Vec<Column>, bool)> {
        if let Some(Opened::Files(dataset)) = position(self.sources, scan).map(|at| &self.opened[at]) {
            return Ok((describe(dataset).0, false));
        }
        self.needed.borrow_mut().get_or_insert_with(|| Source::Files(scan.clone()));
        Err(Error::cancelled())
    }

    fn table(&self, path: &str) -> Option<Arc<TableSchema>> {
        self.tables.table(path).filter(|_| self.sees_tables)
    }

    fn require_visible(&self, path: &str) -> Result<()> {
        self.tables.require_visible(path)
    }

    fn view(&self, path: &str) -> Option<String> {
        self.tables.view(path)
    }

    fn evaluate(&self, constant: &weir_yql::Expr) -> Option<weir_yql::Value> {
        self.tables.evaluate(constant)
    }

    fn paths(&self) -> Vec<String> {
        self.tables.paths()
    }
}

fn position(sources: &[Source], scan: &FileScan) -> Option<usize> {
    sources.iter().position(|source| matches!(source, Source::Files(own) if own == scan))
}

impl Compiler for YqlCompiler {
    fn compile(&self, sources: &[Source], opened: &[Opened]) -> Result<Compiled> {
        let (own, sources, opened) = (self.clone(), sources.to_vec(), opened.to_vec());
        self.0.ask(move |session| own.program(session, sources, &opened))
    }
}

impl YqlCompiler {
    fn program(self, session: &Session<'_>, sources: Vec<Source>, opened: &[Opened]) -> Result<Compiled> {
        let query = &self.0;
        let script = match query.script(session, &sources, opened)? {
            Ok(script) => script,
            Err(source) => return Ok(Compiled::Needs(source)),
        };
        let [Statement::Select { relation, columns }] = &script.statements[..] else {
            unreachable!("any other script has been refused");
        };
        query.columns.get_or_init(|| columns.clone());
        let given = ParameterReader::new(&script.parameters[1..], &query.statement.parameters, None)?;
        let values: Vec<_> = given.fixed().iter().flatten().cloned().collect();
        let mut planner = session.planner()?.into_owned();
        let options = planner.config_mut().options_mut();
        let threads = partitions_for(options.execution.target_partitions, *query.runs.lock());
        options.set("datafusion.optimizer.enable_dynamic_filter_pushdown", "false").map_err(from_datafusion)?;
        let example = |(position, (source, opened)): (usize, (&Source, &Opened))| {
            LakeTable::new(&source.to_string(), opened, threads).for_each_run(position)
        };
        let tables = sources.iter().zip(opened).enumerate().map(example).collect();
        let shape = Arc::new(Shape { query: query.clone(), relation: relation.clone(), values, sources, tables });
        let is_ordered = shape.plan(session, "").is_ok_and(|(plan, _)| keeps_order(&plan));
        options.execution.target_partitions = if is_ordered { 1 } else { threads };
        let optimiser = planner.clone();
        let instantiate = Box::new(move |key: &str| {
            let (own, key) = (shape.clone(), key.to_owned());
            let (plan, bind) = shape.query.ask(move |session| own.plan(session, &key))?;
            Ok((optimiser.optimize(&plan).map_err(from_datafusion)?, Some(bind)))
        });
        Ok(Compiled::Program(Program::new(
            (Layout::Yql, planner),
            columns.clone(),
            instantiate,
            Some(query.transaction.clone()),
            None,
        )))
    }
}

/// The query as it is for one set of schemas.
struct Shape {
    query: Arc<Query>,
    relation: Relation,
    /// Of the declared parameters.
    values: Vec<ArrayRef>,
    sources: Vec<Source>,
    tables: Vec<LakeTable>,
}

impl Shape {
    fn bindings(&self, key: &str) -> Bindings {
        let mut bindings = self.query.clock.clone();
        let key: ArrayRef = Arc::new(StringViewArray::from(vec![key]));
        bindings.parameters = [key].into_iter().chain(self.values.iter().cloned()).collect();
        bindings
    }

    fn plan(
        self: &Arc<Self>,
        session: &Session<'_>,
        key: &str,
    ) -> Result<(datafusion::logical_expr::LogicalPlan, Bind)> {
        let (planning, bindings) =
            (Planning::new(session, &self.query.transaction, self.query.recorder.clone()), self.bindings(key));
        let files = |scan: &FileScan, _: &[Column], number| {
            let at = position(&self.sources, scan).expect("the script was compiled for these sources");
            Ok(self.tables[at].numbered(number))
        };
        let own = self.clone();
        planning.with_tables_and_files(session, &files, |tables| {
            match reusable_plan(&self.relation, &bindings, tables)? {
                Some((plan, holes)) => Ok((plan, Box::new(move |key: &str| holes.bind(&own.bindings(key))) as Bind)),
                None => {
                    let (plan, own_key) = (logical_plan(&self.relation, &bindings, tables)?, key.to_owned());
                    Ok((plan, Box::new(move |key: &str| Ok(key == own_key)) as Bind))
                }
            }
        })
    }
}
