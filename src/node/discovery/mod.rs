//! Finds the etcd on this machine, from the files that start it.

pub mod flags;

use std::io;
use std::path::{Path, PathBuf};

use self::flags::Flags;
use super::{LocalEtcd, entries};
use crate::etcd::{Endpoint, Identity, Security};

const KUBEADM_MANIFEST: &str = "/etc/kubernetes/manifests/etcd.yaml";
/// Where runbooks, ours included, put the manifest to stop etcd.
const STOPPED_MANIFESTS: [&str; 2] =
    ["/etc/kubernetes/stopped/etcd.yaml", "/etc/kubernetes/etcd.yaml"];
const KUBEADM_PKI: &str = "/etc/kubernetes/pki/etcd";
const RANCHER_SERVERS: [&str; 2] = ["/var/lib/rancher/k3s/server", "/var/lib/rancher/rke2/server"];
const DEBIAN_DEFAULTS: &str = "/etc/default/etcd";
const ENVIRONMENT_FILES: [&str; 4] =
    [DEBIAN_DEFAULTS, "/etc/etcd/etcd.conf", "/etc/etcd/etcd.env", "/etc/etcd.env"];
const SERVICE_FOLDER: &str = "/etc/etcd";

/// Finds the local etcd's settings, or falls back to plain loopback. Unreadable files are noted.
pub fn discover() -> LocalEtcd {
    let mut search = Search::default();
    // Files that start etcd come first, then files that a repair moved aside, and then mere defaults.
    let found = (search.kubeadm(KUBEADM_MANIFEST))
        .or_else(|| search.rancher())
        .or_else(|| search.service())
        .or_else(|| STOPPED_MANIFESTS.iter().find_map(|path| search.kubeadm(path)))
        .or_else(bare_kubeadm_pki)
        .or_else(|| Path::new(DEBIAN_DEFAULTS).exists().then(|| debian(Flags::default())))
        .unwrap_or_else(|| {
            Flags::default().into_local_etcd("the defaults, since no etcd's settings were found")
        });
    LocalEtcd { unreadable: search.unreadable, ..found }
}

#[derive(Default)]
struct Search {
    unreadable: Vec<String>,
}

impl Search {
    fn read(&mut self, path: &Path, parse: fn(&str) -> Result<Flags, String>) -> Option<Flags> {
        let flags = match crate::sys::text_file::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return None,
            text => text.map_err(|error| error.to_string()).and_then(|text| parse(&text)),
        };
        flags.map_err(|problem| self.unreadable.push(format!("{}: {problem}", path.display()))).ok()
    }

    /// The settings in `path`, or in the `--config-file` that it names: then etcd ignores the rest.
    fn settings(
        &mut self,
        path: &Path,
        parse: fn(&str) -> Result<Flags, String>,
    ) -> Option<(PathBuf, Flags)> {
        let flags = self.read(path, parse)?;
        match flags.path("config-file") {
            Some(file) => self.read(&file, Flags::from_yaml).map(|flags| (file, flags)),
            None => Some((path.to_owned(), flags)),
        }
    }

    fn kubeadm(&mut self, path: &str) -> Option<LocalEtcd> {
        let mut etcd = self.settings(Path::new(path), Flags::from_pod)?.1.into_local_etcd(path);
        let beside_the_server = etcd.server_cert.as_deref().and_then(Path::parent);
        etcd.identity = beside_the_server
            .and_then(|folder| identity(folder, "healthcheck-client"))
            .or(etcd.identity);
        Some(etcd)
    }

    fn rancher(&mut self) -> Option<LocalEtcd> {
        RANCHER_SERVERS.iter().map(Path::new).find_map(|server| {
            // The certificates exist even when the server stores its data in SQLite.
            let (data, tls) = (server.join("db/etcd"), server.join("tls/etcd"));
            let flags = self
                .read(&data.join("config"), Flags::from_yaml)
                .or_else(|| data.join("member").exists().then(Flags::default))?;
            Some(LocalEtcd {
                endpoint: flags.endpoint().unwrap_or(Endpoint::loopback(Security::Tls)),
                ca_file: Some(tls.join("server-ca.crt")),
                identity: identity(&tls, "client").or_else(|| identity(&tls, "server-client")),
                ..flags.into_local_etcd(&server.display().to_string())
            })
        })
    }

    fn service(&mut self) -> Option<LocalEtcd> {
        let mut yaml_files: Vec<_> = entries(Path::new(SERVICE_FOLDER)).collect();
        yaml_files.retain(|path| path.extension().is_some_and(|end| end == "yml" || end == "yaml"));
        yaml_files.sort();
        let files = ENVIRONMENT_FILES.iter().map(PathBuf::from).chain(yaml_files);
        let mut found =
            files.filter_map(|path| self.settings(&path, Flags::from_environment_or_yaml));
        let (path, flags) = found.find(|(_, flags)| flags.describe_a_server())?;
        Some(if path == Path::new(DEBIAN_DEFAULTS) {
            debian(flags)
        } else {
            flags.into_local_etcd(&path.display().to_string())
        })
    }
}

/// Adds the defaults that Debian's unit sets.
fn debian(mut flags: Flags) -> LocalEtcd {
    flags.or_insert("name", &rustix::system::uname().nodename().to_string_lossy());
    flags.or_insert("data-dir", "/var/lib/etcd/default");
    flags.into_local_etcd(DEBIAN_DEFAULTS)
}

/// Goes by kubeadm's certificates alone, since a repair may have moved the manifest anywhere.
fn bare_kubeadm_pki() -> Option<LocalEtcd> {
    let pki = Path::new(KUBEADM_PKI);
    Some(LocalEtcd {
        endpoint: Endpoint::loopback(Security::Tls),
        ca_file: Some(pki.join("ca.crt")),
        identity: Some(identity(pki, "healthcheck-client")?),
        ..Flags::default().into_local_etcd(KUBEADM_PKI)
    })
}

fn identity(folder: &Path, name: &str) -> Option<Identity> {
    let [cert_file, key_file] = ["crt", "key"].map(|end| folder.join(name).with_extension(end));
    cert_file.exists().then_some(Identity { cert_file, key_file })
}
