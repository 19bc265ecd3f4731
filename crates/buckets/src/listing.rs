//! Listing objects and buckets, through every page.
//!
//! `object_store` gives up on a whole listing at one key that it cannot name, and takes a folder's marker for a
//! file, so these requests are Weir's own.

use crate::aws::{Aws, Bucket};
use crate::objects::Version;
use crate::request::{Call, not_understood, xml};
use crate::runtime::spawn;
use chrono::{DateTime, Utc};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Deserialize;
use std::sync::Arc;
use weir_types::{Result, bail};

const MAX_OBJECTS: usize = 2_000_000;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Default)]
pub struct Listing {
    /// In the order of their keys.
    pub objects: Vec<Listed>,
    /// Each ends in `/`.
    pub directories: Vec<String>,
    pub requests: u64,
}

pub struct Listed {
    pub key: String,
    pub version: Version,
    pub modified: Option<DateTime<Utc>>,
    pub storage_class: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct BucketName {
    pub name: String,
    pub creation_date: Option<DateTime<Utc>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Page {
    #[serde(default)]
    contents: Vec<Content>,
    #[serde(default)]
    common_prefixes: Vec<Prefix>,
    is_truncated: bool,
    next_continuation_token: Option<String>,
    encoding_type: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Content {
    key: String,
    size: u64,
    e_tag: String,
    last_modified: Option<DateTime<Utc>>,
    storage_class: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Prefix {
    prefix: String,
}

fn parameter(name: &str, value: &str) -> String {
    format!("{name}={}", utf8_percent_encode(value, RESERVED))
}

impl Bucket {
    /// What starts with `prefix`. Unless it `descends`, what lies past another `/` is given as directories.
    pub async fn list(&self, prefix: &str, descends: bool) -> Result<Listing> {
        self.check_reach(prefix)?;
        let query = format!("list-type=2&encoding-type=url&{}", parameter("prefix", prefix));
        let query = if descends { query } else { query + "&delimiter=%2F" };
        let (mut listing, mut token) = (Listing::default(), String::new());
        loop {
            let page: Page = xml(&self.query(query.clone() + &token).await?)?;
            let is_encoded = page.encoding_type.is_some_and(|encoding| encoding == "url");
            let decoded = |key: String| match is_encoded {
                true => percent_decode_str(&key.replace('+', " ")).decode_utf8_lossy().into_owned(),
                false => key,
            };
            listing.requests += 1;
            listing.directories.extend(page.common_prefixes.into_iter().map(|own| decoded(own.prefix)));
            listing.objects.extend(page.contents.into_iter().map(|own| Listed {
                key: decoded(own.key),
                version: Version::new(&own.e_tag, own.size),
                modified: own.last_modified,
                storage_class: own.storage_class,
            }));
            if listing.objects.len() + listing.directories.len() > MAX_OBJECTS {
                bail!(BadRequest, "it holds more than {MAX_OBJECTS} objects; name a narrower part of it");
            } else if !page.is_truncated {
                listing.objects.retain(|object| object.key.starts_with(prefix) && self.reaches(&object.key));
                listing.directories.retain(|directory| self.reaches(directory));
                listing.objects.sort_by(|left, right| left.key.cmp(&right.key));
                return Ok(listing);
            }
            let next = page.next_continuation_token.map(|next| format!("&{}", parameter("continuation-token", &next)));
            token = next.filter(|next| *next != token).ok_or_else(not_understood)?;
        }
    }
}

impl Aws {
    pub async fn bucket_names(self: Arc<Self>) -> Result<Vec<BucketName>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Page {
            buckets: Buckets,
            continuation_token: Option<String>,
        }
        #[derive(Deserialize)]
        struct Buckets {
            #[serde(default, rename = "Bucket")]
            all: Vec<BucketName>,
        }
        spawn(async move {
            let (client, signer) = (&self.client, self.credentials.get().await?);
            let (mut names, mut query) = (Vec::new(), String::new());
            loop {
                let url = format!("{}/{query}", client.endpoint("s3", &client.settings.s3_endpoint));
                let call = Call { service: "s3", region: &client.settings.region, url, headers: &[], body: None };
                let page: Page = xml(&client.send(&client.http, &call, signer.as_deref()).await?)?;
                names.extend(page.buckets.all);
                let token = page.continuation_token.filter(|token| !token.is_empty());
                match token.map(|token| format!("?{}", parameter("continuation-token", &token))) {
                    Some(next) if next != query => query = next,
                    _ => return Ok(names),
                }
            }
        })
        .await
    }
}
