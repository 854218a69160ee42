//! The address of one member.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::sys::net;

pub const DEFAULT_PORT: u16 = 2379;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Security {
    Plain,
    Tls,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Address {
    Tcp { host: String, port: u16 },
    Unix(PathBuf),
}

/// One member's client address, and whether it uses TLS.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Endpoint {
    pub(super) address: Address,
    pub(super) security: Security,
}

impl Endpoint {
    pub fn loopback(security: Security) -> Self {
        Self {
            address: Address::Tcp { host: "127.0.0.1".to_owned(), port: DEFAULT_PORT },
            security,
        }
    }

    /// The name or IP address that the server's certificate should hold.
    pub fn host(&self) -> &str {
        match &self.address {
            Address::Tcp { host, .. } => host.trim_matches(['[', ']']),
            Address::Unix(_) => "localhost",
        }
    }

    pub fn port(&self) -> Option<u16> {
        match self.address {
            Address::Tcp { port, .. } => Some(port),
            Address::Unix(_) => None,
        }
    }

    pub fn parse_all(
        texts: &[String],
        default: Security,
        base: &Path,
    ) -> Result<Vec<Self>, String> {
        if texts.is_empty() {
            return Err("must name at least one member".to_owned());
        }
        let parse = |(text, number): (&String, usize)| {
            Self::parse(text, default, base).map_err(|problem| format!("number {number} {problem}"))
        };
        texts.iter().zip(1..).map(parse).collect()
    }

    /// An address without a scheme gets `default`; a relative socket path starts at `base`.
    /// Errors do not repeat the text, which could hold a password.
    pub fn parse(text: &str, default: Security, base: &Path) -> Result<Self, String> {
        let text = text.trim();
        let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
        let (address, security) = match scheme.to_lowercase().as_str() {
            "" => (tcp(rest)?, default),
            "http" => (tcp(rest)?, Security::Plain),
            "https" => (tcp(rest)?, Security::Tls),
            "unix" => (socket(&base.join(rest))?, Security::Plain),
            "unixs" => (socket(&base.join(rest))?, Security::Tls),
            _ => return Err("must start with http://, https://, unix:// or unixs://".to_owned()),
        };
        Ok(Self { address, security })
    }
}

fn socket(path: &Path) -> Result<Address, String> {
    // Collecting the components drops a trailing slash.
    let path: PathBuf = path.components().collect();
    // Such an address would be another one when it is printed and read again.
    if path.to_string_lossy().ends_with(char::is_whitespace) {
        return Err("must not name a socket that ends in a space".to_owned());
    }
    Ok(Address::Unix(path))
}

fn tcp(authority: &str) -> Result<Address, String> {
    // Go takes brackets around any host, and Kubernetes's own docs have used them.
    let bracketed = authority.strip_prefix('[').and_then(|rest| rest.split_once(']'));
    let plain = bracketed.filter(|(host, _)| !host.contains(':'));
    let authority = plain.map_or(authority.to_owned(), |(host, port)| format!("{host}{port}"));
    // A scheme without a default port, so that an explicit :80 or :443 is kept.
    let url = net::parse_server_url(&format!("etcd://{authority}"))?;
    if !url.path().trim_matches('/').is_empty() {
        return Err("must be a host and port, without a path".to_owned());
    }
    let host = url.host_str().unwrap_or_default();
    if host.parse::<u32>().is_ok() {
        return Err(format!("needs a host before its port, as in 127.0.0.1:{DEFAULT_PORT}"));
    }
    // Under an unknown scheme the parser leaves capitals and non-ASCII names as they are.
    let host =
        url::Host::parse(host).map_err(|error| format!("is not a valid address: {error}"))?;
    let host = host.to_string();
    Ok(Address::Tcp { host, port: url.port().unwrap_or(DEFAULT_PORT) })
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let s = if self.security == Security::Tls { "s" } else { "" };
        match &self.address {
            Address::Tcp { host, port } => write!(f, "http{s}://{host}:{port}"),
            Address::Unix(path) => write!(f, "unix{s}://{}", path.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<String, String> {
        Endpoint::parse(text, Security::Tls, Path::new("/etc")).map(|endpoint| endpoint.to_string())
    }

    #[test]
    fn addresses_are_read_as_people_type_them() {
        for (text, endpoint) in [
            (" HTTP://10.0.0.1:2379/ ", "http://10.0.0.1:2379"),
            ("https://[127.0.0.1]:2379", "https://127.0.0.1:2379"),
            ("etcd.example", "https://etcd.example:2379"),
            ("https://[::1]:443", "https://[::1]:443"),
            ("unix:///run/etcd.sock", "unix:///run/etcd.sock"),
            ("unixs://localhost:2379", "unixs:///etc/localhost:2379"),
        ] {
            assert_eq!(parse(text).as_deref(), Ok(endpoint));
        }
    }

    #[test]
    fn bad_addresses_are_refused_without_being_repeated() {
        for text in [
            "https://root:hunter2@host",
            "ftp://hunter2",
            "host:hunter2",
            "host/hunter2",
            "unix://hunter2 /",
            "",
        ] {
            assert!(!parse(text).unwrap_err().contains("hunter2"), "{text}");
        }
    }
}
