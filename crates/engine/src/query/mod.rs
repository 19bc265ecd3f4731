//! Running a script, once for each set of parameters.
//!
//! A transaction that only reads streams its results. One that writes holds them back until its commit
//! is durable, so it can be run again, unseen, if it conflicts with another.

mod at_once;
mod change;
pub(crate) mod coded;
mod compiled;
mod contenders;
mod distinct_strings;
mod executor;
mod export;
mod first_pass;
mod fitted;
mod fitted_split;
mod flatten;
mod found_widths;
mod heap;
mod held;
mod interactive;
mod leading;
mod passengers;
mod physical;
mod piecewise;
mod planned;
mod radix_sort;
mod ranks;
mod read_ahead;
mod relation;
mod report;
mod rerun;
mod rows;
mod runnable;
mod safe_rules;
mod search;
mod source;
mod stoppable;
mod table_range;
mod table_scan;
mod watch;
mod wide_rows;
mod window_results;

pub use at_once::Ran;
pub(crate) use compiled::ScriptCache;
pub use compiled::{Prepared, Text};
pub use executor::zero_value;
pub(crate) use fitted::{Widths, widths_of};
pub use interactive::{OpenTransaction, Pending, Within};
pub(crate) use physical::Physical;
pub(crate) use planned::{has_join, physical_plan};
pub(crate) use relation::Batches;
pub(crate) use report::Recorder;
pub use report::{Report, TableAccess};
pub use rows::Rows;
pub(crate) use rows::Workers;
pub(crate) use runnable::Runnable;
pub(crate) use safe_rules::{Varying, with_safe_rules};
pub use search::Search;
pub(crate) use search::{SEARCH_TABLE, columns as search_columns};
pub(crate) use source::Unit;
pub use table_range::{KeyBounds, TableRange};
pub(crate) use table_scan::{Planning, Share, StoredTable, TableScan};
pub(crate) use wide_rows::Size;

use crate::Session;
use arrow::array::RecordBatch;
use compiled::Compiled;
use executor::Executor;
use serde::{Deserialize, Serialize};
use std::time::Duration;
use weir_formats::{Input, ParameterOptions};
use weir_types::{Column, Result};
use weir_yql::Dialect;

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct QueryOptions {
    /// Takes the pragma defaults of YDB's older services.
    pub legacy: bool,
    pub access: Access,
    pub mode: Mode,
    /// For each execution. A wait for parameters does not count.
    pub timeout: Option<Duration>,
}

impl QueryOptions {
    pub fn dialect(&self) -> Dialect {
        match (self.legacy, self.access) {
            (false, _) => Dialect::Query,
            (true, Access::SchemaOnly) => Dialect::Scheme,
            (true, _) => Dialect::Legacy,
        }
    }
}

/// Which statements a script may have.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Access {
    #[default]
    Any,
    ReadOnly,
    SchemaOnly,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Mode {
    #[default]
    Run,
    /// Runs, and reports the plans of the last execution with their measurements.
    Profile,
    /// As `Profile`, but gives no rows.
    Analyze,
    /// Reports the plans, and changes nothing.
    Explain,
    /// As `Explain`, before the optimiser.
    ExplainUnoptimized,
}

impl Mode {
    fn only_plans(self) -> bool {
        matches!(self, Self::Explain | Self::ExplainUnoptimized)
    }
}

/// What a script is going to do.
#[derive(Debug, Clone, Copy)]
pub struct Outline {
    pub has_changes: bool,
    pub has_several_results: bool,
}

/// Work with an effect outside the database, which gives a result set. It must run at most once, and only when all
/// that it reads is durable.
pub type Action = Box<dyn FnOnce(&Session<'_>) -> Result<Vec<RecordBatch>>>;

pub trait ResultSink {
    /// Comes first, so an error here stops the script before anything has run.
    fn expect(&mut self, _outline: Outline) -> Result<()> {
        Ok(())
    }

    /// Takes one result set. Dropping `rows` early ends the work behind them.
    fn result_set(&mut self, columns: &[Column], rows: Rows) -> Result<()>;

    /// Fails if [`Self::result_set`] would on these rows. Rows that wait for a commit are checked before it.
    fn check(&self, _columns: &[Column], _rows: &RecordBatch) -> Result<()> {
        Ok(())
    }

    /// Takes work to do after the transaction. Only the executor's own sinks are given any.
    fn action(&mut self, _columns: &[Column], _action: Action) -> Result<()> {
        weir_types::bail!(Unsupported, "an export cannot run here")
    }

    /// Whether consecutive result sets with the same columns may be given as one.
    fn joins_result_sets(&self) -> bool {
        false
    }

    /// Whether nobody is left to take results.
    fn is_closed(&self) -> bool {
        false
    }
}

impl Session<'_> {
    /// Parameters that `parameters` gives no value are read from `input`.
    pub fn execute(
        &self,
        text: &str,
        options: QueryOptions,
        parameters: &ParameterOptions,
        input: Option<Input>,
        sink: &mut dyn ResultSink,
    ) -> Result<Report> {
        let recorder = Recorder::new(options.mode);
        let compiled = Compiled::new(self, &self.begin(), Text { text, given: &[], dialect: options.dialect() }, 0)?;
        recorder.note_compiled();
        Executor::new(self, compiled.into(), options, recorder, sink)?.run(parameters, input)
    }
}
