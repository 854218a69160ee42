//! The parts of a bucket's address, checked so that each is safe in a URL.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;
use url::Url;

use crate::sys::net;

/// Parses a store's `endpoint`. A bare `host[:port]` means https.
pub fn parse_endpoint(text: &str) -> Result<Url, String> {
    let text = text.trim();
    let scheme = if text.contains("://") { "" } else { "https://" };
    let url = net::parse_server_url(&format!("{scheme}{text}"))?;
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
pub struct Bucket(pub(super) String);

impl FromStr for Bucket {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        host_safe(text.trim_end_matches('/')).map(Self).ok_or_else(|| {
            "must be the bare name, such as \"backups\"; a path goes in `folder`".to_owned()
        })
    }
}

impl fmt::Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// The name or ID of an account, a tenant, a storage class or the like.
#[derive(Debug, Clone, Serialize)]
pub struct Word(pub(super) String);

impl FromStr for Word {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        host_safe(text)
            .map(Self)
            .ok_or_else(|| "must be a bare name, of letters, digits, '.', '_' and '-'".to_owned())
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
