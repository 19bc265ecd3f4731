//! Plans that serve key after key.
//!
//! A statement is compiled once for each set of schemas that its keys have. A lane is a physical plan of such a
//! program, which one run at a time fills with its key and its files. There are as many lanes as runs at once.

use super::table::{CurrentSources, Opened};
use crate::Cancel;
use crate::cluster::{Spread, Spreader};
use crate::query::{Runnable, has_join, physical_plan};
use arrow::datatypes::SchemaRef;
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use parking_lot::Mutex;
use std::sync::{Arc, OnceLock};
use weir_lake::Layout;
use weir_sql::{CurrentKey, Source};
use weir_store::Transaction;
use weir_types::{Column, Error, Result, arrow_schema, error};

/// What a language does for a statement with keys.
pub trait Compiler: Send + Sync {
    /// `opened` has one for each source that is known so far.
    fn compile(&self, sources: &[Source], opened: &[Opened]) -> Result<Compiled>;
}

#[derive(Clone)]
pub enum Compiled {
    Program(Arc<Program>),
    /// The compiler has come to another source, and needs its columns to go on.
    Needs(Source),
}

/// Fills a plan's holes for a key. False if this key needs a plan of its own.
pub type Bind = Box<dyn Fn(&str) -> Result<bool> + Send + Sync>;

/// Gives an optimised plan, which serves at least this key.
pub type Instantiate = Box<dyn Fn(&str) -> Result<(LogicalPlan, Option<Bind>)> + Send + Sync>;

pub struct Program {
    pub columns: Arc<[Column]>,
    /// Of those columns, which the plan's batches may still have to be converted to.
    pub schema: SchemaRef,
    /// `Yql` if that conversion must check that YQL's types can hold the values.
    pub result_layout: Layout,
    pub explain_error: fn(DataFusionError) -> Error,
    planner: SessionState,
    instantiate: Instantiate,
    /// If it reads Weir's own tables. Every key sees this one snapshot.
    transaction: Option<Arc<Mutex<Transaction>>>,
    /// For a statement with no keys, whose one run may be shared out.
    spreader: Option<Spreader>,
    idle: Mutex<Vec<Lane>>,
}

/// A hash join must hold one side in memory, and sorts can spill.
#[derive(Clone, Copy, PartialEq)]
pub enum Joins {
    Hashed,
    Sorted,
}

pub struct Lane {
    pub has_join: bool,
    joins: Joins,
    plan: Arc<dyn ExecutionPlan>,
    spread: Option<Spread>,
    bind: Option<Bind>,
    key: CurrentKey,
    sources: Arc<CurrentSources>,
    context: Arc<TaskContext>,
}

type Entry = (Vec<SchemaRef>, Arc<OnceLock<Result<Compiled>>>);

#[derive(Default)]
pub struct Programs(Mutex<Vec<Entry>>);

impl Programs {
    pub fn get(&self, opened: &[Opened], compile: impl FnOnce() -> Result<Compiled>) -> Result<Compiled> {
        let schemas = || opened.iter().map(Opened::schema);
        let place = {
            let mut known = self.0.lock();
            let at = known.iter().rposition(|(own, _)| own.iter().eq(schemas())).unwrap_or(known.len());
            if at == known.len() {
                known.push((schemas().cloned().collect(), Arc::default()));
            }
            known[at].1.clone()
        };
        place.get_or_init(compile).clone()
    }
}

impl Program {
    /// `language` is the layout of the plan's own arrays.
    pub fn new(
        (language, planner): (Layout, SessionState),
        columns: Vec<Column>,
        instantiate: Instantiate,
        transaction: Option<Arc<Mutex<Transaction>>>,
        spreader: Option<Spreader>,
    ) -> Arc<Self> {
        let (result_layout, explain_error): (_, fn(_) -> _) = match language {
            Layout::Sql => (Layout::Yql, weir_sql::from_datafusion),
            Layout::Yql => (Layout::Sql, weir_lower::from_datafusion),
        };
        let (schema, columns, idle) = (arrow_schema(&columns), columns.into(), Mutex::default());
        Arc::new(Self {
            columns,
            schema,
            result_layout,
            explain_error,
            planner,
            instantiate,
            transaction,
            spreader,
            idle,
        })
    }

    /// A lane that is filled for a run.
    pub async fn lane(&self, key: &Arc<str>, opened: Vec<Opened>, joins: Joins) -> Result<Lane> {
        let is_bound = |lane: &Lane| lane.bind.as_ref().map_or(Ok(true), |bind| bind(key));
        let idle = self.idle.lock().pop_if(|lane| lane.joins == joins);
        let lane = match idle {
            Some(lane) if is_bound(&lane)? => {
                Lane { plan: reset_plan_states(lane.plan).map_err(self.explain_error)?, ..lane }
            }
            _ => match Box::pin(self.new_lane(key, joins)).await? {
                lane if is_bound(&lane)? => lane,
                _ => return Err(error!(Internal, "a plan does not fit the key that it was made for")),
            },
        };
        (*lane.key.0.lock(), *lane.sources.0.lock()) = (key.clone(), opened);
        Ok(lane)
    }

    async fn new_lane(&self, key: &str, joins: Joins) -> Result<Lane> {
        let ((logical, bind), mut planner) = ((self.instantiate)(key)?, self.planner.clone());
        let (key, sources) = (CurrentKey::default(), Arc::<CurrentSources>::default());
        planner.config_mut().set_extension(sources.clone());
        planner.config_mut().options_mut().extensions.insert(key.clone());
        planner.config_mut().options_mut().optimizer.prefer_hash_join = joins == Joins::Hashed;
        // Functions get their options from the properties, which this fills.
        planner.mark_start_execution();
        let plan = physical_plan(&planner, &logical).await.map_err(self.explain_error)?;
        let spread = match &self.spreader {
            Some(spreader) => spreader.spread(&planner, &logical, &plan).await.map_err(self.explain_error)?,
            None => None,
        };
        if let Some(transaction) = &self.transaction {
            let durability = transaction.lock().durability();
            durability.wait()?;
        }
        Ok(Lane { has_join: has_join(&logical), joins, plan, spread, bind, key, sources, context: planner.task_ctx() })
    }

    pub async fn explain(&self, lane: &Lane) -> Result<Arc<dyn ExecutionPlan>> {
        let Some(spread) = &lane.spread else { return Ok(lane.plan.clone()) };
        spread.explained().await.map_err(self.explain_error)
    }

    pub fn start(&self, lane: &mut Lane, cancel: &Cancel) -> Result<SendableRecordBatchStream> {
        let Some(spread) = lane.spread.take() else {
            let runnable = Runnable::new(lane.plan.clone(), cancel);
            return runnable.and_then(|own| own.start(lane.context.clone())).map_err(self.explain_error);
        };
        Ok(spread.start())
    }

    /// Takes back the lane of a run that has ended well.
    pub fn release(&self, lane: Lane) {
        lane.sources.0.lock().clear();
        // A LIMIT can leave tasks behind, which would go on with the next run's key and files.
        if Arc::strong_count(&lane.context) == 1 && lane.joins == Joins::Hashed {
            self.idle.lock().push(lane);
        }
    }
}
