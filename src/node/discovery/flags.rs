//! etcd's own settings, under the names of its flags, from each kind of file that holds them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use yaml_rust2::Yaml;

use crate::etcd::{Endpoint, Identity, Security};
use crate::node::LocalEtcd;
use crate::sys::yaml;

const QUOTES: [char; 2] = ['"', '\''];

/// etcd's settings, under the names of its command-line flags.
#[derive(Debug, Clone, Default)]
pub struct Flags(BTreeMap<String, String>);

impl Flags {
    /// Reads a static pod's manifest.
    pub fn from_pod(text: &str) -> Result<Self, String> {
        let pod = yaml::parse(text)?;
        let containers = pod["spec"]["containers"].as_vec().map_or(&[][..], Vec::as_slice);
        let etcd = containers.iter().find(|container| container["name"].as_str() == Some("etcd"));
        let etcd = etcd.or(containers.first()).ok_or("it has no container")?;
        let words = ["command", "args"].into_iter().filter_map(|key| etcd[key].as_vec()).flatten();
        Ok(Self::from_words(words.filter_map(Yaml::as_str)))
    }

    fn from_words<'a>(words: impl Iterator<Item = &'a str>) -> Self {
        let mut words = words.peekable();
        let mut flags = BTreeMap::new();
        while let Some(word) = words.next() {
            let Some(flag) = word.strip_prefix("--") else { continue };
            let (name, value) = flag.split_once('=').unwrap_or_else(|| {
                (flag, words.next_if(|next| !next.starts_with('-')).unwrap_or("true"))
            });
            flags.insert(name.to_owned(), value.to_owned());
        }
        Self(flags)
    }

    /// Reads the file that etcd's `--config-file` names.
    pub fn from_yaml(text: &str) -> Result<Self, String> {
        let config = yaml::parse(text)?;
        let tables =
            [&config, &config["client-transport-security"]].into_iter().filter_map(Yaml::as_hash);
        let entry = |(key, value): (&Yaml, &Yaml)| {
            let text = match value {
                Yaml::Integer(number) => number.to_string(),
                other => other.as_str()?.to_owned(),
            };
            Some((key.as_str()?.to_owned(), text))
        };
        Ok(Self(tables.flatten().filter_map(entry).collect()))
    }

    /// Reads an environment file or a YAML file. Distributions give both kinds the same names.
    pub fn from_environment_or_yaml(text: &str) -> Result<Self, String> {
        let variable = |line: &str| {
            let (name, value) = line.trim().trim_start_matches("export ").split_once('=')?;
            let name = name.trim().strip_prefix("ETCD")?.trim_start_matches('_');
            Some((
                name.to_lowercase().replace('_', "-"),
                value.trim().trim_matches(QUOTES).to_owned(),
            ))
        };
        let mut variables: BTreeMap<_, _> = text.lines().filter_map(variable).collect();
        // Debian's unit puts these on etcd's command line.
        let arguments = text.lines().filter_map(|line| line.trim().strip_prefix("DAEMON_ARGS="));
        let words = arguments.flat_map(|words| words.trim_matches(QUOTES).split_whitespace());
        variables.extend(Self::from_words(words).0);
        let has_settings =
            text.lines().map(str::trim).any(|line| !line.starts_with('#') && line.contains(": "));
        if variables.is_empty() && has_settings {
            Self::from_yaml(text)
        } else {
            Ok(Self(variables))
        }
    }

    fn get(&self, flag: &str) -> Option<&str> {
        self.0.get(flag).map(String::as_str).filter(|value| !value.is_empty())
    }

    fn list(&self, flag: &str) -> impl Iterator<Item = &str> {
        self.get(flag).into_iter().flat_map(|items| items.split(','))
    }

    pub fn path(&self, flag: &str) -> Option<PathBuf> {
        self.get(flag).map(PathBuf::from)
    }

    pub fn or_insert(&mut self, flag: &str, value: &str) {
        self.0.entry(flag.to_owned()).or_insert_with(|| value.to_owned());
    }

    pub fn describe_a_server(&self) -> bool {
        ["name", "data-dir", "listen-client-urls"].iter().any(|flag| self.get(flag).is_some())
    }

    /// The address to connect to: loopback if etcd listens there by name. Otherwise a specific
    /// address that it listens on or advertises, which its certificate should hold.
    pub fn endpoint(&self) -> Option<Endpoint> {
        let is_loopback =
            |url: &&str| ["//127.", "//localhost", "//[::1]"].iter().any(|host| url.contains(host));
        let is_specific = |url: &&str| !url.contains("//0.0.0.0") && !url.contains("//[::]");
        let listened = || self.list("listen-client-urls");
        let url = listened()
            .find(is_loopback)
            .or(listened().find(is_specific))
            .or(self.list("advertise-client-urls").find(is_specific));
        let url = url
            .or(listened().next())?
            .replace("//0.0.0.0", "//127.0.0.1")
            .replace("//[::]", "//[::1]");
        Endpoint::parse(&url, Security::Plain, Path::new("/")).ok()
    }

    pub fn into_local_etcd(self, source: &str) -> LocalEtcd {
        let pair =
            |cert, key| Some(Identity { cert_file: self.path(cert)?, key_file: self.path(key)? });
        let etcdctl = pair("ctl-cert", "ctl-key").or_else(|| pair("ctl-cert-file", "ctl-key-file"));
        // With a trusted CA, etcd asks for a client certificate. Its own is usually good for that too.
        let own =
            || pair("cert-file", "key-file").filter(|_| self.get("trusted-ca-file").is_some());
        let peer_urls = self.list("initial-advertise-peer-urls");
        LocalEtcd {
            source: source.to_owned(),
            endpoint: self.endpoint().unwrap_or(Endpoint::loopback(Security::Plain)),
            ca_file: ["ctl-cacert", "trusted-ca-file"].iter().find_map(|flag| self.path(flag)),
            identity: etcdctl.or_else(own),
            server_cert: self.path("cert-file"),
            name: self.get("name").map(str::to_owned),
            peer_urls: peer_urls.filter_map(|url| url.parse().ok()).collect(),
            data_dir: self.path("data-dir"),
            wal_dir: self.path("wal-dir"),
            unreadable: Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn debians_daemon_arguments_count() {
        let flags = Flags::from_environment_or_yaml(
            "DAEMON_ARGS=\"--name a --listen-client-urls=http://127.0.0.1:1\"",
        );
        let etcd = flags.unwrap().into_local_etcd("");
        assert_eq!(
            (etcd.endpoint.to_string(), etcd.name),
            ("http://127.0.0.1:1".into(), Some("a".into()))
        );
    }

    #[test]
    fn the_endpoint_is_one_that_this_machine_can_reach_and_verify() {
        for (listen, advertise, endpoint) in [
            (
                "https://10.0.0.1:2379,https://127.0.0.1:2379",
                "https://10.0.0.1:2379",
                "https://127.0.0.1:2379",
            ),
            ("https://0.0.0.0:2379", "https://etcd-1.example:2379", "https://etcd-1.example:2379"),
            ("http://10.0.0.1:4001", "http://balancer:2379", "http://10.0.0.1:4001"),
            ("http://[::]:2379", "", "http://[::1]:2379"),
        ] {
            let file = format!(
                "#ETCD_NAME=x\nexport ETCD_LISTEN_CLIENT_URLS=\"{listen}\"\r\nETCD_ADVERTISE_CLIENT_URLS='{advertise}'"
            );
            let etcd = Flags::from_environment_or_yaml(&file).unwrap().into_local_etcd("");
            assert_eq!((etcd.endpoint.to_string(), etcd.name), (endpoint.to_owned(), None));
        }
    }
}
