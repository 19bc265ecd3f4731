//! YDB's messages that carry bulk data, with that data left as bytes. On the wire they are the same.

use crate::proto::operations::{Operation, OperationParams};
use crate::proto::table_stats::QueryStats;
use crate::proto::{Type, TypedValue, formats, query, table};
use bytes::Bytes;
use prost::Message;

/// The reply of any call that answers with an operation.
#[derive(Clone, PartialEq, Message)]
pub struct OperationResponse {
    #[prost(message, optional, tag = "1")]
    pub operation: Option<Operation>,
}

/// `ExecuteQueryResponsePart`, without its status.
#[derive(Clone, PartialEq, Message)]
pub struct QueryPart {
    #[prost(int64, tag = "3")]
    pub result_set_index: i64,
    #[prost(bytes = "vec", optional, tag = "4")]
    pub result_set: Option<Vec<u8>>,
    #[prost(message, optional, boxed, tag = "5")]
    pub exec_stats: Option<Box<QueryStats>>,
    #[prost(message, optional, tag = "6")]
    pub tx_meta: Option<query::TransactionMeta>,
}

/// `FetchScriptResultsResponse`, without its status.
#[derive(Clone, PartialEq, Message)]
pub struct ScriptPage {
    #[prost(int64, tag = "3")]
    pub result_set_index: i64,
    #[prost(bytes = "vec", tag = "4")]
    pub result_set: Vec<u8>,
    #[prost(string, tag = "5")]
    pub next_fetch_token: String,
}

/// `ExecuteQueryResult`
#[derive(Clone, PartialEq, Message)]
pub struct DataQueryResult {
    #[prost(bytes = "vec", repeated, tag = "1")]
    pub result_sets: Vec<Vec<u8>>,
    #[prost(message, optional, tag = "2")]
    pub tx_meta: Option<table::TransactionMeta>,
    #[prost(message, optional, tag = "3")]
    pub query_meta: Option<table::QueryMeta>,
    #[prost(message, optional, tag = "4")]
    pub query_stats: Option<QueryStats>,
}

/// `ReadRowsResponse`, without its status.
#[derive(Clone, PartialEq, Message)]
pub struct FoundRows {
    #[prost(bytes = "vec", tag = "3")]
    pub result_set: Vec<u8>,
}

/// `ReadTableResponse` or `ExecuteScanQueryPartialResponse`, without its status.
#[derive(Clone, PartialEq, Message)]
pub struct ScanPart {
    #[prost(message, optional, tag = "3")]
    pub result: Option<ScanResult>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ScanResult {
    #[prost(bytes = "vec", optional, tag = "1")]
    pub result_set: Option<Vec<u8>>,
    #[prost(message, optional, boxed, tag = "6")]
    pub query_stats: Option<Box<QueryStats>>,
}

/// A `TypedValue` that is a list. Its items would take some 30 times their size if all were decoded at once.
#[derive(Clone, PartialEq, Message)]
pub struct EncodedRows {
    #[prost(message, optional, tag = "1")]
    pub r#type: Option<Type>,
    #[prost(message, optional, tag = "2")]
    pub value: Option<EncodedItems>,
}

#[derive(Clone, PartialEq, Message)]
pub struct EncodedItems {
    #[prost(bytes = "bytes", repeated, tag = "12")]
    pub items: Vec<Bytes>,
}

/// `BulkUpsertRequest`. The server reads it with [`EncodedRows`].
#[derive(Clone, PartialEq, Message)]
pub struct BulkUpsert<Rows: Message + Default + std::fmt::Debug = TypedValue> {
    #[prost(string, tag = "1")]
    pub table: String,
    #[prost(message, optional, tag = "2")]
    pub rows: Option<Rows>,
    #[prost(message, optional, tag = "3")]
    pub operation_params: Option<OperationParams>,
    #[prost(message, optional, tag = "7")]
    pub arrow_batch_settings: Option<formats::ArrowBatchSettings>,
    #[prost(message, optional, tag = "8")]
    pub csv_settings: Option<formats::CsvSettings>,
    #[prost(bytes = "bytes", tag = "1000")]
    pub data: Bytes,
}
