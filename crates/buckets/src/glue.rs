//! The Glue catalog: where a table's files are, partition by partition.

use crate::aws::Aws;
use crate::request::{Call, not_understood};
use crate::runtime::spawn;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::Arc;
use weir_types::{ErrorKind, Result, bail, error};

const MAX_EXPRESSION_CHARACTERS: usize = 2048;
const MAX_PARTITIONS: usize = 1_000_000;
const MAX_LINKS: usize = 4;

pub struct GlueTable {
    place: Place,
    pub columns: Vec<GlueColumn>,
    pub partition_keys: Vec<GlueColumn>,
    /// Where the files are if there are no partition keys.
    pub location: Option<String>,
    pub requests: u64,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct GlueColumn {
    pub name: String,
    /// As Hive writes it: `bigint`, `array<string>`.
    #[serde(default, rename = "Type")]
    pub ty: String,
}

pub struct GluePartition {
    /// In the order of the partition keys.
    pub values: Vec<String>,
    pub location: String,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Place {
    catalog_id: Option<String>,
    database_name: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Table {
    partition_keys: Option<Vec<GlueColumn>>,
    table_type: Option<String>,
    parameters: Option<BTreeMap<String, Value>>,
    target_table: Option<Place>,
    storage_descriptor: Option<Storage>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Storage {
    columns: Option<Vec<GlueColumn>>,
    location: Option<String>,
    input_format: Option<String>,
}

impl Storage {
    fn check_format(&self) -> Result<()> {
        match self.input_format.as_deref().filter(|name| !name.is_empty()) {
            Some(name) if !name.contains("Parquet") || name.contains("Hoodie") => {
                bail!(Unsupported, "it is read with {name}, and only plain Parquet is supported")
            }
            _ => Ok(()),
        }
    }
}

impl Table {
    /// These kinds keep their list of files elsewhere, so reading their directories would give wrong rows.
    fn check_kind(&self) -> Result<()> {
        let parameter = |name: &str| self.parameters.as_ref()?.get(name)?.as_str().map(str::to_lowercase);
        let kinds = [parameter("table_type"), parameter("spark.sql.sources.provider"), parameter("classification")];
        if let Some(kind) = kinds.iter().flatten().find(|kind| ["iceberg", "delta", "hudi"].contains(&&kind[..])) {
            bail!(Unsupported, "{kind} tables are not supported");
        } else if self.table_type.as_deref().is_some_and(|kind| kind.ends_with("VIEW")) {
            bail!(Unsupported, "it is a view, and only tables are supported");
        } else if parameter("projection.enabled").is_some_and(|value| value == "true") {
            bail!(Unsupported, "partition projection is not supported; use parquet_scan on the table's location");
        }
        Ok(())
    }
}

impl Aws {
    pub async fn glue_table(self: &Arc<Self>, database: &str, name: &str) -> Result<GlueTable> {
        #[derive(Deserialize)]
        struct Answer {
            #[serde(rename = "Table")]
            table: Table,
        }
        let mut place = Place { catalog_id: None, database_name: database.to_lowercase(), name: name.to_lowercase() };
        for requests in 1..=MAX_LINKS as u64 {
            let request =
                json!({"CatalogId": place.catalog_id, "DatabaseName": place.database_name, "Name": place.name});
            let table = self.glue::<Answer>("GetTable", request).await?.table;
            if let Some(target) = table.target_table {
                place = target;
                continue;
            }
            table.check_kind()?;
            let storage = table.storage_descriptor.unwrap_or_default();
            storage.check_format()?;
            let (columns, partition_keys) =
                (storage.columns.unwrap_or_default(), table.partition_keys.unwrap_or_default());
            let location = storage.location.filter(|location| !location.is_empty());
            return Ok(GlueTable { place, columns, partition_keys, location, requests });
        }
        bail!(BadRequest, "its links to other tables form a loop")
    }

    /// The partitions that pass `expression`, and perhaps others.
    pub async fn glue_partitions(
        self: &Arc<Self>,
        table: &mut GlueTable,
        expression: Option<String>,
    ) -> Result<Vec<GluePartition>> {
        let expression = expression.filter(|text| text.chars().count() <= MAX_EXPRESSION_CHARACTERS);
        match self.partitions_where(table, expression.as_deref()).await {
            // Catalogs differ in what they can evaluate.
            Err(error) if expression.is_some() && error.kind == ErrorKind::BadRequest => {
                self.partitions_where(table, None).await
            }
            outcome => outcome,
        }
    }

    async fn partitions_where(
        self: &Arc<Self>,
        table: &mut GlueTable,
        expression: Option<&str>,
    ) -> Result<Vec<GluePartition>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Page {
            partitions: Option<Vec<Partition>>,
            next_token: Option<String>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Partition {
            values: Vec<String>,
            storage_descriptor: Option<Storage>,
        }
        let (mut partitions, mut token) = (Vec::new(), None);
        loop {
            let Place { catalog_id, database_name, name } = &table.place;
            let request = json!({
                "CatalogId": catalog_id, "DatabaseName": database_name, "TableName": name, "Expression": expression,
                "MaxResults": 1000, "ExcludeColumnSchema": true, "NextToken": token,
            });
            let page: Page = self.glue("GetPartitions", request).await?;
            table.requests += 1;
            for Partition { values, storage_descriptor } in page.partitions.unwrap_or_default() {
                let storage = storage_descriptor.unwrap_or_default();
                let location = storage.check_format().and_then(|()| match storage.location {
                    _ if values.len() != table.partition_keys.len() => bail!(BadRequest, "it has not one value a key"),
                    location => {
                        location.filter(|own| !own.is_empty()).ok_or_else(|| error!(BadRequest, "it has no location"))
                    }
                });
                let location = location.map_err(|error| error.context(format_args!("partition {values:?}")))?;
                partitions.push(GluePartition { values, location });
            }
            match page.next_token.filter(|next| !next.is_empty()) {
                None => return Ok(partitions),
                next if next == token => return Err(not_understood()),
                _ if partitions.len() > MAX_PARTITIONS => bail!(Unsupported, "it has over {MAX_PARTITIONS} partitions"),
                next => token = next,
            }
        }
    }

    async fn glue<T: DeserializeOwned>(self: &Arc<Self>, action: &str, mut request: Value) -> Result<T> {
        request.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        let (own, target) = (self.clone(), format!("AWSGlue.{action}"));
        let answer = spawn(async move {
            let client = &own.client;
            let call = Call {
                service: "glue",
                region: &client.settings.region,
                url: client.endpoint("glue", &client.settings.glue_endpoint) + "/",
                headers: &[("content-type", "application/x-amz-json-1.1"), ("x-amz-target", &target)],
                body: Some(request.to_string()),
            };
            client.send(&client.http, &call, own.credentials.get().await?.as_deref()).await
        });
        serde_json::from_slice(&answer.await?).map_err(|_| not_understood())
    }
}
