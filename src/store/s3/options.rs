//! Where a bucket is, and how to reach it.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use serde::Serialize;
use url::Url;

use crate::model::{Secret, text};

#[derive(Debug, Clone)]
pub struct Options {
    pub bucket: Bucket,
    pub folder: Prefix,
    /// AWS itself, if absent.
    pub endpoint: Option<Url>,
    pub region: Option<Region>,
    /// The provider's usual chain, if absent.
    pub keys: Option<Keys>,
    pub ca_file: Option<PathBuf>,
    pub skip_tls_verify: bool,
    pub addressing: Addressing,
    /// Without progress.
    pub timeout: Duration,
}

#[derive(Debug, Clone)]
pub struct Keys {
    pub access_key: Secret,
    pub secret_key: Secret,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Addressing {
    Auto,
    Path,
    Virtual,
}

impl Options {
    /// Whether the bucket goes into the host name.
    pub fn is_virtual_hosted(&self) -> bool {
        let prefers_it =
            |host: &str| host.ends_with(".amazonaws.com") || host.ends_with(".aliyuncs.com");
        match self.addressing {
            Addressing::Path => false,
            Addressing::Virtual => true,
            // A dot in the bucket's name would not match the provider's wildcard certificate.
            Addressing::Auto => {
                !self.bucket.0.contains('.')
                    && self.endpoint.as_ref().is_none_or(|url| url.domain().is_some_and(prefers_it))
            }
        }
    }

    /// The endpoint as `object_store` wants it: with the bucket in it, if that is the style.
    pub fn base_url(&self) -> Result<Option<Url>, String> {
        let Some(mut url) = self.endpoint.clone() else { return Ok(None) };
        if self.is_virtual_hosted() {
            let domain = url
                .domain()
                .ok_or("\"virtual\" needs a host name in `endpoint`, not an IP address")?;
            let host = format!("{}.{domain}", self.bucket);
            url.set_host(Some(&host))
                .map_err(|error| format!("{host} is not a host name: {error}"))?;
        }
        Ok(Some(url))
    }
}

/// A bare `host[:port]` means https.
pub fn parse_endpoint(text: &str) -> Result<Url, String> {
    let text = text.trim();
    let scheme = if text.contains("://") { "" } else { "https://" };
    let url = text::parse_server_url(&format!("{scheme}{text}"))?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err("must start with https:// or http://; the bucket goes in `bucket`".to_owned());
    }
    url.as_str()
        .parse::<http::Uri>()
        .map_err(|error| format!("is not a valid address: {error}"))?;
    Ok(url)
}

fn host_safe(text: &str) -> Option<String> {
    let text = text.trim();
    let safe = text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-'));
    safe.then(|| text.to_owned())
}

#[derive(Debug, Clone, Serialize)]
pub struct Bucket(String);

impl FromStr for Bucket {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        host_safe(text.trim_end_matches('/')).map(Self).ok_or_else(|| {
            "must be the bucket's bare name, such as \"backups\"; a path goes in `folder`"
                .to_owned()
        })
    }
}

impl fmt::Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Region(pub(super) String);

impl FromStr for Region {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        host_safe(text)
            .map(Self)
            .ok_or_else(|| format!("{text:?} is not a region, such as \"us-east-1\""))
    }
}

/// A folder in a bucket, without a slash at either end.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Prefix(String);

impl Prefix {
    pub fn join(&self, key: &str) -> String {
        if self.0.is_empty() { key.to_owned() } else { format!("{}/{key}", self.0) }
    }
}

impl FromStr for Prefix {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts: Vec<_> =
            text.trim().split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        if parts.contains(&"..") || text.contains(char::is_control) {
            return Err("must not hold \"..\" or control characters".to_owned());
        }
        Ok(Self(parts.join("/")))
    }
}
