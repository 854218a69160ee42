//! Finds the etcd on this machine, from the files that start it.

mod flags;

use std::io;
use std::path::{Path, PathBuf};

use self::flags::Flags;
use crate::etcd::{Endpoint, Identity, Security};
use crate::settings::LocalEtcd;

/// The second and third are where runbooks, ours included, put the manifest to stop etcd.
const KUBEADM_MANIFESTS: [&str; 3] = [
    "/etc/kubernetes/manifests/etcd.yaml",
    "/etc/kubernetes/stopped/etcd.yaml",
    "/etc/kubernetes/etcd.yaml",
];
const KUBEADM_PKI: &str = "/etc/kubernetes/pki/etcd";
const RANCHER_SERVERS: [&str; 2] = ["/var/lib/rancher/k3s/server", "/var/lib/rancher/rke2/server"];
const DEBIAN_DEFAULTS: &str = "/etc/default/etcd";
const ENVIRONMENT_FILES: [&str; 4] =
    [DEBIAN_DEFAULTS, "/etc/etcd/etcd.conf", "/etc/etcd/etcd.env", "/etc/etcd.env"];
const SERVICE_FOLDER: &str = "/etc/etcd";

/// Never fails: the last resort is plain loopback, and what could not be read is noted.
pub fn discover() -> LocalEtcd {
    let mut search = Search::default();
    let found = search
        .kubeadm()
        .or_else(|| search.rancher())
        .or_else(|| search.service())
        .or_else(bare_kubeadm_pki);
    let found = found.unwrap_or_else(|| {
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
        let flags = match crate::model::text::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return None,
            text => text.map_err(|error| error.to_string()).and_then(|text| parse(&text)),
        };
        flags.map_err(|problem| self.unreadable.push(format!("{}: {problem}", path.display()))).ok()
    }

    fn kubeadm(&mut self) -> Option<LocalEtcd> {
        KUBEADM_MANIFESTS.iter().find_map(|path| {
            let mut etcd = self.read(Path::new(path), Flags::from_pod)?.into_local_etcd(path);
            let beside_the_server = etcd.server_cert.as_deref().and_then(Path::parent);
            etcd.identity = beside_the_server
                .and_then(|folder| identity(folder, "healthcheck-client"))
                .or(etcd.identity);
            Some(etcd)
        })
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
        let mut yaml_files: Vec<_> = std::fs::read_dir(SERVICE_FOLDER)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
            .collect();
        yaml_files.retain(|path| path.extension().is_some_and(|end| end == "yml" || end == "yaml"));
        yaml_files.sort();
        // Debian's comes first, but as shipped it sets nothing, and then any other file knows more.
        let files = ENVIRONMENT_FILES.iter().map(PathBuf::from).chain(yaml_files);
        let mut found =
            files.filter_map(|path| self.service_file(&path)).collect::<Vec<_>>().into_iter();
        let (path, mut flags) =
            found.clone().find(|(_, flags)| flags.describe_a_server()).or_else(|| found.next())?;
        if path == Path::new(DEBIAN_DEFAULTS) {
            // What Debian's unit sets.
            flags.or_insert("name", &rustix::system::uname().nodename().to_string_lossy());
            flags.or_insert("data-dir", "/var/lib/etcd/default");
        }
        Some(flags.into_local_etcd(&path.display().to_string()))
    }

    fn service_file(&mut self, path: &Path) -> Option<(PathBuf, Flags)> {
        let flags = self.read(path, Flags::from_environment_or_yaml)?;
        // With a file of its own, etcd ignores the environment.
        match flags.path("config-file") {
            Some(file) => self.read(&file, Flags::from_yaml).map(|flags| (file, flags)),
            None => Some((path.to_owned(), flags)),
        }
    }
}

/// The manifest may have been moved anywhere for a repair.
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
