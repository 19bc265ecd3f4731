//! Rows without a query: by key, by range of keys, and in bulk.

use super::{check_session, scan_part};
use crate::call::Call;
use crate::rpc::{Answer, answer};
use crate::statement::{Layout, PART_BYTES, Parts};
use arrow::array::ArrayRef;
use bytes::{Buf, Bytes};
use futures::Stream;
use std::ops::Bound;
use weir_engine::{Interface, KeyBounds, ResultSink, Rows, Session, Work};
use weir_formats::{Escapes, Input, ReadOptions, Source};
use weir_types::{Column, Result, bail, error};
use weir_wire::messages::{BulkUpsert, EncodedRows, FoundRows, ScanPart};
use weir_wire::proto::TypedValue;
use weir_wire::proto::feature_flag::Status as Flag;
use weir_wire::proto::formats::CsvSettings;
use weir_wire::proto::table::key_range::{FromBound, ToBound};
use weir_wire::proto::table::{KeyRange, ReadRowsRequest, ReadTableRequest};
use weir_wire::{
    Outcome, ResultFormat, ResultSetEncoder, adopt_column, decode_columns, decode_rows, decode_tuple, read_arrow,
};

/// So few keys are read sooner than another thread wakes.
const FEW_KEYS: usize = 16;

fn find<'a>(columns: &'a [Column], name: &str, what: &str) -> Result<(usize, &'a Column)> {
    let found = columns.iter().enumerate().find(|(_, column)| column.name == name);
    found.ok_or_else(|| error!(Scheme, "Unknown {what}: `{name}`"))
}

pub async fn read_rows(call: Call, request: ReadRowsRequest) -> Outcome<FoundRows> {
    check_session(&call, &request.session_id)?;
    let keys = request.keys.unwrap_or_default();
    let is_small = keys.value.as_ref().is_none_or(|list| list.items.len() <= FEW_KEYS);
    let started = std::time::Instant::now();
    let read = move |session: &Session<'_>| {
        if !is_small {
            session.announce(Work::new(Interface::Ydb, "table read", &request.path));
        }
        let (columns, rows, pending) = session.read_rows(&request.path, &request.columns, |key| keys_of(&keys, key))?;
        Ok((ResultSetEncoder::new(&columns, ResultFormat::Value)?.whole(&[rows], false)?, pending))
    };
    let (result_set, pending) = match is_small {
        true => {
            let (_running, found) = (call.gate().enter()?, read(&call.session()));
            let failure = found.as_ref().err().map(|error: &weir_types::Error| error.kind);
            call.gate().engine.count_query(Interface::Ydb, started.elapsed(), failure);
            found?
        }
        false => call.run(read).await?,
    };
    pending.durable().await?;
    Ok(FoundRows { result_set })
}

/// An array for each column of the key.
fn keys_of(keys: &TypedValue, key: &[Column]) -> Result<Vec<ArrayRef>> {
    let mut arrays = decode_columns(keys, |name| find(key, name, "key column"))?;
    if let Some((_, column)) = key.iter().enumerate().find(|(at, _)| arrays.iter().all(|(given, _)| given != at)) {
        bail!(Scheme, "Missing key columns: `{}`", column.name);
    }
    arrays.sort_by_key(|(at, _)| *at);
    Ok(arrays.into_iter().map(|(_, array)| array).collect())
}

pub async fn read_table(call: Call, request: ReadTableRequest) -> Outcome<impl Stream<Item = Outcome<ScanPart>>> {
    check_session(&call, &request.session_id)?;
    let limit = |count: u64| usize::try_from(count).ok().filter(|&count| count > 0);
    let layout = Layout {
        part_bytes: limit(request.batch_limit_bytes).map_or(PART_BYTES, |bytes| bytes.min(PART_BYTES)),
        part_rows: limit(request.batch_limit_rows).unwrap_or(usize::MAX),
        ..Layout::default()
    };
    Ok(call.produce(move |session, outbox| {
        session.announce(Work::new(Interface::Ydb, "table read", &request.path));
        let parts = Parts::new(layout, |_, rows| outbox.send(scan_part(rows)));
        let mut sink = Retyped { parts, as_optional: request.return_not_null_data_as_optional() != Flag::Disabled };
        let bounds = |key: &[Column]| bounds_of(request.key_range.unwrap_or_default(), key);
        session.read_range(
            &request.path,
            bounds,
            &request.columns,
            request.ordered,
            limit(request.row_limit),
            &mut sink,
        )?;
        Ok(None)
    }))
}

fn bounds_of(KeyRange { from_bound, to_bound }: KeyRange, key: &[Column]) -> Result<KeyBounds> {
    let from = match from_bound {
        Some(FromBound::Greater(prefix)) => Bound::Excluded(decode_tuple(&prefix, key)?),
        Some(FromBound::GreaterOrEqual(prefix)) => Bound::Included(decode_tuple(&prefix, key)?),
        None => Bound::Unbounded,
    };
    let to = match to_bound {
        Some(ToBound::Less(prefix)) => Bound::Excluded(decode_tuple(&prefix, key)?),
        Some(ToBound::LessOrEqual(prefix)) => Bound::Included(decode_tuple(&prefix, key)?),
        None => Bound::Unbounded,
    };
    Ok((from, to))
}

/// Unless it is told otherwise, ReadTable gives every column an optional type.
struct Retyped<Sink> {
    parts: Sink,
    as_optional: bool,
}

impl<Sink: ResultSink> ResultSink for Retyped<Sink> {
    fn result_set(&mut self, columns: &[Column], rows: Rows) -> Result<()> {
        let optional: Vec<_> =
            columns.iter().map(|column| Column::new(&column.name, column.ty.clone().nullable())).collect();
        self.parts.result_set(if self.as_optional { &optional } else { columns }, rows)
    }
}

/// Each request is one commit.
pub async fn bulk_upsert(call: Call, request: BulkUpsert<EncodedRows>) -> Answer {
    let BulkUpsert { table, rows, operation_params, arrow_batch_settings, csv_settings, data } = request;
    let call = call.within(&operation_params);
    let loaded = call.run(move |session| {
        session.announce(Work::new(Interface::Ydb, "bulk upsert", &table));
        match (arrow_batch_settings, csv_settings, rows) {
            (Some(arrow), ..) => session.upsert_columns(&table, |columns| {
                let batch = read_arrow(&arrow.schema, data)?;
                let adopted = batch.schema_ref().fields().iter().zip(batch.columns()).map(|(field, array)| {
                    let (at, column) = find(columns, field.name(), "column")?;
                    Ok((at, adopt_column(field, array, &column.ty)?))
                });
                adopted.collect()
            }),
            (_, Some(csv), _) => {
                let options = read_options(csv, &data)?;
                session.upsert_input(
                    &table,
                    options,
                    Input { name: "CSV".into(), source: Source::Stream(Box::new(data.reader())) },
                )
            }
            (_, _, Some(rows)) => {
                session.upsert_columns(&table, |columns| decode_rows(rows, |name| find(columns, name, "column")))
            }
            _ => bail!(BadRequest, "the request has no rows"),
        }
    });
    loaded.await.and_then(|()| answer("Ydb.Table.BulkUpsertResult", &()))
}

fn read_options(csv: CsvSettings, data: &Bytes) -> Result<ReadOptions> {
    let quoting = csv.quoting.unwrap_or_default();
    let quote = quoting.quote_char.first().copied().unwrap_or(b'"');
    let is_standard = !quoting.disabled && quote == b'"' && !quoting.double_quote_disabled;
    // Text with no quote in it reads the same under any rule.
    if !is_standard && (data.contains(&b'"') || !quoting.disabled && data.contains(&quote)) {
        bail!(Unsupported, "CSV is read only with standard quoting: `\"` around a field, and doubled inside it");
    }
    let text = |bytes: Vec<u8>, what: &str| {
        String::from_utf8(bytes).map_err(|_| error!(BadRequest, "the {what} is not UTF-8"))
    };
    let (delimiter, null_value) = (text(csv.delimiter, "delimiter")?, text(csv.null_value, "null value")?);
    Ok(ReadOptions {
        header: csv.header,
        skip_rows: csv.skip_rows.into(),
        delimiter: Some(if delimiter.is_empty() { ",".into() } else { delimiter }),
        null_values: Some(null_value).into_iter().filter(|value| !value.is_empty()).collect(),
        escapes: Some(Escapes::None),
        ..ReadOptions::default()
    })
}
