//! A Glue table as files. The catalog is asked for fewer partitions where it can be, and they are filtered again here.

use crate::dataset::Key;
use crate::find::{below, naming};
use crate::hive::{self, PartitionColumn};
use crate::open::Found;
use crate::types::{folded, map_of};
use crate::visit::Visit;
use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use std::sync::Arc;
use weir_buckets::{GlueColumn, GluePartition, is_url};
use weir_types::lake::{Condition, Hint, Literal};
use weir_types::{Error, Result, bail, error};

const LISTINGS_AT_ONCE: usize = 32;
const MAX_TYPE_DEPTH: usize = 32;

pub(crate) struct GlueFiles {
    pub files: Vec<Found>,
    pub declared: Arc<Declared>,
}

/// A table's columns, as its catalog has them.
pub(crate) struct Declared {
    pub partition_columns: Vec<PartitionColumn>,
    /// The others. A file that is older than one of them lacks it.
    pub fields: Vec<FieldRef>,
}

/// The database and the table of `glue.db.table`.
pub fn glue_name(text: &str) -> Option<(&str, &str)> {
    let (glue, database, table) = text.split('.').collect_tuple()?;
    (glue.eq_ignore_ascii_case("glue") && !text.contains('/') && table != "parquet").then_some((database, table))
}

/// A key for each file of the partitions that can pass the hint.
pub async fn glue_keys(visit: &Visit, database: &str, table: &str, hint: &Hint) -> Result<Vec<Key>> {
    let GlueFiles { files, declared } = glue_files(visit, database, table, hint).await?;
    Ok(files.into_iter().map(|file| Key::of_file(file, Some(declared.clone()))).collect())
}

pub(crate) async fn glue_files(visit: &Visit, database: &str, name: &str, hint: &Hint) -> Result<GlueFiles> {
    let found = async {
        let aws = visit.reading.catalog()?;
        let mut table = aws.glue_table(database, name).await?;
        let column =
            |own: &GlueColumn| PartitionColumn { name: own.name.clone(), ty: hive_type(&own.ty, 0), is_declared: true };
        let partition_columns = table.partition_keys.iter().map(column).collect_vec();
        let partitions = if partition_columns.is_empty() {
            let location = table.location.clone().ok_or_else(|| error!(BadRequest, "it has no location"))?;
            vec![GluePartition { values: Vec::new(), location }]
        } else {
            aws.glue_partitions(&mut table, expression(hint, &partition_columns)).await?
        };
        visit.usage.lock().requests += table.requests;
        let named = |GluePartition { values, location }| {
            let values = values.into_iter().map(|value| (value != weir_types::hive::NULL).then_some(value));
            (partition_columns.iter().map(|own| own.name.clone()).zip(values).collect_vec(), location)
        };
        let passing =
            partitions.into_iter().map(named).filter(|(own, _)| hive::may_pass(hint, own, &partition_columns));
        let passing = passing.sorted().collect_vec();
        // With no files to show it, the caller has to be allowed the table's own location to learn of its columns.
        if passing.is_empty() {
            visit.reading.reach.check_bucket(&as_s3(table.location.as_deref().unwrap_or("s3://"))?)?;
        }
        let listings = stream::iter(passing).map(|(partition, location)| async move {
            let files = below(visit, &as_s3(&location)?).await.map_err(|error| naming(&location, error))?;
            Ok::<_, Error>(files.into_iter().map(|file| Found { partition: partition.clone(), ..file }).collect_vec())
        });
        let files = listings.buffered(LISTINGS_AT_ONCE).try_concat().await?;
        let fields =
            table.columns.iter().map(|own| Field::new(&own.name, hive_type(&own.ty, 0), true).into()).collect();
        Ok(GlueFiles { files, declared: Declared { partition_columns, fields }.into() })
    };
    found.await.map_err(|error: Error| error.context(format_args!("glue.{database}.{name}")))
}

/// A catalog is someone else's data, so it never leads to the server's own files.
fn as_s3(location: &str) -> Result<String> {
    if !is_url(location) {
        bail!(Unsupported, "its location {location} is not in S3");
    }
    Ok(weir_buckets::Address::parse(location)?.as_directory().to_string())
}

/// The part of the hint that the catalog evaluates as Weir does, in its language.
fn expression(hint: &Hint, columns: &[PartitionColumn]) -> Option<String> {
    let joined = |parts: Vec<String>, word| (!parts.is_empty()).then(|| format!("({})", parts.join(word)));
    match hint {
        Condition::All(parts) => joined(parts.iter().filter_map(|part| expression(part, columns)).collect(), " AND "),
        Condition::Any(parts) => {
            joined(parts.iter().map(|part| expression(part, columns)).collect::<Option<_>>()?, " OR ")
        }
        Condition::Compare(name, orders, literal) => {
            let is_plain =
                |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_- .:/".contains(&byte));
            let is_name = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            let column = columns.iter().find(|own| folded(&own.name) == folded(name) && is_name(&own.name))?;
            let value = match (literal, &column.ty) {
                (Literal::Integer(number), ty) if ty.is_integer() => number.to_string(),
                (Literal::Text(text), DataType::Utf8View) if is_plain(text) => format!("'{text}'"),
                (Literal::Text(text), DataType::Date32) if text.len() == 10 && is_plain(text) => format!("'{text}'"),
                _ => return None,
            };
            Some(format!("{} {} {value}", column.name, orders.symbol()?))
        }
        _ => None,
    }
}

/// A type that Weir does not know is text.
fn hive_type(text: &str, depth: usize) -> DataType {
    let text = text.trim();
    let (name, arguments) = text.split_once(['<', '(']).unwrap_or((text, ""));
    let (arguments, mut open) = (arguments.strip_suffix(['>', ')']).unwrap_or(arguments), 0);
    let is_outer_comma = |character| {
        open += i32::from(matches!(character, '<' | '(')) - i32::from(matches!(character, '>' | ')'));
        character == ',' && open == 0
    };
    let (arguments, part) = (arguments.split(is_outer_comma).collect_vec(), |text| hive_type(text, depth + 1));
    match (&*name.trim().to_lowercase(), &arguments[..]) {
        _ if depth > MAX_TYPE_DEPTH => DataType::Utf8View,
        ("boolean", _) => DataType::Boolean,
        ("tinyint", _) => DataType::Int8,
        ("smallint", _) => DataType::Int16,
        ("int" | "integer", _) => DataType::Int32,
        ("bigint" | "long", _) => DataType::Int64,
        ("float", _) => DataType::Float32,
        ("double", _) => DataType::Float64,
        ("date", _) => DataType::Date32,
        ("timestamp", _) => DataType::Timestamp(TimeUnit::Microsecond, None),
        ("binary", _) => DataType::BinaryView,
        ("decimal", _) => {
            let number = |at: usize| arguments.get(at).and_then(|text| text.trim().parse::<u8>().ok());
            let digits = number(0).unwrap_or(10).clamp(1, 38);
            DataType::Decimal128(digits, number(1).unwrap_or(0).min(digits) as i8)
        }
        ("array", [item]) => DataType::new_list(part(item), true),
        ("map", [key, value]) => map_of(part(key), part(value)),
        ("struct", members) => {
            let members = members.iter().filter_map(|member| member.split_once(':'));
            DataType::Struct(members.map(|(name, ty)| Field::new(name.trim(), part(ty), true)).collect())
        }
        _ => DataType::Utf8View,
    }
}
