//! DescribeTable and DescribeSystemView.

use super::define::FEED_MODES;
use super::{check_session, settings};
use crate::call::Call;
use crate::rpc::{Answer, answer};
use crate::{NODE_ID, scheme};
use weir_engine::TableDefinition;
use weir_store::{Changefeed as Feed, Index, Table, TableColumn, TableStatistics};
use weir_types::{Column, Result};
use weir_wire::proto::table::column_meta::DefaultValue;
use weir_wire::proto::table::table_index_description::{Status, Type};
use weir_wire::proto::table::*;
use weir_wire::{time_to_wire, type_to_wire, typed_tuple, typed_value};

pub async fn describe_table(call: Call, request: DescribeTableRequest) -> Answer {
    check_session(&call, &request.session_id)?;
    let call = call.within(&request.operation_params);
    let described = call.run(move |session| {
        let entry = scheme::entry(session, &request.path)?;
        // Clients take a description with no columns to mean a view.
        if entry.r#type() == weir_wire::proto::scheme::entry::Type::View {
            return Ok(DescribeTableResult { self_: Some(entry), ..DescribeTableResult::default() });
        }
        let needs_statistics = request.include_shard_key_bounds || request.include_table_stats;
        let TableDefinition { table, width, key, families, changefeeds, serials, statistics } =
            session.table_definition(&request.path, needs_statistics)?;
        let last_serial =
            |id| serials.iter().find(|(own, _)| *own == id).map(|(_, last)| *last).filter(|_| request.include_set_val);
        let columns = table.columns[..width].iter().map(|column| describe_column(column, last_serial(column.id)));
        let bounded = statistics.iter().filter(|_| request.include_shard_key_bounds && !key.is_empty());
        let bounds =
            bounded.flat_map(|own| own.partitions.iter().skip(1)).map(|partition| typed_tuple(&key, &partition.start));
        Ok(DescribeTableResult {
            self_: Some(entry),
            columns: columns.collect::<Result<_>>()?,
            primary_key: key.iter().map(|column| column.name.clone()).collect(),
            shard_key_bounds: bounds.collect::<Result<_>>()?,
            indexes: table.indexes.iter().map(|index| describe_index(&table, index)).collect(),
            table_stats: statistics
                .as_ref()
                .filter(|_| request.include_table_stats)
                .map(|own| describe_rows(&table, own, &request)),
            changefeeds: changefeeds.into_iter().map(describe_feed).collect(),
            ..settings::describe(&table, families)
        })
    });
    answer("Ydb.Table.DescribeTableResult", &described.await?)
}

fn plain_column(Column { name, ty }: Column) -> ColumnMeta {
    ColumnMeta {
        name,
        r#type: Some(type_to_wire(&ty)),
        not_null: (!ty.is_nullable()).then_some(true),
        ..ColumnMeta::default()
    }
}

fn describe_column(column: &TableColumn, last_serial: Option<i64>) -> Result<ColumnMeta> {
    let default_value = match column.default_value()? {
        Some(value) => Some(DefaultValue::FromLiteral(typed_value(column.ty.required(), &value)?)),
        None => column.is_serial().then(|| {
            DefaultValue::FromSequence(SequenceDescription {
                name: Some(format!("_serial_column_{}", column.name)),
                min_value: Some(1),
                max_value: column.ty.range().map(|range| *range.end() as i64),
                start_value: Some(1),
                increment: Some(1),
                cycle: Some(false),
                set_val: last_serial
                    .map(|last| sequence_description::SetVal { next_value: Some(last), next_used: Some(true) }),
                cache: None,
            })
        }),
    };
    let family = column.family.clone().unwrap_or_default();
    Ok(ColumnMeta { family, default_value, ..plain_column(Column::new(&column.name, column.ty.clone())) })
}

fn describe_index(table: &Table, index: &Index) -> TableIndexDescription {
    TableIndexDescription {
        name: index.name.clone(),
        index_columns: table.names_of(&index.columns),
        status: Status::Ready.into(),
        data_columns: table.names_of(&index.cover),
        size_bytes: 0,
        r#type: Some(if index.is_unique {
            Type::GlobalUniqueIndex(GlobalUniqueIndex {})
        } else {
            Type::GlobalIndex(GlobalIndex {})
        }),
    }
}

fn describe_rows(table: &Table, statistics: &TableStatistics, request: &DescribeTableRequest) -> TableStats {
    let leader_node_id = if request.include_shard_nodes_info { NODE_ID } else { 0 };
    let partitions = statistics.partitions.iter().filter(|_| request.include_partition_stats);
    TableStats {
        partition_stats: partitions
            .map(|own| PartitionStats { rows_estimate: own.rows, store_size: own.bytes, leader_node_id })
            .collect(),
        rows_estimate: statistics.rows,
        store_size: statistics.bytes,
        partitions: statistics.partitions.len() as u64,
        creation_time: Some(time_to_wire(table.created)),
        modification_time: None,
    }
}

fn describe_feed(feed: Feed) -> ChangefeedDescription {
    ChangefeedDescription {
        name: feed.name,
        mode: FEED_MODES[feed.mode as usize].into(),
        format: changefeed_format::Format::Json.into(),
        state: changefeed_description::State::Enabled.into(),
        virtual_timestamps: feed.virtual_timestamps,
        ..ChangefeedDescription::default()
    }
}

pub async fn describe_system_view(call: Call, request: DescribeSystemViewRequest) -> Answer {
    let call = call.within(&request.operation_params);
    let described = call.run(move |session| {
        let ((number, columns, key_width), entry) =
            (session.system_table(&request.path)?, scheme::entry(session, &request.path)?);
        Ok(DescribeSystemViewResult {
            sys_view_id: number as u64 + 1,
            sys_view_name: entry.name.clone(),
            self_: Some(entry),
            primary_key: columns[..key_width].iter().map(|column| column.name.clone()).collect(),
            columns: columns.into_iter().map(plain_column).collect(),
            ..DescribeSystemViewResult::default()
        })
    });
    answer("Ydb.Table.DescribeSystemViewResult", &described.await?)
}
