//! Inputs to batches.
//!
//! A `Feed` cuts the inputs into pieces that hold whole records. Threads take turns at it, then split, convert
//! and deliver their pieces independently. A `Ledger` goes through the results in input order, so line numbers,
//! rejected records and the first error do not depend on timing.

mod cell;
mod chunker;
mod contract;
mod convert;
mod csv;
mod decode;
mod feed;
mod json;
mod ledger;
mod names;
mod options;
mod parameters;
mod parquet;
mod path_values;
mod pipeline;
mod records;
mod shape;
mod spool;
mod text_input;

pub use contract::{Context, Input, MAX_RECORD_BYTES, Progress, Rejected, Sink, Source, Summary, Target};
pub(crate) use decode::starts_like_a_signature;
pub use options::{BinaryStrings, DateOrder, Escapes, InputFormat, ReadOptions};
pub use parameters::{
    Batching, MAX_PARAMETER_BYTES, Origin, ParameterFormat, ParameterOptions, ParameterReader, ParameterSets,
    key_prefix,
};

use convert::Rules;
use feed::{Feed, Step};
use ledger::{Ledger, Outcome};
use pipeline::Goal;
use spool::Recorder;
use weir_types::{Error, Result, bail};

/// Reads the inputs, in order, into the columns of `target`.
///
/// On an error the sink may already have rows, which the caller must discard back to the last checkpoint.
pub fn read(
    mut inputs: impl Iterator<Item = Result<Input>> + Send,
    options: &ReadOptions,
    target: &Target,
    context: Context<'_>,
    sink: &dyn Sink,
) -> Result<Summary> {
    if options.gen_columns {
        bail!(BadRequest, "--gen-columns applies only when columns are inferred");
    }
    let task = Task::new(options, Some(target), context)?;
    Ok(pipeline::run(&task, &mut inputs, Goal::Load(target), sink)?.summary)
}

/// Reads the inputs into columns of their own, which lose nothing. `key` names those that are NOT NULL.
///
/// The types are those of the whole input. Loading begins with those of its start; if a later value needs more,
/// the rest is only surveyed and everything is read once again.
pub fn read_inferring(
    inputs: impl Iterator<Item = Result<Input>> + Send,
    options: &ReadOptions,
    key: &[String],
    context: Context<'_>,
    sink: &dyn Sink,
) -> Result<Summary> {
    if options.commit_interval.is_some() {
        bail!(
            BadRequest,
            "--create needs the whole input to choose types, so it cannot be combined with --commit-interval"
        );
    }
    let task = Task { key, ..Task::new(options, None, context)? };
    let mut recorder = Recorder::new(context.spool_dir);
    let first = pipeline::run(&task, &mut inputs.map(|input| recorder.record(input?)), Goal::Infer, sink)?;
    let target = first.shapes.target(key)?;
    let mut summary = first.summary;
    if !first.is_loaded {
        sink.start(&target)?;
        summary = pipeline::run(&task, &mut recorder.replay(), Goal::Load(&target), sink)?.summary;
    }
    summary.notes.extend(first.shapes.notes(options));
    Ok(summary)
}

/// The columns that [`read_inferring`] would choose for the first `rows` rows, or for all.
pub fn infer(
    mut inputs: impl Iterator<Item = Result<Input>> + Send,
    options: &ReadOptions,
    key: &[String],
    rows: Option<u64>,
    context: Context<'_>,
) -> Result<Target> {
    let task = Task { key, ..Task::new(options, None, context)? };
    let (mut feed, mut ledger) = (Feed::new(&task, &mut inputs), Ledger::new(options));
    let mut rows_left = rows.unwrap_or(u64::MAX);
    while rows_left > 0 {
        task.check_cancelled()?;
        match feed.next(false) {
            Step::Piece(piece) => {
                let mut outcome = Outcome::new(&piece);
                outcome.failure = piece.survey(&task, rows_left, &mut outcome).err();
                rows_left = rows_left.saturating_sub(outcome.rows_stored);
                ledger.enter(outcome, &|_| Ok(()));
                ledger.check()?;
            }
            Step::Idle => {}
            Step::End => break,
        }
    }
    ledger.close()?.shapes.target(key)
}

/// The statement that creates a table for `target`, with its required columns as the key.
pub fn create_table_text(path: &str, target: &Target) -> String {
    let column = |column: &weir_types::Column| {
        let constraint = if column.ty.is_nullable() { "" } else { " NOT NULL" };
        format!("{} {}{constraint}", weir_types::backquoted(&column.name), column.ty.required())
    };
    let key: Vec<_> =
        target.required.iter().map(|&index| weir_types::backquoted(&target.columns[index].name)).collect();
    let key = (!key.is_empty()).then(|| format!("PRIMARY KEY ({})", key.join(", ")));
    let lines: Vec<_> = target.columns.iter().map(column).chain(key).collect();
    format!("CREATE TABLE {} (\n    {}\n);\n", weir_types::backquoted(path), lines.join(",\n    "))
}

/// What every stage of one read needs to know.
struct Task<'a> {
    options: &'a ReadOptions,
    rules: Rules,
    /// The columns that a header is recognised by. With none, the input names its own.
    table: Option<&'a Target>,
    /// The names of the key, when columns are inferred.
    key: &'a [String],
    context: Context<'a>,
}

impl<'a> Task<'a> {
    fn new(options: &'a ReadOptions, table: Option<&'a Target>, context: Context<'a>) -> Result<Self> {
        options.check()?;
        let (threads, chunk_bytes) = (context.threads.max(1), context.chunk_bytes.clamp(1, MAX_RECORD_BYTES));
        Ok(Self {
            options,
            rules: Rules::new(options)?,
            table,
            key: &[],
            context: Context { threads, chunk_bytes, ..context },
        })
    }

    fn check_cancelled(&self) -> Result<()> {
        if self.context.cancel.load(std::sync::atomic::Ordering::Relaxed) { Err(Error::cancelled()) } else { Ok(()) }
    }

    /// The size past which a batch is cut, and up to which small ones are joined.
    fn batch_bytes(&self) -> usize {
        3 * self.context.chunk_bytes
    }
}
