//! Signed requests for what `object_store` has no call for, and the errors of all requests.

use crate::runtime::{MAX_REQUESTS, turn};
use crate::settings::{Settings, Source};
use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use http::StatusCode;
use object_store::aws::{AwsAuthorizer, AwsCredential};
use object_store::client::{HttpClient, HttpConnector, HttpRequestBody, ReqwestConnector};
use object_store::{BackoffConfig, Certificate, ClientOptions, RetryConfig};
use serde::de::DeserializeOwned;
use std::error::Error as StdError;
use std::time::{Duration, Instant};
use weir_types::{Error, ErrorKind, Result, error};

const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const RETRY_FOR: Duration = Duration::from_secs(120);
const REQUEST_TIME: Duration = Duration::from_secs(60);
const EVERY_HOST: &str = "*,0.0.0.0/0,::/0";
const LOOPBACK: &str = "localhost,127.0.0.0/8,::1";

pub(crate) struct Client {
    pub settings: Settings,
    pub http: HttpClient,
}

pub(crate) struct Call<'a> {
    pub service: &'static str,
    pub region: &'a str,
    pub url: String,
    pub headers: &'a [(&'static str, &'a str)],
    /// With one, the call is a POST.
    pub body: Option<String>,
}

impl Client {
    pub fn new(settings: Settings) -> Result<Self> {
        // Naming a proxy, even one that no host uses, keeps the server's own variables from choosing another.
        let (proxy, excluded) = match &settings.proxy {
            Some(proxy) => (&proxy[..], format!("{LOOPBACK},{}", settings.no_proxy)),
            None => ("http://localhost", EVERY_HOST.into()),
        };
        let mut options = (ClientOptions::new().with_allow_http(true).with_timeout(REQUEST_TIME))
            .with_pool_max_idle_per_host(MAX_REQUESTS)
            .with_proxy_url(proxy)
            .with_proxy_excludes(excluded);
        if let Some(path) = &settings.ca_bundle {
            let unreadable =
                |cause: &dyn StdError| error!(BadRequest, "cannot read AWS_CA_BUNDLE {}: {cause}", path.display());
            let bundle = std::fs::read(path).map_err(|cause| unreadable(&cause))?;
            let certificates = Certificate::from_pem_bundle(&bundle).map_err(|cause| unreadable(&cause))?;
            options = certificates.into_iter().fold(options, ClientOptions::with_root_certificate);
        }
        let http = ReqwestConnector::default().connect(&options);
        Ok(Self {
            http: http.map_err(|cause| error!(BadRequest, "the proxy or certificates are unusable: {cause}"))?,
            settings,
        })
    }

    pub fn endpoint(&self, service: &str, configured: &Option<String>) -> String {
        configured.clone().unwrap_or_else(|| amazon(service, &self.settings.region))
    }

    pub fn retries(&self) -> RetryConfig {
        let backoff = BackoffConfig { init_backoff: FIRST_PAUSE, max_backoff: LONGEST_PAUSE, base: 3.0 };
        RetryConfig { backoff, max_retries: self.settings.max_attempts - 1, retry_timeout: RETRY_FOR }
    }

    /// Gives the body of the answer. Every call here can be repeated without harm.
    pub async fn send(&self, http: &HttpClient, call: &Call<'_>, signer: Option<&AwsCredential>) -> Result<Bytes> {
        // The jitter adds up to as much again.
        let pauses = (ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_max_delay(LONGEST_PAUSE / 2))
            .with_max_times(self.settings.max_attempts - 1)
            .with_jitter();
        let started = Instant::now();
        let may_pass = |error: &Error| {
            matches!(error.kind, ErrorKind::Unavailable | ErrorKind::Overloaded) && started.elapsed() <= RETRY_FOR
        };
        (|| self.send_once(http, call, signer)).retry(pauses).when(may_pass).await
    }

    async fn send_once(&self, http: &HttpClient, call: &Call<'_>, signer: Option<&AwsCredential>) -> Result<Bytes> {
        let mut request = http::Request::builder().uri(&call.url).method(call.body.as_ref().map_or("GET", |_| "POST"));
        request = call.headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let body = call.body.clone().map_or_else(HttpRequestBody::empty, Into::into);
        let mut request = request.body(body).map_err(|cause| error!(BadRequest, "{cause}"))?;
        // Credentials are fetched by requests that hold a turn already.
        let _turn = if call.service == "sts" { None } else { Some(turn().await) };
        if let Some(signer) = signer {
            AwsAuthorizer::new(signer, call.service, call.region).authorize(&mut request, None);
        }
        let (head, body) = http.execute(request).await.map_err(|cause| unreachable_server(&cause))?.into_parts();
        let body = body.bytes().await.map_err(|cause| unreachable_server(&cause))?;
        if head.status.is_success() {
            Ok(body)
        } else {
            Err(self.refusal(head.status, &String::from_utf8_lossy(&body)))
        }
    }

    /// A missing thing is `Scheme`, and one that is no longer the version asked for is `Aborted`.
    fn refusal(&self, status: StatusCode, body: &str) -> Error {
        let json = serde_json::from_str::<serde_json::Value>(body).unwrap_or_default();
        let field = |tag: &str, names: [&str; 2]| {
            let element = body.split_once(&format!("<{tag}>")).and_then(|(_, rest)| rest.split('<').next());
            element.or_else(|| names.iter().find_map(|name| json[name].as_str())).unwrap_or_default()
        };
        let code = field("Code", ["__type", "code"]).rsplit('#').next().unwrap_or_default();
        let message: String = field("Message", ["Message", "message"]).chars().take(300).collect();
        let said = [&status.as_u16().to_string(), code, &message].join(" ");
        let said = said.trim_end();
        match (status.as_u16(), code) {
            (_, "NoSuchBucket") => error!(Scheme, "the bucket does not exist"),
            (404, _) | (_, "EntityNotFoundException") => error!(Scheme, "it does not exist"),
            (409 | 412, _) => Error::changed_meanwhile(),
            (401 | 403, _) | (_, "AccessDeniedException") if self.settings.source == Source::Nobody => error!(
                Unauthorized,
                "access is denied ({said}), and no credentials were found; set AWS_ACCESS_KEY_ID and \
                AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
            ),
            (401 | 403, _) | (_, "AccessDeniedException") => error!(Unauthorized, "access is denied ({said})"),
            (429 | 503, _) | (_, "Throttling" | "ThrottlingException") => {
                error!(Overloaded, "the server kept asking to slow down ({said})")
            }
            (501, _) => error!(Unsupported, "the server does not support the request ({said})"),
            (408 | 500.., _) | (_, "RequestTimeout" | "InternalServiceException" | "OperationTimeoutException") => {
                error!(Unavailable, "the server kept failing ({said})")
            }
            _ => error!(BadRequest, "the server refused the request ({said})"),
        }
    }

    /// The library tells a status only in the text of its innermost error.
    pub fn explain(&self, error: &object_store::Error) -> Error {
        let causes = || std::iter::successors(Some(error as &(dyn StdError + 'static)), |cause| (*cause).source());
        if let Some(own) = causes().find_map(|cause| cause.downcast_ref::<Error>()) {
            return own.clone();
        }
        let text = error.to_string();
        let answer = text.split_once("status code: ").and_then(|(_, rest)| Some((rest.get(..3)?.parse().ok()?, rest)));
        match answer {
            Some((status, body)) => self.refusal(status, body),
            None if text.contains("redirect") => error!(BadRequest, "the bucket is in another region; set AWS_REGION"),
            None => unreachable_server(error),
        }
    }
}

pub(crate) fn amazon(service: &str, region: &str) -> String {
    format!("https://{service}.{region}.amazonaws.com{}", if region.starts_with("cn-") { ".cn" } else { "" })
}

fn unreachable_server(error: &(dyn StdError + 'static)) -> Error {
    let root = std::iter::successors(Some(error), |cause| (*cause).source()).last().unwrap_or(error);
    error!(Unavailable, "the server gave no answer ({root}); check AWS_ENDPOINT_URL and AWS_REGION")
}

pub(crate) fn xml<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    quick_xml::de::from_reader(body).map_err(|_| not_understood())
}

pub(crate) fn not_understood() -> Error {
    error!(BadRequest, "the server's answer is not that of an AWS service; check AWS_ENDPOINT_URL")
}
