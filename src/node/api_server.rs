//! The kube-apiserver of a kubeadm node: the etcd that it uses, and the files that it needs.

use std::path::{Path, PathBuf};

use super::flags::Flags;
use super::services::Component;
use super::{LocalEtcd, MANIFEST_FOLDERS};
use crate::etcd::{Endpoint, Identity, Security};
use crate::sys::text_file;

pub const KUBEADM_PKI: &str = "/etc/kubernetes/pki";
pub const ENCRYPTION_FLAG: &str = "encryption-provider-config";
/// The flags that name a log, or a certificate and key that can be issued again.
const REPLACEABLE: [&str; 6] =
    ["audit-log-", "tls-", "etcd-certfile", "etcd-keyfile", "kubelet-client-", "proxy-client-"];

/// The manifest of a static pod, even a stopped one, and the flags in it.
pub fn pod(component: Component) -> Option<(PathBuf, Flags)> {
    MANIFEST_FOLDERS.iter().map(|folder| component.manifest_in(folder)).find_map(|path| {
        let flags = Flags::from_pod(&text_file::read(&path).ok()?).ok()?;
        Some((path, flags))
    })
}

/// The file with its keys for encryption at rest.
pub fn encryption_file() -> Option<PathBuf> {
    pod(Component::KubeApiserver)?.1.path(ENCRYPTION_FLAG).filter(|file| file.is_file())
}

/// An etcd on other machines, as this node's API server reaches it.
pub(super) fn external_etcd() -> Option<LocalEtcd> {
    let (path, flags) = pod(Component::KubeApiserver)?;
    let servers: Vec<_> = flags.list("etcd-servers").map(str::to_owned).collect();
    let identity = flags.path("etcd-certfile").zip(flags.path("etcd-keyfile"));
    Some(LocalEtcd {
        endpoints: Endpoint::parse_all(&servers, Security::Plain, Path::new("/")).ok()?,
        ca_file: flags.path("etcd-cafile"),
        identity: identity.map(|(cert_file, key_file)| Identity { cert_file, key_file }),
        ..Flags::default().into_local_etcd(&path.display().to_string())
    })
}

/// The files without which a snapshot cannot become a control plane again: the CAs with their keys,
/// and whatever else the API server's flags name. It is empty unless this is a kubeadm node.
pub fn irreplaceable_files() -> Vec<PathBuf> {
    let mut files = Vec::new();
    if Path::new(KUBEADM_PKI).is_dir() {
        files.push(Path::new(KUBEADM_PKI).join("ca.key"));
    }
    let flags = pod(Component::KubeApiserver).map(|(_, flags)| flags).unwrap_or_default();
    let is_needed = |flag: &&str| !REPLACEABLE.iter().any(|start| flag.starts_with(start));
    for file in flags.names().filter(is_needed).filter_map(|flag| flags.path(flag)) {
        let keys = keys_beside(&file);
        files.extend(
            [file.clone()]
                .into_iter()
                .chain(keys)
                .filter(|file| file.is_absolute() && file.is_file()),
        );
    }
    files.sort();
    files.dedup();
    files
}

/// Where a certificate's key may be: kubeadm keeps a CA's in ca.key, and kubespray in ca-key.pem.
pub(super) fn keys_beside(file: &Path) -> [PathBuf; 2] {
    let stem = file.file_stem().unwrap_or_default().to_string_lossy();
    [file.with_extension("key"), file.with_file_name(format!("{stem}-key.pem"))]
}
