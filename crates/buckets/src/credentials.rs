//! Credentials from a [`Source`], kept until shortly before they expire.

use crate::request::{Call, Client, xml};
use crate::settings::Source;
use async_trait::async_trait;
use chrono::{DateTime, TimeDelta, Utc};
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use serde::Deserialize;
use std::ffi::OsString;
use std::fmt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use tokio::sync::Mutex;
use weir_types::{Error, Result, bail, error};

const RENEW_BEFORE: TimeDelta = TimeDelta::minutes(5);

pub(crate) struct Credentials {
    client: Arc<Client>,
    current: Mutex<Option<(Arc<AwsCredential>, DateTime<Utc>)>>,
}

/// As both STS and a credential process give them.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Issued {
    access_key_id: String,
    secret_access_key: String,
    session_token: Option<String>,
    expiration: Option<DateTime<Utc>>,
}

impl Credentials {
    pub fn new(client: Arc<Client>) -> Self {
        Self { client, current: Mutex::default() }
    }

    /// `None` if requests go unsigned.
    pub async fn get(&self) -> Result<Option<Arc<AwsCredential>>> {
        let mut current = self.current.lock().await;
        if current.as_ref().is_none_or(|(_, renew_at)| *renew_at < Utc::now()) {
            let Some(issued) = issue(&self.client, &self.client.settings.source).await? else { return Ok(None) };
            let renew_at = issued.expiration.map(|end| end - RENEW_BEFORE.min((end - Utc::now()) / 2));
            *current = Some((Arc::new(issued.checked()?), renew_at.unwrap_or(DateTime::<Utc>::MAX_UTC)));
        }
        Ok(current.as_ref().map(|(credential, _)| credential.clone()))
    }
}

impl Issued {
    fn checked(self) -> Result<AwsCredential> {
        let mut sent = self.access_key_id.bytes().chain(self.session_token.iter().flat_map(|token| token.bytes()));
        if !sent.all(|byte| byte.is_ascii_graphic()) {
            bail!(BadRequest, "the AWS access key id or session token holds a space or an unprintable character");
        }
        Ok(AwsCredential { key_id: self.access_key_id, secret_key: self.secret_access_key, token: self.session_token })
    }
}

async fn issue(client: &Client, source: &Source) -> Result<Option<Issued>> {
    Ok(Some(match source.clone() {
        Source::Nobody => return Ok(None),
        Source::Keys { id, secret, token } => {
            Issued { access_key_id: id, secret_access_key: secret, session_token: token, expiration: None }
        }
        Source::Process { command, environment } => {
            let run = tokio::task::spawn_blocking(move || run_process(&command, environment));
            run.await.map_err(Error::internal)??
        }
        Source::Role { arn, session, external_id, base } => {
            let base = Box::pin(issue(client, &base)).await?.map(Issued::checked).transpose()?;
            assume(client, "AssumeRole", &arn, session, external_id.map(|id| ("ExternalId", id)), base).await?
        }
        Source::WebIdentity { arn, session, token_file } => {
            let token = std::fs::read_to_string(&token_file)
                .map_err(|error| Error::io(format_args!("cannot read {}", token_file.display()), error))?;
            let token = ("WebIdentityToken", token.trim().into());
            assume(client, "AssumeRoleWithWebIdentity", &arn, session, Some(token), None).await?
        }
    }))
}

fn run_process(command: &str, environment: Vec<(OsString, OsString)>) -> Result<Issued> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", command]).env_clear().envs(environment).current_dir("/").stdin(Stdio::null());
    let output = shell.output().map_err(|error| Error::io("cannot run the AWS profile's credential_process", error))?;
    if !output.status.success() {
        bail!(Unavailable, "the AWS profile's credential_process failed with {}", output.status);
    }
    let issued = serde_json::from_slice(&output.stdout);
    issued.map_err(|_| error!(BadRequest, "the AWS profile's credential_process printed no credentials"))
}

async fn assume(
    client: &Client,
    action: &str,
    arn: &str,
    session: Option<String>,
    proof: Option<(&str, String)>,
    base: Option<AwsCredential>,
) -> Result<Issued> {
    #[derive(Deserialize)]
    struct Response {
        #[serde(rename = "AssumeRoleResult", alias = "AssumeRoleWithWebIdentityResult")]
        result: Outcome,
    }
    #[derive(Deserialize)]
    struct Outcome {
        #[serde(rename = "Credentials")]
        credentials: Issued,
    }
    let body = url::form_urlencoded::Serializer::new(String::new())
        .extend_pairs([("Action", action), ("Version", "2011-06-15"), ("RoleArn", arn)])
        .append_pair("RoleSessionName", session.as_deref().unwrap_or("weir"))
        .extend_pairs(proof)
        .finish();
    let call = Call {
        service: "sts",
        region: &client.settings.region,
        url: client.endpoint("sts", &client.settings.sts_endpoint) + "/",
        headers: &[("content-type", "application/x-www-form-urlencoded")],
        body: Some(body),
    };
    let response = client.send(&client.http, &call, base.as_ref()).await.and_then(|body| xml::<Response>(&body));
    Ok(response.map_err(|error| error.context(format_args!("cannot assume the role {arn}")))?.result.credentials)
}

#[async_trait]
impl CredentialProvider for Credentials {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let found =
            self.get().await.and_then(|found| found.ok_or_else(|| error!(Unauthenticated, "no AWS credentials")));
        found.map_err(|error| object_store::Error::Generic { store: "S3", source: error.into() })
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Credentials")
    }
}
