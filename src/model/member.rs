//! How etcd's members know each other.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Shown in hexadecimal, as etcd's own tools and logs show it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MemberId(pub u64);

impl fmt::Display for MemberId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}", self.0)
    }
}

/// `scheme://host:port`, spelt exactly as etcd would keep it, since member IDs are hashed from it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PeerUrl(String);

impl PeerUrl {
    /// The address of an etcd that was given none.
    pub const DEFAULT: &str = "http://localhost:2380";

    pub fn is_default(&self) -> bool {
        self.0 == Self::DEFAULT
    }

    /// Takes a URL without checking it, such as one that etcd itself reports.
    pub fn trusted(text: String) -> Self {
        Self(text)
    }

    /// `host:port`, unless it is a socket.
    pub fn tcp_address(&self) -> Option<&str> {
        self.0.strip_prefix("http://").or_else(|| self.0.strip_prefix("https://"))
    }

    /// The host's name or address, unless it is a socket.
    pub fn host(&self) -> Option<&str> {
        Some(self.tcp_address()?.rsplit_once(':')?.0.trim_matches(['[', ']']))
    }

    pub fn join(urls: &[Self]) -> String {
        urls.iter().map(|url| url.0.as_str()).collect::<Vec<_>>().join(",")
    }
}

impl FromStr for PeerUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (scheme, address) = text.trim().trim_end_matches('/').split_once("://")?;
            let (scheme, (host, port)) = (scheme.to_lowercase(), address.rsplit_once(':')?);
            let is_valid = matches!(scheme.as_str(), "http" | "https" | "unix" | "unixs")
                && port.parse::<u16>().is_ok()
                && url::Host::parse(host).is_ok();
            is_valid.then(|| Self(format!("{scheme}://{address}")))
        };
        parse().ok_or_else(|| format!("{text:?} is not a peer URL, such as https://10.0.0.1:2380"))
    }
}

impl fmt::Display for PeerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
