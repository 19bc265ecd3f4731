//! A table's settings, as alterations and back.
//!
//! Those that choose among YDB's kinds of storage are recorded and shown again. Every table is stored the same way.

use std::collections::{BTreeMap, HashMap};
use weir_store::{Table, Ttl};
use weir_types::{Result, bail};
use weir_wire::proto::feature_flag::Status as Flag;
use weir_wire::proto::table::column_family::Compression;
use weir_wire::proto::table::read_replicas_settings::Settings as Replicas;
use weir_wire::proto::table::value_since_unix_epoch_mode_settings::Unit;
use weir_wire::proto::table::*;
use weir_yql::{Alteration, Partitioning, TtlUnit};

pub const STORE: &str = "STORE";
const BLOOM_FILTER: &str = "KEY_BLOOM_FILTER";
const REPLICAS: &str = "READ_REPLICAS_SETTINGS";
const ATTRIBUTE: &str = "ATTRIBUTE/";
const POOLS: [&str; 3] = ["STORAGE/TABLET_COMMIT_LOG0", "STORAGE/TABLET_COMMIT_LOG1", "STORAGE/EXTERNAL"];
const EXTERNAL_BLOBS: &str = "STORAGE/EXTERNAL_BLOBS";
const COMPRESSIONS: [(Compression, &str); 2] = [(Compression::None, "off"), (Compression::Lz4, "lz4")];
const UNITS: [(Unit, TtlUnit, weir_store::TtlUnit); 4] = [
    (Unit::Seconds, TtlUnit::Seconds, weir_store::TtlUnit::Seconds),
    (Unit::Milliseconds, TtlUnit::Milliseconds, weir_store::TtlUnit::Milliseconds),
    (Unit::Microseconds, TtlUnit::Microseconds, weir_store::TtlUnit::Microseconds),
    (Unit::Nanoseconds, TtlUnit::Nanoseconds, weir_store::TtlUnit::Nanoseconds),
];

/// What CreateTable and AlterTable both can set.
#[derive(Default)]
pub struct Settings {
    pub ttl: Option<TtlSettings>,
    pub storage: Option<StorageSettings>,
    pub families: Vec<ColumnFamily>,
    /// An empty value removes one.
    pub attributes: HashMap<String, String>,
    pub compaction_policy: String,
    pub bloom_filter: Flag,
    pub replicas: Option<ReadReplicasSettings>,
}

fn switch(flag: Flag) -> Option<bool> {
    (flag != Flag::Unspecified).then_some(flag == Flag::Enabled)
}

fn flag(is_on: bool) -> i32 {
    if is_on { Flag::Enabled } else { Flag::Disabled }.into()
}

fn set_flag(name: &str, flag: Flag) -> Option<(String, String)> {
    switch(flag).map(|is_on| (name.into(), if is_on { "ENABLED" } else { "DISABLED" }.into()))
}

/// As the same setting is written in YQL.
pub fn set_text(name: &str, text: &str) -> Option<(String, String)> {
    (!text.is_empty()).then(|| (name.into(), format!("{text:?}")))
}

impl Settings {
    pub fn alterations(self) -> Result<Vec<Alteration>> {
        let storage = self.storage.unwrap_or_default();
        let blobs = set_flag(EXTERNAL_BLOBS, storage.store_external_blobs());
        let pools = POOLS.iter().zip([storage.tablet_commit_log0, storage.tablet_commit_log1, storage.external]);
        let replicas = self.replicas.and_then(|replicas| replicas.settings).and_then(|replicas| match replicas {
            Replicas::PerAzReadReplicasCount(count) => set_text(REPLICAS, &format!("PER_AZ:{count}")),
            Replicas::AnyAzReadReplicasCount(count) => set_text(REPLICAS, &format!("ANY_AZ:{count}")),
        });
        let others = [
            blobs,
            replicas,
            set_flag(BLOOM_FILTER, self.bloom_filter),
            set_text("COMPACTION_POLICY", &self.compaction_policy),
        ];
        let recorded = pools.map(|(name, pool)| set_text(name, &pool?.media)).chain(others).flatten();
        let attributes = self.attributes.into_iter().map(|(name, value)| match value.is_empty() {
            true => Alteration::Reset(format!("{ATTRIBUTE}{name}")),
            false => Alteration::Set(format!("{ATTRIBUTE}{name}"), value),
        });
        let alterations = recorded.map(|(name, value)| Alteration::Set(name, value)).chain(attributes);
        alterations.map(Ok).chain(self.families.into_iter().map(family)).chain(self.ttl.map(ttl)).collect()
    }
}

fn family(family: ColumnFamily) -> Result<Alteration> {
    if family.name.is_empty() {
        bail!(BadRequest, "a column family has no name");
    }
    let compression = COMPRESSIONS.iter().find(|(own, _)| *own == family.compression());
    let settings = [
        family.data.as_ref().and_then(|pool| set_text("DATA", &pool.media)),
        compression.and_then(|(_, name)| set_text("COMPRESSION", name)),
        set_flag("KEEP_IN_MEMORY", family.keep_in_memory()),
    ];
    Ok(Alteration::Family(family.name, settings.into_iter().flatten().collect()))
}

fn ttl(settings: TtlSettings) -> Result<Alteration> {
    let (column, seconds, unit) = match settings.mode {
        Some(ttl_settings::Mode::DateTypeColumn(mode)) => (mode.column_name, mode.expire_after_seconds, None),
        Some(ttl_settings::Mode::ValueSinceUnixEpoch(mode)) => {
            let unit = UNITS.iter().find(|(own, ..)| *own == mode.column_unit()).map(|(_, unit, _)| *unit);
            (mode.column_name, mode.expire_after_seconds, unit)
        }
        None => bail!(Unsupported, "a TTL needs one column and one interval; tiers are not supported"),
    };
    Ok(Alteration::SetTtl { column, seconds: seconds.into(), unit })
}

pub fn partitioning(settings: &PartitioningSettings) -> Partitioning {
    let count = |count: u64| (count > 0).then_some(count);
    Partitioning {
        split_keys: Vec::new(),
        by_size: switch(settings.partitioning_by_size()),
        by_load: switch(settings.partitioning_by_load()),
        partition_size_mb: count(settings.partition_size_mb),
        min_partitions: count(settings.min_partitions_count),
        max_partitions: count(settings.max_partitions_count),
    }
}

fn text_of(settings: &BTreeMap<String, String>, name: &str) -> Option<String> {
    settings.get(name).map(|text| text.trim_matches('"').to_owned())
}

fn flag_of(settings: &BTreeMap<String, String>, name: &str) -> i32 {
    settings.get(name).map_or(Flag::Unspecified.into(), |value| flag(value == "ENABLED"))
}

/// The part of a table's description that its settings make.
pub fn describe(table: &Table, mut families: BTreeMap<String, BTreeMap<String, String>>) -> DescribeTableResult {
    let (own, auto) = (&table.settings, &table.auto_partitioning);
    let [tablet_commit_log0, tablet_commit_log1, external] =
        POOLS.map(|name| Some(StoragePool { media: text_of(own, name)? }));
    let replicas = text_of(own, REPLICAS).and_then(|text| {
        let (zones, count) = text.split_once(':')?;
        let replicas =
            if zones == "PER_AZ" { Replicas::PerAzReadReplicasCount } else { Replicas::AnyAzReadReplicasCount };
        Some(replicas(count.trim().parse().ok()?))
    });
    let default = ("default".to_owned(), families.remove("default").unwrap_or_default());
    let families = [default].into_iter().chain(families).map(|(name, settings)| ColumnFamily {
        name,
        data: text_of(&settings, "DATA").map(|media| StoragePool { media }),
        compression: text_of(&settings, "COMPRESSION")
            .map_or(Some(&COMPRESSIONS[0]), |name| COMPRESSIONS.iter().find(|(_, own)| *own == name))
            .map_or(Compression::Unspecified, |(compression, _)| *compression)
            .into(),
        keep_in_memory: flag_of(&settings, "KEEP_IN_MEMORY"),
    });
    let store_external_blobs = flag(own.get(EXTERNAL_BLOBS).is_some_and(|value| value == "ENABLED"));
    DescribeTableResult {
        ttl_settings: table.ttl.as_ref().map(|ttl| describe_ttl(table, ttl)),
        storage_settings: Some(StorageSettings {
            tablet_commit_log0,
            tablet_commit_log1,
            external,
            store_external_blobs,
        }),
        column_families: families.collect(),
        attributes: own
            .iter()
            .filter_map(|(name, value)| Some((name.strip_prefix(ATTRIBUTE)?.into(), value.clone())))
            .collect(),
        partitioning_settings: Some(PartitioningSettings {
            partition_by: Vec::new(),
            partitioning_by_size: flag(auto.by_size),
            partition_size_mb: auto.partition_size_mb,
            partitioning_by_load: flag(auto.by_load),
            min_partitions_count: auto.min_partitions,
            max_partitions_count: auto.max_partitions,
        }),
        key_bloom_filter: flag_of(own, BLOOM_FILTER),
        read_replicas_settings: replicas.map(|settings| ReadReplicasSettings { settings: Some(settings) }),
        store_type: if own.get(STORE).is_some_and(|store| store == "COLUMN") {
            StoreType::Column
        } else {
            StoreType::Row
        }
        .into(),
        ..DescribeTableResult::default()
    }
}

fn describe_ttl(table: &Table, ttl: &Ttl) -> TtlSettings {
    let column_name = table.column(ttl.column).map(|column| column.name.clone()).unwrap_or_default();
    let expire_after_seconds = u32::try_from(ttl.seconds).unwrap_or(u32::MAX);
    let mode = match UNITS.iter().find(|(.., own)| Some(*own) == ttl.unit) {
        None => ttl_settings::Mode::DateTypeColumn(DateTypeColumnModeSettings { column_name, expire_after_seconds }),
        Some(&(unit, ..)) => ttl_settings::Mode::ValueSinceUnixEpoch(ValueSinceUnixEpochModeSettings {
            column_name,
            column_unit: unit.into(),
            expire_after_seconds,
        }),
    };
    TtlSettings { run_interval_seconds: 0, mode: Some(mode) }
}
