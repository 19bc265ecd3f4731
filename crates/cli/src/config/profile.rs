//! A profile: where a database is and how to log in, in the layout of YDB's configuration file.

use crate::failure::Failure;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Printed in place of a secret.
pub const MASK: &str = "********";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Profile {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub authentication: Option<Authentication>,
    /// Those of [`SETTINGS`], and whatever else the file had.
    #[serde(flatten)]
    pub settings: BTreeMap<String, serde_json::Value>,
}

/// The settings that are plain text, in the order in which they print.
pub const SETTINGS: [&str; 7] = [
    "endpoint",
    "database",
    "iam-endpoint",
    "ca-file",
    "client-cert-file",
    "client-cert-key-file",
    "client-cert-key-password-file",
];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "method", content = "data", rename_all = "kebab-case")]
pub enum Authentication {
    StaticCredentials(Credentials),
    TokenFile(String),
    YcTokenFile(String),
    SaKeyFile(String),
    Oauth2KeyFile(String),
    YdbToken(String),
    IamToken(String),
    YcToken(String),
    UseMetadataCredentials,
    AnonymousAuth,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Credentials {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password_file: Option<String>,
}

impl Authentication {
    /// The method of this name, with its path or token.
    fn named(method: &str, data: Option<&str>) -> Option<Self> {
        serde_json::from_value(serde_json::json!({"method": method, "data": data})).ok()
    }

    /// The method's name, and its path or token.
    pub fn parts(&self) -> (String, Option<String>) {
        let fields = serde_json::json!(self);
        (fields["method"].as_str().unwrap_or_default().into(), fields["data"].as_str().map(Into::into))
    }

    pub fn is_secret(&self) -> bool {
        matches!(self, Self::YdbToken(_) | Self::IamToken(_) | Self::YcToken(_))
    }

    /// A user and a password may come from different sources; any other method stands alone.
    pub fn or(self, fallback: Option<&Self>) -> Self {
        match (self, fallback) {
            (Self::StaticCredentials(own), Some(Self::StaticCredentials(other))) => {
                let secret = if own.password.is_some() || own.password_file.is_some() { &own } else { other };
                let user = own.user.clone().or(other.user.clone());
                Self::StaticCredentials(Credentials { user, ..secret.clone() })
            }
            (own, _) => own,
        }
    }
}

impl Profile {
    pub fn get(&self, setting: &str) -> Option<&str> {
        self.settings.get(setting)?.as_str()
    }

    /// Checks the value. An endpoint that ends in `/?database=PATH` sets both.
    pub fn set(&mut self, setting: &str, mut value: &str) -> Result<(), Failure> {
        if setting == "endpoint" {
            if let Some((endpoint, database)) = value.split_once("?database=") {
                self.set("database", database)?;
                value = endpoint.trim_end_matches('/');
            }
            address_of(value)?;
        } else if setting == "database" && !value.starts_with('/') {
            return Err(Failure::Misuse(format!("the database path `{value}` must start with `/`")));
        }
        self.settings.insert(setting.into(), value.into());
        Ok(())
    }

    /// Fills whatever is not set here from `fallback`.
    pub fn or(mut self, fallback: Self) -> Self {
        for (setting, value) in fallback.settings {
            self.settings.entry(setting).or_insert(value);
        }
        let own = self.authentication.take().map(|own| own.or(fallback.authentication.as_ref()));
        Self { authentication: own.or(fallback.authentication), ..self }
    }

    /// The lines of `config profile get`.
    pub fn describe(&self, show_secrets: bool) -> String {
        let secret = |text: &str| if show_secrets || text.is_empty() { text.to_owned() } else { MASK.into() };
        let line =
            |indent: &str, key: &str, value: Option<String>| value.map(|value| format!("{indent}{key}: {value}\n"));
        let settings =
            |keys: &[&str]| keys.iter().filter_map(|key| line("  ", key, self.get(key).map(Into::into))).collect();
        let login = self.authentication.as_ref().map(|login| match (login, login.parts()) {
            (Authentication::StaticCredentials(credentials), (method, _)) => {
                let Credentials { user, password, password_file } = credentials.clone();
                let parts =
                    [("user", user), ("password", password.as_deref().map(secret)), ("password file", password_file)];
                format!(
                    "  {method}\n{}",
                    parts.map(|(key, value)| line("    ", key, value).unwrap_or_default()).concat()
                )
            }
            (_, (method, None)) => format!("  {method}\n"),
            (_, (method, Some(data))) => {
                format!("  {method}: {}\n", if login.is_secret() { secret(&data) } else { data })
            }
        });
        [settings(&SETTINGS[..2]), login.unwrap_or_default(), settings(&SETTINGS[2..])].concat()
    }

    /// Reads what [`Self::describe`] prints. Also gives the name of a secret that was masked, and so left out.
    pub fn parse(text: &str) -> Result<(Self, Option<String>), Failure> {
        let (mut profile, mut masked, mut seen) = (Self::default(), None, Vec::new());
        let (mut credentials, mut methods) = (Credentials::default(), Vec::new());
        for line in text.lines().map(str::trim) {
            let (key, value) =
                line.split_once(':').map_or((line, None), |(key, value)| (key.trim(), Some(value.trim())));
            match (key, value) {
                (_, Some(MASK)) => masked = Some(key.into()),
                (_, Some(value)) if SETTINGS.contains(&key) => profile.set(key, value)?,
                ("user", Some(user)) => credentials.user = Some(user.into()),
                ("password", Some(password)) => credentials.password = Some(password.into()),
                ("password-file" | "password file", Some(path)) => credentials.password_file = Some(path.into()),
                _ => match Authentication::named(&key.replace("iam-token-file", "token-file"), value) {
                    Some(method) => methods.push(method),
                    None => continue,
                },
            }
            if seen.contains(&key) {
                return Err(Failure::Misuse(format!("the input gives `{key}` twice")));
            }
            seen.push(key);
        }
        methods
            .extend((credentials != Credentials::default()).then_some(Authentication::StaticCredentials(credentials)));
        profile.authentication = only_method(methods)?;
        Ok((profile, masked))
    }
}

pub fn only_method(mut methods: Vec<Authentication>) -> Result<Option<Authentication>, Failure> {
    match &methods[..] {
        [first, second, ..] => Err(Failure::Misuse(format!(
            "give one way to log in, not both {} and {}",
            first.parts().0,
            second.parts().0
        ))),
        _ => Ok(methods.pop()),
    }
}

/// The `host:port` of an endpoint.
pub fn address_of(endpoint: &str) -> Result<String, Failure> {
    let malformed = || Failure::Misuse(format!("the endpoint `{endpoint}` is not of the form [grpc[s]://]host[:port]"));
    let address = match endpoint.split_once("://") {
        Some(("grpc" | "grpcs", address)) => address.trim_end_matches('/'),
        Some(_) => return Err(malformed()),
        None => endpoint,
    };
    // The colons of an IPv6 address are inside brackets.
    match address.rsplit(']').next().unwrap_or_default().split_once(':') {
        _ if address.is_empty() || address.starts_with(':') => Err(malformed()),
        Some((_, port)) => port.parse::<u16>().map(|_| address.into()).map_err(|_| malformed()),
        None => Ok(format!("{address}:2135")),
    }
}
