//! Creating, altering, copying, renaming and dropping tables. Each request becomes a typed statement, and one commit.

use super::check_session;
use super::settings::{self, STORE, Settings, set_text};
use crate::call::Call;
use crate::rpc::Answer;
use arrow::array::ArrayRef;
use weir_engine::{Session, TableDefinition, TableMove};
use weir_types::text::{self, Formatter};
use weir_types::topic::{ChangefeedMode, ChangefeedSpec, TopicChange};
use weir_types::{Column, Result, YqlType, bail, error};
use weir_wire::proto::operations::OperationParams;
use weir_wire::proto::table::alter_table_request::{TieringAction, TtlAction};
use weir_wire::proto::table::changefeed_mode::Mode as FeedMode;
use weir_wire::proto::table::column_meta::DefaultValue;
use weir_wire::proto::table::create_table_request::Partitions;
use weir_wire::proto::table::partitioning_policy::{self, AutoPartitioningPolicy};
use weir_wire::proto::table::*;
use weir_wire::{decode_tuple, decode_value, duration_from_wire, type_from_wire};
use weir_yql::{Alteration, CreateTable, Partitioning, Value};

const MAX_PARTITIONS: u64 = 10_000;
/// In the order of [`ChangefeedMode::ALL`].
pub const FEED_MODES: [FeedMode; 5] =
    [FeedMode::KeysOnly, FeedMode::Updates, FeedMode::NewImage, FeedMode::OldImage, FeedMode::NewAndOldImages];

async fn change(
    call: Call,
    (session, params): (String, Option<OperationParams>),
    work: impl FnOnce(&Session<'_>) -> Result<()> + Send + 'static,
) -> Answer {
    check_session(&call, &session)?;
    call.within(&params).run(work).await.map(|()| None)
}

pub async fn create_table(call: Call, mut request: CreateTableRequest) -> Answer {
    let asked = (request.session_id.clone(), request.operation_params.take());
    change(call, asked, |session| session.create_table(creation(request)?)).await
}

pub async fn alter_table(call: Call, mut request: AlterTableRequest) -> Answer {
    let asked = (request.session_id.clone(), request.operation_params.take());
    change(call, asked, move |session| session.alter_table(&request.path, |table| alterations(request.clone(), table)))
        .await
}

pub async fn drop_table(
    call: Call,
    DropTableRequest { session_id, path, operation_params }: DropTableRequest,
) -> Answer {
    change(call, (session_id, operation_params), move |session| session.drop_table(&path)).await
}

pub async fn copy_table(call: Call, request: CopyTableRequest) -> Answer {
    let CopyTableRequest { session_id, source_path, destination_path, operation_params } = request;
    let tables = vec![CopyTableItem { source_path, destination_path, omit_indexes: false }];
    copy_tables(call, CopyTablesRequest { operation_params, session_id, tables }).await
}

pub async fn copy_tables(call: Call, request: CopyTablesRequest) -> Answer {
    let copies = request
        .tables
        .into_iter()
        .map(|item| (TableMove { from: item.source_path, to: item.destination_path }, !item.omit_indexes));
    let copies: Vec<_> = copies.collect();
    change(call, (request.session_id, request.operation_params), move |session| session.copy_tables(&copies)).await
}

pub async fn rename_tables(call: Call, request: RenameTablesRequest) -> Answer {
    let renames = request
        .tables
        .into_iter()
        .map(|item| (TableMove { from: item.source_path, to: item.destination_path }, item.replace_destination));
    let renames: Vec<_> = renames.collect();
    change(call, (request.session_id, request.operation_params), move |session| session.rename_tables(&renames)).await
}

fn creation(mut request: CreateTableRequest) -> Result<CreateTable> {
    if request.temporary || !request.tiering.is_empty() {
        bail!(Unsupported, "CreateTable supports neither temporary tables nor tiering");
    }
    let mut alterations =
        request.profile.take().map(|profile| apply_profile(profile, &mut request)).unwrap_or_default();
    let columns = request.columns.iter().map(column_of).collect::<Result<Vec<_>>>()?;
    let position = |name: &String| {
        let at = columns.iter().position(|column| column.name == *name);
        at.ok_or_else(|| error!(Scheme, "the primary key names `{name}`, which is not a column"))
    };
    let key = request.primary_key.iter().map(position).collect::<Result<Vec<_>>>()?;
    let key_columns: Vec<_> = key.iter().map(|&at| columns[at].clone()).collect();
    if request.store_type() == StoreType::Column {
        if let Some(column) = key_columns.iter().find(|column| column.ty.is_nullable()) {
            bail!(Scheme, "in a column table, key column `{}` must be NOT NULL", column.name);
        }
        alterations.push(Alteration::Set(STORE.into(), "COLUMN".into()));
    }
    let (bloom_filter, given) = (request.key_bloom_filter(), request.partitioning_settings.unwrap_or_default());
    if let Some(name) = given.partition_by.iter().find(|name| !request.primary_key.contains(name)) {
        bail!(Scheme, "a table is partitioned by key columns, and `{name}` is not one");
    }
    let partitioning =
        Partitioning { split_keys: split_keys(request.partitions, &key_columns)?, ..settings::partitioning(&given) };
    for (meta, column) in request.columns.iter().zip(&columns) {
        alterations.extend(match &meta.default_value {
            Some(DefaultValue::FromSequence(sequence)) => Some(serial(column, sequence)?),
            _ => default_of(meta, column)?.map(|value| Alteration::SetDefault(column.clone(), Some(value))),
        });
        alterations.extend(family_of(meta, |name| request.column_families.iter().any(|family| family.name == name))?);
    }
    alterations.extend(request.indexes.into_iter().map(index));
    let settings = Settings {
        ttl: request.ttl_settings,
        storage: request.storage_settings,
        families: request.column_families,
        attributes: request.attributes,
        compaction_policy: request.compaction_policy,
        bloom_filter,
        replicas: request.read_replicas_settings,
    };
    alterations.extend(settings.alterations()?);
    Ok(CreateTable { path: request.path, columns, key, partitioning, alterations, rows: None })
}

/// A profile is the older way to give settings. What the request gives itself comes first.
fn apply_profile(profile: TableProfile, request: &mut CreateTableRequest) -> Vec<Alteration> {
    use weir_wire::proto::feature_flag::Status as Flag;
    let (partitioning, replication) =
        (profile.partitioning_policy.unwrap_or_default(), profile.replication_policy.unwrap_or_default());
    let storage = profile.storage_policy.unwrap_or_default();
    if partitioning.auto_partitioning() != AutoPartitioningPolicy::Unspecified
        && request.partitioning_settings.is_none()
    {
        let by_size = if partitioning.auto_partitioning() == AutoPartitioningPolicy::Disabled {
            Flag::Disabled
        } else {
            Flag::Enabled
        };
        request.partitioning_settings.get_or_insert_default().set_partitioning_by_size(by_size);
    }
    request.partitions = request.partitions.take().or(partitioning.partitions.map(|partitions| match partitions {
        partitioning_policy::Partitions::UniformPartitions(count) => Partitions::UniformPartitions(count),
        partitioning_policy::Partitions::ExplicitPartitions(keys) => Partitions::PartitionAtKeys(keys),
    }));
    if replication.replicas_count > 0 {
        use read_replicas_settings::Settings::{AnyAzReadReplicasCount as Any, PerAzReadReplicasCount as PerZone};
        let replicas = if replication.create_per_availability_zone() == Flag::Enabled { PerZone } else { Any };
        request
            .read_replicas_settings
            .get_or_insert(ReadReplicasSettings { settings: Some(replicas(replication.replicas_count.into())) });
    }
    let (tablet_commit_log0, tablet_commit_log1, external) = (storage.syslog, storage.log, storage.external);
    request.storage_settings.get_or_insert(StorageSettings {
        tablet_commit_log0,
        tablet_commit_log1,
        external,
        ..Default::default()
    });
    let default = ColumnFamily {
        name: "default".into(),
        data: storage.data,
        keep_in_memory: storage.keep_in_memory,
        compression: 0,
    };
    let default = Some(default).filter(|family| family.data.is_some() || family.keep_in_memory() != Flag::Unspecified);
    // The two kinds of compression are numbered alike.
    let families = storage.column_families.into_iter().map(
        |ColumnFamilyPolicy { name, data, keep_in_memory, compression, .. }| ColumnFamily {
            name,
            data,
            compression,
            keep_in_memory,
        },
    );
    request.column_families.splice(0..0, default.into_iter().chain(families));
    let presets = [
        ("PROFILE", profile.preset_name),
        ("STORAGE_POLICY", storage.preset_name),
        ("COMPACTION_POLICY", profile.compaction_policy.unwrap_or_default().preset_name),
        ("PARTITIONING_POLICY", partitioning.preset_name),
        ("EXECUTION_POLICY", profile.execution_policy.unwrap_or_default().preset_name),
        ("REPLICATION_POLICY", replication.preset_name),
        ("CACHING_POLICY", profile.caching_policy.unwrap_or_default().preset_name),
    ];
    presets
        .iter()
        .filter_map(|(name, preset)| set_text(name, preset))
        .map(|(name, value)| Alteration::Set(name, value))
        .collect()
}

fn alterations(request: AlterTableRequest, table: &TableDefinition) -> Result<Vec<Alteration>> {
    if let Some(TieringAction::SetTiering(_)) = request.tiering_action {
        bail!(Unsupported, "tiering is not supported");
    }
    let bloom_filter = request.set_key_bloom_filter();
    let is_family = |name: &str| {
        table.families.contains_key(name) || request.add_column_families.iter().any(|own| own.name == name)
    };
    if let Some(family) =
        request.alter_column_families.iter().find(|family| family.name != "default" && !is_family(&family.name))
    {
        bail!(Scheme, "family `{}` is not declared", family.name);
    }
    let (ttl, reset) = match request.ttl_action {
        Some(TtlAction::SetTtlSettings(ttl)) => (Some(ttl), None),
        Some(TtlAction::DropTtlSettings(_)) => (None, Some(Alteration::Reset("TTL".into()))),
        None => (None, None),
    };
    let mut alterations: Vec<_> =
        reset.into_iter().chain(request.drop_indexes.into_iter().map(Alteration::DropIndex)).collect();
    alterations.extend(request.drop_changefeeds.into_iter().map(Alteration::DropChangefeed));
    alterations.extend(request.drop_columns.into_iter().map(Alteration::DropColumn));
    for meta in &request.add_columns {
        let column = column_of(meta)?;
        alterations.push(Alteration::AddColumn(column.clone(), default_of(meta, &column)?));
        alterations.extend(family_of(meta, is_family)?);
    }
    for meta in &request.alter_columns {
        let own = table.table.columns.iter().find(|column| column.name == meta.name);
        let column = Column::new(
            &meta.name,
            own.ok_or_else(|| error!(Scheme, "the table has no column `{}`", meta.name))?.ty.clone(),
        );
        if meta.r#type.is_some() && type_from_wire(meta.r#type.as_ref())?.required() != column.ty.required() {
            bail!(Unsupported, "the type of column `{}` cannot be changed", meta.name);
        }
        alterations.extend(meta.not_null.map(|is_required| Alteration::SetNotNull(meta.name.clone(), is_required)));
        let default = meta.default_value.is_some().then(|| default_of(meta, &column)).transpose()?;
        alterations.extend(
            default.map(|value| Alteration::SetDefault(column, value)).into_iter().chain(family_of(meta, is_family)?),
        );
    }
    for RenameIndexItem { source_name: from, destination_name: to, replace_destination } in request.rename_indexes {
        let replaces = replace_destination && table.table.indexes.iter().any(|index| index.name == to);
        alterations.extend(
            replaces
                .then(|| Alteration::DropIndex(to.clone()))
                .into_iter()
                .chain([Alteration::RenameIndex { from, to }]),
        );
    }
    alterations.extend(request.add_indexes.into_iter().map(index));
    alterations
        .extend(request.alter_partitioning_settings.as_ref().map(settings::partitioning).map(Alteration::Partitioning));
    let settings = Settings {
        ttl,
        storage: request.alter_storage_settings,
        families: [request.add_column_families, request.alter_column_families].concat(),
        attributes: request.alter_attributes,
        compaction_policy: request.set_compaction_policy,
        bloom_filter,
        replicas: request.set_read_replicas_settings,
    };
    alterations
        .into_iter()
        .chain(settings.alterations()?)
        .map(Ok)
        .chain(request.add_changefeeds.into_iter().map(changefeed))
        .collect()
}

fn column_of(meta: &ColumnMeta) -> Result<Column> {
    if meta.name.is_empty() || meta.name.starts_with("__ydb_") {
        bail!(Scheme, "the name of a column can neither be empty nor start with `__ydb_`");
    }
    let ty =
        type_from_wire(meta.r#type.as_ref()).map_err(|error| error.context(format_args!("column `{}`", meta.name)))?;
    let is_required = meta.not_null == Some(true) || matches!(meta.default_value, Some(DefaultValue::FromSequence(_)));
    Ok(Column::new(&meta.name, if is_required { ty.required().clone() } else { ty }))
}

fn default_of(meta: &ColumnMeta, column: &Column) -> Result<Option<Value>> {
    match &meta.default_value {
        None => Ok(None),
        Some(DefaultValue::FromSequence(_)) => {
            bail!(Unsupported, "a Serial column can be declared only with its table")
        }
        Some(DefaultValue::FromLiteral(value)) => {
            let value =
                decode_value(value, &column.ty.clone().nullable()).and_then(|value| literal(&column.ty, &value));
            Ok(Some(value.map_err(|error| error.context(format_args!("the default of `{}`", column.name)))?)
                .filter(|own| *own != Value::Null))
        }
    }
}

fn serial(column: &Column, sequence: &SequenceDescription) -> Result<Alteration> {
    let starts_at_one =
        [sequence.min_value, sequence.start_value, sequence.increment].iter().flatten().all(|&value| value == 1);
    let fills_its_type =
        sequence.max_value.is_none_or(|most| column.ty.range().is_some_and(|range| *range.end() == most.into()));
    if !starts_at_one || !fills_its_type || sequence.cycle == Some(true) || sequence.set_val.is_some() {
        bail!(Unsupported, "the sequence of column `{}` can only count from 1, in steps of 1", column.name);
    }
    Ok(Alteration::SetSerial(column.name.clone()))
}

fn family_of(meta: &ColumnMeta, is_declared: impl Fn(&str) -> bool) -> Result<Option<Alteration>> {
    match &*meta.family {
        "" => Ok(None),
        name if name == "default" || is_declared(name) => {
            Ok(Some(Alteration::SetFamily { column: meta.name.clone(), family: name.into() }))
        }
        name => bail!(Scheme, "family `{name}` is not declared"),
    }
}

fn index(index: TableIndex) -> Alteration {
    let is_unique = matches!(index.r#type, Some(table_index::Type::GlobalUniqueIndex(_)));
    Alteration::AddIndex { name: index.name, columns: index.index_columns, cover: index.data_columns, is_unique }
}

fn changefeed(feed: Changefeed) -> Result<Alteration> {
    let mode = FEED_MODES
        .iter()
        .position(|mode| *mode == feed.mode())
        .ok_or_else(|| error!(BadRequest, "a changefeed needs a mode"))?;
    if feed.format() != changefeed_format::Format::Json {
        bail!(Unsupported, "a changefeed's format must be JSON");
    } else if feed.resolved_timestamps_interval.is_some() || feed.schema_changes || !feed.attributes.is_empty() {
        bail!(Unsupported, "a changefeed has no barriers, schema changes or attributes");
    }
    let retention =
        feed.retention_period.as_ref().map(|period| TopicChange::RetentionPeriod(Some(duration_from_wire(period))));
    let partitions =
        feed.topic_partitioning_settings.map(|settings| settings.min_active_partitions).filter(|&count| count > 0);
    let partitions = partitions.map(|count| TopicChange::Partitions(u32::try_from(count).unwrap_or(u32::MAX)));
    Ok(Alteration::AddChangefeed(ChangefeedSpec {
        name: feed.name,
        mode: ChangefeedMode::ALL[mode],
        virtual_timestamps: feed.virtual_timestamps,
        initial_scan: feed.initial_scan,
        changes: retention.into_iter().chain(partitions).collect(),
    }))
}

fn split_keys(partitions: Option<Partitions>, key: &[Column]) -> Result<Vec<Vec<Value>>> {
    match partitions {
        None | Some(Partitions::UniformPartitions(0 | 1)) => Ok(Vec::new()),
        Some(Partitions::UniformPartitions(count)) => {
            let first = key
                .first()
                .map(|column| column.ty.required())
                .filter(|ty| matches!(ty, YqlType::Uint32 | YqlType::Uint64));
            let Some(range) = first.and_then(YqlType::range).filter(|_| count <= MAX_PARTITIONS) else {
                bail!(
                    Scheme,
                    "uniform partitions need a first key column of Uint32 or Uint64, and number at most {MAX_PARTITIONS}"
                );
            };
            Ok((1..count)
                .map(|index| vec![Value::Int((range.end() + 1) * i128::from(index) / i128::from(count))])
                .collect())
        }
        Some(Partitions::PartitionAtKeys(ExplicitPartitions { split_points })) => {
            let prefix = |point| {
                decode_tuple(point, key)?.iter().zip(key).map(|(value, column)| literal(&column.ty, value)).collect()
            };
            split_points.iter().map(prefix).collect()
        }
    }
}

/// The one row of an array.
fn literal(ty: &YqlType, array: &ArrayRef) -> Result<Value> {
    if array.is_null(0) {
        return Ok(Value::Null);
    }
    let mut printed = Vec::new();
    Formatter::new(ty, array)?.push(&mut printed, 0);
    match text::parse(ty, &printed) {
        Ok(text::Value::Bool(flag)) => Ok(Value::Bool(flag)),
        Ok(text::Value::Integer(count)) => Ok(Value::Int(count)),
        Ok(text::Value::Float(number)) => Ok(Value::Real(number.to_bits())),
        Ok(text::Value::Bytes(bytes)) => Ok(Value::Bytes(bytes.into())),
        _ => bail!(Scheme, "a column cannot hold {ty}"),
    }
}
