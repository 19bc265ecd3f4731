//! The WebSocket's statements: DuckDB-flavoured SQL over files and over Weir's own tables, which it only reads.

use super::delegation;
use super::fan_out::{FanOut, SqlEvent, partitions_for};
use super::lanes::{Compiled, Compiler, Program};
use super::table::{LakeTable, Opened, keeps_order};
use super::{keys, listings, own_tables};
use crate::catalog::Tables;
use crate::cluster::Spreader;
use crate::query::with_safe_rules;
use crate::query::{Planning, Recorder};
use crate::{Mode, Rows, Session};
use arrow::array::RecordBatch;
use datafusion::execution::{SessionState, SessionStateBuilder};
use itertools::Itertools;
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};
use weir_lake::{CacheWatch, Key, Layout, yql_type};
use weir_lower::Bindings;
use weir_sql::{Planned, Source, Statement, Table, Wanted};
use weir_store::Transaction;
use weir_types::lake::{Files, Hint, KEY};
use weir_types::{Column, Result, bail, suggestion};
use weir_yql::{Catalog, Dialect, normalize_path};

#[derive(Default)]
pub struct SqlRequest {
    pub text: String,
    /// With none, the statement runs once. Each is literal, but `glue.db.table` stands for that table's files.
    pub keys: Vec<String>,
    /// An array for `?` and `$1`, an object for `$name`, or null.
    pub parameters: serde_json::Value,
    pub watch: Option<CacheWatch>,
}

pub struct SqlAnswer<T> {
    /// How many runs there are, and so how many events `Ended`.
    pub keys: usize,
    /// The time before the first run started.
    pub planning: Duration,
    /// Each item is all that are ready. Dropping them stops the work.
    pub events: Rows<Vec<SqlEvent<T>>>,
}

impl Session<'_> {
    /// `encode` gets each batch on the thread that made it. Keys of one schema share one `Arc` of columns.
    pub fn sql<T: Send + 'static>(
        &self,
        request: SqlRequest,
        encode: impl Fn(&Arc<[Column]>, RecordBatch) -> Result<T> + Send + Sync + 'static,
    ) -> Result<SqlAnswer<T>> {
        self.start_sql(request, None, encode)
    }

    /// A worker has its keys from the primary, with the time that the statement sees.
    pub(super) fn start_sql<T: Send + 'static>(
        &self,
        request: SqlRequest,
        lent: Option<(Vec<Key>, SystemTime)>,
        encode: impl Fn(&Arc<[Column]>, RecordBatch) -> Result<T> + Send + Sync + 'static,
    ) -> Result<SqlAnswer<T>> {
        let (started, visit, (lent, now)) = (Instant::now(), self.reading().visit(None), lent.unzip());
        let (has_keys, now) = (!request.keys.is_empty() || lent.is_some(), now.unwrap_or_else(SystemTime::now));
        let statement = Statement::parse(&request.text, &request.parameters, has_keys)?;
        let transaction = Arc::new(Mutex::new(self.begin()));
        let own_table = |source: &Source| match source {
            Source::Table(name) => self.sql_table(name, &transaction).map(Some),
            _ => Ok(None),
        };
        let tables: Vec<_> = statement.sources.iter().map(own_table).try_collect()?;
        let hint = match statement.sources.iter().filter(|source| source.has_key()).exactly_one() {
            Ok(Source::Files(scan)) => scan.hint_for_keys(),
            _ => &Hint::Unknown,
        };
        let expand = || self.wait(keys::expand(&visit, &request.keys, hint, false));
        let keys = has_keys.then(|| lent.map_or_else(expand, Ok)).transpose()?;
        let runs = keys.as_ref().map_or(1, Vec::len);
        let mut planner = self.sql_planner()?;
        planner.execution_props_mut().query_execution_start_time = Some(now.into());
        let partitions = &mut planner.config_mut().options_mut().execution.target_partitions;
        *partitions = partitions_for(*partitions, runs);
        let (sources, only_plans) = (statement.sources.clone(), statement.wanted == Wanted::Plan);
        let transaction = tables.iter().any(Option::is_some).then_some(transaction);
        let (spreader, SqlRequest { text, parameters, watch, .. }) = (self.spreader().filter(|_| !has_keys), request);
        let compiler = Box::new(SqlCompiler { statement, tables, planner, transaction, has_keys, spreader });
        let is_key = |source: &Source| matches!(source, Source::Files(own) if matches!(&own.files, Files::Paths(paths) if *paths == [KEY]));
        let lent = || delegation::Statement::Sql {
            text,
            parameters: parameters.to_string(),
            started: now,
            is_watched: watch.is_some(),
        };
        let delegation = (has_keys && !only_plans && sources.iter().all(is_key))
            .then(|| self.delegation(lent, Arc::default()))
            .flatten();
        let fan_out =
            FanOut { compiler, sources, keys, visit, only_plans, watch, encode: Box::new(encode), delegation };
        Ok(SqlAnswer { keys: runs, planning: started.elapsed(), events: fan_out.start(self) })
    }

    /// For one statement, within the caller's limit on memory.
    fn sql_planner(&self) -> Result<SessionState> {
        let own = self.planner()?;
        let mut planner = self
            .engine
            .lakes
            .sql_planner
            .get_or_init(|| with_safe_rules(weir_sql::session_state(&own, weir_lower::own_aggregates())))
            .clone();
        if !Arc::ptr_eq(planner.runtime_env(), own.runtime_env()) {
            planner =
                SessionStateBuilder::new_from_existing(planner).with_runtime_env(own.runtime_env().clone()).build();
            planner.config_mut().options_mut().execution = own.config_options().execution.clone();
        }
        planner.mark_start_execution();
        Ok(planner)
    }

    /// One of Weir's tables, topics or views, or else one of the few tables that only this SQL has.
    fn sql_table(&self, name: &str, transaction: &Arc<Mutex<Transaction>>) -> Result<Table> {
        let (asked, guard) = (normalize_path("", name)?, transaction.lock());
        let catalog = Tables(&guard, self);
        let exists = |path: &str| catalog.table(path).is_some() || catalog.view(path).is_some();
        let all = || catalog.paths().into_iter();
        let alike = || all().filter(|path| path.to_lowercase() == asked.to_lowercase()).collect_vec();
        let path = match &if exists(&asked) { vec![asked.clone()] } else { alike() }[..] {
            [only] => only.clone(),
            [first, second, ..] => bail!(Scheme, "`{asked}` could be `{first}` or `{second}`; give its exact case"),
            [] => {
                let rows = match &*asked.to_lowercase() {
                    "status" => listings::status_rows(&self.reading()),
                    "boilingdata" => listings::commands(),
                    "pragmas" => self.pragmas(),
                    "information_schema/tables" => {
                        let own = all().filter(|path| crate::system_tables::SystemTable::at(path).is_none());
                        listings::text_table(["table_name"], own.map(|path| [path]))
                    }
                    _ => {
                        catalog.require_visible(&asked)?;
                        bail!(Scheme, "table `{asked}` does not exist{}", suggestion(&asked, all()));
                    }
                };
                let opened = Opened::Rows(rows?);
                return Ok(Table {
                    provider: Arc::new(LakeTable::new(name, &opened, 1)),
                    schema: opened.schema().clone(),
                });
            }
        };
        catalog.require_visible(&path)?;
        let view = catalog.view(&path).map(|text| weir_yql::compile(&text, &catalog, Dialect::Query)).transpose()?;
        let schema = catalog.table(&path);
        drop(guard);
        let planning = Planning::new(self, transaction, Recorder::new(Mode::Run));
        match (schema, view.as_ref().and_then(|view| view.statements.last())) {
            (Some(schema), _) => Ok(own_tables::of_table(planning.stored(self, &path, 0)?, &schema)),
            (None, Some(weir_yql::Statement::Select { relation, columns })) => {
                let bindings = Bindings::new(Vec::new());
                let plan =
                    planning.with_tables(self, |tables| weir_lower::logical_plan(relation, &bindings, tables))?;
                Ok(own_tables::of_view(plan, self.planner()?.into_owned(), columns))
            }
            _ => bail!(Scheme, "`{path}` cannot be read with this SQL"),
        }
    }

    fn pragmas(&self) -> Result<RecordBatch> {
        let planner = self.planner()?;
        let rows = [
            ["threads", &planner.config().target_partitions().to_string()],
            ["cache_bytes", &self.engine.store.reader().cache().capacity_bytes().to_string()],
            ["access_mode", "read_only"],
            ["default_null_order", "nulls_last"],
            ["timezone", "UTC"],
        ];
        listings::text_table(["name", "value"], rows)
    }
}

struct SqlCompiler {
    statement: Statement,
    /// For each source that is one of Weir's own.
    tables: Vec<Option<Table>>,
    planner: SessionState,
    transaction: Option<Arc<Mutex<Transaction>>>,
    has_keys: bool,
    spreader: Option<Spreader>,
}

impl Compiler for SqlCompiler {
    fn compile(&self, sources: &[Source], opened: &[Opened]) -> Result<Compiled> {
        let mut planner = self.planner.clone();
        let table = |(position, (source, opened)): (usize, (&Source, &Opened))| {
            self.tables[position].clone().unwrap_or_else(|| {
                let table = LakeTable::new(&source.to_string(), opened, planner.config().target_partitions());
                let table = if self.has_keys { table.for_each_run(position) } else { table };
                Table { provider: Arc::new(table), schema: opened.schema().clone() }
            })
        };
        let tables = sources.iter().zip(opened).enumerate().map(table).collect_vec();
        let Planned { plan, names } = self.statement.plan(&planner, &tables)?;
        let is_ordered = keeps_order(&plan);
        if is_ordered {
            planner.config_mut().options_mut().execution.target_partitions = 1;
        }
        let types = plan.schema().fields().iter().map(|field| yql_type(field.data_type()));
        let columns = match self.statement.wanted {
            Wanted::Plan => {
                ["explain_key", "explain_value"].map(|name| Column::new(name, weir_types::YqlType::Utf8)).into()
            }
            _ => names.into_iter().zip(types).map(|(name, ty)| Column::new(name, ty)).collect(),
        };
        let instantiate = Box::new(move |_: &str| Ok((plan.clone(), None)));
        let (transaction, spreader) = (self.transaction.clone(), self.spreader.clone().filter(|_| !is_ordered));
        Ok(Compiled::Program(Program::new((Layout::Sql, planner), columns, instantiate, transaction, spreader)))
    }
}
