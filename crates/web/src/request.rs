//! What a client may send.

use serde::Deserialize;
use serde_json::{Map, Value};
use weir_formats::BinaryStrings;
use weir_types::{Error, Result, bail, error};

/// What BoilingData calls a request that has no id of its own.
pub const NO_ID: &str = "reqIdNotFound";
const MAX_ID_BYTES: usize = 256;
const MAX_WINDOW: usize = 1024;

/// Options that would change the answer, with what to do instead.
const REFUSED: [(&str, &str); 3] = [
    ("outputs", "use `weir export` to write files"),
    ("bdStsToken", "share data with GRANT"),
    ("shareInfo", "share data with GRANT"),
];

pub enum Request {
    Query(Box<Query>),
    Login(Login),
    Cancel,
    /// The client has handled so many more `DATA` messages.
    Ack(usize),
    Ping,
}

#[derive(Default, Deserialize)]
pub struct Login {
    pub username: Option<String>,
    pub password: Option<String>,
    pub token: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Layout {
    #[default]
    Rows,
    Columns,
}

pub struct Query {
    pub sql: String,
    pub keys: Vec<String>,
    pub parameters: Value,
    /// Rows to pass over, in each key's result.
    pub scan_cursor: u64,
    pub layout: Layout,
    pub binary: BinaryStrings,
    /// How many `DATA` messages may be unacknowledged. `None` leaves it to the socket.
    pub window: Option<usize>,
    pub logs_each_key: bool,
    pub tags: Value,
    /// The names of options that change nothing here.
    pub idle_options: Vec<String>,
}

/// A message that cannot be run.
pub struct Refusal {
    pub error: Error,
    /// Its client waits for an ending.
    pub is_query: bool,
}

struct Fields(Map<String, Value>);

impl Fields {
    /// A null is as good as absent. The error never repeats the value, which may be a secret.
    fn take<T: for<'de> Deserialize<'de>>(&mut self, name: &str, expected: &str) -> Result<Option<T>> {
        let value = self.0.shift_remove(name).unwrap_or_default();
        serde_json::from_value(value).map_err(|_| error!(BadRequest, "`{name}` must be {expected}"))
    }
}

/// With the message's `requestId`.
pub fn parse(text: &[u8]) -> (Option<String>, Result<Request, Refusal>) {
    let refusal = |error, is_query| Refusal { error, is_query };
    let mut fields = match serde_json::from_slice(text) {
        Ok(Value::Object(fields)) => Fields(fields),
        Ok(_) => return (None, Err(refusal(error!(BadRequest, "a message must be a JSON object"), false))),
        Err(cause) => return (None, Err(refusal(error!(BadRequest, "a message is not JSON: {cause}"), false))),
    };
    let id = match fields.take::<String>("requestId", "a string") {
        Ok(Some(id)) if id.len() > MAX_ID_BYTES => Err(error!(BadRequest, "`requestId` may have {MAX_ID_BYTES} bytes")),
        other => other,
    };
    let kind = fields.take::<String>("messageType", "a string");
    let is_query = kind.as_ref().is_ok_and(|kind| kind.as_deref().is_none_or(|kind| kind == "SQL_QUERY"));
    let request = id.clone().and(kind).and_then(|kind| match kind.as_deref().unwrap_or("SQL_QUERY") {
        "SQL_QUERY" => query(fields).map(|query| Request::Query(query.into())),
        "LOGIN" => {
            let mut text = |name| fields.take(name, "a string");
            Ok(Request::Login(Login {
                username: text("username")?,
                password: text("password")?,
                token: text("token")?,
            }))
        }
        "CANCEL" => Ok(Request::Cancel),
        "ACK" => Ok(Request::Ack(fields.take("batches", "a count")?.unwrap_or(1).min(MAX_WINDOW))),
        "PING" => Ok(Request::Ping),
        _ => bail!(BadRequest, "`messageType` must be SQL_QUERY, LOGIN, CANCEL, ACK or PING"),
    });
    (id.unwrap_or_default(), request.map_err(|error| refusal(error, is_query)))
}

fn query(mut fields: Fields) -> Result<Query> {
    let hooks: Map<String, Value> = fields.take("jsHooks", "an object")?.unwrap_or_default();
    if let Some((name, _)) = hooks.iter().find(|(_, code)| !is_empty(code)) {
        bail!(Unsupported, "jsHooks.{name} is not supported: Weir runs no JavaScript; shape the rows in SQL");
    }
    if let Some(engine) = fields.take::<String>("engine", "a string")?.filter(|own| !own.eq_ignore_ascii_case("DUCKDB"))
    {
        bail!(Unsupported, "the engine {engine} is not supported; Weir reads DuckDB's SQL");
    }
    if let Some((name, advice)) = REFUSED.iter().find(|(name, _)| fields.0.get(*name).is_some_and(|own| !is_empty(own)))
    {
        bail!(Unsupported, "`{name}` is not supported; {advice}");
    }
    let window = fields.take("window", "a count")?;
    if window.is_some_and(|window| !(1..=MAX_WINDOW).contains(&window)) {
        bail!(BadRequest, "`window` must be from 1 to {MAX_WINDOW}");
    }
    // The original SDK sends these with every query. The size matters only with `splitAccess`.
    fields.0.retain(|name, _| !matches!(name.as_str(), "callbacks" | "splitSizeMB"));
    Ok(Query {
        sql: fields.take("sql", "a string")?.ok_or_else(|| error!(BadRequest, "a query needs `sql`"))?,
        keys: fields.take("keys", "an array of strings")?.unwrap_or_default(),
        parameters: fields.take("parameters", "an array or an object")?.unwrap_or_default(),
        scan_cursor: fields.take("scanCursor", "a count of rows")?.unwrap_or(0),
        layout: fields.take("layout", r#""rows" or "columns""#)?.unwrap_or_default(),
        binary: fields.take("binary", r#""unicode" or "base64""#)?.unwrap_or_default(),
        logs_each_key: fields
            .take::<String>("logLevel", "a string")?
            .is_some_and(|own| own == "debug" || own == "trace"),
        tags: fields.take("tags", "an array")?.unwrap_or_default(),
        window,
        idle_options: fields
            .0
            .into_iter()
            .filter(|(_, value)| !is_empty(value))
            .map(|(name, _)| name)
            .take(16)
            .collect(),
    })
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.is_empty(),
        _ => false,
    }
}
