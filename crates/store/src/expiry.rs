//! TTL: deleting the rows whose time has passed.
//!
//! One snapshot is scanned for candidates. Short transactions then read those rows again and delete
//! them, so a row that was renewed meanwhile stays, and writes to other rows abort nothing.

use crate::accounts::{Pass, Principal};
use crate::catalog::{ColumnId, Table, TableColumn};
use crate::loader::WriteMode;
use crate::predicate::{Comparison, Predicate};
use crate::scan::Scan;
use crate::store::Shared;
use crate::transaction::Transaction;
use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, Scalar, UInt64Array};
use arrow::compute::kernels::cmp::lt_eq;
use arrow::compute::{cast, concat_batches, filter_record_batch};
use arrow::datatypes::DataType;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use weir_types::text::{Digits, SECONDS_PER_DAY};
use weir_types::{ErrorKind, Result, YqlType, bail};

/// A row expires `seconds` after the time in its `column`. NULL never does.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Ttl {
    pub column: ColumnId,
    pub seconds: u64,
    /// What a column of numbers counts, from 1970.
    pub unit: Option<TtlUnit>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum TtlUnit {
    Seconds,
    Milliseconds,
    Microseconds,
    Nanoseconds,
}

impl Ttl {
    pub(crate) fn new(column: &TableColumn, seconds: u64, unit: Option<TtlUnit>) -> Result<Self> {
        use YqlType::*;
        let name = &column.name;
        match (column.ty.required(), unit) {
            (Date | Datetime | Timestamp | Date32 | Datetime64 | Timestamp64, None)
            | (Uint32 | Uint64 | DyNumber, Some(_)) => Ok(Self { column: column.id, seconds, unit }),
            (Uint32 | Uint64 | DyNumber, None) => {
                bail!(Scheme, "a TTL on the number `{name}` needs its unit, such as AS SECONDS")
            }
            (Date | Datetime | Timestamp | Date32 | Datetime64 | Timestamp64, Some(_)) => {
                bail!(Scheme, "column `{name}` holds times, so its TTL takes no unit")
            }
            (ty, _) => bail!(Scheme, "a TTL needs a date, a time, Uint32, Uint64 or DyNumber, and `{name}` is {ty}"),
        }
    }

    /// The greatest value that has expired, in the column's own unit.
    fn cutoff(&self, ty: &YqlType, now: SystemTime) -> i128 {
        let nanos = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos() as i128;
        let tick = match (self.unit, ty) {
            (Some(TtlUnit::Nanoseconds), _) => Duration::from_nanos(1),
            (Some(TtlUnit::Microseconds), _) | (_, YqlType::Timestamp | YqlType::Timestamp64) => {
                Duration::from_micros(1)
            }
            (Some(TtlUnit::Milliseconds), _) => Duration::from_millis(1),
            (_, YqlType::Date | YqlType::Date32) => Duration::from_secs(SECONDS_PER_DAY as u64),
            _ => Duration::from_secs(1),
        };
        (nanos - Duration::from_secs(self.seconds).as_nanos() as i128).div_euclid(tick.as_nanos() as i128)
    }
}

enum Cutoff {
    /// A one-row array of the column's type.
    Value(ArrayRef),
    DyNumber(i128),
}

impl Cutoff {
    /// `None` if no value of the type can have expired.
    fn new(ty: &YqlType, cutoff: i128) -> Result<Option<Self>> {
        let unsigned = |most: u64| Arc::new(UInt64Array::from(vec![cutoff.min(most.into()) as u64])) as ArrayRef;
        let number = match ty.arrow_type() {
            DataType::Utf8View => return Ok(Some(Self::DyNumber(cutoff))),
            DataType::UInt32 | DataType::UInt64 if cutoff < 0 => return Ok(None),
            DataType::UInt32 => unsigned(u32::MAX.into()),
            DataType::UInt64 => unsigned(u64::MAX),
            _ => Arc::new(Int64Array::from(vec![cutoff.clamp(i64::MIN.into(), i64::MAX.into()) as i64])),
        };
        Ok(Some(Self::Value(cast(&number, &ty.arrow_type())?)))
    }

    /// The keys of the expired rows, from a batch of key columns and then the time.
    fn expired_keys(&self, mut rows: RecordBatch) -> Result<RecordBatch> {
        let times = rows.remove_column(rows.num_columns() - 1);
        let has_expired: BooleanArray = match self {
            Self::Value(cutoff) => lt_eq(&times, &Scalar::new(cutoff))?,
            Self::DyNumber(cutoff) => {
                let whole = |text: &str| Digits::parse(text.as_bytes())?.scaled(0).ok();
                times.as_string_view().iter().map(|text| Some(whole(text?)?.0 < *cutoff)).collect()
            }
        };
        Ok(filter_record_batch(&rows, &has_expired)?)
    }
}

impl Shared {
    /// A table that fails does not keep the others from their turn.
    pub fn expire(self: &Arc<Self>, now: SystemTime) -> Result<()> {
        let latest = self.latest();
        let tables = latest.tables.values().filter(|state| state.table.ttl.is_some());
        tables.map(|state| self.expire_table(&state.table, now)).fold(Ok(()), Result::and)
    }

    fn expire_table(self: &Arc<Self>, table: &Table, now: SystemTime) -> Result<()> {
        // A transaction in which the table has the TTL that this pass began with.
        let begin = || {
            let transaction = Transaction::new(self.clone(), Pass::new(Principal::Administrator));
            let found = transaction.table(&table.path);
            found.is_some_and(|found| found.id == table.id && found.ttl == table.ttl).then_some(transaction)
        };
        let Some((ttl, mut scanning)) = table.ttl.as_ref().zip(begin()) else { return Ok(()) };
        let ty = table.column(ttl.column).expect("a TTL's column cannot be dropped").ty.required();
        let Some(cutoff) = Cutoff::new(ty, ttl.cutoff(ty, now))? else { return Ok(()) };
        let predicate = match &cutoff {
            Cutoff::Value(value) => Predicate::Compare(ttl.column, Comparison::LtEq, value.clone()),
            Cutoff::DyNumber(_) => Predicate::IsNotNull(ttl.column),
        };
        let scan = Scan { predicates: vec![predicate], ..Scan::of([&table.key[..], &[ttl.column]].concat()) };
        for unit in scanning.scan(table.id, &scan)? {
            self.maintenance.rest(Duration::ZERO)?;
            let batches: Vec<_> = unit.read(&self.reader).map(|rows| cutoff.expired_keys(rows?)).try_collect()?;
            let candidates = concat_batches(&table.schema(&table.key)?, &batches)?;
            if candidates.num_rows() == 0 {
                continue;
            }
            let Some(mut transaction) = begin() else { break };
            let keys = cutoff.expired_keys(transaction.get(table.id, &scan.columns, candidates.columns())?.rows)?;
            transaction.write(table.id, WriteMode::Delete, &table.key, &keys)?;
            match transaction.commit() {
                // The next pass finds these rows again.
                Err(error) if error.kind == ErrorKind::Aborted => {}
                committed => committed?.wait()?,
            }
        }
        Ok(())
    }
}
