//! The key-value workload: transactions that write or read a few rows by key, each connection one after another.

use crate::client::Client;
use crate::{Latencies, Report};
use futures::future::try_join_all;
use rand::rngs::SmallRng;
use rand::{RngExt, distr::Alphanumeric};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use weir_auth::Connector;
use weir_types::{Column, Error, ErrorKind, Result, YqlType, bail};
use weir_wire::messages::{BulkUpsert, OperationResponse};
use weir_wire::proto::query::transaction_settings::TxMode;
use weir_wire::proto::table::ReadRowsRequest;
use weir_wire::proto::value::Value as Held;
use weir_wire::proto::{TypedValue, Value};
use weir_wire::type_to_wire;

const BULK_BYTES: usize = 4 << 20;
const MAX_RETRIES: u32 = 10;

/// The table: columns `c0`, `c1` and so on, the first of them Uint64 and the rest String.
#[derive(Debug, Clone)]
pub struct Shape {
    pub table: String,
    pub columns: usize,
    pub integer_columns: usize,
    pub key_columns: usize,
    pub string_bytes: usize,
    /// The first column is below this, and decides the rest of the key.
    pub max_first_key: u64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Operation {
    Upsert,
    Insert,
    Select,
    ReadRows,
    /// An upsert, a select or a read of rows, equally often.
    Mixed,
}

#[derive(Debug, Clone)]
pub struct Run {
    pub operation: Operation,
    pub connections: usize,
    pub duration: Duration,
    pub window: Duration,
    /// In each transaction.
    pub rows: usize,
    /// Transactions a second, over all connections.
    pub rate: Option<f64>,
}

impl Shape {
    fn columns(&self) -> Result<Vec<Column>> {
        if [self.integer_columns, self.key_columns].iter().any(|count| !(1..=self.columns).contains(count)) {
            bail!(BadRequest, "--int-cols and --key-cols must be from 1 to --cols");
        } else if self.max_first_key == 0 || self.table.contains(['`', '\\']) {
            bail!(BadRequest, "--max-first-key must be above 0, and --path can have no backquote or backslash");
        }
        let ty = |at| if at < self.integer_columns { YqlType::Uint64 } else { YqlType::String };
        Ok((0..self.columns).map(|at| Column::new(format!("c{at}"), ty(at))).collect())
    }

    /// The first `count` values of the row whose key starts with `first`.
    fn row(&self, first: u64, count: usize, random: &mut SmallRng) -> Vec<Value> {
        let value = |at: usize| match (at < self.integer_columns, at < self.key_columns) {
            (true, true) => Held::Uint64Value(first),
            (true, false) => Held::Uint64Value(random.random()),
            (false, true) => Held::BytesValue(format!("{first:0width$}", width = self.string_bytes.min(1024)).into()),
            (false, false) => Held::BytesValue(random.sample_iter(Alphanumeric).take(self.string_bytes).collect()),
        };
        (0..count).map(value).map(|held| Value { value: Some(held), ..Value::default() }).collect()
    }

    fn path(&self) -> String {
        if self.table.starts_with('/') { self.table.clone() } else { weir_types::full_path(&self.table) }
    }
}

fn joined(parts: impl Iterator<Item = String>, separator: &str) -> String {
    parts.collect::<Vec<_>>().join(separator)
}

fn list_of(columns: &[Column], rows: impl Iterator<Item = Vec<Value>>) -> TypedValue {
    let ty = YqlType::List(YqlType::Struct(columns.to_vec()).into());
    let items = rows.map(|items| Value { items, ..Value::default() }).collect();
    TypedValue { r#type: Some(type_to_wire(&ty)), value: Some(Value { items, ..Value::default() }) }
}

/// Creates the table, with the first keys from 0 up to `rows`.
pub async fn init(connector: &Connector, shape: &Shape, rows: u64, partitions: u64) -> Result<()> {
    let (columns, channel) = (shape.columns()?, connector.connect().await?);
    let declared = joined(columns.iter().map(|column| format!("{} {} NOT NULL", column.name, column.ty)), ", ");
    let key = joined(columns[..shape.key_columns].iter().map(|column| column.name.clone()), ", ");
    let settings = format!("AUTO_PARTITIONING_MIN_PARTITIONS_COUNT = {partitions}");
    let text = format!("CREATE TABLE `{}` ({declared}, PRIMARY KEY ({key})) WITH ({settings})", shape.table);
    Client::connect(connector).await?.execute(&text, HashMap::new(), None).await?;
    let (mut random, step) = (rand::make_rng(), (BULK_BYTES / (shape.columns * (shape.string_bytes + 16))).max(1));
    for start in (0..rows).step_by(step) {
        let values = (start..rows.min(start + step as u64)).map(|first| shape.row(first, shape.columns, &mut random));
        let request =
            BulkUpsert { table: shape.path(), rows: Some(list_of(&columns, values)), ..BulkUpsert::default() };
        let reply: OperationResponse = channel.unary("/Ydb.Table.V1.TableService/BulkUpsert", request).await?;
        weir_wire::unpack::<()>(reply.operation)?;
    }
    Ok(())
}

pub async fn clean(connector: &Connector, shape: &Shape) -> Result<()> {
    shape.columns()?;
    Client::connect(connector).await?.execute(&format!("DROP TABLE `{}`", shape.table), HashMap::new(), None).await
}

/// What every connection sends.
struct Requests {
    shape: Shape,
    run: Run,
    columns: Vec<Column>,
    select: String,
    write: String,
}

impl Requests {
    fn new(shape: &Shape, run: &Run) -> Result<Self> {
        let (columns, table) = (shape.columns()?, &shape.table);
        let names = joined(columns.iter().map(|column| column.name.clone()), ", ");
        let rows = |form: &dyn Fn(usize, usize) -> String, count, within, between| {
            joined(
                (0..run.rows).map(|row| format!("({})", joined((0..count).map(|at| form(row, at)), within))),
                between,
            )
        };
        let keys = rows(&|row, at| format!("c{at} = $r{row}_{at}"), shape.key_columns, " AND ", " OR ");
        let values = rows(&|row, at| format!("$r{row}_{at}"), shape.columns, ", ", ", ");
        let verb = if run.operation == Operation::Insert { "INSERT" } else { "UPSERT" };
        Ok(Self {
            select: format!("SELECT {names} FROM `{table}` WHERE {keys}"),
            write: format!("{verb} INTO `{table}` ({names}) VALUES {values}"),
            shape: shape.clone(),
            run: run.clone(),
            columns,
        })
    }

    async fn send(&self, client: &mut Client, random: &mut SmallRng) -> Result<()> {
        let Self { shape, columns, .. } = self;
        let operation = match self.run.operation {
            Operation::Mixed => [Operation::Upsert, Operation::Select, Operation::ReadRows][random.random_range(0..3)],
            other => other,
        };
        let writes = matches!(operation, Operation::Upsert | Operation::Insert);
        let count = if writes { shape.columns } else { shape.key_columns };
        let rows = (0..self.run.rows).map(|_| shape.row(random.random_range(0..shape.max_first_key), count, random));
        if operation == Operation::ReadRows {
            let request = ReadRowsRequest {
                path: shape.path(),
                keys: Some(list_of(&columns[..count], rows)),
                ..Default::default()
            };
            return client.call("/Ydb.Table.V1.TableService/ReadRows", request).await.map(drop);
        }
        let parameters = rows.enumerate().flat_map(|(row, values)| {
            values.into_iter().zip(columns).enumerate().map(move |(at, (value, column))| {
                (format!("$r{row}_{at}"), TypedValue { r#type: Some(type_to_wire(&column.ty)), value: Some(value) })
            })
        });
        let mode = TxMode::SerializableReadWrite(Default::default());
        client.execute(if writes { &self.write } else { &self.select }, parameters.collect(), Some(mode)).await
    }

    /// At a set rate, a transaction's latency counts from when it was due, so a stall shows in all that it delays.
    async fn drive(&self, mut client: Client, first_due: Instant, end: Instant, seen: &Mutex<Latencies>) -> Result<()> {
        let interval = self.run.rate.map(|rate| Duration::from_secs_f64(self.run.connections as f64 / rate));
        let (mut random, mut due, mut retries) = (rand::make_rng(), first_due, 0);
        while due < end {
            if interval.is_some() {
                sleep_until(due).await;
            }
            let (outcome, now) = (self.send(&mut client, &mut random).await, Instant::now());
            let mut seen = seen.lock().expect("nothing panics while it is held");
            match outcome {
                Ok(()) => seen.record(now - due),
                Err(error)
                    if matches!(error.kind, ErrorKind::Aborted | ErrorKind::Overloaded) && retries < MAX_RETRIES =>
                {
                    (seen.retries, retries) = (seen.retries + 1, retries + 1);
                    continue;
                }
                Err(error)
                    if matches!(error.kind, ErrorKind::Aborted | ErrorKind::Overloaded | ErrorKind::Precondition) =>
                {
                    seen.errors += 1;
                }
                Err(error) => return Err(error),
            }
            (due, retries) = (interval.filter(|_| now < end).map_or(now, |interval| due + interval), 0);
        }
        Ok(())
    }
}

/// Gives each window to `show` as it ends, and returns the total.
pub async fn run(connector: &Connector, shape: &Shape, run: &Run, mut show: impl FnMut(&Report)) -> Result<Report> {
    if run.connections == 0
        || run.rows == 0
        || run.window.is_zero()
        || run.rate.is_some_and(|rate| rate.is_nan() || rate < 0.001)
    {
        bail!(BadRequest, "--threads, --rows, --window and --rate must be above 0");
    }
    let requests = Arc::new(Requests::new(shape, run)?);
    let clients = try_join_all((0..run.connections).map(|_| Client::connect(connector))).await?;
    let (seen, start, mut drivers) = (Arc::new(Mutex::new(Latencies::default())), Instant::now(), JoinSet::new());
    let end = start + run.duration;
    for (number, client) in clients.into_iter().enumerate() {
        let first_due = start + run.rate.map_or(Duration::ZERO, |rate| Duration::from_secs_f64(number as f64 / rate));
        let (requests, seen) = (requests.clone(), seen.clone());
        drivers.spawn(async move { requests.drive(client, first_due, end, &seen).await });
    }
    let (mut total, mut window_start) = (Latencies::default(), start);
    for number in 1.. {
        let window_end = start + run.window * number;
        let finish = async {
            while let Some(driver) = drivers.join_next().await {
                driver.map_err(Error::internal)??;
            }
            sleep_until(end).await;
            Ok::<_, weir_types::Error>(())
        };
        match window_end < end {
            true => tokio::time::timeout_at(window_end, finish).await.unwrap_or(Ok(()))?,
            false => finish.await?,
        }
        let (latencies, now) =
            (std::mem::take(&mut *seen.lock().expect("nothing panics while it is held")), Instant::now());
        total.add(&latencies);
        show(&Report {
            label: number.to_string(),
            elapsed: now - std::mem::replace(&mut window_start, now),
            latencies,
        });
        if window_end >= end {
            break;
        }
    }
    Ok(Report { label: "Total".into(), elapsed: start.elapsed(), latencies: total })
}
