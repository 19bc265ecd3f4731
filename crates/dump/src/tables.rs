//! Tables into a dump, and out of it.

use crate::copied::Note;
use crate::data::{Rows, Saver, Source};
use crate::manifest::{self, NAME, meaning_of, word_for};
use crate::{DumpOptions, RestoreOptions};
use arrow::array::{ArrayRef, BinaryViewArray};
use base64::prelude::{BASE64_STANDARD, Engine};
use itertools::Itertools;
use std::sync::Arc;
use weir_store::{
    Alteration, AutoPartitioning, InitialPartitions, Scan, ScanUnit, Table, TableColumn, TableSpec, Transaction,
    TtlUnit, WholeSegment, WriteMode,
};
use weir_types::text::{Formatter, parse_array};
use weir_types::{Column, Result, YqlType, bail, error};

/// A segment of which more than so many would fit in one file is joined with others, and not copied.
const COPIED_PER_JOB: usize = 16;

const TTL_UNITS: [(&str, TtlUnit); 4] = [
    ("seconds", TtlUnit::Seconds),
    ("milliseconds", TtlUnit::Milliseconds),
    ("microseconds", TtlUnit::Microseconds),
    ("nanoseconds", TtlUnit::Nanoseconds),
];

/// Without its changefeeds, and as if it were no view table.
pub fn save(
    saver: &mut Saver,
    transaction: &mut Transaction,
    table: &Table,
    path: &str,
    options: &DumpOptions,
) -> Result<manifest::Table> {
    let key = table.key.iter().filter_map(|&id| table.column(id)).collect_vec();
    let mut split_keys = Vec::new();
    for partition in transaction.statistics(table.id)?.partitions.iter().skip(1).filter(|_| !key.is_empty()) {
        split_keys
            .push(key.iter().zip(&partition.start).map(|(column, value)| text_of(&column.ty, value)).try_collect()?);
    }
    let serials = if options.with_data { transaction.serials(table.id)? } else { Vec::new() };
    let column = |column: &TableColumn| {
        let last_serial = || serials.iter().find(|(id, _)| *id == column.id).map_or(0, |(_, last)| *last);
        Ok::<_, weir_types::Error>(manifest::Column {
            name: column.name.clone(),
            r#type: column.ty.required().to_string(),
            not_null: !column.ty.is_nullable(),
            family: column.family.clone(),
            default: column.default_value()?.map(|value| text_of(&column.ty, &value)).transpose()?.flatten(),
            serial: column.is_serial().then(last_serial),
        })
    };
    let indexes = table.indexes.iter().map(|index| manifest::Index {
        name: index.name.clone(),
        columns: table.names_of(&index.columns),
        cover: table.names_of(&index.cover),
        unique: index.is_unique,
    });
    let ttl = table.ttl.as_ref().map(|ttl| manifest::Ttl {
        column: table.names_of(&[ttl.column]).concat(),
        seconds: ttl.seconds,
        unit: ttl.unit.map(|unit| word_for(&TTL_UNITS, unit)),
    });
    let AutoPartitioning {
        by_size,
        by_load,
        partition_size_mb: size_mb,
        min_partitions: min_count,
        max_partitions: max_count,
    } = table.auto_partitioning;
    Ok(manifest::Table {
        path: path.into(),
        columns: table.columns.iter().map(column).try_collect()?,
        key: table.names_of(&table.key),
        indexes: indexes.collect(),
        ttl,
        partitioning: manifest::Partitioning { by_size, by_load, size_mb, min_count, max_count, split_keys },
        settings: table.settings.clone(),
        changefeeds: Vec::new(),
        view: None,
        files: if options.with_data {
            save_rows(saver, transaction, table, path, options.ordered)?
        } else {
            Vec::new()
        },
    })
}

fn save_rows(
    saver: &mut Saver,
    transaction: &mut Transaction,
    table: &Table,
    path: &str,
    ordered: bool,
) -> Result<Vec<manifest::File>> {
    let columns = table.columns.iter().map(|column| Column::new(&column.name, column.ty.clone())).collect_vec();
    let (prefix, scan) = (saver.directory_for(path) + "/", Scan::of(table.column_ids()));
    if ordered {
        let pieces = weir_export::pieces(transaction.scan_ordered(table.id, &scan)?, saver.context.job_bytes);
        return saver.save(&prefix, &columns, pieces, |batches| Ok(Rows::Batches(batches)));
    }
    let reader = saver.context.store.reader();
    let units = transaction.scan(table.id, &scan)?.into_iter().map(ScanUnit::read_once).collect_vec();
    saver.save(&prefix, &columns, jobs_of(&units, saver).map(Ok), |job| match job {
        Job::Copy(segment) => Ok(Rows::Segment(segment)),
        Job::Decode(units) => units.iter().flat_map(|unit| unit.read(reader)).try_collect().map(Rows::Batches),
    })
}

/// What makes one file.
enum Job<'a> {
    Copy(WholeSegment<'a>),
    Decode(Vec<&'a ScanUnit>),
}

fn jobs_of<'a>(units: &'a [ScanUnit], saver: &Saver) -> impl Iterator<Item = Job<'a>> + use<'a> {
    let (least_bytes, most_units) = ((saver.context.job_bytes / COPIED_PER_JOB) as u64, saver.units_per_file());
    let of_segments = units.chunk_by(|left, right| left.segment() == right.segment());
    let jobs = of_segments.flat_map(move |units| match WholeSegment::of(units) {
        Some(segment) if units.iter().map(ScanUnit::bytes).sum::<u64>() >= least_bytes => vec![Job::Copy(segment)],
        _ => units.iter().map(|unit| Job::Decode(vec![unit])).collect(),
    });
    jobs.coalesce(move |left, right| match (left, right) {
        (Job::Decode(left), Job::Decode(right)) if left.len() < most_units => Ok(Job::Decode([left, right].concat())),
        apart => Err(apart),
    })
}

/// With no rows yet, and no changefeeds.
pub fn create(
    transaction: &mut Transaction,
    saved: &manifest::Table,
    path: &str,
    options: &RestoreOptions,
) -> Result<Arc<Table>> {
    let (columns, mut alterations) = (columns_of(saved)?, Vec::new());
    for (column, Column { name, ty }) in saved.columns.iter().zip(&columns) {
        let default = column.default.as_deref().map(|text| value_of(ty, Some(text))).transpose()?;
        alterations.extend(default.map(|value| Alteration::SetDefault(name.clone(), Some(value))));
        alterations.extend(column.serial.map(|_| Alteration::SetSerial(name.clone())));
        alterations.extend(column.family.clone().map(|family| Alteration::SetFamily { column: name.clone(), family }));
    }
    alterations.extend(saved.indexes.iter().filter(|_| options.with_indexes).map(|index| Alteration::AddIndex {
        name: index.name.clone(),
        columns: index.columns.clone(),
        cover: index.cover.clone(),
        is_unique: index.unique,
    }));
    if let Some(manifest::Ttl { column, seconds, unit }) = &saved.ttl {
        let unit = unit.as_deref().map(|word| meaning_of(&TTL_UNITS, word)).transpose()?;
        alterations.push(Alteration::SetTtl { column: column.clone(), seconds: *seconds, unit });
    }
    let key = saved.key.iter().filter_map(|name| columns.iter().find(|column| column.name == *name)).collect_vec();
    let manifest::Partitioning { by_size, by_load, size_mb, min_count, max_count, ref split_keys } = saved.partitioning;
    let split_key = |texts: &Vec<Option<String>>| {
        key.iter().zip(texts).map(|(column, text)| value_of(&column.ty, text.as_deref())).collect::<Result<Vec<_>>>()
    };
    let split_keys: Vec<_> = split_keys.iter().map(split_key).try_collect()?;
    transaction.create_table(&TableSpec {
        path: path.into(),
        columns,
        key: saved.key.clone(),
        partitions: if split_keys.is_empty() { InitialPartitions::One } else { InitialPartitions::AtKeys(split_keys) },
        auto_partitioning: AutoPartitioning {
            by_size,
            by_load,
            partition_size_mb: size_mb,
            min_partitions: min_count,
            max_partitions: max_count,
        },
        settings: saved.settings.clone(),
        alterations,
    })
}

/// Refuses a table that exists unless the saved rows can replace its own by key.
pub fn check_fit(transaction: &mut Transaction, saved: &manifest::Table, table: &Table) -> Result<()> {
    let path = &table.path;
    for Column { name, ty } in columns_of(saved)? {
        match table.columns.iter().find(|column| column.name == name) {
            Some(column) if column.ty.required() == ty.required() => {}
            Some(column) => bail!(
                Scheme,
                "column `{name}` of `{path}` is {}, and in the dump {}",
                column.ty.required(),
                ty.required()
            ),
            None => bail!(Scheme, "table `{path}` lacks the dump's column `{name}`"),
        }
    }
    if !table.key.iter().filter_map(|&id| Some(&table.column(id)?.name)).eq(&saved.key) {
        bail!(Scheme, "table `{path}` has another primary key than in the dump");
    } else if table.is_keyless() && !transaction.scan(table.id, &Scan::default())?.is_empty() {
        bail!(Scheme, "table `{path}` has rows and no primary key, so the dump's rows could only be added to them");
    }
    Ok(())
}

/// A Serial counter never goes back.
pub fn load(
    source: &Source,
    transaction: &mut Transaction,
    saved: &manifest::Table,
    table: &Table,
    is_new: bool,
) -> Result<()> {
    let stored = |saved: &manifest::Column| table.columns.iter().find(|column| column.name == saved.name);
    let ids = saved.columns.iter().filter_map(|column| Some(stored(column)?.id)).collect_vec();
    let (loader, columns) = (transaction.loader(table.id, WriteMode::Upsert)?, columns_of(saved)?);
    // Checksums catch damage but not forgery, so nobody else's word is taken for what a file holds.
    let loader = if is_new && transaction.is_administrator() { loader.for_copy() } else { loader };
    source.load(&saved.files, |position, file| match Note::of(&file).filter(|_| loader.takes_segments()) {
        Some(note) => note.stage(&file, &columns, &loader, position),
        None => loader.stage(position, &ids, &file.rows(&columns)?),
    })?;
    transaction.finish_load(loader)?;
    for (column, last) in saved.columns.iter().filter_map(|column| stored(column).zip(column.serial)) {
        if column.is_serial() && last > 0 {
            transaction.restore_serial(table.id, column.id, last)?;
        }
    }
    Ok(())
}

pub fn columns_of(saved: &manifest::Table) -> Result<Vec<Column>> {
    let column = |column: &manifest::Column| {
        let text = &column.r#type;
        let ty = type_named(text).ok_or_else(|| error!(Damaged, "{NAME} has the unknown type {text}"))?;
        Ok(Column::new(&column.name, if column.not_null { ty } else { ty.nullable() }))
    };
    saved.columns.iter().map(column).collect()
}

fn type_named(text: &str) -> Option<YqlType> {
    let Some(digits) = text.strip_prefix("Decimal(") else {
        return YqlType::PRIMITIVES.into_iter().find(|ty| ty.to_string() == text);
    };
    let (precision, scale) = digits.strip_suffix(')')?.split_once(',')?;
    let (precision, scale) = (precision.parse().ok()?, scale.parse().ok()?);
    ((1..=35).contains(&precision) && scale <= precision).then_some(YqlType::Decimal { precision, scale })
}

fn is_bytes(ty: &YqlType) -> bool {
    matches!(ty.required(), YqlType::String | YqlType::Yson)
}

/// Of a one-row array.
fn text_of(ty: &YqlType, value: &ArrayRef) -> Result<Option<String>> {
    if value.is_null(0) {
        return Ok(None);
    }
    let mut text = Vec::new();
    Formatter::new(ty, value)?.push(&mut text, 0);
    Ok(Some(if is_bytes(ty) { BASE64_STANDARD.encode(text) } else { String::from_utf8_lossy(&text).into() }))
}

fn value_of(ty: &YqlType, text: Option<&str>) -> Result<ArrayRef> {
    if is_bytes(ty) {
        return Ok(Arc::new(BinaryViewArray::from_iter([text.map(bytes_of).transpose()?])));
    }
    let value = parse_array(&ty.clone().nullable(), [text.map(str::as_bytes)]);
    value.map_err(|_| error!(Damaged, "{NAME} has {text:?} as a value of {ty}"))
}

pub fn bytes_of(base64: &str) -> Result<Vec<u8>> {
    BASE64_STANDARD.decode(base64).map_err(|_| error!(Damaged, "{NAME} has {base64:?} as base64"))
}
