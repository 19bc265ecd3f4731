//! What a script read and wrote, and how it was planned.

use super::Mode;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Report {
    pub executions: u64,
    pub compilation: Duration,
    pub total: Duration,
    /// By path.
    pub tables: BTreeMap<String, TableAccess>,
    /// The steps of the last execution, unless the mode is [`Mode::Run`].
    pub plans: Vec<String>,
    /// The positions in `plans` of the steps that fix a whole key.
    #[serde(skip)]
    pub steps_by_key: Vec<usize>,
    #[serde(skip)]
    pub was_cached: bool,
}

/// Numbers of rows. Those read are the ones that pruning left for the query to look at.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct TableAccess {
    pub read: u64,
    pub written: u64,
    pub deleted: u64,
}

/// Clones add to one report.
#[derive(Clone)]
pub struct Recorder {
    pub mode: Mode,
    started: Instant,
    notes: Arc<Mutex<(Report, Vec<Step>)>>,
}

enum Step {
    Described(String),
    /// Its measurements are complete only once it has run.
    Planned(Arc<dyn ExecutionPlan>),
}

impl Recorder {
    pub fn new(mode: Mode) -> Self {
        Self { mode, started: Instant::now(), notes: Arc::default() }
    }

    pub fn note_compiled(&self) {
        self.notes.lock().0.compilation = self.started.elapsed();
    }

    pub fn note_executions(&self, count: usize) {
        let (report, steps) = &mut *self.notes.lock();
        report.executions += count as u64;
        report.steps_by_key.clear();
        steps.clear();
    }

    pub fn note_access(&self, path: &str, count: impl FnOnce(&mut TableAccess)) {
        count(self.notes.lock().0.tables.entry(path.into()).or_default());
    }

    pub fn accesses(&self) -> BTreeMap<String, TableAccess> {
        self.notes.lock().0.tables.clone()
    }

    /// Planning notes what each scan reads, which must count once however often it is done.
    pub fn restore(&self, accesses: BTreeMap<String, TableAccess>) {
        self.notes.lock().0.tables = accesses;
    }

    pub fn note_step(&self, describe: impl FnOnce() -> String) {
        if self.mode != Mode::Run {
            self.notes.lock().1.push(Step::Described(describe()));
        }
    }

    /// About the next step.
    pub fn note_lookup(&self, is_by_key: impl FnOnce() -> bool) {
        if self.mode != Mode::Run && is_by_key() {
            let (report, steps) = &mut *self.notes.lock();
            report.steps_by_key.push(steps.len());
        }
    }

    pub fn note_plan(&self, plan: &Arc<dyn ExecutionPlan>) {
        if self.mode != Mode::Run {
            self.notes.lock().1.push(Step::Planned(plan.clone()));
        }
    }

    pub fn finish(self) -> Report {
        let (report, steps) = std::mem::take(&mut *self.notes.lock());
        let plans = steps.into_iter().map(|step| match step {
            Step::Described(text) => text,
            Step::Planned(plan) if self.mode.only_plans() => {
                DisplayableExecutionPlan::new(&*plan).indent(false).to_string()
            }
            Step::Planned(plan) => DisplayableExecutionPlan::with_metrics(&*plan).indent(false).to_string(),
        });
        Report { total: self.started.elapsed(), plans: plans.collect(), ..report }
    }
}
