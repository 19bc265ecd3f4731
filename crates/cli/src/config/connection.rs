//! The flags that say where a database is and how to log in, and the sources that stand behind them.

use super::file::Profiles;
use super::profile::{Authentication, Credentials, MASK, Profile, SETTINGS, address_of, only_method};
use crate::failure::Failure;
use std::fmt::Write;

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct ConnectionFlags {
    /// A server, as [grpc[s]://]host[:port]; without one, the database is local
    #[arg(short, long, value_name = "ADDRESS")]
    pub endpoint: Option<String>,
    /// The database's path, which is always /local
    #[arg(short, long, value_name = "PATH")]
    database: Option<String>,
    /// Log in as this user
    #[arg(long, value_name = "NAME", hide_short_help = true)]
    user: Option<String>,
    /// A file that holds the user's password
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    password_file: Option<String>,
    /// The user has no password
    #[arg(long, conflicts_with = "password_file", hide_short_help = true)]
    no_password: bool,
    /// Log in with the token in this file
    #[arg(long, visible_alias = "iam-token-file", value_name = "FILE", hide_short_help = true)]
    token_file: Option<String>,
    /// Log in with the refresh token in this file
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    yc_token_file: Option<String>,
    /// Log in with this key of a service account
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    sa_key_file: Option<String>,
    /// Log in by the OAuth 2 token exchange that this file describes
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    oauth2_key_file: Option<String>,
    /// Log in with a cloud machine's own credentials
    #[arg(long, hide_short_help = true)]
    use_metadata_credentials: bool,
    /// Do not log in
    #[arg(long, hide_short_help = true)]
    anonymous_auth: bool,
    /// The service that exchanges keys for tokens
    #[arg(long, value_name = "ADDRESS", hide_short_help = true)]
    iam_endpoint: Option<String>,
    /// The certificates to trust
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    ca_file: Option<String>,
    /// The client's certificate
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    client_cert_file: Option<String>,
    /// The key of the client's certificate
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    client_cert_key_file: Option<String>,
    /// A file that holds the password of that key
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    client_cert_key_password_file: Option<String>,
}

impl ConnectionFlags {
    pub fn to_profile(&self) -> Result<Profile, Failure> {
        let password = self.no_password.then(String::new);
        let credentials = Credentials { user: self.user.clone(), password, password_file: self.password_file.clone() };
        let methods = [
            (credentials != Credentials::default()).then_some(Authentication::StaticCredentials(credentials)),
            self.token_file.clone().map(Authentication::TokenFile),
            self.yc_token_file.clone().map(Authentication::YcTokenFile),
            self.sa_key_file.clone().map(Authentication::SaKeyFile),
            self.oauth2_key_file.clone().map(Authentication::Oauth2KeyFile),
            self.use_metadata_credentials.then_some(Authentication::UseMetadataCredentials),
            self.anonymous_auth.then_some(Authentication::AnonymousAuth),
        ];
        let mut profile =
            Profile { authentication: only_method(methods.into_iter().flatten().collect())?, ..Profile::default() };
        let Self { endpoint, database, iam_endpoint, ca_file, client_cert_file, client_cert_key_file, .. } = self;
        let values = [
            endpoint,
            database,
            iam_endpoint,
            ca_file,
            client_cert_file,
            client_cert_key_file,
            &self.client_cert_key_password_file,
        ];
        for (setting, value) in SETTINGS.into_iter().zip(values) {
            value.iter().try_for_each(|value| profile.set(setting, value))?;
        }
        Ok(profile)
    }
}

/// What each source says, strongest first.
pub struct Connection(Vec<(String, Profile)>);

impl Connection {
    /// The command line, the named profile, the environment, and the active profile unless one is named.
    pub fn gather(flags: &ConnectionFlags, named: Option<&str>, profiles: &Profiles) -> Result<Self, Failure> {
        let stored = |kind, name| Ok::<_, Failure>((format!("{kind} \"{name}\""), profiles.get(name)?.clone()));
        let active = profiles.active().filter(|_| named.is_none());
        let sources = [
            Some(("the command line".into(), flags.to_profile()?)),
            named.map(|name| stored("profile", name)).transpose()?,
            Some(("the environment".into(), from_environment()?)),
            active.map(|name| stored("active profile", name)).transpose()?,
        ];
        Ok(Self(sources.into_iter().flatten().collect()))
    }

    pub fn command_line(&self) -> &Profile {
        &self.0[0].1
    }

    pub fn merged(&self) -> Profile {
        self.0.iter().fold(Profile::default(), |merged, (_, profile)| merged.or(profile.clone()))
    }

    /// The setting's value, and the name of its source.
    pub fn get(&self, setting: &str) -> Option<(&str, &str)> {
        self.0.iter().find_map(|(source, profile)| Some((profile.get(setting)?, source.as_str())))
    }

    /// The lines of `config info`.
    pub fn describe(&self, with_sources: bool, show_secrets: bool) -> Result<String, Failure> {
        let mut lines = Vec::new();
        let add_settings = |lines: &mut Vec<_>, settings: &[&'static str]| {
            for (setting, (value, source)) in settings.iter().filter_map(|&setting| Some((setting, self.get(setting)?)))
            {
                lines.push((
                    setting.to_owned(),
                    if setting == "endpoint" { address_of(value)? } else { value.into() },
                    source,
                ));
            }
            Ok::<_, Failure>(())
        };
        add_settings(&mut lines, &SETTINGS[..2])?;
        let merged = self.merged();
        for (key, value) in login_lines(merged.authentication.as_ref(), show_secrets)? {
            let gives = |profile: &Profile| {
                login_lines(profile.authentication.as_ref(), false)
                    .is_ok_and(|lines| lines.iter().any(|(own, _)| *own == key))
            };
            let source = self.0.iter().find(|(_, profile)| gives(profile)).map_or("", |(source, _)| source);
            lines.push((key, value, source));
        }
        add_settings(&mut lines, &SETTINGS[2..])?;
        let mut text = String::new();
        for (key, value, source) in lines {
            let _ = if with_sources {
                writeln!(text, "{key}: {value}\n  from {source}")
            } else {
                writeln!(text, "{key}: {value}")
            };
        }
        if with_sources {
            let method = merged.authentication.unwrap_or(Authentication::AnonymousAuth).parts().0;
            let _ = writeln!(text, "current auth method: {method}");
        }
        Ok(text)
    }
}

fn login_lines(login: Option<&Authentication>, show_secrets: bool) -> Result<Vec<(String, String)>, Failure> {
    use Authentication::*;
    let inline = |key: &str, secret: &String| (key.to_owned(), if show_secrets { secret.clone() } else { MASK.into() });
    let in_file = |key, path: &String| {
        let read = if show_secrets { std::fs::read_to_string(path) } else { Ok(String::new()) };
        let secret = read.map_err(|error| Failure::Misuse(format!("cannot read {path}: {error}")))?;
        Ok::<_, Failure>(inline(key, &secret.trim_end().into()))
    };
    Ok(match login {
        None | Some(AnonymousAuth) => vec![],
        Some(UseMetadataCredentials) => vec![("use-metadata-credentials".into(), "true".into())],
        Some(login @ (SaKeyFile(path) | Oauth2KeyFile(path))) => vec![(login.parts().0, path.clone())],
        Some(YdbToken(token) | IamToken(token)) => vec![inline("token", token)],
        Some(YcToken(token)) => vec![inline("yc-token", token)],
        Some(TokenFile(path)) => vec![in_file("token", path)?],
        Some(YcTokenFile(path)) => vec![in_file("yc-token", path)?],
        Some(StaticCredentials(Credentials { user, password, password_file })) => {
            let password = password
                .iter()
                .filter(|password| !password.is_empty())
                .map(|password| Ok(inline("password", password)));
            let user = user.iter().map(|user| Ok(("user".into(), user.clone())));
            user.chain(password)
                .chain(password_file.iter().map(|path| in_file("password", path)))
                .collect::<Result<_, _>>()?
        }
    })
}

fn from_environment() -> Result<Profile, Failure> {
    let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    let credentials =
        Credentials { user: variable("YDB_USER"), password: variable("YDB_PASSWORD"), password_file: None };
    let methods = [
        variable("IAM_TOKEN").map(Authentication::IamToken),
        variable("YC_TOKEN").map(Authentication::YcToken),
        variable("USE_METADATA_CREDENTIALS")
            .filter(|value| value == "1")
            .map(|_| Authentication::UseMetadataCredentials),
        variable("SA_KEY_FILE").map(Authentication::SaKeyFile),
        variable("YDB_TOKEN").map(Authentication::YdbToken),
        (credentials != Credentials::default()).then_some(Authentication::StaticCredentials(credentials)),
        variable("YDB_OAUTH2_KEY_FILE").map(Authentication::Oauth2KeyFile),
    ];
    let mut profile = Profile { authentication: methods.into_iter().flatten().next(), ..Profile::default() };
    for setting in SETTINGS.into_iter().filter(|setting| setting.ends_with("-file")) {
        let name = format!("YDB_{}", setting.to_uppercase().replace('-', "_"));
        variable(&name).iter().try_for_each(|path| profile.set(setting, path))?;
    }
    Ok(profile)
}
