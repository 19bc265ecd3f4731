//! The compiler's definitions and alterations, in the store's terms.

use crate::catalog::{existing_table, existing_topic, existing_transfer, plain_spec};
use crate::scheme::is_under;
use crate::{accounts, transfers};
use itertools::Itertools;
use std::collections::BTreeMap;
use weir_store::{Alteration as Stored, AutoPartitioning, InitialPartitions, Table, TableSpec, Transaction, TtlUnit};
use weir_types::{Column, Result, bail};
use weir_yql::{Alteration, CreateTable, Partitioning, Statement, Value};

/// Among a table's settings, `FAMILY/name/` declares a family, and each of its own is `FAMILY/name/SETTING`.
const FAMILY: &str = "FAMILY/";

/// Does what a statement does to the catalog.
pub fn define(transaction: &mut Transaction, statement: &Statement) -> Result<()> {
    match statement {
        Statement::CreateTable(create) => create_table(transaction, create),
        Statement::CreateViewTable { path, physical, default_policy, columns } => {
            transaction.create_view_table(path, physical, *default_policy, columns).map(drop)
        }
        Statement::AlterTable { path, alterations } => {
            let table = existing_table(transaction, path)?;
            alter_table(transaction, table, alterations)
        }
        Statement::DropTable { path } => transaction.drop_table(existing_table(transaction, path)?.id),
        Statement::CreateView { path, text } => transaction.create_view(path, text),
        Statement::DropView { path } => transaction.drop_view(path),
        Statement::CreateTopic { path, changes } => transaction.create_topic(path, changes).map(drop),
        Statement::AlterTopic { path, changes } => {
            transaction.alter_topic(existing_topic(transaction, path)?.id, changes).map(drop)
        }
        Statement::DropTopic { path } => transaction.drop_topic(existing_topic(transaction, path)?.id),
        Statement::CreateTransfer { path, source, target, changes } => {
            transfers::create(transaction, path, source, target, changes)
        }
        Statement::AlterTransfer { path, changes } => transfers::alter(transaction, path, changes),
        Statement::DropTransfer { path } => transaction.drop_transfer(existing_transfer(transaction, path)?.id),
        Statement::Roles(changes) => accounts::change_roles(transaction, changes),
        Statement::Permissions { paths, changes } => {
            paths.iter().try_for_each(|path| accounts::change_permissions(transaction, path, changes))
        }
        Statement::Select { .. }
        | Statement::Write(_)
        | Statement::Export(_)
        | Statement::Commit
        | Statement::Rollback => Ok(()),
    }
}

fn create_table(transaction: &mut Transaction, create: &CreateTable) -> Result<()> {
    let split_keys = create.partitioning.split_keys.iter().map(|prefix| {
        prefix.iter().zip(&create.key).map(|(value, &at)| array_of(&create.columns[at], value)).collect()
    });
    let spec = TableSpec {
        partitions: match create.partitioning.split_keys.len() {
            0 => InitialPartitions::One,
            _ => InitialPartitions::AtKeys(split_keys.collect::<Result<_>>()?),
        },
        auto_partitioning: merged(&AutoPartitioning::default(), &create.partitioning)?,
        ..plain_spec(&create.path, &create.columns, &create.key)
    };
    let table = transaction.create_table(&spec)?;
    alter_table(transaction, table, &create.alterations)
}

fn alter_table(
    transaction: &mut Transaction,
    mut table: std::sync::Arc<Table>,
    alterations: &[Alteration],
) -> Result<()> {
    for alteration in alterations {
        match alteration {
            Alteration::AddChangefeed(spec) => drop(transaction.add_changefeed(table.id, spec)?),
            Alteration::DropChangefeed(name) => transaction.drop_changefeed(table.id, name)?,
            Alteration::AddViewColumn(column) => table = transaction.add_view_column(table.id, column)?,
            _ => {
                for stored in stored(&table, alteration.clone())? {
                    table = transaction.alter_table(table.id, &stored)?;
                }
            }
        }
    }
    // This may be the fix that a transfer was waiting for.
    transaction.retry_transfers(|transfer| {
        let is_routed = transfer.directory.as_ref().is_some_and(|directory| is_under(&table.path, directory));
        is_routed || transfer.target == table.path || transfer.dead_letter_table.as_ref() == Some(&table.path)
    })
}

fn stored(table: &Table, alteration: Alteration) -> Result<Vec<Stored>> {
    let default = |column: &Column, value: Option<Value>| value.map(|value| array_of(column, &value)).transpose();
    Ok(vec![match alteration {
        Alteration::AddColumn(column, value) => Stored::AddColumn { default: default(&column, value)?, column },
        Alteration::DropColumn(name) => Stored::DropColumn(name),
        Alteration::SetNotNull(name, is_required) => Stored::SetNotNull(name, is_required),
        Alteration::SetDefault(column, value) => Stored::SetDefault(column.name.clone(), default(&column, value)?),
        Alteration::SetSerial(name) => Stored::SetSerial(name),
        Alteration::SetFamily { column, family } => Stored::SetFamily { column, family },
        Alteration::Family(family, settings) => {
            let set = |(name, value)| Stored::SetSetting(format!("{FAMILY}{family}/{name}"), Some(value));
            return Ok(settings.into_iter().chain([Default::default()]).map(set).collect());
        }
        Alteration::AddIndex { name, columns, cover, is_unique } => {
            Stored::AddIndex { name, columns, cover, is_unique }
        }
        Alteration::DropIndex(name) => Stored::DropIndex(name),
        Alteration::RenameIndex { from, to } => Stored::RenameIndex { from, to },
        Alteration::SetTtl { column, seconds, unit } => Stored::SetTtl { column, seconds, unit: unit.map(ttl_unit) },
        Alteration::Partitioning(given) => Stored::SetAutoPartitioning(merged(&table.auto_partitioning, &given)?),
        Alteration::Set(name, value) => Stored::SetSetting(name, Some(value)),
        Alteration::Reset(name) => reset(table, name)?,
        Alteration::Rename(path) => Stored::Rename(path),
        Alteration::AddChangefeed(_) | Alteration::DropChangefeed(_) | Alteration::AddViewColumn(_) => {
            unreachable!("these have calls of their own")
        }
    }])
}

fn reset(table: &Table, name: String) -> Result<Stored> {
    let (mut given, default) = (Partitioning::default(), AutoPartitioning::default());
    match name.strip_prefix("AUTO_PARTITIONING_") {
        None if name == "TTL" => return Ok(Stored::ResetTtl),
        None => return Ok(Stored::SetSetting(name, None)),
        Some("BY_SIZE") => given.by_size = Some(default.by_size),
        Some("BY_LOAD") => given.by_load = Some(default.by_load),
        Some("PARTITION_SIZE_MB") => given.partition_size_mb = Some(default.partition_size_mb),
        Some("MIN_PARTITIONS_COUNT") => given.min_partitions = Some(default.min_partitions),
        Some(_) => given.max_partitions = Some(default.max_partitions.max(table.auto_partitioning.min_partitions)),
    }
    Ok(Stored::SetAutoPartitioning(merged(&table.auto_partitioning, &given)?))
}

fn merged(old: &AutoPartitioning, given: &Partitioning) -> Result<AutoPartitioning> {
    let min_partitions = given.min_partitions.unwrap_or(old.min_partitions);
    let max_partitions = given.max_partitions.unwrap_or(old.max_partitions.max(min_partitions));
    if max_partitions < min_partitions {
        bail!(Scheme, "the maximum count of partitions is below the minimum, {min_partitions}");
    }
    Ok(AutoPartitioning {
        by_size: given.by_size.unwrap_or(old.by_size),
        by_load: given.by_load.unwrap_or(old.by_load),
        partition_size_mb: given.partition_size_mb.unwrap_or(old.partition_size_mb),
        min_partitions,
        max_partitions,
    })
}

fn array_of(column: &Column, value: &Value) -> Result<arrow::array::ArrayRef> {
    weir_lower::values_array([value].into_iter(), &column.ty)
}

fn ttl_unit(unit: weir_yql::TtlUnit) -> TtlUnit {
    match unit {
        weir_yql::TtlUnit::Seconds => TtlUnit::Seconds,
        weir_yql::TtlUnit::Milliseconds => TtlUnit::Milliseconds,
        weir_yql::TtlUnit::Microseconds => TtlUnit::Microseconds,
        weir_yql::TtlUnit::Nanoseconds => TtlUnit::Nanoseconds,
    }
}

/// Each declared family, with its settings as they were written.
pub fn family_settings(table: &Table) -> BTreeMap<String, BTreeMap<String, String>> {
    let mut families = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (key, value) in &table.settings {
        if let Some((family, name)) = key.strip_prefix(FAMILY).and_then(|rest| rest.rsplit_once('/')) {
            families.entry(family.into()).or_default().extend((!name.is_empty()).then(|| (name.into(), value.clone())));
        }
    }
    families
}

/// The same, with each family's settings as one text.
pub fn families(table: &Table) -> BTreeMap<String, String> {
    let text = |settings: BTreeMap<_, _>| settings.iter().map(|(name, value)| format!("{name} = {value}")).join(", ");
    family_settings(table).into_iter().map(|(family, settings)| (family, text(settings))).collect()
}

/// The settings that are only recorded.
pub fn recorded_settings(table: &Table) -> impl Iterator<Item = (String, String)> {
    table.settings.clone().into_iter().filter(|(name, _)| !name.starts_with(FAMILY))
}
