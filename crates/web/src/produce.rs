//! The part of a query that runs on a thread of its own, and hands its answer to the socket a step at a time.

use crate::request::{Binary, Job, Sql, Yql};
use crate::rows::{Piece, RowFormat};
use arrow::array::RecordBatch;
use std::collections::HashMap;
use std::sync::Arc;
use tokio::sync::{mpsc, oneshot};
use weir_engine::{
    Access, CacheWatch, Interface, Mode, Outline, QueryOptions, Report, ResultSink, Rows, Session, SqlEvent,
    SqlRequest, Work,
};
use weir_formats::ParameterOptions;
use weir_types::{Column, Error, Result, error};

const ROWS_PER_STEP: usize = 4096;

pub enum Step {
    Planned {
        keys: usize,
        planning: std::time::Duration,
    },
    /// With how many runs are left.
    Events(Vec<SqlEvent<Vec<Piece>>>, usize),
    ResultSet(usize, Vec<Column>),
    Rows(Vec<Piece>),
    ResultSetEnd {
        index: usize,
        is_truncated: bool,
    },
    /// The query counts as running until this is dropped, so a server that drains waits for its rows to leave.
    End(oneshot::Sender<()>),
}

enum SqlRows {
    Encoded(Vec<Piece>),
    /// How many to pass over is known only once the rows before them are counted.
    Plain(Arc<[Column]>, RecordBatch),
}

/// Every wait ends when the session is cancelled, or nobody takes the steps.
pub struct Steps<'a> {
    pub session: &'a Session<'a>,
    pub format: RowFormat,
    pub sender: mpsc::Sender<Step>,
}

impl Steps<'_> {
    /// Gives a script's report.
    pub fn produce(self, job: Job, watch: CacheWatch) -> Result<Option<Report>> {
        if let Job::Sql(Sql { text, .. }) | Job::Yql(Yql { text, .. }) = &job {
            self.session.announce(Work::new(Interface::WebSocket, Work::QUERY, text));
        }
        match job {
            Job::Sql(sql) => self.sql(sql, watch).and(self.finish()).map(|()| None),
            Job::Yql(yql) => self.yql(yql).map(Some),
            Job::Cancel(id) => self.session.cancel_query(id).map(|_| None),
        }
    }

    fn yql(&self, Yql { text, parameters, is_read_only, only_explains, max_rows }: Yql) -> Result<Report> {
        let options = QueryOptions {
            access: if is_read_only { Access::ReadOnly } else { Access::Any },
            mode: if only_explains { Mode::Explain } else { Mode::Run },
            ..QueryOptions::default()
        };
        let values = parameters.into_iter().map(|(name, value)| (name, value.to_string())).collect();
        let parameters = ParameterOptions { values, ..ParameterOptions::default() };
        let mut sink = ResultSets { steps: self, max_rows, count: 0, has_changes: false };
        let outcome = self.session.execute(&text, options, &parameters, None, &mut sink);
        let relayed = if sink.count > 0 { self.finish() } else { Ok(()) };
        let cut_off = |cause| match sink.has_changes {
            true => error!(Undetermined, "the script has run to its end, but its results were cut off: {cause}"),
            false => cause,
        };
        outcome
            .and_then(|report| relayed.map(|()| report).map_err(|cause| cut_off(self.session.cancel().explain(cause))))
    }

    fn sql(&self, Sql { text, keys, parameters, scan_cursor: skipped }: Sql, watch: CacheWatch) -> Result<()> {
        let (request, format) = (SqlRequest { text, keys, parameters, watch: Some(watch) }, self.format);
        let answer = self.session.sql(request, move |columns, batch| match skipped {
            0 => format.encode(columns, &batch).map(SqlRows::Encoded),
            _ => Ok(SqlRows::Plain(columns.clone(), batch)),
        })?;
        self.send(Step::Planned { keys: answer.keys, planning: answer.planning })?;
        // By address, since one key may be given twice.
        let (mut to_skip, mut running) = (HashMap::new(), answer.keys);
        let run_of = |key: &Option<Arc<str>>| key.as_ref().map(|key| key.as_ptr());
        for events in answer.events {
            let mut encoded = Vec::new();
            for event in events? {
                encoded.push(match event {
                    SqlEvent::Rows { key, rows, encoded: SqlRows::Encoded(encoded) } => {
                        SqlEvent::Rows { key, rows, encoded }
                    }
                    SqlEvent::Rows { key, rows, encoded: SqlRows::Plain(columns, batch) } => {
                        let left = to_skip.entry(run_of(&key)).or_insert(skipped);
                        let passed = (*left).min(rows as u64) as usize;
                        *left -= passed as u64;
                        let encoded = format.encode(&columns, &batch.slice(passed, rows - passed))?;
                        SqlEvent::Rows { key, rows: rows - passed, encoded }
                    }
                    SqlEvent::Cache(event) => SqlEvent::Cache(event),
                    SqlEvent::Ended { key, outcome } => {
                        // The socket goes on to the other keys, but the query has not succeeded.
                        if let Err(error) = &outcome {
                            _ = self.session.conclude::<()>(Err(error.clone()));
                        }
                        to_skip.remove(&run_of(&key));
                        running -= 1;
                        SqlEvent::Ended { key, outcome }
                    }
                });
            }
            self.send(Step::Events(encoded, running))?;
        }
        Ok(())
    }

    /// Returns once every step has been relayed.
    fn finish(&self) -> Result<()> {
        let (end, relayed) = oneshot::channel();
        self.send(Step::End(end))?;
        self.wait(relayed).map(drop)
    }

    fn send(&self, step: Step) -> Result<()> {
        self.wait(self.sender.send(step))?.map_err(|_| Error::cancelled())
    }

    fn wait<T>(&self, event: impl Future<Output = T>) -> Result<T> {
        futures::executor::block_on(self.session.cancel().guard(event))
    }
}

struct ResultSets<'a> {
    steps: &'a Steps<'a>,
    max_rows: Option<usize>,
    /// Those that have begun.
    count: usize,
    has_changes: bool,
}

impl ResultSink for ResultSets<'_> {
    fn expect(&mut self, outline: Outline) -> Result<()> {
        self.has_changes = outline.has_changes;
        Ok(())
    }

    fn result_set(&mut self, columns: &[Column], rows: Rows) -> Result<()> {
        let (steps, format, index, mut is_truncated) = (self.steps, self.steps.format, self.count, false);
        self.count += 1;
        steps.send(Step::ResultSet(index, columns.into()))?;
        if let Some(mut room) = self.max_rows {
            for batch in rows {
                let batch = batch?;
                let taken = batch.num_rows().min(room);
                if taken > 0 {
                    steps.send(Step::Rows(format.encode(columns, &batch.slice(0, taken))?))?;
                }
                (room, is_truncated) = (room - taken, taken < batch.num_rows());
                if is_truncated {
                    break;
                }
            }
        } else {
            let columns = columns.to_vec();
            let encode = move |batches: &[RecordBatch]| {
                batches.iter().map(|batch| format.encode(&columns, batch)).collect::<Result<Vec<_>>>()
            };
            for pieces in rows.map_pieces(ROWS_PER_STEP, encode) {
                steps.send(Step::Rows(pieces?.into_iter().flatten().collect()))?;
            }
        }
        steps.send(Step::ResultSetEnd { index, is_truncated })
    }

    /// Only bytes that are no text can be unfit to send.
    fn check(&self, columns: &[Column], rows: &RecordBatch) -> Result<()> {
        let format = self.steps.format;
        if format.binary == Binary::Unicode { format.encode(columns, rows).map(drop) } else { Ok(()) }
    }
}
