//! Read-only tables that show the database itself. Their rows are made when they are read.

use crate::catalog::{given_columns, key_positions, schema_of};
use crate::query::{SEARCH_TABLE, search_columns};
use crate::running::Register;
use crate::scheme::{partitions, physical_path};
use crate::topics::describe_topic;
use crate::transfers::{Scheduler, describe_transfer};
use crate::{Engine, RunningQuery};
use arrow::array::RecordBatch;
use std::sync::Arc;
use std::time::SystemTime;
use weir_store::{Entry, Transaction};
use weir_types::text::{Value, array_of};
use weir_types::{Column, Result, YqlType, arrow_schema};

/// The primary owns everything.
const NODE_ID: u32 = 1;

#[derive(Debug, Clone, Copy)]
pub enum SystemTable {
    Transfers,
    Consumers,
    TopicPartitions,
    TablePartitions,
    Columns,
    Functions,
    Users,
    Groups,
    GroupMembers,
    Permissions,
    Owners,
    /// The session makes its rows, as it does those of `Status`.
    Nodes,
    PartitionStats,
    /// The files in the cache. Its rows depend on the caller, so the session makes them.
    Status,
    /// Its rows are found by a scan of their own.
    Search,
    Queries,
    Objects,
    Properties,
}

/// What the tables show that is not in the store.
#[derive(Clone)]
pub struct ServerState {
    transfers: Arc<Scheduler>,
    running: Arc<Register>,
}

impl ServerState {
    pub fn of(engine: &Engine) -> Self {
        Self { transfers: engine.transfers.clone(), running: engine.running.clone() }
    }
}

pub type Row = Vec<Option<Value<'static>>>;

pub fn text(text: impl ToString) -> Option<Value<'static>> {
    Some(Value::Bytes(text.to_string().into_bytes().into()))
}

pub fn number(number: impl Into<i128>) -> Option<Value<'static>> {
    Some(Value::Integer(number.into()))
}

impl SystemTable {
    pub const NAMED: [(&str, Self); 18] = [
        (".sys/transfers", Self::Transfers),
        (".sys/consumers", Self::Consumers),
        (".sys/topic_partitions", Self::TopicPartitions),
        (".sys/table_partitions", Self::TablePartitions),
        (".sys/columns", Self::Columns),
        (".sys/auth_users", Self::Users),
        (".sys/auth_groups", Self::Groups),
        (".sys/auth_group_members", Self::GroupMembers),
        (".sys/auth_permissions", Self::Permissions),
        (".sys/auth_owners", Self::Owners),
        (".sys/nodes", Self::Nodes),
        (".sys/partition_stats", Self::PartitionStats),
        (".sys/status", Self::Status),
        (SEARCH_TABLE, Self::Search),
        ("user_functions", Self::Functions),
        (".sys/queries", Self::Queries),
        (".sys/objects", Self::Objects),
        (".sys/properties", Self::Properties),
    ];

    pub fn at(path: &str) -> Option<Self> {
        Self::NAMED.iter().find(|(name, _)| *name == path).map(|(_, table)| *table)
    }

    /// The first columns, which tell the rows apart, of those that are named as in YDB.
    pub fn key_width(self) -> usize {
        match self {
            Self::Users | Self::Groups | Self::Owners | Self::Nodes => 1,
            Self::GroupMembers => 2,
            Self::Permissions | Self::PartitionStats => 3,
            _ => 0,
        }
    }

    pub fn columns(self) -> Vec<Column> {
        use YqlType::*;
        let columns = match self {
            Self::Transfers => vec![
                ("path", Utf8),
                ("state", Utf8),
                ("source", Utf8),
                ("target", Utf8),
                ("consumer", Utf8),
                ("lag", Uint64),
                ("dead_letters", Uint64),
                ("error", Utf8.nullable()),
                ("error_partition", Uint32.nullable()),
                ("error_offset", Uint64.nullable()),
                ("batch_size_bytes", Uint64),
                ("flush_interval", Interval.nullable()),
                ("dead_letter_table", Utf8.nullable()),
                ("lambda", Utf8),
            ],
            Self::Queries => vec![
                ("id", Uint64),
                ("user", Utf8.nullable()),
                ("client", Utf8.nullable()),
                ("interface", Utf8),
                ("kind", Utf8),
                ("started", Timestamp),
                ("elapsed", Interval),
                ("row_count", Uint64.nullable()),
                ("cancelled", Bool),
                ("text", Utf8),
            ],
            Self::Objects => vec![("path", Utf8), ("kind", Utf8)],
            Self::Properties => vec![("path", Utf8), ("kind", Utf8), ("name", Utf8), ("value", Utf8)],
            Self::Consumers => vec![
                ("topic", Utf8),
                ("consumer", Utf8),
                ("partition", Uint32),
                ("committed_offset", Uint64),
                ("end_offset", Uint64),
                ("lag", Uint64),
                ("expired", Uint64),
                ("important", Bool),
                ("transfer", Utf8.nullable()),
            ],
            Self::TopicPartitions => vec![
                ("topic", Utf8),
                ("partition", Uint32),
                ("start_offset", Uint64),
                ("end_offset", Uint64),
                ("bytes", Uint64),
                ("last_write_time", Timestamp.nullable()),
            ],
            Self::TablePartitions => vec![
                ("path", Utf8),
                ("partition", Uint32),
                ("first_key", Utf8.nullable()),
                ("row_count", Uint64),
                ("bytes", Uint64),
            ],
            // These are named as in YDB.
            Self::Users => vec![("Sid", Utf8), ("IsEnabled", Bool), ("HasPassword", Bool)],
            Self::Groups => vec![("Sid", Utf8)],
            Self::GroupMembers => vec![("GroupSid", Utf8), ("MemberSid", Utf8)],
            Self::Permissions => vec![("Path", Utf8), ("Sid", Utf8), ("Permission", Utf8)],
            Self::Owners => vec![("Path", Utf8), ("Sid", Utf8)],
            Self::Nodes => crate::cluster::node_columns(),
            Self::PartitionStats => vec![
                ("OwnerId", Uint64),
                ("PathId", Uint64),
                ("PartIdx", Uint64),
                ("DataSize", Uint64),
                ("RowCount", Uint64),
                ("Path", Utf8),
                ("NodeId", Uint32),
            ],
            Self::Search => return search_columns(),
            Self::Status => return crate::lake::status_columns().into(),
            Self::Columns => vec![
                ("path", Utf8),
                ("position", Uint32),
                ("name", Utf8),
                ("type", Utf8),
                ("key", Uint32.nullable()),
                ("field", Utf8.nullable()),
                ("policy", Utf8.nullable()),
                ("physical_table", Utf8.nullable()),
            ],
            Self::Functions => {
                vec![("function_name", Utf8), ("function_group", Utf8), ("signature", Utf8), ("summary", Utf8)]
            }
        };
        columns.into_iter().map(|(name, ty)| Column::new(name, ty)).collect()
    }

    /// With a `path`, the rows about other objects may be left out.
    pub fn read(self, server: &ServerState, transaction: &mut Transaction, path: Option<&str>) -> Result<RecordBatch> {
        let rows = match self {
            Self::Transfers => transfers(&server.transfers, transaction)?,
            Self::Queries => server.running.list(transaction).into_iter().map(query).collect(),
            Self::Objects => objects(transaction),
            Self::Properties => crate::properties::rows(transaction, path)?,
            Self::Columns => columns(transaction, path),
            Self::Search | Self::Status | Self::Nodes => Vec::new(),
            Self::Users => users(transaction),
            Self::Groups | Self::GroupMembers => groups(transaction, matches!(self, Self::GroupMembers))?,
            Self::Permissions | Self::Owners => permissions(transaction, matches!(self, Self::Owners))?,
            Self::Consumers => consumers(transaction)?,
            Self::TopicPartitions => topic_partitions(transaction)?,
            Self::TablePartitions => table_partitions(transaction)?,
            Self::PartitionStats => partition_stats(transaction)?,
            Self::Functions => weir_yql::functions()
                .map(|own| [own.name, own.group, own.signature, own.summary].map(text).into())
                .collect(),
        };
        self.batch(rows)
    }

    pub fn batch(self, rows: Vec<Row>) -> Result<RecordBatch> {
        batch_of(&self.columns(), rows)
    }
}

pub fn batch_of(columns: &[Column], mut rows: Vec<Row>) -> Result<RecordBatch> {
    let array = |(at, column): (usize, &Column)| array_of(&column.ty, &mut rows.iter_mut().map(|row| row[at].take()));
    Ok(RecordBatch::try_new(arrow_schema(columns), columns.iter().enumerate().map(array).collect::<Result<_>>()?)?)
}

fn transfers(scheduler: &Scheduler, transaction: &mut Transaction) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for transfer in transaction.transfers() {
        let own = describe_transfer(scheduler, transaction, &transfer)?;
        rows.push(vec![
            text(&transfer.path),
            text(format!("{:?}", own.state)),
            text(own.source),
            text(own.target),
            text(own.consumer),
            number(own.lag),
            number(own.dead_letters),
            own.error.and_then(text),
            own.stopped_at.and_then(|(partition, _)| number(partition)),
            own.stopped_at.and_then(|(_, offset)| number(offset)),
            number(own.batch_size_bytes),
            own.flush_interval.and_then(|interval| number(interval.as_micros() as u64)),
            own.dead_letter_table.and_then(text),
            text(own.lambda),
        ]);
    }
    Ok(rows)
}

fn query(own: RunningQuery) -> Row {
    let started = own.started.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    vec![
        number(own.id),
        own.user.and_then(text),
        own.client.and_then(text),
        text(own.interface),
        text(own.kind),
        number(started.as_micros() as u64),
        number(own.elapsed.as_micros() as u64),
        own.rows.and_then(number),
        Some(Value::Bool(own.is_cancelled)),
        text(own.text),
    ]
}

fn objects(transaction: &Transaction) -> Vec<Row> {
    let (mut rows, mut directories) = (Vec::new(), vec![String::new()]);
    while let Some(directory) = directories.pop() {
        for entry in transaction.list(&directory).into_iter().flatten() {
            let (path, kind) = match &entry {
                Entry::Directory(name) => {
                    let path = if directory.is_empty() { name.clone() } else { format!("{directory}/{name}") };
                    (&*directories.push_mut(path), "directory")
                }
                Entry::Table(table) => {
                    let feeds = transaction.changefeeds(table.id);
                    rows.extend(feeds.iter().map(|feed| vec![text(&feed.path), text("changefeed")]));
                    (&table.path, "table")
                }
                Entry::View(view) => (&view.path, "view"),
                Entry::Topic(topic) => (&topic.path, "topic"),
                Entry::Transfer(transfer) => (&transfer.path, "transfer"),
            };
            rows.push(vec![text(path), text(kind)]);
        }
    }
    let system = SystemTable::NAMED.iter().filter(|(_, table)| !matches!(table, SystemTable::Search));
    rows.extend(system.map(|(path, _)| vec![text(path), text("system")]));
    rows
}

fn users(transaction: &Transaction) -> Vec<Row> {
    let flag = |is_so| Some(Value::Bool(is_so));
    let users = crate::accounts::users(transaction).into_iter();
    users.map(|user| vec![text(user.name), flag(user.may_log_in), flag(user.has_password)]).collect()
}

fn groups(transaction: &Transaction, with_members: bool) -> Result<Vec<Row>> {
    transaction.require_administrator("list groups")?;
    let accounts = transaction.accounts();
    if !with_members {
        return Ok(accounts.roles().filter(|role| role.login.is_none()).map(|group| vec![text(&group.name)]).collect());
    }
    let memberships = accounts.roles().flat_map(|member| {
        member.groups.iter().filter_map(|&id| Some(vec![text(&accounts.role(id)?.name), text(&member.name)]))
    });
    Ok(memberships.collect())
}

fn permissions(transaction: &Transaction, only_owners: bool) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for path in transaction.paths_with_permissions() {
        let (own, path) = (transaction.permissions(&path)?, text(weir_types::full_path(&path)));
        if only_owners {
            rows.extend(own.owner.map(|owner| vec![path, text(owner)]));
            continue;
        }
        for (role, rights) in own.granted {
            rows.extend(rights.names().into_iter().map(|name| vec![path.clone(), text(&role), text(name)]));
        }
    }
    Ok(rows)
}

fn consumers(transaction: &mut Transaction) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for topic in transaction.topics() {
        let description = describe_topic(transaction, &topic)?;
        for consumer in &description.consumers {
            for ((position, partition), index) in consumer.positions.iter().zip(&description.partitions).zip(0u32..) {
                rows.push(vec![
                    text(&topic.path),
                    text(&consumer.name),
                    number(index),
                    number(position.committed_offset),
                    number(partition.end_offset),
                    number(position.lag),
                    number(position.expired),
                    Some(Value::Bool(consumer.is_important)),
                    consumer.transfer.as_ref().and_then(text),
                ]);
            }
        }
    }
    Ok(rows)
}

fn topic_partitions(transaction: &mut Transaction) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for topic in transaction.topics() {
        for (own, index) in describe_topic(transaction, &topic)?.partitions.into_iter().zip(0u32..) {
            let [start, end, bytes] = [own.start_offset, own.end_offset, own.bytes].map(number);
            rows.push(vec![text(&topic.path), number(index), start, end, bytes, own.last_write_time.and_then(number)]);
        }
    }
    Ok(rows)
}

fn partition_stats(transaction: &mut Transaction) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for table in transaction.tables() {
        for (own, index) in transaction.statistics(table.id)?.partitions.into_iter().zip(0..) {
            let numbers = [NODE_ID.into(), table.id.0, index, own.bytes, own.rows].map(number);
            rows.push(numbers.into_iter().chain([text(weir_types::full_path(&table.path)), number(NODE_ID)]).collect());
        }
    }
    Ok(rows)
}

fn table_partitions(transaction: &mut Transaction) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for table in transaction.tables() {
        for (own, index) in partitions(transaction, &table)?.into_iter().zip(0u32..) {
            let first_key = text(own.start.join(", ")).filter(|_| index > 0);
            rows.push(vec![text(&table.path), number(index), first_key, number(own.rows), number(own.bytes)]);
        }
    }
    Ok(rows)
}

fn columns(transaction: &Transaction, path: Option<&str>) -> Vec<Row> {
    let mut rows = Vec::new();
    for table in transaction.tables().iter().filter(|table| path.is_none_or(|path| path == table.path)) {
        let (view, key) = (transaction.view_table(table.id), key_positions(table));
        let physical_table = view.as_ref().map(|view| physical_path(transaction, view));
        let columns = match transaction.views_of(table.id) {
            Some(_) => schema_of(transaction, table).declared().to_vec(),
            None => given_columns(transaction, table),
        };
        for (at, column) in columns.iter().enumerate() {
            let field = view.as_ref().map(|view| &view.fields[at]);
            rows.push(vec![
                text(&table.path),
                number(at as u32),
                text(&column.name),
                text(&column.ty),
                key.iter().position(|&own| own == at).and_then(|place| number(place as u32)),
                field.and_then(|field| text(&field.name)),
                field.and_then(|field| text(field.policy.name())),
                physical_table.as_ref().and_then(text),
            ]);
        }
    }
    rows
}
