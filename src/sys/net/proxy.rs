//! Which proxy the environment names for a request.

use std::io;
use std::net::{IpAddr, Ipv6Addr};

use http::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};

/// The variables that name a proxy or its exceptions. Each counts in lower case too.
const NAMES: [&str; 4] = ["HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY"];
/// Google's and Alibaba's metadata services. The others have link-local IPv4 addresses.
const METADATA_HOSTS: [&str; 2] = ["metadata.google.internal", "100.100.100.200"];
/// The first 32 bits of the IPv6 addresses of Amazon's and Google's metadata services.
const METADATA_NETWORKS: [[u16; 2]; 2] = [[0xfd00, 0xec2], [0xfd20, 0xce]];

/// The proxy variables that are set, with their values. A value may hold a password.
#[derive(Clone)]
pub struct Proxies(Vec<(String, String)>);

impl Proxies {
    pub fn from_env() -> Self {
        let names = NAMES.into_iter().flat_map(|name| [name.to_owned(), name.to_lowercase()]);
        let set = names.filter_map(|name| Some((std::env::var(&name).ok()?, name)));
        Self(
            set.filter(|(value, _)| !value.is_empty()).map(|(value, name)| (name, value)).collect(),
        )
    }

    /// For a program that must reach the network as we do.
    pub fn into_variables(self) -> Vec<(String, String)> {
        self.0
    }

    /// Whether any proxy is itself reached over TLS.
    pub fn use_tls(&self) -> bool {
        self.0.iter().any(|(_, value)| value.trim().to_lowercase().starts_with("https:"))
    }

    /// The proxy for `target`. One that cannot be used is an error, since going around it or
    /// speaking HTTP to it would both be a surprise.
    pub fn for_target(&self, target: &Uri) -> io::Result<Option<Intercept>> {
        let own = self.get(if is_tls(target) { "HTTPS_PROXY" } else { "HTTP_PROXY" });
        let Some((name, address)) = own.or(self.get("ALL_PROXY")) else { return Ok(None) };
        if is_metadata_service(target) || self.is_exempt(target) {
            return Ok(None);
        }
        let problem = match Matcher::builder().all(address.trim()).build().intercept(target) {
            // The user's name would be taken for the host.
            Some(proxy)
                if address.contains('@')
                    && proxy.basic_auth().is_none()
                    && proxy.raw_auth().is_none() =>
            {
                "has a password with a character such as '#' or '/', which must be percent-encoded"
            }
            Some(proxy) if matches!(proxy.uri().scheme_str(), Some("http" | "https")) => {
                return Ok(Some(proxy));
            }
            Some(_) => "names a SOCKS proxy, which is not supported",
            None => "is not a valid address",
        };
        let advice = "give an http:// or https:// proxy, or add the host to NO_PROXY";
        Err(io::Error::new(io::ErrorKind::Unsupported, format!("{name} {problem}; {advice}")))
    }

    fn get(&self, name: &str) -> Option<&(String, String)> {
        self.0.iter().find(|(set, _)| set.eq_ignore_ascii_case(name))
    }

    /// The matcher knows domains and networks, but not ports, `*.domain`, or `*` for an IP address.
    fn is_exempt(&self, target: &Uri) -> bool {
        let Some((_, list)) = self.get("NO_PROXY") else { return false };
        let port = target.port_u16().unwrap_or(if is_tls(target) { 443 } else { 80 });
        let entries = list.split(|c: char| c == ',' || c.is_whitespace());
        let hosts: Vec<_> = entries.filter_map(|entry| host_for_port(entry, port)).collect();
        let matcher = Matcher::builder().all("proxy").no(hosts.join(",")).build();
        hosts.contains(&"*") || matcher.intercept(target).is_none()
    }
}

/// An entry of `NO_PROXY` without its port and brackets, unless it is for another port.
fn host_for_port(entry: &str, port: u16) -> Option<&str> {
    let with_port =
        entry.rsplit_once(':').filter(|(host, _)| !host.contains(':') || host.ends_with(']'));
    let host = match with_port {
        Some((host, own)) => (own.parse() == Ok(port)).then_some(host)?,
        None => entry,
    };
    Some(host.strip_prefix("*.").unwrap_or(host).trim_matches(['[', ']']))
}

pub fn is_tls(target: &Uri) -> bool {
    target.scheme_str() == Some("https")
}

/// True for a metadata service, which only this machine reaches, and whose answers are secret.
pub fn is_metadata_service(target: &Uri) -> bool {
    let host = target.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_known = |ip: Ipv6Addr| METADATA_NETWORKS.iter().any(|it| ip.segments().starts_with(it));
    METADATA_HOSTS.contains(&host)
        || host.parse().is_ok_and(|ip| match ip {
            IpAddr::V4(ip) => ip.is_link_local(),
            IpAddr::V6(ip) => is_known(ip),
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy(variables: &[(&str, &str)], target: &str) -> io::Result<Option<String>> {
        let owned = variables.iter().map(|(name, value)| ((*name).into(), (*value).into()));
        let found = Proxies(owned.collect()).for_target(&target.parse().unwrap())?;
        Ok(found.map(|proxy| proxy.uri().to_string()))
    }

    #[test]
    fn exceptions_are_read_as_people_write_them() {
        for (list, target, is_direct) in [
            ("*", "https://10.0.0.1", true),
            ("a.test, s3.test:9000", "http://s3.test:9000", true),
            ("s3.test:9000", "http://s3.test:9001", false),
            ("s3.test:443", "https://backups.s3.test", true),
            ("*.s3.test", "https://backups.s3.test", true),
            ("a.test 10.0.0.0/8", "https://10.1.2.3", true),
            ("[fd01::1]:9000", "http://[fd01::1]:9000", true),
            ("fd01::1", "http://[fd01::1]:9000", true),
            ("3.test", "https://s3.test", false),
            ("a.test", "http://[fd00:ec2::254]", true),
            ("a.test", "http://169.254.170.2", true),
        ] {
            let found = proxy(&[("ALL_PROXY", "p:1"), ("no_proxy", list)], target).unwrap();
            assert_eq!(found.is_none(), is_direct, "{list} for {target}");
        }
    }

    #[test]
    fn a_proxy_that_cannot_be_used_is_refused_only_where_it_would_be() {
        let set = [("https_proxy", "https://me:pw@p:1"), ("ALL_PROXY", "socks5://me:pw@p:2")];
        assert_eq!(proxy(&set, "https://s3.test").unwrap().unwrap(), "https://p:1/");
        let refusal = proxy(&set, "http://s3.test").unwrap_err().to_string();
        assert!(refusal.starts_with("ALL_PROXY names a SOCKS proxy") && !refusal.contains("pw"));
        for bad in ["ftp://p", "http://me:1#2@p", "http://me:1/2@p"] {
            assert!(proxy(&[("HTTP_PROXY", bad)], "http://s3.test").is_err(), "{bad}");
        }
        assert_eq!(
            proxy(&[("HTTP_PROXY", "ftp://p"), ("NO_PROXY", "*")], "http://a").unwrap(),
            None
        );
    }
}
