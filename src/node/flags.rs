//! etcd's own settings, under the names of its flags, from each kind of file that holds them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use yaml_rust2::Yaml;

use super::{Bootstrap, LocalEtcd};
use crate::etcd::{Endpoint, Identity, Security};
use crate::sys::yaml;

const QUOTES: [char; 2] = ['"', '\''];

/// etcd's settings, under the names of its command-line flags.
#[derive(Debug, Clone, Default)]
pub struct Flags {
    values: BTreeMap<String, String>,
    /// Each folder as etcd sees it, and as the host does. The empty path is its working directory.
    folders: BTreeMap<PathBuf, PathBuf>,
}

impl Flags {
    /// Reads a static pod's manifest.
    pub fn from_pod(text: &str) -> Result<Self, String> {
        fn items(list: &Yaml) -> impl Iterator<Item = &Yaml> {
            list.as_vec().into_iter().flatten()
        }
        let pod = yaml::parse(text)?;
        let containers = || items(&pod["spec"]["containers"]);
        let etcd = containers().find(|container| container["name"].as_str() == Some("etcd"));
        let etcd = etcd.or(containers().next()).ok_or("it has no container")?;
        let on_the_host = |mount: &Yaml| {
            let volume = items(&pod["spec"]["volumes"]).find(|one| one["name"] == mount["name"])?;
            let folder = Path::new(volume["hostPath"]["path"].as_str()?);
            let below = mount["subPath"].as_str().unwrap_or_default();
            Some((mount["mountPath"].as_str()?.into(), folder.join(below)))
        };
        let variables =
            items(&etcd["env"]).filter_map(|one| one["name"].as_str().zip(one["value"].as_str()));
        let words = items(&etcd["command"]).chain(items(&etcd["args"])).filter_map(Yaml::as_str);
        let folders = items(&etcd["volumeMounts"]).filter_map(on_the_host).collect();
        Ok(Self { folders, ..Self::from_command(words, variables) })
    }

    /// Reads a command line and its environment. A flag wins over a variable.
    pub fn from_command<'a>(
        words: impl Iterator<Item = &'a str>,
        variables: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Self {
        let setting = |(name, value): (&str, &str)| {
            let name = name.strip_prefix("ETCD")?.trim_start_matches('_');
            Some((name.to_lowercase().replace('_', "-"), value.to_owned()))
        };
        let mut values: BTreeMap<_, _> = variables.filter_map(setting).collect();
        let mut words = words.peekable();
        while let Some(word) = words.next() {
            // Go takes a flag with one dash or two.
            let Some(flag) = word.strip_prefix("--").or(word.strip_prefix('-')) else { continue };
            let (name, value) = flag.split_once('=').unwrap_or_else(|| {
                (flag, words.next_if(|next| !next.starts_with('-')).unwrap_or("true"))
            });
            values.insert(name.to_owned(), value.to_owned());
        }
        Self { values, folders: BTreeMap::new() }
    }

    /// Reads the file that etcd's `--config-file` names.
    pub fn from_yaml(text: &str) -> Result<Self, String> {
        let config = yaml::parse(text)?;
        let tables = [
            ("", &config),
            ("", &config["client-transport-security"]),
            ("peer-", &config["peer-transport-security"]),
        ];
        let mut flags = Self::default();
        for (prefix, table) in tables {
            let entry = |(key, value): (&Yaml, &Yaml)| {
                let text = match value {
                    Yaml::Integer(number) => number.to_string(),
                    Yaml::Boolean(value) => value.to_string(),
                    other => other.as_str()?.to_owned(),
                };
                Some((format!("{prefix}{}", key.as_str()?), text))
            };
            flags.values.extend(table.as_hash().into_iter().flatten().filter_map(entry));
        }
        Ok(flags)
    }

    /// Reads an environment file or a YAML file. Distributions give both kinds the same names.
    pub fn from_environment_or_yaml(text: &str) -> Result<Self, String> {
        let variables = variables(text);
        // Debian's unit puts these on etcd's command line.
        let words =
            variables.get("DAEMON_ARGS").into_iter().flat_map(|words| words.split_whitespace());
        let flags =
            Self::from_command(words, variables.iter().map(|(name, value)| (&**name, &**value)));
        let has_settings =
            text.lines().map(str::trim).any(|line| !line.starts_with('#') && line.contains(": "));
        if flags.values.is_empty() && has_settings { Self::from_yaml(text) } else { Ok(flags) }
    }

    /// These settings, with paths that are seen from where those of `outer` are.
    pub fn inside(self, outer: Self) -> Self {
        Self { folders: outer.folders, ..self }
    }

    /// These settings, for an etcd that runs in `folder`.
    pub fn running_in(mut self, folder: &Path) -> Self {
        self.folders.insert(PathBuf::new(), folder.to_owned());
        self
    }

    fn get(&self, flag: &str) -> Option<&str> {
        self.values.get(flag).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.values.keys().map(String::as_str)
    }

    pub fn list(&self, flag: &str) -> impl Iterator<Item = &str> {
        self.get(flag).into_iter().flat_map(|items| items.split(','))
    }

    /// A flag's path, as the host sees it.
    pub fn path(&self, flag: &str) -> Option<PathBuf> {
        self.get(flag).map(|path| self.on_the_host(Path::new(path)))
    }

    fn on_the_host(&self, path: &Path) -> PathBuf {
        // In reverse order, a folder comes before the one that it is in.
        let mapped = self
            .folders
            .iter()
            .rev()
            .find_map(|(inside, host)| Some(host.join(path.strip_prefix(inside).ok()?)));
        mapped.as_deref().unwrap_or(path).components().collect()
    }

    /// Where etcd keeps its data. Without the flag, that depends on its working directory.
    fn data_dir(&self) -> Option<PathBuf> {
        let default = format!("{}.etcd", self.get("name").unwrap_or("default"));
        let folder = self.path("data-dir").unwrap_or_else(|| self.on_the_host(Path::new(&default)));
        folder.is_absolute().then_some(folder)
    }

    /// The certificate and key with which etcd calls its peers, if its clients' CA signed them too.
    pub fn peer_identity(&self) -> Option<Identity> {
        let is_same_ca = self.path("peer-trusted-ca-file") == self.path("trusted-ca-file");
        self.identity("peer-cert-file", "peer-key-file").filter(|_| is_same_ca)
    }

    fn identity(&self, cert: &str, key: &str) -> Option<Identity> {
        Some(Identity { cert_file: self.path(cert)?, key_file: self.path(key)? })
    }

    pub fn or_insert(&mut self, flag: &str, value: &str) {
        self.values.entry(flag.to_owned()).or_insert_with(|| value.to_owned());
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
            // Without a certificate to match, loopback reaches an etcd that listens everywhere.
            .or(listened().find(|url| url.starts_with("http:")))
            .or(self.list("advertise-client-urls").find(is_specific));
        let url = url
            .or(listened().next())?
            .replace("//0.0.0.0", "//127.0.0.1")
            .replace("//[::]", "//[::1]");
        Endpoint::parse(&url, Security::Plain, Path::new("/")).ok()
    }

    pub fn into_local_etcd(self, source: &str) -> LocalEtcd {
        let pair = |cert, key| self.identity(cert, key);
        let etcdctl = pair("ctl-cert", "ctl-key").or_else(|| pair("ctl-cert-file", "ctl-key-file"));
        // With a trusted CA, etcd asks for a client certificate. Its own is usually good for that too.
        let own =
            || pair("cert-file", "key-file").filter(|_| self.get("trusted-ca-file").is_some());
        let peer_urls = self.list("initial-advertise-peer-urls");
        LocalEtcd {
            source: source.to_owned(),
            endpoints: vec![self.endpoint().unwrap_or(Endpoint::loopback(Security::Plain))],
            server_name: None,
            ca_file: ["ctl-cacert", "trusted-ca-file"].iter().find_map(|flag| self.path(flag)),
            identity: etcdctl.or_else(own),
            server_cert: self.path("cert-file"),
            name: self.get("name").map(str::to_owned),
            peer_urls: peer_urls.filter_map(|url| url.parse().ok()).collect(),
            data_dir: self.data_dir(),
            wal_dir: self.path("wal-dir"),
            bootstrap: Bootstrap {
                initial_cluster: self.list("initial-cluster").map(str::to_owned).collect(),
                joins_existing: self.get("initial-cluster-state") == Some("existing"),
                forces_new_cluster: matches!(self.get("force-new-cluster"), Some("true" | "1")),
            },
            manager: None,
            other_manifests: Vec::new(),
            unreadable: Vec::new(),
        }
    }
}

/// The assignments in an environment file. A value goes on after a backslash, or within quotes.
pub fn variables(text: &str) -> BTreeMap<String, String> {
    let (mut lines, mut variables) = (text.lines().map(str::trim), BTreeMap::new());
    while let Some(line) = lines.next() {
        let assignment = line.trim_start_matches("export ").split_once('=');
        let Some((name, value)) = assignment.filter(|_| !line.starts_with('#')) else { continue };
        let mut value = value.trim_start().to_owned();
        let quote = value.chars().next().filter(|first| QUOTES.contains(first));
        while (value.ends_with('\\') || quote.is_some_and(|quote| !value[1..].contains(quote)))
            && let Some(more) = lines.next()
        {
            value =
                value.strip_suffix('\\').map_or_else(|| format!("{value} "), str::to_owned) + more;
        }
        variables.insert(name.trim().to_owned(), value.trim_matches(QUOTES).to_owned());
    }
    variables
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pods_paths_are_given_as_the_host_sees_them() {
        let pod = "spec:
  containers:
  - command: [etcd, --data-dir=/var/lib/etcd/, --wal-dir=/var/lib/etcd/wal/w, --cert-file=/var/lib/etcd.crt]
    volumeMounts: [{ name: wal, mountPath: /var/lib/etcd/wal, subPath: a }, { name: data, mountPath: /var/lib/etcd }]
  volumes: [{ name: data, hostPath: { path: /restored } }, { name: wal, hostPath: { path: /fast } }]";
        let etcd = Flags::from_pod(pod).unwrap().into_local_etcd("");
        assert_eq!(
            [etcd.data_dir, etcd.wal_dir, etcd.server_cert],
            ["/restored", "/fast/a/w", "/var/lib/etcd.crt"].map(|path| Some(path.into()))
        );
    }

    #[test]
    fn debians_daemon_arguments_count() {
        let flags = Flags::from_environment_or_yaml(
            "DAEMON_ARGS=\"--name \\\n  a\n  --listen-client-urls=http://127.0.0.1:1\"",
        );
        let etcd = flags.unwrap().into_local_etcd("");
        assert_eq!(
            (etcd.endpoints[0].to_string(), etcd.name),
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
            ("http://0.0.0.0:2379", "http://behind-nat:2379", "http://127.0.0.1:2379"),
            ("http://[::]:2379", "", "http://[::1]:2379"),
        ] {
            let file = format!(
                "#ETCD_NAME=x\nexport ETCD_LISTEN_CLIENT_URLS=\"{listen}\"\r\nETCD_ADVERTISE_CLIENT_URLS='{advertise}'"
            );
            let etcd = Flags::from_environment_or_yaml(&file).unwrap().into_local_etcd("");
            assert_eq!((etcd.endpoints[0].to_string(), etcd.name), (endpoint.to_owned(), None));
        }
    }
}
