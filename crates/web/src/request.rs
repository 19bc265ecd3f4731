//! What a client may send.

use serde::Deserialize;
use serde_json::{Map, Value};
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

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Binary {
    #[default]
    Unicode,
    Base64,
    /// For people: text, with `\xFF` for each byte that is none.
    Escaped,
}

pub enum Job {
    Sql(Sql),
    Yql(Yql),
    /// The id of a running query, of any interface.
    Cancel(u64),
}

pub struct Sql {
    pub text: String,
    pub keys: Vec<String>,
    pub parameters: Value,
    /// Rows to pass over, in each key's result.
    pub scan_cursor: u64,
}

pub struct Yql {
    pub text: String,
    pub parameters: Map<String, Value>,
    pub is_read_only: bool,
    pub only_explains: bool,
    /// Of each result set.
    pub max_rows: Option<usize>,
}

pub struct Query {
    pub job: Job,
    pub layout: Layout,
    pub binary: Binary,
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
    let is_query = kind.as_ref().is_ok_and(|kind| matches!(kind.as_deref(), None | Some("SQL_QUERY" | "CANCEL_QUERY")));
    let request = id.clone().and(kind).and_then(|kind| match kind.as_deref().unwrap_or("SQL_QUERY") {
        "SQL_QUERY" => query(statement(&mut fields)?, fields),
        "CANCEL_QUERY" => {
            let id = fields.take("queryId", "an id from `.sys/queries`")?;
            query(Job::Cancel(id.ok_or_else(|| error!(BadRequest, "CANCEL_QUERY needs `queryId`"))?), fields)
        }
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
        _ => bail!(BadRequest, "`messageType` must be SQL_QUERY, LOGIN, CANCEL, CANCEL_QUERY, ACK or PING"),
    });
    (id.unwrap_or_default(), request.map_err(|error| refusal(error, is_query)))
}

fn statement(fields: &mut Fields) -> Result<Job> {
    let hooks: Map<String, Value> = fields.take("jsHooks", "an object")?.unwrap_or_default();
    if let Some((name, _)) = hooks.iter().find(|(_, code)| !is_empty(code)) {
        bail!(Unsupported, "jsHooks.{name} is not supported: Weir runs no JavaScript; shape the rows in SQL");
    }
    let engine = fields.take("engine", "a string")?.unwrap_or_else(|| "DUCKDB".to_owned());
    let is_yql = engine.eq_ignore_ascii_case("YQL");
    if !is_yql && !engine.eq_ignore_ascii_case("DUCKDB") {
        bail!(Unsupported, "the engine {engine} is not supported; use DUCKDB or YQL");
    }
    if let Some((name, advice)) = REFUSED.iter().find(|(name, _)| fields.0.get(*name).is_some_and(|own| !is_empty(own)))
    {
        bail!(Unsupported, "`{name}` is not supported; {advice}");
    }
    let text = fields.take("sql", "a string")?.ok_or_else(|| error!(BadRequest, "a query needs `sql`"))?;
    let keys: Vec<_> = fields.take("keys", "an array of strings")?.unwrap_or_default();
    let scan_cursor = fields.take("scanCursor", "a count of rows")?.unwrap_or(0);
    let is_read_only = fields.take("readOnly", "true or false")?.unwrap_or(false);
    let only_explains = fields.take("explain", "true or false")?.unwrap_or(false);
    let max_rows = fields.take("maxRows", "a count of rows")?;
    if !is_yql {
        if only_explains || max_rows.is_some() {
            bail!(BadRequest, "`explain` and `maxRows` are for the engine YQL; use EXPLAIN and LIMIT");
        }
        let parameters = fields.take("parameters", "an array or an object")?.unwrap_or_default();
        return Ok(Job::Sql(Sql { text, keys, parameters, scan_cursor }));
    } else if !keys.is_empty() || scan_cursor > 0 {
        bail!(BadRequest, "`keys` and `scanCursor` are for the engine DUCKDB");
    }
    let parameters = fields.take("parameters", "an object, for YQL")?.unwrap_or_default();
    Ok(Job::Yql(Yql { text, parameters, is_read_only, only_explains, max_rows }))
}

fn query(job: Job, mut fields: Fields) -> Result<Request> {
    let window = fields.take("window", "a count")?;
    if window.is_some_and(|window| !(1..=MAX_WINDOW).contains(&window)) {
        bail!(BadRequest, "`window` must be from 1 to {MAX_WINDOW}");
    }
    // The original SDK sends these with every query. The size matters only with `splitAccess`.
    fields.0.retain(|name, _| !matches!(name.as_str(), "callbacks" | "splitSizeMB"));
    let query = Query {
        job,
        layout: fields.take("layout", r#""rows" or "columns""#)?.unwrap_or_default(),
        binary: fields.take("binary", r#""unicode", "base64" or "escaped""#)?.unwrap_or_default(),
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
    };
    Ok(Request::Query(query.into()))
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
