//! From connection settings to a way of reaching a server.

use super::connection::Connection;
use super::profile::{self, Authentication, address_of};
use crate::failure::Failure;
use crate::prompt;
use std::path::Path;
use std::sync::Arc;
use weir_auth::tls::{self, Identity};
use weir_auth::{Connector, Credentials, Endpoint};
use weir_types::access::Secret;

impl Connection {
    /// `None` if no source gives an endpoint.
    pub fn connector(&self) -> Result<Option<Connector>, Failure> {
        let Some((endpoint, _)) = self.get("endpoint") else {
            // Whoever types a login expects that user's rights, and would get the administrator's.
            if !matches!(self.command_line().authentication, None | Some(Authentication::AnonymousAuth)) {
                return Err(misuse("a login needs --endpoint; on the local database you are the administrator"));
            }
            return Ok(None);
        };
        let with_tls = ["ca-file", "client-cert-file"].into_iter().find_map(|name| Some((name, self.get(name)?.1)));
        if let Some((name, source)) = with_tls.filter(|_| endpoint.starts_with("grpc://")) {
            return Err(misuse(format!(
                "{source} gives a {name}, which needs grpcs://, but the endpoint is {endpoint}"
            )));
        }
        Ok(Some(Connector::new(self.endpoint(endpoint)?, self.credentials()?)))
    }

    fn endpoint(&self, endpoint: &str) -> Result<Endpoint, Failure> {
        let (address, path) = (address_of(endpoint)?, |name| self.get(name).map(|(path, _)| Path::new(path)));
        if endpoint.starts_with("grpc://") {
            return Ok(Endpoint::Network { address, tls: None });
        } else if path("client-cert-key-password-file").is_some() {
            return Err(misuse("a key with a password is not supported; `openssl pkey` writes it without one"));
        }
        let identity = match (path("client-cert-file"), path("client-cert-key-file")) {
            (Some(certificate), key) => Some(Identity { certificate, key: key.unwrap_or(certificate) }),
            (None, Some(_)) => return Err(misuse("--client-cert-key-file needs --client-cert-file")),
            (None, None) => None,
        };
        Ok(Endpoint::Network { address, tls: Some(Arc::new(tls::for_client(path("ca-file"), identity)?)) })
    }

    fn credentials(&self) -> Result<Credentials, Failure> {
        use Authentication::*;
        Ok(match self.merged().authentication {
            None | Some(AnonymousAuth) => Credentials::None,
            Some(YdbToken(token) | IamToken(token)) => Credentials::Token(Secret(token.trim().into())),
            Some(TokenFile(path)) => match read(&path)?.trim() {
                "" => return Err(misuse(format!("{path} is empty, and should hold a token"))),
                token => Credentials::Token(Secret(token.into())),
            },
            Some(StaticCredentials(profile::Credentials { user, password, password_file })) => {
                let user = user.ok_or_else(|| misuse("a password needs --user"))?;
                let password = match (password, password_file) {
                    (Some(password), _) => Secret(password),
                    (_, Some(path)) => read_password(path)?,
                    _ => prompt::secret(&format!("Password for {user}:"), "--password-file or YDB_PASSWORD")?,
                };
                Credentials::Password { user, password }
            }
            Some(SaKeyFile(path)) => {
                // The parser's own message could quote the key.
                let damaged = |cause: serde_json::Error| {
                    let line = cause.line();
                    misuse(format!(
                        "{path}:{line}: a key file is JSON with `id`, `service_account_id` and `private_key`"
                    ))
                };
                let key = serde_json::from_str(&read(&path)?).map_err(damaged)?;
                Credentials::Key(key, self.get("iam-endpoint").map(|(own, _)| self.endpoint(own)).transpose()?)
            }
            Some(other @ (YcToken(_) | YcTokenFile(_) | Oauth2KeyFile(_) | UseMetadataCredentials)) => {
                let advice = "log in with --user, --token-file, --sa-key-file or --client-cert-file";
                return Err(misuse(format!("{} is not supported; {advice}", other.parts().0)));
            }
        })
    }
}

/// The line break that an editor adds is not part of it.
pub fn read_password(path: impl AsRef<Path>) -> Result<Secret, Failure> {
    Ok(Secret(read(path)?.trim_end_matches(['\r', '\n']).into()))
}

fn read(path: impl AsRef<Path>) -> Result<String, Failure> {
    let unreadable = |cause| misuse(format!("cannot read {}: {cause}", path.as_ref().display()));
    Ok(std::fs::read_to_string(&path).map_err(unreadable)?.trim_start_matches('\u{feff}').into())
}

fn misuse(message: impl Into<String>) -> Failure {
    Failure::Misuse(message.into())
}
