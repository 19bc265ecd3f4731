//! `s3://bucket/key`. A key is literal: `%2F` is three characters, and `?` and `#` are ordinary ones.

use object_store::path::Path;
use std::fmt;
use weir_types::{Result, bail, error};

/// Hadoop's names for the same thing, which catalogs often hold.
const SCHEMES: [&str; 3] = ["s3", "s3a", "s3n"];
const MAX_KEY_BYTES: usize = 1024;
/// The folder that databases keep their segments under. Only a database's own requests reach it, or see it in a listing.
pub const SEGMENTS_NAME: &str = ".weir-segments";

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Address {
    pub bucket: String,
    /// Empty, or ending in `/`, for a directory.
    pub key: String,
}

/// Whether the text starts with a scheme, and so is no local path.
pub fn is_url(text: &str) -> bool {
    let is_scheme = |name: &str| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric());
    text.split_once("://").is_some_and(|(scheme, _)| is_scheme(scheme))
}

/// Some stores ignore case, or take `\` for `/`.
pub fn is_segment_key(key: &str) -> bool {
    key.split(['/', '\\']).any(|name| name.eq_ignore_ascii_case(SEGMENTS_NAME))
}

impl Address {
    pub fn parse(url: &str) -> Result<Self> {
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        if !SCHEMES.iter().any(|own| own.eq_ignore_ascii_case(scheme)) {
            bail!(Unsupported, "{scheme}:// is not supported; give a local path or s3://bucket/key");
        }
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
        if !bucket.starts_with(char::is_alphanumeric) || bucket.len() > 255 || !bucket.bytes().all(is_allowed) {
            bail!(BadRequest, "{url} does not start with the name of a bucket, as s3://bucket/key does");
        } else if key.len() > MAX_KEY_BYTES {
            bail!(BadRequest, "a key in s3://{bucket} may have at most {MAX_KEY_BYTES} bytes");
        }
        path_of(key.strip_suffix('/').filter(|rest| !rest.is_empty()).unwrap_or(key))
            .map_err(|error| error.context(url))?;
        Ok(Self { bucket: bucket.into(), key: key.into() })
    }

    pub fn is_directory(&self) -> bool {
        self.key.is_empty() || self.key.ends_with('/')
    }

    /// The same place, as a directory.
    pub fn as_directory(&self) -> Self {
        self.with_key(if self.is_directory() { self.key.clone() } else { format!("{}/", self.key) })
    }

    pub fn with_key(&self, key: impl Into<String>) -> Self {
        Self { bucket: self.bucket.clone(), key: key.into() }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "s3://{}/{}", self.bucket, self.key)
    }
}

/// Refuses a key that a URL would turn into another.
pub(crate) fn path_of(key: &str) -> Result<Path> {
    let path = Path::parse(key).ok().filter(|path| path.as_ref() == key);
    path.ok_or_else(|| error!(BadRequest, "a key cannot have `//`, a part that is `.` or `..`, or a control character"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_literal() {
        let address = Address::parse("S3A://my.bucket/a%2Fb/c?d#e").unwrap();
        assert_eq!((&*address.bucket, &*address.key), ("my.bucket", "a%2Fb/c?d#e"));
        assert_eq!(address.as_directory().to_string(), "s3://my.bucket/a%2Fb/c?d#e/");
        assert!(Address::parse("s3://bucket").unwrap().is_directory());
    }

    #[test]
    fn what_a_request_would_turn_into_another_place_is_refused() {
        for url in [
            "s3://b/a/../c",
            "s3://b/./c",
            "s3://b//c",
            "s3://b/a//",
            "s3://b//",
            "s3://u@b/c",
            "s3://b:1/c",
            "s3://../c",
        ] {
            assert!(Address::parse(url).is_err(), "{url}");
        }
    }
}
