//! A caller's AWS settings, from its environment and its shared `config` and `credentials` files.
//!
//! The order is that of the AWS command line: a variable, then the credentials file, then the config file.

use ini::{Ini, ParseOption};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use weir_types::{Error, Result, bail, error};

const MAX_ROLES_IN_CHAIN: usize = 8;

/// It holds secrets, so it cannot be printed.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Settings {
    pub source: Source,
    pub region: String,
    pub s3_endpoint: Option<String>,
    pub glue_endpoint: Option<String>,
    pub sts_endpoint: Option<String>,
    /// `None` leaves the choice to the endpoint and the bucket's name.
    pub virtual_hosts: Option<bool>,
    pub max_attempts: usize,
    pub ca_bundle: Option<PathBuf>,
    pub proxy: Option<String>,
    pub no_proxy: String,
}

/// Where credentials come from.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Source {
    /// Requests are not signed, which is enough for a public bucket.
    Nobody,
    Keys {
        id: String,
        secret: String,
        token: Option<String>,
    },
    Process {
        command: String,
        environment: Vec<(OsString, OsString)>,
    },
    Role {
        arn: String,
        session: Option<String>,
        external_id: Option<String>,
        base: Box<Source>,
    },
    WebIdentity {
        arn: String,
        session: Option<String>,
        token_file: PathBuf,
    },
}

/// Nested settings are named `parent.child`.
type Section = BTreeMap<String, String>;

struct Sources<'a> {
    environment: &'a [(OsString, OsString)],
    directory: &'a Path,
    /// By the names that the config file gives them: `profile x`, `services y`.
    sections: BTreeMap<String, Section>,
}

impl Settings {
    /// Relative paths start at `directory`.
    pub fn read(environment: &[(OsString, OsString)], directory: &Path) -> Result<Self> {
        let mut sources = Sources { environment, directory, sections: BTreeMap::new() };
        sources.load("AWS_CONFIG_FILE", "config", "")?;
        sources.load("AWS_SHARED_CREDENTIALS_FILE", "credentials", "profile ")?;
        let named = sources.variable(&["AWS_PROFILE", "AWS_DEFAULT_PROFILE"]);
        let none = Section::new();
        let profile = match &named {
            Some(name) if name != "default" => sources.profile(name)?,
            _ => sources.profile("default").unwrap_or(&none),
        };
        let get = |variables: &[&str], key: &str| sources.variable(variables).or_else(|| profile.get(key).cloned());
        let ignores_endpoints = get(&["AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"], "ignore_configured_endpoint_urls")
            .is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let services = profile.get("services").and_then(|name| sources.sections.get(&format!("services {name}")));
        let endpoint = |service: &str| {
            let key = format!("{service}.endpoint_url");
            let found = (sources
                .variable(&[&format!("AWS_ENDPOINT_URL_{}", service.to_uppercase()), "AWS_ENDPOINT_URL"]))
            .or_else(|| services?.get(&key).cloned())
            .or_else(|| profile.get(&key).or(profile.get("endpoint_url")).cloned());
            found.filter(|_| !ignores_endpoints).map(|url| checked_endpoint(&url)).transpose()
        };
        let max_attempts = match get(&["AWS_MAX_ATTEMPTS"], "max_attempts") {
            Some(text) => (text.parse().ok().filter(|&count| count > 0))
                .ok_or_else(|| error!(BadRequest, "AWS_MAX_ATTEMPTS must be a number from 1 up, not {text:?}"))?,
            None => 10,
        };
        let region = get(&["AWS_REGION", "AWS_DEFAULT_REGION"], "region").unwrap_or_else(|| "us-east-1".into());
        if !is_region(&region) {
            bail!(BadRequest, "{region:?} is not the name of an AWS region");
        }
        let s3_endpoint = endpoint("s3")?;
        let is_plain = s3_endpoint.as_ref().is_some_and(|url| url.starts_with("http:"));
        Ok(Self {
            source: sources.source(named.as_deref().unwrap_or("default"), profile)?,
            region,
            s3_endpoint,
            glue_endpoint: endpoint("glue")?,
            sts_endpoint: endpoint("sts")?,
            virtual_hosts: match profile.get("s3.addressing_style").map(String::as_str) {
                None | Some("auto") => None,
                Some("virtual") => Some(true),
                Some("path") => Some(false),
                Some(other) => bail!(BadRequest, "addressing_style must be auto, path or virtual, not {other:?}"),
            },
            max_attempts,
            ca_bundle: get(&["AWS_CA_BUNDLE"], "ca_bundle").map(|path| directory.join(path)),
            proxy: sources.variable(if is_plain {
                &["http_proxy", "HTTP_PROXY"]
            } else {
                &["https_proxy", "HTTPS_PROXY"]
            }),
            no_proxy: sources.variable(&["no_proxy", "NO_PROXY"]).unwrap_or_default(),
        })
    }
}

pub(crate) fn is_region(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

fn checked_endpoint(text: &str) -> Result<String> {
    let is_plain =
        |url: &url::Url| matches!(url.scheme(), "http" | "https") && url.query().is_none() && url.fragment().is_none();
    match url::Url::parse(text).ok().filter(is_plain) {
        Some(url) if !url.username().is_empty() || url.password().is_some() => {
            bail!(BadRequest, "an AWS endpoint cannot hold a user or a password; set AWS_ACCESS_KEY_ID instead")
        }
        Some(url) if url.as_str().parse::<http::Uri>().is_ok() => Ok(url.as_str().trim_end_matches('/').into()),
        _ => bail!(BadRequest, "the AWS endpoint {text:?} is not a URL such as http://localhost:9000"),
    }
}

impl Sources<'_> {
    /// The first of these that is set and not empty.
    fn variable(&self, names: &[&str]) -> Option<String> {
        let value = |name: &&str| self.environment.iter().find(|(own, _)| own == name)?.1.to_str();
        names.iter().filter_map(value).find(|value| !value.is_empty()).map(Into::into)
    }

    fn load(&mut self, variable: &str, default_name: &str, prefix: &str) -> Result<()> {
        let given = self.variable(&[variable]).unwrap_or_else(|| format!("~/.aws/{default_name}"));
        let path = match (given.strip_prefix("~/"), self.variable(&["HOME"])) {
            (Some(rest), Some(home)) => Path::new(&home).join(rest),
            (Some(_), None) => return Ok(()),
            (None, _) => self.directory.join(given),
        };
        let text = match std::fs::read_to_string(&path) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(()),
            read => read.map_err(|error| Error::io(format_args!("cannot read {}", path.display()), error))?,
        };
        let options = ParseOption { enabled_quote: false, enabled_escape: false, ..ParseOption::default() };
        // The parser's own message could quote a secret.
        let file = Ini::load_from_str_opt(&without_nesting(&text), options)
            .map_err(|error| error!(BadRequest, "{}:{}: this is not an AWS setting", path.display(), error.line))?;
        for (name, properties) in &file {
            let name = name.unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ");
            let name = if name == "default" { "profile default".into() } else { format!("{prefix}{name}") };
            let given = properties.iter().filter(|(_, value)| !value.is_empty());
            self.sections.entry(name).or_default().extend(given.map(|(key, value)| (key.to_lowercase(), value.into())));
        }
        Ok(())
    }

    fn profile(&self, name: &str) -> Result<&Section> {
        let found = self.sections.get(&format!("profile {name}"));
        found.ok_or_else(|| {
            error!(BadRequest, "the AWS profile `{name}` is in neither the config nor the credentials file")
        })
    }

    fn source(&self, name: &str, profile: &Section) -> Result<Source> {
        let variable = |name| self.variable(&[name]);
        if let Some(keys) = keys(&|key| self.variable(&[&key.to_uppercase()]))? {
            Ok(keys)
        } else if let Some((arn, file)) = variable("AWS_ROLE_ARN").zip(variable("AWS_WEB_IDENTITY_TOKEN_FILE")) {
            let token_file = self.directory.join(file);
            Ok(Source::WebIdentity { arn, session: variable("AWS_ROLE_SESSION_NAME"), token_file })
        } else {
            self.source_of_profile(name, profile, 0)
                .map_err(|error| error.context(format_args!("AWS profile `{name}`")))
        }
    }

    fn source_of_profile(&self, name: &str, profile: &Section, depth: usize) -> Result<Source> {
        let get = |key: &str| profile.get(key).cloned();
        let (own_keys, session) = (keys(&get)?, get("role_session_name"));
        if let Some(arn) = get("role_arn").filter(|_| depth == 0 || own_keys.is_none()) {
            if let Some(file) = get("web_identity_token_file") {
                return Ok(Source::WebIdentity { arn, session, token_file: self.directory.join(file) });
            }
            let base = match get("source_profile") {
                _ if profile.contains_key("mfa_serial") => bail!(Unsupported, "mfa_serial is not supported; {EXPORT}"),
                _ if depth == MAX_ROLES_IN_CHAIN => bail!(BadRequest, "its source_profile settings form a loop"),
                Some(base) if base == name && own_keys.is_some() => own_keys.unwrap_or(Source::Nobody),
                Some(base) => self.source_of_profile(&base, self.profile(&base)?, depth + 1)?,
                None => bail!(Unsupported, "role_arn needs source_profile or web_identity_token_file; {EXPORT}"),
            };
            return Ok(Source::Role { arn, session, external_id: get("external_id"), base: base.into() });
        }
        match (own_keys, get("credential_process")) {
            (Some(keys), _) => Ok(keys),
            (None, Some(command)) => {
                // These differ from one command of a shell to the next, and would make each a stranger to the cache.
                let is_lasting = |(name, _): &&(OsString, _)| !["_", "PWD", "OLDPWD"].iter().any(|own| name == own);
                Ok(Source::Process {
                    command,
                    environment: self.environment.iter().filter(is_lasting).cloned().collect(),
                })
            }
            _ if profile.keys().any(|key| key.starts_with("sso_") || key == "login_session") => {
                bail!(Unsupported, "single sign-on is not supported; {EXPORT}")
            }
            _ => Ok(Source::Nobody),
        }
    }
}

const EXPORT: &str = "run `eval \"$(aws configure export-credentials --format env)\"` first";

fn keys(get: &dyn Fn(&str) -> Option<String>) -> Result<Option<Source>> {
    match (get("aws_access_key_id"), get("aws_secret_access_key")) {
        (Some(id), Some(secret)) => Ok(Some(Source::Keys { id, secret, token: get("aws_session_token") })),
        (None, None) => Ok(None),
        _ => bail!(BadRequest, "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY must be set together"),
    }
}

/// Turns the indented settings under `s3 =` into plain ones, such as `s3.endpoint_url`.
fn without_nesting(text: &str) -> String {
    let mut parent = None;
    let plain = text.lines().map(|line| {
        let (setting, indent) = (line.trim(), line.len() - line.trim_start().len());
        match parent {
            _ if setting.is_empty() || setting.starts_with(['#', ';']) => "\n".into(),
            Some((name, above)) if indent > above => format!("{name}.{setting}\n"),
            _ => {
                parent =
                    setting.split_once('=').filter(|(_, value)| value.is_empty()).map(|(key, _)| (key.trim(), indent));
                format!("{setting}\n")
            }
        }
    });
    plain.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(config: &str, variables: &[(&str, &str)]) -> Result<Settings> {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("config"), config).unwrap();
        let variables = variables.iter().chain(&[("AWS_CONFIG_FILE", "config")]);
        Settings::read(
            &variables.map(|(name, value)| (name.into(), value.into())).collect::<Vec<_>>(),
            directory.path(),
        )
    }

    #[test]
    fn a_variable_comes_before_a_service_and_that_before_its_profile() {
        let config = "[default]\nservices = own\nendpoint_url = http://all.test\n\
            [services own]\ns3 =\n  # nested\n  endpoint_url = http://s3.test/\n";
        let endpoints =
            |variables| read(config, variables).map(|own| [own.s3_endpoint, own.glue_endpoint].map(Option::unwrap));
        assert_eq!(endpoints(&[]).unwrap(), ["http://s3.test", "http://all.test"]);
        assert_eq!(
            endpoints(&[("AWS_ENDPOINT_URL_S3", "http://set.test")]).unwrap(),
            ["http://set.test", "http://all.test"]
        );
    }

    #[test]
    fn roles_that_lead_to_each_other_are_refused() {
        let config = "[default]\nrole_arn = a\nsource_profile = b\n[profile b]\nrole_arn = b\nsource_profile = default";
        assert!(read(config, &[]).err().unwrap().message.ends_with("form a loop"));
    }
}
