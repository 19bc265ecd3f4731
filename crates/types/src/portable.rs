//! Arrow's values inside messages between nodes. Each module is for `#[serde(with = ..)]`, and uses Arrow's stream format.

use crate::{Result, error};
use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

fn write(batch: &RecordBatch) -> Result<Bytes> {
    let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
    writer.write(batch)?;
    Ok(writer.into_inner()?.into())
}

fn read(bytes: &[u8]) -> Result<RecordBatch> {
    Ok(StreamReader::try_new(bytes, None)?.next().ok_or_else(|| error!(Internal, "a message lacks its rows"))??)
}

pub mod batch {
    use super::*;

    pub fn serialize<S: Serializer>(batch: &RecordBatch, serializer: S) -> Result<S::Ok, S::Error> {
        write(batch).map_err(ser::Error::custom)?.serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<RecordBatch, D::Error> {
        read(&Bytes::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

pub mod array {
    use super::*;
    use arrow::array::ArrayRef;

    pub fn serialize<S: Serializer>(array: &ArrayRef, serializer: S) -> Result<S::Ok, S::Error> {
        let batch = RecordBatch::try_from_iter_with_nullable([("", array.clone(), true)]);
        batch::serialize(&batch.map_err(ser::Error::custom)?, serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ArrayRef, D::Error> {
        Ok(batch::deserialize(deserializer)?.column(0).clone())
    }
}

pub mod schema {
    use super::*;
    use arrow::datatypes::SchemaRef;

    pub fn serialize<S: Serializer>(schema: &SchemaRef, serializer: S) -> Result<S::Ok, S::Error> {
        batch::serialize(&RecordBatch::new_empty(schema.clone()), serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SchemaRef, D::Error> {
        Ok(batch::deserialize(deserializer)?.schema())
    }
}

/// For where an attribute cannot reach, as inside a list.
#[derive(Clone, Serialize, Deserialize)]
pub struct Array(#[serde(with = "array")] pub arrow::array::ArrayRef);
