//! One caller's connections and credentials, shared with every caller whose settings are the same.

use crate::address::{Address, SEGMENTS_NAME, is_segment_key, path_of};
use crate::credentials::Credentials;
use crate::request::{Call, Client, amazon};
use crate::runtime::{spawn, turn};
use crate::settings::{Settings, Source, is_region};
use async_trait::async_trait;
use bytes::Bytes;
use object_store::ClientOptions;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::client::{HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService};
use object_store::path::Path;
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use std::ffi::OsString;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use weir_types::{Result, bail, error};

const KEPT_SETTINGS: usize = 64;
const KEPT_BUCKETS: usize = 1024;

pub struct Aws {
    /// Differs between any two endpoints or sets of credentials.
    pub identity: u64,
    pub(crate) client: Arc<Client>,
    pub(crate) credentials: Arc<Credentials>,
    buckets: Cache<String, Bucket>,
}

/// Its errors do not name the key; callers do.
#[derive(Clone)]
pub struct Bucket {
    connection: Arc<Connection>,
    reaches_segments: bool,
}

struct Connection {
    name: String,
    client: Arc<Client>,
    credentials: Arc<Credentials>,
    watcher: RegionWatcher,
    /// With the region that it was made for.
    store: Mutex<Option<(String, AmazonS3)>>,
}

impl Aws {
    /// It reads the settings files, whose relative paths start at `directory`, and makes no request.
    pub fn of(environment: &[(OsString, OsString)], directory: &std::path::Path) -> Result<Arc<Self>> {
        static KNOWN: LazyLock<Cache<Settings, Arc<Aws>>> = LazyLock::new(|| Cache::new(KEPT_SETTINGS));
        static NEXT_IDENTITY: AtomicU64 = AtomicU64::new(1);
        let settings = Settings::read(environment, directory)?;
        KNOWN.get_or_insert_with(&settings, || {
            let client = Arc::new(Client::new(settings.clone())?);
            let credentials = Arc::new(Credentials::new(client.clone()));
            let identity = NEXT_IDENTITY.fetch_add(1, Relaxed);
            Ok(Arc::new(Self { identity, client, credentials, buckets: Cache::new(KEPT_BUCKETS) }))
        })
    }

    /// `None` for Amazon's own.
    pub fn s3_endpoint(&self) -> Option<&str> {
        self.client.settings.s3_endpoint.as_deref()
    }

    pub fn bucket(&self, address: &Address) -> Bucket {
        self.buckets.get(&address.bucket).unwrap_or_else(|| {
            let region = Arc::new(Mutex::new(self.client.settings.region.clone()));
            let connection = Arc::new(Connection {
                name: address.bucket.clone(),
                client: self.client.clone(),
                credentials: self.credentials.clone(),
                watcher: RegionWatcher { http: self.client.http.clone(), region },
                store: Mutex::default(),
            });
            let bucket = Bucket { connection, reaches_segments: false };
            self.buckets.insert(address.bucket.clone(), bucket.clone());
            bucket
        })
    }
}

impl Bucket {
    pub fn url(&self, key: &str) -> String {
        format!("s3://{}/{key}", self.connection.name)
    }

    /// For a database's own requests, never for a path that a caller has named.
    pub fn for_segments(self) -> Self {
        Self { reaches_segments: true, ..self }
    }

    pub(crate) fn reaches(&self, key: &str) -> bool {
        self.reaches_segments || !is_segment_key(key)
    }

    pub(crate) fn check_reach(&self, key: &str) -> Result<()> {
        if !self.reaches(key) {
            bail!(BadRequest, "{SEGMENTS_NAME} holds a database's own files; use another place");
        }
        Ok(())
    }

    /// One request about an object.
    pub(crate) async fn call<T: Send + 'static, Work: Future<Output = object_store::Result<T>> + Send>(
        &self,
        key: &str,
        work: impl Fn(AmazonS3, Path) -> Work + Send + Sync + 'static,
    ) -> Result<T> {
        self.check_reach(key)?;
        let (own, path) = (self.connection.clone(), path_of(key)?);
        spawn(async move {
            let (_turn, own, path, work) = (turn().await, &own, &path, &work);
            own.in_its_region(|region| async move {
                work(own.store(&region)?, path.clone()).await.map_err(|error| own.client.explain(&error))
            })
            .await
        })
        .await
    }

    /// One request about the bucket itself.
    pub(crate) async fn query(&self, query: String) -> Result<Bytes> {
        let own = self.connection.clone();
        spawn(async move {
            let (signer, http) = (&own.credentials.get().await?, &HttpClient::new(own.watcher.clone()));
            let (own, query) = (&own, &query);
            own.in_its_region(|region| async move {
                let url = format!("{}?{query}", own.endpoint(&region));
                let call = Call { service: "s3", region: &region, url, headers: &[], body: None };
                own.client.send(http, &call, signer.as_deref()).await
            })
            .await
        })
        .await
    }
}

impl Connection {
    /// Does the work again if its failure told of another region.
    async fn in_its_region<T, Work: Future<Output = Result<T>>>(&self, work: impl Fn(String) -> Work) -> Result<T> {
        let region = || self.watcher.region.lock().clone();
        let first = region();
        match work(first.clone()).await {
            Err(_) if region() != first => work(region()).await,
            outcome => outcome,
        }
    }

    fn endpoint(&self, region: &str) -> String {
        let Settings { s3_endpoint, virtual_hosts, .. } = &self.client.settings;
        let base = s3_endpoint.clone().unwrap_or_else(|| amazon("s3", region));
        let is_host_name = self.name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        let hosted = base.replacen("://", &format!("://{}.", self.name), 1);
        match virtual_hosts.unwrap_or(s3_endpoint.is_none() && is_host_name) && url::Url::parse(&hosted).is_ok() {
            true => hosted,
            false => format!("{base}/{}", self.name),
        }
    }

    fn store(&self, region: &str) -> Result<AmazonS3> {
        let mut kept = self.store.lock();
        if let Some((_, store)) = kept.as_ref().filter(|(own, _)| own == region) {
            return Ok(store.clone());
        }
        // Without a provider of credentials, the library would ask the metadata address for some.
        let store = (AmazonS3Builder::new().with_credentials(self.credentials.clone()))
            .with_skip_signature(self.client.settings.source == Source::Nobody)
            .with_bucket_name(&self.name)
            .with_region(region)
            .with_endpoint(self.endpoint(region))
            .with_virtual_hosted_style_request(true)
            .with_retry(self.client.retries())
            .with_http_connector(self.watcher.clone())
            .build()
            .map_err(|cause| error!(BadRequest, "{cause}"))?;
        Ok(kept.insert((region.into(), store)).1.clone())
    }
}

/// Passes requests on, and notes the region that a refusal names.
#[derive(Debug, Clone)]
struct RegionWatcher {
    http: HttpClient,
    region: Arc<Mutex<String>>,
}

#[async_trait]
impl HttpService for RegionWatcher {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let response = self.http.execute(request).await?;
        let named = response.headers().get("x-amz-bucket-region").and_then(|region| region.to_str().ok());
        if let Some(region) = named.filter(|name| is_region(name) && matches!(response.status().as_u16(), 301 | 400)) {
            *self.region.lock() = region.into();
        }
        Ok(response)
    }
}

impl HttpConnector for RegionWatcher {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}
