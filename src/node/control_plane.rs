//! The files that a backup needs beside etcd's data, for this kind of node to be built again.

use std::path::{Path, PathBuf};

use super::api_server::{self, KUBEADM_PKI};
use super::discovery::unit::{self, Unit};
use super::flags::{self, Flags};
use super::services::{self, Component};
use super::{LocalEtcd, MANIFEST_FOLDERS, Manager};
use crate::sys::text_file;

/// What every node of a kubeadm cluster has in common, in its certificates' folder.
pub const SHARED_PKI: [&str; 8] = [
    "ca.crt",
    "ca.key",
    "sa.key",
    "sa.pub",
    "front-proxy-ca.crt",
    "front-proxy-ca.key",
    "etcd/ca.crt",
    "etcd/ca.key",
];
/// The certificates that hold one node's name or addresses.
const OWN_CERTIFICATES: [&str; 3] = ["apiserver", "etcd/server", "etcd/peer"];

/// Finds the files, as they are now. It is empty on a machine that runs no control plane.
pub fn files(local: &LocalEtcd) -> Vec<PathBuf> {
    let mut files = api_server::irreplaceable_files();
    let mut present = Vec::from(SHARED_PKI.map(|name| Path::new(KUBEADM_PKI).join(name)));
    for component in Component::ALL {
        present.extend(of_pod(component));
        if component != Component::Etcd || local.manager == Some(Manager::Systemd) {
            present.extend(of_unit(component));
        }
    }
    match local.manager {
        // The rest is in etcd, encrypted with the token.
        Some(Manager::Rancher(service)) => {
            let name = service.trim_end_matches("-server");
            files.push(Path::new(&local.source).join("token"));
            let folder = Path::new("/etc/rancher").join(name);
            present.extend(["config.yaml", "registries.yaml"].map(|file| folder.join(file)));
            present.extend(super::entries(&folder.join("config.yaml.d")));
        }
        Some(Manager::Kubelet) => {}
        // Nothing here can issue another certificate for this etcd.
        Some(Manager::Systemd | Manager::Unknown) | None => {
            let identity = local.identity.iter().flat_map(|one| [&one.cert_file, &one.key_file]);
            present.extend(identity.chain(&local.ca_file).cloned());
            present.extend(local.ca_file.iter().flat_map(|file| api_server::keys_beside(file)));
            present.push(local.source.clone().into());
        }
    }
    let holds = services::holds();
    let is_hold =
        |file: &PathBuf| file.extension().is_some_and(|end| end == "conf") && holds.contains(file);
    files.extend(
        present.into_iter().filter(|file| file.is_absolute() && file.is_file() && !is_hold(file)),
    );
    files.sort();
    files.dedup();
    files
}

/// A static pod's manifest, and the files that its flags name but that kubeadm does not write.
fn of_pod(component: Component) -> Vec<PathBuf> {
    let Some((manifest, flags)) = api_server::pod(component) else { return Vec::new() };
    let mut files = vec![manifest];
    if matches!(component, Component::KubeControllerManager | Component::KubeScheduler) {
        let names = flags.names().filter(|flag| !flag.ends_with("kubeconfig"));
        files.extend(names.filter_map(|flag| flags.path(flag)));
    }
    files
}

/// A unit's own files, and every file that its flags name.
fn of_unit(component: Component) -> Vec<PathBuf> {
    let (mut files, mut unit) = (unit::files(&component.unit()), Unit::default());
    let read = |file: &PathBuf| text_file::read(file).unwrap_or_default();
    for file in &files {
        unit.apply(&read(file), &super::discovery::host_name());
    }
    for file in unit.environment_files.clone() {
        unit.environment.extend(flags::variables(&read(&file)));
        files.push(file);
    }
    let flags = unit.flags();
    let in_a_file = flags.path("config-file").and_then(|file| Flags::from_yaml(&read(&file)).ok());
    for flags in in_a_file.iter().chain([&flags]) {
        let names = flags.names().filter(|flag| !flag.split('-').any(|word| word == "log"));
        files.extend(names.filter_map(|flag| flags.path(flag)));
    }
    files
}

/// Whether a kubeadm node's file holds that node's name or addresses, and so does harm on another.
pub fn is_one_nodes_own(path: &Path) -> bool {
    let is_certificate = path.extension().is_some_and(|end| end == "crt" || end == "key")
        && OWN_CERTIFICATES.iter().any(|name| path.with_extension("").ends_with(name));
    (is_certificate && path.starts_with(KUBEADM_PKI))
        || started_by(path).is_some()
        || path == Path::new("/etc/kubernetes/kubelet.conf")
        || path.starts_with("/var/lib/kubelet/pki")
}

/// The component whose manifest is at `path`.
pub fn started_by(path: &Path) -> Option<Component> {
    let is_its =
        |one: &Component| MANIFEST_FOLDERS.iter().any(|folder| path == one.manifest_in(folder));
    Component::ALL.into_iter().find(is_its)
}
