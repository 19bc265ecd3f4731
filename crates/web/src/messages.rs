//! What the server sends, apart from rows.

use crate::login::Welcome;
use axum::extract::ws::Message;
use serde_json::{Value, json};
use std::time::{Duration, SystemTime};
use weir_engine::CacheEvent;
use weir_types::{Column, Error, ErrorKind};

/// The original SDK knows these by their prefixed names only.
#[derive(Clone, Copy)]
pub enum Level {
    Warn,
    Info,
    Debug,
}

fn message(value: &Value) -> Message {
    Message::Text(value.to_string().into())
}

pub fn millis(time: Duration) -> f64 {
    time.as_micros() as f64 / 1000.0
}

pub fn log(id: Option<&str>, level: Level, text: &str) -> Message {
    let level = ["LOG_WARN", "LOG_INFO", "LOG_DEBUG"][level as usize];
    message(&json!({ "messageType": "LOG_MESSAGE", "requestId": id, "logLevel": level, "logMessage": text }))
}

pub fn error(id: Option<&str>, key: Option<&str>, error: &Error) -> Message {
    let status = if error.kind == ErrorKind::Unauthenticated { "UNAUTHENTICATED" } else { error.kind.status() };
    let mut value = json!({
        "messageType": "LOG_MESSAGE", "requestId": id, "logLevel": "ERROR", "logMessage": error.message, "status": status,
    });
    if let Some(key) = key {
        value["key"] = key.into();
    }
    if let Some(position) = error.position {
        value["position"] = json!(position);
    }
    message(&value)
}

pub fn info(id: &str, info: Value) -> Message {
    message(&json!({ "messageType": "INFO", "requestId": id, "info": info }))
}

pub fn result_set(id: &str, index: usize, columns: &[Column]) -> Message {
    let columns: Value = columns.iter().map(|own| json!({ "name": own.name, "type": own.ty.to_string() })).collect();
    message(&json!({ "messageType": "RESULT_SET", "requestId": id, "index": index, "columns": columns }))
}

pub fn result_set_end(id: &str, index: usize, is_truncated: bool) -> Message {
    message(&json!({ "messageType": "RESULT_SET_END", "requestId": id, "index": index, "truncated": is_truncated }))
}

pub fn dataset(id: Option<&str>, event: &CacheEvent) -> Message {
    let event = json!({ "dataset": event.key, "status": event.state.name() });
    message(&json!({ "messageType": "LAMBDA_EVENT", "requestId": id, "lambdaEvent": event }))
}

/// The warning for a caller whose login failed, and who goes on without one.
pub fn fallback(welcome: &Welcome) -> Option<Message> {
    let Welcome::Anonymous(refusal) = welcome else { return None };
    Some(log(None, Level::Warn, &format!("{refusal}; going on without a login, which this server allows")))
}

pub fn welcome(welcome: &Welcome) -> Message {
    let mut value = json!({ "messageType": "LOGGED_IN" });
    if let Welcome::Token(token, expires) = welcome {
        value["token"] = token.as_str().into();
        if let Some(expires) = expires {
            value["expiresInSeconds"] = expires.duration_since(SystemTime::now()).unwrap_or_default().as_secs().into();
        }
    }
    message(&value)
}

pub fn pong() -> Message {
    message(&json!({ "messageType": "PONG" }))
}
